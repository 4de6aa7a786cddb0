"""The system equation x' = f(x, a, w) as a description, which can also be run as a simulator."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.builders.data import ROW_SUM_SLACK
from dpopt.core.builders.decisions import Decisions, Scope, off_grid, settings
from dpopt.core.builders.noise import Distribution, conditional_table, distribution
from dpopt.core.builders.variables import Formula, named, terms
from dpopt.errors import ModelError


class StepResult(NamedTuple):
    """What one period brought, for each of many states."""

    states: np.ndarray
    amounts: Floats  # rewards or costs, in the user's sign
    metrics: dict[str, Floats]


class SystemEquation(Decisions):
    """A model as variables and formulas. It takes the arguments of `MDP.from_equation`.

    Making one enumerates nothing, so it may be of any size. `MDP.from_equation(system)` compiles
    it; its methods run it on many states at once. They take `states` as an array with a row for
    each state and a column for each of `states.names`, and `actions` as positions in
    `action_labels`.
    """

    def __init__(
        self,
        *,
        states: Any,
        actions: Any,
        next_state: Callable[..., Any],
        noise: Mapping[str, Any] | None = None,
        reward: Any = None,
        cost: Any = None,
        feasible: Callable[..., Any] | None = None,
        post_decision: Mapping[str, Any] | None = None,
        where: Callable[..., Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
        terminal: Any = None,
        start: Any = None,
    ) -> None:
        super().__init__(states, actions, where, feasible, post_decision, terminal, start)
        self.noise: dict[str, Distribution | Formula] = {}
        for name, given in named(noise, "noise").items():
            what = f"Noise {name!r}"
            depends = callable(given) and not hasattr(given, "cdf")
            self.noise[name] = (
                Formula(given, what, self.known) if depends else distribution(given, what)
            )
        self.declare(self.noise)
        if reward is None and cost is None:
            raise ModelError("Give a reward, to maximise, or a cost, to minimise.")
        self.sense: Literal["max", "min"] = "min" if reward is None else "max"
        self.next_state = Formula(next_state, "next_state", self.known)
        self.rewards, self.costs = (
            terms(reward, "reward", self.known),
            terms(cost, "cost", self.known),
        )
        self.metrics = {
            name: terms(given, f"Metric {name!r}", self.known)
            for name, given in named(metrics, "metrics").items()
        }

    def __repr__(self) -> str:
        return (
            f"SystemEquation(states: {', '.join(self.states.names)}; actions: "
            f"{', '.join(self.actions.names)}; noise: {', '.join(self.noise) or 'none'})"
        )

    def amount(self, value_of: Callable[[Formula], Floats], count: int) -> Floats:
        """The cost, or the reward less any cost, given the value of each term."""
        total = np.zeros(count)
        for term in self.costs:
            total += value_of(term)
        if self.sense == "max":
            total *= -1
        for term in self.rewards:
            total += value_of(term)
        return total

    def noise_in(self, formula: Formula) -> list[str]:
        return [name for name in self.noise if name in formula.names]

    def inputs(self, formula: Formula) -> frozenset[str]:
        """The variables on which a formula's distribution depends."""
        sources = [formula, *(self.noise[name] for name in self.noise_in(formula))]
        names = frozenset(n for f in sources if isinstance(f, Formula) for n in f.names)
        return names.difference(self.noise)

    def table(self, name: str, scope: Scope) -> tuple[np.ndarray, Floats]:
        """A noise's values, and their probabilities: one row, or one for each pair in `scope`."""
        noise = self.noise[name]
        if isinstance(noise, Distribution):
            return noise.values, noise.probabilities[None]
        values, chances = conditional_table(noise(scope), noise.what)
        totals = chances.sum(axis=1, keepdims=True)
        if len(
            bad := np.flatnonzero(~((chances >= 0) & (abs(totals - 1) <= ROW_SUM_SLACK)).all(1))
        ):
            given = [np.asarray(scope[n]).ravel()[bad[0]] for n in noise.names]
            raise ModelError(
                f"{noise.what} is no distribution at {settings(noise.names, given)}: its "
                f"probabilities are {np.array2string(chances[bad[0]], threshold=8)}."
            )
        return values, chances / totals

    def spread(self, names: Iterable[str], scope: Scope) -> Floats:
        """Put each noise's values along an axis of its own; return their joint probabilities."""
        tables = {name: self.table(name, scope) for name in names}
        factors = [np.ones((1,) * (len(tables) + 1))]
        for axis, (name, (values, chances)) in enumerate(tables.items()):
            shape = [len(values) if other == axis else 1 for other in range(len(tables))]
            scope[name] = values.reshape(1, *shape)
            factors.append(chances.reshape(-1, *shape))
        return reduce(np.multiply, factors)

    def successors(self, scope: Scope) -> list[np.ndarray]:
        """The next state, as a column for each axis."""
        return self.states.flatten(self.next_state(scope), "next_state")

    def _scope(self, states: np.ndarray, actions: Ints, spare_axes: int = 0) -> Scope:
        at = (slice(None), *[None] * spare_axes)
        return Scope(
            self, lambda k: states[:, k][at], lambda k: self.action_columns[k][actions][at]
        )

    def start_states(self, count: int) -> np.ndarray:
        """Copies of the start state."""
        if self.start is None or isinstance(self.start, Mapping):
            raise ModelError("To be simulated, the system needs one state as its start=.")
        return np.tile(self.states.flatten(self.start, "start"), (count, 1))

    def feasible_actions(self, states: np.ndarray) -> Mask:
        """States x actions: which are allowed. A terminal state allows none."""
        return self.allowed(lambda k: states[:, k], len(states))

    def expected_amounts(self, states: np.ndarray, actions: Ints) -> Floats:
        """The exact expectation of this period's reward or cost."""

        def expectation(term: Formula) -> Floats:
            return self.expectation(
                term, self._scope(states, actions, len(self.noise_in(term))), len(states)
            )

        return self.amount(expectation, len(states))

    def expectation(self, term: Formula, scope: Scope, count: int) -> Floats:
        chances = self.spread(self.noise_in(term), scope)
        values = term.array(scope, (count, *chances.shape[1:]), float).reshape(count, -1)
        chances = chances.reshape(len(chances), -1)
        with np.errstate(invalid="ignore"):
            if len(chances) == 1 and chances.all():
                return values @ chances[0]
            return (np.where(chances > 0, values, 0.0) * chances).sum(axis=1)

    def outcomes(self, states: np.ndarray, actions: Ints) -> tuple[np.ndarray, Floats]:
        """Next states (states x outcomes x variables) and probabilities (states x outcomes)."""
        names = self.noise_in(self.next_state)
        scope = self._scope(states, actions, len(names))
        chances = self.spread(names, scope)
        shape = (len(states), *chances.shape[1:])
        *columns, chances = (
            np.broadcast_to(column, shape).reshape(len(states), -1)
            for column in (*self.successors(scope), chances)
        )
        return np.stack(columns, axis=2), chances

    def step(self, states: np.ndarray, actions: Ints, rng: np.random.Generator) -> StepResult:
        """Draw the noise and move each state on by one period.

        Each noise takes one random number per state, so equal seeds give common random numbers.

        Raises:
            ModelError: an action is not feasible, or a next state is off the grid.
        """
        scope, count = self._scope(states, actions), len(states)

        def place(row: int) -> str:
            action = [column[actions[row]] for column in self.action_columns]
            state = settings(self.states.names, states[row])
            return f"in state {state} under action {settings(self.actions.names, action)}"

        if not (allowed := self.feasible.array(scope, (count,), bool)).all():
            raise ModelError(f"feasible= does not hold {place(int(allowed.argmin()))}.")
        for name in self.noise:
            values, chances = self.table(name, scope)
            edges, drawn = chances.cumsum(axis=1)[:, :-1], rng.random(count)
            if len(edges) == 1:
                scope[name] = values[edges[0].searchsorted(drawn, "right")]
            else:
                scope[name] = values[(edges <= drawn[:, None]).sum(axis=1)]
        columns = [np.broadcast_to(column, count) for column in self.successors(scope)]
        inside = np.all([self.states.locate(*axis) >= 0 for axis in enumerate(columns)], axis=0)
        if self.where is not None:
            inside &= self.where.array(Scope(self, columns.__getitem__), (count,), bool)
        if not inside.all():
            row = int(inside.argmin())
            noise = settings(self.noise, [scope[name][row] for name in self.noise])
            raise off_grid(
                self.states, [c[row] for c in columns], f"{place(row)} with noise {noise}"
            )

        def value_of(term: Formula) -> Floats:
            return term.array(scope, (count,), float)

        metrics = {
            n: sum(map(value_of, parts), np.zeros(count)) for n, parts in self.metrics.items()
        }
        return StepResult(np.stack(columns, axis=1), self.amount(value_of, count), metrics)
