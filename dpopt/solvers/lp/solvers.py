"""Choosing a solver for either linear program, and running it from a cold start.

A small program goes to HiGHS's simplex method. A large one is far quicker by an interior-point
method: Clarabel's if its matrix is narrow enough to factor, else HiGHS's, which factors none. No
crossover is needed, since a basis is a policy: each state takes its pair of largest flow.
"""

import time
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.chains.structure import bandwidth
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.criteria.lp_data import LPData
from dpopt.solvers.lp import highs, programs
from dpopt.solvers.lp.endings import SolverAnswer

PENALTY = 1e4  # times the scale: a larger reward or cost blunts an interior-point method


class Engine(NamedTuple):
    name: str
    solver: str  # cvxpy's name for it
    options: dict[str, Any]


def _highs(name: str, options: dict[str, Any]) -> Engine:
    return Engine(name, "HIGHS", {"highs_options": options})


def _clarabel(aim: float, enough: float) -> Engine:
    """Where rounding keeps Clarabel from its aim, it settles for its "reduced" tolerances."""
    names = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
    options = dict.fromkeys(names, aim) | {f"reduced_{name}": enough for name in names}
    return Engine("Clarabel", "CLARABEL", options | {"direct_solve_method": "qdldl"})


def engines_for(lp_data: LPData, precise: bool = False) -> list[Engine]:
    """The quickest first; the others are for when it breaks down.

    They are asked for just enough to tell the policy; if `precise`, for values that stand alone.
    """
    (rows, size), largest = lp_data.matrix.shape, np.abs(lp_data.reward).max(initial=0.0)
    basic = [_highs(*route) for route in highs.routes(rows, highs.TIGHTEST if precise else 1e-9)]
    if rows <= highs.SIMPLEX_ROWS or (precise and largest > PENALTY * scale_of(lp_data)):
        return basic
    if bandwidth(lp_data.matrix) <= min(0.1 * size, 4 * size**0.5):
        # The gap bounds the error of a gain, but only the sum of the errors of many values.
        aim = 1e-10 if lp_data.columns[0].kind == "bias" else 1e-13
        return [_clarabel(aim, 1e-10) if precise else _clarabel(1e-8, 1e-8), *basic]
    interior = highs.tolerances(highs.TIGHTEST if precise else 1e-6) | {
        "solver": "ipm",
        "run_crossover": "off",
        "presolve": "off",
        "ipx_dualize_strategy": 0,
        "ipm_optimality_tolerance": 1e-12 if precise else 1e-6,
    }
    return [_highs("HiGHS interior point", interior), *basic]


def scale_of(lp_data: LPData) -> float:
    states = np.concatenate([block.state for block in lp_data.rows if block.kind == "occupancy"])
    return highs.scale_of(lp_data.reward[: len(states)], states)


def solve_program(lp_data: LPData, form: str, engine: Engine, deadline: float) -> SolverAnswer:
    """A unit of flow starts from every state, so that the answer holds in all of them."""
    supply, scale = lp_data.from_every_state(), scale_of(lp_data)
    if not len(supply):
        return SolverAnswer(lp_data, supply, np.zeros(len(lp_data.reward)), 0.0, "none needed", 0)
    build = programs.primal if form == "primal_lp" else programs.dual
    program, variable = build(lp_data, lp_data.reward / scale, supply, True)
    program.scaling = {}  # as the rewards are scaled already
    seconds = max(deadline - time.perf_counter(), 0.0)
    iterations = programs.run(program, engine.solver, seconds, engine.name, **engine.options)
    found: list[Floats] = [variable.value, program.constraints[0].dual_value]
    value, flow = found if form == "primal_lp" else reversed(found)
    objective = scale * float(program.solution.opt_val)
    return SolverAnswer(lp_data, scale * value, flow, objective, engine.name, iterations)
