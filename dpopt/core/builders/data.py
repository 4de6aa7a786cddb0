"""The validation that every model goes through, however it was described."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains.dynamics import expected_by_row
from dpopt.algorithms.chains.shifts import ShiftedArrays, ShiftedRows
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.core import labels
from dpopt.core.builders.rows import BadRowError, distinct_rows
from dpopt.core.builders.truncation import Truncation
from dpopt.core.labels import show
from dpopt.core.outcomes import Deferred, Outcomes
from dpopt.errors import ModelError

MAX_ENTRIES = 2**31 - 1  # of states, pairs or nonzeros, since indices have 32 bits
MAX_AMOUNT = 1e100
ROW_SUM_SLACK = 1e-9
ROUNDED_SLACK = 0.05  # normalize=True corrects rounding, not a missing transition
FAULTS_SHOWN = 10

# The states where the process ends; or a mapping from each to what is paid on arriving there.
Terminal: TypeAlias = Iterable[Hashable] | Mapping[Any, float]


class Payoffs(NamedTuple):
    """What arriving in a terminal state pays, as a reward. It is discounted from that moment."""

    by_state: Floats
    reward: Floats  # each pair's, without them

    def added_to(self, model: ModelArrays, discount: Any = 1.0) -> ModelArrays:
        """The model with each pair's expected payoff, times this factor, in its reward."""
        arriving = expected_by_row(model, self.by_state)[model.row_of_pair]
        return model._replace(reward=self.reward + discount * arriving)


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
    payoffs: Payoffs | None = None  # the rewards in `dynamics` include them, undiscounted
    outcomes: Outcomes | Deferred | None = field(default_factory=Outcomes)  # None if not known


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


def payoffs_in(terminal: Any) -> dict[Any, float]:
    """The payoff of each terminal state, if `terminal=` gives any."""
    if isinstance(terminal, pd.Series) and terminal.dtype.kind in "iuf":
        if terminal.name in ("state", "next_state"):
            return {}
        if terminal.index.dtype.kind in "iu" and terminal.name != "terminal_payoff":
            raise ModelError(
                "terminal is a Series that may hold states or their payoffs. Pass states as "
                "series.tolist(), and payoffs as series.to_dict()."
            )
    elif not isinstance(terminal, Mapping):
        return {}
    for state, payoff in terminal.items():
        if not (isinstance(payoff, Real) and abs(float(payoff)) <= MAX_AMOUNT):
            raise ModelError(
                f"The payoff of terminal state {show(state)} is {payoff!r:.60}. It must be a "
                f"finite number of size at most {MAX_AMOUNT:g}."
            )
    return {state: float(payoff) for state, payoff in terminal.items()}


def check_ending(answer: Any) -> None:
    """Refuse payoffs from a function that should say only where the process ends."""
    if (found := np.asarray(answer)).dtype.kind in "iuf" and (found * (found - 1)).any():
        raise ModelError(
            "A terminal function must give True or False. For payoffs, give a mapping of states "
            "to them, as in terminal={'won': 10}."
        )


