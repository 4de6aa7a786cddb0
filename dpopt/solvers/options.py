"""The table of methods, and the checking of their options."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.auto import auto
from dpopt.algorithms.backward_induction import backward_induction
from dpopt.algorithms.budget import Budget
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Method, Settings
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.algorithms.prioritized_sweeping import prioritized_sweeping
from dpopt.algorithms.reductions import Reduction
from dpopt.algorithms.value_iteration import (
    gauss_seidel,
    modified_policy_iteration,
    value_iteration,
)
from dpopt.core import labels
from dpopt.core.criteria import Criterion
from dpopt.core.question import Question
from dpopt.errors import ModelError
from dpopt.solvers.results.evaluation import checked_tolerance

ALWAYS = ("time_limit", "progress")
WARM = ("initial_value", "initial_policy", "max_iterations", "history")
UNDER_LIMITS = ("max_iterations", "deterministic")  # whichever method is named
BACKWARDS = ("auto", "backward_induction", "value_iteration")  # the same thing on a finite horizon


class MethodEntry(NamedTuple):
    steps: Method | None  # None for a linear program, and for the decomposition
    options: tuple[str, ...] | None  # besides `tol` and ALWAYS; None if it needs limits
    takes_limits: bool = False
    finds_gain: bool = True  # it serves the average criterion too


METHODS = {
    "auto": MethodEntry(auto, WARM, takes_limits=True),
    "value_iteration": MethodEntry(value_iteration, (*WARM, "stop")),
    "gauss_seidel": MethodEntry(gauss_seidel, (*WARM, "order"), finds_gain=False),
    "prioritized_sweeping": MethodEntry(prioritized_sweeping, WARM, finds_gain=False),
    "policy_iteration": MethodEntry(policy_iteration, (*WARM, "evaluation"), takes_limits=True),
    "modified_policy_iteration": MethodEntry(modified_policy_iteration, (*WARM, "m")),
    "primal_lp": MethodEntry(None, ("solver",)),
    "dual_lp": MethodEntry(None, ("solver",), takes_limits=True),
    "backward_induction": MethodEntry(backward_induction, ("history",), finds_gain=False),
    "decomposition": MethodEntry(None, None, takes_limits=True),
}


def methods_for(criterion: Criterion, limits: bool = False) -> list[str]:
    if limits:
        return [name for name, entry in METHODS.items() if entry.takes_limits]
    plain = {name: entry for name, entry in METHODS.items() if entry.options is not None}
    return [name for name, entry in plain.items() if entry.finds_gain or not criterion.has_gain]


@dataclass(frozen=True)
class Options:
    """The options of `solve`, as the user gave them."""

    method: str
    tol: float | None = None
    time_limit: float | None = None
    progress: bool | None = None
    max_iterations: int | None = None
    initial_value: Any = None
    initial_policy: Any = None
    history: bool | None = None
    stop: str | None = None
    order: Any = None
    evaluation: Any = None
    m: int | None = None
    solver: str | None = None
    deterministic: bool = False

    @staticmethod
    def checked(
        criterion: Criterion, method: str, tol: Any, given: dict[str, Any], limits: bool = False
    ) -> "Options":
        """Refuses a method that does not apply, and any option that the method would ignore."""
        if method not in (working := methods_for(criterion, limits)):
            fault = f"There is no method {method!r}.{labels.suggestion(method, METHODS)}"
            if method in list(METHODS):
                fault = f"Method {method!r} does not apply to dp.{type(criterion).__name__}."
                if limits or METHODS[method].options is None:
                    fault = f"Method {method!r} {'cannot take' if limits else 'needs'} limits."
            raise ModelError(f"{fault} These work: {', '.join(working)}.")
        known = [field.name for field in fields(Options)]
        taken = (*ALWAYS, *(UNDER_LIMITS if limits else METHODS[method].options or ()))
        for name, value in given.items():
            if name not in known:
                raise ModelError(f"There is no option {name!r}.{labels.suggestion(name, known)}")
            if name in taken or value is None or value is False:
                continue
            if limits:
                raise ModelError(
                    f"Option {name!r} does not go with limits. These do: {', '.join(taken)}."
                )
            takers = [other for other, entry in METHODS.items() if name in (entry.options or ())]
            raise ModelError(f"Option {name!r} is for {', '.join(takers)}, not for {method!r}.")
        options = Options(method, checked_tolerance(tol), **given)
        options._check_values(criterion)
        if criterion.horizon and method in BACKWARDS and not limits:
            options._check_backwards(criterion.horizon)
        return options

    def _check_backwards(self, periods: int) -> None:
        short = self.max_iterations is not None and self.max_iterations < periods
        if short or self.initial_value is not None or self.initial_policy is not None:
            raise ModelError(
                f"On a finite horizon {self.method!r} is backward induction: it starts from the "
                f"terminal value, and takes {periods:,} iterations. Leave out "
                f"{'max_iterations' if short else 'the warm start'}."
            )

    def _check_values(self, criterion: Criterion) -> None:
        for name in ("max_iterations", "m"):
            count = getattr(self, name)
            if count is not None and not (isinstance(count, int | np.integer) and count >= 1):
                raise ModelError(f"{name} must be a whole number, 1 or more, not {count!r}.")
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, int | float | np.number) and limit >= 0):
            raise ModelError(f"time_limit must be a number of seconds, not {limit!r}.")
        for name, allowed in (
            ("stop", ("span", "classical")),
            ("evaluation", ("auto", "direct", "iterative")),
        ):
            if getattr(self, name) not in (None, *allowed):
                raise ModelError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if self.initial_value is not None and self.initial_policy is not None:
            raise ModelError("Give one warm start: initial_value or initial_policy.")
        if self.stop == "classical" and not criterion.discounts_for_ever:
            raise ModelError("The classical stopping rule needs dp.Discounted.")

    def settings(
        self, question: Question, reduction: Reduction, budget: Budget | None = None
    ) -> Settings:
        """The same options in the array problem's numbering."""
        mdp, criterion, model = question.mdp, question.criterion, reduction.problem.model
        value = policy = order = None
        if self.initial_value is not None:
            given = mdp.sign * labels.by_state(mdp.states, self.initial_value, "initial_value")
            value = reduction.value(np.where(np.abs(given) < 1e200, given, 0.0))
            value[dyn.terminals(model)] = 0.0
        if self.initial_policy is not None:
            policy = reduction.policy(
                criterion.choice(criterion.read_policy(mdp, self.initial_policy))
            )
        if self.order is not None:
            listed = labels.positions(mdp.states, labels.one_or_many(self.order)).astype(np.int32)
            if len(missed := np.setdiff1d(mdp.owner, listed)):
                state = labels.show(mdp.states[missed[0]])
                raise ModelError(
                    f"order leaves out state {state}; it must list each at least once."
                )
            order = reduction.order(listed)
        return Settings(
            tol=self.tol,
            budget=budget or Budget(),
            span=self.stop != "classical",
            m=self.m or Settings.m,
            order=order,
            evaluation=self.evaluation or "auto",
            value=value,
            policy=policy,
        )
