"""A proof of how far a vector is from the optimal value, with or without discounting.

Let u be the vector, corrected by one linear solve, and δ = r + γPu - u. If e >= 0 satisfies

    e >= δ + γPe      for every pair, and
    e >= |δ| + γPe    for the pairs of a policy that stops,

then u + e is above every policy's value and u - e is below that policy's, so |u - v*| <= e.
Policy iteration finds e; the inequalities are then checked with rounding counted against them.
"""

from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import NumericalError, System
from dpopt.algorithms.chains.structure import Graph, merge_components, recurrent_classes
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays

ROUNDS = 100


def never_stopping(chain: ModelArrays, policy: Ints) -> bool:
    return chain.one_minus_discount == 0 and bool(
        (policy[recurrent_classes(chain) >= 0] >= 0).any()
    )


def corrected_advantages(
    model: ModelArrays, value: Floats, correction: Floats
) -> tuple[Floats, Floats]:
    """`advantages` at value + correction, without rounding that sum."""
    gap, noise = dyn.advantages(model, value)
    gap, more_noise = dyn.advantages(model._replace(reward=gap), correction)
    return gap, noise + more_noise


def error_bounds(model: ModelArrays, value: Floats, policy: Ints) -> Floats:
    """A bound on |value - v*| in each state; infinite if this policy gives no proof."""
    with suppress(NumericalError):
        return _distance(model, value, policy)
    chain = dyn.follow(model, policy)
    if not model.one_minus_discount and not never_stopping(chain, policy):
        for closeness in (1e-12, 1e-10, 1e-8):
            with suppress(NumericalError):
                below = _distance(chain, value, np.where(policy < 0, policy, chain.row_of_pair))
                return np.maximum(below, _relaxed(model, value, policy, closeness) - value)
    return np.full(model.states, np.inf)


def _distance(model: ModelArrays, value: Floats, policy: Ints) -> Floats:
    system = _system(model, policy)
    correction = system.solve(dyn.of_policy(dyn.advantages(model, value)[0], policy))
    gap, noise = corrected_advantages(model, value, correction)
    chosen = policy[policy >= 0]
    gap[chosen] = np.abs(gap[chosen])
    useful = 1e-7 * np.abs(value).max()
    return np.abs(correction) + _cover(model._replace(reward=gap + noise), policy, system, useful)


def _relaxed(model: ModelArrays, value: Floats, policy: Ints, closeness: float) -> Floats:
    """An upper bound on v*, for when ties allow a policy too slow for any e to cover.

    Neighbours of nearly equal value become one state. Moving among them is then free, which can
    only help, and there is no dawdling left to pay for.
    """
    owner, moves = dyn.owners(model), dyn.pair_matrix(model).tocoo()
    here, there = owner[moves.row], moves.col
    level = np.abs(value[here] - value[there]) <= closeness * np.abs(value[here])
    level &= (model.reward[moves.row] == 0) & (policy[there] >= 0)
    links = sp.coo_array((np.ones(level.sum()), (here[level], there[level])), (model.states,) * 2)
    count, image = connected_components(links, directed=False)
    if not level.any():
        raise NumericalError

    def merge(image: Ints, count: int) -> tuple[ModelArrays, Ints]:
        """Also returns the pair behind each of the merged model's."""
        leaves = np.bincount(moves.row, image[here] != image[there], model.pairs) > 0
        if (model.reward[~leaves] > 0).any():
            raise NumericalError
        pairs = np.flatnonzero(leaves)
        merged, order = dyn.rearrange(
            model, pairs, image[owner[pairs]], model.reward[pairs], image, count
        )
        return merged, pairs[order]

    merged, _ = merge(image, count)  # which may close free cycles, so merge those too
    further, count = merge_components(
        Graph(merged).end_components(merged.reward == 0)[0], np.ones(count, bool)
    )
    merged, origin = merge(image := further[image], count := count - 1)
    top, stopping = np.full(count, -np.inf), dyn.terminals(merged)
    np.maximum.at(top, image, value)
    route = Graph(merged).approach(stopping, np.isin(origin, policy))
    for _ in range(ROUNDS):  # policy iteration, on the merged model
        top = _system(merged, route).values(dyn.of_policy(merged.reward, route), top)
        route, before = dyn.improved(merged, dyn.backup(merged, top), route), route
        if np.array_equal(route, before):
            break
    return (top + _distance(merged, top, route))[image]


def _system(model: ModelArrays, policy: Ints) -> System:
    chain = dyn.follow(model, policy)
    if never_stopping(chain, policy):
        raise NumericalError
    return System(chain)


def _cover(model: ModelArrays, policy: Ints, system: System, useful: float) -> Floats:
    """A vector e with e >= r + γPe for every pair: the model's own value, overpaid."""
    needed = model.reward
    margin = np.maximum(needed, 0.0) / 4 + 1e-7 * needed.max(initial=0.0)
    cover, gap = np.zeros(model.states), needed
    for done in range(ROUNDS):
        cover += system.solve(dyn.of_policy(gap + margin, policy))
        cover[policy < 0] = 0.0
        useful = useful if done else max(useful, 1e4 * cover.max())
        if cover.max() > useful:
            break
        gap, noise = dyn.advantages(model, cover)
        excess = gap + noise
        if (excess <= 0).all():
            return cover
        margin = np.where(excess > 0, np.maximum(margin, 8 * noise), margin)
        best = dyn.best_pairs(model, excess)
        switch = (dyn.of_policy(excess, best) > 0) & (best != policy)
        if switch.any():
            policy = np.where(switch, best, policy)
            system = _system(model, policy)
    raise NumericalError
