"""`solve` under limits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from dpopt.algorithms.budget import ROUNDED, Budget, Stop
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.core.constraints import Limit
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError, InfeasibleError, ModelError
from dpopt.solvers.constrained.conflicts import explain
from dpopt.solvers.constrained.decomposition import MAX_SUBPROBLEMS, StoppedError
from dpopt.solvers.constrained.deterministic import BranchAndBound
from dpopt.solvers.constrained.endless import NoFiniteTotalError
from dpopt.solvers.constrained.goals import ROUNDING, NoPolicyError
from dpopt.solvers.constrained.infinite import InfiniteOptimumError, no_finite_total
from dpopt.solvers.constrained.optimum import Solver
from dpopt.solvers.constrained.prices import priced_slack, shadow_prices, usage_table
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.lp.highs import SIMPLEX
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy
from dpopt.solvers.solution import Run, Solution, UnderLimits

MILP_SECONDS = 60.0  # unless told otherwise, since an integer program may take for ever
LOOSEST = 1e-4  # of the objective's size: a larger error bound is no answer


@contextmanager
def explained(solver: Solver) -> Iterator[None]:
    """Turns what the engines raise into errors in the user's terms."""
    try:
        yield
    except NoPolicyError as proof:
        if not (reduction := solver.reduction).leaves_out:
            raise explain(reduction, solver, proof.prices) from None
        # Only a limit that the goal has counts: a frontier's first one just names its metric.
        held = np.isfinite(reduction.goal.lower) | np.isfinite(reduction.goal.upper)
        raise no_finite_total(
            reduction.question, list(compress(reduction.limits, held[1:]))
        ) from None
    except UnboundedError:
        raise ModelError(
            "The objective is unbounded: a cycle can be repeated at will, and no limit stands in "
            "its way. Add one, or use dp.Average() or a discount."
        ) from None
    except StoppedError as stop:
        raise ConvergenceError(
            f"The decomposition {stop.why} before it had a policy that meets the limits."
        ) from None


def solve_constrained(question: Question, limits: Sequence[Limit], options: Options) -> Solution:
    steps = options.max_iterations or MAX_SUBPROBLEMS
    with Budget(options.time_limit, steps, options.progress) as budget, budget.enforced():
        try:
            # The search for a deterministic policy starts from the decomposition's columns.
            reduction, newton = ConstrainedReduction(question, limits), not options.deterministic
            solver = Solver(reduction, options.method, budget, newton=newton)
            solution = solve_with(solver, options.tol, budget)
        except NoFiniteTotalError as error:
            return _infinite(error, question, limits, options, budget)
    return _deterministic(solution, options, budget) if options.deterministic else solution


def _infinite(
    error: NoFiniteTotalError,
    question: Question,
    limits: Sequence[Limit],
    options: Options,
    budget: Budget,
) -> Solution:
    """Every policy that meets the limits loses without end, so any of them is optimal."""
    found = error if isinstance(error, InfiniteOptimumError) else no_finite_total(question, limits)
    if not isinstance(found, InfiniteOptimumError) or (result := found.result) is None:
        raise found from None
    if options.deterministic and result.policy.randomised:
        raise NoFiniteTotalError(
            "No policy with a finite total meets the limits. One that randomises and never stops "
            "does: leave out deterministic=True."
        ) from None
    run = Run("decomposition", options.tol, seconds=budget.spent, engine="decomposition")
    return Solution.under_limits(result, run, 0.0, UnderLimits(limits, usage_table(result, limits)))


