"""Evaluation sweeps: the steps v <- r + γPv of one greedy policy, after its backup.

The sweeps work on the correction to the value, x <- δ + γPx with δ = Tv - v. It needs few digits,
since the next backup measures whatever is still wrong, so a large discounted model's is kept in
single precision. P is stored by diagonals where a few of them hold most of it.
"""

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.equations.bands import MANY_STATES, aligned, common_shifts, empty_bands
from dpopt.algorithms.kernels.backups import extremes
from dpopt.algorithms.kernels.bands import advance_bands, fill_bands
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, threaded
from dpopt.algorithms.kernels.chains import fill_chain
from dpopt.algorithms.kernels.corrections import add_gain, advance_rows, scale_gap

LEAST_DECAY = 1e-6  # with a smaller 1 - γ, single precision's errors decay too slowly


class Sweeper:
    """Call `start` with a backup, `sweep` any number of times, and `added_to` for the result."""

    def __init__(self, model: ModelArrays, damping: float) -> None:
        self.model, states, shifts = model, model.states, common_shifts(model)
        single = states > MANY_STATES and model.one_minus_discount >= LEAST_DECAY
        single = single and not isinstance(model, ShiftedArrays)
        self._chain: ModelArrays | None = None  # of a model with shifts, whose rows are not copied
        self._precision = precision = np.float32 if single else np.float64
        self._keep, self._carry = damping, (1 - damping) * model.discount
        self._policy = np.full(states, -2, np.int32)
        self.bands = empty_bands(shifts, states, precision) if len(shifts) else None
        self._misfits = self.bands.exceptions if self.bands else np.zeros(states, bool)
        self._parts: list[tuple[ModelArrays, Ints]] = []  # rows and their states; the last prevails
        self._gap, self._x, self._spare = (aligned(precision, states) for _ in range(3))
        self._scale = self._level = self._drift = 0.0

    def start(self, backup: Backup) -> float:
        """Take up this backup's policy. Returns the share of states whose action has changed."""
        stale = np.flatnonzero(backup.policy != self._policy).astype(np.int32)
        self._policy = backup.policy
        self._follow(stale)
        # The constant part of δ is summed apart, in double precision, to leave digits for the rest.
        level = min(max(backup.low, 0.0), backup.high)
        self._scale = max(backup.high - level, level - backup.low, 1e-300)
        self._level = self._drift = (1 - self._keep) * level
        factor = (1 - self._keep) / self._scale
        scale_gap(backup.backed_up, backup.value, level, factor, self._gap)
        self._x[:] = self._gap
        return len(stale) / self.model.states

    def _follow(self, stale: Ints) -> None:
        """Rewrite the rows that have changed. Those that do not fit are stored apart."""
        model, policy, misfits, parts = self.model, self._policy, self._misfits, self._parts
        del parts[0 if self.bands else 1 :]
        if isinstance(model, ShiftedArrays):
            self._chain = model.only(policy) if len(stale) else self._chain
        elif self.bands:
            given = model, policy, stale, self._keep, self._carry, self.bands
            threaded(fill_bands, len(stale), 20 * len(stale), *given)
        elif parts and len(stale) + 10 * np.count_nonzero(misfits) < model.states / 4:
            rows = parts[0][0]
            work = 4 * len(rows.data) * len(stale) // model.states
            threaded(fill_chain, len(stale), work, model, policy, stale, rows, misfits)
        else:
            parts.clear()  # frees their memory first
            rows, misfits[:] = dyn.chosen_rows(model, policy, self._precision), False
            parts.append((rows, rows.row_of_pair))
        if len(states := np.flatnonzero(misfits).astype(np.int32)):
            parts.append((dyn.chosen_rows(model, policy[states], self._precision), states))

    def sweep(self, times: int = 1) -> float:
        """Do this many evaluation sweeps. Returns the span of the last one's change."""
        factors = self._precision(self._keep), self._precision(self._carry)
        for _ in range(times):
            check_time()
            vectors = self._gap, self._x, self._spare
            if self._chain is not None:
                self._advance(self._chain)
            if self.bands:
                shifts, weights, _, _ = self.bands
                threaded(advance_bands, len(weights), weights.size // 6, shifts, weights, *vectors)
            for rows, states in self._parts:
                given = rows, states, *factors, *vectors
                threaded(advance_rows, rows.indptr, len(rows.data), *given)
            self._x, self._spare = self._spare, self._x
            self._drift = self._level + (self._keep + self._carry) * self._drift
        low, high, _ = extremes(self._x, self._spare)
        return self._scale * (high - low)

    def _advance(self, chain: ModelArrays) -> None:
        """One sweep, as the backup of a model that has no choice and pays the gap."""
        gap = self._gap if chain.pairs == chain.states else self._gap[self._policy >= 0]
        paid = chain._replace(reward=gap, discount=self._carry)
        dyn.back_up(paid, self._x, self._spare, np.empty(chain.states, np.int32))
        if self._keep:
            self._spare += self._keep * self._x

    def added_to(self, value: Floats) -> Floats:
        """The backed-up value, plus what the sweeps since `start` have gained."""
        out, drift = np.empty(len(value)), self._drift - self._level
        add_gain(value, self._x, self._gap, self._scale, drift, out)
        return out
