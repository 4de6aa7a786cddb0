"""The default method. It looks only at the model's structure and at its own progress.

1. Without cycles, one backward pass is enough.
2. A small model goes straight to policy iteration, and a deterministic one with a goal starts with
   prioritized sweeping.
3. Otherwise it sweeps each greedy policy, while sweeps shrink the span or keep changing the policy.
4. When they do neither, policy iteration takes over. Under discounting its evaluations are rough
   until the policy settles. For the average criterion they are first discounted, less and less.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from dpopt.kernels.base import Dynamics, Floats
from dpopt.methods.backward_induction import backward_induction
from dpopt.methods.driver import Settings, starting_value
from dpopt.methods.policy_iteration import policy_iteration
from dpopt.methods.prioritized_sweeping import prioritized_sweeping
from dpopt.problems import dynamics as dyn
from dpopt.problems.linear import DIRECT_STATES, FEW_STATES
from dpopt.problems.problem import RELATIVE, Problem, Step
from dpopt.problems.recurrent import Recurrent
from dpopt.problems.transient import Transient

ROUNDS, LONGEST_HORIZON = 500, 1e11
WINDOW = 8  # sweeps over which the span's fall is measured
PATIENCE = 400  # sweeps are slow if they would need more than this, and more than they have had
RESTLESS = 0.01  # while this share of states changes action, no policy deserves a linear solve


def auto(problem: Problem, settings: Settings) -> Iterator[Step]:
    if isinstance(problem, Transient) and problem.acyclic:
        yield from backward_induction(problem, settings)
    if problem.model.states <= DIRECT_STATES:
        yield from policy_iteration(problem, settings)
    if (
        len(problem.model.data) == problem.model.rows
        and settings.cold
        and problem.outward_start() is not None
    ):
        for step in islice(
            prioritized_sweeping(problem, settings), 2
        ):  # Dijkstra's search, in effect
            yield step._replace(provisional=True)
        settings = replace(settings, value=step.value)
    value = yield from _sweep_while_it_pays(problem, settings)
    if isinstance(problem, Recurrent):
        value = yield from _lengthen_the_horizon(problem, value)
    settings = replace(settings, value=value, policy=None)
    yield from policy_iteration(problem, settings, rough=problem.model.leak > 0)


def _sweep_while_it_pays(problem: Problem, settings: Settings) -> Generator[Step, None, Floats]:
    model, value, policy, wasted = problem.model, starting_value(problem, settings), None, 0
    chain: Dynamics | None = None
    few = model.states <= FEW_STATES  # solves are then cheap beside the overhead of a sweep
    patience = PATIENCE // 4 if few else PATIENCE
    for done in range(ROUNDS):
        sweep = problem.backup(value)
        value, span = problem.next_value(sweep), sweep.high - sweep.low
        yield Step(value, sweep.policy, sweep, provisional=True)
        changed = 1.0 if policy is None else np.count_nonzero(sweep.policy != policy) / len(policy)
        if (
            policy is None
            or chain is None
            or changed > 0.3
            or not dyn.patch(chain, model, policy, sweep.policy)
        ):
            chain = None  # frees its memory first
            chain = dyn.follow(model, sweep.policy)
        policy = sweep.policy
        # The fewer states changed their action, the longer this policy is likely to last.
        needed = 0.5 * (settings.tol or RELATIVE * sweep.largest) / problem.horizon(sweep)
        goal = max(span * min(max(3 * changed, 1e-4), 0.25), needed * bool(settings.tol))
        restless = changed >= RESTLESS
        value, span, rate = _sweep(chain, value, span, goal, problem.damping, restless)
        slow = span >= goal and span * rate ** max(patience, 20 * done) >= min(needed, span / 1e3)
        if slow and not done and settings.cold and (start := problem.outward_start()) is not None:
            value, policy = start, None
        wasted += slow and (not restless or (few and done > 0))
        if 4 * wasted > done:
            break
    return value


def _sweep(
    chain: Dynamics, value: Floats, span: float, goal: float, damping: float, restless: bool
) -> tuple[Floats, float, float]:
    """Sweep until the span is below the goal or falls slowly. Returns it too, and its rate."""
    for window in range(2 if restless else 100):
        before = span
        for _ in range(WINDOW):
            value, span = dyn.advance(chain, value, damping)
            if span < goal:
                return value, span, 0.0
        if window and span >= 0.7 * before:
            break
    return value, span, min(span / before, 1.0) ** (1 / WINDOW) if before else 1.0


def _lengthen_the_horizon(problem: Recurrent, value: Floats) -> Generator[Step, None, Floats]:
    """Approach the average criterion through ever less discounted corrections.

    Discounting only the correction keeps each system tame, and leaves the fixed point alone. The
    horizon grows quickly only while the span falls or the policy stays.
    """
    horizon, previous, policy = 100.0, np.inf, dyn.only_policy(problem.model)
    start, spread = value, np.ptp(problem.model.reward)
    while horizon < LONGEST_HORIZON:
        sweep = problem.backup(value)
        yield Step(value, sweep.policy, sweep, provisional=True)
        span = sweep.high - sweep.low
        if span > 100 * horizon * spread:  # diverging: no discounted value is this uneven
            return start
        better = dyn.improved(problem.model, sweep, policy)
        horizon *= 4 if span < 0.7 * previous or np.array_equal(better, policy) else 1.25
        policy, previous = better, span
        value = value + problem.correction(policy, sweep.backed_up - value, horizon, 0.02)
        value -= value.max()
    return value
