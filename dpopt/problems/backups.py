"""A series of Bellman backups, each as quick as the ones before it allow, and each exact.

A model of a few diagonals is stored by them, once the series has proved long enough to pay for it.

Where states have many long rows, actions that cannot be best are skipped (Hastings' test). If no
value has risen by more than b since the last backup, no Q-value has risen by more than γb. An
action whose Q-value is then still below that of the action chosen last time need not be computed.
"""

from functools import cached_property

import numpy as np

from dpopt.kernels.base import Dynamics, Floats, Ints, threaded
from dpopt.kernels.screening import maximise_screened
from dpopt.kernels.sweeps import extremes
from dpopt.problems import dynamics as dyn
from dpopt.problems.bands import BandedModel, banded
from dpopt.problems.dynamics import Sweep

WORTH_SCREENING = 40  # nonzeros per state; on fewer, the test costs as much as it saves
LONG_ROW = 6  # and likewise per pair
LONG_SERIES = 25  # backups; about as many repay storing a model by diagonals
BATCH = 1024  # pairs that are screened at a time


class Backups:
    def __init__(self, model: Dynamics, rounding: float) -> None:
        """`rounding` is the most that it can add to a backup, as a share of the largest value."""
        self.model, self.rounding = model, rounding
        unshared = model.rows == model.pairs >= 3 * model.states
        long = len(model.data) >= max(WORTH_SCREENING * model.states, LONG_ROW * model.pairs)
        self._screened = unshared and long
        self._ceiling, self._rise = np.empty(model.pairs * self._screened), 0.0
        self._last: Sweep | None = None
        self.length = 0  # so far; a caller who knows that more will come may add them

    def __call__(self, value: Floats, out: Floats, policy: Ints) -> Sweep:
        model, last = self.model, self._last
        if last is None and not value.any():
            policy[:] = dyn.best_pairs(model, model.reward)
            out[:] = dyn.of_policy(model.reward, policy)
            self._ceiling[:] = model.reward[: len(self._ceiling)]
        elif last is None or not last.largest < np.inf:
            dyn.back_up(model, value, out, policy)
            self._ceiling[:] = np.inf
        elif self._screened:
            self._screen(value, out, policy, last)
        elif self.length >= LONG_SERIES and self._banded:
            self._banded.back_up(value, out, policy)
        else:
            dyn.back_up(model, value, out, policy)
        self._last, self.length = dyn.sweep_of(value, out, policy), self.length + 1
        return self._last

    @cached_property
    def _banded(self) -> BandedModel | None:
        return banded(self.model)

    @cached_property
    def _batch(self) -> int:
        return max(int(np.diff(self.model.offsets).max()), BATCH)

    def _screen(self, value: Floats, out: Floats, policy: Ints, last: Sweep) -> None:
        model, policy[:] = self.model, last.policy
        least, most = (model.discount * move for move in extremes(value, last.value)[:2])
        size = last.largest + max(-least, most) + abs(self._rise)
        self._rise += most + 4 * self.rounding * size
        given = model, value, self._ceiling, self._rise, out, policy

        def part(first: int, end: int) -> None:
            maximise_screened(*given, np.empty((self._batch, 2), np.int32), first, end)

        threaded(part, model.offsets, 2 * model.pairs)
