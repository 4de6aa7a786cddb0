"""A truncation that a library model chose has no say in any answer."""

import pickle
from functools import cache
from zipfile import ZipFile

import numpy as np
import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt import models
from tests.models import questions

AVERAGE, RATE = dp.Average(), dp.Discounted(rate=0.1)
SHOP = {"demand": poisson(5), "holding_cost": 1, "shortage_cost": 9, "lead_time": 2}
STOCK = {"holding_cost": 1, "backorder_cost": 9}
SERVER = (1, [0.5, 2], [0, 5], 1)
SERVER_RULE = "rate 0.5 when queue is below 2; otherwise rate 2"


@pytest.fixture(scope="module")
def server():
    return models.service_rate_control(*SERVER)


@pytest.fixture(scope="module")
def wide():
    return dp.solve(models.service_rate_control(*SERVER, capacity=1500), RATE)


@pytest.mark.parametrize("seed", range(72))
def test_a_random_question_has_the_answer_of_a_wide_model(seed):
    questions.check(seed)


# Against recursions and formulas


def test_a_discounted_queue_admits_past_the_selfish_threshold():
    arrival, service, reward, holding, rate = 12, 3, 40, 1.5, 0.2
    value, queue = np.zeros(3000), np.arange(3000)
    for _ in range(2500):
        up, down = np.append(value[1:], -np.inf), np.append(value[0], value[:-1])
        best = arrival * np.maximum(reward + up, value) + service * down - holding * queue
        value = best / (arrival + service + rate)
    mdp = models.admission_control(arrival, service, reward, holding)
    solution = dp.solve(mdp, dp.Discounted(rate=rate))
    shown = solution.value.dropna()
    assert len(shown) > 50
    assert np.abs(shown - value[shown.index]).max() <= solution.error_bound < 1e-6 * value[0]


@pytest.mark.parametrize("surge", [300, 2_000, 40_000])
@pytest.mark.parametrize(("periods", "discount", "unit"), [(1, 1, 5), (2, 0.7, 5), (3, 1, 12)])
def test_a_rare_large_demand_is_bought_only_if_that_pays(surge, periods, discount, unit):
    demand = {2: 0.9998, surge: 0.0002}

    @cache
    def cost(stock, left):
        def after(level):
            ends = [(level - units, chance) for units, chance in demand.items()]
            return sum(p * (max(x, -9 * x) + discount * cost(x, left - 1)) for x, p in ends)

        levels = [stock, *range(max(stock, 0), 7)]
        return min(unit * (level - stock) + after(level) for level in levels) if left else 0

    mdp = models.periodic_review(demand, unit_cost=unit, **STOCK)
    solution = dp.solve(mdp, dp.FiniteHorizon(periods, discount))
    assert solution.objective == pytest.approx(cost(0, periods), rel=1e-9)


def test_a_rare_large_demand_is_bought_a_period_later():
    mdp = models.periodic_review({1: 0.9999, 30_001: 0.0001}, unit_cost=5, **STOCK)
    right = 5 + (9 * 3 + 0.9 * 5 * 4) / 0.1
    assert dp.solve(mdp, dp.Discounted(0.9)).objective == pytest.approx(right, rel=1e-9)


def test_with_no_lead_time_one_demand_sets_the_cost_and_the_stock():
    solution = dp.solve(models.periodic_review({0: 0.5, 2: 0.5}, **STOCK), dp.FiniteHorizon(20))
    path = dp.simulate(solution, runs=1).paths
    assert path["cost"].tolist()[:-1] == path["state"].tolist()[1:]
    assert set(path["cost"]) == {0, 2}


@pytest.mark.parametrize(
    ("mdp", "rule", "right"),
    [
        (models.service_rate_control(1, [1.02, 3], [0, 1], 1), lambda queue: 1.02, 50),
        (models.admission_control(4.5, 5, 3, 2), lambda queue: "admit", 4.5 * 3 - 2 * 9),
        (models.parallel_queues(0.5, [1, 1]), lambda queue: 0, 1),
        (models.periodic_review(poisson(3), **STOCK), lambda stock: max(300 - stock, 0), 297),
        (models.lost_sales(3, holding_cost=1, shortage_cost=9), lambda n: max(80 - n, 0), 77),
    ],
)
def test_a_rule_may_go_past_the_truncation(mdp, rule, right):
    assert dp.evaluate(mdp, AVERAGE, rule).objective == pytest.approx(right, rel=1e-6)


