"""The total-reward optimality equation, v = Tv = max(r + γPv).

Assumptions. Either γ < 1, or some policy stops from every state and any that does not is worth
-inf. The optimal value v* is then the only solution. Terminal states are worth 0.

Error bounds, with δ = Tv - v:

1. If γ < 1, T is a contraction, so ‖Tv - v*‖ <= γ‖δ‖/(1-γ).
2. T is also monotone, and T(v + k) = Tv + γk for a constant k. So v* - Tv lies within
   γ/(1-γ)·[min δ, max δ] (MacQueen's bounds), and the midpoint is off by γ/(1-γ)·span(δ)/2 at most.
3. If γ = 1 and every step costs at least c > ‖δ‖, the greedy and the optimal policy both stop
   within ‖v‖/(c - ‖δ‖) steps on average. Each step adds at most ‖δ‖ to the error, so
   ‖Tv - v*‖ <= ‖v‖·‖δ‖/(c - ‖δ‖).
4. Otherwise, or where those are too loose, the certificate bounds each state's error.

Stopping rule. The error bound is at most `tol`. Without one, each state aims at RELATIVE times its
own value; `should_stop` says where less is accepted.
"""

from functools import cached_property

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import LinearSolver, System
from dpopt.algorithms.chains.long_run import Valuation
from dpopt.algorithms.equations.certificate import (
    certified_errors,
    errors_by_components,
    tie_scales,
)
from dpopt.algorithms.equations.goals import GoalStates, find_goals
from dpopt.algorithms.equations.problem import (
    CANCELLATION,
    NOISE_FLOOR,
    RELATIVE,
    SLACK,
    Answer,
    Problem,
    Step,
    Verdict,
)
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays

NOISE_STEPS = 50  # transitions over which rounding is propagated; each costs a matrix product
NOISE_GROWTH = 2  # propagation ends once no state's rounding grows by more than this factor
REWARD_SHARE = 1e-3  # a value below this share of its own reward is the result of cancellation
TIE = 1e-12  # of a value: what the rounding of thousands of backups may put between equal actions
UNDERFLOW = 1e-280  # below this, a value's rounding error nears the smallest normal double


