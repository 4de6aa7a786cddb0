import numpy as np
import pytest
from scipy.stats import poisson

import dpopt as dp
from benchmarks import published
from dpopt import models

AVERAGE, TOTAL = dp.Average(), dp.Total()
QUICK = [case for case in published.CASES if not case.large]
# The order by fresh units (a word each) and old units (a digit each), as in De Moor and others.
LIFO = "333333333 333333333 333333333 222222222 111111111 000000000 000000000 000000000 000000000"
FIFO = "444444444 443333333 433322222 332211111 322111100 221100000 211000000 110000000 100000000"


@pytest.mark.parametrize("case", QUICK, ids=lambda case: f"{case.model} {case.setting}")
def test_figure(case):
    assert case.agrees(case.compute())


@pytest.mark.parametrize(("mean", "expected"), published.ZHENG_FEDERGRUEN.items())
def test_reorder_points(mean, expected):
    mdp = models.periodic_review(poisson(mean), holding_cost=1, backorder_cost=9, fixed_cost=64)
    point, level, cost = expected
    found = dp.policy_rule(dp.solve(mdp, AVERAGE)).parameters
    assert found["S"] == level
    assert found["s"] == point or mean >= 63  # from there on the cost is flat in s
    theirs = dp.evaluate(mdp, AVERAGE, lambda stock: level - stock if stock <= point else 0)
    assert theirs.objective == pytest.approx(float(cost), abs=5e-4)


def test_the_cost_of_another_rule():
    mdp = models.periodic_review(
        poisson(6), holding_cost=1, backorder_cost=4, fixed_cost=5, capacity=18
    )
    assert dp.policy_rule(dp.solve(mdp, AVERAGE)).parameters == {"s": 4, "S": 10}
    other = dp.evaluate(mdp, AVERAGE, lambda stock: 18 - stock if stock <= 6 else 0)
    assert other.objective == pytest.approx(10.193798672, abs=1e-8)


def test_puterman():
    mdp = models.puterman_inventory()
    finite = dp.solve(mdp, dp.FiniteHorizon(3))
    values = [[4.1875, 8.0625, 12.125, 14.1875], [2, 6.25, 10, 10.5], [0, 5, 6, 5]]
    np.testing.assert_allclose(finite.value_by_period[:3], values)
    assert finite.policy.to_series().tolist() == [3, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]
    discounted = dp.solve(mdp, dp.Discounted(0.9))
    assert discounted.value.round(4).tolist() == [17.5318, 21.7213, 25.4442, 27.5318]


def test_wagner_whitin():
    solution = dp.solve(models.lot_sizing(**published.WAGNER_WHITIN), TOTAL)
    assert models.sequence(solution) == [98, 97, 121, 112, 67, 135]


@pytest.mark.parametrize(
    ("issue", "table", "cost"), [("lifo", LIFO, 1603.5974), ("fifo", FIFO, 1510.4701)]
)
def test_perishable_policy(issue, table, cost):
    solution = dp.solve(published.perishable(2, 1, 7, issue), dp.Discounted(0.99))
    orders = solution.policy.to_series().unstack().to_numpy()[:9, :9]
    assert ["".join(map(str, row)) for row in orders] == table.split()
    assert round(solution.objective, 4) == cost


@pytest.mark.parametrize(
    ("setting", "limit"), [((1, 2, 5), 5), ((0.9, 1, 20), 6), ((0.5, 1, 7.5), 4)]
)
def test_naors_threshold(setting, limit):
    solution = dp.solve(models.admission_control(*setting, holding_cost=1), AVERAGE)
    assert dp.policy_rule(solution) == f"admit when queue is below {limit}; otherwise reject"


@pytest.mark.parametrize(
    ("rates", "limit"),
    [((0.5, 1, 0.2), 4), ((0.9, 1, 0.2), 3), ((0.01, 1, 0.15), 7), ((2, 3, 1), 3)],
)
def test_slow_server_threshold(rates, limit):
    rule = dp.policy_rule(dp.solve(models.slow_server(*rates, capacity=150), AVERAGE))
    assert rule.startswith(f"wait when queue is below {limit}; otherwise use_slow")


@pytest.mark.parametrize(("holding", "order"), [([1, 2], [0, 1]), ([1, 4], [1, 0])])
def test_c_mu_rule(holding, order):
    solution = dp.solve(models.priority_queue([0.3, 0.2], [2, 0.6], holding), AVERAGE)
    assert dp.policy_rule(solution).parameters == {"order": order}


