"""The default method, which picks among the others by the model's structure and its own progress.

Equation and assumptions: those of either problem. Stopping rule: the driver's. The choices here
cannot affect whether an error bound holds.

1. A model in stages is solved one strongly connected component after another; without cycles that
   is backward induction. Large components are looked for only once the steps below have been slow.
   Those steps also serve a hard component.
2. A small model goes straight to policy iteration. A deterministic one with goal states starts with
   prioritized sweeping.
3. Otherwise it is modified policy iteration, for as long as evaluation sweeps shrink the residual's
   span or the policy keeps changing. If the first sweeps are slow and there are goal states, it
   starts again from a value that rises towards them.
4. Then policy iteration takes over. Under discounting its evaluations are rough until the policy
   settles. For average reward they are first discounted, less and less.
5. Without discounting, whether an answer can be proved may depend on the route to it. If it cannot,
   average reward gets a vanishing discount. Last, a small model starts again at 3, and a large
   one with policy iteration alone.
"""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from dpopt.algorithms.by_components import by_components
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import DIRECT_STATES, FEW_STATES, NumericalError
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.driver import Settings, starting_value
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.problem import RELATIVE, Problem, Step
from dpopt.algorithms.equations.sweeper import Sweeper
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.algorithms.prioritized_sweeping import prioritized_sweeping
from dpopt.algorithms.rough_iteration import lengthening_horizons

HEAD_START = 12  # steps, in which a model that mixes fast is solved
ROUNDS = 500  # of modified policy iteration, at most
HORIZONS = 10.0 ** np.arange(2, 19)  # of the vanishing discount
SEARCHES = 8  # iterations of prioritized sweeping
WINDOW = 8  # evaluation sweeps over which the span's fall is measured
STRIDE = 4  # evaluation sweeps by diagonals that cost as much as a plain one, and count as one
PATIENCE = 400  # evaluation sweeps are slow if more than this many are still needed
RESTLESS = 0.01  # while this share of states changes action, a linear solve would be wasted


def auto(problem: Problem, settings: Settings) -> Iterator[Step]:
    whole = _all_at_once(problem, settings)
    yield from by_components(problem, settings, hard=_all_at_once)
    yield from islice(whole, HEAD_START)
    yield from by_components(problem, settings, hard=_all_at_once, late=True)
    yield from whole


def _all_at_once(problem: Problem, settings: Settings) -> Iterator[Step]:
    small = problem.model.states <= DIRECT_STATES
    first, second = (policy_iteration, _sweep_first) if small else (_sweep_first, policy_iteration)
    if problem.model.one_minus_discount:
        yield from first(problem, settings)
    for route in (first, _vanishing_discount):
        with suppress(NumericalError):
            for step in route(problem, settings):
                yield step._replace(provisional=True)
                if step.final:
                    break
    yield from second(problem, settings)


def _vanishing_discount(problem: Problem, settings: Settings) -> Iterator[Step]:
    """Correct the bias by the optimum of its discounted residuals, over ever longer horizons.

    Policy iteration may stumble on parts of nearly equal gain that take 1e100 steps to reach each
    other. Here they are joined only once the horizon makes that pay, so the bias stays small.
    """
    if not (isinstance(problem, AverageRewardProblem) and problem.one_gain):
        return
    model, value, policy = problem.model, np.zeros(problem.model.states), None
    for horizon in HORIZONS:
        backup = problem.backup(value)
        yield Step(value, backup.policy, backup, final=horizon == HORIZONS[-1])
        gap = dyn.advantages(model, value)[0] - (backup.low + backup.high) / 2
        discounted = model._replace(
            reward=gap, discount=1 - 1 / horizon, one_minus_discount=1 / horizon
        )
        steps = policy_iteration(TotalRewardProblem(discounted), Settings(policy=policy))
        correction, policy = next(step for step in steps if step.final)[:2]
        value = value + (correction - correction.max())


def _sweep_first(problem: Problem, settings: Settings) -> Iterator[Step]:
    if dyn.is_deterministic(problem.model) and settings.cold and problem.goals:
        for step in islice(prioritized_sweeping(problem, settings), SEARCHES):
            yield step._replace(provisional=True)
        settings = replace(settings, value=step.value)
    value = yield from _sweep_while_it_pays(problem, settings)
    if isinstance(problem, AverageRewardProblem):
        value = yield from lengthening_horizons(problem, value)
    settings = replace(settings, value=value, policy=None)
    yield from policy_iteration(problem, settings, rough=problem.model.one_minus_discount > 0)


def _sweep_while_it_pays(problem: Problem, settings: Settings) -> Generator[Step, None, Floats]:
    """Modified policy iteration, until over a quarter of its rounds have been slow."""
    model, value, wasted = problem.model, starting_value(problem, settings), 0
    sweeper, fresh = Sweeper(model, problem.damping), True
    shifted = isinstance(model, ShiftedArrays)  # whose sweeps are too dear to spend on spare digits
    few = model.states <= FEW_STATES  # solves are then cheap beside the overhead of a sweep
    patience = PATIENCE // 4 if few else PATIENCE
    for done in range(ROUNDS):
        backup = problem.backup(value)
        value, span = problem.next_value(backup), backup.high - backup.low
        yield Step(value, backup.policy, backup, provisional=True)
        # The fewer states changed their action, the longer this policy is likely to last.
        changed, fresh = max(sweeper.start(backup), fresh), False
        # `needed` is the span at which the run could stop, and `goal` is this round's.
        needed = 0.5 * (settings.tol or RELATIVE * backup.largest) / problem.error_factor(backup)
        goal = max(span * min(max(2 * changed, 1e-6), 0.25), needed * bool(settings.tol or shifted))
        restless = changed >= RESTLESS
        ample = max(goal, span / 1e4)  # past this, sweeps may stall on their single precision
        # If the policy has stayed and sweeps leave more than this, a linear solve would do better.
        stale = span / 4 if done and not changed else np.inf
        span, rate = _sweep(sweeper, span, goal, restless)
        value = sweeper.added_to(value)
        slow = span >= ample and span * rate ** max(patience, 20 * done) >= min(needed, span / 1e3)
        if slow and not done and settings.cold and not shifted and (goals := problem.goals):
            value, fresh = goals.slope(), True
        wasted += span > stale or (slow and (not restless or (few and done > 0)))
        if 4 * wasted > done:
            break
    return value


def _sweep(sweeper: Sweeper, span: float, goal: float, restless: bool) -> tuple[float, float]:
    """Evaluation sweeps, until the span is below `goal` or stalls. Returns it and its rate."""
    stride = STRIDE if sweeper.bands else 1
    for window in range(2 if restless else 100):
        before = span
        for _ in range(WINDOW):
            if (span := sweeper.sweep(stride)) < goal:
                return span, 0.0
        if window and span >= 0.7 * before:
            break
    return span, min(span / before, 1.0) ** (1 / WINDOW) if before else 1.0
