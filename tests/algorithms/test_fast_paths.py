"""Each shortcut that a large model takes, against the plain arithmetic that it stands for."""

import gc
import weakref
from itertools import islice

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.bands import banded
from dpopt.algorithms.equations.sweeper import Sweeper
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels import base
from tests import oracle
from tests.algorithms.test_auto import build, check


@pytest.fixture(params=["one thread", "threads"])
def threads(request, monkeypatch):
    if request.param == "threads":
        monkeypatch.setattr(base, "THREADED_WORK", 1)


def lattice(seed, jumps=0.01):
    """Short steps and a few wild ones. Some states lack an action, and some are terminal."""
    rng = np.random.default_rng(seed)
    size = rng.integers(1100, 2600)
    state, action = workloads.all_pairs(size, 3)
    kept = (action == 1) | (rng.random(len(state)) < 0.9)
    state, action = state[kept], action[kept]
    steps = rng.choice([-700, -40, -1, 1, 3, 513], 4, replace=False)
    moves = state[:, None] + np.array([steps[:3], steps[1:], [0, *steps[:2]]])[action]
    moves = np.where((moves < 0) | (moves >= size), state[:, None], moves)
    moves[rng.random(len(state)) < jumps, 0] = rng.integers(size)
    chances, reward = rng.dirichlet([1, 1, 1], len(state)), rng.normal(size=len(state))
    work = workloads.pack(state, action, reward, moves, chances, 0)
    return build(work, terminal=rng.choice(size, 5).tolist())


def greedy(model, value):
    """The Bellman operator in numpy, with each state's Q-values."""
    q = model.reward + model.discount * (dyn.pair_matrix(model) @ value)
    best = np.where(dyn.terminals(model), model.discount * value, -np.inf)
    np.maximum.at(best, dyn.owners(model), q)
    return best, q


@pytest.mark.parametrize("kind", ["screened", "shared", "banded"])
@pytest.mark.parametrize("seed", range(3))
def test_a_series_of_backups(kind, seed, threads):
    work = workloads.garnet(400, 40)
    rows = np.arange(16_000) % 8_000 if kind == "shared" else None
    mdp = lattice(seed) if kind == "banded" else build(work, terminal=[seed], rows=rows)
    model, rng = dp.Discounted(0.95).dynamics(mdp), np.random.default_rng(seed)
    assert (banded(model) is not None) == (kind == "banded")
    problem, value = TotalRewardProblem(model), rng.normal(size=model.states) * seed
    for step in range(40):
        (best, q), backup = greedy(model, value), problem.backup(value)
        assert oracle.error(backup.backed_up, best) <= problem.rounding(backup.largest)
        assert np.array_equal(backup.policy < 0, dyn.terminals(model))
        assert np.array_equal(
            dyn.owners(model)[backup.policy[backup.policy >= 0]], np.flatnonzero(backup.policy >= 0)
        )
        np.testing.assert_allclose(
            q[backup.policy][backup.policy >= 0], best[backup.policy >= 0], atol=1e-13
        )
        assert (backup.low, backup.high) == pytest.approx([f(best - value) for f in (min, max)])
        value = best + rng.normal(0, 0.5**step, model.states)
    assert (problem.backups._rise != 0) == (kind != "banded"), "the last backup skipped no action"


@pytest.mark.parametrize("damping", [0.0, 0.1])
@pytest.mark.parametrize("kind", ["small", "rows", "bands"])
@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
def test_sweeps_of_changing_policies(kind, damping, unit, threads):
    mdp = (
        lattice(1, 0.1)
        if kind == "bands"
        else build(workloads.lost_sales(3, 6, 12 if kind == "small" else 30))
    )
    model = dp.Discounted(0.9).dynamics(mdp)
    model, value = model._replace(reward=unit * model.reward), np.zeros(model.states)
    sweeper = Sweeper(model, damping)
    assert bool(sweeper.bands) == (kind == "bands")
    for times in (1, 7, 2, 1, 1, 19, 3):
        backup = dyn.backup(model, value)
        chain, plain = dyn.follow(model, backup.policy), [value]
        for _ in range(times + 1):
            plain.append(damping * plain[-1] + (1 - damping) * greedy(chain, plain[-1])[0])
        sweeper.start(backup)
        span, value = sweeper.sweep(times), sweeper.added_to(plain[1])
        slack = (1e-11 if kind == "small" else 2e-5) * backup.residual
        assert oracle.error(value, plain[-1]) <= slack
        assert abs(span - np.ptp(plain[-1] - plain[-2])) <= slack


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "value_iteration",
        "modified_policy_iteration",
        "policy_iteration",
        "prioritized_sweeping",
    ],
)
def test_every_digit_of_a_large_model(method, seed):
    mdp = lattice(seed) if seed else build(workloads.maze(60))
    criterion = dp.Discounted(0.97)
    exact, found = (
        dp.solve(mdp, criterion, "policy_iteration", evaluation="direct"),
        dp.solve(mdp, criterion, method),
    )
    assert oracle.error(found.value, exact.value) <= found.error_bound + exact.error_bound
    np.testing.assert_allclose(found.value, exact.value, rtol=2e-7, atol=1e-10 * seed)


def test_a_long_horizon_by_diagonals():
    mdp, criterion = lattice(5), dp.FiniteHorizon(30, 0.99, terminal_value=2)
    model, value = dp.Discounted(0.99).dynamics(mdp), np.full(len(mdp.states), 2.0)
    for _ in range(30):
        value = greedy(model, value)[0]
    solution = dp.solve(mdp, criterion)
    assert oracle.error(solution.value, value) <= solution.error_bound < 1e-10
    assert oracle.error(dp.evaluate(mdp, criterion, solution.policy).value, value) < 1e-10


