"""Solving a chain's linear system (I - γP)x = b, directly or by a Krylov method."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from dpopt.errors import ConvergenceError
from dpopt.kernels import chains, residuals
from dpopt.kernels.base import Dynamics, Floats, Ints
from dpopt.problems import dynamics as dyn

Evaluation = Literal["auto", "direct", "iterative"]

DENSE_STATES = 200  # up to here a dense LU is the quickest of all
DIRECT_STATES = 1_000  # up to here a sparse LU is quick even if it fills in completely
KRYLOV_STEPS = {"auto": 300, "iterative": 5_000}
REFINEMENTS = 10


class NumericalError(ConvergenceError):
    """A system that floating point cannot solve."""

    def __init__(self, message: str = "", solution: None = None) -> None:
        super().__init__(
            message
            or "A policy's equations could not be solved in double precision. Try another method, "
            "or evaluation='direct' if it was 'iterative'."
        )


class System:
    """The matrix I - γP of a chain, plus a 1 in column `anchor[s]` of each row s that has one.

    An anchor makes the singular system of a recurrent class regular: x at the anchor is then the
    class's gain, and x is a relative value.
    """

    def __init__(self, chain: Dynamics, how: Evaluation = "auto", anchor: Ints | None = None):
        self.chain, self.how, self.anchor = chain, how, anchor
        self.size = size = chain.states
        self.direct = how == "direct" or (how == "auto" and size <= DIRECT_STATES)
        self._anchored = np.zeros(size, bool) if anchor is None else anchor >= 0
        indptr, pivots = np.empty(size + 1, np.int32), np.empty(size, np.int32)
        indices, data = np.empty(len(chain.data) + size, np.int32), np.empty(len(chain.data) + size)
        chains.balance_rows(chain, self._anchored, indptr, pivots, indices, data)
        self._arrays = data[: indptr[-1]], indices[: indptr[-1]], indptr
        self._pivots = pivots

    @cached_property
    def _unanchored(self) -> sp.csr_array:
        return sp.csr_array(self._arrays, (self.size, self.size))

    @cached_property
    def _matrix(self) -> sp.csr_array:
        if self.anchor is None:
            return self._unanchored
        ones = dyn.selector(np.maximum(self.anchor, 0), self.size, self._anchored.astype(float))
        return self._unanchored + ones

    @cached_property
    def _factors(self) -> Callable[[Floats, bool], Floats]:
        """An LU without row swaps where it needs none, so that small values keep their digits."""
        if self.size > DENSE_STATES:
            threshold = 0.0 if self.anchor is None else 0.1
            try:
                sparse = splu(self._matrix.tocsc(), diag_pivot_thresh=threshold)
            except RuntimeError as error:
                raise NumericalError from error
            return lambda b, transposed: sparse.solve(b, "T" if transposed else "N")
        data, indices, indptr = self._arrays
        dense = np.zeros((self.size, self.size))
        dense[np.arange(self.size).repeat(indptr[1:] - indptr[:-1]), indices] = data
        if self.anchor is not None:
            dense[self._anchored, self.anchor[self._anchored]] += 1
        lu, swaps, _ = dgetrf(dense.T, overwrite_a=True)
        return lambda b, transposed: dgetrs(lu, swaps, b, trans=int(not transposed))[0]

    def _preconditioner(self, matrix: sp.csr_array, pivots: Ints) -> LinearOperator:
        factors = matrix.indptr, pivots, matrix.indices, matrix.data.copy()
        chains.factor_incompletely(*factors, np.full(self.size, -1, np.int32))

        def apply(vector: Floats) -> Floats:
            vector = vector.copy()
            chains.apply_factors(*factors, vector)
            return vector

        return LinearOperator(matrix.shape, apply, dtype=float)

    @cached_property
    def _forward(self) -> tuple[sp.csr_array, LinearOperator]:
        return self._matrix, self._preconditioner(self._unanchored, self._pivots)

    @cached_property
    def _backward(self) -> tuple[sp.csr_array, LinearOperator]:
        matrix = self._unanchored.T.tocsr()
        diagonal = matrix.indices == np.arange(self.size).repeat(np.diff(matrix.indptr))
        pivots = np.flatnonzero(diagonal).astype(np.int32)
        return self._matrix.T.tocsr(), self._preconditioner(matrix, pivots)

    def _krylov(self, b: Floats, transposed: bool, reduction: float) -> Floats | None:
        """BiCGSTAB with an ILU(0) preconditioner; None if it does not get there."""
        matrix, preconditioner = self._backward if transposed else self._forward
        scale = np.abs(b).max()
        if scale == 0:
            return np.zeros(self.size)
        # A start at random keeps a right side with few nonzeros from breaking the recurrence.
        sparse_side = np.count_nonzero(b) < self.size // 10
        start = 1e-3 * np.random.default_rng(0).random(self.size) if sparse_side else None
        b, steps = b / scale, KRYLOV_STEPS[self.how]
        with np.errstate(all="ignore"):
            x, _ = bicgstab(matrix, b, start, rtol=reduction, maxiter=steps, M=preconditioner)
            missed = np.linalg.norm(matrix @ x - b) / np.linalg.norm(b)
        return x * scale if missed <= max(2 * reduction, 1e-4) else None

    def solve(self, b: Floats, *, transposed: bool = False, reduction: float = 1e-9) -> Floats:
        """An iterative solve cuts the residual by `reduction`; under "auto" an LU backs it up."""
        x = None if self.direct else self._krylov(b, transposed, reduction)
        if x is None and self.how != "iterative":
            self.direct = True
            x = self._factors(b, transposed)
        if x is None or not np.isfinite(x).all():
            raise NumericalError
        return x

    def values(self, reward: Floats, guess: Floats | None = None, enough: float = 0.0) -> Floats:
        """Solve x = reward + γPx by iterative refinement, to a residual of `enough` or in full.

        A state that nothing leaves keeps its entry of `guess`.
        """
        chain = self.chain._replace(reward=reward)

        def residual(value: Floats) -> Floats:
            gap = dyn.advantages(chain, value)[0]
            return gap if self.anchor is None else gap - dyn.of_policy(value, self.anchor)

        return self._refine(
            residual, np.zeros(self.size) if guess is None else guess, enough, False
        )

    def flows(self, inflow: Floats) -> Floats:
        """Solve the transposed system, whose solution is never negative."""
        chain = self.chain
        stays = (np.diff(chain.indptr) == 1) & (
            chain.indices[chain.indptr[:-1]] == chain.row_of_pair
        )
        holding = stays & ~self._anchored & (chain.leak == 0)  # such a state counts what enters it

        def residual(flow: Floats) -> Floats:
            total, carried = inflow - holding * flow, np.zeros(self.size)
            if self.anchor is not None:
                total -= np.bincount(self.anchor[self._anchored], flow[self._anchored], self.size)
            residuals.net_inflow(self.chain, flow, total, carried)
            return total + carried

        return np.maximum(self._refine(residual, np.zeros(self.size), 0.0, True), 0.0)

    def _refine(
        self, residual: Callable[[Floats], Floats], x: Floats, enough: float, transposed: bool
    ) -> Floats:
        previous = np.inf
        for _ in range(REFINEMENTS):
            gap = residual(x)
            if (largest := np.abs(gap).max()) <= enough:
                break
            reduction = max(0.3 * enough / largest, 1e-9)
            correction = self.solve(gap, transposed=transposed, reduction=reduction)
            x, size = x + correction, np.abs(correction)
            if (size <= 1e-11 * np.abs(x)).all() or size.max() > previous / 2:
                break
            previous = size.max()
        return x
