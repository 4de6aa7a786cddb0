"""Sparse LU of I - γP without subtraction (Grassmann, Taksar and Heyman)."""

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, inlined, kernel, unsigned, wide
from dpopt.algorithms.kernels.residuals import two_sum
from dpopt.algorithms.kernels.sparse import Matrix

WORK = 50_000_000  # multiply-adds in one call


@inlined
def _push(heap: Ints, size: int, column: int) -> None:
    """Add to a binary heap of `size` columns, whose least is first."""
    while size and heap[(size - 1) >> 1] > column:
        heap[size], size = heap[(size - 1) >> 1], (size - 1) >> 1
    heap[size] = column


@inlined
def _pop(heap: Ints, size: int) -> int:
    """Take the least column, which leaves `size`."""
    least, at = heap[0], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (heap[2 * at + 2] < heap[2 * at + 1])
        if heap[child] >= heap[size]:
            break
        heap[at], at = heap[child], child
    heap[at] = heap[size]
    return least


@kernel
def eliminate(
    matrix: Matrix, order: Ints, leak: Floats, lu: Matrix, entries: Floats, lists: Ints, first: int
) -> int:
    """Factor from row `first` on, into the form of `apply_factors`. Returns the next row to do.

    Row i is the matrix's row `order[i]`, whose columns have been renumbered to match. Its pivot is
    not read from the diagonal: it is `leak[i]`, the row's sum, plus the sizes of its other entries.
    It pauses after WORK, or when `lu` may lack room. `entries` (zeros) and `lists` are scratch.
    A row that is full is stored in order, so that adding it can use vector instructions.
    """
    indptr, indices, data, pivots = lu
    size, work, before, after = len(order), 0, lists[0], lists[1]  # columns, by side of the pivot
    for row in range(first, size):
        at, waiting, later = indptr[row], 0, 0
        if work > WORK or at + size > len(data):
            return row
        # Add up the row itself, and a multiple of each earlier row that the sum refers to.
        entries[row], columns, values, factor, above = (
            -np.inf,
            matrix.indices,
            matrix.data,
            -1.0,
            -1,
        )
        begin, end = matrix.indptr[order[row]], matrix.indptr[order[row] + 1]
        while True:
            work += end - begin
            if end - begin == waiting + later + 1 == size - above - 1 and above >= 0:  # both full
                for k in range(wide(end - begin)):
                    entries[wide(above + 1) + k] -= factor * data[wide(begin) + k]
                begin = end
            for k in range(unsigned(begin), unsigned(end)):
                column = unsigned(columns[k])
                old = entries[column]
                entries[column] = old - factor * values[k]
                if old == 0 and entries[column] != 0:
                    if column < row:
                        _push(before, waiting, column)
                        waiting += 1
                    else:
                        after[later] = column
                        later += 1
            if not waiting:
                break
            waiting -= 1
            above = _pop(before, waiting)
            factor, entries[above] = entries[above] * data[pivots[above]], 0.0
            indices[at], data[at], at = above, factor, at + 1
            leak[row] -= factor * leak[above]
            columns, values, begin, end = indices, data, pivots[above] + 1, indptr[above + 1]
        pivots[row], indices[at], entries[row], pivot, carried = at, row, 0.0, leak[row], 0.0
        for k in range(later):
            at, column = at + 1, (row + 1 + k if later == size - row - 1 else after[k])
            indices[at], data[at], entries[column] = column, entries[column], 0.0
            pivot, lost = two_sum(pivot, -data[at])
            carried += lost
        data[pivots[row]], indptr[row + 1] = 1 / (pivot + carried), at + 1
    return size


@kernel
def apply_transposed(factors: Matrix, x: Floats) -> None:
    """x = (LU)⁻ᵀx."""
    indptr, indices, data, pivots = factors
    for row in range(len(pivots)):
        known = x[row] = x[row] * data[pivots[row]]
        for k in range(unsigned(pivots[row] + 1), unsigned(indptr[row + 1])):
            x[unsigned(indices[k])] -= data[k] * known
    for row in range(len(pivots) - 1, -1, -1):
        known = x[row]
        for k in range(unsigned(indptr[row]), unsigned(pivots[row])):
            x[unsigned(indices[k])] -= data[k] * known
