"""Someone's own values, bias, policy or occupancy, from a table as people keep it."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core import labels
from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import squeezed
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.headers import Headers
from dpopt.io.layouts import Layout, is_sum
from dpopt.io.sheets import Sheet, sheets_of
from dpopt.solvers.carrying import as_state, could_be_state

HEADERS = {  # for the column that holds each kind of answer, without case or spacing
    "value": ("value", "gain", "v", "g"),
    "bias": ("bias", "relativevalue", "h"),
    "action": ("action", "policy"),
    "occupancy": ("occupancy", "flow", "x"),
}
KEYS = ("component", "weight", "period", "state", "action", "probability")


def read_answer(path: Path, mdp: MDP, kind: str) -> Any:
    """One of `HEADERS`, in a form that `crosscheck` takes, and with the model's own labels.

    Raises:
        ModelError: naming the row of a state, an action or a number that cannot be read.
    """
    layout = Layout(Headers(), Faults())

    def telling(sheet: Sheet) -> tuple[bool, bool, int]:
        names = list(map(squeezed, layout.header(sheet)[1]))
        return "state" in names, not set(names).isdisjoint(HEADERS[kind]), len(names)

    sheet = max(sheets_of(path, layout.headers), key=telling)
    actions = [action for model in mdp.periods or [mdp] for action in model.action_labels]
    spell = {"state": labels.matcher(mdp.states), "action": labels.matcher(actions)}
    if "state" not in layout.header(sheet)[1] and (at := _first_full_row(sheet)) is not None:
        first = sheet.top[at]
        numeric = first[0] is not None and all(map(_is_numbers, first))
        if numeric or not any(first[1:]):
            headed = not numeric and spell["action"](first[0]) not in actions
            with Faults() as faults, faults.caught(sheet.place):
                return _unlabelled(sheet.below(at - 1 + headed), sheet, layout, spell.get(kind))
        if spell["state"](first[0]) in mdp.states:
            raise ModelError(
                f"{sheet.place} has no header. Add a first row such as state,"
                f"{'action,' * (kind == 'occupancy')}{kind}."
            )
        names = layout.headers.names(first)  # a matrix's corner is empty, or the user's own word
        first[next((k for k, name in enumerate(names) if name not in KEYS), 0)] = "state"
    table, (at, names) = layout.table(sheet), layout.header(sheet)
    if table.empty:
        raise ModelError(f"{sheet.place} has no rows below its header.")
    texts = sheet.below(at)
    if "state" in table:
        sums = [is_sum(str(cell)) and cell not in mdp.states for cell in table["state"]]
        table = table[~np.array(sums)]
    heads = dict(zip(names, sheet.top[at], strict=True))
    across = {name: spell["action"](heads[name]) for name in table if name not in KEYS}
    named = {name: action for name, action in across.items() if action in actions}
    wide = "action" not in table and kind in ("action", "occupancy") and bool(named)
    with Faults() as faults, faults.caught(sheet.place):
        source = {} if wide else {kind: _column_for(table, kind)}
        if not wide:
            keys = (
                KEYS
                if kind == "action"
                else ("period", "state", *["action"] * (kind == "occupancy"))
            )
            table = table.filter(keys).assign(**{kind: table[source[kind]]})
        for name in across.keys() - named.keys() if wide else ():
            if hint := labels.suggestion(name, actions):
                raise ModelError(f"The model has no action {name!r}.{hint}")
            del table[name]  # a note, or a sum
        for name in table.columns:
            if name in spell:
                known = mdp.states if name == "state" else actions
                spelt = list(map(spell[name], table[name]))
                if name == "state" and mdp.truncations:  # it may go on past the truncation
                    spelt = list(map(as_state, spelt))
                    known = [*known, *(state for state in spelt if could_be_state(mdp, state))]
                table[name] = _labels(table[name], spelt, known)
            else:
                typed = texts[names.index(source.get(name, name))]
                edge = bool(mdp.truncations) and kind != "occupancy"  # has no value near a cap
                table[name] = _numbers(table[name], typed, blank=wide or edge or name != kind)
    return table.rename(columns=named) if wide else table


def _first_full_row(sheet: Sheet) -> int | None:
    """Below any title, which reaches no further than the first column."""
    reach = [
        max((k + 1 for k, c in enumerate(row) if c is not None), default=0) for row in sheet.top
    ]
    return next((at for at, width in enumerate(reach) if width >= min(max(*reach, 1), 2)), None)


def _is_numbers(cell: Any) -> bool:
    """Empty, a number, or several with spaces between."""
    words = cell.split() if isinstance(cell, str) else [cell] * (cell is not None)
    return all(isinstance(cells.as_number(word, None, ","), float) for word in words)


def _unlabelled(
    grid: pd.DataFrame, sheet: Sheet, layout: Layout, action: Callable[[Any], Any] | None
) -> Any:
    """As a program saves an array, in the model's order. `action` reads a list of actions."""
    if (grid := grid.dropna(axis=1, how="all")).empty:
        raise ModelError("It has no rows below its header.")
    if grid.shape[1] == 1 and all(isinstance(cell, str) for cell in grid.iloc[:, 0]):
        spaced = grid.iloc[:, 0].astype(object)
        grid = spaced.str.split(expand=True) if all(map(_is_numbers, spaced)) else grid
    if action and 1 in grid.shape:
        return list(map(action, grid.to_numpy(object).ravel()))
    columns = [_numbers(c, grid[k], blank=False) for k, c in layout.numbers(sheet, grid).items()]
    return pd.concat(columns, axis=1).to_numpy().squeeze()


