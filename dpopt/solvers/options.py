"""The table of methods, and the checking of their options."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.auto import auto
from dpopt.algorithms.backward_induction import backward_induction
from dpopt.algorithms.budget import MAX_ITERATIONS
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
from dpopt.core.criteria import Average, Criterion, Discounted, FiniteHorizon, Total
from dpopt.core.question import Question
from dpopt.errors import ModelError
from dpopt.solvers.results.evaluation import checked_tolerance

EVERY = (Discounted, Average, Total, FiniteHorizon)
TOTALS = (Discounted, Total, FiniteHorizon)
WARM = ("initial_value", "initial_policy", "max_iterations", "history")


class MethodEntry(NamedTuple):
    steps: Method | None  # None for a linear program
    criteria: tuple[type[Criterion], ...]
    options: tuple[str, ...]


METHODS = {
    "auto": MethodEntry(auto, EVERY, WARM),
    "value_iteration": MethodEntry(value_iteration, EVERY, (*WARM, "stop")),
    "gauss_seidel": MethodEntry(gauss_seidel, TOTALS, (*WARM, "order")),
    "prioritized_sweeping": MethodEntry(prioritized_sweeping, TOTALS, WARM),
    "policy_iteration": MethodEntry(policy_iteration, EVERY, (*WARM, "evaluation")),
    "modified_policy_iteration": MethodEntry(modified_policy_iteration, EVERY, (*WARM, "m")),
    "primal_lp": MethodEntry(None, EVERY, ("solver",)),
    "dual_lp": MethodEntry(None, EVERY, ("solver",)),
    "backward_induction": MethodEntry(backward_induction, TOTALS, ("history",)),
}


def methods_for(criterion: Criterion) -> list[str]:
    return [name for name, entry in METHODS.items() if isinstance(criterion, entry.criteria)]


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

    @staticmethod
    def checked(criterion: Criterion, method: str, tol: Any, given: dict[str, Any]) -> "Options":
        working = methods_for(criterion)
        if method not in working:
            fault = f"There is no method {method!r}.{labels.suggestion(method, METHODS)}"
            if method in list(METHODS):
                fault = f"Method {method!r} does not apply to dp.{type(criterion).__name__}."
            raise ModelError(f"{fault} These work: {', '.join(working)}.")
        known = [field.name for field in fields(Options)]
        for name, value in given.items():
            if name not in known:
                raise ModelError(f"There is no option {name!r}.{labels.suggestion(name, known)}")
            takers = [other for other, entry in METHODS.items() if name in entry.options]
            if takers and method not in takers and value is not None and value is not False:
                raise ModelError(f"Option {name!r} is for {', '.join(takers)}, not for {method!r}.")
        options = Options(method, checked_tolerance(tol), **given)
        options._check_values(criterion)
        return options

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
        if self.stop == "classical" and not criterion.fades:
            raise ModelError("The classical stopping rule needs dp.Discounted.")

    def settings(self, question: Question, reduction: Reduction) -> Settings:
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
            max_iterations=self.max_iterations or MAX_ITERATIONS,
            time_limit=np.inf if self.time_limit is None else self.time_limit,
            span=self.stop != "classical",
            m=self.m or Settings.m,
            order=order,
            evaluation=self.evaluation or "auto",
            value=value,
            policy=policy,
            progress=self.progress,
        )
