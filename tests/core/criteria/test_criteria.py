import tracemalloc

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from benchmarks import workloads
from tests.oracle import model

FORK = model(
    [
        ["fork", "toss", "high", 0.25, 0],
        ["fork", "toss", "low", 0.75, 0],
        ["high", "stay", "high", 1, 5],
        ["low", "go", "lower", 1, 2],
        ["lower", "go", "low", 1, 0],
    ]
)


def test_classes_shares_and_bias_of_a_multichain_model():
    solution = dp.solve(FORK, dp.Average(), start="fork")
    assert solution.recurrent_classes == [["high"], ["low", "lower"]]
    np.testing.assert_allclose(solution.gain, [2, 5, 1, 1])
    np.testing.assert_allclose(solution.stationary_distribution, [0, 0.25, 0.375, 0.375])
    np.testing.assert_allclose(solution.bias, [-2 + 0.375, 0, 0.5, -0.5], atol=1e-12)


def test_what_a_criterion_lacks_is_refused():
    solution = dp.solve(FORK, dp.Discounted(0.5))
    assert not hasattr(solution, "gain")
    with pytest.raises(dp.ModelError, match="Average"):
        _ = solution.bias


def test_a_free_cycle_is_left_if_stopping_is_compulsory():
    rows = [
        ["a", "swap", "b", 1, 0],
        ["a", "exit", "end", 1, 7],
        ["b", "swap", "a", 1, 0],
        ["b", "exit", "end", 1, 3],
    ]
    mdp = model(rows, "cost", terminal=["end"])
    assert dp.solve(mdp, dp.Total(), start="a").occupancy["a", "swap"] == np.inf
    solution = dp.solve(mdp, dp.Total(must_stop=True), start="a")
    assert (solution.objective, solution.policy["a"], solution.policy["b"]) == (3, "swap", "exit")


def test_a_cycle_whose_costs_cancel():
    rows = [
        ["a", "go", "b", 1, 0.3],
        ["b", "go", "c", 1, -0.1],
        ["c", "go", "a", 1, -0.2],
        ["c", "exit", "end", 1, 4],
    ]
    mdp = model(rows, "cost", terminal=["end"])
    with pytest.raises(dp.ModelError, match="through 'a', 'b', 'c'"):
        dp.solve(mdp, dp.Total())
    np.testing.assert_allclose(dp.solve(mdp, dp.Total(must_stop=True)).value, [4.2, 3.9, 4, 0])


def test_endless_gain_against_endless_loss_is_refused():
    rows = [
        ["bet", "go", "up", 0.5, 0],
        ["bet", "go", "down", 0.5, 0],
        ["up", "x", "up", 1, 1],
        ["down", "x", "down", 1, -1],
    ]
    with pytest.raises(dp.ModelError, match="from state 'bet'"):
        dp.solve(model(rows), dp.Total())


def test_an_acyclic_model_takes_one_pass():
    rows = [[s, "step", min(s + k, 500), 0.5, 1] for s in range(500) for k in (0, 1)]
    solution = dp.solve(model(rows, "cost", terminal=[500]), dp.Total(), start=0)
    assert (solution.iterations, solution.objective) == (1, 1000)


def season(price):
    rows = [
        ["full", "sell", "empty", 1, price],
        ["full", "hold", "full", 1, 0],
        ["empty", "buy", "full", 1, -2],
        ["empty", "wait", "empty", 1, 0],
    ]
    return model(rows, start="full")


def test_data_that_change_by_period():
    seasons = [season(1), season(5), season(3)]
    joined = dp.MDP.by_period(seasons, repeat=True)
    criterion = dp.FiniteHorizon(5, terminal_value={"full": 0.5})
    report = dp.crosscheck(joined, criterion)
    assert report.agree
    for solution in report.solutions.values():
        assert solution.objective == pytest.approx(8)
        assert solution.occupancy[1, "full", "sell"] == solution.occupancy[4, "full", "sell"] == 1
    tabled = dp.MDP.from_table(joined.to_frame(), start="full")
    assert dp.solve(tabled, dp.FiniteHorizon(3)).objective == 5
    with pytest.raises(dp.ModelError, match="data for 3 periods"):
        dp.solve(tabled, criterion)
    with pytest.raises(dp.ModelError, match="FiniteHorizon"):
        dp.solve(joined, dp.Average())
    with pytest.raises(dp.ModelError, match=r"policy.at\(period\)"):
        solution.policy["full"]


