"""dpopt's own linear solver and branch and bound, against the libraries that could replace them.

    pip install pyamg
    python -m benchmarks.libraries [linear] [krylov] [integer] [--seconds 3] [--blas-threads 2]

Times are CPU time on one thread, and the best of a few runs. Needs fork.

linear: the optimal policy's system (I - γP)v = r, from zero to a relative residual of 1e-8, with
factorisation or set-up included.

krylov: whole tasks, with dpopt's preconditioners kept and only its Krylov method replaced by one of
scipy's. A solve that does not converge falls back on an LU, and is counted. scipy's methods take
their dot products from BLAS; `--blas-threads` shows what its threads, on by default, do to them.

integer: the best deterministic policy under limits, by `dp.solve`. The default route branches on
the flows before it turns to HiGHS's MILP; the others go straight there, with or without a big-M
proved for each state.
"""

import argparse
import multiprocessing
import signal
import time
import warnings
from functools import partial
from unittest.mock import patch

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg
from threadpoolctl import threadpool_limits

import dpopt as dp
from benchmarks import workloads
from benchmarks.constrained import halfway
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains import elimination, multigrid
from dpopt.algorithms.chains.linear import System
from dpopt.algorithms.kernels.base import THREAD_LIMIT
from dpopt.solvers.constrained import deterministic

RESIDUAL = 1e-8
SYSTEMS = {
    "lost_sales": workloads.lost_sales,
    "garnet": partial(workloads.garnet, 30_000),
    "replacement": partial(workloads.replacement, 30_000),
    "maze": partial(workloads.maze, 200),
    "tandem": partial(workloads.tandem, 200),
    "tandem, γ = 0.99999": partial(workloads.tandem, 200, 0.99999),
}


def cpu_time(run, seconds):
    """The time and result of `run()`, in a child process; None if it takes over `seconds`."""
    receive, send = multiprocessing.Pipe(duplex=False)

    def once():
        np.random.seed(0)  # PyAMG draws from it, and the repeats run with no time limit
        started, result = time.process_time(), run()
        return time.process_time() - started, result

    def child():
        warnings.simplefilter("ignore")
        signal.setitimer(signal.ITIMER_PROF, seconds)  # whose signal ends the process
        try:
            took, result = once()
        except (ArithmeticError, RuntimeError, ValueError, dp.ConvergenceError):
            took, result = np.inf, np.nan
        signal.setitimer(signal.ITIMER_PROF, 0)  # while it is set, the clock is coarse
        repeats = int(min(0.6 / max(took, 0.01), 7))
        send.send((min((once()[0] for _ in range(repeats)), default=took), result))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    send.close()
    try:
        return receive.recv()
    except EOFError:
        return None
    finally:
        process.join()


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def as_mdp(work, **metrics):
    pairs = work.state, work.action, work.transitions
    return dp.MDP.from_pairs(*pairs, rewards=work.reward, metrics=metrics)


def policy_system(work):
    """The optimal policy's chain, and I - γP for the libraries."""
    mdp, criterion = as_mdp(work), dp.Discounted(work.discount)
    chain = dyn.follow(criterion.dynamics(mdp), dp.solve(mdp, criterion).policy.choice)
    return chain, sp.eye_array(chain.states, format="csr") - work.discount * dyn.row_matrix(chain)


