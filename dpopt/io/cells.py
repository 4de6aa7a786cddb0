"""Cells as labels and as numbers, however people spell them."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

from dpopt.core.labels import FORMULA_GUARD, label_text
from dpopt.errors import ModelError

INTEGER = re.compile(r"(?:0|-?[1-9][0-9]{0,17})")  # grouped, since pandas 2.2 only appends $
CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")
MARKS = {".": "point", ",": "comma"}
SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}\s'\u2019]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
DASHES = ("-", "–", "—", "−")  # each is read as -0.0: a zero that no number gives
SAMPLE = 1000  # cells of a column that tell what it holds


def unindexed(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns, unless it only numbers the rows."""
    numbering = not any(table.index.names) and table.index.dtype.kind in "iu"
    return table.reset_index(drop=numbering, allow_duplicates=True)


def as_labels(columns: Sequence[pd.Series]) -> list[pd.Series]:
    """Columns that share their labels: integers if all are plain integers, else text."""
    if all(map(is_numeric_dtype, columns)):
        return list(columns)
    try:
        coded = [pd.factorize(_booleans_spelt(column)) for column in columns]
    except TypeError:
        raise ModelError("States and actions must be text or numbers, not lists.") from None
    spelt = [_spelt(c).str.replace(FORMULA_GUARD.pattern, r"\1", regex=True) for _, c in coded]
    merged, texts = pd.factorize(pd.concat(spelt))
    names = texts.astype("int64") if texts.str.fullmatch(INTEGER.pattern).all() else texts
    places = np.split(merged.astype(np.int32), np.cumsum([len(part) for part in spelt])[:-1])
    kind = pd.CategoricalDtype(names.tolist())
    return [
        pd.Series(pd.Categorical.from_codes(np.append(at, -1)[codes], dtype=kind), column.index)
        for column, (codes, _), at in zip(columns, coded, places, strict=True)
    ]


def check_labels(column: pd.Series, place: str) -> None:
    for row, cell in column.items() if column.dtype == object else ():
        if isinstance(cell, Unreadable):
            raise ModelError(f"{place}: Row {row} has {cell!r}.")


def mapped(column: pd.Series, function: Callable[[Any], Any]) -> pd.Series:
    """The function of each cell that is filled, called once for equal ones."""
    codes, distinct = pd.factorize(_booleans_spelt(column))
    results = pd.Series([*map(function, distinct.tolist()), None], dtype=object).to_numpy()
    return pd.Series(results[codes], column.index, object, column.name)


def _booleans_spelt(column: pd.Series) -> pd.Series:
    """Booleans as text, since pandas would take TRUE for the label 1."""
    if column.dtype != object:
        return column
    cells = [label_text(cell) if isinstance(cell, bool) else cell for cell in column]
    return pd.Series(cells, column.index, object)


def _spelt(distinct: pd.Index) -> pd.Series:
    if distinct.inferred_type == "string":
        texts = pd.Series(distinct, dtype="string[pyarrow]")
        if pc.all(pc.string_is_ascii(pa.array(texts.array))).as_py():
            return texts.str.strip()
    return pd.Series(list(map(label_text, distinct.tolist())), dtype="string[pyarrow]")


@dataclass(frozen=True)
class Unreadable:
    """A cell that should be a number. Messages quote it with the reason."""

    cell: Any
    reason: str = ""

    def __repr__(self) -> str:
        return repr(label_text(self.cell)[:60]) + self.reason


@lru_cache(SAMPLE)
def _reading(text: str, mark: str) -> float | None:
    """The number that a text spells if `mark` is the decimal mark."""
    if CURRENCY.search(text) and CURRENCY.sub("", text) == "-":  # an accountant's zero
        return 0.0
    text, scale = CURRENCY.sub("", text.strip().replace("−", "-"), 1), 1
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    if text.endswith("%"):
        text, scale = text[:-1], 100
    parts = [part.strip() for part in text.split("/")]
    if len(parts) > 2 or not all(SPELLINGS[mark].fullmatch(part) for part in parts):
        return None
    if len(parts) == 2 and any(re.search(r"\s", part) for part in parts):
        return None  # 1 100/200 may be a mixed number
    with suppress(ValueError, ZeroDivisionError):
        digits = (re.sub(rf"[^\d{mark}eE+-]", "", part).replace(mark, ".") for part in parts)
        top, bottom, *_ = *map(float, digits), 1
        return top / (bottom * scale)
    return None


