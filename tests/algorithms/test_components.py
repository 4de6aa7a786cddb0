"""Strongly connected components: the search, the solution by them, and its proof."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from benchmarks import staged, workloads
from dpopt.algorithms import by_components
from dpopt.algorithms.chains import components
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.components import Aim, find_components
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.equations.certificate import errors_by_components
from tests import oracle

SMALL = {
    "project": lambda: staged.project(10, 12, 4),
    "ageing": lambda: staged.ageing(40, 12),
    "retransmission": lambda: staged.retransmission(10, 4, 8),
    "life_cycle": lambda: staged.life_cycle(9, 8, 2),
}


def random_graph(rng):
    """Mostly forward moves, on rows that are often long and shared, in a shuffled numbering."""
    size, back = int(rng.integers(2, 30)), rng.choice([0, 0.03, 0.2])
    name, rows, uses = rng.permutation(size), np.zeros((size, size)), []
    for row in range(size):
        ahead = np.where(np.arange(size) >= row, rng.choice([0.1, 0.7]), back * rng.random())
        rows[row, name[rng.random(size) < ahead]] = rows[row, name[rng.integers(row, size)]] = 1
    for place in np.argsort(name):
        uses.append(rng.integers(place, size, rng.choice([0, 1, 2, 3], p=[0.1, 0.3, 0.3, 0.3])))
    offsets, used = np.cumsum([0, *map(len, uses)]), np.concatenate(uses)
    rows = sp.csr_array(rows / rows.sum(axis=1, keepdims=True))
    return dyn.from_matrix(offsets, rows, np.zeros(len(used)), used)


def as_networkx(model, usable):
    moves, graph = dyn.pair_matrix(model).tocoo(), nx.empty_graph(model.states, nx.DiGraph)
    kept = usable[moves.row]
    graph.add_edges_from(zip(dyn.owners(model)[moves.row[kept]], moves.col[kept], strict=True))
    return graph


def groups(label):
    return {frozenset(np.flatnonzero(label == each)) for each in set(label) - {-1}}


def test_the_search_against_networkx():
    for seed in range(200):
        model = random_graph(rng := np.random.default_rng(seed))
        usable = rng.random(model.pairs) < rng.choice([0.7, 1])
        found, graph = find_components(model, usable), as_networkx(model, usable)
        assert groups(found.label) == set(map(frozenset, nx.strongly_connected_components(graph)))
        assert all(found.label[here] >= found.label[there] for here, there in graph.edges)
        assert find_components(model, usable, most=found.largest).count == found.count
        if found.largest == 1:
            graph.remove_edges_from(list(nx.selfloop_edges(graph)))
            assert found.longest == nx.dag_longest_path_length(graph)


def test_end_components_by_their_definition():
    for seed in range(150):
        model = random_graph(rng := np.random.default_rng(seed))
        usable = rng.random(model.pairs) < rng.choice([0.7, 1])
        inside, moves, owner = usable.copy(), dyn.pair_matrix(model).tocoo(), dyn.owners(model)
        for _ in range(model.pairs + 1):
            parts = nx.strongly_connected_components(as_networkx(model, inside))
            label = np.empty(model.states, int)
            for number, part in enumerate(parts):
                label[list(part)] = number
            leaving = moves.row[label[owner[moves.row]] != label[moves.col]]
            if not inside[leaving].any():
                break
            inside[leaving] = False
        component, found = Graph(model).end_components(usable)
        assert np.array_equal(found, inside)
        member = np.isin(np.arange(model.states), owner[inside])
        assert groups(component) == groups(np.where(member, label, -1))


def awkward_model(rng):
    """A few states, with ties, rare moves and rewards of any size. Every policy stops."""
    size, scale = int(rng.integers(3, 9)), 10.0 ** rng.choice([-200, -9, 0, 0, 12])
    state, _ = workloads.all_pairs(size - 1, actions := int(rng.integers(1, 4)))
    rows = rng.random((len(state), size)) * (rng.random((len(state), size)) < 0.25)
    rows[np.arange(len(state)), rng.integers(state + 1, size)] += 0.5
    rows *= 10.0 ** rng.choice([0, 0, 0, -3, -9], rows.shape)
    reward = scale * rng.choice([0, 0, 1, -1, 0.1, -1e6], len(state))
    offsets = np.append(np.arange(size) * actions, len(state))
    model = dyn.from_matrix(offsets, sp.csr_array(rows / rows.sum(1, keepdims=True)), reward)
    lost = Fraction(rng.choice(["0", "0", "0.1", "1e-7"]))
    return model._replace(discount=float(1 - lost), one_minus_discount=float(lost)), 1 - lost


def exact_values(model, discount, policy):
    """The policy's value and the optimum, by policy iteration in fractions."""
    rows = np.vectorize(Fraction)(dyn.pair_matrix(model).toarray())
    rows, reward = rows / rows.sum(1, keepdims=True), np.vectorize(Fraction)(model.reward)
    policy, values = policy[:-1], []
    while len(values) < 2 or values[-1] != values[-2]:
        values.append([*oracle.exact_value(rows[policy, :-1], reward[policy], discount), 0])
        worth = (reward + discount * (rows @ values[-1])).reshape(len(policy), -1)
        policy = model.offsets[:-2] + worth.argmax(axis=1)
    return values[0], values[-1]


