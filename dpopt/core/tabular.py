"""A model as a table: the inverse of `from_table`."""

from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core import labels
from dpopt.core.builders.data import ModelData
from dpopt.core.outcomes import OWN, Outcomes
from dpopt.errors import TooLargeError

MAX_ROWS = 20_000_000  # unless the model has more transitions than that


def to_table(model: ModelData, expected: bool) -> pd.DataFrame:
    """Of one period's model."""
    pairs, own = np.arange(model.dynamics.pairs), "reward" if model.sense == "max" else "cost"
    source = None if expected or model.continuous else model.outcomes
    outcomes = (source or Outcomes()).of(model, pairs)
    most = max(MAX_ROWS, dyn.transitions(model.dynamics))
    if outcomes is None or outcomes.joint_counts().sum() > most:
        raise TooLargeError(
            f"The outcomes cannot be listed in {most:,} rows. For a row for each transition, with "
            "expected amounts, use to_frame(expected=True)."
        )
    listed = outcomes.listed()
    columns: dict[Any, Any] = {
        "state": listed.pair,
        "next_state": listed.total(outcomes.next_state),
    }
    columns["probability"] = listed.chance
    columns |= {own if n is OWN else n: listed.total(paid) for n, paid in outcomes.paid.items()}
    if model.durations is not None:
        columns["duration"] = listed.total(outcomes.duration)
    table = pd.DataFrame(columns)
    if outcomes.draws[0].chances is not model.dynamics.data:  # some outcomes may be alike
        alike = [name for name in table if name != "probability"]
        table = table.groupby(alike, as_index=False)["probability"].sum()[list(table)]
    if model.continuous:
        table = _with_rates(table)
    pair, reached, states = table["state"], table["next_state"], labels.flat(model.states)
    if model.payoffs:
        paid = model.payoffs.by_state[reached]
        table["terminal_payoff"] = (paid if own == "reward" else -paid) + 0.0
    table.insert(1, "action", model.action_labels[model.action_codes[pair]])
    return table.assign(state=states[dyn.owners(model.dynamics)[pair]], next_state=states[reached])


def _with_rates(table: pd.DataFrame) -> pd.DataFrame:
    """Amounts that accrue are paid at each event instead, unless their name ends in `_rate`."""
    time = table.pop("duration")
    for name in table.columns[3:]:
        table[name] *= 1 if name.endswith("_rate") else time
    return table.assign(probability=table["probability"] / time).rename(
        columns={"probability": "rate"}
    )
