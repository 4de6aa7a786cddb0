"""The master problem of the decomposition, solved by the simplex method in exact integers.

    max c·w   subject to   Aw <= b,   the weights of the points add to 1,   w >= 0

It has a row for each limit and a column for each policy, so it is tiny; but its columns are nearly
parallel, and a limit may be 1e-12 next to rewards of 1e12. Exact arithmetic needs no tolerance.
The inverse of the basis is kept as integers over one denominator (Edmonds' pivoting).
"""

from collections.abc import Iterable

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.kernels.base import Floats

VIOLATION = 0  # the first variable, which relaxes every row until the limits are met


class UnboundedError(Exception):
    """The objective has no bound."""


def _whole(numbers: Iterable[float]) -> tuple[np.ndarray, int]:
    """Floats as integers over a common denominator."""
    ratios = [float(number).as_integer_ratio() for number in numbers]
    unit = max(below for _, below in ratios)
    return np.array([above * (unit // below) for above, below in ratios], object), unit


class Simplex:
    """Starts from one point. While infeasible, it minimises the largest violation / `scales`."""

    def __init__(self, bounds: Floats, scales: Floats, cost: float, usage: Floats) -> None:
        self.rows = rows = len(bounds)
        self.columns: list[np.ndarray] = []  # rows, convexity, cost
        self.units: list[int] = []
        self.add(0.0, -scales, point=False)
        for slack in np.eye(rows):
            self.add(0.0, slack, point=False)
        self.right, self.right_unit = _whole([*bounds, 1.0])
        self.inverse, self.denominator = np.eye(rows + 1, dtype=int).astype(object), 1
        self.basis = [*range(1, rows + 1), -1]
        self.add(cost, usage, point=True)
        self._pivot(rows, rows + 1)
        if (usage > bounds).any():
            values, relief = self.inverse @ self.right, -self.columns[VIOLATION]
            self._pivot(self._least(range(rows), values, relief), VIOLATION)

    def add(self, cost: float, usage: Floats, point: bool) -> None:
        """A column: a point, which is a policy, or else a ray, which is a cycle."""
        column, unit = _whole([*usage, float(point), cost])
        self.columns.append(column)
        self.units.append(unit)

    @property
    def feasible(self) -> bool:
        return VIOLATION not in self.basis

    def _pivot(self, row: int, entering: int) -> None:
        column, kept = self.inverse @ self.columns[entering][:-1], self.inverse[row].copy()
        self.inverse = (self.inverse * column[row] - np.outer(column, kept)) // self.denominator
        self.inverse[row], self.denominator, self.basis[row] = kept, column[row], entering
        if self.denominator < 0:
            self.inverse, self.denominator = -self.inverse, -self.denominator

    def _least(self, rows: Iterable[int], above: np.ndarray, below: np.ndarray) -> int:
        """The row of least ratio; on a tie, that of the first variable."""
        best, *others = sorted(rows, key=self.basis.__getitem__)
        for row in others:
            if above[row] * below[best] < above[best] * below[row]:
                best = row
        return best

    def _duals(self) -> np.ndarray:
        if self.feasible:
            return np.array([self.columns[k][-1] for k in self.basis], object) @ self.inverse
        return -self.units[VIOLATION] * self.inverse[self.basis.index(VIOLATION)]

    def optimise(self) -> int:
        """Returns the number of pivots. Bland's rule takes over wherever a pivot gains nothing."""
        table, pivots, stalled = np.array(self.columns), 0, False
        while True:
            check_time()
            gains = table[:, -1] * (self.denominator * self.feasible)
            gains = gains - table[:, :-1] @ self._duals()
            if not (better := [k for k in range(1, len(gains)) if gains[k] > 0]):
                return pivots
            entering = better[0]
            if not stalled:
                largest = max(self.units)
                entering = max(better, key=lambda k: gains[k] * (largest // self.units[k]))
            column, values = self.inverse @ table[entering, :-1], self.inverse @ self.right
            if not (blocking := [row for row, entry in enumerate(column) if entry > 0]):
                raise UnboundedError
            row = self._least(blocking, values, column)
            self._pivot(row, entering)
            pivots, stalled = pivots + 1, values[row] == 0

    def _values(self) -> Floats:
        values, below = np.zeros(len(self.columns)), self.denominator * self.right_unit
        for variable, above in zip(self.basis, self.inverse @ self.right, strict=True):
            values[variable] = above * self.units[variable] / below
        return values

    @property
    def weights(self) -> Floats:
        """Of the columns, in the order of adding."""
        return self._values()[self.rows + 1 :]

    @property
    def violation(self) -> float:
        return float(self._values()[VIOLATION])

    @property
    def prices(self) -> Floats:
        """Of the rows: what a larger bound adds to the objective, or takes off the violation."""
        return np.array([dual / self.denominator for dual in self._duals()[:-1]], float)
