"""A model as a table: the inverse of `from_table`."""

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core import labels
from dpopt.core.builders.data import ModelData
from dpopt.core.builders.tables import EXPECTED, KNOWN, PER_TIME
from dpopt.core.outcomes import OWN, Outcomes

MAX_ROWS = 5_000_000  # of outcomes, unless they were given one by one


def to_table(model: ModelData, expected: bool) -> pd.DataFrame:
    """Of one period's model."""
    pairs, own = np.arange(model.dynamics.pairs), "reward" if model.sense == "max" else "cost"
    found = None if expected else model.outcomes and model.outcomes.of(model, pairs)
    given = found and isinstance(model.outcomes, Outcomes) and len(found.draws) == 1
    most = max(MAX_ROWS, dyn.transitions(model.dynamics))
    real = found if found and (given or found.joint_counts().sum() <= most) else None
    outcomes = real or Outcomes().of(model, pairs)
    listed = outcomes.listed()
    columns = {"state": listed.pair, "next_state": listed.total(outcomes.next_state)}
    time, weight = listed.total(outcomes.duration), "rate" if model.continuous else "probability"
    columns[weight] = listed.chance / time if model.continuous else listed.chance
    columns[own] = np.zeros(len(time))  # with rates, all of it may accrue
    for key, tables in outcomes.paid.items():
        for accrues in sorted({table.accrues for table in tables}):
            part = [table for table in tables if table.accrues == accrues]
            columns[_header(key, own, accrues)] = listed.total(part)
    if model.durations is not None and not model.continuous:
        columns["duration"] = time
    table = pd.DataFrame(columns)
    if real and getattr(model.outcomes, "draws", True):  # some outcomes may be alike
        alike = [name for name in table if name != weight]
        table = table.groupby(alike, as_index=False)[weight].sum()[list(table)]
    pair, reached, states = table["state"], table["next_state"], labels.flat(model.states)
    if model.payoffs:
        paid = model.payoffs.by_state[reached]
        table["terminal_payoff"] = (paid if own == "reward" else -paid) + 0.0
    table.insert(1, "action", model.action_labels[model.action_codes[pair]])
    table = table.assign(state=states[dyn.owners(model.dynamics)[pair]], next_state=states[reached])
    table.attrs = {} if real else {EXPECTED: True}
    return table


def _header(key: str | None, own: str, accrues: bool) -> str:
    if key is OWN:
        return own + "_rate" * accrues
    name = f"{key}_metric" if key in KNOWN else str(key)
    return name + PER_TIME if accrues and not name.endswith("_rate") else name
