"""What model checkers' files have in common: numbered states, labels and reward structures."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.builders.data import MAX_AMOUNT
from dpopt.core.labels import matched, matcher, show, suggestion
from dpopt.core.mdp import MDP
from dpopt.errors import LabelError, ModelError
from dpopt.io.cells import INTEGER
from dpopt.io.sources import File

REACH = "reach"
BUILT_IN = ("init", "deadlock")  # labels that every export has
MAX_UNMENTIONED = 1_000_000  # states that a header may declare beyond those that lines could name


class Lines:
    """A file's lines, stripped and without comments. `number` is that of the last one taken."""

    def __init__(self, text: str, comment: str | None) -> None:
        self.number, self.comments, self.written = 0, list[str](), text.splitlines()
        self._lines = self._read(self.written, comment)

    def _read(self, lines: list[str], comment: str | None) -> Iterator[str]:
        for self.number, line in enumerate(map(str.strip, lines), 1):
            if comment and line.startswith(comment):
                self.comments.append(line)
            elif line:
                yield line
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def take(self) -> str:
        """The next line; an empty one at the end."""
        return next(self._lines, "")


@contextmanager
def parsing(file: File, comment: str | None = "#") -> Iterator[Lines]:
    """The file's lines; an error inside the block is given the current line's number."""
    lines = Lines(file.text(), comment)
    try:
        yield lines
    except ModelError as error:
        place = f"{file.place}, line {lines.number}" if lines.number else file.place
        raise ModelError(f"{place}: {error}") from None


def whole(text: str, what: str, limit: int = 2**31) -> int:
    if text.isdecimal() and len(text) < 12 and (number := int(text)) < limit:
        return number
    raise ModelError(f"{what} must be a whole number below {limit:,}, not {text[:40]!r}.")


