"""A truncation gives the right answer, or an error that names the parameter to raise."""

import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt import models

AVERAGE = dp.Average()
SHOP = {"demand": poisson(5), "holding_cost": 1, "shortage_cost": 9, "lead_time": 3}
SERVER = (1, [0, 3], [0, 6], 1)


@pytest.fixture(scope="module")
def shop():
    return models.lost_sales(**SHOP)


@pytest.mark.parametrize(
    "asked",
    [
        {"subject_to": "fill_rate >= 0.97"},
        {"subject_to": "fill_rate >= 0.999"},
        {"objective": "min lost"},
    ],
)
def test_a_service_level_names_the_truncations(shop, asked):
    with pytest.raises(dp.DpoptError, match="capacity=26 and max_order=8"):
        dp.solve(shop, AVERAGE, **asked)


def test_a_slack_limit_leaves_the_proof_standing(shop):
    limited = dp.solve(shop, AVERAGE, subject_to="fill_rate >= 0.5")
    assert limited.objective == pytest.approx(dp.solve(shop, AVERAGE).objective)


def test_a_terminal_value_may_call_for_more_stock():
    mdp = models.periodic_review(poisson(3), holding_cost=1, backorder_cost=9)
    with pytest.raises(dp.ModelError, match="capacity="):
        dp.solve(mdp, dp.FiniteHorizon(3, terminal_value=lambda stock: -5 * min(stock, 50)))


def test_a_discount_may_let_a_queue_grow():
    mdp = models.service_rate_control(*SERVER)
    with pytest.raises(dp.ModelError, match="capacity="):
        dp.solve(mdp, dp.Discounted(rate=0.1), start=len(mdp.states) - 2)
    wide, mild = models.service_rate_control(*SERVER, capacity=200), dp.Discounted(rate=0.01)
    assert dp.solve(mdp, mild).objective == pytest.approx(dp.solve(wide, mild).objective)


def test_a_rule_that_falls_behind_has_no_plausible_cost():
    mdp = models.periodic_review(poisson(3), holding_cost=1, backorder_cost=9)
    for price in (dp.evaluate, dp.simulate):
        with pytest.raises(dp.ModelError, match="max_backlog="):
            price(mdp, AVERAGE, lambda stock: 2 * (stock < 5))
    with pytest.raises(dp.ModelError, match=r"(?s)has no action.*capacity="):
        dp.evaluate(mdp, AVERAGE, lambda stock: 90 - stock)


def test_a_loaded_model_keeps_its_truncations(tmp_path):
    dp.save(models.service_rate_control(*SERVER), tmp_path / "queue.dpopt")
    with pytest.raises(dp.ModelError, match=r"100% of its time.*capacity="):
        dp.solve(dp.load(tmp_path / "queue.dpopt"), AVERAGE, objective="min service_cost")


def test_it_does_not_pay_to_lose_arrivals_at_a_truncation():
    mdp = models.priority_queue([0.6, 0.15], [2, 0.35], [1, 2])
    slow = (1 / 0.35 + (0.6 / 2**2 + 0.15 / 0.35**2) / (0.7 - 0.15 / 0.35)) / 0.7  # Cobham's time
    assert dp.solve(mdp, AVERAGE).objective == pytest.approx(0.3 / 0.7 + 0.3 * slow, rel=1e-6)
    assert len(mdp.states) < 6_000
