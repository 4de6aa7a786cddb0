from itertools import islice, pairwise

import networkx as nx
import numpy as np
import pytest

import dpopt as dp


def weighted(edges, kind=nx.DiGraph):
    graph = kind()
    graph.add_weighted_edges_from(edges, "cost")
    return graph


DIAMOND = [("a", "b", 1), ("a", "c", 2), ("b", "z", 2), ("c", "z", 1), ("a", "trap", 0)]


@pytest.mark.parametrize("seed", range(15))
def test_against_every_path(seed):
    rng = np.random.default_rng(seed)
    ends = np.sort([rng.choice(7, 2, replace=False) for _ in range(18)]).tolist()
    graph = weighted(
        [(u, v, int(rng.integers(-3, 4))) for u, v in [*ends, (0, 6)]], nx.MultiDiGraph
    )
    totals = [
        (
            sum(0.5**k * graph.edges[e]["cost"] for k, e in enumerate(path)) + 3 * 0.5 ** len(path),
            path,
        )
        for path in nx.all_simple_edge_paths(graph, 0, 6)
    ]
    for horizon in (None, 2):
        allowed = [entry for entry in totals if len(entry[1]) <= (horizon or 9)]
        plan = dp.backward_induction(graph, 0, 6, horizon=horizon, discount=0.5, terminal_value=3)
        assert plan.objective == min(allowed)[0]
        tied = [[edge[1:] for edge in path] for total, path in allowed if total == plan.objective]
        assert sorted(route.actions for route in plan.optimal_paths()) == sorted(tied)


def test_values_ties_and_stages():
    plan = dp.backward_induction(weighted(DIAMOND), source="a", target="z", cost="cost")
    assert plan.value.to_dict() == {"a": 3, "b": 2, "c": 1, "z": 0, "trap": np.inf}
    assert [route.path for route in plan.optimal_paths()] == [["a", "b", "z"], ["a", "c", "z"]]
    assert plan.stage(0).loc["a"].tolist() == [3, 3, np.inf, 3, ["b", "c"]]
    assert plan.stage(1)["best"].to_dict() == {"b": 2, "c": 1}
    assert "a -> b -> z" in str(plan)


def test_rewards_and_several_targets():
    graph = weighted(DIAMOND)
    plan = dp.backward_induction(
        graph, "a", ["z", "trap"], reward="cost", terminal_value={"trap": 4}
    )
    assert (plan.objective, plan.path) == (4, ["a", "trap"])


def test_costs_by_period_on_a_cycle():
    graph = weighted([("home", "home", 1), ("home", "away", [9, 9, 0.5, 9])])
    plan = dp.backward_induction(graph, "home", "away", horizon=4)
    assert (plan.objective, plan.path) == (2.5, ["home", "home", "home", "away"])
    free = dp.backward_induction(graph, "home", horizon=4, cost=lambda u, v, _, t: 9 * (u != v) + t)
    assert free.objective == 6


def test_ties_are_lazy_and_paths_may_be_long():
    graph = weighted([(k, k + 1, 0.1) for k in range(3000)] * 2, nx.MultiDiGraph)
    routes = list(islice(dp.backward_induction(graph, 0, 3000).optimal_paths(), 3))
    assert len({tuple(route.actions) for route in routes}) == 3


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (DIAMOND, {"cost": "weight"}, "Edge 'a' -> 'b' has no attribute 'weight'"),
        ([*DIAMOND, ("b", "a", 1)], {}, "cycle: 'a' -> 'b' -> 'a'"),
        ([*DIAMOND, ("b", "b", 1)], {}, "cycle: 'b' -> 'b'"),
        (DIAMOND, {"source": "trap"}, "No path leads from 'trap' to 'z'"),
        (DIAMOND, {"horizon": 1}, "within 1 steps"),
        (DIAMOND, {"target": "Z"}, "Did you mean 'z'"),
        ([("a", "z", "far")], {}, "'far' for an amount"),
        ([("a", "z", None)], {}, "None for an amount"),
        ([("a", "z", [1, 2])], {}, "needs a horizon"),
    ],
)
def test_refusals(edges, options, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.backward_induction(weighted(edges), **{"source": "a", "target": "z"} | options)


def test_the_dual_is_a_unit_flow_and_the_primal_gives_potentials():
    graph = weighted([*DIAMOND[:3], ("c", "z", -1)])
    plan = dp.backward_induction(graph, "a", "z")
    report = dp.crosscheck(dp.MDP.from_graph(graph, start="a"), dp.Total())
    flow = report.solutions["dual_lp"].occupancy
    assert report.agree
    assert flow[flow > 0].to_dict() == dict.fromkeys(pairwise(plan.path), 1)
    assert report.solutions["primal_lp"].value.to_dict() == plan.value.to_dict()


def test_a_stochastic_model_survives_the_round_trip():
    mdp = dp.models.taxicab()
    again = dp.MDP.from_graph(mdp.to_graph())
    assert again.pairs.equals(mdp.pairs)
    np.testing.assert_allclose(again.transitions.toarray(), mdp.transitions.toarray())
    np.testing.assert_allclose(again.amounts, mdp.amounts)


def test_a_staged_graph_drops_dead_ends():
    def moves(stage, total):
        yield from ((step, total + step, -step) for step in (1, 2) if total + step <= 4)

    plan = dp.backward_induction(dp.staged_graph(0, moves, 3), (0, 0))
    assert (plan.objective, sorted(plan.actions)) == (-4, [1, 1, 2])


def test_a_default_argument_is_not_the_period():
    def doubled(tail, head, data, scale=2):
        return scale * data["cost"]

    assert dp.backward_induction(weighted(DIAMOND), "a", "z", doubled, horizon=3).objective == 6


def test_totals_that_cancel_still_tie():
    graph = weighted([("a", "b", 0.1), ("b", "c", 0.2), ("c", "z", -0.3), ("a", "z", 0)])
    assert len(list(dp.backward_induction(graph, "a", "z").optimal_paths())) == 2


def test_a_dense_graph_with_a_horizon():
    rng = np.random.default_rng(0)
    graph = weighted(
        [(u, v, rng.random()) for u in range(60) for v in range(60) if v < 59 or u == 58]
    )
    plan = dp.backward_induction(graph, 0, 59, horizon=30)
    assert plan.objective == pytest.approx(nx.shortest_path_length(graph, 0, 59, "cost"))


def test_a_node_whose_edges_all_close_in_the_last_period_is_no_free_end():
    graph = nx.DiGraph()
    costs = {"ab": [1, 1], "ac": [5, 5], "ba": [1, np.inf], "ca": [1, 1]}
    graph.add_edges_from((*ends, {"cost": cost}) for ends, cost in costs.items())
    plan = dp.backward_induction(graph, "a", horizon=2)
    assert (plan.objective, list(plan.path)) == (6, ["a", "c", "a"])
