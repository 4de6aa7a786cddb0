"""Each method against the exact optimum."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import poisson
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor

import dpopt as dp
from dpopt import approximate as ap
from tests.oracle import model, random_model

DISCOUNTED = dp.Discounted(0.9)
FITTED = [
    ap.linear_program,
    ap.fitted_value_iteration,
    ap.fitted_q_iteration,
    ap.least_squares_policy_iteration,
]
QUEUE = dp.models.admission_control(arrival_rate=4, service_rate=5, reward=3, holding_cost=2)
EXACT = {
    "costs": (dp.models.machine_maintenance(), DISCOUNTED),
    "average": (dp.models.taxicab(), dp.Average()),
    "periodic": (model([(0, "a", 1, 1, 1), (0, "b", 1, 1, 3), (1, "a", 0, 1, 0)]), dp.Average()),
    "total": (dp.models.gambler(goal=8), dp.Total()),
    "rates": (QUEUE, dp.Discounted(rate=0.5)),
    "average rates": (QUEUE, dp.Average()),
    "myopic": (dp.models.taxicab(), dp.Discounted(0)),
    "tiny": (model([(0, "a", 0, 1, 1e-9), (0, "b", 1, 1, 0), (1, "a", 1, 1, 2e-9)]), DISCOUNTED),
    "penalty": (model([(0, "a", 0, 1, 1), (0, "b", 1, 1, -1e9), (1, "a", 0, 1, 2)]), DISCOUNTED),
}


@pytest.mark.parametrize("method", FITTED)
@pytest.mark.parametrize("case", EXACT)
def test_one_feature_per_state_is_exact(method, case):
    mdp, criterion = EXACT[case]
    result, exact = method(mdp, criterion, np.eye(len(mdp.states))), dp.solve(mdp, criterion)
    np.testing.assert_allclose(result.value, exact.value, rtol=1e-6)
    np.testing.assert_allclose(dp.evaluate(mdp, criterion, result.policy).value, exact.value, 1e-6)
    assert result.loss == 0


@pytest.mark.parametrize("method", FITTED)
def test_exact_on_random_models(method):
    for seed in range(12):
        mdp = random_model(seed, terminal=seed % 2, durations=seed % 3 == 0)
        criterion = dp.Discounted(0.8, durations="fixed" if seed % 3 == 0 else None)
        result = method(mdp, criterion, ap.aggregation())
        np.testing.assert_allclose(result.value, dp.solve(mdp, criterion).value, atol=1e-6)


@pytest.mark.parametrize("criterion", [DISCOUNTED, dp.Average()])
def test_the_programs_bound_holds_for_any_features(criterion):
    for seed in range(10):
        mdp = dp.models.random_model(30, 3, seed=seed) if seed % 2 else random_model(seed)
        if seed % 3 == 0:
            mdp = mdp.with_amounts(costs=mdp.amounts)
        features = np.random.default_rng(seed).normal(size=(len(mdp.states), 3))
        features[:, 0] = 1
        result = ap.linear_program(mdp, criterion, features)
        assert mdp.sign * (result.bound - result.optimum.objective) >= -1e-9
        assert (mdp.sign * (result.value - result.optimum.value) >= -1e-6).all()


def test_generated_constraints_give_the_whole_program():
    mdp = dp.models.random_model(700, 4)
    features = np.c_[np.ones(700), np.random.default_rng(0).normal(size=(700, 8))]
    rows = features[mdp.owner] - 0.9 * mdp.transitions @ features
    whole = linprog(features.mean(axis=0), -rows, -mdp.amounts, bounds=(None, None))
    result = ap.linear_program(mdp, DISCOUNTED, features)
    assert result.value.mean() == pytest.approx(whole.fun)
    np.testing.assert_allclose(features @ result.parameters, result.value)


def test_a_sample_gives_no_bound_unless_every_constraint_holds(shop, system):
    few = ap.linear_program(shop, DISCOUNTED, ap.polynomial(2), samples=15)
    assert few.bound is None
    assert "constraints are violated" in repr(few)
    many = ap.linear_program(shop, DISCOUNTED, ap.polynomial(2), samples=3000)
    assert many.bound <= many.optimum.objective
    assert ap.linear_program(system, DISCOUNTED, ap.polynomial(2)).bound is None
    with pytest.raises(dp.ConvergenceError, match="Raise samples"):
        ap.linear_program(shop, DISCOUNTED, ap.aggregation(), samples=3)


def test_relevance_weights_move_the_fit(shop):
    fit = partial(ap.linear_program, shop, DISCOUNTED, ap.polynomial(2))
    assert fit(weights={(0, 0): 1}).value[0, 0] > fit().value[0, 0] + 0.1


def test_features_that_cannot_bound_are_refused():
    with pytest.raises(dp.InfeasibleError, match="column of ones"):
        ap.linear_program(dp.models.toymaker(), DISCOUNTED, [0, 1])


def never_order(state):
    return 0


SAMPLED = {
    "q_learning": partial(ap.q_learning, steps=200_000),
    "sarsa": partial(ap.sarsa, steps=200_000),
    "actor_critic": partial(ap.actor_critic, steps=200_000),
    "linear_program": partial(ap.linear_program, features=ap.polynomial(3), samples=50),
    "fitted_value_iteration": partial(ap.fitted_value_iteration, samples=50),
    "rollout": partial(ap.rollout, base={0: 2, 1: 0, 2: 0, 3: 0}),
    "tree_search": partial(ap.tree_search, base={0: 2, 1: 0, 2: 0, 3: 0}),
    "alpha_zero": partial(ap.alpha_zero, features=ap.aggregation(), iterations=3, base=never_order),
    "fitted_q_iteration": lambda mdp, criterion: ap.fitted_q_iteration(
        ap.collect(mdp, 50_000), criterion, model=mdp
    ),
    "least_squares_policy_iteration": lambda mdp, criterion: ap.least_squares_policy_iteration(
        ap.collect(mdp, 50_000), criterion, model=mdp
    ),
}


@pytest.mark.parametrize("criterion", [DISCOUNTED, dp.Average()])
@pytest.mark.parametrize("name", SAMPLED)
def test_each_sampled_method_is_within_one_percent(name, criterion):
    mdp = dp.models.puterman_inventory()
    best = dp.solve(mdp, criterion).objective
    assert dp.evaluate(mdp, criterion, {0: 2, 1: 0, 2: 0, 3: 0}).objective < 0.99 * best
    assert dp.evaluate(mdp, criterion, SAMPLED[name](mdp, criterion).policy).objective > 0.99 * best


@pytest.mark.parametrize(
    "regressor",
    [
        ExtraTreesRegressor(3),
        KNeighborsRegressor(1),
        MLPRegressor(hidden_layer_sizes=(16,), solver="lbfgs", max_iter=40, warm_start=True),
    ],
)
def test_regressors(regressor):
    mdp = dp.models.puterman_inventory()
    options = {"regressor": regressor, "iterations": 12}
    assert ap.fitted_value_iteration(mdp, DISCOUNTED, **options).relative_loss < 0.01
    assert ap.fitted_q_iteration(ap.collect(mdp, 50_000), DISCOUNTED, **options).loss_on(mdp) == 0
    assert not hasattr(regressor, "n_features_in_")


def test_q_learning_and_sarsa_differ_at_a_cliff():
    """Q-learning values the edge as if it never explored; SARSA counts its own slips."""
    rows = [("edge", "on", "end", 1, 1), ("edge", "off", "end", 1, -100)]
    mdp = model([("top", "go", "edge", 1, 0), *rows], terminal=["end"], start="top")
    options = {"steps": 4000, "exploration": 1.0}
    assert ap.q_learning(mdp, dp.Total(), **options).value["top"] == pytest.approx(1)
    assert ap.sarsa(mdp, dp.Total(), **options).value["top"] < 0.9


def test_rollout_is_one_step_of_policy_iteration():
    mdp = dp.models.taxicab()
    base = dict.fromkeys("ABC", "cruise")
    exact = dp.evaluate(mdp, DISCOUNTED, base).q_values
    result = ap.rollout(mdp, DISCOUNTED, base, runs=2048, horizon=100)
    np.testing.assert_allclose(result.q_values, exact, rtol=0.005)
    assert dict(result.policy) == dict(exact.groupby("state").idxmax().tolist())


def test_tree_search_sees_further_than_rollout():
    rows = [(0, "stop", "end", 1, 1), (0, "on", 1, 1, 0), (1, "stop", "end", 1, 0)]
    mdp = model([*rows, (1, "on", "end", 1, 5)], terminal=["end"], start=0)
    assert ap.rollout(mdp, dp.Total(), lambda state: "stop").loss == 4
    assert ap.tree_search(mdp, dp.Total(), lambda state: "stop").loss == 0


def test_search_and_refit_improves_round_by_round(shop):
    options = {"iterations": 5, "depth": 1, "simulations": 128, "base": never_order}
    result = ap.alpha_zero(shop, dp.Average(), ap.aggregation(), **options)
    assert result.relative_loss < min(0.01, result.history[0].relative_loss / 2)


def test_policy_search_finds_the_optimal_reorder_rule():
    mdp = dp.models.periodic_review(poisson(2), fixed_cost=5, holding_cost=1, backorder_cost=4)

    def rule(stock, s, S):
        return S - stock if stock <= s else 0

    for options in ({}, {"evaluations": 60}):
        found = ap.policy_search(
            mdp, dp.Average(), rule, {"s": range(-2, 5), "S": range(10)}, **options
        )
        assert found.relative_loss < 0.01
        assert "passed over" in repr(found)
    assert "differential evolution" in repr(found)
    with pytest.raises(dp.ModelError, match=r"No candidate.*s=4, S=1"):
        ap.policy_search(mdp, dp.Average(), rule, {"s": [4], "S": [1]})


@pytest.mark.parametrize("method", [ap.fitted_value_iteration, ap.fitted_q_iteration])
@pytest.mark.parametrize("iterations", [None, 10])
def test_divergence_raises(method, iterations):
    mdp = dp.MDP.from_arrays([[[0, 1]], [[0, 1]]], [[1], [1]])
    with pytest.raises(dp.ConvergenceError, match="diverge"):
        method(mdp, DISCOUNTED, [1, 2], iterations=iterations)


def test_chattering_raises_and_has_two_cures():
    mdp = dp.MDP.from_arrays(np.eye(3)[[[0, 1], [0, 2], [1, 2]]], [[1, 0], [0, 1], [0, 2]])
    run = partial(ap.least_squares_policy_iteration, mdp, DISCOUNTED, ap.polynomial(1))
    with pytest.raises(dp.ConvergenceError, match="chatter") as caught:
        run()
    assert run(conservative=True).loss < 0.1
    soft = run(temperature=2)
    assert soft.policy.randomised
    assert soft.loss < caught.value.solution.loss
