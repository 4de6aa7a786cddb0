"""Each phase ends at the time limit. The clock is a fake one, which a given function sets ahead."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from benchmarks.ill_conditioned import lake
from benchmarks.stopping import garnet, tandem
from dpopt.algorithms import budget
from dpopt.algorithms.chains import elimination, multigrid
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.equations import certificate, sweeper
from dpopt.algorithms.equations.backups import BellmanOperator
from dpopt.solvers import unconstrained
from dpopt.solvers.constrained.deterministic import BranchAndBound
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.constrained.simplex import Simplex
from dpopt.solvers.lp import highs, programs, solvers

LIMIT, NINES = 100, dp.Discounted(0.9999)
PI, LIMITED = {"method": "policy_iteration"}, {"subject_to": ["effort <= 0.3"]}


@pytest.fixture
def slow(monkeypatch):
    """`slow(owner, name)` makes a call of that function take `seconds`, and lists the calls."""
    clock, calls = SimpleNamespace(now=0.0), []
    clock.perf_counter = lambda: clock.now
    for module in (budget, solvers):
        monkeypatch.setattr(module, "time", clock)

    def patch(owner, name, seconds=2 * LIMIT, before=lambda: None):
        function = getattr(owner, name)

        def timed(*arguments, **options):
            clock.now += seconds
            calls.append(name)
            before()
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, timed)
        return calls

    return patch


def stopped(mdp, criterion, **options):
    with pytest.raises(dp.ConvergenceError, match="time limit") as caught:
        dp.solve(mdp, criterion, time_limit=LIMIT, **options)
    return caught.value.solution


@pytest.mark.parametrize(
    ("build", "criterion", "options", "owner", "name"),
    [
        (lambda: lake(30), dp.Total(), {}, certificate, "_system"),
        (lambda: tandem(70), NINES, PI, multigrid.Level, "smooth"),
        (lambda: tandem(20), dp.Average(), PI, elimination, "eliminate"),
        (lambda: tandem(9), NINES, {"method": "modified_policy_iteration"}, sweeper, "threaded"),
        (lambda: tandem(9), NINES, {"method": "dual_lp"}, unconstrained, "policy_iteration"),
    ],
    ids=["proof", "multigrid", "LU", "sweeps", "polishing"],
)
def test_a_step_is_broken_off_with_a_valid_bound(slow, build, criterion, options, owner, name):
    exact = dp.solve(mdp := build(), criterion)
    calls = slow(owner, name)
    partial = stopped(mdp, criterion, **options)
    assert len(calls) == 1
    assert not partial.converged
    assert (abs(partial.value - exact.value) <= partial.error_bound + exact.error_bound).all()


@pytest.mark.parametrize(
    ("build", "criterion", "options", "owner", "name"),
    [
        (lambda: lake(30), dp.Total(), {}, Graph, "_within"),
        (lambda: tandem(9), dp.FiniteHorizon(9), {}, BellmanOperator, "__call__"),
        (lambda: tandem(9), dp.Average(), LIMITED, Simplex, "_pivot"),
        (lambda: tandem(9), dp.Average(), LIMITED, ConstrainedProblem, "best"),
    ],
    ids=["graph analysis", "backward induction", "master", "subproblem"],
)
def test_so_is_work_that_has_no_policy_yet(slow, build, criterion, options, owner, name):
    calls = slow(owner, name)
    assert stopped(build(), criterion, **options) is None
    assert len(calls) == 1


def test_the_time_of_the_reduction_counts(slow):
    slow(dp.Discounted, "reduce", LIMIT)
    assert stopped(tandem(9), NINES, method="value_iteration").iterations == 1


def test_the_decomposition_stops_in_time_to_show_a_policy(slow):
    calls = slow(ConstrainedProblem, "best", LIMIT / 12)
    assert stopped(garnet(60), dp.Average(), **LIMITED).metrics["effort"] <= 0.3 + 1e-9
    assert len(calls) < 12


def test_the_search_keeps_its_best_policy(slow):
    slow(BranchAndBound, "_branch")
    partial = stopped(garnet(60), dp.Average(), deterministic=True, **LIMITED)
    assert partial.metrics["effort"] <= 0.3
    assert not partial.policy.randomised


def test_a_solver_that_ignores_its_limit_is_left_behind(slow):
    mdp, released = tandem(9), threading.Event()
    slow(programs.Program, "solve", before=released.wait)
    assert stopped(mdp, NINES, method="dual_lp") is None
    released.set()


def test_ctrl_c_stops_highs_and_leaves_it_usable(monkeypatch):
    work = workloads.garnet(3000, 3, 5)
    matrix = (np.eye(3000)[work.state] - 0.99 * work.transitions).T
    program = highs.load(
        matrix, np.ones(3000), np.ones(3000), np.full(9000, np.inf), presolve="off"
    )

    def interrupt(*_):
        while not program._busy.locked():
            time.sleep(0.001)
        raise KeyboardInterrupt

    monkeypatch.setattr(budget, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        highs.run(program, work.reward)
    assert program.getModelStatus() == highs.Status.kInterrupt


def test_a_limit_does_not_outlive_its_run_or_leak_between_iterates(slow):
    steps = dp.iterate(tandem(9), NINES, time_limit=LIMIT)
    next(steps)
    slow(elimination, "eliminate")
    assert dp.solve(tandem(9), NINES).converged
