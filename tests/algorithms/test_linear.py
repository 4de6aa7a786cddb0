"""The Krylov method, the multigrid and the bandwidth, against dense linear algebra."""

import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from benchmarks import workloads
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains import multigrid
from dpopt.algorithms.chains.linear import NumericalError, System
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.chains.structure import bandwidth

FAMILIES = {
    "tandem": lambda: workloads.tandem(32),
    "maze": lambda: workloads.maze(25),
    "garnet": lambda: workloads.garnet(400, 2, 3),
    "replacement": lambda: workloads.replacement(400),
}


def chain_of(work, criterion=None):
    """The chain of a seeded random policy, and its dense P."""
    mdp = dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)
    model = (criterion or dp.Discounted(work.discount)).dynamics(mdp)
    chain = dyn.follow(model, dyn.best_pairs(model, np.random.default_rng(0).random(model.pairs)))
    return chain, dyn.row_matrix(chain).toarray()


def random_walk(side, dimensions, discount):
    """I - γP for a walk on a line or a square, which diffuses as slowly as any chain."""
    line = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(side, side)).tolil()
    line[0, 0] = line[-1, -1] = 0.5
    moves = line if dimensions == 1 else sp.kronsum(line, line) / 2
    return sp.csr_array(sp.eye_array(side**dimensions) - discount * moves)


def share_left(matrix, precondition, steps):
    """Of the residual, after this many steps on a seeded right-hand side."""
    b = np.random.default_rng(0).random(matrix.shape[0])
    x, residual = np.zeros_like(b), b.copy()
    multigrid.conjugate_residuals(matrix.dot, precondition, residual, x, 0.0, steps, True)
    np.testing.assert_allclose(residual, b - matrix @ x, atol=1e-8)
    return np.linalg.norm(residual) / np.linalg.norm(b)


@pytest.mark.parametrize("name", FAMILIES)
def test_iterative_values_and_flows_match_a_dense_solve(name):
    chain, moves = chain_of(FAMILIES[name]())
    dense, system = np.eye(chain.states) - chain.discount * moves, System(chain, "iterative")
    start = np.eye(chain.states)[0]
    value, flows = np.linalg.solve(dense, chain.reward), np.linalg.solve(dense.T, start)
    np.testing.assert_allclose(system.values(chain.reward), value, rtol=1e-9, atol=1e-7)
    np.testing.assert_allclose(system.flows(start), flows, rtol=1e-9, atol=1e-9)
    assert not system.direct


@pytest.mark.parametrize("name", ["tandem", "garnet", "replacement"])
def test_the_iterative_gain_and_distribution_match_a_dense_solve(name):
    chain, moves = chain_of(FAMILIES[name](), dp.Average())
    shares = np.linalg.solve((np.eye(chain.states) - moves + 1).T, np.ones(chain.states))
    run = LongRun(chain, "iterative")
    bias, gain, _ = run.evaluate(chain.reward)
    np.testing.assert_allclose(run.stationary, shares, atol=1e-11)
    np.testing.assert_allclose(gain, shares @ chain.reward, rtol=1e-9)
    np.testing.assert_allclose(gain + bias, chain.reward + moves @ bias, atol=1e-8)


def test_conjugate_residuals_are_exact_after_as_many_steps_as_unknowns():
    matrix = np.eye(8) - 0.99 * np.random.default_rng(0).dirichlet(np.ones(8), 8)
    assert share_left(matrix, np.copy, 8) < 1e-10 < share_left(matrix, np.copy, 4)


def test_the_incomplete_factors_are_exact_where_nothing_fills_in():
    matrix, b = random_walk(50, 1, 0.99), np.arange(50.0)
    level = multigrid.Level(multigrid.from_scipy(matrix))
    np.testing.assert_allclose(level.smooth(b), np.linalg.solve(matrix.toarray(), b), rtol=1e-11)


def test_a_coarse_matrix_is_the_sum_over_groups():
    matrix = random_walk(9, 2, 0.99)
    coarse, group = multigrid._halved(multigrid.from_scipy(matrix))
    members = np.eye(group.max() + 1)[group]
    assert set(members.sum(axis=0)) == {1, 2}
    np.testing.assert_allclose(multigrid.as_dense(coarse), members.T @ matrix @ members, atol=1e-15)
    np.testing.assert_array_equal(coarse.indices[coarse.pivots], np.arange(group.max() + 1))


@pytest.mark.parametrize("side", [25, 50, 100])
def test_multigrid_needs_few_steps_at_any_size(side):
    matrix = random_walk(side, 2, 0.9999)
    level = multigrid.Level(multigrid.from_scipy(matrix))
    assert share_left(matrix, level.cycle, 20) < 1e-6 < share_left(matrix, level.smooth, 20)


def test_a_solve_that_runs_out_of_steps_says_how_much_is_left():
    matrix, b = random_walk(50, 2, 0.9999), np.arange(2500.0)
    x, left = multigrid.Level(multigrid.from_scipy(matrix)).solve(
        matrix.dot, b, 1e-9, lambda: 1, False
    )
    assert left == pytest.approx(np.linalg.norm(b - matrix @ x) / np.linalg.norm(b))
    assert left > 1e-3


def test_a_singular_system_is_refused():
    chain, _ = chain_of(workloads.tandem(16), dp.Average())
    with pytest.raises(NumericalError):
        System(chain, "iterative").solve(np.ones(chain.states))


def test_bandwidth_sees_through_the_order_of_states():
    line, order = random_walk(500, 1, 0.9), np.random.default_rng(0).permutation(500)
    shuffled = line[order][:, order].sorted_indices()
    assert bandwidth(line, reorder=False) == pytest.approx(2, abs=0.1)
    assert bandwidth(shuffled, reorder=False) > 100
    assert bandwidth(shuffled) < 5
    assert 20 < bandwidth(random_walk(30, 2, 0.9)) < 60


def test_bandwidth_counts_hubs_only_if_asked():
    resets = random_walk(500, 1, 0.9) + dyn.selector(np.zeros(500, int), 500)
    assert bandwidth(resets) < 5
    assert bandwidth(resets, hubs=True) > 100
    assert bandwidth(sp.csr_array((3, 3))) == 0
