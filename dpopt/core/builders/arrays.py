"""Models given as arrays: dense by state and action, or sparse by pair."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders.data import ModelData, assemble, named
from dpopt.core.labels import Start
from dpopt.errors import ModelError


def from_arrays(
    transitions: ArrayLike,
    rewards: ArrayLike | None = None,
    *,
    costs: ArrayLike | None = None,
    states: Iterable[Hashable] | None = None,
    actions: Iterable[Hashable] | None = None,
    metrics: Mapping[str, ArrayLike] | None = None,
    durations: ArrayLike | None = None,
    terminal: Iterable[Hashable] | None = None,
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
        durations: the expected time to the next decision, shaped likewise, if semi-Markov.
        terminal: states where the process ends. Any pairs that they have are ignored.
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

    def by_pair(values: Any, what: str) -> Floats:
        array = labels.numbers(values, what)
        if not array.ndim:
            return np.full(count * choices, array)
        if array.shape == dense.shape:
            total = dense.sum(axis=2)
            paid = (dense * np.where(dense != 0, array, 0.0)).sum(axis=2)
            array = np.where(total > 0, paid / np.where(total > 0, total, 1.0), array[..., 0])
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
        _sparse(dense.reshape(-1, count).astype(np.float32 if single else float, copy=False)),
        rewards=None if rewards is None else by_pair(rewards, "rewards"),
        costs=None if costs is None else by_pair(costs, "costs"),
        metrics={key: by_pair(values, f"metric {key!r}") for key, values in named(metrics)},
        durations=None if durations is None else by_pair(durations, "durations"),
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
    terminal: Iterable[Hashable] | None = None,
    start: Start | None = None,
    normalize: bool = False,
) -> ModelData:
    """Build a model from one entry per state-action pair, in any order.

    Args:
        state: each pair's state: a column number of `transitions`, or a label from `states`.
        action: each pair's action, any hashable label.
        transitions: a sparse or dense matrix, pairs x states. Equal rows are stored once, if many.
        rewards: each pair's expected reward, to maximise.
        costs: in place of `rewards`, to minimise.
        states: a label for each column of `transitions`.
        rows: the row of `transitions` that each pair uses, if pairs share rows.
        metrics: further amounts by name, one per pair, to report or to constrain.
        durations: each pair's expected time to the next decision, for a semi-Markov model.
        terminal: states where the process ends. Any pairs that they have are ignored.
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
    return assemble(
        index,
        owner,
        action_labels,
        codes,
        matrix,
        rewards=rewards,
        costs=costs,
        rows=used,
        metrics=metrics,
        durations=durations,
        terminal=terminal,
        start=start,
        normalize=normalize,
    )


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
