"""Refusing a result that depends on a truncation which a library model chose, and not its user."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from dpopt.algorithms.kernels.base import Mask
from dpopt.core.mdp import MDP
from dpopt.errors import InfeasibleError, LabelError, ModelError
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution

NOTICEABLE = 1e-6  # a share of time
Result = TypeVar("Result")


class TruncationError(ModelError):
    """`result` spends time at a truncation that may have moved it."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def guarded(
    mdp: MDP,
    compute: Callable[[], Result],
    results: Callable[[Result], Iterable[Any]] = lambda result: [result],
) -> Result:
    """Answer a question about this model, unless a truncation has a say in the answer.

    `results` picks the solutions and evaluations in what `compute` returns.
    """
    if not (isinstance(mdp, MDP) and mdp.truncations):
        return compute()
    try:
        answer = compute()
    except (InfeasibleError, LabelError) as error:  # it may have cut off a state or an action
        error.args = (f"{error}\nA truncation may be the cause. {_advice(mdp)}",)
        raise
    for result in results(answer):
        if (share := _time_at_truncations(result)) > NOTICEABLE:
            raise TruncationError(
                f"The policy spends {100 * share:.3g}% of its time at a truncation that you did "
                f"not choose, so the result may be wrong. {_advice(mdp)}",
                result,
            )
    return answer


def _time_at_truncations(result: Evaluation) -> float:
    """The largest share, among those that are not known to be harmless to this result."""
    mdp, criterion, share = result.mdp, result.criterion, 0.0
    for name, truncation in mdp.truncations.items() if np.isfinite(result.objective) else ():
        if isinstance(result, Solution):
            harmless = type(criterion).__name__ in truncation.safe_for and _is_plain(result)
        else:
            harmless = not truncation.distorts
        if not harmless:
            there = np.concatenate([_pairs_at(model, name) for model in criterion.models(mdp)])
            share = max(share, result.flows[there].sum() / result.flows.sum())
    return share


def _pairs_at(mdp: MDP, name: str) -> Mask:
    truncation = mdp.truncations.get(name)
    return np.zeros(mdp.dynamics.pairs, bool) if truncation is None else truncation.pairs


def _is_plain(solution: Solution) -> bool:
    """Whether this is the optimum that the model's truncations were chosen for."""
    mdp, limited = solution.mdp, solution.limited
    binds = limited and ((limited.table["slack"] <= 0) | (limited.table["shadow_price"] != 0)).any()
    return not (binds or mdp.periods or solution.criterion.last_value(mdp).any())


def _advice(mdp: MDP) -> str:
    chosen = " and ".join(f"{name}={cap.size}" for name, cap in mdp.truncations.items())
    return (
        f"The model chose {chosen} for its plain optimum from its own start. Build it with "
        f"{'larger values' if len(mdp.truncations) > 1 else 'a larger value'}, and see that the "
        "result stops moving."
    )
