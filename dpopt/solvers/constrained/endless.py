"""Limits on totals without discounting, where a policy may go on for ever.

Circling for ever is harmless only where it adds nothing to the objective or to any limited total;
there the problem gets a pair that stops. Any other endless circling must be ruled out, by losing
without end or by breaking a limit, or else the question is refused. If that leaves no
policy that meets the limits, `infinite.py` looks among those that lose without end.
"""

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Ints, Mask
from dpopt.core.criteria.lp_data import outflow
from dpopt.core.labels import show
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError, InfeasibleError, ModelError
from dpopt.solvers.constrained.goals import Goal
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.lp import highs


class NoFiniteTotalError(ModelError):
    """No policy whose totals are finite meets the limits, though another may."""


def harms_of(problem: ConstrainedProblem, goal: Goal) -> sp.csr_array:
    """What each pair loses, and how it works against each side of each limit."""
    lower, upper = np.isfinite(goal.lower) | (goal.weights > 0), np.isfinite(goal.upper)
    return sp.vstack([-problem.rows[lower], problem.rows[upper]], format="csr")


def stopping_problem(
    problem: ConstrainedProblem, goal: Goal, question: Question
) -> tuple[ConstrainedProblem, Ints, Mask]:
    """A problem whose every state can stop; each pair's origin; and the model's free pairs."""
    model, graph, criterion = problem.model, problem.graph, question.criterion
    group, free = np.full(model.states, -1), np.zeros(model.pairs, bool)
    if not criterion.must_stop and problem.circling.any():
        counted = (goal.weights != 0) | np.isfinite(goal.lower) | np.isfinite(goal.upper)
        group, free = graph.end_components(problem.circling & (counted @ problem.sizes == 0))
        _refuse_endless(problem, goal, free, question)
    safe, usable = graph.surely_reaching(dyn.terminals(model) | (group >= 0))
    if (doomed := ~safe & (problem.start > 0)).any():
        state = show(question.mdp.states[doomed.argmax()])
        if criterion.must_stop:
            raise InfeasibleError(
                f"The request is infeasible: from state {state} no policy is sure to stop. "
                "Choose another start, or use dp.Average() or a discount."
            )
        raise NoFiniteTotalError(
            f"From state {state} no policy is sure to stop, so none has finite totals. Choose "
            "another start, or use dp.Average() or a discount."
        )
    return *problem.stopping(usable, group), free


def _refuse_endless(
    problem: ConstrainedProblem, goal: Goal, free: Mask, question: Question
) -> None:
    """Look for a circulation, not a free one, that neither loses nor works against a limit."""
    harms, cycling = harms_of(problem, goal), problem.circling & problem.in_reach
    while (cycling & ~free).any():  # drop pairs whose harm nothing on a cycle offsets
        certain = (harms < 0) @ cycling.astype(float) == 0
        if not (harmful := cycling & (certain.astype(float) @ (harms > 0) > 0)).any():
            break
        cycling = problem.graph.end_components(cycling & ~harmful)[1]
    if not (cycling & ~free).any():
        return
    harms = harms[:, cycling]
    scales = [highs.typical(harms[[k]].data) for k in range(harms.shape[0])]
    balance = outflow(problem.model)[cycling].T
    matrix = sp.vstack([balance, sp.diags_array(1 / np.array(scales)) @ harms])
    floor = np.repeat([0.0, -np.inf], [balance.shape[0], len(scales)])
    program = highs.load(matrix, floor, np.zeros(len(floor)), np.ones(cycling.sum()))
    if (status := highs.run(program, 1.0 - free[cycling])) != highs.Status.kOptimal:
        raise ConvergenceError(
            f"HiGHS ended as {program.modelStatusToString(status).lower()!r} while looking for "
            "cycles without end. Use dp.Total(must_stop=True) (--must-stop), or a discount."
        )
    turns = np.array(program.getSolution().col_value) * ~free[cycling]
    if turns.max() > 1e-6:
        pair = question.mdp.describe_pair(int(np.flatnonzero(cycling)[turns.argmax()]))
        raise ModelError(
            f"A policy can circle for ever, through {pair}, without losing or breaking a limit, "
            "and its totals are then unbounded or never settle. Add a limit that rules this out, "
            "or use dp.Total(must_stop=True) (--must-stop), dp.Average() or a discount."
        )
