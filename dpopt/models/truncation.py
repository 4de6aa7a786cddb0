"""Truncating a state or action variable for which the user gave no cap.

A model only chooses a first size. `solvers/truncation.py` widens it for each question.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from math import ceil, log
from typing import Any, ParamSpec

from dpopt.core.builders.truncation import Caps, Truncation
from dpopt.core.criteria import Average, Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import checked
from dpopt.solvers.solve import solve

SETTLED = 1e-6  # a relative change in the optimum that counts as none
GROWTH = 4 / 3
MOST_WIDENINGS = 14
WIDEST = 250_000  # states; `widened` tries no wider model after one of this size
FIRST_STATES = 50_000  # about the most that a model of queues starts with
EVERY_CRITERION = ("Average", "Discounted", "FiniteHorizon")

Arguments = ParamSpec("Arguments")


@dataclass(eq=False)
class LibraryRecipe:
    """A library function and its checked arguments. It keeps the models that it has built."""

    family: Callable[..., MDP]
    arguments: dict[str, Any]
    _built: dict[tuple[Any, ...], MDP] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryRecipe, (self.family, self.arguments)

    @cached_property
    def caps(self) -> Caps:
        caps: Caps = inspect.unwrap(self.family)(**self.arguments)
        return caps

    @property
    def built(self) -> list[MDP]:
        return list(self._built.values())

    def resized(self, sizes: Mapping[str, int], criterion: Criterion | None) -> MDP:
        extra = self.caps.suited(criterion) if self.caps.suited and criterion else {}
        if (key := (*sizes.values(), *extra.values())) not in self._built:
            # A recipe of its own, so that no cycle of references keeps a large model alive. One
            # that suits a single criterion has none, since the proofs are not about it.
            recipe = None if extra else LibraryRecipe(self.family, self.arguments)
            self._built[key] = self.build(sizes, recipe, **extra)
        return self._built[key]

    def build(self, sizes: Mapping[str, int], recipe: "LibraryRecipe | None", **extra: Any) -> MDP:
        caps = self.caps
        if caps.shortlist and "pairs" not in extra:
            extra["pairs"] = caps.shortlist(Average(), **sizes)
        mdp = _marked(caps.build(**{**caps.given, **sizes}, **extra), sizes, caps, recipe)
        if extra.get("pairs") is None:
            return mdp
        short = {name: cap._replace(shortlisted=True) for name, cap in mdp.truncations.items()}
        return replace(mdp, truncations=short)

    def listing(self, sizes: Mapping[str, int], pairs: Any) -> MDP:
        return self.build(sizes, self, pairs=pairs)


def _marked(mdp: MDP, sizes: Mapping[str, int], caps: Caps, recipe: LibraryRecipe | None) -> MDP:
    """With a `Truncation` in place of each chosen cap's metric."""
    metrics, chosen = dict(mdp.metrics), {}
    for name, size in sizes.items():
        chance = metrics.pop(f"past_{name}", None)
        met = metrics.pop(f"at_{name}") > 0 if chance is None else chance
        chosen[name] = Truncation(size, met, name in caps.distorting, recipe)
    distinct = {period: _marked(period, sizes, caps, None) for period in set(mdp.periods)}
    periods = tuple(distinct[period] for period in mdp.periods)
    return replace(mdp, metrics=metrics, truncations=chosen, periods=periods)


def truncated(describe: Callable[Arguments, Caps]) -> Callable[Arguments, MDP]:
    """`@checked`, for a function that gives its model as `Caps`. Its caller gets the `MDP`."""

    @wraps(describe)
    def first_model(**arguments: Any) -> MDP:
        recipe = LibraryRecipe(family, arguments)
        caps = recipe.caps
        sizes = {name: size for name, size in caps.first.items() if caps.given[name] is None}
        return recipe.build(sizes, recipe)

    first_model.__annotations__ = describe.__annotations__ | {"return": MDP}
    vars(first_model)["__signature__"] = inspect.signature(describe).replace(return_annotation=MDP)
    family: Callable[..., MDP] = checked(first_model)
    return family


def queue_caps(
    build: Callable[..., MDP], capacity: int | None, load: float, holding: Any, queues: int = 1
) -> Caps:
    """`load` is the arrival rate over the most that the servers can handle.

    A queue of length n has a probability of about load**n. One queue costs little to lengthen, so
    it gets spare room, for the sake of the states that are seldom reached.
    """
    rare, spare = {1: (1e-12, 20), 2: (1e-9, 0)}.get(queues, (3e-8, 0))
    size = spare + ceil(log(rare) / log(max(load, 0.01))) if load < 1 else spare + 12
    size = max(min(size, int(FIRST_STATES ** (1 / max(queues, 1.5)))), 4)
    overload = f"The load is {load:.4g}" if load >= 1 and holding > 0 else ""
    return Caps(build, {"capacity": capacity}, {"capacity": size}, ("capacity",), (), overload)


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
