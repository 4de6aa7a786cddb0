"""From the occupancy that solves a user's own convex program to a labelled solution."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import ConvergenceError, InfeasibleError, ModelError
from dpopt.solvers.constrained.decomposition import Decomposition
from dpopt.solvers.constrained.entry import EntryProblem
from dpopt.solvers.constrained.goals import ROUNDING, Goal, NoPolicyError
from dpopt.solvers.constrained.open_bound import ceiling, is_comparison, multipliers
from dpopt.solvers.constrained.prices import limits_table
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.constrained.recovery import Mixture, PolicyRecovery, in_proportion
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.lp import programs
from dpopt.solvers.results.evaluation import evaluate_policy
from dpopt.solvers.solution import Run, Solution, UnderLimits

ACCURACY = 1e-6  # to which a conic solver's flows are read; it aims at 1e-8 itself
MET = 1e-7  # of its size: a constraint that is missed by more leaves the optimum unproved


def solve_open(
    reduction: ConstrainedReduction,
    program: programs.Program,
    occupancy: cp.Variable,
    to_flows: sp.csr_array,
    solver: str | None,
    scale: float,
) -> Solution:
    """`program` has the balance first and then the limits; its objective was divided by `scale`."""
    started, problem, sides = time.perf_counter(), reduction.problem, program.constraints[1:]
    name = _run(program, solver)
    most = ceiling(program, occupancy, problem, to_flows)
    flows = to_flows @ np.maximum(occupancy.value, 0.0)
    for mixture in _readings(problem, flows):
        found = [chance * f for chance, w in mixture if (f := problem.flows(w)) is not None]
        real = np.sum(found, 0)
        if (
            len(found) == len(mixture)
            and np.abs(real - flows).sum() <= 100 * ACCURACY * flows.sum()
        ):
            used = to_flows.sum(axis=0)
            occupancy.value = np.divide(
                real @ to_flows, used**2, occupancy.value.copy(), where=used > 0
            )
            if all(_holds(side, 10 * ACCURACY) for side in sides):
                break
    else:
        raise ConvergenceError(
            f"No stationary policy or mixture was found that has the occupancy which {name} "
            "proposed, and so meets the constraints from the start. Try a discount, or rescale."
        )
    result = evaluate_policy(reduction.question, reduction.mixture(mixture))
    better = 1.0 if isinstance(program.objective, cp.Maximize) else -1.0
    rows = [_row(side, better * scale) for side in sides]
    for row, limit in enumerate(reduction.limits, 1):
        usage = result.measure(limit.quantity)
        denominator = reduction.denominator(row, problem.rows @ real)
        slack, price = rows[row - 1][3:]
        rows[row - 1] = [
            str(limit),
            usage,
            limit.rhs,
            slack / (denominator or 1.0),
            price * denominator,
        ]
    table = limits_table(rows)
    optimum = scale * float(program.objective.value)
    iterations = int(program.solver_stats.num_iters or 0)
    run = Run(f"cvxpy with {name}", None, iterations, time.perf_counter() - started)
    # A constraint that is missed by rounding may put the objective above the optimum, by its price.
    priced = [side for side in sides if multipliers(side).any()]
    over = sum(np.sum(np.abs(multipliers(side)) * side.violation()) for side in priced)
    error_bound = (
        abs(scale * most - better * optimum) + scale * over + ROUNDING * (abs(optimum) + scale)
    )
    error_bound = error_bound if all(_holds(side, MET) for side in sides) else np.inf
    return Solution.under_limits(
        result, run, error_bound, UnderLimits([], table, own_objective=optimum)
    )


def _run(program: programs.Program, solver: str | None) -> str:
    if not program.is_dcp():
        raise ModelError(
            "cvxpy cannot see that this program is convex. Maximise a concave objective or "
            "minimise a convex one, and write each constraint as convex <= concave."
        )
    parts = [program.objective.expr, *(a for side in program.constraints for a in side.args)]
    straight = all(part.is_pwl() for part in parts) and all(map(is_comparison, program.constraints))
    name = str(solver or (cp.HIGHS if straight else cp.CLARABEL)).upper()
    try:
        programs.run(program, name)
    except ConvergenceError:
        if program.status == cp.INFEASIBLE:
            raise InfeasibleError(f"{name} finds the constraints infeasible.") from None
        if program.status == cp.UNBOUNDED:
            raise ModelError(f"{name} finds the objective unbounded.") from None
        raise ConvergenceError(
            f"{name} could not solve the program. Rescale its terms, or name another solver."
        ) from None
    return name


def _holds(side: Any, share: float) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as for the logarithm of a zero
        size = max(np.abs(part.value).max() for part in side.args)
        return bool(np.max(side.violation()) <= share * ((size or 1.0) + 0.01))


def _row(side: Any, per_dual: float) -> list[Any]:
    """Usage, limit, slack and price, where the constraint compares one number with a constant."""
    text = " ".join(str(getattr(side, "label", None) or side).split())
    text = text if len(text) <= 60 else f"{text[:28]} ... {text[-27:]}"
    if (
        not is_comparison(side)
        or side.size > 1
        or not any(part.is_constant() for part in side.args)
    ):
        return [text, np.nan, np.nan, np.nan, np.nan]
    left, right = (np.asarray(part.value).item() for part in side.args)
    price = np.nan if side.dual_value is None else per_dual * np.asarray(side.dual_value).item()
    slack = (right - left) * (right - left > ACCURACY * abs(right))
    if side.args[1].is_constant():
        return [text, left, right, slack + 0.0, price + 0.0]
    return [text, right, left, slack + 0.0, -price + 0.0]


def _readings(problem: ConstrainedProblem, flows: Floats) -> Iterator[Mixture]:
    """An interior-point method leaves traces of flow everywhere, so try without them first."""
    fill = problem.best(
        np.eye(1, problem.rows.shape[0])[0] * (not problem.circling.any())
    ).column.choice
    for trace in (ACCURACY / 10, 0.0):
        cleared = np.where(flows > trace * flows.max(), flows, 0.0)
        yield [(1.0, weights := in_proportion(problem, cleared, fill))]
        if problem.recurrent:
            yield from _settled(problem, weights, cleared)


def _settled(problem: ConstrainedProblem, weights: Floats, flows: Floats) -> Iterator[Mixture]:
    """Ways to end up in each recurrent class with the probability that the flows give it."""
    label = LongRun(problem.chain(weights)).label[problem.graph.owner]
    rows = dyn.selector(label + 1, label.max() + 2, 1.0 * (label >= 0)).T.tocsr()
    shares = rows @ flows / (rows @ flows).sum()
    for passing in (False, True):
        way = EntryProblem.into(replace(problem, rows=rows), weights, flows, passing)
        for room in (0.0, ACCURACY) if way else ():
            assert way is not None
            goal = Goal(0 * shares, np.where(shares > 0, shares - room, -np.inf), shares + np.inf)
            with suppress(NoPolicyError):
                outcome = Decomposition(way.problem).maximise(goal)
                mixture: Sequence[Any] = PolicyRecovery(way.problem, goal, outcome).policy() or ()
                if mixture:
                    yield [(chance, way.lift(rule)) for chance, rule in mixture]
