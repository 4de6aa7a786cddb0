"""Searches of the transition graph."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Ints, Mask, ModelArrays, kernel, unsigned


class Reverse(NamedTuple):
    """The graph backwards: the rows that reach each state, and the pairs that use each row."""

    row_starts: Ints
    rows: Ints
    pair_starts: Ints
    pairs: Ints
    owner: Ints


@kernel
def search_backwards(
    graph: Reverse, usable: Mask, distance: Ints, queue: Ints, size: int, seen: Mask
) -> None:
    """Breadth first from `queue[:size]` over usable pairs, filling distances that are -1."""
    row_starts, rows, pair_starts, pairs, owner = graph
    head = 0
    while head < size:
        state = unsigned(queue[unsigned(head)])
        head, at, end = head + 1, unsigned(row_starts[state]), unsigned(row_starts[state + 1])
        while at < end:
            row, at = unsigned(rows[at]), unsigned(at + 1)
            k, last = unsigned(pair_starts[row]), unsigned(pair_starts[row + 1])
            while k < last and not seen[row]:
                pair, k = unsigned(pairs[k]), unsigned(k + 1)
                source = unsigned(owner[pair])
                if distance[source] < 0 and usable[pair]:
                    distance[source], queue[size] = distance[state] + 1, source
                    size += 1
            seen[row] = True


@kernel
def prune(graph: Reverse, usable: Mask, left: Ints, queue: Ints, size: int, seen: Mask) -> None:
    """Drop every pair that can reach `queue[:size]` or a state whose count `left` falls to 0."""
    row_starts, rows, pair_starts, pairs, owner = graph
    while size:
        size -= 1
        state = queue[size]
        for row in rows[row_starts[state] : row_starts[state + 1]]:
            if not seen[row]:
                seen[row] = True
                for k in range(pair_starts[row], pair_starts[row + 1]):
                    pair = pairs[k]
                    if usable[pair]:
                        usable[pair] = False
                        left[owner[pair]] -= 1
                        if left[owner[pair]] == 0:
                            queue[size] = owner[pair]
                            size += 1


@kernel
def mark_absorbing(model: ModelArrays, absorbing: Mask) -> None:
    """The states that no action leaves."""
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    for state in range(len(absorbing)):
        absorbing[state] = True
        for row in row_of_pair[offsets[state] : offsets[state + 1]]:
            if indices[indptr[row]] != state or indptr[row + 1] - indptr[row] > 1:
                absorbing[state] = False
                break


@kernel
def order_backwards(model: ModelArrays, order: Ints, depth: Ints, stack: Ints) -> int:
    """List successors before their predecessors, self-loops aside, by depth-first search.

    `depth` starts as -1 and ends as each state's longest path. Returns -1 at the first cycle, and
    otherwise the longest path of all. Each line of `stack` is state, pair, entry, depth so far.
    """
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    open_mark, done, longest = -2, 0, 0
    for root in range(len(order)):
        top, descend = -1, (root if depth[root] == -1 else -1)
        while descend >= 0 or top >= 0:
            if descend >= 0:
                top += 1
                state, pair, entry, deepest = np.int64(descend), np.int64(offsets[descend]), 0, 0
                depth[state], descend = open_mark, -1
            else:
                state, pair = stack[top, 0], stack[top, 1]
                entry, deepest = stack[top, 2], stack[top, 3]
            while pair < offsets[state + 1] and descend < 0:
                row = row_of_pair[pair]
                if indptr[row] + entry == indptr[row + 1]:
                    pair, entry = pair + 1, 0
                    continue
                successor = indices[indptr[row] + entry]
                if depth[successor] == -1:
                    descend = successor
                elif depth[successor] == open_mark and successor != state:
                    return -1
                else:
                    deepest, entry = max(deepest, depth[successor] + 1), entry + 1
            if descend >= 0:
                stack[top, 0], stack[top, 1] = state, pair
                stack[top, 2], stack[top, 3] = entry, deepest
            else:
                depth[state], order[done], longest = deepest, state, max(longest, deepest)
                done, top = done + 1, top - 1
    return longest