def test_it_does_not_pay_to_lose_arrivals_at_a_truncation():
    mdp = models.priority_queue([0.6, 0.15], [2, 0.35], [1, 2])
    slow = (1 / 0.35 + (0.6 / 2**2 + 0.15 / 0.35**2) / (0.7 - 0.15 / 0.35)) / 0.7  # Cobham's time
    assert dp.solve(mdp, AVERAGE).objective == pytest.approx(0.3 / 0.7 + 0.3 * slow, rel=1e-6)
    assert len(mdp.states) < 6_000


def test_a_large_network_is_compared_with_a_narrower_one():
    both = (models.criss_cross([0.5, 0.5], [2, 1, 2], capacity=cap) for cap in (None, 36))
    mdp, wide = both
    solution, right = dp.solve(mdp, AVERAGE), dp.solve(wide, AVERAGE)
    assert solution.mdp is mdp
    assert solution.objective == pytest.approx(right.objective, abs=solution.error_bound)
    shown = solution.bias.dropna()
    assert len(shown) > 100
    assert shown.to_numpy() == pytest.approx(right.bias[shown.index], rel=1e-6, abs=1e-5)


@pytest.mark.parametrize(
    ("mdp", "criterion", "right"),
    [
        (models.periodic_review(3, max_order=2, **STOCK), dp.Discounted(0.9), 900),
        (models.periodic_review(3, max_order=2, **STOCK), dp.FiniteHorizon(30), 9 * 465),
        (
            models.periodic_review(3, holding_cost=0, backorder_cost=9, fixed_cost=20),
            dp.FiniteHorizon(50),
            20,
        ),
        (models.service_rate_control(2, [0], 0, 1), RATE, 2 / 0.1**2),
        (models.admission_control(6, 5, 3, 0), RATE, 180),
        (models.admission_control(6, 5, 3, 0), AVERAGE, 18),
        (models.tandem_queues(1, [[2], [0.5]], holding_costs=[1, 0]), AVERAGE, 1),
    ],
)
def test_an_overload_or_a_free_queue_may_have_a_finite_answer(mdp, criterion, right):
    assert dp.solve(mdp, criterion).objective == pytest.approx(right, rel=1e-6)


def test_a_queue_that_grows_without_end_has_no_length(server):
    solution = dp.solve(server, AVERAGE, objective="min service_cost")
    assert solution.objective == 0
    assert solution.metrics.isna().tolist() == [True, True, False]
    assert "without end" in str(solution)


# Starts, limits and frontiers


@pytest.mark.parametrize("start", [400, "400", {0: 0.5, 400: 0.5}])
def test_a_start_may_lie_past_the_truncation(server, wide, start):
    right = wide.value[[0, 400]].mean() if isinstance(start, dict) else wide.value[400]
    assert dp.solve(server, RATE, start=start).objective == pytest.approx(right, rel=1e-6)


def test_a_start_by_position_is_in_the_users_own_model(server, wide):
    start = np.eye(len(server.states))[-1]
    right = wide.value[len(start) - 1]
    assert dp.solve(server, RATE, start=start).objective == pytest.approx(right, rel=1e-6)


@pytest.mark.parametrize("start", ["banana", -1, 2.5, (1, 2), (1, (2, 3))])
def test_a_state_that_no_truncation_has_is_unknown(server, start):
    with pytest.raises(dp.LabelError, match=r"has no state [^\n]*$"):
        dp.solve(server, RATE, start=start)


@pytest.mark.parametrize(
    "asked", [{"subject_to": "lost <= 1e-6"}, {"objective": "min on_hand + 1e7 * lost"}]
)
def test_a_strict_service_level(asked):
    shop = SHOP | {"demand": poisson(2)}
    both = (models.lost_sales(**shop, **caps) for caps in ({}, {"capacity": 45}))
    found, right = (dp.solve(mdp, AVERAGE, **asked) for mdp in both)
    assert found.objective == pytest.approx(right.objective, rel=1e-6)
    assert found.shadow_prices == pytest.approx(right.shadow_prices, rel=1e-5)


