"""Compiling a system equation.

A formula's arguments say what it depends on, so it is evaluated once for each combination that
they take, not once for each pair. A `next_state` written in post-decision variables therefore
builds each shared row once. Where that still leaves much work, the formula is evaluated on a mesh,
which shows what each part of it depends on, and so which rows differ only by a shift.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from inspect import signature
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.chains.shifts import ShiftedRows
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.builders.data import ModelData, assemble
from dpopt.core.builders.decisions import (
    CHUNK,
    ENTRY_BYTES,
    MAX_STATES,
    MAX_TRANSITIONS,
    Pairs,
    Scope,
    check_size,
    check_transitions,
    chunks,
    off_grid,
    sample,
    settings,
)
from dpopt.core.builders.mesh import Mesh
from dpopt.core.builders.rows import RowStore, merged
from dpopt.core.builders.shifting import OffGridError, Shifter, Split
from dpopt.core.builders.system import KnownTables, SystemEquation
from dpopt.core.builders.tabulating import outcomes_of
from dpopt.core.builders.variables import Formula
from dpopt.core.labels import suggestion
from dpopt.core.memory import SMALL
from dpopt.errors import ModelError, TooLargeError

MAX_JOINT_OUTCOMES = 10_000_000
EVALUATIONS_PER_TRANSITION = 100  # so the limit on transitions also limits the time to build
WORTH_A_MESH = 500_000  # evaluations of a formula
AGREEMENT = 1e-9  # between a mesh and the pairs one by one, whose tables of noise may end apart
# Shifted rows are written out at once, unless that takes so many entries, and so many times more.
FEWEST_SHIFTED, LEAST_SAVING = 4_000_000, 4


def from_equation(
    system: SystemEquation | None = None,
    /,
    *,
    max_states: int = MAX_STATES,
    max_transitions: int = MAX_TRANSITIONS,
    pairs: tuple[ArrayLike, ArrayLike] | None = None,
    **description: Any,
) -> ModelData:
    """Build a model from its system equation, `next_state = f(state, action, noise)`.

    Each formula is a function of numpy arrays, and names its arguments after the variables that
    it needs.

    Args:
        system: a `SystemEquation`, in place of the keywords.
        max_states: a model with more states is refused before it is built.
        max_transitions: likewise for transitions.
        pairs: list only these of the feasible pairs, as when a bound rules the others out. They are
            two arrays, of positions in the model's `states` and in its `action_labels`.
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
    listed = Pairs(system, max_states, max_transitions, None, _pair_bytes(system), pairs)
    return _compiled(system, listed, max_transitions)


def _compiled(system: SystemEquation, pairs: Pairs, max_transitions: int) -> ModelData:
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
        outcomes=outcomes_of(system, compiler.split),
    )


def _pair_bytes(system: SystemEquation) -> int:
    return 55 + 8 * len(system.metrics)


