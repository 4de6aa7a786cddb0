"""Strongly connected components, and the total-reward equation solved on each in turn.

A component's values depend only on its own states and on components that come before it. A lone
state takes one backup. A larger component gets Gauss-Seidel sweeps if they converge quickly, and
policy iteration if its LU is sparse. Any other is *hard*, and is left to the caller.

Nothing here proves anything: the stopping tests check the result.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from dpopt.algorithms.budget import check_time, interruptibly
from dpopt.algorithms.kernels import components as kernels
from dpopt.algorithms.kernels import graphs
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.algorithms.kernels.components import Aim
from dpopt.algorithms.kernels.sparse import Matrix

TANGLED = 4  # a component is tangled if cutting its cycles takes over one in this many states
BRIEF = 100_000  # transitions; a model with no more is solved well within a second

# Given a hard component's states, the values and the policy: fill in its entries, or return False.
Fallback = Callable[[Ints, Floats, Ints], bool]


def _ints(*shape: int) -> Ints:
    return np.empty(shape, np.int32)


class Components:
    """Component c is `states[starts[c]:starts[c + 1]]`. No move leads to a later one."""

    def __init__(self, model: ModelArrays, states: Ints, starts: Ints, longest: int) -> None:
        self.model, self.states, self.starts = model, states, starts
        self.count = len(starts) - 1
        self.longest = longest  # path, if each component is one state

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def largest(self) -> int:
        return int(self.sizes.max())

    @cached_property
    def label(self) -> Ints:
        """Each state's component."""
        label = _ints(len(self.states))
        graphs.label_states(self.states, self.starts, label)
        return label

    @cached_property
    def _ordered(self) -> tuple[kernels.Order, kernels.Needs]:
        order = kernels.Order(self.states, self.starts, np.empty_like(self.states))
        entering = np.zeros_like(self.states)
        kernels.count_entering(self.model, self.label, self.sizes, entering)
        return order, kernels.order_sweeps(self.model, order, entering, _ints(self.largest + 1))

    @property
    def tangled(self) -> bool:
        """Whether cycles are everywhere, as on a grid, so that no order follows the flow."""
        return TANGLED * self._ordered[1].cuts > self.largest

    @cached_property
    def _workspace(self) -> tuple[kernels.Block, kernels.Scratch]:
        size, (pairs, moves, room, _) = self.largest, self._ordered[1]
        within = Matrix(np.zeros(pairs + 1, np.int32), _ints(moves), np.empty(moves), _ints(0))
        offsets, (leak, reward) = np.zeros(size + 1, np.int32), np.empty((2, pairs))
        block = kernels.Block(offsets, within, leak, reward, np.empty(size), _ints(size))
        lu = Matrix(np.zeros(size + 1, np.int32), _ints(room), np.empty(room), _ints(size))
        return block, kernels.Scratch(lu, np.empty(size), np.zeros(size), _ints(2, size))

    def solve(
        self, model: ModelArrays, aim: Aim, hard: Fallback | None = None
    ) -> tuple[Floats, Ints] | None:
        """The value and a policy; None if a hard component is left unsolved.

        `model` has the transitions that were searched, with any rewards and discount.
        """
        order, space, stop = self._ordered[0], self._workspace, np.zeros(1, bool)
        value, policy = np.zeros(model.states), _ints(model.states)
        done = 0
        while True:
            given = model, order, done, aim, *space, stop, value, policy
            run = partial(kernels.solve_components, *given)  # it releases the GIL
            try:
                done = run() if len(model.data) <= BRIEF else interruptibly(run)
            except BaseException:
                stop[0] = True
                raise
            if done == self.count:
                return value, policy
            states = self.states[self.starts[done] : self.starts[done + 1]]
            if not (hard and hard(np.sort(states), value, policy)):
                return None
            done += 1


def find_components(
    model: ModelArrays, usable: Mask | None = None, most: int | None = None
) -> Components | None:
    """Over the usable pairs. The search gives up early if a component has over `most` states."""
    check_time()
    size, usable = model.states, np.ones(model.pairs, bool) if usable is None else usable
    witness = np.zeros(model.rows * (model.rows < model.pairs), np.int32)
    search = graphs.Search(np.zeros(size, np.int32), _ints(size), _ints(size, 4), witness)
    states, starts = _ints(size), np.zeros(size + 1, np.int32)
    count, longest = graphs.find_components(model, usable, most or size, search, states, starts)
    return None if count < 0 else Components(model, states, starts[: count + 1], longest)
