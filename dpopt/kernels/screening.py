"""A Bellman backup that computes only the actions which could beat the one chosen last time."""

import numpy as np

from dpopt.kernels.base import Dynamics, Floats, Ints, kernel, unsigned
from dpopt.kernels.intrinsics import AHEAD
from dpopt.kernels.sweeps import expectation, prefetch_row


@kernel
def _compete(
    model: Dynamics,
    value: Floats,
    entrants: Ints,
    ceiling: Floats,
    rise: float,
    out: Floats,
    policy: Ints,
) -> None:
    """Let each (state, pair) of `entrants` take the state over if it is worth more."""
    _, row_of_pair, indptr, indices, data, reward, discount, _ = model
    for at in range(len(entrants)):
        if at + AHEAD < len(entrants):
            prefetch_row(indptr, indices, data, row_of_pair[unsigned(entrants[at + AHEAD, 1])])
        state, pair = unsigned(entrants[at, 0]), unsigned(entrants[at, 1])
        ahead = expectation(indptr, indices, data, row_of_pair[pair], value)
        worth = reward[pair] + discount * ahead
        ceiling[pair] = worth - rise
        if (worth > out[state]) | ((worth == out[state]) & (pair < policy[state])):
            out[state], policy[state] = worth, pair


@kernel
def maximise_screened(
    model: Dynamics,
    value: Floats,
    ceiling: Floats,
    rise: float,
    out: Floats,
    policy: Ints,
    entrants: Ints,
    first: int,
    last: int,
) -> None:
    """Back up `first:last`, given that no pair is worth more than its `ceiling` plus `rise`.

    `policy` holds the pairs to try first. Pairs are listed in `entrants`, which has room for those
    of any state, before they are computed, so that their rows can be fetched ahead.
    """
    offsets, room = model.offsets, len(entrants)
    while first < last:
        stop, count = first, 0
        while stop < last and offsets[stop + 1] - offsets[first] <= room:
            out[stop] = -np.inf if policy[stop] >= 0 else model.discount * value[stop]
            if policy[stop] >= 0:
                entrants[count, 0], entrants[count, 1] = stop, policy[stop]
                count += 1
            stop += 1
        _compete(model, value, entrants[:count], ceiling, rise, out, policy)
        count = 0
        for state in range(unsigned(first), unsigned(stop)):
            floor, holder = out[state] - rise, policy[state]
            pair, end = unsigned(offsets[state]), unsigned(offsets[unsigned(state + 1)])
            while pair < end:
                entrants[unsigned(count), 0], entrants[unsigned(count), 1] = state, pair
                count += (ceiling[pair] >= floor) & (pair != holder)
                pair = unsigned(pair + 1)
        _compete(model, value, entrants[:count], ceiling, rise, out, policy)
        first = stop
