"""Tables, system equations and Gymnasium environments, each as something that can be run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from functools import cached_property
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.approximate.spaces import Noise, Space, Transition, as_rows, check_memory, distinct
from dpopt.core import labels
from dpopt.core.builders.decisions import Scope, off_grid
from dpopt.core.builders.system import SystemEquation
from dpopt.core.builders.truncation import in_full
from dpopt.core.criteria import Criterion, Total
from dpopt.core.mdp import MDP
from dpopt.core.outcomes import OWN, Listed, Outcomes
from dpopt.core.question import ask
from dpopt.errors import LabelError, ModelError, TooLargeError
from dpopt.io.interop import TERMINATED, GymEnvironment, from_gymnasium

FITTING_STATES, FITTING_TRANSITIONS = 500_000, 50_000_000  # a system this small is also solved
NO_AVERAGE = "A process that ends has an average of 0. Use dp.Total() or dp.Discounted."
Model: TypeAlias = MDP | SystemEquation | GymEnvironment


class TabularSpace(Space):
    """An MDP. A state is its position; a model with durations is uniformised."""

    kind = "a table"
    has_table = True

    def __init__(self, mdp: MDP, criterion: Any) -> None:
        self.question = ask(mdp, criterion)
        super().__init__(mdp, criterion, mdp.states.names, mdp.action_labels, mdp.sense)
        self.exact, self.dynamics = mdp, criterion.dynamics(mdp)
        self.discount, self.terminal = float(self.dynamics.discount), dyn.terminals(mdp.dynamics)
        if self.average and self.terminal.any():
            raise ModelError(NO_AVERAGE)
        self.everywhere = np.arange(len(mdp.states))[:, None]
        size = len(mdp.states), len(self.actions)
        check_memory(prod(size), "States x actions", "Use dp.solve, or give a SystemEquation.")
        self.pair = np.full(size, -1, np.int32)
        self.pair[mdp.owner, mdp.action_codes] = np.arange(self.dynamics.pairs)

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        states = self.model.states
        return [states.get_level_values(k).to_numpy() for k in range(states.nlevels)]

    @cached_property
    def _cumulative(self) -> Floats:
        return np.append(0.0, self.dynamics.data.cumsum())

    def columns(self, states: np.ndarray) -> list[np.ndarray]:
        return [column[states[:, 0]] for column in self._columns]

    def encode(self, given: Iterable[Any]) -> np.ndarray:
        return labels.positions(self.model.states, given)[:, None]

    def feasible(self, states: np.ndarray) -> Mask:
        return self.pair[states[:, 0]] >= 0

    def ended(self, states: np.ndarray) -> Mask:
        return self.terminal[states[:, 0]]

    def payoffs(self, states: np.ndarray) -> Any:
        paid = self.model.payoffs
        return self.sign * paid.by_state[states[:, 0]] + 0.0 if paid else 0.0

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.pair), (count, 1), p=self.question.start)

    def step(self, states: np.ndarray, actions: Ints, noise: Noise) -> Transition:
        model, pair = self.dynamics, self.pair[states[:, 0], actions]
        row = model.row_of_pair[pair]
        drawn = self._cumulative[model.indptr[row]] + noise.random(len(row))
        entry = np.minimum(self._cumulative.searchsorted(drawn, "right"), model.indptr[row + 1])
        after = model.indices[entry - 1].astype(np.int64)
        return Transition(after[:, None], model.reward[pair], self.terminal[after])

    def outcomes(
        self, states: np.ndarray, actions: Ints
    ) -> tuple[Floats, Ints, sp.csr_array, np.ndarray]:
        model, pair = self.dynamics, self.pair[states[:, 0], actions]
        row, used = pd.factorize(model.row_of_pair[pair])
        moves = dyn.row_matrix(model)[used]
        column, reached = pd.factorize(moves.indices)
        moves = sp.csr_array((moves.data, column, moves.indptr), (len(used), len(reached)))
        return model.reward[pair], row, moves, self.everywhere[reached]


class LoggedSpace(TabularSpace):
    """An MDP whose steps pay what happened, for a log; learning needs only the expectations."""

    def __init__(self, mdp: MDP, outcomes: Outcomes) -> None:
        super().__init__(mdp, Total())
        self.stated, self.draws = outcomes, len(outcomes.draws)
        self.sums = [np.append(0.0, draw.chances.cumsum()) for draw in outcomes.draws]

    def step(self, states: np.ndarray, actions: Ints, noise: Noise) -> Transition:
        pair, drawn, payoffs = self.pair[states[:, 0], actions], {}, self.model.payoffs
        for k, (first, size, _) in enumerate(self.stated.draws):
            sums = self.sums[k]
            entry = sums.searchsorted(sums[first[pair]] + noise.random(len(pair)), "right") - 1
            drawn[k] = np.minimum(entry - first[pair], size[pair] - 1)
        listed = Listed(pair, np.ones(len(pair)), drawn)
        after = listed.total(self.stated.next_state).astype(np.int64)
        reward = self.sign * listed.total(self.stated.paid[OWN])
        reward += payoffs.by_state[after] if payoffs else 0.0
        return Transition(after[:, None], reward, self.terminal[after])


class EquationSpace(Space):
    """A `SystemEquation`. A state is the values of its variables."""

    kind = "a system equation"
    has_table = True

    def __init__(self, system: SystemEquation, criterion: Criterion) -> None:
        super().__init__(system, criterion, system.states.names, system.action_labels, system.sense)
        if len({axis.dtype.kind in "biuf" for axis in system.states.axes}) > 1:
            raise ModelError(
                "To be run without a table, a system's state variables must be all numbers or all "
                "words. Number the words, or pass dp.MDP.from_equation(system)."
            )
        self.system, self.draws = copy(system), len(system.noise)
        self.system.metrics = {}  # no method needs them, and they take time

    @cached_property
    def exact(self) -> MDP | None:
        with suppress(TooLargeError):
            return MDP.from_equation(
                self.model, max_states=FITTING_STATES, max_transitions=FITTING_TRANSITIONS
            )
        return None

    @cached_property
    def breadth(self) -> int:  # type: ignore[override]
        first = self.start(1, np.random.default_rng(0))
        return self.system.outcomes(first, self.feasible(first).argmax(axis=1))[1].size

    def _outside(self, states: np.ndarray) -> Mask:
        system, columns = self.system, self.columns(states)
        outside = np.any([system.states.locate(*axis) < 0 for axis in enumerate(columns)], axis=0)
        if system.where is None:
            return outside
        scope = Scope(system, columns.__getitem__)
        return outside | ~system.where.array(scope, outside.shape, bool)

    def encode(self, given: Iterable[Any]) -> np.ndarray:
        states = super().encode(given)
        if (outside := self._outside(states)).any():
            raise LabelError(f"The model has no {self.describe(states[outside.argmax()])}.")
        return states

    def feasible(self, states: np.ndarray) -> Mask:
        return self.system.feasible_actions(states)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if isinstance(start := self.system.start, Mapping):
            states = self.encode(start)
            chances = labels.distribution(pd.RangeIndex(len(states)), list(start.values()))
            return states[rng.choice(len(states), count, p=chances)]
        return self.system.start_states(count)

    def ended(self, states: np.ndarray) -> Mask:
        scope = Scope(self.system, lambda k: states[:, k])
        ended = self.system.terminal.array(scope, (len(states),), bool)
        if self.average and ended.any():
            raise ModelError(NO_AVERAGE)
        return ended

    def _rewards(self, amounts: Floats, states: np.ndarray) -> Floats:
        if not (finite := np.isfinite(amounts)).all():
            place = self.describe(states[finite.argmin()])
            raise ModelError(f"A {self.amount_name} in {place} is {amounts[finite.argmin()]}.")
        return self.sign * amounts

    def step(self, states: np.ndarray, actions: Ints, noise: Any) -> Transition:
        after, amounts, _ = self.system.step(states, actions, noise)
        amounts = amounts - self._waiting(after)
        return Transition(after, self._rewards(amounts, states), self.ended(after))

    def payoffs(self, states: np.ndarray) -> Any:
        return self.system.payoff(list(np.moveaxis(states, -1, 0)))

    def _waiting(self, after: np.ndarray) -> Any:
        """What a payoff on arriving in these states loses to one period's discount."""
        return (1 - self.discount) * self.payoffs(after)

    def outcomes(
        self, states: np.ndarray, actions: Ints
    ) -> tuple[Floats, Ints, sp.csr_array, np.ndarray]:
        size = len(states) * self.breadth * len(self.names)
        check_memory(size, "The next states", "Lower samples=, or give the noise fewer values.")
        after, chances = self.system.outcomes(states, actions)
        pair, possible = np.nonzero(chances)
        reached, column = distinct(after[pair, possible])
        if (outside := self._outside(reached)).any():
            cause = f"in {self.describe(states[pair[outside[column].argmax()]])}"
            raise off_grid(self.system.states, list(reached[outside.argmax()]), cause)
        moves = sp.csr_array((chances[pair, possible], (pair, column)), (len(states), len(reached)))
        return self.expected(states, actions), np.arange(len(states)), moves, reached

    def expected(self, states: np.ndarray, actions: Ints) -> Floats:
        amounts = self.system.expected_amounts(states, actions)
        if self.system.payoffs:
            after, chances = self.system.outcomes(states, actions)
            amounts -= (chances * self._waiting(after)).sum(axis=1)
        return self._rewards(amounts, states)


