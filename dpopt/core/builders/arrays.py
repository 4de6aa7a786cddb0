"""Models given as arrays: dense by state and action, or sparse by pair."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders.data import ModelData, Terminal, assemble, named
from dpopt.core.builders.listing import DURATION, Listing
from dpopt.core.labels import Start
from dpopt.core.memory import require_memory
from dpopt.core.outcomes import OWN, Outcomes
from dpopt.errors import ModelError

SPARSELY = "Give from_pairs a sparse matrix, with each distinct row once (rows=)."


def from_arrays(
    transitions: ArrayLike,
    rewards: ArrayLike | None = None,
    *,
    costs: ArrayLike | None = None,
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
    metrics: Mapping[str, ArrayLike] | None = None,
    durations: ArrayLike | None = None,
    terminal: Terminal | None = None,
    start: Start | None = None,
    normalize: bool = False,
) -> ModelData:
    """Build a model from dense arrays, indexed by state, action and next state.

    Args:
        transitions: the probabilities `P[s, a, s']`.
        rewards: `R[s, a]` or `R[s, a, s']`, to maximise; -inf where the state lacks the action.
        costs: in place of `rewards`, to minimise; inf where the state lacks the action.
        states: a label for each state; by default 0, 1, ...
        actions: a label for each action; by default 0, 1, ...
        metrics: further amounts by name, shaped like the rewards, to report or to constrain.
        durations: the time to the next decision, shaped likewise, if semi-Markov.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: a shape is wrong, or a row is not a probability distribution.

    Examples:
        Howard's toymaker earns 2 a week.

        >>> import dpopt as dp
        >>> P = [[[0.5, 0.5], [0.8, 0.2]], [[0.4, 0.6], [0.7, 0.3]]]
        >>> mdp = dp.MDP.from_arrays(P, rewards=[[6, 4], [-3, -5]])
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        2.0
    """
    if isinstance(transitions, list | tuple) and any(map(sp.issparse, transitions)):
        raise ModelError("For a sparse matrix per action, use dp.interop.from_mdptoolbox.")
    single = getattr(transitions, "dtype", None) == np.float32
    dense = labels.numbers(transitions, "transitions")
    if dense.ndim != 3 or dense.shape[0] != dense.shape[2] or not dense.size:
        swapped = dense.ndim == 3 and dense.shape[1] == dense.shape[2]
        raise ModelError(
            f"transitions has shape {dense.shape}, not (states, actions, states). "
            + ("If actions come first, pass P.transpose(1, 0, 2)." if swapped else "")
        )
    count, choices = dense.shape[:2]

    require_memory(dense.size * (1 if dense.flags.c_contiguous else 9), "These arrays", SPARSELY)
    matrix = _sparse(dense.reshape(-1, count).astype(np.float32 if single else float, copy=False))
    amounts = _ByTransition(matrix)

    def by_pair(values: Any, key: Any, what: str) -> Floats | None:
        if values is None:
            return None
        array = labels.numbers(values, what)
        if not array.ndim:
            return np.full(count * choices, array)
        if array.shape == dense.shape:
            return amounts.mean(array.reshape(matrix.shape), key, what)
        if array.shape != (count, choices):
            expected = f"(states, actions) = {(count, choices)} or {dense.shape}"
            raise ModelError(f"{what} has shape {array.shape}, not {expected}.")
        return array.ravel()

    owner, codes = np.divmod(np.arange(count * choices), choices)
    return assemble(
        _names(states, count, "state"),
        owner,
        _names(actions, choices, "action"),
        codes,
        matrix,
        **_amounts(by_pair, rewards, costs, metrics, durations),
        outcomes=amounts.outcomes(),
        terminal=terminal,
        start=start,
        normalize=normalize,
    )


def from_pairs(
    state: Iterable[Hashable],
    action: Iterable[Hashable],
    transitions: ArrayLike | sp.sparray,
    rewards: ArrayLike | None = None,
    *,
    costs: ArrayLike | None = None,
    states: Iterable[Hashable] | None = None,
    rows: ArrayLike | None = None,
    metrics: Mapping[str, ArrayLike] | None = None,
    durations: ArrayLike | None = None,
    terminal: Terminal | None = None,
    start: Start | None = None,
    normalize: bool = False,
) -> ModelData:
    """Build a model from one entry per state-action pair, in any order.

    Args:
        state: each pair's state: a column number of `transitions`, or a label from `states`.
        action: each pair's action, any hashable label.
        transitions: a sparse or dense matrix, pairs x states. Equal rows are stored once, if many.
        rewards: each pair's reward, to maximise; or each transition's, as a matrix like that one.
        costs: in place of `rewards`, to minimise.
        states: a label for each column of `transitions`.
        rows: the row of `transitions` that each pair uses, if pairs share rows.
        metrics: further amounts by name, shaped like the rewards, to report or to constrain.
        durations: the time to the next decision, shaped likewise, if semi-Markov.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: naming the state and action at fault.

    Examples:
        A try costs 1 and succeeds one time in four, which beats paying 5.

        >>> import dpopt as dp
        >>> P = [[0.75, 0.25], [0, 1]]
        >>> mdp = dp.MDP.from_pairs([0, 0], ["try", "pay"], P, costs=[1, 5], terminal=[1], start=0)
        >>> round(dp.solve(mdp, dp.Total()).objective, 4)
        4.0
    """
    matrix = matrix_of(transitions, "transitions")
    index, owner, action_labels, codes = pairs_of(state, action, states, matrix.shape[1])
    used = None if rows is None else _positions(np.asarray(rows), matrix.shape[0], "rows")
    if (given := matrix.shape[0] if used is None else len(used)) != len(owner):
        what = "transitions has" if rows is None else "rows names"
        raise ModelError(f"{what} {given:,} rows, but there are {len(owner):,} state-action pairs.")
    amounts = _ByTransition(matrix, used)
    return assemble(
        index,
        owner,
        action_labels,
        codes,
        matrix,
        **_amounts(amounts.mean, rewards, costs, metrics, durations),
        outcomes=amounts.outcomes(),
        rows=used,
        terminal=terminal,
        start=start,
        normalize=normalize,
    )


def _amounts(
    by_pair: Callable[[Any, Any, str], Any], rewards: Any, costs: Any, metrics: Any, durations: Any
) -> dict[str, Any]:
    return {
        "rewards": by_pair(rewards, OWN, "rewards"),
        "costs": by_pair(costs, OWN, "costs"),
        "metrics": {n: by_pair(values, str(n), f"metric {n!r}") for n, values in named(metrics)},
        "durations": by_pair(durations, DURATION, "durations"),
    }


class _ByTransition:
    """Amounts that may be given as a matrix of pairs x states, beside the probabilities."""

    def __init__(self, matrix: sp.csr_array, rows: Ints | None = None) -> None:
        self.matrix, self.rows = matrix, rows

    @cached_property
    def listing(self) -> Listing:
        matrix = self.matrix if self.rows is None else self.matrix[self.rows]
        pair = np.arange(matrix.shape[0], dtype=np.int32).repeat(np.diff(matrix.indptr))
        return Listing(pair, matrix.indices, matrix.data, matrix.shape[0])

    def mean(self, given: Any, key: Any, what: str) -> Any:
        """Each pair's expectation of a matrix. Anything else is returned as it is."""
        if given is None or (not sp.issparse(given) and labels.numbers(given, what).ndim != 2):
            return given
        values = sp.csr_array(given) if sp.issparse(given) else labels.numbers(given, what)
        listing = self.listing
        if values.shape != (shape := (listing.pairs, self.matrix.shape[1])):
            raise ModelError(f"{what} has shape {values.shape}, not {shape[:1]} or {shape}.")
        columns = listing.next_state.clip(0, shape[1] - 1)  # `assemble` reports a bad one
        if sp.issparse(values):
            return listing.mean(key, values[listing.pair, columns])
        whole = len(columns) == values.size and self.matrix.has_canonical_format
        means = listing.mean(key, values.flatten() if whole else values[listing.pair, columns])
        empty = np.diff(self.matrix.indptr) == 0  # such a pair may be marked as unavailable
        empty = empty if self.rows is None else empty[self.rows]
        means[empty] = values[empty, 0]
        return means

    def outcomes(self) -> Outcomes:
        return self.listing.outcomes() if "listing" in vars(self) else Outcomes()


