"""System equations, environments and logs, and what a result does with each."""

import sys
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import dpopt as dp
from dpopt import approximate as ap

DISCOUNTED = dp.Discounted(0.9)
COLUMNS = ["state", "action", "next_state", "reward"]


def base_stock(state, level=8, cap=3):
    return np.clip(level - sum(state), 0, cap)


ON_A_SYSTEM = [
    partial(ap.linear_program, features=ap.polynomial(4)),
    partial(ap.fitted_value_iteration, features=ap.polynomial(4)),
    partial(ap.least_squares_policy_iteration, features=ap.polynomial(4)),
    partial(ap.q_learning, steps=150_000),
    partial(ap.rollout, base=base_stock, runs=64),
    partial(ap.tree_search, base=base_stock, runs=32, simulations=64, depth=2),
    partial(ap.policy_search, rule=base_stock, parameters={"level": range(7, 10)}, periods=60),
]


@pytest.mark.parametrize("method", ON_A_SYSTEM, ids=lambda method: method.func.__name__)
def test_a_system_gives_a_policy_that_everything_accepts(method, system, shop):
    result = method(system, DISCOUNTED)
    alone = [result.policy[state] for state in [(0, 0), (3, 2), (5, 1)]]
    exact = dp.evaluate(shop, DISCOUNTED, result.policy)
    assert alone == [exact.policy[state] for state in [(0, 0), (3, 2), (5, 1)]]
    assert result.loss == pytest.approx(exact.objective - result.optimum.objective, abs=1e-6)
    assert result.relative_loss < 0.02
    low, high = dp.simulate(shop, DISCOUNTED, result.policy, runs=500, confidence=0.999).interval
    assert low < exact.objective < high


def test_results_are_drawn(system):
    result = ap.fitted_value_iteration(system, DISCOUNTED)
    for drawn in (result, result.policy):
        assert dp.plot(drawn, Figure().add_subplot()).get_xlabel() == "stock"


@pytest.mark.parametrize("criterion", [DISCOUNTED, dp.Average()])
def test_simulating_a_system_agrees_with_its_table(system, shop, criterion):
    low, high = ap.simulate(system, criterion, base_stock, runs=500, periods=150).interval
    assert low < dp.evaluate(shop, criterion, base_stock).objective < high


def test_every_simulation_is_of_one_kind(system, shop):
    runs = ap.simulate(system, DISCOUNTED, base_stock, runs=9)
    assert type(runs) is type(dp.simulate(shop, DISCOUNTED, base_stock, runs=9)) is ap.Simulation
    totals = runs.totals["cost"]
    assert runs.interval == pytest.approx(stats.t.interval(0.95, 8, totals.mean(), totals.sem()))
    assert "95% confidence" in repr(runs)
    with pytest.raises(dp.ModelError, match=r"runs of a dp\.MDP"):
        dp.plot(runs)


def test_a_vast_system_is_never_listed(vast):
    result = ap.fitted_value_iteration(vast, DISCOUNTED, ap.polynomial(1), samples=100)
    assert result.policy[(0,) * 10] in range(9)
    assert result.value_of((0,) * 10) > 0
    assert result.loss is None
    assert "unknown" in repr(result)
    with pytest.raises(dp.ModelError, match="too large"):
        result.policy.to_frame()
    with pytest.raises(dp.LabelError, match="no state"):
        result.policy[(99,) * 10]


def test_a_system_that_ends():
    system = dp.SystemEquation(
        states={"left": range(6)},
        actions=["walk", "run"],
        noise={"luck": {0: 0.5, 1: 0.5}},
        next_state=lambda left, action, luck: np.maximum(
            left - np.where(action == "run", 3 * luck, 1), 0
        ),
        cost=1,
        terminal=[0],
        start={5: 0.5, 4: 0.5},
    )
    for result in (
        ap.fitted_value_iteration(system, dp.Total(), ap.aggregation()),
        ap.q_learning(system, dp.Total(), steps=10_000),
        ap.alpha_zero(system, dp.Total(), ap.aggregation(), iterations=2, samples=50),
    ):
        assert result.loss == 0
        assert result.policy[0] is None
    low, high = result.simulate(runs=2000).interval
    assert low < result.optimum.objective < high


def test_everything_is_seeded(shop):
    first, again, other = (ap.sarsa(shop, DISCOUNTED, steps=5000, seed=s) for s in (1, 1, 2))
    assert first.q_values.equals(again.q_values)
    assert not first.q_values.equals(other.q_values)
    assert ap.collect(shop, 50, seed=3).equals(ap.collect(shop, 50, seed=3))