class Environment(Space):
    """A Gymnasium environment. A state is an observation, and each run has its own copy."""

    kind = "a Gymnasium environment"
    usual_runs, episode = 32, 1_000

    def __init__(self, env: Any, criterion: Criterion) -> None:
        actions, seen = env.action_space, env.observation_space
        if type(actions).__name__ != "Discrete":
            raise ModelError(f"The environment's actions must be Discrete, not {actions}.")
        if seen.shape is None and any(part.shape != () for part in getattr(seen, "spaces", [0])):
            raise ModelError(f"Observations must be numbers; wrap {seen} in FlattenObservation.")
        width = len(seen) if seen.shape is None else prod(seen.shape)
        names = [f"x{k}" for k in range(width)] if width > 1 else ["state"]
        numbers = pd.RangeIndex(int(actions.start), int(actions.start + actions.n), name="action")
        super().__init__(env, criterion, names, numbers, "max")
        self.copies: list[Any] = []
        self.has_table = self.exact is not None

    @cached_property
    def exact(self) -> MDP | None:
        """A toy-text environment's table, unless a wrapper may have changed what it means."""
        layer = self.model
        while type(layer).__name__ in ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker"):
            layer = layer.env
        if layer is getattr(layer, "unwrapped", layer):
            with suppress(ModelError):
                return from_gymnasium(layer)
        return None

    def ended(self, states: np.ndarray) -> Mask:
        return states[:, 0] == TERMINATED

    def _observed(self, observations: Iterable[Any]) -> np.ndarray:
        rows = np.array(observations).reshape(-1, len(self.names))
        return rows.astype(float if rows.dtype.kind == "f" else np.int64)

    def encode(self, given: Iterable[Any]) -> np.ndarray:
        return super().encode(as_rows(np.ravel(observation) for observation in given))

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        self.copies += [deepcopy(self.model) for _ in range(count - len(self.copies))]
        seeds = enumerate(rng.integers(2**62, size=count).tolist())
        return self._observed([self.copies[run].reset(seed=seed)[0] for run, seed in seeds])

    def step(self, states: np.ndarray, actions: Ints, noise: Noise) -> Transition:
        chosen = zip(noise.streams.tolist(), (self.actions[0] + actions).tolist(), strict=True)
        steps = [self.copies[run].step(action) for run, action in chosen]
        after, reward, ended, cut, _ = zip(*steps, strict=True)
        if self.average and any(ended):
            raise ModelError(NO_AVERAGE)
        flags = np.array(ended, bool), np.array(cut, bool)
        return Transition(self._observed(after), np.array(reward, float), *flags)


def simulator(model: Any, criterion: Criterion, *, anywhere: bool = False) -> Space:
    """Open a model. With `anywhere`, it must be one that can be put in any state."""
    if isinstance(model, MDP):
        return TabularSpace(in_full(model), criterion)
    if isinstance(model, SystemEquation):
        return EquationSpace(model, criterion)
    if not hasattr(model, "action_space"):
        advice = " For a log, see estimate_model." * isinstance(model, pd.DataFrame)
        raise ModelError(
            "The model must be a dp.MDP, a SystemEquation or a Gymnasium environment, not a "
            f"{type(model).__name__}.{advice}"
        )
    if anywhere:
        raise ModelError(
            "This method tries every action from one state, and an environment cannot be put back "
            "in a state. Use q_learning, fitted_q_iteration or least_squares_policy_iteration, or "
            "read a toy-text environment's table with dp.interop.from_gymnasium."
        )
    return Environment(model, criterion)
