"""The system equation x' = f(x, a, w) as a description, which can also be run as a simulator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.builders.data import ROW_SUM_SLACK, Terminal, named
from dpopt.core.builders.decisions import Decisions, Scope, off_grid, settings
from dpopt.core.builders.laws import NoiseTable, conditional_table
from dpopt.core.builders.noise import Distribution, Noise, distribution
from dpopt.core.builders.tails import spread, summed
from dpopt.core.builders.variables import Formula, Terms, Variables, leaves, terms
from dpopt.core.labels import Start
from dpopt.core.pickling import HoldsFunctions
from dpopt.errors import ModelError

KEPT_TABLES, KEPT_CELLS = 64, 200_000  # the most noise tables that are remembered, and their size

KnownTables = dict[Any, NoiseTable]


class StepResult(NamedTuple):
    """The outcome of one period, for each of many states.

    Attributes:
        states: the next states, a row each.
        amounts: the rewards or costs, in the model's own sign, with any payoff on arrival.
        metrics: each metric's amounts, by name.
    """

    states: np.ndarray
    amounts: Floats
    metrics: dict[str, Floats]


class SystemEquation(Decisions, HoldsFunctions):
    """A model as variables and formulas, from the keywords of `MDP.from_equation`.

    Making one enumerates nothing, so it may be of any size. `MDP.from_equation(system)` compiles
    it, and its methods run it on many states at once.

    Attributes:
        states: the state variables; `states.names` has a name for each column of a state.
        action_labels: every action. The methods take actions as positions in it.
        sense: "max" for rewards, or "min" for costs.
        start: the usual starting state, or None.

    Raises:
        ModelError: a formula names an unknown variable, a noise is no distribution, or there is
            neither a reward nor a cost.

    Examples:
        >>> import dpopt as dp
        >>> import numpy as np
        >>> system = dp.SystemEquation(
        ...     states={"stock": range(10**9)},
        ...     actions={"order": range(10)},
        ...     noise={"demand": {0: 0.5, 2: 0.5}},
        ...     next_state=lambda stock, order, demand: np.maximum(stock + order - demand, 0),
        ...     cost=lambda order, demand: order + 3 * demand,
        ...     start=5,
        ... )
        >>> system.expected_amounts(system.start_states(2), np.array([0, 4])).tolist()
        [3.0, 7.0]
    """

    def __init__(
        self,
        *,
        states: Variables,
        actions: Variables,
        next_state: Callable[..., Any],
        noise: Mapping[str, Noise | Callable[..., Any]] | None = None,
        reward: Terms | None = None,
        cost: Terms | None = None,
        feasible: Callable[..., Any] | None = None,
        post_decision: Mapping[str, Callable[..., Any]] | None = None,
        where: Callable[..., Any] | None = None,
        metrics: Mapping[str, Terms] | None = None,
        terminal: Callable[..., Any] | Terminal | None = None,
        start: Start | None = None,
    ) -> None:
        super().__init__(states, actions, where, feasible, post_decision, terminal, start)
        self.noise: dict[str, Distribution | Formula] = {}
        for name, given in named(noise, "noise"):
            what = f"Noise {name!r}"
            if callable(given) and not hasattr(given, "cdf"):
                self.noise[name] = Formula(given, what, self.known)
            else:
                self.noise[name] = distribution(given, what)
        self.declare(self.noise)
        if reward is None and cost is None:
            raise ModelError("Give a reward, to maximise, or a cost, to minimise.")
        self.sense: Literal["max", "min"] = "min" if reward is None else "max"
        self.next_state = Formula(next_state, "next_state", self.known)
        self.rewards = terms(reward, "reward", self.known)
        self.costs = terms(cost, "cost", self.known)
        self.metrics = {n: terms(given, f"Metric {n!r}", self.known) for n, given in named(metrics)}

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
        names = frozenset(formula.names).union(*map(self.sources, self.noise_in(formula)))
        return names.difference(self.noise)

    def sources(self, name: str) -> list[str]:
        """The variables on which a noise depends."""
        return noise.names if isinstance(noise := self.noise[name], Formula) else []

    def table(
        self,
        name: str,
        scope: Mapping[str, Any],
        doublings: int = 0,
        known: KnownTables | None = None,
    ) -> NoiseTable:
        """A noise's values, and their probabilities: one row, or one for each pair in `scope`.

        Each of the `doublings` takes the table twice as far into a tail that was cut off. A formula
        is worked out for the distinct values of its arguments, unless they are `known`.
        """
        noise = self.noise[name]
        if isinstance(noise, Distribution):
            return noise.table(doublings)
        distinct, row = noise.distinct(scope)
        known = {} if known is None else known
        if (table := known.get(key := (name, doublings, _as_key(distinct)))) is None:
            table = self._conditional(noise, distinct, doublings)
            if len(known) == KEPT_TABLES:
                known.clear()
            if table.chances.size <= KEPT_CELLS:
                known[key] = table
        return table.for_rows(row)

    def _conditional(self, noise: Formula, scope: Mapping[str, Any], doublings: int) -> NoiseTable:
        table = conditional_table(noise(scope), noise.what, doublings)
        chances, totals = table.chances, table.chances.sum(axis=1, keepdims=True)
        valid = (chances >= 0) & (abs(totals - 1) <= ROW_SUM_SLACK)
        if len(bad := np.flatnonzero(~valid.all(axis=1))):
            given = [np.asarray(scope[n])[..., bad[0]].tolist() for n in noise.names]
            raise ModelError(
                f"{noise.what} is no distribution at {settings(noise.names, given)}: its "
                f"probabilities are {np.array2string(chances[bad[0]], threshold=8)}."
            )
        return table._replace(chances=chances / totals)

    def spread(
        self, names: Iterable[str], scope: Scope, known: KnownTables | None = None
    ) -> Floats:
        """Put each noise's values along an axis of its own; return their joint probabilities."""
        return spread({name: self.table(name, scope, 0, known) for name in names}, scope)

    def successors(self, scope: Mapping[str, Any]) -> list[np.ndarray]:
        """The next state, as a column for each axis."""
        return self.states.flatten(self.next_state(scope), "next_state")

    def _scope(self, states: np.ndarray, actions: Ints, spare_axes: int = 0) -> Scope:
        at = (slice(None), *[None] * spare_axes)
        return Scope(
            self, lambda k: states[:, k][at], lambda k: self.action_columns[k][actions][at]
        )

    def start_states(self, count: int) -> np.ndarray:
        """Copies of the start state.

        Args:
            count: how many.

        Returns:
            A row for each copy, and a column for each of `states.names`.

        Raises:
            ModelError: `start` is not one state.
        """
        if self.start is None or isinstance(self.start, Mapping):
            raise ModelError("To be simulated, the system needs one state as its start=.")
        return np.tile(self.states.flatten(self.start, "start"), (count, 1))

    def feasible_actions(self, states: np.ndarray) -> Mask:
        """Which actions each state allows. A terminal state allows none.

        Args:
            states: a row for each state, and a column for each of `states.names`.

        Returns:
            A boolean array, states x actions.
        """
        return self.allowed(lambda k: states[:, k], len(states))

    def expected_amounts(self, states: np.ndarray, actions: Ints) -> Floats:
        """The exact expectation of this period's reward or cost.

        Args:
            states: a row for each state, and a column for each of `states.names`.
            actions: for each state, a position in `action_labels`.

        Returns:
            A number for each state, in the model's own sign.
        """

        def expectation(term: Formula) -> Floats:
            scope = self._scope(states, actions, len(self.noise_in(term)))
            return self.expectation(term, scope, len(states))

        amounts = self.amount(expectation, len(states))
        if self.payoffs:
            after, chances = self.outcomes(states, actions)
            amounts += (chances * self.payoff(list(np.moveaxis(after, 2, 0)))).sum(axis=1)
        return amounts

    def expectation(
        self, term: Formula, scope: Scope, count: int, known: KnownTables | None = None
    ) -> Floats:
        """At each of the `count` pairs in `scope`, which has a spare axis for each noise."""

        def table(name: str, doublings: int) -> NoiseTable:
            return self.table(name, scope, doublings, known)

        amounts = partial(term.array, dtype=float)
        return summed(term.what, amounts, scope, (count,), self.noise_in(term), table)

    def outcomes(self, states: np.ndarray, actions: Ints) -> tuple[np.ndarray, Floats]:
        """The exact distribution of the next state.

        Args:
            states: a row for each state, and a column for each of `states.names`.
            actions: for each state, a position in `action_labels`.

        Returns:
            Next states (states x outcomes x variables) and probabilities (states x outcomes).
        """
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

        Args:
            states: a row for each state, and a column for each of `states.names`.
            actions: for each state, a position in `action_labels`.
            rng: the source of random numbers.

        Returns:
            The next `states`, the `amounts` paid and the `metrics`, as a named tuple.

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
        for name, noise in self.noise.items():
            whole = isinstance(noise, Distribution) and noise.whole
            values, chances, *_ = whole.table() if whole else self.table(name, scope)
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
            shown = settings(self.noise, [scope[name][row] for name in self.noise])
            cause = f"{place(row)} with noise {shown}"
            raise off_grid(self.states, [column[row] for column in columns], cause)

        def value_of(term: Formula) -> Floats:
            return term.array(scope, (count,), float)

        metrics = {n: sum(map(value_of, each), np.zeros(count)) for n, each in self.metrics.items()}
        amounts = self.amount(value_of, count) + self.payoff(columns)
        return StepResult(np.stack(columns, axis=1), amounts, metrics)


def _as_key(scope: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple((leaf.dtype, leaf.tobytes()) for leaf in leaves(list(scope.values())))
