"""Value iteration, v <- Tv = max(r + γPv), with its modified and Gauss-Seidel forms.

Assumptions. Those of either problem, from any start. For average reward it is relative value
iteration with the aperiodicity transformation. Gauss-Seidel is for total reward only.

Stopping rule. The driver's, which by default uses the span of Tv - v. With `span=False` it is the
classical ‖Tv - v‖ <= tol·(1-γ)/(2γ).
"""

from collections.abc import Iterator

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings, starting_value
from dpopt.algorithms.equations.problem import Problem, Step
from dpopt.algorithms.equations.sweeper import Sweeper
from dpopt.algorithms.kernels.backups import back_up_states


def value_iteration(problem: Problem, settings: Settings) -> Iterator[Step]:
    """One backup per step."""
    value = starting_value(problem, settings)
    while True:
        backup = problem.backup(value)
        value = problem.next_value(backup)
        yield Step(value, backup.policy, backup)


def modified_policy_iteration(problem: Problem, settings: Settings) -> Iterator[Step]:
    """A backup, then m - 1 evaluation sweeps. A policy that repeats is no reason to stop."""
    value, sweeper = starting_value(problem, settings), Sweeper(problem.model, problem.damping)
    while True:
        backup = problem.backup(value)
        value = problem.next_value(backup)
        yield Step(value, backup.policy, backup)
        if settings.m > 1:
            sweeper.start(backup)
            sweeper.sweep(settings.m - 1)
            value = sweeper.added_to(value)


def gauss_seidel(problem: Problem, settings: Settings) -> Iterator[Step]:
    """Update in place, in the order given; a synchronous backup then measures the error."""
    model, value = problem.model, starting_value(problem, settings)
    order = np.arange(model.states, dtype=np.int32) if settings.order is None else settings.order
    while True:
        value, policy = value.copy(), np.full(model.states, -1, np.int32)
        back_up_states(model, order, False, value, value, policy)
        yield Step(value, policy, dyn.backup(model, value))
