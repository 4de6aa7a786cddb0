"""Selling a limited stock or capacity before a deadline. Solve with `FiniteHorizon`."""

from typing import Any

import numpy as np
from scipy.stats import poisson

from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import (
    AmountEach,
    Amounts,
    Count,
    Probabilities,
    SizeEach,
    checked,
    each,
)
from dpopt.models.queueing import look_up


@checked
def dynamic_pricing(stock: Count, prices: Amounts, mean_demands: Amounts) -> MDP:
    """Set a price in each period for a stock that cannot be replenished.

    Demand in a period is Poisson, with the mean that goes with the price. Starts with the whole
    stock. What is left at the end is worth nothing, unless the criterion has a `terminal_value`.

    Args:
        stock: the units to sell.
        prices: the prices to choose from.
        mean_demands: the mean demand per period at each price.

    Returns:
        The model, with the metric `sales`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        One unit and one period: the higher price earns 20 (1 - exp(-0.5)).

        >>> import dpopt as dp
        >>> mdp = dp.models.dynamic_pricing(1, prices=[10, 20], mean_demands=[1, 0.5])
        >>> round(dp.solve(mdp, dp.FiniteHorizon(1)).objective, 4)
        7.8694
    """
    means = each(mean_demands, "mean_demands", prices, "prices")
    return MDP.from_equation(
        states={"stock": range(stock + 1)},
        actions={"price": prices},
        noise={"demand": lambda price: poisson(look_up(price, prices, means))},
        next_state=lambda stock, demand: np.maximum(stock - demand, 0),
        reward=lambda stock, price, demand: price * np.minimum(stock, demand),
        metrics={"sales": lambda stock, demand: np.minimum(stock, demand)},
        start=stock,
    )


@checked
def job_acceptance(
    capacity: Count, probabilities: Probabilities, rewards: AmountEach, sizes: SizeEach = 1
) -> MDP:
    """Accept or reject requests for appointments, seats or machine time, as they come.

    In each period at most one request arrives. The state is the capacity that is `free` and the
    kind of `request` in hand, -1 for none. Starts with all of it free.

    Args:
        capacity: the units to allot.
        probabilities: the chance of each kind of request in a period.
        rewards: what a request pays if accepted; one for all kinds, or a list.
        sizes: the capacity that it takes for good; one for all kinds, or a list.

    Returns:
        The model, with the metrics `rejected` and `capacity_used`.

    Raises:
        ModelError: an argument is not valid, or the probabilities add to more than 1.

    Examples:
        One seat and two periods: take a first fare of 10, or else wait for 6 on average.

        >>> import dpopt as dp
        >>> mdp = dp.models.job_acceptance(1, [0.5, 0.5], rewards=[10, 2])
        >>> round(dp.solve(mdp, dp.FiniteHorizon(2)).objective, 4)
        8.0
    """
    if (total := probabilities.sum()) > 1 + 1e-9:
        raise ModelError(
            f"probabilities add to {total:g}, but at most one request comes per period."
        )
    pays = each(rewards, "rewards", probabilities, "probabilities")
    takes = each(sizes, "sizes", probabilities, "probabilities")
    arrivals = {-1: max(1 - total, 0), **dict(enumerate(probabilities))}

    def fits(request: Any, left: Any, action: Any) -> Any:
        return (action == "reject") | ((request >= 0) & (left >= 0))

    return MDP.from_equation(
        states={"free": range(capacity + 1), "request": range(-1, len(pays))},
        actions=["accept", "reject"],
        noise={"arrival": arrivals},
        post_decision={
            "left": lambda free, request, action: free - takes[request] * (action == "accept")
        },
        feasible=fits,
        next_state=lambda left, arrival: (left, arrival),
        reward=lambda request, action: pays[request] * (action == "accept"),
        metrics={
            "rejected": lambda request, action: (request >= 0) & (action == "reject"),
            "capacity_used": lambda free, left: free - left,
        },
        start={(capacity, kind): chance for kind, chance in arrivals.items()},
    )
