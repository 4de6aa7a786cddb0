"""Bellman backups, synchronous and in place."""

import numpy as np

from dpopt.algorithms.kernels.base import (
    Floats,
    Ints,
    ModelArrays,
    inlined,
    kernel,
    signed,
    unsigned,
    wide,
)
from dpopt.algorithms.kernels.intrinsics import larger, prefetch


@inlined
def _term(indices: Ints, data: Floats, value: Floats, k: int, step: int) -> float:
    return data[k + wide(step)] * value[unsigned(indices[k + wide(step)])]


@inlined
def expectation(indptr: Ints, indices: Ints, data: Floats, row: int, value: Floats) -> float:
    """Unrolled by hand: the compiler's own way halves the speed on short rows."""
    k, end = wide(indptr[unsigned(row)]), wide(indptr[unsigned(row + 1)])
    even = odd = data.dtype.type(0)  # two sums, since one would wait on its own additions
    while k + wide(3) < end:
        even += _term(indices, data, value, k, 0) + _term(indices, data, value, k, 2)
        odd += _term(indices, data, value, k, 1) + _term(indices, data, value, k, 3)
        k += wide(4)
    if k + wide(1) < end:
        even += _term(indices, data, value, k, 0)
        odd += _term(indices, data, value, k, 1)
        k += wide(2)
    if k < end:
        even += _term(indices, data, value, k, 0)
    return even + odd


@inlined
def prefetch_row(indptr: Ints, indices: Ints, data: Floats, row: int) -> None:
    begin, end = signed(indptr[unsigned(row)]), signed(indptr[unsigned(row + 1)])
    for k in (begin, (begin + end) >> 1, end - 1):
        prefetch(data, k)
    prefetch(indices, begin)
    prefetch(indices, end - 1)


@kernel
def expect_rows(
    indptr: Ints, indices: Ints, data: Floats, value: Floats, out: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        out[unsigned(row)] = expectation(indptr, indices, data, row, value)


@inlined
def _keep_better(best: float, chosen: int, worth: float, pair: int) -> tuple[float, int]:
    """With no branch to mispredict. The first of equal pairs stays."""
    return (worth if worth > best else best), max(chosen, (signed(pair) + 1) * (worth > best) - 1)


@inlined
def _maximise(
    model: ModelArrays,
    value: Floats,
    expected: Floats,
    out: Floats,
    policy: Ints,
    states: range,
    shared: bool,
) -> None:
    offsets, row_of_pair, indptr, indices, data, reward, discount, _ = model
    for state in states:
        pair, end = wide(offsets[state]), wide(offsets[unsigned(state + 1)])
        best, chosen = (-np.inf if end > pair else discount * value[state]), -1
        while pair < end:
            if shared:
                ahead = expected[unsigned(row_of_pair[pair])]
            else:
                ahead = expectation(indptr, indices, data, row_of_pair[pair], value)
            best, chosen = _keep_better(best, chosen, reward[pair] + discount * ahead, pair)
            pair += wide(1)
        out[state], policy[state] = best, chosen


@kernel
def maximise(
    model: ModelArrays,
    value: Floats,
    expected: Floats,
    out: Floats,
    policy: Ints,
    first: int,
    last: int,
) -> None:
    """Back up states `first:last`.

    `expected` holds each row's expectation where rows are shared, and is empty otherwise. Each case
    is compiled as a loop of its own.
    """
    states = range(unsigned(first), unsigned(last))
    if len(expected):
        _maximise(model, value, expected, out, policy, states, True)
    else:
        _maximise(model, value, expected, out, policy, states, False)


@kernel
def first_best(offsets: Ints, score: Floats, policy: Ints, first: int, last: int) -> None:
    for state in range(unsigned(first), unsigned(last)):
        best, chosen = -np.inf, -1
        for pair in range(unsigned(offsets[state]), unsigned(offsets[unsigned(state + 1)])):
            best, chosen = _keep_better(best, chosen, score[pair], pair)
        policy[state] = chosen


@kernel
def extremes(new: Floats, old: Floats) -> tuple[float, float, float]:
    """The least and greatest entry of new - old, and the largest size in `new`."""
    fall = rise = size = new.dtype.type(-np.inf)
    for at in range(len(new)):
        fall, rise = larger(fall, old[at] - new[at]), larger(rise, new[at] - old[at])
        size = larger(size, abs(new[at]))
    return -fall, rise, size


@inlined
def best_action(model: ModelArrays, state: int, value: Floats, unroll: bool) -> tuple[float, int]:
    """The state's backed-up value and best pair; `unroll` solves each self-loop in closed form."""
    offsets, row_of_pair, indptr, indices, data, reward, discount, one_minus_discount = model
    begin, end = unsigned(offsets[unsigned(state)]), unsigned(offsets[unsigned(state + 1)])
    best, chosen = (-np.inf if end > begin else (1.0 if unroll else discount) * value[state]), -1
    for pair in range(begin, end):
        row, ahead, leaving = unsigned(row_of_pair[pair]), 0.0, 0.0
        if unroll:
            for k in range(unsigned(indptr[row]), unsigned(indptr[unsigned(row + 1)])):
                weight = 0.0 if indices[k] == state else data[k]
                ahead += weight * value[unsigned(indices[k])]
                leaving += weight
            worth = (reward[pair] + discount * ahead) / (one_minus_discount + discount * leaving)
        else:
            worth = reward[pair] + discount * expectation(indptr, indices, data, row, value)
        best, chosen = _keep_better(best, chosen, worth, pair)
    return best, chosen


@kernel
def back_up_states(
    model: ModelArrays, order: Ints, unroll: bool, value: Floats, out: Floats, policy: Ints
) -> None:
    """Back up the states in `order`. If `out` is `value`, each sees the updates before it."""
    for state in order:
        out[unsigned(state)], policy[unsigned(state)] = best_action(model, state, value, unroll)
