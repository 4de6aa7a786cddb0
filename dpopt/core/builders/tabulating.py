"""The outcomes of a system equation: a draw for each noise, and a table for each term."""

from collections.abc import Collection
from copy import copy
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dpopt.algorithms.chains.dynamics import owners
from dpopt.algorithms.kernels.base import Ints
from dpopt.core.builders.data import ModelData
from dpopt.core.builders.decisions import CHUNK, Axis, Pairs, Scope, chunks, sample
from dpopt.core.builders.laws import NoiseTable
from dpopt.core.builders.noise import Distribution
from dpopt.core.builders.shifting import Split
from dpopt.core.builders.system import SystemEquation
from dpopt.core.builders.tails import spread
from dpopt.core.builders.variables import Formula
from dpopt.core.memory import require_memory
from dpopt.core.outcomes import OWN, Deferred, Draw, Outcomes, Table
from dpopt.errors import TooLargeError

MAX_CELLS = 100_000_000  # of all tables together


def outcomes_of(system: SystemEquation, split: Split | None) -> Outcomes | Deferred | None:
    """Nothing is worked out yet. The library's own formulas never change, and need no copy."""
    if not any(system.noise_in(term) for terms in _amounts(system).values() for _, term in terms):
        return Outcomes()
    system = copy(system)
    system.noise = {name: _as_drawn(noise) for name, noise in system.noise.items()}
    tabulate = partial(_tabulated, system, split if system.where is None else None)
    return (Deferred if system.next_state.ours else Deferred.as_now)(tabulate)


def _as_drawn(noise: Distribution | Formula) -> Distribution | Formula:
    if isinstance(noise, Formula):
        return noise
    whole = noise.whole or noise
    return Distribution(whole.values, whole.probabilities)


def _amounts(system: SystemEquation) -> dict[Any, list[tuple[int, Formula]]]:
    """The terms of the model's own amount and of each metric, with their signs."""
    costs = [(-1 if system.sense == "max" else 1, term) for term in system.costs]
    metrics = {str(name): [(1, term) for term in terms] for name, terms in system.metrics.items()}
    return {OWN: costs + [(1, term) for term in system.rewards], **metrics}


def _tabulated(
    system: SystemEquation, split: Split | None, model: ModelData, chosen: Ints
) -> Outcomes:
    pairs = Pairs(system, chosen=(owners(model.dynamics)[chosen], model.action_codes[chosen]))
    noisy = {
        key: terms
        for key, terms in _amounts(system).items()
        if any(system.noise_in(term) for _, term in terms)
    }
    formulas = [system.next_state, *(term for terms in noisy.values() for _, term in terms)]
    axes = {formula: pairs.axes(formula.names) for formula in formulas}
    if split:
        axes[system.next_state] = split.moving
    tabulator, grid = _Tabulator(system, pairs, axes), system.states

    def amounts(sign: int, term: Formula) -> Table:
        def value(scope: Scope, shape: tuple[int, ...]) -> np.ndarray:
            values = sign * term.array(scope, shape, float)
            return np.where(np.isfinite(values), values, 0.0)  # an outcome that cannot happen

        return tabulator.table(term, value, float)

    def next_state(scope: Scope, shape: tuple[int, ...]) -> np.ndarray:
        points = np.broadcast_to(system.states.points(system.successors(scope)), shape)
        return pairs.state_at[points.clip(0)].clip(0)

    def share(own: Collection[int], scope: Scope, shape: tuple[int, ...]) -> np.ndarray:
        """What these axes add to the next state's number, if every point of the grid is a state."""
        columns = system.successors(scope)
        parts = (grid.locate(k, columns[k]).clip(0) * prod(grid.shape[k + 1 :]) for k in own)
        return np.broadcast_to(sum(parts), shape)

    paid = {key: tuple(amounts(*term) for term in terms) for key, terms in noisy.items()}
    random = partial(share, split.random) if split else next_state
    moves = [tabulator.table(system.next_state, random, np.int32)]
    if split and (carried := set(range(len(grid.axes))).difference(split.random)):
        moves.append(tabulator.certain(system.next_state, partial(share, carried), np.int32))
    return Outcomes(tuple(tabulator.draws), tuple(moves), paid)


class _Tabulator:
    def __init__(
        self, system: SystemEquation, pairs: Pairs, formulas: dict[Formula, list[Axis]]
    ) -> None:
        """Each formula comes with the axes that its table needs, besides those of its noise."""
        self.system, self.pairs, self.formulas, self.cells = system, pairs, formulas, 0
        self.noises: dict[str, NoiseTable] = {}
        self.draws: list[Draw] = []
        for name in system.noise:
            if any(name in formula.names for formula in formulas):
                examples, group = self._groups(pairs.axes(system.sources(name)))
                some = system.table(name, pairs.scope(examples[sample(len(examples))]))
                self._afford(len(examples) * len(some.values))
                values, chances, *_ = system.table(name, pairs.scope(examples))
                self.noises[name] = NoiseTable(values, chances[:1])
                first = group * len(values) * (len(chances) > 1)
                self.draws.append(Draw(first, np.full_like(first, len(values)), chances.ravel()))
        for formula, axes in formulas.items():
            self._afford(len(self._groups(axes)[0]) * prod(self._shape(formula).values()))

    def _afford(self, cells: int) -> None:
        self.cells += cells + self.pairs.count
        if self.cells > MAX_CELLS:
            raise TooLargeError(f"The outcomes would take over {MAX_CELLS:,} numbers.")
        require_memory(16 * self.cells, "The outcomes", "")

    def _groups(self, axes: list[Axis]) -> tuple[Ints, Ints]:
        examples, group = self.pairs.alike(axes)
        return examples, examples if group is None else group

    def _shape(self, formula: Formula) -> dict[str, int]:
        return {name: len(self.noises[name].values) for name in self.system.noise_in(formula)}

    def table(self, formula: Formula, value: Any, dtype: type) -> Table:
        (examples, group), shape = self._groups(self.formulas[formula]), self._shape(formula)
        values: np.ndarray = np.empty((len(examples), *shape.values()), dtype)
        for part in chunks(len(examples), 2 * CHUNK // values[0].size):
            scope = self.pairs.scope(examples[part], len(shape))
            spread({name: self.noises[name] for name in shape}, scope)
            values[part] = value(scope, values[part].shape)
        steps = dict(zip(shape, values.strides[1:], strict=True))
        strides = tuple(steps.get(name, 0) // values.itemsize for name in self.noises)
        return Table(group * values[0].size, values.ravel(), strides)

    def certain(self, formula: Formula, value: Any, dtype: type) -> Table:
        """For a part of the formula that is the same whatever the noise."""
        first = {name: self.noises[name].values[:1] for name in self.system.noise_in(formula)}
        values: np.ndarray = np.empty(self.pairs.count, dtype)
        for part in chunks(len(values)):
            (scope := self.pairs.scope(part)).update(first)
            values[part] = value(scope, values[part].shape)
        return Table.certain(values)
