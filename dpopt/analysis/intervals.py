"""Whether runs give a confidence interval, in either simulator.

Student's t interval holds if the runs' totals are unbiased and their mean is close to normal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.moments import MAX_BIAS, RUNS_PER_SKEW, Known

MAX_RUNS = 10_000_000
UNLIKELY = 1e-4  # the chance that normal totals are doubted for their small spread
ROUNDING = 1e-9  # of a total, relative to its size


class Doubt(NamedTuple):
    """Why a quantity has no interval, and the factors by which runs should be more or longer."""

    reason: str
    more: float = 1.0
    longer: float = 1.0


def doubt(totals: Floats, known: Known, too_short: Callable[[float], str]) -> Doubt | None:
    """What speaks against a t interval, if anything. `too_short` words a need for longer runs."""
    count = len(totals)
    if np.isinf(known.mean) or not np.isfinite(totals).all():
        return Doubt("A run may add to it for ever. For a part of it, use dp.FiniteHorizon.")
    if count == 1:
        return Doubt("One run shows no spread. Leave out runs=.")
    mean, spread = totals.mean(), totals.std(ddof=1)
    resolution = known.resolution + ROUNDING * abs(mean)
    scale = max(known.variance**0.5, resolution)
    allowed = max(MAX_BIAS * max(spread, scale) / count**0.5, resolution)
    if known.stretch > 1 or known.bias > allowed:
        longer = known.stretch if known.stretch > 1 else 16 if known.bias > 1.5 * allowed else 4
        return Doubt(too_short(longer), longer=longer)
    if (alike := spread <= ROUNDING * abs(mean)) and abs(mean - known.mean) <= resolution:
        return None
    skew, safety = abs(known.third) / (scale**3 or np.inf), 2.5
    if not alike and spread > 2 * scale:
        # The known moments do not explain the spread: use the sample's skewness, less its noise.
        seen = abs(np.mean(((totals - mean) / spread) ** 3)) - 2 * (6 / count) ** 0.5
        skew, safety = max(abs(known.third) / spread**3, seen), 4
    if count < RUNS_PER_SKEW * skew**2 or (alike and skew):
        enough = round_up(max(safety * RUNS_PER_SKEW * skew**2, 4 * count * alike))
        advice = f"Try runs={enough:_}." if enough <= MAX_RUNS else "Use dp.evaluate."
        reason = f"Rare or lopsided outcomes matter too much for {count:,} runs. {advice}"
        return Doubt(reason, more=enough / count)
    # Rare gains and rare losses have no skewness together. The sign of them is too little spread.
    least = min(chdtri(count - 1, 1 - UNLIKELY) / (count - 1), 0.25) * known.variance
    if known.exact and scale > resolution and spread**2 < least:
        enough = round_up(count * (16 if spread < scale / 10 else 4))
        advice = f"Try runs={enough:_}, or more." if enough <= MAX_RUNS else "Use dp.evaluate."
        return Doubt(f"The runs have missed some rare outcome. {advice}", more=enough / count)
    if alike:
        return Doubt(
            "Every run gave the same total, which says nothing of rarer outcomes. If there are "
            "any, raise runs= until some are met; if nothing is random, the mean needs no interval."
        )
    return None


def round_up(count: float) -> int:
    """To two digits."""
    unit = 10 ** max(int(np.log10(count)) - 1, 0)
    return int(np.ceil(count / unit - ROUNDING)) * unit
