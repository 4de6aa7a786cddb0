"""One web page that needs no other file. Text reaches it only through `_tag`, which escapes it."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from html import escape
from importlib.resources import files
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from dpopt.analysis.checking.report import CrossCheck
from dpopt.core.policy import Policy
from dpopt.core.rules import policy_rule
from dpopt.reports import contents
from dpopt.reports.contents import Result, as_cell
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.solution import Solution

ROWS_SHOWN, NAMES_SHOWN, ALTERNATIVES_SHOWN = 100, 12, 15
FRAME = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{title}
<style>
{style}</style>
</head>
<body>
{body}
</body>
</html>
"""


def page(result: Result) -> str:
    if isinstance(result, pd.DataFrame):
        title, blocks = "What-if study" if "parameters" in result.attrs else "Table", _study(result)
    else:
        title, blocks = result.summary().title, _report(result)
    return FRAME.format(
        title=_tag("title", title),
        style=files(__package__).joinpath("page.css").read_text("utf-8"),
        body="\n".join([_tag("h1", title), *blocks]),
    )


def _tag(name: str, text: Any, kind: str = "") -> str:
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{escape(str(text))}</{name}>"


def _text(item: Any) -> str:
    if isinstance(item := as_cell(item), bool):
        return "yes" if item else "NO"
    if not isinstance(item, float):
        return "" if item is None else str(item)
    if np.isnan(item):
        return ""
    return f"{item:,.0f}" if 1e5 <= abs(item) < 1e15 else f"{item + 0.0:,.6g}"


def _cell(tag: str, text: str, kind: str) -> str:
    return _tag(tag, text, "sentence" if len(text) > 24 else kind)


def _table(table: pd.DataFrame, limit: int = ROWS_SHOWN, header: bool = True) -> str:
    kinds = ["number" * (is_numeric_dtype(t) and not is_bool_dtype(t)) for t in table.dtypes]
    rows = [("th", [str(name).replace("_", " ") for name in table.columns])] * header
    rows += [("td", row) for row in table.head(limit).astype(object).to_numpy().tolist()]
    lines = (
        "".join(_cell(tag, _text(cell), kind) for cell, kind in zip(row, kinds, strict=True))
        for tag, row in rows
    )
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    more = f"The first {limit} of {len(table):,} rows; a .csv or .xlsx report has them all."
    note = _tag("p", more, "note") if len(table) > limit else ""
    return f'<div class="table"><table>\n{body}\n</table></div>{note}'


def _pictures(result: Any, *draws: Callable[..., Any]) -> Iterator[str]:
    """Each different picture once."""
    from matplotlib.figure import Figure

    from dpopt.reports.plots.style import figure_size

    seen = set()
    for draw in draws:
        figure, png = Figure(figure_size(), layout="constrained"), BytesIO()
        title = draw(result, ax=figure.add_subplot()).get_title("left")
        if title not in seen:
            seen.add(title)
            figure.savefig(png, format="png", dpi=144)
            source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
            yield f'<img alt="{escape(title)}" src="{source}">'


def _study(table: pd.DataFrame) -> Iterator[str]:
    from dpopt.reports.plots.sweeps import sweep

    if "parameters" in table.attrs and "objective" in table and table["objective"].notna().any():
        yield from _pictures(table, sweep)
        leading = [*table.attrs["parameters"], "objective", "rule", "error"]
        table = table.filter([*leading, *table.columns.drop([*leading, "seconds"], "ignore")])
    yield _table(contents.with_cells(table).dropna(axis=1, how="all"), 10 * ROWS_SHOWN)


def _report(result: Evaluation | CrossCheck) -> Iterator[str]:
    from dpopt.reports import plots

    solved = result.reference if isinstance(result, CrossCheck) else result
    if isinstance(result, CrossCheck):
        yield _tag("p", result.verdict, "headline" if result.agree else "headline warning")
    if solved:
        goal, start = solved.question.goal, solved.question.start_description
        headline = f"{goal[0].upper()}{goal[1:]}: {_text(solved.objective)}"
        yield _tag("p", headline, "headline" + " warning" * (not getattr(solved, "converged", 1)))
        yield _tag("p", f"Start: {start}.", "note")
        yield _tag("h2", "What to do")
        yield f"<ul>{''.join(_tag('li', line) for line in _in_words(solved.policy))}</ul>"
        for chance, part in solved.parts or [(1.0, solved)]:
            if solved.parts:
                yield _tag("h3", f"With probability {chance:.4g}")
            yield from _pictures(part, plots.plot, plots.value)
        if len(metrics := solved.metrics):
            yield _tag("h2", "What it leads to")
            yield _table(metrics.rename("value").rename_axis("metric").reset_index())
        if isinstance(solved, Solution):
            yield from _prices(solved)
    yield from _certificate(result, solved)
    if solved:
        yield _tag("h2", "State by state")
        yield _table(_by_state(solved))