class TotalRewardProblem(Problem):
    """A discounted or stochastic shortest path problem."""

    def __init__(self, model: ModelArrays) -> None:
        super().__init__(model)
        self.terminal = dyn.terminals(model)
        self._amplification = 1.0  # the largest error bound / residual of any certificate so far

    @cached_property
    def acyclic(self) -> tuple[Ints, int] | None:
        """The order of a backward pass and the longest path, if there is such an order."""
        found = self.graph.components_within(1)
        return (found.states, found.longest) if found else None

    @cached_property
    def _least_cost(self) -> float:
        return -float(self.model.reward.max(initial=-np.inf))

    def error_factor(self, backup: Backup) -> float:
        if self.model.one_minus_discount:
            return 1 / self.model.one_minus_discount
        if self._least_cost > 0:
            return max(backup.largest / self._least_cost, 1.0)
        return self._amplification

    def _chosen(self, policy: Ints) -> Mask:
        chosen = np.zeros(self.model.pairs, bool)
        chosen[policy[policy >= 0]] = True
        return chosen

    @cached_property
    def goals(self) -> GoalStates | None:
        return find_goals(self.graph)

    @cached_property
    def can_dawdle(self) -> bool:
        """Whether time is free, so that a policy which looks greedy may take 1e30 steps to stop."""
        return not (self.model.one_minus_discount or self._least_cost > 0)

    def greedy(self, backup: Backup) -> Ints:
        """Where time is free, ties go to the pair that is nearest to stopping.

        Otherwise the policy may lose a rounding error at each of those 1e30 steps, and so all.
        """
        if not self.can_dawdle:
            return backup.policy
        gap, owner = dyn.advantages(self.model, backup.value)[0], self.graph.owner
        best = dyn.of_policy(gap, dyn.best_pairs(self.model, gap))
        tied = gap >= (best - TIE * tie_scales(backup.value))[owner]
        towards = self.graph.approach(self.terminal, tied)
        return np.where(towards >= 0, towards, backup.policy)

    def complete(self, policy: Ints) -> Ints:
        """Without discounting, the states that would never stop are redirected so that they do."""
        if self.model.one_minus_discount:
            return super().complete(policy)
        stopping = self.graph.distances(self.terminal, self._chosen(policy)) >= 0
        if stopping.all():
            return policy
        way_out = self.graph.approach(stopping, np.ones(self.model.pairs, bool))
        return np.where(stopping, policy, way_out)

    def evaluate(
        self, policy: Ints, how: LinearSolver, guess: Floats | None = None, reduction: float = 0.0
    ) -> Valuation:
        chain = dyn.follow(self.model, policy)
        system = System(chain, how)
        if self.can_dawdle and how == "auto" and system.grid:
            system.direct = True  # an iterative solve cannot see where a slow policy ends up
        # An LU ignores the guess: started from zero, it gets values of zero exactly right.
        value = system.values(chain.reward, None if system.direct else guess, reduction)
        value[self.terminal] = 0.0
        return Valuation(value)

    def _residual_bound(self, backup: Backup, residual: float) -> float:
        """Error bound 1 or 3 of Tv, for ‖δ‖ <= `residual` and with the backup's rounding added."""
        rounding = self.rounding(backup.largest)
        if self.model.one_minus_discount:
            return (self.model.discount * residual + rounding) / self.model.one_minus_discount
        residual += rounding
        if residual >= self._least_cost:
            return np.inf
        return backup.largest * residual / (self._least_cost - residual) + rounding

    def _sizes(self, value: Floats, policy: Ints) -> Floats:
        """The denominator of each state's relative error: max(|v|, REWARD_SHARE·|r|)."""
        reward = dyn.of_policy(self.model.reward, policy)
        size = np.maximum(np.abs(value), REWARD_SHARE * np.abs(reward))
        size[self.terminal] = np.inf
        return np.maximum(size, UNDERFLOW)

    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        """Accept if the step's error bound, or one of the module's 1 to 3, is at most `tol`.

        Without `tol`, error bounds 1 to 3 must be at most RELATIVE times the smallest of `_sizes`,
        and the method's own, which is rounding alone, at most RELATIVE·‖v‖. Without `span` it is
        the classical rule ‖δ‖ <= tol·(1-γ)/(2γ), which also puts the greedy policy within `tol`.
        """
        backup, model = step.backup, self.model
        if step.error_bound <= (tol or RELATIVE * backup.largest):
            return Answer(step.value, step.policy, step.error_bound)
        options = [(0.0, self._residual_bound(backup, backup.residual))]
        if not span:
            tol = tol and tol / 2
        elif model.one_minus_discount and step.shiftable:
            shift = model.discount / model.one_minus_discount * (backup.low + backup.high) / 2
            # The second term covers the rounding of the shift itself.
            spread = (backup.high - backup.low) / 2 + 2 * EPSILON * backup.residual
            options.append((shift, self._residual_bound(backup, spread)))
        for shift, bound in options:
            if bound <= (tol or RELATIVE * (backup.largest + abs(shift))):
                value = np.where(self.terminal, 0.0, backup.backed_up + shift)
                if tol or bound <= RELATIVE * self._sizes(value, backup.policy).min():
                    return Answer(value, step.best_policy, bound)
        return None

    def quick_bound(self, step: Step) -> Answer:
        """For the step's value u, ‖u - v*‖ <= ‖u - Tv‖ + error bound 1 or 3."""
        backup = step.backup
        distance = float(np.abs(step.value - backup.backed_up).max())
        bound = min(self._residual_bound(backup, backup.residual) + distance, step.error_bound)
        return Answer(step.value, step.policy, bound)

    def error_bounds(self, step: Step) -> tuple[Answer, Floats]:
        """Tv, and in each state the smaller of error bound 4 and error bound 1 or 3."""
        backup = step.backup
        own = step.final or (self.can_dawdle and step.evaluated)  # `greedy` is only a guess then
        policy = self.complete(step.policy if own else self.greedy(backup))
        errors = certified_errors(self.model, backup.backed_up, policy)
        errors = np.minimum(errors, self._residual_bound(backup, backup.residual))
        return Answer(backup.backed_up, policy, float(errors.max())), errors

    def _worth_zero(self, backup: Backup, unsettled: Mask) -> Mask:
        """The states from which the greedy policy is never paid, once the others have settled.

        Iteration takes their values to 0 geometrically, and so never to a small relative error.
        """
        faded = np.abs(backup.backed_up) <= RELATIVE * self.least_reward
        if self.least_reward and (not unsettled.any() or (unsettled & ~faded).any()):
            return np.zeros_like(unsettled)
        paying = dyn.of_policy(self.model.reward, backup.policy) != 0
        return self.graph.distances(paying, self._chosen(backup.policy)) < 0

    def _noise(self, backup: Backup) -> Floats:
        """The residual that rounding alone may sustain in each state.

        Near convergence it is propagated backwards along the greedy policy: a value that is zero
        because later rewards cancel has the rounding error of those rewards.
        """
        noise = dyn.rounding_by_state(self.model, backup)
        if backup.residual <= NOISE_FLOOR * self.rounding(backup.largest):
            chain = dyn.follow(self.model, backup.policy)
            for _ in range(NOISE_STEPS):
                inherited = chain.discount * dyn.expected_by_row(chain, noise)
                if (inherited <= NOISE_GROWTH * noise).all():
                    break
                noise = np.maximum(noise, inherited)
        return np.maximum(noise, UNDERFLOW)

    def _far_off(self, backup: Backup, tol: float | None, factor: float) -> bool:
        """Whether ‖δ‖·factor is above every state's target, and ‖δ‖ is above rounding."""
        target = tol or RELATIVE * max(backup.largest, self.least_reward or np.inf)
        return backup.residual > max(target / factor, NOISE_FLOOR * self.rounding(backup.largest))

    def _default_target(self, relative: Floats, answer: Answer, step: Step, stuck: bool) -> Floats:
        """Widen each state's `relative` target where floating point cannot meet it."""
        at_zero = np.maximum(relative, RELATIVE * self.least_reward)
        target = np.where(answer.value == 0, at_zero, relative)
        if not stuck:
            return target
        paid = np.abs(dyn.of_policy(self.model.reward, answer.policy)).max()
        # The relaxation that copes with dawdling cannot keep tiny values apart.
        floor = RELATIVE * step.backup.largest * (self.can_dawdle and step.final)
        return SLACK * target + max(floor, CANCELLATION * (step.backup.largest + paid))

    def _proved_by_components(self, step: Step, tol: float | None) -> Answer | None:
        """The step as it is, if `errors_by_components` meets the target of a final step."""
        errors = errors_by_components(self.graph.components, step.value, step.policy)
        answer = Answer(step.value, step.policy, float(errors.max()))
        target = tol or self._default_target(
            RELATIVE * self._sizes(step.value, step.policy), answer, step, stuck=True
        )
        return answer if (errors <= target).all() else None

    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        """Accept if each state's entry of `error_bounds` is at most `tol`, or its default target.

        That costs linear solves, so it waits until the step is *settled*: in each state |δ| is
        rounding, or |δ|·factor is within the target. If error bound 1 or 3 applies, which
        `quick_answer` will meet in time, it waits until the step is *stuck*: final, or with
        nothing but rounding in δ. A stuck step that fails is hopeless.

        Without `tol`, a settled step is also accepted if error bound 1 or 3 is at most
        SLACK·RELATIVE·‖v‖. The relative accuracy of its small values is then only estimated.
        A staged step first tries the proof by components, which is far cheaper.
        """
        if step.staged and (proved := self._proved_by_components(step, tol)):
            return Verdict(proved, True)
        backup, factor = step.backup, self.error_factor(step.backup)
        if self._far_off(backup, tol, factor) and not step.final:
            return None
        change = np.abs(backup.backed_up - backup.value)
        relative = RELATIVE * self._sizes(backup.backed_up, backup.policy)
        moving = change > self._noise(backup)
        unsettled = moving & (change > (tol or relative) / factor)
        zero = np.zeros_like(moving) if tol else self._worth_zero(backup, unsettled)
        stuck, settled = step.final or not (moving & ~zero).any(), not (unsettled & ~zero).any()
        if zero.any():
            backup = dyn.backup(self.model, np.where(zero, 0.0, backup.value))
            step = step._replace(backup=backup)
        if settled and not tol and not self.can_dawdle:
            bound = self._residual_bound(backup, backup.residual)
            if bound <= SLACK * RELATIVE * backup.largest:
                return Verdict(Answer(backup.backed_up, step.best_policy, bound), True)
        if not (stuck or (settled and self.can_dawdle)):
            return None
        answer, errors = self.error_bounds(step)
        if backup.residual and np.isfinite(answer.error_bound):
            ratio = answer.error_bound / max(backup.residual, UNDERFLOW * answer.error_bound)
            self._amplification = max(self._amplification, ratio)
        target = tol or self._default_target(relative, answer, step, stuck)
        return Verdict(answer, bool((errors <= target).all()), stuck)
