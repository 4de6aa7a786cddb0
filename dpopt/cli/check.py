"""`dpopt check`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking, number
from dpopt.io.answers import read_answer, with_zeros
from dpopt.reports.json import crosscheck_json


def _yours(text: str, **settings: Any) -> Any:
    return Option(help=text, rich_help_panel="Your own answer, to be marked", **settings)


@asking
def check(
    asked: Asked,
    method: Annotated[list[str] | None, Option(help="Compare only these; repeatable.")] = None,
    tol: output.Tolerance = None,
    time_limit: Annotated[float, Option(help="Seconds for each method.")] = 30.0,
    value: Annotated[Path | None, _yours("A table of state, value.")] = None,
    policy: Annotated[Path | None, _yours("A table of state, action; or states x actions.")] = None,
    occupancy: Annotated[
        Path | None, _yours("A table of state, action, occupancy; or states x actions.")
    ] = None,
    gain: Annotated[str | None, _yours("The long-run average.", metavar="NUMBER")] = None,
    bias: Annotated[Path | None, _yours("A table of state, bias; up to a constant.")] = None,
    json: output.Json = False,
    out: output.Out = None,
    plot: output.Plot = None,
) -> None:
    """Solve by every method, test that they agree, and mark an answer of yours."""
    files = {"value": value, "policy": policy, "occupancy": occupancy, "bias": bias}
    inputs = [*asked.inputs, *filter(None, files.values())]
    output.check_files(out, plot, inputs)
    mdp = asked.mdp
    if mdp.truncations and any(files.values()):  # an answer may name states past the truncation
        mdp = dp.solve(mdp, asked.criterion, start=asked.start_state, **asked.goals()).mdp
    yours: dict[str, Any] = {
        name: read_answer(path, mdp, name) for name, path in files.items() if path
    }
    if gain is not None and (value or not asked.criterion.has_gain):
        raise dp.ModelError("--gain goes with --average, and takes the place of --value.")
    if gain is not None:
        yours["value"] = with_zeros(number(gain), gain)
    if method and len(kinds := {name.endswith("_lp") for name in method}) == 1:
        method = [*method, "policy_iteration" if True in kinds else "dual_lp"]  # one of each kind
    report = dp.crosscheck(
        asked.mdp,
        asked.criterion,
        methods=method,
        tol=tol,
        start=asked.start_state,
        time_limit=time_limit,
        **yours | asked.goals(),
    )
    print(crosscheck_json(report) if json else report)
    output.write_files(report, out, plot, inputs)
    raise Exit(0 if report.agree else 1)
