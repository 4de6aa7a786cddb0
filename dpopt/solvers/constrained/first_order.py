"""Prices for a few limits on a problem with cycles, by Newton's method in a trust region.

Here each solve is dear, so the prices are sought on a model of the problem. In it every state keeps
the flow that it has under the policy that is best at the present prices, and each pair adds its
advantages. That is right to first order in the flows, and so has the curvature of the Lagrangian
bound. It is a problem of one period, which `smoothing` solves.

The model is trusted within a box around the present prices. The box grows or shrinks by how much of
the promised fall in the bound comes true. Every solve is rough, and none enters an error bound.
"""

from collections.abc import Generator
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.solvers.constrained.advantages import Basis, StalledError
from dpopt.solvers.constrained.crossover import Guess, batch, is_concentrated, share_of_box
from dpopt.solvers.constrained.goals import ROUNDING, Goal, refute
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem
from dpopt.solvers.constrained.smoothing import MAX_STEPS, SUSPECT, SmoothedDual, rounded
from dpopt.solvers.lp.highs import typical

MAX_MODELS = 40
FAILURES = 3  # steps in a row that raise the bound, which is then too angular for the model
ROUGH = 1e-4  # how far a solve cuts the residual, from the last model's values and flows
SHARES = 30  # a promised fall in the bound is this many times the error that is allowed in it


class Step(NamedTuple):
    """The model's best prices and policy."""

    prices: Floats
    choice: Ints
    promise: float  # the fall in the Lagrangian bound


class LinearModel:
    """A policy's flows, and its values and advantages in each row."""

    def __init__(
        self, problem: ConstrainedProblem, goal: Goal, choice: Ints, last: "LinearModel | None"
    ) -> None:
        self.problem, self.goal, self.choice = problem, goal, choice
        model, basis, count = problem.model, Basis(problem, choice, rough=True), len(goal.weights)
        self.visits = basis.visits if problem.recurrent else _rough_visits(basis, last)
        self.values, self.totals = np.zeros((count, model.states)), np.zeros(count)
        self.effects = np.zeros(problem.rows.shape)
        for row in np.flatnonzero(goal.limited | (goal.weights != 0)):
            amounts, guess = problem.rows[[row]].toarray()[0], last.values[row] if last else None
            value = basis.system.values(dyn.of_policy(amounts, choice), guess, ROUGH)
            gap = dyn.advantages(model._replace(reward=amounts), value)[0]
            residual = dyn.of_policy(gap, choice)
            self.values[row], self.effects[row] = value, gap - residual[problem.graph.owner]
            # The error in this total is the product of those in the values and in the flows.
            self.totals[row] = (self.visits * residual).sum()
            self.totals[row] += 0.0 if problem.recurrent else (problem.start * value).sum()
        # A limit that is met to within that error must not push its price up without end.
        gross = problem.sizes @ Column(choice, self.visits).flows(model.pairs)
        met = goal.limited & (np.abs(self.totals - goal.limits) <= ROUGH**2 * gross)
        self.totals[met] = goal.limits[met]

    def bound(self, prices: Floats) -> float:
        """The Lagrangian bound, if this policy or the next better one is the best."""
        weights = self.goal.weights - prices
        gap = weights @ self.effects
        gains = dyn.of_policy(gap, dyn.best_pairs(self.problem.model, gap))
        return float(weights @ self.totals + (self.visits * gains).sum()) + self.goal.charge(prices)

    def step(self, prices: Floats, box: Floats, stiffness: float) -> Step:
        """`stiffness` multiplies the flows, and so the model's curvature."""
        problem, goal, owner = self.problem, self.goal, self.problem.graph.owner
        gap, reach = (goal.weights - prices) @ self.effects, box @ np.abs(self.effects)
        hope = self.visits[owner] * (gap + reach)
        kept = hope > ROUNDING * hope.max()  # the pairs that may be best somewhere in the box
        states = np.flatnonzero(problem.graph.having(kept))
        slopes, (least, most) = goal.limits - self.totals, goal.price_range(prices, box)
        if not len(states):
            corner = np.select([slopes > 0, slopes < 0], [least, most], prices)
            return Step(corner, self.choice, float(slopes @ (prices - corner)))
        kept[self.choice[states]] = True
        pairs, count = np.flatnonzero(kept), len(states) + 1
        offsets = dyn.offsets_of(np.searchsorted(states, owner[pairs]), count)
        ending = dyn.selector(np.array([count - 1]), count)
        period = ConstrainedProblem(
            dyn.from_matrix(offsets, ending, gap[pairs], np.zeros(len(pairs), int)),
            np.append(stiffness * self.visits[states], 0.0),
            sp.csr_array(self.effects[:, pairs]),
        )
        left = Goal(goal.weights, goal.lower - self.totals, goal.upper - self.totals)
        dual = SmoothedDual(period, left, least, most, box)
        hottest = (
            float(np.average(np.abs(gap[pairs]) + reach[pairs], weights=self.visits[owner[pairs]]))
            / 16
        )
        here = dual.at(prices, ROUNDING * hottest).bound
        for soft in islice(dual.path(prices, hottest), MAX_STEPS):
            sharp = SHARES * soft.blur < here - soft.bound or soft.temperature < 1e-4 * hottest
            if soft.centred and sharp:
                break
        choice = dyn.best_pairs(problem.model, (goal.weights - soft.prices) @ self.effects)
        choice[states] = pairs[rounded(period, soft)[:-1]]
        return Step(soft.prices, choice, max(here - soft.bound, 0.0) + soft.blur)

    def guess(self, step: Step, box: Floats) -> Guess:
        """A pair is in doubt if it is busy, and near a tie for prices in this box."""
        owner = self.problem.graph.owner
        effects = self.effects - self.effects[:, step.choice[owner]]
        reach, loss = box @ np.abs(effects), np.abs((self.goal.weights - step.prices) @ effects)
        nearness = np.divide(reach, reach + loss, out=np.zeros(len(reach)), where=reach > 0)
        doubt = self.visits[owner] * nearness**2 * reach / (reach.max() or 1.0)
        return Guess(step.prices, box, step.choice, doubt)


