"""A model's pair of linear programs, with a name for every variable."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.builders import labels
from dpopt.constrained.ledger import linear
from dpopt.core.parsing import as_limits
from dpopt.criteria import Average
from dpopt.criteria.balance import Block
from dpopt.formulation import Formulation
from dpopt.kernels.base import Floats
from dpopt.results.iterate import Question
from dpopt.results.measures import horizon
from dpopt.teaching.formulas import Symbol
from dpopt.teaching.page import name

LETTERS = {"occupancy": "x", "transient": "y", "value": "v", "bias": "h", "gain": "g"}
REST = "(rest)"


class Entry(NamedTuple):
    """What a row or a column of M stands for; see `Block`."""

    kind: str
    period: int | None
    state: int
    pair: int | None


class Side(NamedTuple):
    """A side constraint: weights·x against a bound."""

    name: str
    quantity: str
    weights: Floats
    relation: str
    bound: float


class Program:
    """The dual has a variable for each row of M, and a constraint for each column and side."""

    def __init__(self, question: Question, subject_to: Any = ()) -> None:
        self.question, self.mdp, self.criterion = question, question.mdp, question.criterion
        self.limits = as_limits(subject_to, self.mdp, horizon(self.criterion))
        lp = Formulation(question, self.limits)
        self.balance, self.supply = lp.balance, np.append(lp.supply, lp.bounds)
        self.height, self.width = lp.matrix.shape
        self.matrix = sp.hstack([lp.matrix, lp.usage.T], format="csr")  # a column for each limit
        self.sides = [
            Side(
                str(limit), str(linear(limit)[0]), weights, limit.relation.replace("==", "="), bound
            )
            for limit, weights, bound in zip(
                self.limits, lp.usage.toarray(), lp.bounds, strict=True
            )
        ]
        self.average = isinstance(self.criterion, Average)
        self.two_blocks = self.balance.rows[-1].kind == "transient"
        self.timed = self.balance.rows[0].period is not None

    def row(self, at: int) -> Entry:
        return _entry(self.balance.rows, at)

    def column(self, at: int) -> Entry:
        return _entry(self.balance.columns, at)

    @cached_property
    def states(self) -> Any:
        return labels.flat(self.mdp.states)

    def action(self, row: Entry) -> Any:
        mdp = self.mdp.at(row.period or 0)
        if row.pair is None or row.pair < 0:
            return REST
        return mdp.action_labels[[mdp.action_codes[row.pair]]].tolist()[0]

    def symbol(self, entry: Entry) -> Symbol:
        names = [] if entry.period is None else [str(entry.period)]
        if entry.state >= 0:
            names.append(name(self.states[entry.state]))
        if entry.pair is not None:
            names.append(name(self.action(entry)))
        return Symbol(LETTERS[entry.kind], tuple(names))

    def dual_symbol(self, at: int) -> Symbol:
        return self.symbol(self.row(at))

    def primal_symbol(self, at: int) -> Symbol:
        if at < self.width:
            return self.symbol(self.column(at))
        return Symbol("price", (str(at - self.width + 1),) * (len(self.sides) > 1))

    def place(self, entry: Entry) -> str:
        """A state, with its period if there are periods."""
        when = "" if entry.period is None else f" in period {entry.period}"
        return name(self.states[entry.state]) + when


def _entry(blocks: list[Block], at: int) -> Entry:
    for kind, states, pairs, period in blocks:
        if at < len(states):
            return Entry(kind, period, int(states[at]), None if pairs is None else int(pairs[at]))
        at -= len(states)
    raise IndexError(at)
