"""Bellman residuals computed without cancellation, and their rounding errors."""

import numpy as np

from dpopt.algorithms.kernels.backups import expectation
from dpopt.algorithms.kernels.base import (
    EPSILON,
    EXTRA_OPERATIONS,
    Floats,
    Ints,
    ModelArrays,
    inlined,
    kernel,
    signed,
    unsigned,
)


@kernel
def centre_rows(
    indptr: Ints, indices: Ints, data: Floats, value: Floats, out: Floats, first: int, last: int
) -> None:
    """For each row: the value at its likeliest successor, the mean offset from it, and rounding."""
    for row in range(first, last):
        begin, end = unsigned(indptr[row]), unsigned(indptr[row + 1])
        likeliest = begin
        for k in range(begin, end):
            likeliest = unsigned(k) if data[k] > data[likeliest] else likeliest
        centre = value[unsigned(indices[likeliest])]
        offset, spread = 0.0, 0.0
        for k in range(begin, end):
            term = data[k] * (value[unsigned(indices[k])] - centre)
            offset += term
            spread += abs(term)
        out[row, 0], out[row, 1] = centre, offset
        out[row, 2] = (indptr[row + 1] - indptr[row] + EXTRA_OPERATIONS) * spread


@kernel
def advantages(
    model: ModelArrays,
    value: Floats,
    centred: Floats,
    gap: Floats,
    noise: Floats,
    first: int,
    last: int,
) -> None:
    """Each pair's r + γPv - v, and the most that rounding can have changed it.

    Only differences of values are added, so the error scales with those and not with the values.
    That is what resolves a state which is left once in 1e10 steps.
    """
    offsets, row_of_pair, _, _, _, reward, discount, one_minus_discount = model
    for state in range(first, last):
        lost = one_minus_discount * value[state]
        for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
            row = unsigned(row_of_pair[pair])
            step = centred[row, 0] - value[state]
            gap[pair] = reward[pair] + discount * (step + centred[row, 1]) - lost
            # A term's weight covers the operations that it goes through, at ε/2 each.
            size = 2 * abs(reward[pair]) + 3 * abs(step) + 2 * abs(lost) + centred[row, 2]
            noise[pair] = EPSILON * size


@inlined
def _rounding(model: ModelArrays, pair: int, magnitude: Floats) -> float:
    """The typical rounding of a pair's r + γPv: an estimate, which no error bound uses."""
    row = model.row_of_pair[pair]
    ahead = expectation(model.indptr, model.indices, model.data, row, magnitude)
    terms = model.indptr[row + 1] - model.indptr[row]
    return (4 + 2 * np.sqrt(terms)) * EPSILON * (abs(model.reward[pair]) + ahead)


@kernel
def backup_rounding(model: ModelArrays, policy: Ints, magnitude: Floats, out: Floats) -> None:
    """The change in each state's value that a plain backup cannot tell from rounding."""
    for state, pair in enumerate(policy):
        out[state] = _rounding(model, pair, magnitude) if pair >= 0 else 0.0


@kernel
def keep_on_ties(
    model: ModelArrays, value: Floats, magnitude: Floats, current: Ints, greedy: Ints
) -> None:
    """Put the current pair back into `greedy` wherever only rounding separates the two."""
    _, row_of_pair, indptr, indices, data, reward, discount, _ = model
    for state in range(len(current)):
        old, new = current[state], greedy[state]
        if old != new:
            ahead = expectation(indptr, indices, data, row_of_pair[new], value)
            ahead -= expectation(indptr, indices, data, row_of_pair[old], value)
            lead = reward[new] - reward[old] + discount * ahead
            if lead <= _rounding(model, new, magnitude):
                greedy[state] = old


@inlined
def two_sum(a: float, b: float) -> tuple[float, float]:
    """a + b, and what that addition rounds away (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inlined
def _add(total: Floats, carried: Floats, at: int, term: float) -> None:
    total[at], lost = two_sum(total[at], term)
    carried[at] += lost


@kernel
def net_inflow(chain: ModelArrays, flow: Floats, total: Floats, carried: Floats) -> None:
    """Add γPᵀx - x to `total + carried`. Rounding may shift flow, but never makes or loses any."""
    _, _, indptr, indices, data, _, discount, one_minus_discount = chain
    for state in range(len(flow)):
        _add(total, carried, state, -one_minus_discount * flow[state])
        for k in range(indptr[state], indptr[state + 1]):
            if indices[k] != state:
                moved = discount * data[k] * flow[state]
                _add(total, carried, state, -moved)
                _add(total, carried, signed(indices[k]), moved)