def test_wsept():
    mdp = models.stochastic_jobs([0.5, 2, 1, 0.25, 4, 1.25], [3, 1, 4, 2, 1, 5.0])
    order = dp.policy_rule(dp.solve(mdp, TOTAL)).parameters["order"]
    assert (set(order[:3]), order[0], order[3:]) == ({5, 2, 4}, 5, [1, 0, 3])  # 2 and 4 tie


def test_pinedos_sequences():
    mdp = models.single_machine([121, 79, 147, 83, 130], due_dates=[260, 266, 266, 336, 337])
    assert models.sequence(dp.solve(mdp, TOTAL)) in ([0, 1, 3, 4, 2], [1, 0, 3, 4, 2])
    mdp = models.single_machine([12, 8, 15, 9], [4, 5, 3, 5], [16, 26, 25, 27])
    assert models.sequence(dp.solve(mdp, TOTAL)) == [0, 1, 3, 2]


def test_hillier_and_lieberman():
    mdp = models.machine_maintenance()
    used = dp.solve(mdp, AVERAGE).occupancy
    assert (21 * used[used > 0]).tolist() == pytest.approx([2, 15, 2, 2])
    wait, new = "do_nothing", "replace"
    for minor, major, cost in [(wait, wait, 1923), (wait, new, 1727), (new, new, 3000)]:
        assert round(dp.evaluate(mdp, AVERAGE, [wait, minor, major, new]).objective) == cost
    solution = dp.solve(mdp, dp.Discounted(0.9), start=dict.fromkeys(mdp.states, 0.25))
    assert solution.value.tolist() == pytest.approx([14949, 16262, 18636, 19454], abs=1)
    assert round(solution.objective) == 17325
    used = solution.occupancy
    assert used[used > 0].round(3).tolist() == [1.21, 6.656, 1.067, 1.067]


def test_howards_toymaker_and_taxicab():
    toys = dp.solve(models.toymaker(), dp.FiniteHorizon(4)).value_by_period[3::-1]
    np.testing.assert_allclose(toys, [[6, -3], [8.2, -1.7], [10.22, 0.23], [12.222, 2.223]])
    assert dp.evaluate(models.toymaker(), AVERAGE, ["do_nothing"] * 2).objective == pytest.approx(1)
    taxi = dp.solve(models.taxicab(), AVERAGE)
    assert dp.policy_rule(taxi) == "always cab_stand"
    assert (taxi.bias - taxi.bias["C"]).round(2).tolist() == [-1.18, 12.66, 0]
    values = dp.solve(models.taxicab(), dp.Discounted(0.9)).value
    assert values.round(2).tolist() == [121.65, 135.31, 122.84]


@pytest.mark.parametrize(
    ("criterion", "kept"), [(AVERAGE, range(3, 26)), (dp.Discounted(0.97), range(4, 27))]
)
def test_howards_automobile(criterion, kept):
    policy = dp.solve(models.automobile(), criterion).policy
    assert dict(policy) == {age: "keep" if age in kept else "buy_12" for age in range(1, 41)}


def test_gridworld():
    best = [
        [22.0, 24.4, 22.0, 19.4, 17.5],
        [19.8, 22.0, 19.8, 17.8, 16.0],
        [17.8, 19.8, 17.8, 16.0, 14.4],
        [16.0, 17.8, 16.0, 14.4, 13.0],
        [14.4, 16.0, 14.4, 13.0, 11.7],
    ]
    wandering = [
        [3.3, 8.8, 4.4, 5.3, 1.5],
        [1.5, 3.0, 2.3, 1.9, 0.5],
        [0.1, 0.7, 0.7, 0.4, -0.4],
        [-1.0, -0.4, -0.4, -0.6, -1.2],
        [-1.9, -1.3, -1.2, -1.4, -2.0],
    ]
    mdp, criterion = models.gridworld(**published.SUTTON_BARTO_GRID), dp.Discounted(0.9)
    assert dp.solve(mdp, criterion).value.unstack().round(1).to_numpy().tolist() == best
    anywhere = dp.evaluate(mdp, criterion, lambda cell: dict.fromkeys(mdp.actions(cell), 0.25))
    assert anywhere.value.unstack().round(1).to_numpy().tolist() == wandering


def test_bold_play_is_optimal():
    mdp = models.gambler()
    bold = dp.evaluate(mdp, TOTAL, lambda capital: min(capital, 100 - capital))
    np.testing.assert_allclose(bold.value, dp.solve(mdp, TOTAL).value, atol=1e-8)
