"""Writing a linear program as an LP or a free-format MPS file, with every digit."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.files import Location, as_path, replacing
from dpopt.errors import ModelError

LONGEST_NAME = 120
NEGATED = "The objective is negated: the maximum is minus the minimum that a solver reports."
MPS_ROW = {"<=": "L", ">=": "G", "==": "E"}


class ProgramFile(NamedTuple):
    maximise: bool
    objective: Floats
    matrix: sp.csr_array
    relations: list[str]
    right: Floats
    signs: Floats  # of each variable: 1 if >= 0, -1 if <= 0, and 0 if free
    rows: list[str]
    columns: list[str]


def names(items: Iterable[tuple[Any, ...]]) -> list[str]:
    """Such as x(worn,repair): only characters that both formats allow, and no two alike."""
    written: dict[str, None] = {}
    for position, (kind, *parts) in enumerate(items):
        texts = (re.sub(r"[()' ]", "", str(p)) if isinstance(p, tuple) else str(p) for p in parts)
        inside = re.sub(r"[^A-Za-z0-9_.,]+", "_", re.sub(r"(?<![^,])-", "m", ",".join(texts)))
        name = f"{kind}({inside[:LONGEST_NAME]})" if parts else kind
        written[f"{name}.{position}" if name in written else name] = None
    return list(written)


def _terms(names: list[str], columns: Any, weights: Any) -> Iterator[str]:
    terms = list(zip(columns.tolist(), weights.tolist(), strict=True)) or [(0, 0.0)]
    return (f"   {'-' if w < 0 else '+'} {abs(w)!r} {names[column]}" for column, w in terms)


def _lp(sheet: ProgramFile) -> Iterator[str]:
    matrix, columns = sheet.matrix, sheet.columns
    yield from ("Maximize" if sheet.maximise else "Minimize", " objective:")
    yield from _terms(columns, np.arange(len(columns)), sheet.objective)
    yield "Subject To"
    for row, (name, right) in enumerate(zip(sheet.rows, sheet.right.tolist(), strict=True)):
        span = slice(*matrix.indptr[row : row + 2])
        yield f" {name}:"
        yield from _terms(columns, matrix.indices[span], matrix.data[span])
        yield f"   {sheet.relations[row].replace('==', '=')} {right!r}"
    yield "Bounds"
    for name, sign in zip(columns, sheet.signs, strict=True):
        if sign <= 0:
            yield f" -inf <= {name} <= 0" if sign else f" {name} free"
    yield "End"


def _mps(sheet: ProgramFile) -> Iterator[str]:
    """Always a minimisation: CBC ignores a section that says otherwise, and GLPK refuses it."""
    matrix, rows = sheet.matrix.tocsc(), sheet.rows
    objective = 0.0 - sheet.objective if sheet.maximise else sheet.objective
    yield from [f"* {NEGATED}"] * sheet.maximise
    yield from ("NAME dpopt FREE", "ROWS", " N objective")
    yield from (f" {MPS_ROW[r]} {name}" for name, r in zip(rows, sheet.relations, strict=True))
    yield "COLUMNS"
    for column, name in enumerate(sheet.columns):
        span = slice(*matrix.indptr[column : column + 2])
        yield f" {name} objective {float(objective[column])!r}"
        for row, entry in zip(matrix.indices[span], matrix.data[span].tolist(), strict=True):
            yield f" {name} {rows[row]} {entry!r}"
    yield "RHS"
    yield from (f" rhs {row} {b!r}" for row, b in zip(rows, sheet.right.tolist(), strict=True) if b)
    yield "BOUNDS"
    for name, sign in zip(sheet.columns, sheet.signs, strict=True):
        if sign <= 0:
            yield f" MI bound {name}\n UP bound {name} 0" if sign else f" FR bound {name}"
    yield "ENDATA"


def write(sheet: ProgramFile, path: Location) -> Path:
    """The file appears whole or not at all."""
    path = as_path(path)
    if (lines := {".lp": _lp, ".mps": _mps}.get(path.suffix.lower())) is None:
        raise ModelError(f"A linear program is written as .lp or .mps, not as {path.name!r}.")
    with replacing(path) as scratch, scratch.open("w", encoding="ascii") as file:
        file.writelines(f"{line}\n" for line in lines(sheet))
    return path
