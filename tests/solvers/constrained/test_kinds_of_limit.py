"""Ratios, time, periods, other objectives and sensitivity, and the text of them all."""

import pickle

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from dpopt.analysis.ranging import reward_ranges
from dpopt.core.parsing import parse_limit
from tests import oracle

approx, DISCOUNTED = pytest.approx, dp.Discounted(0.9)


def slope(solve, at, step=1e-6):
    return (solve(at + step).objective - solve(at - step).objective) / (2 * step)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("fuel<=5%", "fuel <= 0.05"),
        ("6 ≥ 2*(fuel - idle time/4) + 1", "2 * fuel - 0.5 * idle time + 1 <= 6"),
        ("'idle time' = 1_000", "idle time == 1000"),
        ("fuel <= reward", "fuel - reward <= 0"),
        ("1 - fuel / reward >= -1e-2", "(-fuel + reward) / reward >= -0.01"),
        ("fuel[2] <= 3", "fuel[2] <= 3"),
        ("fuel <= 3 each period", "fuel <= 3 each period"),
        ("fuel <= [1, 2]", "fuel <= ... each period"),
        ("share_in(hot, 'cool') <= 1", "time_in(hot, cool) / time <= 1"),
    ],
)
def test_text(engine, text, read):
    assert str(parse_limit(text, engine)) == read


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("fule <= 3", "Did you mean 'fuel'"),
        ("fuel < 3", "expected <=, >= or =="),
        ("fuel <= ", "found the end"),
        ("1 <= fuel <= 3", "two limits"),
        ("fuel * fuel <= 3", "linear"),
        ("fuel / 0 <= 3", "divides by zero"),
        ("fuel <= 1e999", "finite"),
        ("fuel <= 0,5", "expected the end"),
        ("1 <= 2", "no metric"),
        ("[1] <= [2]", "no metric"),
        ("open('x', 'w') <= 1", "no metric 'open'"),
        ("(" * 999 + "fuel <= 1", "deep"),
        ("time_in(warm) <= 1", "no state 'warm'"),
        ("fuel[0] <= 1", "needs dp.FiniteHorizon"),
        ("fuel <= 1 each period", "needs dp.FiniteHorizon"),
        ("reward / (fuel - 3) <= 1", "can be negative"),
        ("reward / fuel <= fuel", "compared with a number"),
        (True, "subject_to takes limits"),
    ],
    ids=lambda item: str(item)[:20],
)
def test_bad_limit(engine, text, fault):
    with pytest.raises(dp.ModelError, match=fault):
        dp.solve(engine, DISCOUNTED, subject_to=[text])


def test_misuse(engine):
    fuel = engine.metric("fuel")
    assert str(np.float64(2) * fuel <= np.int64(3)) == "2 * fuel <= 3"
    for fault, attempt in {
        "separate entries": lambda: 1 <= fuel <= 2,
        "strict": lambda: fuel < 2,
        "which way": lambda: dp.solve(engine, DISCOUNTED, objective=fuel),
        "cannot be the objective": lambda: dp.solve(engine, DISCOUNTED, objective="max 1 / fuel"),
        "cannot take limits": lambda: dp.solve(
            engine, DISCOUNTED, "gauss_seidel", subject_to=fuel <= 1
        ),
        "not go with": lambda: dp.solve(engine, DISCOUNTED, subject_to=fuel <= 1, history=True),
        "3 periods": lambda: dp.solve(engine, dp.FiniteHorizon(3), subject_to="fuel <= [1, 2]"),
        "0 to 2": lambda: dp.solve(engine, dp.FiniteHorizon(3), subject_to=fuel.at(3) <= 1),
    }.items():
        with pytest.raises(dp.ModelError, match=fault):
            attempt()


def test_ratio_whose_denominator_moves(engine):
    def solve(bound):
        return dp.solve(engine, DISCOUNTED, subject_to=[f"fuel / reward <= {bound}"])

    row = solve(0.3).constraints.iloc[0]
    assert (row.usage, row.valid_from, row.valid_to) == approx((0.3, 0.3, 0.3))
    assert row.shadow_price == approx(slope(solve, 0.3), rel=1e-5)
    most = dp.evaluate(engine, DISCOUNTED, ["hard", "hard"]).measure("fuel / reward")
    with pytest.raises(dp.InfeasibleError, match="cannot go above") as caught:
        dp.solve(engine, DISCOUNTED, subject_to=["fuel / reward >= 2"])
    assert caught.value.best == approx([most])


def test_share_of_time_is_a_ratio_with_an_exact_range(engine):
    def solve(bound, share=True):
        return dp.solve(engine, DISCOUNTED, subject_to=[dp.time_in("hot", share=share) <= bound])

    shared, plain = solve(0.2).constraints.iloc[0], solve(2, False).constraints.iloc[0]
    assert shared.shadow_price == approx(10 * plain.shadow_price) == slope(solve, 0.2)
    assert (shared.valid_from, shared.valid_to) == approx(
        (plain.valid_from / 10, plain.valid_to / 10)
    )
    assert solve(0.2).occupancy["hot"].sum() == approx(2)


def test_time_in_a_terminal_state():
    rows = [["up", "push", "down", 1, 5], ["up", "nurse", "up", 1, 1]]
    mdp = oracle.model(rows, terminal=["down"], start="up")
    solution = dp.solve(mdp, dp.FiniteHorizon(3), subject_to=[dp.time_in("down").at(2) >= 0.25])
    assert solution.objective == approx(0.25 * 6 + 0.75 * 7)
    assert solution.constraints["usage"][0] == approx(0.25)
    assert dp.solve(mdp, dp.Average(), subject_to="time_in(down) >= 0.25").objective == approx(0.75)
    with pytest.raises(dp.ModelError, match="process ends there"):
        dp.solve(mdp, DISCOUNTED, subject_to=[dp.time_in("down") <= 1])


