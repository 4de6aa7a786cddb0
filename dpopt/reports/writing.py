"""Choosing a report's format by its extension."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dpopt.analysis.checking.report import CrossCheck
from dpopt.core.files import SAVED, SOURCES, Location, check_path, replacing
from dpopt.errors import ModelError
from dpopt.reports import contents
from dpopt.reports.contents import Result
from dpopt.reports.json import crosscheck_json, solution_json, table_json
from dpopt.reports.page import page
from dpopt.reports.workbook import write_workbook
from dpopt.solvers.results.evaluation import Evaluation

if TYPE_CHECKING:
    from dpopt.teaching import Lesson

FORMATS = (".csv", ".json", ".xlsx", ".html", SAVED)
FORMULA = re.compile(r"\s*(?:[=+@]|-(?![\d.]+$))")


def _csv(result: Result, path: Path) -> None:
    def inert(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell

    table = contents.with_cells(contents.main_table(result), inert)
    table.rename(columns=inert).to_csv(path, index=False, encoding="utf-8-sig")


def _write(result: Result, path: Path, suffix: str) -> None:
    if suffix == ".csv":
        _csv(result, path)
    elif suffix == ".json":
        path.write_text(_json(result) + "\n", "utf-8")
    elif suffix == ".xlsx":
        write_workbook(contents.sheets(result), path)
    elif suffix == ".html":
        path.write_text(page(result).to_html(document=True), "utf-8", errors="replace")
    elif (solved := contents.solution_of(result)) is None:
        raise ModelError("No method finished, so there is no solution to save.")
    else:
        from dpopt.io.storage import save

        save(solved, path)


def _json(result: Result) -> str:
    if isinstance(result, pd.DataFrame):
        return table_json(result)
    return crosscheck_json(result) if isinstance(result, CrossCheck) else solution_json(result)


def check_output(path: Location, inputs: Iterable[Location] = ()) -> None:
    """Raise now what `write` would raise about the path, before any time goes into solving."""
    check_path(path, FORMATS, inputs)


def write(result: "Result | Lesson", path: Location, *, inputs: Iterable[Location] = ()) -> None:
    """Write a report, in the format that the extension names.

    The file appears whole or not at all, and never replaces one that the model was read from.

    Args:
        result: a solution, an evaluation, a cross-check, a table such as a study's, or a lesson.
        path: ends in .csv, .json, .xlsx, .html, or .dpopt for the format of `save`. For a lesson it
            ends in .txt, .html or .tex.
        inputs: further files that must not be replaced.

    Raises:
        ModelError: the path cannot be written, or the result does not fit in a workbook.

    Examples:
        >>> import dpopt as dp
        >>> import json, pathlib, tempfile
        >>> solution = dp.solve(dp.models.toymaker(), dp.Average())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dp.write(solution, path := pathlib.Path(folder, "toys.json"))
        ...     round(json.loads(path.read_text())["objective"], 6)
        2.0
    """
    if not isinstance(result, Evaluation | CrossCheck | pd.DataFrame):
        from dpopt.teaching import Lesson  # slow to import

        if isinstance(result, Lesson):
            return result.write(path, inputs=inputs)
        raise ModelError(
            f"There is no report for a {type(result).__name__}: give a solution, an evaluation, a "
            "cross-check, a table or a lesson. For a model, use dp.save, or write mdp.to_frame()."
        )
    if not isinstance(result, pd.DataFrame):
        inputs = [*inputs, *SOURCES.get(result.question.as_asked.mdp, ())]
    suffix = check_path(path, FORMATS, inputs)
    with replacing(path) as scratch:
        _write(result, scratch, suffix)
