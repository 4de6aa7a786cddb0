"""Tables as an Excel workbook in which text is never a formula or a link."""

import math
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from dpopt.errors import ModelError
from dpopt.reports.contents import with_cells

MAX_ROWS, MAX_COLUMNS = 1_048_575, 16_384  # Excel's, less the header


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook

    for title, table in tables.items():
        if len(table) > MAX_ROWS or table.shape[1] > MAX_COLUMNS:
            raise ModelError(
                f"Sheet {title!r} would have {len(table):,} rows and {table.shape[1]:,} columns, "
                "more than Excel allows. Write .csv or .json instead."
            )
    with Workbook(content := BytesIO(), {"constant_memory": True}) as book:
        bold, left = book.add_format({"bold": True}), book.add_format({"align": "left"})
        for title, table in tables.items():
            sheet, table = book.add_worksheet(title), with_cells(table)
            sheet.freeze_panes(1, 0)
            sheet.set_row(0, None, bold)
            for at, (name, column) in enumerate(table.head(200).items()):
                lengths = [11 if isinstance(c, float) else len(str(c)) for c in [name, *column]]
                sheet.set_column(
                    at, at, min(max(lengths) + 3, 100), left if title == "summary" else None
                )
                _write(sheet, 0, at, str(name))
            columns = (column.tolist() for _, column in table.items())
            for row, cells in enumerate(zip(*columns, strict=True), 1):
                for at, cell in enumerate(cells):
                    _write(sheet, row, at, cell)
    path.write_bytes(content.getvalue())


def _write(sheet: Any, row: int, column: int, cell: Any) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, int | float) and math.isfinite(cell):
        sheet.write_number(row, column, cell)
    elif isinstance(cell, str) and cell.startswith("<r>"):  # XlsxWriter would take it for markup
        sheet.write_rich_string(row, column, "<", "r", cell[2:])
    elif not pd.isna(cell):
        sheet.write_string(row, column, str(cell))
