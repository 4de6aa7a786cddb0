"""Periodic review with backorders, and lot sizing."""

from functools import lru_cache
from math import ceil, inf
from typing import Any

import numpy as np

from dpopt.core.builders.noise import Distribution, distribution
from dpopt.core.criteria import FiniteHorizon
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import (
    Amount,
    AmountEach,
    Amounts,
    Count,
    Delay,
    Positive,
    Size,
    Units,
    UnitsByPeriod,
    checked,
    each,
)
from dpopt.models.truncation import PROVEN, WIDENED, by_default, widened

STRICTEST = 1e6  # a ratio of shortage to holding cost that covers any practical service level
MOST_SPARE = 500  # units of room beyond what the optimum needs


@checked
def periodic_review(
    demand: Units,
    *,
    holding_cost: Amount,
    backorder_cost: Positive,
    fixed_cost: Amount = 0,
    unit_cost: Amount = 0,
    lead_time: Delay = 0,
    capacity: Count | None = None,
    max_order: Size | None = None,
    max_backlog: Count | None = None,
) -> MDP:
    """Periodic review with backorders and a fixed cost per order; (s, S) is optimal.

    See `stock` (negative for a backlog) and order; the order arrives at once; demand follows;
    holding and backorder costs are paid on what is left. With a lead time, `stock` includes what
    is on order, and a period is charged for the stock that is left when its order has arrived.
    Starts with no stock.

    Args:
        demand: the distribution of one period's demand.
        holding_cost: per unit left at the end of a period.
        backorder_cost: per unit of backlog at the end of a period.
        fixed_cost: per order.
        unit_cost: per unit ordered.
        lead_time: the periods that an order takes to arrive.
        capacity: the most stock after ordering; by default a truncation.
        max_order: the largest order; by default any.
        max_backlog: demand past it is charged once and then lost; by default a truncation.

    Returns:
        The model, with the metrics `on_hand`, `backorders`, `fill_rate` and `orders`.

    Raises:
        ModelError: an argument is not valid, the model is too large, or stock or backlog would grow
            without end.

    Examples:
        Zheng and Federgruen (1991).

        >>> import dpopt as dp
        >>> from scipy.stats import poisson
        >>> costs = {"holding_cost": 1, "backorder_cost": 9, "fixed_cost": 64}
        >>> solution = dp.solve(dp.models.periodic_review(poisson(10), **costs), dp.Average())
        >>> round(solution.objective, 3), dp.policy_rule(solution).parameters
        (35.022, {'s': 6, 'S': 40})
    """
    costs = holding_cost, backorder_cost, fixed_cost, unit_cost
    return _with_backorders([demand], costs, lead_time, capacity, max_order, max_backlog, False)


@checked
def seasonal_inventory(
    demands: UnitsByPeriod,
    *,
    holding_cost: Amount,
    backorder_cost: Positive,
    fixed_cost: Amount = 0,
    unit_cost: Amount = 0,
    capacity: Count | None = None,
    max_order: Size | None = None,
    max_backlog: Count | None = None,
) -> MDP:
    """`periodic_review` with a demand for each period; solve with `FiniteHorizon(len(demands))`.

    Stock or backlog after the last period is worth nothing, unless the criterion has a
    `terminal_value`.

    Args:
        demands: the distribution of each period's demand.
        holding_cost: per unit left at the end of a period.
        backorder_cost: per unit of backlog at the end of a period.
        fixed_cost: per order.
        unit_cost: per unit ordered.
        capacity: the most stock after ordering; by default a truncation.
        max_order: the largest order; by default any.
        max_backlog: demand past it is charged once and then lost; by default a truncation.

    Returns:
        The model, with the metrics `on_hand`, `backorders`, `fill_rate` and `orders`.

    Raises:
        ModelError: an argument is not valid, or the model is too large or needs a `capacity`.

    Examples:
        With certain demands, order twice and hold 2 units for a period: 9 + 9 + 2.

        >>> import dpopt as dp
        >>> costs = {"holding_cost": 1, "backorder_cost": 99, "fixed_cost": 9}
        >>> mdp = dp.models.seasonal_inventory([4, 2, 7], **costs)
        >>> round(dp.solve(mdp, dp.FiniteHorizon(3)).objective, 4)
        20.0
    """
    costs = holding_cost, backorder_cost, fixed_cost, unit_cost
    return _with_backorders(demands, costs, 0, capacity, max_order, max_backlog, True)


