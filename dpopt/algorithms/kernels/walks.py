"""Sample paths."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays, inlined, kernel

FAINT = 1e-6  # Russian roulette: a run of smaller weight w goes on with probability w/FAINT
LONG_DRAW = 200  # values; a longer one is searched by bisection
DURATION, NEXT_STATE = -1, -2  # what a table may add to, besides an amount


class RunStates(NamedTuple):
    """The state of a simulation, with an entry for each run."""

    seed: Ints  # the state of its own splitmix64 generator
    state: Ints
    alive: Mask
    steps: Ints
    time: Floats
    weight: Floats  # the discount so far
    totals: Floats  # runs x amounts


class PackedOutcomes(NamedTuple):
    """A decision makes some draws, which index tables. Each pair in use has a slot."""

    slot: Ints  # by pair
    first: Ints  # slots x (draws, then tables): where each begins in its array below
    size: Ints  # slots x draws
    chances: Floats
    below: Floats  # the sum of those before each position, if any draw is long
    strides: Ints  # tables x draws
    column: Ints  # the amount that each table adds to, or DURATION or NEXT_STATE
    states: Ints  # the entries of tables for the next state
    values: Floats  # and those of the others
    certain: Floats  # slots x (amounts, then the duration): the part that no draw changes
    payoffs: Floats  # by state, if there are any


class PaidPolicy(NamedTuple):
    """A policy and when it is paid. An array that does not apply is empty."""

    choice: Ints  # each state's pair; -1 where the run ends
    chances: Floats  # each pair's probability, if the policy randomises
    exponential: bool  # whether durations are random
    continuous: bool  # certain amounts accrue and drawn ones come at the end; else all at the start
    rate: float  # of discount, per unit of time
    roulette: bool  # whether runs of weight below FAINT may stop, which adds no bias


class PathLog(NamedTuple):
    """A log of the steps in the order taken, until it is full."""

    used: Ints  # one entry
    run: Ints
    pair: Ints
    after: Ints
    time: Floats
    amounts: Floats  # steps x amounts, undiscounted


@inlined
def uniform(seed: Ints, run: int) -> float:
    """This run's next random number in [0, 1), by splitmix64."""
    seed[run] += np.uint64(0x9E3779B97F4A7C15)
    bits = (seed[run] ^ (seed[run] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def pick(chances: Floats, first: int, end: int, drawn: float) -> int:
    """The position that a uniform number selects; rounding never selects an impossible one."""
    picked = first
    for at in range(first, end):
        if chances[at] > 0:
            picked, drawn = at, drawn - chances[at]
            if drawn < 0:
                break
    return picked


@inlined
def _bisected(chances: Floats, below: Floats, first: int, end: int, drawn: float) -> int:
    """As `pick`, given the sum of the chances `below` each position."""
    mass = below[first] + drawn * (below[end] - below[first])
    while end - first > 1:
        middle = (first + end) >> 1
        first, end = (middle, end) if below[middle] <= mass else (first, middle)
    while chances[first] == 0:
        first -= 1
    return first


@inlined
def _entry(outcomes: PackedOutcomes, slot: int, table: int, drawn: Ints) -> int:
    at = outcomes.first[slot, len(drawn) + table]
    for k in range(len(drawn)):
        at += outcomes.strides[table, k] * drawn[k]
    return at


@kernel
def walk(
    offsets: Ints,
    outcomes: PackedOutcomes,
    policy: PaidPolicy,
    running: RunStates,
    runs: Ints,
    steps: int,
    log: PathLog,
    drawn: Ints,
) -> None:
    """Move each of these runs on by `steps` decisions, or until it ends. `drawn` is scratch."""
    seed, totals, first, certain = running.seed, running.totals, outcomes.first, outcomes.certain
    rate, noted, draws, amounts = policy.rate, log.used[0], len(drawn), totals.shape[1]
    each_period = np.exp(-rate)
    for run in runs:
        state, time, weight = running.state[run], running.time[run], running.weight[run]
        taken, alive = 0, running.alive[run]
        while alive and taken < steps and policy.choice[state] >= 0:
            pair = policy.choice[state]
            if len(policy.chances):
                pair = pick(policy.chances, offsets[state], offsets[state + 1], uniform(seed, run))
            slot, noting = outcomes.slot[pair], noted < len(log.run)
            for k in range(draws):
                begin, end = first[slot, k], first[slot, k] + outcomes.size[slot, k]
                chances, share = outcomes.chances, uniform(seed, run)
                if end - begin > LONG_DRAW:
                    drawn[k] = _bisected(chances, outcomes.below, begin, end, share) - begin
                else:
                    drawn[k] = pick(chances, begin, end, share) - begin
            state, lasts = 0, certain[slot, amounts]
            for table in range(len(outcomes.column)):
                if outcomes.column[table] == NEXT_STATE:
                    state += outcomes.states[_entry(outcomes, slot, table, drawn)]
                elif outcomes.column[table] == DURATION:
                    lasts += outcomes.values[_entry(outcomes, slot, table, drawn)]
            if policy.exponential:
                lasts *= -np.log(1 - uniform(seed, run))
            carry = each_period if lasts == 1 or rate == 0 else np.exp(-rate * lasts)
            steady = lump = weight
            if policy.continuous:
                steady *= -np.expm1(-rate * lasts) / rate if rate else lasts
                lump *= carry
            for k in range(amounts):
                totals[run, k] += steady * certain[slot, k]
            for table in range(len(outcomes.column)):
                column = outcomes.column[table]
                if column >= 0:
                    value = outcomes.values[_entry(outcomes, slot, table, drawn)]
                    totals[run, column] += lump * value
                    if noting:
                        log.amounts[noted, column] += value
            payoff = outcomes.payoffs[state] if len(outcomes.payoffs) else 0.0
            totals[run, 0] += weight * carry * payoff
            if noting:
                log.run[noted], log.pair[noted] = run, pair
                log.after[noted], log.time[noted] = state, time
                for k in range(amounts):
                    log.amounts[noted, k] += certain[slot, k] * (lasts if policy.continuous else 1)
                log.amounts[noted, 0] += payoff
                noted += 1
            taken, time, weight = taken + 1, time + lasts, weight * carry
            if policy.roulette and weight < FAINT:
                alive, weight = uniform(seed, run) * FAINT < weight, FAINT
        running.state[run], running.time[run], running.weight[run] = state, time, weight
        running.steps[run] += taken
        running.alive[run] = alive
    log.used[0] = noted


@kernel
def back_up_moments(
    model: ModelArrays,
    by_entry: bool,
    chances: Floats,
    amounts: Floats,
    own: Floats,
    carry: Floats,
    ahead: Floats,
    out: Floats,
) -> None:
    """Each state's mean, variance and third central moment of `amount + carry * total ahead`.

    `ahead` and `out` are states x 3. `chances` is by pair; so are the others, unless they are
    `by_entry` of the matrix. `own` has each amount's own second and third moments, or is empty.
    """
    for state in range(len(out)):
        mean = second = third = 0.0
        for centred in (False, True):
            for pair in range(model.offsets[state], model.offsets[state + 1]):
                if chances[pair] == 0:
                    continue
                row = model.row_of_pair[pair]
                for entry in range(model.indptr[row], model.indptr[row + 1]):
                    after, chance = model.indices[entry], chances[pair] * model.data[entry]
                    at = entry if by_entry else pair
                    factor = carry[at]
                    total = amounts[at] + factor * ahead[after, 0]
                    if centred:
                        gap, variance = total - mean, factor**2 * ahead[after, 1]
                        second += chance * (gap**2 + variance)
                        third += chance * (gap**3 + 3 * gap * variance)
                        third += chance * factor**3 * ahead[after, 2]
                        if len(own):
                            second += chance * own[at, 0]
                            third += chance * (3 * gap * own[at, 0] + own[at, 1])
                    else:
                        mean += chance * total
        out[state, 0], out[state, 1], out[state, 2] = mean, second, third
