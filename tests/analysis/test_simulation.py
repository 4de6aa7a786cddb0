import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt import models
from dpopt.analysis.moments import known, moments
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


def queue(load):
    return models.service_rate_control(load, [1], [0], 1, capacity=round(30 / (1 - load)))


def two_parts(chance):
    rows = [[s, "a", s, 1 - chance, s] for s in (0, 1)] + [
        [s, "a", 1 - s, chance, s] for s in (0, 1)
    ]
    return model(rows, start=0)


def rare_prize(chance, noise):
    """A prize worth 1 on average, beside a toss for `noise`."""
    first = [[0, "a", 1, chance, 0], [0, "a", 2, 0.5, 0], [0, "a", 3, 0.5 - chance, 0]]
    return model([*first, [1, "a", 3, 1, 1 / chance], [2, "a", 3, 1, noise]], start=0, terminal=[3])


WAIT = model([[0, "a", 0, 0.95, 1], [0, "a", 1, 0.05, 1]], start=0, terminal=[1])
CLASSES = model(
    [[0, "a", 1, 0.97, 0], [0, "a", 2, 0.03, 0], [1, "a", 1, 1, 1], [2, "a", 2, 1, 50]], start=0
)
UNEVEN = model(
    [[s, "a", to, 0.5, 5 - 5 * s, 1 + 19 * s] for s in (0, 1) for to in (0, 1)],
    "reward",
    "duration",
)
CYCLE = model([[s, "a", (s + 1) % 7, 1, s * s] for s in range(7)], start=0)
DESCENT = model([[s, "a", max(s - 1, 0), 1, s] for s in range(200)], start=199)


@pytest.mark.parametrize(
    ("mdp", "criterion", "options"),
    [
        (queue(0.7), dp.Average(), {"periods": 3000}),
        (CLASSES, dp.Average(), {"periods": 100}),
        (CYCLE, dp.Average(), {"periods": 100}),
        (UNEVEN, dp.Average(), {"periods": 1000}),
        (rare_prize(5e-4, 1), dp.Total(), {}),
        (rare_prize(5e-4, 0), dp.FiniteHorizon(3), {}),
        (models.toymaker(), dp.Discounted(0.99), {"runs": 3}),
    ],
)
def test_awkward_problems_get_an_interval_that_covers(mdp, criterion, options):
    solution = dp.solve(mdp, criterion)
    ends = [dp.simulate(solution, seed=seed, **options).interval for seed in range(60)]
    assert sum(low <= solution.objective <= high for low, high in ends) >= 52


def test_default_runs_grow_until_a_slow_chain_has_mixed():
    solution = dp.solve(two_parts(2e-5), dp.Average())
    simulation = dp.simulate(solution, confidence=0.999)
    low, high = simulation.interval
    assert 0.3 < low < 0.5 < high < 0.7
    assert simulation.to_frame(1)["state"][0] == 0
    assert pickle.loads(pickle.dumps(simulation)).interval == (low, high)


@pytest.mark.parametrize(
    ("mdp", "criterion", "options"),
    [
        (queue(0.9), dp.Average(), {"periods": 1000}),
        (queue(0.8), dp.Average(), {"periods": 3000, "warmup": 0, "runs": 500}),
        (two_parts(1e-4), dp.Average(), {"periods": 100}),
        (DESCENT, dp.Average(), {"periods": 500}),
        (UNEVEN, dp.Average(), {"periods": 30, "runs": 2000}),
        (CLASSES, dp.Average(), {"periods": 100, "runs": 30}),
        (WAIT, dp.Total(), {"periods": 40}),
        (WAIT, dp.Total(), {"runs": 5}),
        (WAIT, dp.Total(), {"runs": 1}),
        (models.toymaker(), dp.Discounted(0.999), {"periods": 1000, "runs": 30}),
        (rare_prize(1e-4, 0), dp.Total(), {"runs": 100}),
        (rare_prize(1e-4, 1), dp.Discounted(0.9), {"runs": 100}),
    ],
)
def test_a_doubtful_interval_is_withheld_and_the_advice_works(mdp, criterion, options):
    solution = dp.solve(mdp, criterion)
    simulation = dp.simulate(solution, **options)
    assert simulation.estimates.iloc[0][["low", "high"]].isna().all()
    assert "No interval for" in repr(simulation)
    with pytest.raises(dp.ModelError, match="no interval") as refusal:
        _ = simulation.interval
    advice = re.findall(r"(\w+)=([\d_]*)", str(refusal.value))
    options = options | {name: int(size) if size else None for name, size in advice}
    low, high = dp.simulate(solution, confidence=0.999, **options).interval
    assert low <= solution.objective <= high


@pytest.mark.parametrize(
    ("mdp", "criterion"),
    [
        (two_parts(1e-9), dp.Average()),
        (two_parts(1e-15), dp.Average()),
        (rare_prize(1e-9, 0), dp.Total()),
        (rare_prize(1e-9, 1), dp.FiniteHorizon(2)),
    ],
)
def test_what_no_simulation_can_reach_has_no_interval(mdp, criterion):
    assert "dp.evaluate" in dp.simulate(dp.solve(mdp, criterion)).doubts["reward"]


def test_each_metric_is_judged_by_itself():
    simulation = dp.simulate(dp.solve(queue(0.5), dp.Average()), periods=2000)
    assert list(simulation.doubts) == ["at_capacity"]
    assert simulation.estimates.loc["service_cost", ["low", "high"]].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        (dp.Discounted(0.7), {}),
        (dp.Discounted(0.7, durations="fixed"), {}),
        (dp.FiniteHorizon(4, 0.9, terminal_value=lambda state: state), {}),
        (dp.Total(), {}),
        (dp.Average(), {"periods": 100}),
    ],
)
def test_the_moments_are_those_of_the_runs(criterion, options):
    ends = criterion != dp.Average()
    mdp = (
        WAIT
        if criterion == dp.Total()
        else random_model(3, terminal=ends, durations=bool(criterion.durations))
    )
    exact = dp.evaluate(mdp, criterion, any_action(mdp))
    simulation = dp.simulate(exact, runs=50_000, **options)
    found = known(
        simulation._runs, 0, moments(exact.question, exact.policy, simulation._runs.samplers)[:1]
    )
    totals = simulation.totals["reward"]
    assert found.mean == pytest.approx(exact.objective)
    assert found.variance == pytest.approx(totals.var(), rel=0.06)
    assert found.third / found.variance**1.5 == pytest.approx(totals.skew(), abs=0.1)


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
