"""Prioritized sweeping: always back up the state whose successors have changed most.

When a value rises, each predecessor's priority becomes what it now stands to gain. A fall of Δ
makes it at least γ·p·Δ, with p its chance of moving there (Moore and Atkeson). An iteration is as
many updates as there are states; a synchronous backup then measures the error and resets each
priority to the state's residual.

Where there are goals it starts from a pessimistic value, so that news spreads outward from them.
"""

from collections.abc import Iterator

import numpy as np

from dpopt.kernels.base import EPSILON
from dpopt.kernels.priority import sweep_by_priority
from dpopt.methods.driver import Settings, starting_value
from dpopt.problems import dynamics as dyn
from dpopt.problems.problem import Problem, Step


def prioritized_sweeping(problem: Problem, settings: Settings) -> Iterator[Step]:
    model, value = problem.model, starting_value(problem, settings)
    if settings.cold and (start := problem.outward_start()) is not None:
        value = start
    sweep = dyn.backup(model, value)
    while True:
        value, priority = value.copy(), np.abs(sweep.backed_up - value)
        priority[priority <= 2 * EPSILON * np.abs(value)] = 0.0  # or rounding would fill the queue
        heap, place = np.full((2, model.states), -1, np.int32)
        sweep_by_priority(model, problem.graph.reverse, value, priority, heap, place)
        sweep = dyn.backup(model, value)
        yield Step(value, sweep.policy, sweep)
