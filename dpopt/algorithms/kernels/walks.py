"""Sample paths."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays, inlined, kernel

FAINT = 1e-3  # Russian roulette: a run of smaller weight w goes on with probability w/FAINT


class RunStates(NamedTuple):
    """The state of a simulation, with an entry for each run."""

    seed: Ints  # the state of its own splitmix64 generator
    state: Ints
    alive: Mask
    steps: Ints
    time: Floats
    weight: Floats  # the discount so far
    totals: Floats  # runs x amounts


class PaidPolicy(NamedTuple):
    """A policy and what it is paid. An array that does not apply is empty."""

    choice: Ints  # each state's pair; -1 where the run ends
    chances: Floats  # each pair's probability, if the policy randomises
    amounts: Floats  # amounts x pairs
    durations: Floats
    exponential: bool  # whether durations are random
    accruing: bool  # whether amounts are paid over the duration, not at its start
    rate: float  # of discount, per unit of time
    roulette: bool  # whether runs of weight below FAINT may stop, which adds no bias


class PathLog(NamedTuple):
    """A log of the steps in the order taken, until it is full."""

    used: Ints  # one entry
    run: Ints
    pair: Ints
    after: Ints
    time: Floats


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


@kernel
def walk(
    model: ModelArrays, policy: PaidPolicy, running: RunStates, runs: Ints, steps: int, log: PathLog
) -> None:
    """Move each of these runs on by `steps` decisions, or until it ends."""
    seed, totals, amounts = running.seed, running.totals, policy.amounts
    rate, noted = policy.rate, log.used[0]
    each_period = np.exp(-rate)
    for run in runs:
        state, time, weight = running.state[run], running.time[run], running.weight[run]
        taken, alive = 0, running.alive[run]
        while alive and taken < steps and policy.choice[state] >= 0:
            pair = policy.choice[state]
            if len(policy.chances):
                own = model.offsets[state], model.offsets[state + 1]
                pair = pick(policy.chances, own[0], own[1], uniform(seed, run))
            row = model.row_of_pair[pair]
            entry = pick(model.data, model.indptr[row], model.indptr[row + 1], uniform(seed, run))
            state, lasts, paid, carry = model.indices[entry], 1.0, weight, each_period
            if len(policy.durations):
                lasts = policy.durations[pair]
                if policy.exponential:
                    lasts *= -np.log(1 - uniform(seed, run))
                carry = np.exp(-rate * lasts) if rate else 1.0
                if policy.accruing:
                    span = -np.expm1(-rate * lasts) / rate if rate else lasts
                    paid *= span / policy.durations[pair]
            for k in range(len(amounts)):
                totals[run, k] += paid * amounts[k, pair]
            if noted < len(log.run):
                log.run[noted], log.pair[noted] = run, pair
                log.after[noted], log.time[noted] = state, time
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
    model: ModelArrays, chances: Floats, amounts: Floats, carry: Floats, ahead: Floats, out: Floats
) -> None:
    """Each state's mean, variance and third central moment of `amount + carry * total ahead`.

    `ahead` and `out` are states x 3. The other arrays have an entry for each pair.
    """
    for state in range(len(out)):
        mean = second = third = 0.0
        for centred in (False, True):
            for pair in range(model.offsets[state], model.offsets[state + 1]):
                if chances[pair] == 0:
                    continue
                row, factor = model.row_of_pair[pair], carry[pair]
                for entry in range(model.indptr[row], model.indptr[row + 1]):
                    after, chance = model.indices[entry], chances[pair] * model.data[entry]
                    total = amounts[pair] + factor * ahead[after, 0]
                    if centred:
                        gap, variance = total - mean, factor**2 * ahead[after, 1]
                        second += chance * (gap**2 + variance)
                        third += chance * (gap**3 + 3 * gap * variance)
                        third += chance * factor**3 * ahead[after, 2]
                    else:
                        mean += chance * total
        out[state, 0], out[state, 1], out[state, 2] = mean, second, third
