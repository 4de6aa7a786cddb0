"""HiGHS's verdict on a policy: its simplex method starts at that basis, and tries to improve."""

import highspy
import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.criteria.balance import Balance
from dpopt.solvers.lp import highs
from dpopt.solvers.lp.shape import bandwidth

# HiGHS cannot be stopped while it factors a basis, so only these are tried.
FEW_STATES, FACTORING_WORK = 5_000, 1e9


def basic_rows(balance: Balance, choice: Ints) -> Mask | None:
    """The rows of each state's pair, by period if there are periods; None if they are no basis."""
    choice = np.atleast_2d(choice)
    basic = np.concatenate([choice[b.period or 0, b.state] == b.pair for b in balance.rows])
    return basic if basic.sum() == balance.matrix.shape[1] > 0 else None


def can_factor(balance: Balance, basic: Mask) -> bool:
    size, triangular = balance.matrix.shape[1], balance.columns[0].period is not None
    small = triangular or size <= FEW_STATES
    return small or size * bandwidth(balance.matrix[basic]) ** 2 <= FACTORING_WORK


def improvement(balance: Balance, basic: Mask, seconds: float) -> tuple[float, Floats] | None:
    """How much HiGHS gains over the basis, as a share of the objective, and the flows that do it.

    None if HiGHS has no verdict.
    """
    supply = balance.from_every_state()
    reward = balance.reward / highs.typical(balance.reward)
    solver = highs.load(
        balance.matrix.T, supply, supply, np.where(basic, np.inf, 0.0), presolve="off"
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
