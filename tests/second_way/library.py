"""Each model of `dp.models` as its docstring tells it, with the same name and parameters."""

from collections import Counter, defaultdict
from itertools import combinations, product

import numpy as np
from scipy.stats import poisson

from tests.second_way.plain import Events, Outcome, Plain


def table(noise):
    """Values and probabilities. An endless tail must be light, and is summed to 1e-13."""
    if isinstance(noise, dict):
        return noise
    if isinstance(noise, int):
        return {noise: 1.0}
    if isinstance(noise, list | tuple):
        return {value: count / len(noise) for value, count in Counter(noise).items()}
    values = np.arange(max(int(noise.isf(1e-13)), 0) + 2)
    return dict(zip(values.tolist(), noise.pmf(values).tolist(), strict=True))


def capped(noise, top):
    """The distribution of min(noise, top)."""
    below = {value: noise.pmf(value) for value in range(top)}
    return below | {top: noise.sf(top - 1)}


def each(given, count):
    return list(given) if isinstance(given, list | tuple) else [given] * count


def filled(sold, demand):
    """The metric `fill_rate`: sales as a share of the mean demand, if there is any."""
    mean = sum(value * chance for value, chance in demand.items())
    return {"fill_rate": sold / mean} if mean else {}


# Inventory


def periodic_review(
    demand,
    *,
    holding_cost,
    backorder_cost,
    capacity,
    max_backlog,
    fixed_cost=0,
    unit_cost=0,
    lead_time=0,
    max_order=np.inf,
):
    demand = table(demand)

    def ordering(stock, order):
        for demands in product(demand, repeat=lead_time + 1):
            left = stock + order - sum(demands)
            on_hand, backorders = max(left, 0), max(-left, 0)
            cost = fixed_cost * (order > 0) + unit_cost * order
            cost += holding_cost * on_hand + backorder_cost * backorders
            sold = max(left + demands[-1], 0) - on_hand
            paid = {"cost": cost, "on_hand": on_hand, "backorders": backorders}
            paid |= filled(sold, demand) | {"orders": order > 0}
            after = max(stock + order - demands[0], -max_backlog)
            yield Outcome(after, np.prod([demand[d] for d in demands]), paid)

    choices = {
        stock: {q: list(ordering(stock, q)) for q in range(min(capacity - stock, max_order) + 1)}
        for stock in range(-max_backlog, capacity + 1)
    }
    return Plain("cost", choices, {0: 1.0})


def seasonal_inventory(demands, **costs):
    return [periodic_review(demand, **costs) for demand in demands]


def lot_sizing(demands, *, setup_cost, holding_cost, unit_cost=0):
    setup, holding, unit = (each(c, len(demands)) for c in (setup_cost, holding_cost, unit_cost))

    def choices(period):
        lots = {}
        for end in range(period + 1, len(demands) + 1):
            made = sum(demands[period:end])
            cost = setup[period] * (made > 0) + unit[period] * made
            cost += sum(holding[t] * sum(demands[t + 1 : end]) for t in range(period, end))
            lots.setdefault(made, [Outcome(end, 1.0, {"cost": cost, "setups": made > 0})])
        return lots

    return Plain.reached("cost", 0, choices)


def _label(values):
    return tuple(values) if len(values) > 1 else values[0]


def _values(label):
    return list(label) if isinstance(label, tuple) else [label]


def lost_sales(
    demand,
    *,
    holding_cost,
    shortage_cost,
    capacity,
    max_order,
    lead_time=0,
    fixed_cost=0,
    unit_cost=0,
):
    demand = table(demand)

    def ordering(state, order):
        stock, *pipeline = [*_values(state), order]
        if lead_time == 0:
            stock, pipeline = stock + order, [0]
        for wanted, chance in demand.items():
            sold = min(stock, wanted)
            cost = fixed_cost * (order > 0) + unit_cost * order
            cost += holding_cost * (stock - sold) + shortage_cost * (wanted - sold)
            paid = {"cost": cost, "on_hand": stock - sold, "lost": wanted - sold}
            paid |= filled(sold, demand) | {"orders": order > 0}
            yield Outcome(_label([stock - sold + pipeline[0], *pipeline[1:]]), chance, paid)

    def choices(state):
        most = min(capacity - sum(_values(state)), max_order)
        return {order: list(ordering(state, order)) for order in range(most + 1)}

    return Plain.reached("cost", _label([0] * max(lead_time, 1)), choices)


