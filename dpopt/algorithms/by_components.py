"""Topological solution: one strongly connected component after another, successors first.

Assumptions. Those of either problem. An average is first approached by a discount very near 1, and
policy iteration goes on from that policy.

Stopping rule. The driver's. For total reward there is one step, whose proof also goes component by
component. Errors add up along a path, so each component gets a share of the tolerance by its size.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.backward_induction import backward_induction
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.components import Aim, Components
from dpopt.algorithms.chains.linear import DIRECT_STATES, NumericalError
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.driver import Method, Settings, drive
from dpopt.algorithms.equations.problem import RELATIVE, Problem, Step
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.algorithms.policy_iteration import policy_iteration

STAGES = 8  # a model is plainly in stages if no component has over one in this many of its states
GIANT = 0.9  # a component with this share of the states leaves nothing to split off
SHARING = 8  # a component is copied row by row, which is too dear if rows are shared this widely
CAUTION = 4  # the tolerance is divided by this, since an error bound overstates the error
HORIZON = 1e10  # 1/(1-γ) of the discount that stands in for the average
FALL = 1e-13  # of the largest gain: more than the rounding of one evaluation


def by_components(
    problem: Problem, settings: Settings, hard: Method, late: bool = False
) -> Iterator[Step]:
    """No steps, unless the graph is worth using. `hard` is the method for a hard component.

    The search stops at the first component that is too large. At the outset it must cost next to
    nothing. It is `late` once other methods have proved slow, and then takes what it passed over.
    """
    searched = isinstance(problem, TotalRewardProblem) and not problem.model.one_minus_discount
    if isinstance(problem.model, ShiftedArrays) and not searched:  # that would write its rows out
        return
    model, early = problem.model, _largest_at_outset(problem, settings)
    found = problem.graph.components_within(int(GIANT * model.states) if late else early)
    if not found or (late and found.largest <= early):
        return
    total = isinstance(problem, TotalRewardProblem)
    if total and found.largest == 1:  # one backup each, so there is only rounding to bound
        yield from backward_induction(problem, settings)
    elif model.states > DIRECT_STATES and _suits(problem, found):
        with suppress(NumericalError):
            yield from (_total if total else _average)(problem, settings, found, hard)


def _largest_at_outset(problem: Problem, settings: Settings) -> int:
    model = problem.model
    if model.states <= DIRECT_STATES or not settings.cold:
        return 1
    if isinstance(problem, TotalRewardProblem) and not model.one_minus_discount:
        return model.states  # the search was needed anyway, for infinite values
    # On a random graph, a search that ends here takes about 2% as long as the solve.
    return min(model.states // STAGES, 2_000 + model.states // 64)


def _suits(problem: Problem, components: Components) -> bool:
    """Not if rows are widely shared; nor if most states are in one tangle, unless time is free."""
    model = problem.model
    if dyn.transitions(model) > SHARING * (len(model.data) + model.pairs):
        return False
    dawdles = isinstance(problem, TotalRewardProblem) and problem.can_dawdle
    return 2 * components.largest <= model.states or dawdles or not components.tangled


def _total(
    problem: Problem, settings: Settings, components: Components, hard: Method
) -> Iterator[Step]:
    model, sizes = problem.model, components.sizes
    share = 1 / (CAUTION * int(sizes.sum(where=sizes > 1)))
    aim = Aim(absolute=share * settings.tol) if settings.tol else Aim(relative=share * RELATIVE)
    if found := components.solve(model, aim, partial(_solve_apart, model, aim, hard)):
        value, policy = found
        backup = dyn.backup(model, value)
        yield Step(value, policy, backup, final=True, provisional=True, staged=True)


def _average(
    problem: Problem, settings: Settings, components: Components, hard: Method
) -> Iterator[Step]:
    """It ends if a gain falls. Only rounding does that, and policies may then circle for ever."""
    model = problem.model._replace(discount=1 - 1 / HORIZON, one_minus_discount=1 / HORIZON)
    aim = Aim(absolute=problem.least_reward / model.states)
    if found := components.solve(model, aim, partial(_solve_apart, model, aim, hard)):
        floor = np.full(model.states, -np.inf)
        for step in policy_iteration(problem, replace(settings, value=None, policy=found[1])):
            final, gain = step.final, step.gain
            if gain is not None:
                final, floor = final or bool((gain < floor).any()), gain - FALL * np.abs(gain).max()
            yield step._replace(final=final, provisional=True)
            if final:
                return


def _solve_apart(
    model: ModelArrays, aim: Aim, method: Method, states: Ints, value: Floats, policy: Ints
) -> bool:
    """Solve a component as a model of its own, unless it is most of the whole."""
    if 2 * (size := len(states)) > model.states:
        return False
    part, pairs = _part(model, states, value)
    settings = Settings(aim.absolute * size or None)
    (last,) = deque(drive(TotalRewardProblem(part), method, settings), maxlen=1)
    assert last.answer is not None
    value[states], policy[states] = last.answer.value[:size], pairs[last.answer.policy[:size]]
    return True


def _part(model: ModelArrays, states: Ints, value: Floats) -> tuple[ModelArrays, Ints]:
    """The model on these sorted states, and its pairs' origins.

    A move to any other state pays that one's value, and leads to a last, terminal state.
    """
    counts, size = model.offsets[states + 1] - model.offsets[states], len(states)
    offsets = np.append(0, counts.cumsum())
    pairs = np.arange(offsets[-1]) + (model.offsets[states] - offsets[:-1]).repeat(counts)
    used, row_of_pair = np.unique(model.row_of_pair[pairs], return_inverse=True)
    rows = dyn.row_matrix(model)[used]
    place = states.searchsorted(rows.indices)
    place[leaves := states.take(place, mode="clip") != rows.indices] = size
    if leaves.any():  # else a terminal state would only spoil MacQueen's bounds
        offsets = np.append(offsets, offsets[-1])
    paid = np.add.reduceat(rows.data * value[rows.indices] * leaves, rows.indptr[:-1])
    within = sp.csr_array((rows.data, place, rows.indptr), (len(used), len(offsets) - 1))
    reward = model.reward[pairs] + model.discount * paid[row_of_pair]
    return dyn.discounted_like(dyn.from_matrix(offsets, within, reward, row_of_pair), model), pairs
