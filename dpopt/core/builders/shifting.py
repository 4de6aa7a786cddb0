"""The rows of a system equation, each worked out once for all its shifts.

The noise moves some of the state variables, and the rest are *carried*: an order joins the
pipeline, or the day goes on by one. A *pattern* is the distribution of the random variables, and
is worked out once for each combination of the variables that it depends on. The carried ones only
shift it. Patterns that turn out to be shifts of each other are stored once too.

Columns are points of the states' grid with the carried variables last, so that the rows which share
a pattern read neighbouring values.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains.shifts import ShiftedRows, runs_of
from dpopt.algorithms.kernels.base import Ints
from dpopt.core.builders.decisions import Axis, check_transitions, index_type, sample
from dpopt.core.builders.mesh import SPARSEST_MESH, Block, Mesh
from dpopt.core.builders.rows import RowStore, merged
from dpopt.core.memory import require_memory
from dpopt.errors import ModelError

UNKNOWN = -2  # a shift that is yet to be worked out; -1 leads off the grid
SAMPLED_BLOCKS = 6  # from which the size of a model of ten times as many is estimated


class Split(NamedTuple):
    random: list[int]  # the axes of the next state that the noise moves
    moving: list[Axis]  # what they depend on, besides the noise


class OffGridError(Exception):
    """The pair that is its argument may lead to no state."""


class Shifter:
    """Splits `next_state` into patterns and shifts. See `mesh` for what a `ModelError` means."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.pairs, self.grid = mesh, mesh.pairs, mesh.system.states
        columns = mesh.probe(mesh.system.successors)
        self.random = [k for k, (_, random) in enumerate(columns) if random]
        self.carried = [k for k, (_, random) in enumerate(columns) if not random]
        self.moving = mesh.among(axis for k in self.random for axis in columns[k][0])
        self.split = Split(self.random, self.moving)
        self.shifting = mesh.among(axis for k in self.carried for axis in columns[k][0])
        self.axes = mesh.among([*self.moving, *mesh.conditions])  # those of a pattern
        self._used = mesh.in_use(self.axes)
        if mesh.size(self.shifting) > SPARSEST_MESH * self.pairs.count:
            raise ModelError("Few of the shifts arise.")
        self.width = prod(self.grid.shape[k] for k in self.carried)
        self._points = np.arange(self.grid.size // self.width, dtype=np.int32)
        self._numbers = mesh.numbers({}, self.axes, self.axes)
        self._shifts = np.full(mesh.shape({}, self.shifting), UNKNOWN, np.int32)
        self._mass = np.zeros(len(self._points))

    @property
    def may_share(self) -> bool:
        """Whether a variable is carried, or sets the noise, or is alone and so may slide a row."""
        return bool(self.carried or self.mesh.conditions or len(self.moving) == 1)

    def rows(self, outcomes: int, max_transitions: int) -> tuple[ShiftedRows, Ints]:
        """The rows, and that of each pair. The noise has about this many joint outcomes."""
        matrix, points, pattern, moved = self._all_patterns(outcomes, max_transitions)
        shift = self.pairs.looked_up(self._shifts, self.shifting)
        if shift.min() < 0:
            raise OffGridError(shift.argmin())
        # A row's key is the place of its point in `points`, followed by its shift.
        span = len(points) * self.width
        first_keys: Ints = np.arange(0, span + 1, self.width, dtype=index_type(span))
        by_point = np.zeros(self._used.size, first_keys.dtype)
        by_point[points] = first_keys[:-1]
        shift = shift + self.pairs.looked_up(by_point, self.axes)
        keys, row_of_pair = _numbered(shift, span)
        counts, lowest = np.diff(keys.searchsorted(first_keys)), matrix.indices[matrix.indptr[:-1]]
        matrix.indices -= lowest.repeat(np.diff(matrix.indptr))  # so that no shift is negative
        keys += ((moved + lowest[pattern]) * self.width - first_keys[:-1]).repeat(counts)
        shift = keys.astype(np.int32, copy=False)
        return self._placed(matrix, pattern.repeat(counts), shift, row_of_pair)

    def _all_patterns(self, outcomes: int, most: int) -> tuple[sp.csr_array, Ints, Ints, Ints]:
        """The patterns; the points in use; and for each of those, its pattern and how far moved."""
        mesh, store, found = self.mesh, RowStore(), []
        blocks = mesh.blocks(self.moving, outcomes, self._used)
        if len(blocks) > 10 * SAMPLED_BLOCKS:
            some = sample(len(blocks))[:SAMPLED_BLOCKS]
            for k in some:
                self._add_patterns(blocks[k], store)
            check_transitions(store.entries / len(some) * len(blocks), most)
            store = RowStore()
        for block in blocks:
            found.append(self._add_patterns(block, store))
            check_transitions(store.entries, most, built=True)
        matrix = store.matrix(len(self._points))
        matrix.sort_indices()
        points, pattern, moved = map(np.concatenate, zip(*found, strict=True))
        return matrix, points, pattern, moved

    def _add_patterns(self, block: Block, store: RowStore) -> tuple[Ints, Ints, Ints]:
        """The same for one block. It also notes the block's shifts."""
        mesh, grid, here = self.mesh, self.grid, self._used[self.mesh.at(block)]
        tables = {name: mesh.table(name, block) for name in mesh.noises}
        noise = [len(table.values) for table in tables.values()]
        chances = mesh.spread(tables, scope := mesh.scope(block))
        chances = np.broadcast_to(chances, (*mesh.shape(block, mesh.conditions), *noise))
        columns = mesh.system.successors(scope)
        random = {k: mesh.fitted(columns[k], block, self.moving, noise) for k in self.random}
        certain = [1] * len(noise)
        carried = {k: mesh.fitted(columns[k], block, self.shifting, certain) for k in self.carried}

        own = mesh.at({axis: part for axis, part in block.items() if axis in self.shifting})
        noted = self._shifts[(*own, *[None] * len(noise))]
        shifts = np.maximum(grid.points_on(carried), -1)
        if ((noted != UNKNOWN) & (noted != shifts)).any():
            raise ModelError("next_state depends on more than it did at first.")
        noted[...] = shifts

        reached = np.broadcast_to(grid.points_on(random), (*mesh.shape(block, self.moving), *noise))
        row, law = (
            mesh.numbers(block, on, self.axes)[here] for on in (self.moving, mesh.conditions)
        )
        reached, points = reached.reshape(-1, prod(noise)), self._numbers[mesh.at(block)][here]
        chances = chances.reshape(-1, prod(noise))
        *matrix, bad = merged(reached, chances, row, law, self._points, self._mass)
        if bad >= 0:
            raise OffGridError((self.pairs.key(self.axes) == points[bad // prod(noise)]).argmax())
        return points, *store.add_unless_shifted(*matrix)

    def _placed(
        self, matrix: sp.csr_array, pattern: Ints, shift: Ints, row_of_pair: Ints
    ) -> tuple[ShiftedRows, Ints]:
        """With a state for each point, once it is clear that the points in use have one."""
        grid, states = self.grid, len(self.pairs.states)
        state_at = self.pairs.state_at.reshape(grid.shape).transpose(self.random + self.carried)
        chances = matrix.data
        chances /= np.add.reduceat(chances, matrix.indptr[:-1]).repeat(np.diff(matrix.indptr))
        runs = runs_of(pattern, shift, matrix.indptr, matrix.indices * self.width, chances)
        if states < grid.size:
            missing = ShiftedRows(runs, (state_at < 0).ravel().astype(np.int32), 2, require_memory)
            if (lost := missing.expected(np.arange(2.0), np.empty(len(missing)))).any():
                raise OffGridError(lost.take(row_of_pair).argmax())
        return ShiftedRows(runs, state_at.ravel().clip(0), states, require_memory), row_of_pair


def _numbered(keys: Ints, span: int) -> tuple[Ints, Ints]:
    """As `np.unique` with its inverse, for keys below `span`."""
    if span > min(8 * len(keys), np.iinfo(np.int32).max):
        distinct, inverse = np.unique(keys, return_inverse=True)
        return distinct, inverse.astype(np.int32)
    used = np.zeros(span, bool)
    used[keys] = True
    number = used.cumsum(dtype=np.int32)
    number -= 1
    return np.arange(span, dtype=np.int32)[used], number[keys]
