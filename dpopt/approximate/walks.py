"""Running a policy on a simulator: for its value, for a log, or for states to fit on."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.analysis.intervals import ROUNDING, round_up
from dpopt.analysis.moments import Known
from dpopt.analysis.simulation import Simulation, lengthened
from dpopt.analysis.simulation import simulate as simulate_table
from dpopt.approximate.rules import PolicyOrResult, as_rule
from dpopt.approximate.simulators import LoggedSpace, Model, TabularSpace, simulator
from dpopt.approximate.spaces import Noise, Space, check_memory, generator
from dpopt.core.builders.decisions import chunks
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion, Total
from dpopt.core.mdp import MDP
from dpopt.errors import ConvergenceError, ModelError

Act = Callable[[np.ndarray, Noise], Ints]
LONGEST = 20_000  # periods after which a total is given up
SAMPLES = 2_000
BATCHES = 10  # that an average's periods are split into; its warm-up is as long as two
LENGTHENED_STEPS = 64_000  # the most that defaults grow to, for each run that goes in one array


class Steps(NamedTuple):
    """An entry for each of several transitions."""

    run: Ints
    states: np.ndarray
    actions: Ints
    after: np.ndarray
    reward: Floats
    ended: Mask
    going: Mask


def walk(space: Space, act: Act, states: np.ndarray, periods: int, noise: Noise) -> Iterator[Steps]:
    """Advance many runs together, and yield each period's steps. A run that ends drops out."""
    run = np.flatnonzero(~space.ended(states))
    states = states[run]
    for _ in range(periods):
        if not len(run):
            return
        own = Noise(noise.draw, noise.streams[run])
        actions = act(states, own)
        after, reward, ended, cut = space.step(states, actions, own)
        going = ~(ended | cut)
        yield Steps(run, states, actions, after, reward, ended, going)
        run, states = (run, after) if going.all() else (run[going], after[going])


def from_start(
    space: Space, act: Act, runs: int, periods: int, rng: np.random.Generator
) -> Iterator[Steps]:
    noise = Noise(lambda: rng.random(runs), np.arange(runs))
    return walk(space, act, space.start(runs, rng), periods, noise)