def matrix_of(given: Any, what: str) -> sp.csr_array:
    """A CSR matrix, which may be the caller's own."""
    if not sp.issparse(given) and getattr(given, "dtype", None) != np.float32:
        given = labels.numbers(given, what)
    if given.ndim != 2 or given.dtype.kind not in "biuf":
        raise ModelError(
            f"{what} must be a real matrix, pairs x states; its shape is {given.shape}."
        )
    return sp.csr_array(given) if sp.issparse(given) else _sparse(np.asarray(given))


def pairs_of(
    state: Any, action: Any, states: Iterable[Hashable] | None, count: int
) -> tuple[pd.Index, Ints, pd.Index, Ints]:
    """The state labels, each pair's state, the action labels and each pair's action."""
    index, state, action = _names(states, count, "state"), _vector(state), _vector(action)
    if len(state) != len(action):
        raise ModelError(f"state has {len(state):,} entries but action has {len(action):,}.")
    numbered = states is None
    if states is not None and state.dtype.kind in "iu":  # positions, unless some are labels
        numbered = bool((labels.lookup(index, pd.unique(state)) < 0).all())
    owner = _positions(state, count, "state") if numbered else labels.positions(index, state)
    integers = action.dtype.kind in "iu" and len(action)
    if integers and 0 <= action.min() <= action.max() <= len(action):
        return index, owner, pd.RangeIndex(int(action.max()) + 1, name="action"), action
    codes, names = pd.factorize(action, use_na_sentinel=False)
    if action.dtype == object:  # factorize turns None into NaN, so go back to what was given
        first = np.full(len(names), len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        names = action[first].tolist()
    return index, owner, labels.flat(labels.as_index(names, "action")), codes


def _sparse(dense: np.ndarray) -> sp.csr_array:
    stored = dense != 0
    indptr = np.concatenate([[0], stored.sum(axis=1).cumsum()])
    require_memory(36 * int(indptr[-1]), f"{indptr[-1]:,} transitions", SPARSELY)
    return sp.csr_array((dense[stored], stored.nonzero()[1], indptr), dense.shape)


def _vector(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray | pd.Series | pd.Index) and values.ndim == 1:
        return np.asarray(values)
    if not isinstance(values, Iterable):
        raise ModelError("state and action must be sequences, with an entry for each pair.")
    items = [tuple(item.tolist()) if isinstance(item, np.ndarray) else item for item in values]
    if not all(isinstance(item, Hashable) for item in items):
        raise ModelError("States and actions must be hashable: use a tuple in place of a list.")
    return labels.flat(labels.as_index(items, "")).to_numpy()


def _positions(values: np.ndarray, count: int, what: str) -> Ints:
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        advice = " To use labels, name the columns with states=[...]." if what == "state" else ""
        raise ModelError(f"{what} must be whole numbers from 0 to {count - 1}.{advice}")
    if len(values) and not 0 <= values.min() <= values.max() < count:
        bad = int(np.argmax((values < 0) | (values >= count)))
        raise ModelError(f"{what}[{bad}] is {values[bad]}, outside the matrix's 0 to {count - 1}.")
    return values.astype(np.intp, copy=False)


def _names(given: Iterable[Hashable] | None, count: int, kind: str) -> pd.Index:
    if given is None:
        return pd.RangeIndex(count, name=kind)
    index = labels.as_index(given, kind)
    if len(index) != count:
        raise ModelError(
            f"{kind}s has {len(index):,} labels, but the arrays have {count:,} {kind}s."
        )
    if not index.is_unique:
        raise ModelError(f"{kind}s lists {labels.show(index[index.duplicated()][0])} twice.")
    return labels.flat(index) if kind == "action" else index
