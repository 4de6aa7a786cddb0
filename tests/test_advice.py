"""The advice in an error works: a refused call succeeds once it is changed as the message says."""

import inspect
import re
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import gamma, geom, norm, poisson, zipf

import dpopt as dp
from dpopt import MDP, models

COLUMNS = ["state", "action", "next_state", "probability", "cost"]
STAY = [("a", "x", "a", 1, 1)]
LEAVE = [("a", "x", "z", 1, 1)]
THIRDS = [("a", "x", "a", 0.33, cost) for cost in range(3)]
BY_ACTION = np.array([np.eye(3), np.eye(3)[::-1]])
STOCK = {"holding_cost": 1, "backorder_cost": 4}
LOST = {"holding_cost": 1, "shortage_cost": 4}


def table(rows=STAY, extra=(), **options):
    return MDP.from_table(pd.DataFrame(rows, columns=[*COLUMNS, *extra]), **options)


def columns(**given):
    return MDP.from_table(pd.DataFrame([{"state": 0, "action": 0, "next_state": 0} | given]))


def equation(**changes):
    counter = {"states": {"x": range(3)}, "actions": [0], "next_state": lambda x: x, "cost": 1}
    return MDP.from_equation(**counter | changes)


def noisy(noise, cost=lambda w: w):
    return equation(noise={"w": noise}, cost=cost)


def event(**given):
    return MDP.from_events(states={"x": range(3)}, actions=[0], events={"tick": given}, cost=1)


def functions(transitions, start=0, actions=("x",), **options):
    return MDP.from_functions(start, list(actions), transitions, **{"cost": 1} | options)


def graph(*edges, kind=nx.DiGraph):
    return kind([(tail, head, data) for tail, head, data in edges])


def seasons(**options):
    return MDP.by_period([table(), table()], **options)


def timed():
    return table([(*STAY[0], 2)], ["duration"])


def machine():
    return MDP.from_rates([0, 1], ["run", "repair"], [[0, 1], [4, 0]], rewards=[1, 0])


def amended(words, call, **changes):
    """The advice is to give these keywords."""
    return words, call, partial(call, **changes)


def solving(build, criterion, **options):
    return lambda: dp.solve(build(), criterion, **options)


def on_average(model, *args, **options):
    return dp.solve(model(*args, **options), dp.Average())


ROUGH = [("a", head, {"cost": 1, "action": "x", "probability": 0.33}) for head in "bcd"]
PAID = [("a", "z", {"cost": 1, "reward": 2})]
SALES = pd.Series([3, 0, 4])

