"""The validation that every model goes through, however it was described."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains.dynamics import offsets_of
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.core import labels
from dpopt.core.builders.rows import BadRowError, distinct_rows
from dpopt.core.builders.truncation import Truncation
from dpopt.core.labels import show
from dpopt.errors import ModelError

MAX_ENTRIES = 2**31 - 1  # of states, pairs or nonzeros, since indices have 32 bits
MAX_AMOUNT = 1e100
ROW_SUM_SLACK = 1e-9
ROUNDED_SLACK = 0.05  # normalize=True corrects rounding, not a missing transition
FAULTS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class ModelData:
    """A validated model. Arrays have an entry per state-action pair, grouped by state."""

    states: pd.Index
    action_labels: pd.Index
    action_codes: Ints
    dynamics: ModelArrays  # its rewards are the user's rewards, or minus the user's costs
    sense: Literal["max", "min"]
    metrics: Mapping[str, Floats] = field(default_factory=dict)
    durations: Floats | None = None
    continuous: bool = False  # built from rates: durations are exponential, amounts accrue
    start: Floats | None = None
    truncations: Mapping[str, Truncation] = field(default_factory=dict)  # by parameter name
    periods: tuple["ModelData", ...] = ()  # if there are any, the fields above are period 0's
    repeat: bool = False


def refuse(faults: Iterable[str], count: int, advice: str = "") -> NoReturn:
    """Raise one error that lists the first few of `count` faults."""
    lines = [fault for _, fault in zip(range(FAULTS_SHOWN), faults, strict=False)]
    if count > len(lines):
        lines.append(f"... and {count - len(lines):,} more.")
    raise ModelError(("\n" if count > 1 else " ").join([*lines, advice]).strip())


def sense_of(rewards: Any, costs: Any) -> tuple[Literal["max", "min"], Any]:
    if (rewards is None) == (costs is None):
        raise ModelError("Give either rewards, to maximise, or costs, to minimise, but not both.")
    return ("max", rewards) if costs is None else ("min", costs)


def named(given: Any, what: str = "metrics") -> Iterable[tuple[str, Any]]:
    """The items of an optional mapping, or the columns of a frame."""
    if given is not None and not hasattr(given, "items"):
        raise ModelError(f"{what} must be a dict, with a name for each entry.")
    return () if given is None else given.items()


def per_pair(values: Any, what: str, pairs: int) -> Floats:
    array = labels.numbers(values, what)
    if array.shape not in ((), (pairs,)):
        raise ModelError(
            f"{what} has shape {array.shape}, but there are {pairs:,} state-action pairs."
        )
    return array if array.ndim else np.full(pairs, array)


def check_amounts(values: Floats, what: str, name: Callable[[Any], str]) -> None:
    if len(values) and not (values.min() >= -MAX_AMOUNT and values.max() <= MAX_AMOUNT):
        bad = np.flatnonzero(~(np.abs(values) <= MAX_AMOUNT))
        faults = (f"The {what} of {name(pair)} is {values[pair]:g}." for pair in bad)
        refuse(faults, len(bad), f"It must be a finite number of size at most {MAX_AMOUNT:g}.")


def assemble(
    states: pd.Index,
    owner: Ints,
    action_labels: pd.Index,
    action_codes: Ints,
    matrix: sp.csr_array,
    *,
    rewards: Any = None,
    costs: Any = None,
    rows: Ints | None = None,
    metrics: Mapping[str, Any] | None = None,
    durations: Any = None,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
    normalize: bool = False,
    source: Callable[[Any], str] | None = None,
    borrowed: bool = True,
) -> ModelData:
    """Validate and copy a model given pair by pair, in any order.

    Pair i is action `action_labels[action_codes[i]]` in state `states[owner[i]]`, and moves by row
    `rows[i]` of `matrix` (row i by default). `source(i)` says where the user wrote it. Pairs of
    terminal states, and those with a reward of -inf or a cost of +inf, are left out. Unless
    they are `borrowed`, the arrays of metrics and durations are taken over and not copied.
    """
    sense, amounts = sense_of(rewards, costs)
    word, count = "reward" if sense == "max" else "cost", len(owner)
    _check_sizes(states, count, matrix)
    reward = per_pair(amounts, f"{word}s", count) * (1.0 if sense == "max" else -1.0)
    ends = np.zeros(len(states), bool)
    lone = isinstance(terminal, tuple) and labels.lookup(states, [terminal])[0] >= 0
    if ending := [terminal] if lone else labels.one_or_many(terminal):
        ends[labels.positions(states, ending)] = True
    kept = _kept_pairs(owner, reward, ends)

    def pick(array: Any) -> Any:
        return array if kept is None else array[kept]

    def name(pair: Any) -> str:
        given = pair if kept is None else kept[pair]
        action, state = show(action_labels[action_codes[given]]), show(states[owner[given]])
        return f"action {action} in state {state}" + (f" ({source(given)})" if source else "")

    def column(values: Any, what: str) -> Floats:
        array = pick(per_pair(values, what, count))
        array = array.copy() if borrowed else array
        check_amounts(array, what, name)
        array.flags.writeable = False
        return array

    reward, offsets = pick(reward), offsets_of(pick(owner), len(states))
    codes = pick(action_codes).astype(np.int32)
    check_amounts(reward if sense == "max" else -reward, word, name)
    _check_actions(states, offsets, codes, ends, name)
    rows = pick(rows) if rows is not None else kept
    slack = ROUNDED_SLACK if normalize else 1e-5 if matrix.dtype == np.float32 else ROW_SUM_SLACK
    try:
        arrays = distinct_rows(matrix, rows, slack)
    except BadRowError:
        _explain_rows(matrix if rows is None else matrix[rows], states, slack, name)
    if durations is not None:
        durations = column(durations, "duration")
        if len(bad := np.flatnonzero(durations <= 0)):
            faults = (f"The duration of {name(pair)} is {durations[pair]:g}." for pair in bad)
            refuse(faults, len(bad), "Durations must be positive.")
    return ModelData(
        states,
        action_labels,
        codes,
        ModelArrays(offsets, *arrays, reward),
        sense,
        {str(key): column(values, f"metric {key!r}") for key, values in named(metrics)},
        durations,
        start=None if start is None else labels.distribution(states, start),
    )


def _check_sizes(states: pd.Index, pairs: int, matrix: sp.csr_array) -> None:
    if max(len(states), pairs, matrix.nnz) > MAX_ENTRIES:
        raise ModelError(f"A model may have at most {MAX_ENTRIES:,} states, pairs or transitions.")
    if not len(states):
        raise ModelError("The model has no states.")
    if not states.is_unique:
        raise ModelError(f"State {show(states[states.duplicated()][0])} is listed twice.")


def _kept_pairs(owner: Ints, reward: Floats, terminal: Mask) -> Ints | None:
    """The pairs to keep, grouped by state; None if that is all of them as they come."""
    grouped = not (owner[1:] < owner[:-1]).any()
    if grouped and not terminal.any() and reward.min(initial=0.0) > -np.inf:
        return None
    kept = np.flatnonzero((reward != -np.inf) & ~terminal[owner])
    return kept if grouped else kept[np.argsort(owner[kept], kind="stable")]


def _check_actions(
    states: pd.Index, offsets: Ints, codes: Ints, terminal: Mask, name: Callable[[Any], str]
) -> None:
    if len(bare := np.flatnonzero((offsets[1:] == offsets[:-1]) & ~terminal)):
        faults = (f"State {show(states[state])} has no action." for state in bare)
        refuse(faults, len(bare), "Give it one, or list it as terminal if the process ends there.")
    if not len(codes):
        raise ModelError("Every state is terminal, so there is nothing to decide.")
    rising = np.ones(len(codes) + 1, bool)
    np.greater(codes[1:], codes[:-1], out=rising[1:-1])
    rising[offsets] = True
    if not rising.all():
        owner = np.arange(len(states)).repeat(np.diff(offsets))
        keys = pd.Index(owner * (int(codes.max()) + 1) + codes)
        if len(twice := np.flatnonzero(keys.duplicated())):
            refuse((f"The model lists {name(pair)} twice." for pair in twice), len(twice))


def _explain_rows(
    matrix: sp.csr_array, states: pd.Index, slack: float, name: Callable[[Any], str]
) -> NoReturn:
    """Say what is wrong with the rows of `matrix`, which has one for each pair."""
    if ((matrix.indices < 0) | (matrix.indices >= len(states))).any():
        raise ModelError(f"The transition matrix has a column outside 0 to {len(states) - 1}.")
    entries = matrix.tocoo()
    if len(bad := np.flatnonzero(~((entries.data >= 0) & np.isfinite(entries.data)))):
        faults = (
            f"The probability that {name(entries.row[k])} leads to {show(states[entries.col[k]])} "
            f"is {entries.data[k]:g}."
            for k in bad
        )
        refuse(faults, len(bad), "Probabilities lie between 0 and 1.")
    totals = matrix.astype(float).sum(axis=1)
    bad = np.flatnonzero(np.abs(totals - 1) > slack * (1 - 1e-6))
    advice = "Look for a missing or mistyped transition."
    if np.abs(totals - 1).max() <= ROUNDED_SLACK:
        advice = "If they were rounded, normalize=True (--normalize) rescales them."
    elif not totals[bad].any():
        advice = "To mark an action as unavailable, give it a reward of -inf or a cost of inf."
    faults = (
        f"The probabilities of {name(pair)} add to {totals[pair]:.12g}, not 1." for pair in bad
    )
    refuse(faults, len(bad), advice)
