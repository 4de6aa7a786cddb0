"""Searches of the transition graph."""

from typing import NamedTuple

from dpopt.algorithms.kernels.base import Ints, Mask, ModelArrays, inlined, kernel, signed, unsigned

CLOSED = 2**31 - 2  # above the key of any state that has no component yet
SHORT_ROW = 4  # entries; reading such a row again is as quick as looking up its witness


class Reverse(NamedTuple):
    """The graph backwards: the rows that reach each state, and the pairs that use each row."""

    row_starts: Ints
    rows: Ints
    pair_starts: Ints
    pairs: Ints
    owner: Ints


class Search(NamedTuple):
    """Scratch for `find_components`. `key` and `witness` start as zeros."""

    key: Ints  # a state's place in `waiting`, from 1, or its low link; then CLOSED - longest path
    waiting: Ints  # the states that have been seen, and have no component yet
    path: Ints  # from the root: state, pair, entry and low link
    witness: Ints  # 1 + the successor of least key, which stands for a shared row once it is read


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
def prune(graph: Reverse, usable: Mask, safe: Mask, left: Ints, queue: Ints, seen: Mask) -> None:
    """Drop every pair that can reach a state with no usable pair left, unless that is `safe`.

    `left`, by state, and `seen`, by row, start as zeros.
    """
    row_starts, rows, pair_starts, pairs, owner = graph
    for pair in range(len(usable)):
        left[unsigned(owner[pair])] += usable[pair]
    size = 0
    for state in range(len(left)):
        left[state], queue[size] = left[state] + safe[state], state
        size += left[state] == 0
    head = 0
    while head < size:
        state, head = unsigned(queue[unsigned(head)]), head + 1
        for at in range(unsigned(row_starts[state]), unsigned(row_starts[state + 1])):
            row = unsigned(rows[at])
            k, last = unsigned(pair_starts[row]), unsigned(pair_starts[row + 1])
            while k < last and not seen[row]:
                pair, k = unsigned(pairs[k]), unsigned(k + 1)
                if usable[pair]:
                    usable[pair], source = False, unsigned(owner[pair])
                    left[source] -= 1
                    if left[source] == 0:
                        queue[size] = source
                        size += 1
            seen[row] = True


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


@inlined
def _lowest_successor(model: ModelArrays, row: int, key: Ints) -> int:
    lowest = model.indices[model.indptr[row]]
    for k in range(unsigned(model.indptr[row] + 1), unsigned(model.indptr[row + 1])):
        if key[unsigned(model.indices[k])] < key[unsigned(lowest)]:
            lowest = model.indices[k]
    return lowest


@kernel
def find_components(
    model: ModelArrays, usable: Mask, most: int, search: Search, order: Ints, starts: Ints
) -> tuple[int, int]:
    """Tarjan's search, over the `usable` pairs. It lists successors' components first.

    Component c is `order[starts[c]:starts[c + 1]]`. Returns their number, or -1 as soon as one is
    known to have more than `most` states; and the longest path, if each has only one.
    """
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    key, waiting, path, witness = search
    count = done = height = depth = longest = 0
    for root in range(len(order) - 1, -1, -1):
        state = unsigned(root)
        if key[state]:
            continue
        pair, k, low = signed(offsets[state]), -1, CLOSED + 1
        waiting[0], key[state], height = state, 1, 1
        while True:
            descend = -1  # read on until a successor is new; `k` is -1 at the start of a pair
            while pair < offsets[unsigned(state + 1)]:
                row = unsigned(row_of_pair[unsigned(pair)])
                end = signed(indptr[unsigned(row + 1)])
                long = end - indptr[row] > SHORT_ROW and len(witness) > 0
                if k < 0:
                    k = signed(indptr[row]) if usable[unsigned(pair)] else end
                    if long and k < end and witness[row]:
                        k = end
                        if witness[row] - 1 != state:
                            low = min(low, key[witness[row] - 1])
                while k < end:
                    successor = unsigned(indices[unsigned(k)])
                    if not key[successor]:
                        descend = signed(successor)
                        break
                    low, k = min(low, key[successor] if successor != state else low), k + 1
                if descend >= 0:
                    break
                if long and not witness[row] and usable[unsigned(pair)]:
                    witness[row] = _lowest_successor(model, row, key) + 1
                pair, k = pair + 1, -1
            if height - low >= most:
                return -1, 0
            if descend >= 0:
                path[depth, 0], path[depth, 1], path[depth, 2], path[depth, 3] = state, pair, k, low
                state, depth, waiting[height] = unsigned(descend), depth + 1, descend
                pair, k, low, height = signed(offsets[state]), -1, CLOSED + 1, height + 1
                key[state] = height
                continue
            if low < key[state]:
                key[state] = low
            else:  # the states above this one in `waiting` are its component
                first, closed = key[state] - 1, (low - 1 if low > height else CLOSED)
                while height > first:
                    height -= 1
                    order[done], key[unsigned(waiting[height])] = waiting[height], closed
                    done += 1
                count, longest = count + 1, max(longest, CLOSED - closed)
                starts[count] = done
            if not depth:
                break
            depth -= 1
            state, pair = unsigned(path[depth, 0]), signed(path[depth, 1])
            k, low = signed(path[depth, 2]), signed(path[depth, 3])
    return count, longest


@kernel
def mark_staying(model: ModelArrays, label: Ints, common: Ints, stays: Mask) -> None:
    """The pairs whose successors all have their state's label. `common` is scratch, by row."""
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    for row in range(len(common)):
        first = shared = label[unsigned(indices[unsigned(indptr[row])])]
        for k in range(unsigned(indptr[row] + 1), unsigned(indptr[row + 1])):
            shared = shared if label[unsigned(indices[k])] == first else -1
        common[row] = shared
    for state in range(len(label)):
        for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
            stays[pair] = common[unsigned(row_of_pair[pair])] == label[state]


@kernel
def label_states(order: Ints, starts: Ints, label: Ints) -> None:
    """Each state's component, from the result of `find_components`."""
    for component in range(len(starts) - 1):
        for at in range(unsigned(starts[component]), unsigned(starts[component + 1])):
            label[unsigned(order[at])] = component
