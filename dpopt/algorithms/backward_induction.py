"""Backward induction: v(s) = max(r + γPv), once for each state, after all its successors.

Assumptions. The only cycles are self-loops, which are solved in closed form; or the horizon is
finite, and each period's value is the backup of the next one's.

Stopping rule. One pass. The only error is rounding, which adds up along the longest path.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.problem import Answer, Problem, Step
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.backups import back_up_states
from dpopt.algorithms.kernels.base import Floats, ModelArrays

CLOSED_FORM = 4  # a backup with a self-loop solved rounds at most this many times a plain one


def backward_pass(problem: TotalRewardProblem, last: Floats | None = None) -> Answer:
    """Solve a problem whose only cycles are self-loops; terminal states are worth `last`, or 0."""
    assert problem.acyclic is not None
    model, (order, longest) = problem.model, problem.acyclic
    value = np.zeros(model.states) if last is None else last.copy()
    policy = np.empty(model.states, np.int32)
    back_up_states(model, order, True, value, value, policy)
    return Answer(value, policy, CLOSED_FORM * (longest + 1) * problem.rounding(_largest(value)))


def _largest(value: Floats) -> float:
    return float(np.abs(value).max(where=np.isfinite(value), initial=0.0))


def backward_induction(problem: Problem, settings: Settings) -> Iterator[Step]:
    """`backward_pass` as a method, with one final step."""
    assert isinstance(problem, TotalRewardProblem)
    value, policy, bound, _ = backward_pass(problem)
    yield Step(value, policy, dyn.backup(problem.model, value), final=True, error_bound=bound)


def by_periods(stage: Callable[[int], ModelArrays], periods: int, last: Floats) -> Answer:
    """Solve a finite horizon. The value has a row per period and one more, which is `last`."""
    value, policy = np.empty((periods + 1, len(last))), np.empty((periods, len(last)), np.int32)
    value[-1], error, bound, problem = last, 0.0, 0.0, None
    for period in reversed(range(periods)):
        check_time()
        model = stage(period)
        if problem is None or problem.model is not model:
            problem = TotalRewardProblem(model)
        else:
            problem.backups.length = periods
        backup = problem.backups(value[period + 1], value[period], policy[period])
        largest = backup.largest
        if not largest < np.inf:  # some state has no open action
            largest = _largest(value[period : period + 2])
        error = model.discount * error + problem.rounding(largest)
        bound = max(bound, error)
    return Answer(value, policy, bound)
