"""`dpopt explain`."""

from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli.question import Asked, asking


@asking
def explain(
    asked: Asked,
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX document.")] = False,
) -> None:
    """Write out both linear programs, solve them in fractions, and trace the algorithms."""
    lesson = dp.explain(asked.mdp, asked.criterion, start=asked.start_state)
    print(lesson.to_latex(document=True) if latex else lesson)
