"""What all pictures share: colours, axes, and users' labels as plain text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dpopt.core import labels
from dpopt.errors import ModelError
from dpopt.teaching.page import name

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"]
BLUE, ORANGE, GREEN, PINK, SKY, RED, *_ = COLOURS
INK, GREY, PALE = "#222222", "#999999", "#E8E8E8"
MARKERS = "os^Dv<>P"
RAMP = "viridis"
SIZE = (7.5, 4.5)


def _chosen(setting: Any, otherwise: Any) -> Any:
    """The user's own entry of `rcParams`, if there is one."""
    return otherwise if rcParams[setting] == rcParamsDefault[setting] else rcParams[setting]


def figure_size(otherwise: tuple[float, float] = SIZE) -> tuple[float, float]:
    """Unless the user sets one, it grows with the font, but more slowly."""
    growth = max(1.0, points() / 10) ** 0.6
    return _chosen("figure.figsize", (otherwise[0] * growth, otherwise[1] * growth))


def ink() -> str:
    """The colour of plain marks, which is that of the text."""
    return _chosen("text.color", INK)


def label_box() -> dict[str, Any]:
    """A box that hides the lines behind a label."""
    paper = rcParams["axes.facecolor"]
    return {"boxstyle": "round,pad=0.15", "fc": paper, "ec": "none", "alpha": 0.85}


def points(size: str | float = "medium") -> float:
    """A font size such as "small", as `rcParams` makes it."""
    return FontProperties(size=size).get_size_in_points()


def require(given: Any, kind: type, needed: str) -> None:
    if not isinstance(given, kind):
        raise ModelError(f"This picture needs {needed}, not a {type(given).__name__}.")


def detached_figure() -> Figure:
    """A figure that pyplot does not manage, so that saving it needs no display."""
    return Figure(figure_size(), layout="constrained")


def axes(ax: Axes | None) -> Axes:
    """The axes given, or new ones."""
    if ax is None:
        from matplotlib import pyplot  # only here, so that saving a file needs no display

        ax = pyplot.subplots(figsize=figure_size(), layout="constrained")[1]
    require(ax, Axes, "one matplotlib Axes as ax")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any, width: int = 28) -> str:
    """A label, cut to a width, that matplotlib will not read as mathematics."""
    spelt = name(label)
    return (spelt if len(spelt) <= width else spelt[: width - 1] + "…").replace("$", r"\$")


def short(number: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{number:,.0f}" if 100 <= abs(number) < 1e7 else f"{number + 0.0:.3g}"


def inches(ax: Axes) -> tuple[float, float]:
    """Roughly how wide and tall the axes will be."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def settle(ax: Axes) -> None:
    """Lay the figure out now, so that `inches` allows for the title and the legend."""
    if engine := ax.figure.figure.get_layout_engine():
        engine.execute(ax.figure.figure)


def describe(ax: Axes, title: str, x: str | None = None, y: str | None = None) -> Axes:
    def fitted(words: str, room: float, setting: Any) -> str:
        return textwrap.fill(words, max(16, int(132 * room / points(rcParams[setting]))))

    width, height = inches(ax)
    ax.set_title(fitted(title, width, "axes.titlesize"), loc="left")
    if x is not None:
        ax.set_xlabel(fitted(x, width, "axes.labelsize"))
    if y is not None:
        ax.set_ylabel(fitted(y, 1.1 * height, "axes.labelsize"))
    return ax


def legend(ax: Axes, title: str | None = None, handles: Any = None) -> None:
    """Beside the axes, where it hides nothing."""
    handles = handles or ax.get_legend_handles_labels()[0]
    # The space keeps a label that starts with an underscore, which matplotlib would drop.
    names = [f" {handle.get_label()}" for handle in handles]
    beside: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "alignment": "left"}
    ax.legend(handles, names, title=title, frameon=False, **beside)


def annotate(ax: Axes, words: str, point: Any, offset: tuple[int, int], **look: Any) -> None:
    """Small text, at an offset in points."""
    ax.annotate(words, point, offset, textcoords="offset points", fontsize="small", **look)


def name_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Label positions 0, 1, ... with as many of these names as fit."""
    sideways = axis.axis_name == "x"
    font = points(rcParams["xtick.labelsize" if sideways else "ytick.labelsize"])
    room = inches(axis.axes)[0 if sideways else 1] * 10 / font  # as if for 10-point labels
    longest = max(len(text(label)) for label in names[:: 1 + len(names) // 100])
    slanted = sideways and longest > 6 and 0.09 * longest * len(names) > room
    fit = max(2, int(room / (0.09 * longest + 0.1 if sideways and not slanted else 0.24)))
    if len(names) <= fit:
        axis.set_ticks(np.arange(len(names)))
    else:
        axis.set_major_locator(MaxNLocator(min(fit, 10), integer=True))
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: text(names[int(at)]) if 0 <= at < len(names) else "")
    )
    if slanted:
        axis.set_tick_params(labelrotation=90)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def colours_of(actions: pd.Index, known: pd.Index) -> list[str]:
    """Where a model has few actions, each keeps its colour from one picture to the next."""
    places = labels.lookup(known, actions) if len(known) < len(COLOURS) else np.array([-1])
    return [COLOURS[k] for k in places] if (places >= 0).all() else COLOURS[: len(actions)]


def ink_on(colour: Any) -> str:
    """Black or white, whichever reads better on an RGB colour."""
    return INK if np.dot(colour[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"
