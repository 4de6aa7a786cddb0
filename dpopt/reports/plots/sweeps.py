"""The picture of a what-if study."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pandas.api.types import is_numeric_dtype

from dpopt.core.labels import suggestion
from dpopt.errors import ModelError
from dpopt.reports.plots import style


def sweep(
    table: pd.DataFrame, ax: Axes | None = None, *, y: str = "objective", x: str | None = None
) -> Axes:
    """A column of a study's table against one parameter, with a line for each of the others.

    Beyond eight lines, it is a heat map. A point that failed leaves a gap.

    Args:
        table: the result of `dp.sweep`.
        ax: the axes to draw on; by default those of a new figure.
        y: the column to draw.
        x: the parameter along the axis; by default the one that takes the most values.

    Returns:
        The axes.

    Raises:
        ModelError: the table is not a study's, or has no such column of numbers.

    Examples:
        >>> import dpopt as dp
        >>> study = dp.sweep(dp.models.toymaker(), {"discount": [0.5, 0.9]}, dp.Discounted(0.9))
        >>> dp.plots.sweep(study).lines[0].get_xydata().round(2).tolist()
        [[0.5, 7.26], [0.9, 22.2]]
    """
    if not table.attrs.get("parameters"):
        raise ModelError("This table has no parameters to plot against: it is not from dp.sweep.")
    counts = table[table.columns.intersection(table.attrs["parameters"])].nunique()
    x = x or counts.idxmax()
    for name in (x, y):
        if name not in table:
            raise ModelError(f"The table has no column {name!r}.{suggestion(name, table)}")
    if not is_numeric_dtype(table[y]):
        raise ModelError(f"Column {y!r} does not hold numbers.")
    others = [name for name in counts.index[counts > 1] if name != x]
    line = table[others].map(style.text).apply(", ".join, axis=1) if others else 0
    points = pd.DataFrame({"x": table[x], "y": table[y], "line": line}).drop_duplicates(
        ["x", "line"]
    )
    grid = points.pivot(index="line", columns="x", values="y").loc[points["line"].unique()]
    ax, by, numeric = style.axes(ax), style.text(", ".join(others), 60), is_numeric_dtype(table[x])
    goal = style.text(table.attrs.get("goal", y) if y == "objective" else y, 60)
    grid = (grid if numeric else grid[points["x"].unique()]).replace([np.inf, -np.inf], np.nan)
    if len(grid) > len(style.COLOURS):
        image = ax.imshow(grid, style.RAMP, aspect="auto", origin="lower", interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label=style.text(y))
        style.name_ticks(ax.xaxis, list(grid.columns))
        style.name_ticks(ax.yaxis, list(grid.index))
        return style.describe(ax, goal.capitalize(), style.text(x), by)
    along: Any = grid.columns if numeric else np.arange(grid.shape[1])
    for (name, row), colour, marker in zip(
        grid.iterrows(), style.COLOURS, style.MARKERS, strict=False
    ):
        size = 5 if len(row) <= 40 else 2
        ax.plot(along, row, "-" * numeric, color=colour, marker=marker, ms=size, label=name)
    if not numeric:
        style.name_ticks(ax.xaxis, list(grid.columns))
    if others:
        style.legend(ax, by)
    return style.describe(ax, goal.capitalize(), style.text(x), style.text(y))
