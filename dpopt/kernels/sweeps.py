"""Bellman backups, synchronous and in place."""

from typing import NamedTuple

import numpy as np

from dpopt.kernels.base import Dynamics, Floats, Ints, inlined, kernel, signed, unsigned


class Screen(NamedTuple):
    """Pair p cannot be best in state s if `ceiling[p] + rise < floor[s]`. Empty for no test."""

    ceiling: Floats
    floor: Floats
    rise: float


@inlined
def expectation(
    indptr: Ints, indices: Ints, data: Floats, row: int, value: Floats, long: bool
) -> float:
    k, end, total = unsigned(indptr[unsigned(row)]), unsigned(indptr[unsigned(row + 1)]), 0.0
    if long:  # four sums at once, since one would wait on its own additions
        second = third = fourth = 0.0
        while unsigned(k + 3) < end:
            total += data[k] * value[unsigned(indices[k])]
            second += data[unsigned(k + 1)] * value[unsigned(indices[unsigned(k + 1)])]
            third += data[unsigned(k + 2)] * value[unsigned(indices[unsigned(k + 2)])]
            fourth += data[unsigned(k + 3)] * value[unsigned(indices[unsigned(k + 3)])]
            k = unsigned(k + 4)
        total = (total + second) + (third + fourth)
    while k < end:  # a `for` would be unrolled, which halves the speed on short rows
        total += data[k] * value[unsigned(indices[k])]
        k = unsigned(k + 1)
    return total


@inlined
def has_long_rows(model: Dynamics) -> bool:
    return len(model.data) >= 20 * len(model.indptr)


@kernel
def expect_rows(model: Dynamics, value: Floats, out: Floats, first: int, last: int) -> None:
    indptr, indices, data = model.indptr, model.indices, model.data
    long = has_long_rows(model)
    for row in range(first, last):
        out[unsigned(row)] = expectation(indptr, indices, data, row, value, long)


@inlined
def _maximise(
    model: Dynamics,
    value: Floats,
    expected: Floats,
    screen: Screen,
    out: Floats,
    policy: Ints,
    states: range,
    shared: bool,
    screened: bool,
    long: bool,
) -> tuple[float, float, float]:
    offsets, row_of_pair, indptr, indices, data, reward, discount, _ = model
    ceiling, floor, rise = screen
    low, high, largest = np.inf, -np.inf, 0.0
    for state in states:
        begin, end = unsigned(offsets[state]), unsigned(offsets[unsigned(state + 1)])
        best, chosen = (-np.inf if end > begin else discount * value[state]), -1
        for pair in range(begin, end):
            if screened and ceiling[pair] + rise < floor[state]:
                continue
            if shared:
                ahead = expected[unsigned(row_of_pair[pair])]
            else:
                ahead = expectation(indptr, indices, data, row_of_pair[pair], value, long)
            worth = reward[pair] + discount * ahead
            if screened:
                ceiling[pair] = worth - rise
            chosen = max(chosen, signed(pair + 1) * (worth > best) - 1)  # no branch to mispredict
            best = worth if worth > best else best
        out[state], policy[state] = best, chosen
        change = best - value[state]
        low, high = (change if change < low else low), (change if change > high else high)
        largest = abs(best) if abs(best) > largest else largest
    return low, high, largest


@kernel
def maximise(
    model: Dynamics,
    value: Floats,
    expected: Floats,
    screen: Screen,
    out: Floats,
    policy: Ints,
    first: int,
    last: int,
) -> tuple[float, float, float]:
    """Back up states `first:last`; return the least and greatest change and the largest |value|.

    `expected` holds each row's expectation where rows are shared, and is empty otherwise. Each case
    is compiled as a loop of its own.
    """
    states, long = range(unsigned(first), unsigned(last)), has_long_rows(model)
    if len(expected):
        return _maximise(model, value, expected, screen, out, policy, states, True, False, False)
    if len(screen.ceiling):
        return _maximise(model, value, expected, screen, out, policy, states, False, True, long)
    if long:
        return _maximise(model, value, expected, screen, out, policy, states, False, False, True)
    return _maximise(model, value, expected, screen, out, policy, states, False, False, False)


@inlined
def _advance(
    chain: Dynamics, value: Floats, damping: float, out: Floats, states: range, long: bool
) -> tuple[float, float]:
    _, _, indptr, indices, data, reward, discount, _ = chain
    low, high = np.inf, -np.inf
    for state in states:
        worth = reward[state] + discount * expectation(indptr, indices, data, state, value, long)
        change = worth - value[state]
        out[state] = worth - damping * change
        low, high = (change if change < low else low), (change if change > high else high)
    return low, high


@kernel
def advance(
    chain: Dynamics, value: Floats, damping: float, out: Floats, first: int, last: int
) -> tuple[float, float]:
    """One sweep of a fixed policy; return the least and greatest change."""
    states = range(unsigned(first), unsigned(last))
    if has_long_rows(chain):
        return _advance(chain, value, damping, out, states, True)
    return _advance(chain, value, damping, out, states, False)


@inlined
def best_action(model: Dynamics, state: int, value: Floats, unroll: bool) -> tuple[float, int]:
    """The state's backed-up value and best pair; `unroll` solves each self-loop in closed form."""
    offsets, row_of_pair, indptr, indices, data, reward, discount, leak = model
    begin, end = unsigned(offsets[unsigned(state)]), unsigned(offsets[unsigned(state + 1)])
    best, chosen = (-np.inf if end > begin else value[state]), -1
    for pair in range(begin, end):
        row = unsigned(row_of_pair[pair])
        ahead, leaving = 0.0, 0.0
        for k in range(unsigned(indptr[row]), unsigned(indptr[unsigned(row + 1)])):
            weight = 0.0 if unroll and indices[k] == state else data[k]
            ahead += weight * value[unsigned(indices[k])]
            leaving += weight
        worth = reward[pair] + discount * ahead
        if unroll:
            worth /= leak + discount * leaving
        chosen = signed(pair) if worth > best else chosen
        best = worth if worth > best else best
    return best, chosen


@kernel
def update_in_place(
    model: Dynamics, order: Ints, unroll: bool, value: Floats, policy: Ints
) -> float:
    """Back up the states in `order`, each seeing the updates before it; return the top change."""
    largest = 0.0
    for state in order:
        best, policy[unsigned(state)] = best_action(model, state, value, unroll)
        largest = max(largest, abs(best - value[unsigned(state)]))
        value[unsigned(state)] = best
    return largest
