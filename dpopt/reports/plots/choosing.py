"""The picture that fits a result, on axes or in a file."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpopt.analysis.checking.report import CrossCheck
from dpopt.analysis.frontier import Frontier
from dpopt.analysis.simulation import Simulation
from dpopt.core.files import Location, replacing
from dpopt.core.mdp import MDP
from dpopt.core.pages import check_path
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.errors import ModelError
from dpopt.reports.plots import style
from dpopt.reports.plots.diagrams import diagram
from dpopt.reports.plots.flows import flow
from dpopt.reports.plots.frontiers import trade_off
from dpopt.reports.plots.grids import gridworld, is_gridworld
from dpopt.reports.plots.layout import is_numeric, policy_of, state_variables
from dpopt.reports.plots.runs import agreement, convergence
from dpopt.reports.plots.stages import staged_graph
from dpopt.reports.plots.states import policy, value
from dpopt.reports.plots.sweeps import sweep
from dpopt.reports.plots.timelines import gantt, sample_paths, sequence_of
from dpopt.solvers.graphs.plan import Plan
from dpopt.solvers.results.evaluation import Evaluation

FORMATS = (".png", ".svg", ".pdf")
FLOW_STATES = 6


def plot(result: Any, ax: Axes | None = None) -> Axes:
    """Draw the picture that fits a result, and return its axes.

    It takes a model, a solution, an evaluation, a policy, a history, a cross-check, a plan, a
    frontier, a simulation or a sweep. `dp.plots` has each picture by name, with its options.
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


def save_plot(result: Any, path: Location) -> None:
    """Write `plot(result)` to a .png, .svg or .pdf file. It needs no display."""
    suffix = check_picture(path)
    figure = Figure(style.figure_size(), layout="constrained")
    plot(result, figure.add_subplot())
    with replacing(path) as scratch:
        figure.savefig(scratch, format=suffix[1:], dpi=150)
