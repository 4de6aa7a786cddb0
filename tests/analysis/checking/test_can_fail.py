"""The cross-check notices a wrong answer wherever it comes from, and says whose it is."""

from dataclasses import replace

import highspy
import numpy as np
import pytest
import scipy.sparse as sp

import dpopt as dp
from benchmarks import workloads
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.analysis.checking import attempts
from dpopt.core.criteria import discounted, lp_data
from dpopt.core.criteria.lp_data import LPData
from dpopt.solvers import options
from dpopt.solvers.constrained import whole
from tests import oracle

MDP, NINE = dp.models.machine_maintenance(), dp.Discounted(0.9)
BOTH = ["policy_iteration", "dual_lp"]


def mill(ending=False, timed=False, closing=False):
    """Running hard pays more and wears more. It may be sold off, or closed for a pension."""
    rows = [
        ["good", "hard", "good", 0.4, 10, 2, 1],
        ["good", "hard", "worn", 0.6, 10, 2, 1],
        ["good", "easy", "good", 0.9, 4, 0, 2],
        ["good", "easy", "worn", 0.1, 4, 0, 2],
        ["worn", "hard", "worn", 1.0, 1, 3, 1],
        ["worn", "mend", "good", 0.7, -1, 0, 0.5],
        ["worn", "mend", "worn", 0.3, -1, 0, 0.5],
    ]
    if ending or closing:
        onward = [[s, a, to, 0.9 * p, *rest] for s, a, to, p, *rest in rows]
        rows = onward + [[s, a, "sold", 0.1 * p, *rest] for s, a, _, p, *rest in rows]
    if closing:
        rows += [["sold", "hard", "sold", 1, 3, 1, 1], ["sold", "easy", "sold", 1, 2, 0, 2]]
        rows += [["worn", "close", "shut", 1, 0, 0, 1], ["shut", "easy", "shut", 1, 2.5, 0, 1]]
    rows = [row[: 6 + timed] for row in rows]
    columns = ["reward", "wear", "duration"][: 2 + timed]
    return oracle.model(rows, *columns, terminal=["sold"] * ending)


QUESTIONS = {
    "discounted": (mill(), NINE),
    "semi-Markov": (mill(timed=True), dp.Discounted(rate=0.1, durations="fixed")),
    "average": (mill(timed=True), dp.Average()),
    "multichain": (mill(timed=True, closing=True), dp.Average()),
    "total": (mill(ending=True, timed=True), dp.Total()),
    "finite": (mill(), dp.FiniteHorizon(4, 0.9, {"good": 5})),
}


@pytest.fixture(
    params=[(q, limited) for q in QUESTIONS for limited in ("plain", "limited")], ids=str
)
def check(request):
    """A cross-check that passes for now. Under a limit, the limit binds."""
    (mdp, criterion), limits = QUESTIONS[request.param[0]], []
    if request.param[1] == "limited":
        limits = [mdp.metric("wear") <= 0.7 * dp.solve(mdp, criterion).metrics["wear"]]

    def run():
        return dp.crosscheck(mdp, criterion, subject_to=limits)

    assert run().verdict.startswith("PASSED: all")
    run.criterion, run.limits = criterion, limits
    return run


def spoil_programs(monkeypatch, check, spoil):
    """Only the linear programs get the spoilt system; dynamic programming is left alone."""
    owner, name = (whole, "lp_data") if check.limits else (type(check.criterion), "lp_data")
    honest = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: spoil(honest(*given)))


def spoil_solver(monkeypatch, spoil):
    honest = highspy.Highs.getSolution

    def spoilt(self):
        spoil(found := honest(self))
        return found

    monkeypatch.setattr(highspy.Highs, "getSolution", spoilt)


def assert_program_blamed(report):
    assert report.table.loc["dual_lp", "status"] == "DISAGREES", report
    assert report.table.loc["policy_iteration", "status"] == "agrees"
    assert report.verdict.startswith("FAILED")
    assert f"proves {report.reference.method} right" in report.verdict
    assert "ill-conditioned" in report.verdict
    assert not report.agree


@pytest.mark.parametrize("factor", [1 + 5e-6, 0.5, -1])
def test_a_wrong_matrix(check, factor, monkeypatch):
    def spoil(lp_data):
        matrix = sp.csr_array(lp_data.matrix, copy=True)
        matrix.data[matrix.data < 0] *= factor
        return replace(lp_data, matrix=matrix)

    spoil_programs(monkeypatch, check, spoil)
    assert_program_blamed(check())


