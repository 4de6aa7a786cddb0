"""The main entry points: pose the question, check the options, and hand over to a method."""

from collections.abc import Sequence
from typing import Any

from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import Limits, ObjectiveLike, as_limits, as_objective
from dpopt.core.policy import PolicyLike
from dpopt.core.question import Question, ask
from dpopt.core.restated import restate
from dpopt.solvers.constrained.solve import solve_constrained
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import Evaluation, checked_tolerance, evaluate_policy
from dpopt.solvers.solution import Solution
from dpopt.solvers.truncation import guarded
from dpopt.solvers.unconstrained import solve_unconstrained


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
        The policy with its value, error bound and occupancies, and the prices of any limits.

    Raises:
        ModelError: the method or an option does not apply, no total exists, or the result
            depends on a truncation that a library model chose for another question.
        InfeasibleError: no policy meets the limits. It says which conflict, and how far.
        ConvergenceError: the accuracy was not reached. It carries the best solution so far.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], rewards=[[1, 0], [2, 2]])
        >>> solution = dp.solve(mdp, dp.Discounted(0.9))
        >>> solution.policy[0], float(solution.value[0].round(6))
        (1, 18.0)
    """
    question, limits = pose(mdp, criterion, start, subject_to, objective)
    options |= {"deterministic": bool(deterministic and limits)}
    checked = Options.checked(criterion, method, tol, options, bool(limits))
    return guarded(mdp, lambda: answer(question, limits, checked))


def pose(
    mdp: MDP, criterion: Criterion, start: Start, subject_to: Limits, objective: ObjectiveLike
) -> tuple[Question, Sequence[Limit]]:
    """The question and its limits, from the arguments as the user gave them."""
    question = guarded(mdp, lambda: ask(mdp, criterion, start), lambda _: ())
    limits = as_limits(subject_to, mdp, criterion.horizon)
    return restate(question, as_objective(objective, mdp)), limits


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
    question, tol = pose(mdp, criterion, start, (), None)[0], checked_tolerance(tol)
    return guarded(mdp, lambda: evaluate_policy(question, criterion.read_policy(mdp, policy), tol))
