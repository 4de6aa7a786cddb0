"""The one loop around every method: the stopping tests, the budget and the progress bar.

A method yields steps and never judges them. A run succeeds only with an answer whose error bound
the problem has proved and accepted, by the first of these that applies:

1. `quick_answer`, at every step. It needs only the extremes of the residual.
2. `should_stop`, at geometrically spaced steps and at a final one. It may solve linear systems.
3. `certify`, once the budget is spent, if its error bound is at most the `tol` given.

Otherwise it fails, with its best answer and a valid error bound: the budget is spent, or
`should_stop` has found that only rounding is left. If a step or a proof is broken off by the time
limit, the error bound is `quick_bound`, or that of an earlier proof.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.budget import ROUNDED, Budget, Stop, TimeLimitError
from dpopt.algorithms.chains import dynamics as dyn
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
    budget: Budget = field(default_factory=lambda: Budget(progress=None))
    span: bool = True  # whether to stop on the residual's span, or else on its norm
    m: int = 20  # modified policy iteration applies each policy this often
    order: Ints | None = None  # of the states, for Gauss-Seidel
    evaluation: LinearSolver = "auto"
    value: Floats | None = None  # this, or else `policy`, is the warm start
    policy: Ints | None = None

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
    steps, judge, step = method(problem, settings), _Judge(problem, settings), None
    with settings.budget as budget:
        for iteration in count(1):
            try:
                with budget.enforced():
                    report = judge(iteration, step := next(steps))
            except TimeLimitError:
                if budget.left:  # a caller's limit
                    raise
                step = step or _first_backup(problem, settings)
                report = judge.failed(
                    iteration, step, problem.quick_bound(step), budget.out_of_time
                )
            if report.answer is not None:
                yield report
                return
            budget.show(iteration, "residual", report.step.backup.residual)
            yield report


class _Judge:
    """Applies the stopping tests to one run's steps."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.next_test = problem, settings, 1.0
        self.best: Answer | None = None  # of the proofs that fell short

    def __call__(self, iteration: int, step: Step) -> Report:
        problem, tol = self.problem, self.settings.tol
        if not np.isfinite(step.backup.largest):
            raise NumericalError
        if answer := problem.quick_answer(step, tol, self.settings.span):
            return Report(iteration, step, answer)
        failure = self.settings.budget.ended(iteration)
        if step.final or failure or iteration >= self.next_test:
            self.next_test = TEST_SPACING * iteration
            if verdict := problem.should_stop(step, tol):
                self.next_test = PROOF_SPACING * iteration
                if verdict.accurate:
                    return Report(iteration, step, verdict.answer)
                if verdict.hopeless and not step.provisional:
                    return self.failed(iteration, step, verdict.answer, ROUNDED)
                self.best = self._better(verdict.answer)
        if not failure:
            return Report(iteration, step)
        answer = problem.certify(step)
        if tol is not None and answer.error_bound <= tol:
            return Report(iteration, step, answer)
        return self.failed(iteration, step, answer, failure)

    def _better(self, answer: Answer) -> Answer:
        return self.best if self.best and self.best.error_bound < answer.error_bound else answer

    def failed(self, iteration: int, step: Step, answer: Answer, why: Stop) -> Report:
        return Report(iteration, step, self._better(answer), why)


def _first_backup(problem: Problem, settings: Settings) -> Step:
    """What a run has to show if its first step was broken off."""
    value = np.zeros(problem.model.states) if settings.value is None else settings.value
    backup = dyn.backup(problem.model, value)
    given = backup.policy if settings.policy is None else settings.policy
    return Step(value, np.where(given < 0, backup.policy, given), backup)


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