def solve_with(solver: Solver, tol: float | None, budget: Budget) -> Solution:
    """The policy is evaluated again on the user's own model, and the error bound rests on that."""
    reduction, question = solver.reduction, solver.reduction.question
    with explained(solver):
        optimum = solver.optimum(reduction.goal, tol, budget)
    result = evaluate_policy(question, reduction.mixture(optimum.mixture), tol and tol / 8)
    outcome, goal = optimum.outcome, reduction.goal
    if not reduction.meets(result, goal.admitting(outcome.totals), RELATIVE * outcome.gross):
        raise ConvergenceError("Rounding spoilt the policy: evaluated again, it breaks a limit.")
    run = _run(solver, tol, budget.spent)

    # objective - prices·overuse <= optimum <= Lagrangian bound, each up to its own error.
    assert outcome.priced is not None
    gap, error = abs(optimum.ceiling - question.mdp.sign * result.objective), outcome.priced.error()
    over = np.maximum(goal.excess(reduction.measured(result)), 0.0)
    rounding = 2 * ROUNDING * outcome.size(optimum.goal) + float(np.abs(outcome.prices) @ over)
    error_bound = gap + error + result.error_bound + rounding
    # Keep the subproblem's error bound as a number, so that its arrays can be freed.
    optimum.outcome = replace(outcome, priced=outcome.priced._replace(error=partial(float, error)))

    table = usage_table(result, reduction.limits).assign(shadow_price=shadow_prices(optimum))
    slack = priced_slack(optimum, result.flows, error_bound)
    limited = UnderLimits(reduction.limits, table, slack, gap, optimum=optimum)
    solution = Solution.under_limits(result, run, error_bound, limited)
    size = outcome.gross[0] + reduction.problem.typical[0]
    rounded = None if error_bound <= (tol or LOOSEST * size) else ROUNDED
    _require(solution, "The decomposition", optimum.failure or rounded)
    return solution


def _run(solver: Solver, tol: float | None, seconds: float) -> Run:
    """What found the optimum."""
    steps = solver.decomposition.iterations
    if solver.by_newton and solver.newton:
        return Run("newton", tol, solver.newton.iterations, seconds, engine="newton")
    if solver.has_whole:
        engine = SIMPLEX + " + decomposition" * bool(steps)
        return Run("dual_lp", tol, solver.whole.iterations, seconds, steps, engine=engine)
    name = "decomposition" if solver.method == "auto" else solver.method
    return Run(name, tol, steps, seconds, engine="decomposition")


def _deterministic(relaxed: Solution, options: Options, budget: Budget) -> Solution:
    assert relaxed.limited is not None
    assert relaxed.limited.optimum is not None
    limits, optimum = relaxed.limited.limits, relaxed.limited.optimum

    def solution_of(result: Evaluation, run: Run, error_bound: float) -> Solution:
        limited = UnderLimits(limits, usage_table(result, limits), relaxed=relaxed)
        return Solution.under_limits(result, run, error_bound, limited)

    if not relaxed.policy.randomised:
        return solution_of(relaxed, relaxed.run, relaxed.error_bound)
    if options.time_limit is None:
        budget = Budget(MILP_SECONDS)
    search = BranchAndBound(optimum.engine.reduction, optimum.outcome, options.tol, budget)
    best, ceiling, nodes, method, failure = search.solve(c for _, c in optimum.outcome.parts)
    if best is None and failure:
        raise ConvergenceError(f"The integer program {failure}, with no policy to show.")
    if best is None:
        raise InfeasibleError(
            "The limits are infeasible for a deterministic policy"
            f"{' whose totals are finite' * search.reduction.leaves_out}. One that randomises "
            f"meets them, with an objective of {relaxed.objective:.9g}: leave out "
            "deterministic=True."
        )
    gap = max(ceiling - best.mdp.sign * best.objective, 0.0 if failure else search.tol)
    run = Run(method, options.tol, nodes, budget.spent)
    solution = solution_of(best, run, gap + best.error_bound)
    _require(solution, "The integer program", failure)
    return solution


def _require(solution: Solution, who: str, failure: Stop | None) -> None:
    if failure:
        solution.run.converged = False
        raise ConvergenceError(
            f"{who} {failure} with an error bound of {solution.error_bound:.3g}. Raise the limit, "
            "or ask for a larger tol. This error's .solution holds the best policy so far, which "
            "meets the limits.",
            solution,
        )
