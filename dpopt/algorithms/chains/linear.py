"""A chain's linear system (I - γP)x = b and its transpose, solved directly or iteratively.

Assumptions. γ < 1; or each recurrent class is anchored, or is a single absorbing state.

Stopping rule. `solve` cuts the residual by a given factor. `values` and `flows` refine its result
until the correction is negligible. None proves an error bound: the stopping tests check the result.
"""

from collections.abc import Callable
from functools import cached_property, partial
from math import exp, log1p
from typing import Literal

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains import multigrid, products
from dpopt.algorithms.chains.elimination import AnchoredFactors, Factors, is_grid
from dpopt.algorithms.chains.multigrid import Level
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.chains.structure import bandwidth
from dpopt.algorithms.kernels import chains, residuals
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.algorithms.kernels.sparse import Matrix
from dpopt.errors import ConvergenceError

LinearSolver = Literal["auto", "direct", "iterative"]

DIRECT_STATES = 200  # up to here an LU is the quickest of all
FEW_STATES = 3_000  # up to here it is still quicker than multigrid, unless it fills in
SMALL_LU = 1e8  # operations; a grid of `FEW_STATES` takes fewer, and a random graph far more
ITERATIVE_STEPS = {"auto": 100, "iterative": 5_000}
GRID_LU = 0.2  # the LU of a grid of n states takes about as long as √(0.2·n) multigrid cycles
REFINEMENTS = 10
POLISH = 1e-10  # the most by which a correction may change an LU's solution, as a share of it
ROUGH = 1e-5  # a solve is rough if it may leave more than this share of the residual
MULTIGRID_WORK, MULTIGRID_WORK_ROUGH = 5_000, 300  # its cost per entry, in a band LU's operations


class NumericalError(ConvergenceError):
    """A system that floating point cannot solve."""

    def __init__(self, message: str = "", solution: None = None) -> None:
        super().__init__(
            message
            or "A policy's equations could not be solved in double precision. Try another method, "
            "or evaluation='direct' if it was 'iterative'."
        )


def _along_paths(chain: ModelArrays, b: Floats, transposed: bool) -> Floats:
    """The sum of (γP)ᵏb where each state has one successor, doubling the terms at each step."""
    x, ahead, carry, steps = b.copy(), chain.indices.astype(np.intp), chain.discount, 1.0
    while carry > 0:
        x += carry * (np.bincount(ahead, x, len(x)) if transposed else x.take(ahead))
        ahead, steps = ahead.take(ahead), 2 * steps
        carry = (
            chain.discount**steps
            if chain.one_minus_discount > 0.5
            else exp(steps * log1p(-chain.one_minus_discount))
        )
    return x


