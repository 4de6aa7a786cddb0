"""Pictures of results. Each function takes matplotlib axes as `ax`, and returns them."""

from dpopt.plots.choosing import plot, save_plot
from dpopt.plots.flows import flow
from dpopt.plots.grids import gridworld, snapshots
from dpopt.plots.runs import agreement, convergence
from dpopt.plots.stages import staged_graph
from dpopt.plots.states import policy, value

__all__ = [
    "agreement",
    "convergence",
    "flow",
    "gridworld",
    "plot",
    "policy",
    "save_plot",
    "snapshots",
    "staged_graph",
    "value",
]
