"""From sheets, in any layout, to the one table that `MDP.from_table` takes."""

import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import AMOUNTS, KNOWN, as_chain
from dpopt.core.labels import label_text, matcher, suggestion
from dpopt.errors import ModelError
from dpopt.io import cells, moves
from dpopt.io.amounts import KEYS, PAID, PAIR, amounts_in, is_listed, joined
from dpopt.io.finding import ONE_EACH, Table, among, tables_on
from dpopt.io.headers import Headers
from dpopt.io.sheets import HEADER_WITHIN, NoModelError, Sheet

NAME_LENGTH = 31  # of a worksheet
Found = list[tuple[Table, pd.DataFrame]]


@dataclass
class Layout:
    """Interprets sheets, collecting in `faults` the errors after which reading can go on."""

    headers: Headers
    faults: Faults
    decimal: str | None = None
    terminal: Collection[str] = ()

    def transitions(
        self, sheets: list[Sheet], chosen: str | None, place: str
    ) -> tuple[pd.DataFrame, str]:
        """One row per transition with all its amounts, and where those rows are."""
        if chosen not in (None, *(titles := [sheet.name for sheet in sheets])):
            raise ModelError(f"{place} has no sheet {chosen!r}; it has {', '.join(titles)}.")
        match = among({*self.terminal, *(label for sheet in sheets for label in _leading(sheet))})
        tables = [t for s in sheets for t in tables_on(s, self.headers, self.decimal, match)]
        titled = [s for s in sheets if len(sheets) > 1 and self._title(s) in PAID]
        found = self._moves(tables, titled, chosen, place)
        used = [table for table, _ in found]
        titled = [sheet for sheet in titled if all(table.sheet is not sheet for table in used)]
        lists = [t for t in tables if is_listed(t) and t not in used and t.sheet not in titled]
        lists = [table for table in lists if not self._has_moves(table)]
        if not chosen:
            self._check_unused(
                [t for t in tables if t not in used and t.sheet not in titled], found
            )
        place = used[0].place if len(used) == 1 else place
        table = self._with_actions(found, titled + [t.sheet for t in lists], lists, place)
        paying = self._amounts(table, titled, lists)
        if chosen and "action" not in found[0][1]:  # the other sheets' actions are left out
            paying = [
                (t, r[r["action"].isin(table["action"])] if "action" in r else r) for t, r in paying
            ]
        if not paying and not table.columns.isin(AMOUNTS).any():
            raise self._lacking(used[0], ["cost"])
        if not any(map(moves.is_list, used)) and "action" not in found[0][1]:
            table = _in_order(table, [rows for _, rows in paying])
        return self._paid(table, paying), place

    def _check_unused(self, tables: list[Table], found: Found) -> None:
        """Where each sheet is an action, one that was not understood would be lost unseen."""
        by_sheet, rows = "action" not in found[0][1], found[0][1]
        states = among(map(label_text, states_in(rows.head(cells.SAMPLE))))
        for table in tables:
            heads = table.across(states, -1)
            if (
                by_sheet
                and len(table.body) > 1
                and 1 < len(heads) == len(table.heads)
                and table.numeric()
            ):
                raise ModelError(f"{table.place} has a matrix with no states down its side.")
            if (
                by_sheet
                and len(table.sheet.rest)
                and not heads
                and any(
                    len({*map(states, row)} - {None}) > 1
                    for row in table.sheet.rest.head(cells.SAMPLE).to_numpy()
                )
                and not any(map(states, (cell for row in table.sheet.top for cell in row)))
            ):
                raise ModelError(f"{table.place} has its header below row {HEADER_WITHIN}.")
            if not by_sheet and len(heads) > 1 and self._has_moves(table):
                warnings.warn(
                    f"{table.place} has a matrix, which is left out since {found[0][0].place} has "
                    "the transitions.",
                    stacklevel=2,
                )

    def _has_moves(self, table: Table) -> bool:
        sample = replace(table, body=table.body.head(cells.SAMPLE))
        return moves.is_list(table) or bool(self._moves_across([sample], [], None))

    def _title(self, sheet: Sheet) -> str:
        return self.headers.names([sheet.name])[0]

    def _moves(
        self, tables: list[Table], titled: list[Sheet], chosen: str | None, place: str
    ) -> Found:
        """The one table of transitions that has a column of actions, or else all that have none."""
        lists = [t for t in tables if moves.is_list(t) and chosen in (None, t.sheet.name)]
        if not (whole := [table for table in lists if table.has("action")]):
            found = self._moves_across([t for t in tables if not moves.is_list(t)], titled, chosen)
            whole = [table for table, rows in found if "action" in rows]
        if len(whole) > 1:
            if len(titles := dict.fromkeys(repr(table.sheet.name) for table in whole)) == 1:
                raise ModelError(f"{whole[0].place} has two tables of transitions. Keep one.")
            raise ModelError(
                f"{place}: sheets {', '.join(titles)} all list transitions. Choose (--sheet)."
            )
        if whole:
            (table,) = whole
            return [(table, moves.listed(table) if table in lists else dict(found)[table])]
        if found := [(table, moves.listed(table)) for table in lists] + found:
            return found
        if not tables:
            raise NoModelError(f"{place} is empty.")
        tables = [table for table in tables if table.sheet not in titled] or tables
        likeliest = max(tables, key=lambda t: (len(t.columns(KNOWN)), len(t.names)))
        needed = ["state", "next_state", "rate" if likeliest.has("rate") else "probability"]
        raise self._lacking(likeliest, [name for name in needed if not likeliest.has(name)])

    def _moves_across(self, tables: list[Table], titled: list[Sheet], chosen: str | None) -> Found:
        """The tables with next states across: those in which a state is both down and across."""
        sided = [sided for table in tables if (sided := _with_side(table))]
        states = among({*self.terminal, *(s for t, side in sided for s in t.labels(side))})
        found, named = [], set[str]()
        for table, side in sided:
            if table.sheet in titled:
                named.update(table.labels(side))
            elif (rows := moves.across(table, side, states)) is not None:
                named.update(
                    filter(None, map(moves.as_next_state(states), table.heads[side + 1 :]))
                )
                found.append((table.origin or table, rows))
            elif is_listed(table):
                named.update(table.labels(side))
        return [
            (table, rows)
            for table, rows in found
            if chosen in (None, table.sheet.name)
            if "action" in rows or not named.isdisjoint(map(label_text, rows["state"].unique()))
        ]

    def _with_actions(
        self, found: Found, paying: list[Sheet], lists: list[Table], place: str
    ) -> pd.DataFrame:
        """Where there is no column of actions, a sheet's name is its action, or there is none."""
        if "action" in found[0][1]:
            return found[0][1]
        words = [label_text(c) for s in paying for row in s.top for c in row if c is not None]
        words += [a for table in lists for k in table.columns(["action"]) for a in table.labels(k)]
        actions, parts = [_action_named(table, words) for table, _ in found], []
        states = {label_text(state) for _, rows in found for state in rows["state"].unique()}
        for (table, rows), action in zip(found, actions, strict=True):
            if any(actions) and action is None and not rows["next_state"].isin(states).any():
                continue  # some other table of shares: the amounts say which sheets are actions
            if len(found) == 1 and action is None:
                with Faults() as faults, faults.caught(place):
                    return as_chain(rows)
            if sum(other.sheet is table.sheet for other, _ in found) > 1:
                raise ModelError(f"{table.place} has two matrices. {ONE_EACH}")
            if len(found) > 1:
                rows = rows.set_axis([f"{row} of sheet {table.sheet.name!r}" for row in rows.index])
            parts.append(rows.assign(action=action or table.sheet.name))
        table = pd.concat(parts)  # a column of zeros on some sheets is a state that nothing reaches
        spare = (name for name in table.columns.difference(KNOWN) if table[name].hasnans)
        return table.drop(columns=[name for name in spare if table[name].dropna().eq(0).all()])

    def _amounts(self, table: pd.DataFrame, titled: list[Sheet], lists: list[Table]) -> Found:
        if not (titled or lists):
            return []
        states = {*map(label_text, states_in(table)), *self.terminal}
        actions = {*map(label_text, table["action"].dropna().unique().tolist())}
        known, paying = {"state": among(states), "action": among(actions)}, []
        either = among(states | actions)
        for sheet in titled:
            for k, own in enumerate(tables_on(sheet, self.headers, self.decimal, either)):
                if k and not is_listed(own):
                    continue
                if (rows := amounts_in(own, self._title(sheet), known)) is None:
                    raise ModelError(
                        f"{sheet.place} needs a row for each state, and either one column of "
                        "amounts or one for each action: "
                        f"{', '.join(map(repr, sorted(actions)[:10]))}."
                    )
                paying.append((own, rows))
        given = [{*table.columns}, *({*rows.columns} for _, rows in paying)]
        given += [{*own.names} for own in lists if own.has(*PAIR)]
        priced = [names for names in given if not names.isdisjoint(AMOUNTS)]
        for own in lists:
            keys, name = {*own.names} & {*KEYS}, (*(own.names[k] for k in own.columns(PAID)), "")[0]
            if own.has(*PAIR) or not name or all(map(keys.isdisjoint, priced)):
                paying.append((own, amounts_in(own, "", known)))
            else:  # such a list is often what the model's own formulas look up
                warnings.warn(
                    f"{own.place} has a list of {name}s, which is left out as one to look up. To "
                    f"use it, put it on a sheet named {name}s.",
                    stacklevel=2,
                )
        return paying

    def _paid(self, table: pd.DataFrame, paying: Found) -> pd.DataFrame:
        """An amount by state alone and one by action alone are added."""
        table, *paid = labelled([table, *(rows for _, rows in paying)])
        match = matcher(states_in(table))
        ends, keys = [label_text(match(end)) for end in self.terminal], dict[str, set[str]]()
        for (source, _), rows in zip(paying, paid, strict=True):
            with self.faults.caught(source.place), Faults() as faults:
                own = {*KEYS}.intersection(rows.columns)
                for name, values in joined(table, rows, ends, faults).items():
                    if name in table and not own.isdisjoint(keys.get(name, KEYS)):
                        raise ModelError(
                            f"The {name} is given here and on another sheet. Keep one."
                        )
                    table[name] = table[name] + values if name in table else values
                    keys[name] = own | keys.get(name, set())
        return table

    def _lacking(self, table: Table, missing: list[str]) -> ModelError:
        heads = [head for head in table.heads if head is not None]
        if len(missing) > 2 and not table.columns(KNOWN):
            if len(heads) < 2:
                return NoModelError(
                    f"{table.place} holds no table. For an example: dpopt template."
                )
            if any(map(cells.is_number, heads[:1] + heads[-1:])):
                return NoModelError(
                    f"{table.place} has no header. Add a first row that names the columns, such as "
                    "state,action,next_state,probability,cost. A matrix needs the states' names "
                    "along its top and down its side."
                )
        if table.has(*PAIR, "probability") and table.columns(["value", "gain"]):
            return ModelError(
                f"{table.place} is a policy, not a model. Use --policy, or dp.read_answer."
            )
        self.headers.check_used(table.place)
        names = [name for name in table.names if name]
        spare = [name for name in names if name not in KNOWN]
        lacks = " ".join(
            f"Column {name!r} is missing.".replace("'cost'", "'reward' or 'cost'")
            + suggestion(name, spare)
            for name in missing
        )
        otherwise = (
            " Amounts may also be on a sheet named costs or rewards."
            if missing == ["cost"]
            else " Next states that go across must be spelt as those down the side."
            * ("next_state" in missing)
            + f" {ONE_EACH}"
            * (is_listed(table) and bool(len(table.body)) and bool(table.body.index[0] > 4))
        )
        return (NoModelError if len(missing) > 2 else ModelError)(
            f"{table.place}: {lacks} The header has {', '.join(map(repr, names[:12]))}."
            f" If one of yours holds it, say which: --columns {missing[0]}=HEADER.{otherwise}"
        )


