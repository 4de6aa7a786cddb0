"""What is saved of a library model's truncations, and of a result's edge.

A recipe is the name of a library function and its arguments, which are checked again on loading.
"""

from collections.abc import Mapping
from inspect import signature, unwrap
from typing import Any

import numpy as np

from dpopt.core.builders.noise import Distribution, distribution
from dpopt.core.builders.truncation import Caps, Truncation
from dpopt.core.policy import Policy
from dpopt.io.archive import Kind, attributes
from dpopt.models import LIBRARY
from dpopt.models.parameters import read_arguments
from dpopt.models.truncation import LibraryRecipe
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import Edge


def _recipe(family: str, arguments: dict[str, Any]) -> LibraryRecipe:
    model = LIBRARY[family]
    if signature(unwrap(model)).return_annotation is not Caps:
        raise ValueError("it has an invalid recipe")
    return LibraryRecipe(model, read_arguments(model, **arguments))


def _edge_fields(result: Evaluation) -> dict[str, Any] | None:
    edge = result.edge
    return edge and edge._asdict() | {"result": result.truncated, "policy": result.policy}


def _within(result: Evaluation, policy: Policy, **fields: Any) -> Evaluation:
    edge, shape = Edge(**fields), result.answer.value.shape
    masks = all(mask.shape == shape and mask.dtype == bool for mask in (edge.worth, edge.value))
    if not (masks and policy.mdp.action_codes is result.mdp.action_codes):
        raise ValueError("it has an invalid edge")
    return result.within(edge, policy)


KINDS = {
    "recipe": Kind(
        LibraryRecipe, lambda r: {"family": r.family.__name__, "arguments": r.arguments}, _recipe
    ),
    "distribution": Kind(
        Distribution,
        attributes("values", "probabilities"),
        lambda values, probabilities: distribution(dict(zip(values, probabilities, strict=True))),
    ),
    "edge": Kind(Evaluation, _edge_fields, _within),
}


def saved(truncations: Mapping[str, Truncation]) -> dict[str, Truncation]:
    """The recipe of a user's own copy of a model would name code, so it is left out."""
    return {
        name: cap if getattr(cap.recipe, "family", None) in LIBRARY.values() else cap.altered()
        for name, cap in truncations.items()
    }


def loaded(fields: Mapping[str, Any], pairs: int) -> dict[str, Truncation]:
    """Version 1 has no recipe, and its `safe_for` is not to be trusted."""
    caps = {}
    for name, cap in fields.items():
        recipe = getattr(cap, "recipe", None)
        known = recipe is None or (isinstance(recipe, LibraryRecipe) and name in recipe.caps.given)
        chances = cap.pairs.shape == (pairs,) and np.all((cap.pairs >= 0) & (cap.pairs <= 1 + 1e-9))
        if not (known and chances and isinstance(cap.size, int) and cap.size >= 0):
            raise ValueError("it has invalid truncations")
        short = bool(getattr(cap, "shortlisted", False))
        caps[name] = Truncation(cap.size, cap.pairs, bool(cap.distorts), recipe, short)
    return caps
