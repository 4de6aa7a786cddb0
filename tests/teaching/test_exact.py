"""Exact solutions against closed forms, brute force and the floating-point programs."""

from fractions import Fraction as F

import numpy as np
import pytest

import dpopt as dp
from dpopt.core.question import ask
from dpopt.teaching import exact, slackness
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.rationals import fraction
from tests import oracle

CASES = {
    "discounted": (dp.Discounted(0.9), {}),
    "with a terminal state": (dp.Discounted(0.5), {"terminal": True}),
    "semi-Markov": (dp.Discounted(rate=0.25, durations="exponential"), {"durations": True}),
    "fixed durations": (dp.Discounted(0.9, durations="fixed"), {"durations": True}),
    "average": (dp.Average(), {}),
    "average with ties": (dp.Average(), {"rewards": [0, 1]}),
    "average with an end": (dp.Average(), {"terminal": True}),
    "average over time": (dp.Average(), {"durations": True}),
    "total": (dp.Total(), {"terminal": True, "rewards": [-2, -1, 0]}),
    "shortest path": (dp.Total(must_stop=True), {"terminal": True, "rewards": [-2, -1, 0, 1]}),
    "finite": (dp.FiniteHorizon(3, 0.5, {0: 2.5}), {"terminal": True}),
}


def small_models(case, count=10):
    criterion, options = CASES[case]
    for seed in range(count):
        mdp = oracle.random_model(seed, **options)
        if criterion.lp_data(mdp).matrix.shape[1]:
            yield mdp, criterion, 0 if seed % 2 else None


@pytest.mark.parametrize("case", CASES)
def test_the_exact_program_is_the_one_that_the_solvers_get(case):
    for mdp, criterion, start in small_models(case):
        program = ExactProgram(ask(mdp, criterion, start))
        columns, reward, supply, _ = program.standard
        matrix = [[float(column.get(k, 0)) for k in range(program.width)] for column in columns]
        assert matrix == pytest.approx(program.matrix.toarray(), abs=1e-12)
        assert np.array(reward, float) == pytest.approx(program.lp_data.reward)
        assert np.array(supply, float) == pytest.approx(program.supply)


@pytest.mark.parametrize("case", CASES)
def test_values_and_flows_agree_with_floating_point(case):
    for mdp, criterion, start in small_models(case):
        found, solution = exact(mdp, criterion, start=start), dp.solve(mdp, criterion, start=start)
        assert oracle.error(found.value, solution.value) <= solution.error_bound + 1e-11
        assert float(found.objective) == pytest.approx(solution.objective, abs=1e-7, nan_ok=True)
        table = slackness(mdp, criterion, start=start)
        assert not table.table["product"].any()
        balance = table.balance
        assert (balance.get("starts", 0) + balance["arrives"] == balance["leaves"]).all()
        if "y starts" in balance:
            arriving = balance["y starts"] + balance["y arrives"]
            assert (arriving == balance["y leaves"] + balance["y settles"]).all()
        if isinstance(criterion, dp.Discounted | dp.Average):
            policy = {state: a for state, a in found.policy.items() if state not in mdp.terminal}
            followed = dp.evaluate(mdp, criterion, policy, start=start)
            assert oracle.error(followed.value, solution.value) < 1e-7
            assert oracle.error(found.occupancy[mdp.pairs], followed.occupancy) < 1e-9


def test_discounted_values_equal_the_best_of_all_policies_exactly():
    for mdp, criterion, _ in small_models("discounted"):
        values = [oracle.exact_value(P, r, F(9, 10)) for _, P, r in oracle.policies(mdp)]
        assert exact(mdp, criterion).value.tolist() == np.max(values, axis=0).tolist()


def test_machine_maintenance(maintenance):
    found = exact(maintenance, dp.Average())
    assert found.objective == F(5000, 3)
    assert found.occupancy[found.occupancy > 0].tolist() == [F(2, 21), F(5, 7), F(2, 21), F(2, 21)]
    assert found.relative_value.tolist() == [F(-13000, 3), -3000, F(-2000, 3), 0]
    assert found.policy["major_wear"] == "overhaul"
    assert "5000/3" in str(found)


def test_it_sees_a_difference_far_below_a_solver_s_tolerance():
    mdp = oracle.model([["s", "a", "s", 1, 1], ["s", "b", "s", 1, 1.00000000001]])
    found = exact(mdp, dp.Discounted(0.999999))
    assert (found.policy["s"], found.objective) == ("b", F("1000000.00001"))


@pytest.mark.parametrize(
    ("number", "meant"),
    [
        (0.1, F(1, 10)),
        (0.1 + 0.2, F(3, 10)),
        (1 / 3, F(1, 3)),
        (1 / 101, F(1, 101)),
        (-2 / 21, F(-2, 21)),
        (0.123456789, F("0.123456789")),
        (123456789.123, F("123456789.123")),
        (1e-20, F("1e-20")),
        (1e30, F("1e30")),
    ],
)
def test_a_float_is_read_as_the_fraction_that_was_meant(number, meant):
    assert fraction(number, 1.0) == meant


def test_gains_and_losses_that_cancel_are_zero():
    assert fraction(0.4 * 3 - 0.6 * 2, 4.0) == 0