def test_a_slack_limit_leaves_the_proof_standing():
    shop = models.lost_sales(**SHOP)
    limited = dp.solve(shop, AVERAGE, subject_to="fill_rate >= 0.5")
    assert limited.mdp is shop
    assert limited.edge is None


@pytest.mark.parametrize("limit", ["time_in(200) >= 0.1", "queue_length >= 150"])
def test_a_limit_may_need_a_wider_model(limit):
    both = (models.admission_control(6, 5, 3, 2, capacity=cap) for cap in (None, 600))
    found, right = (dp.solve(mdp, AVERAGE, subject_to=limit) for mdp in both)
    assert found.objective == pytest.approx(right.objective, rel=1e-6)


def test_a_limit_that_no_truncation_can_meet_is_infeasible():
    with pytest.raises(dp.InfeasibleError, match=r"cannot go below 0\.166667\.$"):
        dp.solve(models.admission_control(6, 5, 3, 2), AVERAGE, subject_to="blocking <= 0.1")


def test_a_terminal_value_may_call_for_more_stock():
    both = (models.periodic_review(poisson(3), capacity=cap, **STOCK) for cap in (None, 200))
    criterion = dp.FiniteHorizon(3, terminal_value=lambda stock: -5 * min(stock, 50))
    found, right = (dp.solve(mdp, criterion).objective for mdp in both)
    assert found == pytest.approx(right)


def test_a_frontier_reaches_the_slowest_server():
    mdp = models.service_rate_control(1, [1.1, 3], [0, 1], 1)
    curve = dp.frontier(mdp, AVERAGE, "service_cost", max_points=10)
    assert curve.table["objective"].iloc[[0, -1]].tolist() == pytest.approx([10, 1.5], rel=1e-6)


# What is shown


def test_values_are_shown_only_where_they_are_right(server, wide):
    solution = dp.solve(server, RATE)
    assert solution.mdp is server
    for name in ("value", "q_values", "reduced_costs"):
        shown = getattr(solution, name).dropna()
        assert 30 < len(shown) < len(getattr(solution, name))
        assert shown.to_numpy() == pytest.approx(getattr(wide, name)[shown.index], 1e-6, 1e-3)
    assert solution.optimal_actions.dropna().tolist() == [[wide.policy[n]] for n in range(41)]
    assert str(solution).count("NaN") == 1


def test_the_policy_is_right_at_the_edge():
    both = (models.service_rate_control(1, [0, 2], [0, 15], 1, capacity=n) for n in (None, 900))
    solution, right = (dp.solve(mdp, RATE) for mdp in both)
    assert solution.truncated.policy[len(solution.policy) - 1] == 0  # to lose arrivals
    assert dict(solution.policy) == {queue: right.policy[queue] for queue in solution.policy}
    assert dp.policy_rule(solution).endswith("otherwise rate 2")


def test_a_blocked_server_is_not_told_to_serve():
    mdp = models.criss_cross([0.1, 0.2], [2, 1.5, 2], [1, 2, 1])
    full = mdp.truncations["capacity"].size
    assert dp.solve(mdp, AVERAGE).policy[1, full, 0] == "idle"


def test_a_proven_truncation_hides_nothing():
    mdp = models.periodic_review(poisson(10), fixed_cost=64, **STOCK)
    assert dp.solve(mdp, dp.Discounted(0.9)).q_values.notna().all()


@pytest.mark.parametrize("tol", [1e-2, 1e-9])
@pytest.mark.parametrize("method", ["auto", "value_iteration", "dual_lp"])
def test_the_truncation_keeps_within_tol(server, wide, method, tol):
    solution = dp.solve(server, RATE, method, tol)
    error = (solution.value - wide.value).abs().max()
    assert error - wide.error_bound <= solution.error_bound <= tol


def test_out_of_time_there_is_no_error_bound():
    with pytest.raises(dp.ConvergenceError, match="time limit") as caught:
        dp.solve(models.admission_control(20, 5, 30, 2), RATE, time_limit=0)
    assert caught.value.solution.error_bound == np.inf


