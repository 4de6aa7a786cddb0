"""Prioritized sweeping on an indexed binary heap."""

from dpopt.kernels.base import Dynamics, Floats, Ints, inlined, kernel
from dpopt.kernels.sweeps import best_action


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


@kernel
def sweep_by_priority(
    model: Dynamics,
    starts: Ints,
    predecessors: Ints,
    influence: Floats,
    value: Floats,
    priority: Floats,
    heap: Ints,
    place: Ints,
    updates: int,
) -> None:
    """Back up the state of highest priority, and raise its predecessors', `updates` times."""
    size = 0
    for state in range(len(value)):
        place[state] = -1
        if priority[state] > 0:
            _rise(heap, place, priority, state, size)
            size += 1
    while size and updates:
        state, size, updates = heap[0], size - 1, updates - 1
        _sink(heap, place, priority, heap[size], size)
        place[state], priority[state] = -1, 0.0
        best, _ = best_action(model, state, value, True)
        change, value[state] = abs(best - value[state]), best
        for k in range(starts[state], starts[state + 1] if change else 0):
            source = predecessors[k]
            priority[source] += influence[k] * change
            if place[source] < 0:
                place[source], size = size, size + 1
            _rise(heap, place, priority, source, place[source])
