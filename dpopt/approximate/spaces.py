"""What every method asks of a model: its states, its actions and its transitions.

Many states are handled at once, as the rows of an array. Actions are positions in `actions`, and
amounts are rewards to maximise.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.labels import named_tuple, show
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError, TooLargeError

MAX_NUMBERS = 200_000_000  # in any one array
EPISODE = 1_000  # periods, at most


class Noise:
    """Uniform random numbers. Runs that are given the same stream get the same numbers."""

    def __init__(self, draw: Callable[[], Floats], streams: Ints) -> None:
        self.draw, self.streams = draw, streams

    def random(self, count: int) -> Floats:
        return self.draw()[self.streams]


class Transition(NamedTuple):
    after: np.ndarray
    reward: Floats
    ended: Mask  # in a terminal state
    cut: Any = False  # by an environment's time limit, so the future still has a value


class Space:
    """States and actions, which is all that a log tells. Subclasses can also be run."""

    kind = "a log"
    draws = 1  # random numbers in a step
    breadth = 1  # outcomes of a pair
    usual_runs = 256
    has_table = False  # whether the states could be listed, given enough memory

    def __init__(
        self, model: Any, criterion: Criterion, names: Sequence[Any], actions: pd.Index, sense: str
    ) -> None:
        if not isinstance(criterion, Criterion) or criterion.horizon:
            raise ModelError(
                "Approximate methods take dp.Discounted(0.95), dp.Average() or dp.Total(), not "
                f"{criterion!r}. For a finite horizon, make the period a state variable."
            )
        self.model, self.criterion, self.actions = model, criterion, actions
        self.names = [str(name) for name in names]
        self.sign, self.amount_name = (1.0, "reward") if sense == "max" else (-1.0, "cost")
        self.average, self.discount = criterion.has_gain, criterion.period_discount
        self._record = named_tuple("State", tuple(self.names))

    @cached_property
    def exact(self) -> MDP | None:
        """The model as a table, if it is known and fits."""
        return None

    def horizon(self, remainder: float, otherwise: int) -> int:
        """The periods after which discounting leaves this share of the value."""
        if self.discount == 1:
            return otherwise
        return int(np.ceil(np.log(remainder) / np.log(max(self.discount, remainder))))

    @property
    def episode(self) -> int:
        """The periods after which a run that gathers experience starts afresh."""
        return int(np.clip(self.horizon(0.05, 100 if self.average else EPISODE), 20, EPISODE))

    def columns(self, states: np.ndarray) -> list[np.ndarray]:
        """Each state variable's values."""
        return list(states.T)

    def pack(self, values: Sequence[Any]) -> Any:
        """A state as a user's function receives it."""
        return self._record._make(values) if len(self.names) > 1 else values[0]

    def labels(self, states: np.ndarray) -> list[Any]:
        columns = (column.tolist() for column in self.columns(states))
        return [self.pack(values) for values in zip(*columns, strict=True)]

    def encode(self, labels: Iterable[Any]) -> np.ndarray:
        """The inverse of `labels`."""
        states = as_rows(labels)
        if states.shape[1] != len(self.names):
            raise ModelError(f"A state has a value for each of: {', '.join(self.names)}.")
        return states

    def describe(self, state: np.ndarray) -> str:
        return f"state {show(self.labels(state[None])[0])}"

    def feasible(self, states: np.ndarray) -> Mask:
        """States x actions. A terminal state allows none."""
        return np.ones((len(states), len(self.actions)), bool)

    def choices(self, states: np.ndarray) -> Mask:
        """`feasible`, for states that must each have an action."""
        allowed = self.feasible(states)
        if not (acting := allowed.any(axis=1)).all():
            raise ModelError(f"No action is feasible in {self.describe(states[acting.argmin()])}.")
        return allowed

    def payoffs(self, states: np.ndarray) -> Any:
        """What arriving in each pays, in the model's own sign; just 0 if the model has none."""
        return 0.0

    def ended(self, states: np.ndarray) -> Mask:
        """Which states are known to be terminal."""
        return np.zeros(len(states), bool)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def step(self, states: np.ndarray, actions: Ints, noise: Noise) -> Transition:
        raise NotImplementedError

    def outcomes(
        self, states: np.ndarray, actions: Ints
    ) -> tuple[Floats, Ints, sp.csr_array, np.ndarray]:
        """Each pair's expected reward and its row of a matrix; that matrix; its columns' states."""
        raise NotImplementedError


def as_rows(values: Iterable[Any]) -> np.ndarray:
    """A row for each single value or sequence of values. Words leave numbers as they are."""
    rows = [tuple(v) if isinstance(v, tuple | list) or np.ndim(v) else (v,) for v in values]
    if len(set(map(len, rows))) != 1:
        raise ModelError(
            f"States, and their features, must all have one length, unlike "
            f"{show(min(rows, key=len))} and {show(max(rows, key=len))}."
        )
    frame = pd.DataFrame(rows)
    numeric = all(kind.kind in "biuf" for kind in frame.dtypes)
    return frame.to_numpy(np.result_type(np.int64, *frame.dtypes) if numeric else object)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, Ints]:
    """The distinct rows in order of appearance, and each row's position among them."""
    key = None
    if rows.dtype.kind == "i" and len(rows):
        span = int(rows.max()) - int(rows.min()) + 1
        if span ** rows.shape[1] < 2**64:  # keys may wrap around, but stay distinct
            key = pd.factorize(rows @ span ** np.arange(rows.shape[1]))[0]
    if key is None:
        key = np.zeros(len(rows), np.int64)
        for column in rows.T:
            codes, values = pd.factorize(column, use_na_sentinel=False)
            key = pd.factorize(key * len(values) + codes)[0]
    example = np.empty(key.max(initial=-1) + 1, np.int64)
    example[key] = np.arange(len(key))
    return rows[example], key


def counted(rows: np.ndarray) -> tuple[np.ndarray, Floats]:
    """The distinct rows, and how often each occurs."""
    rows, position = distinct(rows)
    return rows, np.bincount(position).astype(float)


def generator(seed: Any, purpose: int = 0) -> np.random.Generator:
    """Learning uses `purpose` 0 and testing 1, so that their random numbers differ."""
    return np.random.default_rng([purpose, whole(seed, "seed", 0, 2**64)])


def check_memory(count: float, what: str, advice: str) -> None:
    if count > MAX_NUMBERS:
        raise TooLargeError(
            f"{what} would take {int(count):,} numbers, above the limit of {MAX_NUMBERS:,}. "
            + advice
        )