def perishable_inventory(
    demand,
    *,
    shelf_life,
    holding_cost,
    shortage_cost,
    waste_cost,
    max_order,
    unit_cost=0,
    lead_time=1,
    issue="fifo",
):
    demand = table(demand)

    def ordering(state, order):
        arriving, *pipeline = [*_values(state)[shelf_life:], order]
        for wanted, chance in demand.items():
            ages, unmet = _values(state)[:shelf_life], wanted
            for age in sorted(range(shelf_life), reverse=issue == "fifo"):
                sold = min(ages[age], unmet)
                ages[age], unmet = ages[age] - sold, unmet - sold
            *kept, waste = ages
            cost = unit_cost * order + holding_cost * sum(kept)
            cost += shortage_cost * unmet + waste_cost * waste
            paid = {"cost": cost, "waste": waste, **filled(wanted - unmet, demand)}
            yield Outcome(_label([arriving, *kept, *pipeline]), chance, paid)

    def choices(state):
        return {order: list(ordering(state, order)) for order in range(max_order + 1)}

    return Plain.reached("cost", _label([0] * (shelf_life + lead_time - 1)), choices)


# Queueing


def admission_control(arrival_rate, service_rate, reward, holding_cost, *, capacity, servers=1):
    def deciding(queue, admit):
        arrival = Outcome(queue + 1, arrival_rate * admit, {"reward": reward})
        service = Outcome(queue - 1, service_rate * min(queue, servers), {"throughput": 1})
        accruing = {"reward": -holding_cost * queue, "blocking": not admit, "queue_length": queue}
        return Events([arrival, service], accruing)

    def choices(queue):
        names = ["admit"] * (queue < capacity) + ["reject"]
        return {name: deciding(queue, name == "admit") for name in names}

    return Plain.reached("reward", 0, choices)


def service_rate_control(arrival_rate, service_rates, service_costs, holding_cost, *, capacity):
    def serving(queue, rate, cost):
        arrival = Outcome(queue + 1, arrival_rate * (queue < capacity), {})
        accruing = {"cost": cost + holding_cost * queue, "queue_length": queue}
        service = Outcome(queue - 1, rate * (queue > 0), {})
        return Events([arrival, service], accruing | {"service_cost": cost})

    offered = dict(zip(service_rates, service_costs, strict=True))
    return Plain.reached("cost", 0, lambda n: {r: serving(n, r, c) for r, c in offered.items()})


def slow_server(arrival_rate, fast_rate, slow_rate, *, capacity, holding_cost=1):
    def running(queue, busy):
        events = [
            Outcome((min(queue + 1, capacity), busy), arrival_rate, {}),
            Outcome((queue - 1, busy), fast_rate * (queue > 0), {}),
            Outcome((queue, 0), slow_rate * busy, {}),
        ]
        accruing = {"queue_length": queue + busy, "slow_utilisation": busy}
        return Events(events, accruing | {"cost": holding_cost * (queue + busy)})

    def choices(state):
        queue, busy = state
        handing = {"use_slow": running(queue - 1, 1)} if queue and not busy else {}
        return {"wait": running(queue, busy)} | handing

    return Plain.reached("cost", (0, 0), choices)


def _network(count, holding_costs, capacity, offered):
    """`offered(queues)` gives each action's cost, and its flows as (from, to, rate).

    None stands for the outside. Nobody leaves an empty queue or joins a full one.
    """
    holding = each(holding_costs, count)

    def running(queues, cost, flows):
        events = []
        for source, target, rate in flows:
            after = [n - (k == source) + (k == target) for k, n in enumerate(queues)]
            if min(after) >= 0 and max(after) <= capacity:
                events.append(Outcome(_label(after), rate, {}))
        accruing = {f"queue_{k}": n for k, n in enumerate(queues)} | {"queue_length": sum(queues)}
        return Events(events, accruing | {"cost": cost + np.dot(holding, queues)})

    def choices(state):
        queues = _values(state)
        return {action: running(queues, *given) for action, given in offered(queues).items()}

    return Plain.reached("cost", _label([0] * count), choices)


def parallel_queues(arrival_rate, service_rates, holding_costs=1, *, capacity):
    services = [(k, None, rate) for k, rate in enumerate(service_rates)]

    def offered(queues):
        room = [k for k, n in enumerate(queues) if n < capacity] or [0]
        return {k: (0, [(None, k, arrival_rate), *services]) for k in room}

    return _network(len(service_rates), holding_costs, capacity, offered)


