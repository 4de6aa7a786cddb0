"""Library models that list only some of their pairs, since all would be too many.

Such a model is listed again for each question: with the pairs that bounds leave for the optimum,
with those that a given policy takes, or else with all of them.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Ints
from dpopt.core import labels
from dpopt.core.builders.truncation import in_full, is_shortlisted, recipe_and_sizes
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy
from dpopt.errors import ModelError
from dpopt.solvers.carrying import Rule


def for_optimum(own: MDP, criterion: Criterion, first: Any) -> Callable[[MDP], MDP] | None:
    """What gives any truncation of `own` the pairs of its optimum, and of a `first` policy.

    None if the model has all its pairs, or no bound covers the criterion.
    """

    @cache
    def best(mdp: MDP) -> Any:
        recipe, sizes = recipe_and_sizes(mdp)
        return recipe.caps.shortlist and recipe.caps.shortlist(criterion, **sizes)

    def relist(mdp: MDP) -> MDP:
        enough = _with_pairs(mdp, *best(mdp)) if best(mdp) else in_full(mdp)
        return for_policy(enough, own, criterion, first)

    return relist if is_shortlisted(own) and best(own) else None


def for_policy(mdp: MDP, own: MDP, criterion: Criterion, given: Any) -> MDP:
    """With the pairs that a policy for `own` takes. Any fault in it is left for its reader."""
    if given is None or not is_shortlisted(mdp):
        return mdp
    noting = _Noting(**{field.name: getattr(mdp, field.name) for field in fields(mdp)})
    for _, part in given.components if isinstance(given, MixedPolicy) else [(1.0, given)]:
        with suppress(ModelError, LookupError, ValueError):
            criterion.read_policy(noting, part)
        if not own.states.equals(mdp.states) or not noting.covers():
            with suppress(ModelError, LookupError, ValueError):
                criterion.read_policy(noting, Rule(own, criterion, part)._function)
    if not noting.asked:
        return mdp
    return _with_pairs(mdp, *map(np.concatenate, zip(*noting.asked, strict=True)))


def _with_pairs(mdp: MDP, owner: Ints, codes: Ints) -> MDP:
    """With these as well. An order that is unknown or too large stands for one up to the cap."""
    width, last = len(mdp.action_labels), len(mdp.states) - 1 - owner
    listed = mdp.owner.astype(np.int64) * width + mdp.action_codes
    wanted = owner.astype(np.int64) * width + np.where(codes < 0, last, np.minimum(codes, last))
    if len(keys := np.union1d(listed, wanted)) == len(listed):
        return mdp
    recipe, sizes = recipe_and_sizes(mdp)
    wider: MDP = recipe.listing(sizes, np.divmod(keys, width))
    return wider


class _Noting(MDP):
    """Notes the pairs that it is asked to find, and finds each state's first."""

    @property
    def asked(self) -> list[tuple[Ints, Ints]]:
        noted: list[tuple[Ints, Ints]] = vars(self).setdefault("_asked", [])
        return noted

    def covers(self) -> bool:
        """Whether it was asked about every state."""
        return any(len(np.unique(owner)) == len(self.states) for owner, _ in self.asked)

    def find_pairs(self, owner: Ints, actions: Any) -> Ints:
        self.asked.append((owner, labels.lookup(self.action_labels, actions)))
        return self.dynamics.offsets[owner]
