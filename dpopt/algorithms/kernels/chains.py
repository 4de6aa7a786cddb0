"""A policy's Markov chain and its linear system."""

from dpopt.algorithms.kernels.backups import prefetch_row
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays, kernel, unsigned
from dpopt.algorithms.kernels.intrinsics import AHEAD


@kernel
def measure_chain(model: ModelArrays, policy: Ints, starts: Ints) -> None:
    """Where the chain's rows start; a state with no pair has one entry."""
    row_of_pair, indptr = model.row_of_pair, model.indptr
    size = starts[0] = 0
    for state in range(len(policy)):
        if policy[state] >= 0:
            row = unsigned(row_of_pair[unsigned(policy[state])])
            size += indptr[unsigned(row + 1)] - indptr[row] - 1
        size += 1
        starts[unsigned(state + 1)] = size


@kernel
def fill_chain(
    model: ModelArrays,
    policy: Ints,
    stale: Ints,
    chain: ModelArrays,
    cramped: Mask,
    first: int,
    last: int,
) -> None:
    """Copy the rows of `stale[first:last]`, padded with zeros, or mark those without room."""
    _, row_of_pair, indptr, indices, data, _, _, _ = model
    _, _, starts, columns, weights, _, _, _ = chain
    for at in range(unsigned(first), unsigned(last)):
        if at + AHEAD < last and policy[unsigned(stale[at + AHEAD])] >= 0:
            soon = unsigned(policy[unsigned(stale[at + AHEAD])])
            prefetch_row(indptr, indices, data, row_of_pair[soon])
        state = unsigned(stale[at])
        to, room = unsigned(starts[state]), unsigned(starts[unsigned(state + 1)])
        if policy[state] < 0:
            columns[to], weights[to] = state, 1.0
            continue
        row = unsigned(row_of_pair[unsigned(policy[state])])
        k, end = unsigned(indptr[row]), unsigned(indptr[unsigned(row + 1)])
        cramped[state] = end - k > room - to
        if cramped[state]:
            continue
        while k < end:
            columns[to], weights[to] = indices[k], data[k]
            to, k = unsigned(to + 1), unsigned(k + 1)
        while to < room:
            weights[to], to = 0.0, unsigned(to + 1)


@kernel
def system_rows(
    chain: ModelArrays, anchored: Mask, indptr: Ints, pivots: Ints, indices: Ints, data: Floats
) -> None:
    """I - γP as CSR with every diagonal entry stored; `pivots` gets their positions.

    The diagonal is the sum of what leaves, since 1 - p cancels when little does. A state that
    nothing leaves keeps its value, by a 1 on the diagonal, unless an anchor fixes it.
    """
    _, _, starts, columns, weights, _, discount, one_minus_discount = chain
    at = indptr[0] = 0
    for state in range(len(pivots)):
        leaving, pivot = 0.0, -1
        for k in range(unsigned(starts[state]), unsigned(starts[state + 1])):
            if pivot < 0 and columns[k] >= state:
                pivot, at = at, at + 1
            if columns[k] != state:
                indices[unsigned(at)], data[unsigned(at)] = columns[k], -discount * weights[k]
                leaving += weights[k]
                at += 1
        if pivot < 0:
            pivot, at = at, at + 1
        diagonal = one_minus_discount + discount * leaving
        indices[pivot], data[pivot] = state, (diagonal if diagonal or anchored[state] else 1.0)
        pivots[state], indptr[state + 1] = pivot, at
