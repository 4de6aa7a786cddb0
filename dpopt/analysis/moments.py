"""What a policy's chain says about its runs: how skewed their totals are, and how biased.

A sample cannot show an event that it never met, or a start that it has not yet forgotten. So the
first three moments of a run's total are computed, each by a linear system like that for a value
(Sobel's recursion). They decide how long to simulate and whether an interval is given, and never
where it lies.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import System
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.chains.structure import reachable, recurrent_classes
from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.algorithms.kernels.walks import back_up_moments
from dpopt.analysis.runs import Runs
from dpopt.analysis.sampler import Samplers, Step
from dpopt.core.criteria import Criterion, Discounted
from dpopt.core.policy import Policy
from dpopt.core.question import Question

MEMORIES = 25  # the shortest run that gives an average, in units of the chain's memory
MAX_BIAS = 0.25  # in standard errors; a bias of b adds about 0.11 b² to a 5% chance of missing
RUNS_PER_SKEW = 10  # times g²; n runs of skewness g add about 0.24 g²/n to a 5% chance of missing


class Known(NamedTuple):
    """What is known of one quantity besides its totals. The defaults are for knowing nothing."""

    mean: float = np.nan
    variance: float = 0.0  # of one run's total
    third: float = 0.0  # its third central moment
    bias: float = 0.0  # from where the runs start or are cut off
    stretch: float = 1.0  # above 1 if the runs should be that many times longer
    resolution: float = 0.0  # the error that is left when nothing is random
    exact: bool = False  # whether the variance is no overestimate


class Moments(NamedTuple):
    """Of one quantity under one policy, with an entry for each state."""

    chances: Floats  # of starting there; for an average, of being there in the long run
    moments: Floats  # states x 3; for an average over n decisions, times 1, n and n²
    value: Floats  # what is still to come; for an average, the bias
    swing: Floats | float = 0.0  # for an average, the bias over a decision's mean duration


def moments(question: Question, policy: Policy, samplers: Samplers) -> list[Moments]:
    """For the objective, and then each metric."""
    criterion = question.criterion
    find = _to_horizon if criterion.horizon else _averaged if criterion.has_gain else _to_the_end
    return list(find(question, policy, samplers))


def _backup(step: Step, chances: Floats, amounts: Floats, own: Floats, ahead: Floats) -> Floats:
    out = np.empty_like(ahead)
    back_up_moments(
        step.rows, step.by_entry, chances[step.pairs], amounts, own, step.carry, ahead, out
    )
    return out


def _chain(policy: Policy, chances: Floats) -> ModelArrays:
    """From one decision to the next. Where the chances are all 0, it stays for ever."""
    mixed = dyn.mix(policy.mdp.dynamics, chances)
    moving = np.bincount(policy.mdp.owner, chances, mixed.states) > 0
    return dyn.follow(mixed, np.where(moving, dyn.only_policy(mixed), np.int32(-1)))


def _in_reach(question: Question, policy: Policy) -> Floats:
    """Each pair's probability, or 0 in a state that no run gets to."""
    reached = reachable(_chain(policy, policy.weights), question.start)
    return policy.weights * reached[policy.mdp.owner]


def _to_horizon(question: Question, policy: Policy, samplers: Samplers) -> Iterator[Moments]:
    mdp, criterion = question.mdp, question.criterion
    discount, found = (
        criterion.period_discount,
        np.zeros((1 + len(mdp.metrics), len(mdp.states), 3)),
    )
    found[0, :, 0] = mdp.sign * criterion.last_value(mdp)
    for period in reversed(range(criterion.horizon or 0)):
        rule = policy.at(period)
        chances, resting, step = rule.weights, rule.choice < 0, samplers[rule.mdp].step
        for column, (ahead, amounts) in enumerate(zip(found, step.amounts, strict=True)):
            rested = ahead[resting] * discount ** np.arange(1, 4)
            ahead[:] = _backup(step, chances, amounts, step.own_moments(column), ahead)
            ahead[resting] = rested
    return (Moments(question.start, each, np.zeros(len(each))) for each in found)


def _to_the_end(question: Question, policy: Policy, samplers: Samplers) -> Iterator[Moments]:
    mdp, criterion = question.mdp, question.criterion
    sampler, chances, size = samplers[mdp], _in_reach(question, policy), len(mdp.states)
    endless = np.zeros(len(chances), bool)
    if criterion.may_never_stop:
        endless = (chances > 0) & (recurrent_classes(_chain(policy, chances)) >= 0)[mdp.owner]
        chances[endless] = 0
        systems = [(System(_chain(policy, chances)), np.ones(size))] * 3
    else:
        systems = [_discounted(criterion, policy, power) for power in (1, 2, 3)]
    for column, expected in enumerate(sampler.expected):
        amounts, own = sampler.step.amounts[column], sampler.step.own_moments(column)
        found = np.zeros((size, 3))
        for k, (system, pace) in enumerate(systems):
            step = _backup(sampler.step, chances, amounts, own, found)[:, k]
            found[:, k] = system.values(step * pace)
        if expected[endless].any():
            found[:, 0] = np.inf
        yield Moments(question.start, found, found[:, 0])