@pytest.mark.parametrize("method", ["auto", "decomposition"])
def test_limit_in_each_period(engine, method):
    criterion, fuel = dp.FiniteHorizon(5, 0.8, {"cool": 2}), engine.metric("fuel")
    budgets = np.array([1, 0.5, 9, 1.2, 0.7])

    def solve(budgets):
        return dp.solve(engine, criterion, method, subject_to=[fuel.each_period() <= budgets])

    solution = solve(budgets)
    table = solution.constraints
    burnt = (solution.occupancy * np.tile(engine.metrics["fuel"], 5)).groupby("period").sum()
    assert list(table["period"]) == [0, 1, 2, 3, 4]
    assert list(table["usage"]) == approx(list(burnt / 0.8 ** np.arange(5)))
    assert list(table["slack"] > 0) == [False, False, True, False, False]
    for period, unit in enumerate(np.eye(5)):
        assert table["shadow_price"][period] == approx(
            slope(lambda h, u=unit: solve(budgets + h * u), 0), abs=1e-5
        )
    by_year = fuel.each_period() <= pd.Series(budgets).drop(2)
    assert dp.solve(engine, criterion, subject_to=by_year).objective == approx(solution.objective)


@pytest.mark.parametrize(
    "criterion", [DISCOUNTED, dp.Average(), dp.FiniteHorizon(4, 1, {"hot": -1})]
)
def test_objective_and_limit_change_places(engine, criterion):
    half = dp.solve(engine, criterion).metrics["fuel"] / 2
    first = dp.solve(engine, criterion, subject_to=[engine.metric("fuel") <= half])
    floor = [engine.metric("reward") >= first.objective]
    second = dp.solve(engine, criterion, objective="min fuel", subject_to=floor)
    assert (second.objective, second.metrics["reward"]) == approx((half, first.objective))
    assert first.shadow_prices * second.shadow_prices == approx([1])
    assert "fuel" in second.question.goal
    assert dp.crosscheck(engine, criterion, objective="min fuel", subject_to=floor).agree


@pytest.mark.parametrize("criterion", [dp.Average(), dp.Discounted(rate=0.1)])
def test_reduced_costs_are_those_of_the_priced_model(queue, criterion):
    half = dp.solve(queue, criterion).metrics["blocking"] / 2
    solution = dp.solve(queue, criterion, subject_to=[queue.metric("blocking") <= half])
    priced = queue.with_amounts(
        queue.amounts - solution.shadow_prices[0] * queue.metrics["blocking"], per="decision"
    )
    expected = dp.solve(priced, criterion).reduced_costs
    np.testing.assert_allclose(solution.reduced_costs, expected, 1e-6, 1e-6)
    assert solution.optimal_actions.map(len).value_counts()[2] == 1


@pytest.mark.parametrize("limits", [[], ["fuel <= 6"]])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("criterion", [DISCOUNTED, dp.Average()])
def test_reward_ranges(engine, criterion, sign, limits):
    def solve(amounts):
        mdp = engine.with_amounts(**{"rewards" if sign > 0 else "costs": amounts})
        return dp.solve(mdp, criterion, subject_to=limits)

    amounts = sign * engine.amounts
    solution = solve(amounts)
    table = reward_ranges(solution)
    assert np.isfinite(table[["lowest", "highest"]]).any(axis=1).all()
    for pair, row in enumerate(table.itertuples()):
        for way, end in ((-1, row.lowest), (1, row.highest)):
            for past in (-1e-3, 1e-3) if np.isfinite(end) else (-1.0,):
                moved = amounts.copy()
                moved[pair] = np.clip(end, -1e4, 1e4) + way * past
                assert np.allclose(solve(moved).flows, solution.flows) == (past < 0)
    assert reward_ranges(solution, [("hot", "hard")]).equals(table.iloc[[3]])


def test_frontier_of_the_queue(queue):
    curve = dp.frontier(queue, dp.Average(), "blocking", between=(0.03, None))
    assert curve.gap == 0
    assert curve.table["usage"][0] == approx(0.03)
    assert curve.objective_at(0.05) == approx(6.61061274)
    assert curve.table["objective"][curve.optimum] == approx(
        dp.solve(queue, dp.Average()).objective
    )
    assert "admit when queue is below 7" in repr(curve)
    coarse = dp.frontier(queue, dp.Average(), "blocking", between=(0.03, None), max_points=4)
    lost = [row.objective - coarse.objective_at(row.usage) for row in curve.table.itertuples()]
    assert max(lost) == approx(coarse.gap)
    with pytest.raises(dp.InfeasibleError, match="cannot go above 1"):
        dp.frontier(queue, dp.Average(), "blocking", between=(2, 3))


def test_crosscheck_judges_a_policy(engine):
    def check(policy):
        return dp.crosscheck(engine, DISCOUNTED, subject_to=["fuel <= 6"], policy=policy)

    assert check(dp.solve(engine, DISCOUNTED, subject_to=["fuel <= 6"]).policy).agree
    assert "breaks the limit fuel <= 6" in repr(check(["hard", "gentle"]))
    assert check(["gentle", "gentle"]).verdict == "FAILED: your policy."


@pytest.mark.parametrize("method", ["auto", "dual_lp"])
def test_solution_can_cross_to_another_process(queue, method):
    solution = dp.solve(queue, dp.Average(), method, subject_to="blocking <= 0.05")
    repr(solution.bias)
    copy = pickle.loads(pickle.dumps(solution))
    assert copy.constraints["valid_from"][0] == approx(0.0387562)
