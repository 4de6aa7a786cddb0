"""Continuous-time models, given by transition rates.

Each state is uniformised at the largest total rate of its actions; a slower action makes up the
difference with a self-transition. All of a state's actions then last equally long, so an action's
probability under a randomised policy is also its share of the time.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.chains.dynamics import selector
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.builders.arrays import matrix_of, pairs_of
from dpopt.core.builders.data import ModelData, Terminal, assemble, named, per_pair, refuse
from dpopt.core.builders.listing import Listing
from dpopt.core.labels import Start, show
from dpopt.core.outcomes import Outcomes, Table
from dpopt.errors import ModelError


def from_rates(
    state: Iterable[Hashable],
    action: Iterable[Hashable],
    rates: ArrayLike | sp.sparray,
    rewards: ArrayLike | None = None,
    *,
    costs: ArrayLike | None = None,
    states: Iterable[Hashable] | None = None,
    metrics: Mapping[str, ArrayLike] | None = None,
    terminal: Terminal | None = None,
    start: Start | None = None,
) -> ModelData:
    """Build a continuous-time model from a matrix of transition rates.

    Amounts are per unit of time. To pay one at an event, use `from_table` or `from_events`.

    Args:
        state: each pair's state: a column number of `rates`, or a label from `states`.
        action: each pair's action, any hashable label.
        rates: a sparse or dense matrix, pairs x states. A pair's rate to its own state is ignored,
            so a generator matrix will do.
        rewards: each pair's reward, to maximise.
        costs: in place of `rewards`, to minimise.
        states: a label for each column of `rates`.
        metrics: further amounts by name, one per pair, to report or to constrain.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival.
        start: the usual starting state, or a mapping of states to probabilities.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: a shape is wrong, or a rate is negative or not finite.

    Examples:
        A machine that fails at rate 1 and is repaired at rate 4 works 4/5 of the time.

        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_rates([0, 1], ["run", "repair"], [[0, 1], [4, 0]], rewards=[1, 0])
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        0.8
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
    loops: bool = False,
    **options: Any,
) -> ModelData:
    """Like `assemble`, for a matrix of rates and amounts per unit of time.

    With `loops`, an event that leaves the state as it is counts too, since it may pay something.
    """
    entries = rates.tocoo()
    moves = (entries.col != owner[entries.row]) | loops
    pair, target, rate = entries.row[moves], entries.col[moves], entries.data[moves].astype(float)
    if len(bad := np.flatnonzero(~((rate >= 0) & np.isfinite(rate)))):
        faults = (
            f"The rate from state {show(states[owner[pair[k]]])} to {show(states[target[k]])} "
            f"under action {show(action_labels[action_codes[pair[k]]])} is {rate[k]:g}."
            for k in bad
        )
        refuse(faults, len(bad), "Rates must be finite and not negative.")
    clock = fastest(owner, total := np.bincount(pair, rate, len(owner)))
    moving = sp.csr_array((rate / clock[pair], (pair, target)), rates.shape)

    def per_decision(values: Any, what: str) -> Any:
        return None if values is None else per_pair(values, what, len(owner)) / clock

    data = assemble(
        states,
        owner,
        action_labels,
        action_codes,
        moving + selector(owner, len(states), (clock - total) / clock),
        rewards=per_decision(rewards, "rewards"),
        costs=per_decision(costs, "costs"),
        metrics={key: per_decision(values, f"metric {key!r}") for key, values in named(metrics)},
        durations=1 / clock,
        **options,
    )
    return replace(data, continuous=True)


def fastest(owner: Ints, total: Floats) -> Floats:
    """For each pair, the largest total rate in its state."""
    largest = np.zeros(owner.max(initial=0) + 1)
    np.maximum.at(largest, owner, total)
    return np.where(largest > 0, largest, largest.max() or 1.0)[owner]


def event_outcomes(
    owner: Ints,
    clock: Floats,
    events: tuple[Ints, Ints, Floats],
    lumps: Mapping[Any, Floats],
    accruing: Mapping[Any, Floats],
) -> Outcomes:
    """Of events that each have a pair, a next state and a rate, and pay `lumps` as they happen.

    `clock` is the rate at which each pair was uniformised, and `accruing` is by pair too.
    """
    pair, next_state, rate = events
    idle = clock - np.bincount(pair, rate, len(owner))
    waits = np.flatnonzero(idle > 1e-14 * clock)
    pair, rate = np.append(pair, waits), np.append(rate, idle[waits])
    listing = Listing(pair, np.append(next_state, owner[waits]), rate / clock[pair], len(owner))
    listing.varying = {name: np.append(paid, np.zeros(len(waits))) for name, paid in lumps.items()}
    outcomes = listing.outcomes(own_draw=True)
    paid = {
        name: (*tables, *([Table.certain(accruing[name], True)] if name in accruing else []))
        for name, tables in outcomes.paid.items()
    }
    return replace(outcomes, paid=paid)
