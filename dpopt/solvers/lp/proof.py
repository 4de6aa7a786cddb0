"""HiGHS's verdict on a policy: its simplex method starts at that basis, and tries to improve."""

import highspy
import numpy as np

from dpopt.algorithms.chains.structure import bandwidth
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.criteria.lp_data import LPData
from dpopt.solvers.lp import highs

# HiGHS cannot be stopped while it factors a basis, so only these are tried.
FEW_STATES, FACTORING_WORK = 5_000, 1e9


def basic_rows(lp_data: LPData, choice: Ints) -> Mask | None:
    """The rows of each state's pair, by period if there are periods; None if they are no basis."""
    choice = np.atleast_2d(choice)
    basic = np.concatenate([choice[b.period or 0, b.state] == b.pair for b in lp_data.rows])
    return basic if basic.sum() == lp_data.matrix.shape[1] > 0 else None


def can_factor(lp_data: LPData, basic: Mask) -> bool:
    size, triangular = lp_data.matrix.shape[1], lp_data.columns[0].period is not None
    small = triangular or size <= FEW_STATES
    return small or size * bandwidth(lp_data.matrix[basic]) ** 2 <= FACTORING_WORK


def improvement(lp_data: LPData, basic: Mask, seconds: float) -> tuple[float, Floats] | None:
    """How much HiGHS gains over the basis, as a share of the objective, and the flows that do it.

    None if HiGHS has no verdict.
    """
    supply = lp_data.from_every_state()
    reward = lp_data.reward / highs.typical(lp_data.reward)
    solver = highs.load(
        lp_data.matrix.T, supply, supply, np.where(basic, np.inf, 0.0), presolve="off"
    )
    start, status = highspy.HighsBasis(), highspy.HighsBasisStatus
    start.col_status = [status.kBasic if chosen else status.kLower for chosen in basic]
    start.row_status = [status.kLower] * len(supply)
    start.alien = False  # or it would be factored twice
    solver.setOptionValue("factor_pivot_threshold", 0.5)
    solver.setOptionValue("simplex_strategy", 4)  # primal: it keeps the basis feasible
    solver.setBasis(start)
    if highs.run(solver, reward, seconds) != highs.Status.kOptimal:
        return None
    before, others = solver.getObjectiveValue(), np.flatnonzero(~basic).astype(np.int32)
    size = np.abs(reward) @ np.abs(solver.getSolution().col_value)
    solver.changeColsBounds(
        len(others), others, np.zeros(len(others)), np.full(len(others), np.inf)
    )
    if highs.run(solver, reward, seconds) != highs.Status.kOptimal:
        return None
    gained = (solver.getObjectiveValue() - before) / (size or 1.0)
    return gained, np.array(solver.getSolution().col_value)