def _discounted(criterion: Criterion, policy: Policy, power: int) -> tuple[System, Floats]:
    """The chain under a power of the discount, and each state's decisions in one of its steps."""
    mdp, rate = policy.mdp, power * criterion.discount_rate
    durations: Any = criterion.durations
    steeper = Discounted(rate=rate, durations=durations) if rate < np.inf else criterion
    time = steeper.clock(mdp).time
    lasts = np.bincount(mdp.owner, policy.weights * time, len(mdp.states))
    return System(steeper.chain(policy)), np.min(time) / lasts.clip(np.min(time))


def _averaged(question: Question, policy: Policy, samplers: Samplers) -> Iterator[Moments]:
    mdp, chances = question.mdp, policy.weights
    run, size = LongRun(_chain(policy, chances)), len(mdp.states)
    durations, limit = question.criterion.clock(mdp).time, run.limit(question.start)

    def long_run(by_state: Floats) -> Floats:
        """Its mean in each state's recurrent class."""
        means = np.bincount(run.label + 1, run.stationary * by_state)
        return means[run.label + 1] if run.classes > 1 else np.full(size, means[1])

    def by_state(by_pair: Floats) -> Floats:
        return np.bincount(mdp.owner, chances * by_pair, size)

    def bias(by_state: Floats) -> Floats:
        value = run.evaluate(by_state).value
        return run.centred(value) if run.classes == 1 else value

    pace = long_run(by_state(durations * np.ones(len(chances))))
    pace[pace == 0] = 1
    step = samplers[mdp].step
    for column, expected in enumerate(samplers[mdp].expected):
        gain = long_run(by_state(expected)) / pace
        if run.classes > 1:
            gain = run.passage.values(np.zeros(size), gain)
        excess, ahead = step.amounts[column] - gain[step.state] * step.time, np.zeros((size, 3))
        own = step.own_moments(column, gain[step.state])
        ahead[:, 0] = bias(by_state(expected - gain[mdp.owner] * durations))
        second = _backup(step, chances, excess, own, ahead)[:, 1]
        ahead[:, 1] = bias(second)
        third = _backup(step, chances, excess, own, ahead)[:, 2]
        found = np.column_stack([gain, long_run(second) / pace**2, long_run(third) / pace**3])
        yield Moments(limit, found, ahead[:, 0], ahead[:, 0] / pace)


def known(runs: Runs, column: int, parts: Sequence[Moments]) -> Known:
    """About one quantity of these runs, from its moments under each part of their policy."""
    running, totals, periods = runs.running, runs.running.totals[:, column], runs.periods or 0
    weighted = zip(runs.policies, parts, strict=True)
    chances = np.concatenate([chance * part.chances for (chance, _), part in weighted])
    chances, used = chances[chances > 0], chances > 0
    _, by_state, value, swing = (np.stack(field) for field in zip(*parts, strict=True))
    means, second, third = by_state.reshape(-1, 3)[used].T
    if np.isinf(means).any() or not np.isfinite(totals).all():
        return Known(np.inf)
    if average := runs.question.criterion.has_gain:
        second, third = second / periods, third / periods**2
    gap = means - (mean := chances @ means)
    variance = max(chances @ (gap**2 + second), 0.0)
    exact = all(sampler.step.scatter is None for sampler in runs.samplers.values())
    found = Known(mean, variance, chances @ (gap**3 + 3 * gap * second + third), exact=exact)
    if not average:
        cut_off = running.weight * value[runs.part, running.state] if periods else 0.0
        return found._replace(bias=float(abs(np.mean(cut_off))))
    # An average over n decisions errs by noise, of order 1/√n, and by the bias at its two ends,
    # over n. The chain's memory is the n at which their variances are equal.
    ends = (value[runs.part, states] / runs.counted for states in (runs.settled, running.state))
    found = found._replace(bias=sum(map(_beyond_noise, ends)))
    swing = swing.ravel()[used] / periods
    edges, noise = chances @ swing**2, chances @ second
    if noise <= 1e-18 * periods * edges:  # a fixed cycle, which a run leaves part way round
        return found._replace(resolution=float(np.ptp(swing)))
    # Each of these must be below 1, and falls as 1/n.
    spread, gain = max(variance, totals.var()), by_state[runs.part, running.state, 0]
    memory = MEMORIES * edges / max(noise, totals.var())
    ratio = (_ratio_bias(totals, runs.counted, gain) / MAX_BIAS) ** 2 * len(totals) / spread
    skew = RUNS_PER_SKEW * (chances @ third / noise**1.5) ** 2 / len(totals)
    if max(memory, ratio) > 1:
        return found._replace(stretch=max(2 * memory, 2 * ratio, 1.2 * skew))
    return found


def _beyond_noise(sample: Floats) -> float:
    """How far its mean is from 0, less two standard errors."""
    return max(abs(sample.mean()) - 2 * sample.std() / np.sqrt(len(sample)), 0.0)


def _ratio_bias(averages: Floats, times: Floats, gain: Floats) -> float:
    """The mean of the runs' ratios less the ratio of their sums, among runs of the same gain."""
    going = np.isfinite(times)
    usual = pd.Series(times[going]).groupby(gain[going]).transform("mean").to_numpy()
    return abs((averages - gain)[going] @ (times[going] / usual - 1)) / len(times)
