"""g = max Pg, and g + h = max(r + Ph) over the pairs that attain the first maximum.

For any h, with δ = r + Ph - h, no policy earns more in an end component than the largest δ there,
and none earns less in a recurrent class than its own smallest δ. With one end component the gain
therefore lies between min(Th - h) and max(Th - h). With several, each bound is the payoff of a
stopping problem, which the certificate for transient problems solves.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import LinearSolver, NumericalError, System
from dpopt.algorithms.chains.long_run import LongRun, Valuation
from dpopt.algorithms.chains.structure import merge_components
from dpopt.algorithms.equations.certificate import corrected_advantages, error_bounds
from dpopt.algorithms.equations.problem import RELATIVE, Answer, Problem, Step, Verdict
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays

TAME_HORIZON = 1e8


class AverageRewardProblem(Problem):
    """Every state needs a pair; `dynamics.with_rests` gives terminal states one."""

    damping = 0.1  # makes every chain aperiodic, and changes neither gain nor bias

    def __init__(self, model: ModelArrays) -> None:
        super().__init__(model)
        self._previous_change = np.full(model.states, np.inf)

    @cached_property
    def components(self) -> tuple[Ints, Mask]:
        return self.graph.end_components()

    @cached_property
    def one_gain(self) -> bool:
        """Whether the structure alone makes the optimal gain the same in every state."""
        return bool(self.components[0].max() == 0)

    def next_value(self, backup: Backup) -> Floats:
        value = backup.backed_up + self.damping * (backup.value - backup.backed_up)
        return value - value.max()

    def complete(self, policy: Ints) -> Ints:
        if (policy < 0).any():
            towards = self.graph.approach(policy >= 0, np.ones(self.model.pairs, bool))
            policy = np.where(policy < 0, towards, policy)
        return super().complete(policy)

    def evaluate(
        self, policy: Ints, how: LinearSolver, guess: Floats | None = None, reduction: float = 0.0
    ) -> Valuation:
        """Always in full, unless the policy keeps the chain from settling for 1e12 steps or more.

        Such a bias has no digits left to compare actions by. A long discounted value, with no
        gain, then stands in for it, provided that it shows a way to improve the policy.
        """
        chain, exact = dyn.follow(self.model, policy), None
        with suppress(NumericalError):
            exact = LongRun(chain, how).evaluate(chain.reward, guess)
            missed = np.abs(dyn.advantages(chain, exact.value)[0] - exact.gain).max()
            if missed <= 1e-5 * np.abs(chain.reward).max():
                return exact
        value = self.correction(policy, chain.reward, TAME_HORIZON, 1e-12)
        better = dyn.improved(self.model, dyn.backup(self.model, value), policy)
        return exact if exact and np.array_equal(better, policy) else Valuation(value)

    def correction(self, policy: Ints, gap: Floats, horizon: float, reduction: float) -> Floats:
        """The relative value of receiving `gap` at each step, discounted over this horizon."""
        chain = dyn.follow(self.model, policy)._replace(
            discount=1 - 1 / horizon, one_minus_discount=1 / horizon
        )
        return System(chain, anchor=np.zeros(chain.states, int)).solve(gap, reduction=reduction)

    def improve(self, policy: Ints, valuation: Valuation, backup: Backup) -> Ints:
        """Improve the gain if any state can; if none can, the bias, at no loss of gain."""
        model, gain = self.model, valuation.gain
        if gain is None or gain.min() == gain.max():
            return dyn.improved(model, backup, policy)
        drift, slack = gain_drift(model, gain, model.reward[policy])
        rising = dyn.best_pairs(model, np.where(drift > slack, drift, -np.inf))
        if (rising >= 0).any():
            return np.where(rising >= 0, rising, policy)
        keeping = drift >= -slack
        keeping[policy] = True
        model = model._replace(reward=np.where(keeping, model.reward, -np.inf))
        return dyn.improved(model, dyn.backup(model, valuation.value), policy)

    def _bracket(self, step: Step) -> tuple[float, float]:
        """A gain, and its distance from the far end of the range that holds all optimal gains."""
        backup = step.backup
        gain = (backup.low + backup.high) / 2 if step.gain is None else float(step.gain[0])
        return gain, max(gain - backup.low, backup.high - gain) + self.rounding(backup.largest)

    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        gain, bound = self._bracket(step)
        if bound > (tol or RELATIVE * abs(gain)):
            return None
        return Answer(step.backup.value, step.best_policy, bound, np.full(self.model.states, gain))

    def quick_bound(self, step: Step) -> Answer:
        backup = step.backup
        level = np.full(self.model.states, self._bracket(step)[0])
        gain = level if step.gain is None else step.gain
        bound = max(gain.max() - backup.low, backup.high - gain.min()) + self.rounding(
            backup.largest
        )
        return Answer(step.value, step.policy, float(bound), gain)

    def _gain(self, step: Step) -> Floats:
        if step.gain is not None:
            return step.gain
        change = step.backup.backed_up - step.backup.value
        if not self.one_gain:
            return change
        rounding = dyn.rounding_by_state(self.model, step.backup)
        return np.full_like(change, ((change - rounding).max() + (change + rounding).min()) / 2)

    def _errors(self, step: Step) -> tuple[Answer, Floats]:
        model, backup, policy, gain = self.model, step.backup, step.best_policy, self._gain(step)
        errors = np.maximum(gain - backup.low, backup.high - gain) + self.rounding(backup.largest)
        chain = dyn.follow(model, policy)
        run, (own, noise) = LongRun(chain), dyn.advantages(chain, backup.value)

        def extreme(sign: int) -> Floats:
            """δ at its worst. The correction takes up the noise of rarely visited states."""
            correction = run.evaluate(own + 2 * sign * noise).value
            gap, error = corrected_advantages(model, backup.value, correction)
            return gap + sign * error

        with suppress(NumericalError):
            highest, lowest = extreme(1), extreme(-1)[policy]
            above = _distance(model, *self.components, highest, gain, np.maximum)
            below = _distance(chain, run.label, run.recurrent, lowest, gain, np.minimum)
            errors = np.minimum(errors, np.maximum(above, below))
        return Answer(backup.value, policy, float(errors.max()), gain), errors

    def certify(self, step: Step) -> Answer:
        return self._errors(step)[0]

    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        backup = step.backup
        change, previous = backup.backed_up - backup.value, self._previous_change
        self._previous_change = change
        rounding = 4 * self.rounding(backup.largest)
        if not step.final:
            drift = np.abs(change - previous).max()
            if drift > max(
                tol or RELATIVE * backup.residual, rounding, EPSILON * self.least_reward
            ):
                return None
            if self.one_gain and backup.high - backup.low > rounding + EPSILON * self.least_reward:
                return None
        answer, errors = self._errors(step)
        # A gain near zero is measured against the rewards, since a bias may be arbitrarily large.
        paid = np.abs(self.model.reward[answer.policy])
        floor = max(RELATIVE / 100 * self.least_reward, 1e-12 * float(np.median(paid)))
        if step.final:
            floor = max(
                floor, min(256 * EPSILON * (backup.largest + paid.max()), 1e-9 * paid.max())
            )
        allowed = tol or RELATIVE * np.abs(answer.worth) * (10 if step.final else 1) + floor
        return Verdict(answer, bool((errors <= allowed).all()), step.final)


def gain_drift(model: ModelArrays, gain: Floats, rewards: Floats) -> tuple[Floats, Floats]:
    """Each pair's Pg - g, and how much of that may be rounding in gains made of these rewards."""
    drift, noise = dyn.advantages(model._replace(reward=np.zeros(model.pairs)), gain)
    size = np.abs(gain) + np.median(np.abs(rewards))
    return drift, noise + 32 * EPSILON * dyn.expected_by_row(model, size)[model.row_of_pair]


def _distance(
    model: ModelArrays, component: Ints, inside: Mask, rate: Floats, gain: Floats, pick: np.ufunc
) -> Floats:
    """How far `gain` is from the best expected payoff of settling in a component.

    A component pays the `pick` (largest or smallest) of `rate` over the pairs inside it.
    """
    owner, count = dyn.owners(model), int(component.max()) + 1
    payoff = np.empty(count)
    payoff[component[owner[inside]]] = rate[inside]
    pick.at(payoff, component[owner[inside]], rate[inside])
    if count == 1:
        return np.abs(gain - payoff[0])
    image, states = merge_components(component, np.ones(model.states, bool))
    leaving = np.flatnonzero(~inside)
    stopping, _ = dyn.rearrange(
        model,
        pairs=np.concatenate([np.full(count, -1), leaving]),
        owner=np.concatenate([np.arange(count), image[owner[leaving]]]),
        reward=np.concatenate([payoff, np.zeros(len(leaving))]),
        image=image,
        states=states,
    )
    value = np.zeros(states)
    value[image] = gain
    errors = error_bounds(stopping, value, dyn.backup(stopping, value).policy)
    return np.abs(gain - value[image]) + errors[image]
