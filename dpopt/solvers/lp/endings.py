"""What a solver of linear programs hands back: its answer, or the reason that it has none."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.criteria.lp_data import LPData
from dpopt.errors import ConvergenceError


class SolverAnswer(NamedTuple):
    """The point that a solver called optimal, as rewards, and untouched by anything else."""

    lp_data: LPData
    value: Floats  # by column of the primal's matrix
    flow: Floats  # by row
    objective: float
    engine: str
    iterations: int
    prices: Floats = np.zeros(0)  # of the limits

    @property
    def worth(self) -> Floats:
        """Each state's value or gain; NaN if the program has no variable for it."""
        supply = self.lp_data.supply
        return np.where(supply.sum(axis=0) > 0, self.value @ supply, np.nan)


class InconclusiveError(ConvergenceError):
    """The solver gave no answer that can be relied on."""

    def __init__(self, message: str, engine: str = "HiGHS") -> None:
        super().__init__(message)
        self.engine = engine


class OutOfTimeError(InconclusiveError):
    """The solver reached its time limit."""


class NoOptimumError(InconclusiveError):
    """The solver says that the program is infeasible or unbounded."""


def first_optimum(attempts: Iterable[Callable[[], SolverAnswer]]) -> SolverAnswer:
    """Try each until one reports an optimum, right or wrong, or time is up.

    If none does, a claim that there is no optimum is what gets raised.
    """
    errors: list[InconclusiveError] = []
    for attempt in attempts:
        try:
            return attempt()
        except InconclusiveError as error:
            errors.append(error)
            if isinstance(error, OutOfTimeError):
                break
    raise next((error for error in errors if isinstance(error, NoOptimumError)), errors[-1])
