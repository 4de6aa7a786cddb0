"""Limits where the textbook linear program, or a tolerance, goes wrong."""

from dataclasses import replace

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from benchmarks.constrained import model
from dpopt.core.policy import MixedPolicy
from tests import oracle
from tests.test_cases import CASES, load

approx = pytest.approx
both = pytest.mark.parametrize("method", ["auto", "dual_lp"])


@both
@pytest.mark.parametrize("name", sorted(n for n in CASES if "constraints" in CASES[n]))
def test_cases(name, method):
    (mdp, criterion), case, metrics, limits = load(name), CASES[name], {}, []
    for k, constraint in enumerate(case["constraints"]):
        usage = {(state, action): amount for state, action, amount in constraint["usage"]}
        metrics[f"use{k}"] = np.array([usage.get(pair, 0.0) for pair in mdp.pairs])
        limits.append(f"use{k} <= {constraint['at_most']}")
    mdp, expect = replace(mdp, metrics=metrics), case["expect"]
    if "error" in expect:
        with pytest.raises(dp.InfeasibleError, match="infeasible: use0 cannot go below 10"):
            dp.solve(mdp, criterion, method, subject_to=limits)
        return
    solution = dp.solve(mdp, criterion, method, subject_to=limits)
    assert abs(solution.objective - expect["objective"]) <= solution.error_bound < 1e-6
    assert list(solution.constraints["shadow_price"]) == approx(expect["shadow_prices"])
    assert dp.crosscheck(mdp, criterion, subject_to=limits).agree


def threshold_queue(top):
    """Gain and blocking when admitting below `top`, from the M/M/1/K distribution."""
    share = 0.8 ** np.arange(top + 1) / (0.8 ** np.arange(top + 1)).sum()
    return 12 * (1 - share[-1]) - 2 * share @ np.arange(top + 1), share[-1]


@both
def test_admission_control(queue, method):
    solution = dp.solve(queue, dp.Average(), method, subject_to=[queue.metric("blocking") <= 0.05])
    (gain7, blocked7), (gain8, blocked8) = threshold_queue(7), threshold_queue(8)
    price, row = (gain7 - gain8) / (blocked7 - blocked8), solution.constraints.iloc[0]
    assert solution.objective == approx(gain7 + price * (0.05 - blocked7), abs=1e-7)
    assert (solution.objective, price) == approx((6.6106, 25.369), abs=5e-4)
    assert (row.shadow_price, row.valid_from, row.valid_to) == approx((price, blocked8, blocked7))
    assert solution.policy[7]["admit"] == approx(0.0329, abs=1e-4)
    assert "below 7; at 7 admit with probability 0.033" in repr(solution)


def test_breakpoint_has_two_prices(queue):
    six, seven, eight = map(threshold_queue, (6, 7, 8))
    solution = dp.solve(queue, dp.Average(), subject_to=[queue.metric("blocking") <= seven[1]])
    row = solution.constraints.iloc[0]
    assert not solution.policy.randomised
    assert row.price_below == approx((seven[0] - eight[0]) / (seven[1] - eight[1]))
    assert row.price_above == approx((six[0] - seven[0]) / (six[1] - seven[1]))
    assert (row.valid_from, row.valid_to) == approx((eight[1], six[1]))


@pytest.mark.parametrize("top", [30, 60, 90])
def test_tiny_limit(queue, top):
    (gain, blocked), (next_gain, next_blocked) = threshold_queue(top), threshold_queue(top + 1)
    limit = (blocked + next_blocked) / 2
    solution = dp.solve(queue, dp.Average(), subject_to=[queue.metric("blocking") <= limit])
    assert solution.metrics["blocking"] <= limit * (1 + 1e-8)
    assert abs(solution.objective - (gain + next_gain) / 2) <= solution.error_bound < 1e-7


@both
@pytest.mark.parametrize("discount", [0.9, 0.999999])
def test_limit_at_the_very_edge(engine, method, discount):
    criterion, used = dp.Discounted(discount), engine.metric("fuel") + engine.metric("idle time")
    least = dp.solve(engine, criterion, objective=used.minimised()).objective
    solution = dp.solve(engine, criterion, method, subject_to=[used <= least])
    assert solution.constraints["usage"][0] == approx(least, rel=1e-8)
    assert solution.constraints["price_below"][0] == np.inf
    with pytest.raises(dp.InfeasibleError, match="cannot go below"):
        dp.solve(engine, criterion, subject_to=[used <= least * (1 - 1e-8)])


