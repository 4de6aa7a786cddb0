"""A proof of how far a vector is from the optimal value, with or without discounting.

Let u be the vector, corrected by one linear solve, and δ = r + γPu - u. If e >= 0 satisfies

    e >= δ + γPe      for every pair, and
    e >= |δ| + γPe    for the pairs of a policy that stops,

then u + e is above every policy's value and u - e is below that policy's, so |u - v*| <= e.
Policy iteration finds e; the inequalities are then checked with rounding counted against them.
"""

import numpy as np

from dpopt.kernels.base import EPSILON, Dynamics, Floats, Ints, Mask
from dpopt.problems import dynamics as dyn
from dpopt.problems.linear import NumericalError, System
from dpopt.problems.structure import recurrent_classes

ROUNDS = 100


def never_stopping(chain: Dynamics, policy: Ints) -> bool:
    return chain.leak == 0 and bool((policy[recurrent_classes(chain) >= 0] >= 0).any())


def corrected_advantages(
    model: Dynamics, value: Floats, correction: Floats
) -> tuple[Floats, Floats]:
    """`advantages` at value + correction, without rounding that sum."""
    gap, noise = dyn.advantages(model, value)
    gap, more_noise = dyn.advantages(model._replace(reward=gap), correction)
    return gap, noise + more_noise


def error_bounds(model: Dynamics, value: Floats, policy: Ints) -> Floats:
    """A bound on |value - v*| in each state; infinite if this policy gives no proof."""
    try:
        system = _system(model, policy)
        correction = system.solve(dyn.of_policy(dyn.advantages(model, value)[0], policy))
        gap, noise = corrected_advantages(model, value, correction)
        chosen = policy[policy >= 0]
        gap[chosen] = np.abs(gap[chosen])
        needs, everywhere = model._replace(reward=gap + noise), np.ones(model.pairs, bool)
        try:
            return np.abs(correction) + _cover(needs, policy, system, everywhere)
        except NumericalError:
            # Ties may allow a policy too slow to cover. Near a known ceiling none is needed.
            room = _ceiling(model) - value
            near = (room <= 256 * EPSILON * np.abs(value)) & (policy >= 0)
            if not near.any():
                raise
            own = np.isin(np.arange(model.pairs), chosen)
            below, free = _cover(needs, policy, system, own), np.where(near, np.int32(-1), policy)
            above = _cover(needs, free, _system(model, free), ~near[dyn.owners(model)])
            above += (room - correction)[near].max(initial=0.0)
            return np.abs(correction) + np.maximum(above, below)
    except NumericalError:
        return np.full(model.states, np.inf)


def _ceiling(model: Dynamics) -> float:
    """A number that no value exceeds, if gains come only with stopping, as a win does."""
    stops = dyn.expected_by_row(model, dyn.terminals(model) * 1.0)[model.row_of_pair]
    if model.leak or not stops.any() or (model.reward[stops == 0] > 0).any():
        return np.inf
    ceiling = float((model.reward[stops > 0] / stops[stops > 0]).max())
    return ceiling + 8 * EPSILON * abs(ceiling)


def _system(model: Dynamics, policy: Ints) -> System:
    chain = dyn.follow(model, policy)
    if never_stopping(chain, policy):
        raise NumericalError
    return System(chain)


def _cover(model: Dynamics, policy: Ints, system: System, counted: Mask) -> Floats:
    """A vector e with e >= r + γPe for each counted pair: the model's own value, overpaid."""
    needed = model.reward
    margin = np.maximum(needed, 0.0) / 4 + 1e-7 * needed[counted].max(initial=0.0)
    cover, gap = np.zeros(model.states), needed
    for _ in range(ROUNDS):
        cover += system.solve(dyn.of_policy(gap + margin, policy))
        cover[policy < 0] = 0.0
        gap, noise = dyn.advantages(model, cover)
        excess = np.where(counted, gap + noise, 0.0)
        if (excess <= 0).all():
            return cover
        margin = np.where(excess > 0, np.maximum(margin, 8 * noise), margin)
        best = dyn.best_pairs(model, excess)
        switch = (dyn.of_policy(excess, best) > 0) & (best != policy)
        if switch.any():
            policy = np.where(switch, best, policy)
            system = _system(model, policy)
    raise NumericalError
