"""Passes over a staged model, under a policy that may randomise in every state.

Every move must be to a later state. A row that pairs share is multiplied only once.
"""

import math

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, kernel, unsigned, wide

FAINT = -25.0  # the logarithm of a chance that is taken as zero


@kernel
def soft_backups(
    model: ModelArrays,
    temperature: float,
    value: Floats,
    chances: Floats,
    expected: Floats,
    opener: Ints,
) -> None:
    """v = τ·log Σ exp(Q/τ), and each pair's chance exp((Q - v)/τ).

    `opener`, which starts as -1, gets each row's last pair.
    """
    for state in range(len(value) - 1, -1, -1):
        first, end, best = model.offsets[state], model.offsets[state + 1], -np.inf
        for pair in range(end - 1, first - 1, -1):
            row = model.row_of_pair[pair]
            if opener[row] < 0:
                total = 0.0
                for k in range(unsigned(model.indptr[row]), unsigned(model.indptr[row + 1])):
                    total += model.data[k] * value[unsigned(model.indices[k])]
                opener[row], expected[row] = pair, model.discount * total
            chances[pair] = model.reward[pair] + expected[row]
            best = max(best, chances[pair])
        total = 0.0
        for pair in range(first, end):
            exponent = (chances[pair] - best) / temperature
            chances[pair] = math.exp(exponent) if exponent > FAINT else 0.0
            total += chances[pair]
        for pair in range(first, end):
            chances[pair] /= total
        value[state] = best + temperature * math.log(total) if end > first else 0.0


@kernel
def spread(
    model: ModelArrays, chances: Floats, opener: Ints, visits: Floats, through: Floats
) -> None:
    """Turn `visits` from the start distribution into each state's flow.

    `opener` has each row's last pair, and `through` starts as zeros.
    """
    for state in range(len(visits)):
        for pair in range(model.offsets[state], model.offsets[state + 1]):
            row = model.row_of_pair[pair]
            through[row] += visits[state] * chances[pair]
            if opener[row] == pair and through[row]:  # no other pair is left to use this row
                flow = model.discount * through[row]
                for k in range(unsigned(model.indptr[row]), unsigned(model.indptr[row + 1])):
                    visits[unsigned(model.indices[k])] += flow * model.data[k]


@kernel
def add_futures(
    model: ModelArrays, chances: Floats, values: Floats, expected: Floats, last: int
) -> None:
    """Turn each column of `values` from an amount by state into its total from there on.

    No state after `last` has an amount. `expected` is a cache of the rows' expectations. Its last
    column, at first -1, says which row is where.
    """
    width = wide(values.shape[1])
    for state in range(last, -1, -1):
        for pair in range(model.offsets[state], model.offsets[state + 1]):
            if not chances[pair]:
                continue
            row = model.row_of_pair[pair]
            slot = unsigned(row) % unsigned(len(expected))
            if expected[slot, width] != row:
                expected[slot, width] = row
                for column in range(width):
                    expected[slot, column] = 0.0
                for k in range(unsigned(model.indptr[row]), unsigned(model.indptr[row + 1])):
                    chance, successor = model.data[k], unsigned(model.indices[k])
                    for column in range(width):
                        expected[slot, column] += chance * values[successor, column]
            carry = model.discount * chances[pair]
            for column in range(width):
                values[unsigned(state), column] += carry * expected[slot, column]