def _rough_visits(basis: Basis, last: LinearModel | None) -> Floats:
    chain, acting = basis.chain, basis.choice >= 0
    visits = last.visits if last else np.zeros(chain.states)
    missing = basis.problem.start + chain.discount * visits @ dyn.row_matrix(chain) - visits
    change = basis.system.solve(missing, transposed=True, reduction=ROUGH if last else ROUGH**1.5)
    return np.maximum(visits + change, 0.0) * acting


def first_order_prices(problem: ConstrainedProblem, goal: Goal) -> Generator[float, None, Guess]:
    """Yields each step's promise. Raises NoPolicyError or StalledError."""

    def model_at(prices: Floats, tol: float, last: LinearModel | None) -> LinearModel:
        weights = goal.weights - prices
        choice = problem.nearly_best(weights, tol, weights @ last.values if last else None)
        if choice is None:
            raise StalledError
        return LinearModel(problem, goal, choice, last)

    size = typical(goal.weights @ problem.rows)
    prices, box = np.zeros(len(goal.weights)), goal.limited * size / problem.typical
    model, suspect, stiffness, failures = model_at(prices, size / 100, None), SUSPECT * box, 1.0, 0
    for _ in range(MAX_MODELS):
        step = model.step(prices, box, stiffness)
        yield step.promise
        length = share_of_box(step.prices - prices, box)
        inside, switched = length < 0.999, model.visits * (step.choice != model.choice)
        if (
            (inside and is_concentrated(switched, batch(goal)))
            or failures == FAILURES
            or not step.promise
        ):
            return model.guess(step, box * length)
        trial = model_at(step.prices, step.promise / SHARES, model)
        fall = model.bound(prices) - trial.bound(step.prices)
        share, straight = fall / step.promise, (goal.limits - model.totals) @ (prices - step.prices)
        if straight > step.promise:  # what is missing from a straight line's fall is curvature
            stiffer = np.clip((straight - fall) / (straight - step.promise), 0.5, 8)
            stiffness = float(np.clip(stiffness * stiffer, 0.25, 100))
        if share < 0.25:
            box = box * length / (2 if share > 0 else 4)
        else:
            box = box * (max(length, 0.1) if inside else 4 if share > 0.7 else 1 + (share > 0.5))
        model, prices, failures = (
            (trial, step.prices, 0) if share > 0 else (model, prices, failures + 1)
        )
        if not inside and (np.abs(prices) > suspect).any():
            refute(problem, goal, prices, model.choice)
            suspect = np.maximum(suspect, 2 * np.abs(prices))
    raise StalledError
