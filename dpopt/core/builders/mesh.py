"""Evaluating a formula with each variable along an axis of its own, as `np.ix_` lays them out.

numpy then works out each part of the formula only for the variables in that part, and the shape of
a result shows which variables it depends on. That holds for every value, where a test of some
values would not.

The mesh also has combinations that are no pair of the model. So a `ModelError` from here may be no
fault of the model's: the caller starts again pair by pair, which reports any real one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.builders.decisions import Axis, Pairs, chunks
from dpopt.core.builders.laws import NoiseTable
from dpopt.core.builders.system import KnownTables, SystemEquation
from dpopt.core.builders.tails import spread, summed
from dpopt.core.builders.variables import Formula
from dpopt.errors import ModelError

BLOCKS = 256  # into which the work is cut, within these limits on the entries of a block's result
SMALLEST_BLOCK, LARGEST_BLOCK = 2**17, 2**22
MOST_SHARING = 8  # distributions of the noise by which each entry is then weighted
SPARSEST_MESH = 8  # points of a mesh for each one that a pair has, at most

Block = Mapping[Axis, slice]  # an axis that it leaves out is whole


class Mesh:
    """Of one formula. Its arrays have a dimension for each of `axes`, and then for each noise."""

    def __init__(
        self,
        system: SystemEquation,
        pairs: Pairs,
        formula: Formula,
        known: KnownTables,
        check_work: Callable[[int], None],
    ) -> None:
        """`check_work` refuses a number of evaluations that would take too long."""
        self.check_work = check_work
        self.system, self.pairs, self.formula, self.known = system, pairs, formula, known
        self.noises, self.axes = system.noise_in(formula), pairs.axes(system.inputs(formula))
        self.levels = {axis: pairs.levels(axis) for axis in self.axes}
        self.sources = {name: pairs.axes(system.sources(name)) for name in self.noises}
        self.conditions = self.among(axis for axes in self.sources.values() for axis in axes)
        self.stacked = False  # a vector's members have one shape, as `np.stack` needs
        self._tables: dict[tuple[str, int], tuple[list[slice | None], NoiseTable]] = {}  # the last

    def among(self, axes: Iterable[Axis]) -> list[Axis]:
        wanted = set(axes)
        return [axis for axis in self.axes if axis in wanted]

    def size(self, axes: Iterable[Axis]) -> int:
        return prod(len(self.levels[axis]) for axis in axes)

    def shape(self, block: Block, axes: Sequence[Axis]) -> tuple[int, ...]:
        """Of what depends on just these axes, without the noise."""
        return tuple(len(self._values(block, axis)) if axis in axes else 1 for axis in self.axes)

    def _values(self, block: Block, axis: Axis) -> np.ndarray:
        return self.levels[axis][block.get(axis, slice(None))]

    def _variables(self, names: Iterable[str], columns: Mapping[Axis, Any]) -> dict[str, Any]:
        def variable(name: str) -> Any:
            members = [column for axis, column in columns.items() if axis[0] == name]
            if not self.system.is_vector(name):
                return members[0]
            return tuple(np.broadcast_arrays(*members) if self.stacked else members)

        return {name: variable(name) for name in names if name not in self.noises}

    def scope(self, block: Block) -> dict[str, Any]:
        """The formula's arguments but for the noise, which `spread` adds."""
        check_time()
        values, spare = [self._values(block, axis) for axis in self.axes], [0] * len(self.noises)
        columns = np.meshgrid(*values, *spare, indexing="ij", sparse=True, copy=False)
        return self._variables(self.formula.names, dict(zip(self.axes, columns, strict=False)))

    def spread(self, tables: Mapping[str, NoiseTable], scope: dict[str, Any]) -> Floats:
        return spread(tables, scope, len(self.axes))

    def table(self, name: str, block: Block, doublings: int = 0) -> NoiseTable:
        """A noise's possible values. Its chances have one row, or span the axes of the mesh."""
        axes, key = self.sources[name], (name, doublings)
        if key not in self._tables or self._tables[key][0] != [block.get(axis) for axis in axes]:
            columns = np.meshgrid(*(self._values(block, axis) for axis in axes), indexing="ij")
            given = self._variables(
                self.system.sources(name), dict(zip(axes, columns, strict=True))
            )
            table = self.system.table(name, given, doublings, self.known)
            kept = table.chances.any(axis=0)
            table = table._replace(values=table.values[kept], chances=table.chances[:, kept])
            rows = self.numbers(block, axes, axes)
            self._tables[key] = [block.get(axis) for axis in axes], table.for_rows(rows)
        return self._tables[key][1]

    def numbers(self, block: Block, own: Sequence[Axis], axes: Sequence[Axis]) -> Ints:
        """At each point of `axes`, the number of the point that it has on some of them."""
        shape = self.shape(block, own)
        return np.broadcast_to(np.arange(prod(shape)).reshape(shape), self.shape(block, axes))

    def probe(self, evaluate: Callable[[Any], list[np.ndarray]]) -> list[tuple[list[Axis], bool]]:
        """For each result, its axes and whether it is random; from two values of each variable."""
        block = dict.fromkeys(self.axes, slice(2))
        two = {name: np.resize(self.table(name, block).values, 2) for name in self.noises}
        noise: dict[str, Any] = {}
        self.spread({name: NoiseTable(two[name], np.ones((1, 2))) for name in two}, noise)
        try:
            results = evaluate(self.scope(block) | noise)
        except ModelError:
            self.stacked = True
            results = evaluate(self.scope(block) | noise)
        count, found = len(self.axes), []
        for result in results:
            shape = self.fitted(result, block, self.axes, [2] * len(noise)).shape
            axes = [axis for axis, length in zip(self.axes, shape, strict=False) if length > 1]
            found.append((axes, prod(shape[count:]) > 1))
        return found

    def fitted(self, result: Any, block: Block, axes: Sequence[Axis], noise: Sequence[int]) -> Any:
        """The result with all dimensions, provided that it depends on no other axes than these."""
        shape, result = (*self.shape(block, axes), *noise), np.asarray(result)
        result = result if result.ndim else result.reshape((1,) * len(shape))
        if result.ndim != len(shape) or any(
            own not in (1, most) for own, most in zip(result.shape, shape, strict=True)
        ):
            raise ModelError(f"{self.formula.what} does not broadcast as it did at first.")
        return result

    def in_use(self, axes: Sequence[Axis]) -> Mask:
        """Which points of these axes some pair has. Raises if too few do."""
        system, pairs = self.system, self.pairs
        if self.size(axes) <= SPARSEST_MESH * pairs.count:
            whole = pairs.count == system.states.size * system.actions.size
            whole = whole and not any(name in system.post_decision for name, _ in axes)
            used = np.full(self.shape({}, axes), whole)
            if not whole:
                used.ravel()[pairs.key(axes)] = True
            if SPARSEST_MESH * used.mean() >= 1:
                return used
        raise ModelError("Few points of the mesh are pairs.")

    def blocks(self, own: Sequence[Axis], outcomes: int, used: Mask) -> list[Block]:
        """The `used` parts of the points of a result's own axes, and of the noise's conditions.

        Conditions that the result does not depend on are cut last, so that their values share one
        evaluation. The others are cut first, so that few values of the noise are possible.
        """
        shared = [axis for axis in self.conditions if axis not in own]
        axes = sorted(own, key=lambda axis: axis not in self.conditions) + shared
        self.check_work(self.size(axes) * outcomes)
        entries = min(max(self.size(own) * outcomes // BLOCKS, SMALLEST_BLOCK), LARGEST_BLOCK)
        most = entries * min(self.size(shared), MOST_SHARING) // outcomes
        cut = len(axes)  # the axes from here on are whole
        while cut and self.size(axes[cut - 1 :]) <= most:
            cut -= 1
        steps = [1] * (cut - 1) + [most // self.size(axes[cut:])] * (cut > 0)
        parts = (chunks(self.size([axis]), step) for axis, step in zip(axes, steps, strict=False))
        blocks = (dict(zip(axes, part, strict=False)) for part in product(*parts))
        return [block for block in blocks if used[self.at(block)].any()]

    def at(self, block: Block) -> tuple[slice, ...]:
        """The block, as an index into an array that spans the axes which it cuts."""
        return tuple(block.get(axis, slice(None)) for axis in self.axes)

    def expectation(self, outcomes: int) -> Floats:
        """The formula's mean at each pair. The noise has about this many joint outcomes."""
        ((own, _),) = self.probe(lambda scope: [self.formula.result(scope)])
        axes = self.among([*own, *self.conditions])
        used, means = self.in_use(axes), np.zeros(self.shape({}, axes))
        for block in self.blocks(own, outcomes, used):
            means[self.at(block)] = self._mean(block, self.shape(block, axes))
        return self.pairs.looked_up(means, axes)

    def _mean(self, block: Block, shape: tuple[int, ...]) -> Floats:
        def table(name: str, doublings: int) -> NoiseTable:
            return self.table(name, block, doublings)

        amounts = partial(self.formula.array, dtype=float)
        return summed(self.formula.what, amounts, self.scope(block), shape, self.noises, table)
