"""Continuous-time models, given by transition rates.

Each state gets one exponential clock, as fast as its busiest action; a slower action makes up the
difference by staying put. All of a state's actions then last equally long, so an action's
probability under a randomised policy is also its share of the time.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains.dynamics import selector
from dpopt.algorithms.kernels.base import Ints
from dpopt.core.builders.arrays import matrix_of, pairs_of
from dpopt.core.builders.data import ModelData, assemble, named, per_pair, refuse
from dpopt.core.labels import show
from dpopt.errors import ModelError


def from_rates(
    state: Any,
    action: Any,
    rates: Any,
    rewards: Any = None,
    *,
    costs: Any = None,
    states: Iterable[Hashable] | None = None,
    metrics: Mapping[str, Any] | None = None,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
) -> ModelData:
    """Build a continuous-time model from a matrix of transition rates, pairs x states.

    Rewards, costs and metrics are per unit of time; for an amount paid at an event, add it times
    the event's rate. A pair's rate to its own state is ignored, so a generator matrix will do. The
    other arguments are those of `from_pairs`.

    Raises:
        ModelError: a rate is negative or not finite.
    """
    matrix = matrix_of(rates, "rates")
    pairs = pairs_of(state, action, states, matrix.shape[1])
    if matrix.shape[0] != len(pairs[1]):
        raise ModelError(
            f"rates has {matrix.shape[0]:,} rows, but there are {len(pairs[1]):,} pairs."
        )
    return assemble_rates(
        *pairs,
        matrix,
        rewards=rewards,
        costs=costs,
        metrics=metrics,
        terminal=terminal,
        start=start,
    )


def assemble_rates(
    states: pd.Index,
    owner: Ints,
    action_labels: pd.Index,
    action_codes: Ints,
    rates: sp.csr_array,
    *,
    rewards: Any = None,
    costs: Any = None,
    metrics: Mapping[str, Any] | None = None,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
    source: Callable[[int], str] | None = None,
) -> ModelData:
    """Like `assemble`, for a matrix of rates and amounts per unit of time."""
    entries = rates.tocoo()
    moves = entries.col != owner[entries.row]
    pair, target, rate = entries.row[moves], entries.col[moves], entries.data[moves].astype(float)
    if len(bad := np.flatnonzero(~((rate >= 0) & np.isfinite(rate)))):
        faults = (
            f"The rate from state {show(states[owner[pair[k]]])} to {show(states[target[k]])} "
            f"under action {show(action_labels[action_codes[pair[k]]])} is {rate[k]:g}."
            for k in bad
        )
        refuse(faults, len(bad), "Rates must be finite and not negative.")
    total, fastest = np.bincount(pair, rate, len(owner)), np.zeros(len(states))
    np.maximum.at(fastest, owner, total)
    clock = np.where(fastest > 0, fastest, fastest.max(initial=0.0) or 1.0)[owner]
    moving = sp.csr_array((rate / clock[pair], (pair, target)), rates.shape)

    def per_tick(values: Any, what: str) -> Any:
        return None if values is None else per_pair(values, what, len(owner)) / clock

    parts = assemble(
        states,
        owner,
        action_labels,
        action_codes,
        moving + selector(owner, len(states), (clock - total) / clock),
        rewards=per_tick(rewards, "rewards"),
        costs=per_tick(costs, "costs"),
        metrics={key: per_tick(values, f"metric {key!r}") for key, values in named(metrics)},
        durations=1 / clock,
        terminal=terminal,
        start=start,
        source=source,
    )
    return replace(parts, continuous=True)