def test_a_wrong_supply(check, monkeypatch):
    if check.limits:
        spoil_programs(monkeypatch, check, lambda lp: replace(lp, supply=lp.supply * 1.0001))
    honest = LPData.from_every_state
    monkeypatch.setattr(LPData, "from_every_state", lambda self: honest(self) * 1.0001)
    assert_program_blamed(check())


@pytest.mark.parametrize(
    "spoil",
    [lambda r: r * 1.00001, lambda r: -r, lambda r: np.where(r == r.max(), -100.0, r)],
    ids=["size", "sign", "another basis"],
)
def test_wrong_rewards(check, spoil, monkeypatch):
    """With the best action ruled out, the solver returns the exact solution of a worse basis."""
    honest = whole.WholeProgram.run
    monkeypatch.setattr(
        whole.WholeProgram,
        "run",
        lambda self, r, **more: honest(self, spoil(r) if len(r) else r, **more),
    )
    spoil_programs(monkeypatch, check, lambda system: replace(system, reward=spoil(system.reward)))
    assert_program_blamed(check())


@pytest.mark.parametrize("factor", [1.00005, -1])
@pytest.mark.parametrize("part", ["col_value", "row_dual"])
def test_a_solver_whose_values_or_flows_alone_are_off(check, part, factor, monkeypatch):
    spoil_solver(monkeypatch, lambda s: setattr(s, part, [factor * x for x in getattr(s, part)]))
    assert_program_blamed(check())


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_wrong_limit(name, monkeypatch):
    (mdp, criterion), honest = QUESTIONS[name], whole.WholeProgram.set_limits
    limit = mdp.metric("wear") <= 0.7 * dp.solve(mdp, criterion).metrics["wear"]
    monkeypatch.setattr(
        whole.WholeProgram,
        "set_limits",
        lambda self, goal: honest(self, goal._replace(upper=goal.upper * 1.0001)),
    )
    assert_program_blamed(report := dp.crosscheck(mdp, criterion, subject_to=[limit]))
    assert not report.conditions.loc["limits hold from the start", "holds"]


def test_a_wrong_clock_that_every_method_shares(check, monkeypatch):
    kind = type(check.criterion)
    if kind is dp.FiniteHorizon:
        skewed = {"discount": 0.90005, "one_minus_discount": 0.09995}
        monkeypatch.setattr(kind, "_discounted", lambda _, model: model._replace(**skewed))
    elif kind is dp.Discounted:
        other, honest = (
            dp.Discounted(0.90005 if check.criterion == NINE else 0.9048, durations="fixed"),
            kind.clock,
        )
        monkeypatch.setattr(kind, "clock", lambda _, mdp: honest(other, mdp))
    else:
        honest = kind.clock

        def clock(self, mdp):
            return honest(self, mdp)._replace(time=mdp.durations**1.0001)

        monkeypatch.setattr(kind, "clock", clock)
    report = check()
    assert report.verdict.startswith("FAILED")
    if kind is not dp.Average:  # whose program takes the durations from the model
        assert "proves neither side right" in report.verdict


def test_the_row_has_the_solver_s_own_numbers(monkeypatch):
    outflow, off = lp_data.outflow, 0.900005
    wrong = dp.solve(MDP, dp.Discounted(off), start=[0.25] * 4)
    monkeypatch.setattr(lp_data, "outflow", lambda model, *_: outflow(model, off, 1 - off))
    report = dp.crosscheck(MDP, NINE, start=[0.25] * 4)
    for name in ("primal_lp", "dual_lp"):
        row, own = report.table.loc[name], report.programs[name]
        assert row["objective"] == own.objective == pytest.approx(wrong.objective, rel=1e-12)
        assert row["difference"] == pytest.approx((wrong.value - report.reference.value).max())
        assert own.value.tolist() == pytest.approx(wrong.value.tolist(), rel=1e-12)
        assert own.flows.tolist() == pytest.approx((4 * wrong.occupancy).tolist(), rel=1e-9)
        assert row["engine"] == "HiGHS simplex"
    assert not report.conditions.loc["flow balance", "holds"]
    assert "polished by policy iteration" in repr(dp.solve(MDP, NINE, "dual_lp"))


