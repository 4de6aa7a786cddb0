"""Monte Carlo tree search: policy improvement that looks several decisions ahead.

A simulation goes down from the root to a fixed depth. At each node it takes the action of best

    mean return + prior · sqrt(the node's visits) / (1 + the action's visits),

in units of the returns' standard deviation. It draws a next state, and adds a node if that state is
new there. A value for the last state is then backed up along the path. The root needs its best
action, not a good mean, so it uses sequential halving: its actions take turns, with common random
numbers, and the worse half is dropped at intervals. Many roots are searched together.
"""

from time import perf_counter
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.batches import greedy
from dpopt.approximate.features import OfStates
from dpopt.approximate.results import Approximation
from dpopt.approximate.rollouts import Rollouts, common_noise, memoised
from dpopt.approximate.rules import BATCH, PolicyOrResult, Rule, as_rule
from dpopt.approximate.simulators import Model, simulator
from dpopt.approximate.spaces import Space, check_memory, generator
from dpopt.core.builders.decisions import chunks
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion

SIMULATIONS = 32  # by default, for each action
PRIOR_EXPLORATION = 0.25  # the share of each prior that is spread over all feasible actions


class Search:
    """The settings and random numbers of a tree search."""

    def __init__(
        self, space: Space, simulations: Any, depth: Any, rng: np.random.Generator
    ) -> None:
        actions = len(space.actions)
        simulations = SIMULATIONS * max(actions, 8) if simulations is None else simulations
        self.simulations = whole(simulations, "simulations", actions)
        self.space, self.depth = space, whole(depth, "depth")
        self.nodes = self.simulations * (self.depth - 1) + 1  # in one tree, at most
        self.effort = 20 * self.simulations * self.depth
        check_memory(3 * self.nodes * actions, "A tree", "Lower simulations= or depth=.")
        self.noise = common_noise(space, self.simulations, self.depth, rng)

    def over(self, prior: Rule, value_fn: OfStates) -> OfStates:
        """From roots to their actions' mean returns, with -inf for the actions dropped."""
        guide = as_rule(self.space, prior, PRIOR_EXPLORATION)
        size = 64 * BATCH // (self.nodes * len(self.space.actions))

        def search(roots: np.ndarray) -> Floats:
            forests = (_Forest(self, roots[at], guide, value_fn) for at in chunks(len(roots), size))
            return np.concatenate([forest.grow() for forest in forests])

        return memoised(search)

    def describe(self) -> str:
        return f"{self.simulations:,} simulations to depth {self.depth}"


