"""CSV files, workbooks and Parquet files as grids of cells, with no meaning attached yet."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpopt.core.files import reading
from dpopt.errors import ModelError
from dpopt.io.cells import unindexed
from dpopt.io.headers import Headers
from dpopt.io.sources import File
from dpopt.io.workbooks import MAX_CELLS, worksheets

SEPARATORS = ",;\t|"
TEXT, PARQUET = (".csv", ".tsv", ".txt"), (".parquet",)
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (*TEXT, *WORKBOOKS, *PARQUET)
HEADER_WITHIN = 50  # rows
MAX_PARQUET_CELLS = 1_000_000_000
ARROW_TEXT = pd.ArrowDtype(pa.string())


class NoModelError(ModelError):
    """Nothing in these files looks like a table of transitions."""


@dataclass(eq=False)
class Sheet:
    """A grid. `top` holds its first rows, where a header may be, and `rest` the others."""

    name: str
    place: str  # how messages name it
    top: list[list[Any]]
    rest: pd.DataFrame
    separator: str | None = None
    first_row: int = 1

    def below(self, header: int) -> pd.DataFrame:
        """The rows under `top[header]` that are not empty, indexed by row number."""
        rows, cells = self.top[header + 1 :], self.rest
        if rows:
            above = _padded(rows, cells.shape[1]).astype(cells.dtypes)
            cells = pd.concat([above, cells]) if len(cells) else above
        first = self.first_row + header + 1
        cells = cells.set_axis(pd.RangeIndex(first, first + len(cells)))
        empty = cells.isna().all(axis=1)
        return cells[~empty] if empty.any() else cells

    def overflowing(self, header: int, width: int) -> list[int]:
        """The rows of a text file that have a cell beyond the header."""
        rows, first = self.top[header + 1 :], self.first_row
        wide = [first + header + 1 + at for at, row in enumerate(rows) if any(row[width:])]
        beyond = self.rest.iloc[:, width:].notna().any(axis=1).to_numpy().nonzero()[0]
        return wide + (first + len(self.top) + beyond).tolist() if self.separator else []

    def check_width(self, wide: pd.Index, width: int) -> None:
        """In such a row, a separator has split a cell in two."""
        if len(wide):
            listed = ", ".join(map(str, wide[:10])) + ", ..." * (len(wide) > 10)
            raise ModelError(
                f"{self.place}: there are more cells than the header's {width} in "
                f"row{'s' * (len(wide) > 1)} {listed}. "
                f"Put quotes around any number or label that contains {self.separator!r}."
            )


def sheets_of(file: File, headers: Headers, encoding: str | None = None) -> list[Sheet]:
    if file.format in WORKBOOKS:
        return [
            Sheet(
                name.strip(),
                place,
                rows[:HEADER_WITHIN],
                _padded(rows[HEADER_WITHIN:], len(rows[0])),
            )
            for name, place, rows in worksheets(file)
        ]
    return [_parquet(file) if file.format in PARQUET else _delimited(file, headers, encoding)]


def _trimmed(cell: Any) -> Any:
    return cell.strip() or None if isinstance(cell, str) else cell


def _padded(rows: list[list[Any]], width: int) -> pd.DataFrame:
    full = [row + [None] * (width - len(row)) for row in rows]
    return pd.DataFrame(full, columns=range(width), dtype=object)


def _parquet(file: File) -> Sheet:
    from pyarrow.parquet import read_metadata

    with reading(file.place, "Parquet"):
        size = read_metadata(pa.BufferReader(data := file.read()))
        if size.num_rows * size.num_columns > MAX_PARQUET_CELLS:
            raise ModelError(f"{file.place} has more than {MAX_PARQUET_CELLS:,} cells.")
        table = unindexed(pd.read_parquet(pa.BufferReader(data)))
    cells = table.set_axis(range(table.shape[1]), axis=1)
    return Sheet(file.name.stem, file.place, [list(table.columns)], cells, first_row=0)


def _delimited(file: File, headers: Headers, encoding: str | None) -> Sheet:
    data, path = file.text(encoding).encode(), file.place
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise NoModelError(
            f"{path} is not plain text: line {line} has a NUL character. If it is a workbook, "
            "name it .xlsx; if it is UTF-16 with no byte-order mark, give the encoding."
        )

    def records(separator: str, strict: bool = False) -> Any:
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def fit(separator: str) -> tuple[int, int]:
        """How many known headers a separator reveals; to break ties, how many rows it splits."""
        rows = [row for row in islice(records(separator), HEADER_WITHIN) if row]
        named = max(map(headers.score, rows), default=0)
        splits = sum(len(row) > 1 for row in rows) + (separator != ",")
        return named if named > 1 else 0, splits if splits > 1 else 0

    with reading(path, "CSV"):
        separator = max(SEPARATORS, key=fit)
        reader = records(separator)
        rows = [list(map(_trimmed, row)) for row in islice(reader, HEADER_WITHIN)]
        columns = _rectangle(data, separator, reader.line_num, max(map(len, rows), default=0))
        if columns is None:
            rows.extend(list(map(_trimmed, row)) for row in reader)
            if len(rows) * max(map(len, rows), default=0) > max(MAX_CELLS, 2 * len(data)):
                raise ModelError(f"{path} has a line far wider than the others. Delete it.")
            rest = _padded(rows[HEADER_WITHIN:], max(map(len, rows), default=0)).astype(ARROW_TEXT)
        else:
            rest = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))))
    if reader.line_num > len(rows):
        _check_quotes(records(separator, strict=True), path)
    return Sheet(file.name.stem, path, rows[:HEADER_WITHIN], rest, separator)


def _check_quotes(records: Iterable[list[str]], path: str) -> None:
    """A cell that spans lines may be a quote left open, which swallows the rows after it."""
    row = 1
    try:
        for _ in records:
            row += 1
    except csv.Error as error:
        raise ModelError(f"{path}, row {row}: {error}. Is a quote left open?") from None


def _rectangle(data: bytes, separator: str, skipped: int, width: int) -> list[Any] | None:
    """The columns after the first lines, read quickly; None unless each line is one full row."""
    lines = data.count(b"\n") + (not data.endswith(b"\n"))
    if not width or lines <= skipped or (b'"' in data and f'{separator} "'.encode() in data):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != lines - skipped:
        return None
    if data.isascii() and not any(space in data for space in {b" ", b"\t"} - {separator.encode()}):
        return table.columns
    trimmed = map(pc.utf8_trim_whitespace, table.columns)
    return [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