def test_a_method_that_claims_too_much(monkeypatch):
    def hasty(problem, settings):
        yield next(options.value_iteration(problem, settings))._replace(error_bound=0.0)

    entry = options.METHODS["value_iteration"]._replace(steps=hasty)
    monkeypatch.setitem(options.METHODS, "value_iteration", entry)
    assert not dp.crosscheck(MDP, NINE).agree


def test_a_mistake_that_all_iterative_methods_share(monkeypatch):
    def skewed(self, mdp, model):
        return discounted.Reduction(
            TotalRewardProblem(model._replace(discount=0.8, one_minus_discount=0.2))
        )

    monkeypatch.setattr(dp.Discounted, "reduction", skewed)
    report = dp.crosscheck(MDP, NINE, methods=["value_iteration", "policy_iteration"])
    assert set(report.table["status"]) == {"agrees"}
    assert report.verdict.startswith("FAILED")
    assert not report.conditions.loc["duality gap", "holds"]
    verdict = dp.crosscheck(MDP, NINE, methods=BOTH).verdict
    assert "proves dual_lp right, and policy_iteration wrong" in verdict


@pytest.mark.parametrize(
    ("methods", "limits"),
    [
        (["value_iteration", "policy_iteration"], []),
        (["primal_lp", "dual_lp"], []),
        (["decomposition", "policy_iteration"], ["wear <= 8"]),
        (["auto", "dual_lp"], [f"wear <= {limit}" for limit in range(8, 12)]),  # auto is an LP here
    ],
)
def test_passing_takes_a_method_of_each_kind(methods, limits):
    report = dp.crosscheck(mill(), NINE, methods=methods, subject_to=limits)
    assert set(report.table["status"]) == {"agrees"}
    assert report.verdict.startswith("NOT CHECKED")
    assert not report.agree


@pytest.mark.parametrize("status", ["kTimeLimit", "kSolveError", "kUnknown"])
def test_no_other_engine_answers_for_a_solver_that_gave_up(check, status, monkeypatch):
    ending = getattr(highspy.HighsModelStatus, status)
    monkeypatch.setattr(highspy.Highs, "getModelStatus", lambda _: ending)
    report = check()
    assert report.table.loc["dual_lp", "status"] == "unfinished"
    assert report.verdict.startswith("NOT CHECKED")


def test_a_method_out_of_time_does_not_agree():
    report = dp.crosscheck(MDP, NINE, methods=["value_iteration", "gauss_seidel"], time_limit=0)
    assert set(report.table["status"]) == {"unfinished"}
    assert not report.agree


def large(work):
    return dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)


@pytest.mark.parametrize("criterion", [NINE, dp.Average()], ids=["discounted", "average"])
@pytest.mark.parametrize(
    ("work", "engine"),
    [(workloads.tandem(25), "Clarabel"), (workloads.inventory(70, 5), "HiGHS interior point")],
    ids=["tandem", "inventory"],
)
def test_interior_points_are_held_to_the_same_allowance(work, engine, criterion, monkeypatch):
    report = dp.crosscheck(large(work), criterion, methods=[*BOTH, "primal_lp"])
    assert report.verdict.startswith("PASSED: all 3")
    assert set(report.table["engine"]) == {"dpopt", engine}
    honest = type(criterion).smallest_lp_data

    def spoilt(self, mdp):
        return replace(system := honest(self, mdp), reward=system.reward * (1 + 1e-6))

    monkeypatch.setattr(type(criterion), "smallest_lp_data", spoilt)
    assert_program_blamed(dp.crosscheck(large(work), criterion, methods=BOTH))


def test_a_model_too_large_rests_on_its_own_transitions(check, monkeypatch):
    monkeypatch.setattr(attempts, "LARGEST_LP", 0)
    report = check()
    assert report.verdict.startswith("PASSED without solving a linear program")
    assert report.table.loc["dual_lp", "status"] == "skipped"
    assert set(report.conditions["measured_on"]) == {report.reference.method}


def test_a_large_program_out_of_time(monkeypatch):
    monkeypatch.setattr(
        highspy.Highs, "getModelStatus", lambda _: highspy.HighsModelStatus.kTimeLimit
    )
    report = dp.crosscheck(large(workloads.garnet(300, 8, 4)), NINE, methods=BOTH)
    assert report.verdict.startswith("PASSED without solving a linear program")
    assert report.table.loc["dual_lp", "status"] == "unfinished"