@both
@pytest.mark.parametrize("money", [1e-12, 1, 1e12])
@pytest.mark.parametrize("litre", [1e-14, 1e14])
def test_units_do_not_matter(engine, method, money, litre):
    mdp = engine.with_amounts(engine.amounts * money)
    limit = litre * mdp.metric("fuel") <= 6 * litre
    solution = dp.solve(mdp, dp.Discounted(0.9), method, subject_to=[limit])
    assert solution.objective / money == approx(20.048780487804876, rel=1e-10)
    assert solution.shadow_prices[0] * litre / money == approx(1.725609756097561, rel=1e-10)
    assert solution.error_bound < 1e-6 * money


def test_one_huge_penalty(engine):
    table = engine.to_frame()
    table.loc[len(table)] = ["cool", "explode", "hot", 1, -1e15, 0, 0]
    mdp = dp.MDP.from_table(table, start={"cool": 0.75, "hot": 0.25})
    solution = dp.solve(mdp, dp.Discounted(0.9), subject_to=["fuel <= 6"])
    assert abs(solution.objective - 20.048780487804876) <= solution.error_bound < 1e-8


@both
def test_conflict_names_only_the_limits_at_fault(engine, method):
    limits = ["idle time <= 9", "fuel <= 6", "reward >= 21"]
    with pytest.raises(dp.InfeasibleError, match=r"reward cannot go above 20\.0488") as caught:
        dp.solve(engine, dp.Discounted(0.9), method, subject_to=limits)
    assert caught.value.conflict == limits[1:]
    assert caught.value.best == approx([6 + (21 - 20.0487805) / 1.72560976, 20.0487805])


def test_repeated_and_redundant_limits(engine):
    limits = ["fuel == 6", "fuel == 6", "fuel / 3 <= 2", "0.1 * fuel >= 0.6"]
    solution = dp.solve(engine, dp.Discounted(0.9), subject_to=limits)
    assert solution.objective == approx(20.048780487804876)


@both
def test_mixture_where_no_stationary_policy_will_do(mine, method):
    solution = dp.solve(mine, dp.Average(), method, subject_to=["dug <= 0.25"])
    drawn = {policy["mine"]: chance for chance, policy in solution.policy.components}
    assert drawn == approx({"dig": 0.25, "leave": 0.75})
    assert solution.stationary_distribution.to_dict() == approx({"mine": 0.25, "farm": 0.75})
    assert dp.evaluate(mine, dp.Average(), solution.policy).objective == approx(1.75)
    assert solution.policy["farm"] == "till"
    assert "draw once at the start" in repr(solution)
    with pytest.raises(dp.ModelError, match="depends on which policy is drawn"):
        solution.policy["mine"]


@both
def test_stationary_policy_that_chooses_its_class_on_the_way(method):
    rows = [["hall", "left", "A", 1, 0], ["hall", "right", "B", 1, 0]]
    mdp = oracle.model([*rows, ["A", "stay", "A", 1, 3], ["B", "stay", "B", 1, 1]], start="hall")
    solution = dp.solve(mdp, dp.Average(), method, subject_to=[dp.time_in("A") <= 0.3])
    assert solution.policy["hall"] == approx({"left": 0.3, "right": 0.7})


@both
def test_stationary_policy_among_tied_optima(method):
    rows = [[s, a, t, 1, s == "A"] for s, o in ("AB", "BA") for a, t in (("stay", s), ("go", o))]
    mdp = oracle.model([[*row[:4], float(row[4])] for row in rows], start="A")
    solution = dp.solve(mdp, dp.Average(), method, subject_to=["time_in(A) <= 0.3"])
    assert not isinstance(solution.policy, MixedPolicy)
    assert solution.objective == approx(0.3)


def test_ties_everywhere_still_randomise_once():
    mdp, discount = model(workloads.tandem, size=12)
    mdp = mdp.with_amounts(mdp.metrics["fast"])
    solution = dp.solve(mdp, dp.Discounted(discount), subject_to=["fast <= 1234.5"])
    assert solution.objective == approx(1234.5)
    assert solution.policy.to_frame()["state"].duplicated().sum() == 1


