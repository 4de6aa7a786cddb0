"""A policy's Markov chain and its linear system."""

from dpopt.kernels.base import Dynamics, Floats, Ints, Mask, kernel, unsigned


@kernel
def measure_chain(model: Dynamics, policy: Ints, indptr: Ints, reward: Floats) -> None:
    """Row starts and rewards of the chain; a state with no pair gets a free self-loop."""
    indptr[0] = 0
    for state, pair in enumerate(policy):
        length, reward[state] = 1, 0.0
        if pair >= 0:
            row = model.row_of_pair[pair]
            length, reward[state] = model.indptr[row + 1] - model.indptr[row], model.reward[pair]
        indptr[state + 1] = indptr[state] + length


@kernel
def fill_chain(model: Dynamics, policy: Ints, chain: Dynamics, first: int, last: int) -> None:
    _, row_of_pair, indptr, indices, data, _, _, _ = model
    starts, columns, weights = chain.indptr, chain.indices, chain.data
    for state in range(first, last):
        pair, at = policy[state], starts[state]
        if pair < 0:
            columns[at], weights[at] = state, 1.0
            continue
        row = row_of_pair[pair]
        for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
            columns[unsigned(at)], weights[unsigned(at)] = indices[k], data[k]
            at += 1


@kernel
def balance_rows(
    chain: Dynamics, anchored: Mask, indptr: Ints, pivots: Ints, indices: Ints, data: Floats
) -> None:
    """I - γP as CSR with every diagonal entry stored; `pivots` gets their positions.

    The diagonal is the sum of what leaves, since 1 - p cancels when little does. A state that
    nothing leaves keeps its value, by a 1 on the diagonal, unless an anchor fixes it.
    """
    _, _, starts, columns, weights, _, discount, leak = chain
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
        diagonal = leak + discount * leaving
        indices[pivot], data[pivot] = state, (diagonal if diagonal or anchored[state] else 1.0)
        pivots[state], indptr[state + 1] = pivot, at
