"""Evaluation sweeps by rows, x <- gap + keep·x + carry·Px, and the scaling of x."""

import numpy as np

from dpopt.algorithms.kernels.backups import expectation
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, kernel, unsigned


@kernel
def advance_rows(
    rows: ModelArrays,
    owner: Ints,
    keep: float,
    carry: float,
    gap: Floats,
    x: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """Row i is that of state `owner[i]`."""
    indptr, indices, data = rows.indptr, rows.indices, rows.data
    for row in range(unsigned(first), unsigned(last)):
        state, ahead = unsigned(owner[row]), expectation(indptr, indices, data, row, x)
        out[state] = gap[state] + keep * x[state] + carry * ahead


@kernel
def scale_gap(new: Floats, old: Floats, level: float, factor: float, gap: Floats) -> None:
    """gap = (new - old - level)·factor, in the precision of `gap`."""
    for state in range(len(gap)):
        gap[state] = (new[state] - old[state] - level) * factor


@kernel
def add_gain(base: Floats, x: Floats, gap: Floats, scale: float, drift: float, out: Floats) -> None:
    """Undo that scaling, and add the result to `base`."""
    for state in range(len(out)):
        out[state] = base[state] + (scale * (np.float64(x[state]) - gap[state]) + drift)
