"""How late a solve ends after its `time_limit`, and after Ctrl-C. Needs POSIX signals.

`python -m benchmarks.stopping [case ...]` runs each case in a process of its own.
"""

import argparse
import signal
import subprocess
import sys
import time

import numpy as np

import dpopt as dp
from benchmarks import workloads
from benchmarks.ill_conditioned import field, lake

DISCOUNTED, AVERAGE, TOTAL = dp.Discounted(0.9999), dp.Average(), dp.Total()


def _model(work):
    """With a metric to limit."""
    metrics = {"effort": 1.0 * (work.action > 0)}
    return dp.MDP.from_pairs(*work[:2], work.transitions, work.reward, metrics=metrics)


def tandem(side):
    return _model(workloads.tandem(side))


def garnet(states):
    return _model(workloads.garnet(states, 3, 5))


def walk(side):
    return field(np.random.default_rng(0).random(side**2), side)


LIMITED = {"subject_to": ["effort <= 0.3"]}
PURE = LIMITED | {"deterministic": True}
ENDINGS = ("solved", "policy", "no policy", "interrupted")
PI = {"method": "policy_iteration"}
CASES = {  # a model, its size, the criterion and the options
    "lake": (lake, 316, TOTAL, {}),
    "large lake": (lake, 1000, TOTAL, {}),
    "lake, policy iteration": (lake, 600, TOTAL, PI),
    "lake, prioritized": (lake, 600, TOTAL, {"method": "prioritized_sweeping"}),
    "walk": (walk, 600, AVERAGE, {}),
    "multigrid": (tandem, 1000, AVERAGE, PI),
    "LU of a grid": (tandem, 1000, DISCOUNTED, PI | {"evaluation": "direct"}),
    "LU that fills in": (garnet, 100_000, DISCOUNTED, PI | {"evaluation": "direct"}),
    "long sweeps": (tandem, 300, DISCOUNTED, {"method": "modified_policy_iteration", "m": 10**6}),
    "finite horizon": (
        lambda n: _model(workloads.garnet(n, 20, 200)),
        2000,
        dp.FiniteHorizon(20_000),
        {},
    ),
    "Clarabel": (tandem, 400, DISCOUNTED, {"method": "dual_lp"}),
    "HiGHS interior point": (garnet, 100_000, AVERAGE, {"method": "primal_lp"}),
    "HiGHS simplex": (tandem, 300, DISCOUNTED, {"method": "dual_lp", "solver": "HIGHS"}),
    **{
        solver: (tandem, 120, DISCOUNTED, {"method": "primal_lp", "solver": solver})
        for solver in ("SCS", "OSQP", "SCIPY")
    },
    "decomposition": (tandem, 200, AVERAGE, LIMITED),
    "large decomposition": (tandem, 600, AVERAGE, LIMITED),
    "whole program": (garnet, 30_000, AVERAGE, LIMITED | {"method": "dual_lp"}),
    "branch and bound": (tandem, 60, AVERAGE, PURE),
    "MILP": (garnet, 300, AVERAGE, {"subject_to": ["effort == 0.31"], "deterministic": True}),
}


def child(name, limit):
    """Say when the solve starts, and then how it ended."""
    build, size, criterion, options = CASES[name]
    mdp, options = build(size), options | {"progress": False}
    if "_lp" in options.get("method", ""):
        import cvxpy  # noqa: F401 (so that its import is not timed)
    print(flush=True)
    try:
        dp.solve(mdp, criterion, **options, time_limit=limit)
        print("solved", flush=True)
    except dp.ConvergenceError as error:
        print("no policy" if error.solution is None else "policy", flush=True)
    except KeyboardInterrupt:
        print("interrupted", flush=True)


def lateness(name, seconds, interrupt):
    command = [sys.executable, "-m", __spec__.name, name, "--child"]
    command += [] if interrupt else ["--seconds", str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        due = time.perf_counter() + seconds
        if interrupt:
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)
        ending = next(line.strip() for line in process.stdout if line.strip() in ENDINGS)
        late = time.perf_counter() - due
    return f"{late:+.1f} s, {ending}" + f" (exit {process.returncode})" * bool(process.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        return child(*arguments.cases, arguments.seconds)
    print("| Case | After time_limit | After Ctrl-C |\n| --- | --- | --- |")
    for name in arguments.cases:
        cells = (lateness(name, arguments.seconds or 3, interrupt) for interrupt in (False, True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
