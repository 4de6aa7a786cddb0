"""Refusing a result that depends on a truncation which the user did not choose."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dpopt.algorithms.kernels.base import Mask
from dpopt.core.mdp import MDP
from dpopt.errors import InfeasibleError, LabelError, ModelError
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.solution import Solution

NOTICEABLE = 1e-6  # a share of time


def check_truncations(result: Evaluation) -> None:
    """Raise if the result sits on a default bound that is not known to be harmless to it."""
    mdp, criterion = result.mdp, result.criterion
    if not mdp.truncations or not np.isfinite(result.objective):
        return
    stages = criterion.models(mdp)
    share = 0.0
    for name, bound in mdp.truncations.items():
        if isinstance(result, Solution):
            harmless = type(criterion).__name__ in bound.safe_for and _is_plain(result)
        else:
            harmless = not bound.distorts
        if not harmless:
            on_it = np.concatenate([_on_bound(stage, name) for stage in stages])
            share = max(share, result.flows[on_it].sum() / result.flows.sum())
    if share > NOTICEABLE:
        raise ModelError(
            f"The policy spends {100 * share:.3g}% of its time on a bound that you did not give, "
            f"so the result may be wrong. {_advice(mdp)}"
        )


def _on_bound(mdp: MDP, name: str) -> Mask:
    return (
        mdp.truncations[name].pairs
        if name in mdp.truncations
        else np.zeros(mdp.dynamics.pairs, bool)
    )


def _is_plain(solution: Solution) -> bool:
    """Whether this is the optimum that the model's bounds were chosen for."""
    mdp, criterion = solution.mdp, solution.criterion
    ending = bool(criterion.horizon) and criterion.last_value(mdp).any()
    limits = solution.constraints
    limited = ((limits["slack"] <= 0) | (limits["shadow_price"] != 0)).any()
    return not (ending or limited or mdp.periods)


@contextmanager
def naming_bounds(mdp: MDP) -> Iterator[None]:
    """A missing state or action, or a limit out of reach, may be due to a default bound."""
    try:
        yield
    except (InfeasibleError, LabelError) as error:
        if isinstance(mdp, MDP) and mdp.truncations:
            error.args = (f"{error}\nA bound may be the cause. {_advice(mdp)}",)
        raise


def _advice(mdp: MDP) -> str:
    chosen = " and ".join(f"{name}={bound.size}" for name, bound in mdp.truncations.items())
    return (
        f"The model chose {chosen} for its plain optimum from its own start. Build it with "
        f"{'larger values' if len(mdp.truncations) > 1 else 'a larger value'}, and see that the "
        "result stops moving."
    )
