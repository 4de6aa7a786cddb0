"""A table's labels as positions among the states and actions."""

from collections.abc import Hashable, Iterable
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
        bad = np.flatnonzero(blank.any(axis=1) & ~(table.index.duplicated() & blank[:, 0]))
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
