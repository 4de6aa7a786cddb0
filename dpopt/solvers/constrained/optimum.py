"""From a question and its limits to a certified optimum and a policy that attains it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dpopt.algorithms.budget import Budget, Stop
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.core.labels import show
from dpopt.errors import ModelError
from dpopt.solvers.constrained.decomposition import Decomposition, StoppedError
from dpopt.solvers.constrained.goals import Goal, NoPolicyError, Outcome
from dpopt.solvers.constrained.newton import FEW_LIMITS, Newton
from dpopt.solvers.constrained.recovery import Mixture, PolicyRecovery
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.constrained.whole import WholeProgram
from dpopt.solvers.lp.endings import InconclusiveError

LP_ACCURACY = 1e-4  # of the Lagrangian's size; with a larger gap, HiGHS's optimum is refused


class Solver:
    """An engine that tries Newton's method or the whole program if they suit, and else decomposes.

    With `newton=False`, "auto" chooses between the other two.
    """

    def __init__(
        self,
        reduction: ConstrainedReduction,
        method: str = "auto",
        budget: Budget | None = None,
        *,
        newton: bool = True,
    ) -> None:
        self.reduction, self.problem, self.method = reduction, reduction.problem, method
        self.decomposition = Decomposition(self.problem, exact=method == "policy_iteration")
        self.newton = Newton(self.problem) if newton and method == "auto" else None
        self.budget, count = budget, len(reduction.limits)
        # The decomposition needs about k² columns for k limits; to HiGHS they are only k rows.
        many = count > FEW_LIMITS and self.problem.model.states <= 20 * count**2
        self.has_whole = method == "dual_lp" or (method == "auto" and many)
        self.by_whole = many and self.has_whole  # for every goal after the first
        self.accuracy = (WholeProgram if self.by_whole else Decomposition).accuracy
        self.by_newton = self.refuted = False  # what became of the first goal

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"budget": None}

    @cached_property
    def whole(self) -> WholeProgram:
        return WholeProgram(self.problem, self.budget)

    def maximise(self, goal: Goal) -> Outcome:
        # For a series of goals HiGHS's basis pays best; but a conflict takes only a few.
        many = goal.limited.sum() > FEW_LIMITS
        afresh = goal.limited.sum() > 1 if self.refuted else many and not self.by_whole
        if afresh and (found := self._by_newton(goal, 0.0, Budget())) is not None:
            return found
        if self.by_whole and (many or not self.refuted):
            with suppress(InconclusiveError, UnboundedError):
                return self.whole.maximise(goal)
        return self.decomposition.maximise(goal)

    def _by_newton(self, goal: Goal, tol: float, budget: Budget) -> Outcome | None:
        if self.newton is None or not self.newton.suits(goal):
            return None
        # The decomposition can show a policy at any point, so it is left a third of the time.
        found = self.newton.maximise(goal, tol, budget, spare=0.0 if self.has_whole else 0.5)
        if found is None or not self.decomposition.columns:
            self.decomposition.seed(self.newton.columns)
        self.newton.columns.clear()
        return found

    def optimum(self, goal: Goal, tol: float | None, budget: Budget) -> "Optimum":
        """Raises NoPolicyError, UnboundedError or ConvergenceError."""
        allowed = (tol or 0.0) / 4
        try:
            outcome = self._by_newton(goal, allowed, budget)
        except NoPolicyError:
            self.refuted = True
            raise
        if outcome is not None:
            recovery = PolicyRecovery(self.problem, goal, outcome, allowed)
            if (rule := recovery.rule(outcome.flows, real=True)) is not None:
                self.by_newton, self.budget = True, None
                return Optimum(self, goal, outcome, [(1.0, rule.weights)])
        if self.has_whole and (found := self._from_whole(goal, tol)) is not None:
            return found
        try:
            outcome = self.decomposition.maximise(goal, allowed, budget)
        except StoppedError as stop:
            if (partial := stop.outcome) is None or partial.priced is None:
                raise
            mixture = PolicyRecovery(self.problem, goal, partial).mixture(partial)
            if mixture is None:
                raise
            return Optimum(self, goal, partial, mixture, stop.why)
        if (mixture := PolicyRecovery(self.problem, goal, outcome, allowed).policy()) is None:
            raise self._unattained(outcome)
        return Optimum(self, goal, outcome, mixture)

    def _from_whole(self, goal: Goal, tol: float | None) -> "Optimum | None":
        """None if HiGHS's answer needs finishing in full precision, or as a mixture."""
        try:
            outcome = self.whole.maximise(goal)
        except UnboundedError:
            return None
        except InconclusiveError:
            if self.method == "dual_lp":
                raise
            return None
        finally:
            self.whole.budget = Budget()
        priced = self.problem.best(goal.weights - outcome.prices)
        outcome = replace(outcome, priced=priced)
        gap = abs(Optimum(self, goal, outcome, []).ceiling - outcome.totals[0])
        size = outcome.size(goal)
        if self.method == "dual_lp" and LP_ACCURACY * (size or 1.0) < gap < np.inf:
            raise InconclusiveError(
                f"HiGHS called the linear program optimal, but is off by {gap:.3g}: the model is "
                "too ill-conditioned for its tolerances. Try method 'decomposition'."
            )
        if gap <= (tol or RELATIVE * size) / 2:
            realiser = PolicyRecovery(self.problem, goal, outcome, close=self.whole.accuracy)
            if (rule := realiser.rule(outcome.flows)) is not None:
                return Optimum(self, goal, outcome, [(1.0, rule.weights)])
        return None

    def _unattained(self, outcome: Outcome) -> ModelError:
        mdp = self.reduction.question.mdp
        cycles = [column.visits for _, column in outcome.parts if column.ray]
        where = f", through state {show(mdp.states[cycles[0].argmax()])}," if cycles else ""
        return ModelError(
            f"The objective can come as near as you like to {mdp.sign * outcome.totals[0]:.9g}, "
            f"but no stationary policy or mixture attains that: it takes a cycle{where} that is "
            "either entered ever more rarely or left only by counting its turns. "
            "Use a discount or a finite horizon."
        )


@dataclass
class Optimum:
    engine: Solver
    goal: Goal
    outcome: Outcome  # with its subproblem solved at its prices
    mixture: Mixture
    failure: Stop | None = None

    @cached_property
    def ceiling(self) -> float:
        """The Lagrangian bound: the best policy's priced total, plus the price of the limits."""
        problem, priced, prices = self.engine.problem, self.outcome.priced, self.outcome.prices
        if priced is None or priced.answer is None:
            return np.inf
        used = problem.start > 0
        return float(problem.start[used] @ priced.answer.worth[used]) + self.goal.charge(prices)
