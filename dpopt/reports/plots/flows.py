"""The occupancy measure as a flow on the transition graph."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core import labels
from dpopt.reports.plots import style
from dpopt.reports.plots.layout import headline, visits
from dpopt.reports.plots.network import Arrow, Node, draw_network
from dpopt.solvers.results.evaluation import Evaluation

MAX_STATES = 10
MAX_ARROWS = 30
MAX_NUMBERED = 14  # arrows
WIDEST = 5.0  # points


def flow(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The occupancy measure as a flow on the transition graph.

    A disc shows a state's occupancy, and an arrow the part of it that an action sends to a next
    state; with rates, the occupancy times the rate. A large model shows its ten busiest states; a
    finite horizon, the sum over periods.

    Args:
        result: a solution or an evaluation.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: the result has no occupancies.

    Examples:
        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.toymaker(), dp.Average())
        >>> "0.778" in [text.get_text() for text in dp.plots.flow(solution).texts]  # 7/9 in favour
        True
    """
    style.require(result, Evaluation, "a solution or an evaluation")
    ax, states, moves = style.axes(ax), labels.flat(result.mdp.states), _moves(result)
    terminal = dyn.terminals(result.mdp.dynamics)
    held, arrived = visits(result), np.bincount(moves["head"], moves["flow"], len(states))
    shown = np.sort(np.argsort(-np.where(terminal, arrived, held), kind="stable")[:MAX_STATES])
    inside = moves[moves["tail"].isin(shown) & moves["head"].isin(shown)]
    arrows = inside.loc[inside["flow"].nlargest(MAX_ARROWS).index.sort_values()]
    nodes = [
        Node(
            style.text(states[state], 18 if len(shown) <= 6 else 10),
            "end" if terminal[state] else style.short(held.item(state)),
            disc=True,
        )
        for state in shown
    ]
    drawn, handles = _arrows(arrows, shown.tolist(), result.mdp.action_labels)
    if handles:
        style.legend(ax, "action", handles)
    what = "share of time" if result.criterion.has_gain else "occupancy"
    cuts = [f"the {len(shown)} busiest of {len(states):,} states"] * (len(shown) < len(states))
    cuts += [f"the {len(arrows)} largest flows"] * (len(arrows) < len(inside))
    style.describe(ax, "; ".join([f"{headline(result)}: {what} and where it flows", *cuts]))
    draw_network(ax, nodes, drawn)
    return ax


def _moves(result: Evaluation) -> pd.DataFrame:
    """Columns tail, head, action and flow."""
    frames, first = [], 0
    for mdp, _, _ in result.stages:
        flows = result.flows[first : (first := first + mdp.dynamics.pairs)]
        used = np.flatnonzero(flows > 0)
        moves = dyn.row_matrix(mdp.dynamics)[mdp.dynamics.row_of_pair[used]].tocoo()
        if mdp.continuous and mdp.durations is not None:  # back to rates, with no waiting loops
            moves.data *= (moves.col != mdp.owner[used][moves.row]) / mdp.durations[used][moves.row]
            moves.eliminate_zeros()
        pair = used[moves.row]
        action = labels.flat(mdp.action_labels)[mdp.action_codes[pair]]
        columns = {"tail": mdp.owner[pair], "head": moves.col, "action": action}
        frames.append(pd.DataFrame(columns | {"flow": flows[pair] * moves.data}))
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames).groupby(["tail", "head", "action"], sort=False).sum().reset_index()


def _arrows(arrows: pd.DataFrame, shown: list[int], known: pd.Index) -> tuple[list[Arrow], Any]:
    """Also returns the legend's entries."""
    actions = pd.Index(arrows["action"]).unique()
    colours = dict(zip(actions, style.colours_of(actions[:7], known), strict=False))
    largest, drawn = arrows["flow"][np.isfinite(arrows["flow"])].max(), []
    for tail, head, action, amount in arrows.to_numpy(object):
        width = max(0.7, WIDEST * (amount / largest if np.isfinite(amount) else 1.0))
        look = {"color": colours.get(action, style.GREY), "lw": width}
        label = style.short(amount) * (len(arrows) <= MAX_NUMBERED)
        drawn.append(Arrow(shown.index(tail), shown.index(head), label, look))
    handles: list[Any] = [Patch(color=c, label=style.text(a, 20)) for a, c in colours.items()]
    if len(actions) > len(colours):
        handles.append(Patch(color=style.GREY, label="others"))
    if len(arrows) > MAX_NUMBERED:
        scale = f"a flow of {style.short(largest)}"
        handles.append(Line2D([], [], color=style.ink(), lw=WIDEST, label=scale))
    return drawn, handles
