"""The one loop around every method: the stopping tests, the budget and the progress bar.

A method yields steps and never judges them. A run succeeds only with an answer whose error bound
the problem has proved and accepted, by the first of these that applies:

1. `quick_answer`, at every step. It needs only the extremes of the residual.
2. `should_stop`, at geometrically spaced steps and at a final one. It may solve linear systems.
3. `certify`, once the budget is spent, if its error bound is at most the `tol` given.

Otherwise it fails, with its best answer and a valid error bound: the budget is spent, or
`should_stop` has found that only rounding is left.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.budget import MAX_ITERATIONS, ROUNDED, Budget, Stop
from dpopt.algorithms.chains.linear import LinearSolver, NumericalError
from dpopt.algorithms.equations.problem import Answer, Problem, Step
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.errors import ConvergenceError

TEST_SPACING = 1.05  # `should_stop` runs O(log n) times in n steps, and at most 5% too late
PROOF_SPACING = 1.2  # a longer wait after it has paid for a proof that fell short


@dataclass(frozen=True)
class Settings:
    """A run's options, in the problem's own numbering."""

    tol: float | None = None
    max_iterations: int = MAX_ITERATIONS
    time_limit: float = np.inf
    span: bool = True  # whether to stop on the residual's span, or else on its norm
    m: int = 20  # modified policy iteration applies each policy this often
    order: Ints | None = None  # of the states, for Gauss-Seidel
    evaluation: LinearSolver = "auto"
    value: Floats | None = None  # this, or else `policy`, is the warm start
    policy: Ints | None = None
    progress: bool | None = None

    @property
    def cold(self) -> bool:
        return self.value is None and self.policy is None


Method = Callable[[Problem, Settings], Iterator[Step]]


class Report(NamedTuple):
    """Where a run stands. The last report has an answer, and a `failure` unless it is accurate."""

    iteration: int
    step: Step
    answer: Answer | None = None
    failure: Stop | None = None


def drive(problem: Problem, method: Method, settings: Settings) -> Iterator[Report]:
    """Report on each step until one is provably accurate or the run has to fail."""
    next_test = 1.0
    with Budget(settings.time_limit, settings.max_iterations, settings.progress) as budget:
        for iteration, step in enumerate(method(problem, settings), 1):
            if not np.isfinite(step.backup.largest):
                raise NumericalError
            answer = problem.quick_answer(step, settings.tol, settings.span)
            failure = budget.ended(iteration)
            if answer is None and (step.final or failure or iteration >= next_test):
                next_test = TEST_SPACING * iteration
                if verdict := problem.should_stop(step, settings.tol):
                    next_test = PROOF_SPACING * iteration
                    if verdict.accurate:
                        answer = verdict.answer
                    elif verdict.hopeless and not step.provisional:
                        yield Report(iteration, step, verdict.answer, ROUNDED)
                        return
            if answer is not None:
                yield Report(iteration, step, answer)
                return
            if failure:
                answer = problem.certify(step)
                enough = settings.tol is not None and answer.error_bound <= settings.tol
                yield Report(iteration, step, answer, None if enough else failure)
                return
            budget.show(iteration, "residual", step.backup.residual)
            yield Report(iteration, step)


def accurate_answer(problem: Problem, method: Method, settings: Settings) -> Answer:
    """Run to the end, for a caller that has no use for the steps or for a partial answer."""
    (last,) = deque(drive(problem, method, settings), maxlen=1)
    assert last.answer is not None
    if last.failure:
        raise ConvergenceError(
            f"The calculation {last.failure}, at an error bound of {last.answer.error_bound:.3g}."
        )
    return last.answer


def starting_value(problem: Problem, settings: Settings) -> Floats:
    """The warm start: the value given, else that of the policy given, else zero."""
    if settings.value is not None:
        return settings.value.copy()
    if settings.policy is not None:
        return problem.evaluate(problem.complete(settings.policy), "auto").value
    return np.zeros(problem.model.states)
