"""scipy's distributions, classic or newer, as finite tables. A law has a `pmf` and a `support`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.errors import ModelError

TAIL = 1e-15  # a tail this light is lumped; `tails` goes further where a cost needs it
FAINTEST = 1e-280  # a smaller probability is about to underflow
MAX_OUTCOMES = 2**17


class NoiseTable(NamedTuple):
    values: np.ndarray
    chances: Floats  # one row, or one for each entry of a distribution's array parameters
    cut: tuple[bool, bool] = (False, False)  # whether there are more values below, and above


class Rounded(NamedTuple):
    """The law of a continuous variable's nearest whole number."""

    continuous: Any
    lowest: float

    def method(self, classic: str, newer: str) -> Any:
        return getattr(self.continuous, classic if hasattr(self.continuous, classic) else newer)

    def support(self) -> Any:
        return np.maximum(np.round(self.continuous.support()), self.lowest)

    def pmf(self, values: np.ndarray) -> Floats:
        """By differences of whichever tail is smaller, so that both keep their digits."""
        edges = np.append(values - 0.5, values.ravel()[-1] + 0.5)
        edges[0] = -np.inf if edges[0] < self.lowest else edges[0]
        below, above = self.continuous.cdf(edges), self.method("sf", "ccdf")(edges)
        return np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)).reshape(values.shape)


def conditional_table(given: Any, what: str, doublings: int = 0) -> NoiseTable:
    """Of what a formula returned, whose parameters may be arrays."""
    if isinstance(given, Mapping):
        columns = np.broadcast_arrays(*(labels.numbers(p, what) for p in given.values()))
        return NoiseTable(np.array(list(given)), np.stack([c.ravel() for c in columns], axis=1))
    if not hasattr(given, "pmf") or is_continuous(given):
        raise ModelError(
            f"{what} must return a discrete scipy.stats distribution, or a dict of values and "
            "their probabilities."
        )
    values, chances, complete = window(law := lenient(given), what)
    if not complete:
        raise too_wide(what)
    inner = (chances.cumsum(axis=1) > TAIL) & (chances[:, ::-1].cumsum(axis=1)[:, ::-1] > TAIL)
    first, last = np.flatnonzero(inner.any(axis=0))[[0, -1]]
    values, chances = values[first : last + 1], chances[:, first : last + 1]
    if doublings:
        return longer(law, values, doublings)
    return NoiseTable(values, chances, cut_off(law, values))


def is_continuous(given: Any) -> bool:
    """scipy's newer classes give every distribution a `pmf`."""
    kinds = {kind.__name__ for kind in type(given).__mro__}
    return not kinds.isdisjoint({"ContinuousDistribution", "Mixture"})


def lenient(given: Any) -> Any:
    """scipy's `Binomial` gives NaN where its array of trials has a 0; `binom` does not."""
    if type(given).__name__ != "Binomial":
        return given
    from scipy.stats import binom

    return binom(**given._original_parameters)


def window(law: Any, what: str) -> tuple[np.ndarray, Floats, bool]:
    """Values around the median, their chances, and whether only light tails are left out."""
    try:
        (low, high), middle = _support(law), np.asarray(law.median(), float)
    except TypeError:
        raise ModelError(f"{what} needs one number for each parameter, as in poisson(5).") from None
    if not np.isfinite(middle).all() or np.isnan(low):
        raise ModelError(f"{what} has invalid parameters.")
    if np.ptp(middle) > MAX_OUTCOMES:
        raise too_wide(what)
    for reach in (2**power for power in range(5, MAX_OUTCOMES.bit_length() - 1)):
        values = np.arange(max(low, middle.min() - reach), min(high, middle.max() + reach) + 1)
        values = values.astype(np.int64) if (values == values.round()).all() else values
        chances = _chances(law, values)
        edge = (chances[:, [0, -1]] * cut_off(law, values)).max()
        if edge * reach < TAIL and np.abs(chances.sum(axis=1) - 1).max() < 1e-6:
            return values, chances, True
    return values, chances, False


def _support(law: Any) -> tuple[float, float]:
    low, high = law.support()
    return float(np.min(low)), float(np.max(high))


def cut_off(law: Any, values: np.ndarray) -> tuple[bool, bool]:
    low, high = _support(law)
    return bool(values[0] > low), bool(values[-1] < high)


def _chances(law: Any, values: np.ndarray) -> Floats:
    """A row for each entry of the law's parameters."""
    upright = values.reshape(-1, *[1] * np.ndim(law.support()[0]))
    return np.ascontiguousarray(law.pmf(upright).reshape(len(values), -1).T)


def longer(law: Any, values: np.ndarray, doublings: int) -> NoiseTable:
    """The table, taken 2, 4, 8, ... times as far into each tail that was cut off."""
    (low, high), more = _support(law), (2**doublings - 1) * (int(np.ptp(values)) + 1)
    below, above = int(min(more, values[0] - low)), int(min(more, high - values[-1]))
    values = values[0] + np.arange(-below, int(np.ptp(values)) + above + 1)
    with np.errstate(all="ignore"):
        chances = _chances(law, values)
    kept = chances.max(axis=0) > FAINTEST
    return NoiseTable(values[kept], chances[:, kept], cut_off(law, values[kept]))


def too_wide(what: str) -> ModelError:
    return ModelError(
        f"{what} has no finite mean, or spreads over more than {MAX_OUTCOMES // 2:,} values. "
        "Count in larger units, or give a table."
    )
