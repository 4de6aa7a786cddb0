"""Prices for a few limits on a problem with cycles, by Newton's method in a trust region.

Here each solve is dear, so the prices are sought on a model of the problem. In it every state keeps
the flow that it has under the policy that is best at the present prices, and each pair adds its
advantages. That is right to first order in the flows, and so has the curvature of the Lagrangian
bound. It is a problem of one period, which `smoothing` solves.

The model is trusted within a box around the present prices. The box grows or shrinks by how much of
the promised fall in the bound comes true. Every solve is rough, and none enters an error bound.
"""

from collections.abc import Generator
from functools import cached_property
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
NEAR = 3e-6  # of the Lagrangian's size: with a larger promise, fewer states may be left in doubt
EDGE = 0.999  # of the box: a step this long has been held back by it
FAILURES = 3  # steps in a row that raise the bound, which is then too angular for the model
ROUGH = 1e-2  # how far a solve cuts the residual, from the last model's values and flows
MET = 1e-7  # of a row's gross amount: its total is no more exact than this
SHARES = 30  # a promised fall in the bound is this many times the error that is allowed in it


class Step(NamedTuple):
    """The model's best prices and policy."""

    prices: Floats
    choice: Ints
    promise: float  # the fall in the Lagrangian bound


class LinearModel:
    """The flows of a policy that is within `tol` of the best, and its advantages in each row."""

    def __init__(
        self,
        problem: ConstrainedProblem,
        goal: Goal,
        prices: Floats,
        tol: float,
        last: "LinearModel | None" = None,
    ) -> None:
        weights, model = goal.weights - prices, problem.model
        if not (best := problem.nearly_best(weights, tol, last.value(prices) if last else None)):
            raise StalledError
        self.problem, self.goal, self.prices, self.choice = problem, goal, prices, best.policy
        basis = Basis(problem, self.choice, rough=True)
        self.visits = basis.visits if problem.recurrent else _rough_visits(basis, last)
        # Row 0 is the priced objective, whose value is at hand. Unlimited rows stay zero.
        self.values = np.zeros((len(weights), model.states))
        self.effects, self.totals = np.zeros(problem.rows.shape), np.zeros(len(weights))
        self._take(0, weights @ problem.rows, best.value)
        for row in np.flatnonzero(goal.limited).tolist():
            amounts, guess = problem.rows[[row]].toarray()[0], last.values[row] if last else None
            paid = dyn.of_policy(amounts, self.choice)
            self._take(row, amounts, basis.system.values(paid, guess, ROUGH))
        self.slopes = goal.limited * (goal.limits - self.totals)
        # A limit that is met to within the error must not push its price up without end.
        gross = problem.sizes @ Column(self.choice, self.visits).flows(model.pairs)
        self.slopes[np.abs(self.slopes) <= MET * gross] = 0.0
        self.size = float((np.abs(goal.weights) + np.abs(prices)) @ gross)

    def _take(self, row: int, amounts: Floats, value: Floats) -> None:
        """The error in the total is only the product of those in the values and in the flows."""
        problem = self.problem
        gap = dyn.advantages(problem.model._replace(reward=amounts), value)[0]
        residual = dyn.of_policy(gap, self.choice)
        self.values[row], self.effects[row] = value, gap - residual[problem.graph.owner]
        start = 0.0 if problem.recurrent else (problem.start * value).sum()
        self.totals[row] = start + (self.visits * residual).sum()

    def _weights(self, prices: Floats) -> Floats:
        return np.eye(1, len(prices))[0] - (prices - self.prices)

    def value(self, prices: Floats) -> Floats:
        return self._weights(prices) @ self.values

    @cached_property
    def bound(self) -> float:
        """The Lagrangian bound at its prices, if this policy or the next better one is the best."""
        gains = dyn.of_policy(self.effects[0], dyn.best_pairs(self.problem.model, self.effects[0]))
        return float(self.totals[0] + (self.visits * gains).sum()) + self.goal.charge(self.prices)

    def _period(self, pairs: Ints, stiffness: float) -> ConstrainedProblem:
        """The model on these pairs, after each of which it ends."""
        states, owner = np.unique(self.problem.graph.owner[pairs], return_inverse=True)
        count, effects = len(states) + 1, self.effects[:, pairs]
        ending, rows = dyn.selector(np.array([count - 1]), count), np.zeros(len(pairs), int)
        model = dyn.from_matrix(dyn.offsets_of(owner, count), ending, effects[0], rows)
        start = np.append(stiffness * self.visits[states], 0.0)
        return ConstrainedProblem(model, start, sp.csr_array(effects))

    def step(self, box: Floats, stiffness: float) -> Step:
        """`stiffness` multiplies the flows, and so the model's curvature."""
        problem, prices, slopes, gap = self.problem, self.prices, self.slopes, self.effects[0]
        reach, flows = box @ np.abs(self.effects), self.visits[problem.graph.owner]
        hope, (least, most) = flows * (gap + reach), self.goal.price_range(prices, box)
        kept = hope > ROUNDING * hope.max()  # the pairs that may be best somewhere in the box
        if not kept.any():
            corner = np.select([slopes > 0, slopes < 0], [least, most], prices)
            return Step(corner, self.choice, float(slopes @ (prices - corner)))
        kept[self.choice[states := np.flatnonzero(problem.graph.having(kept))]] = True
        period = self._period(pairs := np.flatnonzero(kept), stiffness)
        left = Goal(self._weights(prices), slopes, slopes)
        dual = SmoothedDual(period, left, least - prices, most - prices, box)
        hottest = float(np.average((np.abs(gap) + reach)[pairs], weights=flows[pairs])) / 16
        here = dual.at(0 * prices, ROUNDING * hottest).bound
        for soft in islice(dual.path(0 * prices, hottest), MAX_STEPS):
            sharp = SHARES * soft.blur < here - soft.bound or soft.temperature < 1e-4 * hottest
            if soft.centred and sharp:
                break
        moved = np.clip(prices + soft.prices, least, most)
        choice = dyn.best_pairs(problem.model, self._weights(moved) @ self.effects)
        choice[states] = pairs[rounded(period, soft)[:-1]]
        return Step(moved, choice, max(here - soft.bound, 0.0) + soft.blur)

    def guess(self, step: Step, box: Floats) -> Guess:
        """A pair is in doubt if it is busy, and near a tie for prices in this box."""
        owner = self.problem.graph.owner
        effects = self.effects - self.effects[:, step.choice[owner]]
        reach, loss = box @ np.abs(effects), np.abs(self._weights(step.prices) @ effects)
        nearness = np.divide(reach, reach + loss, out=np.zeros(len(reach)), where=reach > 0)
        doubt = self.visits[owner] * nearness**2 * reach / (reach.max() or 1.0)
        return Guess(step.prices, box, step.choice, doubt)


