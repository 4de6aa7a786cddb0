"""The cross-check's table and verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dpopt.errors import ConvergenceError, DpoptError
from dpopt.results.iterate import Question
from dpopt.results.solution import Solution
from dpopt.results.summary import Summarised, Summary, number

AGREES, DISAGREES = "agrees", "DISAGREES"
COLUMNS = [
    "objective",
    "error_bound",
    "difference",
    "policy_loss",
    "iterations",
    "polishing",
    "seconds",
]
YOUR_ACCURACY = 1e-6


def method_table(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="method"), [*COLUMNS, "status"])
    return table.astype(dict.fromkeys(COLUMNS, float))


def condition_table(rows: dict[str, tuple[Any, Any]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["violation", "allowed"])
    return table.assign(holds=table["violation"] <= table["allowed"]).rename_axis("condition")


def unanswered(name: str, error: DpoptError, seconds: float, notes: list[str]) -> dict[str, Any]:
    """The row of a method that raised; the reason goes to the notes."""
    status = "unfinished" if isinstance(error, ConvergenceError) else "skipped"
    notes.append(f"{name} is {status}. {str(error).split('. ')[0].rstrip('.')}.")
    return {"seconds": seconds, "status": status}


@dataclass(repr=False)
class CrossCheck(Summarised):
    """What `crosscheck` returns.

    Attributes:
        table: a row per method. `difference` is the largest distance of a value from the reference,
            and `policy_loss` the most that following the method's policy loses in any state.
        conditions: the optimality conditions, each with its violation and what is allowed.
        solutions: the solution of each method that finished.
        reference: the one with the smallest error bound, or None if none finished.
        notes: why a method did not finish, and where one disagrees.
    """

    question: Question
    table: pd.DataFrame
    conditions: pd.DataFrame
    solutions: dict[str, Solution]
    reference: Solution | None
    notes: list[str]

    @property
    def _failures(self) -> list[str]:
        broken = self.conditions.index[~self.conditions["holds"].astype(bool)]
        return [*self.table.index[self.table["status"] == DISAGREES], *broken]

    @property
    def agree(self) -> bool:
        """Whether two or more methods finished, none disagrees, and every condition holds."""
        return len(self.solutions) >= 2 and not self._failures

    @property
    def verdict(self) -> str:
        if self._failures:
            return f"FAILED: {', '.join(self._failures)}."
        if not self.agree:
            return "NOT CHECKED: fewer than two methods finished."
        absent = self.table.index[self.table["status"] != AGREES]
        if len(absent):
            return f"PASSED for {len(self.solutions)} methods; no answer from {', '.join(absent)}."
        return (
            f"PASSED: all {len(self.solutions)} methods agree and the optimality conditions hold."
        )

    def summary(self) -> Summary:
        question, small = self.question, "{:.1e}".format
        formats: dict[str, Callable[[float], str]] = {
            "objective": number,
            "error_bound": small,
            "difference": small,
            "policy_loss": small,
            "iterations": "{:,.0f}".format,
            "polishing": "{:.0f}".format,
            "seconds": "{:.3f}".format,
        }
        table = pd.DataFrame(
            {name: self.table[name].map(f, "ignore") for name, f in formats.items()}
        )
        table = table.astype(object).fillna("-").assign(status=self.table["status"])
        if not self.table["polishing"].any():
            table = table.drop(columns="polishing")
        conditions = self.conditions[["violation", "allowed"]].map(small)
        conditions["holds"] = self.conditions["holds"].map({True: "yes", False: "NO"})
        facts = {
            "model": repr(question.mdp).removeprefix("MDP(").removesuffix(")"),
            "criterion": question.goal,
            "start": question.start_description,
        }
        tables = [table.rename(columns=lambda name: name.replace("_", " ")), conditions]
        return Summary(
            "Cross-check", facts, tables[: 1 + bool(len(conditions))], [*self.notes, self.verdict]
        )