@pytest.mark.parametrize(
    "features",
    [
        lambda s: [1, s.stock, max(s)],  # cannot take arrays
        lambda s: [1, s.stock, np.max(s)],  # takes them, but means something else by it
        lambda s: np.array([1, s.stock, np.maximum(*s)]),
        lambda s: [1, s.stock, np.maximum(*s)],
    ],
)
def test_a_function_of_one_state_equals_its_array(shop, features):
    table = pd.DataFrame([[1, s[0], max(s)] for s in shop.states], shop.states)
    fit = partial(ap.linear_program, shop, DISCOUNTED)
    np.testing.assert_allclose(fit(features).value, fit(table.to_numpy()).value)
    np.testing.assert_allclose(fit(features).value, fit(table[::-1]).value)


def test_aggregation_gives_a_group_one_value(shop):
    value = ap.fitted_value_iteration(shop, DISCOUNTED, ap.aggregation(sum)).value
    assert value[3, 1] == pytest.approx(value[2, 2])
    assert ap.fitted_value_iteration(shop, DISCOUNTED, ap.aggregation(bins=2)).value.nunique() == 4


@pytest.mark.parametrize(
    "method",
    [
        partial(ap.q_learning, steps=8000),
        partial(ap.sarsa, steps=15_000, exploration=0.5),
        partial(ap.fitted_q_iteration, features=np.eye(16), samples=10_000),
        partial(ap.least_squares_policy_iteration, features=ap.aggregation(), samples=10_000),
    ],
    ids=lambda method: method.func.__name__,
)
def test_an_environment(method):
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    mdp, result = dp.interop.from_gymnasium(lake), method(lake, DISCOUNTED)
    assert result.loss == result.loss_on(mdp) == 0
    assert result.policy["terminated"] is None
    assert dp.evaluate(mdp, DISCOUNTED, result.policy).objective == pytest.approx(0.9**5)
    assert result.simulate(runs=2).objective == pytest.approx(0.9**5)


def test_a_wrapper_hides_the_table():
    lake = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: -r)
    assert ap.q_learning(lake, DISCOUNTED, steps=10).loss is None


def test_continuous_observations():
    pole = gymnasium.make("CartPole-v1", max_episode_steps=80)

    def lean(state, weight):
        return int(state[2] + weight * state[3] > 0)

    options = {"runs": 2, "evaluations": 16}
    found = ap.policy_search(pole, dp.Total(), lean, {"weight": (-1.0, 1.0)}, **options)
    assert found.simulate(runs=5).objective == 80
    trees = DecisionTreeRegressor(min_samples_leaf=5)
    fitted = ap.fitted_q_iteration(pole, DISCOUNTED, regressor=trees, samples=3000, iterations=15)
    at_random = ap.simulate(pole, dp.Total(), None, runs=10).objective
    assert ap.simulate(pole, dp.Total(), fitted, runs=10).objective > 2 * at_random
    assert fitted.policy[pole.reset(seed=0)[0]] in (0, 1)
    with pytest.raises(dp.ModelError, match="discrete observations"):
        ap.q_learning(pole, DISCOUNTED)
    with pytest.raises(dp.ModelError, match="cannot be put back"):
        ap.rollout(pole, DISCOUNTED, found)


def test_an_estimate_is_the_logs_frequencies():
    rows = [("a", "go", "a", 1), ("a", "go", "b", 4), ("a", "go", "b", 4), ("b", "back", "a", 0)]
    estimate = ap.estimate_model(pd.DataFrame(rows, columns=COLUMNS), min_count=2)
    np.testing.assert_allclose(estimate.mdp.transitions.toarray(), [[1 / 3, 2 / 3], [1, 0]])
    np.testing.assert_allclose(estimate.mdp.amounts, [3, 0])
    assert estimate.counts.to_dict() == {("a", "go"): 3, ("b", "back"): 1}
    assert estimate.rare.to_dict() == {("b", "back"): 1}
    assert estimate.unseen.tolist() == [("a", "back"), ("b", "go")]
    assert estimate.mdp.actions("a") == ["go"]


def test_a_dead_end_is_never_given_a_transition():
    log = pd.DataFrame([(0, "a", 0, 1), (0, "b", 1, 2), (1, "a", 2, 3)], columns=COLUMNS)
    with pytest.raises(dp.ModelError, match="row 2 to state 2"):
        ap.estimate_model(log)
    assert ap.estimate_model(log, drop_dead_ends=True).dropped.index.tolist() == [1, 2]
    assert ap.estimate_model(log, terminal=[2]).mdp.terminal.tolist() == [2]