def _rough_visits(basis: Basis, last: LinearModel | None) -> Floats:
    chain, acting = basis.chain, basis.choice >= 0
    visits = last.visits if last else np.zeros(chain.states)
    missing = basis.problem.start + chain.discount * visits @ dyn.row_matrix(chain) - visits
    change = basis.system.solve(missing, transposed=True, reduction=ROUGH if last else ROUGH**1.5)
    return np.maximum(visits + change, 0.0) * acting


def _next_box(box: Floats, length: float, share: float) -> Floats:
    """After a step of this share of the box, in which this share of the promise came true."""
    if share < 0.25:
        return box * length / (2 if share > 0 else 4)
    if length < EDGE:
        return box * max(length, 0.1)
    return box * (4 if share > 0.7 else 2 if share > 0.5 else 1)


def first_order_prices(problem: ConstrainedProblem, goal: Goal) -> Generator[float, None, Guess]:
    """Yields each step's promise. Raises NoPolicyError or StalledError."""
    size = typical(goal.weights @ problem.rows)
    model = LinearModel(problem, goal, np.zeros(len(goal.weights)), size / 100)
    box = goal.limited * size / problem.typical
    suspect, stiffness, failures = SUSPECT * box, 1.0, 0
    for _ in range(MAX_MODELS):
        step = model.step(box, stiffness)
        yield step.promise
        length = share_of_box(move := step.prices - model.prices, box)
        count = batch(goal) // (1 if step.promise <= NEAR * model.size else 4)
        few = is_concentrated(model.visits * (step.choice != model.choice), count)
        if (few and length < EDGE) or failures == FAILURES or not step.promise:
            return model.guess(step, box * length)
        trial = LinearModel(problem, goal, step.prices, step.promise / SHARES, model)
        fall, straight = model.bound - trial.bound, -model.slopes @ move
        if straight > step.promise:  # what is missing from a straight line's fall is curvature
            stiffer = np.clip((straight - fall) / (straight - step.promise), 0.5, 8)
            stiffness = float(np.clip(stiffness * stiffer, 0.25, 100))
        box = _next_box(box, length, fall / step.promise)
        model, failures = (trial, 0) if fall > 0 else (model, failures + 1)
        if length >= EDGE and (np.abs(model.prices) > suspect).any():
            refute(problem, goal, model.prices, model.choice)
            suspect = np.maximum(suspect, 2 * np.abs(model.prices))
    raise StalledError
