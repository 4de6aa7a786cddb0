"""The stopping tests, the certificate and the driver, called directly and held to exact optima."""

from itertools import count

import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from dpopt.algorithms.budget import ROUNDED, Budget
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings, drive
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.certificate import certified_errors
from dpopt.algorithms.equations.problem import Step
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.algorithms.value_iteration import value_iteration
from tests import oracle


def arrays(states, discount=1.0):
    """Each state is a list of (reward, {successor: probability}); an empty one is terminal."""
    pairs = [pair for state in states for pair in state]
    rows = [[moves.get(s, 0.0) for s in range(len(states))] for _, moves in pairs]
    offsets, rewards = np.cumsum([0, *map(len, states)]), np.array([r for r, _ in pairs], float)
    model = dyn.from_matrix(offsets, sp.csr_array(np.array(rows, float)), rewards)
    return model._replace(discount=discount, one_minus_discount=1 - discount)


def step_at(problem, value, **fields):
    backup = dyn.backup(problem.model, np.array(value, float))
    return Step(backup.value, backup.policy, backup, **fields)


def within(found, exact, errors):
    """The exact optimum has itself been rounded, to the nearest double."""
    return (np.abs(found - exact) <= errors + np.spacing(np.abs(exact))).all()


def random_problem(kind, seed):
    """A problem, its exact optimal value or gain, and a vector that solves its equation."""
    if kind == "average":
        mdp, criterion = oracle.random_model(seed), dp.Average()
        problem = AverageRewardProblem(mdp.dynamics)
        last = next(step for step in policy_iteration(problem, Settings()) if step.final)
        return problem, oracle.optimum(mdp, criterion), last.value + 1000 * last.gain
    if kind == "discounted":
        mdp, criterion = oracle.random_model(seed, terminal=seed % 2 == 0), dp.Discounted(0.875)
        exact = oracle.optimum(mdp, criterion)
        return TotalRewardProblem(criterion.dynamics(mdp)), exact, exact
    for attempt in count(100 * seed):  # until every state can stop
        mdp = oracle.random_model(attempt, (-1, -2, -5), terminal=True)
        if np.isfinite(exact := oracle.optimum(mdp, dp.Total())).all():
            return TotalRewardProblem(mdp.dynamics), exact, exact


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("kind", ["discounted", "total", "average"])
def test_every_error_bound_holds_at_any_distance(kind, seed):
    (problem, exact, solution), rng = random_problem(kind, seed), np.random.default_rng(seed)
    for distance in (10, 1e-2, 1e-6, 1e-11, 0):
        noise = rng.normal(size=len(exact)) * ~dyn.terminals(problem.model)
        step = step_at(problem, solution + distance * noise, final=True)
        answer, errors = problem.error_bounds(step)
        assert within(answer.worth, exact, errors)
        assert problem.certify(step).error_bound == errors.max()
        assert distance > 1e-6 or errors.max() <= 100 * distance + 1e-10
        answer = problem.quick_bound(step)
        assert within(answer.worth, exact, answer.error_bound)
        for tol in (1.0, 1e-4, 1e-9, None):
            verdict = problem.should_stop(step, tol)
            assert within(verdict.answer.worth, exact, verdict.answer.error_bound)
            assert verdict.accurate or distance
            accepted = [problem.quick_answer(step, tol, span) for span in (True, False)]
            for answer in filter(None, [*accepted, verdict.accurate and verdict.answer]):
                assert within(answer.worth, exact, answer.error_bound)
                assert answer.error_bound <= (tol or 1e-7 * np.abs(exact).max() + 1e-8)


def test_macqueens_bounds_see_through_a_constant_error():
    problem = TotalRewardProblem(arrays([[(1, {1: 1})], [(4, {0: 1})]], 0.5))  # worth 4 and 6
    step = step_at(problem, [104, 106])
    assert problem.quick_answer(step, 1e-9, span=True).value.tolist() == [4, 6]
    assert problem.quick_answer(step, 1e-9, span=False) is None
    assert problem.quick_answer(step._replace(shiftable=False), 1e-9, span=True) is None
    assert problem.quick_bound(step).error_bound == pytest.approx(100)


def test_the_classical_rule_has_its_textbook_threshold():
    problem = TotalRewardProblem(arrays([[(1, {0: 1})]], 0.75))
    step = step_at(problem, [0])  # the residual is 1, so tol must exceed 2γ/(1-γ) = 6
    assert problem.quick_answer(step, 6.001, span=False).error_bound == pytest.approx(3)
    assert problem.quick_answer(step, 5.999, span=False) is None


def test_without_discounting_the_residual_must_be_below_the_least_cost():
    problem = TotalRewardProblem(arrays([[(-1, {0: 0.75, 1: 0.25})], []]))  # worth -4
    assert problem.quick_bound(step_at(problem, [0, 0])).error_bound == np.inf
    step = step_at(problem, [-2, 0])
    assert problem.quick_answer(step, 1.49, True) is None  # Tv is off by 1.5
    assert problem.quick_answer(step, 4, True).value.tolist() == [-2.5, 0]


def test_a_small_residual_is_not_taken_for_a_small_error():
    rare = 2.0**-40
    problem = TotalRewardProblem(arrays([[(rare, {0: 1 - rare, 1: rare})], []]))  # worth 1
    step = step_at(problem, [0, 0])
    assert problem.quick_answer(step, 1e-3, True) is None
    verdict = problem.should_stop(step, 1e-3)
    assert (verdict.accurate, verdict.hopeless) == (False, False)
    assert verdict.answer.error_bound == pytest.approx(1)


