"""`auto` on models large enough for its sweeps and iterative solvers, against an LU."""

from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import dpopt as dp
from benchmarks import workloads
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.policy_iteration import policy_iteration
from tests import oracle

WORK = {
    "inventory": lambda: workloads.inventory(220, 8),
    "lost_sales": lambda: workloads.lost_sales(3, 6, 12),
    "tandem": lambda: workloads.tandem(56),
    "garnet": lambda: workloads.garnet(400),
    "maze": lambda: workloads.maze(30),
    "replacement": lambda: workloads.replacement(3000),
}


def build(work, reward=None, **options):
    reward = work.reward if reward is None else reward
    return dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=reward, **options)


def check(mdp, criterion, tol=None):
    exact = dp.solve(mdp, criterion, "policy_iteration", evaluation="direct")
    found = dp.solve(mdp, criterion, tol=tol)
    bound = found.error_bound + exact.error_bound
    assert oracle.error(found.value, exact.value) <= bound
    followed = dp.evaluate(mdp, criterion, found.policy)
    assert oracle.error(followed.value, exact.value) <= 2 * bound + followed.error_bound
    if tol is None:
        floor = 1e-12 if criterion == dp.Average() else 1e-20  # a gain is as exact as the rewards
        np.testing.assert_allclose(found.value, exact.value, rtol=2e-7, atol=floor)
    assert found.error_bound <= (tol or np.inf)
    return found


@pytest.mark.parametrize("tol", [None, 1e-4])
@pytest.mark.parametrize("family", WORK)
def test_families(family, tol):
    work = WORK[family]()
    mdp = build(work)
    found = check(mdp, dp.Discounted(work.discount), tol)
    q = work.reward + work.discount * (work.transitions @ found.value.to_numpy())
    backed_up = np.maximum.reduceat(q, np.flatnonzero(np.diff(work.state, prepend=-1)))
    assert oracle.error(backed_up, found.value) <= 2 * found.error_bound
    assert found.occupancy.to_numpy() @ work.reward == pytest.approx(found.objective, abs=2e-4)
    average = check(mdp, dp.Average(), tol)
    assert average.occupancy.to_numpy() @ work.reward == pytest.approx(average.objective, abs=2e-4)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_unit_of_money_does_not_matter(scale):
    work = WORK["tandem"]()
    plain, scaled = (check(build(work, work.reward * s), dp.Discounted(0.999)) for s in (1, scale))
    np.testing.assert_allclose(scaled.value / scale, plain.value, rtol=1e-7)


@pytest.mark.parametrize("family", ["garnet", "tandem", "maze"])
def test_a_ruinous_state_and_a_worthless_one_spoil_nothing(family):
    work = WORK[family]()
    count = work.transitions.shape[1]
    ends = dyn.selector(np.arange(count + 2).clip(count), count + 2)
    ends.indices[:count] += np.arange(count) % 2
    mdp = dp.MDP.from_pairs(
        np.concatenate([work.state, np.arange(count + 2)]),
        np.concatenate([work.action, np.full(count + 2, 99)]),
        sp.vstack([sp.hstack([work.transitions, sp.csr_array((len(work.state), 2))]), ends]),
        rewards=np.concatenate([work.reward, np.full(count, -500.0), [0, -1e12]]),
    )
    assert check(mdp, dp.Discounted(0.99)).value[count] == 0


def test_values_that_fade_with_distance_keep_their_digits():
    state, step = workloads.all_pairs(600, 2)
    ahead = np.clip(state + 2 * step - 1, 0, 599)
    work = workloads.pack(state, step, 1.0 * (ahead == 599), ahead[:, None], 1.0, 0.9)
    for method in ("auto", "value_iteration", "prioritized_sweeping"):
        found = dp.solve(build(work, terminal=[599]), dp.Discounted(0.9), method)
        np.testing.assert_allclose(found.value[:599], 0.9 ** np.arange(599)[::-1], rtol=1e-7)
        assert set(found.policy.to_series()[:599]) == {1}


@pytest.mark.parametrize("must_stop", [False, True])
def test_shortest_path_in_a_maze(must_stop):
    check(build(WORK["maze"](), terminal=[10 * 30 + 20]), dp.Total(must_stop))


