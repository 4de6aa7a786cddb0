"""Features, and users' other functions of the state."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.kernels.base import Floats
from dpopt.approximate.simulators import TabularSpace
from dpopt.approximate.spaces import Space, as_rows, check_memory, distinct
from dpopt.core import labels
from dpopt.core.counts import whole
from dpopt.core.pickling import HoldsFunctions
from dpopt.errors import DpoptError, ModelError

OfStates = Callable[[np.ndarray], np.ndarray]
FEWER = "Use fewer features, or lower samples=."
SPOT_CHECKS = 4


class StateFunction:
    """A user's function of one state, as a function from many states to a row for each.

    It is called on whole columns for as long as spot checks agree with calls on single states.
    """

    def __init__(self, space: Space, function: Callable[[Any], Any], what: str) -> None:
        if not callable(function):
            raise ModelError(f"{what} must be a function of the state, not {function!r:.60}.")
        self.space, self.function, self.what = space, function, what
        self.takes_arrays, self.calls = True, 0

    def __call__(self, states: np.ndarray) -> np.ndarray:
        if self.takes_arrays and len(states) > SPOT_CHECKS:
            with suppress(Exception):  # a true fault recurs below, and is reported with its state
                return self._at_once(states)
            self.takes_arrays = False
        states, position = distinct(states)
        return self._one_by_one(states)[position]

    def _at_once(self, states: np.ndarray) -> np.ndarray:
        with np.errstate(all="raise", under="ignore"):
            result = self.function(self.space.pack([c.copy() for c in self.space.columns(states)]))
        parts = result if isinstance(result, list | tuple) else [result]
        columns = [np.broadcast_to(part, len(states)) for part in parts]
        numeric = all(column.dtype.kind in "biuf" for column in columns)
        rows = np.array(columns, np.result_type(np.int64, *columns) if numeric else object).T
        self.calls += 1
        if self.calls.bit_count() == 1:  # on calls 1, 2, 4, 8, ...
            some = np.linspace(0, len(states) - 1, SPOT_CHECKS).astype(int)
            alone = self._one_by_one(states[some])
            same = np.allclose if numeric else np.array_equal
            if alone.shape != rows[some].shape or not same(alone, rows[some]):
                raise ValueError
        return rows

    def _one_by_one(self, states: np.ndarray) -> np.ndarray:
        results = []
        for state, label in zip(states, self.space.labels(states), strict=True):
            try:
                results.append(self.function(label))
            except DpoptError:
                raise
            except Exception as error:
                raise ModelError(
                    f"{self.what} raised {type(error).__name__} in {self.space.describe(state)}: "
                    f"{error}\nIt is called with one state, of {', '.join(self.space.names)}."
                ) from error
        return as_rows(results)


def _variables(space: Space, of: Any) -> Callable[[np.ndarray], list[np.ndarray]]:
    if of is None:
        return space.columns
    function = StateFunction(space, of, "of=")
    return lambda states: list(function(states).T)


def _is_numeric(column: np.ndarray) -> bool:
    return pd.Series(column).infer_objects().dtype.kind in "biuf"


def _indicators(groups: pd.Index, found: Any) -> Floats:
    check_memory(len(found) * len(groups), "The features", FEWER)
    return (groups.get_indexer(found)[:, None] == np.arange(len(groups))).astype(float)


@dataclass(frozen=True)
class FeatureBasis(HoldsFunctions):
    """What `polynomial` and `aggregation` return, to pass as `features`.

    Attributes:
        prepare: called by the method, to take the scale or the groups from the states it fits on.
    """

    prepare: Callable[[Space, np.ndarray], OfStates]


Features: TypeAlias = FeatureBasis | Callable[[Any], Any] | ArrayLike


def polynomial(degree: int = 2, of: Callable[[Any], Any] | None = None) -> FeatureBasis:
    """Every product of up to `degree` standardised state variables, and a constant.

    A variable whose values are words counts as an indicator for each word.

    Args:
        degree: the most factors in a product.
        of: a function of the state that returns the variables to use in place of its own.

    Returns:
        A value for a method's `features`.

    Raises:
        ModelError: the degree is not a whole number from 0 to 30.

    Examples:
        >>> import dpopt as dp
        >>> forest = dp.models.forest(ages=20)
        >>> result = dp.approximate.linear_program(forest, dp.Discounted(0.9), polynomial(2))
        >>> len(result.parameters)  # 1, age and its square
        3
    """
    degree = whole(degree, "degree", 0, 30)

    def prepare(space: Space, sample: np.ndarray) -> OfStates:
        variables = _variables(space, of)
        words = [None if _is_numeric(c) else pd.Index(pd.unique(c)) for c in variables(sample)]

        def raw(states: np.ndarray) -> Floats:
            pairs = zip(variables(states), words, strict=True)
            parts = [c if w is None else _indicators(w, c).T for c, w in pairs]
            return np.vstack([labels.numbers(part, "Numeric state variables") for part in parts])

        seen = raw(sample)
        centre, spread = seen.mean(axis=1, keepdims=True), seen.std(axis=1, keepdims=True)
        spread[spread == 0] = 1.0
        check_memory(comb(len(seen) + degree, degree) * len(sample), "The features", FEWER)
        products = (combinations_with_replacement(range(len(seen)), d) for d in range(degree + 1))
        terms = {term: at for at, term in enumerate(t for same in products for t in same)}

        def features(states: np.ndarray) -> Floats:
            scaled, table = (raw(states) - centre) / spread, np.ones((len(terms), len(states)))
            for term, at in list(terms.items())[1:]:
                np.multiply(table[terms[term[:-1]]], scaled[term[-1]], out=table[at])
            return table.T

        return features

    return FeatureBasis(prepare)


def aggregation(of: Callable[[Any], Any] | None = None, *, bins: int | None = None) -> FeatureBasis:
    """An indicator for each group of states. With no arguments, one for each state.

    Args:
        of: a function of the state that names its group.
        bins: cut each numeric variable into this many ranges, each with about as many states.

    Returns:
        A value for a method's `features`.

    Raises:
        ModelError: `bins` is not a positive whole number.

    Examples:
        >>> import dpopt as dp
        >>> forest, halves = dp.models.forest(ages=20), aggregation(lambda age: age < 10)
        >>> result = dp.approximate.fitted_value_iteration(forest, dp.Discounted(0.9), halves)
        >>> result.value.nunique()
        2
    """
    cuts = None if bins is None else np.linspace(0, 1, whole(bins, "bins", 1, 10**6) + 1)[1:-1]

    def prepare(space: Space, sample: np.ndarray) -> OfStates:
        variables = _variables(space, of)
        edges = [
            np.quantile(c.astype(float), cuts) if cuts is not None and _is_numeric(c) else None
            for c in variables(sample)
        ]
        if cuts is not None and all(edge is None for edge in edges):
            raise ModelError("bins= cuts numeric variables, and there is none. Leave it out.")

        def group(states: np.ndarray) -> pd.MultiIndex:
            pairs = zip(variables(states), edges, strict=True)
            return pd.MultiIndex.from_arrays(
                [c if e is None else e.searchsorted(c) for c, e in pairs]
            )

        groups = group(sample).unique()
        return lambda states: _indicators(groups, group(states))

    return FeatureBasis(prepare)


def prepared(space: Space, given: Any, sample: np.ndarray) -> OfStates:
    """Features in any of their forms, as a checked function from states to a matrix."""
    sample = space.everywhere if isinstance(space, TabularSpace) else sample
    if given is polynomial or given is aggregation:
        raise ModelError(f"Call the helper, as in features={given.__name__}().")
    if isinstance(given, FeatureBasis):
        function = given.prepare(space, sample)
    elif callable(given):
        function = StateFunction(space, given, "features")
    else:
        function = _from_array(space, given)

    def checked(states: np.ndarray) -> Floats:
        table = labels.numbers(function(states), "The features")
        if not np.isfinite(table.sum()):
            place = space.describe(states[np.isfinite(table.sum(axis=1)).argmin()])
            raise ModelError(f"A feature of {place} is not a finite number.")
        return table

    if not (width := checked(sample[:1]).shape[1]):
        raise ModelError("Give at least one feature.")
    check_memory(width * len(sample), "The features", FEWER)
    if isinstance(space, TabularSpace):
        table = np.ascontiguousarray(checked(sample))
        return lambda states: table[states[:, 0]]
    return lambda states: checked(states) if len(states) else np.empty((0, width))


def _from_array(space: Space, given: Any) -> OfStates:
    if sp.issparse(given):
        check_memory(given.shape[0] * given.shape[-1], "The features", FEWER)
    table = np.array(labels.numbers(given.toarray() if sp.issparse(given) else given, "features"))
    table, mdp = table[:, None] if table.ndim == 1 else table, space.exact
    named = isinstance(given, pd.DataFrame | pd.Series)
    if table.ndim != 2 or (isinstance(space, TabularSpace) and len(table) != len(space.everywhere)):
        rows = "states" if mdp is None else f"{len(mdp.states):,} states"
        raise ModelError(
            f"features has shape {table.shape}, but needs a row for each of the {rows} and a "
            "column for each feature. It may also be a function of the state."
        )
    if isinstance(space, TabularSpace) and not named:
        return lambda states: table[states[:, 0]]
    index = given.index if named else pd.RangeIndex(len(table))
    if not named and mdp is not None and len(mdp.states) == len(table):
        index = mdp.states

    def rows_of(states: np.ndarray) -> Floats:
        found = labels.lookup(index, space.labels(states))
        if (found < 0).any():
            raise ModelError(
                f"features has no row for {space.describe(states[found.argmin()])}. Give a "
                "DataFrame indexed by state, or a function of the state."
            )
        return table[found]

    if not index.is_unique:
        raise ModelError(f"features lists state {labels.show(index[index.duplicated()][0])} twice.")
    return rows_of
