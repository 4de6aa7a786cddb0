"""The main entry points: pose the question, check the options, and hand over to a method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpopt.algorithms.budget import Budget
from dpopt.core import labels
from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion, Discounted
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import Limits, ObjectiveLike, as_limits, as_objective
from dpopt.core.policy import Policy, PolicyLike
from dpopt.core.question import Question, ask, check_arguments
from dpopt.core.restated import restate
from dpopt.errors import ConvergenceError, LabelError, ModelError
from dpopt.solvers.carrying import Rule, carried, labelled
from dpopt.solvers.constrained.solve import solve_constrained
from dpopt.solvers.options import WARM, Options
from dpopt.solvers.results.evaluation import Evaluation, checked_tolerance, evaluate_policy
from dpopt.solvers.shortlists import for_optimum, for_policy
from dpopt.solvers.solution import Solution
from dpopt.solvers.truncation import is_proven, is_truncated, like, refuse_overload, settled
from dpopt.solvers.unconstrained import solve_unconstrained
from dpopt.solvers.widening import Widening


def solve(
    mdp: MDP,
    criterion: Criterion,
    method: str = "auto",
    tol: float | None = None,
    start: Start = None,
    *,
    subject_to: Limits = (),
    objective: ObjectiveLike = None,
    deterministic: bool = False,
    **options: Any,
) -> Solution:
    """Find a policy that is optimal from every state, with a bound on the error of its value.

    Args:
        mdp: the model.
        criterion: `Discounted`, `Average`, `Total` or `FiniteHorizon`.
        method: "auto", "value_iteration", "gauss_seidel", "prioritized_sweeping",
            "policy_iteration", "modified_policy_iteration", "primal_lp", "dual_lp" or
            "backward_induction".
        tol: the largest error allowed in any value. By default each value is right to about 1e-8
            of its own size.
        start: a state, or a mapping of states to probabilities, for the objective and occupancies.
            By default the model's own start, else uniform.
        subject_to: limits such as `mdp.metric("fuel") <= 40` or `"fuel <= 40"`. They hold from
            `start`, and the policy, which may have to randomise, is optimal from there. The
            methods are then "auto", "decomposition", "policy_iteration" and "dual_lp", and `tol`
            bounds the error of the objective.
        objective: something else to optimise: `"min fuel"` or `mdp.metric("fuel").minimised()`.
        deterministic: under limits, allow no randomising, and report what that costs.
        **options: `time_limit` in seconds, `max_iterations`, `initial_value`, `initial_policy`,
            `history=True`, `progress`; `stop="classical"` for value iteration; `order` for
            Gauss-Seidel; `evaluation="direct"` or `"iterative"` for policy iteration; `m` for
            modified policy iteration; `solver`, any of cvxpy's, for the linear programs.

    Returns:
        The policy with its value, error bound and occupancies, and the prices of any limits. Its
        `mdp` is a wider model if a truncation that a library model chose was too narrow.

    Raises:
        ModelError: the method or an option does not apply, no total exists, or a library
            model's queue or stock grows without end.
        InfeasibleError: no policy meets the limits. It says which conflict, and how far.
        ConvergenceError: the accuracy was not reached. It carries the best solution so far.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], rewards=[[1, 0], [2, 2]])
        >>> solution = dp.solve(mdp, dp.Discounted(0.9))
        >>> solution.policy[0], float(solution.value[0].round(6))
        (1, 18.0)
    """
    check_arguments(mdp, criterion)
    subject_to, start = labels.one_or_many(subject_to), labelled(mdp, start)
    limited = bool(as_limits(subject_to, mdp, criterion.horizon))
    options |= {"deterministic": bool(deterministic and limited)}
    checked = Options.checked(criterion, method, tol, options, limited)

    def solution_of(model: MDP, options: Options) -> Solution:
        return answer(*pose(model, criterion, start, subject_to, objective), options)

    if not is_truncated(mdp):
        return solution_of(mdp, checked)

    def exact(model: MDP) -> Solution:
        return solution_of(model, carried(checked, mdp, model, criterion))

    mdp = for_policy(mdp, mdp, criterion, checked.initial_policy)
    relist = None if limited or objective else for_optimum(mdp, criterion, checked.initial_policy)
    if relist:
        with Budget(checked.time_limit).enforced():  # listing the pairs takes time too
            return settled(Widening(mdp, criterion, exact, relist=relist), is_exact=lambda _: True)
    if not (limited or objective) and is_proven(mdp, criterion):
        return settled(Widening(mdp, criterion, exact))
    return _widened(mdp, criterion, solution_of, checked)


def _widened(
    mdp: MDP, criterion: Criterion, solution_of: Callable[[MDP, Options], Solution], asked: Options
) -> Solution:
    """The default method finds the truncation. Any other then runs once, on that model."""
    budget, tol = Budget(asked.time_limit), asked.tol
    usual = Options("auto", progress=asked.progress, deterministic=asked.deterministic)

    def timed(model: MDP, options: Options) -> Solution:
        left = None if asked.time_limit is None else budget.left
        try:
            return solution_of(model, replace(options, time_limit=left))
        except ConvergenceError as error:  # name the user's limit, not what was left of it
            error.args = (str(error).replace(Budget(left).out_of_time[0], budget.out_of_time[0]),)
            raise

    def trial(model: MDP) -> Solution:
        options = replace(usual, tol=tol and tol / 8)  # which leaves most of it to the truncation
        try:
            return timed(model, options)
        except ConvergenceError:
            if asked.method == "auto" or not budget.left:
                raise
            return timed(model, replace(options, method=asked.method))

    with budget.enforced():
        found = settled(Widening(mdp, criterion, trial, budget), tol)
        if found.limited and found.limited.relaxed:  # whose policy may need another truncation
            usual = replace(usual, deterministic=False)
            found.limited.relaxed = settled(Widening(mdp, criterion, trial, budget), tol)
    if asked.method == "auto" and all(getattr(asked, name) is None for name in WARM):
        found.seconds = found.run.seconds = budget.spent
        return found
    model, moved = found.question.as_asked.mdp, found.error_bound if found.edge else 0.0
    options = replace(carried(asked, mdp, model, criterion), tol=tol and max(tol - moved, tol / 2))
    try:
        return like(found, timed(model, options))
    except ConvergenceError as error:
        error.solution = error.solution and like(found, error.solution)
        raise


def pose(
    mdp: MDP, criterion: Criterion, start: Start, subject_to: Limits, objective: ObjectiveLike
) -> tuple[Question, Sequence[Limit]]:
    """The question and its limits, from the arguments as the user gave them."""
    question = ask(mdp, criterion, start)
    limits = as_limits(subject_to, mdp, criterion.horizon)
    question = restate(question, as_objective(objective, mdp))
    refuse_overload(question.mdp, criterion)
    return question, limits


def answer(question: Question, limits: Sequence[Limit], options: Options) -> Solution:
    if limits:
        return solve_constrained(question, limits, options)
    return solve_unconstrained(question, options)


def evaluate(
    mdp: MDP,
    criterion: Criterion,
    policy: PolicyLike,
    *,
    start: Start = None,
    tol: float | None = None,
) -> Evaluation:
    """The value of a given policy.

    Args:
        mdp: the model.
        criterion: what to measure.
        policy: a `Policy`; a mapping or Series from states to actions; a function of the state; a
            list in the states' order; a table like `Policy.to_frame()`; or a matrix of
            probabilities, states x actions. In place of an action, a dict of actions and
            probabilities randomises. A finite horizon also takes a list with one of these for each
            period. A `MixedPolicy` is a lottery over policies.
        start: as in `solve`.
        tol: as in `solve`.

    Returns:
        The policy's value with an error bound, and its occupancies, metrics and Q-values.

    Raises:
        ModelError: the policy leaves out a state, or names an action that the state lacks.

    Examples:
        >>> import dpopt as dp
        >>> idle = dp.evaluate(dp.models.taxicab(), dp.Average(), lambda town: "cruise")
        >>> round(idle.objective, 6)
        9.2
    """
    check_arguments(mdp, criterion)
    tol, start = checked_tolerance(tol), labelled(mdp, start)
    if not is_truncated(mdp):
        return evaluate_policy(ask(mdp, criterion, start), criterion.read_policy(mdp, policy), tol)
    refuse_overload(mdp, criterion)
    mdp = for_policy(mdp, mdp, criterion, policy)
    rule = Rule(mdp, criterion, policy)
    relist = partial(for_policy, own=mdp, criterion=criterion, given=policy)

    def value_on(model: MDP) -> Evaluation:
        result = evaluate_policy(ask(model, criterion, start), rule.on(model), tol and tol / 8)
        rule.check_coverage(result)
        return result

    return settled(Widening(mdp, criterion, value_on, relist=relist), tol, rule.is_exact)


def for_runs(
    mdp: MDP, criterion: Criterion, policy: Any, start: Start, decisions: Any
) -> tuple[MDP, Policy, Start]:
    """A truncated model that is wide enough to simulate, with the policy and the start for it.

    `decisions` is the length of a run, if it has one.
    """
    try:
        found = evaluate(mdp, criterion, policy, start=start)
    except ModelError as error:
        if isinstance(error, LabelError) or not (isinstance(decisions, int) and decisions > 0):
            raise
        # A queue that grows without end stays finite in a run. This discount looks as far ahead.
        rate = 4 / decisions / float(np.mean(criterion.clock(mdp).time))
        found = evaluate(mdp, Discounted(rate=rate), policy, start=start)
    return found.mdp, found.policy, labelled(mdp, start)
