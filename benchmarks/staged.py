"""Models that pass through stages: `python -m benchmarks.staged [FAMILY ...]`.

Each has many strongly connected components, and ends in one of two absorbing states. `auto` is
timed under each criterion, with the states as listed and shuffled, beside policy iteration on the
whole model. Under the average, the two endings earn different amounts for ever.
"""

import sys
from functools import partial

import numpy as np
from scipy.stats import binom

import dpopt as dp
from benchmarks.timing import timed
from benchmarks.workloads import all_pairs, lumped_poisson, pack

GOOD, BAD = -2, -1  # the endings, which are the last two states
LIMIT = 30.0


def _ending(state, action, cost, successors, chances):
    """A workload from a list of outcomes, with the two endings added."""
    size, ends = state[-1] + 3, np.array([GOOD, BAD])
    successors, chances = (
        np.stack(np.broadcast_arrays(state, *parts)[1:], 1) for parts in (successors, chances)
    )
    successors = np.vstack([successors, ends[:, None].repeat(successors.shape[1], 1)]) % size
    chances = np.vstack([chances, chances[:2]])
    state, action = np.append(state, ends % size), np.append(action, [0, 0])
    return pack(state, action, -np.append(cost, [0, 0]), successors, chances, 0.999)


def project(phases=100, tasks=60, defects=15):
    """Haste adds defects. A review passes the phase, sends it back for rework, or cancels it."""
    shape = (phases, tasks + 1, defects + 1)
    state, haste = all_pairs(np.prod(shape), 3)
    phase, done, faults = np.unravel_index(state, shape)
    at = partial(np.ravel_multi_index, dims=shape, mode="clip")
    review, speed, slip = done == tasks, 0.5 + 0.2 * haste, 0.02 + 0.06 * haste
    passed, cancel = 0.8**faults, 0.002 / (1 + haste)
    onward = np.where(phase == phases - 1, GOOD, at((phase + 1, 0, 0)))
    successors = [
        np.where(review, onward, at((phase, done + 1, faults))),
        np.where(review, at((phase, tasks // 3, faults // 2)), at((phase, done + 1, faults + 1))),
        np.where(review, BAD, state),
    ]
    chances = [
        np.where(review, passed * (1 - cancel), speed * (1 - slip)),
        np.where(review, (1 - passed) * (1 - cancel), speed * slip),
        np.where(review, cancel, 1 - speed),
    ]
    return _ending(state, haste, 1 + 0.2 * haste + 5.0 * review, successors, chances)


def ageing(ages=2000, conditions=50):
    """An asset earns less as it wears. Repairs undo wear but not age, and it may be sold."""
    state, action = all_pairs(ages * conditions, 4)
    age, wear = np.divmod(state, conditions)
    sell, after = action == 3, np.choose(action, [wear, np.maximum(wear - 5, 0), 0, 0])
    steps, pmf = lumped_poisson(1, 3)
    successors, chances = [], []
    for older, chance in enumerate((0.98, 0.02)):
        for step, share in zip(steps, pmf, strict=True):
            ahead = (age + older) * conditions + np.minimum(after + step, conditions - 1)
            successors.append(np.where(sell, GOOD, np.where(age + older == ages, BAD, ahead)))
            chances.append(chance * share)
    running = 10 * (wear / conditions) ** 2 + 8 * age / ages - 10
    cost = np.choose(action, [running, running + 6, running + 40, 50 * (age / ages - 1)])
    return _ending(state, action, cost, successors, chances)


def retransmission(packets=400, tries=6, slots=32):
    """Send each packet over a fading channel, at low or high power, and back off after a loss."""
    shape = (packets, tries, slots, 2)
    state, loud = all_pairs(np.prod(shape), 2)
    packet, attempt, timer, faded = np.unravel_index(state, shape)
    at = partial(np.ravel_multi_index, dims=shape, mode="clip")
    sending, last = timer == 0, attempt == tries - 1
    heard = sending * np.where(faded, 0.1 + 0.3 * loud, 0.6 + 0.3 * loud)
    dropped = 0.001 * sending * last
    successors, chances = [BAD], [dropped]
    for channel in (0, 1):
        chance = np.where(channel == faded, 0.95, 0.05) * (1 - dropped)
        successors.append(np.where(packet == packets - 1, GOOD, at((packet + 1, 0, 0, channel))))
        chances.append(chance * heard)
        for share in (1, 2):
            wait = np.where(sending, (2 << attempt) // share - 1, timer - 1)
            successors.append(at((packet, (attempt + sending) % tries, wait, channel)))
            chances.append(chance * (1 - heard) / 2)
    return _ending(state, loud, sending * (1.0 + 2 * loud), successors, chances)


def life_cycle(stages=40, capacity=30, largest_order=7):
    """Lost sales with a lead time, for a product whose demand now and then drops for good."""
    shape = (stages, capacity + 1, largest_order + 1, largest_order + 1)
    state, order = all_pairs(np.prod(shape), largest_order + 1)
    stage, stock, arriving, later = np.unravel_index(state, shape)
    at = partial(np.ravel_multi_index, dims=shape, mode="clip")
    successors, chances, cost = [], [], 0.1 * stock + order
    for demand in range(7):
        share = binom.pmf(demand, 6, np.linspace(0.8, 0.1, stages))[stage]
        left = np.maximum(stock - demand, 0)
        cost = cost - 3 * share * (stock - left)
        for drop, chance in enumerate((0.99, 0.01)):
            ahead = at((stage + drop, left + arriving, later, order))
            successors.append(np.where(stage + drop == stages, np.where(left, BAD, GOOD), ahead))
            chances.append(chance * share)
    return _ending(state, order, cost, successors, chances)


FAMILIES = (project, ageing, retransmission, life_cycle)


def shuffled(work, seed=0):
    """The same model, with all states but the endings numbered at random."""
    size = work.transitions.shape[1]
    new = np.append(np.random.default_rng(seed).permutation(size - 2), [size - 2, size - 1])
    pairs = np.argsort(new[work.state], kind="stable")
    transitions = work.transitions[pairs][:, np.argsort(new)].sorted_indices()
    return work._replace(
        state=new[work.state][pairs],
        action=work.action[pairs],
        reward=work.reward[pairs],
        transitions=transitions,
    )


def questions(work):
    """The model and the criterion of each kind."""
    build = partial(dp.MDP.from_pairs, work.state, work.action, work.transitions)
    size = work.transitions.shape[1]
    yield build(work.reward, terminal=[size + GOOD, size + BAD]), dp.Total()
    yield build(work.reward), dp.Discounted(work.discount)
    yield build(np.append(work.reward[:-2], [25.0, 20.0])), dp.Average()


def seconds(mdp, criterion, method):
    def prepare():
        return lambda: dp.solve(mdp, criterion, method).objective

    return timed(prepare, LIMIT).seconds


def main(names):
    for mdp, criterion in questions(project(4, 20, 5)):  # compile the kernels
        for method in ("auto", "policy_iteration"):
            dp.solve(mdp, criterion, method)
    print("family | states | criterion | auto, s | shuffled | policy iteration")
    for family in (f for f in FAMILIES if f.__name__ in names or not names):
        work = family()
        for listed, mixed in zip(questions(work), questions(shuffled(work)), strict=True):
            runs = (*listed, "auto"), (*mixed, "auto"), (*listed, "policy_iteration")
            row = [family.__name__, f"{len(listed[0].states):,}", type(listed[1]).__name__]
            print(*row, *(f"{seconds(*run):.3g}" for run in runs), sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