def _with_backorders(
    demands: list[Distribution],
    costs: tuple[float, float, float, float],
    lead_time: int,
    capacity: int | None,
    max_order: int | None,
    max_backlog: int | None,
    seasonal: bool,
) -> MDP:
    holding, backorder, fixed, unit = costs
    peak = _envelope(demands)
    top = capacity
    if top is None:
        top = useful_stock(peak, lead_time, holding, backorder, fixed)
        top = min(roomy_stock(peak, lead_time, holding, backorder, fixed), top + MOST_SPARE)
    metrics: dict[str, Any] = {}
    if max_order is not None:
        metrics["at_max_order"] = lambda order: order == max_order

    def period(demand: Distribution, floor: int, top: int) -> MDP:
        def left(level: Any, covered: Any) -> Any:
            return np.maximum(level - covered, 0)

        def backlog(level: Any, covered: Any) -> Any:
            return np.maximum(covered - level, 0)

        mean = demand.mean or inf
        if max_backlog is None:  # the truncation is exact if the backlog is cleared at once
            metrics["at_max_backlog"] = lambda stock, level: (stock == floor) & (level < 0)
        mdp = MDP.from_equation(
            states={"stock": range(floor, top + 1)},
            actions={"order": range(min(max_order or top - floor, top - floor) + 1)},
            noise={
                "demand": demand,
                "earlier": demand.total(lead_time),
                "covered": demand.total(lead_time + 1),
            },
            post_decision={"level": lambda stock, order: stock + order},
            feasible=lambda level: level <= top,
            next_state=lambda level, demand: np.maximum(level - demand, floor),
            cost=[
                lambda order: fixed * (order > 0) + unit * order,
                lambda level, covered: (
                    holding * left(level, covered) + backorder * backlog(level, covered)
                ),
                # Demand that the truncation drops from the backlog must still be bought.
                lambda level, demand: unit * (max_backlog is None) * backlog(level - floor, demand),
            ],
            metrics={
                "on_hand": left,
                "backorders": backlog,
                "fill_rate": [
                    lambda level, earlier: left(level, earlier) / mean,
                    lambda level, covered: -left(level, covered) / mean,
                ],
                "orders": lambda order: order > 0,
                "past_max_backlog": lambda level, demand: level - demand < floor,
                "at_capacity": lambda level: level == top,
                **metrics,
            },
            start=0,
        )
        if capacity is None:
            mdp = by_default(mdp, PROVEN if max_order is None else WIDENED, capacity=top)
        return by_default(mdp, distorts=True, max_backlog=-floor) if max_backlog is None else mdp

    def build(floor: int, top: int) -> MDP:
        models = [period(demand, floor, top) for demand in demands]
        return MDP.by_period(models) if seasonal else models[0]

    if max_order is None and max_backlog is None:
        surge = min(int(peak.values[-1]), peak.quantile(0.999) + MOST_SPARE)
        return build(-_useful_backlog(peak, backorder, fixed, unit) - surge, top)
    if max_backlog is not None and (max_order is None or capacity is not None):
        return build(-max_backlog, top)
    if not seasonal and max_backlog is None and peak.mean >= (max_order or 0) < peak.values[-1]:
        raise ModelError(
            f"max_order={max_order} does not exceed the mean demand of {peak.mean:g}, so the "
            "backlog grows without end. Raise it, or give max_backlog."
        )

    def with_room(room: int) -> MDP:
        floor = -room if max_backlog is None else -max_backlog
        return build(floor, room if capacity is None else capacity)

    criterion = FiniteHorizon(len(demands)) if seasonal else None
    return widened(
        with_room, top // 4 + peak.quantile(0.999) + 1, criterion, "capacity= and max_backlog"
    )


def useful_stock(
    demand: Distribution, lead_time: int, holding: float, shortage: float, fixed: float
) -> int:
    """A stock, on hand and on order, past which it never pays to order.

    Without a fixed cost it is the newsvendor's level. With one: m units that n periods' demand is
    unlikely to reach cost at least n·m·holding/2 to keep, so if that exceeds the fixed cost they
    are better ordered n periods later.
    """
    if holding == 0:
        raise ModelError("With no holding cost, no stock is too much. Give a capacity.")
    critical = shortage / (shortage + holding)
    if fixed == 0:
        return int(demand.total(lead_time + 1).quantile(critical))
    best, periods = inf, 1
    while (reach := demand.total(lead_time + periods).quantile((1 + critical) / 2)) < best:
        best = min(best, reach + (spare := ceil(2 * fixed / (periods * holding))))
        if spare == 1 or reach > 40 * MOST_SPARE:  # no model that large could be built
            break
        periods *= 2
    return int(best)


