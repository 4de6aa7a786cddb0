"""An iterative solver for a chain's matrix: conjugate residuals, preconditioned on demand.

ILU(0) alone solves chains that mix fast or run one way. A chain that diffuses slowly, as queues do,
gets aggregation multigrid: groups of states are solved as one, level by level (Notay's K-cycle).
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from dpopt.kernels import sparse
from dpopt.kernels.base import Floats, Ints
from dpopt.kernels.sparse import Matrix, add_multiple, dot

Operator = Callable[[Floats], Floats]

DENSE_STATES = 200  # up to here a dense LU is the quickest of all
DIRECTIONS = 8  # how many earlier search directions are kept
PLAIN_STEPS = 25  # multigrid costs about this many steps of ILU(0)
ELIMINATION_WORK = 5_000_000  # multiply-adds that ILU(0) may spend, beyond four per entry
PAIRINGS = 3  # each level is about 2**PAIRINGS times smaller


def as_scipy(matrix: Matrix) -> sp.csr_array:
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (len(matrix.pivots),) * 2)


def _row_numbers(indptr: Ints) -> Ints:
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def as_dense(matrix: Matrix) -> Floats:
    dense = np.zeros((len(matrix.pivots),) * 2)
    dense[_row_numbers(matrix.indptr), matrix.indices] = matrix.data
    return dense


def transposed(matrix: Matrix) -> Matrix:
    flipped = as_scipy(matrix).tocsc()
    pivots = np.flatnonzero(flipped.indices == _row_numbers(flipped.indptr)).astype(np.int32)
    return Matrix(flipped.indptr, flipped.indices, flipped.data, pivots)


def multiply(matrix: Matrix, x: Floats) -> Floats:
    out = np.empty(len(x))
    sparse.multiply(matrix, x, out)
    return out


def conjugate_residuals(
    apply: Operator,
    precondition: Operator,
    residual: Floats,
    x: Floats,
    goal: float,
    steps: int,
    patient: bool = True,
) -> bool:
    """Update x and its residual in place until the residual's squared norm is at most `goal`.

    Unless patient, give up as soon as the rate so far would take more than `steps`.
    """
    kept: deque[tuple[Floats, Floats, float]] = deque(maxlen=DIRECTIONS)
    first = size = dot(residual, residual)
    for step in range(steps):
        if size <= goal or not (
            patient or step < 3 or size <= first * (goal / first) ** (step / steps)
        ):
            break
        direction = precondition(residual)
        image = apply(direction)
        for old_direction, old_image, old_length in kept:
            overlap = dot(image, old_image) / old_length
            add_multiple(image, -overlap, old_image)
            add_multiple(direction, -overlap, old_direction)
        if not 0 < (length := dot(image, image)) < np.inf:
            break
        kept.append((direction, image, length))
        distance = dot(image, residual) / length
        add_multiple(x, distance, direction)
        add_multiple(residual, -distance, image)
        size = dot(residual, residual)
    return size <= goal


class Level:
    """Approximate inverses of one nonsingular M-matrix."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.size = matrix, len(matrix.pivots)
        self._factors = matrix._replace(data=matrix.data.copy())
        widest = max(4, ELIMINATION_WORK // len(matrix.data))
        sparse.factor_incompletely(self._factors, widest, np.full(self.size, -1, np.int32))
        self._needs_groups = False

    def solve(self, apply: Operator, b: Floats, reduction: float, steps: int) -> Floats:
        """Try to cut the residual of `apply(x) = b`, a system close to this one, by `reduction`."""
        residual, x, goal = b.copy(), np.zeros(self.size), reduction**2 * dot(b, b)
        if not self._needs_groups:
            quick = conjugate_residuals(apply, self._smooth, residual, x, goal, PLAIN_STEPS, False)
            self._needs_groups = not quick
        if self._needs_groups:
            conjugate_residuals(apply, self._cycle, residual, x, goal, steps)
        return x

    def _apply(self, x: Floats) -> Floats:
        return multiply(self.matrix, x)

    def _smooth(self, b: Floats) -> Floats:
        x = np.empty(self.size)
        sparse.apply_factors(self._factors, b, x)
        return x

    @cached_property
    def _coarse(self) -> tuple[Ints, int, Operator]:
        """Each state's group (one past the last if it has none), their number, and a solver."""
        matrix, group = self.matrix, np.arange(self.size)
        for _ in range(PAIRINGS):
            matrix, pairs = _halved(matrix)
            group = np.append(pairs, -1)[group]
        count = len(matrix.pivots)
        group[group < 0] = count
        if not 0 < count < 0.7 * self.size:
            return group, count, np.zeros_like
        if count <= DENSE_STATES:
            lu, swaps, _ = dgetrf(as_dense(matrix))
            return group, count, lambda b: dgetrs(lu, swaps, b)[0]
        below, steps = Level(matrix), 2 if 3 * len(matrix.data) < len(self.matrix.data) else 1

        def solve(b: Floats) -> Floats:
            x = np.zeros(count)
            conjugate_residuals(below._apply, below._cycle, b, x, 0.01 * dot(b, b), steps)
            return x

        return group, count, solve

    def _cycle(self, b: Floats) -> Floats:
        group, count, solve = self._coarse
        x = np.append(solve(np.bincount(group, b, count + 1)[:count]), 0.0).take(group)
        return x + self._smooth(b - self._apply(x))


def _halved(matrix: Matrix) -> tuple[Matrix, Ints]:
    size, entries = len(matrix.pivots), len(matrix.data)
    group = np.full(size, -1, np.int32)
    count = sparse.pair_up(matrix, group)
    starts, members = np.zeros(count + 2, np.int32), np.empty(size, np.int32)
    sparse.list_members(group, starts, members)
    indptr, pivots = np.empty(count + 1, np.int32), np.empty(count, np.int32)
    out = Matrix(indptr, np.empty(entries, np.int32), np.empty(entries), pivots)
    sparse.coarsen(matrix, group, starts, members, out, np.full(count, -1, np.int32))
    return out._replace(indices=out.indices[: indptr[-1]], data=out.data[: indptr[-1]]), group
