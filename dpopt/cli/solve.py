"""`dpopt solve`."""

from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli.question import Asked, asking
from dpopt.io.json import solution_json
from dpopt.results.summary import SHOWN_STATES


@asking
def solve(
    asked: Asked,
    method: Annotated[str, Option(help="For example value_iteration or dual_lp.")] = "auto",
    tol: Annotated[float | None, Option(help="Largest error allowed in any value.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds.")] = None,
    every_state: Annotated[bool, Option("--all", help="List every state.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Find the optimal policy and its value."""
    solution = dp.solve(
        asked.mdp, asked.criterion, method, tol, asked.start_state, time_limit=time_limit
    )
    print(
        solution_json(solution) if json else solution.summary(None if every_state else SHOWN_STATES)
    )
