"""A model's actions in fractions, and the sizes up to which fractions are practical."""

from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.core.question import Question
from dpopt.errors import ModelError
from dpopt.teaching.program import Entry, NamedQuestion, Place
from dpopt.teaching.rationals import distribution, fraction, typical
from dpopt.teaching.simplex import dot

MAX_TRANSITIONS = 30_000
EXACT = "for exact arithmetic"
ROUNDED = "The discount makes some coefficients irrational; they are taken to about 15 digits."
SHARES = "An action's probability is its share of the time spent in that state."
ZERO, ONE = Fraction(0), Fraction(1)


class NoExactAnswerError(ModelError):
    """Exact arithmetic would take too long, or does not apply to this model.

    `reason` is the message without its advice, for a lesson that goes on without this part.
    """

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(f"{reason} {advice}".strip())
        self.reason = reason


def require_small(what: str, count: int, most: int, task: str = EXACT) -> None:
    if count > most:
        raise NoExactAnswerError(
            f"The model is too large {task}: it has {count:,} {what}, and the limit is {most:,}.",
            "dp.solve gives decimals with a proved error bound.",
        )


class Move(NamedTuple):
    """An action's constraint in the primal: leaves·v(s) >= reward + Σ arrives(j)·v(j)."""

    leaves: Fraction
    arrives: dict[Place, Fraction]
    reward: Fraction
    frequency: Fraction  # decisions per unit of occupancy; 1 in a model given by rates


class Size(NamedTuple):
    values: int
    pairs: int
    digits: int  # values x the digits of the longest probability: roughly those of the answer

    @staticmethod
    def of(values: int, pairs: int, moves: Iterable[Move]) -> "Size":
        longest = max((p.denominator for move in moves for p in move.arrives.values()), default=1)
        return Size(values, pairs, values * len(str(longest)))

    def require(self, most: "Size", task: str = EXACT) -> None:
        names = "values", "state-action pairs", "digits in its answer"
        for what, count, limit in zip(names, self, most, strict=True):
            require_small(what, count, limit, task)


SOLVED = Size(100, 3_000, 1_000)


class ExactModel(NamedQuestion):
    """A model's numbers as the fractions that were typed, with costs negated into rewards."""

    def __init__(self, question: Question, weights: Floats | None = None) -> None:
        super().__init__(question, weights)
        require_small("values", len(self.periods) * len(self.mdp.states), SOLVED.values)

    def require_readable(self, pairs: int, transitions: int) -> None:
        """Refuse a large model before any time goes into reading its numbers as fractions."""
        require_small("state-action pairs", pairs, SOLVED.pairs)
        require_small("transitions", transitions, MAX_TRANSITIONS)

    @cached_property
    def start(self) -> list[Fraction]:
        """Each state's weight in the objective."""
        if self.weights is None:
            return distribution(self.question.start)
        return list(map(fraction, self.weights.tolist()))

    @property
    def irrational(self) -> bool:
        """Whether the discount brings in numbers that must be rounded, such as an exponential."""
        criterion = self.criterion
        return criterion.discounts_for_ever and (
            (criterion.rate is None) != (self.mdp.durations is None)
            or (criterion.durations == "fixed" and self.mdp.durations is not None)
            or self.mdp.timed_outcomes is not None
        )

    def move(self, row: Entry) -> Move:
        assert row.pair is not None
        if row.pair < 0:
            move = self._rest(row.state)
        else:
            move = (self._by_rates if self.mdp.continuous else self._by_chances)(row, row.pair)
        onward = {state: flow for (_, state), flow in move.arrives.items() if flow}
        later = None if row.period is None else row.period + 1
        reward = move.reward * (row.kind == "occupancy")
        if later == len(self.periods):
            reward, onward = reward + dot(onward, self._terminal_values), {}
        return move._replace(arrives={(later, s): f for s, f in onward.items()}, reward=reward)

    def _rest(self, state: int) -> Move:
        """The artificial action of staying put at no reward. Under `Total` it ends the flow."""
        if not (self.average or self.timed):
            return Move(ONE, {}, ZERO, ONE)
        if self.mdp.durations is not None:
            return Move(ZERO, {}, ZERO, ONE)
        return Move(ONE, {(None, state): self._clock(-1)[0]}, ZERO, ONE)

    def _outcomes(self, row: Entry) -> tuple[list[int], Floats, float]:
        """The next states, their probabilities and the reward, as the model holds them."""
        model = self._arrays[row.period or 0]
        own = slice(*model.indptr[model.row_of_pair[row.pair] :][:2])
        return model.indices[own].tolist(), model.data[own], float(model.reward[row.pair])

    @cached_property
    def _arrays(self) -> list[ModelArrays]:
        return list(map(self.criterion.arrays, self.criterion.models(self.mdp)))

    def _by_chances(self, row: Entry, pair: int) -> Move:
        (states, chances, reward), (carry, time) = self._outcomes(row), self._clock(pair)
        onward = zip(states, distribution(chances), strict=True)
        arrives: dict[Place, Fraction] = {(None, s): carry * p / time for s, p in onward}
        return Move(1 / time, arrives, fraction(reward, self._typical) / time, 1 / time)

    def _by_rates(self, row: Entry, pair: int) -> Move:
        """Undo the uniformisation first, since it is the rates that the user typed."""
        assert self.mdp.durations is not None
        (states, chances, reward), tick = self._outcomes(row), self.mdp.durations.item(pair)
        onward = zip(states, (chances / tick).tolist(), strict=True)
        rates: dict[Place, Fraction] = {(None, s): fraction(q) for s, q in onward if s != row.state}
        leaves = sum(rates.values(), self.discount_rate)
        return Move(leaves, rates, fraction(reward / tick, self._typical), ONE)

    def _clock(self, pair: int) -> tuple[Fraction, Fraction]:
        """The discount until the next decision, and the discounted time until then."""
        clock, rate = self.criterion.clock(self.mdp), self.discount_rate
        if (durations := self.mdp.durations) is None:
            # γ = 99/101 is best read from γ, and γ = 1 - 1e-15 from 1 - γ
            typed = fraction(clock.carry)
            return typed if 1 < typed.denominator < 10**6 else 1 - fraction(clock.lost), ONE
        if self.criterion.durations == "fixed" or (rate and self.mdp.timed_outcomes):
            lost = fraction(clock.lost.item(pair))
            return 1 - lost, lost / rate
        duration = fraction(durations.item(pair))
        return 1 / (1 + rate * duration), duration / (1 + rate * duration)

    @cached_property
    def _typical(self) -> float:
        mdp = self.mdp
        per = mdp.durations if mdp.continuous and mdp.durations is not None else np.ones(1)
        return typical(mdp.dynamics.reward / per)

    @cached_property
    def _terminal_values(self) -> list[Fraction]:
        return list(map(fraction, self.criterion.last_value(self.mdp).tolist()))
