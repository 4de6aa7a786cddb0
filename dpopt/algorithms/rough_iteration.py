"""What policy iteration with rough evaluations needs to bring a slow model near its optimum.

Equation and assumptions. A discounted one. Average reward is approached by a series of them: with
v the last solution, each solves w = max(r + γPw + (1-γ)Pv) for a γ nearer 1. Discounting only the
change keeps each system well conditioned, and leaves the fixed point alone.

Stopping rule. None: exact policy iteration follows, and the driver judges every step.

Where a policy has a border between two basins, Howard's step moves it by only a few states, and so
takes more evaluations the larger the model is. `hastened` speeds that up. But for the roughness, it
leads to a value that some policy attains, and so does no harm.
"""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import System
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.equations.problem import Problem, Step
from dpopt.algorithms.kernels.backups import back_up_states
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays

Evaluate = Callable[[Ints, Floats, float], Floats]  # a policy, a guess, and the residual's cut
Steps = Generator[Step, None, Floats]

HORIZONS = 100 * 8.0 ** np.arange(11)  # 1/(1-γ); beyond these a system is as hard as the exact one
POLICIES = 6  # at each horizon, at most
SETTLED = 1e-3  # the horizon grows once no larger share of the states changes its action
ROUGH, FINE = 0.01, 1e-3  # how far an evaluation cuts the residual
PATIENCE = 3  # evaluations, after which a border is given a push
SWEEPS = 12  # up and down after each evaluation, at most
SLICE = 200_000  # states that are backed up between looks at the clock


def lengthening_horizons(problem: Problem, value: Floats) -> Steps:
    """For average reward. Returns a bias to go on from."""
    model, policy = problem.model, None
    for horizon in HORIZONS:
        kept = dyn.expected_by_row(model, value)[model.row_of_pair] / horizon
        discounted = model._replace(
            reward=model.reward + kept, discount=1 - 1 / horizon, one_minus_discount=1 / horizon
        )
        evaluate, backup = partial(_relative_value, discounted), dyn.backup(discounted, value)
        for done in range(1, POLICIES + 1):
            policy = backup.policy if policy is None else dyn.improved(discounted, backup, policy)
            value = evaluate(policy, value, ROUGH)
            backup = dyn.backup(discounted, value)
            if changed := (dyn.improved(discounted, backup, policy) != policy).mean():
                value = hastened(problem, discounted, policy, backup, evaluate, done)
                backup = dyn.backup(discounted, value := value - value.max())
            undiscounted = problem.backup(value)
            yield Step(value, undiscounted.policy, undiscounted, provisional=True)
            if changed <= SETTLED:
                break
    return value


def _relative_value(model: ModelArrays, policy: Ints, guess: Floats, reduction: float) -> Floats:
    """The policy's value but for a constant, which would take up most of its digits."""
    chain = dyn.follow(model, policy)
    gap = dyn.backup(chain, guess).backed_up - guess
    value = guess + System(chain, "auto", np.zeros(len(gap), int)).solve(gap, reduction=reduction)
    return value - value.max()


def hastened(
    problem: Problem,
    model: ModelArrays,
    policy: Ints,
    backup: Backup,
    evaluate: Evaluate,
    done: int,
) -> Floats:
    """A value above the policy's own, `backup.value`, after `done` evaluations."""
    if isinstance(model, ShiftedArrays):  # either step would write its rows out
        return backup.value
    value = backup.value.copy()
    own = dyn.backup(dyn.follow(model, policy), value).backed_up
    if done % POLICIES == PATIENCE:
        # The border is where most is to be won. Below it, try heading for the states above it.
        border = (backup.backed_up - own).argmax()
        above = value >= min(value[border] + backup.backed_up[border] - own[border], value.max())
        heading = problem.graph.approach(above, np.ones(model.pairs, bool))
        other = evaluate(np.where(heading < 0, backup.policy, heading), value, FINE)
        other += value.max() - other[value.argmax()]
        value = np.where(above, value, np.maximum(value, other))
    # Gauss-Seidel, net of the constant by which a relative value misses its equation.
    level = model._replace(reward=model.reward - np.median(own - backup.value))
    states, chosen = np.arange(model.states, dtype=np.int32), backup.policy.copy()
    order = np.concatenate([states, states[::-1]])
    for _ in range(SWEEPS * model.entries // dyn.transitions(model)):  # they cannot share rows
        before = chosen.copy()
        for first in range(0, len(order), SLICE):
            check_time()
            back_up_states(level, order[first : first + SLICE], True, value, value, chosen)
        if np.array_equal(before, chosen):
            break
    return value
