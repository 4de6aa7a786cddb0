"""Prioritized sweeping of groups of states, on an indexed binary heap."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.backups import best_action
from dpopt.algorithms.kernels.base import (
    EPSILON,
    Floats,
    Ints,
    ModelArrays,
    inlined,
    kernel,
    unsigned,
)


class Groups(NamedTuple):
    """Runs of `size` consecutive states. The CSR arrays list the groups that lead to each."""

    size: int
    starts: Ints
    sources: Ints
    chances: Floats  # of each link: that of its likeliest move


class Queue(NamedTuple):
    """A group's priority is log2(`pending`) - `handicap`. `place` is -1 while it is not waiting."""

    pending: Floats  # how far its values may have to move
    handicap: Floats
    priority: Floats
    heap: Ints
    place: Ints


@kernel
def link_groups(model: ModelArrays, group: Ints, links: Floats) -> None:
    """Raise `links[g, h]` to the chance of each move from group g to group h."""
    offsets, row_of_pair, indptr, indices, data, _, _, _ = model
    for state in range(len(group)):
        mine = unsigned(group[state])
        for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
            row = unsigned(row_of_pair[pair])
            k, end = unsigned(indptr[row]), unsigned(indptr[unsigned(row + 1)])
            while k < end:
                other = unsigned(group[unsigned(indices[k])])
                if data[k] > links[mine, other]:
                    links[mine, other] = data[k]
                k = unsigned(k + 1)


@inlined
def _rise(queue: Queue, group: int, at: int) -> None:
    _, _, priority, heap, place = queue
    while at > 0 and priority[heap[(at - 1) >> 1]] < priority[group]:
        heap[at] = heap[(at - 1) >> 1]
        place[heap[at]] = at
        at = (at - 1) >> 1
    heap[at], place[group] = group, at


@inlined
def _pop(queue: Queue, waiting: int) -> int:
    _, _, priority, heap, place = queue
    first, last, at = heap[0], heap[waiting - 1], 0
    while 2 * at + 2 < waiting:
        child = 2 * at + 1
        child += child + 2 < waiting and priority[heap[child + 1]] > priority[heap[child]]
        if priority[heap[child]] <= priority[last]:
            break
        heap[at] = heap[child]
        place[heap[at]] = at
        at = child
    heap[at], place[last] = last, at
    place[first] = -1
    return first


@inlined
def _alert(queue: Queue, group: int, least: float, waiting: int) -> int:
    """Queue a group, or move it up, after its `pending` has risen. Returns how many now wait."""
    if queue.pending[group] <= least:
        return waiting
    queue.priority[group] = np.log2(queue.pending[group]) - queue.handicap[group]
    absent = queue.place[group] < 0
    _rise(queue, group, waiting if absent else queue.place[group])
    return waiting + absent


@kernel
def sweep_by_priority(
    model: ModelArrays, groups: Groups, queue: Queue, least: float, updates: int, value: Floats
) -> None:
    """Repeatedly back up the group of highest priority, and raise its predecessors' priorities.

    It ends after this many updates, or when nothing above `least` is pending.
    """
    size, starts, sources, chances = groups
    waiting, queue.place[:] = 0, -1
    for group in range(len(queue.place)):
        waiting = _alert(queue, group, least, waiting)
    while waiting and updates > 0:
        group, waiting, change = _pop(queue, waiting), waiting - 1, 0.0
        queue.pending[group] = 0.0
        for state in range(unsigned(group * size), unsigned(min(group * size + size, len(value)))):
            best = best_action(model, state, value, size == 1)[0]
            moved, value[state] = abs(best - value[state]), best
            change = max(change, moved * (moved > 2 * EPSILON * abs(best)))  # not for rounding
        updates -= size
        for link in range(starts[group], starts[group + 1] if change else 0):
            queue.pending[sources[link]] += model.discount * chances[link] * change
            waiting = _alert(queue, sources[link], least, waiting)
