"""Backward induction: back up each state once, after all its successors.

There is nothing to converge, so the only error is rounding, which adds up along the longest path.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.problem import Answer, Problem, Step
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.algorithms.kernels.sweeps import back_up_states


def backward_pass(problem: TotalRewardProblem, last: Floats | None = None) -> Answer:
    """Solve a problem whose only cycles are self-loops; terminal states are worth `last`, or 0."""
    assert problem.acyclic is not None
    model, (order, longest) = problem.model, problem.acyclic
    value = np.zeros(model.states) if last is None else last.copy()
    policy = np.empty(model.states, np.int32)
    back_up_states(model, order, True, value, value, policy)
    return Answer(value, policy, 4 * (longest + 1) * problem.rounding(_largest(value)))


def _largest(value: Floats) -> float:
    return float(np.abs(value).max(where=np.isfinite(value), initial=0.0))


def backward_induction(problem: Problem, settings: Settings) -> Iterator[Step]:
    assert isinstance(problem, TotalRewardProblem)
    value, policy, bound, _ = backward_pass(problem)
    yield Step(value, policy, dyn.backup(problem.model, value), final=True, error_bound=bound)


def by_periods(stage: Callable[[int], ModelArrays], periods: int, last: Floats) -> Answer:
    """Solve a finite horizon. The value has a row per period and one more, which is `last`."""
    value, policy = np.empty((periods + 1, len(last))), np.empty((periods, len(last)), np.int32)
    value[-1], error, bound, problem = last, 0.0, 0.0, None
    for period in reversed(range(periods)):
        model = stage(period)
        if problem is None or problem.model is not model:
            problem = TotalRewardProblem(model)
        else:
            problem.backups.length = periods
        backup = problem.backups(value[period + 1], value[period], policy[period])
        largest = (
            backup.largest if backup.largest < np.inf else _largest(value[period : period + 2])
        )
        error = model.discount * error + problem.rounding(largest)
        bound = max(bound, error)
    return Answer(value, policy, bound)
