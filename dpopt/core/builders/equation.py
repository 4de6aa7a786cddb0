"""Compiling a system equation.

A formula's arguments say what it depends on, so it is evaluated once for each combination that
they take, not once for each pair. A `next_state` written in post-decision variables therefore
builds each shared row once.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from inspect import signature
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.outcomes import merge_outcomes
from dpopt.core.builders.data import MAX_ENTRIES, ModelData, assemble
from dpopt.core.builders.decisions import (
    CHUNK,
    MAX_STATES,
    MAX_TRANSITIONS,
    Pairs,
    Scope,
    check_memory,
    check_size,
    chunks,
    off_grid,
    sample,
    settings,
)
from dpopt.core.builders.noise import Distribution
from dpopt.core.builders.system import SystemEquation
from dpopt.core.builders.tabulating import outcomes_of
from dpopt.core.builders.variables import Formula
from dpopt.core.labels import suggestion
from dpopt.core.memory import SMALL
from dpopt.errors import ModelError, TooLargeError

ENTRY_BYTES = 24
MAX_JOINT_OUTCOMES = 10_000_000
EVALUATIONS_PER_TRANSITION = 100  # so the limit on transitions also limits the time to build


def from_equation(
    system: SystemEquation | None = None,
    /,
    *,
    max_states: int = MAX_STATES,
    max_transitions: int = MAX_TRANSITIONS,
    **description: Any,
) -> ModelData:
    """Build a model from its system equation, `next_state = f(state, action, noise)`.

    Each formula is a function of numpy arrays, and names its arguments after the variables that
    it needs.

    Args:
        system: a `SystemEquation`, in place of the keywords.
        max_states: a model with more states is refused before it is built.
        max_transitions: likewise for transitions.
        **description: the keywords below; `states`, `actions` and `next_state` are required.

    Keyword Args:
        states (Variables): each state variable's values, as in `{"stock": range(21)}`.
        actions (Variables): the same for actions; a plain list is one variable named `action`.
        next_state (Callable): a formula for the state variables, as a tuple in order or a dict.
        noise (Mapping): independent random variables by name. Each is a discrete `scipy.stats`
            distribution, a dict of values and probabilities, a list of observations, or a formula
            that returns one of the first two.
        reward (Terms): a formula, or a list of formulas to be added.
        cost (Terms): written like the reward. Given both, the model maximises their difference.
        feasible (Callable): a formula that says which actions a state allows.
        post_decision (Mapping): formulas by name, for variables that follow from the decision.
        where (Callable): a formula that says which combinations of the variables are states.
        metrics (Mapping): further amounts by name, each written like the reward.
        terminal (Callable | Iterable): a formula for where the process ends; a list of states; or
            a mapping of them to a payoff on arrival.
        start (Start): the usual starting state, or a mapping of states to probabilities.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: the model is too large, a formula fails, or a next state is off the grid.

    Examples:
        Puterman's inventory model.

        >>> import dpopt as dp
        >>> import numpy as np
        >>> mdp = dp.MDP.from_equation(
        ...     states={"stock": range(4)},
        ...     actions={"order": range(4)},
        ...     noise={"demand": {0: 0.25, 1: 0.5, 2: 0.25}},
        ...     post_decision={"level": lambda stock, order: stock + order},
        ...     feasible=lambda level: level <= 3,
        ...     next_state=lambda level, demand: np.maximum(level - demand, 0),
        ...     reward=lambda level, demand: 8 * np.minimum(level, demand),
        ...     cost=lambda order, level: 4 * (order > 0) + 2 * order + level,
        ... )
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        2.2045
    """
    if system is None:
        if missing := {"states", "actions", "next_state"} - description.keys():
            raise ModelError(f"from_equation needs {'=, '.join(sorted(missing))}=.")
        known = signature(SystemEquation).parameters
        for name in description.keys() - known.keys():
            raise ModelError(f"from_equation has no argument {name!r}.{suggestion(name, known)}")
        system = SystemEquation(**description)
    elif description or not isinstance(system, SystemEquation):
        raise ModelError("Give from_equation either keywords alone, or one SystemEquation.")
    pairs = Pairs(system, max_states, max_transitions, bytes_each=_pair_bytes(system))
    compiler = _Compiler(system, pairs, max_transitions)
    matrix, rows = compiler.transitions()
    amounts = system.amount(compiler.expectation, pairs.count)
    metrics = {name: compiler.total(terms) for name, terms in system.metrics.items()}
    compiler.alike.cache_clear()
    return assemble(
        pairs.states,
        pairs.owner,
        system.action_labels,
        pairs.codes,
        matrix,
        rewards=amounts if system.sense == "max" else None,
        costs=amounts if system.sense == "min" else None,
        rows=rows,
        metrics=metrics,
        terminal=pairs.terminal,
        start=system.start,
        borrowed=False,
        outcomes=outcomes_of(system),
    )


def _pair_bytes(system: SystemEquation) -> int:
    return 55 + 8 * len(system.metrics)


class _Compiler:
    def __init__(self, system: SystemEquation, pairs: Pairs, max_transitions: int) -> None:
        self.system, self.pairs, self.max_transitions = system, pairs, max_transitions
        self.alike = lru_cache(maxsize=2)(pairs.alike)

    def _batches(self, formula: Formula, chosen: Ints) -> Iterator[tuple[Ints, Scope]]:
        """A few pairs at a time, so that pairs x outcomes stays small."""
        system, names, outcomes = self.system, self.system.noise_in(formula), 1
        some = self.pairs.scope(chosen[sample(len(chosen))])
        for name in names:
            outcomes *= len(system.table(name, some).values)
        if outcomes > MAX_JOINT_OUTCOMES:
            raise TooLargeError(
                f"The noise in {formula.what} has {outcomes:,} joint outcomes, above the limit of "
                f"{MAX_JOINT_OUTCOMES:,}. Use fewer values, or several terms with less noise each."
            )
        limit = EVALUATIONS_PER_TRANSITION * self.max_transitions
        check_size(len(chosen) * outcomes, "{} outcomes to work out", limit, "max_transitions")
        fixed = all(isinstance(system.noise[name], Distribution) for name in names)
        for part in chunks(len(chosen), (2 if fixed else 32) * CHUNK // outcomes):
            yield chosen[part], self.pairs.scope(chosen[part], len(names))

    def expectation(self, term: Formula) -> Floats:
        """A term's expected value at each pair."""
        if not self.system.noise_in(term):
            return self.pairs.evaluate(term)
        chosen, group = self.alike(self.system.inputs(term))
        batches = self._batches(term, chosen)
        values = np.concatenate([self.system.expectation(term, s, len(at)) for at, s in batches])
        return values if group is None else values.take(group)

    def total(self, terms: list[Formula]) -> Floats:
        """The expected sum at each pair."""
        total = self.expectation(terms[0]) if terms else np.zeros(self.pairs.count)
        for term in terms[1:]:
            total += self.expectation(term)
        return total

    def transitions(self) -> tuple[sp.csr_array, Ints | None]:
        """The distinct rows, and the row of each pair."""
        chosen, rows = self.alike(self.system.inputs(self.system.next_state))
        if len(chosen) * len(self.pairs.states) > min(self.max_transitions, SMALL / ENTRY_BYTES):
            some = self._matrix(np.sort(chosen[sample(len(chosen))]))
            estimate = some.nnz / some.shape[0] * len(chosen)
            check_size(estimate, "about {} transitions", self.max_transitions, "max_transitions")
            size = ENTRY_BYTES * estimate + _pair_bytes(self.system) * self.pairs.count
            check_memory(size, estimate, "transitions")
        return self._matrix(chosen), rows

    def _matrix(self, chosen: Ints) -> sp.csr_array:
        system, pairs = self.system, self.pairs
        names, mass = system.noise_in(system.next_state), np.zeros(len(pairs.states))
        stores = bytearray(4), bytearray(), bytearray()  # these grow in place, with no second copy
        for batch, scope in self._batches(system.next_state, chosen):
            chances = system.spread(names, scope)
            shape, columns = (len(batch), *chances.shape[1:]), system.successors(scope)
            try:
                points = np.broadcast_to(system.states.points(columns), shape)
            except ValueError:
                raise ModelError("next_state must give arrays shaped like its arguments.") from None
            points = np.ascontiguousarray(points).reshape(len(batch), -1)
            points.flags.writeable = False
            lengths = np.empty(len(batch), np.int32)
            entries = np.empty(points.size, np.int32), np.empty(points.size)
            chances = chances.reshape(len(chances), -1)
            size = merge_outcomes(points, chances, pairs.state_at, mass, lengths, *entries)
            if size < 0:
                at = np.unravel_index(-1 - size, shape)
                shown = [*columns, *(scope[name] for name in names)]
                values = [np.broadcast_to(column, shape)[at] for column in shown]
                noise = f" with noise {settings(names, values[len(columns) :])}" * bool(names)
                cause = pairs.describe(batch[at[0]]) + noise
                raise off_grid(system.states, values[: len(columns)], cause)
            for store, part in zip(stores, (lengths, *(e[:size] for e in entries)), strict=True):
                store += part.data
        indptr = np.frombuffer(stores[0], np.int32).cumsum()
        most = min(self.max_transitions, MAX_ENTRIES)
        check_size(indptr[-1], "{} transitions", most, "max_transitions")
        stored = np.frombuffer(stores[2]), np.frombuffer(stores[1], np.int32)
        return sp.csr_array((*stored, indptr.astype(np.int32)), (len(chosen), len(pairs.states)))
