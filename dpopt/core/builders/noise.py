"""Discrete distributions: a user's demand, wear or arrivals as a finite table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.builders.data import ROW_SUM_SLACK
from dpopt.errors import ModelError, TooLargeError

TAIL = 1e-15  # a tail this light is lumped, which changes an expectation only by rounding
MAX_OUTCOMES = 2**17


@dataclass(frozen=True, eq=False)
class Distribution:
    """A discrete distribution as a finite table. Make one with `distribution`.

    Attributes:
        values: in ascending order.
        probabilities: a positive one for each value.
    """

    values: np.ndarray
    probabilities: Floats

    @property
    def mean(self) -> float:
        return float(self.values @ self.probabilities)

    def quantile(self, level: float) -> Any:
        """The least value that is exceeded with probability at most `1 - level`."""
        above = np.append(self.probabilities[:0:-1].cumsum()[::-1], 0.0)
        return self.values[np.argmax(above <= (1 - level) * (1 + 1e-12))].item()

    def lumped(self, top: int) -> "Distribution":
        """With all values from `top` up moved to the two whole numbers around their mean.

        The expectation of any function that is linear from `top` up stays exact.
        """
        tail = self.values >= top
        if tail.sum() <= 2:
            return self
        mass = self.probabilities[tail].sum()
        centre = self.values[tail] @ self.probabilities[tail] / mass
        return _with_lump(self.values[~tail], self.probabilities[~tail], mass, max(centre, top))

    def total(self, copies: int) -> "Distribution":
        """The sum of independent copies, for a distribution on whole numbers."""
        if copies <= 1:
            return self if copies else Distribution(np.zeros(1, int), np.ones(1))
        half = self.total(copies // 2)
        return half.plus(half).plus(self.total(copies % 2))

    def plus(self, other: "Distribution") -> "Distribution":
        """The sum of two independent variables on whole numbers."""
        if (spread := np.ptp(self.values) + np.ptp(other.values)) > MAX_OUTCOMES:
            raise TooLargeError(
                f"A sum of random amounts would spread over {spread:,} values, above the limit of "
                f"{MAX_OUTCOMES:,}. Count in larger units."
            )
        mine, theirs = (np.bincount(d.values - d.values[0], d.probabilities) for d in (self, other))
        chances = np.convolve(mine, theirs)
        return _trimmed(self.values[0] + other.values[0] + np.arange(len(chances)), chances)


class ScipyDistribution(Protocol):
    """A `scipy.stats` distribution with its parameters, such as `poisson(5)`."""

    def isf(self, probability: Any, /) -> Any: ...
    def sf(self, value: Any, /) -> Any: ...


Noise: TypeAlias = ScipyDistribution | Distribution | Mapping[Any, float] | Sequence[float] | float


def distribution(given: Noise, what: str = "The distribution") -> Distribution:
    """A finite table for a discrete distribution, with an infinite tail lumped.

    Args:
        given: a discrete `scipy.stats` distribution; a mapping or Series from values to
            probabilities; a list of whole-number observations; or one certain value.
        what: its name in an error.

    Returns:
        The table, with its `values`, `probabilities` and `mean`.

    Raises:
        ModelError: the distribution is continuous or too wide, or does not add to 1.

    Examples:
        >>> import dpopt as dp
        >>> dp.models.distribution([0, 1, 1, 2]).probabilities.tolist()
        [0.25, 0.5, 0.25]
    """
    if isinstance(given, Distribution):
        return given
    if hasattr(given, "pmf") and not _continuous(given):
        return _from_scipy(given, what)
    if hasattr(given, "cdf"):
        raise ModelError(
            f"{what} is continuous. Use a discrete distribution, or round it to whole numbers "
            "with dp.models.rounded(...)."
        )
    if isinstance(given, Mapping | pd.Series):
        table = dict(given.items())
        return _from_table(np.array(list(table)), list(table.values()), what)
    if isinstance(given, Real):
        return _from_table(np.array([given]), [1.0], what)
    if isinstance(given, list | tuple | range | np.ndarray):
        seen = labels.numbers(given, what)
        if seen.ndim == 1 and len(seen) and (seen == seen.round()).all():
            values, counts = np.unique(seen, return_counts=True)
            return _from_table(values, counts / len(seen), what)
    raise ModelError(
        f"{what} must be a distribution such as scipy.stats.poisson(5), a table of values and "
        "probabilities such as {0: 0.25, 1: 0.75}, or a list of whole-number observations."
    )


def rounded(continuous: ScipyDistribution) -> Distribution:
    """Round a continuous distribution to whole numbers, with negative ones as 0.

    Args:
        continuous: a `scipy.stats` distribution, such as `gamma(4)`.

    Returns:
        A table with `values` and `probabilities`, to use as a demand or any other noise.

    Raises:
        ModelError: its parameters are invalid, or it reaches past 131,072.

    Examples:
        >>> import dpopt as dp
        >>> from scipy.stats import uniform
        >>> demand = dp.models.rounded(uniform(0, 2))
        >>> demand.values.tolist(), demand.probabilities.tolist()
        ([0, 1, 2], [0.25, 0.5, 0.25])
    """
    if not hasattr(continuous, "isf"):
        raise ModelError(
            "rounded needs a scipy.stats distribution, such as gamma(4) or norm(9, 2)."
        )
    top = continuous.isf(TAIL)
    if not top < MAX_OUTCOMES:
        raise ModelError(
            f"The distribution has invalid parameters, or reaches past {MAX_OUTCOMES:,}. "
            "Check them, or count in larger units."
        )
    values = np.arange(max(int(top), 0) + 2)
    return _trimmed(values, -np.diff(continuous.sf(values[:-1] + 0.5), prepend=1.0, append=0.0))


def conditional_table(given: Any, what: str) -> tuple[np.ndarray, Floats]:
    """Values, and a row of probabilities for each entry of a distribution's array parameters."""
    if isinstance(given, Mapping):
        columns = np.broadcast_arrays(*(labels.numbers(p, what) for p in given.values()))
        values, chances = np.array(list(given)), np.stack([c.ravel() for c in columns], axis=1)
    elif hasattr(given, "pmf") and hasattr(given, "isf"):
        low, high = np.min(given.ppf(TAIL)), np.max(given.isf(TAIL))
        if not high - low < MAX_OUTCOMES:
            raise ModelError(f"{what} has invalid parameters, or over {MAX_OUTCOMES:,} values.")
        values = np.arange(int(low), int(high) + 1)
        chances = np.stack([np.ravel(given.pmf(value)) for value in values], axis=1)
    else:
        raise ModelError(
            f"{what} must return a discrete scipy.stats distribution, or a dict of values and "
            "their probabilities."
        )
    return values, chances


