"""Where HiGHS cannot solve the linear program alone, it may yet confirm a solution's basis."""

from contextlib import suppress

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.checking.attempts import nonzeros
from dpopt.analysis.checking.conditions import Condition
from dpopt.core.criteria.lp_data import LPData
from dpopt.errors import ConvergenceError, ModelError
from dpopt.solvers.lp import proof
from dpopt.solvers.solution import Solution

ALLOWED = 1e-7  # as a share of the objective
LARGEST = 20_000_000  # nonzeros


def from_basis(solution: Solution, seconds: float) -> dict[str, Condition]:
    """What HiGHS gains over the basis, as a condition; nothing if it has no verdict."""
    if nonzeros(solution.question, sharing=False) > LARGEST:
        return {}
    with suppress(ConvergenceError, ModelError):
        lp_data = solution.criterion.lp_data(solution.mdp)
        basic = proof.basic_rows(lp_data, solution.answer.policy)
        if basic is not None and proof.can_factor(lp_data, basic):
            verdict = proof.improvement(lp_data, basic, seconds)
            if verdict and (verdict[0] <= ALLOWED or _beats(solution, lp_data, verdict[1])):
                return {"HiGHS cannot improve the basis": Condition(max(verdict[0], 0.0), ALLOWED)}
    return {}


def _beats(solution: Solution, lp_data: LPData, flow: Floats) -> bool:
    """Whether the policy of these flows is really better, not just within HiGHS's tolerances."""
    mdp, criterion, found = solution.mdp, solution.criterion, lp_data.choice(flow)
    choice = np.where(found >= 0, found, solution.answer.policy)
    rival = criterion.evaluate(mdp, criterion.make_policy(mdp, choice))
    return bool(
        (rival.worth - rival.error_bound > solution.answer.worth + solution.error_bound).any()
    )
