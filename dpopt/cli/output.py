"""The options that several commands share, and the files that they write."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import dpopt as dp

Method = Annotated[str, Option(help="For example value_iteration or dual_lp.")]
Tolerance = Annotated[float | None, Option(help="Largest error allowed in any value.")]
Weights = Annotated[
    list[str] | None,
    Option(
        help="In place of a start: every state's weight in the objective, or one's; repeatable.",
        metavar="[STATE=]NUMBER",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Out = Annotated[
    list[Path] | None, Option(help="Write a .csv, .json, .xlsx, .html or .dpopt file; repeatable.")
]
Plot = Annotated[Path | None, Option(help="Draw the result in a .png, .svg or .pdf file.")]


def check_files(out: list[Path] | None, plot: Path | None, inputs: list[Path]) -> None:
    """Refuse a bad file name before the work is done."""
    for path in out or []:
        from dpopt.reports.writing import check_output  # slow to import

        check_output(path, inputs=inputs)
    if plot:
        from dpopt.reports.plots.choosing import check_picture  # likewise

        check_picture(plot, inputs)


def write_files(result: Any, out: list[Path] | None, plot: Path | None, inputs: list[Path]) -> None:
    for path in out or []:
        dp.write(result, path, inputs=inputs)
    if plot:
        dp.plots.save_plot(result, plot)