def episodes(
    space: Space, act: Act, steps: int, rng: np.random.Generator
) -> Iterator[Iterator[Steps]]:
    """Fresh batches of runs, for as long as they are wanted."""
    length = space.episode
    runs = int(np.clip(steps // min(length, 100), 1, space.usual_runs))
    for _ in range(100 * steps):
        yield from_start(space, act, runs, length, rng)
    raise ModelError("The model starts in a terminal state, so there is nothing to learn.")


def explore(
    space: Space, policy: Any, steps: int, rng: np.random.Generator, exploration: float = 0.2
) -> Steps:
    """Exactly `steps` transitions of a policy that acts at random with chance `exploration`."""
    check_memory(2 * steps * len(space.names), "The log", "Ask for fewer steps.")
    act, taken, count = as_rule(space, policy, exploration).act, [], 0
    for batch in (batch for runs in episodes(space, act, steps, rng) for batch in runs):
        taken.append(batch)
        if (count := count + len(batch.run)) >= steps:
            break
    return Steps(*(np.concatenate(field)[:steps] for field in zip(*taken, strict=True)))


def sample_states(space: Space, samples: Any, base: Any, rng: np.random.Generator) -> np.ndarray:
    """States to fit on: by default all of a table's, else a start and what `base` visits."""
    if isinstance(space, TabularSpace) and base is None:
        acting = space.everywhere[~space.terminal]
        return acting if samples is None else rng.choice(acting, whole(samples, "samples"))
    count = whole(SAMPLES if samples is None else samples, "samples")
    visited = explore(space, base, 4 * count, rng).states
    return np.concatenate([visited[:1], rng.choice(visited, count - 1, replace=False)])


def collect(
    model: Model,
    steps: int,
    policy: PolicyOrResult | None = None,
    *,
    exploration: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Run a policy, and log its transitions.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation` or a Gymnasium environment.
        steps: the number of transitions.
        policy: in any form that `dp.evaluate` takes, or another method's result; None acts at
            random.
        exploration: the chance of a random action in place of the policy's.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        A row for each transition: state, action, next_state, reward or cost, and terminated.

    Raises:
        ModelError: the model has durations, or the policy takes an action that is not allowed.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> log = collect(toymaker, 100, ["advertise", "research"])
        >>> len(log), sorted(set(log["reward"]))
        (100, [-19.0, 1.0, 4.0])
    """
    if getattr(model, "durations", None) is not None:
        raise ModelError("A log has no durations. For this model's paths, use dp.simulate.")
    if policy is None and exploration:
        raise ModelError("exploration= needs a policy; without one, every action is random.")
    space, exploration = simulator(model, Total()), probability(exploration, "exploration")
    if isinstance(model, MDP) and (model := space.model).outcomes:
        outcomes = model.outcomes.of(model, np.arange(model.dynamics.pairs))
        space = LoggedSpace(model, outcomes) if outcomes else space
    log = explore(space, policy, whole(steps, "steps"), generator(seed), exploration)
    payoffs = space.payoffs(log.after)
    table = pd.DataFrame(
        {
            "state": space.labels(log.states),
            "action": space.actions[log.actions],
            "next_state": space.labels(log.after),
            space.amount_name: space.sign * log.reward - payoffs + 0.0,
            "terminated": log.ended,
        }
    )
    return table.assign(terminal_payoff=payoffs) if np.ndim(payoffs) else table


def probability(value: Any, name: str) -> float:
    if not (isinstance(value, int | float | np.number) and 0 <= value <= 1):
        raise ModelError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


class Returns(NamedTuple):
    """What runs from the start earned."""

    totals: Floats  # in the criterion's own terms
    batches: Floats  # for an average, runs x batch means, from the second half of the warm-up on
    left: Floats  # the discount at which each run was cut off; 0 if it ended
    timed_out: bool  # whether an environment's time limit cut any off
    steps: int


def sizes(space: Space, runs: Any, periods: Any) -> tuple[int, int]:
    """The number of runs and their periods, where 0 stands for running to the end."""
    runs = whole(200 if runs is None else runs, "runs", 2, 10**7)
    return runs, 1000 * space.average if periods is None else whole(periods, "periods")


def returns(space: Space, act: Act, runs: int, periods: int, rng: np.random.Generator) -> Returns:
    length = periods or space.horizon(1e-6, LONGEST)
    warmup, steps, timed_out = length // 5 * space.average, 0, False
    totals, left = np.zeros((2, runs))
    batch = np.arange(-warmup, length * space.average) * BATCHES // length + 2
    sums = np.zeros((runs, (BATCHES + 2) * space.average))
    for at in chunks(runs, 8 * space.usual_runs):
        runs_now = from_start(space, act, at.stop - at.start, warmup + length, rng)
        for period, step in enumerate(runs_now, -warmup):
            run, steps, last = at.start + step.run, steps + len(step.run), period == length - 1
            if space.average:
                sums[run, batch[warmup + period]] += step.reward
            else:
                totals[run] += space.discount**period * step.reward
            if last or not step.going.all():
                cut = ~step.ended & (last | ~step.going)
                left[run[cut]] = space.discount ** (period + 1)
                timed_out |= not last and bool(cut.any())
            if space.average and timed_out:
                raise ModelError("The environment's time limit is too short: lower periods=.")
            if last and not periods and space.discount == 1 and step.going.any():
                raise ConvergenceError(
                    f"A run has not ended after {LONGEST:,} periods. Give periods= to count only "
                    "so many."
                )
    if space.average:
        totals = sums[:, 2:].sum(axis=1) / length
        sums = (sums / np.bincount(batch, minlength=BATCHES + 2).clip(1))[:, 1:]
    return Returns(totals, sums, left, timed_out, steps)


def _stretch(batches: Floats) -> float:
    """How many times longer runs should be, if their batch means still drift or are correlated."""
    runs, counted = len(batches), batches[:, 1:]
    rounding = ROUNDING * np.abs(batches).max()
    # Single batches show a short memory even in few runs; pairs of them show a faint, long one.
    pairs = counted.reshape(runs, -1, 2).mean(axis=2)
    for means, allowed in (counted, 0.18), (pairs, max(2.5 / np.sqrt(4 * runs), 0.05)):
        gaps = means - means.mean(axis=0)
        lagged, variance = np.mean(gaps[:, 1:] * gaps[:, :-1]), np.mean(gaps**2) + rounding**2
        if lagged > allowed * variance:
            return 16 if lagged > 0.6 * variance else 4
    early, late = (half.mean(axis=1) for half in np.split(counted, 2, axis=1))
    drifts = np.array([early, batches[:, 0]]) - late
    noise = stdtrit(runs - 1, 0.998) * drifts.std(axis=1, ddof=1) / np.sqrt(runs)
    return 4 if (np.abs(drifts.mean(axis=1)) > noise + rounding).any() else 1


def _judged(space: Space, found: Returns, periods: int) -> Simulation:
    """With no table, the runs' bias is judged from the runs themselves."""
    if space.average:
        known = Known(stretch=_stretch(found.batches) if periods >= BATCHES else 100)
    elif (found.left == 1).any():
        known = Known(bias=np.inf)
    else:  # a run that was cut off might have gone on like the one of largest total
        known = Known(bias=np.abs(found.totals).max() * np.mean(found.left / (1 - found.left)))

    def too_short(longer: float) -> str:
        if space.average:
            return (
                "The runs still remember where they began, or do not all have the same long run. "
                f"It takes at least periods={round_up(periods * longer):_}."
            )
        if found.timed_out:
            return (
                "The environment's time limit cuts runs off. Make it with a larger "
                "max_episode_steps=."
            )
        return "Too much may come after the runs are cut off. Raise periods=."

    totals = pd.DataFrame({space.amount_name: space.sign * found.totals + 0.0})
    return Simulation(totals, 0.95, None, [known], too_short)


def simulate(
    model: Model,
    criterion: Criterion,
    policy: PolicyOrResult | None,
    *,
    runs: int | None = None,
    periods: int | None = None,
    seed: int = 0,
) -> Simulation:
    """Estimate a policy's objective on a system equation or an environment.

    A `dp.MDP` goes to `dp.simulate`, with that function's defaults. Where the interval needs it,
    the default `runs` and `periods` grow, up to 16 million steps; fewer on an environment, or with
    a policy that searches. An interval that the runs speak against is not given.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation` or a Gymnasium environment.
        criterion: `Discounted`, `Average` or `Total`.
        policy: a function of the state, a mapping, or a method's result. On a simulator, None acts
            at random.
        runs: by default 200.
        periods: counted in each run. By default 1,000 under `Average`, after a warm-up a fifth as
            long; otherwise until the run ends or discounting leaves a millionth.
        seed: the same seed gives different policies common random numbers.

    Returns:
        The estimated `objective` with its 95% `interval`, and each run's total.

    Raises:
        ModelError: the policy takes an action that is not allowed.
        ConvergenceError: without discounting or `periods`, a run does not end.

    Examples:
        >>> import dpopt as dp
        >>> data = {"demand": 2, "lead_time": 1, "holding_cost": 1, "shortage_cost": 9}
        >>> shop = dp.models.lost_sales_system(**data)
        >>> simulate(shop, dp.Average(), lambda state: 0, runs=2).objective  # never order
        18.0
    """
    if isinstance(model, MDP):
        given: Any = getattr(policy, "policy", policy)
        return simulate_table(model, criterion, given, runs=runs, periods=periods, seed=seed)
    space = simulator(model, criterion)
    rule = as_rule(space, policy)

    def attempt(runs: int, periods: int) -> tuple[Simulation, int]:
        found = returns(space, rule.act, runs, periods, generator(seed, 1))
        return _judged(space, found, periods), found.steps

    free = runs is None, space.average and periods is None
    most = LENGTHENED_STEPS * space.usual_runs / rule.effort
    return lengthened(attempt, *sizes(space, runs, periods), free, most)
