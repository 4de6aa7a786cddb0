"""`dpopt formulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking
from dpopt.core.files import check_target
from dpopt.solvers.lp.export import NEGATED


@asking
def formulate(
    asked: Asked,
    out: Annotated[Path, Option(help="The .lp or .mps file to write.", show_default=False)],
    primal: Annotated[bool, Option("--primal", help="Over values, not occupancies.")] = False,
    weights: output.Weights = None,
) -> None:
    """Export the linear program, for any other solver."""
    check_target(out, asked.inputs)
    goals = asked.goals() | asked.start_or_weights(weights)
    program = dp.formulate(asked.mdp, asked.criterion, **goals)
    print(f"Wrote {program.write(out, 'primal' if primal else 'dual')}.")
    if out.suffix.lower() == ".mps" and (program.question.mdp.sense == "max") != primal:
        print(NEGATED)