def _sample(column: pd.Series) -> list[Any]:
    cells = column.iloc[:: len(column) // SAMPLE + 1].dropna().tolist()
    return cells or column.dropna().head(SAMPLE).tolist()


def is_number(cell: Any) -> bool:
    """Whether it spells a number, or is a formula that would give one."""
    if isinstance(cell, str):
        return any(_reading(cell, mark) is not None for mark in MARKS)
    if isinstance(cell, Unreadable):
        return str(cell.cell).startswith("=")
    return (isinstance(cell, Real) or hasattr(cell, "as_integer_ratio")) and cell == cell


def is_fraction(cell: Any) -> bool:
    """Whether it is a number that is not whole, as few labels are."""
    return is_number(cell) and not re.fullmatch(r"[+-]?\d+", label_text(cell))


def is_nothing(cell: Any) -> bool:
    text = cell.cell if isinstance(cell, Unreadable) else cell
    return isinstance(text, str) and text.casefold() in (*DASHES, "n/a", "na", "n.a.", "x")


def holds_numbers(column: pd.Series) -> bool:
    """Whether most of the filled cells are numbers. Dashes and n/a count for neither side."""
    numeric = [is_number(cell) for cell in _sample(column) if not is_nothing(cell)]
    return 2 * sum(numeric) > len(numeric)


def floats(numbers: Any) -> Any:
    """A column or an array of `as_numbers`, with NaN for what is unreadable."""
    if numbers.dtype != object:
        return numbers.astype("float64")
    readable = np.vectorize(lambda cell: isinstance(cell, Real), [bool])(numbers)
    values = np.where(readable, numbers, np.nan).astype(float)
    return pd.Series(values, numbers.index) if isinstance(numbers, pd.Series) else values


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that most cells imply: 0,5 implies a comma, but 1,000 could be either."""
    proofs: Counter[str] = Counter()
    for column in columns:
        for text in (cell for cell in _sample(column) if isinstance(cell, str)):
            possible = [mark for mark in MARKS if _reading(text, mark) is not None]
            proofs.update(possible if len(possible) == 1 else [])
    return max(MARKS, key=proofs.__getitem__) if proofs else None


def as_numbers(column: pd.Series, mark: str | None, separator: str | None) -> pd.Series:
    """Floats, with NaN for an empty cell and an `Unreadable` for any other fault."""
    if is_numeric_dtype(column):
        return column + 0.0 if column.dtype == float else column
    if column.dtype == object and {*map(type, column)} <= {float, type(None)}:
        return column.astype(float) + 0.0
    if isinstance(column.dtype, pd.ArrowDtype):
        with suppress(pa.ArrowInvalid):
            plain = _plain_numbers(pa.array(column.array), mark or (separator == "," and "."))
            return pd.Series(plain.to_numpy(zero_copy_only=False), column.index, copy=False)
    codes, distinct = pd.factorize(column.astype(object))
    cells = distinct.tolist()
    signs = {sign.strip() for c in cells if isinstance(c, str) for sign in CURRENCY.findall(c)}

    def number(cell: Any) -> float | Unreadable:
        if len(signs) > 1 and CURRENCY.search(str(cell)):
            return Unreadable(cell, ", in a column that mixes currencies")
        read = as_number(cell, mark, separator)
        return -0.0 if cell in DASHES else read + 0.0 if isinstance(read, float) else read

    return pd.Series(pd.Series([*map(number, cells), np.nan]).to_numpy()[codes], column.index)


def _plain_numbers(texts: Any, mark: Any) -> Any:
    """Convert a whole column at once. Raises ArrowInvalid unless every cell is a bare number."""
    if mark != ".":  # a point is not a decimal mark here, so make it fail
        texts = pc.replace_substring(texts, ".", "?")
    texts = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    with suppress(pa.ArrowInvalid):
        return pc.add(pc.cast(texts, pa.float64()), 0.0)
    dashes = pc.is_in(texts, pa.array(DASHES))
    return pc.if_else(
        dashes, -0.0, pc.add(pc.cast(pc.if_else(dashes, "0", texts), pa.float64()), 0.0)
    )


def as_number(cell: Any, mark: str | None, separator: str | None) -> float | Unreadable:
    if isinstance(cell, Unreadable):
        return cell
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable(cell, ", a date or time; a spreadsheet needs a fraction typed as =1/4")
    if not isinstance(cell, str):
        return float(cell) if hasattr(cell, "__float__") else Unreadable(cell)
    point, comma = (_reading(cell, either) for either in MARKS)
    if mark is None and separator == "," and "," not in cell:
        mark = "."
    if mark is None and point is not None and comma is not None and point != comma:
        return Unreadable(
            cell, f", which may mean {point:g} or {comma:g}; give the decimal mark (--decimal)"
        )
    mark = mark or ("," if point is None else ".")
    number, other = (point, comma) if mark == "." else (comma, point)
    if number is not None:
        return number
    mixed = f", but the table's decimal mark is a {MARKS[mark]}"
    return Unreadable(cell, "" if other is None else mixed)
