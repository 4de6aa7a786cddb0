"""How the optimum depends on one limit: a concave function, made of straight pieces.

Charging a slope for the row, in place of limiting it, finds the point at which the function has
that slope. Charging the slope of the chord between two points finds a point above the chord, or
proves that the chord is a piece. No basis is involved, so degeneracy cannot shorten a range.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpopt.solvers.constrained.goals import Goal, Maximiser, Outcome
from dpopt.solvers.lp.highs import typical

FAR = 1e6  # times a row's size: where a cycle that can be repeated at will is cut short


class Point(NamedTuple):
    usage: float
    value: float
    outcome: Outcome


class Segment(NamedTuple):
    """The slope on one side of a point, and where it ends."""

    slope: float
    end: float


class Curve:
    """The best objective against one row's total, with the other rows held to their limits."""

    def __init__(self, engine: Maximiser, goal: Goal, row: int, scale: float = 0.0) -> None:
        """A piece is passed over if it is as short as the rounding of a total of size `scale`."""
        self.engine, self.goal, self.row, self.scale = engine, goal.limiting(row), row, scale

    def solve(self, goal: Goal) -> Point:
        outcome = self.engine.maximise(goal)
        return Point(float(outcome.totals[self.row]), float(outcome.totals[0]), outcome)

    def at_slope(self, slope: float) -> Point:
        return self.solve(self.goal.aiming({0: 1.0, self.row: -slope}))

    def furthest(self, direction: float) -> Point:
        """Its value need not be the best that goes with its usage."""
        return self.solve(self.goal.aiming({self.row: direction}))

    def noise(self, slope: float, *points: Point) -> float:
        """In value - slope · usage."""
        sizes = (p.outcome.gross[0] + abs(slope) * p.outcome.gross[self.row] for p in points)
        return self.engine.accuracy * float(max(sizes))

    def apart(self, first: Point, second: Point, direction: float = 1.0) -> bool:
        size = max(self.scale, *(point.outcome.gross[self.row] for point in (first, second)))
        return bool(direction * (second.usage - first.usage) > 20 * self.engine.accuracy * size)

    def above(self, first: Point, second: Point) -> Point | None:
        """The point that is highest above their chord; None if the chord is a piece."""
        point, direction = self.at_slope(chord(first, second)), np.sign(second.usage - first.usage)
        beyond = self.apart(first, point, direction) and not self.apart(second, point, direction)
        return point if beyond and self.bends(first, point, second) else None

    def bends(self, first: Point, middle: Point, last: Point) -> bool:
        slope = chord(first, last)
        height = middle.value - first.value - slope * (middle.usage - first.usage)
        return height > self.noise(slope, first, middle, last)


def chord(first: Point, second: Point) -> float:
    return (second.value - first.value) / (second.usage - first.usage)


def segment(
    engine: Maximiser, goal: Goal, outcome: Outcome, row: int, direction: float, scale: float = 0.0
) -> Segment:
    """Of the optimum as a function of this row's limit, going up (+1) or down (-1) from it."""
    lower, upper, price = goal.lower[row], goal.upper[row], float(outcome.prices[row])
    here = Point(float(lower if np.isfinite(lower) else upper), float(outcome.totals[0]), outcome)
    relaxing, endless = np.isinf(lower if direction > 0 else upper), direction * np.inf
    if relaxing and price == 0:
        return Segment(0.0, endless)
    curve, rows = Curve(engine, goal, row, scale), engine.problem.rows
    size = max(float(outcome.gross[row]), abs(here.usage), typical(rows[[row]].data))
    if engine.problem.circling.any():
        curve.goal = goal.limiting(row, here.usage - FAR * size, here.usage + FAR * size)

    def further() -> Iterator[Point]:
        step = direction * (abs(price) or (float(outcome.gross[0]) or 1.0) / size)
        yield from (curve.at_slope(price - share * step) for share in (1e-6, 1e-3, 1.0))
        if not relaxing:
            yield curve.furthest(direction)

    there = next((point for point in further() if curve.apart(here, point, direction)), None)
    if there is None:
        return Segment(0.0, endless) if relaxing else Segment(-endless, here.usage)
    while (nearer := curve.above(here, there)) is not None:
        there = nearer
    slope, width = chord(here, there), abs(there.usage - here.usage)
    for known in (price, 0.0):
        if abs(slope - known) * width <= 4 * curve.noise(slope, here, there):
            slope = known
            break
    unending = (relaxing and slope == 0) or (
        engine.problem.circling.any() and width > FAR * size / 2
    )
    return Segment(slope, endless if unending else there.usage)
