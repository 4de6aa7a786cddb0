"""Applying a greedy policy again and again, after its backup.

The sweeps work on the correction to the value, x <- δ + γPx with δ = Tv - v. It needs few digits,
since the next backup measures whatever is still wrong, so a large model's is kept in single
precision. P is stored by diagonals where a few of them hold most of it.
"""

import numpy as np

from dpopt.kernels import chains, corrections
from dpopt.kernels.bands import advance_bands, fill_bands
from dpopt.kernels.base import Dynamics, Floats, Ints, threaded
from dpopt.kernels.sweeps import extremes
from dpopt.problems import dynamics as dyn
from dpopt.problems.bands import MANY_STATES, aligned, common_shifts, empty_bands
from dpopt.problems.dynamics import Sweep


class Sweeper:
    def __init__(self, model: Dynamics, damping: float) -> None:
        self.model, many = model, model.states > MANY_STATES
        self._precision = precision = np.float32 if many else np.float64
        shifts = common_shifts(model)
        self.banded = len(shifts) > 0
        self._bands = empty_bands(shifts, model.states * self.banded, precision)
        self._keep, self._carry = damping, (1 - damping) * model.discount
        self._policy = np.full(model.states, -2, np.int32)
        self._owner = np.arange(model.states, dtype=np.int32)
        self._rows: Dynamics | None = None
        self._gap, self._x, self._spare = (aligned(precision, model.states) for _ in range(3))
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
            threaded(fill_bands, len(stale), 20 * len(stale), *given)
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
                threaded(advance_bands, blocks, work, shifts, weights, *vectors)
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