def roomy_stock(
    demand: Distribution, lead_time: int, holding: float, shortage: float, fixed: float
) -> int:
    """More than the optimum needs: enough for a service level, or for a user's own rule."""
    strict = useful_stock(demand, lead_time, holding, max(shortage, STRICTEST * holding), fixed)
    useful = useful_stock(demand, lead_time, holding, shortage, fixed)
    return max(strict, 3 * useful // 2, useful + 1)


def _useful_backlog(demand: Distribution, backorder: float, fixed: float, unit: float) -> int:
    """A backlog that the optimal policy does not carry into a period's demand.

    If unit < backorder, clearing a backlog above fixed / (backorder - unit) pays within the period.
    Otherwise it pays within 2·unit/backorder periods, so the last periods of a horizon may order
    nothing, and their demand must fit. If the discount is so steep that ordering never pays, 8
    times as many periods reduce the weight of what follows to 1e-7.
    """
    at_once = fixed / (backorder - unit) if backorder > unit else inf
    if at_once <= max(2 * fixed / backorder, MOST_SPARE):
        return ceil(at_once)
    payback = 2 * unit / backorder
    periods = ceil(min(8 * payback, payback + 3 * MOST_SPARE / (demand.mean or 1)))
    return ceil(min(at_once, 2 * fixed / backorder + demand.total(periods).quantile(1 - 1e-12)))


def _envelope(demands: list[Distribution]) -> Distribution:
    """The least distribution that is stochastically no smaller than any of these."""
    if len(demands) == 1:
        return demands[0]
    values = np.unique(np.concatenate([demand.values for demand in demands]))
    tails = [np.append(d.probabilities[::-1].cumsum()[::-1], 0) for d in demands]
    tail = np.max(
        [t[d.values.searchsorted(values)] for t, d in zip(tails, demands, strict=True)], 0
    )
    return distribution(dict(zip(values, np.abs(np.diff(tail, append=0)), strict=True)))


@checked
def lot_sizing(
    demands: Amounts, *, setup_cost: AmountEach, holding_cost: AmountEach, unit_cost: AmountEach = 0
) -> MDP:
    """Wagner-Whitin lot sizing for known demands; solve with `Total()`.

    The state is a period, counted from 0, that opens with no stock. The action is the quantity
    made in it, which lasts for a whole number of periods. Each cost is one number, or a list by
    period.

    Args:
        demands: each period's demand.
        setup_cost: per period in which anything is made.
        holding_cost: per unit carried out of a period.
        unit_cost: per unit made.

    Returns:
        The model, with the metric `setups`.

    Raises:
        ModelError: an argument is not valid.

    Examples:
        Wagner and Whitin (1958).

        >>> import dpopt as dp
        >>> demands = [69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56]
        >>> setups = [85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114]
        >>> mdp = dp.models.lot_sizing(demands, setup_cost=setups, holding_cost=1)
        >>> round(dp.solve(mdp, dp.Total()).objective)
        864
    """
    setup = each(setup_cost, "setup_cost", demands, "demands")
    unit = each(unit_cost, "unit_cost", demands, "demands")
    carried = np.append(0, each(holding_cost, "holding_cost", demands, "demands").cumsum())

    def lots(period: int) -> dict[float, tuple[int, float]]:
        """For each quantity, the period when it has run out and its cost."""
        found, quantity, cost = {}, 0.0, setup[period]
        if demands[period] == 0:
            found[0.0] = period + 1, 0.0
        for last in period + np.flatnonzero(demands[period:]):
            quantity += demands[last]
            cost += demands[last] * (unit[period] + carried[last] - carried[period])
            found[quantity] = int(last) + 1, cost
        return {int(q) if q % 1 == 0 else float(q): lot for q, lot in found.items()}

    options = lru_cache(maxsize=1)(lots)
    return MDP.from_functions(
        start=0,
        actions=options,
        transitions=lambda period, quantity: {options(period)[quantity][0]: 1},
        cost=lambda period, quantity: options(period)[quantity][1],
        metrics={"setups": lambda period, quantity: quantity > 0},
        terminal=[len(demands)],
    )