def priority_queue(arrival_rates, service_rates, holding_costs=1, *, capacity):
    arrivals = [(None, k, rate) for k, rate in enumerate(arrival_rates)]

    def offered(queues):
        waiting = [k for k, n in enumerate(queues) if n] or [0]
        return {k: (0, [*arrivals, (k, None, service_rates[k])]) for k in waiting}

    return _network(len(service_rates), holding_costs, capacity, offered)


def tandem_queues(arrival_rate, service_rates, service_costs, holding_costs=1, *, capacity):
    count, actions = len(service_rates), {}
    for rates, costs in zip(product(*service_rates), product(*service_costs), strict=True):
        flows = zip(
            [None, *range(count)], [*range(count), None], [arrival_rate, *rates], strict=True
        )
        actions[_label(rates)] = sum(costs), list(flows)
    return _network(count, holding_costs, capacity, lambda queues: actions)


def criss_cross(arrival_rates, service_rates, holding_costs=1, *, capacity):
    always = [(None, 0, arrival_rates[0]), (None, 2, arrival_rates[1]), (1, None, service_rates[1])]

    def offered(queues):
        actions = {"idle": (0, always)}
        if queues[0]:
            actions["serve_0"] = 0, [*always, (0, 1, service_rates[0])]
        if queues[2]:
            actions["serve_2"] = 0, [*always, (2, None, service_rates[2])]
        return actions

    return _network(3, holding_costs, capacity, offered)


def n_network(arrival_rates, service_rates, help_rate, holding_costs=1, *, capacity):
    always = [(None, 0, arrival_rates[0]), (None, 1, arrival_rates[1]), (0, None, service_rates[0])]

    def offered(queues):
        helping = {"help": (0, [*always, (0, None, help_rate)])} if queues[0] > 1 else {}
        return {"own": (0, [*always, (1, None, service_rates[1])])} | helping

    return _network(2, holding_costs, capacity, offered)


# Scheduling


def single_machine(
    processing_times,
    weights=1,
    due_dates=None,
    *,
    objective="weighted_tardiness",
    precedence=(),
    setup_times=None,
):
    weight = each(weights, len(processing_times))

    def label(done, last, time):
        if not setup_times:
            return done
        return (done, last) if objective == "makespan" else (done, last, time)

    def running(job, done, last, time=0):
        setup = setup_times[last if done else job][job] if setup_times else 0
        end = time + setup + processing_times[job]
        late = end - due_dates[job] if due_dates else 0
        cost = {
            "weighted_tardiness": weight[job] * max(late, 0),
            "tardy_jobs": weight[job] * (late > 0),
            "earliness_tardiness": weight[job] * abs(late),
            "weighted_completion": weight[job] * end,
            "makespan": end - time,
        }[objective]
        paid = {"cost": cost, "makespan": end - time}
        paid |= {"tardy_jobs": late > 0} if due_dates else {}
        return [Outcome(label(tuple(sorted((*done, job))), job, end), 1.0, paid)]

    def choices(state):
        if not setup_times:
            state = state, None, sum(processing_times[job] for job in state)
        held = {*state[0], *(later for first, later in precedence if first not in state[0])}
        return {job: running(job, *state) for job in range(len(weight)) if job not in held}

    return Plain.reached("cost", label((), -1, 0), choices)


def stochastic_jobs(rates, weights=1, *, machines=1, objective="weighted_completion"):
    weight = each(weights, len(rates))

    def choices(done):
        left = [job for job in range(len(rates)) if job not in done]
        cost = 1 if objective == "makespan" else sum(weight[job] for job in left)
        return {
            jobs if machines > 1 else jobs[0]: Events(
                [Outcome(tuple(sorted((*done, job))), rates[job], {}) for job in jobs],
                {"cost": cost, "makespan": 1},
            )
            for jobs in combinations(left, min(machines, len(left)))
            if jobs
        }

    return Plain.reached("cost", (), choices)


def job_acceptance(capacity, probabilities, rewards, sizes=1):
    reward, size = each(rewards, len(probabilities)), each(sizes, len(probabilities))
    coming = dict(enumerate(probabilities)) | {-1: 1 - sum(probabilities)}

    def leaving(free, **paid):
        paid = {"capacity_used": 0} | paid
        return [Outcome((free, kind), chance, paid) for kind, chance in coming.items()]

    def choices(state):
        free, kind = state
        actions = {"reject": leaving(free, rejected=kind >= 0)}
        if kind >= 0 and (used := size[kind]) <= free:
            actions["accept"] = leaving(free - used, reward=reward[kind], capacity_used=used)
        return actions

    start = {(capacity, kind): chance for kind, chance in coming.items() if chance > 0}
    return Plain.reached("reward", start, choices)