@pytest.mark.parametrize("last", [0, "end", None])
def test_an_ending_may_name_any_state_or_none(last):
    log = pd.DataFrame([(0, "on", 1, 1), (1, "on", last, 2)], columns=COLUMNS)
    log["terminated"] = [False, True]
    assert dp.solve(ap.estimate_model(log).mdp, dp.Total()).value[0] == 3
    assert ap.fitted_q_iteration(log, dp.Total()).value_of(0) == pytest.approx(3)


def test_tabular_fitted_q_iteration_solves_the_estimated_model(shop):
    log = ap.collect(shop, 4000, base_stock, exploration=0.3)
    log = log.drop(ap.estimate_model(log, drop_dead_ends=True).dropped.index)
    exact = dp.solve(ap.estimate_model(log).mdp, DISCOUNTED)
    for method in (ap.fitted_q_iteration, ap.least_squares_policy_iteration):
        fitted = method(log, DISCOUNTED, ap.aggregation())
        np.testing.assert_allclose([fitted.value_of(s) for s in exact.mdp.states], exact.value)


LOG = pd.DataFrame([(0, "a", 1, 1.0), (1, "a", 0, 2.0)], columns=COLUMNS)
TOY = dp.models.toymaker()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ap.q_learning(TOY, dp.FiniteHorizon(3)), "make the period a state variable"),
        (lambda: ap.q_learning(TOY, 0.9), "dp.Discounted"),
        (lambda: ap.q_learning(LOG, DISCOUNTED), "estimate_model"),
        (lambda: ap.q_learning(TOY, DISCOUNTED, steps=0), "steps must be"),
        (lambda: ap.sarsa(TOY, DISCOUNTED, exploration=2), "from 0 to 1"),
        (lambda: ap.sarsa(dp.models.gambler(), dp.Average()), "average of 0"),
        (lambda: ap.linear_program(TOY, DISCOUNTED, np.eye(3)), "2 states"),
        (lambda: ap.linear_program(TOY, DISCOUNTED, [1, np.nan]), "out_of_favour"),
        (lambda: ap.linear_program(TOY, DISCOUNTED, lambda s: 1 / 0), "ZeroDivision.*in_favour"),
        (lambda: ap.linear_program(TOY, DISCOUNTED, ap.polynomial), r"polynomial\(\)"),
        (lambda: ap.linear_program(TOY, DISCOUNTED, np.eye(2), weights=[1, -1]), "at least 0"),
        (lambda: ap.rollout(TOY, DISCOUNTED, lambda s: "sleep"), "no action 'sleep'"),
        (lambda: ap.fitted_q_iteration(LOG.drop(columns="action"), DISCOUNTED), "A log needs"),
        (lambda: ap.fitted_q_iteration(LOG.assign(reward=[1, "x"]), DISCOUNTED), "Row 1"),
        (lambda: ap.fitted_q_iteration(LOG.assign(state=[0, None]), DISCOUNTED), "Row 1"),
        (lambda: ap.fitted_q_iteration(TOY.to_frame(), DISCOUNTED), "from_table"),
        (lambda: ap.fitted_q_iteration(LOG, DISCOUNTED).policy["x"], "real numbers"),
        (lambda: ap.fitted_q_iteration(LOG, DISCOUNTED).value, "exact model"),
        (
            lambda: ap.fitted_q_iteration(LOG, DISCOUNTED, regressor=DecisionTreeClassifier()),
            "must be a",
        ),
        (lambda: ap.policy_search(TOY, DISCOUNTED, base_stock, {"level": 3}), "needs a range"),
        (lambda: ap.fitted_q_iteration(TOY, DISCOUNTED, neighbours=3), "only for a log"),
        (lambda: ap.least_squares_policy_iteration(TOY, DISCOUNTED, neighbours=3), "for a log"),
        (lambda: ap.collect(TOY, 10, exploration=0.1), "needs a policy"),
        (lambda: ap.fitted_value_iteration(TOY, DISCOUNTED, ap.aggregation(bins=2)), "is none"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(dp.ModelError, match=message):
        call()


def test_a_missing_scikit_learn_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(dp.DpoptError, match=r"dpopt\[learn\]"):
        ap.fitted_value_iteration(TOY, DISCOUNTED, regressor=object())
