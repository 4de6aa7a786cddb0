"""Simplex and policy iteration, step by step on the same dual program.

A deterministic policy is a basis, the basis's multipliers are the policy's values, and a reduced
cost is an advantage. Simplex lets one action enter at a time; Howard's rule, one in every state.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import pandas as pd

from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start, suggestion
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph, Table
from dpopt.core.policy import Policy, PolicyLike
from dpopt.errors import ModelError
from dpopt.solvers.formulation import weighted
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.moves import NoExactAnswerError, Size
from dpopt.teaching.page import Lesson
from dpopt.teaching.rationals import spell_all, spell_twice
from dpopt.teaching.simplex import ARTIFICIAL, Basis, Pivot, dot

RULES = {
    "dantzig": ("Simplex with Dantzig's rule", "The variable of largest advantage enters."),
    "bland": ("Simplex with Bland's rule", "The first variable with an advantage enters."),
    "howard": (
        "Howard's rule: policy iteration",
        "In every state at once, the action of largest advantage enters.",
    ),
}
MAX_ROWS = 40
TRACED = Size(30, 300, 300)


class PivotStep(NamedTuple):
    pivots: list[Pivot]
    basic: list[int]
    prices: list[Fraction]


class Trace(Lesson):
    """A run of the simplex method, in fractions. Step 0 is the starting basis.

    Attributes:
        rule: the pivoting rule.
        steps: how many steps reach the optimum.
        table: the variables that enter and leave.
        objectives: the objective after each step.
        bases: the basic variables after each step.
        values: the multipliers after each step.
    """

    def __init__(
        self, program: ExactProgram, rule: str, initial_policy: Policy | PolicyLike | None = None
    ) -> None:
        program.size.require(TRACED, "to trace pivot by pivot")
        self.program, self.mdp, self.rule, self._sign = program, program.mdp, rule, program.sign
        basis = Basis.feasible(program.standard, program.first_policy(initial_policy))
        self._steps = [PivotStep([], list(basis.basic), basis.prices())]
        if rule == "howard":
            self._steps += self._howard(basis)
        else:
            self._steps += (
                PivotStep([p], list(basis.basic), basis.prices()) for p in basis.pivots(rule)
            )
        self.steps = len(self._steps) - 1

    def _howard(self, basis: Basis) -> Iterator[PivotStep]:
        groups = basis.program.groups
        while not self.program.multichain and ARTIFICIAL not in basis.basic:
            if not (gains := basis.advantages()):
                return
            policy = {groups[j]: j for j in basis.basic}
            best = {groups[j]: j for j in sorted(gains, key=lambda j: (gains[j], -j))}
            block = [Pivot(j, policy[groups[j]], gains[j]) for j in sorted(best.values())]
            basis = basis.after(block)
            yield PivotStep(block, list(basis.basic), basis.prices())
        raise NoExactAnswerError(
            "Howard's rule is a block pivot only while each policy has one recurrent class, and "
            "this model has a policy with several.",
            "Use rule 'dantzig' or 'bland', or see the multichain algorithm in "
            "iteration_table(..., 'policy_iteration').",
        )

    def _names(self, variables: list[int]) -> list[str]:
        return [str(self.program.dual_symbol(j)) for j in variables if j != ARTIFICIAL]

    @property
    def objectives(self) -> list[Fraction]:
        """After each step."""
        supply = dict(enumerate(self.program.standard.supply))
        return [self._sign * dot(supply, step.prices) for step in self._steps]

    @property
    def bases(self) -> list[list[str]]:
        """The basic variables after each step."""
        return [self._names(sorted(step.basic)) for step in self._steps]

    @property
    def values(self) -> pd.DataFrame:
        """Steps x the primal's variables: the multipliers of each basis."""
        names = [str(self.program.primal_symbol(at)) for at in range(self.program.width)]
        rows = [[self._sign * price for price in step.prices] for step in self._steps]
        return pd.DataFrame(rows, columns=names).rename_axis("step")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each variable that enters: step, enters, leaves, advantage and objective."""
        objectives = self.objectives
        rows = [
            (count, *self._names([pivot.enters, pivot.leaves]), pivot.advantage, objectives[count])
            for count, step in enumerate(self._steps)
            for pivot in step.pivots
        ]
        return pd.DataFrame(rows, columns=["step", "enters", "leaves", "advantage", "objective"])

    def blocks(self) -> Iterator[Block]:
        (title, how), table, objectives = RULES[self.rule], self.table, self.objectives
        yield Heading(title)
        if not self.steps:
            yield Paragraph("No action has an advantage over the starting basis: it is optimal.")
            return
        how += " Advantages are per unit of time." * (self.mdp.durations is not None)
        yield Paragraph(
            f"{how} After {self.steps} step{'s' * (self.steps > 1)} none has an advantage, so "
            "the basis is optimal."
        )
        cells = pd.DataFrame(
            {
                "step": ["0", *map(str, table["step"])],
                "enters": ["", *table["enters"]],
                "leaves": ["", *table["leaves"]],
                "advantage": ["", *spell_all(table["advantage"])],
                **spell_twice("objective", [objectives[0], *table["objective"]]),
            }
        )
        cells.loc[cells["step"].duplicated(), ~cells.columns.isin(table.columns[1:4])] = ""
        if len(cells) > MAX_ROWS:
            cells.iloc[MAX_ROWS - 2] = "..."
            cells = cells.iloc[[*range(MAX_ROWS - 1), -1]]
        yield Table(cells)


def pivots(
    mdp: MDP,
    criterion: Criterion,
    rule: str = "dantzig",
    *,
    start: Start | None = None,
    weights: ByState | None = None,
    initial_policy: Policy | PolicyLike | None = None,
) -> Trace:
    """Trace the simplex method on the dual program, in fractions.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        rule: "dantzig", "bland", or "howard" for the block pivots of policy iteration.
        start: a state, or probabilities by state; by default as in `solve`.
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.
        initial_policy: the starting basis; by default the actions of best immediate reward. One
            that is no basis, since it never stops or has several recurrent classes, is repaired
            first.

    Returns:
        The basis, its multipliers and the objective after each step.

    Raises:
        ModelError: the model has over 30 states or so, or Howard's rule meets a multichain policy.

    Examples:
        >>> import dpopt as dp
        >>> dp.teaching.pivots(dp.models.taxicab(), dp.Average(), "howard").objectives
        [Fraction(46, 5), Fraction(434, 33), Fraction(1588, 119)]
    """
    if rule not in list(RULES):
        hint = suggestion(rule, RULES)
        raise ModelError(f"There is no rule {rule!r}.{hint} These work: {', '.join(RULES)}.")
    return Trace(ExactProgram(*weighted(mdp, criterion, start, weights)), rule, initial_policy)
