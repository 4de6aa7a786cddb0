"""What one run may use up, why it may stop short, and its progress bar.

A time limit is tested between a method's steps, where a run can end with a proof. Every long loop
within a step also calls `check_time`, which breaks it off once the limit is GRACE seconds past.
"""

import atexit
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Thread
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dpopt.algorithms.progress import progress_bar
from dpopt.errors import ConvergenceError

MAX_ITERATIONS = 300_000
QUIET_SECONDS = 2.0  # a shorter run shows no progress bar
GRACE = 0.5
LINGER = 10.0  # seconds that Python waits, on exit, for a solver to notice its own time limit
POLLING = 0.05  # seconds between looks at the clock, while another thread works

Result = TypeVar("Result")
_ENFORCED: ContextVar[tuple["Budget", ...]] = ContextVar("budgets", default=())


class TimeLimitError(ConvergenceError):
    """Work was broken off."""


class Stop(NamedTuple):
    """Why a run ended before it proved its accuracy."""

    words: str
    by_rounding: bool = False  # so more time would not help

    def __str__(self) -> str:
        return self.words


ROUNDED = Stop("was stopped by rounding", True)


def check_time() -> None:
    """Raise TimeLimitError if a budget that is being enforced is overdue."""
    for budget in _ENFORCED.get():
        if budget.spent > budget.seconds + GRACE:
            raise TimeLimitError(
                f"The calculation {budget.out_of_time} before it had a policy to show. "
                "Raise time_limit."
            )


def interruptibly(call: Callable[[], Result]) -> Result:
    """Wait for a library's call in another thread, so as to see Ctrl-C and the time limit.

    The call must release the GIL. If the wait is broken off, it runs on until it ends by itself.
    """
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    check_time()
    (thread := Thread(target=work, daemon=True)).start()
    try:
        while wait([outcome], POLLING).not_done:
            check_time()
    except (TimeLimitError, KeyboardInterrupt) as error:
        # A C++ call that returns while Python is shutting down aborts the process.
        atexit.register(thread.join, LINGER if isinstance(error, TimeLimitError) else GRACE)
        raise
    return outcome.result()


class Budget:
    """The clock starts when this is made. As a context, it clears its progress bar at the end."""

    def __init__(
        self,
        seconds: float | None = None,
        iterations: int | None = None,
        progress: bool | None = False,
    ) -> None:
        self.seconds = np.inf if seconds is None else seconds
        self.iterations, self.progress = iterations or MAX_ITERATIONS, progress
        self.started = time.perf_counter()
        self._bar: Any = None

    @property
    def spent(self) -> float:
        return time.perf_counter() - self.started

    @property
    def deadline(self) -> float:
        return self.started + self.seconds

    @property
    def left(self) -> float:
        return max(0.0, self.seconds - self.spent)

    @property
    def out_of_time(self) -> Stop:
        return Stop(f"reached its time limit of {self.seconds:g} s")

    def ended(self, iterations: int = 0, reserve: float = 0.0) -> Stop | None:
        """Why the run must end after this many iterations, with `reserve` seconds still needed."""
        if iterations >= self.iterations:
            return Stop(f"reached its limit of {self.iterations:,} iterations")
        return None if self.left > reserve else self.out_of_time

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Have `check_time` watch this budget. A generator must not yield inside."""
        token = _ENFORCED.set((*_ENFORCED.get(), self))
        try:
            yield
        finally:
            _ENFORCED.reset(token)

    def show(self, iterations: int, name: str, distance: float) -> None:
        """Advance the progress bar, which by default appears only in a terminal or a notebook."""
        if self.progress is False or self.spent < QUIET_SECONDS:
            return
        if self._bar is None:
            looks = {"desc": "solving", "unit": " iterations", "leave": False}
            self._bar = progress_bar(self.progress, initial=iterations - 1, **looks)
        self._bar.set_postfix_str(f"{name} {distance:.2g}", refresh=False)
        self._bar.update()

    def __enter__(self) -> "Budget":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
