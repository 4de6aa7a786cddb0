"""The linear program with only a few pairs left open.

With every other state held to the action of one policy, the only variables are those pairs' flows
y, and `advantages` gives what they change:

    max  A₀·y   subject to   t + A·y within the limits,   x(s) + Aₛ·y >= 0,   y >= 0.

Here x(s) is the flow through the policy's own pair in a state s that has an open one, and Aₛ is the
advantage in that flow. A limit may be missed for a fine, which keeps its price in a box around a
given one (Marsten's boxstep).
"""

from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.solvers.constrained.advantages import Basis, StalledError
from dpopt.solvers.constrained.goals import ROUNDING, Goal
from dpopt.solvers.constrained.recovery import in_proportion
from dpopt.solvers.lp import highs

FINE = 1e-12  # how far an iterative solve cuts the residual, for a state that has all the flow
ROUGHEST = 1e-4  # and for one that has next to none
TOLERANCES = (highs.TIGHTEST, 1e-8, 1e-6)  # HiGHS's, in the order of trying
ZOOM = 1e6  # a second run magnifies what the first one left by this much
TRACE = 1e-15  # of a unit of flow, or of a row's scale: less is rounding
SAME_PRICE = 1e-4  # a smaller share of a price is not worth another round
NUDGE = 1e-8  # of a row's scale: a shade


class Vertex(NamedTuple):
    weights: Floats  # each pair's probability
    totals: Floats
    prices: Floats
    fined: Mask  # the rows whose price the box holds back


