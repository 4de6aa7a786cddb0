"""`periodic_review` with only the pairs that a question needs, against the model with them all."""

import numpy as np
import pytest
from scipy import stats

import dpopt as dp
from dpopt.models import inventory
from dpopt.solvers.shortlists import is_shortlisted

COSTS = {"holding_cost": 1, "backorder_cost": 9, "fixed_cost": 30, "unit_cost": 2}


@pytest.fixture
def both(monkeypatch):
    def build(demand, **costs):
        full = dp.models.periodic_review(demand, **costs)
        monkeypatch.setattr(inventory, "MOST_LISTED", 0)
        short = dp.models.periodic_review(demand, **costs)
        assert is_shortlisted(short)
        assert not is_shortlisted(full)
        return full, short

    return build


@pytest.mark.parametrize("seed", range(24))
def test_the_optimum_is_the_same_from_every_state(seed, both, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(inventory, "MOST_OUTCOMES", [0, np.inf][seed % 2])
    lumps = dict(zip(rng.choice(30, 3, replace=False), rng.dirichlet(np.ones(3)), strict=True))
    demand = [stats.poisson(rng.uniform(0.3, 9)), lumps, {0: 0.5, 12: 0.5}, 5][rng.integers(4)]
    full, short = both(
        demand,
        holding_cost=rng.choice([0.3, 1]),
        backorder_cost=rng.choice([1, 9]),
        fixed_cost=rng.choice([0, 4, 60]),
        unit_cost=rng.choice([0, 0.4, 3]),
        lead_time=int(rng.integers(3)),
        capacity=[None, None, 11][rng.integers(3)],
    )
    for criterion in (dp.Average(), dp.Discounted(rng.choice([0.8, 0.99])), dp.FiniteHorizon(6)):
        ours, theirs = dp.solve(short, criterion), dp.solve(full, criterion)
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)
        gap = (ours.value / theirs.value - 1).abs()
        assert not gap.max() > 1e-6
        if criterion.has_gain:
            assert is_shortlisted(ours.mdp)


@pytest.mark.parametrize("criterion", [dp.Average(), dp.Discounted(0.9), dp.FiniteHorizon(5)])
def test_any_rule_can_be_evaluated(criterion, both):
    full, short = both(stats.poisson(4), **COSTS)
    rules = [
        lambda stock: 9 - stock if stock < 2 else 0,
        lambda stock: 90 - stock if stock < -40 else 0,  # past both truncations
        lambda stock: {6: 0.5, 7: 0.5} if stock < 5 else 0,
        dp.solve(short, dp.Discounted(0.5)).policy,
    ]
    for rule in rules:
        ours, theirs = dp.evaluate(short, criterion, rule), dp.evaluate(full, criterion, rule)
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)
        np.testing.assert_allclose(ours.metrics, theirs.metrics, rtol=1e-5, atol=1e-8)
    with pytest.raises(dp.ModelError, match=r"has no action -1"):
        dp.evaluate(short, criterion, lambda stock: -1)


def test_other_questions_get_the_pairs_that_they_need(both):
    full, short = both(stats.poisson(4), **COSTS)
    questions = [
        {"subject_to": "fill_rate >= 0.99"},
        {"objective": "min backorders", "subject_to": "on_hand <= 3"},
        {"start": -200},
        {"method": "policy_iteration", "initial_policy": lambda stock: max(5 - stock, 0)},
    ]
    for asked in questions:
        ours, theirs = (dp.solve(mdp, dp.Average(), **asked) for mdp in (short, full))
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-6)
    assert not dp.crosscheck(short, dp.Average(), policy=lambda stock: max(5 - stock, 0)).agree
    assert not is_shortlisted(dp.formulate(short, dp.Average()).question.mdp)
    last = dp.FiniteHorizon(3, terminal_value=lambda stock: abs(stock))
    assert dp.solve(short, last).objective == pytest.approx(dp.solve(full, last).objective)
    rules = [dp.policy_rule(dp.solve(mdp, dp.Average())) for mdp in (short, full)]
    assert rules[0] == rules[1] is not None


def test_a_changed_model_is_refused_and_a_saved_one_is_not(both, tmp_path):
    full, short = both(stats.poisson(4), **COSTS)
    with pytest.raises(dp.ModelError, match="lists only the orders"):
        dp.solve(short.with_amounts(costs=short.metrics["on_hand"]), dp.Average())
    with pytest.raises(dp.ModelError, match="lists only the orders"):
        dp.MDP.by_period([short, short])
    dp.save(short, tmp_path / "short.dpopt")
    found = dp.solve(dp.load(tmp_path / "short.dpopt"), dp.Discounted(0.6))
    assert found.objective == pytest.approx(dp.solve(full, dp.Discounted(0.6)).objective)


def test_a_demand_of_0_or_8000():
    """Order up to 8,000 after each sale: half the time, pay for an order or else hold it all."""
    mdp = dp.models.periodic_review({0: 0.5, 8000: 0.5}, **COSTS | {"fixed_cost": 640})
    assert len(mdp.pairs) < 3 * len(mdp.states)
    assert dp.solve(mdp, dp.Average()).objective == pytest.approx((640 + 2 * 8000 + 8000) / 2)


def test_a_long_draw_is_simulated_fairly():
    mdp = dp.MDP.from_equation(
        states={"x": [0]},
        actions=["go"],
        noise={"w": {k: (k % 2) / 500 for k in range(1000)}},
        next_state=0,
        reward=lambda w: w,
    )
    totals = dp.simulate(dp.solve(mdp, dp.FiniteHorizon(1)), runs=20_000).totals["reward"]
    assert set(totals) == set(range(1, 1000, 2))
    assert totals.mean() == pytest.approx(500, abs=8)


def test_exports_lessons_and_approximations_see_every_order(both):
    full, short = both(stats.poisson(4), **COSTS)
    criterion = dp.Discounted(0.6)
    best = dp.solve(full, criterion).objective
    exported = dp.MDP.from_table(short.to_frame(), start=0)
    assert dp.solve(exported, criterion).objective == pytest.approx(best)
    fitted = dp.approximate.linear_program(short, criterion, dp.approximate.aggregation())
    assert dp.evaluate(short, criterion, fitted.policy).objective == pytest.approx(best)
    assert f"{best:.4f}"[:-1] in str(
        dp.teaching.iteration_table(short, criterion, "policy_iteration")
    )
