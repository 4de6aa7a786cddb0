import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dpopt as dp
from dpopt.core.builders.noise import distribution, rounded
from dpopt.core.builders.system import SystemEquation

SHOP = {
    "states": {"stock": range(6)},
    "actions": {"order": range(6)},
    "noise": {"demand": stats.poisson(2)},
    "post_decision": {"level": lambda stock, order: stock + order},
    "feasible": lambda level: level <= 5,
    "next_state": lambda level, demand: np.maximum(level - demand, 0),
    "cost": lambda order, level, demand: order + 4 * np.maximum(demand - level, 0),
    "start": 0,
}


def shop(**changes):
    return dp.MDP.from_equation(**SHOP | changes)


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_plain_loops(seed):
    rng = np.random.default_rng(seed)
    xs, ys, moves = range(-2, 3), [1, 4, 9], range(3)
    jump, pay = rng.integers(5, size=(5, 3, 3)) - 2, rng.normal(size=(5, 3, 2))
    allowed = (rng.random((5, 3)) < 0.6) | (np.arange(3) == 0)
    u, v = (dict(enumerate(rng.dirichlet(np.ones(n)))) for n in (3, 2))
    mdp = dp.MDP.from_equation(
        states={"x": xs, "y": ys},
        actions={"move": moves},
        noise={"u": u, "v": v},
        feasible=lambda x, move: allowed[x, move],
        next_state=lambda x, y, move, u, v: {"y": np.where(v, y, 4), "x": jump[x, move, u]},
        reward=[lambda x, u, v: pay[x, u, v], lambda y, move: y * move],
        cost=2,
    )
    rows = [
        [(x, y), move, (jump[x, move, i].item(), y if j else 4), p * q, pay[x, i, j] + y * move - 2]
        for x in xs
        for y in ys
        for move in np.flatnonzero(allowed[x]).tolist()
        for i, p in u.items()
        for j, q in v.items()
    ]
    frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])
    plain = dp.MDP.from_table(frame, states=list(mdp.states))
    assert list(mdp.pairs) == list(plain.pairs)
    np.testing.assert_allclose(mdp.amounts, plain.amounts)
    np.testing.assert_allclose(mdp.transitions.toarray(), plain.transitions.toarray())


def test_a_post_decision_row_is_built_once():
    seen = []

    def next_state(level, demand):
        seen.append(len(level))
        return np.maximum(level - demand, 0)

    mdp = shop(next_state=next_state)
    assert (mdp.dynamics.pairs, mdp.dynamics.rows, max(seen)) == (21, 6, 6)


@pytest.mark.parametrize(
    "demand", [stats.poisson(7), stats.geom(0.05), stats.zipf(2.5), stats.nbinom(3, 0.2)]
)
def test_a_lumped_tail_keeps_the_cost_exact(demand):
    assert shop(noise={"demand": demand}).amounts[0] == pytest.approx(4 * demand.mean(), rel=1e-10)


def test_forms_of_noise():
    forms = [
        {1: 0.25, 3: 0.75},
        pd.Series([0.75, 0.25], [3, 1]),
        [3, 1, 3, 3],
        stats.rv_discrete(values=([1, 3], [0.25, 0.75])),
        stats.rv_discrete(values=([0, 2], [0.25, 0.75]))(loc=1),
    ]
    for found in map(distribution, forms):
        assert (found.values.tolist(), found.probabilities.tolist()) == ([1, 3], [0.25, 0.75])
    if hasattr(stats, "Binomial"):  # from scipy 1.16
        assert distribution(stats.Binomial(n=10, p=0.3)).mean == pytest.approx(3)
    assert distribution(stats.skellam(30, 50)).mean == pytest.approx(-20)
    assert distribution(stats.poisson(1e6)).mean == pytest.approx(1e6)
    assert distribution(stats.poisson(2)).total(7).quantile(0.9) == stats.poisson(14).ppf(0.9)
    assert distribution(stats.geom(0.1)).lumped(5).mean == pytest.approx(10)
    assert rounded(stats.norm(1, 2), 0).probabilities[0] == pytest.approx(stats.norm(1, 2).cdf(0.5))


