"""The certificate: each state's error bound for any vector, with or without discounting.

Assumptions. Those of `total_reward`, a vector that is 0 at terminal states, and a policy that stops
if γ = 1.

Add to the vector the policy's value for its residual, and call the sum u. Give each pair
δ = r + γPu - u, which is now near 0 along the policy. Suppose that e satisfies

    e >= δ + γPe      for every pair, and
    e >= |δ| + γPe    for the policy's pairs.

The first says that T(u + e) <= u + e, so u + e >= v*, as T is monotone and its iterates tend to v*.
The second says that a step of the policy does not lower u - e, so u - e is at most the policy's
value, which is at most v*. Hence |u - v*| <= e, and the vector is off by at most |vector - u| + e.

Policy iteration searches for e. The inequalities are then checked with rounding counted against
them, so no linear solve has to be trusted. The search fails if ties let some policy take
1e20 steps or so. Then v* lies between the policy's value, which the LU can bound by itself, and
the optimum of a relaxation that has no such policy. If that fails too, the error bound is infinite.

The inequalities are those of a total-reward problem on the same graph, with δ as its reward. So a
vector that was found one strongly connected component at a time gets its e in the same way.
"""

from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.components import Aim, Components
from dpopt.algorithms.chains.linear import NumericalError, System
from dpopt.algorithms.chains.structure import Graph, merge_components, recurrent_classes
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays, threaded
from dpopt.algorithms.kernels.certificate import bound_residuals

# These steer the search for e. A poor choice can lose a proof, but cannot make a false one.
ROUNDS = 100  # of policy iteration, which from a nearly optimal policy needs only a few
MARGIN = 0.25  # e is solved for rewards larger by this share, so that it passes despite its error
LEAST_MARGIN = 1e-7  # of the largest reward, added to all: above the error of an iterative solve
NOISE_MARGIN = 8  # times its rounding, for a pair that failed the check
USEFUL = 1e-8  # of the largest value: what the default target allows in every state
GROWTH = 1e4  # an e above that is given up once it has grown by this factor, as ties can make it
TIES = (
    1e-15,
    1e-14,
    1e-13,
    1e-12,
    1e-10,
    1e-8,
)  # relative differences that count as equal values, tried in turn


def never_stopping(chain: ModelArrays, policy: Ints) -> bool:
    """Whether the policy's chain is undiscounted, and has a recurrent state that acts."""
    return chain.one_minus_discount == 0 and bool(
        (policy[recurrent_classes(chain) >= 0] >= 0).any()
    )


def tie_scales(value: Floats) -> Floats:
    """What a difference from each value is small against.

    A tiny gain may be the first sign of a large one, so it is its own scale. A tiny loss is not.
    """
    return np.where(value > 0, value, -value.min())


def corrected_advantages(
    model: ModelArrays, value: Floats, correction: Floats
) -> tuple[Floats, Floats]:
    """Each pair's δ and its rounding error at value + correction, without rounding that sum."""
    gap, noise = dyn.advantages(model, value)
    gap, more_noise = dyn.advantages(model._replace(reward=gap), correction)
    return gap, noise + more_noise


def certified_errors(
    model: ModelArrays, value: Floats, policy: Ints, *, above_only: bool = False
) -> Floats:
    """A bound on |value - v*| in each state, or on v* - value; infinite if there is no proof.

    If no e is found, v* is enclosed by the policy's value and the optimum of a relaxation.
    """
    with suppress(NumericalError):
        return _prove(model, value, policy)
    chain = dyn.follow(model, policy)
    if model.one_minus_discount or never_stopping(chain, policy):
        return np.full(model.states, np.inf)
    if model.pairs == np.count_nonzero(policy >= 0):
        return _by_elimination(chain, value)
    unsettled = dyn.backup(model, value).residual / (np.abs(value).max() or 1.0)
    for closeness in (tie for tie in TIES if tie >= min(unsettled / 10, TIES[-1])):
        with suppress(NumericalError):
            above = _relaxed_optimum(model, value, policy, closeness) - value
            return np.maximum(above, 0.0 if above_only else _own_errors(chain, value, policy))
    return np.full(model.states, np.inf)