def linear_solvers():
    """Each takes the chain and its matrix, and returns the value."""
    import pyamg

    def iterative(method, preconditioner):
        def solve(chain, matrix):
            inverse = preconditioner and linalg.LinearOperator(
                matrix.shape, preconditioner(matrix), dtype=float
            )
            return method(matrix, chain.reward, rtol=RESIDUAL, M=inverse)[0]

        return solve

    def spilu(matrix):
        return linalg.spilu(matrix.tocsc(), diag_pivot_thresh=0.0).solve

    def spilu_light(matrix):
        options = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0.0}
        return linalg.spilu(matrix.tocsc(), drop_tol=0.03, fill_factor=3, **options).solve

    def amg(build, **options):
        return lambda matrix: build(matrix, **options).aspreconditioner().matvec

    gmres = partial(linalg.gmres, restart=multigrid.DIRECTIONS)
    aggregation = amg(pyamg.smoothed_aggregation_solver, symmetry="nonsymmetric")
    return {
        "dpopt": lambda chain, _: System(chain).solve(chain.reward, reduction=RESIDUAL),
        "splu": lambda chain, a: linalg.splu(a.tocsc(), diag_pivot_thresh=0.0).solve(chain.reward),
        "bicgstab": iterative(linalg.bicgstab, None),
        "bicgstab, spilu": iterative(linalg.bicgstab, spilu),
        "bicgstab, light spilu": iterative(linalg.bicgstab, spilu_light),
        "gmres, light spilu": iterative(gmres, spilu_light),
        "lgmres, light spilu": iterative(linalg.lgmres, spilu_light),
        "bicgstab, PyAMG Ruge-Stüben": iterative(linalg.bicgstab, amg(pyamg.ruge_stuben_solver)),
        "bicgstab, PyAMG aggregation": iterative(linalg.bicgstab, aggregation),
        "gmres, PyAMG aggregation": iterative(gmres, aggregation),
        "bicgstab, PyAMG pairwise": iterative(linalg.bicgstab, amg(pyamg.pairwise_solver)),
        "bicgstab, PyAMG AIR": iterative(linalg.bicgstab, amg(pyamg.air_solver)),
    }


def linear(seconds):
    systems = {name: policy_system(build()) for name, build in SYSTEMS.items()}
    print_row("ms", *(f"{name} ({chain.states:,})" for name, (chain, _) in systems.items()))
    print_row(*["---"] * (len(systems) + 1))

    def cell(solve, chain, matrix):
        if (run := cpu_time(lambda: solve(chain, matrix), seconds)) is None:
            return f"> {1e3 * seconds:,.0f}"
        residual = chain.reward - matrix @ np.broadcast_to(run[1], chain.states)
        accurate = np.linalg.norm(residual) <= 2 * RESIDUAL * np.linalg.norm(chain.reward)
        return f"{1e3 * run[0]:,.1f}" if accurate else "fails"

    for name, solve in linear_solvers().items():
        print_row(name, *(cell(solve, *system) for system in systems.values()))