class RestrictedProgram:
    """A state's row costs a solve, and is added only once one of its open pairs is used.

    Flows are in units of their state's `traffic`, which need only be of the right order. Until a
    state has its row, they are capped at two such units. The objective is charged `prices`, so that
    HiGHS's tolerances apply only to the change in them.
    """

    def __init__(
        self, basis: Basis, goal: Goal, pairs: Ints, traffic: Floats, prices: Floats, box: Floats
    ) -> None:
        self.basis, self.pairs, self.prices, problem = basis, pairs, prices, basis.problem
        self.owner, self.limited = problem.graph.owner[pairs], np.flatnonzero(goal.limited)
        self.unit = np.maximum(np.maximum(traffic, basis.visits), ROUNDING * basis.visits.max())
        self.effects = basis.advantages(problem.rows, pairs, np.full(len(prices), FINE))
        self.effects *= self.unit[self.owner]
        self.totals = problem.rows @ basis.flows

        limited, eye = self.limited, np.eye(len(self.limited))
        usage, left = self.effects[limited], (goal.limits - self.totals)[limited]
        self.gross = basis.gross[limited] + np.abs(goal.limits[limited])
        scale = np.max([np.abs(usage).max(axis=1, initial=0.0), np.abs(left), self.gross / 1e3], 0)
        self.scale = scale = np.where(scale > 0, scale, problem.typical[limited])
        self.least, self.most = (end[limited] for end in goal.price_range(prices, box))
        fines = np.append(self.most - prices[limited], prices[limited] - self.least)
        fines *= np.tile(scale, 2)
        self.size, self.states = highs.typical(fines), np.zeros(0, int)
        self.objective = np.append((goal.weights - prices) @ self.effects, -fines) / self.size
        self.matrix, self.right = np.hstack([usage / scale[:, None], -eye, eye]), left / scale
        self.caps = np.repeat([2.0, np.inf], [len(pairs), len(fines)])
        self.highs = highs.load(self.matrix, self.right, self.right, self.caps, presolve="off")

    def _add_rows(self, states: Ints) -> None:
        basis, unit, count = self.basis, self.unit[states], len(self.pairs)
        own = dyn.selector(basis.choice[states], basis.problem.model.pairs)
        reductions = np.fmin(FINE * basis.visits.sum() / unit, ROUGHEST)
        rows = np.zeros((len(states), len(self.caps)))
        rows[:, :count] = basis.advantages(own, self.pairs, reductions) * self.unit[self.owner]
        rows /= unit[:, None]
        highs.add_rows(self.highs, rows, 0.0, np.inf)
        self.matrix, self.states = np.vstack([self.matrix, rows]), np.append(self.states, states)
        self.right = np.append(self.right, -basis.visits[states] / unit)
        self.caps[:count][np.isin(self.owner, states)] = np.inf

    def _optimum(self) -> Any:
        """HiGHS may fail at its tightest tolerance. Any answer is checked later."""
        for tolerance in TOLERANCES:
            for name, value in highs.tolerances(tolerance).items():
                self.highs.setOptionValue(name, value)
            if highs.run(self.highs, self.objective) == highs.Status.kOptimal:
                return self.highs.getSolution()
            self.highs.clearSolver()
        raise StalledError

    def _run(self, nudge: Floats, origin: Floats, zoom: float) -> tuple[Floats, Floats, Floats]:
        """The variables, the flow left to each state's own pair, and the limits' prices.

        HiGHS finds `zoom` times the step from `origin`, which divides its tolerance by as much.
        """
        count, every = len(self.limited), np.arange(len(origin), dtype=np.int32)
        while True:
            lower = zoom * (self.right - self.matrix @ origin)
            lower[:count] += nudge
            for row, least in enumerate(lower):
                self.highs.changeRowBounds(row, least, least if row < count else np.inf)
            self.highs.changeColsBounds(
                len(every), every, -zoom * origin, zoom * (self.caps - origin)
            )
            found = self._optimum()
            variables = np.maximum(found.col_value + zoom * origin, 0.0) / zoom
            if not len(
                new := np.setdiff1d(self.owner[variables[: len(self.pairs)] > 0], self.states)
            ):
                break
            self._add_rows(new)
        over, under = variables[len(self.pairs) :].reshape(2, -1)
        moves = self.size * np.array(found.row_dual[:count]) / self.scale
        inside = np.clip(self.prices[self.limited] + moves, self.least, self.most)
        prices = np.select([over > 0, under > 0], [self.most, self.least], inside)
        return variables, (found.row_value - lower)[count:] / zoom, prices

    def _fined(self, variables: Floats, prices: Floats) -> Mask:
        off = variables[len(self.pairs) :].reshape(2, -1).sum(axis=0) * self.scale
        return (off > ROUNDING * self.gross + TRACE * self.scale) & (prices != 0)

    def _nudged(self, nudge: float) -> tuple[Floats, Floats, Floats]:
        return self._run(nudge * np.sign(self.prices[self.limited]), np.zeros(len(self.caps)), 1.0)

    def is_overpriced(self, vertex: Vertex) -> bool:
        """Whether a shade more of each limit would bring the open pairs less than its price."""
        variables, _, prices = self._nudged(NUDGE)
        same = np.allclose(prices, vertex.prices[self.limited], SAME_PRICE, 0.0)
        return bool(self._fined(variables, prices).any()) or not same

    def solve(self, nudged: bool) -> Vertex:
        """If `nudged`, the prices are those of limits that are a shade looser."""
        basis, (variables, kept, found) = self.basis, self._nudged(nudged * NUDGE)
        if not (held := self._fined(variables, found)).any():
            variables, kept, exact = self._run(np.zeros(len(found)), variables, ZOOM)
            held = self._fined(variables, exact)
        prices, fined = np.zeros(len(self.prices)), np.zeros(len(self.prices), bool)
        prices[self.limited], fined[self.limited] = found, held
        flows, taken = np.zeros(basis.problem.model.pairs), variables[: len(self.pairs)]
        flows[self.pairs], flows[basis.choice[self.states]] = taken, kept
        weights = in_proportion(basis.problem, flows * (flows > TRACE), basis.choice)
        return Vertex(weights, self.totals + self.effects @ taken, prices, fined)
