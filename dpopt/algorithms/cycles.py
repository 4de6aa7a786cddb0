"""Graph analysis for undiscounted total reward: where it is infinite, and where cycling is free.

An end component *pays* if a policy has a positive gain in it, and is *free* if the best gain is 0.
A state is worth +inf if it can reach one that pays, and -inf if every policy risks staying for ever
at a negative gain. With `must_stop`, only policies that stop with probability 1 count.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.chains.structure import Graph, merge_components
from dpopt.algorithms.driver import Settings
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, Mask, ModelArrays
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.errors import ConvergenceError, ModelError


@dataclass
class Cycles:
    """The result of `analyse`."""

    infinite: Floats  # each state's value if that is +inf or -inf, else 0
    policy: Ints  # what to do in those states
    usable: Mask  # the pairs that lead from finite states only to finite states
    component: Ints  # each state's free end component, or -1
    inside: Mask  # the pairs that stay in one
    potential: Floats  # r + P·potential = potential inside them; zero if they pay nothing at all


def analyse(graph: Graph, must_stop: bool, name: Callable[[int], str] = str) -> Cycles:
    """Classify the states. Raises ModelError, naming a state by `name`, if it has no total."""
    model, owner = graph.model, graph.owner
    terminal, everything = dyn.terminals(model), np.ones(model.pairs, bool)
    policy, infinite = dyn.only_policy(model), np.zeros(model.states)
    safe, allowed = graph.surely_reaching(terminal) if must_stop else (~terminal, everything)
    paying, free, potential = _classify(graph, allowed, policy)
    component, inside = np.full(model.states, -1), free
    if free.any():
        component, inside = graph.end_components(free)
    if not must_stop:
        safe, allowed = graph.surely_reaching(terminal | paying | (component >= 0))
    infinite[~safe] = -np.inf
    if paying.any():
        plus = graph.distances(paying, allowed) >= 0
        infinite[plus] = np.inf
        policy = np.where(plus & ~paying, graph.approach(paying, allowed), policy)
        if not must_stop and (risky := (graph.distances(paying, everything) >= 0) & ~plus).any():
            raise ModelError(
                f"No total exists from state {name(int(risky.argmax()))}: it can reach "
                f"a cycle that gains without end, at {name(int(paying.argmax()))}, only at "
                "the risk of losing without end. Use dp.Average(), a discount, or "
                "dp.Total(must_stop=True)."
            )
    finite = infinite == 0
    component, inside = np.where(finite, component, -1), inside & finite[owner]
    component[component >= 0] = np.unique(component[component >= 0], return_inverse=True)[1]
    if not must_stop and len(oscillating := np.flatnonzero(inside & (model.reward != 0))):
        _refuse_cycle(np.flatnonzero(component == component[owner[oscillating[0]]]), name)
    potential = np.where((component >= 0) & must_stop, potential, 0.0)  # else they pay nothing
    return Cycles(infinite, policy, allowed & finite[owner], component, inside, potential)


def _refuse_cycle(members: Ints, name: Callable[[int], str]) -> NoReturn:
    listed = ", ".join(map(name, members[:8])) + ", ..." * (len(members) > 8)
    raise ModelError(
        f"No total exists: a policy can circle for ever through {listed}, where gains and losses "
        "cancel and the running total never settles. Use dp.Total(must_stop=True) (--must-stop) if "
        "the process has to end, or else a discount or dp.Average()."
    )


def _classify(graph: Graph, allowed: Mask, policy: Ints) -> tuple[Mask, Mask, Floats]:
    """States in end components that gain without end, and pairs that may lie on a free cycle.

    Writes pairs that gain into `policy`. Also returns `Cycles.potential`.
    """
    model, owner, reward = graph.model, graph.owner, graph.model.reward
    paying, potential = np.zeros(model.states, bool), np.zeros(model.states)
    if not (allowed & (reward > 0)).any():
        return paying, allowed & (reward == 0), potential
    component, inside = graph.end_components(allowed)

    def components_of(pairs: Mask) -> Mask:
        return np.isin(component, component[owner[pairs]])

    # With a positive reward and no negative one, the graph alone shows that a component pays.
    gaining = inside & (reward > 0)
    lossless = graph.end_components(inside & (reward >= 0))[1] if gaining.any() else inside
    if (earning := lossless & gaining).any():
        paying, sources = components_of(earning), graph.having(earning)
        for usable in (inside, lossless):
            towards = graph.approach(sources, usable)
            policy[towards >= 0] = towards[towards >= 0]
        policy[owner[earning]] = np.flatnonzero(earning)
    mixed = components_of(gaining) & ~paying
    free = inside & (reward == 0) & ~paying[owner]
    if mixed.any():
        pairs = np.flatnonzero(inside & mixed[owner])
        image, count = merge_components(np.full(model.states, -1), mixed)
        part, _ = dyn.rearrange(model, pairs, image[owner[pairs]], reward[pairs], image, count)
        sign, best, bias, tight = _gain_signs(dyn.with_rests(part)[0])
        paying |= mixed & (sign > 0)[image]
        policy[mixed & paying] = pairs[best[image[mixed & paying]]]
        # A pair that pays nothing is not free for that alone: it may close a cycle that loses.
        free = graph.end_components(free & ~paying[owner])[1]
        free[pairs] |= tight[: len(pairs)]
        potential[mixed] = np.where(sign == 0, bias, 0.0)[image[mixed]]
    return paying, free, potential


def _gain_signs(part: ModelArrays) -> tuple[Floats, Ints, Floats, Mask]:
    """The sign of each best gain, its policy and bias, and the pairs that keep a gain of zero."""
    policy = next(
        s for s in policy_iteration(AverageRewardProblem(part), Settings()) if s.final
    ).policy
    chain, owner = dyn.follow(part, policy), dyn.owners(part)
    run = LongRun(chain)
    (bias, gain, _), gross = run.evaluate(chain.reward), run.evaluate(np.abs(chain.reward)).gain
    assert gain is not None
    assert gross is not None
    # A gain is zero if rounding the rewards that make it up could explain it.
    sign = np.sign(gain) * (np.abs(gain) > 8 * EPSILON * gross)
    gap, noise = dyn.advantages(part, bias)
    if ((sign > 0) & run.recurrent & (gap[policy] <= 0)).any():  # an infinite value needs a proof
        raise ConvergenceError("Rounding hides whether a cycle gains or loses. Use a discount.")
    scale = np.abs(bias[owner]) + np.abs(part.reward)
    return sign, policy, bias, (gap >= -noise - 16 * EPSILON * scale) & (sign == 0)[owner]
