"""What happens on each transition, where the solvers see only a pair's expectations.

A decision sets off some independent draws, such as a demand and a yield. The next state, the
duration and each amount are sums of tables that the draws index. A table spans only the draws that
it depends on and pairs may share it, so the joint outcomes need never be listed.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.pickling import HoldsFunctions
from dpopt.errors import ModelError

if TYPE_CHECKING:
    from dpopt.core.builders.data import ModelData

OWN = None  # the key of the model's own reward or cost, beside its metrics' names
CHECKED_OUTCOMES = 200_000  # about how many are used to see that formulas have not changed


class Draw(NamedTuple):
    """Pair p draws a number k below `size[p]`, with probability `chances[first[p] + k]`."""

    first: Ints
    size: Ints
    chances: Floats


class Table(NamedTuple):
    """Pair p gets `values[first[p] + strides · draws]`. With no strides, that is certain."""

    first: Ints
    values: np.ndarray
    strides: tuple[int, ...] = ()
    accrues: bool = False  # it is per unit of time, and not a lump sum

    @staticmethod
    def certain(values: Floats, accrues: bool = False) -> Table:
        return Table(np.arange(len(values), dtype=np.int32), values, (), accrues)


class Listed(NamedTuple):
    """Joint outcomes, an entry for each, grouped by pair."""

    pair: Ints
    chance: Floats
    drawn: Mapping[int, Ints]  # by draw

    def total(self, tables: Iterable[Table]) -> np.ndarray:
        """The sum of these tables at each outcome."""

        def position(table: Table) -> Ints:
            steps = (stride * self.drawn[k] for k, stride in enumerate(table.strides) if stride)
            return sum(steps, table.first[self.pair])

        return np.sum([table.values[position(table)] for table in tables], axis=0)


class TimedOutcomes(NamedTuple):
    pair: Ints
    chance: Floats
    next_state: Ints
    duration: Floats


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Whatever is left out is as the model's own arrays have it.

    With no `draws`, the one draw is the position in the pair's row of the transition matrix.
    Amounts are in the user's sign, without terminal payoffs.
    """

    draws: tuple[Draw, ...] = ()
    next_state: tuple[Table, ...] = ()
    paid: Mapping[str | None, tuple[Table, ...]] = field(default_factory=dict)
    duration: tuple[Table, ...] = ()

    def take(self, pairs: Ints) -> Outcomes:
        """The same for these pairs, numbered from 0."""
        taken: dict[int, Ints] = {}  # tables that share their positions go on doing so

        def some(first: Ints) -> Ints:
            return taken.setdefault(id(first), first[pairs])

        def cut(tables: tuple[Table, ...]) -> tuple[Table, ...]:
            return tuple(table._replace(first=some(table.first)) for table in tables)

        draws = tuple(Draw(some(d.first), d.size[pairs], d.chances) for d in self.draws)
        paid = {name: cut(tables) for name, tables in self.paid.items()}
        return Outcomes(draws, cut(self.next_state), paid, cut(self.duration))

    def of(self, model: ModelData, pairs: Ints) -> Outcomes:
        """For these pairs of the model, with nothing left out."""
        return self.take(pairs).completed(model, pairs)

    def completed(self, model: ModelData, pairs: Ints) -> Outcomes:
        """Of outcomes that are for these pairs of the model."""
        draws, next_state, duration = self.draws, self.next_state, self.duration
        if not draws:
            arrays = dyn.rows_of(model.dynamics, pairs)
            first, end = (arrays.indptr[arrays.row_of_pair + k] for k in (0, 1))
            draws = (Draw(first, end - first, arrays.data),)
            next_state = (Table(first, arrays.indices, (1,)),)
        time = np.ones(len(pairs)) if model.durations is None else model.durations[pairs]
        paid = {
            name: self.paid.get(name)
            or (Table.certain(mean / time if model.continuous else mean, model.continuous),)
            for name, mean in _expected_amounts(model, pairs).items()
        }
        return Outcomes(draws, next_state, paid, duration or (Table.certain(time),))

    def repaid(self) -> Outcomes:
        """For a model that has been given another reward or cost, pair by pair."""
        return replace(self, paid={name: t for name, t in self.paid.items() if name is not OWN})

    def joint_counts(self) -> Floats:
        """How many outcomes `listed` goes through for each pair."""
        return np.prod([draw.size for draw in self.draws], axis=0, dtype=float)

    def listed(self, tables: Sequence[Table] | None = None) -> Listed:
        """Each possible combination of the draws; or of those that these tables depend on."""
        pair = np.arange(len(self.draws[0].first))
        chance, drawn = np.ones(len(pair)), dict[int, Ints]()
        for k, draw in enumerate(self.draws):
            if tables is None or any(any(table.strides[k : k + 1]) for table in tables):
                counts = draw.size[pair]
                parent = np.arange(len(pair)).repeat(counts)
                number = np.arange(len(parent)) - (counts.cumsum() - counts)[parent]
                chance = chance[parent] * draw.chances[draw.first[pair[parent]] + number]
                parent, number, chance = (each[chance > 0] for each in (parent, number, chance))
                pair, drawn = pair[parent], {j: d[parent] for j, d in drawn.items()} | {k: number}
        return Listed(pair, chance, drawn)