def test_a_horizons_memory_does_not_grow_with_the_nonzeros():
    work = workloads.garnet(300, 10, 40)
    mdp = dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)
    dp.solve(mdp, dp.FiniteHorizon(3))  # compiling takes memory too
    tracemalloc.start()
    dp.solve(mdp, dp.FiniteHorizon(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 300 * 16


REPAIR = {"state": [0, 1, 1], "action": ["run", "slow", "fast"], "costs": [0, 10, 25]}


def machine():
    """Fails at rate 0.5; repair at rate 1 or 4 costs 10 or 25 per unit of time."""
    return dp.MDP.from_rates(
        **REPAIR, rates=[[-0.5, 0.5], [1, -1], [4, -4]], metrics={"down": [0, 1, 1]}
    )


def test_rates_give_amounts_per_unit_of_time():
    for solution in dp.crosscheck(machine(), dp.Average()).solutions.values():
        assert solution.objective == pytest.approx(25 / 9)
        assert solution.metrics["down"] == solution.occupancy[1, "fast"] == pytest.approx(1 / 9)
    mixed = dp.evaluate(machine(), dp.Average(), {0: "run", 1: {"slow": 0.5, "fast": 0.5}})
    assert mixed.objective == pytest.approx(17.5 * 0.5 / 3)


def test_rates_are_discounted_continuously():
    exact = np.linalg.solve(0.1 * np.eye(2) - [[-0.5, 0.5], [4, -4]], [0, 25])
    for mdp in (machine(), dp.MDP.from_table(machine().to_frame())):
        for criterion in (dp.Discounted(rate=0.1), dp.Discounted(float(np.exp(-0.1)))):
            solution = dp.solve(mdp, criterion)
            np.testing.assert_allclose(solution.value, exact)
            assert solution.occupancy.sum() == pytest.approx(10)


def test_discounting_durations_needs_their_distribution():
    mdp = model([["a", "go", "a", 1, 6, 2]], "reward", "duration")
    assert dp.solve(mdp, dp.Average()).objective == pytest.approx(3)
    with pytest.raises(dp.ModelError, match="'fixed' or durations='exponential'"):
        dp.solve(mdp, dp.Discounted(0.9))
    assert dp.solve(mdp, dp.Discounted(0.9, durations="fixed")).objective == pytest.approx(6 / 0.19)
    with pytest.raises(dp.ModelError, match="equal periods"):
        dp.solve(mdp, dp.FiniteHorizon(3))


def test_every_form_of_policy_evaluates_alike():
    mdp, criterion = season(5), dp.Discounted(0.5)
    table = pd.DataFrame({"state": ["full", "empty"], "action": ["sell", "buy"]})
    rule = dict(zip(table["state"], table["action"], strict=True))
    for policy in (rule, rule.get, table, pd.Series(rule), ["sell", "buy"]):
        assert dp.evaluate(mdp, criterion, policy).objective == pytest.approx(16 / 3)
    coin = dp.evaluate(mdp, criterion, {"full": {"sell": 0.5, "hold": 0.5}, "empty": "wait"})
    assert coin.objective == pytest.approx(2.5 / 0.75)
    assert coin.policy["full"] == {"sell": 0.5, "hold": 0.5}
    timed = [{"full": "hold", "empty": "wait"}, rule]
    assert dp.evaluate(mdp, dp.FiniteHorizon(2, 0.5), timed).objective == 2.5


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"full": "sell"}, "no action for state 'empty'"),
        ({"full": "buy", "empty": "buy"}, "'full' has no action 'buy'; it has 'sell', 'hold'"),
        ({"ful": "sell"}, "Did you mean 'full'"),
        ({"full": {"sell": 0.7}, "empty": "buy"}, "add to 0.7"),
        (["sell"], "each of the 2 states"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.evaluate(season(5), dp.Average(), policy)


def test_resting_is_worth_nothing_beside_a_cycle_of_mixed_signs():
    rows = [[0, "go", 1, 1, 1], [0, "stay", 0, 1, 0], [1, "go", 2, 1, -3]]
    solution = dp.solve(model([*rows, [2, "stay", 2, 1, 0], [2, "back", 0, 1, -5]]), dp.Total())
    assert (solution.value.tolist(), solution.policy[0]) == ([0, -3, 0], "stay")


@pytest.mark.parametrize("must_stop", [False, True])
def test_a_losing_cycle_beside_a_free_one_is_not_free(must_stop):
    rows = np.eye(4)[[0, 0, 0, 0, 0, 3]] / 2 + np.eye(4)[[2, 0, 1, 0, 1, 3]] / 2
    mdp = dp.MDP.from_pairs([0, 0, 1, 1, 2, 2], [0, 1] * 3, rows, [0, 0, 0, 1, -2, 0], terminal=[3])
    np.testing.assert_allclose(dp.solve(mdp, dp.Total(must_stop)).value, [0, 1, 0, 0], atol=1e-12)


def test_new_amounts_for_rates_need_their_unit():
    with pytest.raises(dp.ModelError, match='per="time"'):
        machine().with_amounts(costs=REPAIR["costs"])
    same = machine().with_amounts(costs=REPAIR["costs"], per="time")
    assert dp.solve(same, dp.Average()).objective == pytest.approx(25 / 9)


def test_a_metric_named_as_a_rate_survives_a_table():
    mdp = dp.MDP.from_rates([0, 1], [0, 0], [[0, 2], [2, 0]], costs=1, metrics={"fuel_rate": 3})
    again = dp.MDP.from_table(mdp.to_frame())
    assert dp.solve(again, dp.Average()).metrics["fuel_rate"] == pytest.approx(3)


@pytest.mark.parametrize("criterion", [dp.Average(), dp.Discounted(rate=0.1)], ids=repr)
@pytest.mark.parametrize("limits", [[], ["time_in(down) <= 100"]])
def test_a_rate_model_s_losses_are_in_the_units_that_were_typed(criterion, limits):
    def solve(slow_cost, extra=0):
        rates, costs = [[0, 1 / 3], [1, 0], [3, 0], [500, 0]], [0, slow_cost, 24, 1e6]
        pairs = ["up", "down", "down", "down"], ["run", "slow", "fast", "frantic"], rates, costs
        *pairs, costs = (column[: 3 + extra] for column in pairs)
        mdp = dp.MDP.from_rates(*pairs, costs=costs, states=["up", "down"])
        return dp.solve(mdp, criterion, subject_to=limits)

    solution, slow = solve(11), ("down", "slow")
    edge = 11 - solution.reduced_costs[slow]
    assert [solve(edge + step).policy["down"] for step in (-1e-4, 1e-4)] == ["slow", "fast"]
    ranges = dp.reward_ranges(solution, [slow]).iloc[0]
    assert ranges[["cost", "lowest"]].tolist() == pytest.approx([11, edge])
    faster_clock = solve(11, extra=1)
    assert faster_clock.q_values[:3].tolist() == pytest.approx(solution.q_values.tolist())
    assert faster_clock.reduced_costs[slow] == pytest.approx(11 - edge)
