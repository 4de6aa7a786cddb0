import cvxpy as cp
import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from dpopt.solvers.lp import highs
from dpopt.solvers.lp.proof import basic_rows, improvement
from dpopt.solvers.lp.solvers import engines_for
from tests import oracle

CRITERIA = [dp.Discounted(0.9), dp.Average(), dp.FiniteHorizon(3, 0.9, 1.0), dp.Total()]


@pytest.mark.parametrize("sign", ["rewards", "costs"])
@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda c: type(c).__name__)
@pytest.mark.parametrize("seed", range(6))
def test_both_programs_have_the_objective_as_their_optimum(seed, criterion, sign):
    mdp = oracle.random_model(seed, (0, 0, -1, -3), terminal=True)
    mdp = mdp.with_amounts(**{sign: mdp.amounts * (1 if sign == "rewards" else -1)})
    finite = np.isfinite(dp.solve(mdp, criterion).value.to_numpy())
    if finite.sum() < 2:
        assert isinstance(criterion, dp.Total)
        return
    start = finite / finite.sum()
    lp, objective = (
        dp.formulate(mdp, criterion, start),
        dp.solve(mdp, criterion, start=start).objective,
    )
    for program in (lp.primal, lp.dual):
        assert isinstance(program, cp.Problem)
        assert program.solve() == pytest.approx(objective, abs=1e-9)
        assert program.solver_stats.solver_name == "HIGHS"
    assert lp.supply @ lp.dual.constraints[0].dual_value == pytest.approx(objective, abs=1e-9)
    assert lp.amounts @ lp.primal.constraints[0].dual_value == pytest.approx(objective, abs=1e-9)


@pytest.mark.parametrize("criterion", CRITERIA[:2], ids=lambda c: type(c).__name__)
@pytest.mark.parametrize(
    ("work", "solver", "shared"),
    [
        (workloads.inventory(70, 5), "HIGHS", True),
        (workloads.tandem(25), "CLARABEL", False),
        (workloads.garnet(220, 10, 4), "HIGHS", False),
    ],
    ids=["inventory", "tandem", "garnet"],
)
def test_large_programs(work, solver, shared, criterion):
    mdp = dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)
    lp_data, best = criterion.smallest_lp_data(mdp), dp.solve(mdp, criterion)
    assert (engines_for(lp_data)[0].solver, lp_data.rows[-1].kind == "shared") == (solver, shared)
    for method in ("primal_lp", "dual_lp"):
        solution = dp.solve(mdp, criterion, method)
        np.testing.assert_allclose(solution.value, best.value, rtol=1e-7)
        assert solution.polishing == 0 or isinstance(criterion, dp.Average)


def test_another_solver_by_name():
    mdp, criterion = dp.models.taxicab(), dp.Discounted(0.9)
    solution = dp.solve(mdp, criterion, "dual_lp", solver="clarabel")
    assert solution.value["A"] == pytest.approx(121.653471123)
    assert (solution.occupancy > 0).sum() == 3


def test_highs_accepts_only_an_optimal_basis():
    mdp, criterion = dp.models.taxicab(), dp.Discounted(0.9)
    lp_data = criterion.lp_data(mdp)
    best, first = dp.solve(mdp, criterion).policy.choice, mdp.dynamics.offsets[:-1]
    assert improvement(lp_data, basic_rows(lp_data, best), 10)[0] == 0
    gained, flow = improvement(lp_data, basic_rows(lp_data, first), 10)
    assert gained > 0.1
    assert flow.nonzero()[0].tolist() == best.tolist()


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_programs_solve_in_any_unit(unit):
    mdp = dp.models.taxicab()
    lp = dp.formulate(mdp.with_amounts(mdp.amounts * unit), dp.Discounted(0.9), start="A")
    for program in (lp.primal, lp.dual):
        assert program.solve() / unit == pytest.approx(121.653471123)


def test_a_solution_of_your_own_program_is_not_saved_as_something_else(tmp_path):
    lp = dp.formulate(dp.models.puterman_inventory(), dp.Discounted(0.9))
    solution = lp.solve(objective=cp.Minimize(lp.total("lost")))
    with pytest.raises(dp.ModelError, match="cannot be saved whole"):
        dp.save(solution, tmp_path / "own.dpopt")
    dp.write(solution, tmp_path / "own.json")
    assert [path.name for path in tmp_path.iterdir()] == ["own.json"]


def test_a_long_queue_that_presolve_calls_unbounded():
    queue = dp.models.admission_control(1, 5, 3, 0.2, capacity=60)
    lp, best = dp.formulate(queue, dp.Average()), pytest.approx(3 - 0.2 * 0.25)  # M/M/1
    assert lp.primal.solve() == best
    assert lp.dual.solve() == best
    assert dp.solve(queue, dp.Average(), "dual_lp").objective == best


def test_a_call_that_highs_refuses_raises():
    with pytest.raises(dp.ConvergenceError, match="HiGHS refused the linear program, in addRows"):
        highs.load(np.full((1, 1), 1e17), [0], [1], np.ones(1), large_matrix_value=1e15)


@pytest.mark.parametrize("method", ["auto", "dual_lp"])
def test_a_huge_penalty_under_limits(method):
    random = np.random.default_rng(1)
    moves, costs = random.dirichlet(np.ones(12), (12, 3)), 10 + 90 * random.random((12, 3))
    used, answers = {name: random.random((12, 3)) for name in "abcd"}, []
    for costs[0, 2] in (1e6, 1e17, 1e30):
        mdp = dp.MDP.from_arrays(moves, costs=costs, metrics=used)
        limits = [f"{name} <= 5" for name in used]
        answers.append(dp.solve(mdp, dp.Discounted(0.9), method, subject_to=limits).objective)
    assert answers == pytest.approx([answers[0]] * 3, rel=1e-9)
