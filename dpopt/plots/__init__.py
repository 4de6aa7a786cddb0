"""Pictures of models and results. Each function takes matplotlib axes as `ax`, and returns them."""

from dpopt.plots.choosing import plot, save_plot
from dpopt.plots.diagrams import diagram
from dpopt.plots.flows import flow
from dpopt.plots.frontiers import trade_off
from dpopt.plots.geometry import feasible_region, polytope
from dpopt.plots.grids import gridworld, snapshots
from dpopt.plots.runs import agreement, convergence
from dpopt.plots.stages import staged_graph
from dpopt.plots.states import policy, value
from dpopt.plots.sweeps import sweep
from dpopt.plots.timelines import gantt, sample_paths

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
