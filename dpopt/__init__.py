"""Markov decision processes, solved by linear and dynamic programming and proved to agree."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpopt.checking.crosscheck import crosscheck
from dpopt.checking.report import CrossCheck
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy
from dpopt.criteria import Average, Criterion, Discounted, FiniteHorizon, Total
from dpopt.errors import ConvergenceError, DpoptError, InfeasibleError, LabelError, ModelError
from dpopt.graphs.induction import backward_induction
from dpopt.graphs.plan import Plan
from dpopt.graphs.staged import staged_graph
from dpopt.io import read
from dpopt.optimise import solve
from dpopt.results.evaluation import Evaluation, evaluate
from dpopt.results.solution import Solution
from dpopt.solving.unconstrained import iterate

if TYPE_CHECKING:
    from dpopt.formulation import formulate

__version__ = "0.1.0"

# These need cvxpy, matplotlib or scipy.stats, which are slow to import, so they load on first use.
_ON_FIRST_USE = {
    "formulate": "formulation",
    "models": "models",
    "approximate": "approximate",
    "teaching": "teaching",
    "plots": "plots",
    "plot": "plots",
    "explain": "teaching",
    "simulate": "analysis.simulation",
    "policy_rule": "core.rules",
    "read_scenario": "scenarios",
    "frontier": "constrained.frontier",
    "reward_ranges": "constrained.rewards",
    "MixedPolicy": "core.policy",
    "time_in": "core.constraints",
    "sweep": "studies",
    "save": "io.storage",
    "load": "io.storage",
    "write": "reporting",
    "reporting": "reporting",
    "SystemEquation": "builders.system",
    "interop": "interop",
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
    "ModelError",
    "Plan",
    "Policy",
    "Solution",
    "Total",
    "backward_induction",
    "crosscheck",
    "evaluate",
    "formulate",
    "iterate",
    "read",
    "solve",
    "staged_graph",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'dpopt' has no attribute {name!r}")
    module = import_module(f"dpopt.{_ON_FIRST_USE[name]}")
    return module if _ON_FIRST_USE[name] == name else getattr(module, name)
