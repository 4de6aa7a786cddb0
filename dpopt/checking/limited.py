"""The cross-check under limits: the whole linear program against Lagrangian relaxation.

For any prices of the right sign, the unconstrained optimum of the priced model bounds the
constrained one. A policy that meets the limits and attains that bound is therefore optimal. Both
sides are measured here on the user's own model, and not on the solvers' arrays.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dpopt.builders import labels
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
from dpopt.constrained.ledger import linear
from dpopt.constrained.solution import ConstrainedSolution
from dpopt.constrained.solve import checked_options, solve_constrained
from dpopt.core.constraints import Limit, Objective
from dpopt.criteria import Total
from dpopt.errors import ConvergenceError, ModelError
from dpopt.kernels.base import Floats
from dpopt.results.evaluation import Evaluation, evaluate_policy
from dpopt.results.iterate import Question
from dpopt.results.restated import Restated, restate
from dpopt.results.solution import Solution
from dpopt.solving.bounds import check_bounds
from dpopt.solving.options import Options
from dpopt.solving.unconstrained import solve_unconstrained

ROUNDING = 1e-8


def check_under_limits(
    question: Question,
    limits: Sequence[Limit],
    methods: Iterable[str] | None,
    tol: float | None,
    policy: Any,
    time_limit: float | None,
) -> CrossCheck:
    criterion, given = question.criterion, {"time_limit": time_limit}
    names = ["dual_lp", "policy_iteration"] if methods is None else labels.one_or_many(methods)
    runs = {name: checked_options(criterion, name, tol, given) for name in names}
    policy = None if policy is None else criterion.read_policy(question.mdp, policy)
    rows: dict[str, dict[str, Any]] = {}
    solved: dict[str, Any] = {}
    notes: list[str] = []
    for name, options in runs.items():
        started = time.perf_counter()
        try:
            solved[name] = solve_constrained(question, limits, name, options)
            rows[name] = {column: getattr(solved[name], column, np.nan) for column in COLUMNS}
        except ConvergenceError as error:
            rows[name] = unanswered(name, error, time.perf_counter() - started, notes)
    reference = min(solved.values(), key=lambda solution: solution.error_bound, default=None)
    met = {}
    if reference is not None:
        check_bounds(reference)
        judged = {name: (found, found.error_bound, ROUNDING) for name, found in solved.items()}
        if policy is not None:
            allowed = tol or YOUR_ACCURACY * abs(reference.objective)
            judged["your policy"] = evaluate_policy(question, policy), allowed, YOUR_ACCURACY
        for name, (result, allowed, close) in judged.items():
            rows[name] = rows.get(name, {}) | _row(name, result, reference, allowed, close, notes)
        met = _conditions(solved.get("dual_lp", reference), notes)
    return CrossCheck(question, method_table(rows), condition_table(met), solved, reference, notes)


def _sides(limits: Sequence[Limit]) -> Floats:
    return np.array([limit.side for limit in limits])


def _overuse(result: Evaluation, limits: Sequence[Limit]) -> Floats:
    """Each limit's left side less its right, with ratios multiplied out."""
    sides = map(linear, limits)
    return np.array([result.measure(terms - terms.constant) - bound for terms, bound in sides])


def _breaches(result: Evaluation, solution: ConstrainedSolution) -> Floats:
    """By how much of its size the result misses each of the solution's limits."""
    over, limits = _overuse(result, solution.limits), solution.limits
    over = np.where(_sides(limits) == 0, np.abs(over), _sides(limits) * over)
    gross = solution.optimum.outcome.gross[1:][: len(over)]
    sizes = np.maximum(gross, [abs(linear(limit)[1]) for limit in limits])
    return np.maximum(over, 0.0) / np.where(sizes > 0, sizes, 1.0)


def _row(
    name: str, result: Evaluation, best: Any, allowed: float, close: float, notes: list[str]
) -> dict[str, Any]:
    loss, before = best.mdp.sign * (best.objective - result.objective), len(notes)
    for k in np.flatnonzero(~(_breaches(result, best) <= close)):
        usage = result.measure(best.limits[k].quantity)
        notes.append(f"Following {name} breaks the limit {best.limits[k]}, at {usage:.9g}.")
    if len(notes) == before and not abs(loss) <= allowed + best.error_bound:
        notes.append(f"The objective of {name} is off by {abs(loss):.6g}.")
    row = {"objective": result.objective, "difference": abs(loss), "policy_loss": max(loss, 0.0)}
    return row | {"status": AGREES if len(notes) == before else DISAGREES}


def _conditions(solution: ConstrainedSolution, notes: list[str]) -> dict[str, tuple[float, float]]:
    optimum, limits, sign = solution.optimum, solution.limits, solution.mdp.sign
    prices = optimum.outcome.prices[1:][: len(limits)]  # for maximising
    allowed = solution.error_bound + ROUNDING * optimum.outcome.size(optimum.goal)
    gap, error = abs(optimum.ceiling - sign * solution.objective), 0.0
    if (relaxed := _relaxed(solution, sign * prices)) is None:
        notes.append("The priced model has no total of its own, so the solver's bound stands in.")
    else:
        charge = sign * float(prices @ [linear(limit)[1] for limit in limits])
        gap, error = abs(relaxed.objective + charge - solution.objective), relaxed.error_bound
    return {
        "limits hold from the start": (_breaches(solution, solution).max(), ROUNDING),
        "signs of the prices": (max(0.0, *(-_sides(limits) * prices)), 0.0),
        "complementary slackness": (np.abs(prices * _overuse(solution, limits)).sum(), allowed),
        "duality gap": (gap, allowed + error),
    }


def _relaxed(solution: ConstrainedSolution, prices: Floats) -> Solution | None:
    """The unconstrained optimum, by policy iteration, when each limited amount is charged for."""
    question, asked = solution.question, solution.question.as_asked
    if isinstance(asked.criterion, Total) and solution.ledger.arena.circling.any():
        if solution.ledger.free.any():
            return None
        # A cycle that is level at these prices is still no place to stay for ever.
        asked = asked._replace(criterion=Total(must_stop=True))
    own = asked.mdp.metric(asked.mdp.amount_name)
    paid = question.objective.expression if isinstance(question, Restated) else own
    for price, limit in zip(prices, solution.limits, strict=True):
        paid -= float(price) * linear(limit)[0]
    try:
        priced = restate(asked, Objective(paid, question.mdp.sense))
        relaxed = solve_unconstrained(priced, Options("policy_iteration"))
    except (ModelError, ConvergenceError):
        return None
    return relaxed if np.isfinite(relaxed.objective) else None