# Maintenance and revenue


def replacement(wear, *, failure_level, preventive_cost, failure_cost, operating_costs=0):
    operating = each(operating_costs, failure_level)

    def running(condition, cost, **paid):
        paid["cost"] = cost + operating[condition]
        return [Outcome(min(condition + w, failure_level), p, paid) for w, p in table(wear).items()]

    def choices(condition):
        if condition == failure_level:
            return {"replace": running(0, failure_cost, failures=1, replacements=1)}
        renewing = running(0, preventive_cost, failures=0, replacements=1)
        return {"keep": running(condition, 0), "replace": renewing}

    return Plain.reached("cost", 0, choices)


def _tabulated(own, states, rows):
    """Each row has a state, an action, a chance for each state, and one amount or one for each."""
    choices = defaultdict(dict)
    for state, action, chances, amounts in rows:
        listed = zip(states, chances, each(amounts, len(states)), strict=True)
        choices[state][action] = [Outcome(to, chance, {own: paid}) for to, chance, paid in listed]
    return Plain(own, dict(choices), {states[0]: 1.0})


def machine_maintenance():
    states = new, minor, major, broken = "new", "minor_wear", "major_wear", "inoperable"
    rows = [
        (new, "do_nothing", [0, 7 / 8, 1 / 16, 1 / 16], 0),
        (minor, "do_nothing", [0, 3 / 4, 1 / 8, 1 / 8], 1000),
        (major, "do_nothing", [0, 0, 1 / 2, 1 / 2], 3000),
        (major, "overhaul", [0, 1, 0, 0], 4000),
        *((state, "replace", [1, 0, 0, 0], 6000) for state in (minor, major, broken)),
    ]
    return _tabulated("cost", states, rows)


def tijms_maintenance():
    new = [1, 0, 0, 0, 0, 0]
    rows = [
        (1, "run", [0.9, 0.1, 0, 0, 0, 0], 0),
        (2, "run", [0, 0.8, 0.1, 0.05, 0.05, 0], 0),
        (3, "run", [0, 0, 0.7, 0.1, 0.2, 0], 0),
        (4, "run", [0, 0, 0, 0.5, 0.5, 0], 0),
        *((state, "repair", new, cost) for state, cost in {2: 7, 3: 7, 4: 5, 6: 0}.items()),
        (5, "repair", [0, 0, 0, 0, 0, 1], 10),
    ]
    return _tabulated("cost", range(1, 7), rows)


def dynamic_pricing(stock, prices, mean_demands):
    def choices(left):
        return {
            price: [
                Outcome(left - sold, chance, {"reward": price * sold, "sales": sold})
                for sold, chance in capped(poisson(mean), left).items()
            ]
            for price, mean in zip(prices, mean_demands, strict=True)
        }

    return Plain.reached("reward", stock, choices)


# Textbook


def gridworld(
    layout, *, rewards=None, step_reward=-1, bump_reward=None, slip=0, exits="G", jumps=None
):
    rewards, jumps, lines = rewards or {}, jumps or {}, enumerate(layout.split())
    cells = {(r, c): mark for r, line in lines for c, mark in enumerate(line) if mark != "#"}
    marked = {mark: cell for cell, mark in cells.items()}

    def moving(cell, down, right):
        if (mark := cells[cell]) in jumps:
            yield Outcome(marked[jumps[mark]], 1.0, {"reward": rewards.get(mark, 0)})
            return
        for r, c, chance in (
            (down, right, 1 - slip),
            (right, down, slip / 2),
            (-right, -down, slip / 2),
        ):
            to, paid = (cell[0] + r, cell[1] + c), step_reward
            if to not in cells:
                to, paid = cell, step_reward if bump_reward is None else bump_reward
            paid += 0 if cells[to] in jumps else rewards.get(cells[to], 0)
            yield Outcome(to, chance, {"reward": paid})

    def choices(cell):
        ways = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
        return {} if cells[cell] in exits else {a: list(moving(cell, *ways[a])) for a in ways}

    return Plain.reached("reward", marked.get("S", dict.fromkeys(cells, 1 / len(cells))), choices)


