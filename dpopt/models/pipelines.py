"""Inventory whose state is a vector: lost sales with a lead time, and perishable stock."""

from math import ceil, inf
from typing import Any, Literal

import numpy as np

from dpopt.core.builders.noise import Distribution
from dpopt.core.builders.system import SystemEquation
from dpopt.core.builders.truncation import Caps
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.inventory import roomy_stock, useful_stock
from dpopt.models.parameters import Amount, Count, Delay, Span, Units, checked
from dpopt.models.truncation import EVERY_CRITERION, truncated

SMALL_GRID = 500_000  # states x actions up to which spare room costs too little to matter


@truncated
def lost_sales(
    demand: Units,
    *,
    holding_cost: Amount,
    shortage_cost: Amount,
    lead_time: Delay = 0,
    fixed_cost: Amount = 0,
    unit_cost: Amount = 0,
    capacity: Count | None = None,
    max_order: Count | None = None,
) -> Caps:
    """Periodic review with lost sales and a lead time.

    The state is the `stock` on hand after this period's delivery, and the orders in the
    `pipeline`, of which `pipeline_0` arrives next. Demand follows the order. Starts empty.

    Args:
        demand: the distribution of one period's demand.
        holding_cost: per unit left at the end of a period.
        shortage_cost: per unit of demand lost.
        lead_time: the periods that an order takes to arrive.
        fixed_cost: per order.
        unit_cost: per unit ordered.
        capacity: the most stock on hand and on order; by default a truncation.
        max_order: the largest order; by default a truncation.

    Returns:
        The model, with the metrics `on_hand`, `lost`, `fill_rate` and `orders`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Zipkin (2008).

        >>> import dpopt as dp
        >>> from scipy.stats import poisson
        >>> mdp = dp.models.lost_sales(poisson(5), holding_cost=1, shortage_cost=9, lead_time=2)
        >>> round(dp.solve(mdp, dp.Average()).objective, 2)
        6.09
    """
    costs = holding_cost, shortage_cost, fixed_cost

    def build(capacity: int, max_order: int | None) -> MDP:
        return MDP.from_equation(_system(demand, lead_time, *costs, unit_cost, capacity, max_order))

    top, largest = _useful_sizes(demand, lead_time, *costs, capacity)
    first = {"capacity": top, "max_order": largest} if largest < top else {"capacity": top}
    # A discount favours a large order, whose fixed cost is paid long before its holding cost.
    safe_for: tuple[str, ...] = ("Average",) if fixed_cost and lead_time else EVERY_CRITERION
    # With small orders, or no holding cost, it may pay to build up more stock.
    if capacity is None and (holding_cost == 0 or (max_order is not None and max_order < top)):
        safe_for = ()
    given, stepwise = {"capacity": capacity, "max_order": max_order}, holding_cost == 0 < fixed_cost
    return Caps(build, given, first, safe_for=safe_for, stepwise=stepwise)


def _useful_sizes(
    demand: Distribution,
    lead_time: int,
    holding: float,
    shortage: float,
    fixed: float,
    capacity: int | None,
) -> tuple[int, int]:
    """The most stock, and the largest order, that the optimum needs; more if that costs little."""

    def small(top: int) -> bool:
        return (top + 1) ** (max(lead_time, 1) + 1) <= SMALL_GRID

    costs = holding, shortage, fixed
    top = roomy_stock(demand, lead_time, *costs) if capacity is None else capacity
    if holding == 0:
        return top, top
    if capacity is None and not small(top):
        top = useful_stock(demand, lead_time, *costs)
    if fixed or small(top):
        return top, top
    return top, min(top, useful_stock(demand, 0, *costs))  # Morton: no optimal order is larger


@checked
def lost_sales_system(
    demand: Units,
    *,
    holding_cost: Amount,
    shortage_cost: Amount,
    lead_time: Delay = 0,
    fixed_cost: Amount = 0,
    unit_cost: Amount = 0,
    capacity: Count | None = None,
    max_order: Count | None = None,
) -> SystemEquation:
    """`lost_sales` as a `SystemEquation`, which can be simulated at any lead time.

    Args:
        demand: the distribution of one period's demand.
        holding_cost: per unit left at the end of a period.
        shortage_cost: per unit of demand lost.
        lead_time: the periods that an order takes to arrive.
        fixed_cost: per order.
        unit_cost: per unit ordered.
        capacity: the most stock on hand and on order; by default a truncation.
        max_order: the largest order; by default a truncation.

    Returns:
        The system, whose states are not enumerated.

    Raises:
        ModelError: an argument is not valid, or there is neither a holding cost nor a `capacity`.

    Examples:
        An empty shop loses all 5 units of its expected demand, at 9 each.

        >>> import dpopt as dp
        >>> from scipy.stats import poisson
        >>> import numpy as np
        >>> costs = {"holding_cost": 1, "shortage_cost": 9}
        >>> system = dp.models.lost_sales_system(poisson(5), lead_time=10, **costs)
        >>> system.expected_amounts(system.start_states(1), np.array([0])).round(6).tolist()
        [45.0]
    """
    if capacity is None and holding_cost == 0:
        raise ModelError("With no holding cost, no stock is too much. Give a capacity.")
    costs = holding_cost, shortage_cost, fixed_cost
    top, largest = _useful_sizes(demand, lead_time, *costs, capacity)
    if max_order is None and largest < top:
        max_order = largest
    return _system(demand, lead_time, *costs, unit_cost, top, max_order)