def drop_in(method):
    """A stand-in for `conjugate_residuals`, with about as many preconditioner calls."""

    def run(apply, precondition, residual, x, goal, steps, patient):
        shape = (len(x),) * 2
        matrix, inverse = (
            linalg.LinearOperator(shape, f, dtype=float) for f in (apply, precondition)
        )

        def advance(steps):
            restart = min(steps, multigrid.DIRECTIONS)
            options = {"maxiter": (steps + 1) // 2}
            if method is not linalg.bicgstab:
                name = "restart" if method is linalg.gmres else "m"
                options = {name: restart, "maxiter": -(-steps // max(restart, 1))}
            if steps and residual @ residual > goal:
                step = method(matrix, residual, rtol=0, atol=goal**0.5, M=inverse, **options)[0]
                if (left := residual - apply(step)) @ left < residual @ residual:
                    x[:], residual[:] = x + step, left
            return residual @ residual

        first, trial = residual @ residual, 0 if patient else multigrid.GRACE
        if trial and advance(trial) > first * (goal / first) ** (trial / steps):
            return False
        return advance(steps - trial) <= goal

    return run


def krylov(seconds):
    methods = {"dpopt": multigrid.conjugate_residuals} | {
        name: drop_in(getattr(linalg, name)) for name in ("bicgstab", "gmres", "gcrotmk")
    }
    print_row("ms (LUs)", *methods)
    print_row(*["---"] * (len(methods) + 1))

    def cell(method, task):
        def run():
            with (
                patch.object(multigrid, "conjugate_residuals", method),
                patch.object(elimination, "_places", wraps=elimination._places) as factor,
            ):
                task()
            return factor.call_count

        found = cpu_time(run, seconds)
        return f"{1e3 * found[0]:,.1f} ({found[1]})" if found else f"> {1e3 * seconds:,.0f}"

    def flows(chain):
        return System(chain).flows(np.eye(1, chain.states)[0])

    for name in ("lost_sales", "garnet", "replacement", "maze", "tandem"):
        work = SYSTEMS[name]()
        mdp, chain = as_mdp(work), policy_system(work)[0]
        tasks = {
            "policy iteration": partial(
                dp.solve, mdp, dp.Discounted(work.discount), "policy_iteration"
            ),
            "average reward": partial(dp.solve, mdp, dp.Average()),
            "flows from one state": partial(flows, chain),
        }
        for label, task in tasks.items():
            task()  # loads the kernels
            print_row(f"{name}, {label}", *(cell(method, task) for method in methods.values()))


def constrained_models():
    """Name, model, criterion and limits, each halfway between the optimum's use and the least."""
    rng = np.random.default_rng(0)
    small, large = workloads.tandem(4), workloads.tandem(7)
    sales, stock = workloads.lost_sales(1, 8, 20), workloads.inventory(30, 5)
    garnet, wide = workloads.garnet(40, 3, 3), workloads.garnet(150, 3, 3)
    uses = {f"use_{k}": rng.random(len(garnet.state)) for k in range(3)}
    models = {
        "tandem": (as_mdp(small, queue=small.state // 4), dp.Average()),
        "larger tandem": (as_mdp(large, queue=large.state // 7), dp.Discounted(0.99)),
        "inventory": (as_mdp(stock, orders=1.0 * (stock.action > 0)), dp.Discounted(0.99)),
        "lost_sales": (as_mdp(sales, ordered=sales.action), dp.Average()),
        "garnet": (as_mdp(garnet, use=uses["use_0"]), dp.Discounted(0.95)),
        "larger garnet": (as_mdp(wide, use=rng.random(len(wide.state))), dp.Discounted(0.95)),
        "garnet, 3 limits": (as_mdp(garnet, **uses), dp.Discounted(0.95)),
    }
    for name, (mdp, criterion) in models.items():
        yield name, mdp, criterion, [halfway(mdp, criterion, metric) for metric in mdp.metrics]
    queue = dp.models.admission_control(arrival_rate=4, service_rate=5, reward=3, holding_cost=2)
    yield "admission", queue, dp.Average(), ["blocking <= 0.05"]


def integer(seconds):
    routes = {
        "default": {"MAX_BRANCHES": deterministic.MAX_BRANCHES},
        "MILP": {"MAX_BRANCHES": 0},
        "MILP, one big-M": {"MAX_BRANCHES": 0, "RANGED_STATES": 0},
    }
    print_row("s", "states", *routes)
    print_row(*["---"] * (len(routes) + 2))

    def solve(route, mdp, criterion, limits):
        with patch.multiple(deterministic, **route):
            solution = dp.solve(mdp, criterion, subject_to=limits, deterministic=True)
        return f"{solution.objective:.8g}, {solution.method}"

    for name, mdp, criterion, limits in constrained_models():
        dp.solve(mdp, criterion, subject_to=limits)  # loads the kernels
        highspy.Highs.resetGlobalScheduler(True)  # whose threads would not survive a fork
        question = mdp, criterion, limits
        runs = [cpu_time(partial(solve, route, *question), seconds) for route in routes.values()]
        cells = (f"{run[0]:.3f} ({run[1]})" if run else f"> {seconds:g}" for run in runs)
        print_row(name, str(len(mdp.states)), *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["linear", "krylov", "integer"])
    parser.add_argument("--seconds", type=float, help="of CPU for one run")
    parser.add_argument("--blas-threads", type=int, default=1)
    arguments = parser.parse_args()
    THREAD_LIMIT.set(1)
    with threadpool_limits(arguments.blas_threads):
        for part, seconds in ((linear, 1.0), (krylov, 3.0), (integer, 5.0)):
            if part.__name__ in arguments.parts:
                part(arguments.seconds or seconds)
