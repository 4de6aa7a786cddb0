"""Temporal-difference learning in tables."""

from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, inlined, kernel, signed
from dpopt.algorithms.kernels.walks import pick, uniform

Q_LEARNING, SARSA, ACTOR_CRITIC = range(3)
PATIENCE, DECAY = 10.0, 0.7  # an entry's nth update has the step (PATIENCE / (PATIENCE + n))**DECAY
ACTOR_STEP = 0.2  # as a share of the critic's, for an error of the usual size
STEPS, GAIN, SQUARED_ERROR = range(3)


class Learner(NamedTuple):
    """State s owns the entries `offsets[s]:offsets[s + 1]`, and is terminal if there are none."""

    offsets: Ints
    score: Floats  # by pair: a Q-value, or the actor's preference
    tries: Ints
    value: Floats  # by state: the critic's
    visits: Ints
    tally: Floats  # indexed by STEPS, GAIN and SQUARED_ERROR
    chances: Floats  # room for one state's policy
    seed: Ints
    method: int
    discount: float
    average: bool
    exploration: float  # ε, or the decay of preferences; it falls to 0 as the budget is spent
    budget: int


@inlined
def best(learner: Learner, state: int) -> int:
    """The state's first pair of highest score."""
    found = learner.offsets[state]
    for pair in range(found + 1, learner.offsets[state + 1]):
        if learner.score[pair] > learner.score[found]:
            found = pair
    return found


@inlined
def soften(learner: Learner, state: int) -> int:
    """Put the actor's probabilities in `chances`, and return how many there are."""
    first, top, total = learner.offsets[state], learner.score[best(learner, state)], 0.0
    count = learner.offsets[state + 1] - first
    for k in range(count):
        learner.chances[k] = np.exp(learner.score[first + k] - top)
        total += learner.chances[k]
    for k in range(count):
        learner.chances[k] /= total
    return count


@kernel
def choose(learner: Learner, state: int) -> int:
    """The pair to try next; -1 in a terminal state."""
    first, end = learner.offsets[state], learner.offsets[state + 1]
    if first == end:
        return -1
    drawn = uniform(learner.seed, 0)
    if learner.method == ACTOR_CRITIC:
        return first + pick(learner.chances, 0, soften(learner, state), drawn)
    if uniform(learner.seed, 0) < learner.exploration * (1 - learner.tally[STEPS] / learner.budget):
        return first + int(drawn * (end - first))
    found, ties = first, 1
    for pair in range(first + 1, end):  # ties are broken at random
        if learner.score[pair] > learner.score[found]:
            found, ties = pair, 1
        elif learner.score[pair] == learner.score[found]:
            ties += 1
            if uniform(learner.seed, 0) * ties < 1:
                found = pair
    return found


@kernel
def learn(learner: Learner, state: int, pair: int, reward: float, after: int) -> int:
    """Update on one transition, and return the pair to try next."""
    score, tally, following, ahead = learner.score, learner.tally, choose(learner, after), 0.0
    if learner.method == ACTOR_CRITIC:
        table, entry, count = learner.value, state, learner.visits[state]
        ahead = learner.value[after]
    else:
        table, entry, count = score, pair, learner.tries[pair]
        if following >= 0:
            ahead = score[following if learner.method == SARSA else best(learner, after)]
    error = reward - tally[GAIN] + learner.discount * ahead - table[entry]
    step = (PATIENCE / (PATIENCE + count)) ** DECAY
    table[entry] += step * error
    learner.tries[pair] += 1
    learner.visits[state] += 1
    tally[STEPS] += 1
    if learner.average:
        tally[GAIN] += error * (PATIENCE / (PATIENCE + tally[STEPS])) ** DECAY / PATIENCE
    if learner.method == ACTOR_CRITIC and error:
        tally[SQUARED_ERROR] += (error**2 - tally[SQUARED_ERROR]) / min(tally[STEPS], 1e4)
        pace = ACTOR_STEP * np.sqrt(step)
        push = pace * error / np.sqrt(tally[SQUARED_ERROR] + error**2)
        kept = 1 - pace * learner.exploration * (1 - tally[STEPS] / learner.budget) ** 2
        for k in range(soften(learner, state)):
            own = learner.offsets[state] + k
            score[own] = kept * score[own] - push * learner.chances[k]
        score[pair] += push
    return following


@kernel
def learn_each(learner: Learner, states: Ints, pairs: Ints, rewards: Floats, after: Ints) -> None:
    """Learn from each transition, and replace its pair by the one to try next."""
    for k in range(len(pairs)):
        pairs[k] = learn(learner, states[k], pairs[k], rewards[k], after[k])


@kernel
def practise(learner: Learner, model: ModelArrays, starts: Ints, episode: int) -> None:
    """An episode from each start, none of them terminal, until the budget is spent."""
    for state in starts:
        pair = choose(learner, state)
        for _ in range(episode):
            if pair < 0 or learner.tally[STEPS] >= learner.budget:
                break
            row, drawn = model.row_of_pair[pair], uniform(learner.seed, 0)
            entry = pick(model.data, model.indptr[row], model.indptr[row + 1], drawn)
            after = signed(model.indices[entry])
            state, pair = after, learn(learner, state, pair, model.reward[pair], after)