class _Compiler:
    def __init__(self, system: SystemEquation, pairs: Pairs, max_transitions: int) -> None:
        self.system, self.pairs, self.max_transitions = system, pairs, max_transitions
        self.alike = lru_cache(maxsize=2)(lambda names: pairs.alike(pairs.axes(names)))
        self.known: KnownTables = {}
        self.split: Split | None = None  # of `next_state`, if its rows were built from patterns

    def _outcomes(self, formula: Formula) -> int:
        """About how many joint outcomes its noise has."""
        system, pairs, outcomes = self.system, self.pairs, 1
        for name in system.noise_in(formula):
            some = pairs.scope(sample(pairs.count)) if system.sources(name) else {}
            outcomes *= len(system.table(name, some, 0, self.known).values)
        if outcomes > MAX_JOINT_OUTCOMES:
            raise TooLargeError(
                f"The noise in {formula.what} has {outcomes:,} joint outcomes, above the limit of "
                f"{MAX_JOINT_OUTCOMES:,}. Use fewer values, or several terms with less noise each."
            )
        return outcomes

    def _check_work(self, count: int) -> None:
        limit = EVALUATIONS_PER_TRANSITION * self.max_transitions
        check_size(count, "{} outcomes to work out", limit, "max_transitions")

    def _mesh(self, formula: Formula, outcomes: int) -> Mesh | None:
        """None if there is too little work to gain by one."""
        if self.pairs.count * outcomes < WORTH_A_MESH or not self.system.noise_in(formula):
            return None
        mesh = Mesh(self.system, self.pairs, formula, self.known, self._check_work)
        return mesh if mesh.axes and mesh.size(mesh.axes) * outcomes >= WORTH_A_MESH else None

    def _batches(self, formula: Formula, chosen: Ints) -> Iterator[tuple[Ints, Scope]]:
        """A few pairs at a time, so that pairs x outcomes stays small."""
        names, outcomes = self.system.noise_in(formula), self._outcomes(formula)
        self._check_work(len(chosen) * outcomes)
        fixed = not any(map(self.system.sources, names))
        for part in chunks(len(chosen), (2 if fixed else 8) * CHUNK // outcomes):
            yield chosen[part], self.pairs.scope(chosen[part], len(names))

    def expectation(self, term: Formula) -> Floats:
        """A term's expected value at each pair."""
        if not self.system.noise_in(term):
            return self.pairs.evaluate(term)
        if mesh := self._mesh(term, outcomes := self._outcomes(term)):
            with _trying():
                means, some = mesh.expectation(outcomes), self._some(outcomes)
                plain = self._expected(term, some)
                scale = np.abs(plain).max(where=np.isfinite(plain), initial=0.0)
                if np.allclose(means[some], plain, 0.0, AGREEMENT * scale, equal_nan=True):
                    return means
        chosen, group = self.alike(self.system.inputs(term))
        values = self._expected(term, chosen)
        return values if group is None else values.take(group)

    def _some(self, outcomes: int) -> Ints:
        """Pairs on which to check a mesh, in case a formula relies on its arguments' shapes."""
        return np.sort(sample(self.pairs.count)[: 8 + CHUNK // outcomes])

    def _expected(self, term: Formula, chosen: Ints) -> Floats:
        batches, mean = self._batches(term, chosen), self.system.expectation
        return np.concatenate([mean(term, scope, len(at), self.known) for at, scope in batches])

    def total(self, terms: list[Formula]) -> Floats:
        """The expected sum at each pair."""
        total = self.expectation(terms[0]) if terms else np.zeros(self.pairs.count)
        for term in terms[1:]:
            total += self.expectation(term)
        return total

    def transitions(self) -> tuple[sp.csr_array | ShiftedRows, Ints | None]:
        """The distinct rows, and the row of each pair."""
        formula, states = self.system.next_state, len(self.pairs.states)
        if mesh := self._mesh(formula, outcomes := self._outcomes(formula)):
            try:
                with _trying():
                    if found := self._shifted(Shifter(mesh), outcomes):
                        return found
            except OffGridError as error:
                self._matrix(np.array(error.args))  # which explains it
        chosen, rows = self.alike(self.system.inputs(formula))
        if len(chosen) * states > min(self.max_transitions, SMALL / ENTRY_BYTES):
            some = self._matrix(np.sort(chosen[sample(len(chosen))]))
            besides = _pair_bytes(self.system) * self.pairs.count
            estimate = some.nnz / some.shape[0] * len(chosen)
            check_transitions(estimate, self.max_transitions, besides=besides)
        return self._matrix(chosen), rows

    def _shifted(self, shifter: Shifter, outcomes: int) -> tuple[Any, Ints] | None:
        if not shifter.may_share:
            return None
        (moves, rows), some = shifter.rows(outcomes, self.max_transitions), self._some(outcomes)
        few, row = moves.among(rows[some])
        if abs(_as_matrix(few)[row] - self._matrix(some)).max() > AGREEMENT:
            return None
        self.split = shifter.split
        chain = moves.states * moves.entries / len(moves)  # about the entries of a policy's
        large = max(moves.entries, chain) >= FEWEST_SHIFTED
        if large and moves.entries >= LEAST_SAVING * len(moves.runs.data):
            return moves, rows
        check_transitions(moves.entries, self.max_transitions)
        return _as_matrix(moves), rows

    def _matrix(self, chosen: Ints) -> sp.csr_array:
        system, pairs, store = self.system, self.pairs, RowStore()
        names, mass = system.noise_in(system.next_state), np.zeros(len(pairs.states))
        for batch, scope in self._batches(system.next_state, chosen):
            chances = system.spread(names, scope, self.known)
            shape, columns = (len(batch), *chances.shape[1:]), system.successors(scope)
            try:
                points = np.broadcast_to(system.states.points(columns), shape)
            except ValueError:
                raise ModelError("next_state must give arrays shaped like its arguments.") from None
            points, each = points.reshape(len(batch), -1), np.arange(len(batch))
            *rows, bad = merged(points, chances, each, each, pairs.state_at, mass)
            if bad >= 0:
                at = np.unravel_index(bad, shape)
                shown = [*columns, *(scope[name] for name in names)]
                values = [np.broadcast_to(column, shape)[at] for column in shown]
                noise = f" with noise {settings(names, values[len(columns) :])}" * bool(names)
                cause = pairs.describe(batch[at[0]]) + noise
                raise off_grid(system.states, values[: len(columns)], cause)
            store.add(*rows)
        check_transitions(store.entries, self.max_transitions, built=True)
        return store.matrix(len(pairs.states))


@contextmanager
def _trying() -> Iterator[None]:
    """Go on after the block if a formula does not work on a mesh."""
    try:
        yield
    except TooLargeError:
        raise
    except ModelError:
        pass


def _as_matrix(moves: ShiftedRows) -> sp.csr_array:
    return sp.csr_array(moves.written[::-1], (len(moves), moves.states))
