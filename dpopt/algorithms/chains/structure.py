"""What the transition graph alone decides: reachability, end components, recurrent classes."""

from functools import cached_property
from typing import cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra, reverse_cuthill_mckee

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains import products
from dpopt.algorithms.chains.components import Components, find_components
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.kernels import graphs
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays

HUB = 10  # a column is a hub if this many times more rows use it than use the median column
STRIDE = 37  # between sampled rows: a prime, so as not to fall in step with a grid


def recurrent_classes(chain: ModelArrays) -> Ints:
    """Each state's recurrent class, numbered from 0, or -1 if it is transient."""
    if isinstance(chain, ShiftedArrays) and (found := products.sole_class(chain)) is not None:
        return found - 1
    count, label = connected_components(dyn.row_matrix(chain), connection="strong")
    source = np.repeat(label, np.diff(chain.indptr))
    closed = np.ones(count, bool)
    closed[source[source != label[chain.indices]]] = False
    return np.where(closed[label], (np.cumsum(closed) - 1)[label], -1)


def reachable(chain: ModelArrays, start: Floats) -> Mask:
    """The states that the chain can get to from a start distribution."""
    if (
        isinstance(chain, ShiftedArrays)
        and (found := products.reached(chain, start > 0)) is not None
    ):
        return found
    steps = dijkstra(dyn.row_matrix(chain), indices=np.flatnonzero(start), min_only=True)
    return np.isfinite(steps)


def bandwidth(matrix: sp.csr_array, *, reorder: bool = True, hubs: bool = False) -> float:
    """The mean distance between a row's first and last columns. An LU costs about n·bandwidth².

    It is of the order of 1 for a single queue, √n for a grid, and n for a random graph.

    Args:
        matrix: Of any shape. With `hubs`, no row may be empty.
        reorder: Whether to order the columns by reverse Cuthill-McKee first. If not, rows are only
            sampled, which costs next to nothing, and their columns must be sorted.
        hubs: Whether to count the columns that very many rows use, such as the gain or the state
            after a replacement. A factorisation can leave those to the end.
    """
    if not hubs:
        uses = np.bincount(matrix.indices, minlength=matrix.shape[1])
        matrix = matrix[:, (uses > 0) & (uses <= HUB * np.median(uses))]
        matrix = matrix[np.diff(matrix.indptr) > 0]
    starts, ends, columns = matrix.indptr[:-1], matrix.indptr[1:], matrix.indices
    if not len(starts):
        return 0.0
    if not reorder:
        return float((columns[ends[::STRIDE] - 1] - columns[starts[::STRIDE]]).mean())
    first = columns[starts].repeat(ends - starts)
    links = sp.csr_array((np.ones(len(columns)), (first, columns)), (matrix.shape[1],) * 2)
    place = np.argsort(reverse_cuthill_mckee(links))[columns]
    return float((np.maximum.reduceat(place, starts) - np.minimum.reduceat(place, starts)).mean())


def _transposed(starts: Ints, columns: Ints, width: int) -> tuple[Ints, Ints]:
    pattern = np.ones(len(columns), bool), columns, starts
    flipped = sp.csr_array(pattern, (len(starts) - 1, width)).tocsc()
    return flipped.indptr, flipped.indices


