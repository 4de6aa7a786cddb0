"""A policy's Markov chain and its linear system."""

from dpopt.kernels.base import Dynamics, Floats, Ints, Mask, inlined, kernel, unsigned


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


@inlined
def _copy_row(model: Dynamics, row: int, chain: Dynamics, state: int) -> None:
    k, at = unsigned(model.indptr[unsigned(row)]), unsigned(chain.indptr[unsigned(state)])
    while at < unsigned(chain.indptr[unsigned(state + 1)]):
        chain.indices[at], chain.data[at] = model.indices[k], model.data[k]
        at, k = unsigned(at + 1), unsigned(k + 1)


@kernel
def fill_chain(model: Dynamics, policy: Ints, chain: Dynamics, first: int, last: int) -> None:
    for state in range(first, last):
        pair = policy[unsigned(state)]
        if pair >= 0:
            _copy_row(model, model.row_of_pair[unsigned(pair)], chain, state)
        else:
            chain.indices[chain.indptr[state]], chain.data[chain.indptr[state]] = state, 1.0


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


@kernel
def patch_chain(model: Dynamics, old: Ints, new: Ints, chain: Dynamics) -> bool:
    """Turn the old policy's chain into the new one's; False, and spoilt, if some row won't fit."""
    for state in range(len(new)):
        if new[state] != old[state]:
            row = model.row_of_pair[new[state]]
            if (
                model.indptr[row + 1] - model.indptr[row]
                != chain.indptr[state + 1] - chain.indptr[state]
            ):
                return False
            chain.reward[state] = model.reward[new[state]]
            _copy_row(model, row, chain, state)
    return True
