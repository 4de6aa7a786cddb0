"""Why a request is infeasible: which limits conflict, and the best that can be had."""

from collections.abc import Sequence

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.constraints import Limit
from dpopt.errors import InfeasibleError
from dpopt.solvers.constrained.goals import Goal, Maximiser, NoPolicyError
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.simplex import UnboundedError

SHOWN = 8


class ConflictError(InfeasibleError):
    """No policy meets the limits.

    Attributes:
        conflict: limits, as text, that cannot all hold, though any but one of them can.
        best: for each, the nearest that it can come while the others of them hold.
    """

    def __init__(
        self, message: str, conflict: list[str] | None = None, best: list[float] | None = None
    ) -> None:
        super().__init__(message)
        self.conflict, self.best = conflict or [], best or []


def explain(reduction: ConstrainedReduction, engine: Maximiser, proof: Floats) -> ConflictError:
    """`proof` is the prices at which every policy overspends."""
    # An objective of zero would do, but stalls the simplex method; the real one may be unbounded.
    goal = reduction.goal.aiming({}) if reduction.problem.circling.any() else reduction.goal
    rows = np.flatnonzero(proof).tolist()
    for row in list(rows):
        try:
            if row in rows:
                engine.maximise(goal.keeping([other for other in rows if other != row]))
        except NoPolicyError as smaller:
            rows = np.flatnonzero(smaller.prices).tolist()
    limits = [reduction.limits[row - 1] for row in rows]
    return conflict(limits, [nearest(reduction, engine, goal.keeping(rows), row) for row in rows])


def conflict(limits: Sequence[Limit], best: list[float]) -> ConflictError:
    reach = [
        f"{limit.quantity} cannot go {'below' if end > limit.rhs else 'above'} "
        f"{_telling_apart(end, limit.rhs)}"
        if not np.isinf(end)
        else f"{limit.quantity} is infinite"
        for limit, end in zip(limits[:SHOWN], best, strict=False)
    ]
    message = f"The limit {limits[0]} is infeasible: {reach[0]}."
    if len(limits) > 1:
        listed = ", ".join(map(str, limits[:SHOWN])) + ", ..." * (len(limits) > SHOWN)
        message = (
            f"These {len(limits)} limits are infeasible together: {listed}. "
            f"While the rest of them hold, {'; or '.join(reach)}."
        )
    return ConflictError(message, list(map(str, limits)), best)


def nearest(reduction: ConstrainedReduction, engine: Maximiser, goal: Goal, row: int) -> float:
    """For a ratio this is Dinkelbach's method; otherwise its first step is its last."""
    free = goal.limiting(row)
    totals = engine.maximise(free).totals
    direction = -reduction.limits[row - 1].side or float(np.sign(goal.upper[row] - totals[row]))
    best = reduction.usage(row, totals)
    while True:
        aims = {row: direction}
        if row in reduction.denominators and np.isfinite(best):
            aims[reduction.denominator_row[row]] = direction * (
                reduction.limits[row - 1].rhs - best
            )
        try:
            found = reduction.usage(row, engine.maximise(free.aiming(aims)).totals)
        except UnboundedError:  # a ratio that only improves by circling longer
            return best
        if row not in reduction.denominators or direction * (found - best) <= 1e-12 * abs(best):
            return found
        if np.isnan(found):
            return best
        best = found


def _telling_apart(value: float, other: float) -> str:
    """With six digits, or as many as show the difference."""
    digits = next((d for d in range(6, 17) if f"{value:.{d}g}" != f"{other:.{d}g}"), 17)
    return f"{value:.{digits}g}"
