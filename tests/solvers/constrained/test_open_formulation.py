"""The programs with limits, with a user's own terms, and in files."""

import re
import subprocess
from contextlib import suppress
from shutil import which

import cvxpy as cp
import highspy
import numpy as np
import pytest

import dpopt as dp
from dpopt.solvers.lp import programs
from tests import oracle
from tests.solvers.constrained.mixtures import as_text, best_mixture
from tests.solvers.constrained.test_against_mixtures import KINDS, SEEDS, draw

approx, DISCOUNTED = pytest.approx, dp.Discounted(0.9)
ORACLE = 1e-10  # the rounding in the brute-force optimum


def read_back(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs


def stated_sign(path):
    return -1 if path.read_text().startswith("* The objective is negated") else 1


def check_forms(lp, best, folder):
    assert (lp.primal.solve(), lp.dual.solve(), lp.solve().objective) == approx(
        [best] * 3, abs=1e-6
    )
    for form in ("primal", "dual"):
        for name in ("a.lp", "a.mps"):
            found = read_back(path := lp.write(folder / name, form)).getObjectiveValue()
            assert found * stated_sign(path) == approx(best, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_every_form_has_the_same_optimum(seed, kind, tmp_path):
    mdp, criterion, start, totals, _ = draw(kind, seed)
    limits = [(1, ["<=", ">=", "=="][seed % 3], totals[:, 1].mean())]
    best = best_mixture(totals, limits, mdp.sign)
    check_forms(dp.formulate(mdp, criterion, start, subject_to=as_text(limits)), best, tmp_path)
    lp = dp.formulate(mdp, criterion, start)
    used, bound = lp.total("fuel"), limits[0][2]
    side = [used <= bound, used >= bound, used == bound][seed % 3]
    for solver in (None, "CLARABEL"):
        solution = lp.solve(solver=solver, subject_to=[side])
        assert abs(solution.objective - best) - ORACLE <= solution.error_bound < 1e-3
        assert solution.constraints["usage"][0] == approx(solution.metrics["fuel"], abs=1e-6)


def test_total_under_limits(tmp_path):
    rows = [["s", "wait", "s", 1, 0, 1, 2], ["s", "go", "end", 1, 10, 0, 1]]
    rows += [["s", "walk", "end", 1, 1, 3, 4]]
    mdp = oracle.model(rows, "cost", "wear", "duration", terminal=["end"], start="s")
    check_forms(dp.formulate(mdp, dp.Total(), subject_to=["wear <= 1"]), 7, tmp_path)
    lp = dp.formulate(mdp, dp.Total(must_stop=True))
    assert lp.solve(subject_to=lp.total("wear") <= 1).objective == approx(7)


def test_prices_have_one_sign_however_they_are_written(engine):
    lp = dp.formulate(engine, DISCOUNTED, subject_to=["fuel <= 6"])
    lp.primal.solve()
    assert lp.prices.value == approx([1.7256098])
    for mdp, sign in ((engine, 1), (engine.with_amounts(costs=-engine.amounts), -1)):
        lp = dp.formulate(mdp, DISCOUNTED)
        fuel = lp.total("fuel")
        for side, way in ((fuel <= 6, 1), (fuel == 6, 1), (-fuel >= -6, -1)):
            price = lp.solve(subject_to=[side]).constraints["shadow_price"][0]
            assert price == approx(sign * way * 1.7256098)


def test_entropy_gives_the_softmax():
    mdp = oracle.model([["s", action, "s", 1, action] for action in range(3)])
    lp = dp.formulate(mdp, dp.Average())
    solution = lp.solve(objective=cp.Maximize(lp.total("reward") + cp.sum(cp.entr(lp.occupancy))))
    weights = np.exp(np.arange(3))
    assert solution.policy["s"] == approx(dict(enumerate(weights / weights.sum())), abs=1e-4)
    assert abs(solution.objective - np.log(weights.sum())) <= solution.error_bound < 1e-3
    assert "CLARABEL" in repr(solution)


def test_fairness_needs_a_mixture(mine):
    lp = dp.formulate(mine, dp.Average())
    shares = [cp.sum(lp.where(state=state)) for state in mine.states]
    solution = lp.solve(objective=cp.Maximize(cp.minimum(*shares)))
    assert [chance for chance, _ in solution.policy.components] == approx([0.5, 0.5])
    assert solution.measure("reward") == approx(2.5)


@pytest.mark.parametrize("loose", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loose_solver_gets_no_bound_that_it_has_not_earned(kind, loose, monkeypatch):
    honest, answered = programs.run, 0
    tolerances = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], loose)
    monkeypatch.setattr(programs, "run", lambda *given: honest(*given, **tolerances))
    for seed in SEEDS:
        mdp, criterion, start, totals, _ = draw(kind, seed)
        best = best_mixture(totals, [(1, "<=", bound := totals[:, 1].mean())], mdp.sign)
        lp = dp.formulate(mdp, criterion, start)
        with suppress(dp.ConvergenceError):
            solution = lp.solve(solver="CLARABEL", subject_to=[lp.total("fuel") <= bound])
            assert abs(solution.objective - best) - ORACLE <= solution.error_bound
            answered += solution.error_bound < np.inf
    assert answered or loose > 1e-4


def test_no_bound_is_claimed_with_a_variable_of_your_own(engine, tmp_path):
    lp, licensed = dp.formulate(engine, DISCOUNTED), cp.Variable(boolean=True)
    solution = lp.solve(
        objective=cp.Maximize(lp.total("reward") - 3 * licensed),
        subject_to=[lp.total("fuel") <= 100 * licensed],
    )
    assert solution.objective == approx(dp.solve(engine, DISCOUNTED).objective - 3)
    assert solution.error_bound == np.inf
    assert "on the solver's word alone" in repr(solution)
    dp.write(solution, tmp_path / "own.html")
    assert "No bound on the error is proved" in (tmp_path / "own.html").read_text("utf-8")


def test_weights_need_not_add_to_one(engine):
    values = dp.solve(engine, DISCOUNTED).value
    for weights, total in ((1, values.sum()), ({"hot": 3}, 3 * values["hot"])):
        lp = dp.formulate(engine, DISCOUNTED, weights=weights)
        assert (lp.primal.solve(), lp.dual.solve()) == approx([total] * 2)
    with pytest.raises(dp.ModelError, match="add to 3"):
        lp.solve(subject_to=[lp.total("fuel") <= 6])
    with pytest.raises(dp.ModelError, match="none negative"):
        dp.formulate(engine, DISCOUNTED, weights=[1, -1])


@pytest.mark.skipif(not (which("cbc") and which("glpsol")), reason="needs CBC and GLPK")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("name", ["a.mps", "a.lp"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [1, 3])  # rewards, and costs
def test_other_solvers_find_the_same_optimum(seed, kind, name, form, tmp_path):
    mdp, criterion, start, totals, _ = draw(kind, seed)
    limits = [(1, ["<=", ">="][seed // 2], totals[:, 1].mean())]
    lp = dp.formulate(mdp, criterion, start, subject_to=as_text(limits))
    path, out = lp.write(tmp_path / name, form), tmp_path / "out.txt"
    best = stated_sign(path) * best_mixture(totals, limits, mdp.sign)
    for command, pattern in (
        (["cbc", path, "solve", "solution", out], r"^Optimal - objective value (\S+)"),
        (
            ["glpsol", "--lp" if name == "a.lp" else "--freemps", path, "-o", out],
            r"OPTIMAL\s.*= (\S+)",
        ),
    ):
        subprocess.run(command, check=True, capture_output=True)
        assert float(re.search(pattern, out.read_text())[1]) == approx(best, abs=1e-6)


def test_refusals(engine, tmp_path):
    lp = dp.formulate(engine, DISCOUNTED)
    with pytest.raises(dp.InfeasibleError):
        lp.solve(subject_to=[lp.total("fuel") <= -1])
    for fault, attempt in {
        "convex": lambda: lp.solve(objective=cp.Maximize(cp.sum_squares(lp.occupancy))),
        "cvxpy constraints": lambda: lp.solve(subject_to=["fuel <= 1"]),
        "Did you mean 'hot'": lambda: lp.where(state="hott"),
        r"\.lp or \.mps": lambda: lp.write(tmp_path / "a.txt"),
        "Cannot write": lambda: lp.write(tmp_path / "missing" / "a.lp"),
    }.items():
        with pytest.raises(dp.ModelError, match=fault):
            attempt()
    assert not list(tmp_path.iterdir())


def test_labels_stay_names(tmp_path):
    states = ["a b", "a+b", "x\nEnd\n", "<= 3", "é" * 400, "-1", "\\"]
    rows = [
        [s, "e1: go", t, 1, k] for k, (s, t) in enumerate(zip(states, states[::-1], strict=True))
    ]
    lp = dp.formulate(mdp := oracle.model(rows), DISCOUNTED)
    check_forms(lp, dp.solve(mdp, DISCOUNTED).objective, tmp_path)
    names = read_back(lp.write(tmp_path / "a.lp")).getLp().col_names_
    assert len(set(names)) == len(states)
    assert {"x(a_b,e1_go)", "x(m1,e1_go)"} < set(names)
