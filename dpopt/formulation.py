"""The two linear programs, open for inspection."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.builders import labels
from dpopt.core.mdp import MDP
from dpopt.criteria import Criterion
from dpopt.criteria.balance import Block
from dpopt.errors import ModelError
from dpopt.lp import programs
from dpopt.results.iterate import Question, ask
from dpopt.results.solution import Solution
from dpopt.solving.options import Options
from dpopt.solving.unconstrained import solve_unconstrained


class Formulation:
    """The primal and the dual, in the user's sign and units. Both have the objective as optimum.

    Attributes:
        primal: a `cvxpy.Problem` over `value`, with a constraint for each of `rows`.
        dual: a `cvxpy.Problem` over `occupancy`, with a flow balance for each of `columns`.
        value: the primal's variable, labelled by `columns`: values, or bias and gain.
        occupancy: the dual's variable, labelled by `rows`.
        matrix, amounts, supply: M, r and b of "max r·x subject to Mᵀx = b, x >= 0".
    """

    def __init__(self, question: Question) -> None:
        mdp = question.mdp
        self.question, self.balance = question, question.criterion.balance(mdp)
        self.matrix, self.amounts = self.balance.matrix, mdp.sign * self.balance.reward + 0.0
        self.supply = self.balance.supply @ question.start
        if not len(self.supply):
            raise ModelError("No state has a finite value, so there is no linear program to write.")
        parts = self.balance, self.amounts, self.supply, mdp.sense == "max"
        self.primal, self.value = programs.primal(*parts)
        self.dual, self.occupancy = programs.dual(*parts)

    def _labels(self, blocks: list[Block]) -> pd.DataFrame:
        frames = []
        for block in blocks:
            mdp = self.question.mdp.at(block.period or 0)
            columns: dict[str, Any] = {"kind": block.kind}
            if block.period is not None:
                columns["period"] = block.period
            columns["state"] = _named(labels.flat(mdp.states), block.state)
            if block.pair is not None:
                columns["action"] = _named(
                    mdp.action_labels, np.append(mdp.action_codes, -1)[block.pair]
                )
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Kind, state and action of each entry of `occupancy`; action None rests for ever."""
        return self._labels(self.balance.rows)

    @cached_property
    def columns(self) -> pd.DataFrame:
        """Kind and state of each entry of `value`; state None is the gain that all states share."""
        return self._labels(self.balance.columns)

    def solve(self, form: str = "dual", solver: str | None = None) -> Solution:
        """The labelled solution of the "primal" or the "dual", optimal in unvisited states too.

        For that it starts flow from every state, and so leaves `primal` and `dual` untouched.
        """
        if form not in ("primal", "dual"):
            raise ModelError(f"form must be 'primal' or 'dual', not {form!r}.")
        return solve_unconstrained(self.question, Options(f"{form}_lp", solver=solver))

    def __repr__(self) -> str:
        rows, columns = self.matrix.shape
        return f"Formulation(primal: {columns:,} variables; dual: {rows:,} variables)"


def _named(index: pd.Index, codes: np.ndarray) -> pd.Series:
    return pd.Series(np.append(index.to_numpy(dtype=object), [None])[codes], dtype=object)


def formulate(mdp: MDP, criterion: Criterion, start: Any = None) -> Formulation:
    """Write the model's primal and dual linear programs as cvxpy problems."""
    return Formulation(ask(mdp, criterion, start))