@pytest.mark.parametrize("suffix", ["html", "xlsx", "json", "csv"])
def test_reports_take_hidden_values(server, suffix, tmp_path):
    dp.write(dp.solve(server, AVERAGE), tmp_path / f"report.{suffix}")


# Other ways to ask


def test_every_way_of_solving_widens():
    mdp = models.admission_control(12, 3, 40, 1.5)
    right = dp.solve(models.admission_control(12, 3, 40, 1.5, capacity=3000), RATE).objective
    check = dp.crosscheck(mdp, RATE, methods=["policy_iteration", "dual_lp"])
    program = dp.formulate(mdp, RATE)
    *_, last = dp.iterate(mdp, RATE, "policy_iteration")
    found = [result.objective for result in (check.reference, program.solve(), last)]
    assert check.agree
    assert [*found, program.dual.solve()] == pytest.approx([right] * 4, rel=1e-6)


def test_weights_are_for_the_users_own_states(server, wide):
    total = dp.formulate(server, RATE, weights=1).dual.solve()
    assert total == pytest.approx(wide.value[server.states].sum(), rel=1e-6)


def test_a_wider_solution_works_with_the_users_model(server):
    far = dp.solve(server, RATE, start=200)
    assert far.mdp is dp.solve(server, RATE, start=200).mdp is not server
    for policy in (far.policy, far.policy.to_frame(), dict(far.policy)):
        value = dp.evaluate(server, RATE, policy, start=200).objective
        assert value == pytest.approx(far.objective, rel=1e-6)
    assert dp.crosscheck(server, RATE, policy=far.policy, value=far.value).agree
    low, high = dp.simulate(server, RATE, far.policy, start=200, confidence=0.999).interval
    assert low < far.objective < high
    for warm in ({"initial_policy": far.policy}, {"initial_value": far.value}):
        assert dp.policy_rule(dp.solve(server, RATE, **warm)) == SERVER_RULE


def test_an_answer_is_marked_only_where_dpopt_has_one(server, wide):
    assert dp.crosscheck(server, RATE, value=wide.value, policy=wide.policy).agree
    assert not dp.crosscheck(server, RATE, value=wide.value + (wide.value.index == 3)).agree
    assert not dp.crosscheck(server, RATE, policy=lambda queue: 2).agree
    solution = dp.solve(server, AVERAGE)
    assert dp.crosscheck(server, AVERAGE, bias=solution.bias + 1, policy=solution.policy).agree
    mdp, days = models.periodic_review(poisson(3), unit_cost=12, **STOCK), dp.FiniteHorizon(3)
    plan = dp.solve(mdp, days)
    assert dp.crosscheck(mdp, days, value=plan.value_by_period, policy=plan.policy).agree


def test_a_table_is_not_stretched_past_its_end(server):
    policy = dp.solve(server, AVERAGE).policy
    for given in (policy, policy.to_series().tolist(), lambda queue: policy[queue]):
        assert dp.evaluate(server, AVERAGE, given).objective == pytest.approx(3.5)
    with pytest.raises(dp.ModelError, match="Give it as a function"):
        dp.evaluate(server, RATE, policy, start=200)


def test_a_short_run_of_an_unstable_rule(server):
    both = server, models.service_rate_control(*SERVER, capacity=2000)
    found, right = (dp.simulate(mdp, AVERAGE, lambda queue: 0.5, periods=500) for mdp in both)
    assert found.objective == pytest.approx(right.objective)


# Saving


