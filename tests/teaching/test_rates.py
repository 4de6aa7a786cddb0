"""Lessons in continuous time are in the units that were typed, whatever the hidden clocks."""

from fractions import Fraction as F

import numpy as np
import pytest

import dpopt as dp
from dpopt.teaching import evaluation, exact, iteration_table, pivots, programs, slackness

CRITERIA = [dp.Average(), dp.Discounted(rate=1 / 3), dp.Total()]
REPAIR = dp.MDP.from_rates(
    state=["up", "down", "down"],
    action=["run", "slow", "fast"],
    rates=[[0, 1 / 3], [1, 0], [3, 0]],
    costs=[0, 10, 24],
    states=["up", "down"],
    metrics={"crew": [0, 1, 5]},
)


def random_rates(seed, criterion, fast=False):
    """Four states with two actions each. With `fast`, state 0 has a hopeless, very fast third."""
    rng, state = np.random.default_rng(seed), np.arange(4).repeat(2)
    rates = rng.integers(1, 9, (8, 4)) / rng.choice([1, 3, 7], (8, 4))
    rates[np.arange(8), state] = 0
    costs, action = rng.integers(1, 30, 8) / 3, ["a", "b"] * 4
    if fast:
        state, action = np.append(state, 0), [*action, "z"]
        rates, costs = np.vstack([rates, [0, 977, 0, 0]]), np.append(costs, 1e6)
    ends = [3] if isinstance(criterion, dp.Total) else None
    return dp.MDP.from_rates(state, action, rates, costs=costs, terminal=ends), rates, costs


def test_the_repair_model_by_hand():
    found = slackness(REPAIR, dp.Average())
    assert found.table["slack"].tolist() == [0, F(2, 5), 0]
    assert found.balance[["arrives", "leaves"]].eq(F(3, 10)).all(axis=None)
    assert "cost per unit of time would have to improve by 2/5" in found.meaning[-1]
    assert "2/15" not in str(found)
    assert pivots(REPAIR, dp.Average()).table["advantage"].tolist() == [1]
    slow = evaluation(REPAIR, dp.Average(), ["run", "slow"])
    assert slow.q_values.tolist() == [F(5, 2), F(5, 2), F(3, 2)]
    assert "g + h(down) = 10 + h(up)" in str(slow)


def test_a_probability_is_a_share_of_time():
    found = exact(REPAIR, dp.Average(), subject_to="crew <= 0.4")
    assert found.policy["down"] == {"slow": F(5, 8), "fast": F(3, 8)}
    assert evaluation(REPAIR, dp.Average(), found.policy).objective == found.objective == F(61, 25)


def test_discounting_is_no_flow_between_states():
    balance = slackness(REPAIR, dp.Discounted(rate=0.5)).balance.set_index("state")
    assert balance.loc["up"].tolist() == [F(1, 2), F(7, 11), F(5, 11), F(15, 22)]


@pytest.mark.parametrize("fast", [2, 50])
def test_gain_is_lost_until_the_state_changes(fast):
    rates = [[0, 1, 1], [0, 0, fast], [0, 0, 0], [0, 0, 0]]
    mdp = dp.MDP.from_rates([0, 0, 1, 2], ["risk", "safe", "stay", "stay"], rates, [0, 0, 1, 7])
    sentence = slackness(mdp, dp.Average()).meaning[-1]
    assert sentence.endswith("until the state changes worsens the long-run average by 3.")


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
def test_a_hopeless_fast_action_changes_no_number(seed, criterion):
    def numbers(mdp):
        plain = slackness(mdp, criterion)
        mixed = evaluation(mdp, criterion, lambda s: {"a": 1 / 3, "b": 2 / 3})
        tables = [
            plain.table.query("action != 'z'"),
            plain.balance,
            pivots(mdp, criterion).table,
            mixed.value,
            mixed.q_values.drop("z", level="action", errors="ignore"),
            iteration_table(mdp, criterion, "policy_iteration").values.round(9),
            iteration_table(mdp, criterion, "policy_iteration").progress.round(9),
        ]
        printed = str(programs(mdp, criterion, limit=None)).split("\n\n")[-1].split("-+-")[2]
        primal = [line.split("|")[0].strip() for line in printed.splitlines()[1:3]]
        return [plain.meaning, primal, *(t.to_numpy().tolist() for t in tables)]

    plain, fast = (random_rates(seed, criterion, fast)[0] for fast in (False, True))
    assert numbers(plain) == numbers(fast)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("fast", [False, True])
def test_value_iteration_follows_from_the_stated_rate(criterion, fast):
    mdp, rates, costs = random_rates(0, criterion, fast)
    state, ends = np.array([0, 0, 1, 1, 2, 2, 3, 3, 0])[: len(costs)], len(mdp.terminal)
    table = iteration_table(mdp, criterion, iterations=4)
    rate = float(F(table.caption.split("uniformised at rate ")[1].split(",")[0]))
    value, discount = np.zeros(4), criterion.rate or 0
    for row in table.values.to_numpy():
        q = (costs + rates @ value + (rate - rates.sum(axis=1)) * value[state]) / (rate + discount)
        value = np.array([q[state == s].min() for s in range(4 - ends)] + [0] * ends)
        assert row == pytest.approx(value)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_nor_does_it_change_a_price_or_a_probability(criterion):
    plain, fast = (random_rates(0, criterion, fast)[0] for fast in (False, True))
    least = dp.solve(plain, criterion, objective="min time_in(0)").objective
    usual = dp.solve(plain, criterion).measure(dp.time_in([0]))
    limit = dp.time_in([0]) <= round((least + usual) / 2, 4)
    first, second = (exact(mdp, criterion, subject_to=limit) for mdp in (plain, fast))
    assert first.shadow_prices.tolist() == second.shadow_prices.tolist() != [0]
    assert first.policy.tolist() == second.policy.tolist()
