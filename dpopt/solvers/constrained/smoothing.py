"""Prices for the limits of a finite horizon, by Newton's method on a smoothed dual.

The best prices λ minimise the Lagrangian bound, which is convex but made of flat pieces:

    g(λ) = max over policies of (reward - λ·usage) + λ·limits.

Put τ·log Σ exp(Q/τ) in place of each backup's maximum, and g becomes smooth. Its gradient is what
the policy that acts in proportion to exp(Q/τ) leaves of the limits. Its Hessian is Σ x·AAᵀ/τ, over
the pairs' flows x and advantages A. Each time that Newton's method has nearly found the minimum,
the temperature τ falls. The number of steps hardly depends on the number of limits.

Nothing here enters an error bound: the result is only where `crossover` starts.
"""

from collections.abc import Generator, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.smoothing import soft_backups, spread
from dpopt.solvers.constrained.advantages import staged_advantages
from dpopt.solvers.constrained.crossover import Guess, batch, is_concentrated
from dpopt.solvers.constrained.goals import ROUNDING, Goal, refute
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.lp.highs import typical

MAX_STEPS = 150
COOLING = 4.0  # the temperature's fall from one minimum to the next
CENTRED = 0.1  # of the blur: a step that promises less ends the work at one temperature
CREEPING = 4  # and so do this many in a row that gain less than a tenth of that
HALVINGS = 30  # of a step, at most
SAMPLE, SAMPLE_PER_LIMIT = 2_000, 40  # pairs, from which the Hessian is estimated
FIRST_BLUR, LAST_BLUR = 0.3, 1e-5  # of the Lagrangian's size
SUSPECT = 30.0  # units: at such prices it is worth a look whether the limits can be met at all


class SoftPolicy(NamedTuple):
    """The smoothed problem's solution at some prices."""

    prices: Floats
    temperature: float
    bound: float  # the smoothed g
    blur: float  # what smoothing adds to it: the temperature times the policy's entropy
    chances: Floats
    flows: Floats
    totals: Floats
    centred: bool = False  # whether these prices nearly minimise it

    @property
    def doubt(self) -> Floats:
        """Each pair's flow, times the chance that its state takes another."""
        return self.flows * (1 - self.chances)


def _sampled(importance: Floats, count: int) -> tuple[Ints, Floats]:
    """About `count` positions, drawn by importance, and how many each stands for."""
    among = np.flatnonzero(importance > 0)
    if len(among) <= count:
        return among, np.ones(len(among))
    sizes, certain = importance[among], np.zeros(len(among), bool)
    for _ in range(4):  # the draws that the certain ones cannot use go to the others
        chances = np.minimum(sizes / sizes[~certain].sum() * (count - certain.sum()), 1.0)
        certain |= chances == 1
    drawn = certain | (np.random.default_rng(0).random(len(among)) < chances)
    return among[drawn], 1 / np.where(certain, 1.0, chances)[drawn]


