"""What changing an action does to every row's total, seen from one policy.

If a policy has the totals t, then any other flows x have exactly the totals t + Σ x(j)·A(j), where
A(j) is pair j's advantage r + γPv - v under the first policy's values of each row.
Under the average criterion A(j) is also net of the gain.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import LinearSolver, System
from dpopt.algorithms.chains.structure import reachable, recurrent_classes
from dpopt.algorithms.equations.certificate import never_stopping
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.smoothing import add_futures
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem

BLOCK = 32  # rows whose values are found together
CACHED_ROWS = 4_096  # distributions whose expectations are kept, for the pairs that share them


class StalledError(Exception):
    """Newton's method does not suit this problem, or has stopped making progress."""


def _advantages(
    problem: ConstrainedProblem,
    weights: Floats,
    rows: sp.csr_array,
    pairs: Ints,
    totals_from: Callable[[Floats, Ints, int], tuple[Floats, Floats | float]],
) -> Floats:
    """Rows x pairs, under the policy with these weights.

    `totals_from` turns amounts, states x rows, into values and gains. It is also told which rows
    they are, and the last state that has an amount.
    """
    model, owner = problem.model, problem.graph.owner
    used, which = np.unique(model.row_of_pair[pairs], return_inverse=True)
    moves, paid = dyn.row_matrix(model)[used], rows @ dyn.selector(owner, model.states, weights)
    lasts = np.array([part.max(initial=0) for part in np.split(paid.indices, paid.indptr[1:-1])])
    found = rows[:, pairs].toarray()
    for block in np.array_split(np.argsort(lasts), 1 + len(lasts) // BLOCK):
        check_time()
        values, gains = totals_from(paid[block].T.toarray("C"), block, int(lasts[block[-1]]))
        ahead = (moves @ values).take(which, axis=0)
        found[block] += (model.discount * ahead - values.take(owner[pairs], axis=0) - gains).T
    return found


def staged_advantages(
    problem: ConstrainedProblem, weights: Floats, rows: sp.csr_array, pairs: Ints
) -> Floats:
    """Rows x pairs, under a policy of a staged problem."""

    def totals_from(amounts: Floats, block: Ints, last: int) -> tuple[Floats, float]:
        cache = np.full((min(problem.model.rows, CACHED_ROWS), len(block) + 1), -1.0)
        add_futures(problem.model, weights, amounts, cache, last)
        return amounts, 0.0

    return _advantages(problem, weights, rows, pairs, totals_from)


class Basis:
    """A deterministic policy that stops, or has one recurrent class: a basis of the program.

    Raises StalledError for any other. If `rough`, an LU is not preferred.
    """

    def __init__(self, problem: ConstrainedProblem, choice: Ints, rough: bool = False) -> None:
        self.problem, self.choice, self.rough = problem, choice, rough
        self.chain, self.anchor = dyn.follow(problem.model, choice), None
        if problem.circling.any() and never_stopping(self.chain, choice):
            raise StalledError
        if problem.recurrent:
            label = recurrent_classes(self.chain)
            if label.max() > 0:
                raise StalledError
            self.anchor = int(np.where(label < 0, -np.inf, self.chain.reward).argmax())

    @cached_property
    def system(self) -> System:
        how: LinearSolver = "auto" if self.rough else self.problem.how
        if self.anchor is not None:
            return System(self.chain, how, np.full(self.chain.states, self.anchor))
        return System(self.chain, how) if self.rough else self.problem.system(self.choice)

    @cached_property
    def visits(self) -> Floats:
        if self.anchor is None:
            return self.problem.visits(self.chain, self.choice)
        source = 1.0 * (np.arange(self.chain.states) == self.anchor)
        return self.system.flows(source) * reachable(self.chain, source)

    @cached_property
    def flows(self) -> Floats:
        return Column(self.choice, self.visits).flows(self.problem.model.pairs)

    @cached_property
    def gross(self) -> Floats:
        return self.problem.sizes @ self.flows

    def advantages(self, rows: sp.csr_array, pairs: Ints, reductions: Floats) -> Floats:
        """Rows x pairs. An iterative solve cuts each row's residual by its reduction."""
        problem, weights = self.problem, self.problem.weights(self.choice)
        if problem.staged:
            return staged_advantages(problem, weights, rows, pairs)

        def totals_from(amounts: Floats, block: Ints, _: int) -> tuple[Floats, Floats | float]:
            solves = zip(amounts.T.copy(), reductions[block], strict=True)
            values = np.column_stack([self.system.solve(b, reduction=cut) for b, cut in solves])
            return values, 0.0 if self.anchor is None else values[self.anchor]

        return _advantages(problem, weights, rows, pairs, totals_from)
