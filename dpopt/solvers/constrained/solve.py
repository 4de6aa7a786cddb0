"""`solve` under limits."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dpopt.algorithms.budget import ROUNDED, Budget, Stop
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError, InfeasibleError, ModelError
from dpopt.solvers.constrained.conflicts import explain
from dpopt.solvers.constrained.decomposition import StoppedError
from dpopt.solvers.constrained.deterministic import BranchAndBound
from dpopt.solvers.constrained.goals import NoPolicyError
from dpopt.solvers.constrained.optimum import METHODS, Solver
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.constrained.solution import ConstrainedSolution, DeterministicSolution, Limited
from dpopt.solvers.lp.highs import SIMPLEX, typical
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import evaluate_policy
from dpopt.solvers.results.solution import Run

OPTIONS = ("time_limit", "max_iterations", "progress")
MILP_SECONDS = 60.0  # unless told otherwise, since an integer program may take for ever
LOOSEST = 1e-4  # of the objective's size: a larger error bound is no answer


def checked_options(criterion: Criterion, method: str, tol: Any, given: dict[str, Any]) -> Options:
    options = Options.checked(criterion, "auto", tol, {n: given[n] for n in OPTIONS if n in given})
    if method not in METHODS:
        raise ModelError(f"Method {method!r} cannot take limits. These can: {', '.join(METHODS)}.")
    for name, value in given.items():
        if name not in OPTIONS and value is not None and value is not False:
            raise ModelError(
                f"Option {name!r} does not go with limits. These do: {', '.join(OPTIONS)}."
            )
    return options


@contextmanager
def explained(solver: Solver) -> Iterator[None]:
    """Turns what the engines raise into errors in the user's terms."""
    try:
        yield
    except NoPolicyError as proof:
        raise explain(solver.reduction, solver, proof.prices) from None
    except UnboundedError:
        raise ModelError(
            "The objective is unbounded: a cycle can be repeated at will, and no limit stands in "
            "its way. Add one, or use dp.Average() or a discount."
        ) from None
    except StoppedError as stop:
        raise ConvergenceError(
            f"The decomposition {stop.why} before it had a policy that meets the limits."
        ) from None


def solve_constrained(
    question: Question,
    limits: Sequence[Limit],
    method: str,
    options: Options,
    deterministic: bool = False,
) -> Limited:
    budget = Budget(options.time_limit, options.max_iterations)
    solution = solve_with(
        Solver(ConstrainedReduction(question, limits), method, budget), options.tol, budget
    )
    return _deterministic(solution, options, budget) if deterministic else solution


def solve_with(solver: Solver, tol: float | None, budget: Budget) -> ConstrainedSolution:
    reduction, method, question = solver.reduction, solver.method, solver.reduction.question
    with explained(solver):
        optimum = solver.optimum(reduction.goal, tol, budget)
    name = "dual_lp" if solver.whole else "decomposition" if method == "auto" else method
    polishing = solver.decomposition.iterations if solver.whole else 0
    result = evaluate_policy(question, reduction.mixture(optimum.mixture), tol and tol / 8)
    outcome = optimum.outcome
    if not reduction.meets(
        result, reduction.goal.admitting(outcome.totals), RELATIVE * outcome.gross
    ):
        raise ConvergenceError("Rounding spoilt the policy: evaluated again, it breaks a limit.")
    run = Run(name, tol, solver.iterations, time.perf_counter() - budget.started, polishing)
    engines = [SIMPLEX] * bool(solver.whole) + ["decomposition"] * (
        not solver.whole or polishing > 0
    )
    run.engine = " + ".join(engines)
    solution = ConstrainedSolution(result, reduction, optimum, run)
    size = outcome.gross[0] + typical(reduction.problem.rows[[0]].data)
    rounded = not solution.error_bound <= (tol or LOOSEST * size)
    _require(solution, "The decomposition", optimum.failure or (ROUNDED if rounded else None))
    return solution


def _deterministic(relaxed: ConstrainedSolution, options: Options, budget: Budget) -> Limited:
    if not relaxed.policy.randomised:
        return DeterministicSolution(relaxed, relaxed, relaxed.run, relaxed.error_bound)
    if options.time_limit is None:
        budget = Budget(MILP_SECONDS)
    search = BranchAndBound(relaxed.reduction, relaxed.optimum.outcome, options.tol, budget)
    best, bound, nodes, method, failure = search.solve(
        column for _, column in relaxed.optimum.outcome.parts
    )
    if best is None and failure:
        raise ConvergenceError(f"The integer program {failure}, with no policy to show.")
    if best is None:
        raise InfeasibleError(
            "The limits are infeasible for a deterministic policy. One that randomises meets "
            f"them, with an objective of {relaxed.objective:.9g}: leave out deterministic=True."
        )
    gap = max(bound - best.mdp.sign * best.objective, 0.0 if failure else search.tol)
    run = Run(method, options.tol, nodes, time.perf_counter() - budget.started)
    solution = DeterministicSolution(best, relaxed, run, gap + best.error_bound)
    _require(solution, "The integer program", failure)
    return solution


def _require(solution: Limited, who: str, failure: Stop | None) -> None:
    if failure:
        solution.converged = solution.run.converged = False
        raise ConvergenceError(
            f"{who} {failure} with an error bound of {solution.error_bound:.3g}. Raise the limit, "
            "or ask for a larger tol. This error's .solution holds the best policy so far, which "
            "meets the limits.",
            solution,
        )
