"""`dpopt explain`."""

from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking


@asking
def explain(
    asked: Asked,
    limit: output.Limits = None,
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX document.")] = False,
) -> None:
    """Write out both linear programs, solve them in fractions, and trace the algorithms."""
    goals = asked.goals(limit, None)
    if objective := goals.pop("objective", None):
        raise dp.ModelError(
            f"explain works on a model's own {asked.mdp.amount_name}, but this scenario has the "
            f"objective {objective!r}. Remove that, or use dpopt solve."
        )
    lesson = dp.explain(asked.mdp, asked.criterion, start=asked.start_state, **goals)
    print(lesson.to_latex(document=True) if latex else lesson)
