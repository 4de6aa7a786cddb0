"""A series of backups. Each equals a plain one, to rounding, but may reuse earlier work.

A model of a few diagonals is stored by them, once the series has proved long enough to pay for it.

Where states have many long rows, actions that cannot be best are skipped (Hastings' test). If no
value has risen by more than b since a row's expectation was computed, neither has that. An action
that is then still below the one chosen last time need not be computed.
"""

from functools import cached_property

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.equations.bands import BandedModel, banded
from dpopt.algorithms.kernels.backups import extremes
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, threaded
from dpopt.algorithms.kernels.screening import maximise_screened

LONG_SERIES = 25  # backups; about as many repay storing a model by diagonals
SCATTERED = 3  # how many times more a row costs when it is picked out than when read in turn
LONG_ROW = 5  # nonzeros; on shorter rows, the test costs as much as it saves
BATCH = 1024  # pairs that are screened at a time


class BellmanOperator:
    """Call it to back up `value` into `out`, with the greedy pairs in `policy`."""

    def __init__(self, model: ModelArrays, rounding: float) -> None:
        """`rounding` is the most that it can add to a backup, as a share of the largest value."""
        self.model, self.rounding = model, rounding
        self.length = 0  # backups so far, or in all if the caller knows that
        screens = model.entries >= LONG_ROW * model.rows and model.rows > SCATTERED * model.states
        self._shifted = isinstance(model, ShiftedArrays)  # whose rows are quickest side by side
        # No row's expectation is above its ceiling plus the rise.
        self._ceiling, self._rise = np.zeros(model.rows * screens), 0.0
        self._last: Backup | None = None

    def __call__(self, value: Floats, out: Floats, policy: Ints) -> Backup:
        model, last = self.model, self._last
        if last is None and not value.any():
            policy[:] = dyn.best_pairs(model, model.reward)
            out[:] = dyn.of_policy(model.reward, policy)
            out[(policy < 0) & ~dyn.terminals(model)] = -np.inf  # every action is closed
        elif last is None or not self._shortcut(value, out, policy, last):
            dyn.back_up(model, value, out, policy, self._ceiling)
            self._rise = 0.0
        self._last, self.length = dyn.backup_of(value, out, policy), self.length + 1
        return self._last

    def _shortcut(self, value: Floats, out: Floats, policy: Ints, last: Backup) -> bool:
        """Back up in a quicker way, if there is one."""
        if self._shifted or not np.isfinite(last.largest):
            return False
        if len(self._ceiling):
            return self._screen(value, out, policy, last)
        if self.length < LONG_SERIES or self._banded is None:
            return False
        self._banded.back_up(value, out, policy)
        return True

    @cached_property
    def _banded(self) -> BandedModel | None:
        return banded(self.model)

    @cached_property
    def _batch(self) -> int:
        return max(int(np.diff(self.model.offsets).max()), BATCH)

    @cached_property
    def _sample(self) -> tuple[Ints, Ints, Floats]:
        """The states, rows and rewards of some pairs."""
        pairs, states = dyn.sample_pairs(self.model)
        return states, self.model.row_of_pair[pairs], self.model.reward[pairs]

    def _screen(self, value: Floats, out: Floats, policy: Ints, last: Backup) -> bool:
        """Back up, unless a sample shows that too few actions would be skipped."""
        model, (states, rows, rewards) = self.model, self._sample
        least, most, _ = extremes(value, last.value)
        slack = 2 * self.rounding * (last.largest + max(-least, most) + abs(self._rise))
        self._rise += most + slack
        lead = self._ceiling[rows] + self._rise - (value[states] - last.value[states])
        live = np.count_nonzero(rewards + model.discount * lead >= last.backed_up[states])
        if SCATTERED * model.pairs * live > model.rows * len(rows):
            return False
        given = model, value, self._ceiling, self._rise, slack, out, policy
        policy[:] = last.policy

        def part(first: int, end: int) -> None:
            maximise_screened(*given, np.empty(2 * self._batch, np.int32), first, end)

        threaded(part, model.offsets, 2 * model.pairs + 10 * model.states)
        return True
