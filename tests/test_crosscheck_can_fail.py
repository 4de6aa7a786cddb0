"""The cross-check notices a wrong answer, wherever it comes from."""

import numpy as np
import pytest

import dpopt as dp
from dpopt.criteria import discounted
from dpopt.problems.transient import Transient
from dpopt.solving import options

MDP, NINE = dp.models.machine_maintenance(), dp.Discounted(0.9)


def test_your_own_value_and_policy():
    best = dp.solve(MDP, NINE)
    assert dp.crosscheck(MDP, NINE, value=best.value, policy=best.policy).agree
    report = dp.crosscheck(MDP, NINE, value=best.value + np.array([0, 0.5, 0, 0]))
    assert not report.agree
    assert report.table.loc["your value", "difference"] == pytest.approx(0.5)
    report = dp.crosscheck(MDP, NINE, policy=lambda state: MDP.actions(state)[-1])
    assert report.table.loc["your policy", "status"] == "DISAGREES"
    assert "FAILED: your policy" in str(report)


def test_a_method_that_claims_too_much(monkeypatch):
    def hasty(problem, settings):
        yield next(options.value_iteration(problem, settings))._replace(bound=0.0)

    entry = options.METHODS["value_iteration"]._replace(steps=hasty)
    monkeypatch.setitem(options.METHODS, "value_iteration", entry)
    assert not dp.crosscheck(MDP, NINE).agree


def test_a_mistake_that_all_iterative_methods_share(monkeypatch):
    def skewed(self, mdp, model):
        return discounted.Reduction(Transient(model._replace(discount=0.8, leak=0.2)))

    monkeypatch.setattr(dp.Discounted, "reduction", skewed)
    report = dp.crosscheck(MDP, NINE, methods=["value_iteration", "policy_iteration"])
    assert set(report.table["status"]) == {"agrees"}
    assert not report.agree
    assert not report.conditions.loc["duality gap", "holds"]


def test_a_wrong_linear_program_is_not_polished_into_agreement(monkeypatch):
    outflow = discounted.outflow
    monkeypatch.setattr(discounted, "outflow", lambda model, *_: outflow(model, 0.8, 0.2))
    report = dp.crosscheck(MDP, NINE)
    assert "agrees" not in set(report.table.loc[["primal_lp", "dual_lp"], "status"])
    assert "dual_lp" in report.verdict


def test_a_method_out_of_time_does_not_agree():
    report = dp.crosscheck(MDP, NINE, methods=["value_iteration", "gauss_seidel"], time_limit=0)
    assert set(report.table["status"]) == {"unfinished"}
    assert not report.agree
