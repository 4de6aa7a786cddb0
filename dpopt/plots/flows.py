"""The occupancy measure as a flow on the transition graph. Points are complex numbers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch, Patch

from dpopt.builders import labels
from dpopt.criteria import Average
from dpopt.errors import ModelError
from dpopt.plots import style
from dpopt.plots.layout import headline
from dpopt.problems import dynamics as dyn
from dpopt.results.evaluation import Evaluation

MAX_STATES = 10
MAX_ARROWS = 30
MAX_NUMBERED = 14  # arrows
RADIUS = 0.22
WIDEST = 5.0  # points


def flow(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The occupancy measure as a flow on the transition graph.

    A disc shows a state's occupancy, and an arrow the part of it that an action sends to a next
    state. A large model shows its ten busiest states; a finite horizon, the sum over periods.
    """
    if not isinstance(result, Evaluation):
        raise ModelError(
            f"A flow needs a solution or an evaluation, not a {type(result).__name__}."
        )
    ax, states, moves = style.axes(ax), labels.flat(result.mdp.states), _moves(result)
    terminal = dyn.terminals(result.mdp.dynamics)
    held, arrived = (
        np.bincount(moves[end], moves["flow"], len(states)) for end in ("tail", "head")
    )
    shown = np.sort(np.argsort(-np.where(terminal, arrived, held), kind="stable")[:MAX_STATES])
    inside = moves[moves["tail"].isin(shown) & moves["head"].isin(shown)]
    arrows = inside.loc[inside["flow"].nlargest(MAX_ARROWS).index.sort_values()]
    circle = -np.exp(-2j * np.pi * (np.arange(len(shown)) + 0.5 * (len(shown) > 2)) / len(shown))
    tall = 1.0 / max(np.abs(circle.imag).max(), 0.5)
    spots = dict(zip(shown, 1.6 * circle.real + 1j * tall * circle.imag, strict=True))
    handles = _draw_arrows(ax, arrows, spots, result.mdp.action_labels)
    for state, spot in spots.items():
        ax.add_patch(Circle((spot.real, spot.imag), RADIUS, fc=style.PALE, ec=style.INK, zorder=3))
        _note(ax, spot, "end" if terminal[state] else style.short(held.item(state)), fontsize=8)
        # The name goes above or below, and a loop to the side.
        beside = spot + (1.45j if spot.imag > -0.1 else -1.5j) * RADIUS
        name = style.text(states[state], 18 if len(shown) <= 6 else 10)
        _note(ax, beside, name, weight="bold", fontsize=9, bbox=style.BACKING)
    ax.set(xlim=(-2.5, 2.5), ylim=(-1.5, 1.5), aspect="equal")
    ax.set_axis_off()
    if handles:
        style.legend(ax, "action", handles)
    what = "share of time" if isinstance(result.criterion, Average) else "occupancy"
    cuts = [f"the {len(shown)} busiest of {len(states):,} states"] * (len(shown) < len(states))
    cuts += [f"the {len(arrows)} largest flows"] * (len(arrows) < len(inside))
    return style.describe(ax, "; ".join([f"{headline(result)}: {what} and where it flows", *cuts]))


def _moves(result: Evaluation) -> pd.DataFrame:
    """Columns tail, head, action and flow."""
    frames, first = [], 0
    for mdp, _, _ in result.stages:
        flows = result.flows[first : (first := first + mdp.dynamics.pairs)]
        used = np.flatnonzero(flows > 0)
        moves = dyn.row_matrix(mdp.dynamics)[mdp.dynamics.row_of_pair[used]].tocoo()
        pair = used[moves.row]
        action = labels.flat(mdp.action_labels)[mdp.action_codes[pair]]
        columns = {"tail": mdp.owner[pair], "head": moves.col, "action": action}
        frames.append(pd.DataFrame(columns | {"flow": flows[pair] * moves.data}))
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames).groupby(["tail", "head", "action"], sort=False).sum().reset_index()


def _draw_arrows(
    ax: Axes, arrows: pd.DataFrame, spots: dict[int, complex], known: pd.Index
) -> list[Any]:
    """Returns the legend's entries."""
    actions = pd.Index(arrows["action"]).unique()
    colours = dict(zip(actions, style.colours_of(actions[:7], known), strict=False))
    largest, taken = arrows["flow"][np.isfinite(arrows["flow"])].max(), [*spots.values()]
    repeats = arrows.groupby(["tail", "head"]).cumcount()
    for (tail, head, action, amount), repeat in zip(arrows.to_numpy(object), repeats, strict=True):
        curve = _curve(spots[tail], spots[head], repeat)
        width = max(0.7, WIDEST * (amount / largest if np.isfinite(amount) else 1.0))
        _arrow(ax, curve, colours.get(action, style.GREY), width)
        if len(arrows) <= MAX_NUMBERED:
            places = curve[len(curve) // 2 + np.array([0, -7, 7, -14, 14])]
            room = np.abs(places[:, None] - taken).min(axis=1)
            place = places[np.argmax(np.minimum(room, 0.4))]
            if tail == head:
                place = places[0] + np.copysign(0.22 - 0.1 * repeat, places[0].real) - 0.2j * repeat
            _note(ax, place, style.short(amount), fontsize=8, bbox=style.BACKING)
            taken.append(place)
    handles: list[Any] = [Patch(color=c, label=style.text(a, 20)) for a, c in colours.items()]
    if len(actions) > len(colours):
        handles.append(Patch(color=style.GREY, label="others"))
    if len(arrows) > MAX_NUMBERED:
        scale = f"a flow of {style.short(largest)}"
        handles.append(Line2D([], [], color=style.INK, lw=WIDEST, label=scale))
    return handles


def _curve(tail: complex, head: complex, repeat: int) -> np.ndarray:
    """Points from one disc's rim to another's. Opposite arrows bend apart."""
    t = np.linspace(0, 1, 81)
    if tail == head:
        loop = RADIUS * (0.7 + 0.3 * repeat)
        points = tail + np.copysign(1, tail.real) * (
            0.6 * RADIUS + loop - loop * np.exp(2j * np.pi * t)
        )
    else:
        points = tail + (head - tail) * (t + (0.3 + 0.4 * repeat) * 1j * t * (1 - t))
    return points[(np.abs(points - tail) > RADIUS) & (np.abs(points - head) > RADIUS)]


def _arrow(ax: Axes, curve: np.ndarray, colour: str, width: float) -> None:
    shaft = curve[np.abs(curve - curve[-1]) > 0.06]
    ax.plot(shaft.real, shaft.imag, color=colour, linewidth=width, solid_capstyle="butt")
    back = curve[-1] + 3 * (shaft[-1] - curve[-1])
    tip = FancyArrowPatch(
        (back.real, back.imag),
        (curve[-1].real, curve[-1].imag),
        arrowstyle=f"-|>,head_length={7 + width / 2},head_width={2.5 + 0.7 * width}",
        color=colour,
        linewidth=0,
        shrinkB=0,
        zorder=2,
    )
    ax.add_patch(tip)


def _note(ax: Axes, spot: complex, words: str, **options: Any) -> None:
    ax.text(spot.real, spot.imag, words, ha="center", va="center", zorder=4, **options)
