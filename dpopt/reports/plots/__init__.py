"""Pictures of models and results. Each function takes matplotlib axes as `ax`, and returns them."""

from dpopt.reports.plots.choosing import plot, save_plot
from dpopt.reports.plots.diagrams import diagram
from dpopt.reports.plots.flows import flow
from dpopt.reports.plots.frontiers import trade_off
from dpopt.reports.plots.geometry import feasible_region, polytope
from dpopt.reports.plots.grids import gridworld, snapshots
from dpopt.reports.plots.runs import agreement, convergence
from dpopt.reports.plots.stages import staged_graph
from dpopt.reports.plots.states import policy, value
from dpopt.reports.plots.sweeps import sweep
from dpopt.reports.plots.timelines import gantt, sample_paths

__all__ = [
    "agreement",
    "convergence",
    "diagram",
    "feasible_region",
    "flow",
    "gantt",
    "gridworld",
    "plot",
    "policy",
    "polytope",
    "sample_paths",
    "save_plot",
    "snapshots",
    "staged_graph",
    "sweep",
    "trade_off",
    "value",
]
