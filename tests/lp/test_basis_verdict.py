import pytest

import dpopt as dp
from benchmarks import workloads
from dpopt.checking.basis import from_basis
from dpopt.lp import proof
from dpopt.results.solution import Run, Solution
from tests.methods.test_auto import build


@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("kind", ["discounted", "average", "total"])
def test_a_basis_too_wide_to_factor_is_still_judged(kind, timed, tol):
    work = workloads.garnet(6000, 3, 4)
    options = {"durations": 1 + work.reward**2} if timed else {}
    mdp = build(work, -work.reward, terminal=range(300 * (kind == "total")), **options)
    criterion = {
        "discounted": dp.Discounted(0.95, durations="fixed"),
        "average": dp.Average(),
        "total": dp.Total(),
    }[kind]
    solution = dp.solve(mdp, criterion, tol=tol)
    ((name, (violation, allowed)),) = from_basis(solution, 10).items()
    assert name == "HiGHS at the basic solution of auto"
    assert violation <= allowed < (tol or 1e-6) * 10

    choice = solution.policy.choice.copy()  # one wrong action, with that policy's own values
    first = mdp.dynamics.offsets[777]
    choice[777] = first + solution.slack[first : first + 3].argmax()
    worse = dp.evaluate(mdp, criterion, dp.Policy(mdp, choice)).answer
    violation, allowed = from_basis(
        Solution(solution.question, worse, Run("x", None)), 10
    ).popitem()[1]
    assert violation > 1000 * allowed


@pytest.mark.parametrize("criterion", [dp.Discounted(0.9), dp.Average(), dp.FiniteHorizon(3)])
def test_an_improvement_counts_only_if_its_policy_delivers(criterion, monkeypatch):
    mdp = dp.models.taxicab()
    best = dp.solve(mdp, criterion)
    poor = dp.evaluate(mdp, criterion, lambda state: mdp.actions(state)[0]).answer
    ((violation, allowed),) = from_basis(Solution(best.question, poor, Run("x", None)), 10).values()
    assert violation > 1000 * allowed

    honest = proof.improvement
    monkeypatch.setattr(proof, "improvement", lambda *given: (33.0, honest(*given)[1]))
    assert from_basis(best, 10) == {}
