"""The states and actions of a model described by variables, and their enumeration."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core import labels
from dpopt.core.builders.data import (
    MAX_ENTRIES,
    Terminal,
    check_ending,
    named,
    payoffs_in,
    terminal_states,
)
from dpopt.core.builders.variables import Formula, Grid
from dpopt.core.labels import show
from dpopt.core.memory import SMALL, require_memory
from dpopt.errors import ModelError, TooLargeError

MAX_STATES = 10_000_000
MAX_TRANSITIONS = 300_000_000  # each takes 12 bytes, and twice that while the model is built
SPARSEST_GRID = 20  # a grid that `where` thins out may be this many times the limit on states
PAIR_WEIGHT = 4  # a pair takes as much memory as this many transitions
STATE_BYTES = 40  # at the peak of building, as are the other figures of memory
ENTRY_BYTES = 24
CHUNK = 2**16  # array entries handled at a time, few enough to stay in the processor's cache
SAMPLE = 256  # states or rows from which a model's size is estimated

Column = Callable[[int], Any]
Axis = tuple[str, int]  # a variable and its axis in the states' or actions' grid; 0 if in neither


def check_size(count: float, what: str, limit: float, option: str) -> None:
    if count > limit:
        shown = f"{int(count):,}" if count < 1e18 else "more than 1e18"
        raise TooLargeError(
            f"The model would have {what.format(shown)}, above the limit of "
            f"{int(limit):,}. Narrow its ranges or count in larger units; if memory allows, "
            f"raise {option}= in its builder."
        )


def check_memory(size: float, count: float, what: str) -> None:
    advice = "Narrow its ranges, or count in larger units."
    require_memory(size, f"Building a model of about {int(count):,} {what}", advice)


def check_transitions(count: float, limit: int, *, built: bool = False, besides: float = 0) -> None:
    """Of an estimate, unless they are `built`. The model needs some bytes `besides`."""
    what = "{} transitions" if built else "about {} transitions"
    check_size(count, what, min(limit, MAX_ENTRIES), "max_transitions")
    if not built:
        check_memory(ENTRY_BYTES * count + besides, count, "transitions")


def chunks(count: int, size: int = CHUNK) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def index_type(span: int) -> type:
    return np.int32 if span < MAX_ENTRIES else np.int64


def sample(count: int) -> Ints:
    return np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False)


class Scope(dict[str, Any]):
    """The variables' values at some states and actions, each worked out when first needed."""

    def __init__(self, decisions: "Decisions", state: Column, action: Column | None = None) -> None:
        self.decisions, self.state, self.action = decisions, state, action

    def __missing__(self, name: str) -> Any:
        decisions = self.decisions
        if name in decisions.states.members:
            self[name] = decisions.states.variable(name, self.state)
        elif name in decisions.actions.members and self.action:
            self[name] = decisions.actions.variable(name, self.action)
        else:
            self[name] = np.asarray(decisions.post_decision[name](self))
        return self[name]


