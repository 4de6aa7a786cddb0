"""A model whose rows are stored once for all the rows that differ from them only by a shift.

In a model with a pipeline, the noise moves only some of the state variables. The others add the
same number to every column of a row. Products with a vector need nothing else. Any other code reads
`indptr`, `indices` and `data` as usual, and they are written out in full when it first does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, threaded
from dpopt.algorithms.kernels.shifts import Runs, expect_runs, spread_runs, write_runs
from dpopt.errors import TooLargeError

LONGEST_RUN = 1024  # rows, so that a run stays in the processor's first cache
PIECE = 2**22  # entries that are written out at a time, where they need not be kept
ENTRY_BYTES = 30  # to write one out, and for the copy that most uses then make
ADVICE = (
    "Method 'auto' seldom needs them under dp.Discounted, dp.Average or dp.FiniteHorizon, if "
    "there are no limits. For anything else, narrow the model's ranges."
)

Csr = tuple[Ints, Ints, Floats]


def runs_of(pattern: Ints, shift: Ints, indptr: Ints, indices: Ints, data: Floats) -> Runs:
    """From each row's pattern and shift, and the patterns as a CSR matrix."""
    opens = np.ones(len(pattern) + 1, bool)
    opens[1:-1] = (pattern[1:] != pattern[:-1]) | (shift[1:] != shift[:-1] + 1)
    opens[::LONGEST_RUN] = True
    starts = np.flatnonzero(opens).astype(np.int32)
    return Runs(starts, pattern[starts[:-1]], shift[starts[:-1]], indptr, indices, data)


