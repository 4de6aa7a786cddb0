"""A table's transitions: listed one to a row, or with the next states across."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.builders.tables import AMOUNTS, KNOWN, LABELS
from dpopt.core.labels import label_text
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.finding import SUM, Match, Table, among, is_sum

NEXT_STATE = re.compile(
    r"(?i)(?:(?:p|pr|prob|probability|to|next)\b|p(?=_)|to(?=_)|→|->)(?:\s*\((.+)\)|[\s_:]*(.+))"
)
CHECK = re.compile(rf"(?:{SUM}|row|of|prob\w*|\bp\b|ok|\W)+")
SUMMARY = re.compile(r"(?i)\b(average|mean|steady.state|stationary|limiting)\b")
NOTE_ROWS = 20
ROUNDED = 0.011  # probabilities that add to within this of 1 make a row of a matrix


def is_list(table: Table) -> bool:
    return table.has("state", "next_state") and (table.has("probability") or table.has("rate"))


def listed(table: Table) -> pd.DataFrame:
    """The named columns, with numbers read and labels still as cells."""
    keys = table.columns(LABELS)
    weight = table.names.index("probability" if table.has("probability") else "rate")
    numbers = [weight, *table.columns(AMOUNTS[:2])]
    sure = table.body[[table.names.index("next_state"), *numbers]].notna().all(axis=1)
    if table.has("probability") and not pd.api.types.is_numeric_dtype(table.body[weight]):
        sure &= table.body[weight].ne(table.heads[weight]).fillna(True)  # the header again
    last = table.body[weight].tail(NOTE_ROWS)  # a note's commas may have spread it over the columns
    sure.loc[last.index] &= cells.mapped(last, cells.is_number).eq(True)
    known = set() if sure.all() else _texts(table.body[key][sure] for key in keys)
    body = table.rows(keys, numbers, sure, lambda c: t if (t := label_text(c)) in known else None)
    rows = named_columns(table, body, keys)
    if table.has("probability") and (chance := cells.floats(rows["probability"])).max() > 1.5:
        pairs = [
            rows[name].astype(object) for name in ("state", "action", "period") if name in rows
        ]
        if _in_percent(chance.groupby(pairs, sort=False).sum()):
            rows["probability"] = _divided(rows["probability"].to_numpy(), 100)
    return rows


def _texts(columns: Iterable[pd.Series]) -> set[str]:
    return {label_text(cell) for column in columns for cell in column.dropna().unique().tolist()}


def _in_percent(sums: Iterable[float]) -> bool:
    sums = np.array([total for total in sums if total > 0])
    return 2 * (np.abs(sums - 100) <= 5).sum() > len(sums) - 1 >= 0


def _finite(grid: np.ndarray) -> np.ndarray:
    return np.nan_to_num(cells.floats(grid)).clip(-1e9, 1e9)


def _divided(numbers: np.ndarray, scale: int) -> np.ndarray:
    """What is unreadable stays as it is."""
    values = cells.floats(numbers) / scale
    return np.where(np.isnan(values), numbers, values)


def named_columns(
    table: Table,
    body: pd.DataFrame,
    keys: list[int],
    taken: Iterable[int] = (),
    every: bool = False,
) -> pd.DataFrame:
    """The keys, and each other column that has a head and is no check sum or note, by name.

    With `every`, those are kept too.
    """
    left = set(taken).union(keys)
    others = [k for k, name in enumerate(table.names) if name and k not in left]
    numeric = [k for k in others if table.names[k] in KNOWN or cells.holds_numbers(body[k])]
    numbers = table.numbers(body, numeric)
    texts = {table.names[k]: body[k] for k in others if k not in numeric}
    amounts = [k for k in numeric if every or _is_amount(table, k, numbers[k])]
    names = pd.Index([table.names[k] for k in (*keys, *amounts)])
    if names.has_duplicates:
        twice = names[names.duplicated()][0]
        raise ModelError(f"{table.place}: column {twice!r} appears twice.")
    kept = [*(body[k] for k in keys), *(numbers[k] for k in amounts)]
    return pd.DataFrame(texts | dict(zip(names, kept, strict=True)), body.index, copy=False)


def _is_amount(table: Table, column: int, numbers: pd.Series) -> bool:
    if (name := table.names[column]) in KNOWN:
        return True
    if is_sum(name) and len(name) < 40 and CHECK.fullmatch(name.replace("_", " ").casefold()):
        values = cells.floats(numbers)
        checks = any(np.allclose(values, total, 0.05) for total in (0, 1, 100))
        return not (checks or values.hasnans)
    if (filled := numbers.count()) and 2 * filled <= len(numbers):
        warnings.warn(
            f"{table.place}: column {name!r} is mostly empty, so it is taken for notes. "
            "To make it a metric, fill it with zeros.",
            stacklevel=2,
        )
    return 2 * filled > len(numbers)


def as_next_state(states: Match) -> Match:
    """Also for a head such as `to worn` or `P(worn)`."""
    return lambda head: states(head) or states(_without_prefix(head))


def _without_prefix(head: Any) -> str:
    found = NEXT_STATE.fullmatch(text := label_text(head))
    return next(filter(None, found.groups())) if found else text


def across(table: Table, side: int, states: Match) -> pd.DataFrame | None:
    """A row for each probability that is not 0; None if no columns hold next states."""
    keys = sorted({side, *table.columns(["action"])})
    heads, grid = _next_states(table, side, states)
    if not heads:
        return None
    chance, labels = _finite(grid), list(heads.values())
    total = chance.sum(axis=1)
    scale = 100 if _in_percent(total) else 1
    # A generator has rates, and minus their sum on its diagonal.
    balanced = (chance < 0).any(axis=1) & (np.abs(total) <= ROUNDED * chance.max(axis=1))
    timed = balanced.any() and not (np.abs(total - 1) < ROUNDED)[(chance >= 0).all(axis=1)].any()
    # A row that adds to 1 is data, unless it is a summary, or the total of the one row above it.
    echoes = np.isclose(2 * chance, chance.cumsum(axis=0)).all(axis=1)
    sums = cells.mapped(table.body[side], is_sum).eq(True) & (echoes | timed)
    sums |= cells.mapped(table.body[side], lambda c: bool(SUMMARY.search(str(c)))).eq(True) & (
        len(keys) == 1
    )
    sure = ~sums & (balanced if timed else np.abs(total / scale - 1) < ROUNDED)
    known = among([*labels, *_texts(table.body[key][sure] for key in keys)])
    body = table.rows(keys, [*heads, *table.columns(AMOUNTS)], sure, known)
    table.check_distinct(body[keys + table.columns(["period"])], labels)

    kept = table.body.index.get_indexer(body.index)
    grid, moving = grid[kept], pd.notna(grid[kept]) & (grid[kept] != 0)
    if grid.dtype == object:
        moving &= ~np.vectorize(cells.is_nothing, [bool])(grid)
    if timed:  # each row keeps its diagonal, as a rate of 0
        own = cells.mapped(body[side], known).to_numpy()[:, None] == np.array(labels, object)
        grid, moving = (
            np.where(own & (balanced[kept] | ~moving.any(axis=1))[:, None], 0.0, grid),
            moving | own,
        )
    row, column = np.nonzero(moving)
    _check_idle(table, body[~moving.any(axis=1)], list(heads))
    others = named_columns(table.renamed(side, "state"), body[moving.any(axis=1)], keys, heads)
    rows = others.loc[body.index[row]].assign(next_state=np.array(labels, object)[column])
    return rows.assign(**{"rate" if timed else "probability": _divided(grid[row, column], scale)})


def _next_states(table: Table, side: int, states: Match) -> tuple[dict[int, str], np.ndarray]:
    """The columns that states head, and any other that brings the rows' sums nearer to 1.

    Returns their labels and their numbers; no labels if this is no matrix.
    """
    named, heads = table.across(as_next_state(states), side), table.heads
    plain = [k for k in named if table.names[k] not in KNOWN and not is_sum(heads[k])]
    others = [
        k for k in table.numeric(side + 1, {*plain}) if k in named or table.names[k] not in KNOWN
    ]
    grid = table.grid(table.body, columns := plain + others)
    chance = _finite(grid)
    total = chance[:, : len(plain)].sum(axis=1)
    one = 100 if (total > 1.5).sum() > ((total > 0) & (total <= 1.5)).sum() else 1
    used, possible = list(range(len(plain))), total <= 1.05 * one
    for at in range(len(plain), len(columns)):
        more = total + chance[:, at]
        nearer = np.abs(more - one)[possible].sum() < np.abs(total - one)[possible].sum() - 1e-9
        if nearer or (columns[at] in named and (more == total).all()):
            total, used = more, [*used, at]
    # A matrix whose heads are all misspelt is reported, not passed over.
    whole = len(columns) > 1 and 2 * (np.abs(total - one) < ROUNDED).sum() > len(total)
    if not (whole or chance[:, [at for at in used if columns[at] in named]].any()):
        used = []
    kept = [columns[at] for at in used]
    return {k: named.get(k) or _without_prefix(heads[k]) for k in kept}, grid[:, used]


def _check_idle(table: Table, idle: pd.DataFrame, columns: list[int]) -> None:
    """A row with no probabilities is an action that the state lacks: all 0, or all empty."""
    for row in idle.index[idle[columns].count(axis=1).between(1, len(columns) - 1)]:
        if not all(map(cells.is_nothing, idle.loc[row, columns].dropna())):
            raise ModelError(f"{table.place}: row {row} adds to 0. Fill in its empty cells.")
    for k, amounts in table.numbers(idle, table.columns(AMOUNTS)).items():
        for row in idle.index[cells.floats(amounts).fillna(0) != 0]:
            raise ModelError(
                f"{table.place}: row {row} has a {table.names[k]} but no probabilities. "
                "Fill them in, or delete the row."
            )
