"""Marking an answer about a library model, whose truncation has a say in some states."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats, Mask
from dpopt.core import labels
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.question import ask
from dpopt.errors import DpoptError, ModelError
from dpopt.solvers.carrying import (
    GUESSED,
    Rule,
    could_be_state,
    known_sizes,
    labelled,
    with_actions_of,
)
from dpopt.solvers.results.evaluation import by_pair
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import evaluate
from dpopt.solvers.widening import first_wide_enough


class Truncated:
    """Reads someone's answers for the model `own` as answers for `model`, with its caps.

    They are marked only in the states for which dpopt has the right answer. `solved` answers the
    question from any truncation on, and `tol` is the user's.
    """

    def __init__(
        self, own: MDP, criterion: Criterion, solved: Callable[..., Solution], tol: float | None
    ) -> None:
        self.own, self.criterion, self.solved, self.tol = own, criterion, solved, tol
        self.unmarked: Counter[str] = Counter()
        self._solve(own)

    def _solve(self, first: MDP) -> None:
        found = self.solved(first)
        if self.tol and found.edge and found.edge.error > self.tol / 4:
            found = self.solved(first, tol=self.tol)
        self.found, self.model = found, found.question.as_asked.mdp

    def make_room(self, policy: Any, holds_flows: Callable[[MDP], bool]) -> None:
        """Widen the model until it has the actions that the policy takes, and holds the flows."""
        rule = None if policy is None else Rule(self.own, self.criterion, policy)
        marked = self.model.states[~self._hidden("bias").all(0)].intersection(self.own.states)

        def fits(model: MDP) -> bool:
            with suppress(ModelError):  # a fault in the policy is named when it is marked
                if rule and rule.clipped(model).isin(marked).any():
                    return False
            return holds_flows(model)

        wider = first_wide_enough(self.own, self.model, self.criterion, fits)
        if wider is not self.model:
            self._solve(wider)

    def _hidden(self, what: str) -> Mask:
        """By period and state."""
        if (edge := self.found.edge) is None:
            return np.zeros(np.atleast_2d(self.found.answer.value).shape, bool)
        return np.atleast_2d(edge.value if what == "bias" else edge.worth)

    @cached_property
    def _may_hide(self) -> Mask:
        """The states at which a solve with other settings may have shown NaN."""
        found = self.found
        owner = np.concatenate([stage.mdp.owner for stage in found.stages])
        visits = np.bincount(owner, found.flows, len(self.model.states))
        return (visits <= GUESSED * visits.sum()) & self._hidden("bias").any()

    def numbers(self, given: Any, what: str, period: int) -> Floats:
        """A "value" or a "bias" by state of `model`; NaN where it is not marked."""
        states, hidden, given = self.model.states, self._hidden(what)[period], self._listed(given)
        if not isinstance(given, Mapping | pd.Series):
            return np.where(hidden, np.nan, labels.by_state(states, given, what))
        keys, numbers = list(given.keys()), labels.numbers([x for _, x in given.items()], what)
        at = labels.lookup(states, keys)
        for k in np.flatnonzero(at < 0):
            if not could_be_state(self.model, keys[k]):
                at[k] = labels.position(states, keys[k])  # which names a stray label
        values, listed = np.full(len(states), np.nan), np.isin(np.arange(len(states)), at)
        values[at[at >= 0]] = numbers[at >= 0]
        needed = ~hidden & states.isin(self.own.states) & np.isnan(values)
        if len(bad := np.flatnonzero(needed & ~(listed & self._may_hide))):
            raise ModelError(f"{what} has no number for state {labels.show(states[bad[0]])}.")
        values[hidden] = np.nan
        self.unmarked[what] += int(
            (~np.isnan(numbers)).sum() - (~np.isnan(values)).sum() + needed.sum()
        )
        return values

    def _listed(self, given: Any) -> Any:
        given = labelled(self.own, given)
        if isinstance(given, np.ndarray) and given.ndim:  # of a length that fits no truncation
            return pd.Series(labels.by_state(self.own.states, given, "The list"), self.own.states)
        return given

    def flows(self, given: Any) -> Any:
        """An occupancy with its labels, if it is a bare array for some truncation."""
        for mdp in known_sizes(self.own) if isinstance(given, list | np.ndarray) else ():
            stages, periods = self.criterion.models(mdp), self.criterion.horizon
            shape = labels.numbers(given, "occupancy").shape
            if shape == (sum(stage.dynamics.pairs for stage in stages),):
                return by_pair(ask(mdp, self.criterion), np.asarray(given), "occupancy")
            if shape == (len(mdp.states), len(mdp.action_labels)) and not periods:
                return pd.DataFrame(given, labels.flat(mdp.states), mdp.action_labels)
        return given

    def policy(self, given: Any) -> Any:
        """At the edge it takes the truncated model's own optimal actions."""
        found, rule = self.found, Rule(self.own, self.criterion, given)
        edge = found.edge.value if found.edge and found.edge.value.any() else None
        if self.model is not self.own or rule.own is None or edge is not None:
            with suppress(ModelError):  # then it is read as it was typed, and any fault is named
                given = rule.on(self.model)
                if edge is not None and not found.constrained:
                    return with_actions_of(given, found.truncated.policy, edge)
        return given

    def objective(self, policy: Any) -> float:
        """A policy's own, with no help at the edge; NaN if no truncation is wide enough for it."""
        question = self.found.question
        start = pd.Series(question.start, self.model.states)[question.start > 0]
        with suppress(DpoptError):
            result = evaluate(self.own, self.criterion, policy, start=start)
            goal = getattr(question, "objective", None)
            return result.measure(goal.expression) if goal else result.objective
        return np.nan

    @property
    def notes(self) -> list[str]:
        return [
            f"your {what}: {count:,} of its entries were not marked, as they lie near or past the "
            "truncation that the model chose. To have one marked, give its state as the start."
            for what, count in self.unmarked.items()
            if count
        ]
