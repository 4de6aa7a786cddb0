"""The expectation of a formula, summed as far into the noise's tails as that formula needs.

A table ends where under 1e-15 of the probability is left. A steep cost, such as 1.1**demand, can
have much of its mean beyond that. So a few values further out are tried too, and if they
count, the table is doubled.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.builders.laws import NoiseTable
from dpopt.errors import ModelError

NEGLIGIBLE = 1e-12  # the share of an expectation that may lie past the table
SETTLED = 1e-9  # or else the relative change, on doubling the table, that counts as none
MOST_DOUBLINGS = 7
MOST_VALUES = 400_000  # a table of more is not doubled again
MOST_CELLS = 50_000_000

Amounts = Callable[[Any, tuple[int, ...]], Floats]  # a formula's, in a scope and in a given shape


def spread(tables: Mapping[str, NoiseTable], scope: dict[str, Any], before: int = 1) -> Floats:
    """Put each noise's values along an axis of its own; return their joint probabilities.

    Those axes come after `before` others, which a table's chances span unless they have one row.
    """
    factors = [np.ones((1,) * (before + len(tables)))]
    for axis, (name, (values, chances, *_)) in enumerate(tables.items()):
        shape = [len(values) if other == axis else 1 for other in range(len(tables))]
        scope[name] = values.reshape(*[1] * before, *shape)
        factors.append(chances.reshape(*chances.shape[:-1], *shape))
    return reduce(np.multiply, factors)


def summed(
    what: str,
    term: Amounts,
    scope: dict[str, Any],
    shape: tuple[int, ...],
    names: list[str],
    table: Callable[[str, int], NoiseTable],
) -> Floats:
    """At the pairs in `scope`, in this shape. `table` takes a noise and a number of doublings."""
    tables, previous = {name: table(name, 0) for name in names}, None
    heavy: list[str] = []
    for doublings in range(1, MOST_DOUBLINGS + 2):
        values, chances = _terms(term, scope, shape, tables)
        mean = _dot(values, chances)
        finite = np.isfinite(mean if previous is None else previous)
        if not np.isfinite(mean[finite]).all():
            break
        if not (finite.any() and any(each.beyond for each in tables.values())):
            return mean
        size = np.abs(mean[finite]).max()
        rest = {name: _rest(term, scope, shape, tables, name)[finite].max() for name in names}
        if max(rest.values()) > NEGLIGIBLE * size:  # gains and losses may cancel in the mean
            size = _dot(np.abs(values), chances)[finite].max()
        heavy = [name for name in names if rest[name] > NEGLIGIBLE * size]
        moved = np.inf if previous is None else np.abs(mean[finite] - previous[finite]).max()
        # Only a lumped tail can stand for much that is left; a mean may also pause and go on.
        lumped = all(tables[name].lumped for name in heavy)
        if not heavy or (lumped and moved < SETTLED * size):
            return mean
        if max(len(tables[name].values) for name in heavy) > MOST_VALUES:
            break
        longer = tables | {name: table(name, doublings) for name in heavy}
        before, after = (prod(len(t.values) for t in each.values()) for each in (tables, longer))
        if not before < after <= MOST_CELLS / prod(shape):
            break
        previous, tables = mean, longer
    raise ModelError(
        f"{what} grows so fast with noise {heavy[0]!r} that its mean is infinite, or lies too "
        f"far in the tail to be summed. If {heavy[0]} has a largest value, say so in the formula: "
        f"np.minimum({heavy[0]}, largest)."
    )


def _terms(
    term: Amounts, scope: dict[str, Any], shape: tuple[int, ...], tables: Mapping[str, NoiseTable]
) -> tuple[Floats, Floats]:
    """The values and their chances, with all the joint outcomes along the last axis."""
    chances = spread(tables, scope, len(shape))
    values = term(scope, (*shape, *chances.shape[len(shape) :]))
    return values.reshape(*shape, -1), chances.reshape(*chances.shape[: len(shape)], -1)


def _rest(
    term: Amounts,
    scope: dict[str, Any],
    shape: tuple[int, ...],
    tables: Mapping[str, NoiseTable],
    name: str,
) -> Floats:
    """About how much of the expectation lies past one noise's table."""
    if beyond := tables[name].beyond:
        with suppress(ModelError):  # a formula may look the noise up in a list that ends
            values, chances = _terms(term, scope, shape, {**tables, name: beyond})
            rest = _dot(values := np.abs(values), chances)
            return _dot(np.fmax(values, 0.0), chances) if np.isnan(rest).any() else rest
    return np.zeros(shape)


def _dot(values: Floats, chances: Floats) -> Floats:
    """An outcome that cannot happen counts for nothing, whatever its value."""
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.einsum("...k,...k->...", values, chances)
        if np.isfinite(means).all():
            return means
        return (np.where(chances > 0, values, 0.0) * chances).sum(axis=-1)
