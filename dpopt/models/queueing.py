"""Control of a single queue, in continuous time. Arrivals are Poisson and services exponential.

Holding costs are per customer present, in service too, per unit of time. Each model starts empty.
An arrival that finds `capacity` customers is lost; with no capacity given, the queue is
truncated where that does not change the optimum.
"""

from math import ceil, log
from typing import Any

import numpy as np

from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import Amount, AmountEach, Amounts, Positive, Size, checked, each
from dpopt.models.truncation import PROVEN, by_default, truncated_queues

RARE = 1e-9  # the smallest blocking probability that the truncation leaves room for
LONGEST_SPARE = 2_000  # the most places added for that


@checked
def admission_control(
    arrival_rate: Positive,
    service_rate: Positive,
    reward: Amount,
    holding_cost: Amount,
    *,
    servers: Size = 1,
    capacity: Size | None = None,
) -> MDP:
    """Naor's queue: admit or reject the next arrival, who pays `reward` if admitted.

    The state is the number present. The metric `blocking` is the share of arrivals rejected.

    Args:
        arrival_rate: of the Poisson arrivals.
        service_rate: of each server.
        reward: per customer admitted.
        holding_cost: per customer present, per unit of time.
        servers: how many serve the queue.
        capacity: the most customers present; by default a truncation.

    Returns:
        The model, with the metrics `blocking`, `queue_length` and `throughput`.

    Raises:
        ModelError: an argument is not valid, or the model is too large or needs a `capacity`.

    Examples:
        By Naor's (1969) formula it is best to admit while fewer than 5 are present, for 253/63.

        >>> import dpopt as dp
        >>> mdp = dp.models.admission_control(1, 2, reward=5, holding_cost=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        4.0159
    """
    top = capacity
    if top is None:
        if holding_cost == 0:
            raise ModelError("With no holding cost, no queue is too long. Give a capacity.")
        # Naor: the optimal threshold is at most the selfish one, past which a customer's own wait
        # costs more than the reward. A limit on blocking may need more, so leave room for that too.
        selfish = ceil(reward * servers * service_rate / holding_cost)
        decay = abs(log(arrival_rate / (servers * service_rate)))
        top = max(selfish, servers + ceil(-log(RARE) / max(decay, -log(RARE) / LONGEST_SPARE)))
    mdp = MDP.from_events(
        states={"queue": range(top + 1)},
        actions=["admit", "reject"],
        feasible=lambda queue, action: (queue < top) | (action == "reject"),
        events={
            "arrival": {
                "rate": lambda action: arrival_rate * (action == "admit"),
                "change": {"queue": 1},
                "reward": reward,
            },
            "departure": {
                "rate": lambda queue: service_rate * np.minimum(queue, servers),
                "change": {"queue": -1},
            },
        },
        cost=lambda queue: holding_cost * queue,
        metrics={
            "blocking": lambda action: action == "reject",
            "queue_length": lambda queue: queue,
            "throughput": "departure",
            "at_capacity": lambda queue: queue == top,
        },
        start=0,
    )
    return by_default(mdp, PROVEN, capacity=top) if capacity is None else mdp


@checked
def service_rate_control(
    arrival_rate: Positive,
    service_rates: Amounts,
    service_costs: AmountEach,
    holding_cost: Amount,
    *,
    capacity: Size | None = None,
) -> MDP:
    """Choose one server's `rate` from a list; each has a cost per unit of time, busy or not.

    The state is the number present. Starts empty.

    Args:
        arrival_rate: of the Poisson arrivals.
        service_rates: the rates to choose from.
        service_costs: the cost of each rate, per unit of time.
        holding_cost: per customer present, per unit of time.
        capacity: the most customers present; by default a truncation.

    Returns:
        The model, with the metrics `queue_length` and `service_cost`.

    Raises:
        ModelError: an argument is not valid, or the model is too large or needs a `capacity`.

    Examples:
        An M/M/1 queue with load 1/3 holds 1/2 a customer, and its server costs 6 x 1/3.

        >>> import dpopt as dp
        >>> mdp = dp.models.service_rate_control(1, [0, 3], service_costs=[0, 6], holding_cost=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        2.5
    """
    costs = each(service_costs, "service_costs", service_rates, "service_rates")

    def build(top: int) -> MDP:
        return MDP.from_events(
            states={"queue": range(top + 1)},
            actions={"rate": service_rates},
            events={
                "arrival": {"rate": lambda queue: arrival_rate * (queue < top), "change": 1},
                "departure": {"rate": lambda queue, rate: rate * (queue > 0), "change": -1},
            },
            cost=lambda queue, rate: holding_cost * queue + look_up(rate, service_rates, costs),
            metrics={
                "queue_length": lambda queue: queue,
                "service_cost": lambda rate: look_up(rate, service_rates, costs),
                "at_capacity": lambda queue: queue == top,
            },
            start=0,
        )

    return truncated_queues(build, capacity, load(arrival_rate, max(service_rates)), holding_cost)


@checked
def slow_server(
    arrival_rate: Positive,
    fast_rate: Positive,
    slow_rate: Positive,
    *,
    holding_cost: Amount = 1,
    capacity: Size | None = None,
) -> MDP:
    """One queue with a fast and a slow server: when is the slow one worth using?

    `queue` counts the customers who wait or are at the fast server. While the slow server is idle,
    "use_slow" hands it one of them at once. A service is never interrupted.

    Args:
        arrival_rate: of the Poisson arrivals.
        fast_rate: the fast server's service rate.
        slow_rate: the slow server's.
        holding_cost: per customer present, per unit of time.
        capacity: the most that `queue` may hold; by default a truncation.

    Returns:
        The model, with the metrics `queue_length` and `slow_utilisation`.

    Raises:
        ModelError: an argument is not valid, or the model is too large or needs a `capacity`.

    Examples:
        Lin and Kumar (1984) show that a threshold is optimal; here it is 3.

        >>> import dpopt as dp
        >>> mdp = dp.models.slow_server(2, fast_rate=3, slow_rate=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        1.3155
    """

    def build(top: int) -> MDP:
        return MDP.from_events(
            states={"queue": range(top + 1), "slow_busy": range(2)},
            actions=["wait", "use_slow"],
            post_decision={
                "line": lambda queue, action: queue - (action == "use_slow"),
                "slow": lambda slow_busy, action: slow_busy + (action == "use_slow"),
            },
            feasible=lambda line, slow: (line >= 0) & (slow <= 1),
            events={
                "arrival": {
                    "rate": arrival_rate,
                    "next_state": lambda line, slow: (np.minimum(line + 1, top), slow),
                },
                "fast": {
                    "rate": lambda line: fast_rate * (line > 0),
                    "next_state": lambda line, slow: (line - 1, slow),
                },
                "slow": {
                    "rate": lambda slow: slow_rate * slow,
                    "next_state": lambda line: (line, 0),
                },
            },
            cost=lambda queue, slow_busy: holding_cost * (queue + slow_busy),
            metrics={
                "queue_length": lambda queue, slow_busy: queue + slow_busy,
                "slow_utilisation": lambda slow: slow,
                "at_capacity": lambda line: line == top,
            },
            start=(0, 0),
        )

    return truncated_queues(build, capacity, arrival_rate / (fast_rate + slow_rate), holding_cost)


def look_up(chosen: Any, options: Any, values: Any) -> Any:
    """The entry of `values` that goes with each chosen option."""
    order = np.argsort(options)
    return values[order][np.searchsorted(options, chosen, sorter=order)]


def load(arrival_rate: float, service_rate: float) -> float:
    return arrival_rate / service_rate if service_rate else np.inf
