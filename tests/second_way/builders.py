"""Seeded random models. Each function takes a generator, and returns an `MDP` and its `Plain`."""

from collections import defaultdict
from functools import partial
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import binom

import dpopt as dp
from tests.second_way.plain import Events, Outcome, Plain

ACTING, ENDS, ACTIONS = ["a", "b", "c"], ["won", "lost"], ["x", "y", "z"]
STATES = ["a", "won", "b", "c", "lost"]


def amount(rng):
    return float(rng.choice([0, 0, 1, -2, 0.5, 7, -30]))


def listed(rng, *, ending, timed=False, repeats=True, own=None):
    """If it has an `ending`, every action may stop. With `repeats`, outcomes share next states."""
    own = own or str(rng.choice(["reward", "cost"]))

    def outcomes():
        targets = rng.choice(ACTING, rng.integers(1, 4), replace=repeats).tolist()
        targets += rng.choice(ENDS, ending * rng.integers(1, 3), replace=repeats).tolist()
        weights = rng.choice([1, 1, 3, 10], len(targets))
        return [
            Outcome(
                to,
                chance,
                {own: amount(rng), "fuel": amount(rng)},
                float(rng.choice([0.25, 1, 4])) if timed else 1.0,
            )
            for to, chance in zip(targets, (weights / weights.sum()).tolist(), strict=True)
        ]

    choices = {
        state: {a: outcomes() for a in ACTIONS[rng.integers(3) :]} if state in ACTING else {}
        for state in (STATES if ending else ACTING)
    }
    payoffs = {"won": 40.0, "lost": amount(rng)} if ending else {}
    return Plain(own, choices, {"a": 0.75, "c": 0.25}, payoffs, timed)


def racing(rng, *, ending, lumps):
    """In continuous time. Only `lumps` are paid at events, some of which change nothing."""
    model = listed(rng, ending=ending, repeats=lumps)
    for offered in model.choices.values():
        for action, outcomes in offered.items():
            speed = float(rng.choice([1, 1, 6]))
            events = [Outcome(o.to, speed * o.chance, o.paid if lumps else {}) for o in outcomes]
            offered[action] = Events(events, {model.own: amount(rng), "busy_rate": amount(rng)})
    return model


def _pairs(model):
    return [(s, a, given) for s, offered in model.choices.items() for a, given in offered.items()]


def _shuffled(rng, items):
    return [items[at] for at in rng.permutation(len(items))]


def _options(model):
    return {"terminal": model.payoffs or None, "start": model.start}


def _rows(model):
    for state, action, given in _pairs(model):
        for outcome in given.events if model.continuous else given:
            row = {"state": state, "action": action, "next_state": outcome.to, **outcome.paid}
            if model.continuous:
                row |= {"rate": outcome.chance, "busy_rate": given.accruing["busy_rate"]}
                yield row | {f"{model.own}_rate": given.accruing[model.own]}
            else:
                row["probability"] = outcome.chance
                yield row | ({"duration": outcome.duration} if model.semi_markov else {})


def _matrices(model, pairs):
    """Pairs x states: of chances, of the own amount, of fuel and of durations."""
    found = np.zeros((4, len(pairs), len(model.choices)))
    for at, (_, _, outcomes) in enumerate(pairs):
        for to, chance, paid, duration in outcomes:
            entry = chance, paid.get(model.own, 0), paid.get("fuel", 0), duration
            found[:, at, model.position[to]] = entry
    return found


def from_arrays(rng, ending, timed=False):
    model = listed(rng, ending=ending, timed=timed, repeats=False)
    pairs = [(s, a, model.choices[s].get(a, [])) for s in model.choices for a in ACTIONS]
    shape = 4, len(model.choices), len(ACTIONS), -1
    chances, own, fuel, durations = _matrices(model, pairs).reshape(shape)
    own[chances.sum(axis=2) == 0] = -model.sign * np.inf
    mdp = dp.MDP.from_arrays(
        chances,
        **{f"{model.own}s": own},
        states=list(model.choices),
        actions=ACTIONS,
        metrics={"fuel": fuel},
        durations=durations if timed else None,
        **_options(model),
    )
    return mdp, model