def _leading(sheet: Sheet) -> Iterator[str]:
    """Likely labels, by which to find a header: the sheet's name and each row's first cells."""
    yield sheet.name
    for row in sheet.top:
        first, *others = [cell for cell in row if cell is not None][:2] or [0.5]
        words = [cell for cell in others if not cells.is_number(cell)]
        yield from map(label_text, [first] * (not cells.is_fraction(first)) + words)


def _with_side(table: Table) -> tuple[Table, int] | None:
    """The table with its states down the side, and that column; None if it has no header."""
    columns = range(len(table.heads))
    if table.has("state") and not table.has("next_state"):
        order = sorted(columns, key=lambda k: table.names[k] != "state")
        return replace(table.take(order), origin=table), 0
    numeric = (k for k in columns[1:] if table.names[k] not in ("", *PAIR))
    if (
        first := next(
            (k for k in numeric if any(map(cells.is_number, table.labels(k)[: cells.SAMPLE]))), None
        )
    ) is None:
        return None
    if all(map(cells.is_number, table.heads[(side := table.side(first)) : first + 1])):
        return None
    if table.down(side) == "next_state":
        return table.transposed(side), 0
    return replace(table.renamed(side, "state"), origin=table), side


def _action_named(table: Table, words: list[str]) -> str | None:
    """The word that a sheet is named for. Its name is cut short, and has none of []:*?/\\ in it."""

    def cut(word: str) -> str:
        return re.sub(r"[\[\]:*?/\\-]", " ", word[:NAME_LENGTH]).strip()

    if (action := among(words)(name := table.sheet.name)) is not None:
        return action
    short = among({*map(cut, words)})(cut(name))
    if len(fits := [*dict.fromkeys(word for word in words if cut(word) == short)]) > 1:
        raise ModelError(
            f"{table.place} could be for {fits[0]!r} or {fits[1]!r}, since a sheet's name has at "
            f"most {NAME_LENGTH} characters. Shorten those actions' names."
        )
    return fits[0] if fits else None


def _in_order(table: pd.DataFrame, amounts: list[pd.DataFrame]) -> pd.DataFrame:
    """Matrices' rows by state and action as in the amounts, whatever the order of the sheets."""

    def rank(column: pd.Series) -> Any:
        listed = [rows[column.name] for rows in (*amounts, table) if column.name in rows]
        order = pd.Index(cells.mapped(pd.concat(listed).astype(object), label_text).unique())
        return order.get_indexer(cells.mapped(column, label_text))

    return table.sort_values(PAIR, key=rank)


def states_in(table: pd.DataFrame) -> Iterator[Any]:
    for name in ("state", "next_state"):
        yield from table[name].dropna().unique().tolist()


def labelled(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """The tables with their states, and their actions, read as labels of one kind."""
    for names in (("state", "next_state"), ("action",)):
        places = [(table, name) for table in tables for name in names if name in table]
        columns = cells.as_labels([table[name] for table, name in places])
        for (table, name), column in zip(places, columns, strict=True):
            table[name] = column.array
    return tables