def test_noise_that_depends_on_the_state():
    mdp = shop(
        noise={"demand": lambda level: stats.binom(level, 0.3)},
        next_state=lambda level, demand: level - demand,
        cost=lambda demand: demand,
    )
    pair = mdp.pairs.get_loc((1, 3))
    assert mdp.amounts[pair] == pytest.approx(1.2)
    np.testing.assert_allclose(mdp.transitions.toarray()[pair], stats.binom(4, 0.7).pmf(range(6)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"next_state": lambda level, demand: level - demand},
            r"\(stock=-\d+\) is off the grid.*state \(stock=\d\).*\(order=\d\).*\(demand=\d+\)",
        ),
        ({"next_state": lambda level: level / 2}, r"stock=0.5"),
        ({"where": lambda stock: stock != 2}, "ruled out by where"),
        ({"next_state": lambda level, demand: max(level - demand, 0)}, "np.maximum"),
        ({"next_state": lambda level: (level, level)}, "gives 2 values"),
        ({"next_state": lambda level: {"stok": level}}, "Did you mean 'stock'"),
        ({"next_state": lambda level: np.zeros(77, int)}, "shaped like"),
        ({"cost": lambda levl: levl}, "Did you mean 'level'"),
        ({"cost": lambda level: None}, "one value for each"),
        ({"cost": lambda level: 0 / level}, "cost of action 0 in state 0 is nan"),
        ({"cost": None}, "Give a reward"),
        ({"costs": 1}, "Did you mean 'cost'"),
        ({"feasible": lambda demand: demand}, "may use are stock, order, level"),
        ({"feasible": lambda stock, level: (level <= 5) & (stock < 5)}, "State 5 has no action"),
        ({"noise": {"demand": stats.norm(3)}}, "continuous"),
        ({"noise": {"demand": stats.Normal()}}, "continuous"),
        ({"noise": {"demand": stats.poisson}}, "one number for each parameter"),
        ({"noise": {"demand": stats.poisson(-1)}}, "invalid parameters"),
        ({"noise": {"demand": stats.zipf(1.5)}}, "no finite mean"),
        ({"noise": {"demand": {0: 0.5, 1: 0.4}}}, "add to 0.9"),
        ({"noise": {"demand": [0.5, 0.5]}}, "table of values"),
        ({"noise": {"demand": lambda level: {0: level / 2, 1: 1 - level / 2}}}, r"at \(level="),
        ({"noise": {"stock": 1}}, "its own name"),
        ({"states": {"stock": 6}}, "range or a list"),
        ({"states": {"stock": range(10**12)}}, "1,000,000,000,000 states"),
        ({"max_transitions": 50}, "state-action pairs"),
        ({"start": 9}, "no state 9"),
    ],
)
def test_faults_are_explained(changes, words):
    with pytest.raises(dp.ModelError, match=words):
        shop(**changes)


def test_peak_memory_is_about_twice_the_model():
    def build():
        return dp.models.lost_sales(stats.poisson(5), lead_time=4, holding_cost=1, shortage_cost=39)

    build()
    tracemalloc.start()
    mdp = build()
    size, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(mdp.states) == 27_951
    assert peak < 2.4 * size


def test_the_simulator_follows_the_compiled_model():
    system = SystemEquation(**SHOP, metrics={"left": lambda level: level})
    mdp, count = dp.MDP.from_equation(system), 40_000
    states, actions, pair = system.start_states(count) + 1, np.full(count, 3), 9
    assert mdp.pairs[pair] == (1, 3)
    assert system.feasible_actions(states[:1]).tolist() == [[True] * 5 + [False]]
    step, row = system.step(states, actions, np.random.default_rng(0)), mdp.transitions[[pair]]
    np.testing.assert_allclose(np.bincount(step.states[:, 0]) / count, row.data, atol=0.01)
    assert step.amounts.mean() == pytest.approx(mdp.amounts[pair], abs=0.03)
    assert system.expected_amounts(states[:2], actions[:2]) == pytest.approx(mdp.amounts[pair])
    after, chances = system.outcomes(states[:1], actions[:1])
    np.testing.assert_allclose(np.bincount(after[0, :, 0], chances[0]), row.data)
    with pytest.raises(dp.ModelError, match=r"stock=1\) under action \(order=5"):
        system.step(states, actions + 2, np.random.default_rng(0))


def test_a_system_too_large_to_compile_can_be_stepped():
    system = dp.models.lost_sales_system(
        stats.poisson(5), lead_time=10, holding_cost=1, shortage_cost=9
    )
    step = system.step(system.start_states(3), np.array([0, 2, 5]), np.random.default_rng(0))
    assert step.states[:, -1].tolist() == [0, 2, 5]
    with pytest.raises(dp.ModelError, match=r"[\d,]{13,} states"):
        dp.MDP.from_equation(system)
