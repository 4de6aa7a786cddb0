"""Everything else that a user waits for: `python -m benchmarks.waiting [NAME ...]`."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from itertools import product

import networkx as nx
import numba
import numpy as np
import scipy.sparse as sp
from scipy.stats import poisson

import dpopt as dp
from benchmarks import workloads as w
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.base import threaded


def best(call, repeat=3):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def build(work, **options):
    arrays = work.state, work.action, work.transitions
    return dp.MDP.from_pairs(*arrays, rewards=work.reward, **options)


def small():
    work = w.garnet(10, 3, 3)
    mdp, criterion = build(work), dp.Discounted(0.95)
    alone = best(lambda: dp.solve(mdp, criterion), 200)
    whole = best(lambda: dp.solve(build(work), criterion).value, 200)
    print(f"10 states: {alone * 1e3:.2f} ms to solve, {whole * 1e3:.2f} ms from arrays to value")


def command():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

    def run(*arguments, **environment):
        subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | environment,
            check=True,
            capture_output=True,
        )

    check = "-m", "dpopt", "check", "models/machine_maintenance.csv", "--average"
    libraries = best(
        lambda: run("-c", "import cvxpy, highspy, numba, pandas, scipy.sparse, typer"), 9
    )
    with tempfile.TemporaryDirectory() as cache:
        first = best(lambda: run(*check, NUMBA_CACHE_DIR=cache), 1)
    print(
        f"dpopt check: {best(lambda: run(*check), 9):.2f} s, libraries {libraries:.2f} s, first run {first:.1f} s"
    )


def priority():
    for size, slip in product((300, 1000), (0.0, 0.2)):
        rows = [["."] * size for _ in range(size)]
        rows[size // 3][2 * size // 3] = "G"
        layout = "\n".join(map("".join, rows))
        _by_priority(f"{size}x{size} grid, slip {slip}", dp.models.gridworld(layout, slip=slip))
    for size in (300, 1000):
        _by_priority(f"{size}x{size} maze", build(w.maze(size)))


def _by_priority(name, mdp):
    plain, eager = (
        best(partial(dp.solve, mdp, dp.Discounted(0.999), method, 1e-4), 2)
        for method in ("value_iteration", "prioritized_sweeping")
    )
    print(f"{name}: value iteration {plain:.3f} s, prioritized {eager:.3f} s")


def inventory():
    """The `inventory` workload, written as a system equation."""
    from quantecon.markov import DiscreteDP

    def theirs():
        work = w.inventory()
        return (
            DiscreteDP(work.reward, work.transitions, 0.99, work.state, work.action).solve("pi").v
        )

    def ours():
        costs = {"holding_cost": 0.1, "shortage_cost": 9, "fixed_cost": 64, "unit_cost": 2}
        mdp = dp.models.lost_sales(poisson(25), capacity=600, **costs)
        return dp.solve(mdp, dp.Discounted(0.99), tol=1e-4).value

    assert np.abs(ours() + theirs()).max() < 1e-3
    print(
        f"inventory from parameters: {best(ours, 5):.3f} s, numpy and QuantEcon {best(theirs):.3f} s"
    )


def huge():
    rng, states, pairs = np.random.default_rng(0), 10**7, 2 * 10**7
    columns = np.sort(rng.integers(states, size=(pairs, 5), dtype=np.int32)).ravel()
    starts = np.arange(0, 5 * pairs + 1, 5, dtype=np.int32)
    matrix = sp.csr_array((np.full(5 * pairs, 0.2), columns, starts), (pairs, states))
    work = w.Workload(*w.all_pairs(states, 2), rng.random(pairs), matrix, 0.99)
    tracemalloc.start()
    started = time.perf_counter()
    mdp = build(work)
    own = tracemalloc.get_traced_memory()[0]
    dp.solve(mdp, dp.Discounted(0.99), tol=1e-4)
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"1e7 states, 1e8 nonzeros: {seconds:.1f} s, model {own / 1e9:.2f} GB, peak {peak / own:.2f} times that"
    )


@numba.njit(nogil=True, fastmath=True)
def _stream(data, first, last):
    return data[first:last].sum()


def bandwidth():
    data = np.ones(10**8)
    limit = data.nbytes / best(lambda: threaded(_stream, len(data), len(data), data), 5)
    print(f"reading memory: {limit / 1e9:.1f} GB/s")
    for work in (w.tandem(1500), w.garnet(300_000)):
        model = build(work).dynamics
        value = np.ones(model.states)
        moved = sum(array.nbytes for array in model[:6]) + 20 * model.states
        speed = moved / best(lambda m=model, v=value: dyn.backup(m, v), 5)
        print(
            f"backup of {model.states:,} states: {speed / 1e9:.1f} GB/s, {speed / limit:.0%} of that"
        )


def graph():
    rng, dag = np.random.default_rng(0), nx.DiGraph()
    tails = np.arange(10**6) // 10
    heads = tails + 1 + np.arange(10**6) % 10 * 5 + rng.integers(5, size=10**6)
    dag.add_weighted_edges_from(
        zip(tails.tolist(), heads.tolist(), rng.random(10**6).tolist(), strict=True)
    )
    ours = best(lambda: dp.backward_induction(dag, 0, reward="weight"), 2)
    print(
        f"DAG of 1e6 edges: {ours:.2f} s, dag_longest_path {best(lambda: nx.dag_longest_path(dag), 2):.2f} s"
    )


def queue():
    mdp = dp.models.service_rate_control(0.35, [0.2, 0.4, 0.6], [0, 5, 20], 1, capacity=10**5)
    seconds = best(lambda: dp.solve(mdp, dp.Average()).recurrent_classes, 2)
    print(f"queue of 1e5 states, average cost, with its classes: {seconds:.2f} s")


def steps():
    for size in (300, 950):
        work = w.tandem(size, 0.99)
        labels = [(i, j) for i in range(size) for j in range(size)]
        mdp, criterion = build(work, states=labels), dp.Discounted(0.99)
        solution, table = dp.solve(mdp, criterion, tol=1e-4), build(work).to_frame()
        calls = {
            "validate": lambda work=work: build(work),
            "with tuple labels": lambda work=work, labels=labels: build(work, states=labels),
            "from_table": lambda table=table: dp.MDP.from_table(table),
            "end components": lambda mdp=mdp: Graph(mdp.dynamics).end_components(),
            "occupancy": lambda s=solution: s.occupancy,
            "policy table": lambda s=solution: s.policy.to_frame(),
            "print": lambda s=solution: str(s),
        }
        print(
            f"{size**2:,} states:",
            ", ".join(f"{name} {best(call, 1):.2f} s" for name, call in calls.items()),
        )


if __name__ == "__main__":
    parts = small, command, priority, inventory, bandwidth, graph, queue, steps, huge
    dp.solve(build(w.tandem(60)), dp.Average()).occupancy.sum()
    for part in parts:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
