"""Discrete distributions: a user's demand, wear or arrivals as a finite table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.builders import laws
from dpopt.core.builders.data import ROW_SUM_SLACK
from dpopt.core.builders.laws import MAX_OUTCOMES, TAIL, NoiseTable
from dpopt.errors import ModelError, TooLargeError

LONGEST_DOT = 2048


@dataclass(frozen=True, eq=False)
class Distribution:
    """A discrete distribution as a finite table. Make one with `distribution`.

    Attributes:
        values: in ascending order.
        probabilities: a positive one for each value.
    """

    values: np.ndarray
    probabilities: Floats
    law: Any = field(default=None, repr=False)  # with the `pmf` and `support` that it was cut from
    heavy: bool = field(default=False, repr=False)  # whether it ends with a lumped tail
    whole: "Distribution | None" = field(default=None, repr=False)  # that it was `lumped` from

    def table(self, doublings: int = 0) -> NoiseTable:
        if self.law is None:
            return NoiseTable(self.values, self.probabilities[None])
        if doublings not in self._tables:
            self._tables[doublings] = self._from_law(doublings)
        return self._tables[doublings]

    @cached_property
    def _tables(self) -> dict[int, NoiseTable]:
        return {}

    def _from_law(self, doublings: int) -> NoiseTable:
        values = self.values[:-2] if self.heavy else self.values  # without the tail's lump
        if not doublings:
            return NoiseTable(self.values, self.probabilities[None], laws.beyond(self.law, values))
        table = laws.longer(self.law, values, doublings)
        if self.heavy and (tail := laws.heavy_tail(self.law, table.values, table.chances[0])):
            lumped = _with_lump(table.values, table.chances[0], *tail)
            return NoiseTable(lumped.values, lumped.probabilities[None], table.beyond, True)
        return table

    @property
    def mean(self) -> float:
        return float(self.values @ self.probabilities)

    def quantile(self, level: float) -> Any:
        """The least value that is exceeded with probability at most `1 - level`."""
        above = np.append(self.probabilities[:0:-1].cumsum()[::-1], 0.0)
        return self.values[np.argmax(above <= (1 - level) * (1 + 1e-12))].item()

    def lumped(self, top: int) -> "Distribution":
        """With all values from `top` up moved to the two whole numbers around their mean.

        The expectation of any function that is linear from `top` up stays exact, and a simulation
        still draws from the whole distribution.
        """
        tail = self.values >= top
        if tail.sum() <= 2:
            return self
        mass = self.probabilities[tail].sum()
        centre = self.values[tail] @ self.probabilities[tail] / mass
        kept = self.values[~tail], self.probabilities[~tail]
        return replace(_with_lump(*kept, mass, max(centre, top)), whole=self.whole or self)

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
        chances = convolved(mine, theirs)
        return _trimmed(self.values[0] + other.values[0] + np.arange(len(chances)), chances)


def convolved(first: Floats, second: Floats) -> Floats:
    """As `np.convolve`, whose long dot products would each wake BLAS's threads."""
    total = np.zeros(len(first) + len(second) - 1)
    for at in range(0, len(second), LONGEST_DOT):
        if len(part := np.trim_zeros(second[at : at + LONGEST_DOT], "b")):
            total[at : at + len(first) + len(part) - 1] += np.convolve(first, part)
    return total


class ScipyDistribution(Protocol):
    """A `scipy.stats` distribution with its parameters: `poisson(5)` or `Binomial(n=9, p=0.5)`."""

    def cdf(self, value: Any, /) -> Any: ...
    def support(self) -> Any: ...


Noise: TypeAlias = ScipyDistribution | Distribution | Mapping[Any, float] | Sequence[float] | float


