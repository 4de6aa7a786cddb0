"""The one loop around every method: the stopping test, the limits and the progress bar."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.chains.linear import Evaluation, NumericalError
from dpopt.algorithms.equations.problem import Answer, Problem, Step
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.errors import ConvergenceError

MAX_ITERATIONS = 300_000
QUIET_SECONDS = 2.0  # a shorter run shows no progress bar


@dataclass(frozen=True)
class Settings:
    """A run's options, in the problem's own numbering."""

    tol: float | None = None
    max_iterations: int = MAX_ITERATIONS
    time_limit: float = np.inf
    span: bool = True
    m: int = 20
    order: Ints | None = None
    evaluation: Evaluation = "auto"
    value: Floats | None = None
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
    failure: str | None = None


def drive(problem: Problem, method: Method, settings: Settings) -> Iterator[Report]:
    """Report on each step until one is provably accurate or a limit is reached."""
    started, next_examination, bar = time.perf_counter(), 1.0, None
    with ExitStack() as stack:
        for iteration, step in enumerate(method(problem, settings), 1):
            if not np.isfinite(step.sweep.largest):
                raise NumericalError
            answer, failure = problem.glance(step, settings.tol, settings.span), None
            seconds = time.perf_counter() - started
            if iteration >= settings.max_iterations:
                failure = f"reached its limit of {iteration:,} iterations"
            elif seconds >= settings.time_limit:
                failure = f"reached its time limit of {settings.time_limit:g} s"
            if answer is None and (step.final or failure or iteration >= next_examination):
                next_examination = 1.05 * iteration
                if verdict := problem.examine(step, settings.tol):
                    next_examination = 1.2 * iteration  # proofs are dear, so space them out
                    if verdict.accurate:
                        answer = verdict.answer
                    elif verdict.hopeless and not step.provisional:
                        yield Report(iteration, step, verdict.answer, "was stopped by rounding")
                        return
            if answer is not None:
                yield Report(iteration, step, answer)
                return
            if failure:
                answer = problem.prove(step)
                enough = settings.tol is not None and answer.bound <= settings.tol
                yield Report(iteration, step, answer, None if enough else failure)
                return
            if seconds > QUIET_SECONDS and settings.progress is not False:
                if bar is None:
                    bar = stack.enter_context(_progress_bar(settings, iteration - 1))
                bar.set_postfix_str(f"residual {step.sweep.residual:.2g}", refresh=False)
                bar.update()
            yield Report(iteration, step)


def _progress_bar(settings: Settings, done: int) -> Any:
    from tqdm import tqdm

    watched = settings.progress or sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(desc="solving", initial=done, unit=" iterations", leave=False, disable=not watched)


def accurate_answer(problem: Problem, method: Method, settings: Settings) -> Answer:
    """Run to the end, for a caller that has no use for the steps or for a partial answer."""
    (last,) = deque(drive(problem, method, settings), maxlen=1)
    assert last.answer is not None
    if last.failure:
        raise ConvergenceError(
            f"The calculation {last.failure}, at an error bound of {last.answer.bound:.3g}."
        )
    return last.answer


def starting_value(problem: Problem, settings: Settings) -> Floats:
    """The warm start: the value given, else that of the policy given, else zero."""
    if settings.value is not None:
        return settings.value.copy()
    if settings.policy is not None:
        return problem.evaluate(problem.complete(settings.policy), "auto").value
    return np.zeros(problem.model.states)
