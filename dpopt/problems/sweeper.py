"""Applying a greedy policy again and again, after its backup.

The sweeps work on the correction to the value, x <- δ + γPx with δ = Tv - v. It needs few digits,
since the next backup measures whatever is still wrong, so a large model's is kept in single
precision. Where most states move by the same few steps, as in queues and grids, P is stored by
diagonals, which vector instructions sweep several times faster.
"""

from math import prod

import numpy as np

from dpopt.kernels import chains, corrections
from dpopt.kernels.base import Dynamics, Floats, Ints, threaded
from dpopt.kernels.corrections import BLOCK, Bands
from dpopt.kernels.sweeps import extremes
from dpopt.problems import dynamics as dyn
from dpopt.problems.dynamics import Sweep

MANY_STATES = 1_000  # up to here the arithmetic is no cost, and is done plainly
SAMPLE = 100  # pairs that are looked at for common steps
MOST_BANDS = 32


class Sweeper:
    def __init__(self, model: Dynamics, damping: float) -> None:
        self.model, many = model, model.states > MANY_STATES
        self._precision = precision = np.float32 if many else np.float64
        shifts = _common_shifts(model) if many else np.empty(0, int)
        self.banded = len(shifts) > 0
        self._bands = _empty_bands(shifts, model.states * self.banded)
        self._keep, self._carry = damping, (1 - damping) * model.discount
        self._policy = np.full(model.states, -2, np.int32)
        self._owner = np.arange(model.states, dtype=np.int32)
        self._rows: Dynamics | None = None
        self._gap, self._x, self._spare = (_aligned(model.states, precision) for _ in range(3))
        self._scale = self._level = self._drift = 0.0

    def start(self, sweep: Sweep) -> float:
        """Take up this backup's policy. Returns the share of states whose action has changed."""
        stale = np.flatnonzero(sweep.policy != self._policy).astype(np.int32)
        self._policy = sweep.policy
        self._follow(stale)
        # What all states gain alike is carried apart, or it would take up the digits.
        level = min(max(sweep.low, 0.0), sweep.high)
        self._scale = max(sweep.high - level, level - sweep.low, 1e-300)
        self._level = self._drift = (1 - self._keep) * level
        factor = (1 - self._keep) / self._scale
        corrections.scale_gap(sweep.backed_up, sweep.value, level, factor, self._gap)
        self._x[:] = self._gap
        return len(stale) / self.model.states

    def _follow(self, stale: Ints) -> None:
        model, policy, rows = self.model, self._policy, self._rows
        if self.banded:
            given = model, policy, stale, self._keep, self._carry, self._bands
            threaded(corrections.fill_bands, len(stale), 20 * len(stale), *given)
            self._owner = np.flatnonzero(self._bands.exceptions).astype(np.int32)
            policy = policy[self._owner]
        elif rows is not None and 2 * len(stale) < model.states:
            work = 4 * len(rows.data) * len(stale) // model.states
            if all(threaded(chains.fill_chain, len(stale), work, model, policy, stale, rows)):
                return
        self._rows = rows = None  # frees their memory first
        self._rows = dyn.chosen_rows(model, policy, self._precision)

    def sweep(self, times: int = 1) -> float:
        """Returns the span of the last sweep's change."""
        assert self._rows is not None
        (shifts, weights, _, _), owner = self._bands, self._owner
        rows = self._rows, owner, self._precision(self._keep), self._precision(self._carry)
        for _ in range(times):
            vectors = self._gap, self._x, self._spare
            if self.banded:
                blocks, work = len(weights), weights.size // 6
                threaded(corrections.advance_bands, blocks, work, shifts, weights, *vectors)
            if len(owner):
                threaded(
                    corrections.advance_rows,
                    self._rows.indptr,
                    len(self._rows.data),
                    *rows,
                    *vectors,
                )
            self._x, self._spare = self._spare, self._x
            self._drift = self._level + (self._keep + self._carry) * self._drift
        low, high, _ = extremes(self._x, self._spare)
        return self._scale * (high - low)

    def added_to(self, value: Floats) -> Floats:
        """The backed-up value, plus what the sweeps since `start` have gained."""
        out, drift = np.empty(len(value)), self._drift - self._level
        corrections.add_gain(value, self._x, self._gap, self._scale, drift, out)
        return out


def _common_shifts(model: Dynamics) -> Ints:
    """Differences between next state and state that make up most rows; none if no few do."""
    pairs = (np.arange(SAMPLE) * 0.6180339887 % 1 * model.pairs).astype(np.int32)
    rows = dyn.chosen_rows(model, pairs, np.float32)
    lengths = np.diff(rows.indptr)
    moves = rows.indices - (model.offsets.searchsorted(pairs, "right") - 1).repeat(lengths)
    shifts, which, counts = np.unique(moves, return_inverse=True, return_counts=True)
    common = counts >= 0.06 * SAMPLE
    covered = lengths @ np.logical_and.reduceat(common[which], rows.indptr[:-1])
    if 2 * covered < len(moves) or common.sum() > min(4 * covered / SAMPLE, MOST_BANDS):
        return np.empty(0, int)
    return np.union1d(shifts[common], 0)


def _empty_bands(shifts: Ints, states: int) -> Bands:
    band_of = np.full(2 * states, -1, np.int8)
    band_of[shifts + states] = np.arange(len(shifts))
    shape = -(-states // BLOCK), len(shifts), BLOCK
    weights = _aligned(prod(shape), np.float32).reshape(shape)
    return Bands(shifts, weights, band_of, np.empty(states, bool))


def _aligned(size: int, precision: type) -> Floats:
    """An array that starts on a cache line, so that vector instructions straddle none."""
    array: Floats = np.empty(size + 16, precision)
    return array[-array.ctypes.data % 64 // array.itemsize :][:size]