def test_the_proof_against_exact_fractions():
    """It holds for the solver's own answer, and for a spoilt value or policy."""
    seeds, proved = range(150), 0
    for seed in seeds:
        model, discount = awkward_model(rng := np.random.default_rng(seed))
        found = Graph(model).components
        value, policy = found.solve(model, Aim(relative=rng.choice([1e-3, 1e-16])))
        value *= 1 + rng.choice([0, 0, 1e-15, 1e-6]) * rng.normal(size=len(value))
        policy[0] = rng.choice([policy[0], policy[0], 0])
        errors = errors_by_components(found, value, policy)
        if np.isfinite(errors).all():
            proved += 1
            for exact in exact_values(model, discount, policy):
                for x, v, e in zip(exact, value, errors, strict=True):
                    assert abs(x - Fraction(v)) <= Fraction(e), seed
    assert proved > 0.85 * len(seeds)


def test_a_policy_that_never_stops_gets_no_proof():
    rows = sp.csr_array(np.eye(3)[[1, 2, 0]])
    model = dyn.from_matrix(np.array([0, 2, 3, 3]), rows, np.array([0.0, 1.0, 0.0]))
    errors = errors_by_components(
        Graph(model).components, np.array([1.0, 1, 0]), np.int32([0, 2, -1])
    )
    assert np.isinf(errors).all()


def agrees(mdp, criterion, tol=None):
    exact = dp.solve(mdp, criterion, "policy_iteration")
    found = dp.solve(mdp, criterion, tol=tol)
    bound = found.error_bound + exact.error_bound
    assert oracle.error(found.value, exact.value) <= bound
    followed = dp.evaluate(mdp, criterion, found.policy)
    assert oracle.error(followed.value, exact.value) <= 2 * bound + followed.error_bound
    assert found.error_bound <= (tol or 1e-7 * np.abs(exact.value).max())
    return found


@pytest.mark.parametrize("family", SMALL)
def test_staged_models_take_one_step_in_any_numbering(family):
    for work, tol in ((SMALL[family](), None), (staged.shuffled(SMALL[family]()), 1e-3)):
        for mdp, criterion in staged.questions(work):
            steps = agrees(mdp, criterion, tol).iterations
            assert steps == 1 or (criterion.has_gain and family == "life_cycle")  # its gains tie


def in_stages(work, stages, chance):
    """Copies of a model that pay more and more. Each leads to the next, and the last to the end."""
    size = work.transitions.shape[1]
    onward = dyn.selector(work.state, size)
    moves = sp.kron(sp.eye_array(stages), (1 - chance) * work.transitions)
    moves += sp.kron(sp.eye_array(stages, k=1), chance * onward)
    stage = np.arange(stages).repeat(len(work.state))
    moves = sp.hstack([moves, chance * (stage == stages - 1)[:, None]])
    state, action, reward = (np.tile(x, stages) for x in work[:3])
    ends = [stages * size]
    return dp.MDP.from_pairs(state + size * stage, action, moves, reward + stage, terminal=ends)


@pytest.mark.parametrize("criterion", [dp.Total(), dp.Discounted(0.9999), dp.Average()], ids=str)
def test_components_too_slow_to_sweep_and_too_dense_to_factor(criterion, monkeypatch):
    apart, sizes = by_components._part, []

    def counted(model, states, value):
        sizes.append(len(states))
        return apart(model, states, value)

    monkeypatch.setattr(by_components, "_part", counted)
    agrees(in_stages(workloads.garnet(400, 2, 4), 8, 1e-3), criterion, 1e-4)
    assert sizes[:8] == [400] * 8


def test_large_stages_are_found_once_sweeps_have_been_slow():
    found = agrees(in_stages(workloads.maze(30), 3, 1e-4), dp.Discounted(0.9999))
    assert found.iterations <= 13


def test_the_chance_of_a_long_run_keeps_its_digits():
    """Each of 100 fair walks is crossed from its second state with chance 1/10."""
    state = np.arange(1000)
    down = np.where(state % 10, state - 1, 1001)
    up = np.where(state % 10 == 8, state + 2, state + 1)
    moves = sp.csr_array((np.full(2000, 0.5), (np.tile(state, 2), np.r_[down, up])))
    mdp = dp.MDP.from_pairs(state, 0 * state, moves, 0.5 * (up == 1000), terminal=[1000, 1001])
    value = dp.solve(mdp, dp.Total()).value[:1000:10]
    np.testing.assert_allclose(value, 0.1 ** np.arange(100, 0, -1), rtol=1e-8)


def test_a_slow_component_is_not_mistaken_for_a_settled_one():
    """Two states swap until one of them ends the run, once in 1e12 steps, with a prize of 1."""
    state = np.arange(400)
    to, chance = np.r_[state ^ 1, np.full(400, 400)], np.repeat([1 - 1e-12, 1e-12], 400)
    moves = sp.csr_array((chance, (np.tile(state, 2), to)))
    mdp = dp.MDP.from_pairs(state, 0 * state, moves, chance[400:], terminal=[400])
    found = dp.solve(mdp, dp.Total(), tol=1e-2)
    assert found.iterations == 1
    assert oracle.error(found.value[:400], np.ones(400)) <= found.error_bound + 1e-15


def test_an_interrupt_stops_the_kernel(monkeypatch):
    calls = []

    def interrupted(call):
        calls.append(call)
        raise KeyboardInterrupt

    monkeypatch.setattr(components, "BRIEF", 0)
    monkeypatch.setattr(components, "interruptibly", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dp.solve(*next(staged.questions(SMALL["project"]())))
    assert calls[0]() < 10  # it leaves off at the first of the ten phases
