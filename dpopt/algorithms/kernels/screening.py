"""A Bellman backup that computes only the actions which could beat the one chosen last time."""

import numpy as np

from dpopt.algorithms.kernels.backups import expectation, prefetch_row
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, kernel, unsigned, wide
from dpopt.algorithms.kernels.intrinsics import AHEAD, larger


@kernel
def _compete(
    model: ModelArrays,
    value: Floats,
    ceiling: Floats,
    rise: float,
    out: Floats,
    policy: Ints,
    entrants: Ints,
) -> None:
    """Compute each (state, pair) in `entrants`, and keep it where it beats the state's best."""
    _, row_of_pair, indptr, indices, data, reward, discount, _ = model
    for at in range(0, len(entrants), 2):
        if at + 2 * AHEAD < len(entrants):
            soon = unsigned(entrants[unsigned(at + 2 * AHEAD + 1)])
            prefetch_row(indptr, indices, data, row_of_pair[soon])
        state, pair = unsigned(entrants[unsigned(at)]), entrants[unsigned(at + 1)]
        row, best, holder = unsigned(row_of_pair[unsigned(pair)]), out[state], policy[state]
        ahead = expectation(indptr, indices, data, row, value)
        worth, ceiling[row] = reward[unsigned(pair)] + discount * ahead, ahead - rise
        wins = (worth > best) | ((worth == best) & (pair < holder))
        out[state], policy[state] = larger(worth, best), holder + wins * (pair - holder)


@kernel
def maximise_screened(
    model: ModelArrays,
    value: Floats,
    ceiling: Floats,
    rise: float,
    slack: float,
    out: Floats,
    policy: Ints,
    entrants: Ints,
    first: int,
    last: int,
) -> None:
    """Back up `first:last`, given that no row's expectation is above its `ceiling` plus `rise`.

    `slack` covers rounding, and `policy` holds the pairs to try first. Pairs are listed before they
    are computed, so that their rows can be fetched ahead; `entrants` needs two places for each pair
    of any one state.
    """
    offsets, row_of_pair, _, _, _, reward, discount, _ = model
    while first < last:
        stop, count = first, wide(0)
        while stop < last and 2 * (offsets[stop + 1] - offsets[first]) <= len(entrants):
            out[stop] = -np.inf if policy[stop] >= 0 else discount * value[stop]
            if policy[stop] >= 0:
                entrants[count], entrants[count + wide(1)] = stop, policy[stop]
                count += wide(2)
            stop += 1
        _compete(model, value, ceiling, rise, out, policy, entrants[:count])
        count = wide(0)
        for state in range(unsigned(first), unsigned(stop)):
            floor, holder = out[state] - discount * rise - slack, unsigned(policy[state])
            pair, end = unsigned(offsets[state]), unsigned(offsets[unsigned(state + 1)])
            while pair < end:
                most = reward[pair] + discount * ceiling[unsigned(row_of_pair[pair])]
                entrants[count], entrants[count + wide(1)] = state, pair
                count += wide(2 * ((most >= floor) & (pair != holder)))
                pair = unsigned(pair + 1)
        _compete(model, value, ceiling, rise, out, policy, entrants[:count])
        first = stop