def lake(fare, *more):
    rows = [
        ["home", "stop", "end", 1, 0, 0],
        ["home", "drive", "lake", 1, -fare, 0],
        ["lake", "fish", "lake", 1, 1, 1],
        ["lake", "stop", "end", 1, 0, 0],
    ]
    return oracle.model([*rows, *more], "reward", "bait", terminal=["end"], start="home")


@both
def test_total_with_a_cycle_that_only_the_limit_stops(method):
    solution = dp.solve(lake(0), dp.Total(), method, subject_to=["bait <= 5"])
    assert (solution.objective, solution.metrics["bait"]) == approx((5, 5))
    assert solution.policy["lake"] == approx({"fish": 5 / 6, "stop": 1 / 6})
    assert solution.constraints["valid_to"][0] == np.inf
    with pytest.raises(dp.ModelError, match="as near as you like to 5"):
        dp.solve(lake(2), dp.Total(), method, subject_to=["bait <= 5"])
    with pytest.raises(dp.ModelError, match="circle for ever, through action 'fish'"):
        dp.solve(lake(0), dp.Total(), method, subject_to=["bait >= 5"])
    with pytest.raises(dp.ModelError, match="unbounded"):
        dp.solve(lake(0), dp.Total(must_stop=True), method, subject_to=["bait >= 5"])


@both
def test_total_with_a_free_cycle(method):
    rows = [["s", "wait", "s", 1, 0, 0], ["s", "go", "end", 1, 10, 1]]
    mdp = oracle.model(rows, "reward", "risk", terminal=["end"], start="s")
    solution = dp.solve(mdp, dp.Total(), method, subject_to=["risk <= 0.3"])
    drawn = {policy["s"]: chance for chance, policy in solution.policy.components}
    assert drawn == approx({"go": 0.3, "wait": 0.7})
    with pytest.raises(dp.InfeasibleError, match="cannot go below 1"):
        dp.solve(mdp, dp.Total(must_stop=True), method, subject_to=["risk <= 0.3"])


def test_total_ignores_a_paying_cycle_out_of_reach():
    mdp = lake(0, ["mint", "print", "mint", 1, 9, 0], ["mint", "stop", "end", 1, 0, 0])
    assert dp.solve(mdp, dp.Total(), subject_to=["bait <= 5"]).objective == approx(5)


@pytest.mark.parametrize("criterion", [dp.Discounted(0.999), dp.Average()])
def test_larger_model_with_two_limits(criterion):
    mdp, _ = model(workloads.tandem, size=46)
    used = dp.solve(mdp, criterion).metrics
    limits = [mdp.metric("fast") <= 0.95 * used["fast"]]
    limits.append(mdp.metric("first_queue") <= 0.9 * used["first_queue"])
    full = dp.solve(mdp, criterion, subject_to=limits)
    rough = dp.solve(mdp, criterion, subject_to=limits, tol=1e-3 * abs(full.objective))
    assert full.error_bound <= 1e-7 * abs(full.objective)
    assert abs(rough.objective - full.objective) <= rough.error_bound <= 1e-3 * abs(full.objective)
    for solution in (full, rough):
        assert solution.policy.to_frame()["state"].duplicated().sum() <= 2
        assert all(solution.measure(k.quantity) <= k.rhs * (1 + 1e-9) for k in limits)


def test_running_out_raises_with_a_policy_that_meets_the_limits(queue):
    with pytest.raises(dp.ConvergenceError, match="limit of 3 iterations") as caught:
        dp.solve(queue, dp.Average(), subject_to=["blocking <= 0.05"], max_iterations=3)
    partial = caught.value.solution
    assert not partial.converged
    assert partial.metrics["blocking"] <= 0.05 + 1e-10
    assert 1e-3 < 6.61061274 - partial.objective <= partial.error_bound < np.inf
    assert "NOT converged" in repr(partial)


@both
def test_overloaded_queue(method):
    mdp = dp.models.admission_control(6, 5, reward=3, holding_cost=2, capacity=300)
    with pytest.raises(dp.InfeasibleError, match=r"blocking cannot go below 0\.166667"):
        dp.solve(mdp, dp.Average(), method, subject_to="blocking <= 0.1")
    solution = dp.solve(mdp, dp.Average(), method, subject_to="blocking <= 0.16667")
    assert solution.metrics["blocking"] == approx(0.16667, rel=1e-9)


