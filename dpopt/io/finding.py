"""Finding a table on a sheet: its header, its columns and its rows.

Every layout, and every file of answers, is found by these rules, which docs/tables.md states.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.builders.tables import KNOWN, LABELS, NOTES
from dpopt.core.labels import label_text, matcher
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.headers import Headers
from dpopt.io.sheets import Sheet

SUM = r"\b((check|sub|row)?(sum|total)s?|check|summe|gesamt|somme|suma|totaal|totale|σ)\b|∑"
AXES = re.compile(  # a word for each kind of label, and perhaps the way that it runs
    r"(?:(next[\s_-]?state|\bto\b(?:[\s_-]state)?)|((?:\bfrom\b[\s_-]?)?state|\bfrom\b)"
    r"|(action|decision))s?\W*?(?:(↓|\(\s*(?:row|down)\w*)|(→|\(\s*(?:col|across)\w*)|(?=\w|$))"
)
ONE_EACH = "Give each table a sheet of its own."
Match = Callable[[Any], str | None]  # from a cell to the label that it means


@dataclass(eq=False)
class Table:
    """A header and the cells below it, by row number. The columns are numbered from 0."""

    sheet: Sheet
    place: str
    headers: Headers
    decimal: str | None
    heads: list[Any]
    names: list[str]  # dpopt's for each head; "" for an empty one
    over: list[Any]  # the row above the header
    body: pd.DataFrame
    overflowing: Collection[int]  # rows of a text file that have cells beyond the header
    origin: "Table | None" = None  # the table as found, if this one is rearranged

    def has(self, *names: str) -> bool:
        return all(name in self.names for name in names)

    def columns(self, names: Collection[str]) -> list[int]:
        return [k for k, name in enumerate(self.names) if name in names]

    def numeric(self, first: int = 0, but: Collection[int] = ()) -> list[int]:
        """The columns that have a head, and mostly hold numbers."""
        named = (k for k in range(first, len(self.names)) if self.names[k] and k not in but)
        return [k for k in named if cells.holds_numbers(self.body[k])]

    def labels(self, column: int) -> list[str]:
        return list(map(label_text, self.body[column].dropna().unique().tolist()))

    def across(self, match: Match, side: int = 0) -> dict[int, str]:
        """The columns beyond `side` that are headed by a label, and that label."""
        heads = ((k, match(head)) for k, head in enumerate(self.heads) if k > side)
        return {k: label for k, label in heads if label is not None}

    def side(self, before: int, match: Match = lambda cell: None) -> int:
        """The column of row labels: of those before this one, that with the most labels."""

        def telling(k: int) -> tuple[int, bool, int]:
            labels = self.labels(k)
            return len({*map(match, labels)} - {None}), self.names[k] != "action", len(labels)

        return max(range(before), key=telling)

    def down(self, side: int) -> str | None:
        """The kind of label that the words beside, in or over the corner say go down the side."""
        beside = [label for k in range(side) if len(own := self.labels(k)) == 1 for label in own]
        said = [kind for words in (*beside, *self.heads[: side + 1]) for kind in _axes(words)]
        over = [kind for words in self.over[side + 1 :] for kind in _axes(words)]
        if said == ["next_state"]:  # alone, it may be a label for the header
            return "next_state" if over[:1] == ["state"] else None
        opposite = {"state": "action", "action": "state"}
        return next(iter(said or map(opposite.get, over)), None)

    def take(self, columns: list[int]) -> "Table":
        if columns == list(range(len(self.heads))):
            return self
        heads, names, over = ([r[k] for k in columns] for r in (self.heads, self.names, self.over))
        body = self.body[columns].set_axis(range(len(columns)), axis=1).dropna(how="all")
        return replace(self, heads=heads, names=names, over=over, body=body)

    def renamed(self, column: int, name: str) -> "Table":
        return replace(self, names=[*self.names[:column], name, *self.names[column + 1 :]])

    def transposed(self, side: int) -> "Table":
        cells = self.body.iloc[:, side:].astype(object)
        rows = np.vstack([np.array(self.heads[side:], object), cells.where(cells.notna(), None)]).T
        heads, body = (
            [None, *rows[0, 1:]],
            pd.DataFrame(rows[1:], side + 2 + np.arange(len(rows) - 1)),
        )
        place, names = f"{self.place}, taking its columns as rows", self.headers.names(heads)
        changed = replace(
            self, place=place, heads=heads, names=names, body=body, origin=self, overflowing=()
        )
        return replace(changed, over=[None] * len(heads))

    def rows(
        self, keys: list[int], numbers: list[int], sure: pd.Series, match: Match
    ) -> pd.DataFrame:
        """The cells without totals and notes, and with the labels that were left to repeat.

        A row that is not `sure` to be data is judged by its `keys`, so that a faulty one stays.
        """
        body, doubtful = self.body, self.body[~sure].astype(object)
        if len(doubtful):
            labels = ([*filter(pd.notna, row)] for row in doubtful[keys].to_numpy())
            paid = ([*filter(pd.notna, row)] for row in doubtful[numbers].to_numpy())
            outside = [_is_outside(*row, match) for row in zip(labels, paid, strict=True)]
            self._check_left_out(doubtful[outside])
            body = body.drop(doubtful.index[outside])
        self.sheet.check_width(
            body.index.intersection(list(self.overflowing)), sum(map(bool, self.names))
        )
        for key in keys:
            cells.check_labels(body[key], self.place)
        if len(keys) > 1 and body[keys[0]].hasnans:
            body = _filled_down(body, keys)
        lone = doubtful.index[doubtful[[*keys, *numbers]].count(axis=1) < 2]  # such as a heading
        return body.drop(lone, errors="ignore") if len(lone) else body

    def _check_left_out(self, rows: pd.DataFrame) -> None:
        for row, *texts in rows.itertuples():
            names = {*self.headers.names(filter(pd.notna, texts))}.intersection(KNOWN)
            if len(names) > 1 and {*LABELS[:2]} & names and names != {*self.names} & {*KNOWN}:
                raise ModelError(f"{self.place}: row {row} heads another table. {ONE_EACH}")

    def numbers(self, body: pd.DataFrame, columns: Collection[int]) -> dict[int, pd.Series]:
        """By the decimal mark that was given, or else that these columns prove."""
        mark = self.decimal or cells.decimal_mark(body[k] for k in columns)
        return {k: cells.as_numbers(body[k], mark, self.sheet.separator) for k in columns}

    def grid(self, body: pd.DataFrame, columns: list[int]) -> np.ndarray:
        """The numbers of columns that are alike, read all at once."""
        stacked = pd.concat([body[k] for k in columns] or [pd.Series()], ignore_index=True)
        numbers = self.numbers(stacked.to_frame(0), [0])[0].to_numpy(na_value=np.nan)
        return numbers.reshape(len(columns), len(body)).T

    def check_distinct(self, down: pd.DataFrame, across: list[str]) -> None:
        for row, label in down[down.duplicated() & down.notna().all(axis=1)].head(1).iterrows():
            raise ModelError(
                f"{self.place}: {', '.join(repr(label_text(cell)) for cell in label)} heads more "
                f"than one row, such as row {row}. {ONE_EACH} If these "
                "are a state's actions, name their column (--columns action=HEADER)."
            )
        for label in pd.Index(across)[pd.Index(across).duplicated()]:
            raise ModelError(f"{self.place}: {label!r} heads more than one column.")


def _axes(words: Any) -> list[str]:
    """The kinds of label that a cell names, with that of the rows first; none for a caption."""
    found = list(AXES.finditer(text := words.casefold())) if isinstance(words, str) else []
    if not any(word[4] or word[5] for word in found):
        parted = len(found) == 2 and re.search(r"[\\/]", text[found[0].start() : found[1].start()])
        found = found if not found or parted or not re.search(r"\w{3}", AXES.sub("", text)) else []
    found.sort(key=lambda word: bool(word[5]) - bool(word[4]))
    kinds = ["next_state" if word[1] else "state" if word[2] else "action" for word in found]
    return kinds if len(kinds) > 1 or not any(word[5] for word in found) else []


def is_sum(label: Any) -> bool:
    """Whether a word of this label says that it is a total, or a check of one."""
    return isinstance(label, str) and bool(re.search(SUM, label.replace("_", " ").casefold()))


def among(labels: Iterable[str]) -> Match:
    match = matcher(known := dict.fromkeys(labels))

    @cache
    def of_text(text: str) -> str | None:
        return text if text in known or (text := match(text)) in known else None

    def of_cell(cell: Any) -> str | None:
        if (text := label_text(cell)).startswith(("0.", "0,")) and text not in known:
            return None  # a matrix has too many probabilities to try the spellings of each
        return None if pd.isna(cell) is True else of_text(text)

    return of_cell


def tables_on(
    sheet: Sheet, headers: Headers, decimal: str | None = None, match: Match = lambda cell: None
) -> list[Table]:
    """The tables under the sheet's header, the likeliest first. `match` knows the labels."""
    if (at := _header(sheet, headers, match)) is None:
        return []
    over = sheet.top[at - 1] if at else []
    below = {k for row in sheet.top[at:] for k, cell in enumerate(row) if cell is not None}
    upper = [cell if k in below else None for k, cell in enumerate(over)]
    heads = _stacked(upper, sheet.top[at], headers, match, any_word=False)
    if at + 1 < len(sheet.top) and _continues(heads, sheet.top[at + 1], headers):
        at, over = at + 1, heads
        heads = _stacked(heads, sheet.top[at], headers, match, any_word=True)
    body, wide = sheet.below(at), sheet.overflowing(at, len(heads))
    heads, over = ([*row, *[None] * (body.shape[1] - len(row))] for row in (heads, over))
    names = headers.names(heads)
    return _split(
        Table(sheet, sheet.place, headers, decimal, heads, names, over, body, wide), match
    )


