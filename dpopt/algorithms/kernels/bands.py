"""Transition matrices stored by diagonals, so that products use vector instructions."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import (
    Floats,
    Ints,
    Mask,
    ModelArrays,
    inlined,
    kernel,
    unsigned,
    wide,
)
from dpopt.algorithms.kernels.intrinsics import larger

BLOCK = 512  # states that are computed together, so that their sums stay in the nearest cache


class Bands(NamedTuple):
    """One pair's row for each state; valid except in the rows of `exceptions`."""

    shifts: Ints  # of each band: its column less its row
    weights: Floats  # by block, band, and state within the block
    band_of: Ints  # by shift + the number of states; -1 for a shift with no band
    exceptions: Mask


@kernel
def fill_bands(
    model: ModelArrays,
    policy: Ints,
    stale: Ints,
    keep: float,
    carry: float,
    bands: Bands,
    first: int,
    last: int,
) -> None:
    """Write the rows of keep·I + carry·P for `stale[first:last]`. A state with no pair stays."""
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


@inlined
def _add_band(weights: Floats, start: int, shift: int, x: Floats, sums: Floats) -> None:
    """Add one band's terms to the sums of the block that begins at state `start`."""
    low, high = max(0, -shift - start), min(len(sums), len(x) - shift - start)
    for place in range(wide(low), wide(max(low, high))):
        sums[place] += weights[place] * x[place + wide(start + shift)]


@kernel
def advance_bands(
    shifts: Ints, weights: Floats, gap: Floats, x: Floats, out: Floats, first: int, last: int
) -> None:
    """out = gap + the matrix times x, in blocks `first:last`."""
    for block in range(first, last):
        start = block * BLOCK
        sums = out[start : start + BLOCK]
        for place in range(len(sums)):
            sums[place] = gap[wide(start + place)]
        for band, shift in enumerate(shifts):
            _add_band(weights[block, band], start, shift, x, sums)


class BandTable(NamedTuple):
    """A model by diagonals. Choice c is each state's pair number c, counted from its first."""

    shifts: Ints
    weights: Floats  # by choice, block, band, and state within the block
    used: Mask  # by choice, block and band: whether any weight is not 0
    reward: Floats  # by choice and state; -inf where the state has fewer pairs
    offsets: Ints
    discount: float


@kernel
def maximise_bands(
    table: BandTable,
    value: Floats,
    out: Floats,
    policy: Ints,
    scratch: Floats,
    first: int,
    last: int,
) -> None:
    """Back up blocks `first:last`. `scratch` has room for one."""
    shifts, weights, used, reward, offsets, discount = table
    for block in range(first, last):
        start = block * BLOCK
        best, chosen = out[start : start + BLOCK], policy[start : start + BLOCK]
        sums = scratch[: len(best)]
        for place in range(len(sums)):
            best[place], chosen[place], sums[place] = -np.inf, -1, 0.0
        for choice in range(len(weights)):
            for band, shift in enumerate(shifts):
                if used[choice, block, band]:
                    _add_band(weights[choice, block, band], start, shift, value, sums)
            paid, pairs = reward[choice][start:], offsets[start:]
            for place in range(len(sums)):
                worth, sums[place] = paid[place] + discount * sums[place], 0.0
                mark = (worth > best[place]) * (pairs[place] + choice + 1) - 1
                chosen[place] = max(chosen[place], np.int32(mark))
                best[place] = larger(best[place], worth)
