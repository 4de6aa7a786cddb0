"""Running one method for the cross-check, from a cold start."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dpopt.algorithms.budget import Budget
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core.constraints import Limit
from dpopt.core.criteria.lp_data import worth_sharing
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError, DpoptError, ModelError
from dpopt.solvers.constrained.optimum import Solver
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.solve import solve_with
from dpopt.solvers.lp.endings import InconclusiveError, OutOfTimeError, SolverAnswer, first_optimum
from dpopt.solvers.lp.highs import SIMPLEX_ROWS
from dpopt.solvers.options import Options
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import answer
from dpopt.solvers.unconstrained import solve_unconstrained

LARGEST_LP = 5_000_000  # nonzeros; a solver would spend its time limit on reading a larger one


@dataclass
class Attempt:
    method: str
    engine: str = ""
    seconds: float = 0.0
    solution: Solution | None = None  # as `solve` would return it
    found: SolverAnswer | None = None  # of a linear program, before any polishing
    reduction: ConstrainedReduction | None = None  # behind that program, under limits
    error: DpoptError | None = None
    too_large: bool = False  # for a linear program from a cold start

    @property
    def is_program(self) -> bool:
        return self.method.endswith("_lp")

    @property
    def is_dynamic(self) -> bool:
        """Whether dynamic programming alone gave the solution. `auto` may choose a program."""
        return self.solution is not None and not self.solution.method.endswith("_lp")


def attempt(question: Question, limits: Sequence[Limit], method: str, options: Options) -> Attempt:
    """What keeps this method from answering is noted. What leaves no answer at all is raised."""
    tried, started = Attempt(method), time.perf_counter()
    try:
        if not tried.is_program:
            tried.solution = solution = answer(question, limits, options)
            tried.engine = solution.run.engine
        elif (entries := nonzeros(question, sharing=not limits)) > LARGEST_LP:
            tried.error = ModelError(f"Its {entries:,} nonzeros are more than {LARGEST_LP:,}.")
            tried.too_large = True
        elif limits:
            _limited_program(tried, ConstrainedReduction(question, limits), options)
        else:
            _program(tried, question, options)
    except (ConvergenceError, ModelError) as error:
        if limits and isinstance(error, ModelError):
            raise
        tried.error, tried.engine = error, getattr(error, "engine", "")
        pairs = question.mdp.dynamics.pairs * (question.criterion.horizon or 1)
        tried.too_large = isinstance(error, OutOfTimeError | ModelError) and pairs > SIMPLEX_ROWS
    tried.seconds = tried.seconds or time.perf_counter() - started
    return tried


def _program(tried: Attempt, question: Question, options: Options) -> None:
    from dpopt.solvers.lp import solvers  # cvxpy takes half a second to import

    started = time.perf_counter()
    deadline = started + Budget(options.time_limit).seconds
    lp_data = question.criterion.smallest_lp_data(question.mdp)
    tried.found = found = first_optimum(
        partial(solvers.solve_program, lp_data, tried.method, engine, deadline)
        for engine in solvers.engines_for(lp_data, precise=True)
    )
    tried.engine, tried.seconds = found.engine, time.perf_counter() - started
    with suppress(ConvergenceError):
        tried.solution = solve_unconstrained(question, options, found)


def _limited_program(tried: Attempt, reduction: ConstrainedReduction, options: Options) -> None:
    solver = Solver(reduction, tried.method, budget := Budget(options.time_limit))
    assert solver.whole is not None
    try:
        tried.found, tried.reduction = solver.whole.answer(reduction.goal), reduction
        tried.engine = tried.found.engine
    except OutOfTimeError:
        raise
    except InconclusiveError as error:  # unless what follows proves it right, and raises
        tried.error, tried.engine = error, error.engine
    tried.seconds = time.perf_counter() - budget.started
    with suppress(ConvergenceError):
        tried.solution = solve_with(solver, options.tol, budget)


def nonzeros(question: Question, *, sharing: bool) -> int:
    """Of the linear program, with each shared row written once if that is allowed and pays."""
    model, periods = question.mdp.dynamics, question.criterion.horizon
    if sharing and not periods and question.mdp.durations is None and worth_sharing(model):
        return model.entries + 2 * model.pairs
    return dyn.transitions(model) * (periods or 1)
