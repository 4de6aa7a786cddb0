"""What one run may use up, why it may stop short, and its progress bar."""

import time
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.progress import progress_bar

MAX_ITERATIONS = 300_000
QUIET_SECONDS = 2.0  # a shorter run shows no progress bar


class Stop(NamedTuple):
    """Why a run ended before it proved its accuracy."""

    words: str
    by_rounding: bool = False  # so more time would not help

    def __str__(self) -> str:
        return self.words


ROUNDED = Stop("was stopped by rounding", True)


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
    def left(self) -> float:
        return max(0.0, self.seconds - self.spent)

    def ended(self, iterations: int = 0) -> Stop | None:
        """Why the run must end after this many iterations, if it must."""
        if iterations >= self.iterations:
            return Stop(f"reached its limit of {self.iterations:,} iterations")
        return None if self.left else Stop(f"reached its time limit of {self.seconds:g} s")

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
