"""Gridworlds: a heat map with arrows, and a strip of them across iterations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.reports.plots import style
from dpopt.reports.plots.layout import (
    MAX_CELLS,
    Valued,
    headline,
    policy_of,
    state_variables,
    values_of,
)
from dpopt.reports.plots.runs import Iterates, iterates_of

HEADINGS = {
    name: step
    for names, step in {
        "up north n u ↑ ^": (0, -1),
        "down south s d ↓ v": (0, 1),
        "left west w l ← <": (-1, 0),
        "right east e r → >": (1, 0),
    }.items()
    for name in names.split()
}
MAX_ARROWS = 40  # along a side; a larger grid has an arrow in every few cells


def _headings(mdp: MDP) -> Floats:
    """Each action's step across and down; none for one such as "stay"."""
    return np.array([HEADINGS.get(str(a).lower(), (0, 0)) for a in mdp.action_labels], float)


def is_gridworld(mdp: MDP) -> bool:
    """Whether the states are (row, column) and the actions are named for directions."""
    if len(mdp.action_labels) > 9 or _headings(mdp).any(axis=1).sum() < 2:
        return False
    sides = [variable.values for variable in state_variables(mdp).variables]
    return [side.inferred_type for side in sides] == ["integer"] * 2 and (
        np.prod([side[-1] - side[0] + 1.0 for side in sides]) <= MAX_CELLS
    )


def gridworld(result: Valued, ax: Axes | None = None, *, period: int | None = None) -> Axes:
    """Values as a heat map and the policy as arrows. Walls are grey, and terminal states are stars.

    Args:
        result: a solution, an evaluation or an iterate.
        ax: the axes to draw on; by default those of a new figure.
        period: for a finite horizon, the period to show; by default the first.

    Returns:
        The axes.

    Raises:
        ModelError: the states are not (row, column), or the actions are not up, down, left, right
            or compass points.

    Examples:
        >>> import dpopt as dp
        >>> grid = dp.models.gridworld("..G\\n...")
        >>> dp.plots.gridworld(dp.solve(grid, dp.Total())).images[0].get_array().tolist()
        [[-2.0, -1.0, 0.0], [-3.0, -2.0, -1.0]]
    """
    values, name = values_of(result, period)
    _require_grid(result)
    ax = style.axes(ax)
    image = _draw(ax, result, values, _scale(values), period or 0, inches=min(style.inches(ax)))
    ax.figure.colorbar(image, ax=ax, label=name)
    return style.describe(ax, headline(result), "column", "row")


def snapshots(
    history: Iterates, ax: Sequence[Axes] | None = None, *, iterations: Sequence[int] | None = None
) -> list[Axes]:
    """A strip of gridworld pictures on one colour scale.

    Args:
        history: a solution found with `history=True`, its history, or `dp.iterate(...)`.
        ax: axes for each picture; by default those of a new figure.
        iterations: which to show; by default up to five, from the first to the last.

    Returns:
        The axes of each picture.

    Raises:
        ModelError: the model is no gridworld, or the run lacks one of these iterations.

    Examples:
        >>> import dpopt as dp
        >>> grid = dp.models.gridworld("..G\\n...")
        >>> steps = dp.iterate(grid, dp.Discounted(0.5), "value_iteration")
        >>> [ax.get_title("left") for ax in dp.plots.snapshots(steps, iterations=[1, 2])]
        ['iteration 1', 'iteration 2']
    """
    steps = {step.iteration: step for step in iterates_of(history)}
    if iterations is None:
        count = min(len(steps), 5 if ax is None else np.size(ax))  # type: ignore[arg-type]
        spread = np.geomspace(1, len(steps) - count + 1, count).round() + np.arange(count)
        iterations = [list(steps)[int(at) - 1] for at in spread]
    if not len(iterations) or set(iterations) - set(steps):
        raise ModelError(f"The run has iterations {min(steps)} to {max(steps)}, not {iterations}.")
    shown = [steps[iteration] for iteration in iterations]
    _require_grid(shown[0])
    if ax is None:
        from matplotlib import pyplot

        size = style.figure_size((2.3 * len(shown) + 1.2, 2.9))
        ax = pyplot.subplots(1, len(shown), figsize=size, layout="constrained")[1]
    panels = [style.axes(panel) for panel in np.ravel(ax)]  # type: ignore[arg-type]
    if len(panels) != len(shown):
        raise ModelError(f"There are {len(shown)} snapshots, but {len(panels)} axes.")
    values, names = zip(*map(values_of, shown), strict=True)
    scale = _scale(np.concatenate(values))
    for panel, step, by_state in zip(panels, shown, values, strict=True):
        image = _draw(panel, step, by_state, scale, 0, inches=min(style.inches(panel)))
        style.describe(panel, f"iteration {step.iteration}", "column")
    panels[0].set_ylabel("row")
    panels[0].figure.colorbar(image, ax=panels, label=names[0], shrink=0.8, pad=0.02)
    return panels


def _require_grid(result: Any) -> None:
    if not is_gridworld(policy_of(result).mdp):
        raise ModelError(
            "A gridworld has (row, column) states and actions named up, down, left and right, or "
            "north, south, west and east. For other models use dp.plots.policy or dp.plots.value."
        )


def _scale(values: Floats) -> Normalize:
    finite = values[np.isfinite(values)]
    return Normalize(finite.min(), finite.max()) if len(finite) else Normalize(0, 1)


def _draw(
    ax: Axes, result: Any, values: Floats, scale: Normalize, period: int, inches: float
) -> Any:
    rule = policy_of(result).at(period)
    states, variables, _ = state_variables(rule.mdp)
    row, column = (variable.positions.astype(int) for variable in variables)
    values, choice = values[states], rule.choice[states]
    cells = np.full((np.ptp(row) + 1, np.ptp(column) + 1), np.nan)
    cells[row - row.min(), column - column.min()] = values
    extent = (column.min() - 0.5, column.max() + 0.5, row.max() + 0.5, row.min() - 0.5)
    image = ax.imshow(cells, cmap=style.RAMP, norm=scale, extent=extent, interpolation="nearest")
    ax.set_facecolor(style.GREY)
    points = 72 * inches / max(cells.shape)  # the side of a cell
    numbered = points >= 3 * style.points()
    stride = int(np.ceil(max(cells.shape) / min(MAX_ARROWS, 10 * inches)))
    shown = (choice >= 0) & (row % stride == 0) & (column % stride == 0)
    heading = _headings(rule.mdp)[rule.mdp.action_codes[choice[shown]]]
    heading *= stride * (0.4 if numbered else 0.7)
    if shown.any():
        ax.quiver(
            column[shown],
            row[shown] + 0.17 * numbered,
            *heading.T,
            color=[style.ink_on(colour) for colour in image.to_rgba(values[shown])],
            angles="xy",
            scale_units="xy",
            scale=1,
            units="xy",
            width=stride * (0.04 if numbered else 0.09),
            headwidth=4,
            headlength=4,
            headaxislength=3.6,
            pivot="middle",
        )
    ends = column[choice < 0], row[choice < 0] + 0.17 * numbered
    ax.plot(
        *ends, "*", color="white", mec=style.INK, ms=np.clip(0.4 * points, 8, 18), clip_on=False
    )
    if numbered:
        for x, y, number, colour in zip(column, row, values, image.to_rgba(values), strict=True):
            font = {"fontsize": min(1.1 * style.points(), points / 4), "c": style.ink_on(colour)}
            ax.text(x, y - 0.2, style.short(number), font, ha="center", va="center")
    style.whole_ticks(ax.xaxis)
    style.whole_ticks(ax.yaxis)
    return image
