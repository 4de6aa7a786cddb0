"""From sheets, in either layout, to the one table that `MDP.from_table` takes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import AMOUNTS, KNOWN, LABELS, numbers_in, squeezed
from dpopt.core.labels import label_text, matcher, show, suggestion
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.cells import holds_numbers
from dpopt.io.headers import Headers
from dpopt.io.sheets import Sheet

PAIR = ["state", "action"]
PAID = (*AMOUNTS, "duration", "reward_metric", "cost_metric")
METRIC_SHEETS = ("amounts", "metrics")


@dataclass
class Layout:
    """Interprets sheets, collecting in `faults` the errors after which reading can go on."""

    headers: Headers
    faults: Faults
    decimal: str | None = None
    terminal: Collection[str] = ()

    def header(self, sheet: Sheet) -> tuple[int, list[str]]:
        """The row that looks most like a header, and its column names."""
        scores = [(self.headers.score(row), sum(c is not None for c in row)) for row in sheet.top]
        if not max(scores, default=(0, 0))[1]:
            return 0, []
        at = scores.index(max(scores))
        return at, self.headers.names(sheet.top[at])

    def table(self, sheet: Sheet) -> pd.DataFrame:
        """The named columns under the header, with numbers read and labels still as cells."""
        at, names = self.header(sheet)
        if not names:
            raise ModelError(f"{sheet.place} is empty.")
        named = {position: name for position, name in enumerate(names) if name}
        table = sheet.below(at)[list(named)].rename(columns=named)
        for name in set(table.columns[table.columns.duplicated()]):
            if name in KNOWN or any(holds_numbers(c) for _, c in table[name].items()):
                raise ModelError(f"{sheet.place}: column {name!r} appears twice.")
            table = table.drop(columns=name)
        if len(named) < len(names) and (empty := table.isna().all(axis=1)).any():
            table = table[~empty]
        numeric = [
            name
            for name in table.columns.difference(LABELS, sort=False)
            if name in KNOWN or holds_numbers(table[name])
        ]
        return table.assign(**self.numbers(sheet, table[numeric]))

    def numbers(self, sheet: Sheet, table: pd.DataFrame) -> dict[Any, pd.Series]:
        mark = self.decimal or cells.decimal_mark(column for _, column in table.items())
        return {name: cells.as_numbers(c, mark, sheet.separator) for name, c in table.items()}

    def likeliest(self, sheets: list[Sheet]) -> Sheet:
        """The sheet whose header has the most known column names."""
        return max(sheets, key=lambda s: (self.headers.score(h := self.header(s)[1]), len(h)))

    def narrowed(self, sheets: list[Sheet], name: str | None, place: str) -> list[Sheet]:
        """Without the sheets of transitions other than the one named."""
        if name is None:
            return sheets
        titles = [sheet.name for sheet in sheets]
        if name not in titles:
            raise ModelError(f"{place} has no sheet {name!r}; it has {', '.join(titles)}.")
        return [s for s in sheets if s.name == name or not self._lists_transitions(s)]

    def _lists_transitions(self, sheet: Sheet) -> bool:
        names = set(self.header(sheet)[1])
        return names >= {*LABELS} and not names.isdisjoint(["probability", "rate"])

    def transitions(self, sheets: list[Sheet], place: str) -> tuple[pd.DataFrame, str]:
        """One row per transition with all its amounts, and where those rows are."""
        listed, paying, others = [], [], []
        for sheet in sheets:
            names = set(self.header(sheet)[1])
            (title,) = self.headers.names([sheet.name])
            if self._lists_transitions(sheet):
                listed.append(sheet)
            elif title in PAID or (
                names >= {*PAIR} and (names & {*PAID} or squeezed(title) in METRIC_SHEETS)
            ):
                paying.append(sheet)
            elif names:
                others.append(sheet)
        if len(listed) > 1:
            titles = ", ".join(repr(sheet.name) for sheet in listed)
            raise ModelError(f"{place}: sheets {titles} all list transitions. Choose (--sheet).")
        by_transition = any("next_state" in self.header(sheet)[1] for sheet in paying)
        if listed or by_transition or not (paying and others):
            likeliest = self.likeliest(listed or sheets)
            table, place = self.table(likeliest), likeliest.place
            self._check_headers(likeliest, table, paying if listed else [])
            actions = set(map(label_text, table["action"].dropna().unique() if paying else ()))
            amounts = {sheet.place: self._amounts(sheet, actions) for sheet in paying}
        else:
            actions = {label_text(sheet.name) for sheet in others}
            amounts = {sheet.place: self._amounts(sheet, actions) for sheet in paying}
            table = self._matrices(others, pd.concat(amounts.values()), place)
        table, *paid = labelled([table, *amounts.values()])
        for where, rows in zip(amounts, paid, strict=True):
            with self.faults.caught(where), Faults() as own:
                table = self._joined(table, rows, own)
        return table, place

    def _check_headers(self, sheet: Sheet, table: pd.DataFrame, paying: list[Sheet]) -> None:
        needed = [*LABELS, "rate" if "rate" in table else "probability"]
        missing = [name for name in needed if name not in table]
        if not paying and not table.columns.isin(AMOUNTS).any():
            missing.append("cost")
        if missing:
            self.headers.check_used(sheet.place)
            spare = table.columns.difference(KNOWN, sort=False)
            lacks = " ".join(
                f"Column {name!r} is missing.".replace("'cost'", "'reward' or 'cost'")
                + suggestion(name, spare)
                for name in missing
            )
            raise ModelError(
                f"{sheet.place}: {lacks} The header has {', '.join(map(repr, table.columns[:12]))}."
                f" If one of yours holds it, say which: --columns {missing[0]}=HEADER."
                + " Matrices need a sheet named costs or rewards."
                * (len(missing) > 3)
            )

    def _amounts(self, sheet: Sheet, actions: set[str]) -> pd.DataFrame:
        """A row per state and action, from a list or from a grid with the actions across."""
        if {*PAIR} <= set(self.header(sheet)[1]):
            return self.table(sheet)
        grid = self._grid(sheet, (), actions)
        if grid is None:
            raise ModelError(
                f"{sheet.place} needs the columns state and action, or else a row for each state "
                f"and a column for each action: {', '.join(map(repr, sorted(actions)[:10]))}."
            )
        return grid.set_axis([*PAIR, *self.headers.names([sheet.name])], axis=1)

    def _grid(
        self, sheet: Sheet, down: Collection[str], across: Collection[str]
    ) -> pd.DataFrame | None:
        """Row label, column label and number of each filled cell; None if no row is `across`."""
        match = cache(matcher(across))  # the top rows of a matrix repeat a few numbers
        tops = [["" if c is None else match(label_text(c)) for c in row] for row in sheet.top]
        hits = [{text: at for at, text in enumerate(row) if at and text in across} for row in tops]
        if not any(hits):
            return None
        at = max(range(len(hits)), key=lambda row: len(hits[row]))
        body = sheet.below(at)
        sides = [body[side].dropna().map(label_text) for side in range(min(hits[at].values()))]
        side = max(sides, key=lambda texts: (len({*texts}.intersection(down)), len(texts) > 0))
        heads = {
            column: text
            for column, text in enumerate(tops[at])
            if column > side.name
            and (text in across or (text and not is_sum(text) and holds_numbers(body[column])))
        }
        sums = side.index[side.map(is_sum).astype(bool) & ~side.isin(down)] if down else []
        body = body[list(heads)].drop(sums).dropna(how="all")
        side = side.reindex(body.index)
        for kind, texts in (("row", side.dropna()), ("column", pd.Series(heads))):
            twice = texts[texts.duplicated()]
            repeats = (f"{sheet.place}: {text!r} heads more than one {kind}." for text in twice)
            self.faults.add(repeats, len(twice))
        numbers = pd.DataFrame(self.numbers(sheet, body)).to_numpy()
        row, column = np.nonzero(body.notna().to_numpy())
        labels = side.to_numpy(object)[row], np.array(list(heads.values()), object)[column]
        return pd.DataFrame(dict(enumerate([*labels, numbers[row, column]])), body.index[row])

    def _matrices(self, sheets: list[Sheet], amounts: pd.DataFrame, place: str) -> pd.DataFrame:
        """A row per transition, from a matrix for each action."""
        acting, actions = ([*dict.fromkeys(map(label_text, amounts[n].dropna()))] for n in PAIR)
        states, match, tables = {*acting, *self.terminal}, matcher(actions), []
        for sheet in sheets:
            action = match(label_text(sheet.name))
            grid = self._grid(sheet, states, states)
            if grid is None or not grid[0].isin(states).any():
                if action in actions:
                    raise ModelError(
                        f"{sheet.place} needs the states down its first column and the next "
                        "states along its first row, spelt as in the sheet of amounts."
                    )
            elif action in actions or grid[2].map(lambda cell: isinstance(cell, float)).any():
                table = grid[grid[2] != 0].set_axis(["state", "next_state", "probability"], axis=1)
                rows = [f"{row} of sheet {sheet.name!r}" for row in table.index]
                tables.append(table.assign(action=action).set_axis(rows))
        if not tables:
            raise ModelError(
                f"{place} has neither a sheet with the columns state, action and next_state, nor "
                f"a matrix on a sheet named after each action: {', '.join(actions[:10])}."
            )
        table, ranks = pd.concat(tables), {"state": acting, "action": actions}
        return table.sort_values(  # as in the sheet of amounts, whatever the order of the sheets
            PAIR, key=lambda column: pd.Index(ranks[column.name]).get_indexer(column)
        )

    def _joined(self, table: pd.DataFrame, amounts: pd.DataFrame, faults: Faults) -> pd.DataFrame:
        """The transitions, each with the amounts that another sheet gives its state and action."""
        if "period" in amounts and "period" not in table:
            raise ModelError("The amounts have a period column, so the transitions need one too.")
        keys = [name for name in (*LABELS, "period") if name in amounts]
        given, needed = (pd.MultiIndex.from_frame(rows[keys]) for rows in (amounts, table))
        twice, spare = given.duplicated(), ~given.isin(needed)
        at = np.append(np.flatnonzero(~twice), -1)[given[~twice].get_indexer(needed)]
        blank = amounts[keys].isna().any(axis=1).to_numpy()
        lacking = (at < 0) & ~needed.duplicated() & table[PAIR].notna().all(axis=1)
        ends = [label_text(end) for end in map(matcher(states_in(table)), self.terminal)]
        for rows, fault in (
            (amounts[blank], f"Row {{row}} needs each of {', '.join(keys)}."),
            (amounts[twice & ~blank], "Row {row} lists {pair} again."),
            (amounts[spare & ~blank], "Row {row} is for {pair}, which has no transitions."),
            (table[lacking], "There is no amount for {pair}, which has transitions in row {row}."),
        ):
            rows = rows[~rows["state"].astype(object).map(label_text).isin(ends)]
            pairs = (f"action {show(a)} in state {show(s)}" for s, a in rows[PAIR].to_numpy())
            texts = (fault.format(row=r, pair=p) for r, p in zip(rows.index, pairs, strict=True))
            faults.add(texts, len(rows))
        for name in amounts.columns.difference([*keys, *LABELS], sort=False):
            if name in KNOWN or holds_numbers(amounts[name]):
                if name in table:
                    raise ModelError(f"The {name} is given here and on another sheet. Keep one.")
                values, _ = numbers_in(amounts, name, faults)
                table[name] = np.append(values, 1.0)[at]
        return table


def states_in(table: pd.DataFrame) -> Iterator[Any]:
    for name in ("state", "next_state"):
        yield from table[name].dropna().unique().tolist()


def is_sum(label: str) -> bool:
    return squeezed(label) in ("total", "sum", "rowsum", "check")


def labelled(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """The tables with their states, and their actions, read as labels of one kind."""
    for names in (("state", "next_state"), ("action",)):
        places = [(table, name) for table in tables for name in names if name in table]
        columns = cells.as_labels([table[name] for table, name in places])
        for (table, name), column in zip(places, columns, strict=True):
            table[name] = column.array
    return tables
