"""A model's pair of linear programs, with a name for every variable."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.constraints import Ratio
from dpopt.core.criteria.lp_data import LPBlock
from dpopt.core.parsing import Limits, as_limits
from dpopt.core.question import Question
from dpopt.solvers.constrained.reduction import linear
from dpopt.solvers.formulation import Formulation
from dpopt.teaching.formulas import Symbol
from dpopt.teaching.page import name
from dpopt.teaching.rationals import coefficient, fraction

LETTERS = {"occupancy": "x", "transient": "y", "value": "v", "bias": "h", "gain": "g"}
REST = "(rest)"

Place = tuple[int | None, int]  # a period, if there are periods, and a state


class Entry(NamedTuple):
    """What a row or a column of M stands for; see `LPBlock`."""

    kind: str
    period: int | None
    state: int
    pair: int | None


class SideConstraint(NamedTuple):
    """A side constraint of the dual: weights·x, a relation and a limit."""

    name: str
    quantity: str
    weights: Floats
    relation: str
    limit: float
    denominator: Floats | None  # of a ratio that was multiplied out, with its constant term last


class NamedQuestion:
    """A question, with words for its states, actions and variables."""

    def __init__(self, question: Question, weights: Floats | None = None) -> None:
        self.question, self.mdp, self.criterion = question, question.mdp, question.criterion
        self.weights, self.sign = weights, int(self.mdp.sign)
        self.average, periods = self.criterion.has_gain, self.criterion.horizon
        self.timed = periods is not None
        self.periods: Sequence[int | None] = range(periods) if periods else [None]

    @cached_property
    def states(self) -> Any:
        return labels.flat(self.mdp.states)

    @cached_property
    def discount_rate(self) -> Fraction:
        """Per unit of time, in a model with rates or durations; otherwise 0."""
        return fraction(0.0 if self.mdp.durations is None else self.criterion.discount_rate)

    @property
    def discounted(self) -> bool:
        return bool(np.max(self.criterion.clock(self.mdp).lost) > 0)

    @property
    def goal(self) -> str:
        """What the objective measures, with a discount of 2/3 written so."""
        words = self.criterion.describe(self.mdp)
        return re.sub(r"\d+\.\d{13,}(?![e\d])", lambda long: coefficient(float(long[0])), words)

    @property
    def copies(self) -> str:
        """The sum of the weights, unless that is 1."""
        total = "1" if self.weights is None else coefficient(self.weights.sum())
        return "" if total == "1" else total

    def on_coefficients(self) -> Iterator[str]:
        """Sentences on what the coefficients include."""
        word, criterion = self.mdp.amount_name, self.criterion
        if self.mdp.continuous:
            yield f"The coefficients are rates, and the {word}s are per unit of time."
            if rate := self.discount_rate:
                yield f"A state's own coefficient includes the discount rate, {coefficient(rate)}."
        if criterion.horizon and criterion.last_value(self.mdp).any():
            yield f"The last period's {word}s include the terminal value."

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

    def place(self, entry: Entry) -> str:
        """A state, with its period if there are periods."""
        when = "" if entry.period is None else f" in period {entry.period}"
        return name(self.states[entry.state]) + when

    def index(self, places: Sequence[Place], **more: list[Any]) -> pd.Index:
        levels = {"period": [period for period, _ in places]} if self.timed else {}
        levels |= {"state": self.states[[state for _, state in places]], **more}
        flat = [pd.Index(list(v), name=key, tupleize_cols=False) for key, v in levels.items()]
        return flat[0] if len(flat) == 1 else pd.MultiIndex.from_arrays(flat)

    def pair_index(self, rows: Sequence[Entry]) -> pd.Index:
        return self.index([row[1:3] for row in rows], action=list(map(self.action, rows)))


class WrittenProgram(NamedQuestion):
    """The dual has a variable for each row of M, and a constraint for each column and limit."""

    def __init__(
        self, question: Question, weights: Floats | None = None, subject_to: Limits = ()
    ) -> None:
        super().__init__(question, weights)
        self.limits = as_limits(subject_to, self.mdp, self.criterion.horizon)
        lp = Formulation(question, self.limits, weights)
        self.lp_data, self.supply = lp.lp_data, np.append(lp.supply, lp.bounds)
        self.height, self.width = lp.matrix.shape
        self.matrix = sp.hstack([lp.matrix, lp.usage.T], format="csr")  # a column for each limit
        self.sides = []
        for limit, usage, rhs in zip(self.limits, lp.usage.toarray(), lp.bounds, strict=True):
            relation, whole = limit.relation.replace("==", "="), None
            if isinstance(ratio := limit.quantity, Ratio):
                whole = np.append(lp.coefficients(ratio.denominator), ratio.denominator.constant)
            self.sides.append(
                SideConstraint(str(limit), str(linear(limit)[0]), usage, relation, rhs, whole)
            )
        self.multichain = self.lp_data.rows[-1].kind == "transient"

    def row(self, at: int) -> Entry:
        return _entry(self.lp_data.rows, at)

    def column(self, at: int) -> Entry:
        return _entry(self.lp_data.columns, at)

    def dual_symbol(self, at: int) -> Symbol:
        return self.symbol(self.row(at))

    def primal_symbol(self, at: int) -> Symbol:
        if at < self.width:
            return self.symbol(self.column(at))
        return Symbol("price", (str(at - self.width + 1),) * (len(self.sides) > 1))


def _entry(blocks: list[LPBlock], at: int) -> Entry:
    for kind, states, pairs, period in blocks:
        if at < len(states):
            return Entry(kind, period, int(states[at]), None if pairs is None else int(pairs[at]))
        at -= len(states)
    raise IndexError(at)