@pytest.mark.parametrize(
    "mdp",
    [
        models.service_rate_control(*SERVER),
        models.seasonal_inventory([poisson(2), {0: 0.5, 4: 0.5}], unit_cost=12, **STOCK),
    ],
)
def test_a_saved_model_can_be_widened_and_a_saved_result_hides_the_same(mdp, tmp_path):
    criterion = RATE if mdp.continuous else dp.FiniteHorizon(2)
    solution = dp.solve(mdp, criterion, start=150)
    dp.save(mdp, tmp_path / "model.dpopt")
    dp.save(solution, tmp_path / "solution.dpopt")
    for model in (dp.load(tmp_path / "model.dpopt"), pickle.loads(pickle.dumps(mdp))):
        assert dp.solve(model, criterion, start=150).objective == pytest.approx(solution.objective)
    for again in (dp.load(tmp_path / "solution.dpopt"), pickle.loads(pickle.dumps(solution))):
        assert again.q_values.equals(solution.q_values)
        assert (again.policy, again.error_bound) == (solution.policy, solution.error_bound)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"service_rate_control"', '"eval"'),
        ('"service_rate_control"', '"forest"'),
        ('"arrival_rate", 1.0', '"arrival_rate", -1.0'),
    ],
)
def test_a_saved_recipe_is_checked(server, tmp_path, old, new):
    dp.save(server, tmp_path / "good.dpopt")
    with ZipFile(tmp_path / "good.dpopt") as good, ZipFile(tmp_path / "bad.dpopt", "w") as bad:
        for name in good.namelist():
            data = good.read(name)
            bad.writestr(name, data.replace(old.encode(), new.encode()) if "json" in name else data)
    with pytest.raises(dp.ModelError):
        dp.load(tmp_path / "bad.dpopt")


# Refusals, and their advice


def test_a_model_with_other_amounts_is_only_checked(server, wide):
    solution = dp.solve(server.with_amounts(costs=2 * server.amounts, per="decision"), RATE)
    shown = solution.value.dropna()
    assert 30 < len(shown) < len(server.states)
    assert shown.to_numpy() == pytest.approx(2 * wide.value[shown.index], rel=1e-6)
    with pytest.raises(dp.ModelError, match=r"did not choose.*capacity=60"):
        dp.solve(server.with_amounts(costs=server.metrics["service_cost"], per="decision"), RATE)


@pytest.mark.parametrize(
    ("family", "given", "cap"),
    [
        (models.slow_server, {"arrival_rate": 2, "fast_rate": 1, "slow_rate": 0.5}, "capacity"),
        (models.periodic_review, {"demand": 3, "max_order": 2, **STOCK}, "max_backlog"),
    ],
)
def test_an_overload_has_no_average(family, given, cap):
    with pytest.raises(dp.ModelError, match=f"without end.*Give the model a {cap}, or use a disc"):
        dp.solve(family(**given), AVERAGE)
    dp.solve(family(**given, **{cap: 20}), AVERAGE)
    dp.solve(family(**given), dp.Discounted(0.9))


def test_a_rule_that_falls_behind_has_no_average():
    mdp = models.periodic_review(poisson(3), **STOCK)
    for price in (dp.evaluate, dp.simulate):
        with pytest.raises(dp.ModelError, match=r"without end.*max_backlog="):
            price(mdp, AVERAGE, lambda stock: 2 * (stock < 5))


@pytest.mark.parametrize("rule", [lambda stock: -1, lambda stock: 0.5, lambda stock: "wait"])
def test_an_action_that_no_truncation_has_is_unknown(rule):
    with pytest.raises(dp.LabelError, match="has no action"):
        dp.evaluate(models.periodic_review(poisson(3), **STOCK), AVERAGE, rule)


@pytest.mark.parametrize(
    ("family", "given", "smaller"),
    [
        (models.lost_sales, SHOP | {"lead_time": 9}, {"max_order": 1}),
        (models.lost_sales, SHOP | {"lead_time": 9}, {"lead_time": 2}),
        (
            models.perishable_inventory,
            SHOP | {"shelf_life": 9, "waste_cost": 1},
            {"max_order": 1},
        ),
        (models.periodic_review, {"demand": 3, "capacity": 10**6, **STOCK}, {"capacity": 9}),
        (
            models.seasonal_inventory,
            {"demands": [3] * 50, "capacity": 5000, **STOCK},
            {"capacity": 9},
        ),
        (
            models.priority_queue,
            {"arrival_rates": [1] * 12, "service_rates": [99] * 12},
            {"capacity": 1},
        ),
        (models.forest, {"ages": 10**9}, {"ages": 9}),
        (models.gambler, {"goal": 10**6}, {"goal": 9}),
    ],
)
def test_a_model_that_is_too_large_names_a_parameter_of_its_own(family, given, smaller):
    with pytest.raises(dp.ModelError, match=f"Give a smaller .*{next(iter(smaller))}") as caught:
        family(**given)
    assert "max_transitions" not in str(caught.value)
    assert "max_states" not in str(caught.value)
    family(**given | smaller)
