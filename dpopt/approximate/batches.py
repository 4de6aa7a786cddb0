"""A batch of state-action pairs with what follows each: from a model, or as seen in a log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.features import OfStates
from dpopt.approximate.rules import BATCH
from dpopt.approximate.spaces import Space, counted, distinct
from dpopt.approximate.walks import Steps
from dpopt.core.builders.decisions import chunks

TIE = 1e-11  # Q-values this close, relative to the best, count as equal


@dataclass
class Batch:
    space: Space
    states: np.ndarray  # distinct
    owner: Ints  # this and the next four have an entry for each pair
    action: Ints
    reward: Floats
    weight: Floats  # how often it was sampled
    row: Ints  # of `moves`
    moves: sp.csr_array  # probabilities of `successors`; what is missing from a row ends the run
    successors: np.ndarray
    exact: bool = False  # every feasible action is here, with the model's own expectations

    def expected_next(self, values: Floats) -> Floats:
        """Each pair's discounted expectation of values, or rows of them, at the successors."""
        return (self.space.discount * (self.moves @ values))[self.row]

    def by_state(self, by_pair: Floats) -> Floats:
        """States x actions, with -inf where the batch has no pair."""
        table = np.full((len(self.states), len(self.space.actions)), -np.inf)
        table[self.owner, self.action] = by_pair
        return table

    @cached_property
    def state_weight(self) -> Floats:
        return self.by_state(self.weight).max(axis=1)

    @cached_property
    def by_action(self) -> dict[int, Ints]:
        """The pairs of each action that occurs."""
        return {a: np.flatnonzero(self.action == a) for a in np.unique(self.action).tolist()}

    @property
    def everywhere(self) -> np.ndarray:
        return np.concatenate([self.states, self.successors])

    def describe(self) -> str:
        return f"{len(self.reward):,} state-action pairs in {len(self.states):,} states"


def expanded(space: Space, states: np.ndarray, weight: Floats | None = None) -> Batch:
    """Every action of these states, with exact expectations."""
    owner, action = np.nonzero(space.choices(states))
    reward, row, moves, successors = space.outcomes(states[owner], action)
    if (ended := space.ended(successors)).any():
        moves, successors = moves[:, ~ended], successors[~ended]
    weight = np.ones(len(owner)) if weight is None else weight[owner]
    return Batch(space, states, owner, action, reward, weight, row, moves, successors, exact=True)


def sampled(space: Space, states: np.ndarray) -> Batch:
    """`expanded`, for states that may repeat."""
    return expanded(space, *counted(states))


def observed(space: Space, log: Steps) -> Batch:
    """The pairs that a log holds, each with its mean reward and the shares of its next states."""
    states, origin = distinct(log.states)
    pairs, pair = distinct(np.column_stack([origin, log.actions]))
    successors, target = distinct(log.after[~log.ended])
    count, going = np.bincount(pair).astype(float), pair[~log.ended]
    moves = sp.csr_array((1 / count[going], (going, target)), (len(pairs), len(successors)))
    reward, row = np.bincount(pair, log.reward) / count, np.arange(len(pairs))
    return Batch(space, states, pairs[:, 0], pairs[:, 1], reward, count, row, moves, successors)


def lookahead(space: Space, value_fn: OfStates) -> Callable[[np.ndarray], Floats]:
    """Q-values from a value function and one exact step of the model."""

    def some(states: np.ndarray) -> Floats:
        batch = expanded(space, states)
        values = value_fn(batch.successors) if len(batch.successors) else np.empty(0)
        return batch.by_state(batch.reward + batch.expected_next(values))

    def q(states: np.ndarray) -> Floats:
        states, position = distinct(states)
        parts = chunks(len(states), BATCH // space.breadth // len(space.actions))
        return np.concatenate([some(states[at]) for at in parts])[position]

    return q


def greedy(q: OfStates) -> OfStates:
    return lambda states: first_best(q(states))


def first_best(q: Floats) -> Ints:
    """Each row's first action that ties for best, so that rounding never decides."""
    best = q.max(axis=1, keepdims=True)
    return (q >= best - TIE * np.abs(best)).argmax(axis=1)
