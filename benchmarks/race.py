"""dpopt against its peers: `python -m benchmarks.race [SUITE ...]`, with the `peers` extra.

The suites are auto, grid, criteria, methods and lp; by default all. Everyone starts from the same
arrays, after a warm-up, and must come within 1e-4 of a reference value. dpopt's time includes
building and validating its model; a peer's conversion of the arrays is not timed. Each row
ends with the contestants that crashed, ran out of time or were wrong.
"""

import sys
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks import extra, held_out, peers
from benchmarks import workloads as w
from benchmarks.timing import fastest, geometric_mean, timed, verified

LIMIT = 30.0
CLOSE = 1.05 * peers.TOL
CHART = Path(__file__).parents[1] / "docs" / "images" / "race.png"
SIZES = {  # about a tenth of the default's nonzeros, and about three times
    w.inventory: ({"capacity": 200}, {"capacity": 1000}),
    w.lost_sales: ({"largest_order": 9, "capacity": 24}, {"largest_order": 22, "capacity": 50}),
    w.tandem: ({"size": 100}, {"size": 500}),
    w.garnet: ({"states": 10_000}, {"states": 300_000}),
    w.maze: ({"size": 100}, {"size": 500}),
    w.replacement: ({"states": 5_000}, {"states": 150_000}),
}
LP_BASELINES = {  # cvxpy's options
    "simplex": {"HiGHS simplex": {"solver": cp.HIGHS}},
    "interior point": {
        "Clarabel": {"solver": cp.CLARABEL},
        "HiGHS IPM": {"solver": cp.HIGHS, "highs_options": {"solver": "ipm"}},
    },
}


def reference(work, kind):
    """dpopt's value at a tighter tolerance. Under discounting, scipy then proves it close."""
    _, _, value, failure = timed(partial(peers.ours, work, kind, tol=peers.TOL / 20))
    assert not failure, f"The reference {failure}."
    if kind == "discounted":
        exact, matrix = value.astype(np.longdouble), work.transitions.astype(np.longdouble)
        ahead = (matrix @ exact) / (matrix @ np.ones_like(exact))
        q = work.reward + work.discount * ahead
        change = np.maximum.reduceat(q, np.flatnonzero(np.diff(work.state, prepend=-1))) - exact
        assert np.abs(change).max() / (1 - work.discount) <= max(
            peers.TOL / 4, 1e-10 * np.abs(value).max()
        )
    return value


def race(name, work, kind, method="auto", rivals=None, limit=LIMIT):
    exact = reference(work, kind)
    mine = verified(partial(peers.ours, work, kind, method), exact, 2 * limit, CLOSE)
    return report(name, work, mine, best_of(rivals or peers.PEERS[kind], work, kind, exact, limit))


def best_of(rivals, work, kind, exact, limit, tol=CLOSE):
    calls = {name: partial(peer, work, kind, *options) for name, (peer, *options) in rivals.items()}
    return fastest(calls, exact, limit, tol)


def report(name, work, mine, theirs):
    """If no peer is right, the ratio is against the time limit; if all crashed, there is none."""
    winner, best, failures = theirs
    failures = ({"dpopt": mine.failure} if mine.failure else {}) | failures
    row = {
        "workload": name,
        "states": work.transitions.shape[1],
        "dpopt": mine.seconds,
        "MB": mine.megabytes,
        "best peer": winner,
        "peer": best.seconds,
        "peer MB": best.megabytes,
        "ratio": 0.0 if mine.failure else best.seconds / mine.seconds,
        "failures": "; ".join(f"{who} {how}" for who, how in failures.items()),
    }
    print(*(f"{v:.3g}" if isinstance(v, float) else v for v in row.values()), sep=" | ", flush=True)
    return row


def summarise(title, rows):
    every = np.array([row["ratio"] for row in rows])
    ratios = every[every > 0] if (every > 0).any() else [np.nan]
    print(f"== {title}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    print(
        f"   That leaves out {(every == 0).sum()} where dpopt failed, "
        f"and {np.isnan(every).sum()} where every peer crashed\n"
    )


def auto():
    groups = {
        "main": w.FAMILIES,
        "held out": held_out.HELD_OUT,
        "library": held_out.LIBRARY,
        "hard": extra.EXTRA,
    }
    rows = []
    for group, families in groups.items():
        results = [race(family.__name__, family(), "discounted") for family in families]
        summarise(group, results)
        rows += [row | {"group": group} for row in results]
    chart(pd.DataFrame(rows))


