"""An iterative solver for a chain's matrix: conjugate residuals, preconditioned on demand.

ILU(0) alone solves chains that mix fast or run one way. A chain that diffuses slowly, as queues do,
gets aggregation multigrid: groups of states are solved as one, level by level (a W-cycle).
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from dpopt.algorithms.kernels import sparse
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.sparse import Matrix, add_multiple, dot
from dpopt.algorithms.kernels.sweeps import expect_rows

Operator = Callable[[Floats], Floats]

DENSE_STATES = 99  # for a larger dense LU, BLAS wakes threads, and stalls if the cores are busy
DIRECTIONS = 30  # how many earlier search directions are kept
GRACE = 7  # steps before the rate is judged: the first few go to the constant vector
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
    expect_rows(*matrix[:3], x, out, 0, len(x))  # a second thread would only slow the next step
    return out


def conjugate_residuals(
    apply: Operator,
    precondition: Operator,
    residual: Floats,
    x: Floats,
    goal: float,
    steps: int,
    patient: bool,
) -> bool:
    """Update x and its residual in place until the residual's squared norm is at most `goal`.

    Unless patient, give up as soon as the rate so far would take more than `steps`.
    """
    kept: deque[tuple[Floats, Floats, float]] = deque(maxlen=DIRECTIONS)
    first = size = dot(residual, residual)
    before = np.inf
    for step in range(steps):
        on_course = patient or step < GRACE or size <= first * (goal / first) ** (step / steps)
        if size <= goal or not on_course:
            break
        # A residual that has hardly moved would only give the same direction again.
        direction = precondition(residual if not kept or size < 0.8 * before else kept[-1][1])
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
        before, size = size, dot(residual, residual)
    return size <= goal


class Level:
    """Approximate inverses of one nonsingular M-matrix."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.size = matrix, len(matrix.pivots)
        self._factors = matrix._replace(data=matrix.data.copy())
        widest = max(4, ELIMINATION_WORK // len(matrix.data))
        sparse.factor_incompletely(self._factors, widest, np.full(self.size, -1, np.int32))
        self._needs_groups = False

    def solve(
        self, apply: Operator, b: Floats, reduction: float, steps: int, relative: bool
    ) -> tuple[Floats, float]:
        """Try to cut the residual of `apply(x) = b`, a system close to this one, by `reduction`.

        If `relative`, vectors that differ by a constant count as equal. Returns x, and the
        share of the residual that is left.
        """

        def centred(vector: Floats) -> Floats:
            return np.subtract(vector, vector.mean(), out=vector) if relative else vector

        def run(precondition: Operator, steps: int, patient: bool) -> bool:
            operators = (lambda v: centred(apply(v)), lambda v: centred(precondition(v)))
            return conjugate_residuals(*operators, residual, x, goal, steps, patient)

        residual, x = centred(b.copy()), np.zeros(self.size)
        goal = reduction**2 * (first := dot(residual, residual))
        if goal and (self._needs_groups or not run(self._smooth, PLAIN_STEPS, False)):
            self._needs_groups = True
            run(self._cycle, steps, True)
        return x, (dot(residual, residual) / first) ** 0.5 if first else 0.0

    def _smooth(self, b: Floats) -> Floats:
        x = np.empty(self.size)
        sparse.apply_factors(self._factors, b, x)
        return x

    def _then(self, x: Floats, b: Floats, correct: Operator) -> Floats:
        """Improve x, an approximate solution, by solving approximately for what it misses."""
        missed = multiply(self.matrix, x)
        x += correct(np.subtract(b, missed, out=missed))
        return x

    @cached_property
    def _by_groups(self) -> Operator:
        matrix, group = self.matrix, np.arange(self.size)
        for _ in range(PAIRINGS):
            matrix, pairs = _halved(matrix)
            group = np.append(pairs, -1)[group]
        count = len(matrix.pivots)
        group[group < 0] = count
        if not 0 < count < 0.7 * self.size:
            return np.zeros_like
        if count <= DENSE_STATES:
            lu, swaps, _ = dgetrf(as_dense(matrix))
        else:
            below, twice = Level(matrix), 3 * len(matrix.data) < len(self.matrix.data)

        def solve(b: Floats) -> Floats:
            b = np.bincount(group, b, count + 1)[:count]
            x = dgetrs(lu, swaps, b)[0] if count <= DENSE_STATES else below._cycle(b)
            if count > DENSE_STATES and twice:
                x = below._then(x, b, below._cycle)
            return np.append(x, 0.0).take(group)

        return solve

    def _cycle(self, b: Floats) -> Floats:
        return self._then(self._then(self._smooth(b), b, self._by_groups), b, self._smooth)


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
