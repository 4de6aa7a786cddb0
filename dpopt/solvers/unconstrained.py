"""From a question and a method's name to a solution."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from dpopt.algorithms.budget import ROUNDED, Budget, Stop
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.algorithms.driver import Report, Settings, drive
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.problem import Answer, Problem, Step
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Ints
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.algorithms.reductions import Reduction
from dpopt.core.criteria import Criterion
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.question import Question, ask, check_arguments
from dpopt.errors import ConvergenceError, ModelError
from dpopt.solvers.carrying import carried, labelled
from dpopt.solvers.lp.endings import SolverAnswer
from dpopt.solvers.options import BACKWARDS, METHODS, Options
from dpopt.solvers.results.iterate import Iterate
from dpopt.solvers.solution import Run, Solution
from dpopt.solvers.truncation import is_truncated, like, settled
from dpopt.solvers.widening import Widening

LP_ACCURACY = 1e-4  # of the largest value; a solver further off than this did not solve the program


def solve_unconstrained(
    question: Question, options: Options, found: SolverAnswer | None = None
) -> Solution:
    """`found` is a solver's answer to the method's linear program, if there is one already."""
    iterates = _run(question, options, bool(options.history), found)
    history = []
    while True:
        try:
            history.append(next(iterates))
        except StopIteration as end:
            solution: Solution = end.value
            solution.history.extend(history)
            return solution
        except ConvergenceError as error:
            if error.solution is not None:
                error.solution.history.extend(history)
            raise


def iterate(
    mdp: MDP,
    criterion: Criterion,
    method: str = "value_iteration",
    tol: float | None = None,
    start: Start = None,
    **options: Any,
) -> Iterator[Iterate]:
    """Step through a method's iterates. It ends where `solve` would; the caller may leave sooner.

    Args:
        mdp: the model.
        criterion: what to optimise.
        method: any of `solve` but the linear programs.
        tol: as in `solve`.
        start: as in `solve`.
        **options: as in `solve`.

    Returns:
        The iterates, each with its `value`, `policy`, `residual` and `error_bound`.

    Raises:
        ModelError: the method or an option does not apply.
        ConvergenceError: on reaching a limit, as `solve` does.

    Examples:
        >>> import dpopt as dp
        >>> steps = dp.iterate(dp.models.toymaker(), dp.Discounted(0.9), "policy_iteration")
        >>> [step.value.round(1).tolist() for step in steps]
        [[15.5, 5.6], [22.2, 12.3]]
    """
    check_arguments(mdp, criterion)
    checked = Options.checked(criterion, method, tol, options)
    if METHODS[method].steps is None:
        raise ModelError(f"Method {method!r} has no iterates to show. Use dp.solve.")
    if not is_truncated(mdp):
        return _run(ask(mdp, criterion, start), checked, True)
    start, budget = labelled(mdp, start), Budget(checked.time_limit)

    def trial(model: MDP) -> Solution:
        return solve_unconstrained(ask(model, criterion, start), Options("auto"))

    with budget.enforced():
        found = settled(Widening(mdp, criterion, trial, budget))
    steps = _run(found.question, carried(checked, mdp, found.mdp, criterion), True)
    return (like(found, step) for step in steps)


def _run(
    question: Question, options: Options, watched: bool, found: SolverAnswer | None = None
) -> Generator[Iterate, None, Solution]:
    budget = Budget(options.time_limit, options.max_iterations, options.progress)
    run = Run(options.method, options.tol)
    mdp, criterion, steps = question.mdp, question.criterion, METHODS[options.method].steps
    if criterion.horizon and options.method in BACKWARDS:
        with budget.enforced():
            answer, run.iterations = criterion.solve_backwards(mdp), criterion.horizon
        run.engine = "backward induction"
        failure = ROUNDED if answer.error_bound > (options.tol or np.inf) else None
        if watched:
            yield Iterate(question, answer, run.iterations, 0.0)
    else:
        with budget.enforced():
            reduction = criterion.reduce(mdp)
        problem, settings = reduction.problem, options.settings(question, reduction, budget)
        if options.method == "backward_induction" and not (
            isinstance(problem, TotalRewardProblem) and problem.acyclic
        ):
            raise ModelError(
                "Method 'backward_induction' needs a finite horizon or a model without cycles. "
                "These work: auto, value_iteration, policy_iteration, primal_lp, dual_lp."
            )
        if found is not None:
            report = _polished(found, reduction, settings, run)
        elif steps is None:
            report = _linear_program(question, options, reduction, settings, run)
        else:
            for report in drive(problem, steps, settings):
                if watched:
                    estimate = reduction.lift(problem.quick_bound(report.step))
                    yield Iterate(question, estimate, report.iteration, report.step.backup.residual)
            run.iterations = report.iteration
            if _needs_bias(problem, report):
                run.engine += " + policy iteration"
                polished = _polish(problem, _answer(report).policy, settings, run)
                report = report._replace(failure=polished.failure) if polished.failure else polished
        answer, failure = reduction.lift(_answer(report)), report.failure
    run.seconds, run.converged = budget.spent, failure is None
    solution = Solution(question, answer, run)
    if failure:
        raise ConvergenceError(_explain(options, failure, answer.error_bound), solution)
    return solution


def _answer(report: Report) -> Answer:
    assert report.answer is not None
    return report.answer


def _needs_bias(problem: Problem, report: Report) -> bool:
    """With several recurrent classes, only policy iteration ends greedy for the policy's bias."""
    if not isinstance(problem, AverageRewardProblem) or report.failure or report.step.final:
        return False
    return bool(recurrent_classes(dyn.follow(problem.model, _answer(report).policy)).max() > 0)


