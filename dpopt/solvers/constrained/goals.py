"""What is asked of a constrained problem's rows, and what comes back, from either engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem, Priced

ROUNDING = 2.0**-42  # of a row's gross amount: what computing a policy's total may get wrong
MARGIN = 1e-9  # of that amount: a limit that is missed by less is left to the decomposition


class Goal(NamedTuple):
    """Maximise `weights` · totals, with each row's total between `lower` and `upper`."""

    weights: Floats
    lower: Floats
    upper: Floats

    def aiming(self, aims: dict[int, float]) -> "Goal":
        weights = np.zeros(len(self.weights))
        weights[list(aims)] = list(aims.values())
        return self._replace(weights=weights)

    def limiting(self, row: int, lower: float = -np.inf, upper: float = np.inf) -> "Goal":
        lowers, uppers = self.lower.copy(), self.upper.copy()
        lowers[row], uppers[row] = lower, upper
        return Goal(self.weights, lowers, uppers)

    def keeping(self, rows: Sequence[int]) -> "Goal":
        """With the limits of these rows alone."""
        kept = np.isin(np.arange(len(self.weights)), rows)
        lower, upper = np.where(kept, self.lower, -np.inf), np.where(kept, self.upper, np.inf)
        return Goal(self.weights, lower, upper)

    def admitting(self, totals: Floats) -> "Goal":
        """With the limits stretched as far as these totals need."""
        return Goal(self.weights, np.minimum(self.lower, totals), np.maximum(self.upper, totals))

    def extended(self) -> "Goal":
        """For a constrained problem with one more row, which is free."""
        return Goal(*map(np.append, self, (0.0, -np.inf, np.inf)))

    @property
    def limited(self) -> Mask:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def limits(self) -> Floats:
        """Each row's limit, if none has two different ones; 0 where there is none."""
        return np.where(self.limited, np.where(self.upper < np.inf, self.upper, self.lower), 0.0)

    def price_range(self, prices: Floats, box: Floats | float) -> tuple[Floats, Floats]:
        """The least and the greatest prices within `box` of these that have the right signs."""
        least = np.maximum(prices - box, np.where(self.lower > -np.inf, -np.inf, 0.0))
        return least, np.minimum(prices + box, np.where(self.upper < np.inf, np.inf, 0.0))

    def excess(self, totals: Floats) -> Floats:
        """How far each total is outside its limits; negative if inside."""
        return np.maximum(totals - self.upper, self.lower - totals)

    def charge(self, prices: Floats) -> float:
        """The prices times the limits that they belong to."""
        bounds = np.where(prices > 0, self.upper, self.lower)
        return float(prices[prices != 0] @ bounds[prices != 0])


@dataclass(frozen=True)
class Outcome:
    flows: Floats
    totals: Floats
    gross: Floats  # the totals if no amounts cancelled, which is what rounding is measured by
    prices: Floats  # the derivative of the maximum with respect to each row's limit
    parts: Sequence[tuple[float, Column]] = ()  # the flows as a mixture, if that is known
    priced: Priced | None = None  # the solution at these prices, if that is known

    @staticmethod
    def of(problem: ConstrainedProblem, flows: Floats, prices: Floats) -> "Outcome":
        return Outcome(flows, problem.rows @ flows, problem.sizes @ flows, prices)

    def mixed(
        self, problem: ConstrainedProblem, parts: Sequence[tuple[float, Column]]
    ) -> "Outcome":
        """With the flows of this mixture."""
        flows = np.zeros(problem.model.pairs)
        for weight, column in parts:
            flows += weight * column.flows(len(flows))
        return replace(Outcome.of(problem, flows, self.prices), parts=parts, priced=self.priced)

    def size(self, goal: Goal) -> float:
        """Of the Lagrangian's terms."""
        return float((np.abs(goal.weights) + np.abs(self.prices)) @ self.gross)


class NoPolicyError(Exception):
    """Proof that the limits cannot be met: priced so, every policy overspends."""

    def __init__(self, prices: Floats) -> None:
        self.prices = prices


def refute(
    problem: ConstrainedProblem, goal: Goal, prices: Floats, warm: Ints | None = None
) -> None:
    """Raise NoPolicyError if at these prices every policy overspends, by a clear margin."""
    column, answer, error = problem.best(-prices, warm)
    flows = column.flows(problem.model.pairs)
    margin = MARGIN * np.abs(prices) @ (problem.sizes @ flows + np.abs(goal.limits))
    beyond = prices @ (problem.rows @ flows) - goal.charge(prices) - margin
    if answer is not None and beyond > 0 and beyond > error():
        raise NoPolicyError(prices)


class Maximiser(Protocol):
    problem: ConstrainedProblem
    accuracy: float  # of totals, relative to their gross amounts

    def maximise(self, goal: Goal) -> Outcome:
        """Raises NoPolicyError or UnboundedError."""
        ...
