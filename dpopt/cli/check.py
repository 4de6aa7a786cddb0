"""`dpopt check`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Exit, Option

import dpopt as dp
from dpopt.cli import output
from dpopt.cli.question import Asked, asking
from dpopt.io.json import crosscheck_json
from dpopt.io.reading import read_table


@asking
def check(
    asked: Asked,
    method: Annotated[list[str] | None, Option(help="Compare only these; repeatable.")] = None,
    tol: output.Tolerance = None,
    limit: output.Limits = None,
    objective: output.Objective = None,
    time_limit: Annotated[float, Option(help="Seconds for each method.")] = 30.0,
    value: Annotated[Path | None, Option(help="Your own table of state, value to test.")] = None,
    policy: Annotated[Path | None, Option(help="Your own table of state, action to test.")] = None,
    json: output.Json = False,
    out: output.Out = None,
    plot: output.Plot = None,
) -> None:
    """Solve by every method, and test that they agree."""
    mdp, inputs = asked.mdp, [*asked.inputs, *filter(None, (value, policy))]
    output.check_files(out, inputs)
    if method and len(set(method)) == 1:  # one method alone has nothing to agree with
        method = [*method, "dual_lp" if "policy_iteration" in method else "policy_iteration"]
    report = dp.crosscheck(
        mdp,
        asked.criterion,
        methods=method,
        tol=tol,
        start=asked.start_state,
        value=value and _table(value, mdp, "value").set_index("state")["value"],
        policy=policy and _table(policy, mdp, "action"),
        time_limit=time_limit,
        **asked.goals(limit, objective),
    )
    print(crosscheck_json(report) if json else report)
    output.write_files(report, out, plot, inputs)
    raise Exit(0 if report.agree else 1)


def _table(path: Path, mdp: dp.MDP, column: str) -> pd.DataFrame:
    """A table by state, with its text turned into the model's labels."""
    table = read_table(path).rename(columns=str.lower)
    if not {"state", column} <= set(table.columns):
        raise dp.ModelError(f"{path} needs the columns 'state' and {column!r}.")
    if column == "value":
        bad = table["state"].duplicated() | pd.to_numeric(table[column], errors="coerce").isna()
        if bad.any():
            raise dp.ModelError(f"{path}, row {bad.idxmax()}: each state needs one number, once.")
    for name, known in (("state", mdp.states), ("action", mdp.action_labels)):
        if name in table:
            spelt = {str(label): label for label in known}
            table[name] = pd.Series(
                [spelt.get(str(text), text) for text in table[name]], table.index, object
            )
    return table
