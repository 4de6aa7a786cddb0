"""Solve a model by each method, none helped by another, and compare."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dpopt.analysis.checking.answers import read_occupancy
from dpopt.analysis.checking.attempts import Attempt, attempt
from dpopt.analysis.checking.basis import from_basis
from dpopt.analysis.checking.conditions import Condition
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.judging import Judge, Mark
from dpopt.analysis.checking.marking import Submission
from dpopt.analysis.checking.report import (
    AGREES,
    DISAGREES,
    CrossCheck,
    ProgramAnswer,
    condition_table,
    method_table,
)
from dpopt.analysis.checking.truncated import Truncated
from dpopt.analysis.checking.verdict import verdict
from dpopt.core import labels
from dpopt.core.builders.truncation import in_full
from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import Limits, ObjectiveLike
from dpopt.core.policy import PolicyLike
from dpopt.core.written import with_own_labels
from dpopt.errors import ConvergenceError, LabelError
from dpopt.solvers.carrying import labelled
from dpopt.solvers.lp.endings import NoOptimumError
from dpopt.solvers.options import Options, methods_for
from dpopt.solvers.results.evaluation import checked_tolerance
from dpopt.solvers.solve import pose, solve
from dpopt.solvers.truncation import is_truncated, like


@np.errstate(over="ignore", invalid="ignore")  # an absurd answer is marked, not warned of
def crosscheck(
    mdp: MDP,
    criterion: Criterion,
    *,
    methods: Iterable[str] | None = None,
    tol: float | None = None,
    start: Start = None,
    subject_to: Limits = (),
    objective: ObjectiveLike = None,
    value: ByState | None = None,
    policy: PolicyLike | None = None,
    occupancy: Mapping[Any, Any] | ArrayLike | None = None,
    bias: ByState | None = None,
    time_limit: float | None = 30.0,
) -> CrossCheck:
    """Test dynamic programming against the linear program's own answer, and mark one of yours.

    Your numbers agree if they are within `tol`; by default, within 1e-6 of their size or right to
    the digits given.

    Args:
        mdp: the model.
        criterion: what to optimise.
        methods: by default, all that apply. Passing takes a linear program and another method.
        tol: as in `solve`.
        start: as in `solve`.
        subject_to: as in `solve`. The whole linear program is then compared with Lagrangian
            relaxation solved by policy iteration.
        objective: as in `solve`.
        value: your own value (or gain) by state; on a finite horizon, by period too if you like.
        policy: your own policy, in any form that `evaluate` takes.
        occupancy: your own flow from `start`, by (state, action) or as states x actions.
        bias: your own relative values under `Average`, which may be off by a constant.
        time_limit: seconds for each method. One that runs out is shown as unfinished.

    Returns:
        The table of methods, the optimality conditions, notes on what is wrong, and a verdict.

    Raises:
        ModelError: a method does not apply, or an answer of yours does not fit the model.
        InfeasibleError: no policy meets the limits.

    Examples:
        >>> import dpopt as dp
        >>> toymaker, criterion = dp.models.toymaker(), dp.Discounted(0.9)
        >>> dp.crosscheck(toymaker, criterion, value=[22.2, 12.3]).agree
        True
        >>> dp.crosscheck(toymaker, criterion, value=[15.5, 5.6]).verdict
        'FAILED: your value.'
    """
    value, policy, occupancy, bias = (
        with_own_labels(mdp, a) for a in (value, policy, occupancy, bias)
    )
    subject_to, truncated = labels.one_or_many(subject_to), None
    if policy is not None or occupancy is not None:  # which may take any action
        mdp = in_full(mdp)

    def holds_flows(model: MDP) -> bool:
        try:
            if occupancy is not None:
                read_occupancy(ModelRows(*pose(model, criterion, start, (), None)), occupancy)
        except LabelError:
            return False
        return True

    if is_truncated(mdp):  # every method works on a model that is wide enough for the question
        start = labelled(mdp, start)
        solved = partial(
            solve, criterion=criterion, start=start, subject_to=subject_to, objective=objective
        )
        truncated = Truncated(mdp, criterion, solved, checked_tolerance(tol))
        occupancy = truncated.flows(occupancy)
        truncated.make_room(policy, holds_flows)
        mdp = truncated.model
    question, limits = pose(mdp, criterion, start, subject_to, objective)
    names = _usual_methods(criterion, limits) if methods is None else labels.one_or_many(methods)
    given = {"time_limit": time_limit}
    runs = {name: Options.checked(criterion, name, tol, given, bool(limits)) for name in names}
    rows = ModelRows(question, limits)
    yours = Submission(rows, value, bias, policy, occupancy, truncated)
    report = _check(rows, runs, yours, tol, time_limit)
    if truncated:
        found, table = truncated.found, report.table
        report.notes += truncated.notes
        if policy is not None and table.at["your policy", "status"] == DISAGREES:
            table.at["your policy", "objective"] = truncated.objective(policy)
        report.solutions = {name: like(found, one) for name, one in report.solutions.items()}
        report.reference = report.reference and like(found, report.reference)
    return report


def _check(
    rows: ModelRows,
    runs: dict[str, Options],
    yours: Submission,
    tol: float | None,
    time_limit: float | None,
) -> CrossCheck:
    question, limits = rows.question, rows.limits
    if not (limits or rows.timed):
        question.criterion.reduce(question.mdp)  # refuse a model with no answer, just once
    attempts = [attempt(question, limits, name, options) for name, options in runs.items()]

    solved = {tried.method: tried.solution for tried in attempts if tried.solution}
    dynamic = {tried.method: solved[tried.method] for tried in attempts if tried.is_dynamic}
    best = min(dynamic or solved, key=lambda name: solved[name].error_bound, default=None)
    marks: dict[str, Mark] = {}
    programs, certificate = {}, {}
    if best is not None:
        judge = Judge(rows, solved[best], tol)
        for tried in attempts:
            if tried.found is not None:
                marks[tried.method], claim = judge.program(tried)
                own = marks[tried.method].numbers["objective"]
                programs[tried.method] = ProgramAnswer(tried.engine, own, claim)
            elif isinstance(tried.error, NoOptimumError):
                marks[tried.method] = Mark(faults=[_first_sentence(tried.error)])
            elif tried.error is None:
                marks[tried.method] = judge.method(tried)
        certificate = judge.claim.conditions()
        if not (limits or programs) and any(tried.is_program for tried in attempts):
            certificate |= from_basis(solved[best], np.inf if time_limit is None else time_limit)
        marks |= yours.marks(judge)

    table, notes = _table(attempts, marks)
    notes += [f"{best}: {c.fault}" for c in certificate.values() if c.fault]
    return CrossCheck(
        question,
        method_table(table),
        condition_table(_shown(marks, best, certificate, runs)),
        solved,
        programs,
        solved.get(best or ""),
        notes,
        verdict(attempts, marks, best, certificate),
    )


def _usual_methods(criterion: Criterion, limits: Sequence[Limit]) -> list[str]:
    if limits:
        return ["dual_lp", "policy_iteration"]
    if criterion.horizon:
        stepping = ["backward_induction", "policy_iteration", "modified_policy_iteration"]
        return [*stepping, "primal_lp", "dual_lp"]
    return [name for name in methods_for(criterion) if name not in ("auto", "backward_induction")]


def _first_sentence(error: Exception) -> str:
    return str(error).split(". ")[0].rstrip(".") + "."


def _table(
    attempts: list[Attempt], marks: dict[str, Mark]
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """A row for each method and each answer of yours, and the notes on them."""
    table = {t.method: {"engine": t.engine, "seconds": t.seconds} for t in attempts}
    notes = []
    for tried in (tried for tried in attempts if tried.method not in marks):
        error = tried.error or ConvergenceError("No other answer was there to judge it by")
        status = "unfinished" if isinstance(error, ConvergenceError) else "skipped"
        table[tried.method]["status"] = status
        notes.append(f"{tried.method} is {status}. {_first_sentence(error)}")
    for name, mark in marks.items():
        status = DISAGREES if mark.faults else AGREES
        table[name] = table.get(name, {"engine": ""}) | mark.numbers | {"status": status}
        notes += [f"{name}: {fault}" for fault in mark.faults]
        if mark.rounding and not mark.faults:
            notes.append(f"{name}: It is right to the digits given, within {mark.rounding:g}.")
    return table, notes


def _shown(
    marks: dict[str, Mark], best: str | None, certificate: dict[str, Condition], methods: Any
) -> dict[str, tuple[Condition, str]]:
    """Each condition at its worst, and on whose answer: yours, or else the linear programs'.

    The reference's own are shown where they fail, or where there are no others.
    """
    measured = {name: mark.conditions for name, mark in marks.items() if mark.conditions}
    measured = {name: met for name, met in measured.items() if name not in methods} or measured
    own = {name: c for name, c in certificate.items() if not (c.holds and measured)}
    shown: dict[str, tuple[Condition, str]] = {}
    for whose, conditions in (*measured.items(), (best or "", own)):
        for name, condition in conditions.items():
            if name not in shown or condition.strain > shown[name][0].strain:
                shown[name] = condition, whose
    return shown
