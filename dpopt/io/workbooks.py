"""Excel and OpenDocument workbooks as grids of cells."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

from dpopt.core.files import reading
from dpopt.errors import ModelError
from dpopt.io.cells import Unreadable
from dpopt.io.sources import File, unzipped

MAX_CELLS = 20_000_000  # that the sheets of a workbook span
TOO_WIDE = (
    f"makes the workbook span more than {MAX_CELLS:,} cells. "
    "Delete stray cells far from the table, or save it as CSV."
)
UNCALCULATED = (
    ", a formula that was never calculated; write its number in its place, or open the workbook "
    "in a spreadsheet, recalculate (Ctrl+Alt+F9; in LibreOffice, Ctrl+Shift+F9) and save"
)


def worksheets(file: File) -> Iterator[tuple[str, str, list[list[Any]]]]:
    """Each sheet's name, its place in messages, and its rows from A1 on."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    with reading(file.place, "a workbook"):
        data = file.read()
        parts = unzipped(data, file.place) if zipfile.is_zipfile(io.BytesIO(data)) else {}
        book, formulas = CalamineWorkbook.from_filelike(io.BytesIO(data)), _uncalculated(parts)
        spanned = 0
        merges = "content.xml" not in parts  # calamine does not list those of OpenDocument
        for name in (s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet):
            place = f"{file.place}, sheet {name!r}"
            try:
                page = book.get_sheet_by_name(name, load_merged_cells=merges)
            except CalamineError as error:
                if "limit exceeded" in str(error):
                    raise ModelError(f"{place} {TOO_WIDE}") from None
                raise
            marks = formulas.get(name, {})
            height, width = (1 + max(at) for at in zip(page.end or (0, 0), *marks, strict=True))
            if (spanned := spanned + height * width) > MAX_CELLS:
                raise ModelError(f"{place} {TOO_WIDE}")
            rows = _cells(page, height, width)
            for (row, column), formula in marks.items():
                rows[row][column] = Unreadable(formula, UNCALCULATED)
            for (top, left), (bottom, right) in page.merged_cell_ranges if merges else ():
                for below in rows[top + 1 : bottom + 1] if left == right < width else ():
                    below[left] = rows[top][left]  # a label that is merged down over its rows
            yield name, place, rows


def _cells(page: Any, height: int, width: int) -> list[list[Any]]:
    from python_calamine import CellError

    def plain(cell: Any) -> Any:
        if isinstance(cell, str):
            return cell.strip() or None
        return Unreadable(cell.value, ", a failed formula") if isinstance(cell, CellError) else cell

    rows = page.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    rows += [[]] * (height - len(rows))
    filled = (map(plain, row) if row.count(None) < len(row) else row for row in rows)
    return [[*cells, *[None] * (width - len(row))] for cells, row in zip(filled, rows, strict=True)]


def _uncalculated(parts: Mapping[str, bytes]) -> dict[str, dict[tuple[int, int], str]]:
    """The formulas of an .xlsx file that have no result, by sheet, row and column.

    A program that writes a formula cannot work it out. It stores nothing, or else stores 0 and
    marks the workbook as not calculated.
    """
    if "xl/workbook.xml" not in parts:
        return {}
    book = ElementTree.fromstring(parts["xl/workbook.xml"])
    links = ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"])
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    settings = {item for calc in book.iterfind("{*}calcPr") for item in calc.items()}
    stale = bool(
        settings & {("fullCalcOnLoad", "1"), ("fullCalcOnLoad", "true"), ("calcOnSave", "0")}
    )
    found = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        text = parts.get("xl/" + targets[link].removeprefix("/xl/"), b"")
        if re.search(rb"[<:]f[ >/]", text):
            found[sheet.get("name", "")] = dict(_without_result(text, stale))
    return found


def _without_result(sheet: bytes, stale: bool) -> Iterator[tuple[tuple[int, int], str]]:
    from xlsxwriter.utility import xl_cell_to_rowcol

    for _, cell in ElementTree.iterparse(io.BytesIO(sheet)):
        if cell.tag.endswith("}row"):
            cell.clear()
        elif cell.tag.endswith("}c") and (formula := cell.find("{*}f")) is not None:
            result = cell.findtext("{*}v") or ""
            if cell.get("t", "n") == "n" and (not result or (stale and result == "0")):
                yield xl_cell_to_rowcol(cell.get("r", "")), f"={formula.text or '...'}"