def distribution(given: Noise, what: str = "The distribution") -> Distribution:
    """A finite table for a discrete distribution, with an infinite tail lumped.

    Args:
        given: a discrete `scipy.stats` distribution; a mapping or Series from values to
            probabilities; observations, as a list or a Series by date; or one certain value.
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
    if hasattr(given, "pmf") and not laws.is_continuous(given):
        return _from_scipy(given, what)
    if hasattr(given, "cdf"):
        raise ModelError(
            f"{what} is continuous. Use a discrete distribution, or round it to whole numbers "
            "with dp.models.rounded(...)."
        )
    if isinstance(given, pd.Series):
        given = _read_series(given, what)
    if isinstance(given, Mapping):
        return _from_table(np.array(list(given)), list(given.values()), what)
    if isinstance(given, Real):
        return _from_table(np.array([given]), [1.0], what)
    if isinstance(given, list | tuple | range | np.ndarray):
        seen = labels.numbers(given, what)
        chances = ((seen >= 0) & (seen < 1)).all() and seen.any()  # may be meant as probabilities
        if seen.ndim == 1 and len(seen) and not chances:
            values, counts = np.unique(seen, return_counts=True)
            return _from_table(values, counts / len(seen), what)
    raise ModelError(
        f"{what} must be a distribution such as scipy.stats.poisson(5), a table of values and "
        "probabilities such as {0: 0.25, 1: 0.75}, or a list of observations, not all of them "
        "below 1."
    )


def rounded(continuous: ScipyDistribution, lowest: int | None = None) -> Distribution:
    """Round a continuous distribution to whole numbers.

    Args:
        continuous: a `scipy.stats` distribution, such as `gamma(4)` or `Normal(mu=0, sigma=8)`.
        lowest: anything lower counts as this; 0 for a normal demand. By default a value keeps its
            sign, as a shock must.

    Returns:
        A table with `values` and `probabilities`, to use as a demand or any other noise.

    Raises:
        ModelError: its parameters are invalid, or it spreads over more than 131,072 values.

    Examples:
        >>> import dpopt as dp
        >>> from scipy.stats import uniform
        >>> demand = dp.models.rounded(uniform(0, 2))
        >>> demand.values.tolist(), demand.probabilities.tolist()
        ([0, 1, 2], [0.25, 0.5, 0.25])
    """
    if not hasattr(continuous, "cdf"):
        raise ModelError(
            "rounded needs a scipy.stats distribution, such as gamma(4) or norm(9, 2)."
        )
    if not (lowest is None or isinstance(lowest, Integral)):
        raise ModelError(f"lowest must be a whole number, not {lowest!r:.60}.")
    law = laws.Rounded(continuous, -np.inf if lowest is None else lowest)
    try:
        ends = [float(law.method(*names)(TAIL)) for names in (("ppf", "icdf"), ("isf", "iccdf"))]
    except TypeError:
        raise ModelError("rounded needs one number for each parameter, as in gamma(4).") from None
    low, high = np.maximum([np.floor(ends[0]), np.ceil(ends[1])], law.lowest)
    if not high - low < MAX_OUTCOMES:
        raise ModelError(
            f"The distribution has invalid parameters, or spreads over more than {MAX_OUTCOMES:,} "
            "values. Check them, or count in larger units."
        )
    values = np.arange(int(low), int(high) + 1)
    return replace(_trimmed(values, law.pmf(values)), law=law)


def as_units(given: Distribution) -> Distribution:
    """As a count in a library model, whose costs are linear in the tail.

    A rounded bell curve of positive values is cut off at 0.
    """
    if isinstance(given.law, laws.Rounded) and given.values[0] < 0 < given.quantile(0.5):
        given = rounded(given.law.continuous, lowest=0)
    return replace(given, law=None, heavy=False)


def _read_series(given: pd.Series, what: str) -> Any:
    """Observations if it is by date, and else a table; whole numbers could be either."""
    if isinstance(given.index, pd.DatetimeIndex | pd.PeriodIndex):
        return given.to_numpy()
    counts = (labels.numbers(given, what) % 1 == 0).all() and given.name != "proportion"
    if not given.index.is_unique or (counts and (len(given) > 1 or given.index.tolist() == [0])):
        raise ModelError(
            f"{what} is a Series that may hold observations, counts or probabilities. Pass "
            "observations as series.tolist(), and the others as (series / series.sum()).to_dict()."
        )
    return dict(given.items())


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
    if values.dtype.kind == "f" and (values == values.round().clip(-1e15, 1e15)).all():
        values = values.astype(np.int64)
    order = np.argsort(values)
    order = order[chances[order] > 0]
    return Distribution(values[order], chances[order] / chances.sum())


def _from_scipy(given: Any, what: str) -> Distribution:
    if hasattr(listed := getattr(given, "dist", given), "xk"):
        return _from_table(listed.xk + (given.support()[0] - listed.xk[0]), listed.pk, what)
    values, (chances, *others), complete = laws.window(law := laws.lenient(given), what)
    if others:
        raise ModelError(f"{what} needs one number for each parameter, as in poisson(5).")
    mass = 1 - chances.sum()
    if not complete and (
        laws.cut_off(law, values)[0] or not np.isfinite(law.mean()) or mass > 1e-3
    ):
        raise laws.too_wide(what)
    if not complete and (tail := laws.heavy_tail(law, values, chances)):
        return replace(_with_lump(values, chances, *tail), law=law, heavy=True)
    return replace(_trimmed(values, chances), law=law)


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
