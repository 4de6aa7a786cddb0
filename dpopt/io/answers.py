"""Someone's own values, bias, policy or occupancy, from a table as people keep it."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import pandas as pd

from dpopt.core import labels
from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import LABELS, squeezed
from dpopt.core.files import Location, as_path, reading
from dpopt.core.mdp import MDP
from dpopt.core.written import spelling
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.finding import Table, among, is_sum, tables_on
from dpopt.io.headers import Headers
from dpopt.io.moves import named_columns
from dpopt.io.sheets import Sheet, sheets_of
from dpopt.io.sources import File, files_at
from dpopt.solvers.carrying import could_be_state

HEADERS = {  # for the column that holds each kind of answer, without case or spacing
    "value": ("value", "gain", "v", "g"),
    "bias": ("bias", "relativevalue", "h"),
    "action": ("action", "policy"),
    "occupancy": ("occupancy", "flow", "x"),
}
KEYS = ("component", "weight", "period", "state", "action", "probability")


def read_answer(path: Location, mdp: MDP, kind: str = "policy") -> Any:
    """Read a policy, values, a bias or an occupancy, from a report of dpopt's or your own table.

    Args:
        path: a table in any format that `read` takes, or a report in JSON.
        mdp: the model, whose labels the file spells.
        kind: "policy", "value", "bias" or "occupancy".

    Returns:
        A table with the model's own labels, for `evaluate`, `simulate` or `crosscheck`; or an array
        in the model's order, if the file has no labels.

    Raises:
        ModelError: naming the row of a state, an action or a number that cannot be read.

    Examples:
        >>> import dpopt as dp
        >>> from tempfile import TemporaryDirectory
        >>> mdp = dp.models.toymaker()
        >>> with TemporaryDirectory() as folder:
        ...     dp.write(dp.solve(mdp, dp.Average()), f"{folder}/plan.xlsx")
        ...     policy = read_answer(f"{folder}/plan.xlsx", mdp)
        >>> round(dp.evaluate(mdp, dp.Average(), policy).objective, 6)
        2.0
    """
    if (kind := kind.replace("policy", "action")) not in HEADERS:
        raise ModelError(f"kind is policy, value, bias or occupancy, not {kind!r}.")
    path = as_path(path)
    actions = [action for model in mdp.periods or [mdp] for action in model.action_labels]
    spell = {name: spelling(mdp, name) for name in ("state", "action")}
    headers, known = Headers(), among(map(labels.label_text, actions))
    sheets = [sheet for file in files_at(path) for sheet in _sheets(file, headers, kind)]
    if not (tables := [t for sheet in sheets for t in tables_on(sheet, headers, None, known)[:1]]):
        raise ModelError(f"{path} is empty.")

    def telling(table: Table) -> tuple[bool, bool, int]:
        names = list(map(squeezed, table.names))
        return "state" in names, not set(names).isdisjoint(HEADERS[kind]), len(names)

    found = max(tables, key=telling)
    sheet = found.sheet
    if not found.has("state") and (at := _first_full_row(sheet)) is not None:
        first = sheet.top[at]
        numeric = first[0] is not None and all(map(_is_numbers, first))
        if numeric or not any(first[1:]):
            headed = not numeric and spell["action"](first[0]) not in actions
            with Faults() as faults, faults.caught(sheet.place):
                return _unlabelled(sheet.below(at - 1 + headed), found, spell.get(kind))
        if spell["state"](first[0]) in mdp.states:
            raise ModelError(
                f"{sheet.place} has no header. Add a first row such as state,"
                f"{'action,' * (kind == 'occupancy')}{kind}."
            )
        # A matrix's corner is empty, or the user's own word.
        corner = next((k for k, name in enumerate(found.names) if name not in KEYS), 0)
        found = found.renamed(corner, "state")
    texts, names = _rows(found, lambda cell: spell["state"](cell) in mdp.states), found.names
    if texts.empty:
        raise ModelError(f"{sheet.place} has no rows below its header.")
    table = named_columns(found, texts, found.columns(LABELS), every=True)
    heads = dict(zip(names, found.heads, strict=True))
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
                members = mdp.states if name == "state" else actions
                table[name] = _labels(table[name], map(spell[name], table[name]), members, mdp)
            else:
                typed = texts[names.index(source.get(name, name))]
                edge = bool(mdp.truncations) and kind != "occupancy"  # has no value near a cap
                table[name] = _numbers(table[name], typed, blank=wide or edge or name != kind)
    return table.rename(columns=named) if wide else table


def _sheets(file: File, headers: Headers, kind: str) -> list[Sheet]:
    """A JSON report has its policy as a list of rows, and each other answer by state."""
    if file.format != ".json":
        return sheets_of(file, headers)
    with reading(file.place, "a report in JSON"):
        report = json.loads(file.text())
        if not (names := [name for name in HEADERS[kind] if name in report]):
            raise ModelError(f"{file.place} has no {kind.replace('action', 'policy')}.")
        given = report[names[0]]
        if isinstance(given, dict):
            given = [{"state": state, kind: number} for state, number in given.items()]
        rows = pd.DataFrame([[*map(_json_cell, row.values())] for row in given], dtype=object)
        return [Sheet(kind, file.place, [list(given[0])], rows, first_row=0)]


def _json_cell(item: Any) -> Any:
    def hashable(part: Any) -> Any:
        return tuple(map(hashable, part)) if isinstance(part, list) else part

    return labels.show(hashable(item)) if isinstance(item, list) else item


def _rows(table: Table, is_state: Callable[[Any], bool]) -> pd.DataFrame:
    """Without totals and notes. A row with an answer stays, though its state may be unknown."""
    keys, body = table.columns(["state"]), table.body
    others = [k for k, name in enumerate(table.names) if name and k not in keys]
    if not keys:
        return body
    sums = cells.mapped(body[keys[0]], lambda cell: is_sum(cell) and not is_state(cell)).eq(True)
    sure = body[others].notna().any(axis=1) & ~sums
    sure |= cells.mapped(body[keys[0]], is_state).eq(True)
    return table.rows(keys, others, sure, lambda cell: None)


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


def _unlabelled(grid: pd.DataFrame, table: Table, action: Callable[[Any], Any] | None) -> Any:
    """As a program saves an array, in the model's order. `action` reads a list of actions."""
    if (grid := grid.dropna(axis=1, how="all")).empty:
        raise ModelError("It has no rows below its header.")
    if grid.shape[1] == 1 and all(isinstance(cell, str) for cell in grid.iloc[:, 0]):
        spaced = grid.iloc[:, 0].astype(object)
        grid = spaced.str.split(expand=True) if all(map(_is_numbers, spaced)) else grid
    if action and 1 in grid.shape:
        return list(map(action, grid.to_numpy(object).ravel()))
    columns = [
        _numbers(c, grid[k], blank=False) for k, c in table.numbers(grid, grid.columns).items()
    ]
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


def _labels(texts: pd.Series, spelt: Iterable[Any], known: Iterable[Any], mdp: MDP) -> pd.Series:
    """An action may be left empty, as in a terminal state. Labels may lie past a truncation."""
    column, members = pd.Series(list(spelt), texts.index, object), set(known)
    for row, label in column.items():
        past = mdp.truncations and (
            could_be_state(mdp, label) if texts.name == "state" else isinstance(label, int)
        )
        if not (label in members or past or (texts.name == "action" and pd.isna(texts[row]))):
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
