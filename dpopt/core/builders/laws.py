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
PROBES = np.array([0, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8])  # distances past a table, in its own widths


class NoiseTable(NamedTuple):
    values: np.ndarray
    chances: Floats  # one row, or one for each entry of a distribution's array parameters
    beyond: "NoiseTable | None" = None  # a few values that were cut off, to stand for the rest
    lumped: bool = False  # whether the upper tail is in the table, at its own mean

    def for_rows(self, rows: np.ndarray) -> "NoiseTable":
        """With these rows of its chances, in the shape of `rows`; unless it has only one."""
        if len(self.chances) == 1:
            return self
        beyond = self.beyond and self.beyond.for_rows(rows)
        return self._replace(chances=self.chances[rows], beyond=beyond)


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
        edges = np.array([np.where(values <= self.lowest, -np.inf, values - 0.5), values + 0.5])
        below, above = self.continuous.cdf(edges), self.method("sf", "ccdf")(edges)
        return np.where(below[1] < 0.5, below[1] - below[0], above[0] - above[1])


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
    return NoiseTable(values, chances, beyond(law, values))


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
        rounding = 1e-9 + 2e-14 * np.abs(values).max()  # of a pmf that goes through log-gamma
        if edge * reach < TAIL and np.abs(chances.sum(axis=1) - 1).max() < rounding:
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
    return NoiseTable(values[kept], chances[:, kept], beyond(law, values[kept]))


def beyond(law: Any, values: np.ndarray) -> NoiseTable | None:
    """Values ever further out in each tail, each weighted by the gap to the next."""
    low, high = _support(law)
    steps = np.unique(np.ceil(PROBES * (np.ptp(values) + 1)).clip(1).astype(np.int64))
    far = np.concatenate([values[0] - steps[-2::-1], values[-1] + steps[:-1]])
    possible, gaps = (low <= far) & (far <= high), np.append(np.diff(steps)[::-1], np.diff(steps))
    if not possible.any():
        return None
    with np.errstate(all="ignore"):
        return NoiseTable(far[possible], _chances(law, far[possible]) * gaps[possible])


def heavy_tail(law: Any, values: np.ndarray, chances: Floats) -> tuple[float, float] | None:
    """The mass and the mean of what lies above these values; None if it is too light to tell.

    Both follow by subtraction. That leaves a small mass few digits, so it is integrated too.
    """
    from scipy.integrate import simpson

    mass, first = 1 - chances.sum(), values[-1] + 1
    if not (excess := law.mean() - values @ chances) > 100 * TAIL * (np.abs(values) @ chances):
        return None
    nodes = first + np.unique(np.round(max(first, 1) * np.expm1(np.arange(0, 20, 0.004))))
    density = law.pmf(nodes)
    integral = simpson(density, x=nodes) + density[0] / 2
    mass = integral if abs(integral - mass) < 10 * TAIL else mass
    return (mass, max(excess / mass, first)) if mass > 0 else None


def too_wide(what: str) -> ModelError:
    return ModelError(
        f"{what} has no finite mean, or spreads over more than {MAX_OUTCOMES // 2:,} values. "
        "Count in larger units, or give a table."
    )
