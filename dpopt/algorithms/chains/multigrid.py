"""An iterative solver for Ax = b with A = I - γP: generalised conjugate residuals (GCR).

Assumptions. The preconditioner is built from a nonsingular M-matrix, which is A or close to it.

Stopping rule. The residual's 2-norm has fallen by a given factor, or the steps are used up. The
share that is left is returned, for the caller to judge.

ILU(0) alone preconditions chains that mix fast or are nearly triangular. If it converges slowly, as
on queues, it becomes the smoother of an aggregation multigrid W-cycle.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.kernels import sparse
from dpopt.algorithms.kernels.backups import expect_rows
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.elimination import apply_transposed
from dpopt.algorithms.kernels.sparse import Matrix, add_multiple, dot

Operator = Callable[[Floats], Floats]

DENSE_STATES = 99  # for a larger dense LU, BLAS wakes threads, and stalls if the cores are busy
DIRECTIONS = 30  # how many earlier search directions are kept
GRACE = 7  # steps before the rate is judged: the first few go to the constant vector
PLAIN_STEPS = 25  # multigrid costs about this many steps of ILU(0)
ELIMINATION_WORK = 5_000_000  # multiply-adds that ILU(0) may spend, beyond four per entry
PAIRINGS = 2  # each level is about 2**PAIRINGS times smaller


def as_scipy(matrix: Matrix) -> sp.csr_array:
    return sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (len(matrix.pivots),) * 2)


def _row_numbers(indptr: Ints) -> Ints:
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def as_dense(matrix: Matrix) -> Floats:
    dense = np.zeros((len(matrix.pivots),) * 2)
    dense[_row_numbers(matrix.indptr), matrix.indices] = matrix.data
    return dense


def from_scipy(matrix: sp.sparray) -> Matrix:
    """Of a square matrix that stores its whole diagonal, and has sorted columns as CSR."""
    rows = matrix.tocsr()
    pivots = np.flatnonzero(rows.indices == _row_numbers(rows.indptr)).astype(np.int32)
    return Matrix(rows.indptr, rows.indices, rows.data, pivots)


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

    Returns whether it is. Unless `patient`, gives up once the rate so far would not get there
    within `steps`.
    """
    kept: deque[tuple[Floats, Floats, float]] = deque(maxlen=DIRECTIONS)
    first = size = dot(residual, residual)
    before = np.inf
    for step in range(steps):
        on_course = patient or step < GRACE or size <= first * (goal / first) ** (step / steps)
        if size <= goal or not on_course:
            break
        check_time()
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
    """One level of the multigrid: `smooth` and `cycle` are approximate inverses of its matrix."""

    def __init__(self, matrix: Matrix, of_flows: bool = False) -> None:
        self.matrix, self.size, self.of_flows = matrix, len(matrix.pivots), of_flows
        self._factors = matrix._replace(data=matrix.data.copy())
        widest = max(4, ELIMINATION_WORK // len(matrix.data))
        sparse.factor_incompletely(self._factors, widest, np.full(self.size, -1, np.int32))
        self._needs_multigrid, self.cycles = False, 0

    def solve(
        self, apply: Operator, b: Floats, reduction: float, steps: Callable[[], int], relative: bool
    ) -> tuple[Floats, float]:
        """Try to cut the residual of `apply(x) = b`, a system close to this one, by `reduction`.

        If ILU(0) is not enough, `steps` says how many multigrid may take. If `relative`, vectors
        that differ by a constant count as equal. Returns x, and the share of the residual left.
        """

        def centred(vector: Floats) -> Floats:
            return np.subtract(vector, vector.mean(), out=vector) if relative else vector

        def run(precondition: Operator, steps: int, patient: bool) -> bool:
            operators = (lambda v: centred(apply(v)), lambda v: centred(precondition(v)))
            return conjugate_residuals(*operators, residual, x, goal, steps, patient)

        residual, x = centred(b.copy()), np.zeros(self.size)
        goal = reduction**2 * (first := dot(residual, residual))
        if goal and (self._needs_multigrid or not run(self.smooth, PLAIN_STEPS, False)):
            self._needs_multigrid = True
            run(self.cycle, steps(), True)
        return x, (dot(residual, residual) / first) ** 0.5 if first else 0.0

    def smooth(self, b: Floats) -> Floats:
        """Solve with the ILU(0) factors."""
        x = np.empty(self.size)
        sparse.apply_factors(self._factors, b, x)
        return x

    def _corrected(self, x: Floats, b: Floats, correct: Operator) -> Floats:
        """Improve x, an approximate solution, by solving approximately for what it misses."""
        missed = multiply(self.matrix, x)
        x += correct(np.subtract(b, missed, out=missed))
        return x

    @cached_property
    def _coarse_correction(self) -> Operator:
        """The coarse correction, with one unknown per group. It is 0 if few states pair up.

        A group's equations are weighted by how often its states are visited, as far as the ILU can
        tell. Or else the thin edge of a queue, where the chain stays, would be lost in its group.
        """
        group, visits = np.arange(self.size), np.ones(self.size)
        if not self.of_flows:  # whose equations are weighted so already
            apply_transposed(self._factors, visits)
        visits = np.nan_to_num(visits / visits.max(), nan=1.0).clip(1e-12)
        matrix = self.matrix._replace(
            data=self.matrix.data * visits[_row_numbers(self.matrix.indptr)]
        )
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
            below, twice = (
                Level(matrix, self.of_flows),
                3 * len(matrix.data) < len(self.matrix.data),
            )

        def solve(b: Floats) -> Floats:
            b = np.bincount(group, b * visits, count + 1)[:count]
            x = dgetrs(lu, swaps, b)[0] if count <= DENSE_STATES else below.cycle(b)
            if count > DENSE_STATES and twice:
                x = below._corrected(x, b, below.cycle)
            return np.append(x, 0.0).take(group)

        return solve

    def cycle(self, b: Floats) -> Floats:
        """Smooth, correct on the coarser level, and smooth again."""
        self.cycles += 1
        x = self._corrected(self.smooth(b), b, self._coarse_correction)
        return self._corrected(x, b, self.smooth)


def _halved(matrix: Matrix) -> tuple[Matrix, Ints]:
    """The matrix summed over pairs of strongly linked states, and each state's group or -1."""
    size, entries = len(matrix.pivots), len(matrix.data)
    group = np.full(size, -1, np.int32)
    count = sparse.pair_up(matrix, group)
    starts, members = np.zeros(count + 2, np.int32), np.empty(size, np.int32)
    sparse.list_members(group, starts, members)
    indptr, pivots = np.empty(count + 1, np.int32), np.empty(count, np.int32)
    out = Matrix(indptr, np.empty(entries, np.int32), np.empty(entries), pivots)
    sparse.coarsen(matrix, group, starts, members, out, np.full(count, -1, np.int32))
    return out._replace(indices=out.indices[: indptr[-1]], data=out.data[: indptr[-1]]), group
