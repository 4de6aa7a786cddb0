"""A proved bound on the optimum of a user's own convex program, from the solver's multipliers.

Take a maximum of f subject to g(x) <= 0. For any multipliers λ >= 0, L = f - λ·g is concave, and is
at least f wherever the constraints hold. A concave function lies below its tangent at any point z:

    optimum <= L(z) + max over flows x of ∇L(z)·(x - z).

That maximum is an ordinary decision problem, which dynamic programming solves with a bound. So a
poor answer from the solver makes this bound loose, but never wrong.
"""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import ConvergenceError
from dpopt.solvers.constrained.goals import ROUNDING
from dpopt.solvers.constrained.problem import ConstrainedProblem

INSIDE = 1e-14  # of the largest flow: how far z is kept from 0, where an entropy has no tangent


def is_comparison(side: Any) -> bool:
    return isinstance(side, cp.constraints.Inequality | cp.constraints.Equality)


def multipliers(side: Any) -> Floats:
    """Of the right sign. A cone is left out, which can only raise the bound."""
    if not is_comparison(side) or side.dual_value is None:
        return np.zeros(())
    least = 0.0 if isinstance(side, cp.constraints.Inequality) else -np.inf
    return np.maximum(np.reshape(side.dual_value, side.shape), least)


def ceiling(
    program: cp.Problem, occupancy: cp.Variable, problem: ConstrainedProblem, to_flows: sp.csr_array
) -> float:
    """Of the objective as a maximum, just after solving; infinite if there is no proof."""
    if len(program.variables()) > 1:  # dynamic programming has no say over the user's variables
        return np.inf
    lagrangian = program.objective.expr * (1 if isinstance(program.objective, cp.Maximize) else -1)
    for side in program.constraints[1:]:
        if (prices := multipliers(side)).any():
            lagrangian -= cp.sum(cp.multiply(prices, side.expr))
    found = occupancy.value
    occupancy.value = point = np.maximum(found, INSIDE * found.max())
    try:
        with warnings.catch_warnings(action="ignore"):
            height, slope = float(lagrangian.value), lagrangian.grad.get(occupancy, 0 * point)
    except (NotImplementedError, ValueError):  # cvxpy has no tangent to some of its functions
        return np.inf
    finally:
        occupancy.value = found
    if slope is None:
        return np.inf
    slope = np.ravel(slope.toarray() if sp.issparse(slope) else slope)
    if not np.isfinite(height + slope.sum()) or (slope[to_flows.sum(axis=0) == 0] > 0).any():
        return np.inf
    squares = to_flows.sum(axis=1) ** 2
    reward = np.divide(to_flows @ slope, squares, np.zeros(len(squares)), where=squares > 0)
    rounding = ROUNDING * (abs(height) + np.abs(slope) @ point)
    return height - slope @ point + _most(problem, reward) + rounding


def _most(problem: ConstrainedProblem, reward: Floats) -> float:
    """No policy earns more of this reward from the start."""
    count, used = problem.rows.shape[0], problem.start > 0
    try:
        _, answer, error = problem.with_row(reward).best(np.eye(1, count + 1, count)[0])
        return np.inf if answer is None else problem.start[used] @ answer.worth[used] + error()
    except ConvergenceError:
        return np.inf
