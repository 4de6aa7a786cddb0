"""From a question and its limits to a certified optimum and a policy that attains it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpopt.algorithms.budget import Budget, Stop
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.core.labels import show
from dpopt.errors import ModelError
from dpopt.solvers.constrained.decomposition import Decomposition, StoppedError
from dpopt.solvers.constrained.goals import Goal, Outcome
from dpopt.solvers.constrained.recovery import Mixture, PolicyRecovery
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.constrained.whole import WholeProgram
from dpopt.solvers.lp.endings import InconclusiveError

LP_ACCURACY = 1e-4  # of the Lagrangian's size; with a larger gap, HiGHS's optimum is refused


class Solver:
    """An engine that tries the whole program first if that suits, and else decomposes."""

    def __init__(
        self, reduction: ConstrainedReduction, method: str = "auto", budget: Budget | None = None
    ) -> None:
        self.reduction, self.problem, self.method = reduction, reduction.problem, method
        self.decomposition = Decomposition(self.problem, exact=method == "policy_iteration")
        count = len(reduction.limits)
        # The decomposition needs about k² columns for k limits; to HiGHS they are only k rows.
        many = count > 3 and self.problem.model.states <= 20 * count**2
        self.whole = None
        if method == "dual_lp" or (method == "auto" and many):
            self.whole = WholeProgram(self.problem, budget)
        self.by_whole = many and self.whole is not None  # for every goal after the first
        self.accuracy = (WholeProgram if self.by_whole else Decomposition).accuracy

    @property
    def iterations(self) -> int:
        return (self.whole or self.decomposition).iterations

    def maximise(self, goal: Goal) -> Outcome:
        if self.whole is not None and self.by_whole:
            with suppress(InconclusiveError, UnboundedError):
                return self.whole.maximise(goal)
        return self.decomposition.maximise(goal)

    def optimum(self, goal: Goal, tol: float | None, budget: Budget) -> "Optimum":
        """Raises NoPolicyError, UnboundedError or ConvergenceError."""
        allowed = (tol or 0.0) / 4
        if self.whole is not None and (found := self._from_whole(goal, tol)) is not None:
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
        assert self.whole is not None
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