# By name: words of the advice, a call that is refused with it, and the call that follows it.
BUILDERS = {
    "actions first": (
        r"pass P.transpose\(1, 0, 2\)",
        lambda: MDP.from_arrays(BY_ACTION, np.ones((3, 2))),
        lambda: MDP.from_arrays(BY_ACTION.transpose(1, 0, 2), np.ones((3, 2))),
    ),
    "a sparse matrix per action": (
        "use dp.interop.from_mdptoolbox",
        lambda: MDP.from_arrays([sp.csr_array(p) for p in BY_ACTION], np.ones((3, 2))),
        lambda: dp.interop.from_mdptoolbox([sp.csr_array(p) for p in BY_ACTION], np.ones((3, 2))),
    ),
    "an empty row in arrays": amended(
        "a cost of inf",
        partial(MDP.from_arrays, [[[1], [0]]], costs=[[1, 0]]),
        costs=[[1, np.inf]],
    ),
    "an empty row from functions": amended(
        "a cost of inf",
        partial(functions, lambda state, action: {0: 1} if action == "x" else {}, actions="xy"),
        cost=lambda state, action: 1 if action == "x" else np.inf,
    ),
    "only infinite costs": amended(
        "such as 1e9", partial(MDP.from_arrays, [[[1]]], costs=[[np.inf]]), costs=[[1e9]]
    ),
    "a state with no action": amended(
        "list it as terminal", partial(MDP.from_pairs, [0], ["x"], [[0, 1]], [1]), terminal=[1]
    ),
    "rounded arrays": amended(
        "normalize=True", partial(MDP.from_arrays, [[[0.99]]], [[1]]), normalize=True
    ),
    "a rounded table": amended("normalize=True", partial(table, THIRDS), normalize=True),
    "rounded functions": amended(
        "normalize=True", partial(functions, lambda state, action: {0: 0.99}), normalize=True
    ),
    "a next state with no rows": amended("as terminal", partial(table, LEAVE), terminal=["z"]),
    "a payoff where nothing ends": amended(
        "List it as terminal",
        partial(table, [(*LEAVE[0], 5), ("z", "x", "z", 1, 0, 5)], ["terminal_payoff"]),
        terminal=["z"],
    ),
    "rates with durations": (
        "drop column 'duration'",
        lambda: columns(rate=1, cost=1, duration=2),
        lambda: columns(rate=1, cost=1),
    ),
    "a cost rate with durations": (
        "Add it, times the duration",
        lambda: columns(probability=1, cost=1, cost_rate=3, duration=2),
        lambda: columns(probability=1, cost=7, duration=2),
    ),
    "a reward and a cost in a table": (
        "rename the one that is only a metric",
        lambda: columns(probability=1, cost=1, reward=2),
        lambda: columns(probability=1, spent=1, reward=2),
    ),
    "a list as a state": amended(
        "use a tuple",
        partial(functions, lambda state, action: {state: 1}, start=[0, 0]),
        start=(0, 0),
    ),
    "a long search": amended(
        "raise the limit",
        partial(functions, lambda state, action: {min(state + 1, 9): 1}, max_states=5),
        max_states=10,
    ),
    "too many states": amended("raise max_states=", partial(equation, max_states=2), max_states=3),
    "too many transitions": amended(
        "raise max_transitions=", partial(equation, max_transitions=2), max_transitions=100
    ),
    "max in a formula": amended(
        "np.maximum for max",
        partial(equation, next_state=lambda x: max(x - 1, 0)),
        next_state=lambda x: np.maximum(x - 1, 0),
    ),
    "a misspelt variable": amended(
        "Did you mean 'action'", partial(equation, cost=lambda acton: 1), cost=lambda action: 1
    ),
    "an event that is only a rate": (
        "needs either change or next_state",
        lambda: event(rate=1),
        lambda: event(rate=1, next_state={"x": 0}),
    ),
    "an event off the grid": amended(
        "say what happens at the edge",
        partial(event, rate=1, change={"x": 1}),
        when=lambda x: x < 2,
    ),
    "an undirected graph": (
        r"pass graph.to_directed\(\)",
        lambda: MDP.from_graph(graph(("a", "z", {"cost": 1}), kind=nx.Graph)),
        lambda: MDP.from_graph(graph(("a", "z", {"cost": 1}), kind=nx.Graph).to_directed()),
    ),
    "a reward and a cost on edges": amended(
        "cost='cost'", partial(MDP.from_graph, graph(*PAID)), cost="cost"
    ),
    "another attribute": amended(
        "Name one with cost=", partial(MDP.from_graph, graph(("a", "z", {"km": 1}))), cost="km"
    ),
    "new amounts for rates": amended(
        'per="time"', lambda **per: machine().with_amounts(costs=1, **per), per="time"
    ),
    "new amounts by period": (
        "change each of mdp.periods, and join them",
        lambda: seasons().with_amounts(costs=2),
        lambda: MDP.by_period([each.with_amounts(costs=2) for each in seasons().periods]),
    ),
    "a graph by period": (
        r"convert mdp.at\(period\)",
        lambda: seasons().to_graph(),
        lambda: seasons().at(1).to_graph(),
    ),
}

