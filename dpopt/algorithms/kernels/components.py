"""The total-reward equation, solved one strongly connected component after another."""

from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.backups import best_action
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays, inlined, kernel, unsigned
from dpopt.algorithms.kernels.elimination import WORK, eliminate
from dpopt.algorithms.kernels.sparse import Matrix, apply_factors

WINDOW = 4  # sweeps over which the rate of convergence is measured
PATIENCE = 60  # if more sweeps than this are still needed, policy iteration is tried
MOST_SWEEPS = 400  # if more than this, and the LU does not fit, the component is hard
MOST_POLICIES = 100
LEAK = 1e-40  # at each step, so that a policy which never stops has a value, and a very bad one
ROUNDING = 1.5e-14  # of a value: a smaller change is no progress
INFLATION = 1e-9  # of a supersolution, in each component; it covers the rounding of its sums
TINY = 1e-290  # and this covers underflow


class Order(NamedTuple):
    """Component c is `states[starts[c]:starts[c + 1]]`, and `place` is the inverse of `states`."""

    states: Ints
    starts: Ints
    place: Ints


class Needs(NamedTuple):
    """The most that any component needs, and how many states it took to cut all cycles."""

    pairs: int
    moves: int
    lu_entries: int
    cuts: int


class Aim(NamedTuple):
    """The error that a component may add, for each of its states."""

    absolute: float = 0.0
    relative: float = 0.0  # to the value
    above: bool = False  # seek instead a rough v with v > r + γPv for every pair


class Block(NamedTuple):
    """One component as a model of its own, in the order of its sweeps, with self-loops solved."""

    offsets: Ints
    moves: Matrix  # -γP within it, a row for each pair
    leak: Floats  # 1 - γP's sum
    reward: Floats  # with the value of the successors outside
    value: Floats
    policy: Ints


class Scratch(NamedTuple):
    """For the elimination of a block's policy."""

    lu: Matrix
    leak: Floats
    entries: Floats
    lists: Ints


@kernel
def count_entering(model: ModelArrays, label: Ints, sizes: Ints, entering: Ints) -> None:
    """Add up the moves into each state from the other states of its component."""
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    for state in range(len(label)):
        if sizes[unsigned(label[state])] > 1:
            for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
                row = unsigned(row_of_pair[pair])
                for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                    to = unsigned(indices[k])
                    entering[to] += (label[to] == label[state]) & (to != state)


@kernel
def order_sweeps(model: ModelArrays, order: Order, entering: Ints, seen: Ints) -> Needs:
    """Reorder each component so that few moves lead to a later state, and fill in `place`.

    It is Kahn's topological sort, backwards, from the state that most moves enter. Where a cycle
    holds that up, it cuts at the state that was seen first. `entering` is negated once a state has
    been seen, and is 0 once it has a place.
    """
    offsets, row_of_pair, indptr, indices, _, _, _, _ = model
    states, starts, place = order
    most_pairs = most_moves = room = cuts = 0
    for component in range(len(starts) - 1):
        begin, end = starts[component], starts[component + 1]
        seen[0], oldest, newest, free, pairs, moves = states[begin], 0, 1, end - 1, 0, 0
        if end - begin == 1:
            place[unsigned(seen[0])] = begin
            continue
        for at in range(begin, end):
            seen[0] = states[at] if entering[states[at]] > entering[seen[0]] else seen[0]
        for at in range(end - 1, begin - 1, -1):
            while free == at:
                if entering[seen[oldest]]:
                    entering[seen[oldest]], states[free] = 0, seen[oldest]
                    free, cuts = free - 1, cuts + 1
                oldest += 1
            state = unsigned(states[at])
            place[state], pairs = at, pairs + offsets[state + 1] - offsets[state]
            for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
                row = unsigned(row_of_pair[pair])
                moves += indptr[row + 1] - indptr[row]
                for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                    count = entering[unsigned(indices[k])]
                    entering[unsigned(indices[k])] = min(1 - abs(count), 0)
                    if abs(count) == 1:
                        states[free] = indices[k]
                        free -= 1
                    elif count > 0:
                        seen[newest] = indices[k]
                        newest += 1
        most_pairs, most_moves = max(most_pairs, pairs), max(most_moves, moves)
        room = max(room, _room_for_lu(end - begin, pairs, moves))
    return Needs(most_pairs, most_moves, room, cuts)