class Graph:
    """Searches over a model's pairs. `usable` always says which of them a policy may take."""

    def __init__(self, model: ModelArrays) -> None:
        self.model = model
        self._components: Components | None = None

    def components_within(self, most: int) -> Components | None:
        """The strongly connected components, unless one has more than `most` states."""
        found = self._components = self._components or find_components(self.model, most=most)
        return found if found and found.largest <= most else None

    @cached_property
    def components(self) -> Components:
        return cast(Components, self.components_within(self.model.states))

    @cached_property
    def lasting(self) -> Mask:
        """The pairs of all end components, and perhaps more: one round of `end_components`."""
        return self._within(self.components, ~self.self_loops) | self.self_loops

    def _within(self, found: Components, usable: Mask) -> Mask:
        """The usable pairs that can keep a policy within a component for ever."""
        inside = usable & self._staying(found.label)
        if not inside.any() or np.array_equal(inside, usable):
            return inside
        return self._avoiding(inside, safe=(found.sizes == 1).take(found.label))

    def _staying(self, label: Ints) -> Mask:
        stays = np.empty(self.model.pairs, bool)
        graphs.mark_staying(self.model, label, np.empty(self.model.rows, np.int32), stays)
        return stays

    @cached_property
    def owner(self) -> Ints:
        return dyn.owners(self.model)

    @cached_property
    def reverse(self) -> graphs.Reverse:
        model = self.model
        into = _transposed(model.indptr, model.indices, model.states)
        each = np.arange(model.pairs + 1, dtype=np.int32)
        users = _transposed(each, model.row_of_pair, model.rows)
        return graphs.Reverse(*into, *users, self.owner)

    @cached_property
    def self_loops(self) -> Mask:
        """Pairs that never leave their state."""
        return self._staying(np.arange(self.model.states, dtype=np.int32))

    def having(self, pairs: Mask) -> Mask:
        """The states that own one of these pairs."""
        return np.bincount(self.owner[pairs], minlength=self.model.states) > 0

    def distances(self, targets: Mask, usable: Mask) -> Ints:
        """Each state's shortest path to a target, in steps; -1 if it has none."""
        return self.search(targets, usable)[0]

    def search(self, targets: Mask, usable: Mask | None = None) -> tuple[Ints, Ints]:
        """The distances, and the states that have one, in the order found."""
        check_time()
        distance, queue = targets.astype(np.int32) - 1, np.empty(self.model.states, np.int32)
        size, seen = int(np.count_nonzero(targets)), np.zeros(self.model.rows, bool)
        queue[:size] = np.flatnonzero(targets)
        usable = np.ones(self.model.pairs, bool) if usable is None else usable
        graphs.search_backwards(self.reverse, usable, distance, queue, size, seen)
        return distance, queue[: np.count_nonzero(distance >= 0)]

    def approach(self, targets: Mask, usable: Mask) -> Ints:
        """A pair that may bring each state nearer a target; -1 at targets and where none can.

        Of those that may, it takes the nearest on average: any would arrive in the end, but one
        that mostly drifts away needs exponentially long.
        """
        model, distance = self.model, self.distances(targets, usable)
        steps = np.where(distance < 0, float(model.states), distance)
        least = np.minimum.reduceat(steps[model.indices], model.indptr[:-1])[model.row_of_pair]
        nearer = usable & (least < distance[self.owner])
        mean = dyn.expected_by_row(model, steps)[model.row_of_pair]
        return dyn.best_pairs(model, np.where(nearer, -mean, -np.inf))

    def _avoiding(self, usable: Mask, safe: Mask) -> Mask:
        """Drop, in place, the pairs that risk a state which is not `safe` and has no pair left."""
        left, queue = np.zeros((2, self.model.states), np.int32)
        graphs.prune(self.reverse, usable, safe, left, queue, np.zeros(self.model.rows, bool))
        return usable

    def surely_reaching(self, targets: Mask) -> tuple[Mask, Mask]:
        """The states that can reach a target with probability 1, and the pairs that keep it so."""
        winning, label = np.ones(self.model.states, bool), self.components.label
        onward = np.zeros(self.components.count, bool)
        onward[label[self.owner[~self.lasting]]] = onward[label[targets]] = True
        if onward.all():  # each component has a target or a way out
            return winning, np.ones(self.model.pairs, bool)
        usable = ~self.self_loops
        while not np.array_equal(reaching := self.distances(targets, usable) >= 0, winning):
            winning, usable = reaching, self._avoiding(usable & reaching[self.owner], targets)
        return winning, usable | (self.self_loops & winning[self.owner])

    def end_components(self, usable: Mask | None = None) -> tuple[Ints, Mask]:
        """The maximal sets in which a policy can stay for ever and visit every state.

        Returns each state's component (-1 if it is in none) and the pairs that stay inside.
        Terminal states are in none.
        """
        if usable is None:
            usable = np.ones(self.model.pairs, bool)
        # Self-loops are added last. With them, each round would prune only one state of a chain.
        inside, label = usable & self.lasting, np.arange(self.model.states)
        inside &= ~self.self_loops
        while inside.any():
            found = cast(Components, find_components(self.model, inside))
            inside, before = self._within(found, inside), inside
            if np.array_equal(inside, before):
                label = found.label
                break
        inside |= usable & self.self_loops
        member = self.having(inside)
        component = np.full(self.model.states, -1)
        component[member] = np.unique(label[member], return_inverse=True)[1]
        return component, inside


def merge_components(component: Ints, kept: Mask) -> tuple[Ints, int]:
    """New numbers for the states: one per component, one per other kept state, and a last sink."""
    components, alone = int(component.max(initial=-1)) + 1, kept & (component < 0)
    sink = components + int(alone.sum())
    image = np.where(alone, components + np.cumsum(alone) - 1, sink)
    return np.where(component >= 0, component, image), sink + 1
