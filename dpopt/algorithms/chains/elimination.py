"""The LU of I - γP by state elimination (Grassmann, Taksar and Heyman).

Assumptions. Every state can reach one whose row has a positive sum, or *leak*.

Eliminating a state sends what entered it on to its successors. That only adds and multiplies
probabilities, so for a right-hand side of one sign each entry of the solution is right to nearly
every digit, even if the chain takes 1e100 steps to stop. An ordinary LU loses a digit for each
factor of ten in that time.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains.multigrid import DENSE_STATES, as_scipy
from dpopt.algorithms.chains.structure import bandwidth
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask
from dpopt.algorithms.kernels.elimination import apply_transposed, eliminate
from dpopt.algorithms.kernels.sparse import Matrix, apply_factors

LEAST_LEAK = 1e-280  # is added to each row, so that no count of visits overflows
NARROW = 16  # a band of this width is factored in less time than it takes to find an order
RARE = 1e3  # a reference state is replaced if another is visited this many times more often


def is_grid(matrix: sp.csr_array, reorder: bool = False) -> bool:
    """Whether the band is no wider than a grid's, so that the LU stays sparse."""
    return bandwidth(matrix, reorder=reorder, hubs=not reorder) ** 2 <= 16 * matrix.shape[0]


def _places(matrix: Matrix) -> Ints:
    """Each state's place in an order of elimination that makes few new transitions.

    scipy gives SuperLU's orders only with a factorisation, so this asks for that of a near
    identity with the same pattern. Minimum degree is better on grids, but slow on other graphs.
    """
    size = len(matrix.pivots)
    spans = matrix.indices[matrix.indptr[1:] - 1] - matrix.indices[matrix.indptr[:-1]]
    if size <= DENSE_STATES or 8 * len(matrix.data) > size**2 or spans.max() <= NARROW:
        return np.arange(size, dtype=np.int32)
    identity = as_scipy(matrix).copy()
    leads_on = np.diff(matrix.indptr) > 1  # a transition to any other state makes no new ones
    identity.data[:] = LEAST_LEAK * leads_on[matrix.indices]
    identity.data[matrix.pivots] = 1.0
    identity.eliminate_zeros()
    order = "MMD_AT_PLUS_A" if is_grid(identity) else "COLAMD"
    options = {"SymmetricMode": True, "Equil": False, "PanelSize": 1, "Relax": 1}
    return spilu(identity.tocsc(), 1, 1, permc_spec=order, options=options).perm_c.copy()


class Factors:
    """Of the matrix with these entries off the diagonal, whose rows add up to `leak`."""

    def __init__(self, matrix: Matrix, leak: Floats, places: Ints | None = None) -> None:
        self.places = places = _places(matrix) if places is None else places
        size, done = len(places), 0
        self.order = np.empty_like(places)
        self.order[places] = np.arange(size)
        renumbered = matrix._replace(indices=places.take(matrix.indices))
        given = renumbered, self.order, leak[self.order] + LEAST_LEAK
        room, scratch = 8 * len(matrix.data), (np.zeros(size), np.empty((2, size), np.int32))
        starts, pivots = np.zeros(size + 1, np.int32), np.empty(size, np.int32)
        self.lu = lu = Matrix(starts, np.empty(room, np.int32), np.empty(room), pivots)
        while done < size:
            check_time()
            if starts[done] + size > room:
                room += room // 2
                lu.indices.resize(room, refcheck=False)
                lu.data.resize(room, refcheck=False)
            done = eliminate(*given, lu, *scratch, done)

    def solve(self, b: Floats, transposed: bool) -> Floats:
        x = b.take(self.order)
        if transposed:
            apply_transposed(self.lu, x)
        else:
            apply_factors(self.lu, x, x)
        return x.take(self.places)

    def enclose(self, b: Floats, closed: Mask | bool = True) -> tuple[Floats, Floats]:
        """The solution, and a bound on each entry's error that holds however slow the chain is.

        For b >= 0, an entry is a ratio of sums of products with one factor from each row (the
        matrix-tree theorem). So changing a row by a share θ changes it by 2θ at most. Each entry of
        the LU stands for a change of one row by six roundings, of ε/2 each (O'Cinneide's argument).
        LEAST_LEAK, and underflow, which is smaller still, lose that share of a value at each step.
        The bound may be asked for only in a `closed` set of states, which nothing leaves.
        """
        gains, losses = (self.solve(np.maximum(part, 0.0), False) for part in (b, -b))
        gross, steps = gains + losses, self.solve(np.ones(len(b)), False)
        leaked = LEAST_LEAK * steps.max(where=closed, initial=0.0)
        if not leaked < EPSILON:
            return gains - losses, np.full(len(b), np.inf)
        lost = self.solve(LEAST_LEAK * (gross + 2 * leaked * gross.max() + 1), False)
        return gains - losses, np.expm1(7 * EPSILON * self.lu.indptr[-1]) * gross + 2 * lost


class AnchoredFactors:
    """Of such a matrix plus a 1 in column `anchor[s]` of each row s that has one: see `System`.

    Each class gets a leak of 1 at a reference state. The flows from there are in proportion to
    the stationary distribution, and the values, net of the gain, are relative values. Their
    rounding grows with the time to reach the reference, so that should be a busy state.
    """

    def __init__(self, matrix: Matrix, leak: Floats, anchor: Ints) -> None:
        self.leak, self.inside, states = leak, anchor >= 0, np.arange(len(anchor))
        self.anchor, places = np.where(self.inside, anchor, states), _places(matrix)
        reference = 1.0 * (anchor == states)
        while True:
            self.factors = Factors(matrix, leak + reference, places)
            visits = self.factors.solve(reference, True)
            if not visits.max() > RARE:
                break
            ranked = np.argsort(-visits * self.inside, kind="stable")
            busiest = ranked[np.unique(self.anchor[ranked], return_index=True)[1]]
            reference = np.bincount(busiest, self.inside[busiest], len(anchor))
        self.reference = reference
        self.shares = visits / np.where(self.inside, self._by_class(visits), 1.0)

    def _by_class(self, by_state: Floats) -> Floats:
        return np.bincount(self.anchor, by_state * self.inside)[self.anchor]

    def enclose(self, reward: Floats, closed: Mask | bool = True) -> tuple[Floats, Floats]:
        """Each class's gain and its error bound; `closed` holds the recurrent states.

        The gain is the reward over the time from the reference state to the leak (renewal reward).
        """
        ends = [
            x
            for b in (reward, np.ones_like(reward))
            for x in self.factors.enclose(b * closed, closed)
        ]
        with np.errstate(all="ignore"):
            paid, paid_error, time, time_error = (self._by_class(x * self.reference) for x in ends)
            gain = paid / time
            error = (paid_error + np.abs(gain) * time_error) / (time - time_error)
        return gain, np.where(error >= 0, error + 2 * EPSILON * np.abs(gain), np.inf)

    @np.errstate(over="ignore", invalid="ignore")  # `System` refuses what is not finite
    def solve(self, b: Floats, transposed: bool) -> Floats:
        """Transposed, it needs a chain without discounting."""
        if transposed:
            total = self._by_class(b)
            x = self.factors.solve(b - total * (self.anchor == np.arange(len(b))), True)
            return x + (total - self._by_class(x)) * self.shares
        gain = self._by_class(self.shares * b)
        x = self.factors.solve(b - gain, False)
        at_anchor = x[self.anchor] * self.inside
        return (x - at_anchor) + (gain + self.leak * at_anchor) / (1 + self.leak)