def _header(sheet: Sheet, headers: Headers, match: Match) -> int | None:
    """The row with the most column names, or else the most labels; or else the fullest."""
    filled = [[k for k, cell in enumerate(row) if cell is not None] for row in sheet.top]
    rows = [at for at, columns in enumerate(filled) if columns]

    def score(at: int, below: int | None) -> tuple[int, int, int]:
        row, known = sheet.top[at], headers.score(sheet.top[at])
        side = len(row) if below is None else filled[below][0]  # a row's own label does not count
        labelled = len({*map(match, row[side + 1 :])} - {None})
        listing = known > 1 and not {"state", "action"}.isdisjoint(headers.names(row))
        return (
            known * listing,
            known + labelled,
            0 if labelled else sum(k > side for k in filled[at]),
        )

    scores = [score(at, below) for at, below in zip_longest(rows, rows[1:])]
    return rows[scores.index(max(scores))] if rows else None


def _continues(heads: list[Any], row: list[Any], headers: Headers) -> bool:
    """Whether the next row is more of the header: it names the side, or has no state or action."""
    filled = [cell for cell in row if cell is not None]
    if filled and {*headers.names(filled)} <= {*LABELS[:2]}:
        return True
    pairs = zip(headers.names(heads), heads, row, [*heads[1:], ""], strict=False)
    under = [
        cell in (None, head, *cells.DASHES)
        for name, head, cell, after in pairs
        if name == "state" or (name == "action" and (after is not None or cell is None))
    ]
    return bool(filled and under) and all(under) and not any(map(cells.is_fraction, filled))


