"""What the cross-check returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dpopt.analysis.checking.conditions import Claim, Condition
from dpopt.core.question import Question
from dpopt.solvers.results.evaluation import by_pair
from dpopt.solvers.results.summary import Summarised, Summary, number
from dpopt.solvers.solution import Solution

AGREES, DISAGREES = "agrees", "DISAGREES"
NUMBERS = [
    "objective",
    "error_bound",
    "difference",
    "policy_loss",
    "iterations",
    "polishing",
    "seconds",
]


def method_table(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    columns = ["engine", *NUMBERS, "status"]
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="method"), columns)
    return table.astype(dict.fromkeys(NUMBERS, float))


def condition_table(measured: dict[str, tuple[Condition, str]]) -> pd.DataFrame:
    """From each condition and whose answer it was measured on."""
    rows = [(whose, c.violation, c.allowed, c.holds) for c, whose in measured.values()]
    index = pd.Index(measured, name="condition")
    return pd.DataFrame(rows, index, ["measured_on", "violation", "allowed", "holds"])


class ProgramAnswer:
    """A solver's own answer to a linear program, in the user's sign and labels.

    Attributes:
        engine: the solver and its algorithm.
        objective: from the start distribution.
    """

    def __init__(self, engine: str, objective: float, claim: Claim) -> None:
        self.engine, self.objective, self._claim = engine, objective, claim

    @property
    def value(self) -> pd.Series:
        """Each state's value or gain; under limits, with those charged at their prices."""
        claim, mdp = self._claim, self._claim.equations.question.mdp
        worth = claim.value if claim.gain is None else claim.gain
        return pd.Series(mdp.sign * worth[0] + 0.0, mdp.states, name="value")

    @property
    def flows(self) -> pd.Series:
        """By pair. Without limits, a unit starts in every state, and in every period."""
        return by_pair(self._claim.equations.question, self._claim.flow, "flow")

    def __repr__(self) -> str:
        return f"ProgramAnswer({self.engine}, objective={self.objective:.12g})"


@dataclass(repr=False)
class CrossCheck(Summarised):
    """What `crosscheck` returns.

    Attributes:
        table: a row per method, and per answer of yours. `difference` is the largest distance of a
            value from the reference, and `policy_loss` the most that the policy loses in any state.
            A linear program's row has the solver's own numbers.
        conditions: the optimality conditions, each with whose answer it was measured on, its
            violation and what is allowed.
        solutions: what `solve` returns for each method that finished.
        programs: for each linear program, the solver's own `objective`, `value` and `flows`.
        reference: the solution by dynamic programming with the smallest error bound, or None if no
            method finished.
        notes: why a method did not finish, and what is wrong with an answer that disagrees.
        verdict: begins with PASSED, FAILED or NOT CHECKED.
    """

    question: Question
    table: pd.DataFrame
    conditions: pd.DataFrame
    solutions: dict[str, Solution]
    programs: dict[str, ProgramAnswer]
    reference: Solution | None
    notes: list[str]
    verdict: str

    @property
    def agree(self) -> bool:
        """Whether the verdict is PASSED."""
        return self.verdict.startswith("PASSED")

    def summary(self) -> Summary:
        question, small = self.question, "{:.1e}".format
        formats: dict[str, Callable[[Any], str]] = {
            "engine": lambda name: name or "-",
            "objective": number,
            "error_bound": small,
            "difference": small,
            "policy_loss": small,
            "iterations": "{:,.0f}".format,
            "polishing": "{:.0f}".format,
            "seconds": "{:.3f}".format,
            "status": str,
        }
        table = pd.DataFrame(
            {name: self.table[name].map(f, "ignore") for name, f in formats.items()}
        )
        table = table.astype(object).fillna("-")
        if not self.table["polishing"].any():
            table = table.drop(columns="polishing")
        conditions = self.conditions.assign(
            **self.conditions[["violation", "allowed"]].map(small),
            holds=self.conditions["holds"].map({True: "yes", False: "NO"}),
        )
        facts = {
            "model": repr(question.mdp).removeprefix("MDP(").removesuffix(")"),
            "criterion": question.goal,
            "start": question.start_description,
        }
        tables = [t.rename(columns=lambda n: n.replace("_", " ")) for t in (table, conditions)]
        return Summary(
            "Cross-check", facts, tables[: 1 + bool(len(conditions))], [*self.notes, self.verdict]
        )