def terminal_states(terminal: Any) -> list[Any]:
    return list(payoffs_in(terminal)) or labels.one_or_many(terminal)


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
    matrix: sp.csr_array | ShiftedRows,
    *,
    rewards: Any = None,
    costs: Any = None,
    rows: Ints | None = None,
    metrics: Mapping[str, Any] | None = None,
    durations: Any = None,
    terminal: Terminal | None = None,
    start: Any = None,
    normalize: bool = False,
    source: Callable[[Any], str] | None = None,
    borrowed: bool = True,
    outcomes: Outcomes | Deferred | None = Outcomes(),  # noqa: B008 (it is frozen)
) -> ModelData:
    """Validate and copy a model given pair by pair, in any order.

    Pair i is action `action_labels[action_codes[i]]` in state `states[owner[i]]`, and moves by row
    `rows[i]` of `matrix` (row i by default). `source(i)` says where the user wrote it. Pairs of
    terminal states, and those with a reward of -inf or a cost of +inf, are left out. Unless
    they are `borrowed`, the arrays of metrics and durations are taken over and not copied.
    """
    sense, amounts = sense_of(rewards, costs)
    word, count = "reward" if sense == "max" else "cost", len(owner)
    _check_sizes(states, count, 0 if isinstance(matrix, ShiftedRows) else matrix.nnz)
    amounts = per_pair(amounts, f"{word}s", count)
    reward = amounts * (1.0 if sense == "max" else -1.0)
    ends = np.zeros(len(states), bool)
    lone = isinstance(terminal, tuple) and labels.lookup(states, [terminal])[0] >= 0
    if ending := [terminal] if lone else terminal_states(terminal):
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

    grouped = pick(owner)
    offsets = grouped.searchsorted(np.arange(len(states) + 1, dtype=np.int32)).astype(np.int32)
    reward, codes = pick(reward), pick(action_codes).astype(np.int32, copy=borrowed)
    check_amounts(pick(amounts), word, name)
    if kept is not None:
        lengths = matrix.lengths() if isinstance(matrix, ShiftedRows) else np.diff(matrix.indptr)
        _check_losses(states, owner, offsets, ends, lengths, rows, word)
    _check_actions(states, offsets, codes, ends, name)
    rows = pick(rows) if rows is not None else kept
    if isinstance(matrix, ShiftedRows):  # made from checked distributions
        assert rows is not None
        matrix, rows = (matrix, rows) if kept is None else matrix.among(rows)
        dynamics: ModelArrays = ShiftedArrays.of(offsets, rows, matrix, reward)
    else:
        slack = 1e-5 if matrix.dtype == np.float32 else ROW_SUM_SLACK
        slack = ROUNDED_SLACK if normalize else slack
        try:
            dynamics = ModelArrays(offsets, *distinct_rows(matrix, rows, slack), reward)
        except BadRowError:
            used = matrix if rows is None else matrix[rows]
            _explain_rows(used, states, slack, name, tabled=source is not None)
    if durations is not None:
        durations = column(durations, "duration")
        if len(bad := np.flatnonzero(durations <= 0)):
            faults = (f"The duration of {name(pair)} is {durations[pair]:g}." for pair in bad)
            refuse(faults, len(bad), "Durations must be positive.")
    payoffs = None
    if any((paid := payoffs_in(terminal)).values()):
        sign = 1.0 if sense == "max" else -1.0
        payoffs = Payoffs(sign * labels.by_state(states, paid, "terminal"), reward)
        dynamics = payoffs.added_to(dynamics)
    if kept is not None and isinstance(outcomes, Outcomes):
        outcomes = outcomes.take(kept)
    return ModelData(
        states,
        action_labels,
        codes,
        dynamics,
        sense,
        {str(key): column(values, f"metric {key!r}") for key, values in named(metrics)},
        durations,
        start=None if start is None else labels.distribution(states, start),
        payoffs=payoffs,
        outcomes=outcomes,
    )


def _check_sizes(states: pd.Index, pairs: int, entries: int) -> None:
    if max(len(states), pairs, entries) > MAX_ENTRIES:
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


def _check_losses(
    states: pd.Index,
    owner: Ints,
    offsets: Ints,
    terminal: Mask,
    lengths: Ints,
    rows: Ints | None,
    word: str,
) -> None:
    """Refuse a state whose actions lead somewhere, but all at an infinite loss."""
    lost = np.flatnonzero(((offsets[1:] == offsets[:-1]) & ~terminal)[owner])
    moving = lengths[lost if rows is None else rows[lost]] > 0
    if len(doomed := np.unique(owner[lost[moving]])):
        loss, penalty = ("-inf", "-1e9") if word == "reward" else ("inf", "1e9")
        faults = (f"In state {show(states[s])} every action's {word} is {loss}." for s in doomed)
        refuse(
            faults,
            len(doomed),
            f"If that is a state to be avoided, give its actions a finite {word} far worse than "
            f"any other, such as {penalty}.",
        )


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
    matrix: sp.csr_array, states: pd.Index, slack: float, name: Callable[[Any], str], tabled: bool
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
        advice = "If the action is unavailable there, leave its rows out." if tabled else advice
    faults = (
        f"The probabilities of {name(pair)} add to {totals[pair]:.12g}, not 1." for pair in bad
    )
    refuse(faults, len(bad), advice)