@pytest.mark.parametrize("copies", [10, 150])
def test_many_slow_ladders(copies):
    """A climb ends once in 7e10 tries, and three in four climbs are on a winning ladder."""
    rows = [["hub", "settle", "end", 1, 0.625]]
    for ladder in range(4 * copies):
        rows.append(["hub", "climb", f"{ladder}.0", 1 / (4 * copies), 0])
        for rung in range(12):
            above, prize = (f"{ladder}.{rung + 1}", 0) if rung < 11 else ("end", ladder % 4 > 0)
            rows.append([f"{ladder}.{rung}", "step", above, 0.125, int(prize)])
            rows.append([f"{ladder}.{rung}", "step", "hub", 0.875, 0])
    solution = dp.solve(oracle.model(rows, terminal=["end"]), dp.Total())
    assert abs(solution.value["hub"] - 0.75) <= solution.error_bound + 1e-15 < 1e-8


def test_a_long_queue_has_the_gain_of_a_short_one():
    def queue(size):
        state, speed = workloads.all_pairs(size, 3)
        serve = 0.2 + 0.2 * speed
        moves = np.stack([np.minimum(state + 1, size - 1), np.maximum(state - 1, 0), state], 1)
        chances = np.stack([np.full(len(state), 0.35), serve, 0.65 - serve], 1)
        return build(workloads.pack(state, speed, -(state + 5.0 * speed**2), moves, chances, 0))

    short, long = (dp.solve(queue(size), dp.Average()) for size in (150, 20_000))
    assert long.objective == pytest.approx(short.objective, rel=1e-8)
    np.testing.assert_allclose(
        long.stationary_distribution[:20], short.stationary_distribution[:20], rtol=1e-6
    )


@pytest.mark.parametrize("seed", range(4))
def test_large_multichain_models(seed):
    rng = np.random.default_rng(seed)
    state, action = workloads.all_pairs(500, 2)
    moves = np.clip(state[:, None] + rng.integers(-2, 3, (1000, 2)), 0, 499)
    work = workloads.pack(state, action, rng.integers(10, size=1000) * 1.0, moves, 0.5, 0)
    assert check(build(work), dp.Average()).gain.round(6).nunique() > 3


@pytest.mark.parametrize("method", ["auto", "policy_iteration", "dual_lp"])
@pytest.mark.parametrize("capacity", [150, 600])
def test_a_policy_on_the_way_has_a_bias_of_1e100(capacity, method):
    """Giving up on a full queue is a trap that the rest of the chain takes 1.5**n steps to find."""
    mdp = dp.models.service_rate_control(1, [0, 1.5], [0, 60], 1, capacity=capacity)
    assert dp.solve(mdp, dp.Average(), method).objective == pytest.approx(42, rel=1e-8)


def test_a_chance_of_1e_13_decides_the_gain():
    rows = [["a", "hope", "a", 1, 0], ["a", "hope", "b", 1e-13, 0], ["a", "settle", "a", 1, 1]]
    solution = dp.solve(oracle.model([*rows, ["b", "stay", "b", 1, 2]]), dp.Average())
    assert (solution.policy["a"], solution.gain["a"]) == ("hope", pytest.approx(2))


def walk(up, cost, **options):
    """A step up with these chances, by state and action, and a step down with chance 0.4."""
    (size, actions), up = cost.shape, np.broadcast_to(up, cost.shape).ravel()
    state, action = workloads.all_pairs(size, actions)
    moves = np.stack([np.minimum(state + 1, size - 1), np.maximum(state - 1, 0), state], 1)
    chances = np.stack([up, np.full(len(up), 0.4), np.maximum(0.6 - up, 0)], 1)
    return build(workloads.pack(state, action, -cost.ravel(), moves, chances, 0), **options)


def test_a_gain_beyond_double_precision_raises():
    """Two wells, some 1e20 steps apart. The gain is 299/300 by 400-digit arithmetic."""
    x = np.arange(300)[:, None]
    mdp = walk(np.where(x < 150, 0.2, 0.55) + np.array([0, -0.03]), 1 - x / 300 + [0, 0.1])
    with pytest.raises(dp.ConvergenceError) as caught:
        dp.solve(mdp, dp.Average())
    partial = caught.value.solution
    assert abs(partial.objective + 299 / 300) <= partial.error_bound


