"""Solving either linear program for the policy that its optimal basis stands for.

A small program goes to HiGHS's simplex method. A large one is far quicker by an interior-point
method: Clarabel's if its matrix is narrow enough to factor, else HiGHS's, which factors none. The
crossover is simple here, since a basis is a policy: each state takes its pair of largest flow.
"""

from typing import Any, NamedTuple

import numpy as np

from dpopt.criteria.balance import Balance
from dpopt.kernels.base import Floats, Ints
from dpopt.lp import highs, programs
from dpopt.lp.shape import bandwidth

SIMPLEX_ROWS = 2_000
INTERIOR = {  # just accurate enough to tell the basis
    "solver": "ipm",
    "run_crossover": "off",
    "presolve": "off",
    "ipx_dualize_strategy": 0,
    "ipm_optimality_tolerance": 1e-6,
    "primal_feasibility_tolerance": 1e-6,
    "dual_feasibility_tolerance": 1e-6,
}


class Basis(NamedTuple):
    choice: Ints  # periods x states; -1 where no flow passes
    worth: Floats  # each state's value or gain as the solver has it; NaN if it has none
    scale: float  # the typical reward, by which the solver's tolerances were scaled
    iterations: int


def solvers_for(balance: Balance) -> list[tuple[str, dict[str, Any]]]:
    """Solvers and their options, the quickest first and the most robust last."""
    simplex: tuple[str, dict[str, Any]] = ("HIGHS", {})
    if len(balance.reward) <= SIMPLEX_ROWS:
        return [simplex]
    size = balance.matrix.shape[1]
    if bandwidth(balance.matrix) <= min(0.1 * size, 4 * size**0.5):
        return [("CLARABEL", {"direct_solve_method": "qdldl"}), simplex]
    return [("HIGHS", {"highs_options": INTERIOR}), simplex]


def optimal_basis(
    balance: Balance, form: str, solver: str, time_limit: float, **options: Any
) -> Basis:
    """Start a unit of flow from every state, so that the basis is optimal in all of them."""
    supply, scale = balance.from_every_state(), highs.typical(balance.reward)
    value, flow, iterations = np.zeros(0), np.zeros(len(balance.reward)), 0
    if len(supply):
        build = programs.primal if form == "primal_lp" else programs.dual
        program, variable = build(balance, balance.reward / scale, supply, True)
        iterations = programs.run(program, solver, time_limit, **options)
        found, prices = np.asarray(variable.value), np.asarray(program.constraints[0].dual_value)
        value, flow = (found, prices) if form == "primal_lp" else (prices, found)
    worth = np.where(balance.supply.sum(axis=0) > 0, scale * (value @ balance.supply), np.nan)
    return Basis(balance.choice(flow), worth, scale, iterations)
