"""A series of Bellman backups that skips actions which cannot be best (Hastings' test).

If the value has moved by between a and b since the last backup, each Q-value has moved by between
γa and γb. An action whose Q-value is then still below the least that its state can be worth need
not be computed. The result is that of a full backup.
"""

from collections.abc import Callable

import numpy as np

from dpopt.kernels.base import Dynamics, Floats
from dpopt.kernels.sweeps import Screen
from dpopt.problems import dynamics as dyn
from dpopt.problems.dynamics import Sweep

WORTH_SCREENING = 40  # nonzeros per state; on fewer, the test costs as much as it saves


class Backups:
    def __init__(self, model: Dynamics, rounding: Callable[[float], float]) -> None:
        self.model, self.rounding = model, rounding
        unshared = model.rows == model.pairs >= 3 * model.states
        self._screened = unshared and len(model.data) >= WORTH_SCREENING * model.states
        self._last: Sweep | None = None
        self._ceiling, self._rise = np.full(model.pairs * self._screened, np.inf), 0.0

    def __call__(self, value: Floats) -> Sweep:
        model, last = self.model, self._last
        if not self._screened or (last is not None and last.largest == np.inf):
            return dyn.backup(model, value)
        if last is None and not value.any():
            self._ceiling[:] = model.reward
            self._last = dyn.backup(model, value, expected=np.zeros(model.rows))
            return self._last
        floor = np.full(model.states, -np.inf)
        if last is not None:
            move = model.discount * (value - last.value)
            least, most = move.min(), move.max()
            size = last.largest + max(-least, most) + abs(self._rise)
            self._rise += most + 2 * self.rounding(size)
            floor = last.backed_up + (least - 2 * self.rounding(size))
        self._last = dyn.backup(model, value, Screen(self._ceiling, floor, self._rise))
        return self._last
