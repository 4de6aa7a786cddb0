"""Copying, checking and sharing the rows of a user's transition matrix."""

import numpy as np

from dpopt.kernels.base import Floats, Ints, kernel, unsigned

MIX = np.uint64(0x9E3779B97F4A7C15)


@kernel
def fingerprint(
    indptr: Ints, indices: Ints, bits: Ints, rows: Ints, out: Ints, first: int, last: int
) -> None:
    """A hash of each row's length and its first, middle and last entries."""
    for at in range(first, last):
        begin, end = indptr[rows[at]], indptr[rows[at] + 1]
        code = np.uint64(end - begin)
        if end > begin:
            for k in (unsigned(begin), unsigned((begin + end) >> 1), unsigned(end - 1)):
                code = (code ^ (code >> np.uint64(29))) * MIX + np.uint64(indices[k])
                code = (code ^ (code >> np.uint64(29))) * MIX + bits[k]
        out[at] = (code ^ (code >> np.uint64(29))) * MIX


@kernel
def first_alike(codes: Ints, table: Ints, shift: int, out: Ints) -> None:
    """The first position with the same code. `table` has 2**(64 - shift) entries of -1."""
    for at in range(len(codes)):
        slot = np.int64(codes[at] >> np.uint64(shift))
        while table[slot] >= 0 and codes[table[slot]] != codes[at]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = at
        out[at] = table[slot]


@kernel
def confirm_twins(
    indptr: Ints, indices: Ints, bits: Ints, twin: Ints, first: int, last: int
) -> None:
    """Compare each row in full with its supposed twin; one that differs becomes its own."""
    for row in range(first, last):
        other = twin[row]
        if other != row:
            here, there, length = indptr[row], indptr[other], indptr[row + 1] - indptr[row]
            differs = np.uint64(length != indptr[other + 1] - there)
            for k in range(0 if differs else length):
                a, b = np.uint64(here + k), np.uint64(there + k)
                differs |= (bits[a] ^ bits[b]) | np.uint64(indices[a] ^ indices[b])
            if differs:
                twin[row] = row


@kernel
def copy_rows(
    source: tuple[Ints, Ints, Floats],
    rows: Ints,
    target: tuple[Ints, Ints, Floats],
    states: int,
    slack: float,
    first: int,
    last: int,
) -> tuple[int, bool]:
    """Copy rows, scaled to add to 1.

    Returns the first one that is no distribution to within `slack` (or -1), and whether all have
    ascending columns and no stored zero.
    """
    indptr, indices, data = source
    starts, columns, weights = target
    tidy = True
    for at in range(unsigned(first), unsigned(last)):
        k, to, end = (
            unsigned(indptr[unsigned(rows[at])]),
            unsigned(starts[at]),
            starts[unsigned(at + 1)],
        )
        total, least, previous, furthest, length = 0.0, 1.0, -1, unsigned(0), end - starts[at]
        while to < unsigned(end):
            column, weight = indices[k], data[k]
            columns[to], weights[to] = column, weight
            total += weight
            least = weight if weight < least else least
            tidy &= column > previous
            previous, furthest = column, max(furthest, unsigned(column))
            k, to = unsigned(k + 1), unsigned(to + 1)
        if not (furthest < states and least >= 0 and abs(total - 1) <= slack):
            return at, tidy
        tidy &= least > 0
        if abs(total - 1) > 1.2e-16 * length:
            weights[end - length : end] /= total
    return -1, tidy


@kernel
def renumber(indptr: Ints, rows: Ints, number: Ints, kept: Ints, starts: Ints) -> int:
    """List the distinct `rows` in `kept`, and rewrite `rows` as positions in that list.

    `number` is scratch, filled with -1. `starts` gets their row pointers. Returns their count.
    """
    count = starts[0] = 0
    for pair in range(len(rows)):
        row = unsigned(rows[pair])
        if number[row] < 0:
            number[row], kept[count] = count, row
            starts[count + 1] = starts[count] + indptr[row + 1] - indptr[row]
            count += 1
        rows[pair] = number[row]
    return count
