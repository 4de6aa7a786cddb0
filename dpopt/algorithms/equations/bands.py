"""Models in which most states move by the same few steps, as queues and grids do."""

from math import prod

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.kernels.backups import back_up_states
from dpopt.algorithms.kernels.bands import BLOCK, Bands, BandTable, fill_bands, maximise_bands
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, threaded

MANY_STATES = 1_000  # up to here call overhead outweighs the arithmetic, so rows will do
MOST_BANDS = 32
MOST_WEIGHTS = 50_000_000  # in a table, since it is a second copy of the model


def common_shifts(model: ModelArrays) -> Ints:
    """The few diagonals (next state - state) that hold most rows; empty if there are none."""
    if model.states <= MANY_STATES or not model.pairs or isinstance(model, ShiftedArrays):
        return np.empty(0, int)
    pairs, states = dyn.sample_pairs(model)
    rows = dyn.chosen_rows(model, pairs, np.float32)
    lengths = np.diff(rows.indptr)
    moves = rows.indices - states.repeat(lengths)
    shifts, which, counts = np.unique(moves, return_inverse=True, return_counts=True)
    common = counts >= 0.06 * len(pairs)
    covered = lengths @ np.logical_and.reduceat(common[which], rows.indptr[:-1])
    if 2 * covered < len(moves) or common.sum() > min(4 * covered / len(pairs), MOST_BANDS):
        return np.empty(0, int)
    return np.union1d(shifts[common], 0)


def aligned(precision: type, *shape: int) -> Floats:
    """Zeros that start on a cache line, so that vector instructions straddle none."""
    array: Floats = np.zeros(prod(shape) + 16, precision)
    return array[-array.ctypes.data % 64 // array.itemsize :][: prod(shape)].reshape(shape)


def empty_bands(shifts: Ints, states: int, precision: type, *copies: int) -> Bands:
    band_of = np.full(2 * states, -1, np.int8)
    band_of[shifts + states] = np.arange(len(shifts))
    weights = aligned(precision, *copies, -(-states // BLOCK), len(shifts), BLOCK)
    return Bands(shifts, weights, band_of, np.empty(states, bool))


class BandedModel:
    """A whole model by diagonals, and the few states that need their rows."""

    def __init__(self, model: ModelArrays, shifts: Ints) -> None:
        self.model, counts = model, np.diff(model.offsets)
        bands, odd = empty_bands(shifts, model.states, float, counts.max()), counts == 0
        reward = np.empty((len(bands.weights), model.states))
        for choice, weights in enumerate(bands.weights):
            pairs, able = model.offsets[:-1] + np.int32(choice), counts > choice
            reward[choice] = np.where(able, model.reward.take(pairs, mode="clip"), -np.inf)
            states = np.flatnonzero(able).astype(np.int32)
            given = model, pairs, states, 0.0, 1.0, bands._replace(weights=weights)
            threaded(fill_bands, len(states), 20 * len(states), *given)
            odd |= bands.exceptions & able
        used = np.asarray(bands.weights.any(axis=-1))
        self.table = BandTable(shifts, bands.weights, used, reward, model.offsets, model.discount)
        self.exceptions = np.flatnonzero(odd).astype(np.int32)

    def back_up(self, value: Floats, out: Floats, policy: Ints) -> None:
        def part(first: int, last: int) -> None:
            maximise_bands(self.table, value, out, policy, aligned(float, BLOCK), first, last)

        threaded(part, self.table.weights.shape[1], self.table.weights.size // 3)
        back_up_states(self.model, self.exceptions, False, value, out, policy)


def banded(model: ModelArrays) -> BandedModel | None:
    """None unless backups by diagonals would be quicker than by rows."""
    shifts = common_shifts(model)
    weights = len(shifts) * model.states * int(np.diff(model.offsets).max())
    if not 0 < weights <= min(2.5 * model.entries, MOST_WEIGHTS):
        return None
    found = BandedModel(model, shifts)
    return found if 10 * len(found.exceptions) < model.states else None
