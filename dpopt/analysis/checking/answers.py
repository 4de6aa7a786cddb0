"""Someone's own answer as arrays, and how coarsely it was rounded."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.truncated import Truncated
from dpopt.core import labels
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy
from dpopt.core.policy_forms import is_matrix, matrix_entries, split_periods
from dpopt.errors import ModelError
from dpopt.solvers.carrying import could_be_state

TYPED_DIGITS = 12  # a number with more was not rounded by a person
STRAY = 1e-7  # of the largest flow: so little may lie past a truncation, and is left out
RESTS = (None, "(rest)")  # what dpopt's own programs call going on for free


def decimals_in(given: Any) -> Iterator[Decimal]:
    """The numbers that are `Decimal`s, which unlike floats keep their trailing zeros."""
    if isinstance(given, Decimal):
        yield from [given] * given.is_finite()
    elif isinstance(given, pd.DataFrame | pd.Series | np.ndarray):
        cells = np.asarray(given)
        yield from decimals_in(list(cells.ravel()) if cells.dtype == object else [])
    elif isinstance(given, Mapping | list | tuple) and not isinstance(given, Policy):
        for part in given.values() if isinstance(given, Mapping) else given:
            yield from decimals_in(part)


def rounding(numbers: Floats, typed: Iterable[Decimal] = ()) -> Floats:
    """Half a unit in the last place of each, if all are rounded alike.

    That is to the most decimals, or the most significant digits, that any of them shows. The
    largest counts as having two digits at least, or three if zeros would fill the rest.
    """
    shown = np.isfinite(numbers) & (np.abs(numbers) > 1e-200)
    size, errors = np.abs(numbers[shown]), np.zeros(numbers.shape)
    if not len(size):
        return errors
    power, digits = np.floor(np.log10(size)), np.full(len(size), np.inf)
    for count in range(TYPED_DIGITS, 0, -1):
        scaled = size / 10.0 ** (power + 1 - count)
        digits[np.abs(scaled - np.round(scaled)) <= 8 * EPSILON * scaled] = count
    spelt = [number.as_tuple() for number in typed]
    if np.isinf(most := max([digits.max(), *(len(number.digits) for number in spelt)])):
        return errors
    finest = min([0, *(int(number.exponent) for number in spelt)])
    errors += 10.0 ** min((power + 1 - digits).min(), power.max() - 1, finest)
    place = np.minimum(power + 1 - max(most, 2), np.maximum(power + 1 - max(most, 3), 0))
    errors[shown] = np.maximum(errors[shown], 10.0**place)
    return errors / 2


def _by_period(rows: ModelRows, given: Any, what: str, keys: int) -> dict[int, Any] | None:
    """Its parts by period, if it has periods. `keys` is the count of its other labels."""
    if (split := split_periods(given)) is not None:
        parts = split
    elif isinstance(given, pd.DataFrame) and given.index.name == "period":
        parts = dict(given.iterrows())
    elif rows.timed and isinstance(given, Mapping) and keys == 2:
        parts = {}
        for key, number in given.items():
            if not (isinstance(key, tuple) and len(key) == 3):
                return None
            parts.setdefault(key[0], {})[key[1:]] = number
    elif rows.timed and isinstance(given, list | np.ndarray):
        array = labels.numbers(given, what)
        if array.ndim <= keys or array.shape[-1] == 1 < rows.shape[1]:
            return None
        parts = dict(enumerate(array))
    else:
        return None
    if not rows.timed:
        raise ModelError(f"The {what} has periods, which needs dp.FiniteHorizon (--horizon).")
    if stray := [t for t in parts if t not in range(rows.shape[0] + (keys == 1))]:
        raise ModelError(
            f"The {what} has period {labels.show(stray[0])}, but the periods are 0 to "
            f"{rows.shape[0] - 1}."
        )
    return {int(period): part for period, part in parts.items()}


def read_values(rows: ModelRows, given: Any, what: str, truncated: Truncated | None) -> Floats:
    """By state, in the user's sign. A horizon adds its terminal value; NaN where not given."""
    mdp, values = rows.question.mdp, np.full((rows.shape[0] + 1, rows.shape[1]), np.nan)
    if 0 not in (parts := _by_period(rows, given, what, 1) or {0: given}):
        raise ModelError(f"The {what} has no period 0. Periods are counted from 0.")
    for period, part in parts.items():
        acting = ~rows.terminal[min(period, rows.shape[0] - 1)]
        if isinstance(part, pd.DataFrame):
            column = "gain" if what == "value" and "gain" in part else what
            part = _column(part, ["state"], column).set_index("state")[column]
        if isinstance(part, pd.Series) and not part.index.is_unique:
            twice = labels.show(part.index[part.index.duplicated()][0])
            raise ModelError(f"The {what} has more than one number for state {twice}.")
        if isinstance(part, list | tuple | np.ndarray):
            part = np.squeeze(labels.numbers(part, what))
            if part.size == acting.sum() < len(acting):
                part = dict(zip(mdp.states[acting], part.ravel(), strict=True))
        if isinstance(part, Mapping | pd.Series):
            part = dict.fromkeys(mdp.states[~acting], 0.0) | dict(part.items())
        if truncated:
            values[period] = truncated.numbers(part, what, period)
        else:
            values[period] = labels.by_state(mdp.states, part, what, missing=np.nan)
    return values if rows.timed else values[:1]


