"""What a run is paid: the outcomes of the pairs that a policy uses, packed for the kernels.

The quantities are the objective, and then each metric.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.shifts import ShiftedArrays
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.algorithms.kernels.walks import DURATION, LONG_DRAW, NEXT_STATE, PackedOutcomes
from dpopt.core.builders.decisions import chunks
from dpopt.core.constraints import Expression
from dpopt.core.mdp import MDP
from dpopt.core.measures import is_own_amount
from dpopt.core.outcomes import OWN, Outcomes, Table
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.core.restated import Restated

MOST_LISTED = 3_000_000  # joint outcomes, unless the model has more transitions than that


class Step(NamedTuple):
    """One decision, for a total's moments. Arrays are by entry of `rows`, or else by pair."""

    pairs: Ints  # those in use, which are the only ones that `rows` has
    rows: ModelArrays
    by_entry: bool
    amounts: Floats  # quantities x entries: the present value of what is paid
    state: Ints
    carry: Floats
    time: Floats
    accrued: Floats | None = None  # the part of `amounts` that is in proportion to a random time
    scatter: Floats | None = None  # quantities x pairs x 2: moments of the outcomes, if not listed

    def own_moments(self, column: int, gain: Floats | float = 0.0) -> Floats:
        """The variance and third central moment of what an entry pays; empty if it is certain."""
        own: Any = 0.0 if self.scatter is None else self.scatter[column]
        if self.accrued is not None:
            mean = self.accrued[column] - gain * self.time  # of an exponential amount
            own = own + np.column_stack([mean**2, 2 * mean**3])
        return own if np.ndim(own) else np.empty((0, 2))