@dataclass(frozen=True, eq=False)
class ShiftedRows:
    """Rows whose columns are points of a grid, each of which stands for the state `state_at` it.

    Along any row the states ascend. `afford(bytes, what, advice)` raises if memory is short.
    """

    runs: Runs
    state_at: Ints
    states: int
    afford: Callable[[float, str, str], None]

    def __len__(self) -> int:
        return int(self.runs.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return ShiftedRows, (self.runs, self.state_at, self.states, self.afford)

    @cached_property
    def _widths(self) -> Ints:
        """By run, the entries in each of its rows."""
        return self.runs.indptr[self.runs.pattern + 1] - self.runs.indptr[self.runs.pattern]

    @cached_property
    def _work(self) -> Ints:
        """By run, the entries before it; and last, all of them."""
        return np.append(0, (self._widths * np.diff(self.runs.starts).astype(np.int64)).cumsum())

    @property
    def entries(self) -> int:
        return int(self._work[-1])

    @property
    def longest(self) -> int:
        return int(self._widths.max(initial=0))

    def lengths(self) -> Ints:
        return self._widths.repeat(np.diff(self.runs.starts))

    def expected(self, value: Floats, out: Floats) -> Floats:
        """Pv, into `out`."""
        by_point = np.asarray(value, float).take(self.state_at)
        threaded(expect_runs, self._work, self.entries // 2, self.runs, by_point, out)
        return out

    def arrivals(self, flow: Floats) -> Floats:
        """The flow into each state, from that along each row."""
        by_point = np.zeros(len(self.state_at))
        spread_runs(self.runs, np.ascontiguousarray(flow, float), by_point)
        return np.bincount(self.state_at, by_point, self.states)

    def among(self, rows: Ints) -> tuple["ShiftedRows", Ints]:
        """Just these rows, each once; and the position of each there."""
        used, number = np.zeros(len(self), bool), np.empty(len(self), np.int32)
        used[rows] = True
        kept, (starts, pattern, shift, *patterns) = np.flatnonzero(used).astype(np.int32), self.runs
        number[kept], counts = np.arange(len(kept)), np.diff(kept.searchsorted(starts))
        moved = kept + (shift - starts[:-1]).repeat(counts)
        return replace(self, runs=runs_of(pattern.repeat(counts), moved, *patterns)), number[rows]

    def by_piece(self, fill: Callable[[Csr, Floats], Any], out: Floats) -> None:
        """Call `fill` with some rows at a time, written out, and their part of `out`."""
        cuts = self._work.searchsorted(np.append(np.arange(0, self.entries, PIECE), self.entries))
        starts, pattern, shift, *patterns = self.runs
        for first, last in pairwise(np.unique(cuts)):
            check_time()
            own = starts[first : last + 1] - starts[first], pattern[first:last], shift[first:last]
            fill(
                replace(self, runs=Runs(*own, *patterns))._written(),
                out[starts[first] : starts[last]],
            )

    @cached_property
    def written(self) -> Csr:
        """The whole CSR matrix."""
        self.check_room(self.entries)
        return self._written()

    def check_room(self, entries: int) -> None:
        what = f"Listing {entries:,} of this model's transitions one by one"
        self.afford(ENTRY_BYTES * entries, what, ADVICE)
        if entries > np.iinfo(np.int32).max:
            raise TooLargeError(f"{what} is past the limit of 32-bit indices. {ADVICE}")

    def _written(self) -> Csr:
        indptr = np.zeros(len(self) + 1, np.int32)
        np.cumsum(self.lengths(), out=indptr[1:])
        csr = indptr, np.empty(self.entries, np.int32), np.empty(self.entries)
        threaded(write_runs, self._work, self.entries, self.runs, self.state_at, *csr)
        return csr


@dataclass(frozen=True, eq=False)
class RepeatedRows:
    """As `ShiftedRows`, but row i is row `picks[i]` of `shared`: a chain has one for each state."""

    shared: ShiftedRows
    picks: Ints

    def __len__(self) -> int:
        return len(self.picks)

    @cached_property
    def entries(self) -> int:
        return int(self.lengths().sum())

    @property
    def longest(self) -> int:
        return self.shared.longest

    def lengths(self) -> Ints:
        return self.shared.lengths()[self.picks]

    def expected(self, value: Floats, out: Floats) -> Floats:
        return self.shared.expected(value, np.empty(len(self.shared))).take(self.picks, out=out)

    def arrivals(self, flow: Floats) -> Floats:
        return self.shared.arrivals(np.bincount(self.picks, flow, len(self.shared)))

    def among(self, rows: Ints) -> tuple[ShiftedRows, Ints]:
        return self.shared.among(self.picks[rows])

    def by_piece(self, fill: Callable[[Csr, Floats], Any], out: Floats) -> None:
        self.shared.by_piece(fill, once := np.empty((len(self.shared), *out.shape[1:])))
        out[:] = once[self.picks]

    @cached_property
    def written(self) -> Csr:
        starts, pattern, shift, *patterns = self.shared.runs
        run = starts.searchsorted(self.picks, "right") - 1
        runs = runs_of(pattern[run], shift[run] + (self.picks - starts[run]), *patterns)
        return replace(self.shared, runs=runs).written


class ShiftedArrays(ModelArrays):
    """The tuple holds a `ShiftedRows` in place of each array of the matrix, so that no kernel can
    misread it. One that is called with such a model gets `plain` instead.
    """

    @staticmethod
    def of(
        offsets: Ints, row_of_pair: Ints, moves: ShiftedRows | RepeatedRows, *rest: Any
    ) -> "ShiftedArrays":
        matrix: Any = (moves,) * 3
        return ShiftedArrays(offsets, row_of_pair, *matrix, *rest)

    @property
    def moves(self) -> ShiftedRows | RepeatedRows:
        held: Any = self[2]
        return held

    @property
    def plain(self) -> ModelArrays:
        indptr, indices, data = self.moves.written
        return ModelArrays(
            self.offsets, self.row_of_pair, indptr, indices, data, self.reward, *self[6:]
        )

    @property
    def rows(self) -> int:
        return len(self.moves)

    @property
    def entries(self) -> int:
        return self.moves.entries

    @property
    def longest_row(self) -> int:
        return self.moves.longest

    def only(self, pairs: Ints) -> "ShiftedArrays":
        """With just these pairs, which ascend. A -1 is passed over, so they may be a policy."""
        pairs = pairs[pairs >= 0].astype(np.int32, copy=False)
        moves, row_of_pair = self.moves.among(self.row_of_pair.take(pairs))
        offsets = np.arange(self.states + 1, dtype=np.int32)
        one_each = len(pairs) == self.states and (pairs < self.offsets[1:]).all()
        if not (one_each and (pairs >= self.offsets[:-1]).all()):
            offsets[:] = pairs.searchsorted(self.offsets)
        return ShiftedArrays.of(offsets, row_of_pair, moves, self.reward.take(pairs), *self[6:])

    def _replace(self, **changes: Any) -> Any:
        if changes.keys() & {"indptr", "indices", "data"}:
            return self.plain._replace(**changes)
        return super()._replace(**changes)

    indptr: Any = property(lambda self: self.moves.written[0])
    indices: Any = property(lambda self: self.moves.written[1])
    data: Any = property(lambda self: self.moves.written[2])