def _column_for(table: pd.DataFrame, kind: str) -> str:
    """The column that is named for the answer, or else the only one that is left."""
    named = [name for word in HEADERS[kind] for name in table if squeezed(name) == word]
    taken = {*KEYS, *(word for words in HEADERS.values() for word in words)}
    spare = [name for name in table if squeezed(name) not in taken]
    if kind == "occupancy" and "probability" in table:  # beside anything else, it is a policy's
        spare = ["probability"] * ({*table} <= {*KEYS})
    if not (named or len(spare) == 1) or (kind == "occupancy" and "action" not in table):
        pairs = "'state', 'action'" if kind == "occupancy" else "'state'"
        matrix = ", or one for each action" * (kind in ("action", "occupancy"))
        raise ModelError(
            f"It needs the columns {pairs} and {kind!r}{matrix}. Its header has "
            f"{', '.join(map(repr, table.columns[:12]))}."
        )
    return (named or spare)[0]


def _labels(texts: pd.Series, spelt: Iterable[Any], known: Iterable[Any]) -> pd.Series:
    """An action may be left empty, as in a terminal state."""
    column, members = pd.Series(list(spelt), texts.index, object), set(known)
    for row, label in column.items():
        if label not in members and not (texts.name == "action" and pd.isna(texts[row])):
            if pd.isna(texts[row]):
                raise ModelError(f"Row {row} has no state.")
            hint = labels.suggestion(label, known)
            raise ModelError(f"Row {row}: the model has no {texts.name} {label!r}.{hint}")
    return column.where(texts.notna(), None)


def _numbers(column: pd.Series, typed: pd.Series, blank: bool) -> pd.Series:
    texts = column.map(lambda cell: getattr(cell, "cell", cell)).astype(object)
    numbers = pd.to_numeric(texts.where(texts.isin(["inf", "-inf"])), errors="coerce")
    numbers = numbers.fillna(pd.to_numeric(column.astype(object), errors="coerce"))
    if len(bad := column.index[numbers.isna() & (column.notna() | (not blank))]):
        cell = column[bad[0]]
        found = "is empty" if pd.isna(cell) else f"has {cell!r}"
        raise ModelError(f"Row {bad[0]} {found} where a number is needed.")
    if column.name == "period":
        return numbers.astype(int) if (numbers % 1 == 0).all() else numbers
    return pd.Series(list(map(with_zeros, numbers, typed[numbers.index])), numbers.index)


def with_zeros(number: float, text: Any) -> float | Decimal:
    """A `Decimal` if the text ends in zeros, as 13.00 does: they show how precise it is."""
    if isinstance(text, str) and (ending := re.search(r"[.,](\d*0)$", text)):
        spelt = f"{number:.{len(ending[1])}f}"
        if re.sub(r"\D", "", spelt).lstrip("0") == re.sub(r"\D", "", text).lstrip("0"):
            return Decimal(spelt)
    return number
