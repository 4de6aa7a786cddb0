"""Control of a single queue, in continuous time. Arrivals are Poisson and services exponential.

Holding costs are per customer present, in service too, per unit of time. Each model starts empty.
An arrival that finds `capacity` customers is lost; with no capacity given, the queue is
truncated where that does not change the answer.
"""

from math import ceil, inf, log
from typing import Any

import numpy as np

from dpopt.core.builders.truncation import Caps
from dpopt.core.mdp import MDP
from dpopt.models.parameters import Amount, AmountEach, Amounts, Positive, Size, each
from dpopt.models.truncation import queue_caps, truncated

RARE = 1e-9  # the smallest blocking probability that the truncation leaves room for
LONGEST_SPARE = 2_000  # the most places added for that
LONGEST_PROVEN = 20_000  # past it, widening a shorter queue is quicker than building the proven one


@truncated
def admission_control(
    arrival_rate: Positive,
    service_rate: Positive,
    reward: Amount,
    holding_cost: Amount,
    *,
    servers: Size = 1,
    capacity: Size | None = None,
) -> Caps:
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
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        By Naor's (1969) formula it is best to admit while fewer than 5 are present, for 253/63.

        >>> import dpopt as dp
        >>> mdp = dp.models.admission_control(1, 2, reward=5, holding_cost=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        4.0159
    """
    free = capacity is None and holding_cost == 0  # then a truncation must turn no one away

    def build(capacity: int) -> MDP:
        return MDP.from_events(
            states={"queue": range(capacity + 1)},
            actions=["admit", "reject"],
            feasible=lambda queue, action: (queue < capacity) | (action == "reject") | free,
            events={
                "arrival": {
                    "rate": lambda action: arrival_rate * (action == "admit"),
                    "next_state": lambda queue: np.minimum(queue + 1, capacity),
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
                "at_capacity": lambda queue: queue == capacity,
            },
            start=0,
        )

    # A limit on blocking may need a long queue, so leave room for that.
    decay = abs(log(arrival_rate / (servers * service_rate)))
    top = servers + ceil(-log(RARE) / max(decay, -log(RARE) / LONGEST_SPARE))
    # Naor: the optimal threshold is at most the selfish one, past which a customer's own wait
    # costs more than the reward. Under a discount no wait need cost that much.
    selfish = reward * servers * service_rate / holding_cost if holding_cost else inf
    safe_for = ("Average",) if selfish <= LONGEST_PROVEN else ()
    top = max(top, ceil(selfish)) if safe_for else top
    return Caps(build, {"capacity": capacity}, {"capacity": top}, ("capacity",) * free, safe_for)


@truncated
def service_rate_control(
    arrival_rate: Positive,
    service_rates: Amounts,
    service_costs: AmountEach,
    holding_cost: Amount,
    *,
    capacity: Size | None = None,
) -> Caps:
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
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        An M/M/1 queue with load 1/3 holds 1/2 a customer, and its server costs 6 x 1/3.

        >>> import dpopt as dp
        >>> mdp = dp.models.service_rate_control(1, [0, 3], service_costs=[0, 6], holding_cost=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        2.5
    """
    costs = each(service_costs, "service_costs", service_rates, "service_rates")

    def build(capacity: int) -> MDP:
        return MDP.from_events(
            states={"queue": range(capacity + 1)},
            actions={"rate": service_rates},
            events={
                "arrival": {"rate": lambda queue: arrival_rate * (queue < capacity), "change": 1},
                "departure": {"rate": lambda queue, rate: rate * (queue > 0), "change": -1},
            },
            cost=lambda queue, rate: holding_cost * queue + look_up(rate, service_rates, costs),
            metrics={
                "queue_length": lambda queue: queue,
                "service_cost": lambda rate: look_up(rate, service_rates, costs),
                "at_capacity": lambda queue: queue == capacity,
            },
            start=0,
        )

    return queue_caps(build, capacity, load(arrival_rate, max(service_rates)), holding_cost)


@truncated
def slow_server(
    arrival_rate: Positive,
    fast_rate: Positive,
    slow_rate: Positive,
    *,
    holding_cost: Amount = 1,
    capacity: Size | None = None,
) -> Caps:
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
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Lin and Kumar (1984) show that a threshold is optimal; here it is 3.

        >>> import dpopt as dp
        >>> mdp = dp.models.slow_server(2, fast_rate=3, slow_rate=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        1.3155
    """

    def build(capacity: int) -> MDP:
        return MDP.from_events(
            states={"queue": range(capacity + 1), "slow_busy": range(2)},
            actions=["wait", "use_slow"],
            post_decision={
                "line": lambda queue, action: queue - (action == "use_slow"),
                "slow": lambda slow_busy, action: slow_busy + (action == "use_slow"),
            },
            feasible=lambda line, slow: (line >= 0) & (slow <= 1),
            events={
                "arrival": {
                    "rate": arrival_rate,
                    "next_state": lambda line, slow: (np.minimum(line + 1, capacity), slow),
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
                "at_capacity": lambda line: line == capacity,
            },
            start=(0, 0),
        )

    return queue_caps(build, capacity, arrival_rate / (fast_rate + slow_rate), holding_cost)


def look_up(chosen: Any, options: Any, values: Any) -> Any:
    """The entry of `values` that goes with each chosen option."""
    order = np.argsort(options)
    return values[order][np.searchsorted(options, chosen, sorter=order)]


def load(arrival_rate: float, service_rate: float) -> float:
    return arrival_rate / service_rate if service_rate else np.inf
