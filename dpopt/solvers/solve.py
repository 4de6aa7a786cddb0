"""The main entry point."""

from functools import wraps
from typing import Any

from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.parsing import as_limits, as_objective
from dpopt.core.question import ask
from dpopt.core.restated import restate
from dpopt.solvers.options import Options
from dpopt.solvers.results import evaluation
from dpopt.solvers.results.solution import Solution
from dpopt.solvers.truncation import check_truncations, naming_bounds
from dpopt.solvers.unconstrained import solve_unconstrained


def solve(
    mdp: MDP,
    criterion: Criterion,
    method: str = "auto",
    tol: float | None = None,
    start: Any = None,
    *,
    subject_to: Any = (),
    objective: Any = None,
    deterministic: bool = False,
    **options: Any,
) -> Solution:
    """Find a policy that is optimal from every state, with a bound on the error of its value.

    Args:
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

    Raises:
        ModelError: the method or an option does not apply, no total exists, or the result
            sits on a bound that a library model chose for another question.
        InfeasibleError: no policy meets the limits. It says which conflict, and how far.
        ConvergenceError: the accuracy was not reached. It carries the best solution so far.

    Example:
        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], rewards=[[1, 0], [2, 2]])
        >>> solution = dp.solve(mdp, dp.Discounted(0.9))
        >>> solution.policy[0], float(solution.value[0].round(6))
        (1, 18.0)
    """
    with naming_bounds(mdp):
        question = ask(mdp, criterion, start)
    question = restate(question, as_objective(objective, mdp))
    if not (limits := as_limits(subject_to, mdp, criterion.horizon)):
        solution = solve_unconstrained(question, Options.checked(criterion, method, tol, options))
    else:
        from dpopt.solvers.constrained.solve import checked_options, solve_constrained

        checked = checked_options(criterion, method, tol, options)
        with naming_bounds(mdp):
            solution = solve_constrained(question, limits, method, checked, bool(deterministic))
    check_truncations(solution)
    return solution


@wraps(evaluation.evaluate, assigned=["__doc__"])
def evaluate(
    mdp: MDP, criterion: Criterion, policy: Any, *, start: Any = None, tol: float | None = None
) -> evaluation.Evaluation:
    with naming_bounds(mdp):
        result = evaluation.evaluate(mdp, criterion, policy, start=start, tol=tol)
    check_truncations(result)
    return result
