"""A value and a policy with an error bound: what every result has, and all that an iterate has."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.kernels.base import Floats, Mask
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.errors import ModelError


class NotDefinedError(ModelError, AttributeError):
    """A result was asked for something that its criterion does not have."""


class Edge(NamedTuple):
    """Where a library model's truncation has a say in a result.

    Attributes:
        worth: the entries of `answer.worth` that are not those of the model without truncation.
        value: the same for `answer.value`. They differ under `Average`, where this is the bias.
        error: how far the truncation may have moved the other entries.
        metrics: the names of those that it has moved.
    """

    worth: Mask
    value: Mask
    error: float = 0.0
    metrics: tuple[str, ...] = ()


class Estimate:
    edge: Edge | None = None

    def __init__(self, question: Question, answer: Answer) -> None:
        self.question, self.answer = question, answer
        self.mdp, self.criterion = question.mdp, question.criterion
        self.error_bound = float(answer.error_bound)

    @property
    def truncated(self) -> Self:
        """The answer for `mdp` as it stands, as if its caps were real."""
        plain: Self = vars(self).get("_truncated", self)
        return plain

    def within(self, edge: Edge, policy: Policy | None = None) -> Self:
        """A copy that shows no number at this edge. `policy` has a wider model's actions there."""
        shown = copy(self)
        vars(shown).update(vars(self), edge=edge, _truncated=self)
        shown.error_bound += edge.error
        shown.policy = self.policy if policy is None else policy
        return shown

    def _shown(self, values: Floats) -> Floats:
        """Numbers shaped like `answer.value`, in the user's sign, and NaN at the edge."""
        values = self.mdp.sign * values + 0.0
        return np.where(self.edge.value, np.nan, values) if self.edge else values

    def _require(self, holds: Any, owner: str, what: str) -> None:
        if not holds:
            raise NotDefinedError(f"Only dp.{owner} has {what}; this is {self.criterion}.")

    @property
    def _worth(self) -> Floats:
        worth = self.answer.worth
        return worth[0] if worth.ndim == 2 else worth

    @property
    def value(self) -> pd.Series:
        """Each state's value: in the first period of a finite horizon; the gain of an average.

        Like the other results by state, it is NaN where a library model's truncation has a say.
        """
        values = self._worth * self.mdp.sign + 0.0
        if self.edge:
            values[np.atleast_2d(self.edge.worth)[0]] = np.nan
        return pd.Series(
            values, self.mdp.states, name="value" if self.answer.gain is None else "gain"
        )

    @property
    def gain(self) -> pd.Series:
        """The long-run average from each state."""
        self._require(self.criterion.has_gain, "Average", "a gain")
        return self.value

    @property
    def value_by_period(self) -> pd.DataFrame:
        """A row for each period, and a last one that holds the terminal value."""
        self._require(self.criterion.horizon, "FiniteHorizon", "values by period")
        periods = pd.RangeIndex(len(self.answer.value), name="period")
        return pd.DataFrame(self._shown(self.answer.value), periods, self.mdp.states)

    @property
    def objective(self) -> float:
        """The value weighted by the start distribution."""
        used = self.question.start > 0
        with np.errstate(invalid="ignore"):
            mean = float((self.question.start[used] * self._worth[used]).sum())
        return self.mdp.sign * mean + 0.0

    @cached_property
    def policy(self) -> Policy:
        """The action by state."""
        return self.criterion.make_policy(self.mdp, self.answer.policy)


class Iterate(Estimate):
    """One step of a method. `error_bound` may be infinite while no cheap bound applies."""

    def __init__(self, question: Question, answer: Answer, iteration: int, residual: float) -> None:
        super().__init__(question, answer)
        self.iteration, self.residual = iteration, residual

    @property
    def relative_value(self) -> pd.Series:
        """The method's current estimate of the bias, up to a constant."""
        self._require(self.criterion.has_gain, "Average", "relative values")
        values = self._shown(self.answer.value)
        return pd.Series(values, self.mdp.states, name="relative_value")

    def __repr__(self) -> str:
        return (
            f"Iterate({self.iteration}, objective={self.objective:.10g}, "
            f"residual={self.residual:.3g}, error_bound={self.error_bound:.3g})"
        )


class History(list[Iterate]):
    """The iterates of a run, in order."""

    def _frame(self, rows: Sequence[Any]) -> pd.DataFrame:
        return pd.DataFrame(rows, pd.Index([step.iteration for step in self], name="iteration"))

    def to_frame(self) -> pd.DataFrame:
        """Objective, residual and error bound by iteration."""
        columns = ("objective", "residual", "error_bound")
        return self._frame([{name: getattr(step, name) for name in columns} for step in self])

    @property
    def values(self) -> pd.DataFrame:
        """Iterations x states."""
        return self._frame([step.value for step in self])

    @property
    def policies(self) -> pd.DataFrame:
        """Iterations x states."""
        return self._frame([step.policy.to_series() for step in self])

    def __repr__(self) -> str:
        return self.to_frame().to_string(max_rows=30)