def _system(
    demand: Distribution,
    lead_time: int,
    holding_cost: float,
    shortage_cost: float,
    fixed_cost: float,
    unit_cost: float,
    top: int,
    max_order: int | None,
) -> SystemEquation:
    largest, mean = top if max_order is None else min(max_order, top), demand.mean or inf
    at_caps: dict[str, Any] = {"at_capacity": lambda position: position == top}
    if max_order is not None:
        at_caps["at_max_order"] = lambda order: order == max_order

    def left(shelf: Any, demand: Any) -> Any:
        return np.maximum(shelf - demand, 0)

    def lost(shelf: Any, demand: Any) -> Any:
        return np.maximum(demand - shelf, 0)

    def delivered(shelf: Any, pipeline: Any, order: Any, demand: Any) -> Any:
        due = (*pipeline, order)
        return left(shelf, demand) + due[0], due[1:]

    return SystemEquation(
        states={"stock": range(top + 1), "pipeline": [range(largest + 1)] * (lead_time - 1)},
        where=lambda stock, pipeline: stock + sum(pipeline) <= top,
        actions={"order": range(largest + 1)},
        noise={"demand": demand.lumped(top)},
        post_decision={
            "shelf": (lambda stock: stock) if lead_time else (lambda stock, order: stock + order),
            "position": lambda stock, pipeline, order: stock + sum(pipeline) + order,
        },
        feasible=lambda position: position <= top,
        next_state=delivered if lead_time else left,
        cost=[
            lambda order: fixed_cost * (order > 0) + unit_cost * order,
            lambda shelf, demand: (
                holding_cost * left(shelf, demand) + shortage_cost * lost(shelf, demand)
            ),
        ],
        metrics={
            "on_hand": left,
            "lost": lost,
            "fill_rate": lambda shelf, demand: np.minimum(shelf, demand) / mean + (mean == inf),
            "orders": lambda order: order > 0,
            **at_caps,
        },
        start=(0,) * max(lead_time, 1),
    )


@truncated
def perishable_inventory(
    demand: Units,
    *,
    shelf_life: Span,
    holding_cost: Amount,
    shortage_cost: Amount,
    waste_cost: Amount,
    unit_cost: Amount = 0,
    lead_time: Span = 1,
    issue: Literal["fifo", "lifo"] = "fifo",
    max_order: Count | None = None,
) -> Caps:
    """Perishable stock with lost sales, sold oldest first (FIFO) or newest first (LIFO).

    The state is the stock by `age`, from `age_0` (fresh), and the orders in the `pipeline`, of
    which `pipeline_0` arrives next. Order; demand follows; what is left of the oldest age is
    wasted, and the rest pays the holding cost and ages. An order can be sold `lead_time` periods
    later. Starts empty.

    Args:
        demand: the distribution of one period's demand.
        shelf_life: the periods in which a unit can be sold.
        holding_cost: per unit kept for the next period.
        shortage_cost: per unit of demand lost.
        waste_cost: per unit that expires.
        unit_cost: per unit ordered.
        lead_time: the periods that an order takes to arrive, at least 1.
        issue: "fifo" or "lifo".
        max_order: the largest order; by default a truncation.

    Returns:
        The model, with the metrics `waste` and `fill_rate`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        With a life of one period it is a newsvendor, who orders 2 and wastes both half the time.

        >>> import dpopt as dp
        >>> costs = {"holding_cost": 1, "shortage_cost": 5, "waste_cost": 1}
        >>> mdp = dp.models.perishable_inventory({0: 0.5, 2: 0.5}, shelf_life=1, **costs)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        1.0
    """
    mean = demand.mean or inf

    def unsold(age: Any, demand: Any) -> list[Any]:
        left = list(age)
        for k in range(shelf_life) if issue == "lifo" else reversed(range(shelf_life)):
            left[k], demand = np.maximum(age[k] - demand, 0), np.maximum(demand - age[k], 0)
        return left

    def next_state(age: Any, pipeline: Any, order: Any, demand: Any) -> Any:
        due = (*pipeline, order)
        return due[0], unsold(age, demand)[:-1], due[1:]

    def cost(age: Any, demand: Any) -> Any:
        *kept, wasted = unsold(age, demand)
        lost = np.maximum(demand - sum(age), 0)
        return holding_cost * sum(kept) + waste_cost * wasted + shortage_cost * lost

    def build(max_order: int) -> MDP:
        units = range(max_order + 1)
        return MDP.from_equation(
            states={"age": [units] * shelf_life, "pipeline": [units] * (lead_time - 1)},
            actions={"order": units},
            noise={"demand": demand.lumped(shelf_life * max_order)},
            next_state=next_state,
            cost=[cost, lambda order: unit_cost * order],
            metrics={
                "waste": lambda age, demand: unsold(age, demand)[-1],
                "fill_rate": lambda age, demand: (
                    np.minimum(sum(age), demand) / mean + (mean == inf)
                ),
                "at_max_order": lambda order: order == max_order,
            },
            start=(0,) * (shelf_life + lead_time - 1),
        )

    usual = demand.quantile(0.9) + 1
    return Caps(build, {"max_order": max_order}, {"max_order": usual + ceil(usual / 3)})
