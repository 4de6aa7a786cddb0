"""The outcomes of a system equation: a draw for each noise, and a table for each term."""

from copy import copy
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dpopt.algorithms.chains.dynamics import owners
from dpopt.algorithms.kernels.base import Ints
from dpopt.core.builders.data import ModelData
from dpopt.core.builders.decisions import CHUNK, Pairs, Scope, chunks, sample
from dpopt.core.builders.laws import NoiseTable
from dpopt.core.builders.noise import Distribution
from dpopt.core.builders.system import SystemEquation
from dpopt.core.builders.tails import spread
from dpopt.core.builders.variables import Formula
from dpopt.core.memory import require_memory
from dpopt.core.outcomes import OWN, Deferred, Draw, Outcomes, Table
from dpopt.errors import TooLargeError

MAX_CELLS = 100_000_000  # of all tables together


def outcomes_of(system: SystemEquation) -> Outcomes | Deferred | None:
    """Nothing is worked out yet. The library's own formulas never change, and need no copy."""
    if not any(system.noise_in(term) for terms in _amounts(system).values() for _, term in terms):
        return Outcomes()
    system = copy(system)
    system.noise = {name: _as_drawn(noise) for name, noise in system.noise.items()}
    return (Deferred if system.next_state.ours else Deferred.as_now)(partial(_tabulated, system))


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


def _tabulated(system: SystemEquation, model: ModelData, chosen: Ints) -> Outcomes:
    pairs = Pairs(system, chosen=(owners(model.dynamics)[chosen], model.action_codes[chosen]))
    noisy = {
        key: terms
        for key, terms in _amounts(system).items()
        if any(system.noise_in(term) for _, term in terms)
    }
    formulas = [system.next_state, *(term for terms in noisy.values() for _, term in terms)]
    tabulator = _Tabulator(system, pairs, formulas)

    def amounts(sign: int, term: Formula) -> Table:
        def value(scope: Scope, shape: tuple[int, ...]) -> np.ndarray:
            values = sign * term.array(scope, shape, float)
            return np.where(np.isfinite(values), values, 0.0)  # an outcome that cannot happen

        return tabulator.table(term, value, float)

    def next_state(scope: Scope, shape: tuple[int, ...]) -> np.ndarray:
        points = np.broadcast_to(system.states.points(system.successors(scope)), shape)
        return pairs.state_at[points.clip(0)].clip(0)

    paid = {key: tuple(amounts(*term) for term in terms) for key, terms in noisy.items()}
    moves = tabulator.table(system.next_state, next_state, np.int32)
    return Outcomes(tuple(tabulator.draws), (moves,), paid)


class _Tabulator:
    def __init__(self, system: SystemEquation, pairs: Pairs, formulas: list[Formula]) -> None:
        self.system, self.pairs, self.cells = system, pairs, 0
        self.noises: dict[str, NoiseTable] = {}
        self.draws: list[Draw] = []
        for name, noise in system.noise.items():
            if any(name in formula.names for formula in formulas):
                examples, group = self._groups(noise.names if isinstance(noise, Formula) else [])
                some = system.table(name, pairs.scope(examples[sample(len(examples))]))
                self._afford(len(examples) * len(some.values))
                values, chances, *_ = system.table(name, pairs.scope(examples))
                self.noises[name] = NoiseTable(values, chances[:1])
                first = group * len(values) * (len(chances) > 1)
                self.draws.append(Draw(first, np.full_like(first, len(values)), chances.ravel()))
        for formula in formulas:
            self._afford(len(self._groups(formula.names)[0]) * prod(self._shape(formula).values()))

    def _afford(self, cells: int) -> None:
        self.cells += cells + self.pairs.count
        if self.cells > MAX_CELLS:
            raise TooLargeError(f"The outcomes would take over {MAX_CELLS:,} numbers.")
        require_memory(16 * self.cells, "The outcomes", "")

    def _groups(self, names: list[str]) -> tuple[Ints, Ints]:
        examples, group = self.pairs.alike(frozenset(names).difference(self.system.noise))
        return examples, examples if group is None else group

    def _shape(self, formula: Formula) -> dict[str, int]:
        return {name: len(self.noises[name].values) for name in self.system.noise_in(formula)}

    def table(self, formula: Formula, value: Any, dtype: type) -> Table:
        (examples, group), shape = self._groups(formula.names), self._shape(formula)
        values: np.ndarray = np.empty((len(examples), *shape.values()), dtype)
        for part in chunks(len(examples), 2 * CHUNK // values[0].size):
            scope = self.pairs.scope(examples[part], len(shape))
            spread({name: self.noises[name] for name in shape}, scope)
            values[part] = value(scope, values[part].shape)
        steps = dict(zip(shape, values.strides[1:], strict=True))
        strides = tuple(steps.get(name, 0) // values.itemsize for name in self.noises)
        return Table(group * values[0].size, values.ravel(), strides)