@lru_cache(1024)  # a model has few distinct probabilities
def real(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        if abs(value := float(top) / float(bottom) if slash else float(text)) <= MAX_AMOUNT:
            return value
    except (ValueError, ZeroDivisionError):
        pass
    raise ModelError(f"Expected a number, not {text[:40]!r}.")


@dataclass
class Explicit:
    """A model as listed. A choice is a state-action pair, and rewards are by choice."""

    states: int = 0
    owner: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    choice: list[int] = field(default_factory=list)
    target: list[int] = field(default_factory=list)
    chance: list[float] = field(default_factory=list)
    labels: dict[str, list[int]] = field(default_factory=dict)
    rewards: dict[str, Floats] = field(default_factory=dict)
    move_rewards: dict[str, sp.csr_array] = field(default_factory=dict)  # choices x next states
    variables: pd.DataFrame | None = None

    def add_choice(self, state: int, name: str) -> None:
        self.owner.append(state)
        self.names.append(name)

    def add_move(self, target: int, chance: float) -> None:
        """A transition of the latest choice."""
        self.choice.append(len(self.owner) - 1)
        self.target.append(target)
        self.chance.append(chance)

    def pay(self, name: str, paid: Floats | sp.csr_array) -> None:
        """Add amounts by choice, or a matrix of them by transition, to a reward structure."""
        self.rewards.setdefault(name, np.zeros(len(self.owner)))
        held: Any = self.move_rewards if sp.issparse(paid) else self.rewards
        held[name] = held[name] + paid if name in held else paid

    def loop_deadlocks(self) -> None:
        """Let each state without a choice stay where it is, as PRISM and Storm do."""
        if self.states > MAX_UNMENTIONED + 2 * len(self.target):
            raise ModelError(f"{self.states:,} states are too many for so few transitions.")
        stuck = np.setdiff1d(np.arange(self.states), self.owner).tolist()
        self.labels.setdefault("deadlock", []).extend(stuck)
        for state in stuck:
            self.add_choice(state, "")
            self.add_move(state, 1.0)

    def describe(self) -> pd.DataFrame:
        table = pd.DataFrame(self.variables, pd.RangeIndex(self.states, name="state"))
        marks = {name: table.index.isin(states) for name, states in self.labels.items()}
        return pd.concat([table, pd.DataFrame(marks, table.index)], axis=1)

    def _actions(self) -> list[Any]:
        """Each choice's name; its number within the state if it has none, or shares it."""
        uses, taken, actions = Counter(zip(self.owner, self.names, strict=True)), Counter[int](), []
        for state, name in zip(self.owner, self.names, strict=True):
            alone = name and uses[state, name] == 1
            actions.append(name if alone else f"{name} {taken[state]}".strip())
            taken[state] += 1
        return list(map(int, actions)) if all(map(INTEGER.fullmatch, set(actions))) else actions

    def _members(self, label: Any) -> list[int]:
        """The states with this label, or the one with this number."""
        text = str(label)
        if text not in self.labels and INTEGER.fullmatch(text) and 0 <= int(text) < self.states:
            return [int(text)]
        if (name := matcher(self.labels)(text)) in self.labels:
            return self.labels[name]
        raise LabelError(
            f"There is no label or state {show(label)}.{suggestion(label, self.labels)} "
            f"The labels are {', '.join(self.labels)}."
        )

    def _payoffs(self, by_label: dict[Any, float]) -> dict[int, float]:
        """A state with several of these labels is paid for each."""
        payoffs: dict[int, float] = {}
        for label, payoff in by_label.items():
            for state in set(self._members(label)):
                payoffs[state] = payoffs.get(state, 0.0) + payoff
        return payoffs

    def _objective(self, name: str | None, ends: bool) -> str:
        offered = [*self.rewards, REACH]
        if name is None and len(self.rewards) > 1:
            raise ModelError(
                "Say what to maximise (--reward NAME) or to minimise (--cost NAME): "
                f"{', '.join(offered)}; or a label: {', '.join(self.labels)}."
            )
        if (name := matcher([*offered, *self.labels])(name or offered[0])) in self.labels:
            return name
        if name not in offered:
            raise LabelError(
                f"There is no reward structure or label {name!r}, only "
                f"{', '.join([*offered, *self.labels])}."
            )
        if name not in self.rewards and not ends:
            raise ModelError(
                "Name the states to reach (--terminal LABEL), or those whose share of time counts "
                f"(--reward LABEL). The labels are {', '.join(self.labels)}."
            )
        return name

    def model(
        self, terminal: Any, start: Any, normalize: bool, reward: str | None, cost: str | None
    ) -> MDP:
        ends = sorted({state for label in terminal for state in self._members(label)})
        objective = self._objective(reward or cost, bool(terminal))
        shape = len(self.owner), self.states
        matrix = sp.csr_array((self.chance, (self.choice, self.target)), shape, float)

        def on_moves(values: Floats) -> sp.csr_array:
            return sp.csr_array((values, matrix.indices, matrix.indptr), shape)

        def visits(states: list[int]) -> Floats | sp.csr_array:
            """1 for each step in one of these states, and on arrival if it is terminal."""
            steps = 1.0 * np.isin(self.owner, states)
            arrivals = np.isin(matrix.indices, np.intersect1d(states, ends))
            return (
                on_moves(steps.repeat(np.diff(matrix.indptr)) + arrivals)
                if arrivals.any()
                else steps
            )

        sets = {
            name: states
            for name, states in self.labels.items()
            if name not in BUILT_IN or name == objective
        }
        sets |= {REACH: ends} if terminal else {}
        metrics = {name: visits(states) for name, states in sets.items()} | self.rewards
        for name, paid in self.move_rewards.items():
            metrics[name] = paid + on_moves(self.rewards[name].repeat(np.diff(matrix.indptr)))
        if start is None or isinstance(start, str | int):
            first = self.labels.get("init", []) if start is None else self._members(start)
            if objective not in self.rewards and not set(first).isdisjoint(ends):
                raise ModelError("The start is itself terminal, so there is nothing to reach.")
            start = dict.fromkeys(first, 1 / len(set(first))) if first else None
        else:
            start = matched(matcher(range(self.states)), start)
        amounts = {"costs" if cost else "rewards": metrics.pop(objective)}
        for taken in {"reward", "cost"}.intersection(metrics):
            metrics[f"{taken}_structure"] = metrics.pop(taken)
        return MDP.from_pairs(
            np.array(self.owner, int),
            self._actions(),
            matrix,
            metrics=metrics,
            terminal=self._payoffs(terminal) if isinstance(terminal, dict) else ends,
            start=start,
            normalize=normalize,
            **amounts,
        )
