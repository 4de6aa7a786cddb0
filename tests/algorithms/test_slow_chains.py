"""Models on which some policy takes astronomically long, against closed forms and fractions."""

from fractions import Fraction
from itertools import accumulate
from operator import mul

import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from benchmarks import ill_conditioned
from benchmarks.ill_conditioned import examine, lake, line
from dpopt.algorithms import auto
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import NumericalError, System
from tests import oracle


def ratios(top, bottom):
    """1, and the running products of top / bottom, exactly."""
    each = (Fraction(a) / Fraction(b) for a, b in zip(top, bottom, strict=True))
    return list(accumulate(each, mul, initial=1))


def shares(left):
    """The stationary distribution of a walk, by detailed balance."""
    weights = ratios(1 - left[:-1], left[1:])
    return (np.array(weights) / sum(weights)).astype(float)


def two_wells(size):
    """Each quarter drifts against its neighbours, so that two states attract all others."""
    return np.repeat([0.1, 0.9, 0.125, 0.875], size // 4)


@pytest.mark.parametrize("method", ["auto", "policy_iteration", "dual_lp"])
@pytest.mark.parametrize(("size", "seed"), [(100, 6), (150, 2), (200, 9), (1000, 3)])
def test_a_walk_heads_for_its_cheapest_place(size, seed, method):
    costs = np.random.default_rng(seed).random(size)
    solution = examine(line(costs), dp.Average(), method)
    away = np.abs(np.arange(size) - np.arange(size + 1)[:, None] + 0.5)  # from each meeting place
    cheapest = (9.0**-away @ costs / (9.0**-away).sum(axis=1)).min()
    assert solution.objective <= cheapest + solution.error_bound + 1e-14
    if size <= 200:
        exact = shares(np.where(solution.policy.to_series() == 0, 0.9, 0.1))
        np.testing.assert_allclose(solution.stationary_distribution, exact, rtol=1e-9)
        assert abs(solution.objective - exact @ costs) <= solution.error_bound + 1e-15 < 1e-8


@pytest.mark.parametrize("size", [40, 120, 400])
def test_a_policy_with_two_wells_is_evaluated(size):
    left, costs = two_wells(size), np.random.default_rng(0).random(size)
    result = dp.evaluate(line(costs, left[:, None]), dp.Average(), [0] * size)
    np.testing.assert_allclose(result.stationary_distribution, shares(left), rtol=1e-9)
    assert abs(result.objective - shares(left) @ costs) <= result.error_bound + 1e-15 < 1e-8


@pytest.mark.parametrize("size", [20, 90, 200, 400])
def test_the_chance_of_ruin_from_a_well(size):
    left = np.repeat([0.125, 0.875], size // 2)
    left[3] = 0.25  # or the chance would be a half
    costs = left * (np.arange(size) == 1)
    mdp = line(costs, left[:, None], terminal=[0, size - 1])
    steps = ratios(left[1:-1], 1 - left[1:-1])
    tails = np.cumsum(steps[::-1])[::-1]
    exact = [0, *(tails[1:] / tails[0]).astype(float), 0]
    solution = examine(mdp, dp.Total())
    assert oracle.error(solution.value, np.array(exact)) <= solution.error_bound + 1e-15 < 1e-9
    own, errors = System(chain := dyn.as_chain(mdp.dynamics)).factors.enclose(chain.reward)
    assert (np.abs(own + exact) <= errors).all()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("holes", "slip", "seed"), [(0.02, 0.1, 1), (0.1, 0.02, 2), (0.15, 0.1, 3)]
)
def test_three_ways_to_ask_for_the_chance_of_crossing(holes, slip, seed, shuffled):
    shape = {"side": 50, "holes": holes, "slip": slip, "seed": seed, "shuffled": shuffled}
    crossing = examine(mdp := lake(**shape), dp.Total())
    drowning = examine(lake(**shape, pays="hole", sign=-1), dp.Total(must_stop=True))
    staying = examine(lake(**shape, pays="staying"), dp.Average())
    for other, chance in ((drowning, 1 + drowning.objective), (staying, staying.objective)):
        assert abs(chance - crossing.objective) <= crossing.error_bound + other.error_bound < 1e-7
    value = np.zeros(2500)
    for _ in range(1000):  # value iteration from zero stays below the optimum
        value = dyn.backup(mdp.dynamics, value).backed_up
    assert (value <= crossing.value + crossing.error_bound + 1e-12).all()


@pytest.mark.parametrize(
    ("family", "seed"),
    [("crossings", 19), ("drownings", 6), ("drownings", 21), ("drownings", 25), ("ruins", 68)]
    + [(family, seed) for family in ("timed_walks", "fields", "ruins") for seed in (1, 2)],
)
def test_members_of_each_family(family, seed):
    examine(*ill_conditioned.FAMILIES[family](np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", [1, 6])
def test_a_limit_that_ties_two_wells_together(seed):
    mdp = line(np.random.default_rng(seed).random(400))
    solution = dp.solve(mdp, dp.Average(), subject_to=["action <= 0.3"], start=0)
    assert solution.error_bound < 1e-7
    assert solution.metrics["action"] == pytest.approx(0.3)


@pytest.mark.parametrize("seed", [4, 21, 262, 459])
def test_places_that_are_equally_good(seed):
    solution = examine(*ill_conditioned.tied_walks(np.random.default_rng(seed)))
    assert solution.error_bound < 1e-7


@pytest.mark.parametrize(
    ("seed", "gain"), [(8, 0.7053893221372423), (91, 0.1692782536700906), (179, 0.4864375127140467)]
)
def test_wells_1e16_steps_apart(seed, gain):
    """The gains are from policy iteration in 900-digit arithmetic."""
    solution = examine(*ill_conditioned.wells(np.random.default_rng(seed)), "policy_iteration")
    assert abs(solution.objective - gain) <= solution.error_bound + 1e-15 < 1e-7


def test_auto_tries_its_other_route(monkeypatch):
    def broken(*_, **__):
        raise NumericalError

    monkeypatch.setattr(auto, "policy_iteration", broken)
    assert dp.solve(dp.models.toymaker(), dp.Average()).objective == pytest.approx(2)


def test_two_equal_wells_on_a_large_square_share_the_time():
    left = np.repeat([0.125, 0.875, 0.125, 0.875], 30)
    across = line(np.zeros(120), left[:, None]).transitions
    along = line(np.zeros(120), (0.6,)).transitions
    row, column = np.divmod(states := np.arange(120**2), 120)
    metrics = {"left": 1.0 * (column < 60)}
    moves = sp.kronsum(across, along) / 2
    mdp = dp.MDP.from_pairs(states, 0 * states, moves, row / 120, metrics=metrics)
    assert dp.solve(mdp, dp.Average()).metrics["left"] == pytest.approx(0.5)
