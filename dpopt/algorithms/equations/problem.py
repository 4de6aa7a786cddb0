"""What a method may ask of a problem, and what it hands back."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.dynamics import Backup
from dpopt.algorithms.chains.linear import LinearSolver
from dpopt.algorithms.chains.long_run import Valuation
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.equations.backups import BellmanOperator
from dpopt.algorithms.equations.goals import GoalStates
from dpopt.algorithms.kernels.base import EPSILON, Floats, Ints, ModelArrays

RELATIVE = 1e-8  # the accuracy of each value when no tolerance is given


class Step(NamedTuple):
    """One iterate of a method, with the backup that shows how good it is."""

    value: Floats
    policy: Ints
    backup: Backup
    gain: Floats | None = None
    final: bool = False  # the method can get no further
    provisional: bool = False  # a final step will follow, and may get past rounding
    shiftable: bool = True  # the answer may be the value moved to the middle of its bounds
    error_bound: float = np.inf  # on the error of `value`, if the method knows one itself

    @property
    def best_policy(self) -> Ints:
        return self.policy if self.final else self.backup.policy


class Answer(NamedTuple):
    """A value (or bias and gain), a policy, and a bound on the error of the value (or gain)."""

    value: Floats
    policy: Ints
    error_bound: float
    gain: Floats | None = None

    @property
    def worth(self) -> Floats:
        """What the bound is about."""
        return self.value if self.gain is None else self.gain


class Verdict(NamedTuple):
    answer: Answer
    accurate: bool
    hopeless: bool = False  # only rounding is left, so more iterations cannot help


class Problem(ABC):
    """A Bellman equation, with the means to evaluate policies and to bound errors."""

    damping = 0.0  # the share of the old value that a sweep keeps

    def __init__(self, model: ModelArrays) -> None:
        self.model = model

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.model)

    @cached_property
    def _terms(self) -> int:
        indptr = self.model.indptr
        return int((indptr[1:] - indptr[:-1]).max(initial=0)) + 4

    def rounding(self, largest: float) -> float:
        """The most that rounding can add to a backup of values up to this size."""
        return self._terms * EPSILON * largest

    @cached_property
    def least_reward(self) -> float:
        """The size of the smallest reward that is not zero."""
        size = np.abs(self.model.reward)
        top = size.max(initial=0.0)
        return float(size.min(initial=top) or size[size > 0].min(initial=top))

    def backup(self, value: Floats) -> Backup:
        """Apply the Bellman operator, as one of a series of backups."""
        return self.backups(value, np.empty(len(value)), np.empty(len(value), np.int32))

    @cached_property
    def backups(self) -> BellmanOperator:
        return BellmanOperator(self.model, self.rounding(1.0))

    def horizon(self, backup: Backup) -> float:
        """Roughly how many times the error exceeds the residual."""
        return 1.0

    @cached_property
    def goals(self) -> GoalStates | None:
        """The states from which good news spreads outward, if there are any."""
        return None

    def next_value(self, backup: Backup) -> Floats:
        """Where value iteration goes from here."""
        return backup.backed_up

    def complete(self, policy: Ints) -> Ints:
        """A policy that can be evaluated, differing from this one only where it must."""
        return np.where(policy < 0, dyn.best_pairs(self.model, self.model.reward), policy)

    def improve(self, policy: Ints, valuation: Valuation, backup: Backup) -> Ints:
        """Howard's improvement step."""
        return dyn.improved(self.model, backup, policy)

    @abstractmethod
    def evaluate(
        self, policy: Ints, how: LinearSolver, guess: Floats | None = None, reduction: float = 0.0
    ) -> Valuation:
        """Solve the policy's equations, in full or until the residual falls by `reduction`."""

    @abstractmethod
    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        """The answer, if a bound that costs next to nothing already shows it accurate."""

    @abstractmethod
    def quick_bound(self, step: Step) -> Answer:
        """The step as it stands, with the bound that costs next to nothing; it may be infinite."""

    @abstractmethod
    def certify(self, step: Step) -> Answer:
        """The step's best answer with the tightest bound, at the price of some linear solves."""

    @abstractmethod
    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        """Look state by state; None if the step is plainly not accurate yet."""
