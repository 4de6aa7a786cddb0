"""Rollout: one step of policy improvement, on simulated values of a base policy.

Each action is followed by runs of the base policy, and the best mean wins. All actions and states
share common random numbers, which lowers the variance of the differences between actions, and
gives a state the same action each time.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from scipy.stats import qmc

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.batches import greedy
from dpopt.approximate.features import OfStates
from dpopt.approximate.results import Approximation
from dpopt.approximate.rules import BATCH, PolicyOrResult, Rule, as_rule
from dpopt.approximate.simulators import Model, simulator
from dpopt.approximate.spaces import Noise, Space, check_memory, distinct, generator
from dpopt.approximate.walks import walk
from dpopt.core.builders.decisions import chunks
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion

SOBOL_DRAWS = 64  # a run's first numbers matter most, so they come from a Sobol sequence


def common_noise(
    space: Space, streams: int, periods: int, rng: np.random.Generator
) -> Callable[[Ints], Noise]:
    """Common random numbers: a function from runs' streams to noise that starts afresh."""
    draws = periods * (space.draws + 1)
    check_memory(draws * streams, "The random numbers", "Use fewer or shorter runs.")
    table = rng.random((draws, streams))
    even = qmc.Sobol(min(draws, SOBOL_DRAWS), rng=rng).random_base2((streams - 1).bit_length())
    table[:SOBOL_DRAWS] = even[:streams].T
    return lambda chosen: Noise(iter(table).__next__, chosen)


class Rollouts:
    """Mean returns of a base policy, after a first action if one is given."""

    def __init__(
        self, space: Space, base: Rule, runs: Any, horizon: Any, rng: np.random.Generator
    ) -> None:
        usual = 30 if space.average else space.horizon(0.01, 200)
        self.space, self.base, self.runs = space, base, whole(runs, "runs", 1, 10**6)
        self.horizon = whole(usual if horizon is None else horizon, "horizon")
        self.noise = common_noise(space, self.runs, self.horizon, rng)

    def __call__(self, states: np.ndarray, actions: Ints | None = None) -> Floats:
        means = np.empty(len(states))
        for at in chunks(len(states), BATCH // 8 // self.runs):
            means[at] = self._means(states[at], None if actions is None else actions[at])
        return means

    def _means(self, states: np.ndarray, actions: Ints | None) -> Floats:
        first = [] if actions is None else [actions.repeat(self.runs)]

        def act(states: np.ndarray, noise: Noise) -> Ints:
            return first.pop() if first else self.base.act(states, noise)

        totals = np.zeros(len(states) * self.runs)
        noise = self.noise(np.arange(len(totals)) % self.runs)
        runs = walk(self.space, act, states.repeat(self.runs, axis=0), self.horizon, noise)
        for period, step in enumerate(runs):
            totals[step.run] += self.space.discount**period * step.reward
        return totals.reshape(-1, self.runs).mean(axis=1)

    def describe(self) -> str:
        return f"{self.runs:,} runs of {self.horizon:,} periods"


def rollout(
    model: Model,
    criterion: Criterion,
    base: PolicyOrResult | None,
    *,
    runs: int = 256,
    horizon: int | None = None,
    seed: int = 0,
) -> Approximation:
    """Improve on a base policy. The work is done in each state as its action is asked for.

    Args:
        model: a `dp.MDP` or a `dp.SystemEquation`.
        criterion: `Discounted`, `Average` or `Total`.
        base: the policy to improve, in any form that `dp.evaluate` takes, or another method's
            result; None acts at random.
        runs: the rollouts for each action.
        horizon: periods in a rollout. By default until discounting leaves 1% of the value; 30 under
            `Average`, and 200 under `Total`.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The improved policy, with the simulated `q_values`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> idle = ["do_nothing", "do_nothing"]
        >>> rollout(toymaker, dp.Discounted(0.9), idle).policy["out_of_favour"]
        'research'
    """
    began, space = perf_counter(), simulator(model, criterion, anywhere=True)
    rollouts = Rollouts(space, as_rule(space, base), runs, horizon, generator(seed))

    def scores(states: np.ndarray) -> Floats:
        allowed = space.feasible(states)
        table, (owner, action) = np.full(allowed.shape, -np.inf), np.nonzero(allowed)
        table[allowed] = rollouts(states[owner], action)
        return table

    q, facts = memoised(scores), {"each action": rollouts.describe()}
    effort = len(space.actions) * rollouts.runs * rollouts.horizon
    return Approximation("rollout", space, greedy(q), began, facts, effort, q=q)


def memoised(function: OfStates, most: int = 200_000) -> OfStates:
    """A costly function of states, with a cache of about the last `most` results."""
    known: dict[tuple[Any, ...], Any] = {}

    def remembered(states: np.ndarray) -> np.ndarray:
        states, position = distinct(states)
        if len(known) > most:
            known.clear()
        keys = list(map(tuple, states.tolist()))
        if new := [at for at, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[at] for at in new], function(states[new]), strict=True))
        return np.array([known[key] for key in keys])[position]

    return remembered
