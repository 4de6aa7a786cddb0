"""A cap that a library model chose, and not its user."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from dpopt.errors import ModelError, TooLargeError

SHORTLISTED = (
    "This model is so large that it lists only the orders that can be optimal for its own costs, "
    "but that is not enough here."
)
SMALLER = "Count demand in larger units, or give a max_order."


class Caps(NamedTuple):
    """A library model as a function of its caps, with what is known about them.

    Attributes:
        build: takes each cap by name. Its model's metric `at_NAME` or `past_NAME` shows where that
            cap is met.
        given: the user's value of each cap, or None.
        first: the size to start from, for each cap that the user may leave out.
        distorting: the caps that change what happens, and do not merely leave out actions.
        safe_for: the criteria under which `first` is proven to change no optimal value.
        overload: why no policy has a finite long-run cost without the caps, if none has.
        stepwise: the optimum may improve in steps as a cap grows, so only doubling it is a test.
        charges: a pair pays for what a cap drops, which is exact only in the long run.
        suited: from a criterion to further arguments of `build`, which make that charge exact.
        shortlist: for a model with too many pairs to list. From a criterion and the caps to those
            that its optimum needs, for `pairs=` of `build`; or None if no bound covers it.
    """

    build: Callable[..., Any]
    given: Mapping[str, int | None]
    first: Mapping[str, int]
    distorting: tuple[str, ...] = ()
    safe_for: tuple[str, ...] = ()
    overload: str = ""
    stepwise: bool = False
    charges: bool = False
    suited: Callable[[Any], dict[str, Any]] | None = None
    shortlist: Callable[..., Any] | None = None


class Recipe(Protocol):
    """How to build a library model again with other caps."""

    @property
    def caps(self) -> Caps: ...

    def listing(self, sizes: Mapping[str, int], pairs: Any) -> Any:
        """The `MDP` with these caps and these pairs; or, if they are None, with all."""

    def resized(self, sizes: Mapping[str, int], criterion: Any) -> Any:
        """The `MDP` with these caps, by parameter name, for this criterion or, if None, for any."""

    @property
    def built(self) -> list[Any]:
        """The models that `resized` has returned."""


class Truncation(NamedTuple):
    """A cap on a state or action variable."""

    size: int
    pairs: np.ndarray  # for each pair, whether it meets the cap, or the chance that it does
    distorts: bool  # it changes what happens; otherwise it only leaves out some actions
    recipe: Recipe | None = None
    shortlisted: bool = False  # the model leaves out pairs that are within the cap, too

    def altered(self) -> "Truncation":
        """The same cap, in a model that has been given other amounts or joined to others."""
        return self._replace(recipe=None)


def recipe_of(truncations: Mapping[str, Truncation]) -> Recipe | None:
    """All the caps of a model share one."""
    return next((cap.recipe for cap in truncations.values()), None)


def is_shortlisted(mdp: Any) -> bool:
    return any(cap.shortlisted for cap in mdp.truncations.values())


def recipe_and_sizes(mdp: Any) -> tuple[Recipe, dict[str, int]]:
    if (recipe := recipe_of(mdp.truncations)) is None:
        raise ModelError(f"{SHORTLISTED} {SMALLER}")
    return recipe, {name: cap.size for name, cap in mdp.truncations.items()}


def in_full(mdp: Any) -> Any:
    """The `MDP` with all its pairs."""
    if not (hasattr(mdp, "truncations") and is_shortlisted(mdp)):
        return mdp
    recipe, sizes = recipe_and_sizes(mdp)
    try:
        return recipe.listing(sizes, None)
    except TooLargeError as error:
        raise TooLargeError(f"{SHORTLISTED} {error}") from None
