"""Costs and other amounts that a table of their own gives by state, by action, or by both."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import AMOUNTS, KNOWN, LABELS, numbers_in, squeezed
from dpopt.core.labels import label_text, show
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.finding import Match, Table, is_sum
from dpopt.io.moves import named_columns

PAIR, KEYS = ["state", "action"], (*LABELS, "period")
PAID = (*AMOUNTS, "duration", "reward_metric", "cost_metric")
METRIC_SHEETS, PAYOFF = ("amounts", "metrics"), "terminal_payoff"


def is_listed(table: Table) -> bool:
    """Whether its header says that it has amounts by state or by action."""
    paid = table.columns([*PAID, PAYOFF]) or squeezed(table.sheet.name) in METRIC_SHEETS
    return bool(paid and table.columns(LABELS))


def amounts_in(table: Table, title: str, known: Mapping[str, Match]) -> pd.DataFrame | None:
    """A column for each key and each amount; None if the table's labels are not the model's.

    `title` is the amount that its sheet is named for, and `known` matches states and actions.
    """
    if table.has(*PAIR) or is_listed(table):
        return _listed(table, title, known)

    def either(cell: Any) -> str | None:
        return known["state"](cell) or known["action"](cell)

    heads = table.across(either)
    side = table.side(min(heads, default=len(table.heads)), either)
    down, along = table.body[side].dropna().unique().tolist(), table.heads[side + 1 :]

    def fit(kind: str, labels: list[Any]) -> int:
        return len({*map(known[kind], labels)} - {None})

    said = table.down(side)
    rows, columns = max(
        (PAIR, PAIR[::-1]),
        key=lambda way: (fit(way[0], down) + fit(way[1], along), way[0] == said),
    )
    if fit(rows, down) and fit(columns, along):
        return _grid(table.renamed(side, rows), side, columns, title, known)
    if fit(rows, down):
        return _listed(table.renamed(side, rows), title, known)
    if fit(columns, along):
        return _listed(table.transposed(side).renamed(0, columns), title, known)
    return None


def _rows(table: Table, keys: list[int], numbers: list[int], known: Mapping[str, Match]) -> Any:
    """Without totals, and without notes that stand below an empty row. Labels are the model's."""
    body, matches = table.body, [known[table.names[key].removeprefix("next_")] for key in keys]

    def either(cell: Any) -> str | None:
        return next(filter(None, (match(cell) for match in matches)), None)

    spelt = {key: cells.mapped(body[key], match) for key, match in zip(keys, matches, strict=True)}
    named = np.column_stack([labels.notna() for labels in spelt.values()])
    last = max(np.flatnonzero(named.any(axis=1)), default=0)
    apart = np.diff(body.index, prepend=body.index[:1]) > 1
    attached = ~(apart & (np.arange(len(body)) > last)).cumsum().astype(bool)
    unknown = (body[key].where(labels.isna()) for key, labels in spelt.items())
    sums = np.column_stack([cells.mapped(labels, is_sum).eq(True) for labels in unknown])
    sure = body[keys[-1]].notna() & body[numbers].notna().any(axis=1) & attached & ~sums.any(axis=1)
    body = table.rows(keys, numbers, sure, either).copy()
    for key, match in zip(keys, matches, strict=True):
        body[key] = cells.mapped(body[key], _or_itself(match))
    return body


def _or_itself(match: Match) -> Match:
    return lambda cell: match(cell) or cell


def _listed(table: Table, title: str, known: Mapping[str, Match]) -> pd.DataFrame | None:
    keys = table.columns(LABELS)
    numbers = [k for k in table.numeric() if k not in keys and table.names[k] != "period"]
    if title in PAID and not table.columns(PAID):
        if len(numbers) != 1:
            return None
        table = table.renamed(numbers[0], title)
    return named_columns(table, _rows(table, keys, numbers + table.columns(PAID), known), keys)


def _grid(
    table: Table, side: int, kind: str, title: str, known: Mapping[str, Match]
) -> pd.DataFrame:
    """A row for each filled cell. The labels of this `kind` are across."""
    heads = table.across(known[kind], side)
    for k in table.numeric(side + 1, heads):
        if not is_sum(table.heads[k]):
            heads[k] = label_text(table.heads[k])  # a misspelt one, to be reported
    columns = sorted(heads)
    body, labels = _rows(table, [side], columns, known), [heads[k] for k in columns]
    table.check_distinct(body[[side]], labels)
    grid = table.grid(body, columns)
    filled = pd.notna(grid)
    row, column = np.nonzero(filled) if kind == "action" else np.nonzero(filled.T)[::-1]
    found = {table.names[side]: body[side].to_numpy()[row], kind: np.array(labels, object)[column]}
    return pd.DataFrame(found | {title: grid[row, column]}, body.index[row])


