"""A fixed number of periods.

Backward induction needs only one period's transitions at a time. Every other method works on the
time-expanded model, which has a copy of each state for each period and a last state to end in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.backward_induction import by_periods
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.algorithms.reductions import Reduction
from dpopt.core import labels
from dpopt.core.builders.data import check_amounts
from dpopt.core.criteria.criterion import Criterion, Stage, StationaryModel
from dpopt.core.criteria.discounted import complement, is_number
from dpopt.core.criteria.lp_data import Clock, LPBlock, LPData, build_lp
from dpopt.core.mdp import MDP
from dpopt.core.memory import require_memory
from dpopt.core.pickling import HoldsFunctions
from dpopt.core.policy import Policy, TimedPolicy
from dpopt.errors import ModelError, TooLargeError

MAX_PERIODS = 10_000_000
MAX_VALUES = 1_000_000_000  # periods x states; each takes 12 bytes
MAX_EXPANDED = 50_000_000  # periods x nonzeros


@dataclass
class _Expanded(Reduction):
    origin: Ints  # each pair's number within its period; -1 for a terminal state's rest
    last: Floats

    def lift(self, answer: Answer) -> Answer:
        value = np.vstack([answer.value[:-1].reshape(-1, len(self.last)), self.last])
        policy = self.origin[answer.policy[:-1]].reshape(-1, len(self.last)).astype(np.int32)
        return Answer(value, policy, answer.error_bound)

    def value(self, value: Floats) -> Floats:
        return np.append(np.resize(value, self.problem.model.states - 1), 0.0)

    def policy(self, choice: Ints) -> Ints:
        first = self.problem.model.offsets[:-2]
        chosen = np.where(
            self.origin[first] < 0, first, first + choice.ravel() - self.origin[first]
        )
        return np.append(np.where(choice.ravel() < 0, first, chosen), -1).astype(np.int32)

    def order(self, states: Ints) -> Ints:
        starts = np.arange(0, self.problem.model.states - 1, len(self.last))[::-1]
        return (starts[:, None] + states).ravel().astype(np.int32)


@dataclass(frozen=True, eq=False)
class FiniteHorizon(Criterion, HoldsFunctions):
    """The expected total over periods 0 to `periods - 1`, with a decision in each.

    Args:
        periods: the number of decisions.
        discount: the factor per period, in [0, 1].
        terminal_value: the reward or cost of each state after the last period: a number, a mapping
            (0 where it is silent), a function of the state, or an array. A terminal state absorbs,
            and is paid it then like any other.
    """

    periods: int
    discount: float = 1.0
    terminal_value: Any = 0.0
    takes_discount = counts_terminal_time = True

    def __post_init__(self) -> None:
        whole = is_number(self.periods) and isinstance(self.periods, int | np.integer)
        if not (whole and 1 <= self.periods <= MAX_PERIODS):
            raise ModelError(
                f"The horizon must be a whole number from 1 to {MAX_PERIODS:,}, "
                f"not {self.periods!r}."
            )
        if not (is_number(self.discount) and 0 <= self.discount <= 1):
            raise ModelError(
                f"A finite horizon's discount must be in [0, 1], not {self.discount!r}."
            )

    @property
    def horizon(self) -> int:
        return self.periods

    @property
    def period_discount(self) -> float:
        return float(self.discount)

    def with_discount(self, discount: float) -> "FiniteHorizon":
        return replace(self, discount=discount)

    def with_last_value(self, value: Any) -> "FiniteHorizon":
        return replace(self, terminal_value=value)

    def describe(self, mdp: MDP) -> str:
        discounted = f", discounted at {self.discount}" * (self.discount != 1)
        periods = f"{self.periods:,} period{'s' * (self.periods > 1)}"
        return f"expected {mdp.amount_name} over {periods}{discounted}"

    def check(self, mdp: MDP) -> None:
        mdp.at(self.periods - 1)
        if any(model.durations is not None for model in (mdp, *mdp.periods)):
            raise ModelError(
                "A finite horizon counts equal periods, but this model has durations or rates. "
                "It can be solved with dp.Average(), dp.Discounted() or dp.Total()."
            )
        if (size := self.periods * len(mdp.states)) > MAX_VALUES:
            raise TooLargeError(f"Periods x states is {size:,}, above the limit of {MAX_VALUES:,}.")
        require_memory(12 * size, f"{size:,} values", "Shorten the horizon, or use fewer states.")

    def clock(self, mdp: MDP) -> Clock:
        return Clock(float(self.discount), complement(self.discount))

    def last_value(self, mdp: MDP) -> Floats:
        """The terminal value, as a reward."""
        values = labels.by_state(mdp.states, self.terminal_value, "terminal_value")
        check_amounts(values, "terminal value", lambda at: f"state {labels.show(mdp.states[at])}")
        return mdp.sign * values

    def arrays(self, mdp: MDP) -> ModelArrays:
        return mdp.payoffs.added_to(mdp.dynamics, self.discount) if mdp.payoffs else mdp.dynamics

    def _discounted(self, model: ModelArrays) -> ModelArrays:
        return model._replace(
            discount=float(self.discount), one_minus_discount=complement(self.discount)
        )

    def solve_backwards(self, mdp: MDP) -> Answer:
        stages = [self._discounted(self.arrays(model)) for model in mdp.periods or (mdp,)]
        return by_periods(
            lambda period: stages[period % len(stages)], self.periods, self.last_value(mdp)
        )

    def _expand(self, mdp: MDP) -> tuple[ModelArrays, Ints]:
        arrays = {stage: self.arrays(stage) for stage in mdp.periods or (mdp,)}
        models, count = [arrays[stage] for stage in self.models(mdp)], len(mdp.states)
        if (size := sum(model.entries + model.pairs for model in models)) > MAX_EXPANDED:
            raise TooLargeError(
                f"The time-expanded model would have {size:,} entries, above the limit of "
                f"{MAX_EXPANDED:,}. Method 'backward_induction' does not need it."
            )
        advice = "Method 'backward_induction' does not need it."
        require_memory(60 * size, "The time-expanded model", advice)
        distinct = {id(model): model for model in models}
        rested = {key: dyn.with_rests(model) for key, model in distinct.items()}
        *early, last = (rested[id(model)][0] for model in models)
        ending = dyn.expected_by_row(last, self.last_value(mdp))[last.row_of_pair]
        matrices = {key: dyn.row_matrix(model) for key, (model, _) in rested.items()}
        blocks = [sp.csr_array((0, count)), *(matrices[id(model)] for model in models[:-1])]
        first_row = np.cumsum([0, *(model.rows for model in early)])
        rows = [model.row_of_pair + first for model, first in zip(early, first_row, strict=False)]
        actions = np.concatenate([[0], *(np.diff(model.offsets) for model in (*early, last)), [0]])
        expanded = dyn.from_matrix(
            np.cumsum(actions),
            sp.block_diag([*blocks, sp.csr_array([[1.0]])], format="csr"),
            np.concatenate(
                [*(model.reward for model in early), last.reward + self.discount * ending]
            ),
            np.concatenate([*rows, np.full(last.pairs, first_row[-1])]),
        )
        return self._discounted(expanded), np.concatenate([rested[id(m)][1] for m in models])

    def reduce(self, mdp: MDP) -> Reduction:
        expanded, origin = self._expand(mdp)
        return _Expanded(TotalRewardProblem(expanded), origin, self.last_value(mdp))

    def stationary(self, mdp: MDP) -> StationaryModel:
        expanded, origin = self._expand(mdp)
        return StationaryModel(expanded, np.where(origin < 0, -1, np.cumsum(origin >= 0) - 1), 1.0)

    def make_policy(self, mdp: MDP, choice: Ints) -> Policy:
        return TimedPolicy([Policy(mdp.at(period), rule) for period, rule in enumerate(choice)])

    def choice(self, policy: Policy) -> Ints:
        return np.stack([policy.at(period).choice for period in range(self.periods)])

    def chain(self, policy: Policy) -> ModelArrays:
        """Of one period's rule."""
        model = self._discounted(self.arrays(policy.mdp))
        if policy.randomised:
            return dyn.as_chain(dyn.mix(model, policy.weights))
        return dyn.follow(model, policy.choice)

    def evaluate(self, mdp: MDP, policy: Policy, tol: float | None = None) -> Answer:
        rules = {id(policy.at(period)): policy.at(period) for period in range(self.periods)}
        chain = lru_cache(1)(lambda key: self.chain(rules[key]))  # one rule may serve them all
        answer = by_periods(
            lambda period: chain(id(policy.at(period))), self.periods, self.last_value(mdp)
        )
        return answer._replace(policy=self.choice(policy))

    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        reach, occupancies = start, []
        for rule in map(policy.at, range(self.periods)):
            occupancies.append(reach[rule.mdp.owner] * rule.weights)
            reach = self.discount * dyn.arrivals(self.chain(rule), reach)
        return np.concatenate(occupancies)

    def stages(self, mdp: MDP, value: Floats) -> Iterator[Stage]:
        for period in range(self.periods):
            yield Stage(mdp.at(period), value[period], value[period + 1])

    def lp_data(self, mdp: MDP) -> LPData:
        """The terminal value is folded into the rewards of the last period."""
        model, origin = self._expand(mdp)
        states, owner = np.arange(len(mdp.states)), dyn.owners(model)
        cuts = model.offsets[len(states) : -2 : len(states)]
        by_period = zip(np.split(owner % len(states), cuts), np.split(origin, cuts), strict=True)
        expanded = build_lp(model, origin)
        return replace(
            expanded,
            supply=expanded.supply[:, : len(states)],
            rows=[LPBlock("occupancy", *pairs, period) for period, pairs in enumerate(by_period)],
            columns=[LPBlock("value", states, None, period) for period in range(self.periods)],
        )
