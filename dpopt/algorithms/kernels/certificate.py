"""The inequalities of the certificate, pair by pair, with rounding counted against them."""

from dpopt.algorithms.kernels.base import (
    EPSILON,
    EXTRA_OPERATIONS,
    Floats,
    Ints,
    ModelArrays,
    kernel,
    unsigned,
)

UNDERFLOW = 1e-300  # more than a row's products can lose to it


@kernel
def bound_residuals(
    model: ModelArrays, value: Floats, policy: Ints, out: Floats, first: int, last: int
) -> None:
    """An upper bound on each pair's r + γPv - v, and on its size for the policy's pairs.

    Only differences of values are added. The bound allows for the rounding of each operation, and
    for that by which the stored row does not add to 1.
    """
    offsets, row_of_pair, indptr, indices, data, reward, discount, one_minus_discount = model
    for state in range(unsigned(first), unsigned(last)):
        here = value[state]
        lost = one_minus_discount * here
        for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
            row, ahead, spread = unsigned(row_of_pair[pair]), 0.0, 0.0
            for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                term = data[k] * (value[unsigned(indices[k])] - here)
                ahead, spread = ahead + term, spread + abs(term)
            gap, terms = reward[pair] + discount * ahead - lost, indptr[row + 1] - indptr[row]
            size = 2 * (terms + EXTRA_OPERATIONS) * spread + 2 * abs(reward[pair]) + 3 * abs(lost)
            out[pair] = (abs(gap) if pair == policy[state] else gap) + (EPSILON * size + UNDERFLOW)