def joined(
    table: pd.DataFrame, amounts: pd.DataFrame, ends: Collection[str], faults: Faults
) -> dict[str, np.ndarray]:
    """Each amount, for each of the table's transitions. The states in `ends` need none."""
    if "period" in amounts and "period" not in table:
        raise ModelError("The amounts have a period column, so the transitions need one too.")
    keys = [name for name in KEYS if name in amounts]
    if PAYOFF in amounts and len(keys) == 1:
        others = amounts.drop(columns=PAYOFF)
        rest = joined(table, others, ends, faults) if others.columns.isin(PAID).any() else {}
        return rest | {PAYOFF: _payoffs(table, amounts[[*keys, PAYOFF]].dropna(), ends)}
    names = [
        name
        for name in amounts.columns.difference(keys, sort=False)
        if name in KNOWN or cells.holds_numbers(amounts[name])
    ]
    if "rate" in table and len(keys) == 1 and (lumps := {"cost", "reward"}.intersection(names)):
        raise ModelError(
            f"With rates, a {(name := lumps.pop())} is paid at each event. If this one accrues per "
            f"unit of time, name it {name}_rate; if not, put it beside the rates."
        )
    given, needed = (pd.MultiIndex.from_frame(rows[keys]) for rows in (amounts, table))
    twice, used = given.duplicated(), given.isin(needed)
    at = np.append(np.flatnonzero(~twice), -1)[given[~twice].get_indexer(needed)]
    blank = amounts[keys].isna().any(axis=1).to_numpy()
    lacking = (at < 0) & ~needed.duplicated() & table[PAIR].notna().all(axis=1)
    numbers = cells.floats(amounts[names].to_numpy())
    dashes = (numbers == 0) & np.signbit(numbers)
    stated = (~np.isnan(numbers) & ~dashes).any(axis=1)  # a dash, or a word such as n/a, is not
    both = (dashes & ((numbers == 0) & ~dashes).any(axis=0)).any(axis=1) & ({*keys} == {*PAIR})
    for rows, fault in (
        (amounts[blank], f"Row {{row}} needs each of {', '.join(keys)}."),
        (amounts[twice & ~blank], "Row {row} lists {pair} again."),
        (amounts[~used & stated & ~blank], "Row {row} is for {pair}, which has no transitions."),
        (table[lacking], "There is no amount for {pair}, which has transitions in row {row}."),
        (
            amounts[both & used],
            "Row {row} has a dash for {pair}, though other cells have 0. Write 0; or if the "
            "state lacks that action, empty this cell and delete its transitions.",
        ),
    ):
        if "state" in rows:
            rows = rows[~rows["state"].astype(object).map(label_text).isin(ends)]
        texts = (
            fault.format(row=n, pair=_pair(row, keys))
            for n, row in rows.head(20).astype(object).iterrows()
        )
        faults.add(texts, len(rows))
    paying = amounts[used]
    values = {name: numbers_in(paying, name, faults)[0] + 0.0 for name in names}
    place = np.append(np.cumsum(used) - 1, -1)[at]
    return {name: np.append(column, 1.0)[place] for name, column in values.items()}


def _payoffs(table: pd.DataFrame, listed: pd.DataFrame, ends: Collection[str]) -> np.ndarray:
    """For each transition, the payoff of the state that it reaches."""
    states = listed.iloc[:, 0].astype(object)
    for row in listed.index[states.duplicated() | ~states.map(label_text).isin(ends)]:
        raise ModelError(f"Row {row}: only a terminal state (--terminal) has a {PAYOFF}, and once.")
    paid = dict(zip(states, listed[PAYOFF], strict=True))
    return table["next_state"].astype(object).map(paid).to_numpy()


def _pair(row: pd.Series, keys: list[str]) -> str:
    return (
        " in ".join(f"{kind} {show(row[kind])}" for kind in PAIR[::-1] if kind in keys)
        or f"next state {show(row['next_state'])}"
    )