NOISE = {
    "continuous noise": (
        "dp.models.rounded",
        lambda: noisy(norm(0, 2)),
        lambda: noisy(models.rounded(norm(0, 2))),
    ),
    "a Series of observations": (
        r"series.tolist\(\)",
        lambda: noisy(SALES),
        lambda: noisy(SALES.tolist()),
    ),
    "a Series of counts": (
        r"\(series / series.sum\(\)\).to_dict\(\)",
        lambda: noisy(SALES.value_counts()),
        lambda: noisy((SALES.value_counts() / SALES.value_counts().sum()).to_dict()),
    ),
    "a dict of counts": (
        "For observations, pass a list",
        lambda: noisy({0: 2, 1: 1}),
        lambda: noisy([0, 0, 1]),
    ),
    "a distribution with no parameters": (
        r"as in poisson\(5\)",
        lambda: noisy(poisson),
        lambda: noisy(poisson(5)),
    ),
    "a wide distribution": (
        "larger units",
        lambda: noisy(geom(1e-6)),
        lambda: noisy(geom(1e-2)),
    ),
    "a steep cost": (
        r"np.minimum\(w, largest\)",
        lambda: noisy(geom(0.5), lambda w: 2.0**w),
        lambda: noisy(geom(0.5), lambda w: 2.0 ** np.minimum(w, 100)),
    ),
    "a heavy tail with a low cap": (
        r"np.minimum\(w, largest\)",
        lambda: noisy(zipf(3), lambda w: w**2.0),
        lambda: noisy(zipf(3), lambda w: np.minimum(w, 1000) ** 2.0),
    ),
    "a heavy tail with a high cap": (
        r"np.minimum\(w, largest\)",
        lambda: noisy(zipf(3), lambda w: w**2.0),
        lambda: noisy(zipf(3), lambda w: np.minimum(w, 100_000) ** 2.0),
    ),
}

CRITERIA = {
    "a discount of 1": (
        r"use dp.Total\(\) or dp.Average\(\)",
        lambda: dp.Discounted(1),
        solving(table, dp.Average()),
    ),
    "discounted durations": (
        "durations='fixed'",
        solving(timed, dp.Discounted(0.9)),
        solving(timed, dp.Discounted(0.9, durations="fixed")),
    ),
    "a horizon with rates": (
        r"dp.Average\(\), dp.Discounted\(\)",
        solving(machine, dp.FiniteHorizon(2)),
        solving(machine, dp.Discounted(0.9)),
    ),
    "periods with no horizon": (
        "needs dp.FiniteHorizon",
        solving(seasons, dp.Average()),
        solving(seasons, dp.FiniteHorizon(2)),
    ),
    "a horizon past the data": (
        "repeat=True",
        solving(seasons, dp.FiniteHorizon(3)),
        solving(partial(seasons, repeat=True), dp.FiniteHorizon(3)),
    ),
    "nowhere to stop": amended(
        "list it in terminal",
        lambda **ends: dp.solve(table([*LEAVE, ("z", "x", "z", 1, 0)], **ends), dp.Total(True)),
        terminal=["z"],
    ),
    "a run with no end": amended(
        "Give periods=", lambda **cut: dp.simulate(table(), dp.Total(), ["x"], **cut), periods=5
    ),
    "periods beside a horizon": amended(
        "leave periods= out",
        lambda periods=5: dp.simulate(table(), dp.FiniteHorizon(2), {"a": "x"}, periods=periods),
        periods=None,
    ),
}

