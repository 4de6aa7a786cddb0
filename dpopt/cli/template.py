"""`dpopt template`."""

import shlex
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from dpopt.core.files import replacing
from dpopt.errors import ModelError
from dpopt.reports.workbook import write_workbook

EXAMPLE = pd.DataFrame(
    [
        ("good", "run", "good", 0.8, 0),
        ("good", "run", "worn", 0.2, 0),
        ("worn", "run", "worn", 0.6, 100),
        ("worn", "run", "broken", 0.4, 100),
        ("worn", "repair", "good", 1, 300),
        ("broken", "repair", "good", 1, 900),
    ],
    columns=["state", "action", "next_state", "probability", "cost"],
)
FOR_ROWS = [
    "Each row is one thing that can happen: in this state, with this action, that state follows.",
    "The probabilities of each state and action add to 1. You may type 25% or =1/4.",
    "The cost is paid when that row happens. To maximise, rename the column to reward.",
    "Any further column of numbers, such as downtime, is a metric to report or to limit.",
]
FOR_MATRICES = [
    "Each action has a sheet of its name: states down the side, next states along the top.",
    "Each row adds to 1, and an empty cell is 0. You may type 25% or =1/4.",
    "The costs sheet has a cost for each state and action. To maximise, rename it to rewards.",
    "Where a state does not have an action, leave its row and its cost empty.",
]


def _matrices() -> dict[str, pd.DataFrame]:
    states = EXAMPLE["state"].unique()
    sheets = {
        action: rows.pivot(index="state", columns="next_state", values="probability").reindex(
            index=states, columns=states
        )
        for action, rows in EXAMPLE.groupby("action", sort=False)
    }
    return sheets | {"costs": EXAMPLE.pivot_table("cost", "state", "action", sort=False)}


def template(
    file: Annotated[Path, Argument(help="The workbook to create.")] = Path("model.xlsx"),
    matrices: Annotated[
        bool, Option("--matrices", help="A matrix per action, not a row per transition.")
    ] = False,
) -> None:
    """Write a workbook to fill in, with a small example in it."""
    if file.suffix.lower() != ".xlsx":
        raise ModelError(f"The template is a workbook, so its name must end in .xlsx: {file}.")
    if file.exists():
        raise ModelError(f"{file} already exists. Choose another name, or delete it first.")
    command = f"dpopt solve {shlex.quote(str(file))} --average --out report.html"
    notes = [
        "Replace the example with your own model. This sheet is ignored.",
        *(FOR_MATRICES if matrices else FOR_ROWS),
        "A state where the process ends needs no rows: name it with --terminal.",
        f"Then run: {command}",
    ]
    sheets = _matrices() if matrices else {"transitions": EXAMPLE}
    with replacing(file) as scratch:
        write_workbook(sheets | {"notes": pd.DataFrame({"How to fill this in": notes})}, scratch)
    print(f"Wrote {file}. Fill it in, then run:\n  {command}")
