"""Models with binding limits, some against the whole linear program; and evaluating a rule.

    python -m benchmarks.constrained [--lp-seconds 300] [--skip-large]

In the races the limit lies halfway between what the unconstrained optimum uses and the least that
any policy can. Times are of `dp.solve`, after a warm-up, and of HiGHS's `run` alone.
"""

import argparse
import time

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.stats import poisson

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
    table = solution.policy.to_frame()
    randomised = table.duplicated(table.columns[:-2]).sum()
    print(
        f"  dpopt {took:.2f} s: objective {solution.objective:.10g} ± {solution.error_bound:.1e}, "
        f"{solution.iterations} iterations of {solution.method}, "
        f"{np.count_nonzero(solution.shadow_prices)} prices, randomised in {randomised} states",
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
    plain = min(timed(dp.solve, mdp, criterion)[1] for _ in range(3))
    tol = gap * abs(used["reward"])
    solution, took = timed(dp.solve, mdp, criterion, tol=tol, subject_to=limits)
    report(solution, took)
    print(f"  as long as {took / plain:.0f} plain solves of {plain:.2f} s", flush=True)


def priced_limits(family, size, criterion, count):
    """Limits on random metrics, in each period if there are periods. Most of them bind.

    They are what a mixture uses of the unconstrained optimum and a more frugal policy.
    """
    work, rng = family(**size), np.random.default_rng(0)
    amounts = {f"m{k}": work.action + rng.random(len(work.action)) for k in range(count)}
    pairs = work.state, work.action, work.transitions
    mdp = dp.MDP.from_pairs(*pairs, rewards=work.reward, metrics=amounts)
    free, metrics = dp.solve(mdp, criterion), list(map(mdp.metric, amounts))
    charges = (abs(free.objective) / free.measure(m) / count / 2 * m for m in metrics)
    frugal = dp.solve(mdp, criterion, objective=(mdp.metric("reward") - sum(charges)).maximised())
    if criterion.horizon:
        metrics = [metric.at(t) for metric in metrics for t in range(criterion.horizon)]
    limits = [m <= 0.3 * free.measure(m) + 0.7 * frugal.measure(m) for m in metrics]
    print(f"{family.__name__}, {len(mdp.states):,} states, {criterion}, {len(limits)} limits")
    report(*timed(dp.solve, mdp, criterion, subject_to=limits))


def many_limits():
    garnet = workloads.garnet, {"states": 1000, "actions": 4}
    lost_sales = workloads.lost_sales, {"largest_order": 7, "capacity": 16}
    priced_limits(*garnet, dp.FiniteHorizon(2), 2)  # a warm-up
    for periods, count in ((12, 1), (20, 3), (50, 3)):
        for case in (garnet, lost_sales):
            priced_limits(*case, dp.FiniteHorizon(periods), count)
    for criterion in (dp.Discounted(0.99), dp.Average()):
        priced_limits(workloads.garnet, {"states": 20_000, "actions": 4}, criterion, 10)


def rule(criterion):
    """Ordering up to a level, written with numpy."""
    costs = {"holding_cost": 1, "shortage_cost": 9}
    mdp = dp.models.lost_sales(poisson(5), **costs, lead_time=4, capacity=55, max_order=16)

    def order(state):
        return np.clip(28 - np.sum(state), 0, 16)

    solving = min(timed(dp.solve, mdp, criterion)[1] for _ in range(3))
    evaluating = min(timed(dp.evaluate, mdp, criterion, order)[1] for _ in range(3))
    print(f"lost_sales, {len(mdp.pairs):,} pairs, {criterion}")
    print(f"  solve {solving:.2f} s, evaluate a rule {evaluating:.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lp-seconds", type=float, default=300.0, help="0 leaves HiGHS out")
    parser.add_argument("--skip-large", action="store_true")
    arguments = parser.parse_args()
    race(workloads.tandem, "fast", arguments.lp_seconds)
    race(workloads.lost_sales, "ordered", arguments.lp_seconds)
    three_limits(70 if arguments.skip_large else 300, 1e-6)
    many_limits()
    for criterion in () if arguments.skip_large else (dp.Discounted(0.99), dp.Average()):
        rule(criterion)