def _continuous(given: Any) -> bool:
    """scipy's newer classes give every distribution a `pmf`."""
    return any(kind.__name__ == "ContinuousDistribution" for kind in type(given).__mro__)


def _from_table(values: np.ndarray, probabilities: Any, what: str) -> Distribution:
    chances = labels.numbers(probabilities, f"{what}'s probabilities")
    if values.ndim != 1 or chances.shape != values.shape or values.dtype.kind not in "biufU":
        raise ModelError(f"{what} must map single numbers or words to single probabilities.")
    if not (chances >= 0).all() or not abs(chances.sum() - 1) <= ROW_SUM_SLACK:
        raise ModelError(
            f"{what}'s probabilities must be at least 0 and add to 1; they add to "
            f"{chances.sum():.10g}. For observations, pass a list of them."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ModelError(f"{what} has a value that is not finite.")
    if values.dtype.kind == "f" and (values == values.round()).all():
        values = values.astype(np.int64)
    order = np.argsort(values)
    order = order[chances[order] > 0]
    return Distribution(values[order], chances[order] / chances.sum())


def _from_scipy(given: Any, what: str) -> Distribution:
    if hasattr(listed := getattr(given, "dist", given), "xk"):
        return _from_table(listed.xk + (given.support()[0] - listed.xk[0]), listed.pk, what)
    try:
        (low, high), middle = map(float, given.support()), float(given.median())
    except TypeError:
        raise ModelError(f"{what} needs one number for each parameter, as in poisson(5).") from None
    if not np.isfinite(middle) or np.isnan(low):
        raise ModelError(f"{what} has invalid parameters.")
    for reach in (2**power for power in range(5, MAX_OUTCOMES.bit_length() - 1)):
        values = np.arange(max(low, middle - reach), min(high, middle + reach) + 1)
        chances = given.pmf(values)
        if (values == values.round()).all():
            values = values.astype(np.int64)
        edge = max(chances[0] * (values[0] > low), chances[-1] * (values[-1] < high))
        if edge * reach < TAIL and abs(chances.sum() - 1) < 1e-6:
            return _trimmed(values, chances)
    mass, excess = 1 - chances.sum(), given.mean() - values @ chances
    if values[0] > low or not np.isfinite(excess) or mass > 1e-3:
        raise ModelError(
            f"{what} has no finite mean, or spreads over more than {MAX_OUTCOMES // 2:,} values. "
            "Count in larger units, or give a table."
        )
    if mass < 1e3 * TAIL:  # too little is left for its mean to be found by subtraction
        return _trimmed(values, chances)
    return _with_lump(values, chances, mass, max(excess / mass, values[-1] + 1))


def _trimmed(values: np.ndarray, chances: Floats) -> Distribution:
    """With each negligible tail lumped on the value beside it."""
    kept = np.flatnonzero((chances.cumsum() > TAIL) & (chances[::-1].cumsum()[::-1] > TAIL))
    merged = np.bincount(np.arange(len(values)).clip(kept[0], kept[-1]), chances, len(values))
    return Distribution(values[merged > 0], merged[merged > 0] / merged.sum())


def _with_lump(values: np.ndarray, chances: Floats, mass: float, centre: float) -> Distribution:
    below, share = int(centre // 1), centre % 1
    values = np.append(values, [below, below + 1])
    chances = np.append(chances, [mass * (1 - share), mass * share])
    return Distribution(values[chances > 0], chances[chances > 0])
