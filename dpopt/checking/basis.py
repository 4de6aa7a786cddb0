"""Where HiGHS cannot solve the linear program alone, it may yet confirm a solution's basis."""

import numpy as np

from dpopt.criteria.balance import Balance
from dpopt.errors import ConvergenceError
from dpopt.kernels.base import Floats
from dpopt.lp import proof
from dpopt.results.solution import Solution

ALLOWED = 1e-7  # as a share of the objective, or of the largest value


def from_basis(solution: Solution, seconds: float) -> dict[str, tuple[float, float]]:
    """The condition's name, its violation and what is allowed; nothing if there is no verdict."""
    mdp, criterion = solution.mdp, solution.criterion
    balance = criterion.balance(mdp)
    if (basic := proof.basic_rows(balance, solution.answer.policy)) is None:
        return {}
    if proof.can_factor(balance, basic):
        verdict = proof.improvement(balance, basic, seconds)
        if verdict is None or (verdict[0] > ALLOWED and not _beats(solution, balance, verdict[1])):
            return {}
        return {f"HiGHS from the basis of {solution.method}": (max(verdict[0], 0.0), ALLOWED)}
    pairs, starting = balance.rows[0].pair, balance.supply.sum(axis=0) > 0
    if pairs is None or len(balance.rows) > 1 or (pairs[basic] < 0).any():
        return {}
    start, value = starting / starting.sum(), _columns(balance, solution)
    flow = criterion.occupancy(mdp, solution.policy, start)[pairs] * basic
    missed = proof.residual(balance, balance.supply @ start * len(start), flow * len(start), value)
    allowed = ALLOWED + 4 * solution.error_bound / (np.abs(value).max() or 1.0)
    name = f"HiGHS at the basic solution of {solution.method}"
    return {} if missed is None else {name: (missed, allowed)}


def _beats(solution: Solution, balance: Balance, flow: Floats) -> bool:
    """Whether the policy of these flows is really better, not just within HiGHS's tolerances."""
    mdp, criterion, found = solution.mdp, solution.criterion, balance.choice(flow)
    choice = np.where(found >= 0, found, solution.answer.policy)
    try:
        rival = criterion.evaluate(mdp, criterion.make_policy(mdp, choice))
    except ConvergenceError:
        return False
    return bool((rival.worth - rival.bound > solution.answer.worth + solution.error_bound).any())


def _columns(balance: Balance, solution: Solution) -> Floats:
    """The solution's values, or its bias and gain, as the program's variables."""
    value, _, _, gain = solution.answer
    if gain is None:
        return value[balance.columns[0].state]
    return np.append(value[:-1] - value[-1], gain[0])
