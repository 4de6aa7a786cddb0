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
        self.pair, self.next_state = (
            np.require(a, np.int32, ["C", "W"]) for a in (pair, next_state)
        )
        self.chance, self.pairs = np.require(chance, float, ["C", "W"]), pairs
        self.varying: dict[Any, Floats] = {}

    def mean(self, key: Any, values: Floats) -> Floats:
        """Each pair's expectation of these values, which are under `OWN`, `DURATION` or a name.

        A negative duration stands for its whole pair, so that it is reported and not averaged.
        """
        values, (means, *scratch) = np.require(values, float, ["C", "W"]), np.zeros((3, self.pairs))
        if pair_means(self.pair, self.chance, values, means, *scratch):
            self.varying[key] = values
        if key is DURATION:
            negative = (values < 0) & (self.chance > 0)
            means[self.pair[negative]] = values[negative]
        return means

    def outcomes(self, own_draw: bool = False) -> Outcomes:
        """Unless `own_draw`, entries that are just those of the model's matrix are left to it."""
        if not self.varying:
            return Outcomes()
        order = None
        if own_draw or not in_matrix_order(self.pair, self.next_state, self.chance):
            key = self.pair * np.int64(self.next_state.max() + 1) + self.next_state
            order = np.argsort(key, kind="stable")
            own_draw |= not in_matrix_order(self.pair[order], self.next_state[order], self.chance)
        starts = np.searchsorted(
            self.pair if order is None else self.pair[order],
            np.arange(self.pairs + 1, dtype=np.int32),
        )
        first = starts[:-1].astype(np.int32)

        def table(values: np.ndarray) -> tuple[Table]:
            values = (
                values[order] if order is not None else values.copy() if self.borrowed else values
            )
            values[~np.isfinite(values)] = 0  # on an outcome or a pair that is ruled out
            return (Table(first, values, (1,)),)

        paid = {key: table(values) for key, values in self.varying.items()}
        duration = paid.pop(DURATION, ())
        if not own_draw:
            return Outcomes(paid=dict(paid), duration=duration)
        with np.errstate(invalid="ignore", divide="ignore"):  # `assemble` reports a bad row
            chances = self.chance / np.bincount(self.pair, self.chance, self.pairs)[self.pair]
        draw = Draw(first, np.diff(starts).astype(np.int32), table(chances)[0].values)
        return Outcomes((draw,), table(self.next_state), dict(paid), duration)
