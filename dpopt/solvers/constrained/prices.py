"""What a constrained optimum says in the user's terms: prices, their ranges and reduced costs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.average_reward import gain_drift
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.constraints import Limit
from dpopt.solvers.constrained.optimum import Optimum
from dpopt.solvers.constrained.sensitivity import segment
from dpopt.solvers.results.evaluation import Evaluation

USAGE_COLUMNS = ["constraint", "usage", "limit", "slack", "shadow_price"]
RANGE_COLUMNS = ["price_below", "price_above", "valid_from", "valid_to"]


def limits_table(rows: Sequence[Sequence[object]]) -> pd.DataFrame:
    """From rows with the first few of its columns; the others are empty."""
    given = USAGE_COLUMNS[: len(rows[0])] if rows else []
    return pd.DataFrame(rows, columns=given).reindex(columns=USAGE_COLUMNS + RANGE_COLUMNS)


def usage_table(result: Evaluation, limits: Sequence[Limit]) -> pd.DataFrame:
    """What a policy uses of each limit, and what is left."""
    rows = []
    for limit in limits:
        usage = result.measure(limit.quantity)
        slack = (limit.rhs - usage) * limit.side
        rows.append([str(limit), usage, limit.rhs, slack * (abs(slack) > 1e-9 * abs(usage)) + 0.0])
    table = limits_table(rows)
    if any(limit.period is not None for limit in limits):
        table["period"] = pd.array([limit.period for limit in limits], "Int64")
    return table


def _shadow_price(optimum: Optimum, row: int, multiplier: float) -> float:
    """A row's multiplier is for maximising, and with a ratio multiplied out."""
    reduction = optimum.engine.reduction
    denominator = reduction.denominator(row, optimum.outcome.totals)
    return reduction.question.mdp.sign * float(multiplier) * denominator + 0.0


def shadow_prices(optimum: Optimum) -> list[float]:
    rows = range(1, 1 + len(optimum.engine.reduction.limits))
    return [_shadow_price(optimum, row, optimum.outcome.prices[row]) for row in rows]


def price_range(optimum: Optimum, row: int) -> list[float]:
    """A limit's `RANGE_COLUMNS`. The limits are rows 1, 2, ..."""
    reduction, outcome = optimum.engine.reduction, optimum.outcome
    limit, denominator = reduction.limits[row - 1].rhs, reduction.denominator(row, outcome.totals)
    # From a limit of 0, the rounding of the other rows allows a sliver with a slope of its own.
    scale = 0.0 if limit else optimum.engine.problem.typical[row]
    sides = [segment(optimum.engine, optimum.goal, outcome, row, way, scale) for way in (-1, 1)]
    steady = reduction.fixed_denominator(row) is not None
    here = min(optimum.goal.lower[row], optimum.goal.upper[row], key=abs)
    # Where a ratio's denominator moves, its price changes all the time unless it is zero.
    ends = [
        limit + (side.end - here) / denominator
        if denominator and (steady or side.slope == 0)
        else limit
        for side in sides
    ]
    if not steady:
        usage = reduction.usage(row, outcome.totals)
        ends = [end if np.isinf(end) or end == limit else usage for end in ends]
    return [*(_shadow_price(optimum, row, side.slope) for side in sides), *ends]


def priced_slack(optimum: Optimum, flows: Floats, error_bound: float) -> Floats | None:
    """Each pair's v - Q with the limits charged at their prices; None if it has none yet."""
    reduction, outcome = optimum.engine.reduction, optimum.outcome
    if outcome.priced is None or (answer := outcome.priced.answer) is None:
        return None
    weights, problem = optimum.goal.weights - outcome.prices, reduction.problem
    model = problem.priced(weights)
    gap, noise = dyn.advantages(model, answer.value)
    noise += RELATIVE / 10 * (np.abs(weights) @ problem.sizes)
    if answer.gain is not None:
        drift, level = gain_drift(model, answer.gain, model.reward)
        gap = np.where(drift < -level - error_bound, -np.inf, gap - answer.gain[reduction.owner])
    slack = np.where(gap < -4 * noise, -gap, 0.0)
    slack = reduction.by_pair(slack, missing=np.inf) * reduction.time / reduction.unit
    return np.where(flows > 0, 0.0, slack)