def test_by_default_a_small_value_is_not_judged_by_a_large_one():
    problem = TotalRewardProblem(arrays([[(1e9, {0: 1})], [(1, {1: 1})]], 0.5))
    step = step_at(problem, [2e9, 2.01])
    assert problem.quick_answer(step, None, True) is None
    assert problem.should_stop(step, None) is None
    assert problem.should_stop(step_at(problem, [2e9, 2]), None).accurate


def test_a_value_that_fades_to_zero_is_returned_as_zero():
    problem = TotalRewardProblem(arrays([[(1, {0: 1})], [(0, {1: 1})]], 0.5))
    verdict = problem.should_stop(step_at(problem, [2, 1e-12]), None)
    assert verdict.accurate
    assert verdict.answer.value.tolist() == [2, 0]


def test_the_certificate_bounds_each_state_separately():
    model = arrays([[(1, {0: 1})], [(1, {1: 1})]], 0.5)
    errors = certified_errors(model, np.array([2.0, 3.0]), dyn.only_policy(model))
    assert errors == pytest.approx([0, 1], abs=1e-14)


def test_the_certificate_looks_beyond_the_policy_it_is_given():
    model = arrays([[(1, {1: 1}), (3, {1: 1})], []])
    errors = certified_errors(model, np.array([1.0, 0.0]), dyn.only_policy(model))
    assert errors[0] >= 2


@pytest.mark.parametrize(
    ("pairs", "value"),
    [
        pytest.param([(0, {0: 1}), (5, {1: 1})], 7.0, id="the policy never stops"),
        pytest.param([(5, {1: 1}), (1e-9, {0: 1})], 5.0, id="another gains without end"),
    ],
)
def test_the_certificate_refuses(pairs, value):
    model = arrays([pairs, []])
    assert certified_errors(model, np.array([value, 0.0]), dyn.only_policy(model))[0] == np.inf


def test_the_certificate_survives_a_free_cycle_of_ties():
    model = arrays([[(1, {2: 1}), (0, {1: 1})], [(1, {2: 1}), (0, {0: 1})], []])
    errors = certified_errors(model, np.array([1.0, 1.0 + 1e-13, 0.0]), dyn.only_policy(model))
    assert 0.99e-13 <= errors[1] <= errors.max() < 1e-12


def test_the_certificate_does_not_trust_its_linear_solves(monkeypatch):
    monkeypatch.setattr("dpopt.algorithms.chains.linear.System.solve", lambda _, b: 0 * b)
    model = arrays([[(1, {0: 1})]], 0.5)
    assert certified_errors(model, np.array([2.5]), dyn.only_policy(model))[0] == np.inf


def test_odonis_bounds_are_the_extremes_of_the_residual():
    problem = AverageRewardProblem(arrays([[(1, {1: 1})], [(5, {0: 1})]]))
    step = step_at(problem, [0, 1])  # Th - h is 2 and 4
    answer = problem.quick_answer(step, 1.001, True)
    assert (answer.gain.tolist(), answer.error_bound) == ([3, 3], pytest.approx(1))
    assert problem.quick_answer(step, 0.999, True) is None


def test_unequal_gains_need_the_second_test():
    states = [[(1, {0: 1})], [(5, {1: 1})], [(0, {0: 0.5, 1: 0.5}), (9, {0: 1})]]
    problem = AverageRewardProblem(arrays(states))
    step = step_at(problem, [100, 500, 297])
    assert problem.quick_answer(step, 1.0, True) is None
    assert problem.should_stop(step, None) is None  # it has yet to see Th - h repeat
    verdict = problem.should_stop(step, None)
    assert verdict.accurate
    assert verdict.answer.gain.tolist() == [1, 5, 3]


def test_the_gain_of_a_policy_that_is_not_optimal_is_refused():
    problem = AverageRewardProblem(arrays([[(1, {0: 1}), (-100, {1: 1})], [(2, {1: 1})]]))
    step = step_at(problem, [0, 0], gain=np.array([1.0, 2.0]), final=True)
    verdict = problem.should_stop(step, 0.5)
    assert (verdict.accurate, verdict.hopeless) == (False, True)
    assert verdict.answer.error_bound >= 1


def last_report(method, max_iterations=None, **settings):
    problem = TotalRewardProblem(arrays([[(1, {1: 1})], [(4, {0: 1})]], 0.5))
    budget = Budget(iterations=max_iterations)
    *earlier, last = drive(problem, method, Settings(budget=budget, **settings))
    assert [report.answer for report in earlier] == [None] * len(earlier)
    assert within(last.answer.value, np.array([4.0, 6.0]), last.answer.error_bound)
    return last


def test_the_driver_stops_at_the_first_accurate_step():
    last = last_report(value_iteration, tol=1e-3)  # MacQueen's error bound is 3/2ⁿ at step n
    assert (last.iteration, last.failure) == (12, None)


def test_the_driver_fails_with_a_valid_error_bound_when_its_budget_is_spent():
    last = last_report(value_iteration, tol=1e-3, max_iterations=3)
    assert (last.iteration, last.failure.by_rounding) == (3, False)


def test_the_driver_accepts_a_last_step_that_the_certificate_proves():
    last = last_report(value_iteration, tol=1e-2, max_iterations=10, span=False)
    assert (last.iteration, last.failure) == (10, None)


@pytest.mark.parametrize("method", [value_iteration, policy_iteration])
def test_the_driver_refuses_a_tolerance_below_rounding(method):
    assert last_report(method, tol=1e-30).failure is ROUNDED