def test_long_fractions_are_rounded_only_for_printing():
    chances = np.sqrt([1, 2, 3, 5, 7]) / np.sqrt([1, 2, 3, 5, 7]).sum()
    mdp = dp.MDP.from_arrays([[np.roll(chances, s)] for s in range(5)], costs=np.eye(5)[:, :1])
    found = exact(mdp, dp.Discounted(0.9))
    assert found.objective == 2  # each column of the matrix adds to 1
    assert found.value[0].denominator > 10**20
    assert "marked ~" in str(found)


def test_a_large_model_is_refused(maintenance):
    with pytest.raises(dp.ModelError, match="4,000,000 values, and the limit is 100"):
        exact(maintenance, dp.FiniteHorizon(1_000_000))


def test_the_nearest_miss_is_where_the_policy_changes(maintenance):
    sentence = slackness(maintenance, dp.Average()).meaning[-1]
    assert "replace in state major_wear: its cost would have to improve by 2000/3" in sentence
    pair = maintenance.pairs.isin([("major_wear", "replace")])
    for saving, action in ((666, "overhaul"), (667, "replace")):
        cheaper = maintenance.with_amounts(costs=maintenance.amounts - saving * pair)
        assert dp.solve(cheaper, dp.Average()).policy["major_wear"] == action


@pytest.mark.parametrize("case", [case for case in CASES if case != "shortest path"])
def test_limits_agree_with_the_constrained_solver(case):
    compared = 0
    for mdp, criterion, start in small_models(case, 6):
        used = dp.solve(mdp, criterion, start=start).measure(dp.time_in([0]))
        limit = [dp.time_in([0]) <= round(min(0.9 * used, 100), 2)]
        try:
            found = exact(mdp, criterion, start=start, subject_to=limit)
        except dp.InfeasibleError:
            with pytest.raises(dp.InfeasibleError):
                dp.solve(mdp, criterion, start=start, subject_to=limit)
            continue
        except dp.ModelError:  # a mixture, or a free cycle
            continue
        solution, compared = dp.solve(mdp, criterion, start=start, subject_to=limit), compared + 1
        assert float(found.objective) == pytest.approx(solution.objective, abs=1e-6)
        below, above = solution.constraints.iloc[0][["price_below", "price_above"]]
        assert not found.shadow_prices.iloc[0] > below + 1e-6
        assert not found.shadow_prices.iloc[0] < above - 1e-6
    assert compared


@pytest.mark.parametrize("relation", ["<=", "=="])
def test_a_shadow_price_is_exactly_the_slope(maintenance, relation):
    low, high = (
        exact(maintenance, dp.Average(), subject_to=f"time_in(inoperable) {relation} {limit}")
        for limit in (0.05, 0.06)
    )
    assert (high.objective - low.objective) * 100 == low.shadow_prices.iloc[0] < 0
    assert sum(low.policy["minor_wear"].values()) == 1


def test_a_flow_that_no_stationary_policy_has_is_refused():
    rows = [["s", "left", "a", 1, 0], ["s", "right", "b", 1, 0]]
    rows += [[s, "stay", s, 1, int(s == "a")] for s in "ab"] + [
        [s, "back", "s", 1, 0] for s in "ab"
    ]
    with pytest.raises(dp.ModelError, match="not that of one stationary policy"):
        exact(oracle.model(rows), dp.Average(), start="s", subject_to="time_in(a) <= 0.25")


@pytest.mark.parametrize("case", CASES)
def test_weights_count_copies_of_the_process(case):
    for mdp, criterion, _ in small_models(case, 4):
        summed, mean = exact(mdp, criterion, weights=1), exact(mdp, criterion)
        assert (summed.occupancy == len(mdp.states) * mean.occupancy).all()
        if np.isfinite(summed.value.astype(float)).all():
            assert summed.objective == summed.value.sum()
            assert dp.teaching.pivots(mdp, criterion, weights=1).objectives[-1] == summed.objective


def test_a_limit_counts_all_the_weights(maintenance):
    found = slackness(maintenance, dp.Average(), weights=1, subject_to="time_in(inoperable) <= 0.2")
    assert found.solution.objective == 4 * 2600
    assert "shares of time, times 4" in found.meaning[0]
    with pytest.raises(dp.InfeasibleError, match="weights add to 4"):
        exact(maintenance, dp.Average(), weights=1, subject_to="time_in(inoperable) <= 0.05")


def test_slackness_has_a_row_for_each_limit(maintenance):
    limits = ["time_in(inoperable) <= 0.05", "time_in(new) >= 0.01"]
    found = slackness(maintenance, dp.Average(), subject_to=limits)
    assert found.limits.to_numpy().tolist() == [
        [limits[0], F(1, 20), F(-64000, 3), 0, 0],
        [limits[1], F(2, 5), 0, F(39, 100), 0],
    ]
    assert "39/100" in str(found)


def test_the_price_of_a_ratio_is_per_unit_of_the_ratio(maintenance):
    low, high = (
        exact(maintenance, dp.Average(), subject_to=f"time_in(inoperable) / time_in(new) <= {most}")
        for most in (0.5, 0.500001)
    )
    slope = (high.objective - low.objective) * 10**6
    assert float(low.shadow_prices.iloc[0]) == pytest.approx(float(slope), rel=1e-4)


def test_a_price_at_a_corner_is_not_called_the_slope(maintenance):
    """At 1/32 the policy is deterministic, and nothing lower is feasible."""
    limit = dp.time_in(["inoperable"]) <= 1 / 32
    assert "two slopes" in slackness(maintenance, dp.Average(), subject_to=limit).meaning[-1]
