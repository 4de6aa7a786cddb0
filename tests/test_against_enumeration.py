"""Every method against the best of all policies, on seeded random models."""

import os

import numpy as np
import pytest

import dpopt as dp
from dpopt.solvers.options import methods_for
from tests import oracle

SEEDS = range(int(os.environ.get("DPOPT_SEEDS", "25")))


def check(mdp, criterion, tols=(None, 1e-3)):
    exact = oracle.optimum(mdp, criterion)
    rounding = 4e-16 * np.abs(exact[np.isfinite(exact)]).max(initial=0)
    for method in sorted(set(methods_for(criterion)) - {"backward_induction"}):
        for tol in tols:
            solution = dp.solve(mdp, criterion, method, tol)
            assert solution.error_bound <= (tol or 1e-4), method
            assert oracle.error(solution.value, exact) <= solution.error_bound + rounding, method
            finite = exact < np.inf  # no single policy attains an unbounded shortest path
            attained = oracle.value_of(solution.policy, criterion)[finite]
            assert (
                oracle.error([0, *attained], [0, *exact[finite]])
                <= 2 * solution.error_bound + rounding
            ), method
            if tol is None:
                np.testing.assert_allclose(solution.value, exact, 1e-6, 2e-8, err_msg=method)
    report = dp.crosscheck(mdp, criterion)
    assert report.agree, report


@pytest.mark.parametrize("seed", SEEDS)
def test_discounted(seed):
    mdp = oracle.random_model(seed, terminal=seed % 3 == 0)
    check(mdp, dp.Discounted([0.3, 0.9, 0.99, 0][seed % 4]))


@pytest.mark.parametrize("seed", SEEDS)
def test_average(seed):
    mdp = oracle.random_model(seed, terminal=seed % 3 == 0)
    check(mdp, dp.Average())
    for method in methods_for(dp.Average()):
        solution = dp.solve(mdp, dp.Average(), method)
        assert (solution.q_values.to_numpy() - solution.bias.iloc[mdp.owner]).max() < 1e-6, (
            f"{method} is not greedy for its bias"
        )


@pytest.mark.parametrize("must_stop", [False, True])
@pytest.mark.parametrize("rewards", [(0, 0, -1, -3), (0, 0, 0, 0, 2)])
@pytest.mark.parametrize("seed", SEEDS)
def test_total_with_one_sign(seed, rewards, must_stop):
    mdp, criterion = oracle.random_model(seed, rewards, terminal=True), dp.Total(must_stop)
    if must_stop and np.isposinf(dp.solve(mdp, criterion).value).any():
        assert np.isposinf(oracle.optimum(mdp, dp.Total())).any()
    else:
        check(mdp, criterion)


def tangled(seed):
    """Two actions everywhere, many of them free, so that cycles of every sign overlap."""
    rng, rows = np.random.default_rng(seed), []
    for state, action in np.ndindex(4, 2):
        reward, reached = rng.choice([-5, -2, -2, 0, 0, 1]), rng.choice(5, 2, p=[0.23] * 4 + [0.08])
        if action and rng.random() < 0.3:
            reward, reached = 0, [state, state]
        rows += [[state, action, int(other), 0.5, reward] for other in reached]
    return dp.MDP.from_table(oracle.table(rows), states=range(5), terminal=[4])


@pytest.mark.parametrize("must_stop", [False, True])
@pytest.mark.parametrize("kind", ["sparse", "tangled"])
@pytest.mark.parametrize("seed", SEEDS)
def test_total_with_mixed_signs(seed, kind, must_stop):
    mdp = oracle.random_model(seed, (-2, -1, -1, 0, 1), True) if kind == "sparse" else tangled(seed)
    gains = [(oracle.limit_matrix(P), r) for _, P, r in oracle.policies(mdp)]
    try:
        unbounded = np.isposinf(dp.solve(mdp, dp.Total(must_stop)).value).any()
    except dp.ModelError:
        assert not must_stop
        assert any((((L @ r) > -1e-9) & (L @ np.abs(r) > 1e-9)).any() for L, r in gains)
        return
    if must_stop and unbounded:
        assert any((L @ r).max() > 1e-9 for L, r in gains)
    else:
        check(mdp, dp.Total(must_stop))


@pytest.mark.parametrize("seed", SEEDS)
def test_finite_horizon(seed):
    mdp, discount = oracle.random_model(seed, terminal=seed % 2 == 0), [1, 0.5][seed % 3 == 0]
    exact = last = np.arange(len(mdp.states)) * 1.5
    for _ in range(1 + seed % 4):
        exact = np.max([r + discount * P @ exact for _, P, r in oracle.policies(mdp)], axis=0)
    criterion = dp.FiniteHorizon(1 + seed % 4, discount, last)
    for method in methods_for(criterion):
        solution = dp.solve(mdp, criterion, method)
        assert oracle.error(solution.value, exact) <= solution.error_bound + 1e-14, method
        assert oracle.error(dp.evaluate(mdp, criterion, solution.policy).value, exact) < 1e-7
    report = dp.crosscheck(mdp, criterion)
    assert report.agree, report


@pytest.mark.parametrize("kind", ["average", "fixed", "exponential"])
@pytest.mark.parametrize("seed", SEEDS)
def test_semi_markov(seed, kind):
    mdp, values = oracle.random_model(seed, terminal=seed % 3 == 0, durations=True), []
    for pairs, P, r in oracle.policies(mdp):
        time = np.append(mdp.durations, 1.0)[list(pairs)]
        if kind == "average":
            limit = oracle.limit_matrix(P)
            values.append(limit @ (limit @ r / (limit @ time)))
        else:
            carry = np.exp(-0.1 * time) if kind == "fixed" else 1 / (1 + 0.1 * time)
            values.append(np.linalg.solve(np.eye(len(r)) - carry[:, None] * P, r))
    criterion = dp.Average() if kind == "average" else dp.Discounted(rate=0.1, durations=kind)
    report = dp.crosscheck(mdp, criterion)
    assert report.agree, report
    assert len(report.solutions) == len(report.table)
    for solution in report.solutions.values():
        assert oracle.error(solution.value, np.max(values, axis=0)) <= solution.error_bound + 1e-11


@pytest.mark.parametrize("seed", [52, 217, 371, 584, 589])
def test_sweeps_come_to_rest_where_rewards_cancel_to_zero(seed):
    mdp = tangled(seed)
    solution = dp.solve(mdp, dp.Total(), "modified_policy_iteration", max_iterations=200)
    exact = oracle.optimum(mdp, dp.Total())
    assert oracle.error(solution.value, exact) <= solution.error_bound + 1e-14 < 1e-12
