"""The picture that fits a result, on axes or in a file."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import pandas as pd
from matplotlib.axes import Axes

from dpopt.analysis.checking.report import CrossCheck
from dpopt.analysis.frontier import Frontier
from dpopt.analysis.simulation import Simulation
from dpopt.core.files import Location, check_path, replacing
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.errors import ModelError
from dpopt.reports.plots import style
from dpopt.reports.plots.diagrams import diagram
from dpopt.reports.plots.flows import flow
from dpopt.reports.plots.frontiers import trade_off
from dpopt.reports.plots.grids import gridworld, is_gridworld
from dpopt.reports.plots.layout import Valued, is_numeric, policy_of, state_variables
from dpopt.reports.plots.runs import Runs, agreement, convergence
from dpopt.reports.plots.stages import staged_graph
from dpopt.reports.plots.states import policy, value
from dpopt.reports.plots.sweeps import sweep
from dpopt.reports.plots.timelines import gantt, sample_paths, sequence_of
from dpopt.solvers.graphs.plan import Plan
from dpopt.solvers.results.evaluation import Evaluation

Drawable: TypeAlias = (
    "MDP | Valued | Policy | Runs | CrossCheck | Plan | Frontier | Simulation | pd.DataFrame"
)
FORMATS = (".png", ".svg", ".pdf")
FLOW_STATES = 6


def plot(result: Drawable, ax: Axes | None = None) -> Axes:
    """Draw the picture that fits a result.

    `dp.plots` has each picture by name, with its options.

    Args:
        result: a model, a solution, an evaluation, a policy, a history, a cross-check, a plan, a
            frontier, a simulation or a study's table.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: there is no picture of this, or it is a model too large for a diagram.

    Examples:
        >>> import dpopt as dp
        >>> dp.plot(dp.models.toymaker()).get_title("left")
        'Transition probabilities, with rewards'
    """
    return _picture(result)(result, ax)


def _picture(result: Any) -> Callable[..., Axes]:
    kinds: dict[Any, Callable[..., Axes]] = {
        MDP: diagram,
        CrossCheck: agreement,
        Frontier: trade_off,
        Plan: staged_graph,
        pd.DataFrame: sweep,
        Simulation: sample_paths,
        list | dict | Iterator: convergence,
    }
    for kind, picture in kinds.items():
        if isinstance(result, kind):
            return picture
    if not (isinstance(result, Policy) or hasattr(result, "policy")):
        raise ModelError(
            f"There is no picture of a {type(result).__name__}. Plot a model, a solution, an "
            "evaluation, a policy, a history, a cross-check, a plan, a frontier, a simulation or "
            "a sweep."
        )
    rule, valued = policy_of(result), hasattr(result, "value")
    mdp = rule.mdp
    if isinstance(rule, MixedPolicy) and valued:
        return flow
    if valued and is_gridworld(mdp):
        return gridworld
    first, *others = state_variables(mdp).variables
    if others or is_numeric(first.values) or isinstance(rule, TimedPolicy) or not valued:
        return policy
    if len(mdp.states) > FLOW_STATES and sequence_of(result):
        return gantt
    if len(mdp.states) <= FLOW_STATES and isinstance(result, Evaluation):
        return flow
    return value


def check_picture(path: Location, inputs: Iterable[Location] = ()) -> str:
    """Raise now what `save_plot` would raise about the path; else return its suffix."""
    return check_path(path, FORMATS, inputs)


def save_plot(result: Drawable, path: Location) -> None:
    """Write `plot(result)` to a file. It needs no display.

    Args:
        result: anything that `plot` takes.
        path: ends in .png, .svg or .pdf.

    Raises:
        ModelError: there is no picture of this, or the path cannot be written.

    Examples:
        >>> import dpopt as dp
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dp.plots.save_plot(dp.models.toymaker(), path := pathlib.Path(folder, "toys.pdf"))
        ...     path.read_bytes()[:4]
        b'%PDF'
    """
    suffix, figure = check_picture(path), style.detached_figure()
    plot(result, figure.add_subplot())
    with replacing(path) as scratch:
        figure.savefig(scratch, format=suffix[1:], dpi=150)