def test_many_limits_in_conflict():
    mdp = dp.models.lost_sales(
        {0: 0.3, 1: 0.4, 2: 0.3}, shortage_cost=0, holding_cost=1, capacity=4
    )
    limits = ["fill_rate >= 0.95 each period", "orders <= 1"]
    with pytest.raises(dp.InfeasibleError, match="infeasible together") as caught:
        dp.solve(mdp, dp.FiniteHorizon(8), subject_to=limits)
    conflict = caught.value.conflict
    for spared in conflict:
        rest = [limit for limit in conflict if limit != spared]
        assert dp.solve(mdp, dp.FiniteHorizon(8), subject_to=rest).converged


def test_crosscheck_of_a_cycle_that_a_limit_needs():
    moves, use = [[0, 1], [1, 0]], {"use": [0, 1]}
    mdp = dp.MDP.from_pairs([0, 0], [0, 1], moves, costs=[3, 2], metrics=use, terminal=[1], start=0)
    report = dp.crosscheck(mdp, dp.Total(), subject_to="use >= 4")
    assert report.agree
    assert report.reference.objective == approx(11)


def test_a_rare_state_gets_no_false_tie():
    queue = dp.models.admission_control(arrival_rate=1, service_rate=5, reward=30, holding_cost=2)
    ranges = dp.reward_ranges(dp.solve(queue, dp.Average()), [(0, "reject"), (25, "reject")])
    assert ranges["highest"].tolist() == approx([29.5, np.nan], nan_ok=True)
    assert (ranges["lowest"] == -np.inf).all()


def test_prices_that_make_two_classes_tie_stretch_no_limit():
    """Every digit counts: at these prices policy iteration stops short of the best policy."""
    moves = (
        np.array(
            [
                [0, 60, 0, 0],
                [0, 24, 0, 36],
                [0, 30, 0, 30],
                [0, 0, 60, 0],
                [0, 60, 0, 0],
                [36, 0, 24, 0],
                [24, 0, 0, 36],
                [0, 0, 0, 60],
            ]
        )
        / 60
    )
    metrics = {
        "u": [
            2.44112687077162,
            1.494900812440874,
            0.3164601112374404,
            -1.5883218953955707,
            -0.8182314466091366,
            -0.2533128149644012,
            -0.5459680959787313,
            -1.182812374631631,
        ],
        "v": [0.0, -0.6745077226402965, 0.0, 0.0, 0.0, 0.0, 0.822546633605346, -0.693368250531697],
    }
    mdp = dp.MDP.from_pairs(
        [0, 0, 1, 1, 1, 2, 2, 3],
        [0, 1, 0, 1, 2, 0, 1, 0],
        moves,
        costs=[
            2.4771696161556975,
            -0.21437718468620215,
            -0.28138100028903024,
            0.09846227486932292,
            -0.3630355038288214,
            0.18492510697216824,
            -0.6989373061877804,
            0.2791459518707147,
        ],
        metrics=metrics,
        durations=[1.0, 3.0, 0.1, 0.1, 0.1, 3.0, 1.0, 0.1],
        start=2,
    )
    limits = [mdp.metric("u") == -7.277009836728884, mdp.metric("v") <= -3.466841252658484]
    solution = dp.solve(mdp, dp.Average(), subject_to=limits)
    assert solution.objective == approx(0.936941922)
    assert solution.metrics["u"] == approx(limits[0].rhs)


@pytest.mark.parametrize("need", [1.1, 4.33, 5.7, 7.3])
def test_rounding_on_a_cycle_does_not_stall_the_search(need):
    """The only way is to count the turns of a cycle, and then stay for free."""
    moves, use = [[0.3, 0.7], [1, 0], [1, 0]], {"use": [-0.6, 0.7577, 0]}
    costs = [0.51, 0.554, 0]
    mdp = dp.MDP.from_pairs([0] * 3, range(3), moves, costs=costs, metrics=use, terminal=[1])
    with pytest.raises(dp.ModelError, match="as near as you like"):
        dp.solve(mdp, dp.Total(), subject_to=f"use >= {need}")
