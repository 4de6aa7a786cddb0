"""Outcomes that were given one by one, as a table's rows are."""

from typing import Any

import numpy as np

from dpopt.algorithms.chains.dynamics import offsets_of
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.outcomes import in_matrix_order, pair_means
from dpopt.core.outcomes import Draw, Outcomes, Table

DURATION = ("duration",)  # a key that no metric's name can equal


class Listing:
    """An entry for each outcome, in any order. It keeps the amounts that vary within a pair."""

    def __init__(self, pair: Ints, next_state: Ints, chance: Floats, pairs: int) -> None:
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
        starts = offsets_of(self.pair, self.pairs)
        first = starts[:-1]
        ordered = not own_draw and in_matrix_order(self.pair, self.next_state, self.chance)
        order = None if ordered else np.argsort(self.pair, kind="stable")

        def table(values: np.ndarray) -> tuple[Table]:
            values = values.copy() if order is None else values[order]
            return (Table(first, np.nan_to_num(values, False, posinf=0.0, neginf=0.0), (1,)),)

        paid = {key: table(values) for key, values in self.varying.items()}
        duration = paid.pop(DURATION, ())
        if ordered:
            return Outcomes(paid=dict(paid), duration=duration)
        with np.errstate(invalid="ignore", divide="ignore"):  # `assemble` reports a bad row
            chances = self.chance / np.bincount(self.pair, self.chance, self.pairs)[self.pair]
        draw = Draw(first, np.diff(starts), table(chances)[0].values)
        return Outcomes((draw,), table(self.next_state), dict(paid), duration)
