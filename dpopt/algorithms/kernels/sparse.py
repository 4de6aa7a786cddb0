"""Building blocks of the iterative linear solver."""

from typing import NamedTuple

from dpopt.algorithms.kernels.base import Floats, Ints, kernel, summing, unsigned


class Matrix(NamedTuple):
    """A square CSR matrix with sorted columns, whose diagonal entries are all stored."""

    indptr: Ints
    indices: Ints
    data: Floats
    pivots: Ints  # where the diagonal entries are


@kernel
def factor_incompletely(matrix: Matrix, widest: int, where: Ints) -> None:
    """ILU(0) in place, leaving each pivot inverted. `where` is scratch, filled with -1.

    A row with more than `widest` entries left of its pivot is only scaled, as in Gauss-Seidel.
    """
    indptr, indices, data, pivots = matrix
    for row in range(len(pivots)):
        begin, end, diagonal = unsigned(indptr[row]), unsigned(indptr[row + 1]), data[pivots[row]]
        narrow = 0 < pivots[row] - indptr[row] <= widest
        for k in range(begin, end if narrow else begin):
            where[unsigned(indices[k])] = k
        for k in range(begin, unsigned(pivots[row])):
            above = unsigned(indices[k])
            factor = data[k] = data[k] * data[unsigned(pivots[above])]
            if not narrow:
                continue
            for j in range(unsigned(pivots[above] + 1), unsigned(indptr[unsigned(above + 1)])):
                target = where[unsigned(indices[j])]
                if target >= indptr[row]:
                    data[unsigned(target)] -= factor * data[j]
        pivot = data[pivots[row]]
        data[pivots[row]] = 1.0 / (pivot if pivot > 1e-14 * diagonal else diagonal or 1.0)


@kernel
def apply_factors(factors: Matrix, b: Floats, x: Floats) -> None:
    """x = (LU)⁻¹b."""
    indptr, indices, data, pivots = factors
    for row in range(len(pivots)):
        total, k = b[row], unsigned(indptr[row])
        while k < unsigned(pivots[row]):
            total -= data[k] * x[unsigned(indices[k])]
            k = unsigned(k + 1)
        x[row] = total
    for row in range(len(pivots) - 1, -1, -1):
        total, pivot = x[unsigned(row)], unsigned(pivots[unsigned(row)])
        k = unsigned(indptr[unsigned(row + 1)] - 1)
        while k > pivot:
            total -= data[k] * x[unsigned(indices[k])]
            k = unsigned(k - 1)
        x[unsigned(row)] = total * data[pivot]


@kernel
def pair_up(matrix: Matrix, group: Ints) -> int:
    """Group each state with its likeliest free successor. `group` starts as -1.

    A state with no successor joins no group. Returns the number of groups.
    """
    indptr, indices, data, _ = matrix
    count = 0
    for row in range(len(group)):
        if group[row] < 0:
            strongest, free, anyone, partner = 0.0, 0.0, -1, -1
            for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                if data[k] < strongest:
                    strongest, anyone = data[k], indices[k]
                if data[k] < free and group[unsigned(indices[k])] < 0:
                    free, partner = data[k], indices[k]
            if partner >= 0 and free <= strongest / 4:
                group[row] = group[partner] = count
                count += 1
            elif anyone >= 0:
                group[row] = count
                count += 1
    return count


@kernel
def list_members(group: Ints, starts: Ints, members: Ints) -> None:
    """A counting sort: group g is `members[starts[g]:starts[g + 1]]`. `starts` begins as zeros."""
    for label in group:
        starts[label + 2] += label >= 0
    for label in range(2, len(starts)):
        starts[label] += starts[label - 1]
    for state, label in enumerate(group):
        if label >= 0:
            members[starts[label + 1]] = state
            starts[label + 1] += 1


@kernel
def coarsen(
    matrix: Matrix, group: Ints, starts: Ints, members: Ints, out: Matrix, where: Ints
) -> None:
    """Add up the rows and columns of each group. `where` is scratch, filled with -1."""
    indptr, indices, data, _ = matrix
    new_indptr, columns, sums, pivots = out
    end = new_indptr[0] = 0
    for row in range(len(pivots)):
        begin = end
        for at in range(unsigned(starts[row]), unsigned(starts[row + 1])):
            member = members[at]
            for k in range(unsigned(indptr[member]), unsigned(indptr[member + 1])):
                column = group[unsigned(indices[k])]
                if column >= 0:
                    if where[unsigned(column)] < begin:
                        where[unsigned(column)] = end
                        columns[unsigned(end)], sums[unsigned(end)] = column, 0.0
                        end += 1
                    sums[unsigned(where[unsigned(column)])] += data[k]
        gap = (end - begin) // 4 + 1
        while gap:  # Shell sort, in place
            for k in range(begin + gap, end):
                column, total, j = columns[unsigned(k)], sums[unsigned(k)], k
                while j - gap >= begin and columns[unsigned(j - gap)] > column:
                    columns[unsigned(j)] = columns[unsigned(j - gap)]
                    sums[unsigned(j)] = sums[unsigned(j - gap)]
                    j -= gap
                columns[unsigned(j)], sums[unsigned(j)] = column, total
            gap = 0 if gap == 1 else max(gap // 3, 1)
        for k in range(begin, end):
            if columns[unsigned(k)] == row:
                pivots[row] = k
        new_indptr[row + 1] = end


@summing
def dot(a: Floats, b: Floats) -> float:
    """On one thread: BLAS would wake several, which costs more than it saves."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def add_multiple(target: Floats, factor: float, vector: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * vector[i]
