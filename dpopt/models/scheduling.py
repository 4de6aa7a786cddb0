"""Sequencing jobs, by dynamic programming over the subsets of them that are done."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.core.labels import numbers
from dpopt.core.mdp import MDP
from dpopt.core.memory import require_memory
from dpopt.core.rules import path
from dpopt.errors import ModelError, TooLargeError
from dpopt.models.parameters import (
    AmountEach,
    AmountRows,
    Amounts,
    Numbers,
    Positives,
    Size,
    checked,
    each,
)
from dpopt.solvers.results.evaluation import Evaluation

MAX_JOBS = 62  # a subset is the bits of one integer
MAX_SUBSETS = 2**22
MAX_RANDOM_TRANSITIONS = 5_000_000

# A job's cost, from its weight, its completion time and its due date.
OBJECTIVES: dict[str, Callable[..., Any]] = {
    "weighted_tardiness": lambda weight, end, due: weight * np.maximum(end - due, 0),
    "tardy_jobs": lambda weight, end, due: weight * (end > due * (1 + 1e-12)),
    "earliness_tardiness": lambda weight, end, due: weight * np.abs(end - due),
    "weighted_completion": lambda weight, end, due: weight * end,
}


class _Layer(NamedTuple):
    """The states with equally many jobs done."""

    done: np.ndarray  # a bit for each job
    last: np.ndarray
    time: np.ndarray


@checked
def single_machine(
    processing_times: Amounts,
    weights: AmountEach = 1,
    due_dates: Numbers | None = None,
    *,
    objective: str | Callable[[int, np.ndarray], np.ndarray] = "weighted_tardiness",
    precedence: Iterable[tuple[int, int]] = (),
    setup_times: AmountRows | None = None,
) -> MDP:
    """Sequence jobs on one machine; solve with `Total()`, and read the order with `sequence`.

    All jobs are ready at time 0, and the machine never idles or interrupts one. Jobs are numbered
    from 0. The state is the tuple of jobs `done`, and the action is the next job. With setup times
    the state is `(done, last job, time)`, less the time if the objective does not need it.

    Args:
        processing_times: each job's time.
        weights: one for all jobs, or a list. Neither "makespan" nor a function uses them.
        due_dates: each job's due date; the first three objectives need them.
        objective: "weighted_tardiness", "tardy_jobs", "earliness_tardiness",
            "weighted_completion", "makespan", or a function of a job and an array of its
            completion times.
        precedence: pairs (i, j), where job i must come before job j.
        setup_times: `setup_times[i][j]` passes between job i and job j; the diagonal holds each
            job's setup when it comes first.

    Returns:
        The model, with the metric `makespan`, and `tardy_jobs` if there are due dates.

    Raises:
        ModelError: an argument is not valid, `precedence` has a cycle, or there are over 2²²
            states.

    Examples:
        Example 3.4.5 of Pinedo (2012).

        >>> import dpopt as dp
        >>> times, due = [121, 79, 147, 83, 130], [260, 266, 266, 336, 337]
        >>> mdp = dp.models.single_machine(times, due_dates=due)
        >>> round(dp.solve(mdp, dp.Total()).objective)
        370
    """
    jobs = len(processing_times)
    weights = each(weights, "weights", processing_times, "processing_times")
    due = each(0 if due_dates is None else due_dates, "due_dates", weights, "processing_times")
    names = [*OBJECTIVES, "makespan"]
    if not callable(objective) and not (isinstance(objective, str) and objective in names):
        raise ModelError(f"objective must be one of {', '.join(names)}, not {objective!r}.")
    _check_weights(weights, objective)
    if due_dates is None and objective in names[:3]:
        raise ModelError(f"The objective {objective!r} needs due_dates.")
    if setup_times is not None and {len(setup_times), *map(len, setup_times)} != {jobs}:
        raise ModelError(f"setup_times must be {jobs} rows of {jobs} numbers.")
    setups = None if setup_times is None else np.vstack([setup_times, np.diag(setup_times)])
    before = _predecessors(precedence, jobs)
    # These two objectives accrue at a rate set by the jobs left, so the state needs no time.
    timeless = setups is not None and objective in names[3:] and due_dates is None

    layers, first = [_Layer(np.zeros(1, np.int64), np.full(1, -1), np.zeros(1))], 0
    pairs: list[list[np.ndarray]] = []
    for _ in range(jobs):
        done, last, time = layers[-1]
        bits = 1 << np.arange(jobs)
        state, job = np.nonzero(done[:, None] & (bits | before) == before)
        if not len(state):
            raise ModelError("precedence has a cycle, so no order of the jobs satisfies it.")
        spent = processing_times[job] + (0 if setups is None else setups[last[state], job])
        end = time[state] + spent
        if objective == "makespan":
            cost = spent
        elif timeless:
            cost = spent * ((done[:, None] & bits == 0) @ weights)[state]
        elif callable(objective):
            cost = np.empty(len(job))
            for one in np.unique(job):
                cost[job == one] = numbers(objective(int(one), end[job == one]), "A job's costs")
        else:
            cost = OBJECTIVES[objective](weights[job], end, due[job])
        reached = _Layer(done[state] | bits[job], job, end * (not timeless))
        target, layer = _distinct(reached, setups is not None)
        late = OBJECTIVES["tardy_jobs"](1, end, due[job]).astype(bool)
        after = first + len(done) + target
        pairs.append([first + state, job.astype(np.int8), after, cost, late, spent])
        layers.append(layer)
        first += len(done)
        if (count := first + len(layer.done)) > MAX_SUBSETS:
            raise _too_many(f"over {count:,}")
    owner, action, rows, costs, tardy, spent = map(np.concatenate, zip(*pairs, strict=True))
    every_layer = _Layer(*map(np.concatenate, zip(*layers, strict=True)))
    states = _labels(every_layer, jobs, setups, timeless)
    return MDP.from_pairs(
        owner,
        action,
        sp.eye_array(len(states), format="csr"),
        costs=costs,
        rows=rows,
        states=states,
        metrics={"makespan": spent} | ({} if due_dates is None else {"tardy_jobs": tardy}),
        terminal=states[first:],
        start=states[0],
    )


def _check_weights(weights: Any, objective: Any) -> None:
    if (callable(objective) or objective == "makespan") and np.any(weights != 1):
        raise TooLargeError("This objective does not use weights. Leave them out.")


def _too_many(count: str) -> ModelError:
    return ModelError(
        f"These jobs need {count} states, above the limit of {MAX_SUBSETS:,}. Each job fewer, and "
        "each pair in precedence, makes the model smaller."
    )


def _predecessors(precedence: Any, jobs: int) -> np.ndarray:
    """For each job, the bits of those that must come before it."""
    if jobs > MAX_JOBS:
        raise TooLargeError(f"There are {jobs} jobs, above the limit of {MAX_JOBS}.")
    before = np.zeros(jobs, np.int64)
    for pair in precedence if np.iterable(precedence) else [precedence]:
        if np.shape(pair) != (2,) or pair[0] == pair[1] or not set(pair) <= set(range(jobs)):
            raise ModelError(f"precedence must list pairs of jobs 0 to {jobs - 1}, not {pair!r}.")
        before[int(pair[1])] |= 1 << int(pair[0])
    if (subsets := 2 ** int((before == 0).sum())) > MAX_SUBSETS:
        raise _too_many(f"at least {subsets:,}")
    require_memory(80 * subsets * jobs, f"{subsets:,} states", "Each job fewer halves that.")
    return before


def _distinct(reached: _Layer, with_setups: bool) -> tuple[np.ndarray, _Layer]:
    """Each entry's number among the distinct states, and those states."""
    key, found = pd.factorize(reached.done)
    if with_setups:
        times, distinct = pd.factorize(reached.time.round(9))
        key, found = pd.factorize((key * MAX_JOBS + reached.last) * len(distinct) + times)
    example = np.empty(len(found), int)
    example[key] = np.arange(len(key))
    return key, _Layer(*(column[example] for column in reached))


