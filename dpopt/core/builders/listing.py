"""Outcomes that were given one by one, as a table's rows are."""

from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.outcomes import in_matrix_order, pair_means
from dpopt.core.outcomes import Draw, Outcomes, Table

DURATION = ("duration",)  # a key that no metric's name can equal


class Listing:
    """An entry for each outcome, in any order. It keeps the amounts that vary within a pair."""

    def __init__(
        self, pair: Ints, next_state: Ints, chance: Floats, pairs: int, borrowed: bool = False
    ) -> None:
        """If the amounts will be `borrowed`, those that are kept are copied."""
        self.borrowed = borrowed
        self.pair, self.next_state = _as_read(pair, np.int32), _as_read(next_state, np.int32)
        self.chance, self.pairs = _as_read(chance, float), pairs
        self.varying: dict[Any, Floats] = {}

    def mean(self, key: Any, values: Floats) -> Floats:
        """Each pair's expectation of these values, which are under `OWN`, `DURATION` or a name.

        A negative duration stands for its whole pair, so that it is reported and not averaged.
        """
        means, sums = np.zeros(self.pairs), np.zeros((self.pairs, 3))
        if pair_means(self.pair, self.chance, _as_read(values, float), means, sums):
            self.varying[key] = np.asarray(values, float)
        if key is DURATION:
            negative = (values < 0) & (self.chance > 0)
            means[self.pair[negative]] = values[negative]
        return means

    def outcomes(self, own_draw: bool = False) -> Outcomes:
        """Unless `own_draw`, entries that are just those of the model's matrix are left to it."""
        if not self.varying:
            return Outcomes()
        pair, order = self.pair, None
        if own_draw or not in_matrix_order(pair, self.next_state, self.chance):
            width = np.int64(self.next_state.max() + 1)
            order = np.argsort(pair * width + self.next_state, kind="stable").astype(np.int32)
            pair, reached = (_as_read(each[order], np.int32) for each in (pair, self.next_state))
            own_draw |= not in_matrix_order(pair, reached, self.chance)
        starts = pair.searchsorted(np.arange(self.pairs + 1, dtype=np.int32)).astype(np.int32)
        first = starts[:-1]

        def table(values: np.ndarray) -> tuple[Table]:
            values = np.array(values, copy=self.borrowed) if order is None else values[order]
            values[~np.isfinite(values)] = 0  # on an outcome or a pair that is ruled out
            return (Table(first, values, (1,)),)

        paid = {key: table(values) for key, values in self.varying.items()}
        duration = paid.pop(DURATION, ())
        if not own_draw:
            return Outcomes(paid=dict(paid), duration=duration)
        with np.errstate(invalid="ignore", divide="ignore"):  # `assemble` reports a bad row
            chances = self.chance / np.bincount(self.pair, self.chance, self.pairs)[self.pair]
        draw = Draw(first, np.diff(starts), table(chances)[0].values)
        return Outcomes((draw,), table(self.next_state), dict(paid), duration)


def _as_read(array: np.ndarray, dtype: type) -> np.ndarray:
    """A read-only view, so that the kernels are compiled for one kind of array."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
