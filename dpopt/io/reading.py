"""Reading a model from a file, whatever its format."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dpopt.builders import labels
from dpopt.builders.faults import Faults
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.drn import read_drn
from dpopt.io.files import Location, as_path
from dpopt.io.headers import Headers
from dpopt.io.layouts import Layout, labelled
from dpopt.io.prism import read_explicit
from dpopt.io.sheets import TABLES, sheets_of

CHECKERS = {".tra": read_explicit, ".drn": read_drn}


def read(
    path: Location | Iterable[Location],
    *,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
    normalize: bool = False,
    reward: str | None = None,
    cost: str | None = None,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> MDP:
    """Read a model from a file, by its extension.

    Args:
        path: a table (.csv, .tsv, .txt, .xlsx, .parquet); a folder or list of tables, which then
            stand for the sheets of a workbook; a PRISM or Storm model (.tra, .drn); or a file
            from `save` (.dpopt).
        terminal: states where the process ends; in PRISM and Storm files, also their labels.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.
        reward: the column or reward structure to maximise, if it has another name.
        cost: or else the one to minimise.
        columns: the file's header for each name, as in `{"state": "Condition"}`.
        sheet: the sheet of transitions, if there are several.
        decimal: "." or ",", if no number in the table shows which.
        encoding: of a text file that is not UTF-8, UTF-16 or Windows-1252.

    Raises:
        ModelError: listing the file's faults, each with its sheet, row and cause.
    """
    if reward and cost:
        raise ModelError("Name either a reward, to maximise, or a cost, to minimise, but not both.")
    if decimal not in (None, *cells.MARKS):
        raise ModelError(f"The decimal mark is '.' or ',', not {decimal!r}.")
    paths, ends = _files(path), labels.one_or_many(terminal)
    if (parse := CHECKERS.get(paths[0].suffix.lower())) and len(paths) == 1:
        if columns or sheet or decimal or encoding:
            raise ModelError("columns, sheet, decimal and encoding are only for tables.")
        listed = parse(paths[0])
        with Faults() as faults, faults.caught(str(paths[0])):
            return listed.model(ends, start, normalize, reward, cost)
    headers = Headers(columns, {"reward": reward} if reward else {"cost": cost} if cost else {})
    place = str(path) if isinstance(path, str | Path) else ", ".join(map(str, paths))
    sheets = [one for file in paths for one in sheets_of(file, headers, encoding)]
    with Faults() as faults:
        layout = Layout(headers, faults, decimal, set(map(cells.label_text, ends)))
        table, place = layout.transitions(layout.narrowed(sheets, sheet, place), place)
        del sheets
        headers.check_used(place)
        spelt = cells.speller(table["state"], table["next_state"])
        if isinstance(start, Mapping):
            start = {spelt(state): chance for state, chance in start.items()}
        elif isinstance(start, str | int):
            start = spelt(start)
        with faults.caught(place):
            ends = list(map(spelt, ends))
            mdp = MDP.from_table(table, terminal=ends, start=start, normalize=normalize)
    return mdp


def _files(given: Location | Iterable[Location]) -> list[Path]:
    paths = list(map(as_path, labels.one_or_many(given)))
    if len(paths) == 1 and paths[0].is_dir():
        inside = sorted(paths[0].glob("[!.~]*"))
        paths = [path for path in inside if path.suffix.lower() in TABLES]
    if not paths:
        raise ModelError(f"There is no table in {given}: expected {', '.join(TABLES)}.")
    for path in paths:
        if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
            raise ModelError(f"Cannot read {path}: save it as .xlsx or .csv first.")
    return paths


def read_table(path: Location) -> pd.DataFrame:
    """Any table with a header: labels and numbers read, and indexed by row number."""
    layout = Layout(Headers(), Faults())
    sheets = sheets_of(as_path(path), layout.headers)
    return labelled([layout.table(layout.likeliest(sheets))])[0]


def read_states(path: Location) -> pd.DataFrame:
    """A row for each state of a PRISM or Storm model: its variables, and which labels it has."""
    file = as_path(path)
    if file.suffix.lower() not in CHECKERS:
        raise ModelError(f"Expected a .tra or .drn file, not {file}.")
    return CHECKERS[file.suffix.lower()](file).describe()
