"""Decomposition against the whole linear program, on models with binding limits.

    python -m benchmarks.constrained [--lp-seconds 300] [--skip-large]

In the races the limit lies halfway between what the unconstrained optimum uses and the least that
any policy can. Times are of `dp.solve`, after a warm-up, and of HiGHS's `run` alone.
"""

import argparse
import time

import highspy
import numpy as np
import scipy.sparse as sp

import dpopt as dp
from benchmarks import workloads


def model(family, **size):
    work = family(**size)
    if family is workloads.tandem:
        first, second = np.divmod(work.state, size["size"])
        fast1, fast2 = np.divmod(work.action, 2)
        metrics = {"fast": fast1 + fast2, "first_queue": first, "crowded": second >= 6}
    else:
        metrics = {"ordered": work.action}
    pairs = work.state, work.action, work.transitions
    return dp.MDP.from_pairs(*pairs, rewards=work.reward, metrics=metrics), work.discount


def halfway(mdp, criterion, metric):
    used = dp.solve(mdp, criterion).metrics[metric]
    least = dp.solve(mdp, criterion, objective=f"min {metric}").objective
    return mdp.metric(metric) <= (used + least) / 2


def timed(function, *args, **options):
    started = time.perf_counter()
    return function(*args, **options), time.perf_counter() - started


def whole_program(mdp, criterion, limit, solver, seconds):
    """The dual, as a user would hand it to HiGHS. Returns its optimum, or NaN, and the time."""
    lp = dp.formulate(mdp, criterion, subject_to=[limit])
    rows, count = sp.vstack([lp.matrix.T, lp.usage], format="csr"), len(lp.amounts)
    highs = highspy.Highs()
    for name, value in {"output_flag": False, "solver": solver, "time_limit": seconds}.items():
        highs.setOptionValue(name, value)
    highs.addVars(count, np.zeros(count), np.full(count, np.inf))
    highs.changeColsCost(count, np.arange(count, dtype=np.int32), -lp.amounts)
    bounds = np.append(lp.supply, -np.inf), np.append(lp.supply, lp.bounds)
    highs.addRows(rows.shape[0], *bounds, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    _, took = timed(highs.run)
    solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return -highs.getObjectiveValue() if solved else np.nan, took


def report(solution, took):
    randomised = solution.policy.to_frame()["state"].duplicated().sum()
    prices = ", ".join(f"{price:.4g}" for price in solution.shadow_prices)
    print(
        f"  dpopt {took:.2f} s: objective {solution.objective:.10g} ± {solution.error_bound:.1e}, "
        f"{solution.iterations} subproblems, prices {prices}, randomised in {randomised} states",
        flush=True,
    )


def race(family, metric, lp_seconds):
    mdp, discount = model(family, **workloads.LP_SIZES[family])
    criterion = dp.Discounted(discount)
    limit = halfway(mdp, criterion, metric)
    print(f"{family.__name__}, {len(mdp.states):,} states, {limit}")
    runs = [timed(dp.solve, mdp, criterion, subject_to=[limit]) for _ in range(3)]
    solution, took = min(runs, key=lambda run: run[1])
    report(solution, took)
    for solver in ("choose", "ipm") if lp_seconds else ():
        optimum, lp_took = whole_program(mdp, criterion, limit, solver, lp_seconds)
        ending = "no optimum" if np.isnan(optimum) else f"objective {optimum:.10g}"
        print(f"  HiGHS {solver} {lp_took:.1f} s: {ending}, {lp_took / took:.0f}x", flush=True)


def three_limits(size, gap):
    """All three bind: they are a little looser than the optimum's usage at some prices."""
    mdp, discount = model(workloads.tandem, size=size)
    criterion, priced = (
        dp.Discounted(discount),
        "reward - 6 * fast - first_queue / 10 - 4 * crowded",
    )
    used = dp.solve(mdp, criterion, objective=f"max {priced}").metrics
    limits = [mdp.metric(name) <= round(1.001 * used[name], 1) for name in mdp.metrics]
    print(f"tandem, {len(mdp.states):,} states, {limits}, to a gap of {gap:g} of the objective")
    report(*timed(dp.solve, mdp, criterion, tol=gap * abs(used["reward"]), subject_to=limits))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lp-seconds", type=float, default=300.0, help="0 leaves HiGHS out")
    parser.add_argument("--skip-large", action="store_true")
    arguments = parser.parse_args()
    race(workloads.tandem, "fast", arguments.lp_seconds)
    race(workloads.lost_sales, "ordered", arguments.lp_seconds)
    three_limits(70 if arguments.skip_large else 300, 1e-6)
