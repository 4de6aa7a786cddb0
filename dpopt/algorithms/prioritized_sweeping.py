"""Prioritized sweeping: v(s) <- max(r + γPv) at the state whose successors have changed most.

Assumptions. Those of the total-reward problem.

Stopping rule. The driver's, on a synchronous backup after each iteration. That backup also resets
the priorities to the residuals.

A change of Δ adds γ·p·Δ to the priority of each state that moves there with probability p (Moore
and Atkeson). On a large model the queue holds groups of neighbouring states, as it would otherwise
cost ten times more than the backups (Wingate and Seppi).

With goal states it starts from a lower bound on the value, so that changes spread outward from
them. A priority is halved for each step from the goal states, so that near states converge before
far ones use them. That handicap fades as the run goes on.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings, starting_value
from dpopt.algorithms.equations.problem import Problem, Step
from dpopt.algorithms.kernels.base import EPSILON, ModelArrays
from dpopt.algorithms.kernels.priority import Groups, Queue, link_groups, sweep_by_priority

GROUPS = 512  # at most; a smaller model has one for each state
GROUPED_PASSES = 8  # updates per state in an iteration, where states are grouped
HALF_LIFE = 100  # updates per state after which the handicap is halved


def prioritized_sweeping(problem: Problem, settings: Settings) -> Iterator[Step]:
    """Each step is one update per state on average, or GROUPED_PASSES if states are grouped."""
    model, value = problem.model, starting_value(problem, settings)
    ordered, order, steps = model, np.arange(model.states), np.zeros(model.states)
    if settings.cold and (goals := problem.goals):
        value, (order, steps) = goals.floor, goals.outward()
        ordered = dyn.reordered(model, order)
    groups = _groups(ordered)
    passes, backup = (1 if groups.size == 1 else GROUPED_PASSES), dyn.backup(model, value)
    for done in count(0, passes):
        residual, working = np.abs(backup.backed_up - value)[order], value[order]
        residual[residual <= 2 * EPSILON * np.abs(working)] = 0.0  # rounding would fill the queue
        pending = np.maximum.reduceat(residual, np.arange(0, model.states, groups.size))
        handicap = steps[:: groups.size] * HALF_LIFE / (HALF_LIFE + done)
        queue = Queue(pending, handicap, pending.copy(), *np.empty((2, len(pending)), np.int32))
        least = min((settings.tol or 0.0) / problem.error_factor(backup), pending.max()) / 2
        sweep_by_priority(ordered, groups, queue, least, passes * model.states, working)
        value = np.empty(model.states)
        value[order] = working
        backup = dyn.backup(model, value)
        yield Step(value, backup.policy, backup)


def _groups(model: ModelArrays) -> Groups:
    size = -(-model.states // GROUPS)
    group = np.arange(model.states, dtype=np.int32) // size
    links = np.zeros((group[-1] + 1,) * 2)
    link_groups(model, group, links)
    if size == 1:
        np.fill_diagonal(links, 0.0)  # a lone state's self-loops are solved in its backup
    sources = sp.csc_array(links)
    return Groups(size, sources.indptr, sources.indices, sources.data)