def errors_by_components(components: Components, value: Floats, policy: Ints) -> Floats:
    """A bound on |value - v*| in each state; infinite if a hard component hides e.

    Here u is the vector itself. The inequalities are strict, which proves that the policy stops.
    """
    model = components.model
    residuals = model._replace(reward=_residuals_at_most(model, value, policy))
    if found := components.solve(residuals, Aim(above=True)):
        e = found[0]
        if (_residuals_at_most(residuals, e, np.full_like(policy, -1)) < 0).all():
            return e
    return np.full(model.states, np.inf)


def _residuals_at_most(model: ModelArrays, value: Floats, policy: Ints) -> Floats:
    """An upper bound on each pair's δ, and on |δ| for the policy's pairs."""
    bounds = np.empty(model.pairs)
    threaded(bound_residuals, model.offsets, len(model.data), model, value, policy, bounds)
    return bounds


def _own_errors(chain: ModelArrays, value: Floats, policy: Ints) -> Floats:
    """A bound on the distance to the value of the policy, whose chain this is."""
    with suppress(NumericalError):
        return _prove(chain, value, np.where(policy < 0, policy, chain.row_of_pair))
    return _by_elimination(chain, value)


def _by_elimination(chain: ModelArrays, value: Floats) -> Floats:
    """The same bound, from the LU's own. It is wider, but does not grow with the time to stop."""
    own, errors = System(chain).factors.enclose(chain.reward)
    return errors + np.abs(own - value)


def _prove(model: ModelArrays, value: Floats, policy: Ints) -> Floats:
    """|value - u| + e. Raises NumericalError if there is no proof."""
    system = _system(model, policy)
    correction = system.solve(dyn.of_policy(dyn.advantages(model, value)[0], policy))
    gap, noise = corrected_advantages(model, value, correction)
    chosen = policy[policy >= 0]
    gap[chosen] = np.abs(gap[chosen])
    residuals, useful = model._replace(reward=gap + noise), USEFUL * np.abs(value).max()
    return np.abs(correction) + _supersolution(residuals, policy, system, useful)


def _relaxed_optimum(model: ModelArrays, value: Floats, policy: Ints, closeness: float) -> Floats:
    """An upper bound on v*, for when tied actions let a policy take very long to stop.

    e grows with that time. So states of nearly equal value that a free pair links are merged.
    This is a relaxation, as a policy may then use the pairs of any of them, and it removes the
    slow moves.
    """
    owner, moves = dyn.owners(model), dyn.pair_matrix(model).tocoo()
    here, there = owner[moves.row], moves.col
    level = np.abs(value[here] - value[there]) <= closeness * tie_scales(value)[here]
    level &= (model.reward[moves.row] == 0) & (policy[there] >= 0)
    links = sp.coo_array((np.ones(level.sum()), (here[level], there[level])), (model.states,) * 2)
    count, image = connected_components(links, directed=False)
    if not level.any():
        raise NumericalError

    def merge(image: Ints, count: int) -> tuple[ModelArrays, Ints]:
        """The merged model and its pairs' origins. Pairs that stay inside must not pay."""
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
    return (top + _prove(merged, top, route))[image]


def _system(model: ModelArrays, policy: Ints) -> System:
    chain = dyn.follow(model, policy)
    if never_stopping(chain, policy):
        raise NumericalError
    return System(chain)


def _supersolution(model: ModelArrays, policy: Ints, system: System, useful: float) -> Floats:
    """An e with r + γPe - e + rounding <= 0 for every pair. Raises NumericalError if none is found.

    It is policy iteration for the reward r + margin, stopped as soon as that check passes.
    """
    needed = model.reward
    margin = MARGIN * np.maximum(needed, 0.0) + LEAST_MARGIN * needed.max(initial=0.0)
    e, gap = np.zeros(model.states), needed
    for done in range(ROUNDS):
        e += system.solve(dyn.of_policy(gap + margin, policy))
        e[policy < 0] = 0.0
        useful = useful if done else max(useful, GROWTH * e.max())
        if e.max() > useful:
            break
        gap, noise = dyn.advantages(model, e)
        excess = gap + noise
        if (excess <= 0).all():
            return e
        margin = np.where(excess > 0, np.maximum(margin, NOISE_MARGIN * noise), margin)
        best = dyn.best_pairs(model, excess)
        switch = (dyn.of_policy(excess, best) > 0) & (best != policy)
        if switch.any():
            policy = np.where(switch, best, policy)
            system = _system(model, policy)
    raise NumericalError
