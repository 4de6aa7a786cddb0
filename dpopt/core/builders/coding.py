"""A table's labels as positions, and the typing mistakes that show among them."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from dpopt.algorithms.kernels.base import Ints
from dpopt.core import labels
from dpopt.core.builders.faults import Faults
from dpopt.core.labels import show
from dpopt.errors import ModelError

LABELS = ("state", "action", "next_state")


@dataclass
class Rows:
    """A table, with each of its labels as a position in `states` or `actions`."""

    table: pd.DataFrame
    states: pd.Index
    actions: pd.Index
    terminal: list[Any]
    state: Ints
    action: Ints
    next_state: Ints

    def take(self, kept: Ints) -> "Rows":
        codes = self.state[kept], self.action[kept], self.next_state[kept]
        return Rows(self.table.iloc[kept], self.states, self.actions, self.terminal, *codes)


def factorized(column: pd.Series) -> tuple[Ints, list[Any]]:
    """Each row's position among the column's distinct labels, or -1 if it has none."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise ModelError(f"Column {column.name!r} must hold hashable labels, not lists.") from None
    return codes.astype(np.int32), distinct.tolist()


def coded(
    table: pd.DataFrame, listed: Iterable[Hashable] | None, terminal: list[Any], faults: Faults
) -> Rows:
    codes, distinct = zip(*(factorized(table[name]) for name in LABELS), strict=True)
    if min(column.min() for column in codes) < 0:
        blank = np.column_stack(codes) < 0
        bad = np.flatnonzero(blank.any(axis=1))
        lacks = (
            f"Row {table.index[row]} has no {' or '.join(np.compress(blank[row], LABELS))}."
            for row in bad
        )
        faults.add(lacks, len(bad), "Each row below the header is one transition, written in full.")
        if not (whole := ~blank.any(axis=1)).any():
            raise ModelError("No row has all of state, action and next_state.")
        return coded(table[whole], listed, terminal, faults)
    acting, actions, reached = distinct
    if listed is None:
        states, terminal = _states(table, acting, reached, terminal, faults)
    else:
        states = labels.as_index(listed, "state")
        if not states.is_unique:
            raise ModelError(f"State {show(states[states.duplicated()][0])} is listed twice.")
    return Rows(
        table,
        states,
        labels.flat(labels.as_index(actions, "action")),
        terminal,
        labels.positions(states, acting).astype(np.int32)[codes[0]],
        codes[1],
        labels.positions(states, reached).astype(np.int32)[codes[2]],
    )


def _states(
    table: pd.DataFrame, acting: list[Any], reached: list[Any], terminal: list[Any], faults: Faults
) -> tuple[pd.Index, list[Any]]:
    """All states, in order of appearance or ascending if numbers, and the terminal ones."""
    known, ending = set(acting), set(terminal)
    others = [state for state in reached if state not in known]
    absent = ending.difference(known, others)
    strays = (
        f"Terminal state {show(state)} is not in the table."
        + labels.suggestion(state, [*others, *acting])
        for state in absent
    )
    faults.add(strays, len(absent))
    if unknown := [state for state in others if state not in ending]:
        firsts = table["next_state"].drop_duplicates()
        row = dict(zip(firsts, firsts.index, strict=True))
        dangling = (
            f"Next state {show(state)} (row {row[state]}) has no rows of its own."
            + labels.suggestion(state, [*acting, *terminal])
            for state in unknown
        )
        advice = "If the process ends there, list it as terminal (--terminal)."
        faults.add(dangling, len(unknown), advice)
    states = labels.as_index([*acting, *others], "state")
    ends = [*(state for state in terminal if state not in absent), *unknown]
    return states.sort_values() if is_numeric_dtype(states) else states, ends


def check_spelling(rows: Rows, listed: bool, start: Any) -> None:
    """Refuse a label that differs from another only by case or spacing, if it looks like a slip.

    Such a state does if no other leads to it, and it repeats none of its twin's actions. Such an
    action does if one state has both, and they have rates, so that no sum of 1 would show it.
    """
    if not listed and len(twins := _twins(rows.states)):
        reached = np.zeros(len(rows.states), bool)
        reached[rows.next_state[rows.state != rows.next_state]] = True
        starts = list(start) if isinstance(start, Mapping) else [start] * isinstance(start, str)
        reached |= rows.states.isin([*starts, *rows.terminal])
        own = _uses(rows, np.isin(rows.state, twins.index))
        own = own.assign(twin=twins[own["state"]].to_numpy())
        totals = own.groupby(["twin", "action", "period"])["weight"].transform("sum")
        doubled = own["twin"][totals > 1.9] if "probability" in rows.table else []
        for slip in own[~reached[own["state"]] & ~own["twin"].isin(doubled)].head(1).itertuples():
            twin = twins.index[(twins == slip.twin) & (twins.index != slip.state)][0]
            raise ModelError(
                f"State {show(rows.states[slip.state])} (row {slip.Index}) is spelt almost like "
                f"{show(rows.states[twin])}, and no other state leads to it. Spell them alike; or "
                "if it is a state of its own, name it as the start (--start)."
            )
    if "probability" not in rows.table and len(twins := _twins(rows.actions)):
        own = _uses(rows, np.isin(rows.action, twins.index)).drop_duplicates(["state", "action"])
        own = own.assign(twin=twins[own["action"]].to_numpy())
        for slip in own[own.duplicated(["state", "twin"])].head(1).itertuples():
            raise ModelError(
                f"Action {show(rows.actions[slip.action])} (row {slip.Index}) is spelt almost like "
                f"another of state {show(rows.states[slip.state])}. Spell them alike, or rename it."
            )


def _twins(index: pd.Index) -> pd.Series:
    """By position, the spelling that a label shares with another but for case and spacing."""
    if index.nlevels > 1 or is_numeric_dtype(index):
        return pd.Series()
    texts = pd.Series(index)
    if index.inferred_type != "string":
        texts = texts[[isinstance(label, str) for label in index]]
    texts = texts.astype("string[pyarrow]").str.lower()
    plain = texts.str.replace(r"[\s_]+|\b-\b", " ", regex=True).str.strip()
    return plain[plain.duplicated(keep=False)]


def _uses(rows: Rows, kept: np.ndarray) -> pd.DataFrame:
    table = rows.table[kept]
    weight = pd.to_numeric(table.get("probability", 0), errors="coerce")
    columns = {"state": rows.state[kept], "action": rows.action[kept], "weight": np.asarray(weight)}
    return pd.DataFrame(columns | {"period": np.asarray(table.get("period", 0))}, table.index)
