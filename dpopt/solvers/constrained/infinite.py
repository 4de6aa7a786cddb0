"""Limits that no policy with a finite total meets.

A policy that circles for ever at a loss may still meet them. To find one, or to prove that there is
none, the objective is dropped: a policy may then rest on any cycle that works against no limit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.constraints import Limit
from dpopt.core.question import Question
from dpopt.errors import DpoptError, ModelError
from dpopt.solvers.constrained.conflicts import conflict, nearest
from dpopt.solvers.constrained.endless import NoFiniteTotalError, harms_of
from dpopt.solvers.constrained.goals import Goal, NoPolicyError, Outcome
from dpopt.solvers.constrained.optimum import Solver
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.constrained.recovery import CLOSE, PolicyRecovery
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy

ENDLESS = 1e9  # times a limit's size: what a cycle that helps to meet it adds, for ever


class InfiniteOptimumError(NoFiniteTotalError):
    """`result` is a policy that meets the limits, at an infinite loss, if one was found."""

    def __init__(self, message: str, result: Evaluation | None = None) -> None:
        super().__init__(message)
        self.result = result


class _AtAnyCost(ConstrainedReduction):
    """With no objective. Resting on a cycle that helps a limit stands for endless turns of it."""

    @cached_property
    def goal(self) -> Goal:
        return super().goal.aiming({})

    def _make_stopping(self, whole: ConstrainedProblem) -> None:
        goal, harms = self.goal, harms_of(whole, self.goal)
        group, inside = whole.graph.end_components(whole.circling & ((harms > 0).sum(axis=0) == 0))
        members = np.flatnonzero(inside)
        by_group = sp.csr_array(
            (np.ones(len(members)), (members, group[whole.graph.owner[members]])),
            (len(inside), group.max() + 2),
        )
        limits = np.minimum(np.abs(goal.lower), np.abs(goal.upper))
        sizes = np.where(limits < np.inf, limits + whole.sizes.max(axis=1).toarray(), 0.0)
        helps = sp.diags_array(ENDLESS * sizes) @ (whole.rows @ by_group).sign()
        self.helping = inside & (abs(helps).sum(axis=0) > 0)[group[whole.graph.owner]]
        super()._make_stopping(replace(whole, rows=sp.csr_array(whole.rows * ~inside)))
        rests = np.flatnonzero(self.origin < 0)
        resting = sp.csr_array(
            (np.ones(len(rests)), (group[self.owner[rests]], rests)),
            (by_group.shape[1], len(self.origin)),
        )
        self.problem = replace(self.problem, rows=sp.csr_array(self.problem.rows + helps @ resting))

    def _check_denominators(self) -> None:
        """They were checked with the objective."""

    def _circling(self, chances: Floats, weights: Floats) -> Floats:
        """On a cycle that helps, take every pair."""
        owner = self.question.mdp.owner
        resting = np.isin(owner, self.owner[(self.origin < 0) & (weights > 0)])
        helped = resting & np.isin(owner, owner[self.helping])
        return np.where(helped, self.helping, super()._circling(chances, weights))


def _attempt(question: Question, limits: Sequence[Limit]) -> tuple[Solver, Outcome] | None:
    """None if no policy at all meets the limits."""
    try:
        solver = Solver(_AtAnyCost(question, limits), "decomposition")
        return solver, solver.maximise(solver.reduction.goal)
    except (NoFiniteTotalError, NoPolicyError):
        return None


def _policy(solver: Solver, outcome: Outcome) -> Evaluation | None:
    """One that meets the limits on the user's own model; if possible without randomising."""
    reduction, problem, goal = solver.reduction, solver.problem, solver.reduction.goal
    mixtures = [[(1.0, problem.weights(part.choice))] for _, part in outcome.parts if not part.ray]
    mixtures += filter(None, [PolicyRecovery(problem, goal, outcome).policy()])
    for mixture in mixtures:
        result = evaluate_policy(reduction.question, reduction.mixture(mixture))
        totals, room = reduction.measured(result), 10 * CLOSE * outcome.gross
        met = (totals >= goal.lower - room) & (totals <= goal.upper + room)
        if met.all() and result.mdp.sign * result.objective == -np.inf:
            return result
    return None


def _nearest(question: Question, limits: Sequence[Limit], row: int) -> float:
    """Infinite if the other limits can be met only by circling against this one."""
    try:
        solver = Solver(reduction := _AtAnyCost(question, limits), "decomposition")
        return nearest(reduction, solver, reduction.goal, row)
    except (NoFiniteTotalError, NoPolicyError):
        return (limits[row - 1].side or 1) * np.inf


def no_finite_total(question: Question, limits: Sequence[Limit]) -> DpoptError:
    """A conflict, if no policy at all meets the limits; or else an InfiniteOptimumError."""
    result = None
    try:
        if found := _attempt(question, limits):
            result = _policy(*found)
        else:
            for limit in limits:
                others = [other for other in limits if other is not limit]
                limits = limits if _attempt(question, others) else others
            rows = range(1, len(limits) + 1)
            return conflict(limits, [_nearest(question, limits, row) for row in rows])
    except ModelError:  # a cycle on which a limit's amounts offset each other
        pass
    return InfiniteOptimumError(
        f"No policy with a finite total meets the limits, though one that never stops "
        f"{'does' if result else 'may'}. Use dp.Total(must_stop=True) (--must-stop) to see how "
        "near those that stop can come, or use dp.Average() or a discount.",
        result,
    )
