"""Sweeps of one policy by rows, x <- gap + keep·x + carry·Px, and their way in and out."""

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, kernel, unsigned
from dpopt.algorithms.kernels.sweeps import expectation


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
    for state in range(len(gap)):
        gap[state] = (new[state] - old[state] - level) * factor


@kernel
def add_gain(base: Floats, x: Floats, gap: Floats, scale: float, drift: float, out: Floats) -> None:
    for state in range(len(out)):
        out[state] = base[state] + (scale * (np.float64(x[state]) - gap[state]) + drift)
