"""The interface between a Bellman equation and the methods that solve it.

Throughout, T is the Bellman operator, δ = Tv - v is the residual of a vector v, and ‖·‖ is the
largest absolute entry. A backup is one application of T.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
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
from dpopt.algorithms.kernels.base import EPSILON, EXTRA_OPERATIONS, Floats, Ints, ModelArrays

# These decide when to stop. None of them enters an error bound, which is proved regardless.
RELATIVE = 1e-8  # the default accuracy of each value: about half the digits of a double
SLACK = 10  # multiplies it at the last resort, since an error bound overstates the error
NOISE_FLOOR = 4  # a residual within this many times one backup's rounding may never fall further
CANCELLATION = 256 * EPSILON  # the error left where terms cancel, as a share of those terms


class Step(NamedTuple):
    """One iterate of a method, with the backup whose residual bounds its error."""

    value: Floats
    policy: Ints
    backup: Backup
    gain: Floats | None = None
    final: bool = False  # the method can get no further
    provisional: bool = False  # exact evaluation will follow, so do not give up at this step
    shiftable: bool = True  # whether the answer may be the midpoint of MacQueen's bounds
    error_bound: float = np.inf  # of `value`, if the method knows one itself
    evaluated: bool = False  # `value` is that of `policy`
    staged: bool = False  # it was found component by component, as its proof may be

    @property
    def best_policy(self) -> Ints:
        return self.policy if self.final else self.backup.policy


class Answer(NamedTuple):
    """A value (or bias and gain), a policy, and the error bound of the value (or gain)."""

    value: Floats
    policy: Ints
    error_bound: float
    gain: Floats | None = None

    @property
    def worth(self) -> Floats:
        """What the error bound refers to: the gain if there is one, else the value."""
        return self.value if self.gain is None else self.gain


class Verdict(NamedTuple):
    """The outcome of `should_stop`. The answer's error bound holds even if it is too large."""

    answer: Answer
    accurate: bool
    hopeless: bool = False  # only rounding is left, so more iterations cannot help


class Problem(ABC):
    """A Bellman equation, with the means to evaluate policies and to bound errors."""

    damping = 0.0  # the share of the old value that an iteration keeps

    def __init__(self, model: ModelArrays) -> None:
        self.model = model

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.model)

    @cached_property
    def _terms(self) -> int:
        return self.model.longest_row + EXTRA_OPERATIONS

    def rounding(self, largest: float) -> float:
        """The largest rounding error in a backup of values up to this size.

        A row of n probabilities adds to 1, so its dot product is off by at most n·ε·largest.
        """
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

    def error_factor(self, backup: Backup) -> float:
        """An estimate of error / residual, such as 1/(1-γ). No error bound uses it."""
        return 1.0

    @cached_property
    def goals(self) -> GoalStates | None:
        """The goal states, if there are any; used to order backups and to pick a start."""
        return None

    def next_value(self, backup: Backup) -> Floats:
        """The next iterate of value iteration."""
        return backup.backed_up

    def greedy(self, backup: Backup) -> Ints:
        """A policy that attains the backup, to within rounding."""
        return backup.policy

    def complete(self, policy: Ints) -> Ints:
        """A policy that can be evaluated, differing from this one only where it must."""
        return np.where(policy < 0, dyn.best_pairs(self.model, self.model.reward), policy)

    def improvements(self, policy: Ints, valuation: Valuation, backup: Backup) -> Iterator[Ints]:
        """Howard's improvement step, and any other to take if it leads to an earlier policy."""
        yield dyn.improved(self.model, backup, policy)

    @abstractmethod
    def evaluate(
        self, policy: Ints, how: LinearSolver, guess: Floats | None = None, reduction: float = 0.0
    ) -> Valuation:
        """Solve the policy's equations, in full or until the residual falls by `reduction`."""

    @abstractmethod
    def quick_answer(self, step: Step, tol: float | None, span: bool) -> Answer | None:
        """The first stopping test: the answer, if the residual's extremes prove it accurate."""

    @abstractmethod
    def quick_bound(self, step: Step) -> Answer:
        """The step unchanged, with the error bound from those extremes; it may be infinite."""

    @abstractmethod
    def error_bounds(self, step: Step) -> tuple[Answer, Floats]:
        """The step's best answer and each state's error bound, at the price of linear solves."""

    def certify(self, step: Step) -> Answer:
        """That answer, whose error bound is the largest of any state's."""
        return self.error_bounds(step)[0]

    @abstractmethod
    def should_stop(self, step: Step, tol: float | None) -> Verdict | None:
        """The second stopping test, state by state; None if it is too early to try a proof."""