@inlined
def _room_for_lu(states: int, pairs: int, moves: int) -> int:
    """The most entries at which a component's LU is still quicker than an iterative solve."""
    return min(10_000 + states * (32 + 4 * moves // pairs), WORK)


@inlined
def _gather(
    model: ModelArrays, order: Order, begin: int, size: int, value: Floats, block: Block
) -> float:
    """Fill in the block of `order.states[begin:begin + size]`. Returns its largest own reward.

    Its value starts at that of the worst exit: from above, a cheap loop would hold it up for long.
    """
    offsets, row_of_pair, indptr, indices, data, reward, discount, one_minus_discount = model
    starts, columns, weights, _ = block.moves
    pairs, moves, least, paid = unsigned(0), unsigned(0), np.inf, 0.0
    for at in range(size):
        state = unsigned(order.states[begin + at])
        for pair in range(unsigned(offsets[state]), unsigned(offsets[state + 1])):
            row, first = unsigned(row_of_pair[pair]), moves
            outside, within, leaving, scale, loops = 0.0, 0.0, 0.0, 1.0, False
            for k in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                to = order.place[unsigned(indices[k])] - begin
                if to < 0:
                    ahead = value[unsigned(indices[k])]
                    outside, leaving = outside + data[k] * ahead, leaving + data[k]
                    least = min(least, ahead)
                elif to != at:
                    columns[moves], weights[moves] = to, -discount * data[k]
                    moves, within = unsigned(moves + 1), within + data[k]
                else:
                    loops = True
            leak = one_minus_discount + discount * leaving
            if loops:
                scale = 1 / max(leak + discount * within, LEAK)
                for k in range(first, moves):
                    weights[k] *= scale
            block.leak[pairs] = leak * scale
            block.reward[pairs] = (reward[pair] + discount * outside) * scale
            pairs, paid = unsigned(pairs + 1), max(paid, reward[pair])
            starts[pairs] = moves
        block.offsets[at + 1] = pairs
    for at in range(size):
        block.value[at] = least if least < np.inf else 0.0
    return paid


@inlined
def _sweep(block: Block, size: int, aim: Aim, evaluated: bool) -> tuple[float, bool]:
    """Gauss-Seidel. Returns the largest change over what is allowed, and whether an action changed.

    If the value is that of the policy, an action stays on a tie.
    """
    offsets, (starts, columns, weights, _), _, reward, value, policy = block
    worst, improved, pair, k = 0.0, False, unsigned(0), unsigned(0)
    for at in range(size):
        best, chosen = -np.inf, pair
        while pair < unsigned(offsets[at + 1]):
            worth = reward[pair]
            while k < unsigned(starts[unsigned(pair + 1)]):
                worth -= weights[k] * value[unsigned(columns[k])]
                k = unsigned(k + 1)
            chosen, best = (pair if worth > best else chosen), max(best, worth)
            pair = unsigned(pair + 1)
        change = abs(best - value[at])
        change *= change > ROUNDING * abs(best)
        worst = max(worst, change / (aim.absolute + aim.relative * abs(best)))
        chosen = unsigned(policy[at]) if evaluated and not change else chosen
        improved |= chosen != policy[at]
        value[at], policy[at] = best, chosen
    return worst, improved


@inlined
def _evaluate(block: Block, size: int, scratch: Scratch) -> bool:
    """The value of the block's policy, by elimination; unless that needs too much room."""
    lu, leak, entries, lists = scratch
    policy, value = block.policy[:size], block.value[:size]
    pairs = block.offsets[size]
    room = min(_room_for_lu(size, pairs, block.moves.indptr[pairs]), len(lu.data))
    lu = Matrix(lu.indptr, lu.indices, lu.data[:room], lu.pivots[:size])
    for at in range(size):
        leak[at] = block.leak[unsigned(policy[at])] + LEAK
    first: Any = np.int64(0)  # for a literal, numba would compile `eliminate` a second time
    if eliminate(block.moves, policy, leak, lu, entries, lists, first) < size:
        return False
    for at in range(size):
        value[at] = block.reward[unsigned(policy[at])]
    apply_factors(lu, value, value)
    return True


@inlined
def _add_margins(block: Block, size: int, paid: float) -> float:
    """Raise the rewards, so that a sweep which changes less than the result ends above them all.

    After a sweep only the moves to later states leave a residual, of at most that change.
    """
    (starts, columns, weights, _), everywhere = block.moves, TINY
    for pair in range(block.offsets[size]):
        everywhere = max(everywhere, INFLATION * block.reward[pair])
    margin = max(paid / 2, everywhere)
    for at in range(size):
        for pair in range(unsigned(block.offsets[at]), unsigned(block.offsets[at + 1])):
            later = 0.0
            for k in range(unsigned(starts[pair]), unsigned(starts[pair + 1])):
                later -= weights[k] * (columns[k] > at)
            block.reward[pair] += margin * later + everywhere
    return margin


@inlined
def _solve(block: Block, size: int, aim: Aim, scratch: Scratch, stop: Mask) -> bool:
    """Sweep while that converges quickly, and else iterate on policies. False if neither will.

    If changes shrink by `rate` in each sweep, the error is the last change over 1 - rate.
    """
    sweeps, policies, before, enough = 0, 0, 0.0, 1.0 if aim.above else 0.0
    evaluated = size < 0  # not the literal False, for which numba would compile `_sweep` again
    while not stop[0] and sweeps < 2 * MOST_SWEEPS and policies <= MOST_POLICIES:
        change, improved = _sweep(block, size, aim, evaluated)
        sweeps, needed = sweeps + 1, 0.0
        if not evaluated and sweeps % WINDOW == 0:
            if before and change:
                rate = min((change / before) ** (1 / WINDOW), 1 - ROUNDING)
                enough = 1.0 if aim.above else 1 - rate
                needed = np.log(enough / change) / np.log(rate)
            before = change
        if change <= enough or (evaluated and not improved):
            return True
        if evaluated or (needed > PATIENCE and not policies):
            evaluated, policies = _evaluate(block, size, scratch), policies + 1
        elif needed > MOST_SWEEPS and sweeps > 3 * WINDOW:
            break
    return False


@kernel
def solve_components(
    model: ModelArrays,
    order: Order,
    first: int,
    aim: Aim,
    block: Block,
    scratch: Scratch,
    stop: Mask,
    value: Floats,
    policy: Ints,
) -> int:
    """Solve from component `first` on. Returns the first that is hard, or else their number.

    Another thread may end it early, by setting `stop[0]`.
    """
    states, starts, _ = order
    for component in range(first, len(starts) - 1):
        begin, size = starts[component], starts[component + 1] - starts[component]
        if size == 1:
            state = unsigned(states[begin])
            best, policy[state] = best_action(model, state, value, True)
            value[state] = best + (INFLATION * abs(best) + TINY if aim.above else 0.0)
            continue
        paid = _gather(model, order, begin, size, value, block)
        allowed = _add_margins(block, size, paid) if aim.above else size * aim.absolute + TINY
        if not _solve(block, size, Aim(allowed, size * aim.relative, aim.above), scratch, stop):
            return component
        for at in range(size):
            state = unsigned(states[begin + at])
            value[state] = block.value[at]
            policy[state] = block.policy[at] - block.offsets[at] + model.offsets[state]
    return len(starts) - 1
