"""The trade-off between the objective and a metric."""

from matplotlib.axes import Axes

from dpopt.analysis.frontier import Frontier
from dpopt.reports.plots import style

MAX_DOTS = 100


def trade_off(curve: Frontier, ax: Axes | None = None) -> Axes:
    """The best objective for each level of the metric. Its slope is the shadow price.

    Args:
        curve: the result of `dp.frontier`.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: this is not a frontier.

    Examples:
        >>> import dpopt as dp
        >>> curve = dp.frontier(dp.models.toymaker(), dp.Average(), "time_in(in_favour)")
        >>> dp.plots.trade_off(curve).lines[-1].get_xydata().round(3).tolist()  # the optimum
        [[0.778, 2.0]]
    """
    style.require(curve, Frontier, "the result of dp.frontier")
    ax, question = style.axes(ax), curve.question
    points = curve.table[["usage", "objective"]].to_numpy(float)
    ax.plot(*points.T, color=style.BLUE, lw=2, label="best for each level")
    if len(points) <= MAX_DOTS:
        ax.plot(*points.T, "o", color=style.ink(), ms=4, label="breakpoint")
    best = points[curve.optimum]
    ax.plot(*best, "*", color=style.ORANGE, mec=style.ink(), ms=16, label="best of all")
    ax.grid(color=style.PALE)
    style.legend(ax)
    names = style.text(curve.metric, 60), style.text(question.goal, 60)
    return style.describe(ax, "The trade-off: its slope is the shadow price", *names)
