"""Solve a model by each method, none helped by another, and compare."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dpopt.builders import labels
from dpopt.checking.conditions import conditions
from dpopt.checking.report import (
    AGREES,
    COLUMNS,
    DISAGREES,
    YOUR_ACCURACY,
    CrossCheck,
    condition_table,
    method_table,
    unanswered,
)
from dpopt.core.mdp import MDP
from dpopt.core.parsing import as_limits, as_objective
from dpopt.criteria import Criterion, FiniteHorizon
from dpopt.criteria.balance import worth_sharing
from dpopt.errors import ConvergenceError, ModelError
from dpopt.kernels.base import EPSILON, Floats
from dpopt.results.evaluation import evaluate
from dpopt.results.iterate import Question, ask
from dpopt.results.measures import horizon
from dpopt.results.restated import restate
from dpopt.results.solution import Solution
from dpopt.solving.bounds import check_bounds
from dpopt.solving.options import Options, methods_for
from dpopt.solving.unconstrained import solve_unconstrained

LARGEST_LP = 5_000_000  # nonzeros; a solver would spend its time limit on reading a larger one
LARGEST_PROOF = 20_000_000  # nonzeros of a program that is only checked at a given basis


def crosscheck(
    mdp: MDP,
    criterion: Criterion,
    *,
    methods: Iterable[str] | None = None,
    tol: float | None = None,
    start: Any = None,
    subject_to: Any = (),
    objective: Any = None,
    value: Any = None,
    policy: Any = None,
    time_limit: float | None = 30.0,
) -> CrossCheck:
    """Solve by every method independently, and test that they agree within their error bounds.

    Args:
        methods: by default, all that apply to the criterion.
        tol: as in `solve`.
        start: as in `solve`.
        subject_to: as in `solve`. The whole linear program is then compared with Lagrangian
            relaxation solved by policy iteration, and the duality gap must be zero.
        objective: as in `solve`.
        value: your own value (or gain) by state, to be measured against the optimum. It agrees if
            it is within `tol`, or by default within 1e-6 of each value's size.
        policy: your own policy, in any form that `evaluate` takes; likewise.
        time_limit: seconds for each method. One that runs out is shown as unfinished.
    """
    question = restate(ask(mdp, criterion, start), as_objective(objective, mdp))
    if limits := as_limits(subject_to, mdp, horizon(criterion)):
        from dpopt.checking.limited import check_under_limits  # loads HiGHS

        if value is not None:
            raise ModelError("Under limits no value is optimal by state. Give a policy to check.")
        return check_under_limits(question, limits, methods, tol, policy, time_limit)
    mdp, criterion = question.mdp, question.criterion
    names = _usual_methods(criterion) if methods is None else labels.one_or_many(methods)
    runs = {
        name: Options.checked(criterion, name, tol, {"time_limit": time_limit}) for name in names
    }
    yours = None if value is None else mdp.sign * _your_value(mdp, value)
    policy = None if policy is None else criterion.read_policy(mdp, policy)
    rows, solutions, notes = _solve_all(question, runs)
    reference = min(solutions.values(), key=lambda solution: solution.error_bound, default=None)
    met = pd.DataFrame(columns=["violation", "allowed", "holds"])
    if reference is not None:
        check_bounds(reference)
        judge = _Judge(reference, notes)
        for name, solution in solutions.items():
            bound = solution.error_bound
            rows[name] |= judge.row(name, solution.answer.worth, solution.policy, bound, 2 * bound)
        allowed: Any = tol or _own_size_allowance(reference.answer.worth)
        judge.trusting = tol is None
        if yours is not None:
            first = allowed[0] if np.ndim(allowed) == 2 else allowed
            rows["your value"] = judge.row("your value", yours, None, first, 0.0)
        if policy is not None:
            rows["your policy"] = judge.row("your policy", None, policy, 0.0, allowed)
        met = conditions(solutions.get("primal_lp", reference), solutions.get("dual_lp", reference))
        tried = {name for name in runs if name.endswith("_lp")}
        if tried and not tried & set(solutions):
            met = pd.concat([met, *_from_basis(reference, time_limit)])
    return CrossCheck(question, method_table(rows), met, solutions, reference, notes)


def _usual_methods(criterion: Criterion) -> list[str]:
    if isinstance(criterion, FiniteHorizon):
        return [
            "backward_induction",
            "policy_iteration",
            "modified_policy_iteration",
            "primal_lp",
            "dual_lp",
        ]
    return [name for name in methods_for(criterion) if name not in ("auto", "backward_induction")]


def _own_size_allowance(worth: Floats) -> Floats:
    """A share of each value; where that is next to nothing, a smaller share of the small values."""
    size = np.nan_to_num(np.abs(worth), posinf=0.0)
    small = np.quantile(size[size > 0], 0.1, method="lower") if size.any() else 1.0
    return YOUR_ACCURACY * np.maximum(size, small / 1000)


def _your_value(mdp: MDP, value: Any) -> Floats:
    if isinstance(value, dict | pd.Series):
        value = dict.fromkeys(mdp.terminal, 0.0) | dict(value)
    return labels.by_state(mdp.states, value, "value", missing=np.nan)


def _nonzeros(question: Question, sharing: bool) -> int:
    """Of the linear program, which with `sharing` may have a variable for each distinct row."""
    model, periods = question.mdp.dynamics, horizon(question.criterion)
    if sharing and periods is None and worth_sharing(model):
        return len(model.data) + 2 * model.pairs
    return int(np.diff(model.indptr)[model.row_of_pair].sum()) * (periods or 1)


def _from_basis(reference: Solution, time_limit: float | None) -> list[pd.DataFrame]:
    from dpopt.checking.basis import from_basis  # loads HiGHS

    if _nonzeros(reference.question, sharing=False) > LARGEST_PROOF:
        return []
    verdict = from_basis(reference, np.inf if time_limit is None else time_limit)
    return [condition_table(verdict)] if verdict else []


def _solve_all(
    question: Question, runs: dict[str, Options]
) -> tuple[dict[str, dict[str, Any]], dict[str, Solution], list[str]]:
    mdp, criterion = question.mdp, question.criterion
    entries = _nonzeros(question, sharing=True)
    if isinstance(criterion, FiniteHorizon):
        criterion.last_value(mdp)
    else:
        criterion.reduce(mdp)  # a model with no answer is refused once, not skipped by each method
    rows: dict[str, dict[str, Any]] = {}
    solutions: dict[str, Solution] = {}
    notes: list[str] = []
    for name, options in runs.items():
        started = time.perf_counter()
        try:
            if name.endswith("_lp") and entries > LARGEST_LP:
                raise ModelError(f"Its {entries:,} nonzeros are more than {LARGEST_LP:,}.")
            solution = solutions[name] = solve_unconstrained(question, options)
        except (ConvergenceError, ModelError) as error:
            rows[name] = unanswered(name, error, time.perf_counter() - started, notes)
        else:
            rows[name] = {column: getattr(solution, column, np.nan) for column in COLUMNS}
    return rows, solutions, notes


class _Judge:
    """Measures values and policies against the reference solution, and notes where they fail."""

    def __init__(self, reference: Solution, notes: list[str]) -> None:
        self.reference, self.notes = reference, notes
        # Without `tol` each value is right to 1e-8 of its own size. Trusting that keeps the error
        # bound of one huge value from excusing a wrong answer in every other state.
        self.trusting = False

    def _distance(
        self, what: str, worth: Floats, allowed: Any, error: float = 0.0
    ) -> tuple[float, bool]:
        reference = self.reference
        best = reference.answer.worth
        best = best[0] if best.ndim > worth.ndim else best
        distance = np.abs(np.subtract(worth, best, out=np.zeros_like(best), where=worth != best))
        rounding = 8 * EPSILON * np.nan_to_num(np.abs(best), posinf=0.0)
        doubt = error + reference.error_bound
        fails = ~(
            distance
            <= allowed + (np.minimum(doubt, allowed) if self.trusting else doubt) + rounding
        )
        if fails.any():
            worst = np.unravel_index(np.argmax(np.where(fails, distance, -1)), distance.shape)
            state = labels.show(reference.mdp.states[int(worst[-1])])
            self.notes.append(f"{what} {distance[worst]:.6g} in state {state}.")
        return float(distance.max()), not fails.any()

    def row(
        self, name: str, worth: Floats | None, policy: Any, error: Any, loss: Any
    ) -> dict[str, Any]:
        mdp, criterion, start, _ = self.reference.question
        row: dict[str, Any] = {}
        close = optimal = True
        if worth is not None:
            row["difference"], close = self._distance(f"{name} is off by", worth, error)
        if policy is not None:
            result = evaluate(mdp, criterion, policy, start=start)
            row["policy_loss"], optimal = self._distance(
                f"Following {name} loses", result.answer.worth, loss, result.error_bound
            )
            if worth is None:
                row["objective"] = result.objective
        elif worth is not None:
            row["objective"] = mdp.sign * float(start[start > 0] @ worth[start > 0])
        return row | {"status": AGREES if close and optimal else DISAGREES}
