"""The expectation of a formula, summed as far into the noise's tails as that formula needs.

A table ends where under 1e-15 of the probability is left. A steep cost, such as 1.1**demand, can
have much of its mean beyond that. The sign of it is that the last value still counts.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from math import prod

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.builders.decisions import Scope
from dpopt.core.builders.laws import MAX_OUTCOMES, NoiseTable
from dpopt.core.builders.variables import Formula
from dpopt.errors import ModelError

NEGLIGIBLE = 1e-12  # the share of an expectation that a table's last value may have
SETTLED = 1e-10  # or else the relative change, on doubling the table, that counts as none
MOST_DOUBLINGS = 7
MOST_CELLS = 50_000_000


def spread(tables: Mapping[str, NoiseTable], scope: Scope) -> Floats:
    """Put each noise's values along an axis of its own; return their joint probabilities."""
    factors = [np.ones((1,) * (len(tables) + 1))]
    for axis, (name, (values, chances, _)) in enumerate(tables.items()):
        shape = [len(values) if other == axis else 1 for other in range(len(tables))]
        scope[name] = values.reshape(1, *shape)
        factors.append(chances.reshape(-1, *shape))
    return reduce(np.multiply, factors)


def summed(
    term: Formula,
    scope: Scope,
    count: int,
    names: list[str],
    table: Callable[[str, int], NoiseTable],
) -> Floats:
    """At each of the `count` pairs in `scope`. `table` takes a noise and a number of doublings."""
    tables = {name: table(name, 0) for name in names}
    mean, heavy = _sum(term, scope, count, tables, False)
    for doublings in range(1, MOST_DOUBLINGS + 1):
        if not heavy:
            return mean
        if any(len(tables[name].values) > MAX_OUTCOMES for name in heavy):
            break
        longer = tables | {name: table(name, doublings) for name in heavy}
        before, after = (prod(len(t.values) for t in each.values()) for each in (tables, longer))
        if not before < after <= MOST_CELLS / count:
            break
        previous, tables, unsettled = mean, longer, heavy
        mean, heavy = _sum_far(term, scope, count, tables)
        finite = np.isfinite(previous)
        if not np.isfinite(mean[finite]).all():
            heavy = unsettled
            break
        if np.abs(mean[finite] - previous[finite]).max() <= SETTLED * np.abs(mean[finite]).max():
            return mean
    if not heavy:
        return mean
    raise ModelError(
        f"{term.what} grows so fast with noise {heavy[0]!r} that its mean is infinite, or lies too "
        f"far in the tail to be summed. If {heavy[0]} has a largest value, say so in the formula: "
        f"np.minimum({heavy[0]}, largest)."
    )


def _sum_far(
    term: Formula, scope: Scope, count: int, tables: Mapping[str, NoiseTable]
) -> tuple[Floats, list[str]]:
    """In floats, since 2**w overflows an integer unnoticed; unless the formula indexes by them."""
    real = {n: t._replace(values=t.values * 1.0) if any(t.cut) else t for n, t in tables.items()}
    with suppress(ModelError):
        return _sum(term, scope, count, real, True)
    return _sum(term, scope, count, tables, True)


def _sum(
    term: Formula, scope: Scope, count: int, tables: Mapping[str, NoiseTable], far: bool
) -> tuple[Floats, list[str]]:
    """The expectation over these tables, and the noises whose last values still count."""
    chances = spread(tables, scope)
    values = term.array(scope, (count, *chances.shape[1:]), float)
    mean, heavy = _dot(values, chances), []
    finite = np.isfinite(mean)
    for axis, (name, table) in enumerate(tables.items(), 1):
        if (
            ends := [end for end, cut in zip((0, -1), table.cut, strict=True) if cut]
        ) and finite.any():
            last = (slice(None),) * axis + (ends,)
            # A first table has its tails lumped on its ends; a longer one leaves them out.
            edge = _dot(np.abs(values[last]), chances[last]) * (len(table.values) if far else 1)
            least = edge[finite].max() / NEGLIGIBLE
            if (
                least > np.abs(mean[finite]).max()
                and least > _dot(np.abs(values), chances)[finite].max()
            ):
                heavy.append(name)
    return mean, heavy


def _dot(values: Floats, chances: Floats) -> Floats:
    values, chances = values.reshape(len(values), -1), chances.reshape(len(chances), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        if len(chances) == 1 and chances.all():
            return values @ chances[0]
        return (np.where(chances > 0, values, 0.0) * chances).sum(axis=1)
