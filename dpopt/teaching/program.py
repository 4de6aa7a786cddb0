"""A model's pair of linear programs, with a name for every variable."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.builders import labels
from dpopt.constrained.ledger import linear
from dpopt.core.constraints import Limit
from dpopt.core.parsing import as_limits
from dpopt.criteria import Average, Total
from dpopt.criteria.balance import Block
from dpopt.errors import ModelError
from dpopt.kernels.base import Floats
from dpopt.results.iterate import Question
from dpopt.results.measures import horizon, rates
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
        self.balance = self.criterion.balance(self.mdp)
        self.height, self.width = self.balance.matrix.shape
        if not self.width:
            raise ModelError("No state has a finite value, so there is no linear program to write.")
        self.average = isinstance(self.criterion, Average)
        self.two_blocks = self.balance.rows[-1].kind == "transient"
        self.timed = self.balance.rows[0].period is not None
        self.limits = as_limits(subject_to, self.mdp, horizon(self.criterion))
        self.sides = list(map(self._side, self.limits))

    def _side(self, limit: Limit) -> Side:
        blocks, (expression, bound) = self.balance.rows, linear(limit)
        pairs, every_pair = np.asarray(blocks[0].pair), np.arange(self.mdp.dynamics.pairs)
        if isinstance(self.criterion, Total) and not np.array_equal(pairs, every_pair):
            raise ModelError(
                "Under dp.Total, limits can be written out only if every value is finite and no "
                "cycle is free. dp.solve takes them in any case."
            )
        weights = [np.zeros(len(block.state)) for block in blocks]
        for period, by_pair, resting in rates(expression, self.mdp, self.criterion):
            states, pairs = blocks[period].state, np.asarray(blocks[period].pair)
            weights[period] += np.where(pairs >= 0, by_pair[pairs], resting[states])
        relation = limit.relation.replace("==", "=")
        return Side(str(limit), str(expression), np.concatenate(weights), relation, bound)

    @cached_property
    def matrix(self) -> sp.csr_array:
        """M, with a further column for each side constraint."""
        columns = [sp.csr_array(side.weights[:, None]) for side in self.sides]
        return sp.hstack([self.balance.matrix, *columns], format="csr")

    @property
    def supply(self) -> Floats:
        return np.append(self.balance.supply @ self.question.start, [s.bound for s in self.sides])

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