class Sampler:
    """Of one period's model. It pays expectations, and is not `real`, if outcomes are unknown."""

    def __init__(self, question: Question, period: int, pairs: Ints) -> None:
        self.mdp, self.criterion, self.pairs = question.mdp.at(period), question.criterion, pairs
        self.metrics, stated = list(question.mdp.metrics), question.as_asked.mdp.at(period)
        self.slot = np.zeros(self.mdp.dynamics.pairs, np.int32)  # each pair's position in `pairs`
        self.slot[pairs] = np.arange(len(pairs))
        found = stated.outcomes and stated.outcomes.of(stated, pairs)
        self.real, self.outcomes = bool(found), found or Outcomes().of(stated, pairs)
        own = 1.0
        if isinstance(question, Restated):
            own = self._combine(stated, question.objective.expression, period).get(OWN, 0.0)
        self.payoffs = (
            own * stated.sign * stated.payoffs.by_state if stated.payoffs else np.empty(0)
        )

    def _combine(self, stated: MDP, objective: Expression, period: int) -> dict[Any, float]:
        """Make the model's own amount that sum of metrics, and return its weights."""
        criterion, weights = self.criterion, dict[Any, float]()
        for term, weight in objective.terms.items():
            if term.metric is not None and term.period in (None, period):
                key = OWN if is_own_amount(term, stated) else term.metric
                weight /= criterion.period_discount ** (term.period or 0)
                weights[key] = weights.get(key, 0.0) + weight
        paid, rest = self.outcomes.paid, self.mdp.amounts
        tables = [t._replace(values=w * t.values) for key, w in weights.items() for t in paid[key]]
        if any(term.metric is None for term in objective.terms):  # time, which is what remains
            for key, weight in weights.items():
                rest -= weight * (criterion.amounts(stated) if key is OWN else stated.metrics[key])
            rest = rest / stated.durations if stated.continuous else rest
            tables.append(Table.certain(rest[self.pairs], stated.continuous))
        self.outcomes = replace(self.outcomes, paid={**paid, OWN: tuple(tables)})
        return weights

    @property
    def _quantities(self) -> list[tuple[Table, ...]]:
        return [self.outcomes.paid[key] for key in (OWN, *self.metrics)]

    @cached_property
    def expected(self) -> Floats:
        """Quantities x pairs."""
        metrics = (self.mdp.metrics[name] for name in self.metrics)
        return np.stack([self.criterion.amounts(self.mdp), *metrics])

    @cached_property
    def packed(self) -> PackedOutcomes:
        outcomes, quantities = self.outcomes, self._quantities
        certain = np.zeros((len(self.pairs), len(quantities) + 1))  # the last is the duration
        drawn: list[tuple[int, Table]] = []
        for column, tables in (*enumerate(quantities), (DURATION, outcomes.duration)):
            for table in tables:
                if any(table.strides) or (
                    self.mdp.continuous and column >= 0 and not table.accrues
                ):
                    drawn.append((column, table))
                else:
                    certain[:, column] += table.values[table.first]
        moves, draws = outcomes.next_state, outcomes.draws
        chances, at_draws = _joined([(draw.first, draw.chances) for draw in draws], float)
        states, at_moves = _joined([table[:2] for table in moves], np.int32)
        values, at_values = _joined([table[:2] for _, table in drawn], float)
        strides = np.zeros((len(moves) + len(drawn), len(draws)), np.int64)
        for row, table in zip(strides, (*moves, *(table for _, table in drawn)), strict=True):
            row[: len(table.strides)] = table.strides
        long = max(draw.size.max(initial=0) for draw in draws) > LONG_DRAW
        below = np.zeros(1 + len(chances) * long)
        np.cumsum(chances[: len(below) - 1], out=below[1:])
        return PackedOutcomes(
            self.slot,
            np.column_stack([*at_draws, *at_moves, *at_values]),
            np.column_stack([draw.size for draw in draws]).astype(np.int32),
            chances,
            below,
            strides,
            np.array([NEXT_STATE] * len(moves) + [column for column, _ in drawn]),
            states,
            values,
            certain,
            self.payoffs,
        )

    @cached_property
    def step(self) -> Step:
        """By outcome, if that differs from by pair and they are not too many."""
        mdp, outcomes, quantities = self.mdp, self.outcomes, self._quantities
        random = (self.packed.column != NEXT_STATE).any() or len(self.payoffs)
        shifted = isinstance(mdp.dynamics, ShiftedArrays)
        most = max(MOST_LISTED, 0 if shifted else dyn.transitions(mdp.dynamics))
        pairs, accrued = self.pairs, None
        offsets, owner = pairs.searchsorted(mdp.dynamics.offsets).astype(np.int32), mdp.owner[pairs]
        if mdp.continuous and not self.criterion.takes_discount:
            accrued = self.packed.certain[:, :-1].T * self.packed.certain[:, -1]
        if not random or outcomes.joint_counts().sum() > most:
            each = (np.broadcast_to(x, len(self.slot))[pairs] for x in self.criterion.clock(mdp))
            carry, _, pay, time = (np.asarray(x, float) for x in each)
            rows = dyn.rows_of(mdp.dynamics, pairs)._replace(offsets=offsets)
            amounts = self.expected.take(pairs, axis=1) * pay
            step = Step(pairs, rows, False, amounts, owner, carry, time, accrued)
            return step._replace(scatter=self._scatter()) if random else step
        listed = outcomes.listed()
        reached = listed.total(outcomes.next_state).astype(np.int32)
        durations = None if mdp.durations is None else listed.total(outcomes.duration)
        clock = self.criterion.clock(replace(mdp, durations=durations, outcomes=None))
        amounts = np.zeros((len(quantities), len(reached)))
        for row, tables in zip(amounts, quantities, strict=True):
            for table in tables:
                row += listed.total([table]) * (clock.time if table.accrues else clock.pay)
        if len(self.payoffs):
            amounts[0] += clock.carry * self.payoffs[reached]
        starts = dyn.offsets_of(listed.pair, len(self.pairs))
        rows = ModelArrays(offsets, self.slot[pairs], starts, reached, listed.chance, amounts[0])
        carry, time = np.full(len(reached), clock.carry), np.full(len(reached), clock.time)
        accrued = None if accrued is None else accrued[:, listed.pair]
        return Step(pairs, rows, True, amounts, owner[listed.pair], carry, time, accrued)

    def _scatter(self) -> Floats:
        """As if each table had its own draws, which is enough to show a rare outcome."""
        found, draws = np.zeros((len(self._quantities), len(self.pairs), 2)), self.outcomes.draws
        for moments, tables in zip(found, self._quantities, strict=True):
            for table in (table for table in tables if any(table.strides)):
                own = [d for d, stride in zip(draws, table.strides, strict=False) if stride]
                places = np.column_stack([table.first, *(draw.first for draw in own)])
                _, some, group = np.unique(places, return_index=True, return_inverse=True, axis=0)
                central, size = np.empty((len(some), 2)), prod(int(d.size.max()) for d in own)
                for at in chunks(len(some), MOST_LISTED // size):
                    few = Outcomes(draws, (table,)).take(some[at])
                    listed = few.listed(few.next_state)
                    gap = listed.total(few.next_state)
                    gap = gap - np.bincount(listed.pair, listed.chance * gap)[listed.pair]
                    for k in (0, 1):
                        central[at, k] = np.bincount(listed.pair, listed.chance * gap ** (k + 2))
                moments += central[group.ravel()]
        return found

    def may_pay(self, column: int) -> list[Mask]:
        """The pairs that may add to a quantity, and those that may take from it."""
        step, signs = self.step, [self.expected[column] > 0, self.expected[column] < 0]
        if step.by_entry:
            pair, fair = self.pairs.repeat(np.diff(step.rows.indptr)), self.expected[column] == 0
            for paying in signs:  # a fair bet never settles on a total
                paying[pair[fair[pair] & (step.amounts[column] != 0)]] = True
        return signs


Samplers: TypeAlias = dict[MDP, Sampler]


def _joined(parts: list[tuple[Ints, Any]], dtype: type) -> tuple[np.ndarray, list[Ints]]:
    """Several arrays as one, and the positions that were in each as positions in that."""
    starts = np.cumsum([0, *(len(values) for _, values in parts)])
    moved = [first + start for (first, _), start in zip(parts, starts, strict=False)]
    arrays = [values for _, values in parts] or [np.empty(0)]
    whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return np.require(whole, dtype, ["C", "W"]), moved


def samplers(question: Question, policies: Sequence[Policy]) -> Samplers:
    """For each model that is in force in some period."""
    used: dict[MDP, tuple[int, Mask]] = {}  # its first period, and the pairs that are taken
    for period, model in enumerate(question.criterion.models(question.mdp)):
        if model not in used:
            used[model] = period, np.zeros(model.dynamics.pairs, bool)
        for rule in (policy.at(period) for policy in policies):
            taken = rule.weights > 0 if rule.randomised else rule.choice[rule.choice >= 0]
            used[model][1][taken] = True
    return {
        model: Sampler(question, period, np.flatnonzero(taken))
        for model, (period, taken) in used.items()
    }
