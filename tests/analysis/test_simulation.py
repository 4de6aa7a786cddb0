import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt import models
from dpopt.core.policy import MixedPolicy
from tests.oracle import model, random_model

QUEUE = models.admission_control(4, 5, 3, 2, capacity=9)
SEASONS = models.seasonal_inventory([poisson(2), poisson(6)], holding_cost=1, backorder_cost=4)


def assert_agrees(simulation, exact):
    expected = [exact.objective, *exact.metrics]
    found = simulation.estimates
    assert (abs(found["mean"] - expected) <= 4.5 * found["std_error"] + 2e-3).all(), found


def any_action(mdp):
    return lambda state: dict.fromkeys(mdp.actions(state), 1 / len(mdp.actions(state)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("criterion", "durations"),
    [
        (dp.Discounted(0.9), False),
        (dp.Discounted(0), False),
        (dp.Discounted(0.8, durations="fixed"), True),
        (dp.Discounted(rate=0.3, durations="exponential"), True),
        (dp.FiniteHorizon(5, 0.9, terminal_value=lambda state: state), False),
        (dp.Average(), False),
        (dp.Average(), True),
    ],
)
def test_random_models(seed, criterion, durations):
    mdp = random_model(seed, terminal=seed % 2 == 1, durations=durations)
    length = {"periods": 3000, "warmup": 500} if criterion == dp.Average() else {}
    for policy in (dp.solve(mdp, criterion).policy, any_action(mdp)):
        simulation = dp.simulate(mdp, criterion, policy, runs=400, **length)
        assert_agrees(simulation, dp.evaluate(mdp, criterion, policy))


@pytest.mark.parametrize(
    ("mdp", "criterion"),
    [
        (QUEUE, dp.Average()),
        (QUEUE, dp.Discounted(rate=0.5)),
        (SEASONS, dp.FiniteHorizon(2)),
        (models.gambler(goal=10), dp.Total()),
        (models.stochastic_jobs([1, 2, 3], machines=2), dp.Total(must_stop=True)),
    ],
)
def test_library_models_and_their_metrics(mdp, criterion):
    solution = dp.solve(mdp, criterion)
    assert_agrees(dp.simulate(solution), solution)
    policy = any_action(mdp)
    assert_agrees(dp.simulate(mdp, criterion, policy), dp.evaluate(mdp, criterion, policy))


def test_intervals_cover_as_often_as_they_claim():
    solution = dp.solve(models.toymaker(), dp.Discounted(0.9))
    ends = [dp.simulate(solution, runs=40, seed=s, confidence=0.8).interval for s in range(200)]
    assert 0.7 < np.mean([low < solution.objective < high for low, high in ends]) < 0.9


def test_a_mixture_is_drawn_once():
    mdp, criterion = model([[0, "a", 0, 1, 1], [0, "b", 0, 1, 0]]), dp.FiniteHorizon(4)
    a, b = (dp.evaluate(mdp, criterion, {0: action}).policy for action in "ab")
    simulation = dp.simulate(mdp, criterion, MixedPolicy([(0.25, a), (0.75, b)]))
    assert set(simulation.totals["reward"]) == {0, 4}
    assert simulation.objective == pytest.approx(1, abs=0.08)
    paid = simulation.to_frame(50).groupby("run")["reward"].sum()
    assert paid.tolist() == simulation.totals["reward"][:50].tolist()


def test_paths_are_the_runs_behind_the_estimate():
    solution = dp.solve(SEASONS, dp.FiniteHorizon(2))
    simulation = dp.simulate(solution, runs=20, seed=3)
    paths = simulation.paths
    np.testing.assert_allclose(paths.groupby("run")["cost"].sum(), simulation.totals["cost"])
    assert paths["next_state"][::2].tolist() == paths["state"][1::2].tolist()
    assert all(solution.policy.at(r.period)[r.state] == r.action for r in paths.itertuples())
    pd.testing.assert_frame_equal(paths, dp.simulate(solution, runs=20, seed=3).paths)
    assert not paths.equals(dp.simulate(solution, runs=20, seed=4).paths)


def test_totals_that_never_end():
    free = model([[0, "go", 1, 1, 5, 0], [1, "idle", 1, 1, 0, 1]], "reward", "time", start=0)
    assert dp.simulate(dp.solve(free, dp.Total())).estimates["mean"].tolist() == [5, np.inf]
    paid = model([[0, "go", 0, 1, 5]])
    with pytest.raises(dp.ModelError, match="never stops"):
        dp.simulate(paid, dp.Total(), {0: "go"})
    assert dp.simulate(paid, dp.Total(), {0: "go"}, periods=3).objective == 15


@pytest.mark.parametrize(
    "options",
    [
        {"runs": 0},
        {"periods": 2.5},
        {"seed": -1},
        {"confidence": 95},
        {"runs": 10**7},
        {"start": 99},
    ],
)
def test_bad_options(options):
    with pytest.raises(dp.ModelError):
        dp.simulate(dp.solve(QUEUE, dp.Average()), **options)
