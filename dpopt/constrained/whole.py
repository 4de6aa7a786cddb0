"""The whole linear program over the flows, in HiGHS.

    max r·x   subject to   Mᵀx = b,   lower <= Cx <= upper,   x >= 0

It suits a small model with many limits. HiGHS works to tolerances, so its word is not final: it is
believed about infeasibility only with a proof by dynamic programming.
"""

import numpy as np
import scipy.sparse as sp

from dpopt.constrained.arena import Arena, unlabelled
from dpopt.constrained.decomposition import Budget
from dpopt.constrained.goals import Goal, NoPolicyError, Outcome
from dpopt.constrained.simplex import UnboundedError
from dpopt.criteria import Average
from dpopt.criteria.balance import Balance, outflow
from dpopt.criteria.criterion import single_block
from dpopt.errors import ConvergenceError
from dpopt.kernels.base import Floats, Mask
from dpopt.lp import highs
from dpopt.lp.highs import Status
from dpopt.problems import dynamics as dyn


class InconclusiveError(ConvergenceError):
    """HiGHS gave no answer that can be relied on."""


def balance(arena: Arena) -> Balance:
    """Its first rows are the arena's pairs."""
    model = arena.model
    if arena.recurrent:
        return Average().balance(unlabelled(model))
    matrix, acting = outflow(model, model.discount, model.leak), ~dyn.terminals(model)
    pairs = np.arange(model.pairs)
    return single_block(matrix, model.reward, arena.graph.owner, pairs, np.flatnonzero(acting))


class WholeProgram:
    """Keeps its basis, so that each further goal starts from the last one."""

    accuracy = 1e-9

    def __init__(self, arena: Arena, budget: Budget | None = None) -> None:
        self.arena, self.budget, self.iterations = arena, budget or Budget(), 0
        system, count, pairs = balance(arena), arena.rows.shape[0], arena.model.pairs
        self.width, self.first = system.matrix.shape
        self.scales = np.array([highs.typical(arena.rows[[k]].data) for k in range(count)])
        self.scales[1:] /= 100  # the tolerance is absolute, and limits should hold closely
        rows = sp.diags_array(1 / self.scales) @ arena.rows
        rows.resize(count, self.width)
        stretch = sp.hstack([sp.eye_array(count), -sp.eye_array(count)])
        self.stretches = np.arange(self.width, self.width + 2 * count, dtype=np.int32)
        caps = np.repeat([np.inf, 0.0], [self.width, 2 * count])
        if arena.circling.any():
            caps[:pairs][~arena.in_reach] = 0.0
        self.caps = caps[: self.width]
        supply = np.append(system.supply @ arena.start, np.zeros(count))
        matrix = sp.block_array([[system.matrix.T, None], [rows, stretch]])
        self.highs = highs.load(matrix, supply, supply, caps)

    def __reduce__(self) -> tuple[type, tuple[Arena]]:
        return WholeProgram, (self.arena,)

    def bound(self, goal: Goal) -> None:
        for row, scale in enumerate(self.scales):
            bounds = goal.lower[row] / scale, goal.upper[row] / scale
            self.highs.changeRowBounds(self.first + row, *bounds)

    def allow(self, pairs: Mask) -> None:
        """Flow may pass through these alone."""
        caps = np.where(np.resize(pairs, self.width), self.caps, 0.0)
        every = np.arange(self.width, dtype=np.int32)
        self.highs.changeColsBounds(self.width, every, np.zeros(self.width), caps)

    def run(self, reward: Floats, stretch: float = 0.0) -> Status:
        """Maximise a reward on the first flows; `stretch` is the cost of missing a limit."""
        count = len(self.stretches)
        caps = np.full(count, np.inf if stretch else 0.0)
        self.highs.changeColsBounds(count, self.stretches, np.zeros(count), caps)
        objective = np.concatenate([reward, np.zeros(self.width - len(reward)), [-stretch] * count])
        status = highs.run(self.highs, objective, self.budget.left)
        self.iterations += max(self.highs.getInfo().simplex_iteration_count, 0)
        return status

    def _outcome(self, scale: float) -> Outcome:
        found = self.highs.getSolution()
        flows = np.maximum(found.col_value[: self.arena.model.pairs], 0.0)
        duals = np.array(found.row_dual[self.first :][: len(self.scales)])
        return Outcome.of(self.arena, flows, scale * duals / self.scales)

    def maximise(self, goal: Goal) -> Outcome:
        self.bound(goal)
        reward = goal.weights @ self.arena.rows
        scale = highs.typical(reward)
        status = self.run(reward / scale)
        if status == Status.kUnbounded and self.arena.circling.any():
            raise UnboundedError
        if status == Status.kOptimal:
            outcome = self._outcome(scale)
            outcome.prices[:] = _signed(outcome.prices, goal)
            return outcome
        if status != Status.kTimeLimit and self.run(reward[:0], stretch=1.0) == Status.kOptimal:
            nearest = self._outcome(1.0)
            prices = _signed(nearest.prices, goal)
            column, answer, error = self.arena.best(-prices)
            least = prices @ (self.arena.rows @ column.flows(len(reward)))
            margin = self.accuracy * np.abs(prices) @ nearest.gross
            if answer is not None and least - goal.charge(prices) > error() + margin:
                raise NoPolicyError(prices)
        ending = self.highs.modelStatusToString(status).lower()
        raise InconclusiveError(
            f"HiGHS ended the linear program as {ending!r}, which proves nothing. "
            "Try method 'decomposition'."
        )


def _signed(prices: Floats, goal: Goal) -> Floats:
    """Without the traces of a price on a side that has no bound."""
    return np.where(np.isfinite(np.where(prices > 0, goal.upper, goal.lower)), prices, 0.0)
