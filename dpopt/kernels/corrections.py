"""Sweeps of one policy, x <- gap + keep·x + carry·Px, by diagonals or by rows."""

from typing import NamedTuple

import numpy as np

from dpopt.kernels.base import Dynamics, Floats, Ints, Mask, kernel, summing, unsigned, wide
from dpopt.kernels.sweeps import expectation

BLOCK = 512  # states that are swept together, so that their sums stay in the nearest cache


class Bands(NamedTuple):
    """The matrix keep·I + carry·P by diagonals, right except in the rows of `exceptions`."""

    shifts: Ints  # of each band: its column less its row
    weights: Floats  # by block, band, and state within the block
    band_of: Ints  # by shift + the number of states; -1 for a shift with no band
    exceptions: Mask


@kernel
def fill_bands(
    model: Dynamics,
    policy: Ints,
    stale: Ints,
    keep: float,
    carry: float,
    bands: Bands,
    first: int,
    last: int,
) -> None:
    _, row_of_pair, indptr, indices, data, _, _, _ = model
    shifts, weights, band_of, exceptions = bands
    staying = unsigned(band_of[len(policy)])
    for at in range(unsigned(first), unsigned(last)):
        state = unsigned(stale[at])
        block, place, fits = state // unsigned(BLOCK), state % unsigned(BLOCK), True
        for band in range(len(shifts)):
            weights[block, band, place] = 0.0
        if policy[state] < 0:
            weights[block, staying, place] = carry
        else:
            row = unsigned(row_of_pair[unsigned(policy[state])])
            k, end = unsigned(indptr[row]), unsigned(indptr[unsigned(row + 1)])
            while k < end:
                line = band_of[wide(indices[k] - stale[at] + len(policy))]
                if line < 0:
                    fits = False
                    break
                weights[block, unsigned(line), place] = carry * data[k]
                k = unsigned(k + 1)
        weights[block, staying, place] += keep
        exceptions[state] = not fits


@summing
def advance_bands(
    shifts: Ints, weights: Floats, gap: Floats, x: Floats, out: Floats, first: int, last: int
) -> None:
    for block in range(first, last):
        start, stop = block * BLOCK, min(block * BLOCK + BLOCK, len(x))
        for state in range(wide(start), wide(stop)):
            out[state] = gap[state]
        for band, shift in enumerate(shifts):
            low, high = max(start, -shift), min(stop, len(x) - shift)
            for state in range(wide(low), wide(max(low, high))):
                out[state] += weights[block, band, state - wide(start)] * x[state + wide(shift)]


@kernel
def advance_rows(
    rows: Dynamics,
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
