"""What every criterion supplies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.auto import auto
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.cycles import Cycles
from dpopt.algorithms.driver import Settings, accurate_answer
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.algorithms.reductions import Reduction
from dpopt.core.criteria.lp_data import Clock, LPData
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy
from dpopt.core.policy_forms import as_policy
from dpopt.errors import ModelError


class Stage(NamedTuple):
    """A model with the values before and after its decisions; a finite horizon has several."""

    mdp: MDP
    value: Floats
    ahead: Floats


class StationaryModel(NamedTuple):
    """A model recast so that every step is alike, before any graph analysis."""

    model: ModelArrays
    origin: Ints  # the user's pair behind each pair, period after period; -1 for a rest
    unit: Any  # the occupancy that one visit to a user's pair stands for


class Criterion(ABC):
    """Base class of `Discounted`, `Average`, `Total` and `FiniteHorizon`.

    Other code asks a criterion these questions, and never which one it is.
    """

    has_gain = False  # the objective is per unit of time, and values are relative to that
    takes_discount = False
    counts_terminal_time = False  # time goes on in a terminal state
    may_never_stop = False  # no discount or horizon: a total may go on for ever
    must_stop = False  # only policies that reach a terminal state count
    durations: str | None = None  # how durations are distributed, where that matters
    rate: float | None = None  # the discount, if it was given as a continuous rate
    terminal_value: Any = 0.0

    @property
    def horizon(self) -> int | None:
        """The number of periods, if there is a last one."""
        return None

    @property
    def period_discount(self) -> float:
        """The factor for one period, or one unit of time."""
        return 1.0

    @property
    def discount_rate(self) -> float:
        """An amount at time t counts for exp(-rate·t)."""
        factor = self.period_discount
        return float(self.rate or (-math.log(factor) + 0.0 if factor else math.inf))

    @property
    def discounts_for_ever(self) -> bool:
        """Whether this is a discounted total over an infinite horizon."""
        return self.takes_discount and self.horizon is None

    def arrays(self, mdp: MDP) -> ModelArrays:
        """The model's pairs, with what differs by outcome discounted; `clock` does the rest."""
        return mdp.dynamics

    def last_value(self, mdp: MDP) -> Floats:
        """The reward of each state after the last period."""
        return np.zeros(len(mdp.states))

    def with_last_value(self, value: Any) -> "Criterion":
        """With another terminal value, in the user's sign, if this criterion has one."""
        return self

    def with_discount(self, discount: float) -> "Criterion":
        raise ModelError(f"{self} has no discount to vary.")

    def cycles(self, mdp: MDP) -> Cycles | None:
        """Which totals are infinite and which cycles are free, if `may_never_stop`."""
        return None

    def solve_backwards(self, mdp: MDP) -> Answer:
        """One period at a time, if there is a `horizon`."""
        raise NotImplementedError

    def models(self, mdp: MDP) -> list[MDP]:
        """The model in force in each period; just one if there is no horizon."""
        return [mdp.at(period) for period in range(self.horizon or 1)]

    @abstractmethod
    def stationary(self, mdp: MDP) -> StationaryModel: ...

    @abstractmethod
    def chain(self, policy: Policy) -> ModelArrays:
        """The Markov chain of one rule, with a pair for each state."""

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
    def lp_data(self, mdp: MDP) -> LPData:
        """The linear programs, built from the model's own transitions."""

    @abstractmethod
    def evaluate(self, mdp: MDP, policy: Policy, tol: float | None = None) -> Answer:
        """The policy's value, with a bound on the error of that evaluation."""

    @abstractmethod
    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        """Each pair's occupancy; for a finite horizon, period after period."""

    def smallest_lp_data(self, mdp: MDP) -> LPData:
        """An equivalent system, with each shared row written once if that pays."""
        return self.lp_data(mdp)

    def read_policy(self, mdp: MDP, given: Any) -> Policy:
        return as_policy(mdp, given, self.horizon)

    def make_policy(self, mdp: MDP, choice: Ints) -> Policy:
        return Policy(mdp, choice)

    def choice(self, policy: Policy) -> Ints:
        """The inverse of `make_policy`."""
        return policy.choice

    def stages(self, mdp: MDP, value: Floats) -> Iterator[Stage]:
        yield Stage(mdp, value, value)

    def time_shares(self, policy: Policy) -> Floats:
        """Each pair's share of the time spent in its state."""
        mdp = policy.mdp
        time = policy.weights * self.clock(mdp).time
        return time / np.bincount(mdp.owner, time)[mdp.owner]

    def amounts(self, mdp: MDP) -> Floats:
        """`mdp.amounts`, with any terminal payoffs discounted from the moment of arrival."""
        return mdp.sign * self.arrays(mdp).reward + 0.0

    def per_occupancy(self, mdp: MDP, amounts: Floats) -> Floats:
        """An amount per decision, restated per unit of occupancy."""
        clock = self.clock(mdp)
        return amounts * clock.pay / clock.time


