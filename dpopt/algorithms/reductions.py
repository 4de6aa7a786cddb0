"""From a model's arrays to a Bellman equation with one solution, and back.

Without discounting, graph analysis sets aside the states of infinite value and merges each free end
component into one state. In what is left, every policy that never stops is worth -inf.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph, merge_components
from dpopt.algorithms.cycles import Cycles, analyse
from dpopt.algorithms.equations.problem import Answer, Problem
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays


@dataclass
class Reduction:
    """An array problem, and the way to it and back. This base class is the identity."""

    problem: Problem

    def lift(self, answer: Answer) -> Answer:
        """The model's answer, from the problem's."""
        return answer

    def value(self, value: Floats) -> Floats:
        """The problem's value, from the model's."""
        return value

    def policy(self, choice: Ints) -> Ints:
        """The problem's policy, from the model's. An entry of -1 leaves the choice open."""
        return choice

    def order(self, states: Ints) -> Ints:
        """The problem's state for each of these states of the model."""
        return states


@dataclass
class _Merged(Reduction):
    """States of infinite value are dropped, and each free end component is one state."""

    graph: Graph
    cycles: Cycles
    image: Ints  # the problem's state for each of the model's
    origin: Ints  # the model's pair behind each of the problem's; -1 to stay in a component

    def lift(self, answer: Answer) -> Answer:
        cycles, graph = self.cycles, self.graph
        value = answer.value[self.image] + cycles.potential + cycles.infinite
        taken = self.origin[answer.policy[answer.policy >= 0]]
        taken = taken[taken >= 0]
        policy = np.where(cycles.infinite != 0, cycles.policy, np.int32(-1))
        policy[graph.owner[cycles.inside]] = np.flatnonzero(cycles.inside)
        if (cycles.inside & ~graph.self_loops).any():  # head for the member that leaves, if any
            leaving = np.isin(np.arange(len(value)), graph.owner[taken])
            towards = graph.approach(leaving, cycles.inside)
            policy = np.where(towards >= 0, towards, policy)
        policy[graph.owner[taken]] = taken
        return Answer(value, policy, answer.error_bound)

    def value(self, value: Floats) -> Floats:
        merged = np.zeros(self.problem.model.states)
        merged[self.image] = value - self.cycles.potential
        merged[dyn.terminals(self.problem.model)] = 0.0
        return merged

    def policy(self, choice: Ints) -> Ints:
        score = np.where(np.isin(self.origin, choice[choice >= 0]), 1.0, -np.inf)
        return dyn.best_pairs(self.problem.model, np.where(self.origin < 0, 0.0, score))

    def order(self, states: Ints) -> Ints:
        return self.image[states].astype(np.int32)


def total_reduction(
    model: ModelArrays, must_stop: bool, name: Callable[[int], str] = str
) -> Reduction:
    """For an undiscounted total. `name` says how an error refers to a state."""
    problem = TotalRewardProblem(model)
    graph = problem.graph
    if not graph.lasting.any():  # every policy stops
        return Reduction(problem)
    cycles = analyse(graph, must_stop, name)
    if cycles.usable.all() and not cycles.inside.any():
        return Reduction(problem)
    image, states = merge_components(cycles.component, graph.having(cycles.usable))
    pairs, reward = np.flatnonzero(cycles.usable & ~cycles.inside), model.reward
    if cycles.potential.any():
        reward = dyn.advantages(model, cycles.potential)[0]
    circling = np.arange(0 if must_stop else cycles.component.max() + 1)
    origin = np.concatenate([np.full(len(circling), -1), pairs])
    merged, order = dyn.rearrange(
        model,
        origin,
        owner=np.concatenate([circling, image[graph.owner[pairs]]]),
        reward=np.concatenate([np.zeros(len(circling)), reward[pairs]]),
        image=image,
        states=states,
    )
    return _Merged(TotalRewardProblem(merged), graph, cycles, image, origin[order])
