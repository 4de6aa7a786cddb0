"""The web page of a solution, an evaluation, a cross-check or a table."""

from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from dpopt.analysis.checking.report import CrossCheck
from dpopt.core import pages
from dpopt.core.pages import Block, Heading, Page, Paragraph, cell_text
from dpopt.core.policy import Policy
from dpopt.core.rules import policy_rule
from dpopt.reports import contents
from dpopt.reports.contents import Result
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution

ROWS_SHOWN, NAMES_SHOWN, ALTERNATIVES_SHOWN = 100, 12, 15


def page(result: Result) -> Page:
    if isinstance(result, pd.DataFrame):
        title = "What-if study" if "parameters" in result.attrs else "Table"
        return Page(Heading(title, 1), *_study(result))
    return Page(Heading(result.summary().title, 1), *_report(result))


def _table(table: pd.DataFrame, rows: int = ROWS_SHOWN) -> Iterator[Block]:
    shown = table.head(rows).rename(columns=lambda name: str(name).replace("_", " "))
    truths = shown.select_dtypes(bool)
    yield pages.Table(shown.assign(**truths.map({True: "yes", False: "NO"}.get)))
    if len(table) > rows:
        more = f"The first {rows} of {len(table):,} rows; a .csv or .xlsx report has them all."
        yield Paragraph(more, "note")


def _pictures(result: Any, *draws: Callable[..., Any]) -> Iterator[Block]:
    """Each different picture once."""
    from dpopt.reports.plots.style import detached_figure

    seen = set()
    for draw in draws:
        figure, png = detached_figure(), BytesIO()
        title = draw(result, ax=figure.add_subplot()).get_title("left")
        if title not in seen:
            seen.add(title)
            figure.savefig(png, format="png", dpi=144)
            yield pages.Picture(title, png.getvalue())


def _study(table: pd.DataFrame) -> Iterator[Block]:
    from dpopt.reports.plots.sweeps import sweep

    if "parameters" in table.attrs and "objective" in table and table["objective"].notna().any():
        yield from _pictures(table, sweep)
        leading = [*table.attrs["parameters"], "objective", "rule", "error"]
        table = table.filter([*leading, *table.columns.drop([*leading, "seconds"], "ignore")])
    yield from _table(contents.with_cells(table).dropna(axis=1, how="all"), 10 * ROWS_SHOWN)


def _report(result: Evaluation | CrossCheck) -> Iterator[Block]:
    from dpopt.reports import plots

    if isinstance(result, CrossCheck):
        yield Paragraph(result.verdict, "headline" if result.agree else "headline warning")
    if solved := contents.solution_of(result):
        goal, start = solved.question.goal, solved.question.start_description
        headline = f"{goal[0].upper()}{goal[1:]}: {cell_text(solved.objective)}"
        unfinished = isinstance(solved, Solution) and not solved.converged
        yield Paragraph(headline, "headline" + " warning" * unfinished)
        yield Paragraph(f"Start: {start}.", "note")
        yield Heading("What to do")
        yield pages.Items(_in_words(solved.policy))
        for chance, part in solved.parts or [(1.0, solved)]:
            if solved.parts:
                yield Heading(f"With probability {chance:.4g}", 3)
            yield from _pictures(part, plots.plot, plots.value)
        if len(metrics := solved.metrics):
            yield Heading("What it leads to")
            yield from _table(metrics.rename("value").rename_axis("metric").reset_index())
        if isinstance(solved, Solution):
            yield from _prices(solved)
    yield from _certificate(result, solved)
    if solved:
        yield Heading("State by state")
        yield from _table(_by_state(solved))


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
        listed = ", ".join(map(cell_text, states.head(NAMES_SHOWN)))
        more = f" and {len(states) - NAMES_SHOWN:,} more" * (len(states) > NAMES_SHOWN)
        often = f" with probability {chance:.4g}" if chance < 1 else ""
        where = f"state{'s' * (len(states) > 1)} {listed}{more}"
        lines.append(f"Choose {cell_text(action)}{often} in {where}.")
    hidden = len(groups) - NAMES_SHOWN
    return lines + [f"And {hidden:,} more actions."] * (hidden > 0)


def _prices(solution: Solution) -> Iterator[Block]:
    if len(limits := solution.constraints):
        yield Heading("What the limits cost")
        yield Paragraph(
            "A shadow price is the change in the objective for each unit by which its limit is "
            "raised. A limit with slack left has a price of 0."
        )
        yield from _table(limits.dropna(axis=1, how="all"))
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
        yield Heading("What another choice would cost")
        yield Paragraph(
            "The closest alternatives in the states that the policy visits. The reduced cost is "
            f"what is lost {unit}; 0 is a tie."
        )
        yield from _table(others.nsmallest(ALTERNATIVES_SHOWN, "reduced_cost"))


def _certificate(result: Evaluation | CrossCheck, solved: Evaluation | None) -> Iterator[Block]:
    yield Heading("Certificate")
    if solved:
        measure = "long-run average" if solved.criterion.has_gain else "value"
        claim = f"No state's {measure} is further than {{}} from the policy's true one."
        if isinstance(solved, Solution):
            claim = f"No state's {measure} is further than {{}} from the best possible."
        if isinstance(solved, Solution) and solved.constrained:
            claim = "No policy that meets the limits improves the objective by more than {}."
        if solved.error_bound == np.inf:
            claim = "No bound on the error is proved."
        yield Paragraph(claim.format(f"{solved.error_bound:.1e}"))
    if isinstance(result, CrossCheck):
        yield from _table(result.summary().tables[0].reset_index())
    if len(proof := contents.certificate(result)):
        yield Paragraph("The optimality conditions, tested on the model's own transitions:")
        small = proof[["violation", "allowed"]].map("{:.1e}".format)
        yield from _table(proof.assign(**small))
    facts = {k: v for k, v in contents.facts(result).items() if isinstance(v, str) and k != "rule"}
    yield pages.Facts(facts)