Tabulate: TypeAlias = Callable[["ModelData", Ints], Outcomes]


@dataclass(frozen=True, eq=False)
class Deferred(HoldsFunctions):
    """Outcomes that are worked out from a model's formulas when a run or a file needs them."""

    tabulate: Tabulate
    own: bool = True  # whether the formulas still give the model's own reward or cost

    @staticmethod
    def as_now(tabulate: Tabulate) -> Deferred | None:
        """With the formulas pickled in memory, together with the variables that they refer to.

        A loop that builds several models goes on to change those.
        """
        with suppress(Exception):  # pickling a user's objects may raise anything
            return Deferred(partial(_unpickled, cloudpickle.dumps(tabulate)))
        return None

    def repaid(self) -> Deferred:
        return replace(self, own=False)

    def worked_out(self, model: ModelData, pairs: Ints) -> Outcomes | None:
        """For these pairs; None if they are too many, or the formulas no longer give the model."""
        with suppress(ModelError, MemoryError):
            found = self.tabulate(model, pairs)
            kept = {OWN, *model.metrics}  # a library model turns some metrics into truncations
            found = replace(found, paid={n: paid for n, paid in found.paid.items() if n in kept})
            found = found if self.own else found.repaid()
            if _agrees(found.completed(model, pairs), model, pairs):
                return found
        return None

    def of(self, model: ModelData, pairs: Ints) -> Outcomes | None:
        found = self.worked_out(model, pairs)
        return found and found.completed(model, pairs)


def _unpickled(pickled: bytes, model: ModelData, pairs: Ints) -> Outcomes:
    return pickle.loads(pickled)(model, pairs)


def _expected_amounts(model: ModelData, pairs: Ints) -> dict[str | None, Floats]:
    reward = (model.payoffs or model.dynamics).reward[pairs]
    metrics: dict[Any, Floats] = {name: each[pairs] for name, each in model.metrics.items()}
    return {OWN: (reward if model.sense == "max" else -reward) + 0.0, **metrics}


def _agrees(outcomes: Outcomes, model: ModelData, pairs: Ints) -> bool:
    """Whether some of the pairs have the model's expectations.

    A function of an imported module is pickled by name, and its module's variables may change.
    """
    affordable = int(CHECKED_OUTCOMES / outcomes.joint_counts().max()) + 1
    some = np.unique(np.linspace(0, len(pairs) - 1, min(affordable, len(pairs))).astype(int))
    outcomes, pairs = outcomes.take(some), pairs[some]
    tick = np.ones(len(pairs)) if model.durations is None else model.durations[pairs]
    numbers = dyn.expected_by_row(model.dynamics, np.arange(float(len(model.states))))
    checks = [(outcomes.paid[name], mean) for name, mean in _expected_amounts(model, pairs).items()]
    checks.append((outcomes.next_state, numbers[model.dynamics.row_of_pair[pairs]]))
    for tables, stated in checks:
        mean, gross = np.zeros((2, len(pairs)))
        for table in tables:
            listed = outcomes.listed([table])
            terms = listed.chance * listed.total([table]) * tick[listed.pair] ** table.accrues
            mean += np.bincount(listed.pair, terms, len(pairs))
            gross += np.bincount(listed.pair, np.abs(terms), len(pairs))
        if not (np.abs(mean - stated) <= 1e-7 * gross + 1e-12 * (1 + gross.max())).all():
            return False
    return True
