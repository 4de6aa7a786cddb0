"""Copying, checking and sharing the rows of a user's transition matrix."""

from dpopt.algorithms.kernels.backups import prefetch_row
from dpopt.algorithms.kernels.base import Floats, Ints, inlined, kernel, unsigned, wide
from dpopt.algorithms.kernels.intrinsics import AHEAD, prefetch

MIX = wide(0x9E3779B97F4A7C15)


@inlined
def _mixed(code: int) -> int:
    return (code ^ (code >> wide(29))) * MIX


@inlined
def _entry_code(indices: Ints, bits: Ints, k: int, salt: int) -> int:
    return _mixed(bits[unsigned(k)] + wide(indices[unsigned(k)] + (salt << 32)) * MIX)


@kernel
def fingerprint(
    indptr: Ints, indices: Ints, bits: Ints, rows: Ints, out: Ints, first: int, last: int
) -> None:
    """A 32-bit hash of each row's length and its first, middle and last entries."""
    for at in range(unsigned(first), unsigned(last)):
        if at + AHEAD < last:
            prefetch_row(indptr, indices, bits, rows[at + AHEAD])
        begin, end = indptr[unsigned(rows[at])], indptr[unsigned(rows[at] + 1)]
        code = wide(end - begin)
        if end > begin:
            code += _entry_code(indices, bits, begin, 1) + _entry_code(indices, bits, end - 1, 2)
            code += _entry_code(indices, bits, (begin + end) >> 1, 3)
        out[at] = _mixed(code) >> wide(32)


@kernel
def first_alike(codes: Ints, table: Ints, out: Ints) -> None:
    """The first position with the same code. `table` is scratch, longer and filled with -1."""
    size = wide(len(table))
    for at in range(len(codes)):
        if at + AHEAD < len(codes):
            prefetch(table, wide(codes[at + AHEAD]) * size >> wide(32))
        slot = wide(codes[at]) * size >> wide(32)
        while table[slot] >= 0 and codes[unsigned(table[slot])] != codes[at]:
            slot = slot + wide(1) if slot + wide(1) < size else wide(0)
        if table[slot] < 0:
            table[slot] = at
        out[at] = table[slot]


@kernel
def confirm_twins(
    indptr: Ints, indices: Ints, bits: Ints, twin: Ints, rows: Ints, first: int, last: int
) -> None:
    """Compare these rows in full with `twin`, a row of equal hash; reset it where they differ."""
    for at in range(first, last):
        row = rows[at]
        here, there = indptr[row], indptr[twin[row]]
        length = indptr[row + 1] - here
        differs = wide(length != indptr[twin[row] + 1] - there)
        for k in range(0 if differs else length):
            a, b = wide(here + k), wide(there + k)
            differs |= (bits[a] ^ bits[b]) | wide(indices[a] ^ indices[b])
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
        k = unsigned(indptr[unsigned(rows[at])])
        to = unsigned(starts[at])
        end = starts[unsigned(at + 1)]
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
            for entry in range(end - length, end):
                weights[entry] /= total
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
