"""Truncating a state or action variable for which the user gave no cap."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil, log

from dpopt.core.builders.truncation import Truncation
from dpopt.core.criteria import Average, Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.solvers.solve import solve

SETTLED = 1e-6  # a relative change in the optimum that counts as none
GROWTH = 4 / 3
MOST_WIDENINGS = 14
WIDEST = 250_000  # states; no wider model is tried after one of this size
# The criteria whose optimum a truncation leaves unchanged, if it was proven or found by widening.
PROVEN = ("Average", "Discounted", "FiniteHorizon")
WIDENED = ("Average",)


def by_default(
    mdp: MDP, safe_for: tuple[str, ...] = WIDENED, distorts: bool = False, **sizes: int
) -> MDP:
    """Replace the metric `at_NAME` of each size by a `Truncation`, which `solve` checks.

    `safe_for` names the criteria whose plain optimum the cap leaves alone. `distorts` says that
    it changes what actions do, and does not merely leave some out.
    """
    metrics = dict(mdp.metrics)
    chosen = {
        name: Truncation(size, metrics.pop(f"at_{name}") > 0, safe_for, distorts)
        for name, size in sizes.items()
    }
    return replace(mdp, metrics=metrics, truncations={**mdp.truncations, **chosen})


def widened(
    build: Callable[[int], MDP],
    size: int,
    criterion: Criterion | None = None,
    option: str = "capacity",
) -> MDP:
    """Widen a truncation by a third at a time, until the optimum moves by under 1e-6 of itself.

    Args:
        build: makes the model for a size.
        size: the first size to try.
        criterion: by default the long-run average, which reaches furthest from the start.
        option: the parameter that an error should tell the user to give.

    Returns:
        The last model built.

    Raises:
        ModelError: the optimum still moves after 14 rounds, or past 250,000 states.

    Examples:
        An M/M/1 queue with load 1/2 holds one customer on average.

        >>> import dpopt as dp
        >>> def queue(size):
        ...     return dp.models.service_rate_control(1, [2], 0, holding_cost=1, capacity=size)
        >>> round(dp.solve(dp.models.widened(queue, 10), dp.Average()).objective, 4)
        1.0
    """
    criterion, mdp = criterion or Average(), build(size)
    finding = "cannot be checked"
    optimum = solve(replace(mdp, truncations={}), criterion).objective if _affordable(mdp) else 0.0
    for _ in range(MOST_WIDENINGS):
        if not _affordable(mdp):
            break
        size, previous = ceil(size * GROWTH), optimum
        mdp = build(size)
        solution = solve(
            replace(mdp, truncations={}), criterion, tol=SETTLED * abs(previous) / 10 or None
        )
        optimum = solution.objective
        if abs(optimum - previous) <= SETTLED * abs(optimum) + 2 * solution.error_bound:
            return mdp
        finding = f"still moves, from {previous:.7g} to {optimum:.7g},"
    raise ModelError(
        f"The optimum {finding} at a truncation of {size:,} ({len(mdp.states):,} states). Give "
        f"{option}=, which then is part of the model."
    )


def _affordable(mdp: MDP) -> bool:
    return len(mdp.states) <= WIDEST and mdp.dynamics.pairs <= 40 * WIDEST


def truncated_queues(
    build: Callable[[int], MDP], capacity: int | None, load: float, holding_cost: float
) -> MDP:
    """The model with the user's capacity, or else truncated where the optimum stops moving.

    `load` is the arrival rate over the most that the servers can handle.
    """
    if capacity is not None:
        return build(capacity)
    if load >= 1 or holding_cost == 0:
        cause = f"The load is {load:.4g}" if load >= 1 else "A holding cost is 0"
        raise ModelError(f"{cause}, so a queue may grow without end. Give a capacity.")
    size = max(6, ceil(log(1e-5) / log(max(load, 0.01))))
    return widened(lambda top: by_default(build(top), distorts=True, capacity=top), size)
