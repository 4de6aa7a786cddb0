"""`dpopt solve`."""

from typing import Annotated

from typer import Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking
from dpopt.reports.json import solution_json
from dpopt.solvers.results.summary import SHOWN_STATES


@asking
def solve(
    asked: Asked,
    method: output.Method = "auto",
    tol: output.Tolerance = None,
    time_limit: Annotated[float | None, Option(help="Seconds.")] = None,
    ranges: Annotated[
        bool, Option("--ranges", help="Find the ranges of the prices, even in a large model.")
    ] = False,
    every_state: Annotated[bool, Option("--all", help="List every state.")] = False,
    json: output.Json = False,
    out: output.Out = None,
    plot: output.Plot = None,
) -> None:
    """Find the optimal policy and its value."""
    output.check_files(out, plot, asked.inputs)
    options = asked.goals(deterministic=True)
    if ranges and ("deterministic" in options or "subject_to" not in options):
        raise dp.ModelError("--ranges is for prices, which need a --limit and no --deterministic.")
    options["time_limit"] = time_limit
    solution = dp.solve(asked.mdp, asked.criterion, method, tol, asked.start_state, **options)
    if ranges:
        solution.price_ranges()
    print(
        solution_json(solution) if json else solution.summary(None if every_state else SHOWN_STATES)
    )
    output.write_files(solution, out, plot, asked.inputs)