def _column(table: pd.DataFrame, keys: list[str], name: str) -> pd.DataFrame:
    if not {*keys, name} <= set(table.columns):
        raise ModelError(f"A table of {name} needs the columns {', '.join(keys)} and {name}.")
    return table[[*keys, name]].drop_duplicates()


def read_occupancy(rows: ModelRows, given: Any) -> Floats:
    """By pair, period after period. What is left out is 0."""
    flow, parts = np.zeros(rows.pairs), _by_period(rows, given, "occupancy", 2)
    listed = isinstance(given, list | np.ndarray) and parts is None
    if listed and (array := np.squeeze(labels.numbers(given, "occupancy"))).shape == flow.shape:
        flow, parts = array.copy(), {}
    if rows.timed and parts is None:
        raise ModelError(
            "On a finite horizon the occupancy is by (period, state, action), like "
            "solution.occupancy; in a table, add a column for the period."
        )
    for period, part in ({0: given} if parts is None else parts).items():
        mdp = rows.stages[period]
        owner, actions, numbers = _entries(rows, period, part)
        if (numbers := labels.numbers(numbers, "The occupancy")).ndim > 1:
            raise ModelError("The occupancy needs one number for each state and action.")
        real = [k for k in np.flatnonzero(numbers) if not _rests(rows, owner[k], actions[k])]
        real = [k for k in real if not rows.terminal[period, owner[k]]]
        pairs = mdp.find_pairs(owner[real], [actions[k] for k in real])
        if len(twice := pairs[pd.Index(pairs).duplicated()]):
            raise ModelError(f"The occupancy has two numbers for {mdp.describe_pair(twice[0])}.")
        flow[rows.first[period] + pairs] = numbers[real]
    if len(bad := np.flatnonzero(np.isnan(flow))):
        raise ModelError(f"The occupancy has no number for {rows.describe(bad[0])}.")
    return flow


def _rests(rows: ModelRows, state: int, action: Any) -> bool:
    actions = rows.question.mdp.action_labels
    return action in RESTS and action not in actions and state in rows.resting


def _entries(rows: ModelRows, period: int, given: Any) -> tuple[np.ndarray, list[Any], Any]:
    """The position of a state, an action and its number, for each entry."""
    mdp = rows.stages[period]
    if is_matrix(given):
        return matrix_entries(mdp, given, "occupancy")
    if isinstance(given, pd.DataFrame):
        entries = _column(given, ["state", "action"], "occupancy").to_numpy(object).tolist()
    elif isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        entries = [(s, action, x) for s, row in given.items() for action, x in row.items()]
    elif isinstance(given, Mapping | pd.Series) and all(
        isinstance(key, tuple) and len(key) == 2 for key, _ in given.items()
    ):
        entries = [(*key, number) for key, number in given.items()]
    else:
        raise ModelError(
            "An occupancy is a mapping from (state, action) to numbers, a table, a matrix of "
            f"states x actions, or an array with an entry for each of the {rows.pairs:,} pairs."
        )
    if mdp.truncations:
        entries = _within(mdp, entries)
    states, actions, numbers = ([entry[k] for entry in entries] for k in range(3))
    return labels.positions(mdp.states, states), actions, numbers


def _within(mdp: MDP, entries: list[Any]) -> list[Any]:
    """Without the pairs past a truncation, so long as next to nothing flows through them."""
    flows = np.abs(labels.numbers([entry[2] for entry in entries], "The occupancy"))
    if flows.ndim > 1:
        return entries
    known, slight = set(mdp.pairs), flows <= STRAY * flows.max(initial=0.0)
    return [
        (state, action, flow)
        for (state, action, flow), stray in zip(entries, slight, strict=True)
        if not (stray and could_be_state(mdp, state)) or (state, action) in known
    ]
