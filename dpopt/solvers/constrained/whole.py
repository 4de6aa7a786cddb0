"""The whole linear program over the flows, in HiGHS.

    max r·x   subject to   Mᵀx = b,   lower <= Cx <= upper,   x >= 0

It suits a small model with many limits. HiGHS works to tolerances, so its word is not final: it is
believed about infeasibility only with a proof by dynamic programming.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.budget import Budget
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.criteria.lp_data import LPData, build_lp
from dpopt.solvers.constrained.goals import Goal, Outcome, refute
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.lp import highs
from dpopt.solvers.lp.endings import SolverAnswer, first_optimum
from dpopt.solvers.lp.highs import Status


def lp_data(problem: ConstrainedProblem) -> LPData:
    return build_lp(problem.model, np.arange(problem.model.pairs), has_gain=problem.recurrent)


class WholeProgram:
    """Keeps its basis, so that each further goal starts from the last one."""

    accuracy = 1e-9

    def __init__(self, problem: ConstrainedProblem, budget: Budget | None = None) -> None:
        self.problem, self.budget, self.iterations = problem, budget or Budget(), 0
        system, count, pairs = lp_data(problem), problem.rows.shape[0], problem.model.pairs
        self.system, (self.width, self.first) = system, system.matrix.shape
        self.scales = problem.typical.copy()
        self.scales[1:] /= 100  # the tolerance is absolute, and limits should hold closely
        rows = sp.diags_array(1 / self.scales) @ problem.rows
        rows.resize(count, self.width)
        stretch = sp.hstack([sp.eye_array(count), -sp.eye_array(count)])
        self.stretches = np.arange(self.width, self.width + 2 * count, dtype=np.int32)
        caps = np.repeat([np.inf, 0.0], [self.width, 2 * count])
        if problem.circling.any():
            caps[:pairs][~problem.in_reach] = 0.0
        self.caps = caps[: self.width]
        supply = np.append(system.supply @ problem.start, np.zeros(count))
        matrix = sp.block_array([[system.matrix.T, None], [rows, stretch]])
        self.highs = highs.load(matrix, supply, supply, caps)

    def __reduce__(self) -> tuple[type, tuple[ConstrainedProblem]]:
        return WholeProgram, (self.problem,)

    def set_limits(self, goal: Goal) -> None:
        for row, scale in enumerate(self.scales):
            bounds = goal.lower[row] / scale, goal.upper[row] / scale
            self.highs.changeRowBounds(self.first + row, *bounds)

    def allow(self, pairs: Mask) -> None:
        """Flow may pass through these alone."""
        caps = np.where(np.resize(pairs, self.width), self.caps, 0.0)
        every = np.arange(self.width, dtype=np.int32)
        self.highs.changeColsBounds(self.width, every, np.zeros(self.width), caps)

    def confine(self, pairs: Ints, least: Floats, most: Floats) -> None:
        """Keep the flow through these pairs in a range, and within any cap that they have."""
        most = np.minimum(most, np.maximum(self.caps[pairs], least))
        self.highs.changeColsBounds(len(pairs), pairs.astype(np.int32), least, most)

    def run(self, reward: Floats, stretch: float = 0.0) -> Status:
        """Maximise a reward on the first flows; `stretch` is the cost of missing a limit."""
        count = len(self.stretches)
        caps = np.full(count, np.inf if stretch else 0.0)
        self.highs.changeColsBounds(count, self.stretches, np.zeros(count), caps)
        objective = np.concatenate([reward, np.zeros(self.width - len(reward)), [-stretch] * count])
        with self.budget.enforced():
            status = highs.run(self.highs, objective, self.budget.left)
        self.iterations += max(self.highs.getInfo().simplex_iteration_count, 0)
        return status

    def _outcome(self, scale: float) -> Outcome:
        found = self.highs.getSolution()
        flows = np.maximum(found.col_value[: self.problem.model.pairs], 0.0)
        duals = np.array(found.row_dual[self.first :][: len(self.scales)])
        return Outcome.of(self.problem, flows, scale * duals / self.scales)

    def _solve(self, goal: Goal) -> tuple[Status, Floats, float]:
        """Also returns the goal's reward, and the scale by which HiGHS got it divided."""
        self.set_limits(goal)
        reward = goal.weights @ self.problem.rows
        scale = highs.scale_of(reward, self.problem.graph.owner)
        return self.run(reward / scale), reward, scale

    def answer(self, goal: Goal) -> SolverAnswer:
        """HiGHS's own optimum, with a price for each row. Raises InconclusiveError."""
        routes = highs.routes(self.width, highs.TIGHTEST)
        return first_optimum(partial(self._answer, goal, *route) for route in routes)

    def _answer(self, goal: Goal, engine: str, options: dict[str, Any]) -> SolverAnswer:
        self.highs.clearSolver()
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        status, _, scale = self._solve(goal)
        self.highs.setOptionValue("solver", "simplex")  # later goals start from this basis
        if status != Status.kOptimal:
            raise highs.no_answer(self.highs, status, engine)
        found = self.highs.getSolution()
        return SolverAnswer(
            self.system,
            scale * np.array(found.row_dual[: self.first]),
            np.array(found.col_value[: self.width]),
            scale * self.highs.getObjectiveValue(),
            engine,
            self.iterations + max(self.highs.getInfo().ipm_iteration_count, 0),
            self._outcome(scale).prices,
        )

    def maximise(self, goal: Goal) -> Outcome:
        status, reward, scale = self._solve(goal)
        if status == Status.kUnbounded and self.problem.circling.any():
            raise UnboundedError
        if status == Status.kOptimal:
            outcome = self._outcome(scale)
            outcome.prices[:] = _signed(outcome.prices, goal)
            return outcome
        if status != Status.kTimeLimit and self.run(reward[:0], stretch=1.0) == Status.kOptimal:
            refute(self.problem, goal, _signed(self._outcome(1.0).prices, goal))
        raise highs.no_answer(self.highs, status)


def _signed(prices: Floats, goal: Goal) -> Floats:
    """Without the traces of a price on a side that has no limit."""
    return np.where(np.isfinite(np.where(prices > 0, goal.upper, goal.lower)), prices, 0.0)