def _stacked(
    upper: list[Any], lower: list[Any], headers: Headers, match: Match, any_word: bool
) -> list[Any]:
    """Two rows as one. The upper may have half of a name, a name over its unit, or a group's name.

    Unless `any_word`, it may also be a title, so only names that the lower lacks are taken from it.
    """
    pairs, taken, heads = list(zip_longest(upper, lower)), headers.names(lower), []
    for k, (high, low) in enumerate(pairs):
        (name,), after = headers.names([high]), pairs[k + 1] if k + 1 < len(pairs) else (None, None)
        if low in (None, *cells.DASHES):
            heads.append(
                high if any_word or match(high) or (name in KNOWN and name not in taken) else low
            )
        elif high and not cells.is_number(low) and headers.score([joined := f"{high} {low}"]):
            heads.append(joined)
        else:
            spans = after[0] is None and not re.search(NOTES, str(after[1] or "note"))
            unit = high and (any_word or (name in KNOWN and name not in taken))
            named = headers.score([low]) and (name in KNOWN or not match(high))
            heads.append(high if unit and not (spans or upper.count(high) > 1 or named) else low)
    return heads if any(heads[len(lower) :]) else heads[: len(lower)]


def _split(table: Table, match: Match) -> list[Table]:
    """An empty column ends a table, unless what lies beyond it is more of the same."""
    heads, names, body = table.heads, table.names, table.body

    def used(k: int) -> bool:
        return heads[k] is not None or bool(body[k].count())

    def telling(block: list[int]) -> tuple[int, int]:
        row = [heads[k] for k in block]
        return 2 * table.headers.score(row) + len({*map(match, row)} - {None}), len(block)

    def belongs(block: list[int]) -> bool:
        """If it has new names, runs alongside, and does not start with labels of its own."""
        own, first = {names[k] for k in block} - {""}, block[0]
        counts, filled = body[main].count(axis=1), body[block].notna().any(axis=1)
        alongside = filled[counts == counts.max()].mean() > 0.9 and counts[filled].all()
        plain = names[first] in KNOWN or re.search(NOTES, names[first])
        more = (len(block) == 1 and names[first] in KNOWN) or (
            alongside and (plain or cells.holds_numbers(body[first]))
        )
        return not own or (bool(more) and own.isdisjoint(names[k] for k in main))

    blocks = [list(block) for filled, block in groupby(range(len(heads)), used) if filled]
    main, *others = sorted(blocks, key=telling, reverse=True)
    apart = []
    for block in others:
        if belongs(block):
            main = sorted(main + block)
        else:
            apart.append(block)
    return [table.take(block) for block in (main, *apart)]


def _is_outside(labels: list[Any], numbers: list[Any], match: Match) -> bool:
    """Whether a doubtful row, with these cells filled, is a total or a note."""
    unknown = [label_text(label) for label in labels if match(label) is None]
    if not labels or match(labels[0]) is None:
        return len(labels) < 2 or is_sum(labels[0]) or not any(map(cells.is_number, numbers))
    last = [word for label in unknown for word in label.casefold().split()[-1:]]
    total = any(is_sum(word) and word != "check" for word in last)  # which may be an action
    return total or (not numbers and len(unknown) == len(labels) - 1 > 0)  # or it explains a label


def _filled_down(body: pd.DataFrame, keys: list[int]) -> pd.DataFrame:
    """Repeat labels as a pivot table means them, but only if none is ever typed twice running."""
    body, leading = body.copy(), pd.Series(True, body.index)
    for key in keys[:-1]:
        column = body[key].astype(object).where(body[key].notna(), None)
        last = np.maximum.accumulate(np.where(column.notna(), np.arange(len(column)), 0))
        filled = column.iloc[last].set_axis(body.index)
        if (leading & column.notna() & filled.eq(filled.shift())).any():
            break
        leading &= column.isna()
        body[key] = column.mask(leading, filled)
    return body
