"""The default method: cheap sweeps for as long as they make fast progress, then linear solves."""

from collections.abc import Iterator
from dataclasses import replace

from dpopt.methods.backward_induction import backward_induction
from dpopt.methods.driver import Settings, starting_value
from dpopt.methods.policy_iteration import policy_iteration
from dpopt.problems import dynamics as dyn
from dpopt.problems.linear import DENSE_STATES
from dpopt.problems.problem import Problem, Step
from dpopt.problems.transient import Transient


def auto(problem: Problem, settings: Settings) -> Iterator[Step]:
    if isinstance(problem, Transient) and problem.acyclic:
        yield from backward_induction(problem, settings)
    if problem.model.states > DENSE_STATES:
        value = starting_value(problem, settings)
        for _ in range(30):
            sweep = dyn.backup(problem.model, value)
            value = problem.next_value(sweep)
            yield Step(value, sweep.policy, sweep)
            chain = dyn.follow(problem.model, sweep.policy)
            for _ in range(20):
                value, _ = dyn.advance(chain, value, problem.damping)
        settings = replace(settings, value=value, policy=None)
    yield from policy_iteration(problem, settings)