class System:
    """The matrix I - γP of a chain, plus a 1 in column `anchor[s]` of each row s that has one.

    An anchor makes the singular system of a recurrent class regular: x at the anchor is then the
    class's gain, and x is a relative value.
    """

    def __init__(self, chain: ModelArrays, how: LinearSolver = "auto", anchor: Ints | None = None):
        check_time()
        self.chain, self.how, self.anchor = chain, how, anchor
        self.size = size = chain.states
        large = how == "auto" and size > DIRECT_STATES
        discounted = anchor is None and chain.one_minus_discount > 0
        self._deterministic = large and discounted and dyn.is_deterministic(chain)
        self.direct = how != "iterative" and (self._deterministic or not large)
        self._anchored = np.zeros(size, bool) if anchor is None else anchor >= 0
        self._levels: dict[bool, tuple[Matrix, Level]] = {}
        # A chain that is not written out is solved by products, for as long as that converges.
        regular = discounted or (anchor is not None and self._anchored.all())
        self._by_products = isinstance(chain, ShiftedArrays) and regular and not self.direct

    @cached_property
    def _matrix(self) -> Matrix:
        chain, size = self.chain, self.size
        indptr, pivots = np.empty(size + 1, np.int32), np.empty(size, np.int32)
        indices, data = np.empty(len(chain.data) + size, np.int32), np.empty(len(chain.data) + size)
        chains.system_rows(chain, self._anchored, indptr, pivots, indices, data)
        return Matrix(indptr, indices[: indptr[-1]], data[: indptr[-1]], pivots)

    @cached_property
    def factors(self) -> Factors | AnchoredFactors:
        leak = self.chain.one_minus_discount + self._holding
        if self.anchor is None:
            return Factors(self._matrix, leak)
        return AnchoredFactors(self._matrix, leak, self.anchor)

    def _solve_directly(self, b: Floats, transposed: bool) -> Floats:
        if self._deterministic:
            return _along_paths(self.chain, b, transposed)
        return self.factors.solve(b, transposed)

    @cached_property
    def _holding(self) -> Mask:
        """The states that nothing leaves, unless a discount or an anchor fixes their value."""
        if self._by_products:
            return np.zeros(self.size, bool)
        stays = (self._matrix.indptr[1:] - self._matrix.indptr[:-1]) == 1
        return stays & ~self._anchored & (self.chain.one_minus_discount == 0)

    def _anchoring(self, x: Floats, transposed: bool) -> Floats | float:
        """What the anchors add to the product with x."""
        if self.anchor is None:
            return 0.0
        if transposed:
            return np.bincount(self.anchor[self._anchored], x[self._anchored], self.size)
        return dyn.of_policy(x, self.anchor)

    @cached_property
    def grid(self) -> bool:
        """Whether the states, in this order or another, lie as those of a grid do."""
        matrix = multigrid.as_scipy(self._matrix)
        return is_grid(matrix) or is_grid(matrix, reorder=True)

    def _easy_to_factor(self, reduction: float) -> bool:
        """Whether, if ILU(0) is not enough, an LU beats multigrid: it is small or a narrow band.

        The more digits are wanted, the wider that band may be. A chain that has neither discount
        nor anchor may be too slow for anything else, so there a grid is narrow enough.
        """
        matrix = multigrid.as_scipy(self._matrix)
        width = bandwidth(matrix, reorder=False, hubs=True)
        if self.size <= FEW_STATES:
            widest = (SMALL_LU / self.size) ** 0.5
            return width <= widest or bandwidth(matrix) <= widest
        if self.anchor is None and not self.chain.one_minus_discount and self.grid:
            return True
        work = MULTIGRID_WORK_ROUGH if reduction > ROUGH else MULTIGRID_WORK
        return self.size * width**2 <= work * len(self._matrix.data)

    def prefer_lu(self) -> bool:
        """Solve directly from now on, if that is allowed and cheap. Returns whether it will.

        An iterative solve cannot see how the weight is shared by states that hardly communicate.
        """
        allowed = self.how == "auto" and not self._by_products
        self.direct = self.direct or (allowed and self._easy_to_factor(0.0))
        return self.direct

    def _level(self, transposed: bool, relative: bool) -> tuple[Matrix, Level]:
        """The matrix without its anchors, and a preconditioner."""
        matrix = near = self._matrix
        if transposed:
            matrix = near = multigrid.from_scipy(multigrid.as_scipy(matrix).T)
        if self.anchor is not None:  # the preconditioner needs a regular M-matrix
            near = matrix._replace(data=matrix.data.copy())
            if relative:
                near.data[near.pivots] += 1e-9
            else:
                near.data[near.pivots[self.anchor[self._anchored]]] += 1
        return matrix, Level(near, transposed)

    def _iterate(self, b: Floats, transposed: bool, reduction: float) -> Floats | None:
        """None if it does not converge. With a single anchor it works modulo constants."""
        if self._by_products:
            added = partial(self._anchoring, transposed=transposed)
            if (x := products.solution(self.chain, added, b, transposed, reduction)) is not None:
                return x
            self._by_products = False
        relative = bool(self.anchor is not None and np.ptp(self.anchor) == 0 and not transposed)
        if transposed not in self._levels:
            self._levels[transposed] = self._level(transposed, relative)
        (matrix, level), scale = self._levels[transposed], np.abs(b).max() or 1.0

        def apply(x: Floats) -> Floats:
            image = multigrid.multiply(matrix, x)
            return image if self.anchor is None else image + self._anchoring(x, transposed)

        def steps() -> int:
            by_lu = self.how == "auto" and self._easy_to_factor(reduction)
            by_lu |= self.how == "auto" and level.cycles**2 > GRID_LU * self.size and self.grid
            return 0 if by_lu else ITERATIVE_STEPS[self.how]

        with np.errstate(all="ignore"):
            x, missed = level.solve(apply, b := b / scale, reduction, steps, relative)
            if relative:
                x += (b - apply(x)).mean() / (1 + self.chain.one_minus_discount)
        # Flows are always refined, so a rougher step will do. The LU that follows may take minutes.
        return x * scale if missed <= max(2 * reduction, 1e-3 if transposed else 1e-6) else None

    def solve(self, b: Floats, *, transposed: bool = False, reduction: float = 1e-9) -> Floats:
        """An iterative solve cuts the residual by `reduction`; under "auto" an LU backs it up."""
        check_time()
        x = None if self.direct else self._iterate(b, transposed, reduction)
        if x is None and self.how != "iterative":
            self.direct = True
            x = self._solve_directly(b, transposed)
        if x is None or not np.isfinite(x).all():
            raise NumericalError
        return x

    def values(self, reward: Floats, guess: Floats | None = None, reduction: float = 0.0) -> Floats:
        """Solve x = reward + γPx: in full, or only until the residual falls by `reduction`.

        A state that nothing leaves keeps its entry of `guess`.
        """
        chain = self.chain._replace(reward=reward)
        value = np.zeros(self.size) if guess is None else guess

        def residual(value: Floats) -> Floats:
            return dyn.advantages(chain, value)[0] - self._anchoring(value, False)

        if reduction:
            gap = dyn.backup(chain, value).backed_up - value - self._anchoring(value, False)
            return value + self.solve(gap, reduction=reduction)
        return self._refine(residual, value, False)

    def flows(self, inflow: Floats) -> Floats:
        """Solve the transposed system, whose solution is never negative.

        An absorbing state's entry counts what enters it, not the time spent there.
        """

        def residual(flow: Floats) -> Floats:
            total = inflow - self._holding * flow - self._anchoring(flow, True)
            if self._by_products:
                return total + self.chain.discount * dyn.arrivals(self.chain, flow) - flow
            carried = np.zeros(self.size)
            residuals.net_inflow(self.chain, flow, total, carried)
            return total + carried

        return np.maximum(self._refine(residual, np.zeros(self.size), True), 0.0)

    def _refine(self, residual: Callable[[Floats], Floats], x: Floats, transposed: bool) -> Floats:
        """Iterative refinement: accurate residuals make up for the digits that a solve loses."""
        # Discounting limits how much error a small residual can hide, which saves a last solve.
        previous, enough = np.inf, 1e-6 if self.chain.one_minus_discount > 1e-6 else 1e-15
        guess = x
        if self.direct:
            return self._refine_lu(residual, guess, transposed)
        for _ in range(REFINEMENTS):
            correction = self.solve(residual(x), transposed=transposed, reduction=1e-7)
            x, size = x + correction, np.abs(correction)
            largest = size.max() / (np.abs(x).max() or 1.0)
            stalled = largest > previous / 2  # at rounding, or too ill-conditioned to iterate on
            if self.direct or (stalled and largest > max(enough, 1e-12) and self.how == "auto"):
                self.direct = True  # and an LU is most accurate with no guess
                return self._refine_lu(residual, guess * self._holding, transposed)
            if (size <= 1e-10 * np.abs(x)).all() or largest <= max(enough, 1e-12 * stalled):
                break
            previous = largest
        return x

    def _refine_lu(
        self, residual: Callable[[Floats], Floats], x: Floats, transposed: bool
    ) -> Floats:
        """One correction, unless it is large: on a chain of some 1e20 steps it is all rounding."""
        x = x + self.solve(b := residual(x), transposed=transposed)
        correction, size = self._solve_directly(residual(x), transposed), np.abs(x)
        if self.anchor is not None or b.min() < 0 < b.max():
            # Where terms cancel, a small entry is no more exact than a large one; but a gain is.
            size = np.where(self.anchor == np.arange(self.size), np.abs(b).max(), size.max())
        return x + correction if (np.abs(correction) <= POLISH * size).all() else x
