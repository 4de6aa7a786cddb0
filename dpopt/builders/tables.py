"""Models given as a table with one row per transition."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_numeric_dtype

from dpopt.builders import labels
from dpopt.builders.labels import show
from dpopt.builders.parts import Parts, assemble, refuse
from dpopt.builders.periods import by_period
from dpopt.builders.rates import assemble_rates
from dpopt.errors import ModelError
from dpopt.kernels.base import Floats, Ints

LABELS = ("state", "action", "next_state")
AMOUNTS = ("reward", "cost", "reward_rate", "cost_rate")
KNOWN = (*LABELS, *AMOUNTS, "probability", "rate", "duration", "period")
ALIASES = {name.replace("_", ""): name for name in KNOWN} | {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
}


def column_name(header: Any) -> str:
    """The standard name of a column, whatever its case and spacing; any other name, trimmed."""
    return ALIASES.get(re.sub(r"[\s_-]", "", str(header)).casefold(), str(header).strip())


def from_table(
    table: pd.DataFrame,
    *,
    states: Iterable[Hashable] | None = None,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
    normalize: bool = False,
) -> Parts:
    """Build a model from a DataFrame with one row per transition.

    The columns are `state`, `action`, `next_state`, `probability`, and `reward` or `cost`. Rows
    that repeat a transition add up. Optional columns:

    - `duration`: the time that the transition takes, for a semi-Markov model.
    - `period`: 0, 1, ... (or 1, 2, ...), for a finite horizon whose data change.
    - `rate` in place of `probability`, for continuous time. Amounts are then paid at the event,
      except in columns that end in `_rate`, such as `cost_rate`, which accrue per unit of time.
    - Any other numeric column is a metric, paid per transition like the reward.

    A next state with no rows of its own must be listed in `terminal`. States are kept in order of
    appearance, numbers in ascending order, unless `states` lists them. Errors cite rows by the
    frame's index.

    Raises:
        ModelError: naming the row, state and action at fault.
    """
    table = _standard(table)
    ends = labels.one_or_many(terminal)
    states = _states(table, ends) if states is None else labels.as_index(states, "state")
    if "period" not in table:
        return _stage(table, states, ends, start, normalize)
    period = _numbers(table, "period")
    first = min(period.min(), 1)
    if not np.array_equal(found := np.unique(period), first + np.arange(len(found))) or first < 0:
        raise ModelError("The periods must be numbered 0, 1, 2, ... or 1, 2, 3, ... with no gap.")
    stages = []
    for number, rows in table.drop(columns="period").groupby(period):
        try:
            stages.append(_stage(rows, states, ends, start, normalize))
        except ModelError as error:
            raise ModelError(f"In period {number:g}: {error}") from None
    return by_period(stages)


def _standard(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise ModelError(f"The table must be a pandas DataFrame, not a {type(table).__name__}.")
    table = table.set_axis([column_name(header) for header in table.columns], axis=1)
    found = f"The table has the columns {', '.join(map(repr, table.columns))}."
    if table.columns.has_duplicates:
        raise ModelError(f"Column {table.columns[table.columns.duplicated()][0]!r} appears twice.")
    timed = "rate" in table and "probability" not in table
    for name in (*LABELS, "rate" if timed else "probability"):
        if name not in table:
            others = [other for other in table.columns if other not in KNOWN]
            raise ModelError(
                f"Column {name!r} is missing.{labels.suggestion(name, others)} {found}"
            )
    paid = {
        name for name in ("reward", "cost") if name in table or (timed and f"{name}_rate" in table)
    }
    if len(paid) != 1:
        fault = "has both; rename the one that is only a metric" if paid else "has neither"
        raise ModelError(f"A table needs a 'reward' or a 'cost' column, but this {fault}. {found}")
    if timed and "duration" in table:
        raise ModelError(
            "Rates already say how long each transition takes: drop column 'duration'."
        )
    if table.empty:
        raise ModelError("The table has no rows.")
    for name in LABELS:
        if len(bad := np.flatnonzero(table[name].isna())):
            refuse((f"Row {table.index[row]} has no {name}." for row in bad), len(bad))
    return table


def _unique(column: pd.Series) -> list[Any]:
    try:
        return column.drop_duplicates().tolist()
    except TypeError:
        raise ModelError(f"Column {column.name!r} must hold hashable labels, not lists.") from None


def _states(table: pd.DataFrame, terminal: list[Any]) -> pd.Index:
    """States in order of appearance, or in ascending order if they are numbers."""
    acting, reached = _unique(table["state"]), _unique(table["next_state"])
    known = set(acting)
    others = [state for state in reached if state not in known]
    for state in set(terminal).difference(acting, others):
        near = labels.suggestion(state, [*others, *acting])
        raise ModelError(f"Terminal state {show(state)} is not in the table.{near}")
    ending = set(terminal)
    if unknown := [state for state in others if state not in ending]:
        firsts = table["next_state"].drop_duplicates()
        row = dict(zip(firsts, firsts.index, strict=True))
        faults = (
            f"Next state {show(state)} (row {row[state]}) has no rows of its own."
            + labels.suggestion(state, [*acting, *terminal])
            for state in unknown
        )
        refuse(faults, len(unknown), "If the process ends there, list it as terminal (--terminal).")
    states = labels.as_index([*acting, *others], "state")
    return states.sort_values() if is_numeric_dtype(states) else states


def _numbers(table: pd.DataFrame, name: str, *, negative: bool = True) -> Floats:
    values = pd.to_numeric(table[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values) | ((values < 0) & (not negative)))):
        faults = (
            f"Row {row.name} (state {show(row['state'])}, action {show(row['action'])}): "
            f"the {name} is {'missing (NaN)' if pd.isna(row[name]) else show(row[name])}."
            for _, row in table.iloc[bad[:20]].astype(object).iterrows()
        )
        refuse(faults, len(bad), f"It must be a finite number{'' if negative else ', 0 or more'}.")
    return values


def _metric_names(table: pd.DataFrame, timed: bool) -> list[str]:
    """Columns that mostly hold numbers: one typo is then reported, not taken for a note."""
    special = {*LABELS, "reward", "cost", "duration", "rate" if timed else "probability"}
    names = []
    for name in (name for name in table.columns if name not in special):
        sample = table[name].dropna().head(1000)
        dated = sample.dtype.kind in "mM"
        if not dated and 2 * pd.to_numeric(sample, errors="coerce").notna().sum() > len(sample):
            names.append(name)
    return names


def _stage(
    table: pd.DataFrame, states: pd.Index, terminal: list[Any], start: Any, normalize: bool
) -> Parts:
    def located(name: str, index: pd.Index) -> Ints:
        codes, found = pd.factorize(table[name])
        return labels.positions(index, found.tolist())[codes]

    actions = labels.flat(labels.as_index(_unique(table["action"]), "action"))
    pair, keys = pd.factorize(located("state", states) * len(actions) + located("action", actions))
    owner, codes = np.divmod(keys, len(actions))
    timed = "probability" not in table
    weight = _numbers(table, "rate" if timed else "probability", negative=False)
    matrix = sp.csr_array((weight, (pair, located("next_state", states))), (len(keys), len(states)))
    total = np.bincount(pair, weight)

    def source(at: int) -> str:
        rows = [str(row) for row in table.index[pair == at][:6]]
        return f"row{'s' * (len(rows) > 1)} {', '.join(rows[:5])}{', ...' * (len(rows) > 5)}"

    amounts: dict[str, Floats] = {}
    for name in (
        *table.columns.intersection(["reward", "cost", "duration"]),
        *_metric_names(table, timed),
    ):
        values = _numbers(table, name)
        typical: Floats = np.empty(len(keys))
        typical[pair] = values
        varies = np.bincount(pair, values != typical[pair]) > 0
        if timed and name.endswith("_rate"):
            if varies.any():
                where = source(int(varies.argmax()))
                raise ModelError(
                    f"{name} must be the same on all rows of a state and action: see {where}."
                )
            name = name.removesuffix("_rate") if name in KNOWN else name
        elif timed:
            typical = np.bincount(pair, weight * values)
        else:  # an amount that does not depend on the next state is kept to the last digit
            np.divide(
                np.bincount(pair, weight * values), total, out=typical, where=varies & (total > 0)
            )
        amounts[name] = amounts.get(name, 0.0) + typical
    shared: dict[str, Any] = {"terminal": terminal, "start": start, "source": source}
    shared |= {"rewards": amounts.pop("reward", None), "costs": amounts.pop("cost", None)}
    if timed:
        return assemble_rates(states, owner, actions, codes, matrix, metrics=amounts, **shared)
    shared |= {"durations": amounts.pop("duration", None), "normalize": normalize}
    return assemble(states, owner, actions, codes, matrix, metrics=amounts, **shared)
