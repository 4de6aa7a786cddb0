"""A series of Bellman backups that skips actions which cannot be best (Hastings' test).

If no value has risen by more than b since the last backup, no Q-value has risen by more than γb. An
action whose Q-value is then still below that of the action chosen last time need not be computed.
The result is that of a full backup.
"""

from functools import cached_property

import numpy as np

from dpopt.kernels.base import Dynamics, Floats, threaded
from dpopt.kernels.screening import maximise_screened
from dpopt.kernels.sweeps import extremes
from dpopt.problems import dynamics as dyn
from dpopt.problems.dynamics import Sweep

WORTH_SCREENING = 40  # nonzeros per state; on fewer, the test costs as much as it saves
BATCH = 1024  # pairs that are screened at a time


class Backups:
    def __init__(self, model: Dynamics, rounding: float) -> None:
        """`rounding` is the most that it can add to a backup, as a share of the largest value."""
        self.model, self.rounding = model, rounding
        unshared = model.rows == model.pairs >= 3 * model.states
        self._screened = unshared and len(model.data) >= WORTH_SCREENING * model.states
        self._last: Sweep | None = None
        self._ceiling, self._rise = np.empty(model.pairs * self._screened), 0.0

    def __call__(self, value: Floats) -> Sweep:
        model, last = self.model, self._last
        if last is None and not value.any():
            policy = dyn.best_pairs(model, model.reward)
            self._ceiling[:] = model.reward[: len(self._ceiling)]
            self._last = dyn.sweep_of(value, dyn.of_policy(model.reward, policy), policy)
        elif last is None:
            self._ceiling[:], self._last = np.inf, dyn.backup(model, value)
        elif self._screened and last.largest < np.inf:
            self._last = self._screen(value, last)
        else:
            return dyn.backup(model, value)
        return self._last

    @cached_property
    def _batch(self) -> int:
        return max(int(np.diff(self.model.offsets).max()), BATCH)

    def _screen(self, value: Floats, last: Sweep) -> Sweep:
        model, out, policy = self.model, np.empty(len(value)), last.policy.copy()
        least, most = (model.discount * move for move in extremes(value, last.value)[:2])
        self._rise += most + 4 * self.rounding * (
            last.largest + max(-least, most) + abs(self._rise)
        )
        given = model, value, self._ceiling, self._rise, out, policy

        def screen(first: int, last: int) -> None:
            maximise_screened(*given, np.empty((self._batch, 2), np.int32), first, last)

        threaded(screen, model.offsets, 2 * model.pairs)
        return dyn.sweep_of(value, out, policy)
