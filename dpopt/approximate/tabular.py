"""Q-learning, SARSA and actor-critic: a table entry for each state met, learnt step by step.

    Q-learning     q(s, a) += α (r + γ max q(s', ·) - q(s, a))
    SARSA          q(s, a) += α (r + γ q(s', a') - q(s, a)), where a' is the action taken next
    actor-critic   δ = r + γ v(s') - v(s) moves v, and moves a softmax policy along δ ∇log π(a | s)

Under `Average`, a running estimate of the gain is taken off r. An entry's step size α falls with
its number of updates. On a table the whole loop is compiled; on a simulator, only the updates.
"""

from itertools import count
from time import perf_counter
from typing import Any

import numpy as np

from dpopt.algorithms.kernels import learning
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.algorithms.kernels.learning import STEPS, Learner
from dpopt.approximate.results import Approximation
from dpopt.approximate.simulators import Environment, EquationSpace, Model, TabularSpace, simulator
from dpopt.approximate.spaces import Noise, Space, check_memory, generator
from dpopt.approximate.walks import episodes, probability
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.errors import ModelError

MAX_STATES = 2_000_000
PREFERENCE_DECAY = 0.005  # shrinks the actor's preferences, so that it keeps exploring


class _Tables:
    """Q-values or preferences. A simulator's states get rows as met; row 0 is terminal."""

    def __init__(
        self, space: Space, rng: np.random.Generator, method: int, exploration: float, steps: int
    ) -> None:
        self.space, self.rng = space, rng
        self.rows: dict[tuple[Any, ...], int] = {}
        table = isinstance(space, TabularSpace)
        offsets = (space.model.dynamics.offsets if table else np.zeros(2)).astype(np.int64)
        self.action = space.model.action_codes if table else np.zeros(0, np.int32)
        self.learner = Learner(
            offsets,
            score=np.zeros(offsets[-1]),
            tries=np.zeros(offsets[-1], np.int64),
            value=np.zeros(len(offsets)),
            visits=np.zeros(len(offsets), np.int64),
            tally=np.zeros(3),
            chances=np.zeros(len(space.actions)),
            seed=rng.integers(2**64, size=1, dtype=np.uint64),
            method=method,
            discount=space.discount,
            average=space.average,
            exploration=exploration,
            budget=steps,
        )

    def find(self, states: np.ndarray) -> Ints:
        """Each state's row; 0 if it has none."""
        if isinstance(self.space, TabularSpace):
            return states[:, 0]
        return np.array([self.rows.get(key, 0) for key in map(tuple, states.tolist())], np.int64)

    def _enter(self, states: np.ndarray) -> Ints:
        rows, known = self.find(states), len(self.rows)
        if rows.all():
            return rows
        new = {tuple(states[at].tolist()): at for at in np.flatnonzero(rows == 0)}
        self.rows.update(zip(new, count(known + 1), strict=False))
        if len(self.rows) > MAX_STATES:
            raise ModelError(
                f"Over {MAX_STATES:,} states have been met, too many for a table. Use features, "
                "with fitted_value_iteration or fitted_q_iteration."
            )
        allowed = self.space.choices(states[list(new.values())])
        if (size := (len(self.rows) + 2) * allowed.shape[1]) > len(self.action):
            check_memory(size, "The tables", "Use features, with fitted_q_iteration.")
            sizes = dict.fromkeys(["offsets", "value", "visits"], 2 * len(self.rows) + 4)
            sizes |= dict.fromkeys(["score", "tries"], 2 * size)
            grown: Any = {name: _grown(getattr(self.learner, name), n) for name, n in sizes.items()}
            self.learner = self.learner._replace(**grown)
            self.action = _grown(self.action, 2 * size)
        used = self.learner.offsets[known + 1]
        self.learner.offsets[known + 2 : len(self.rows) + 2] = used + allowed.sum(axis=1).cumsum()
        self.action[used : used + allowed.sum()] = np.nonzero(allowed)[1]
        return self.find(states)

    def train(self) -> None:
        space, learner = self.space, self.learner
        if not isinstance(space, TabularSpace):
            return self._train_in_parallel()
        # Half the episodes start anywhere, so that every state is learnt.
        chances = (space.question.start + 1 / len(space.terminal)) * ~space.terminal
        while learner.tally[STEPS] < learner.budget:
            starts = self.rng.choice(len(chances), 10_000, p=chances / chances.sum())
            learning.practise(learner, space.dynamics, starts, space.episode)

    def _train_in_parallel(self) -> None:
        planned: Any = None  # the pair that each run tries next
        rows = np.zeros(0, np.int64)

        def act(states: np.ndarray, noise: Noise) -> Ints:
            nonlocal planned, rows
            if planned is None:
                rows = self._enter(states)
                planned = np.array([learning.choose(self.learner, row) for row in rows.tolist()])
            return self.action[planned]

        for runs in episodes(self.space, act, self.learner.budget // 20 + 1, self.rng):
            planned = None
            for step in runs:
                after = np.zeros(len(rows), np.int64)
                after[~step.ended] = self._enter(step.after[~step.ended])
                reward = step.reward
                if isinstance(self.space, EquationSpace):  # its mean is known, and has no noise
                    reward = self.space.expected(step.states, step.actions)
                learning.learn_each(self.learner, rows, planned, reward, after)
                rows, planned = after[step.going], planned[step.going]
                if self.learner.tally[STEPS] >= self.learner.budget:
                    return

    def scores(self, states: np.ndarray) -> Floats:
        """States x actions, with -inf for each that was never tried."""
        learner, rows = self.learner, self.find(states)
        first, sizes = learner.offsets[rows], learner.offsets[rows + 1] - learner.offsets[rows]
        owner = np.arange(len(rows)).repeat(sizes)
        pairs = np.arange(len(owner)) + (first + sizes - sizes.cumsum())[owner]
        table = np.full((len(rows), len(self.space.actions)), -np.inf)
        tried = np.where(learner.tries[pairs], learner.score[pairs], -np.inf)
        table[owner, self.action[pairs]] = tried
        return table

    def decide(self, states: np.ndarray) -> Ints:
        scores, first = self.scores(states), self.space.feasible(states).argmax(axis=1)
        return np.where(np.isfinite(scores).any(axis=1), scores.argmax(axis=1), first)

    def value_fn(self, states: np.ndarray) -> Floats:
        best = self.scores(states).max(axis=1)
        critic = self.learner.method == learning.ACTOR_CRITIC
        value = self.learner.value[self.find(states)] if critic else best
        return np.where(np.isinf(best), np.nan, value)


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    return np.pad(array, (0, size - len(array)))


def _learn(
    method: int, model: Any, criterion: Criterion, steps: Any, exploration: Any, seed: Any
) -> Approximation:
    began, space = perf_counter(), simulator(model, criterion)
    in_gym = isinstance(space, Environment)
    if in_gym and np.dtype(model.observation_space.dtype or int).kind == "f":
        raise ModelError("A table needs discrete observations. Use fitted_q_iteration.")
    usual = 200_000 if in_gym else 2_000_000
    steps = whole(usual if steps is None else steps, "steps")
    tables = _Tables(space, generator(seed), method, probability(exploration, "exploration"), steps)
    tables.train()
    learner = tables.learner
    facts = {
        "steps": f"{learner.tally[STEPS]:,.0f}",
        "states met": f"{np.count_nonzero(learner.visits):,}; any other takes its first action",
    }
    return Approximation(
        ("q_learning", "sarsa", "actor_critic")[method],
        space,
        tables.decide,
        began,
        facts,
        value_fn=tables.value_fn,
        q=None if method == learning.ACTOR_CRITIC else tables.scores,
        gain=float(learner.tally[learning.GAIN]) if space.average else None,
    )


def q_learning(
    model: Model,
    criterion: Criterion,
    *,
    steps: int | None = None,
    exploration: float = 0.5,
    seed: int = 0,
) -> Approximation:
    """Learn the optimal Q-values from experience, whatever the exploring policy does.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation`, or an environment with discrete observations.
        criterion: `Discounted`, `Average` or `Total`.
        steps: transitions to learn from; by default 2,000,000, or 200,000 on an environment.
        exploration: the chance of a random action at first. It falls to 0 by the last step.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The greedy policy, with the learnt `q_values`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = q_learning(toymaker, dp.Average(), steps=200_000)
        >>> round(result.evaluation.objective, 6)  # the optimal gain
        2.0
    """
    return _learn(learning.Q_LEARNING, model, criterion, steps, exploration, seed)


def sarsa(
    model: Model,
    criterion: Criterion,
    *,
    steps: int | None = None,
    exploration: float = 0.1,
    seed: int = 0,
) -> Approximation:
    """Learn the Q-values of the exploring policy itself.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation`, or an environment with discrete observations.
        criterion: `Discounted`, `Average` or `Total`.
        steps: transitions to learn from; by default 2,000,000, or 200,000 on an environment.
        exploration: the chance of a random action at first. It falls to 0 by the last step.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The greedy policy, with the learnt `q_values`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = sarsa(toymaker, dp.Average(), steps=200_000)
        >>> round(result.evaluation.objective, 6)  # the optimal gain
        2.0
    """
    return _learn(learning.SARSA, model, criterion, steps, exploration, seed)


def actor_critic(
    model: Model, criterion: Criterion, *, steps: int | None = None, seed: int = 0
) -> Approximation:
    """Learn a softmax policy beside its value.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation`, or an environment with discrete observations.
        criterion: `Discounted`, `Average` or `Total`.
        steps: transitions to learn from; by default 2,000,000, or 200,000 on an environment.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The policy of the actor's likeliest actions, with the critic's `value`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = actor_critic(toymaker, dp.Average(), steps=200_000)
        >>> round(result.evaluation.objective, 6)  # the optimal gain
        2.0
    """
    return _learn(learning.ACTOR_CRITIC, model, criterion, steps, PREFERENCE_DECAY, seed)
