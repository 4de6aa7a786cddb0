"""Why a request is infeasible: which limits conflict, and the best that can be had."""

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import InfeasibleError
from dpopt.solvers.constrained.goals import Engine, Goal, NoPolicyError
from dpopt.solvers.constrained.ledger import Ledger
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


def explain(ledger: Ledger, engine: Engine, proof: Floats) -> ConflictError:
    """`proof` is the prices at which every policy overspends."""
    # An objective of zero would do, but stalls the simplex method; the real one may be unbounded.
    goal = ledger.goal.aiming({}) if ledger.arena.circling.any() else ledger.goal
    rows = np.flatnonzero(proof).tolist()
    for row in list(rows):
        try:
            engine.maximise(goal.keeping(others := [other for other in rows if other != row]))
        except NoPolicyError:
            rows = others
    limits = [ledger.limits[row - 1] for row in rows]
    best = [_nearest(ledger, engine, goal.keeping(rows), row) for row in rows]
    reach = [
        f"{limit.quantity} cannot go {'below' if end > limit.bound else 'above'} "
        f"{_telling_apart(end, limit.bound)}"
        for limit, end in zip(limits[:SHOWN], best, strict=False)
    ]
    message = f"The limit {limits[0]} is infeasible: {reach[0]}."
    if len(rows) > 1:
        listed = ", ".join(map(str, limits[:SHOWN])) + ", ..." * (len(rows) > SHOWN)
        message = (
            f"These {len(rows)} limits are infeasible together: {listed}. "
            f"While the rest of them hold, {'; or '.join(reach)}."
        )
    return ConflictError(message, list(map(str, limits)), best)


def _nearest(ledger: Ledger, engine: Engine, goal: Goal, row: int) -> float:
    """For a ratio this is Dinkelbach's method; otherwise its first step is its last."""
    free = goal.bounding(row)
    totals = engine.maximise(free).totals
    direction = -ledger.limits[row - 1].side or float(np.sign(goal.upper[row] - totals[row]))
    best = ledger.usage(row, totals)
    while True:
        aims = {row: direction}
        if row in ledger.wholes and np.isfinite(best):
            aims[ledger.whole_row[row]] = direction * (ledger.limits[row - 1].bound - best)
        try:
            found = ledger.usage(row, engine.maximise(free.aiming(aims)).totals)
        except UnboundedError:  # a ratio that only improves by circling longer
            return best
        if row not in ledger.wholes or direction * (found - best) <= 1e-12 * abs(best):
            return found
        if np.isnan(found):
            return best
        best = found


def _telling_apart(value: float, other: float) -> str:
    """With six digits, or as many as show the difference."""
    digits = next((d for d in range(6, 17) if f"{value:.{d}g}" != f"{other:.{d}g}"), 17)
    return f"{value:.{digits}g}"
