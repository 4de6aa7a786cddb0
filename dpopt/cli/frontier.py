"""`dpopt frontier`."""

from typing import Annotated

from typer import Argument, Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking
from dpopt.reports.json import table_json


@asking
def frontier(
    asked: Asked,
    metric: Annotated[str, Argument(help="The metric to trade off.", show_default=False)],
    low: Annotated[float | None, Option("--from", help="The metric's least value.")] = None,
    high: Annotated[float | None, Option("--to", help="The metric's greatest value.")] = None,
    max_points: Annotated[int, Option(help="The most breakpoints to list.")] = 200,
    json: output.Json = False,
    plot: output.Plot = None,
) -> None:
    """Trace the best objective against a metric, breakpoint by breakpoint."""
    curve = dp.frontier(
        asked.mdp,
        asked.criterion,
        metric,
        between=(low, high),
        start=asked.start_state,
        max_points=max_points,
        **asked.goals(),
    )
    print(table_json(curve.to_frame()) if json else curve)
    output.write_files(curve, None, plot, asked.inputs)
