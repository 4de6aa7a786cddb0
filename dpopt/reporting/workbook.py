"""Tables as an Excel workbook in which text is never a formula."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dpopt.errors import ModelError
from dpopt.reporting.contents import with_cells

MAX_ROWS, MAX_COLUMNS = 1_048_575, 16_384  # Excel's, less the header


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    for title, table in tables.items():
        if len(table) > MAX_ROWS or table.shape[1] > MAX_COLUMNS:
            raise ModelError(
                f"Sheet {title!r} would have {len(table):,} rows and {table.shape[1]:,} columns, "
                "more than Excel allows. Write .csv or .json instead."
            )

    def cell(item: Any, **style: Any) -> Any:
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)
        if isinstance(item, str):
            item = ILLEGAL_CHARACTERS_RE.sub("\ufffd", item)
        if not (style or (isinstance(item, str) and item.startswith(("=", "#")))):
            return item
        styled = WriteOnlyCell(sheet, item)
        if isinstance(item, str):
            styled.data_type = "s"
        for name, value in style.items():
            setattr(styled, name, value)
        return styled

    book = Workbook(write_only=True)
    for title, table in tables.items():
        sheet, table = book.create_sheet(title), with_cells(table)
        sheet.freeze_panes = "A2"
        for at, (name, column) in enumerate(table.head(200).items(), 1):
            lengths = [11 if isinstance(c, float) else len(str(c)) for c in [name, *column]]
            sheet.column_dimensions[get_column_letter(at)].width = min(max(lengths) + 3, 100)
        style = {"alignment": Alignment("left")} if title == "summary" else {}
        sheet.append([cell(str(name), font=Font(bold=True)) for name in table.columns])
        for row in table.astype(object).where(table.notna(), None).to_numpy().tolist():
            sheet.append([cell(item, **style) for item in row])
    book.save(path)
