"""Large problems: Newton's method for the prices, and then a crossover to an optimal vertex.

The decomposition learns only one slope of the Lagrangian bound from each subproblem, and needs some
k² of them for k limits. A policy's advantages also give the bound's curvature. A finite horizon
gets it from `smoothing`, and a problem with cycles from `first_order`.

Neither is sure to suit a problem, so the caller must have another method to fall back on. An
outcome is as exact as the decomposition's, and has the same Lagrangian bound.
"""

from collections.abc import Generator
from contextlib import suppress

import numpy as np

from dpopt.algorithms.budget import Budget
from dpopt.algorithms.chains.linear import NumericalError
from dpopt.solvers.constrained.advantages import StalledError
from dpopt.solvers.constrained.crossover import crossover
from dpopt.solvers.constrained.first_order import first_order_prices
from dpopt.solvers.constrained.goals import Goal, Outcome
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem
from dpopt.solvers.constrained.smoothing import smoothed_prices

FEW_LIMITS = 3
MANY_STATES = 5_000  # with few limits, the decomposition solves a smaller problem as soon
FEW_STATES, FEW_PAIRS = 500, 10_000  # with more, so does HiGHS one that is below both of these


class Newton:
    """`columns` are the last policies that it evaluated, for the decomposition to start from."""

    def __init__(self, problem: ConstrainedProblem) -> None:
        self.problem, self.iterations = problem, 0
        self.columns: list[Column] = []

    def suits(self, goal: Goal) -> bool:
        """Not if the problem is small, a policy may rest on a cycle, or for unusual goals.

        Those limit a row from both sides, or limit the objective.
        """
        problem, count = self.problem, int(goal.limited.sum())
        states, pairs = problem.model.states, problem.model.pairs
        if count > FEW_LIMITS:
            large = states > FEW_STATES or pairs > FEW_PAIRS
        else:  # a horizon's subproblems are cheap enough for a search in one price
            large = states > MANY_STATES and count > problem.staged
        ranges = (goal.lower < goal.limits) & (goal.lower > -np.inf)
        rests = problem.group is not None and (problem.group >= 0).any()
        return large and not (ranges.any() or goal.limited[0] or rests)

    def _steps(self, goal: Goal, tol: float) -> Generator[float, None, Outcome]:
        prices = smoothed_prices if self.problem.staged else first_order_prices
        guess = yield from prices(self.problem, goal)
        return (yield from crossover(self.problem, goal, guess, tol, self.columns))

    def maximise(self, goal: Goal, tol: float, budget: Budget, spare: float) -> Outcome | None:
        """None if it stalls, or once the time left is `spare` times that spent.

        Raises NoPolicyError.
        """
        steps, first = self._steps(goal, tol), self.iterations
        with suppress(StalledError, NumericalError, np.linalg.LinAlgError):
            while not budget.ended(self.iterations - first, spare * budget.spent):
                self.iterations += 1
                try:
                    budget.show(self.iterations - first, "gap", next(steps))
                except StopIteration as end:
                    return end.value
        return None
