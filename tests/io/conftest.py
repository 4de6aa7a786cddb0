import openpyxl
import pytest


@pytest.fixture
def text_file(tmp_path):
    def write(text, name="model.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(merged=(), **sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            page = book.create_sheet(title)
            for row in rows:
                page.append(row)
        for span in merged:
            book.worksheets[1].merge_cells(span)
        book.save(tmp_path / "model.xlsx")
        return tmp_path / "model.xlsx"

    return write
