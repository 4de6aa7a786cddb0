"""Prioritized sweeping: always back up the state whose value is furthest from its backup.

A state's priority bounds its residual. A change of Δ adds γ·p·Δ to each predecessor's priority,
with p its likeliest way of getting there. An iteration is as many updates as there are states; a
synchronous backup then measures the error and resets the priorities.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from dpopt.kernels.base import Dynamics
from dpopt.kernels.priority import sweep_by_priority
from dpopt.methods.driver import Settings, starting_value
from dpopt.problems import dynamics as dyn
from dpopt.problems.problem import Problem, Step


def prioritized_sweeping(problem: Problem, settings: Settings) -> Iterator[Step]:
    model, value = problem.model, starting_value(problem, settings)
    lists = _predecessors(model)
    heap, place = np.empty((2, model.states), np.int32)
    sweep = dyn.backup(model, value)
    while True:
        value, priority = value.copy(), np.abs(sweep.backed_up - value)
        sweep_by_priority(model, *lists, value, priority, heap, place, model.states)
        sweep = dyn.backup(model, value)
        yield Step(value, sweep.policy, sweep)


def _predecessors(model: Dynamics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each state, in CSR form, the others that can move to it and γ·p for each."""
    into = sp.csc_array(dyn.pair_matrix(model))
    source = dyn.owners(model)[into.indices]
    target = np.arange(model.states).repeat(np.diff(into.indptr))
    first = np.flatnonzero((np.diff(source, prepend=-1) != 0) | (np.diff(target, prepend=-1) != 0))
    influence = model.discount * np.maximum.reduceat(into.data, first)
    other = source[first] != target[first]
    return (
        dyn.offsets_of(target[first][other], model.states),
        source[first][other],
        influence[other],
    )
