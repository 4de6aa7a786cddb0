"""Control of several queues, with the conventions of `queueing`.

The state counts the customers present at `queue_0`, `queue_1`, ..., and `capacity` caps each.
A server may switch at any moment.
"""

from typing import Any

import numpy as np

from dpopt.core.builders.decisions import MAX_TRANSITIONS, check_size
from dpopt.core.builders.truncation import Caps
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import AmountEach, AmountRows, Positive, Positives, Size, each
from dpopt.models.queueing import load, look_up
from dpopt.models.truncation import queue_caps, truncated


def _network(
    holding: Any, capacity: int, given: bool, moves: list[Any], cost: Any = 0, **decisions: Any
) -> MDP:
    """Each move is (origin, destination, rate), with None for the outside.

    It happens only while its origin has a customer and its destination has room. But unless the
    capacity was `given`, a queue with no holding cost always has room, and just stops counting.
    """
    # Refuse before the states are listed. Away from the ends, a move has a rate under some action.
    least = max(capacity - 2, 0) ** len(holding) * len(moves)
    check_size(least, "at least {} transitions", MAX_TRANSITIONS // 10, "max_transitions")

    def event(origin: int | None, destination: int | None, rate: Any) -> dict[str, Any]:
        blocks = destination is not None and (given or holding[destination] > 0)

        def possible(queue: Any) -> Any:
            waiting = True if origin is None else queue[origin] > 0
            return waiting & (queue[destination] < capacity if blocks else True)

        def moved(queue: Any) -> Any:
            lengths = (n + (k == destination) - (k == origin) for k, n in enumerate(queue))
            return tuple(np.minimum(length, capacity) for length in lengths)

        return {"rate": rate, "when": possible, "next_state": moved}

    return MDP.from_events(
        states={"queue": [range(capacity + 1)] * len(holding)},
        events={f"{move[0]} to {move[1]}": event(*move) for move in moves},
        cost=[lambda queue: sum(h * n for h, n in zip(holding, queue, strict=True)), cost],
        metrics={
            "queue_length": lambda queue: sum(queue),
            **{f"queue_{k}": lambda queue, k=k: queue[k] for k in range(len(holding))},
            "at_capacity": lambda queue: np.max(queue, axis=0) == capacity,
        },
        start=(0,) * len(holding),
        **decisions,
    )


def _at(queue: Any, chosen: Any) -> Any:
    """The length of the chosen queue."""
    return sum(length * (chosen == k) for k, length in enumerate(queue))


@truncated
def parallel_queues(
    arrival_rate: Positive,
    service_rates: Positives,
    holding_costs: AmountEach = 1,
    *,
    capacity: Size | None = None,
) -> Caps:
    """Route each arrival to one of several servers, each with its own queue.

    The action is the queue that the next arrival joins. It is lost only if all are full.

    Args:
        arrival_rate: of the Poisson arrivals.
        service_rates: each server's rate.
        holding_costs: per customer present, per unit of time; one for all queues, or a list.
        capacity: the most customers at each queue; by default a truncation.

    Returns:
        The model, with the metrics `queue_length`, `queue_0`, `queue_1`, ...

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        With no room to wait this is an M/M/2/2 queue, which holds 0, 1 or 2 with probabilities
        0.4, 0.4 and 0.2.

        >>> import dpopt as dp
        >>> mdp = dp.models.parallel_queues(1, [1, 1], capacity=1)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.8
    """
    holding = each(holding_costs, "holding_costs", service_rates, "service_rates")
    queues = range(len(holding))
    moves: list[Any] = [(None, k, lambda join, k=k: arrival_rate * (join == k)) for k in queues]
    moves += [(k, None, service_rates[k]) for k in queues]

    given = capacity is not None

    def build(capacity: int) -> MDP:
        def has_room(queue: Any, join: Any) -> Any:
            free = (holding[join] == 0) & (not given)
            return (
                (_at(queue, join) < capacity)
                | free
                | ((sum(queue) == capacity * len(queue)) & (join == 0))
            )

        return _network(
            holding, capacity, given, moves, actions={"join": queues}, feasible=has_room
        )

    return queue_caps(
        build, capacity, arrival_rate / sum(service_rates), min(holding), len(holding)
    )


@truncated
def priority_queue(
    arrival_rates: Positives,
    service_rates: Positives,
    holding_costs: AmountEach = 1,
    *,
    capacity: Size | None = None,
) -> Caps:
    """One server and several classes of customer: which to serve? The c-mu rule is optimal.

    The action is the class in service. The server does not idle while anyone waits.

    Args:
        arrival_rates: each class's Poisson rate.
        service_rates: each class's service rate.
        holding_costs: per customer present, per unit of time; one for all queues, or a list.
        capacity: the most customers at each queue; by default a truncation.

    Returns:
        The model, with the metrics `queue_length`, `queue_0`, `queue_1`, ...

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Class 0 has the larger c-mu, 1 x 2 against 2 x 0.6.

        >>> import dpopt as dp
        >>> mdp = dp.models.priority_queue([0.3, 0.2], [2, 0.6], holding_costs=[1, 2])
        >>> solution = dp.solve(mdp, dp.Average())
        >>> dp.policy_rule(solution).parameters, round(solution.objective, 4)
        ({'order': [0, 1]}, 1.5351)
    """
    service = each(service_rates, "service_rates", arrival_rates, "arrival_rates")
    holding = each(holding_costs, "holding_costs", arrival_rates, "arrival_rates")
    classes = range(len(holding))
    moves: list[Any] = [(None, k, arrival_rates[k]) for k in classes]
    moves += [(k, None, lambda serve, k=k: service[k] * (serve == k)) for k in classes]

    def busy(queue: Any, serve: Any) -> Any:
        return (_at(queue, serve) > 0) | ((sum(queue) == 0) & (serve == 0))

    given = capacity is not None

    def build(capacity: int) -> MDP:
        def loss(queue: Any) -> Any:
            """At the truncation, charge a lost arrival the delay that it would have caused."""
            work = sum(arrival_rates[k] / service[k] * (queue[k] == capacity) for k in classes)
            return work / (1 - busiest) * sum(holding[k] * queue[k] for k in classes)

        cost = 0 if given or busiest >= 1 else loss
        return _network(
            holding, capacity, given, moves, cost, actions={"serve": classes}, feasible=busy
        )

    busiest = sum(arrival_rates / service)
    return queue_caps(build, capacity, busiest, min(holding), len(holding))


@truncated
def tandem_queues(
    arrival_rate: Positive,
    service_rates: AmountRows,
    service_costs: AmountRows | None = None,
    holding_costs: AmountEach = 1,
    *,
    capacity: Size | None = None,
) -> Caps:
    """Stations in series, each of which chooses its rate from its own list.

    The action has a rate for each station; each rate has a cost per unit of time, busy or not. A
    station stops while the next is full.

    Args:
        arrival_rate: of the Poisson arrivals to the first station.
        service_rates: for each station, the rates to choose from.
        service_costs: the cost of each of those rates; by default 0.
        holding_costs: per customer present, per unit of time; one for all queues, or a list.
        capacity: the most customers at each queue; by default a truncation.

    Returns:
        The model, with the metrics `queue_length`, `queue_0`, `queue_1`, ...

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        With no choice these are two M/M/1 queues, which hold 1/2 + 1/3.

        >>> import dpopt as dp
        >>> mdp = dp.models.tandem_queues(1, [[3], [4]])
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.8333
    """
    holding = each(holding_costs, "holding_costs", service_rates, "service_rates")
    costs = service_costs or [np.zeros(len(rates)) for rates in service_rates]
    if list(map(len, costs)) != list(map(len, service_rates)):
        raise ModelError("service_costs needs an entry for each entry of service_rates.")
    onward = [*range(1, len(holding)), None]
    moves: list[Any] = [(None, 0, arrival_rate)]
    moves += [(k, after, lambda rate, k=k: rate[k]) for k, after in enumerate(onward)]

    def effort(rate: Any) -> Any:
        return sum(map(look_up, rate, service_rates, costs))

    given = capacity is not None

    def build(capacity: int) -> MDP:
        actions = {"rate": [rates.tolist() for rates in service_rates]}
        return _network(holding, capacity, given, moves, effort, actions=actions)

    bottleneck = min(map(max, service_rates))
    return queue_caps(build, capacity, load(arrival_rate, bottleneck), min(holding), len(holding))


@truncated
def criss_cross(
    arrival_rates: Positives,
    service_rates: Positives,
    holding_costs: AmountEach = 1,
    *,
    capacity: Size | None = None,
) -> Caps:
    """The criss-cross network: server A has queues 0 and 2, and queue 0 feeds server B's queue 1.

    Server A chooses "serve_0", "serve_2" or "idle".

    Args:
        arrival_rates: the Poisson rates into queues 0 and 2.
        service_rates: the rate at each of the three queues.
        holding_costs: per customer present, per unit of time; one for all queues, or a list.
        capacity: the most customers at each queue; by default a truncation.

    Returns:
        The model, with the metrics `queue_length`, `queue_0`, `queue_1`, ...

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        The case IL of Dai and Gluzman (2022).

        >>> import dpopt as dp
        >>> mdp = dp.models.criss_cross([0.3, 0.3], [2, 1.5, 2])
        >>> round(dp.solve(mdp, dp.Average()).objective, 3)
        0.671
    """
    first, last = each(arrival_rates, "arrival_rates", range(2), "the list of entrances")
    service = each(service_rates, "service_rates", range(3), "the list of queues")
    holding = each(holding_costs, "holding_costs", range(3), "the list of queues")
    moves = [
        (None, 0, first),
        (None, 2, last),
        (0, 1, lambda action: service[0] * (action == "serve_0")),
        (1, None, service[1]),
        (2, None, lambda action: service[2] * (action == "serve_2")),
    ]

    def has_work(queue: Any, action: Any) -> Any:
        return np.where(action == "serve_0", queue[0], queue[2]) + (action == "idle") > 0

    given = capacity is not None

    def build(capacity: int) -> MDP:
        actions = ["serve_0", "serve_2", "idle"]
        return _network(holding, capacity, given, moves, actions=actions, feasible=has_work)

    busiest = max(first / service[0] + last / service[2], first / service[1])
    return queue_caps(build, capacity, busiest, min(holding), len(holding))


@truncated
def n_network(
    arrival_rates: Positives,
    service_rates: Positives,
    help_rate: Positive,
    holding_costs: AmountEach = 1,
    *,
    capacity: Size | None = None,
) -> Caps:
    """Two queues with a server each, where server 1 may "help" queue 0 or serve its "own".

    It can help only while queue 0 has a second customer.

    Args:
        arrival_rates: the Poisson rate into each queue.
        service_rates: each server's rate at its own queue.
        help_rate: server 1's rate at queue 0.
        holding_costs: per customer present, per unit of time; one for all queues, or a list.
        capacity: the most customers at each queue; by default a truncation.

    Returns:
        The model, with the metrics `queue_length`, `queue_0`, `queue_1`, ...

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        If only queue 0 costs anything it gets both servers. It is then an M/M/2/2 queue, which
        holds 0, 1 or 2 with probabilities 0.4, 0.4 and 0.2.

        >>> import dpopt as dp
        >>> mdp = dp.models.n_network([1, 1], [1, 1], 1, holding_costs=[1, 0], capacity=2)
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.8
    """
    arrival = each(arrival_rates, "arrival_rates", range(2), "the list of queues")
    service = each(service_rates, "service_rates", range(2), "the list of queues")
    holding = each(holding_costs, "holding_costs", range(2), "the list of queues")
    moves = [
        (None, 0, arrival[0]),
        (None, 1, arrival[1]),
        (0, None, lambda action: service[0] + help_rate * (action == "help")),
        (1, None, lambda action: service[1] * (action == "own")),
    ]

    def possible(queue: Any, action: Any) -> Any:
        return (action == "own") | (queue[0] > 1)

    given = capacity is not None

    def build(capacity: int) -> MDP:
        return _network(holding, capacity, given, moves, actions=["own", "help"], feasible=possible)

    own = arrival[1] / service[1]
    shared = (arrival[0] + help_rate * own) / (service[0] + help_rate)
    return queue_caps(build, capacity, max(own, shared), min(holding), len(holding))
