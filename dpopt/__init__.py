"""Markov decision processes, solved by linear and dynamic programming and proved to agree."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpopt.builders.system import SystemEquation
from dpopt.checking.crosscheck import crosscheck
from dpopt.checking.report import CrossCheck
from dpopt.constrained.frontier import frontier
from dpopt.constrained.rewards import reward_ranges
from dpopt.core.constraints import time_in
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy, Policy
from dpopt.core.rules import policy_rule
from dpopt.criteria import Average, Criterion, Discounted, FiniteHorizon, Total
from dpopt.errors import ConvergenceError, DpoptError, InfeasibleError, LabelError, ModelError
from dpopt.graphs.induction import backward_induction
from dpopt.graphs.plan import Plan
from dpopt.graphs.staged import staged_graph
from dpopt.io import read
from dpopt.optimise import evaluate, solve
from dpopt.results.evaluation import Evaluation
from dpopt.results.solution import Solution
from dpopt.solving.unconstrained import iterate

if TYPE_CHECKING:
    from dpopt import approximate, interop, models, plots, teaching
    from dpopt.analysis.simulation import simulate
    from dpopt.formulation import formulate
    from dpopt.io.storage import load, save
    from dpopt.plots import plot
    from dpopt.reporting import write
    from dpopt.scenarios import read_scenario
    from dpopt.studies import sweep
    from dpopt.teaching import explain

__version__ = "0.1.0"

# These bring in slow libraries, such as cvxpy and matplotlib, so their modules load on first use.
_ON_FIRST_USE = {
    "approximate": "approximate",
    "explain": "teaching",
    "formulate": "formulation",
    "interop": "interop",
    "load": "io.storage",
    "models": "models",
    "plot": "plots",
    "plots": "plots",
    "read_scenario": "scenarios",
    "save": "io.storage",
    "simulate": "analysis.simulation",
    "sweep": "studies",
    "teaching": "teaching",
    "write": "reporting",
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
    "FiniteHorizon",
    "InfeasibleError",
    "LabelError",
    "MixedPolicy",
    "ModelError",
    "Plan",
    "Policy",
    "Solution",
    "SystemEquation",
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
    return module if _ON_FIRST_USE[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