def from_pairs(rng, ending, timed=False):
    model = listed(rng, ending=ending, timed=timed, repeats=False)
    pairs = _shuffled(rng, _pairs(model))
    chances, own, fuel, durations = _matrices(model, pairs)
    mdp = dp.MDP.from_pairs(
        [pair[0] for pair in pairs],
        [pair[1] for pair in pairs],
        sp.csr_array(chances),
        **{f"{model.own}s": sp.csr_array(own)},
        states=list(model.choices),
        metrics={"fuel": fuel},
        durations=durations if timed else None,
        **_options(model),
    )
    return mdp, model


def _table(rng, model):
    return dp.MDP.from_table(pd.DataFrame(_shuffled(rng, list(_rows(model)))), **_options(model))


def from_table(rng, ending, timed=False):
    model = _reaching_both_ends(partial(listed, rng, ending=ending, timed=timed))
    return _table(rng, model), model


def from_table_of_rates(rng, ending):
    model = _reaching_both_ends(partial(racing, rng, ending=ending, lumps=True))
    return _table(rng, model), model


def _reaching_both_ends(draw):
    """A table knows only the states that its rows name."""
    while True:
        model = draw()
        if set(model.payoffs) <= {row["next_state"] for row in _rows(model)}:
            return model


def from_rates(rng, ending):
    model = racing(rng, ending=ending, lumps=False)
    states, actions, given = zip(*_shuffled(rng, _pairs(model)), strict=True)
    mdp = dp.MDP.from_rates(
        states,
        actions,
        _matrices(model, [(None, None, each.events) for each in given])[0],
        **{f"{model.own}s": [each.accruing[model.own] for each in given]},
        states=list(model.choices),
        metrics={"busy_rate": [each.accruing["busy_rate"] for each in given]},
        **_options(model),
    )
    return mdp, model


def from_functions(rng, ending, timed=False):
    whole = listed(rng, ending=ending, timed=timed)
    reached = Plain.reached(whole.own, whole.start, whole.choices.get).choices
    model = Plain(whole.own, reached, whole.start, whole.payoffs, timed)

    def transitions(state, action):
        for to, chance, paid, duration in model.choices[state][action]:
            yield to, chance, paid | ({"duration": duration} if timed else {})

    actions = {state: list(offered) for state, offered in model.choices.items()}
    mdp = dp.MDP.from_functions(model.start, actions.get, transitions, terminal=model.payoffs)
    return mdp, model


def from_graph(rng, ending, timed=False):
    model, graph = listed(rng, ending=ending, timed=timed), nx.MultiDiGraph()
    graph.add_nodes_from(model.choices)
    for row in _rows(model):
        graph.add_edge(row.pop("state"), row.pop("next_state"), **row)
    return dp.MDP.from_graph(graph, **_options(model)), model


def _seasons(rng, ending):
    draw = partial(listed, rng, ending=ending, own=str(rng.choice(["reward", "cost"])))
    return [_reaching_both_ends(draw) for _ in range(3)]


def by_period(rng, ending):
    stages = _seasons(rng, ending)[:2]
    models = [
        dp.MDP.from_table(pd.DataFrame(_rows(stage)), states=stage.choices, **_options(stage))
        for stage in stages
    ]
    return dp.MDP.by_period(models, repeat=True), [*stages, stages[0]]


def from_table_of_periods(rng, ending):
    stages = _seasons(rng, ending)
    rows = [
        row | {"period": period, "terminal_payoff": stage.payoffs.get(row["next_state"])}
        for period, stage in enumerate(stages, 1)
        for row in _rows(stage)
    ]
    table = pd.DataFrame(_shuffled(rng, rows))
    return dp.MDP.from_table(table, terminal=ENDS * ending, start=stages[0].start), stages


