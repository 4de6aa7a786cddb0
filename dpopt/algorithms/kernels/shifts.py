"""Rows that differ only by a shift of their columns: finding, multiplying and writing them out."""

from typing import NamedTuple

from dpopt.algorithms.kernels.backups import expectation
from dpopt.algorithms.kernels.base import Floats, Ints, kernel, summing, unsigned, wide

SHORT_RUN = 4  # rows; fewer do not fill a vector instruction


class Runs(NamedTuple):
    """Run k is rows `starts[k]:starts[k + 1]`, whose shifts are consecutive.

    Its first row is row `pattern[k]` of the CSR matrix, with `shift[k]` added to every column.
    No column or shift is negative.
    """

    starts: Ints
    pattern: Ints
    shift: Ints
    indptr: Ints
    indices: Ints
    data: Floats


@summing
def expect_runs(runs: Runs, value: Floats, out: Floats, first: int, last: int) -> None:
    """Each row's product with `value`. The rows of a run read it side by side."""
    starts, pattern, shift, indptr, indices, data = runs
    for run in range(first, last):
        begin, end = wide(indptr[pattern[run]]), wide(indptr[pattern[run] + 1])
        rows, by = out[starts[run] : starts[run + 1]], shift[run]
        if len(rows) < SHORT_RUN:
            for j in range(len(rows)):
                rows[j] = expectation(indptr, indices, data, pattern[run], value[by + j :])
            continue
        for j in range(len(rows)):
            rows[j] = 0.0
        k, one, two, three = begin, wide(1), wide(2), wide(3)
        while k + three < end:  # four entries for each pass over the rows
            p, q, r, s = data[k], data[k + one], data[k + two], data[k + three]
            a, b = value[indices[k] + by :], value[indices[k + one] + by :]
            c, d = value[indices[k + two] + by :], value[indices[k + three] + by :]
            for j in range(len(rows)):
                rows[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]
            k += wide(4)
        while k < end:
            p, a = data[k], value[indices[k] + by :]
            for j in range(len(rows)):
                rows[j] += p * a[j]
            k += one


@kernel
def spread_runs(runs: Runs, flow: Floats, out: Floats) -> None:
    """The transposed product: add each row, times its `flow`, to `out`."""
    starts, pattern, shift, indptr, indices, data = runs
    for run in range(len(pattern)):
        rows = flow[starts[run] : starts[run + 1]]
        for k in range(wide(indptr[pattern[run]]), wide(indptr[pattern[run] + 1])):
            chance, reached = data[k], out[indices[k] + shift[run] :]
            for j in range(len(rows)):
                reached[j] += chance * rows[j]


@kernel
def write_runs(
    runs: Runs, state_at: Ints, places: Ints, columns: Ints, weights: Floats, first: int, last: int
) -> None:
    """Write row i out from `places[i]`, with a state for each column."""
    starts, pattern, shift, indptr, indices, data = runs
    for run in range(first, last):
        begin, end = wide(indptr[pattern[run]]), wide(indptr[pattern[run] + 1])
        for row in range(starts[run], starts[run + 1]):
            to, by = wide(places[row]) - begin, shift[run] + row - starts[run]
            for k in range(begin, end):
                columns[to + k], weights[to + k] = state_at[unsigned(indices[k] + by)], data[k]


@kernel
def drop_shifted(
    lengths: Ints, columns: Ints, weights: Floats, pattern: Ints, shift: Ints
) -> tuple[int, int]:
    """Drop each row that is the last one kept, shifted. Returns the rows and entries left.

    `pattern` and `shift` get each row's place among those left, and its shift from there.
    """
    kept = end = at = 0
    for row in range(len(lengths)):
        length = lengths[row]
        alike = kept > 0 and lengths[kept - 1] == length
        by, k = (columns[at] - columns[end - length] if alike else 0), 0
        while alike and k < length:
            here, there = unsigned(at + k), unsigned(end - length + k)
            alike = weights[here] == weights[there] and columns[here] == columns[there] + by
            k += 1
        if not alike:
            for k in range(length if end < at else 0):
                here, there = unsigned(at + k), unsigned(end + k)
                columns[there], weights[there] = columns[here], weights[here]
            lengths[kept], kept, end, by = length, kept + 1, end + length, 0
        pattern[row], shift[row], at = kept - 1, by, at + length
    return kept, end