def car_rental(
    *,
    cars,
    max_move,
    request_means=(3, 4),
    return_means=(3, 2),
    rental_price=10,
    move_cost=2,
    free_moves=0,
    free_parking=10,
    parking_cost=0,
):
    def day(lot, held):
        for rented, p in capped(poisson(request_means[lot]), held).items():
            for back, q in capped(poisson(return_means[lot]), cars - held + rented).items():
                yield held - rented + back, rented, p * q

    days = {(lot, held): list(day(lot, held)) for lot in (0, 1) for held in range(cars + 1)}

    def moving(first, second, move):
        cost = move_cost * (max(move - free_moves, 0) if move > 0 else -move)
        cost += parking_cost * ((first > free_parking) + (second > free_parking))
        for (a, x, p), (b, y, q) in product(days[0, first], days[1, second]):
            paid = {"reward": rental_price * (x + y) - cost, "rentals": x + y}
            yield Outcome((a, b), p * q, paid | {"cars_moved": abs(move)})

    def choices(state):
        after = {m: (state[0] - m, state[1] + m) for m in range(-max_move, max_move + 1)}
        fitting = {m: lots for m, lots in after.items() if min(lots) >= 0 and max(lots) <= cars}
        return {move: list(moving(*lots, move)) for move, lots in fitting.items()}

    return Plain.reached("reward", (cars // 2, cars // 2), choices)


def gambler(*, win_probability, goal):
    def choices(capital):
        return {
            stake: [
                Outcome(capital + stake, win_probability, {"reward": capital + stake == goal}),
                Outcome(capital - stake, 1 - win_probability, {}),
            ]
            for stake in range(1, min(capital, goal - capital) + 1)
        }

    return Plain.reached("reward", goal // 2, choices)


def forest(*, ages=3, fire_probability=0.1, wait_reward=4, cut_reward=2):
    def choices(age):
        oldest = age == ages - 1
        paid = {"reward": wait_reward * oldest}
        growing = Outcome(min(age + 1, ages - 1), 1 - fire_probability, paid)
        cutting = Outcome(0, 1.0, {"reward": cut_reward if oldest else min(age, 1)})
        return {"wait": [growing, Outcome(0, fire_probability, paid)], "cut": [cutting]}

    return Plain.reached("reward", 0, choices)


def puterman_inventory(
    demand=(0, 1, 1, 2), *, capacity=3, price=8, fixed_cost=4, unit_cost=2, holding_cost=1
):
    def ordering(level, order):
        cost = fixed_cost * (order > 0) + unit_cost * order + holding_cost * level
        for wanted, chance in table(demand).items():
            sold = min(level, wanted)
            yield Outcome(
                level - sold, chance, {"reward": price * sold - cost, "lost": wanted - sold}
            )

    def choices(stock):
        return {q: list(ordering(stock + q, q)) for q in range(capacity - stock + 1)}

    return Plain.reached("reward", 0, choices)


def toymaker():
    states = good, bad = "in_favour", "out_of_favour"
    rows = [
        (good, "do_nothing", [0.5, 0.5], [9, 3]),
        (good, "advertise", [0.8, 0.2], [4, 4]),
        (bad, "do_nothing", [0.4, 0.6], [3, -7]),
        (bad, "research", [0.7, 0.3], [1, -19]),
    ]
    return _tabulated("reward", states, rows)


def taxicab():
    rows = [
        ("A", "cruise", [1 / 2, 1 / 4, 1 / 4], [10, 4, 8]),
        ("A", "cab_stand", [1 / 16, 3 / 4, 3 / 16], [8, 2, 4]),
        ("A", "radio_call", [1 / 4, 1 / 8, 5 / 8], [4, 6, 4]),
        ("B", "cruise", [1 / 2, 0, 1 / 2], [14, 0, 18]),
        ("B", "cab_stand", [1 / 16, 7 / 8, 1 / 16], [8, 16, 8]),
        ("C", "cruise", [1 / 4, 1 / 4, 1 / 2], [10, 2, 8]),
        ("C", "cab_stand", [1 / 8, 3 / 4, 1 / 8], [6, 4, 2]),
        ("C", "radio_call", [3 / 4, 1 / 16, 3 / 16], [4, 0, 8]),
    ]
    return _tabulated("reward", "ABC", rows)


def from_frame(frame, start):
    """For a model whose data are only in dpopt, which leaves just its solving and its runs."""
    choices = defaultdict(lambda: defaultdict(list))
    for row in frame.to_dict("records"):
        state, action, *outcome = map(row.pop, ["state", "action", "next_state", "probability"])
        choices[state][action].append(Outcome(*outcome, row))
    return Plain("reward", dict(choices), {start: 1.0})
