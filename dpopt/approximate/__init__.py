"""Methods for models that are too large for a table, or known only by a simulator or a log."""

from dpopt.analysis.simulation import Simulation
from dpopt.approximate.direct import policy_search
from dpopt.approximate.features import FeatureBasis, aggregation, polynomial
from dpopt.approximate.fitted import fitted_q_iteration, fitted_value_iteration
from dpopt.approximate.least_squares import least_squares_policy_iteration
from dpopt.approximate.logs import EstimatedModel, estimate_model
from dpopt.approximate.program import linear_program
from dpopt.approximate.results import Approximation
from dpopt.approximate.rollouts import rollout
from dpopt.approximate.rules import Rule
from dpopt.approximate.self_play import alpha_zero
from dpopt.approximate.tabular import actor_critic, q_learning, sarsa
from dpopt.approximate.trees import tree_search
from dpopt.approximate.walks import collect, simulate

__all__ = [
    "Approximation",
    "EstimatedModel",
    "FeatureBasis",
    "Rule",
    "Simulation",
    "actor_critic",
    "aggregation",
    "alpha_zero",
    "collect",
    "estimate_model",
    "fitted_q_iteration",
    "fitted_value_iteration",
    "least_squares_policy_iteration",
    "linear_program",
    "policy_search",
    "polynomial",
    "q_learning",
    "rollout",
    "sarsa",
    "simulate",
    "tree_search",
]
