"""Markov decision processes, solved by linear and dynamic programming and proved to agree."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpopt.analysis.checking.crosscheck import crosscheck
from dpopt.analysis.checking.report import CrossCheck, ProgramAnswer
from dpopt.analysis.frontier import Frontier, frontier
from dpopt.analysis.ranging import reward_ranges
from dpopt.core.builders.system import SystemEquation
from dpopt.core.constraints import Expression, Limit, time_in
from dpopt.core.criteria import Average, Criterion, Discounted, FiniteHorizon, Total
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy, Policy
from dpopt.core.rules import policy_rule
from dpopt.errors import (
    ConvergenceError,
    DpoptError,
    InfeasibleError,
    LabelError,
    ModelError,
    TooLargeError,
)
from dpopt.io import read, read_answer
from dpopt.solvers.graphs.induction import backward_induction
from dpopt.solvers.graphs.plan import Plan
from dpopt.solvers.graphs.staged import staged_graph
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import History, Iterate
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import evaluate, solve
from dpopt.solvers.unconstrained import iterate

if TYPE_CHECKING:
    from dpopt import approximate, models, teaching
    from dpopt.analysis.simulation import Simulation, simulate
    from dpopt.analysis.studies import sweep
    from dpopt.io import interop
    from dpopt.io.scenarios import Scenario, read_scenario
    from dpopt.io.storage import load, save
    from dpopt.reports import plots
    from dpopt.reports.plots import plot
    from dpopt.reports.writing import write
    from dpopt.solvers.formulation import Formulation, formulate
    from dpopt.teaching import explain

__version__ = "0.1.0"

# These bring in slow libraries, such as cvxpy and matplotlib, so their modules load on first use.
_ON_FIRST_USE = {
    "Formulation": "solvers.formulation",
    "Scenario": "io.scenarios",
    "Simulation": "analysis.simulation",
    "approximate": "approximate",
    "explain": "teaching",
    "formulate": "solvers.formulation",
    "interop": "io.interop",
    "load": "io.storage",
    "models": "models",
    "plot": "reports.plots",
    "plots": "reports.plots",
    "read_scenario": "io.scenarios",
    "save": "io.storage",
    "simulate": "analysis.simulation",
    "sweep": "analysis.studies",
    "teaching": "teaching",
    "write": "reports.writing",
}

__all__ = [
    "MDP",
    "Average",
    "ConvergenceError",
    "Criterion",
    "CrossCheck",
    "Discounted",
    "DpoptError",
    "Evaluation",
    "Expression",
    "FiniteHorizon",
    "Formulation",
    "Frontier",
    "History",
    "InfeasibleError",
    "Iterate",
    "LabelError",
    "Limit",
    "MixedPolicy",
    "ModelError",
    "Plan",
    "Policy",
    "ProgramAnswer",
    "Scenario",
    "Simulation",
    "Solution",
    "SystemEquation",
    "TooLargeError",
    "Total",
    "approximate",
    "backward_induction",
    "crosscheck",
    "evaluate",
    "explain",
    "formulate",
    "frontier",
    "interop",
    "iterate",
    "load",
    "models",
    "plot",
    "plots",
    "policy_rule",
    "read",
    "read_answer",
    "read_scenario",
    "reward_ranges",
    "save",
    "simulate",
    "solve",
    "staged_graph",
    "sweep",
    "teaching",
    "time_in",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'dpopt' has no attribute {name!r}")
    module = import_module(f"dpopt.{_ON_FIRST_USE[name]}")
    return module if _ON_FIRST_USE[name].split(".")[-1] == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