class _Forest:
    """A tree for each root. The roots are the first nodes."""

    def __init__(self, search: Search, roots: np.ndarray, prior: Rule, value_fn: OfStates) -> None:
        self.search, self.roots, self.prior, self.value_fn = search, roots, prior, value_fn
        shape = len(roots) * search.nodes, len(search.space.actions)
        self.visits, self.totals, self.priors = np.zeros((3, *shape))
        self.children: dict[tuple[Any, ...], int] = {}  # by parent, action and state

    def grow(self) -> Floats:
        count, budget = len(self.roots), self.search.simulations
        visits, totals = self.visits[:count], self.totals[:count]
        live = self.search.space.feasible(self.roots).copy()
        candidates, means = live.sum(axis=1), np.zeros(live.shape)
        rounds, squares, spread = np.ceil(np.log2(candidates)), np.zeros(count), np.zeros(count)
        for done in range(1, budget + 1):
            squares += self._simulate(np.where(live, visits, np.inf).argmin(axis=1), spread) ** 2
            spread = np.sqrt(np.abs(squares / done - (totals.sum(axis=1) / done) ** 2))
            # Only actions that have had equally many turns are compared.
            even = (~live | (visits == visits.max(axis=1, keepdims=True))).all(axis=1)
            means[even] = totals[even] / np.maximum(visits[even], 1)
            rank = np.where(live, -means, np.inf).argsort(axis=1, kind="stable").argsort(axis=1)
            kept = np.ceil(candidates / 2 ** (rounds * (done - 1) // budget))
            live[even] &= (rank < kept[:, None])[even]
        return np.where(live, means, -np.inf)

    def _simulate(self, action: Ints, spread: Floats) -> Floats:
        """One path in each tree, from these first actions. Returns what each earned."""
        space, states, path = self.search.space, self.roots, []
        tree = node = np.arange(len(states))
        noise = self.search.noise(self.visits[node, action].astype(int))
        returns = np.zeros(len(tree))
        while len(tree):
            after, reward, ended, _ = space.step(states, action, noise)
            path.append((tree, node, action, reward))
            tree, node, action, states, noise.streams = (
                part[~ended] for part in (tree, node, action, after, noise.streams)
            )
            if len(tree) and len(path) == self.search.depth:
                returns[tree] = self.value_fn(states)
                break
            node = self._descend(node, action, states)
            action = self._select(node, spread[tree])
        for tree, node, action, reward in reversed(path):
            returns[tree] = reward + space.discount * returns[tree]
            self.visits[node, action] += 1
            self.totals[node, action] += returns[tree]
        return returns

    def _descend(self, parent: Ints, action: Ints, states: np.ndarray) -> Ints:
        children, first, known = self.children, len(self.roots), len(self.children)
        keys = zip(parent.tolist(), action.tolist(), *states.T.tolist(), strict=True)
        node = np.array([children.setdefault(key, len(children)) for key in keys], np.int64)
        if (new := node >= known).any():
            self.priors[first + node[new]] = self.prior.chances(states[new])
        return first + node

    def _select(self, node: Ints, spread: Floats) -> Ints:
        """An action never tried counts as the node's mean."""
        visits, totals, priors = self.visits[node], self.totals[node], self.priors[node]
        seen = visits.sum(axis=1, keepdims=True)
        usual = totals.sum(axis=1, keepdims=True) / np.maximum(seen, 1)
        means = np.where(visits > 0, totals / np.maximum(visits, 1), usual)
        unit = np.where(spread > 0, spread, 1.0)[:, None]
        bonus = unit * priors * np.sqrt(seen + 1) / (1 + visits)
        return np.where(priors > 0, means - usual + bonus, -np.inf).argmax(axis=1)


def tree_search(
    model: Model,
    criterion: Criterion,
    base: PolicyOrResult | None,
    *,
    simulations: int | None = None,
    depth: int = 3,
    runs: int = 256,
    horizon: int | None = None,
    seed: int = 0,
) -> Approximation:
    """Improve on a base policy by searching ahead, in each state as its action is asked for.

    Args:
        model: a `dp.MDP` or a `dp.SystemEquation`.
        criterion: `Discounted`, `Average` or `Total`.
        base: the policy that guides the search and is rolled out at the leaves, in any form that
            `dp.evaluate` takes, or another method's result; None acts at random.
        simulations: the paths tried from a state; by default 32 for each action, and at least 256.
        depth: the decisions on a path.
        runs: the rollouts from each leaf.
        horizon: periods in a rollout. By default until discounting leaves 1% of the value; 30 under
            `Average`, and 200 under `Total`.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The policy that searches.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> idle = ["do_nothing", "do_nothing"]
        >>> tree_search(toymaker, dp.Discounted(0.9), idle).policy["out_of_favour"]
        'research'
    """
    began, space, rng = perf_counter(), simulator(model, criterion, anywhere=True), generator(seed)
    search, rule = Search(space, simulations, depth, rng), as_rule(space, base)
    rollouts = Rollouts(space, rule, runs, horizon, rng)
    q = search.over(rule, memoised(rollouts))
    facts = {"each state": search.describe(), "each leaf": rollouts.describe()}
    effort = search.effort + rollouts.runs * rollouts.horizon
    return Approximation("tree_search", space, greedy(q), began, facts, effort, q=q)
