"""The main entry point."""

from typing import Any

from dpopt.core.mdp import MDP
from dpopt.criteria import Criterion
from dpopt.results.iterate import ask
from dpopt.results.solution import Solution
from dpopt.solving.options import Options
from dpopt.solving.unconstrained import solve_unconstrained


def solve(
    mdp: MDP,
    criterion: Criterion,
    method: str = "auto",
    tol: float | None = None,
    start: Any = None,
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
        **options: `time_limit` in seconds, `max_iterations`, `initial_value`, `initial_policy`,
            `history=True`, `progress`; `stop="classical"` for value iteration; `order` for
            Gauss-Seidel; `evaluation="direct"` or `"iterative"` for policy iteration; `m` for
            modified policy iteration; `solver`, any of cvxpy's, for the linear programs.

    Raises:
        ModelError: the method or an option does not apply, or no total exists.
        ConvergenceError: the accuracy was not reached. It carries the best solution so far.

    Example:
        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], rewards=[[1, 0], [2, 2]])
        >>> solution = dp.solve(mdp, dp.Discounted(0.9))
        >>> solution.policy[0], float(solution.value[0].round(6))
        (1, 18.0)
    """
    question = ask(mdp, criterion, start)
    return solve_unconstrained(question, Options.checked(criterion, method, tol, options))
