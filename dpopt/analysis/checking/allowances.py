"""How far the numbers of someone's own answer may be from the right ones."""

from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.checking.answers import decimals_in, rounding
from dpopt.analysis.checking.judging import Mark, apart

ACCURACY = 1e-6  # of each number's size, unless there is a tol


class Numbers(NamedTuple):
    """An answer's numbers, and how far rounding may have moved each."""

    given: Floats
    rounding: Floats

    @staticmethod
    def of(numbers: Floats, source: Any) -> "Numbers":
        return Numbers(numbers, rounding(numbers, decimals_in(source)))

    def allowance(self, mark: Mark, tol: float | None, strict: Floats, right: Floats) -> Floats:
        """`tol`, or else `strict` and the rounding. The mark notes if rounding is needed."""
        if tol:
            return np.full(self.given.shape, tol)
        mark.rounding = self.rounding[apart(self.given, right) > strict].max(initial=0.0)
        return strict + self.rounding


def own_size_allowance(numbers: Floats, typical: float) -> Floats:
    """A share of each; where that is next to nothing, a smaller share of the small ones.

    `typical` is the size of the terms that may have cancelled in them.
    """
    size = np.nan_to_num(np.abs(numbers), posinf=0.0)
    small = np.quantile(size[size > 0], 0.1, method="lower") if size.any() else typical
    return ACCURACY * np.maximum(size, max(small / 1000, ACCURACY * typical))


def common_factor(given: Floats, right: Floats, allowed: Floats) -> float | None:
    """The factor by which all the numbers are off, if that is the only fault."""
    known = np.isfinite(given) & np.isfinite(right)
    given, right, allowed = given[known], right[known], allowed[known]
    if len(np.unique(right[right != 0].round(9))) < 2 and not np.allclose(given, -right, 0.01):
        return None
    factor = float(given @ right / (right @ right or 1.0))
    fits = np.abs(given - factor * right) <= 2 * allowed * max(abs(factor), 1.0)
    return factor if fits.all() and abs(factor - 1) > 0.01 and factor else None