class SmoothedDual:
    """Prices stay from `least` to `most`. A row's `unit` is a price that changes many actions."""

    def __init__(
        self, problem: ConstrainedProblem, goal: Goal, least: Floats, most: Floats, unit: Floats
    ) -> None:
        self.problem, self.aims, self.limits = problem, goal.weights, goal.limits
        self.least, self.most, self.unit = least, most, unit

    def at(self, prices: Floats, temperature: float) -> SoftPolicy:
        check_time()
        problem, model = self.problem, self.problem.priced(self.aims - prices)
        value, chances = np.empty(model.states), np.empty(model.pairs)
        opener, visits = np.full(model.rows, -1, np.int32), problem.start.copy()
        soft_backups(model, temperature, value, chances, np.empty(model.rows), opener)
        spread(model, chances, opener, visits, np.zeros(model.rows))
        flows, worth = visits.take(problem.graph.owner) * chances, (problem.start * value).sum()
        totals = problem.rows @ flows
        bound, blur = worth + prices @ self.limits, worth - (self.aims - prices) @ totals
        return SoftPolicy(prices, temperature, bound, max(blur, 0.0), chances, flows, totals)

    def _moved(self, soft: SoftPolicy, step: Floats, temperature: float) -> SoftPolicy:
        return self.at(np.clip(soft.prices + step, self.least, self.most), temperature)

    def _hessian(self, soft: SoftPolicy, free: Ints) -> Floats:
        """For these rows' prices, in their units."""
        pairs, counts = _sampled(soft.doubt, SAMPLE + SAMPLE_PER_LIMIT * len(free))
        effects = staged_advantages(self.problem, soft.chances, self.problem.rows[free], pairs)
        effects *= self.unit[free, None] * np.sqrt(counts * soft.flows[pairs] / soft.temperature)
        return effects @ effects.T

    def _improved(self, soft: SoftPolicy, radius: float) -> tuple[SoftPolicy, float]:
        """One of Newton's steps, damped to about `radius` units. Also returns the next radius."""
        prices, slopes = soft.prices, self.limits - soft.totals
        slopes *= np.abs(slopes) > ROUNDING * np.abs(self.limits)
        free = np.flatnonzero(np.where(slopes > 0, prices > self.least, prices < self.most))
        if not slopes[free].any():
            return soft._replace(centred=True), radius
        unit, hessian = self.unit[free], self._hessian(soft, free)
        slope = slopes[free] * unit
        room = [(end - prices)[free] / unit for end in (self.least, self.most)]
        steepest, noise = (
            np.abs(slope).max(),
            ROUNDING * np.abs(self.aims - prices) @ np.abs(soft.totals),
        )
        enough = CENTRED * soft.blur + noise

        def newton(damping: Floats | float) -> Floats:
            """Minimise the quadratic within the bounds, as a problem of least squares."""
            root = cholesky(hessian + np.diag(damping + 1e-12 * hessian.diagonal()))
            target = -solve_triangular(root, slope, trans="T")
            size = np.linalg.norm(target)
            return lsq_linear(root / size, target / size, room, "bvls").x

        units = newton(steepest / radius)
        # Damping may hide a long and gentle slope, so a small promise is checked with next to none.
        gentle = max(enough, 1e-12 * steepest) / (1 + np.abs(prices[free]) / unit) ** 2
        close = -slope @ units <= enough and -slope @ newton(gentle) <= enough
        step = np.bincount(free, units * unit, len(prices))
        for share in 0.5 ** np.arange(HALVINGS):
            moved = self._moved(soft, share * step, soft.temperature)
            if moved.bound <= soft.bound + share * (slope @ units) / 10 + noise:  # Armijo's rule
                return moved._replace(centred=close), min(radius * (share if share < 1 else 4), 1e9)
        return soft._replace(centred=True), radius

    def path(self, prices: Floats, temperature: float) -> Iterator[SoftPolicy]:
        """Every iterate, without end."""
        soft, radius, previous, slow = self.at(prices, temperature), 4.0, None, 0
        while True:
            before, (soft, wider) = soft.bound, self._improved(soft, radius)
            slow = slow + 1 if before - soft.bound < CENTRED * soft.blur / 10 else 0
            soft, radius = soft._replace(centred=soft.centred or slow == CREEPING), wider
            yield soft
            if soft.centred:
                cooler, here = soft.temperature / COOLING, soft
                soft, radius, slow = self.at(here.prices, cooler), radius / COOLING, 0
                if previous is not None:  # the minimum moves nearly in step with the temperature
                    ahead = self._moved(here, (here.prices - previous) / COOLING, cooler)
                    soft = ahead if ahead.bound < soft.bound else soft
                previous = here.prices


def rounded(problem: ConstrainedProblem, soft: SoftPolicy) -> Ints:
    """A deterministic policy, drawn from the soft one so as to have about the same totals."""
    waits = np.random.default_rng(0).exponential(size=len(soft.chances))
    return dyn.best_pairs(problem.model, soft.chances / waits)


def smoothed_prices(problem: ConstrainedProblem, goal: Goal) -> Generator[float, None, Guess]:
    """Yields each iterate's blur. Raises NoPolicyError."""

    def size(soft: SoftPolicy) -> float:
        return float((np.abs(goal.weights) + np.abs(soft.prices)) @ (problem.sizes @ soft.flows))

    zero = earlier = np.zeros(len(goal.weights))
    dual = SmoothedDual(problem, goal, *goal.price_range(zero, np.inf), zero)
    hottest = typical(goal.weights @ problem.rows)
    for _ in range(6 * goal.weights.any()):
        if (soft := dual.at(zero, hottest)).blur <= FIRST_BLUR * size(soft):
            break
        hottest /= COOLING
    dual.unit, suspect = hottest / problem.typical, SUSPECT
    for soft in islice(dual.path(zero, hottest), MAX_STEPS):
        yield soft.blur
        heights = np.abs(soft.prices / dual.unit)
        if heights.max() > suspect and not soft.centred:
            suspect = 2 * heights.max()
            for share in (
                0.999,
                0.1,
                0.0,
            ):  # the fewer limits in a proof, the sooner it is explained
                prices = soft.prices * (heights >= share * heights.max())
                if prices @ (soft.totals - goal.limits) > 0:
                    refute(problem, goal, prices)
        if soft.centred:
            cold = soft.blur <= LAST_BLUR * size(soft) or soft.temperature < 1e-6 * hottest
            if cold or is_concentrated(soft.doubt, 2 * batch(goal)):
                break
            earlier = soft.prices
    box = np.abs(soft.prices - earlier) + soft.temperature / problem.typical
    return Guess(soft.prices, box, rounded(problem, soft), soft.doubt)
