"""Periodic review with backorders, and lot sizing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import cycle
from math import ceil, inf
from numbers import Real
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.builders.noise import Distribution, convolved, distribution
from dpopt.core.builders.truncation import Caps
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import TooLargeError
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
from dpopt.models.reordering import dense, pairs_of, rules_by_period, stationary_rule
from dpopt.models.truncation import EVERY_CRITERION, truncated

STRICTEST = 1e6  # a ratio of shortage to holding cost that covers any practical service level
MOST_SPARE = 500  # units of room beyond what the optimum needs
MOST_PAIRS = 75_000_000
MOST_LISTED = 10_000_000  # pairs; a larger model lists only those that a question needs
MOST_LEVELS = 500_000  # of stock, in such a model
MOST_OUTCOMES = 20_000_000  # levels x demands, above which such a model keeps only the means


@truncated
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
) -> Caps:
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
        ModelError: an argument is not valid, or the model is too large.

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


@truncated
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
) -> Caps:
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
        ModelError: an argument is not valid, or the model is too large.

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
) -> Caps:
    holding, backorder, fixed, unit = costs
    # Demand that a truncation drops from the backlog must still be bought.
    usual = (unit if max_backlog is None else 0.0,) * len(demands)
    metrics = {} if max_order is None else {"at_max_order": lambda order: order == max_order}

    def left(rest: Any) -> Any:
        return np.maximum(rest, 0)

    def backlog(rest: Any) -> Any:
        return np.maximum(-rest, 0)

    def stock_cost(rest: Any) -> Any:
        return holding * left(rest) + backorder * backlog(rest)

    def period(demand: Distribution, charge: float, floor: int, top: int, pairs: Any) -> MDP:
        # With a lead time, `level` must cover the demand until its order has arrived.
        noise = {"demand": demand, "earlier": demand.total(lead_time)}
        noise["covered"], arrival = (
            demand.total(lead_time + 1),
            "covered" if lead_time else "demand",
        )
        averaged = pairs is not None and (top - floor) * len(demand.values) > MOST_OUTCOMES

        def after(name: str, amount: Callable[[Any], Any]) -> Callable[..., Any]:
            """A formula for an amount of what is left, or owed, after that noise."""
            if averaged:
                means = _means(amount, noise[name], floor, top)
                return lambda level: means[level - floor]
            return {
                "demand": lambda level, demand: amount(level - demand),
                "earlier": lambda level, earlier: amount(level - earlier),
                "covered": lambda level, covered: amount(level - covered),
            }[name]

        mean = demand.mean or inf
        mdp = MDP.from_equation(
            states={"stock": range(floor, top + 1)},
            actions={"order": range(min(max_order or top - floor, top - floor) + 1)},
            noise=noise,
            post_decision={"level": lambda stock, order: stock + order},
            feasible=lambda level: level <= top,
            next_state=lambda level, demand: np.maximum(level - demand, floor),
            cost=[
                lambda order: fixed * (order > 0) + unit * order,
                after(arrival, stock_cost),
                after("demand", lambda rest: charge * backlog(rest - floor)),
            ],
            metrics={
                "on_hand": after(arrival, left),
                "backorders": after(arrival, backlog),
                "fill_rate": [
                    after("earlier", lambda rest: left(rest) / mean),
                    after(arrival, lambda rest: -left(rest) / mean),
                    mean == inf,  # with no demand, none goes unfilled
                ],
                "orders": lambda order: order > 0,
                "past_max_backlog": after("demand", lambda rest: rest < floor),
                "at_capacity": lambda level: level == top,
                **metrics,
            },
            start=0,
            pairs=pairs,
        )
        # With a lead time, `covered` overlaps later periods' demands, but is drawn apart from them.
        return replace(mdp, outcomes=None) if lead_time or averaged else mdp

    def shortlist(criterion: Criterion, max_backlog: int, capacity: int | None = capacity) -> Any:
        """Of the levels from which no demand passes `max_backlog`."""
        assert capacity is not None
        (demand,), discount = demands, criterion.period_discount
        lowest, chances = int(demand.values[-1]) - max_backlog, dense(demand)
        cost, rules = _means(stock_cost, demand.total(lead_time + 1), lowest, capacity), []
        if criterion.horizon and isinstance(criterion.terminal_value, Real):
            rules = list(rules_by_period(cost, chances, fixed, unit, discount, criterion.horizon))
        elif criterion.has_gain or criterion.discounts_for_ever:
            cost += (1 - discount) * unit * np.arange(len(cost))
            rules = [stationary_rule(cost, chances, fixed, discount)]
        if not rules or None in rules:
            return None
        return pairs_of([r for r in rules if r], capacity + max_backlog + 1, len(chances) - 1)

    def build(
        capacity: int, max_backlog: int, charges: tuple[float, ...] = usual, pairs: Any = None
    ) -> MDP:
        levels = capacity + max_backlog + 1
        count = len(demands) * levels * min(levels // 2, max_order or levels)
        if seasonal and count > MOST_PAIRS:  # the builder sees only one period at a time
            raise TooLargeError(
                f"The periods would have about {count:,} state-action pairs in all, above the "
                f"limit of {MOST_PAIRS:,}. Give a smaller capacity, max_backlog or max_order, or "
                "count demand in larger units."
            )
        built = cache(partial(period, floor=-max_backlog, top=capacity, pairs=pairs))
        models = list(map(built, cycle(demands), charges))
        return MDP.by_period(models) if seasonal or len(models) > 1 else models[0]

    def suited(criterion: Criterion) -> dict[str, Any]:
        return {"charges": _backlog_charges(criterion, backorder, unit, -floor)}

    peak, top = _envelope(demands), capacity
    if top is None:
        top = roomy_stock(peak, lead_time, holding, backorder, fixed)
    # A backlog above `worth_clearing` costs more in one period than an order that clears it. So
    # the optimum never goes below that by more than one period's demand.
    surge = min(largest := int(peak.values[-1]), peak.quantile(0.999) + MOST_SPARE)
    worth_clearing = fixed / (backorder - unit) if backorder > unit else inf
    cleared = worth_clearing <= max(2 * fixed / backorder, MOST_SPARE)
    spare = ceil(worth_clearing if cleared else fixed / backorder) + 1
    bounded = not seasonal and max_backlog is max_order is None and holding > 0 < largest
    levels = top + largest + spare
    if short := bounded and (top + surge + spare) ** 2 / 2 > MOST_LISTED and levels <= MOST_LEVELS:
        surge = largest
    floor = surge + spare

    # In the long run every unit is bought, so the usual charge is exact. Else it must not arise.
    exact = max_backlog is not None or (cleared and (unit == 0 or surge == largest))
    safe_for: tuple[str, ...] = EVERY_CRITERION if exact else ("Average",)
    if max_order is not None or (capacity is None and holding == 0):
        safe_for = ()
    overload = ""
    if max_backlog is None and max_order is not None and peak.mean >= max_order < largest:
        overload = f"max_order={max_order} does not exceed the mean demand of {peak.mean:g}"
    given = {"capacity": capacity, "max_backlog": max_backlog}
    first = {"capacity": top, "max_backlog": floor}
    # A rare demand may be too large for any truncation to hold, so the charge must be right.
    rare = max_backlog is None and max_order is None and surge < largest
    return Caps(
        build,
        given,
        first,
        distorting=("max_backlog",),
        safe_for=safe_for,
        overload=overload,
        stepwise=holding == 0 < fixed,  # each order saved is a step
        charges=usual[0] > 0,
        suited=suited if rare else None,
        shortlist=shortlist if short else None,
    )


def _means(amount: Callable[[Any], Any], demand: Distribution, low: int, high: int) -> Floats:
    """The mean of an amount of what is left after the demand, from each level in a range."""
    rests = np.arange(low - demand.values[-1], high + 1)
    return convolved(amount(rests), dense(demand))[demand.values[-1] : len(rests)]


def _backlog_charges(
    criterion: Criterion, backorder: float, unit: float, deep: int
) -> tuple[float, ...]:
    """By period, what one more unit of a `deep` backlog costs from the next period on.

    Each period it is either bought, or left to wait.
    """
    discount, last = criterion.period_discount, criterion.terminal_value
    if not criterion.horizon:
        return (discount * min(unit, backorder / (1 - discount)) if discount < 1 else unit,)
    charges = [discount * float(last(deep - 1) - last(deep) if callable(last) else 0)]
    while len(charges) < criterion.horizon:
        charges.append(discount * min(unit, backorder + charges[-1]))
    return tuple(reversed(charges))


def useful_stock(
    demand: Distribution, lead_time: int, holding: float, shortage: float, fixed: float
) -> int:
    """A stock, on hand and on order, past which it never pays to order.

    Without a fixed cost it is the newsvendor's level. With one: m units that n periods' demand is
    unlikely to reach cost at least n·m·holding/2 to keep, so if that exceeds the fixed cost they
    are better ordered n periods later.
    """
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
    """More than the optimum needs: enough for a service level, or for a user's own rule.

    With no holding cost no stock is too much, and this is only enough for an order to pay.
    """
    if holding == 0:
        lot = 8 * fixed / shortage if shortage else 0
        return int(demand.total(lead_time + 1).quantile(1 - 1 / STRICTEST)) + ceil(lot) + 1
    strict = useful_stock(demand, lead_time, holding, max(shortage, STRICTEST * holding), fixed)
    useful = useful_stock(demand, lead_time, holding, shortage, fixed)
    return min(max(strict, 3 * useful // 2, useful + 1), useful + MOST_SPARE)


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
