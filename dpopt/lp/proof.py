"""HiGHS's own verdict on a policy: start the simplex method at its basis, and count the pivots."""

import highspy
import numpy as np

from dpopt.criteria.balance import Balance
from dpopt.kernels.base import Ints
from dpopt.lp import highs
from dpopt.lp.shape import bandwidth

# HiGHS cannot be stopped while it factors a basis, so only these are tried.
FEW_STATES, FACTORING_WORK = 5_000, 1e9


def improvement(balance: Balance, choice: Ints, seconds: float) -> tuple[float, int] | None:
    """How much HiGHS gains over the policy's basis, as a share of the objective, and its pivots.

    `choice` is each state's pair, by period if there are periods. None if HiGHS has no verdict.
    """
    choice, supply = np.atleast_2d(choice), balance.from_every_state()
    basic = np.concatenate([choice[b.period or 0, b.state] == b.pair for b in balance.rows])
    if basic.sum() != len(supply) or not len(supply):
        return None
    if (
        len(supply) > FEW_STATES
        and len(supply) * bandwidth(balance.matrix[basic]) ** 2 > FACTORING_WORK
    ):
        return None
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
    return (solver.getObjectiveValue() - before) / (
        size or 1.0
    ), solver.getInfo().simplex_iteration_count
