"""dpopt against its peers: `python -m benchmarks.race [SUITE ...]`, with the `peers` extra.

The suites are auto, grid, criteria, methods and lp; by default all. Everyone starts from the same
arrays, after a warm-up, and must come within 1e-4 of a reference value. dpopt's time includes
building and validating its model; a peer's conversion of the arrays is not timed.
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
from benchmarks.timing import Timing, geometric_mean, timed

LIMIT = 30.0
CHART = Path(__file__).parents[1] / "docs" / "images" / "race.png"
SIZES = {  # about a tenth of the default's nonzeros, and about three times
    w.inventory: ({"capacity": 200}, {"capacity": 1000}),
    w.lost_sales: ({"largest_order": 9, "capacity": 24}, {"largest_order": 22, "capacity": 50}),
    w.tandem: ({"size": 100}, {"size": 500}),
    w.garnet: ({"states": 10_000}, {"states": 300_000}),
    w.maze: ({"size": 100}, {"size": 500}),
    w.replacement: ({"states": 5_000}, {"states": 150_000}),
}


def reference(work, kind):
    """dpopt's value at a tighter tolerance. Under discounting, scipy then proves it close."""
    value = timed(partial(peers.ours, work, kind, tol=peers.TOL / 20)).result
    if kind == "discounted":
        exact, matrix = value.astype(np.longdouble), work.transitions.astype(np.longdouble)
        ahead = (matrix @ exact) / (matrix @ np.ones_like(exact))
        q = work.reward + work.discount * ahead
        change = np.maximum.reduceat(q, np.flatnonzero(np.diff(work.state, prepend=-1))) - exact
        assert np.abs(change).max() / (1 - work.discount) <= max(
            peers.TOL / 4, 1e-10 * np.abs(value).max()
        )
    return value


def verified(prepare, exact, limit, strict=True):
    timing = timed(prepare, limit)
    if (
        strict
        and timing.seconds < np.inf
        and np.abs(timing.result - exact).max() > 1.05 * peers.TOL
    ):
        return Timing(np.inf)
    return timing


def race(name, work, kind, method="auto", rivals=None, limit=LIMIT, strict=True):
    """If no peer is right in time, the ratio is against the time limit."""
    exact = reference(work, kind)
    mine = verified(partial(peers.ours, work, kind, method), exact, 2 * limit)
    best, winner = Timing(limit), "none right in time"
    for peer, (prepare, *options) in (rivals or peers.PEERS[kind]).items():
        timing = verified(
            partial(prepare, work, kind, *options),
            exact,
            min(limit, 1.5 * best.seconds + 0.1),
            strict,
        )
        if timing.seconds < best.seconds:
            best, winner = timing, peer
    row = {
        "workload": name,
        "states": work.transitions.shape[1],
        "dpopt": mine.seconds,
        "MB": mine.megabytes,
    }
    row |= {
        "best peer": winner,
        "peer": best.seconds,
        "peer MB": best.megabytes,
        "ratio": best.seconds / mine.seconds,
    }
    print(*(f"{v:.3g}" if isinstance(v, float) else v for v in row.values()), sep=" | ", flush=True)
    return row


def summarise(title, rows):
    ratios = [row["ratio"] for row in rows if row["ratio"]]  # 0 where dpopt ran out of time
    print(f"== {title}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    print(f"   dpopt ran out of time on {len(rows) - len(ratios)}, which that leaves out\n")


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


def textbook(work, kind, form):
    pairs, states = work.transitions.shape
    own = sp.csr_matrix((np.ones(pairs), (np.arange(pairs), work.state)))
    matrix = own - work.discount * work.transitions

    def run():
        if form == "primal":
            value = cp.Variable(states)
            cp.Problem(cp.Minimize(cp.sum(value)), [matrix @ value >= work.reward]).solve(cp.HIGHS)
            return value.value
        flow = cp.Variable(pairs, nonneg=True)
        balance = matrix.T @ flow == 1
        cp.Problem(cp.Maximize(work.reward @ flow), [balance]).solve(cp.HIGHS)
        return balance.dual_value

    return run


def lp():
    """The textbook programs count even where they miss 1e-4, as they do on `inventory`."""
    rivals = {f"textbook {form}": (textbook, form) for form in ("primal", "dual")}
    rows = []
    for family, size in w.LP_SIZES.items():
        work = family(**size)
        dual = race(f"{family.__name__} dual", work, "discounted", "dual_lp", rivals, 60, False)
        ours = partial(peers.ours, work, "discounted", "primal_lp")
        seconds = verified(ours, reference(work, "discounted"), 60).seconds
        rows += [dual, {"ratio": dual["peer"] / seconds}]
        print(
            f"{family.__name__} primal | {seconds:.3g} | ratio {rows[-1]['ratio']:.3g}", flush=True
        )
    summarise("linear programs", rows)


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
    print("workload | states | dpopt s | MB | best peer | s | MB | ratio")
    for chosen in sys.argv[1:] or suites:
        suites[chosen]()
