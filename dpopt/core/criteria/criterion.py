"""What every criterion supplies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.auto import auto
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.driver import Settings, accurate_answer
from dpopt.algorithms.equations.problem import Answer, Problem
from dpopt.algorithms.kernels.base import Dynamics, Floats, Ints
from dpopt.core.criteria.balance import Balance, Block
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy, as_policy
from dpopt.errors import ModelError


class Clock(NamedTuple):
    """What one decision amounts to. Each field is a number, or has an entry per pair."""

    carry: Any = 1.0  # the discount until the next decision
    lost: Any = 0.0  # 1 - carry
    pay: Any = 1.0  # the present value of an amount of 1
    time: Any = 1.0  # the (discounted) time until the next decision


class Stage(NamedTuple):
    """A model with the values before and after its decisions; a finite horizon has several."""

    mdp: MDP
    value: Floats
    ahead: Floats


@dataclass
class Reduction:
    """An array problem, and the way to it and back. As it stands, the problem is the model."""

    problem: Problem

    def lift(self, answer: Answer) -> Answer:
        return answer

    def value(self, value: Floats) -> Floats:
        """The problem's value, from the model's."""
        return value

    def policy(self, choice: Ints) -> Ints:
        """The problem's policy, from the model's. An entry of -1 leaves the choice open."""
        return choice

    def order(self, states: Ints) -> Ints:
        return states


class Criterion(ABC):
    """Base class of `Discounted`, `Average`, `Total` and `FiniteHorizon`."""

    @abstractmethod
    def describe(self, mdp: MDP) -> str:
        """What the objective measures, in words."""

    @abstractmethod
    def check(self, mdp: MDP) -> None:
        """Raise ModelError if the criterion does not apply to this model."""

    @abstractmethod
    def clock(self, mdp: MDP) -> Clock: ...

    @abstractmethod
    def reduce(self, mdp: MDP) -> Reduction: ...

    @abstractmethod
    def balance(self, mdp: MDP) -> Balance:
        """The linear programs, built from the model's own transitions."""

    @abstractmethod
    def evaluate(self, mdp: MDP, policy: Policy, tol: float | None = None) -> Answer:
        """The policy's value, with a bound on the error of that evaluation."""

    @abstractmethod
    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        """Each pair's occupancy; for a finite horizon, period after period."""

    def smallest_balance(self, mdp: MDP) -> Balance:
        """An equivalent system, with each shared row written once if that pays."""
        return self.balance(mdp)

    def read_policy(self, mdp: MDP, given: Any) -> Policy:
        return as_policy(mdp, given)

    def make_policy(self, mdp: MDP, choice: Ints) -> Policy:
        return Policy(mdp, choice)

    def choice(self, policy: Policy) -> Ints:
        """The inverse of `make_policy`."""
        return policy.choice

    def stages(self, mdp: MDP, value: Floats) -> Iterator[Stage]:
        yield Stage(mdp, value, value)

    def per_occupancy(self, mdp: MDP, amounts: Floats) -> Floats:
        """An amount per decision, restated per unit of occupancy."""
        clock = self.clock(mdp)
        return amounts * clock.pay / clock.time


class Stationary(Criterion):
    """A criterion with no last period, under which one rule serves for ever."""

    @abstractmethod
    def reduction(self, mdp: MDP, model: Dynamics) -> Reduction:
        """The array problem for `self.dynamics(mdp)`, or for a policy's mix of them."""

    @abstractmethod
    def time_in_states(self, mdp: MDP, chain: Dynamics, start: Floats) -> Floats:
        """The occupancy of each state under a chain made from `self.dynamics(mdp)`."""

    def check(self, mdp: MDP) -> None:
        if mdp.periods:
            raise ModelError(
                "This model changes by period, so it needs dp.FiniteHorizon (--horizon)."
            )

    def clock(self, mdp: MDP) -> Clock:
        return Clock() if mdp.durations is None else Clock(time=mdp.durations)

    def dynamics(self, mdp: MDP) -> Dynamics:
        """The model's pairs, recast so that every step is alike."""
        return mdp.dynamics

    def reduce(self, mdp: MDP) -> Reduction:
        return self.reduction(mdp, self.dynamics(mdp))

    def time_shares(self, policy: Policy) -> Floats:
        """Each pair's share of the time spent in its state."""
        mdp = policy.mdp
        time = policy.weights * self.clock(mdp).time
        return time / np.bincount(mdp.owner, time)[mdp.owner]

    def under(self, policy: Policy) -> Dynamics:
        """The dynamics with no choice left."""
        return dyn.mix(self.dynamics(policy.mdp), self.time_shares(policy))

    def chain(self, policy: Policy) -> Dynamics:
        if not policy.randomised:
            return dyn.follow(self.dynamics(policy.mdp), policy.choice)
        mixed = self.under(policy)
        return dyn.follow(mixed, dyn.only_policy(mixed))

    def evaluate(self, mdp: MDP, policy: Policy, tol: float | None = None) -> Answer:
        reduction = self.reduction(mdp, self.under(policy))
        answer = reduction.lift(accurate_answer(reduction.problem, auto, Settings(tol)))
        return answer._replace(policy=policy.choice)

    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        time, shares = self.time_in_states(mdp, self.chain(policy), start), self.time_shares(policy)
        return np.where(shares > 0, time[mdp.owner], 0.0) * shares


def uniformised(model: Dynamics, clock: Clock, reward: Floats) -> Dynamics:
    """Schweitzer's transformation: each step lasts the shortest time, and slower pairs wait."""
    pace, discount = clock.time.min() / clock.time, float(np.max(clock.carry))
    moves = sp.diags_array(pace * clock.carry / discount) @ dyn.pair_matrix(model)
    waits = dyn.selector(dyn.owners(model), model.states, (1 - pace) / discount)
    even = dyn.from_matrix(model.offsets, moves + waits, reward)
    return even._replace(discount=discount, leak=float(np.min(clock.lost)))


def single_block(
    matrix: sp.csr_array, reward: Floats, owner: Ints, pairs: Ints, states: Ints
) -> Balance:
    """The balance system with these rows and a value for each of `states`; others are worth 0."""
    supply = dyn.selector(states, matrix.shape[1])
    rows, columns = [Block("occupancy", owner, pairs)], [Block("value", states)]
    return Balance(matrix[:, states], reward, supply, rows, columns)