def _by_state(result: Evaluation) -> pd.DataFrame:
    table = contents.policy(result).rename(columns={"share": "share of time"})
    if result.mdp.states.nlevels > 1 and all(result.mdp.states.names):
        table = table.drop(columns="state")
    return table if result.policy.randomised else table.drop(columns="probability")


def _in_words(policy: Policy) -> list[str]:
    """A recognised rule, or else each action with the states in which it is taken."""
    if rule := policy_rule(policy):
        return [line.strip() for line in rule.splitlines()]
    if components := getattr(policy, "components", None):
        return [
            f"With probability {chance:.4g}, drawn once at the start: {' '.join(_in_words(part))}"
            for chance, part in components
        ]
    groups = list(policy.at(0).to_frame().groupby(["action", "probability"], sort=False)["state"])
    lines = ["In the first period (the last table has the others):"] * (policy.at(0) is not policy)
    for (action, chance), states in groups[:NAMES_SHOWN]:
        listed = ", ".join(map(_text, states.head(NAMES_SHOWN)))
        more = f" and {len(states) - NAMES_SHOWN:,} more" * (len(states) > NAMES_SHOWN)
        often = f" with probability {chance:.4g}" * (chance < 1)
        where = f"state{'s' * (len(states) > 1)} {listed}{more}"
        lines.append(f"Choose {_text(action)}{often} in {where}.")
    return lines + [f"And {len(groups) - NAMES_SHOWN:,} more actions."] * (
        len(groups) > NAMES_SHOWN
    )


def _prices(solution: Solution) -> Iterator[str]:
    if len(limits := solution.constraints):
        yield _tag("h2", "What the limits cost")
        yield _tag(
            "p",
            "A shadow price is the change in the objective for each unit by which its limit is "
            "raised. A limit with slack left has a price of 0.",
        )
        yield _table(limits.dropna(axis=1, how="all"))
    if not hasattr(solution, "reduced_costs"):
        return
    pairs = pd.concat([solution.occupancy, solution.reduced_costs], axis=1).reset_index()
    unit = "each time that the alternative is chosen"
    if solution.mdp.continuous:
        unit = "per unit of time for which the alternative is in force"
    places = list(pairs.columns[:-3])
    visited = pairs.groupby(places, sort=False)["occupancy"].transform("sum") > 0
    others = pairs[visited & (pairs["occupancy"] == 0)].drop(columns="occupancy")
    if len(others):
        yield _tag("h2", "What another choice would cost")
        yield _tag(
            "p",
            "The closest alternatives in the states that the policy visits. The reduced cost is "
            f"what is lost {unit}; 0 is a tie.",
        )
        yield _table(others.nsmallest(ALTERNATIVES_SHOWN, "reduced_cost"))


def _certificate(result: Evaluation | CrossCheck, solved: Evaluation | None) -> Iterator[str]:
    yield _tag("h2", "Certificate")
    if solved:
        worth = "long-run average" if solved.criterion.has_gain else "value"
        claim = f"No state's {worth} is further than {{}} from the policy's true one."
        if isinstance(solved, Solution):
            claim = f"No state's {worth} is further than {{}} from the best possible."
        if isinstance(solved, Solution) and solved.constrained:
            claim = "No policy that meets the limits improves the objective by more than {}."
        if solved.error_bound == np.inf:
            claim = "No bound on the error is proved."
        yield _tag("p", claim.format(f"{solved.error_bound:.1e}"))
    if isinstance(result, CrossCheck):
        yield _table(result.summary().tables[0].reset_index())
    if len(proof := contents.certificate(result)):
        yield _tag("p", "The optimality conditions, tested on the model's own transitions:")
        small = proof[["violation", "allowed"]].map("{:.1e}".format)
        yield _table(proof.assign(**small))
    facts = {k: v for k, v in contents.facts(result).items() if isinstance(v, str) and k != "rule"}
    yield _table(pd.DataFrame(facts.items()), header=False)
