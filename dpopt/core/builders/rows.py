"""Making the rows of a transition matrix, and keeping one copy of each distinct one."""

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels import rows as kernels
from dpopt.algorithms.kernels.base import Floats, Ints, threaded
from dpopt.algorithms.kernels.outcomes import merge_outcomes
from dpopt.algorithms.kernels.shifts import drop_shifted

WORTH_SHARING = 2_000  # nonzeros; a smaller matrix is copied as it is


class BadRowError(Exception):
    """Some row is not a probability distribution."""


def merged(
    points: Ints, chances: Floats, point_rows: Ints, chance_rows: Ints, state_at: Ints, mass: Floats
) -> tuple[Ints, Ints, Floats, int]:
    """The lengths, columns and weights from `merge_outcomes`, and its faulty outcome or -1."""
    points, chances = np.ascontiguousarray(points, np.int64), chances.reshape(len(chances), -1)
    points.flags.writeable = False
    rows = point_rows, chance_rows * (len(chances) > 1)
    lengths, most = np.empty(len(point_rows), np.int32), min(points.shape[1], len(mass))
    columns, weights = np.empty(len(lengths) * most, np.int32), np.empty(len(lengths) * most)
    chances = np.require(chances, float, ["C", "W"])
    size = merge_outcomes(points, chances, *rows, state_at, mass, lengths, columns, weights)
    return lengths, columns[:size], weights[:size], max(-1 - size, -1)


class RowStore:
    """A CSR matrix that grows in place, with no second copy."""

    def __init__(self) -> None:
        self._stores = bytearray(4), bytearray(), bytearray()
        self._last: tuple[Ints, Floats] = np.empty(0), np.empty(0)

    def __len__(self) -> int:
        return len(self._stores[0]) // 4 - 1

    @property
    def entries(self) -> int:
        return len(self._stores[1]) // 4

    def add(self, lengths: Ints, columns: Ints, weights: Floats) -> None:
        for store, part in zip(self._stores, (lengths, columns, weights), strict=True):
            store += part.data

    def add_unless_shifted(
        self, lengths: Ints, columns: Ints, weights: Floats
    ) -> tuple[Ints, Ints]:
        """Leave out each row that is the one before, shifted. Returns each one's row and shift."""
        pattern, shift = np.empty((2, len(lengths)), np.int32)
        kept, end = drop_shifted(lengths, columns, weights, pattern, shift)
        (last_columns, last_weights), begin = self._last, lengths[0]
        again = np.array_equal(weights[:begin], last_weights)
        if again := again and not np.ptp(moved := columns[:begin] - last_columns):
            shift[pattern == 0] += moved[0]
        pattern += len(self) - again
        self.add(lengths[int(again) : kept], *(a[begin * again : end] for a in (columns, weights)))
        if kept > again:
            self._last = (
                columns[end - lengths[kept - 1] : end],
                weights[end - lengths[kept - 1] : end],
            )
        return pattern, shift

    def matrix(self, width: int) -> sp.csr_array:
        lengths, columns = (np.frombuffer(store, np.int32) for store in self._stores[:2])
        stored = np.frombuffer(self._stores[2]), columns, lengths.cumsum(dtype=np.int32)
        return sp.csr_array(stored, (len(self), width))


def distinct_rows(
    matrix: sp.csr_array, rows: Ints | None, slack: float
) -> tuple[Ints, Ints, Ints, Floats]:
    """Each pair's row, and a CSR copy of the rows in use. Pair i uses `rows[i]`, or row i."""
    indptr, indices = (np.require(a, np.int32, ["C", "W"]) for a in (matrix.indptr, matrix.indices))
    source = indptr, indices, np.require(matrix.data, float, ["C", "W"])
    each = np.arange(matrix.shape[0], dtype=np.int32)
    if len(indices) > WORTH_SHARING and (twin := _twins(*source, each)) is not None:
        rows = twin if rows is None else twin[rows]
    if rows is None:
        kept, row_of_pair, starts = each, each, indptr - indptr[0]
    else:
        row_of_pair, starts = rows.astype(np.int32), np.empty(len(each) + 1, np.int32)
        count = kernels.renumber(indptr, row_of_pair, np.full_like(each, -1), each, starts)
        kept, starts = each[:count], starts[: count + 1].copy()
    size, states = int(starts[-1]), matrix.shape[1]
    target = starts, np.empty(size, np.int32), np.empty(size)
    results = threaded(kernels.copy_rows, starts, size, source, kept, target, states, slack)
    if any(bad >= 0 for bad, _ in results):
        raise BadRowError
    if all(tidy for _, tidy in results):
        return row_of_pair, *target
    copy = sp.csr_array(target[::-1], (len(kept), states))
    copy.sum_duplicates()
    copy.eliminate_zeros()
    return row_of_pair, copy.indptr, copy.indices, copy.data


def _twins(indptr: Ints, indices: Ints, data: Floats, each: Ints) -> Ints | None:
    """For each row an earlier one that equals it, or itself; None if few rows repeat."""
    bits, count = data.view(np.uint64), len(each)

    def first_alike(rows: Ints) -> Ints:
        codes, first = np.empty(len(rows), np.uint32), np.empty(len(rows), np.int32)
        threaded(kernels.fingerprint, len(rows), 10 * len(rows), indptr, indices, bits, rows, codes)
        kernels.first_alike(codes, np.full(3 * len(rows), -1, np.int32), first)
        return first

    # If each row has one twin on average, 6·√n rows at random include about 18 repeats.
    size = int(6 * count**0.5)
    drawn = np.sort(np.random.default_rng(0).integers(count, size=size, dtype=np.int32))
    sample = drawn[1:][drawn[1:] > drawn[:-1]]
    if count > 1_000 and np.count_nonzero(first_alike(sample) != each[: len(sample)]) < 6:
        return None
    twin = first_alike(each)
    repeats = each[twin != each]
    if count > 1_000 and 4 * len(repeats) < count:
        return None
    work = len(data) * len(repeats) // count
    threaded(kernels.confirm_twins, len(repeats), work, indptr, indices, bits, twin, repeats)
    return twin
