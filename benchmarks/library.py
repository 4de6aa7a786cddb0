"""The builders' speed and memory, and every published figure: `python -m benchmarks.library`.

`speed` or `published` as an argument runs one half. Each timing has a process of its own, so that
its peak memory is its own, and follows a small run that loads the compiled code.
"""

import multiprocessing
import resource
import sys
import time
import tracemalloc

import numpy as np
from scipy.stats import geom, poisson

import dpopt as dp
from benchmarks.published import CASES
from dpopt import models


def lost_sales(lead_time=4):
    demand = geom(1 / 6, loc=-1)
    return models.lost_sales(demand, lead_time=lead_time, holding_cost=1, shortage_cost=39)


def single_machine(jobs=20):
    rng = np.random.default_rng(0)
    times, weights = rng.integers(1, 100, jobs), rng.integers(1, 10, jobs)
    return models.single_machine(times, weights, rng.uniform(0.1, 0.7, jobs) * times.sum())


def unshared_rows(top=200):
    """No two pairs have one row, and the cost is worked out for every transition."""
    return dp.MDP.from_equation(
        states={"x": range(top), "y": range(top)},
        actions={"pace": range(1, 7)},
        noise={"u": dict.fromkeys(range(10), 0.1), "v": dict.fromkeys(range(10), 0.1)},
        next_state=lambda x, y, pace, u, v: ((x + pace * u) % top, (y + pace * v) % top),
        cost=lambda x, y, pace, u, v: abs(x - u) + abs(y - v) + pace,
    )


def shared_rows(mean=1000):
    return models.periodic_review(poisson(mean), fixed_cost=640, holding_cost=1, backorder_cost=9)


def criss_cross(capacity=60):
    return models.criss_cross([0.6, 0.6], [2, 1, 2], capacity=capacity)


def by_functions(jobs=12):
    return models.stochastic_jobs(np.arange(1, jobs + 1), machines=2)


# The model, a small size to warm up with, and its criterion.
TIMED = [
    (lost_sales, 3, dp.Average()),
    (single_machine, 12, dp.Total()),
    (unshared_rows, 60, dp.Discounted(0.95)),
    (shared_rows, 10, dp.Average()),
    (criss_cross, 12, dp.Discounted(rate=0.05)),
    (by_functions, 8, dp.Total()),
]


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def measure(build, small, criterion):
    dp.simulate(dp.solve(build(small), criterion), runs=2)
    mdp, building = timed(build)
    solution, solving = timed(dp.solve, mdp, criterion)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    states, entries, objective = len(mdp.states), mdp.dynamics.entries, solution.objective
    del mdp, solution
    tracemalloc.start()
    mdp = build()
    size, most = tracemalloc.get_traced_memory()
    print(
        f"| {build.__name__} | {states:,} | {mdp.dynamics.pairs:,} | {entries:,} | {building:.2f} "
        f"| {entries / building / 1e6:.3g} | {most / size:.1f} | {solving:.2f} | {peak:.2f} | "
        f"{objective:.4f} |",
        flush=True,
    )


def speed():
    print(
        "| Model | States | Pairs | Transitions in distinct rows | Build, s | Million a second | "
        "Peak / model | Solve, s | Process, GB | Optimum |\n" + "| --- " * 10 + "|",
        flush=True,
    )
    for row in TIMED:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=row)
        process.start()
        process.join()
    solution = dp.solve(lost_sales(2), dp.Average())
    dp.simulate(solution, periods=10)
    _, seconds = timed(lambda: dp.simulate(solution, runs=10, periods=10**6, warmup=0))
    print(f"\nsimulate: {10 / seconds:.0f} million decisions a second\n")


def published():
    print("| Model | Case | Source | Reference | Kind | dpopt |\n" + "| --- " * 6 + "|")
    misses = []
    for case in CASES:
        ours, decimals = case.compute(), len(case.reference.partition(".")[2])
        kind = "reported" if case.reported else "computed"
        print(
            f"| `{case.model}` | {case.setting} | {case.source} | {case.reference} | {kind} | "
            f"{ours:.{min(decimals + 2, 9)}f} |",
            flush=True,
        )
        misses += [] if case.agrees(ours) else [f"{case.model}, {case.setting}"]
    if misses:
        sys.exit(f"These disagree: {'; '.join(misses)}")


if __name__ == "__main__":
    for part in (speed, published):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
