"""Prioritized sweeping on an indexed binary heap."""

from dpopt.kernels.base import Dynamics, Floats, Ints, inlined, kernel
from dpopt.kernels.graphs import Reverse
from dpopt.kernels.sweeps import best_action, expectation


@inlined
def _rise(heap: Ints, place: Ints, priority: Floats, state: int, at: int) -> None:
    while at > 0 and priority[heap[(at - 1) >> 1]] < priority[state]:
        heap[at] = heap[(at - 1) >> 1]
        place[heap[at]] = at
        at = (at - 1) >> 1
    heap[at], place[state] = state, at


@inlined
def _sink(heap: Ints, place: Ints, priority: Floats, state: int, size: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and priority[heap[child + 1]] > priority[heap[child]]:
            child += 1
        if priority[heap[child]] <= priority[state]:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at], place[state] = state, at


@inlined
def _raise_to(heap: Ints, place: Ints, priority: Floats, state: int, size: int) -> int:
    """Restore the heap after a state's priority has risen, adding the state if it is not in."""
    absent = place[state] < 0
    _rise(heap, place, priority, state, size if absent else place[state])
    return size + absent


@inlined
def _pop(heap: Ints, place: Ints, priority: Floats, size: int) -> int:
    state = heap[0]
    _sink(heap, place, priority, heap[size - 1], size - 1)
    place[state] = -1
    return state


@kernel
def sweep_by_priority(
    model: Dynamics, graph: Reverse, value: Floats, priority: Floats, heap: Ints, place: Ints
) -> None:
    """As many times as there are states: back up the most urgent, and alert its predecessors."""
    row_starts, rows, chances, pair_starts, pairs, owner = graph
    _, _, indptr, indices, data, reward, discount, _ = model
    size = 0
    for state in range(len(value)):
        if priority[state] > 0:
            size = _raise_to(heap, place, priority, state, size)
    for _ in range(len(value)):
        if not size:
            break
        state, size = _pop(heap, place, priority, size), size - 1
        best = best_action(model, state, value, True)[0]
        change, value[state], priority[state] = best - value[state], best, 0.0
        for k in range(row_starts[state], row_starts[state + 1] if change else 0):
            ahead = expectation(indptr, indices, data, rows[k], value, False)
            for j in range(pair_starts[rows[k]], pair_starts[rows[k] + 1]):
                source = owner[pairs[j]]
                lead = reward[pairs[j]] + discount * ahead - value[source]
                urgency = lead if change > 0 else -discount * chances[k] * change
                if source != state and urgency > priority[source]:
                    priority[source] = urgency
                    size = _raise_to(heap, place, priority, source, size)
