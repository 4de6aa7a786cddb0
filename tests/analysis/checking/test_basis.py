import pytest

import dpopt as dp
from dpopt.analysis.checking.basis import from_basis
from dpopt.solvers.lp import proof
from dpopt.solvers.solution import Run, Solution


@pytest.mark.parametrize("criterion", [dp.Discounted(0.9), dp.Average(), dp.FiniteHorizon(3)])
def test_an_improvement_counts_only_if_its_policy_delivers(criterion, monkeypatch):
    mdp = dp.models.taxicab()
    best = dp.solve(mdp, criterion)
    poor = dp.evaluate(mdp, criterion, lambda state: mdp.actions(state)[0]).answer
    (gained,) = from_basis(Solution(best.question, poor, Run("x", None)), 10).values()
    assert gained.violation > 1000 * gained.allowed

    honest = proof.improvement
    monkeypatch.setattr(proof, "improvement", lambda *given: (33.0, honest(*given)[1]))
    assert from_basis(best, 10) == {}