class Decisions:
    """The state and action variables, and which actions are feasible. Nothing is enumerated."""

    def __init__(
        self,
        states: Any,
        actions: Any,
        where: Any,
        feasible: Any,
        post_decision: Any,
        terminal: Any,
        start: Any,
    ) -> None:
        self.states, self.actions = Grid(states, "state"), Grid(actions, "action")
        self.known: list[str] = []
        self.declare(self.states.members)
        self.where = None if where is None else Formula(where, "where", self.known)
        self.payoffs = {self._end(end): paid for end, paid in payoffs_in(terminal).items()}
        self.terminal = Formula(self._as_test(terminal), "terminal", self.known)
        self.declare(self.actions.members)
        self.post_decision: dict[str, Formula] = {}
        for name, formula in named(post_decision, "post_decision"):
            self.post_decision[name] = Formula(formula, f"post_decision {name!r}", self.known)
            self.declare([name])
        self.feasible = Formula(True if feasible is None else feasible, "feasible", self.known)
        self.start = start
        if isinstance(start, Mapping) and start.keys() & self.states.members.keys():
            values = tuple(column.item() for column in self.states.flatten(start, "start"))
            self.start = values if len(values) > 1 else values[0]
        elif isinstance(start, tuple) and len(start) == 1:
            self.start = start[0]

    def declare(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.known or not str(name).isidentifier():
                raise ModelError(
                    f"Each variable needs its own name, fit for a function's argument: {name!r}."
                )
            self.known.append(name)

    def is_vector(self, name: str) -> bool:
        return any(isinstance(g.members.get(name), range) for g in (self.states, self.actions))

    def _as_test(self, terminal: Any) -> Any:
        if terminal is None:
            return False
        if callable(terminal):

            @wraps(terminal)
            def ends(**state: Any) -> Any:
                check_ending(answer := terminal(**state))
                return answer

            return ends
        grid, points = self.states, list(map(self._end, terminal_states(terminal)))
        return lambda **state: np.isin(grid.points(grid.flatten(state, "terminal")), points)

    def _end(self, state: Any) -> int:
        """A terminal state's point of the grid."""
        columns = [column.reshape(1) for column in self.states.flatten(state, "terminal")]
        if (point := int(self.states.points(columns)[0])) < 0:
            raise ModelError(f"terminal lists a state outside the ranges: {show(state)}.")
        return point

    def payoff(self, columns: list[np.ndarray]) -> Floats | float:
        """What arriving in these states pays, given a column for each axis."""
        if not self.payoffs:
            return 0.0
        points = np.asarray(self.states.points(columns))
        paid = pd.Series(self.payoffs).reindex(points.ravel(), fill_value=0.0)
        return paid.to_numpy().reshape(points.shape)

    @cached_property
    def action_positions(self) -> list[Ints]:
        if self.actions.size > MAX_STATES:
            raise TooLargeError(
                f"{self.actions.size:,} actions are above the limit of {MAX_STATES:,}."
            )
        return self.actions.positions(np.arange(self.actions.size))

    @cached_property
    def action_columns(self) -> list[np.ndarray]:
        """For each action variable, its value in each action."""
        return [self.actions.values(*axis) for axis in enumerate(self.action_positions)]

    @cached_property
    def action_labels(self) -> pd.Index:
        return labels.flat(self.actions.index(self.action_positions))

    def allowed(self, state: Column, count: int) -> Mask:
        """States x actions: which are feasible."""
        scope = Scope(self, lambda k: state(k)[:, None], lambda k: self.action_columns[k][None])
        ends = self.terminal.array(scope, (count, 1), bool)
        return self.feasible.array(scope, (count, self.actions.size), bool) & ~ends


class Pairs:
    """Every state, and every feasible state-action pair; or the `chosen` states and actions."""

    def __init__(
        self,
        decisions: Decisions,
        max_states: int = MAX_ENTRIES,
        max_transitions: int = MAX_ENTRIES,
        chosen: tuple[Ints, Ints] | None = None,
        bytes_each: int = 0,
        among: Any = None,
    ) -> None:
        """`bytes_each` is the memory that the builder will need for a pair. `among` is a user's
        list of the only states and actions to try.
        """
        self.decisions, grid = decisions, decisions.states
        points = self._points(max_states)
        self.positions = grid.positions(points)
        self.states, count = grid.index(self.positions), len(points)
        self.state_at = np.full(grid.size, -1, np.int32)  # by point of the grid
        self.state_at[points] = np.arange(count, dtype=np.int32)
        chosen = chosen if among is None else self._feasible_among(among)
        self.owner, self.codes = chosen or self._feasible(max_transitions, bytes_each)
        self.count = len(self.codes)
        self._factors: dict[str, tuple[Ints, np.ndarray]] = {}
        if not self.count:
            raise ModelError("No state has a feasible action. Check feasible= and terminal=.")

    @property
    def terminal(self) -> Terminal:
        decisions, count = self.decisions, len(self.states)
        if decisions.payoffs:
            found = ((self.state_at[point], paid) for point, paid in decisions.payoffs.items())
            return {self.states[at]: paid for at, paid in found if at >= 0}
        scope = Scope(decisions, self._state(slice(None)))
        return self.states[decisions.terminal.array(scope, (count,), bool)]

    def _feasible_among(self, given: Any) -> tuple[Ints, Ints]:
        decisions, shape = self.decisions, (len(self.states), self.decisions.actions.size)
        try:
            keys = np.unique(np.ravel_multi_index(tuple(given), shape))
        except (TypeError, ValueError):
            raise ModelError(
                f"pairs must be two arrays of whole numbers: positions among the {shape[0]:,} "
                f"states, and among the {shape[1]:,} actions."
            ) from None
        owner, codes = (part.astype(np.int32) for part in np.divmod(keys, shape[1]))
        scope = Scope(decisions, self._state(owner), lambda k: decisions.action_columns[k][codes])
        ends = decisions.terminal.array(scope, keys.shape, bool)
        kept = decisions.feasible.array(scope, keys.shape, bool) & ~ends
        return owner[kept], codes[kept]

    def _feasible(self, max_transitions: int, bytes_each: int) -> tuple[Ints, Ints]:
        decisions, count = self.decisions, len(self.states)
        width, limit = decisions.actions.size, max_transitions // PAIR_WEIGHT
        check_size(count * width, "{} states x actions", 100 * limit, "max_transitions")
        if count * width > min(limit, SMALL / max(bytes_each, 1)):
            some = sample(count)[: max(100 * CHUNK // width, 1)]
            estimate = decisions.allowed(self._state(some), len(some)).mean() * count * width
            check_size(estimate, "about {} state-action pairs", limit, "max_transitions")
            check_memory(estimate * bytes_each, estimate, "state-action pairs")
        codes, counts = [], []
        for part in chunks(count, 4 * CHUNK // width):
            allowed = decisions.allowed(self._state(part), part.stop - part.start)
            codes.append(np.broadcast_to(np.arange(width, dtype=np.int32), allowed.shape)[allowed])
            counts.append(allowed.sum(axis=1))
        owner = np.arange(count, dtype=np.int32).repeat(np.concatenate(counts))
        return owner, np.concatenate(codes)

    def _points(self, max_states: int) -> Ints:
        grid, where = self.decisions.states, self.decisions.where
        if where is None:
            check_size(grid.size, "{} states", max_states, "max_states")
            check_memory(STATE_BYTES * grid.size, grid.size, "states")
            return np.arange(grid.size)
        check_size(grid.size, "a grid of {} states", SPARSEST_GRID * max_states, "max_states")
        check_memory(4 * grid.size, grid.size, "grid points")

        def kept(points: Ints) -> Ints:
            positions = grid.positions(points)
            scope = Scope(self.decisions, lambda k: grid.values(k, positions[k]))
            return points[where.array(scope, points.shape, bool)]

        if grid.size > min(max_states, SMALL / STATE_BYTES):
            share = len(kept(np.random.default_rng(0).integers(grid.size, size=CHUNK))) / CHUNK
            check_size(share * grid.size // 1.1, "over {} states", max_states, "max_states")
            check_memory(STATE_BYTES * share * grid.size, share * grid.size, "states")
        points = np.concatenate([kept(np.arange(at.start, at.stop)) for at in chunks(grid.size)])
        check_size(len(points), "{} states", max_states, "max_states")
        if not len(points):
            raise ModelError("No state satisfies where=.")
        return points

    def _state(self, states: Any) -> Column:
        return lambda k: self.decisions.states.values(k, self.positions[k][states])

    def scope(self, pairs: Any, spare_axes: int = 0) -> Scope:
        """The variables at some pairs, with further axes of length 1 for the noise."""
        at = (slice(None), *[None] * spare_axes)
        owner, codes = self.owner[pairs][at], self.codes[pairs][at]
        columns = self.decisions.action_columns
        return Scope(self.decisions, self._state(owner), lambda k: columns[k][codes])

    def evaluate(self, formula: Formula, dtype: Any = float) -> np.ndarray:
        """A formula without noise, at every pair."""
        shaped = ((self.scope(at), (at.stop - at.start,)) for at in chunks(self.count))
        parts = (formula.array(scope, shape, dtype) for scope, shape in shaped)
        if dtype is None:
            return np.concatenate(list(parts))
        values: np.ndarray = np.empty(self.count, dtype)
        for at, part in zip(chunks(self.count), parts, strict=True):
            values[at] = part
        return values

    def axes(self, names: Collection[str]) -> list[Axis]:
        """Those of these variables, in the order in which they were declared."""
        decisions, found = self.decisions, []
        for grid in (decisions.states, decisions.actions):
            found += [(n, k) for n in grid.members if n in names for k in grid.axes_of(n)]
        return found + [(name, 0) for name in decisions.post_decision if name in names]

    def levels(self, axis: Axis) -> np.ndarray:
        """The values that an axis takes."""
        name, k = axis
        for grid in (self.decisions.states, self.decisions.actions):
            if name in grid.members:
                return grid.values(k, np.arange(grid.shape[k]))
        return self._factorised(name)[1]

    def _factorised(self, name: str) -> tuple[Ints, np.ndarray]:
        """A post-decision variable's code at each pair, and the value of each code."""
        if name not in self._factors:
            column = self.evaluate(self.decisions.post_decision[name], None)
            if column.dtype.kind == "i" and np.ptp(column) < self.count:
                values = np.arange(column.min(), int(column.max()) + 1, dtype=column.dtype)
                column -= values[0]
            else:
                column, values = pd.factorize(column, sort=True, use_na_sentinel=False)
            self._factors[name] = column.astype(np.min_scalar_type(-len(values))), values
        return self._factors[name]

    def key(self, axes: Sequence[Axis]) -> Ints:
        """Each pair's point on the grid of these axes, of which the last changes fastest."""
        key: Ints = np.empty(self.count, index_type(prod(len(self.levels(axis)) for axis in axes)))
        for at, points in self._keys(axes):
            key[at] = points
        return key

    def looked_up(self, table: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
        """Each pair's entry of a table over that grid."""
        found = np.empty(self.count, table.dtype)
        for at, points in self._keys(axes):
            table.take(points, out=found[at], mode="clip")  # the default mode would buffer
        return found

    def _keys(self, axes: Sequence[Axis]) -> Iterator[tuple[slice, Ints]]:
        decisions, stride, by_pair = self.decisions, 1, []
        by_state, by_action = np.zeros(len(self.states), int), np.zeros(decisions.actions.size, int)
        for name, k in reversed(axes):
            if name in decisions.states.members:
                by_state += np.int64(stride) * self.positions[k]
            elif name in decisions.actions.members:
                by_action += np.int64(stride) * decisions.action_positions[k]
            else:
                by_pair.append((np.int64(stride), self._factorised(name)[0]))
            stride *= len(self.levels((name, k)))
        acting = by_action.any()
        for at in chunks(self.count):
            points = by_state.take(self.owner[at])
            if acting:
                points += by_action.take(self.codes[at])
            yield at, sum((step * codes[at] for step, codes in by_pair), points)

    def alike(self, axes: Sequence[Axis]) -> tuple[Ints, Ints | None]:
        """Group the pairs by their values on these axes.

        Returns one pair from each group, and each pair's group; or None for the latter if no two
        pairs share a group.
        """
        decisions, sizes = self.decisions, [len(self.levels(axis)) for axis in axes]
        if set(self.axes([*decisions.states.members, *decisions.actions.members])) <= set(axes):
            return np.arange(self.count, dtype=np.int32), None
        if (span := prod(sizes)) < 2**62:
            key = self.key(axes)
        else:
            key = np.zeros(self.count, np.int64)
            for axis, size in zip(axes, sizes, strict=True):
                key = pd.factorize(key * size + self.key([axis]))[0]
        if span > max(4 * self.count, CHUNK):
            key, span = pd.factorize(key)[0], self.count
        table = np.full(span, -1, np.int32)
        table[key] = np.arange(self.count, dtype=np.int32)
        examples = np.sort(table[table >= 0])  # so that rows lie in the order of their pairs
        if len(examples) == self.count:
            return examples, None
        table[key[examples]] = np.arange(len(examples), dtype=np.int32)
        return examples, table[key]

    def describe(self, pair: int) -> str:
        decisions = self.decisions
        state = [self._state([self.owner[pair]])(k)[0] for k in range(len(self.positions))]
        action = [column[self.codes[pair]] for column in decisions.action_columns]
        return (
            f"in state {settings(decisions.states.names, state)} "
            f"under action {settings(decisions.actions.names, action)}"
        )


def settings(names: Iterable[str], values: Iterable[Any]) -> str:
    """As in "(stock=3, order=1)"."""
    pairs = zip(names, values, strict=True)
    return f"({', '.join(f'{name}={show(value)}' for name, value in pairs)})"


def off_grid(grid: Grid, values: list[Any], cause: str) -> ModelError:
    """The error for a next state that the model lacks."""
    reason = "is ruled out by where="
    for axis, value in enumerate(values):
        if grid.locate(axis, np.array([value]))[0] < 0:
            index = grid.axes[axis]
            span = f"{show(index[0])} to {show(index[-1])}"
            reason = f"is off the grid: {index.name} runs from {span}"
    return ModelError(
        f"The next state {settings(grid.names, values)} {reason}. It arises {cause}. Widen the "
        "range, rule the action out with feasible=, or say what happens at the edge."
    )
