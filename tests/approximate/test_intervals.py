import gymnasium as gym
import numpy as np
import pytest

import dpopt as dp
from dpopt import approximate as ap


def system(**parts):
    return dp.SystemEquation(states={"x": range(500)}, actions=["a"], start=0, **parts)


def queue(up):
    return system(
        noise={"move": {1: up, -1: 1 - up}},
        next_state=lambda x, move: np.clip(x + move, 0, 499),
        cost=lambda x: x,
    )


def until_success(chance):
    noise = {"won": {1: chance, 0: 1 - chance}}
    return system(noise=noise, next_state=lambda won: won, cost=lambda x: x + 1, terminal=[1])


def bet(chance):
    noise = {"won": {1: chance, 0: 1 - chance}}
    return system(noise=noise, next_state=lambda x: x + 1, reward=lambda won: won, terminal=[1])


CLIMB = system(
    noise={"jitter": {0: 0.5, 1: 0.5}},
    next_state=lambda x: np.minimum(x + 1, 180),
    cost=lambda x, jitter: x + jitter,
)


def run(model, criterion, **options):
    return ap.simulate(model, criterion, lambda x: "a", **options)


@pytest.mark.parametrize(
    ("model", "criterion", "options", "advice"),
    [
        (queue(0.499), dp.Average(), {"periods": 300}, "periods="),
        (queue(0.45), dp.Average(), {"periods": 300, "runs": 10}, "periods="),
        (queue(0.1), dp.Average(), {"periods": 3}, "periods="),
        (CLIMB, dp.Average(), {"periods": 300}, "periods="),
        (queue(0.3), dp.Discounted(0.99), {"periods": 100}, "Raise periods="),
        (until_success(0.05), dp.Total(), {"periods": 40}, "Raise periods="),
        (bet(1e-6), dp.Total(), {}, "same total"),
        (bet(0.01), dp.Total(), {"runs": 400}, "Try runs="),
    ],
)
def test_runs_that_speak_against_an_interval_give_none(model, criterion, options, advice):
    with pytest.raises(dp.ModelError, match=advice):
        _ = run(model, criterion, **options).interval


@pytest.mark.parametrize(
    ("model", "criterion", "exact"),
    [(until_success(0.3), dp.Total(), 1 / 0.3), (bet(0.03), dp.Total(), 0.03)],
)
def test_skewed_totals_are_covered(model, criterion, exact):
    ends = [run(model, criterion, seed=seed).interval for seed in range(60)]
    assert sum(low < exact < high for low, high in ends) >= 52


def test_default_runs_outlast_a_long_start():
    low, high = run(CLIMB, dp.Average()).interval
    assert low < 180.5 < high


def test_a_time_limit_that_cuts_runs_off_leaves_no_interval():
    def wander(limit):
        return ap.simulate(
            gym.make("FrozenLake-v1", max_episode_steps=limit), dp.Total(), None, runs=1500
        )

    assert "max_episode_steps=" in wander(10).doubts["reward"]
    assert not wander(1000).doubts
