"""The multichain optimality equations for the gain g and the bias h.

    g = max Pg,    and    g + h = max(r + Ph) over the pairs that attain the first maximum.

Assumptions. Every state has a pair. The chains may be periodic, and have several recurrent classes.

Error bounds. For any h, give each pair δ = r + Ph - h. A policy's gain is P*r = P*δ, since its
limiting matrix has P*P = P*. So the gain is an average of δ over recurrent pairs, and:

1. Every state's optimal gain lies in [min(Th - h), max(Th - h)] (Odoni's bounds). The interval
   closes only if all states have the same optimal gain.
2. No policy gains more in an end component than the largest δ there, and the greedy policy gains at
   least the smallest δ in each of its recurrent classes. Take either as a payoff for stopping in
   that set. The two total-reward problems that result enclose each state's optimal gain.
   Where an LU is cheap, it also bounds the gain of each class directly.

Stopping rule. The error bound of the gain is at most `tol`, or without one RELATIVE·|g|;
`should_stop` says where less is accepted. The bias has no error bound.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import LinearSolver, NumericalError, System
from dpopt.algorithms.chains.long_run import LongRun, Valuation
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.chains.structure import merge_components
from dpopt.algorithms.equations.certificate import certified_errors, corrected_advantages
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
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays

SOLVED = 1e-5  # an evaluation whose residual is above this share of the largest reward has failed
FALLBACK_HORIZON = 1e8  # 1/(1-γ) of the discounted one that replaces it, and keeps half the digits
LU_HORIZON = 1e15  # an LU can afford this one, which tells apart classes of nearly equal gain
FALLBACK_REDUCTION = 1e-12  # of its residual; the horizon amplifies whatever is left
CLOSING = 1e-4  # the span may still close while Th - h changes by this share of it
NOISE_PAID = 2  # times its rounding is added to δ, so that the correction absorbs it with room over
GAIN_ROUNDING = 32 * EPSILON  # the relative error allowed for in a gain from a refined solve

# A gain near 0 has no relative accuracy, so its target is a share of the rewards. The bias would
# not do as a scale, since it can be arbitrarily large.
LEAST_REWARD_SHARE = RELATIVE / 100  # a gain of 1% of the least reward still gets RELATIVE
MEDIAN_REWARD_SHARE = 1e-12  # within reach of rounding, even if the least reward is tiny
LARGEST_REWARD_SHARE = 1e-9  # the most that is put down to cancellation in a large bias


class AverageRewardProblem(Problem):
    """An average-reward problem. Use `dyn.with_rests` first if there are terminal states."""

    damping = 0.1  # the aperiodicity transformation; it leaves the optimality equations alone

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

    @cached_property
    def _ceilings(self) -> Floats:
        """By pair, the largest reward in its end component: error bound 2 for h = 0."""
        (component, inside), owner = self.components, self.graph.owner
        most = np.full(component.max() + 2, -np.inf)
        np.maximum.at(most, component[owner[inside]], self.model.reward[inside])
        return most[component[owner]]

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
        """The policy's gain and bias, always in full: `reduction` is for discounted problems.

        If the chain needs some 1e12 steps to mix, its bias has too few digits to compare actions
        by, and gets a correction that doubles them. If even that is too few, a discounted value,
        with no gain, is returned instead if it can improve the policy.
        """
        chain, exact = dyn.follow(self.model, policy), None
        run, allowed = LongRun(chain, how), SOLVED * np.abs(chain.reward).max()

        def missed(found: Valuation) -> Floats:
            return dyn.advantages(chain, found.value)[0] - found.gain

        with suppress(NumericalError):
            exact = run.evaluate(chain.reward, guess)
            if np.abs(missed(exact)).max() <= allowed:
                return exact
            if run.prefer_lu():
                exact = run.evaluate(chain.reward)
                correction = run.evaluate(missed(exact)).value
                if run.classes == 1 and EPSILON * np.abs(correction).max() <= allowed:
                    return exact._replace(correction=correction)
        horizon, how = (LU_HORIZON, "direct") if run.prefer_lu() else (FALLBACK_HORIZON, "auto")
        value = self.correction(policy, chain.reward, horizon, FALLBACK_REDUCTION, how)
        better = dyn.improved(self.model, dyn.backup(self.model, value), policy)
        return exact if exact and np.array_equal(better, policy) else Valuation(value)

    def correction(
        self,
        policy: Ints,
        gap: Floats,
        horizon: float,
        reduction: float,
        how: LinearSolver = "auto",
    ) -> Floats:
        """The relative value of receiving `gap` at each step, discounted over this horizon."""
        chain = dyn.follow(self.model, policy)._replace(
            discount=1 - 1 / horizon, one_minus_discount=1 / horizon
        )
        return System(chain, how, np.zeros(chain.states, int)).solve(gap, reduction=reduction)

    def improvements(self, policy: Ints, valuation: Valuation, backup: Backup) -> Iterator[Ints]:
        """Improve the gain if any state can; if none can, the bias, at no loss of gain.

        A step of the first kind may only undo one of the second, if gains differ by rounding.
        """
        model, gain = self.model, valuation.gain
        if valuation.correction is not None:
            gap, noise = corrected_advantages(model, valuation.value, valuation.correction)
            best = dyn.best_pairs(model, gap - noise)
            yield np.where((gap - noise)[best] > (gap + noise)[policy], best, policy)
            return
        if gain is None or gain.min() == gain.max():
            yield dyn.improved(model, backup, policy)
            return
        drift, slack = gain_drift(model, gain, model.reward[policy])
        rising = dyn.best_pairs(model, np.where(drift > slack, drift, -np.inf))
        if (rising >= 0).any():
            yield np.where(rising >= 0, rising, policy)
        keeping = drift >= -slack
        keeping[policy] = True
        model = model._replace(reward=np.where(keeping, model.reward, -np.inf))
        yield dyn.improved(model, dyn.backup(model, valuation.value), policy)

    def _residual_bounds(self, backup: Backup, gain: Floats | float) -> Floats:
        """Error bound 1: the distance from `gain` to the far end of Odoni's interval."""
        return np.maximum(gain - backup.low, backup.high - gain) + self.rounding(backup.largest)

    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        """Accept one gain g for all states if error bound 1 is at most `tol`, or RELATIVE·|g|."""
        backup = step.backup
        gain = (backup.low + backup.high) / 2 if step.gain is None else float(step.gain[0])
        bound = float(self._residual_bounds(backup, gain))
        if bound > (tol or RELATIVE * abs(gain)):
            return None
        return Answer(backup.value, step.best_policy, bound, np.full(self.model.states, gain))

    def quick_bound(self, step: Step) -> Answer:
        """Error bound 1, of the step's gain or else of the interval's midpoint."""
        middle = np.full(self.model.states, (step.backup.low + step.backup.high) / 2)
        gain = middle if step.gain is None else step.gain
        bound = float(self._residual_bounds(step.backup, gain).max())
        return Answer(step.value, step.policy, bound, gain)

    def _gain(self, step: Step) -> Floats:
        """The step's gain, or an estimate from Th - h that discounts states with large rounding."""
        if step.gain is not None:
            return step.gain
        change = step.backup.backed_up - step.backup.value
        if not self.one_gain:
            return change
        rounding = dyn.rounding_by_state(self.model, step.backup)
        return np.full_like(change, ((change - rounding).max() + (change + rounding).min()) / 2)

    def error_bounds(self, step: Step) -> tuple[Answer, Floats]:
        """In each state the smaller of error bounds 1 and 2.

        As 2 holds for any h, it uses h plus the greedy policy's bias for the reward δ. That makes
        δ level along the policy, so that a rarely visited state's residual hardly counts.
        """
        model, backup, policy, gain = self.model, step.backup, step.best_policy, self._gain(step)
        errors, chain = self._residual_bounds(backup, gain), dyn.follow(model, policy)
        run, (own, noise) = LongRun(chain), dyn.advantages(chain, backup.value)

        def extreme(sign: int) -> Floats:
            """Each pair's δ at the corrected h, rounded up (+1) or down (-1)."""
            correction = run.evaluate(own + NOISE_PAID * sign * noise).value
            gap, error = corrected_advantages(model, backup.value, correction)
            return gap + sign * error

        highest, lowest = self._ceilings, np.full(model.states, chain.reward[run.recurrent].min())
        if highest[self.components[1]].max() > lowest[0]:  # else the rewards alone fix the gain
            with suppress(NumericalError):
                highest, lowest = np.fmin(highest, extreme(1)), np.fmax(lowest, extreme(-1)[policy])
        if step.final:  # a chain may mix too slowly for any δ to be level
            least, most = run.gain_range()
            lowest = np.maximum(lowest, least)
            highest = np.minimum(highest, most) if model.pairs == model.states else highest
        above = _distance(model, *self.components, highest, gain, np.maximum)
        below = _distance(chain, run.label, run.recurrent, lowest, gain, np.minimum)
        errors = np.minimum(errors, np.maximum(above, below))
        return Answer(backup.value, policy, float(errors.max()), gain), errors

    def _settled(self, backup: Backup, tol: float | None) -> bool:
        """Whether Th - h, which tends to the gain, has stopped changing since the last call.

        With one gain, `quick_answer` will accept in time, unless the span is down to rounding.
        """
        change = backup.backed_up - backup.value
        drift, self._previous_change = np.abs(change - self._previous_change).max(), change
        rounding, tiny = NOISE_FLOOR * self.rounding(backup.largest), EPSILON * self.least_reward
        if drift > max(tol or RELATIVE * backup.residual, rounding, tiny):
            return False
        closing = drift > max(rounding, CLOSING * (backup.high - backup.low))
        if closing and isinstance(self.model, ShiftedArrays):  # `one_gain` would write its rows out
            return False
        return not (self.one_gain and backup.high - backup.low > rounding + tiny)

    def _default_target(self, answer: Answer, step: Step) -> Floats:
        """RELATIVE·|g| plus a floor for gains near 0; both are wider for a final step."""
        paid, relative = np.abs(self.model.reward[answer.policy]), RELATIVE * np.abs(answer.worth)
        floor = max(LEAST_REWARD_SHARE * self.least_reward, MEDIAN_REWARD_SHARE * np.median(paid))
        if not step.final:
            return relative + floor
        cancelled = CANCELLATION * (step.backup.largest + paid.max())
        return SLACK * relative + max(floor, min(cancelled, LARGEST_REWARD_SHARE * paid.max()))

    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        """Accept if each state's entry of `error_bounds` is at most `tol`, or its default target.

        That costs linear solves, so it waits for a step that is settled or final. A final step
        that fails is hopeless.
        """
        if not self._settled(step.backup, tol) and not step.final:
            return None
        answer, errors = self.error_bounds(step)
        target = tol or self._default_target(answer, step)
        return Verdict(answer, bool((errors <= target).all()), step.final)


def gain_drift(model: ModelArrays, gain: Floats, rewards: Floats) -> tuple[Floats, Floats]:
    """Each pair's Pg - g, and how much of that may be rounding in gains made of these rewards."""
    drift, noise = dyn.advantages(model._replace(reward=np.zeros(model.pairs)), gain)
    size = np.abs(gain) + np.median(np.abs(rewards))
    return drift, noise + GAIN_ROUNDING * dyn.expected_by_row(model, size)[model.row_of_pair]


def _distance(
    model: ModelArrays, component: Ints, inside: Mask, rate: Floats, gain: Floats, pick: np.ufunc
) -> Floats:
    """A bound on how far beyond `gain` the value of a stopping problem of error bound 2 lies.

    Each component becomes one state, which may stop for the `pick` (largest or smallest) of `rate`
    over the pairs inside it. Nothing else pays.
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
    policy = TotalRewardProblem(stopping).greedy(dyn.backup(stopping, value))
    errors = certified_errors(stopping, value, policy, above_only=pick is np.maximum)
    return np.abs(gain - value[image]) + errors[image]
