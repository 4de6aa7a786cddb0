"""A cap that a library model chose, and not its user."""

from typing import NamedTuple

from dpopt.algorithms.kernels.base import Mask


class Truncation(NamedTuple):
    """A cap on a state or action variable."""

    size: int
    pairs: Mask  # the pairs at the cap
    safe_for: tuple[str, ...]  # the criteria whose unconstrained optimum it does not move
    distorts: bool  # it changes what actions do; otherwise it only leaves some out

    def altered(self) -> "Truncation":
        """The same cap, in a model that has been given other amounts or joined to others."""
        return self._replace(safe_for=())
