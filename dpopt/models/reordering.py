"""Bounds on the best (s, S) rules, from which a large inventory model lists its pairs.

Assumptions. Backorders, a cost of K + c·q for q > 0 units, and a convex cost L(y) of ordering up to
level y. An (s, S) rule is then optimal from every state: in each period of a finite horizon
(Scarf), and without one (Iglehart; Veinott and Wagner). Its two numbers follow from convolutions,
with no pairs listed. Each level that rounding cannot tell from the best is kept as well.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.builders.noise import Distribution

TIE = 1e-12  # of the numbers in a convolution: a thousand times its rounding error
MOST_TIES = 8  # levels that are kept of those that tie


class Reordering(NamedTuple):
    """Of levels counted from 0: wait from `wait` up, and below `order` order up to a target."""

    wait: int
    order: int
    targets: Ints


def dense(demand: Distribution) -> Floats:
    """The chance of each demand from 0 up."""
    return np.bincount(demand.values, demand.probabilities)


def _convolved(first: Floats, second: Floats) -> Floats:
    """The start of their convolution by FFT, as long as the first."""
    second = second[: len(first)]
    size = 1 << (len(first) + len(second)).bit_length()
    return np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size), size)[: len(first)]


def _around(cost: Floats, limit: float, to_target: Floats, tie: float) -> Reordering | None:
    """The rule that waits once `cost` is down to `limit`; None if it does so at the first level."""
    wait, order = (int(np.argmax(cost <= max(limit + gap, cost.min()))) for gap in (tie, -tie))
    best = np.argsort(to_target, kind="stable")[:MOST_TIES]
    targets = best[to_target[best] <= to_target[best[0]] + tie]
    return Reordering(wait, order, targets) if wait else None


def stationary_rule(
    cost: Floats, chances: Floats, fixed: float, discount: float
) -> Reordering | None:
    """`cost` is G(y) = L(y) + (1 - γ)·c·y, and γ is 1 for the long-run average.

    A rule costs g = (K + Σ m(j)·G(S - j)) / Σ m(j) a period, over the levels S - j above s. Here
    m(j) is the discounted number of periods in which the demand since an order stands at j. The
    best s is the last level at which G is above the best g, so each is improved in turn.
    """
    visits, step = np.zeros((2, len(cost)))
    visits[0], step[: len(chances)] = 1.0, discount * chances[: len(cost)]
    while np.abs(step).sum() > TIE**2:  # m = (1 + p)(1 + p²)(1 + p⁴)..., as convolutions
        visits, step = visits + _convolved(visits, step), _convolved(step, step)
    rate, tie = cost.min() + fixed, TIE * (np.abs(cost).max() + fixed)
    while True:
        first, by_target = int(np.argmax(cost <= max(rate, cost.min()))), np.full(len(cost), np.inf)
        periods = visits[: len(cost) - first].cumsum()
        by_target[first:] = (fixed + _convolved(cost[first:], visits)) / periods
        if by_target.min() >= rate:
            return _around(cost, rate, by_target, tie)
        rate = by_target.min()


def rules_by_period(
    cost: Floats, chances: Floats, fixed: float, unit: float, discount: float, periods: int
) -> Iterator[Reordering | None]:
    """`cost` is L(y). It is backward induction, in which the value below s has a slope of -c."""
    below = len(chances) - 1
    bought, value = unit * np.arange(-below, len(cost)), np.zeros(below + len(cost))
    for _ in range(periods):
        check_time()
        after = bought[below:] + cost + discount * _convolved(value, chances)[below:]
        after -= after.min()
        yield _around(after, fixed, after, TIE * (np.abs(value).max() + after.max()))
        ordering = fixed + np.minimum.accumulate(after[::-1])[::-1]
        value = np.append(np.full(below, fixed), np.minimum(after, ordering)) - bought


def pairs_of(rules: list[Reordering], states: int, first: int) -> tuple[Ints, Ints]:
    """The state and the order of each pair that some rule may take. Level 0 is state `first`.

    Every state may also order up to the last, so that a policy is seen to choose.
    """
    reach = {states - 1: states}  # for each target, the state below which it may be chosen
    for rule in rules:
        for target in (first + rule.targets).tolist():
            reach[target] = max(reach.get(target, 0), min(first + rule.order, target))
    waiting = np.arange(first + min(rule.wait for rule in rules), states)
    owner = np.concatenate([waiting, *map(np.arange, reach.values())])
    orders = (target - np.arange(end) for target, end in reach.items())
    return owner, np.concatenate([np.zeros_like(waiting), *orders])
