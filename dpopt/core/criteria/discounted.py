"""Expected discounted total."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import System
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.algorithms.reductions import Reduction
from dpopt.core.criteria.criterion import Stationary, uniformised
from dpopt.core.criteria.lp_data import Clock, LPData, build_lp, compact, worth_sharing
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError


def complement(discount: float) -> float:
    """1 - discount, of the decimal as it was typed: the float subtraction loses digits near 1."""
    return float(1 - Decimal(repr(float(discount))))


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


@dataclass(frozen=True)
class Discounted(Stationary):
    """The expected total, with an amount t periods ahead worth `discount**t`.

    Args:
        discount: the factor per period or per unit of time, in [0, 1).
        rate: or else a continuous rate, for a factor of `exp(-rate * t)`.
        durations: for a semi-Markov model, whether its durations are "fixed" or "exponential".
            Its amounts are paid when the decision is made.
    """

    discount: float | None = None
    rate: float | None = field(default=None, kw_only=True)
    durations: Literal["fixed", "exponential"] | None = field(default=None, kw_only=True)
    takes_discount = True

    def __post_init__(self) -> None:
        discount, rate = self.discount, self.rate
        if (discount is None) == (rate is None):
            raise ModelError("Give either a discount factor or a continuous rate=, but not both.")
        if discount is not None and not (is_number(discount) and 0 <= discount < 1):
            advice = " Without discounting, use dp.Total() or dp.Average() (--total, --average)."
            raise ModelError(
                f"The discount must be in [0, 1), not {discount!r}.{advice * (discount == 1)}"
            )
        if rate is not None and not (is_number(rate) and 0 < rate < np.inf):
            raise ModelError(f"The discount rate must be a positive number, not {rate!r}.")
        if self.durations not in (None, "fixed", "exponential"):
            raise ModelError(f"durations must be 'fixed' or 'exponential', not {self.durations!r}.")

    @property
    def period_discount(self) -> float:
        return math.exp(-self.rate) if self.rate else float(self.discount or 0.0)

    def with_discount(self, discount: float) -> "Discounted":
        return Discounted(discount, durations=self.durations)

    def describe(self, mdp: MDP) -> str:
        how = f"at {self.discount}" if self.rate is None else f"at rate {self.rate}"
        return f"expected {mdp.amount_name} discounted {how}"

    def check(self, mdp: MDP) -> None:
        super().check(mdp)
        if mdp.durations is not None and self.discount == 0:
            raise ModelError("A model with durations or rates needs a discount above 0.")
        if mdp.durations is None and self.durations == "exponential":
            raise ModelError("durations='exponential' needs a model with durations; this has none.")
        if mdp.continuous and self.durations == "fixed":
            raise ModelError("A model given by rates has exponential durations, not fixed ones.")
        if mdp.durations is not None and not mdp.continuous and self.durations is None:
            raise ModelError(
                "Discounting depends on how the durations are distributed, not only on their mean. "
                "Pass durations='fixed' or durations='exponential' to dp.Discounted (--durations)."
            )

    def clock(self, mdp: MDP) -> Clock:
        if mdp.durations is None and self.discount is not None:
            return Clock(float(self.discount), complement(self.discount))
        if mdp.durations is None:
            return Clock(float(np.exp(-self._rate)), float(-np.expm1(-self._rate)))
        carry, lost = self._discount(mdp.durations)
        if timed := mdp.timed_outcomes:
            carry, lost = (
                np.bincount(timed.pair, timed.chance * each)
                for each in self._discount(timed.duration)
            )
        return Clock(carry, lost, carry if mdp.continuous else 1.0, lost / self._rate)

    @property
    def _rate(self) -> float:
        return self.rate or -np.log1p(-complement(self.discount or 0.0))

    def _discount(self, durations: Floats) -> tuple[Floats, Floats]:
        """The expected discount factor over each duration, and 1 less that."""
        decay = self._rate * durations
        if self.durations == "fixed":
            return np.exp(-np.minimum(decay, 600)), -np.expm1(-decay)
        return 1 / (1 + decay), decay / (1 + decay)

    def arrays(self, mdp: MDP) -> ModelArrays:
        """An outcome that comes sooner weighs more, so each is weighted by its own discount."""
        model, timed = mdp.dynamics, mdp.timed_outcomes
        if not (timed or mdp.payoffs):
            return model
        clock = self.clock(mdp)
        if timed:
            weights = timed.chance * self._discount(timed.duration)[0] / clock.carry[timed.pair]
            entries = weights, (timed.pair, timed.next_state)
            rows = sp.csr_array(entries, (model.pairs, model.states))
            model = dyn.from_matrix(model.offsets, rows, model.reward)
        return mdp.payoffs.added_to(model, clock.carry / clock.pay) if mdp.payoffs else model

    def dynamics(self, mdp: MDP) -> ModelArrays:
        clock, model = self.clock(mdp), self.arrays(mdp)
        if mdp.durations is None:
            return model._replace(discount=clock.carry, one_minus_discount=clock.lost)
        return uniformised(model, clock, self.per_occupancy(mdp, model.reward) * clock.time.min())

    def reduction(self, mdp: MDP, model: ModelArrays) -> Reduction:
        return Reduction(TotalRewardProblem(model))

    def time_in_states(self, mdp: MDP, chain: ModelArrays, start: Floats) -> Floats:
        return System(chain).flows(start) * np.min(self.clock(mdp).time)

    def smallest_lp_data(self, mdp: MDP) -> LPData:
        if mdp.durations is not None or not worth_sharing(mdp.dynamics):
            return self.lp_data(mdp)
        model = self.dynamics(mdp)
        return compact(model, np.arange(model.pairs), np.flatnonzero(~dyn.terminals(model)), False)

    def lp_data(self, mdp: MDP) -> LPData:
        return build_lp(self.arrays(mdp), np.arange(mdp.dynamics.pairs), self.clock(mdp))