def test_a_large_models_policies_are_howards():
    mdp, criterion = build(workloads.tandem(60)), dp.Discounted(0.999)
    runs = (
        dp.iterate(mdp, criterion, "policy_iteration", evaluation=how) for how in ("auto", "direct")
    )
    for quick, exact in islice(zip(*runs, strict=False), 5):
        np.testing.assert_allclose(quick.value, exact.value, rtol=1e-5)


def field(size, slip):
    return dp.models.gridworld(
        "\n".join(["G" + "." * (size - 1)] + ["." * size] * (size - 1)), slip=slip
    )


@pytest.mark.parametrize("criterion", [dp.Discounted(0.999), dp.Total()])
def test_far_states_head_for_the_goal_from_the_start(criterion):
    """With equal costs, a flat start ties every action until the news arrives, cell by cell."""
    assert check(field(120, 0.2), criterion, 1e-4).iterations < 40


@pytest.mark.parametrize("criterion", [dp.Discounted(0.999), dp.Total()])
def test_prioritized_sweeping_needs_few_backups_on_a_slippery_grid(criterion):
    mdp = field(120, 0.2)
    plain, eager = (
        dp.solve(mdp, criterion, m, 1e-4) for m in ("value_iteration", "prioritized_sweeping")
    )
    assert oracle.error(plain.value, eager.value) <= 2e-4
    assert 8 * eager.iterations < plain.iterations / 5


def test_certain_moves_with_uneven_costs_are_taken_in_order_of_cost():
    mdp = field(60, 0)
    costs = np.random.default_rng(0).lognormal(0, 3, len(mdp.amounts))
    assert check(mdp.with_amounts(costs=costs), dp.Total()).iterations <= 2


@pytest.mark.parametrize("criterion", [dp.Discounted(0.999), dp.Average(), dp.FiniteHorizon(30)])
def test_a_solved_model_is_freed_at_once(criterion):
    gc.disable()
    try:
        for _ in range(2):  # compiling leaves garbage of its own
            mdp = build(workloads.maze(60))
            entries = weakref.ref(mdp.dynamics.data)
            dp.solve(mdp, criterion)
            del mdp
        assert entries() is None
    finally:
        gc.enable()


def test_rounding_does_not_make_dawdling_pay():
    """Every state has a gain of 0 and a bias of 1, so the least excess would close a loop."""
    work, goal = workloads.maze(100), 33 * 100 + 66
    wins = work.transitions[:, [goal]].toarray().ravel() * (work.state != goal)
    solution = dp.solve(build(work, wins), dp.Average(), tol=1e-4)
    assert len(solution.recurrent_classes) == 1
    assert solution.polishing <= 3


@pytest.mark.parametrize("discount", [0, 0.3, 0.99, 1 - 1e-9])
def test_certain_moves_are_summed_along_their_paths(discount):
    mdp, criterion = build(workloads.garnet(500, 3, 1), terminal=[7]), dp.Discounted(discount)
    found, exact = (
        dp.solve(mdp, criterion, "policy_iteration", evaluation=how) for how in ("auto", "direct")
    )
    np.testing.assert_allclose(found.value, exact.value, rtol=1e-12)
    assert found.occupancy.to_numpy() @ mdp.amounts == pytest.approx(exact.objective, rel=1e-10)


def test_a_goal_that_only_luck_reaches_does_not_turn_the_order_round():
    state, action = workloads.all_pairs(3000, 2)
    moves = np.clip(state[:, None] + [-1, 0, 1], 0, 2999)
    chances = np.array([[0.7, 0.3, 0], [0.6, 0.2, 0.2]])[action]
    work = workloads.pack(state, action, -(state / 3000 + 0.3 * action + 0.01), moves, chances, 0)
    mdp = build(work, terminal=[0, 1000, 2995])
    solution = dp.solve(mdp, dp.Total(), "prioritized_sweeping", max_iterations=50)
    np.testing.assert_allclose(solution.value, check(mdp, dp.Total()).value, rtol=2e-7)


def test_the_rounding_of_a_huge_value_does_not_starve_the_queue():
    work = workloads.maze(64)
    mdp = build(work, np.where(work.state == 100, -1e12, work.reward), terminal=[21 * 64 + 42])
    solution = dp.solve(mdp, dp.Total(True), "prioritized_sweeping", 10, max_iterations=200)
    assert solution.iterations < 200
    assert oracle.error(solution.value, dp.solve(mdp, dp.Total(True)).value) <= 10


@pytest.mark.parametrize("kind", ["screened", "banded"])
def test_closed_actions_stay_closed_in_a_series_of_backups(kind):
    mdp = lattice(0) if kind == "banded" else build(workloads.garnet(400, 40))
    model, rng = dp.Discounted(0.9).dynamics(mdp), np.random.default_rng(0)
    for shut in (0.3, 1.0):  # some actions of any state, then all those of one
        closed = rng.random(model.pairs) < shut if shut < 1 else dyn.owners(model) == 9
        closed[model.offsets[:-1][~dyn.terminals(model)]] &= shut == 1
        problem = TotalRewardProblem(model._replace(reward=np.where(closed, -np.inf, model.reward)))
        value = np.zeros(model.states)
        for _ in range(30):
            plain, value = dyn.backup(problem.model, value), problem.backup(value).backed_up
            np.testing.assert_allclose(value, plain.backed_up, rtol=0, atol=1e-12)
