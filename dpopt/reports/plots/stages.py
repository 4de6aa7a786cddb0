"""A plan's graph, stage by stage, with its best path."""

from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from scipy.sparse.csgraph import breadth_first_order

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.reports.plots import style
from dpopt.solvers.graphs.plan import Plan

MAX_EDGES = 5_000
MAX_PRICED = 24  # edges
ALONG = np.linspace(0, 1, 25)


class Staged(NamedTuple):
    """The part of a graph that the source reaches. With a horizon, nodes repeat in each period."""

    edges: Ints  # a row of tail and head for each; parallel edges share one
    stage: Ints  # -1 for a node out of reach
    path: list[int]


def staged_graph(plan: Plan, ax: Axes | None = None) -> Axes:
    """The graph from left to right, with each node's value and the best path.

    With a horizon there is a copy of each node in each period. A large graph loses its labels and
    shows a sample of its edges.

    Args:
        plan: the result of `dp.backward_induction`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: this is not a plan.

    Examples:
        >>> import dpopt as dp
        >>> import networkx as nx
        >>> roads = nx.DiGraph([("a", "b", {"cost": 1}), ("b", "z", {"cost": 2})])
        >>> dp.plots.staged_graph(dp.backward_induction(roads, "a", "z")).get_title("left")
        'Best path: total cost 3'
    """
    style.require(plan, Plan, "a plan from dp.backward_induction")
    ax, names, word = style.axes(ax), plan.network.nodes, plan.amount_name
    edges, stage, path = _staged(plan)
    nodes = np.flatnonzero(stage >= 0)
    with suppress(TypeError):  # nodes that have no order stay in the graph's
        nodes = np.array(sorted(nodes, key=lambda node: names[node % len(names)]))  # type: ignore[arg-type,return-value]
    spots, sizes = np.zeros((len(stage), 2)), np.bincount(stage[nodes])
    rank = pd.Series(nodes).groupby(stage[nodes]).cumcount() + 0.5
    spots[nodes] = np.column_stack([stage[nodes], (sizes[stage[nodes]] / 2 - rank) / sizes.max()])
    width, height = np.multiply(style.inches(ax), 10 / style.points())  # as if for 10 points
    labelled = sizes.max() <= 2.6 * height and len(sizes) <= 1.6 * width
    edges = np.random.default_rng(0).permutation(edges)[:MAX_EDGES]
    boxes = spots[nodes] if labelled else spots[nodes[:1]]
    arcs = [_arc(tail, head, boxes) for tail, head in spots[edges]]
    ax.add_collection(LineCollection(arcs, colors=style.GREY, lw=0.8 if labelled else 0.3))
    best = [_arc(tail, head, boxes) for tail, head in pairwise(spots[path])]
    ax.add_collection(LineCollection(best, colors=style.RED, linewidths=3))
    centred: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "small"}
    if labelled and len(edges) <= MAX_PRICED:
        for (x, y), amount in zip(_label_spots(arcs), _amounts(plan, edges), strict=True):
            ax.text(x, y, amount, bbox=style.label_box(), color=style.BLUE, **centred)
    if labelled:
        values = plan.value_by_period.to_numpy().ravel()
        for node in nodes:
            name = names[node % len(names)]
            if isinstance(name, tuple) and len(name) == 2 and name[0] == stage[node]:
                name = name[1]
            rim = style.RED if node in path else "grey"
            box = {"boxstyle": "round", "fc": ax.get_facecolor(), "ec": rim}
            words = f"{style.text(name, 11)}\n({style.short(values[node])})"
            ax.text(spots[node, 0], spots[node, 1], words, bbox=box, **centred)
    ax.set(xlim=(-0.4, len(sizes) - 0.6), ylim=(-0.55, 0.55), yticks=[])
    ax.spines["left"].set_visible(False)
    style.whole_ticks(ax.xaxis)
    style.legend(ax, handles=[Line2D([], [], color=style.RED, lw=3, label="best path")])
    title = f"Best path: total {word} {plan.objective:,.6g}"
    return style.describe(ax, title, "stage", f"node ({word} to go)" if labelled else "node")


def _staged(plan: Plan) -> Staged:
    network, periods = plan.network, len(plan.value_by_period) - 1
    model, count = network.model, len(network.nodes)
    path = [network.position[node] for node in plan.path]
    edges = np.column_stack([dyn.owners(model), model.indices])
    if periods:
        edges = np.vstack([edges + count * np.array([t, t + 1]) for t in range(periods)])
        path = [node + count * period for period, node in enumerate(path)]
    size = count * (periods + 1)
    matrix = sp.csr_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))), (size, size))
    reached = np.isin(np.arange(size), breadth_first_order(matrix, path[0])[0])
    stage = np.arange(size) // count
    if not periods:
        to_go = network.edges_to_go()
        stage = to_go[path[0]] - to_go
    return Staged(
        np.unique(edges[reached[edges[:, 0]]], axis=0), np.where(reached, stage, -1), path
    )


def _arc(tail: Floats, head: Floats, boxes: Floats) -> Floats:
    """Straight to the next stage; an edge that skips some bends around their nodes."""
    straight = tail + np.outer(ALONG, head - tail)
    if head[0] - tail[0] == 1:
        return straight
    bulge = np.outer(4 * ALONG * (1 - ALONG), (0, 1))
    arcs = [straight + bend * bulge for bend in (0, 0.1, -0.1, 0.2, -0.2, 0.35, -0.35)]
    return max(arcs, key=lambda arc: min(_clearance(arc[3:-3], boxes).min(), 0.14))


def _clearance(points: Floats, obstacles: Floats) -> Floats:
    """Each point's distance to the nearest obstacle, taking a stage as half the height wide."""
    return np.linalg.norm((points[:, None] - obstacles) * (0.5, 1), axis=2).min(axis=1)


def _label_spots(arcs: list[Floats]) -> list[Floats]:
    """The point on each arc that is furthest from its ends and from the other arcs."""
    others = (np.vstack([arc[[0, -1]], *arcs[:k], *arcs[k + 1 :]]) for k, arc in enumerate(arcs))
    return [
        arc[_clearance(arc, obstacles).argmax()]
        for arc, obstacles in zip(arcs, others, strict=True)
    ]


def _amounts(plan: Plan, edges: Ints) -> list[str]:
    position, timed = plan.network.position, len(plan.value_by_period) > 1
    table, count, found = plan.table, len(position), defaultdict(list)
    for stage, tail, head, paid in table[["stage", "node", "next_node", plan.amount_name]].values:
        found[stage * timed * count + position[tail], position[head]].append(style.short(paid))
    return [", ".join(found[tail, head % count]) for tail, head in edges]
