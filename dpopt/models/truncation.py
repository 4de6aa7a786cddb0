"""Choosing a bound that the user did not give."""

from collections.abc import Callable
from math import ceil, log

from dpopt.core.mdp import MDP
from dpopt.criteria import Average, Criterion
from dpopt.errors import ModelError
from dpopt.optimise import solve

SETTLED = 1e-6  # a relative change in the optimum that counts as none
GROWTH = 4 / 3
WIDEST = 500_000  # states; no wider model is tried after one of this size


def widened(
    build: Callable[[int], MDP],
    size: int,
    criterion: Criterion | None = None,
    option: str = "capacity",
) -> MDP:
    """Call `build` with growing sizes until the optimum stops moving; return the last model.

    Args:
        criterion: by default the long-run average, which reaches furthest from the start.
        option: the parameter that an error should tell the user to give.
    """
    previous = None
    while True:
        mdp = build(size)
        if previous is None and len(mdp.states) > WIDEST:
            state = "cannot be checked"
            break
        tol = None if not previous else SETTLED * abs(previous) / 10
        solution = solve(mdp, criterion or Average(), tol=tol)
        optimum = solution.objective
        if previous is not None:
            if abs(optimum - previous) <= SETTLED * abs(optimum) + 2 * solution.error_bound:
                return mdp
            if len(mdp.states) > WIDEST or mdp.dynamics.pairs > 40 * WIDEST:
                state = f"still moves, from {previous:.7g} to {optimum:.7g},"
                break
        previous, size = optimum, ceil(size * GROWTH)
    raise ModelError(
        f"The optimum {state} at a bound of {size:,} ({len(mdp.states):,} states). Give {option}=, "
        "which then is part of the model."
    )


def bounded_queues(
    build: Callable[[int], MDP], capacity: int | None, load: float, holding_cost: float
) -> MDP:
    """The model with the user's capacity, or else with room enough not to matter.

    `load` is the arrival rate over the most that the servers can handle.
    """
    if capacity is not None:
        return build(capacity)
    if load >= 1 or holding_cost == 0:
        cause = f"The load is {load:.4g}" if load >= 1 else "A holding cost is 0"
        raise ModelError(f"{cause}, so a queue may grow without end. Give a capacity.")
    return widened(build, max(6, ceil(log(1e-5) / log(max(load, 0.01)))))