def from_equation(rng, ending):
    """Stock with a random yield and returns. A fire, which leads to -1, may end it."""
    top, price, fee, fine = int(rng.integers(1, 4)), amount(rng), amount(rng), amount(rng)
    demand = [{0: 1.0}, {-1: 0.25, 0: 0.25, 2: 0.5}, {0: 0.9, 50: 0.1}][rng.integers(3)]
    share, fire = float(rng.choice([0.5, 0.9, 1])), {0: 0.7, 1: 0.3} if ending else {0: 1.0}
    payoffs = {-1: -25.0} if ending else {}
    mdp = dp.MDP.from_equation(
        states={"stock": range(-ending, top + 1)},
        actions={"order": range(3)},
        noise={"good": lambda order: binom(order, share), "demand": demand, "fire": fire},
        post_decision={"hoped": lambda stock, order: stock + order},
        feasible=lambda hoped: hoped <= top,
        next_state=lambda stock, good, demand, fire: np.where(
            fire, -1, np.clip(stock + good - demand, 0, top)
        ),
        reward=lambda stock, good, demand: price * np.minimum(stock + good, demand),
        cost=[lambda good: fee * good, lambda fire, hoped: fine * fire * hoped, 0.5],
        metrics={"scrap": lambda order, good: order - good, "placed": lambda order: order > 0},
        terminal=payoffs or None,
        start=0,
    )
    choices = defaultdict(dict, {state: {} for state in payoffs})
    for stock in range(top + 1):
        for order in range(min(top - stock, 2) + 1):
            outcomes = choices[stock][order] = []
            for good, wanted, burnt in product(range(order + 1), demand, fire):
                reward = price * min(stock + good, wanted) - fee * good - 0.5
                reward -= fine * burnt * (stock + order)
                paid = {"reward": reward, "scrap": order - good, "placed": order > 0}
                to = -1 if burnt else min(max(stock + good - wanted, 0), top)
                chance = binom.pmf(good, order, share) * demand[wanted] * fire[burnt]
                outcomes.append(Outcome(to, chance, paid))
    return mdp, Plain("reward", dict(choices), {0: 1.0}, payoffs)


def from_events(rng, ending):
    """A queue whose customers are served or give up. A closure, which leads to -1, may end it."""
    top, (price, fine, fee) = int(rng.integers(1, 4)), (amount(rng) for _ in range(3))
    arriving, patience = (float(rate) for rate in rng.choice([0, 1, 1, 5], 2))
    closing, payoffs = (0.5, {-1: 12.0}) if ending else (0, {})
    mdp = dp.MDP.from_events(
        states={"queue": range(-ending, top + 1)},
        actions={"speed": [0, 1, 5]},
        events={
            "join": {"rate": arriving, "when": lambda queue: queue < top, "change": {"queue": 1}},
            "balk": {
                "rate": arriving,
                "when": lambda queue: queue == top,
                "change": {},
                "cost": fine,
            },
            "serve": {
                "rate": lambda queue, speed: speed * (queue > 0),
                "change": {"queue": -1},
                "reward": lambda queue: price * queue,
            },
            "quit": {"rate": lambda queue: patience * queue, "change": {"queue": -1}, "cost": 3},
            "close": {"rate": closing, "next_state": {"queue": -1}},
        },
        cost=[lambda queue: queue, lambda speed: fee * speed],
        metrics={"served": "serve", "balked": "balk", "idle": lambda queue: queue == 0},
        terminal=payoffs or None,
        start=1,
    )
    choices = defaultdict(dict, {state: {} for state in payoffs})
    for queue, speed in product(range(top + 1), [0, 1, 5]):
        full = queue == top
        events = [
            Outcome(queue + (not full), arriving, {"reward": -fine * full, "balked": full}),
            Outcome(queue - 1, speed * (queue > 0), {"reward": price * queue, "served": 1}),
            Outcome(queue - 1, patience * queue, {"reward": -3}),
            Outcome(-1, closing, {}),
        ]
        choices[queue][speed] = Events(events, {"reward": -queue - fee * speed, "idle": queue == 0})
    return mdp, Plain("reward", dict(choices), {1: 1.0}, payoffs)