def test_a_huge_penalty_far_away_leaves_the_gain_alone():
    x = np.arange(2000)[:, None]
    plain, fenced = (
        dp.solve(walk([0.35, 0.3, 0.1], x + [0, 5, 30] + penalty * (x == 1999)), dp.Average())
        for penalty in (0, 1e12)
    )
    assert fenced.objective == pytest.approx(plain.objective, rel=1e-8)
    assert fenced.error_bound < 1e-6


def test_a_certain_win_that_a_tied_action_would_put_off_for_ever():
    cost = -0.4 * (np.arange(150)[:, None] == 1) + np.zeros(2)
    solution = dp.solve(walk([0.3, 0.6], cost, terminal=[0]), dp.Total())
    assert oracle.error(solution.value[1:], np.ones(149)) <= solution.error_bound < 1e-12


def test_rough_evaluations_cannot_cycle(monkeypatch):
    evaluate, noise = TotalRewardProblem.evaluate, np.random.default_rng(0).normal(size=(2, 400))
    calls = []

    def unsteady(self, policy, how, guess=None, reduction=0.0):
        calls.append(reduction)
        exact = evaluate(self, policy, how)
        return exact._replace(value=exact.value + bool(reduction) * noise[len(calls) % 2] / 10)

    monkeypatch.setattr(TotalRewardProblem, "evaluate", unsteady)
    problem = dp.Discounted(0.99).reduce(build(WORK["garnet"]())).problem
    assert any(step.final for step in islice(policy_iteration(problem, Settings(), True), 50))


def test_the_chance_of_crossing_a_frozen_lake():
    """Far from the holes nearly every move ties, and some ways of dawdling last 1e30 steps."""
    work, holes = workloads.maze(40), np.random.default_rng(0).random(1600) < 0.1
    goal = 13 * 40 + 26
    wins = work.transitions[:, [goal]].toarray().ravel()
    mdp = build(work, wins, terminal=np.flatnonzero(holes | (np.arange(1600) == goal)))
    solution, value = dp.solve(mdp, dp.Total()), np.zeros(1600)
    for _ in range(2000):  # value iteration from zero stays below the optimum
        value = dyn.backup(mdp.dynamics, value).backed_up
    assert solution.error_bound < 1e-8
    assert (value <= solution.value + solution.error_bound).all()
    assert oracle.error(value, solution.value) < 1e-3


def test_a_deterministic_grid_is_searched_from_its_goal():
    layout = "\n".join(["G" + "." * 29] + ["." * 30] * 29)
    for criterion in (dp.Discounted(0.99), dp.Total()):
        assert check(dp.models.gridworld(layout), criterion).iterations <= 3


def two_wells(capacity):
    return dp.models.service_rate_control(
        1, [0.5, 0.9, 1.5], [0, 10, 1000], 0.01, capacity=capacity
    )


@pytest.mark.parametrize("capacity", [20_000, 60_000])
def test_a_border_does_not_creep_along_a_queue(capacity):
    """The optimum keeps far from either capacity, so both cost the same."""
    solution = dp.solve(two_wells(capacity), dp.Average())
    assert solution.iterations < 60
    assert solution.objective == pytest.approx(175.70555, abs=1e-5)


@pytest.mark.parametrize("criterion", [dp.Average(), dp.Discounted(rate=1e-5)], ids=repr)
def test_nor_across_a_queue_in_heavy_traffic(criterion):
    mdp = dp.models.priority_queue([0.49, 0.98], [1, 2], [1, 3], capacity=120)
    solution = dp.solve(mdp, criterion)
    assert solution.iterations < 40
    check = dp.solve(mdp, criterion, "policy_iteration", initial_policy=solution.policy)
    assert check.iterations <= 2
    assert solution.objective == pytest.approx(check.objective, abs=2 * solution.error_bound)


def test_values_that_fade_over_many_powers_of_ten():
    wear = {"failure_level": 80_000, "preventive_cost": 50, "failure_cost": 500}
    solution = dp.solve(dp.models.replacement(stats.poisson(5), **wear), dp.Discounted(0.99))
    assert solution.iterations < 20
    assert 0 < solution.value[0] < 1e-60
