"""v = max(r + γPv), where discounting or stopping makes the solution unique.

Either γ < 1, or some policy stops from every state and any that does not is worth -inf.

With δ = Tv - v, the cheap bounds are MacQueen's, Tv + γ/(1-γ)·[min δ, max δ], and, when every step
costs at least c, |v - v*| <= |v|·‖δ‖/(c - ‖δ‖). Otherwise the certificate decides.
"""

from functools import cached_property

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import LinearSolver, System
from dpopt.algorithms.chains.long_run import Valuation
from dpopt.algorithms.chains.structure import backward_order
from dpopt.algorithms.equations.certificate import error_bounds
from dpopt.algorithms.equations.goals import GoalStates, find_goals
from dpopt.algorithms.equations.problem import RELATIVE, Answer, Problem, Step, Verdict
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays

INHERITANCE = 50  # steps over which rounding is traced back
UNDERFLOW = 1e-280  # values this small have no digits to get right


class TotalRewardProblem(Problem):
    def __init__(self, model: ModelArrays) -> None:
        super().__init__(model)
        self.terminal = dyn.terminals(model)
        self._amplification = 1.0  # of a residual into an error, as failed proofs have shown it

    @cached_property
    def acyclic(self) -> tuple[Ints, int] | None:
        """The order of a backward pass and the longest path, if there is such an order."""
        return backward_order(self.model)

    @cached_property
    def _least_cost(self) -> float:
        return -float(self.model.reward.max(initial=-np.inf))

    def horizon(self, backup: Backup) -> float:
        if self.model.one_minus_discount:
            return 1 / self.model.one_minus_discount
        return (
            max(backup.largest / self._least_cost, 1.0)
            if self._least_cost > 0
            else self._amplification
        )

    def _chosen(self, policy: Ints) -> Mask:
        chosen = np.zeros(self.model.pairs, bool)
        chosen[policy[policy >= 0]] = True
        return chosen

    @cached_property
    def goals(self) -> GoalStates | None:
        return find_goals(self.graph)

    def complete(self, policy: Ints) -> Ints:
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
        # From zero, an LU returns a value of zero exactly.
        value = system.values(chain.reward, None if system.direct else guess, reduction)
        value[self.terminal] = 0.0
        return Valuation(value)

    def _bound(self, backup: Backup, residual: float) -> float:
        """The error of a backed-up value whose residual lies within ±`residual`."""
        rounding = self.rounding(backup.largest)
        if self.model.one_minus_discount:
            return (self.model.discount * residual + rounding) / self.model.one_minus_discount
        residual += rounding
        if residual >= self._least_cost:
            return np.inf
        return backup.largest * residual / (self._least_cost - residual) + rounding

    def _sizes(self, value: Floats, policy: Ints) -> Floats:
        """What each value's error is measured against; its reward stands in where terms cancel."""
        size = np.maximum(np.abs(value), 1e-3 * np.abs(dyn.of_policy(self.model.reward, policy)))
        size[self.terminal] = np.inf
        return np.maximum(size, UNDERFLOW)

    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        backup, model = step.backup, self.model
        if step.error_bound <= (tol or RELATIVE * backup.largest):
            return Answer(step.value, step.policy, step.error_bound)
        options = [(0.0, self._bound(backup, backup.residual))]
        if not span:  # the classical rule halves the tolerance, so that it covers the policy too
            tol = tol and tol / 2
        elif model.one_minus_discount and step.shiftable:
            shift = model.discount / model.one_minus_discount * (backup.low + backup.high) / 2
            spread = (backup.high - backup.low) / 2 + 2 * EPSILON * backup.residual
            options.append((shift, self._bound(backup, spread)))
        for shift, bound in options:
            if bound <= (tol or RELATIVE * (backup.largest + abs(shift))):
                value = np.where(self.terminal, 0.0, backup.backed_up + shift)
                if tol or bound <= RELATIVE * self._sizes(value, backup.policy).min():
                    return Answer(value, step.best_policy, bound)
        return None

    def quick_bound(self, step: Step) -> Answer:
        backup = step.backup
        distance = float(np.abs(step.value - backup.backed_up).max())
        bound = min(self._bound(backup, backup.residual) + distance, step.error_bound)
        return Answer(step.value, step.policy, bound)

    def _errors(self, step: Step) -> tuple[Answer, Floats]:
        backup, policy = step.backup, self.complete(step.best_policy)
        errors = error_bounds(self.model, backup.backed_up, policy)
        errors = np.minimum(errors, self._bound(backup, backup.residual))
        return Answer(backup.backed_up, policy, float(errors.max())), errors

    def certify(self, step: Step) -> Answer:
        return self._errors(step)[0]

    def _idle(self, backup: Backup, unsettled: Mask) -> Mask:
        """States fading to a value of exactly zero, if those are all that is still moving."""
        faded = np.abs(backup.backed_up) <= RELATIVE * self.least_reward
        if self.least_reward and (not unsettled.any() or (unsettled & ~faded).any()):
            return np.zeros_like(unsettled)
        paying = dyn.of_policy(self.model.reward, backup.policy) != 0
        return self.graph.distances(paying, self._chosen(backup.policy)) < 0

    def _noise(self, backup: Backup) -> Floats:
        """The change that rounding alone may keep up in each state, for ever.

        A value that is zero because later rewards cancel inherits the rounding of those rewards.
        """
        noise = dyn.rounding_by_state(self.model, backup)
        if backup.residual <= 4 * self.rounding(backup.largest):
            chain = dyn.follow(self.model, backup.policy)
            for _ in range(INHERITANCE):
                inherited = chain.discount * dyn.expected_by_row(chain, noise)
                if (inherited <= 2 * noise).all():
                    break
                noise = np.maximum(noise, inherited)
        return np.maximum(noise, UNDERFLOW)

    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        backup, horizon = step.backup, self.horizon(step.backup)
        near = (tol or RELATIVE * backup.largest) / horizon
        faded = 0.0 if tol else RELATIVE * (self.least_reward or np.inf) / horizon
        if backup.residual > max(near, 4 * self.rounding(backup.largest), faded) and not step.final:
            return None
        change = np.abs(backup.backed_up - backup.value)
        size = self._sizes(backup.backed_up, backup.policy)
        moving = change > self._noise(backup)
        allowed = tol or RELATIVE * size
        unsettled = moving & (change > allowed / horizon)
        idle = self._idle(backup, unsettled) if tol is None else np.zeros_like(moving)
        stuck = step.final or not (moving & ~idle).any()
        settled = not (unsettled & ~idle).any()
        if idle.any():
            step = step._replace(backup=dyn.backup(self.model, np.where(idle, 0.0, backup.value)))
            backup = step.backup
        cheap = self.model.one_minus_discount > 0 or self._least_cost > 0
        if settled and tol is None and cheap:
            bound = self._bound(backup, backup.residual)
            if bound <= 10 * RELATIVE * backup.largest:
                return Verdict(Answer(backup.backed_up, step.best_policy, bound), True)
        if not (stuck or (settled and not cheap)):
            return None
        answer, errors = self._errors(step)
        if tol is None:
            allowed = np.where(
                answer.value == 0, np.maximum(allowed, RELATIVE * self.least_reward), allowed
            )
        if stuck and tol is None:
            paid = np.abs(dyn.of_policy(self.model.reward, answer.policy)).max()
            allowed = 10 * allowed + 256 * EPSILON * (backup.largest + paid)
        if backup.residual and np.isfinite(answer.error_bound):
            self._amplification = max(self._amplification, answer.error_bound / backup.residual)
        return Verdict(answer, bool((errors <= allowed).all()), stuck)