LIBRARY = {
    "a continuous demand": (
        "dp.models.rounded",
        lambda: models.lost_sales(gamma(2), **LOST),
        lambda: models.lost_sales(models.rounded(gamma(2)), **LOST),
    ),
    "a normal demand": (
        "dp.models.rounded",
        lambda: models.periodic_review(norm(5, 2), **STOCK),
        lambda: models.periodic_review(models.rounded(norm(5, 2)), **STOCK),
    ),
    "small orders": amended(
        "Give the model a max_backlog",
        partial(on_average, models.periodic_review, [0, 4], **STOCK, max_order=2),
        max_backlog=9,
    ),
    "small orders, discounted": (
        "or use a discount",
        partial(on_average, models.periodic_review, [0, 4], **STOCK, max_order=2),
        solving(partial(models.periodic_review, [0, 4], **STOCK, max_order=2), dp.Discounted(0.8)),
    ),
    **{
        f"overloaded {model.__name__}": amended(
            "Give the model a capacity", partial(on_average, model, *args), capacity=3
        )
        for model, *args in [
            (models.service_rate_control, 2, [1, 2], [0, 1], 1),
            (models.slow_server, 3, 2, 1),
            (models.parallel_queues, 3, [1, 1]),
            (models.priority_queue, [1, 1], [2, 2]),
            (models.tandem_queues, 2, [[3], [1]]),
            (models.criss_cross, [1, 1], [2, 2, 2]),
            (models.n_network, [3, 1], [1, 1], 1),
        ]
    },
    "no due dates": amended(
        "needs due_dates", partial(models.single_machine, [1, 2]), due_dates=[1, 1]
    ),
    "weights for the makespan": (
        "Leave them out",
        lambda: models.stochastic_jobs([1, 2], [1, 3], objective="makespan"),
        lambda: models.stochastic_jobs([1, 2], objective="makespan"),
    ),
    "a random sequence": (
        "Try dp.simulate",
        lambda: models.sequence(dp.solve(models.gambler(goal=4), dp.Total())),
        lambda: dp.simulate(dp.solve(models.gambler(goal=4), dp.Total()), runs=50),
    ),
}

ADVICE = BUILDERS | NOISE | CRITERIA | LIBRARY


@pytest.mark.parametrize(("words", "refused", "advised"), ADVICE.values(), ids=ADVICE)
def test_following_the_advice_works(words, refused, advised):
    with pytest.raises(dp.DpoptError, match=words):
        refused()
    advised()


@pytest.mark.parametrize(
    "call",
    [
        partial(MDP.from_graph, graph(*ROUGH)),
        partial(models.lost_sales, poisson(20), **LOST, lead_time=6, capacity=200, max_order=40),
        partial(models.periodic_review, poisson(5), **STOCK, capacity=10**5, max_backlog=9),
        partial(models.criss_cross, [1, 1], [3, 3, 3], capacity=300),
        partial(models.gambler, goal=10**5),
    ],
    ids=lambda call: call.func.__name__,
)
def test_an_advised_keyword_exists(call):
    with pytest.raises(dp.DpoptError) as refusal:
        call()
    advised = set(re.findall(r"\b([a-z_]+)=", str(refusal.value)))
    assert advised <= set(inspect.signature(call.func).parameters)


def test_observations_that_are_advised_as_a_list_are_taken_as_one():
    observed = pd.Series([1.5, 2.5])
    with pytest.raises(dp.ModelError) as refusal:
        noisy(observed)
    if "For observations, pass a list of them" in str(refusal.value):
        noisy(observed.tolist())


def test_an_action_is_marked_unavailable_in_a_table_as_advised():
    with pytest.raises(dp.ModelError) as refusal:
        table([*STAY, ("a", "y", "a", 0, 0)])
    if "a cost of inf" in str(refusal.value):
        assert table([*STAY, ("a", "y", "a", 0, np.inf)]).actions("a") == ["x"]


def test_the_advised_number_of_runs_gives_an_interval():
    rare = table([("a", "x", "z", 0.99, 0), ("a", "x", "z", 0.01, 100)], terminal=["z"], start="a")
    solution = dp.solve(rare, dp.Total())
    runs = re.search(r"Try runs=([\d_]+)", dp.simulate(solution, runs=50).doubts["cost"])
    low, high = dp.simulate(solution, runs=int(runs[1])).interval
    assert low < 1 < high


def test_the_advised_length_gives_an_interval():
    queue = dp.solve(models.service_rate_control(0.9, [1], [0], 1, capacity=60), dp.Average())
    doubt = dp.simulate(queue, periods=500).doubts["cost"]
    advised = {name: int(count) for name, count in re.findall(r"(periods|warmup)=([\d_]+)", doubt)}
    low, high = dp.simulate(queue, **advised).interval
    assert low < queue.objective < high