def _labels(states: _Layer, jobs: int, setups: Any, timeless: bool) -> pd.Index:
    """The subsets as tuples, put together from tables of 11 jobs at a time."""
    done: Any = None
    for low in range(0, jobs, 11):
        subsets = (tuple(low + k for k in range(11) if bits >> k & 1) for bits in range(2**11))
        part = np.fromiter(subsets, object)[states.done >> low & 2**11 - 1]
        done = part if done is None else done + part
    if setups is None:
        return pd.Index(done, name="done", tupleize_cols=False)
    columns = [done, states.last.tolist(), states.time.round(9).tolist()][: 3 - timeless]
    return pd.Index(list(zip(*columns, strict=True)), name="state", tupleize_cols=False)


@checked
def stochastic_jobs(
    rates: Positives,
    weights: AmountEach = 1,
    *,
    machines: Size = 1,
    objective: Literal["weighted_completion", "makespan"] = "weighted_completion",
) -> MDP:
    """Jobs with exponential times on identical machines; solve with `Total()`.

    All jobs are ready at time 0 and numbered from 0. The state is the tuple of jobs done. The
    action is the job to run, or with several machines a tuple of jobs; it is chosen afresh
    whenever one ends.

    Args:
        rates: each job's rate, which is 1 over its mean time.
        weights: one for all jobs, or a list. "makespan" does not use them.
        machines: how many jobs can run at once.
        objective: "weighted_completion" or "makespan".

    Returns:
        The model, with the metric `makespan`.

    Raises:
        ModelError: an argument is not valid, or there are over 5 million transitions.

    Examples:
        The shorter job goes first, so the jobs are expected to end at 0.5 and 1.5.

        >>> import dpopt as dp
        >>> mdp = dp.models.stochastic_jobs([1, 2])
        >>> round(dp.solve(mdp, dp.Total()).objective, 4)
        2.0
    """
    weight, rate = each(weights, "weights", rates, "rates").tolist(), rates.tolist()
    _check_weights(weights, objective)
    jobs = range(len(rate))
    size = sum(comb(len(rate), n) * comb(n, min(n, machines)) for n in range(len(rate) + 1))
    if size * min(machines, len(rate)) > MAX_RANDOM_TRANSITIONS:
        raise TooLargeError(
            f"{len(rate)} jobs need {2 ** len(rate):,} states and {size:,} state-action pairs, "
            f"above the limit of {MAX_RANDOM_TRANSITIONS:,} transitions."
        )

    def choices(done: tuple[int, ...]) -> Iterable[Any]:
        waiting = [job for job in jobs if job not in done]
        return waiting if machines == 1 else combinations(waiting, min(machines, len(waiting)))

    def endings(done: tuple[int, ...], action: Any) -> Iterable[Any]:
        running = [action] if machines == 1 else action
        pace = sum(rate[job] for job in running)
        waiting = 1 if objective == "makespan" else sum(weight) - sum(weight[j] for j in done)
        paid = {"cost": waiting / pace, "duration": 1 / pace, "makespan": 1 / pace}
        return [(tuple(sorted((*done, job))), rate[job] / pace, paid) for job in running]

    mdp = MDP.from_functions((), choices, endings, terminal=[tuple(jobs)])
    return replace(mdp, continuous=True)  # durations are exponential, and amounts accrue over them


def sequence(solution: Evaluation) -> list[Any]:
    """The actions taken from the start, in a model where nothing is left to chance.

    Args:
        solution: a result of `solve` or `evaluate`, under a criterion with no horizon.

    Returns:
        The actions in order, up to a terminal state.

    Raises:
        ModelError: the policy follows no single path to a terminal state.

    Examples:
        Smith's rule takes the shortest job first.

        >>> import dpopt as dp
        >>> mdp = dp.models.single_machine([5, 1, 3], objective="weighted_completion")
        >>> dp.models.sequence(dp.solve(mdp, dp.Total()))
        [1, 2, 0]
    """
    policy, timed = solution.policy, bool(solution.criterion.horizon)
    actions = None if timed else path(policy, solution.question.start, len(policy))
    if actions is None:
        raise ModelError("This policy follows no single path to an end. Try dp.simulate.")
    return actions