def _polish(problem: Problem, policy: Ints, settings: Settings, run: Run) -> Report:
    """Solve the policy's equations in full precision, and improve it for as long as that helps."""

    def last_step(problem: Problem, settings: Settings) -> Iterator[Step]:
        for step in policy_iteration(problem, settings):
            if step.final or not settings.budget.left:
                yield step
            run.polishing += 1

    return next(drive(problem, last_step, Settings(settings.tol, settings.budget, policy=policy)))


def _linear_program(
    question: Question, options: Options, reduction: Reduction, settings: Settings, run: Run
) -> Report:
    from dpopt.solvers.lp import solvers  # cvxpy takes half a second to import

    budget, named = settings.budget, options.solver
    with budget.enforced():
        lp_data = question.criterion.smallest_lp_data(question.mdp)
    *quick, robust = [solvers.Engine(named, named, {})] if named else solvers.engines_for(lp_data)

    def attempt(engine: solvers.Engine) -> Report:
        found = solvers.solve_program(lp_data, options.method, engine, budget.deadline)
        return _polished(found, reduction, settings, run)

    for engine in quick:
        try:
            return attempt(engine)
        except ConvergenceError:
            if not budget.left:
                raise
    return attempt(robust)


def _polished(found: SolverAnswer, reduction: Reduction, settings: Settings, run: Run) -> Report:
    """The solver's policy solved in full precision, provided that its own values were near."""
    from dpopt.solvers.lp.solvers import scale_of

    run.iterations, run.polishing, own = found.iterations, 0, found.worth
    policy = reduction.policy(found.lp_data.choice(found.flow))
    report, known = _polish(reduction.problem, policy, settings, run), ~np.isnan(own)
    worth = reduction.lift(_answer(report)).worth.ravel()[: len(own)][known]
    miss, size = np.abs(worth - own[known]).max(initial=0.0), scale_of(found.lp_data)
    if miss > LP_ACCURACY * np.abs(worth).max(initial=size) + _answer(report).error_bound:
        raise ConvergenceError(
            f"The solver called the linear program optimal, but its values are off by {miss:.3g}: "
            "the model is too ill-conditioned for its tolerances. Try method 'auto'."
        )
    return report


def _explain(options: Options, failure: Stop, error_bound: float) -> str:
    goal = "full accuracy" if options.tol is None else f"tol={options.tol:g}"
    advice = "Raise the limit, ask for a larger tol"
    if failure.by_rounding:
        advice = "Some policy may take too long to settle for double precision. Discount the model"
        advice = advice if options.tol is None or error_bound == np.inf else "Ask for a larger tol"
    other = "policy_iteration" if options.method == "auto" else "auto"
    return (
        f"Method {options.method!r} {failure} with an error bound of {error_bound:.3g}, short of "
        f"{goal}. {advice} or try method {other!r}. This error's .solution holds the best policy "
        "so far."
    )
