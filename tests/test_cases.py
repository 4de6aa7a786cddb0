"""Small hard models with exact answers: `auto` is right, and every method is right or raises."""

import json
from pathlib import Path

import numpy as np
import pytest

import dpopt as dp
from dpopt.solvers.options import METHODS, methods_for
from tests import oracle

CASES = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("cases/*")}
PLAIN = sorted(name for name, case in CASES.items() if "constraints" not in case)
ANSWERED = [name for name in PLAIN if "error" not in CASES[name]["expect"]]
SWEEPING = {"value_iteration", "gauss_seidel", "prioritized_sweeping", "modified_policy_iteration"}
MAY_RAISE = {"discount_near_one": SWEEPING, "slow_ladder": SWEEPING | {"primal_lp", "dual_lp"}}


def load(name):
    case = CASES[name]
    amount = "reward" if case["sense"] == "max" else "cost"
    mdp = oracle.model(case["rows"], amount, terminal=case["terminal"], start=case.get("initial"))
    criterion = {
        "discounted": lambda: dp.Discounted(case["discount"]),
        "average": dp.Average,
        "total": dp.Total,
        "finite": lambda: dp.FiniteHorizon(case["horizon"], case["discount"]),
    }[case["criterion"]]()
    return mdp, criterion


@pytest.mark.parametrize("method", [name for name in METHODS if name != "backward_induction"])
@pytest.mark.parametrize("name", ANSWERED)
def test_right_or_raises(name, method):
    (mdp, criterion), expect = load(name), CASES[name]["expect"]
    exact = np.array([float(expect.get("value", expect.get("gain"))[s]) for s in mdp.states])
    if method not in methods_for(criterion):
        with pytest.raises(dp.ModelError, match="These work: auto, value_iteration"):
            dp.solve(mdp, criterion, method)
        return
    try:
        solution = dp.solve(
            mdp, criterion, method, max_iterations=10_000 * (method in SWEEPING) or None
        )
    except dp.ConvergenceError as error:
        solution = error.solution
        assert method in MAY_RAISE.get(name, ())
        assert solution is None or oracle.error(solution.value, exact) <= solution.error_bound
        return
    assert oracle.error(solution.value, exact) <= solution.error_bound + 1e-15
    np.testing.assert_allclose(solution.value, exact, rtol=1e-7)
    tied = solution.optimal_actions
    for state, actions in expect["optimal_actions"].items():
        assert solution.policy.at(0)[state] in actions
        assert sorted(tied[0, state] if tied.index.nlevels > 1 else tied[state]) == sorted(actions)


def test_crosscheck_sides_with_the_certificate_where_the_solver_is_fooled():
    report = dp.crosscheck(*load("slow_ladder"), methods=["policy_iteration", "dual_lp"])
    assert (
        report.programs["dual_lp"].value["hub"],
        report.reference.value["hub"],
    ) == pytest.approx((0.625, 0.75))
    assert report.verdict == (
        "FAILED: dual_lp. The certificate proves policy_iteration right. It contradicts HiGHS "
        "simplex: the model may be ill-conditioned."
    )


@pytest.mark.parametrize("name", sorted(set(ANSWERED) - {"slow_ladder"}))
def test_crosscheck_passes(name):
    report = dp.crosscheck(*load(name), time_limit=0.3 if name in MAY_RAISE else None)
    assert report.agree, report
    assert set(report.table.index[report.table["status"] != "agrees"]) <= MAY_RAISE.get(name, set())


@pytest.mark.parametrize("name", ["discount_near_one", "slow_ladder"])
def test_auto_meets_a_tolerance_below_plain_rounding(name):
    mdp, criterion = load(name)
    solution = dp.solve(mdp, criterion, tol=1e-8)
    exact = [CASES[name]["expect"]["value"][state] for state in mdp.states]
    assert oracle.error(solution.value, exact) <= 1e-8


@pytest.mark.parametrize("name", sorted(set(PLAIN) - set(ANSWERED)))
def test_refused(name):
    with pytest.raises(dp.ModelError, match=CASES[name]["expect"]["error"]):
        dp.solve(*load(name))
