"""Exact evaluation and improvement, against hand calculations and floating point."""

from fractions import Fraction as F

import numpy as np
import pytest

import dpopt as dp
from dpopt.core.policy import MixedPolicy
from dpopt.teaching import evaluation, exact, iteration_table
from tests import oracle
from tests.teaching.test_exact import CASES, small_models

TWO_CLASSES = oracle.model(
    [
        ["s", "left", "a", 1, 3],
        ["s", "right", "b", 0.5, 0],
        ["s", "right", "s", 0.5, 0],
        ["a", "stay", "a", 1, 1],
        ["b", "stay", "b", 1, 2],
        ["b", "go", "a", 1, 9],
    ]
)


def at_random(mdp, rng):
    """A policy that randomises in some states."""
    pairs = {s: rng.choice(mdp.actions(s), 2) for s in mdp.states.drop(mdp.terminal)}
    return {s: a if a == b else {a: 1 / 3, b: 2 / 3} for s, (a, b) in pairs.items()}


def test_the_taxicab_s_first_step(taxicab):
    step = evaluation(taxicab, dp.Average(), lambda state: "cruise")
    assert step.objective == F(46, 5)
    assert step.relative_value.tolist() == [F(4, 3), F(112, 15), 0]
    assert step.q_values["A", "cruise"] == 8 + F(4, 3) / 2 + F(112, 15) / 4
    assert step.advantages["B", "cab_stand"] == F(99, 20)
    assert list(step.improved.values()) == ["cruise", "cab_stand", "cab_stand"]
    assert not step.optimal
    assert "g + h(A) = 8 + 0.5 h(A) + 0.25 h(B) + 0.25 h(C)" in str(step)


def test_a_better_gain_outranks_a_better_q_value():
    step = evaluation(TWO_CLASSES, dp.Average(), [{"left": 1 / 3, "right": 2 / 3}, "stay", "stay"])
    assert step.value.tolist() == [F(3, 2), 1, 2]
    assert step.relative_value.tolist() == [F(-3, 4), 0, 0]
    assert step.advantages["b", "go"] == 7
    assert list(step.improved.values()) == ["right", "stay", "stay"]


@pytest.mark.parametrize("case", CASES)
def test_any_policy_has_the_values_of_floating_point(case):
    rng = np.random.default_rng(0)
    for mdp, criterion, start in small_models(case):
        timed = isinstance(criterion, dp.FiniteHorizon)
        policy = [at_random(mdp, rng) for _ in range(3)] if timed else at_random(mdp, rng)
        try:
            floats = dp.evaluate(mdp, criterion, policy, start=start)
        except dp.ModelError:  # no total exists
            continue
        step = evaluation(mdp, criterion, policy, start=start)
        assert oracle.error(step.value, floats.value) < 1e-7
        assert float(step.objective) == pytest.approx(floats.objective, abs=1e-7, nan_ok=True)
        if not isinstance(criterion, dp.Average):
            assert oracle.error(step.q_values[floats.q_values.index], floats.q_values) < 1e-7
        assert "improve" in str(step)


@pytest.mark.parametrize("case", CASES)
def test_improvement_climbs_until_it_says_whether_it_is_optimal(case):
    rng = np.random.default_rng(1)
    for mdp, criterion, _ in small_models(case):
        best, step = exact(mdp, criterion).value, evaluation(mdp, criterion, at_random(mdp, rng))
        for _ in range(20):
            if step.improved == step.policy or np.isposinf(best.astype(float)).any():
                break
            step, before = evaluation(mdp, criterion, step.improved), step.value
            assert (step.value >= before).all()
        assert step.optimal == (step.value == best).all()
        assert step.optimal or isinstance(criterion, dp.Total)


def test_a_policy_that_no_action_improves_need_not_be_optimal():
    mdp = oracle.model([["s", "pay", "end", 1, -3], ["s", "wait", "s", 1, 0]], terminal=["end"])
    step = evaluation(mdp, dp.Total(), {"s": "pay"})
    assert not step.optimal
    assert not step.advantages.any()
    assert "yet it is not optimal" in " ".join(str(step).split())


def test_a_mixture_is_refused(taxicab):
    policy = dp.solve(taxicab, dp.Average()).policy
    with pytest.raises(dp.ModelError, match=r"each of policy\.components"):
        evaluation(taxicab, dp.Average(), MixedPolicy([(0.5, policy), (0.5, policy)]))


@pytest.mark.parametrize("discount", [F(2, 3), F(99, 101), F(4, 5)])
@pytest.mark.parametrize("form", [float, F])
def test_a_discount_that_is_a_fraction_stays_one(discount, form):
    mdp = oracle.model([["s", "a", "s", 1, 1]])
    assert exact(mdp, dp.Discounted(form(discount))).objective == 1 / (1 - discount)
    assert exact(mdp, dp.FiniteHorizon(2, form(discount))).objective == 1 + discount


def test_a_multichain_lesson_counts_its_variables_and_gains():
    lesson = " ".join(str(dp.explain(TWO_CLASSES, dp.Average())).split())
    assert "0 h(s) >=" not in lesson
    assert "6 equations, of which 5 are independent" in lesson
    gains = iteration_table(TWO_CLASSES, dp.Average(), "policy_iteration").progress
    assert gains.to_dict("list") == {"g(s)": [1, 2], "g(a)": [1, 1], "g(b)": [1, 2]}


@pytest.mark.parametrize("criterion", [dp.FiniteHorizon(4), dp.Discounted(rate=0.1)])
def test_a_table_s_error_is_finite_and_ends_at_zero(taxicab, criterion):
    errors = iteration_table(taxicab, criterion, "policy_iteration").progress.iloc[:, -1]
    assert 0 < errors.iloc[0] < np.inf
    assert errors.iloc[-1] < 1e-9


def test_a_lesson_starts_from_the_policy_given(taxicab):
    lesson = str(dp.explain(taxicab, dp.Average(), policy=lambda state: "cab_stand"))
    assert "1588/119" in lesson
    assert "step 2" not in lesson
    limited = dp.explain(
        taxicab, dp.Average(), policy=["cruise"] * 3, subject_to="time_in(B) <= 0.5"
    )
    assert "46/5" in str(limited)