class Stationary(Criterion):
    """A criterion with no last period, under which one rule serves for ever."""

    @abstractmethod
    def reduction(self, mdp: MDP, model: ModelArrays) -> Reduction:
        """The array problem for `self.dynamics(mdp)`, or for a policy's mix of them."""

    @abstractmethod
    def time_in_states(self, mdp: MDP, chain: ModelArrays, start: Floats) -> Floats:
        """The occupancy of each state under a chain made from `self.dynamics(mdp)`."""

    def check(self, mdp: MDP) -> None:
        if mdp.periods:
            raise ModelError(
                "This model changes by period, so it needs dp.FiniteHorizon (--horizon)."
            )

    def clock(self, mdp: MDP) -> Clock:
        return Clock() if mdp.durations is None else Clock(time=mdp.durations)

    def dynamics(self, mdp: MDP) -> ModelArrays:
        """The model's pairs, recast so that every step is alike."""
        return mdp.dynamics

    def stationary(self, mdp: MDP) -> StationaryModel:
        step = np.min(self.clock(mdp).time)
        return StationaryModel(self.dynamics(mdp), np.arange(mdp.dynamics.pairs), step)

    def reduce(self, mdp: MDP) -> Reduction:
        return self.reduction(mdp, self.dynamics(mdp))

    def under(self, policy: Policy) -> ModelArrays:
        """The dynamics with no choice left."""
        model, acting = self.dynamics(policy.mdp), np.flatnonzero(policy.choice >= 0)
        if policy.randomised or not len(acting):
            return dyn.mix(model, self.time_shares(policy))
        chain = dyn.follow(model, policy.choice[acting])  # with no pass over all the pairs
        return chain._replace(offsets=dyn.offsets_of(acting, model.states))

    def chain(self, policy: Policy) -> ModelArrays:
        if not policy.randomised:
            return dyn.follow(self.dynamics(policy.mdp), policy.choice)
        return dyn.as_chain(self.under(policy))

    def evaluate(self, mdp: MDP, policy: Policy, tol: float | None = None) -> Answer:
        reduction = self.reduction(mdp, self.under(policy))
        answer = reduction.lift(accurate_answer(reduction.problem, auto, Settings(tol)))
        return answer._replace(policy=policy.choice)

    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        time, shares = self.time_in_states(mdp, self.chain(policy), start), self.time_shares(policy)
        return np.where(shares > 0, time[mdp.owner], 0.0) * shares


def uniformised(model: ModelArrays, clock: Clock, reward: Floats) -> ModelArrays:
    """Schweitzer's transformation: each step lasts the shortest time, and slower pairs wait."""
    pace, discount = clock.time.min() / clock.time, float(np.max(clock.carry))
    moves = sp.diags_array(pace * clock.carry / discount) @ dyn.pair_matrix(model)
    waits = dyn.selector(dyn.owners(model), model.states, (1 - pace) / discount)
    even = dyn.from_matrix(model.offsets, moves + waits, reward)
    return even._replace(discount=discount, one_minus_discount=float(np.min(clock.lost)))
