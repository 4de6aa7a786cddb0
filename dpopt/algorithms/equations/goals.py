"""Absorbing goal states, and each state's distance to them; used to order backups."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.backups import first_best
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.algorithms.kernels.graphs import mark_absorbing

DETOUR = 2.0  # a cautious guess at the steps taken for each step of the shortest route


class GoalStates:
    """Absorbing states that are worth reaching, or else the states that pay for reaching them."""

    def __init__(self, graph: Graph, absorbing: Mask, best: Floats) -> None:
        self.graph, self.absorbing = graph, absorbing
        self._stopping_rate = graph.model.one_minus_discount or 1 / graph.model.states
        floor = min(best.min(), 0.0)
        self.floor = np.where(absorbing, best, floor) / self._stopping_rate  # a pessimistic value
        self.states = absorbing & (best > floor)
        if not self.states.any():
            self.states = best > floor

    def _search(self) -> tuple[Ints, Ints]:
        """Each state's steps to a goal, or -1, and the states that have some, nearest first.

        Paths use only each pair's likeliest transition, and any other where that finds none.
        """
        model, entry = self.graph.model, np.empty(self.graph.model.rows, np.int32)
        first_best(model.indptr, model.data, entry, 0, model.rows)
        each = np.arange(model.rows + 1, dtype=np.int32)
        likely = model._replace(indptr=each, indices=model.indices[entry])
        steps, order = Graph(likely).search(self.states)
        if (unreached := steps < 0).any():
            further, rest = self.graph.search(~unreached)
            order = np.concatenate([order, rest[len(order) :]])
            steps = np.where(further > 0, further + steps.max(), steps)
        return steps, order

    def outward(self) -> tuple[Ints, Ints]:
        """The states, nearest to a goal first, and the steps from each; last those with no route.

        If transitions are deterministic and costs differ, nearness is the cheapest route's cost.
        """
        model, (distance, order) = self.graph.model, self._search()
        steps = np.append(distance[order], np.full(model.states - len(order), distance.max()))
        order = np.append(order, np.flatnonzero(distance < 0))
        paid = model.reward[model.reward != 0]
        if dyn.is_deterministic(model) and (paid != paid[:1]).any():
            lengths, ends = np.maximum(-model.reward, 1e-300), model.indices[model.row_of_pair]
            backwards = sp.csr_array((lengths, ends, model.offsets), (model.states,) * 2).T
            cost = dijkstra(backwards, indices=np.flatnonzero(self.states), min_only=True)
            order = cost.argsort()
        return order, steps

    def slope(self) -> Floats:
        """A pessimistic value that rises towards the goals, so that greedy actions head there."""
        steps, height = self._search()[0], np.ptp(self.floor)
        rise = height * np.exp(-DETOUR * self._stopping_rate * np.maximum(steps, 0))
        return self.floor + np.where(self.absorbing | (steps < 0), 0.0, rise)


def find_goals(graph: Graph) -> GoalStates | None:
    """None unless there are absorbing states, and half of all states pay no more than they do."""
    model, absorbing = graph.model, np.empty(graph.model.states, bool)
    mark_absorbing(model, absorbing)
    if not absorbing.any():
        return None
    best = dyn.of_policy(model.reward, dyn.best_pairs(model, model.reward))
    if 2 * np.count_nonzero(best > best[absorbing].max()) > model.states:
        return None
    goals = GoalStates(graph, absorbing, best)
    return goals if goals.states.any() else None