def grid():
    """Each family at three sizes, with its own horizon 1/(1-γ), a tenth of it and ten times it.

    Only QuantEcon runs: it wins every race of `auto`, and the others take minutes to load.
    """
    rivals = {name: peer for name, peer in peers.PEERS["discounted"].items() if "Quant" in name}
    rows = []
    for family, (small, large) in SIZES.items():
        results = []
        for size in (small, {}, large):
            work = family(**size)
            for one_minus_discount in np.array([10, 1, 0.1]) * (1 - work.discount):
                case = work._replace(discount=round(1 - one_minus_discount, 9))
                name = f"{family.__name__} {case.discount}"
                results.append(race(name, case, "discounted", rivals=rivals, limit=20))
        summarise(family.__name__, results)
        rows += results
    summarise("all sizes and discounts", rows)


def criteria():
    for kind, families in (("average", w.FAMILIES), ("total", [w.maze]), ("finite", w.FAMILIES)):
        summarise(kind, [race(family.__name__, family(), kind, limit=10) for family in families])


def methods():
    for method, peer in (
        ("value_iteration", "QuantEcon VI"),
        ("policy_iteration", "QuantEcon PI"),
        ("modified_policy_iteration", "QuantEcon MPI"),
    ):
        rival = {peer: peers.PEERS["discounted"][peer]}
        summarise(
            method,
            [race(f.__name__, f(), "discounted", method, rival) for f in w.FAMILIES],
        )


def textbook(work, kind, form, solver):
    pairs, states = work.transitions.shape
    own = sp.csr_matrix((np.ones(pairs), (np.arange(pairs), work.state)))
    matrix = own - work.discount * work.transitions

    def run():
        if form == "primal":
            value = cp.Variable(states)
            cp.Problem(cp.Minimize(cp.sum(value)), [matrix @ value >= work.reward]).solve(**solver)
            return value.value
        flow = cp.Variable(pairs, nonneg=True)
        balance = matrix.T @ flow == 1
        cp.Problem(cp.Maximize(work.reward @ flow), [balance]).solve(**solver)
        return balance.dual_value

    return run


def lp():
    """Against each baseline, the quickest of its solvers on the textbook primal and dual.

    Those count even where they miss 1e-4, as they do on `inventory`, if right to three digits.
    """
    rows = {baseline: [] for baseline in LP_BASELINES}
    for family, size in w.LP_SIZES.items():
        exact = reference(work := family(**size), "discounted")
        mine = {
            method: verified(partial(peers.ours, work, "discounted", method), exact, 120, CLOSE)
            for method in ("dual_lp", "primal_lp")
        }
        for baseline, solvers in LP_BASELINES.items():
            rivals = {
                f"{name} {form}": (textbook, form, solver)
                for name, solver in solvers.items()
                for form in ("primal", "dual")
            }
            theirs = best_of(rivals, work, "discounted", exact, 60, 1e-3 * np.abs(exact).max())
            for method, timing in mine.items():
                rows[baseline].append(report(f"{family.__name__} {method}", work, timing, theirs))
    for baseline, results in rows.items():
        summarise(f"linear programs against {baseline}", results)


def chart(table):
    from matplotlib.figure import Figure

    figure = Figure((6.5, 5), layout="constrained")
    axes = figure.subplots()
    for colour, (group, rows) in zip(
        ("#0072B2", "#E69F00", "#009E73", "#CC79A7"),
        table.groupby("group", sort=False),
        strict=True,
    ):
        axes.bar_label(
            axes.barh(rows["workload"], rows["ratio"], color=colour, label=group), fmt=" %.1f×"
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="times faster than the best peer and method", xmargin=0.12)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(CHART, dpi=110)


def warm_up():
    """Compile everyone's kernels before any process is forked."""
    shapes = w.tandem(60), w.inventory(250, 5), w.maze(40), w.garnet(300), w.garnet(2000)
    for work in (*shapes, extra.certain_garnet(5000)):
        for kind in ("discounted", "average", "finite"):
            peers.ours(work, kind)()
    peers.ours(w.maze(40), "total")()
    for method in ("vi", "pi", "mpi"):
        peers.quantecon(w.maze(9), "discounted", method)()
    peers.quantecon(w.maze(9), "finite", None)()


if __name__ == "__main__":
    warm_up()
    suites = {suite.__name__: suite for suite in (auto, grid, criteria, methods, lp)}
    print("workload | states | dpopt s | MB | best peer | s | MB | ratio | failures")
    for chosen in sys.argv[1:] or suites:
        suites[chosen]()
