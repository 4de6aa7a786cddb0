"""The rows of both linear programs, applied straight from the model's own transitions.

Nothing here uses the balance matrix, the solvers' arrays or their clock: a mistake in those could
make every method agree on a wrong answer. Amounts are rewards. An array by state has a row for each
period, or just one if there is no horizon.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion
from dpopt.core.labels import show
from dpopt.core.measures import rates
from dpopt.core.question import Question
from dpopt.solvers.constrained.reduction import linear
from dpopt.solvers.lp.highs import scale_of


def stated_clock(criterion: Criterion, durations: Floats | None) -> tuple[Any, Any]:
    """The discount until the next decision, and the discounted time until then.

    This is `Criterion.clock` derived a second time, on purpose, from the user's own arguments.
    """
    time = 1.0 if durations is None else durations
    if durations is None or not criterion.discounts_for_ever:
        return criterion.period_discount, time
    rate = criterion.discount_rate
    if criterion.durations == "fixed":
        return np.exp(-rate * time), -np.expm1(-rate * time) / rate
    return (1 / time) / (1 / time + rate), 1 / (1 / time + rate)


class ModelRows:
    """A row for each pair, period after period, and then one for each place where flow may rest.

    Flow rests in a terminal state and, under `Total`, on a cycle that is free.
    """

    def __init__(self, question: Question, limits: Sequence[Limit] = ()) -> None:
        self.question, self.limits = question, limits
        mdp, criterion = question.mdp, question.criterion
        self.timed, self.average = criterion.horizon is not None, criterion.has_gain
        self.stages = criterion.models(mdp)
        self.shape = len(self.stages), len(mdp.states)
        self.first = np.cumsum([0, *(stage.dynamics.pairs for stage in self.stages)])
        self.pairs = int(self.first[-1])
        self.terminal = np.stack([dyn.terminals(stage.dynamics) for stage in self.stages])
        self.carry, time = stated_clock(criterion, mdp.durations)
        # For each period, a matrix of next states and each pair's row in it.
        self.moves = [(dyn.row_matrix(s.dynamics), s.dynamics.row_of_pair) for s in self.stages]
        if criterion.discounts_for_ever and (timed := mdp.timed_outcomes):
            carry, time = stated_clock(criterion, timed.duration)
            entries = timed.chance * carry, (timed.pair, timed.next_state)
            self.moves = [
                (sp.csr_array(entries, (self.pairs, self.shape[1])), np.arange(self.pairs))
            ]
            self.carry, time = 1.0, np.bincount(timed.pair, timed.chance * time)
        reward = np.concatenate([(s.payoffs or s.dynamics).reward for s in self.stages])
        if mdp.durations is not None and mdp.continuous:  # it accrues over the stay
            reward = reward / mdp.durations * time
        if any(stage.payoffs for stage in self.stages):
            nothing = np.zeros(self.shape[1])
            reward = reward + self._expected(
                s.payoffs.by_state if s.payoffs else nothing for s in self.stages
            )
        usage = self._usage(time)
        self.resting = np.flatnonzero(self.terminal | self._free(reward, usage))
        owners = (t * self.shape[1] + stage.owner for t, stage in enumerate(self.stages))
        self.owner = np.concatenate([*owners, self.resting])
        self.time = np.append(np.broadcast_to(time, self.pairs), np.ones(len(self.resting)))
        self.reward = np.append(reward, np.zeros(len(self.resting)))
        if criterion.horizon:
            self.reward += self.ahead(np.zeros(self.shape), criterion.last_value(mdp))
        self.usage = usage[:, np.append(np.arange(self.pairs), self.pairs + self.resting)]
        self.bounds = np.array([linear(limit)[1] for limit in limits])
        self.sides = np.array([limit.side for limit in limits])

    def _usage(self, time: Any) -> sp.csr_array:
        """Limits x (pairs, then every state as a place to rest), for one visit."""
        mdp, criterion, _, _ = self.question.as_asked
        width = self.pairs + self.terminal.size
        rows = [sp.csr_array((0, width))]
        for limit in self.limits:
            by_pair, at_rest = np.zeros(self.pairs), np.zeros(self.shape)
            for period, rate, resting in rates(linear(limit)[0], mdp, criterion):
                by_pair[slice(*self.first[period : period + 2])] += rate * time
                at_rest[period] += resting * (self.timed or self.average)
            rows.append(sp.csr_array(np.append(by_pair, at_rest)[None]))
        return sp.vstack(rows, format="csr")

    def _free(self, reward: Floats, usage: sp.csr_array) -> Mask:
        criterion = self.question.criterion
        if not criterion.may_never_stop or criterion.must_stop:
            return np.zeros(self.shape, bool)
        free = (reward == 0) & (abs(usage).sum(axis=0)[: self.pairs] == 0)
        return Graph(self.question.mdp.dynamics).end_components(free)[0][None] >= 0

    @cached_property
    def scale(self) -> float:
        """A typical reward for one decision."""
        return scale_of(self.reward[: self.pairs], self.owner[: self.pairs])

    @cached_property
    def rate(self) -> float:
        """A typical reward for one unit of time."""
        return scale_of((self.reward / self.time)[: self.pairs], self.owner[: self.pairs])

    @cached_property
    def components(self) -> tuple[Ints, Mask]:
        """Under `Average`: a number for each state, and the rows that a policy can keep using.

        States share a number if flow can go back and forth between them. If there is only one
        place to settle, all do.
        """
        component, inside = Graph(self.question.mdp.dynamics).end_components()
        if component.max() + 1 + len(self.resting) == 1:
            return np.zeros_like(component), np.ones(len(self.owner), bool)
        alone = component.max() + np.cumsum(component < 0)
        inside = np.append(inside, np.ones(len(self.resting), bool))
        return np.where(component < 0, alone, component), inside

    def ahead(self, value: Floats, last: Floats | float = 0.0) -> Floats:
        """Each row's discounted expectation of the value at the next decision."""
        if self.timed:
            value = np.vstack([value[1:], np.broadcast_to(last, self.shape[1])])
        staying = np.zeros(len(self.resting))
        if self.timed or self.average:  # where time goes on at rest
            staying = self.carry * value.ravel()[self.resting]
        return np.append(self._expected(value), staying)

    def _expected(self, values: Iterable[Floats]) -> Floats:
        """Each pair's discounted expectation of its own period's vector."""
        with np.errstate(invalid="ignore"):
            periods = zip(self.moves, values, strict=True)
            expected = np.concatenate([(matrix @ v)[row] for (matrix, row), v in periods])
        return self.carry * np.where(np.isnan(expected), -np.inf, expected)

    def leaving(self, visits: Floats) -> Floats:
        """By state, the sum of these visits to its pairs."""
        return np.bincount(self.owner[: self.pairs], visits, self.terminal.size).reshape(self.shape)

    def arriving(self, visits: Floats) -> Floats:
        """By state, the discounted flow that these visits to pairs send there."""
        parts = np.split(visits * self.carry, self.first[1:-1])
        periods = zip(self.moves, parts, strict=True)
        sent = [np.bincount(row, v, matrix.shape[0]) @ matrix for (matrix, row), v in periods]
        return np.stack([np.zeros(self.shape[1]), *sent[:-1]] if self.timed else sent)

    def overuse(self, usage: Floats) -> Floats:
        """By how much this usage breaks each limit; negative where there is room."""
        over = usage - self.bounds
        return np.where(self.sides == 0, np.abs(over), self.sides * over)

    def place(self, at: int | np.integer) -> str:
        """A state, and its period if there are periods, from its position in an array by state."""
        period, state = divmod(int(at), self.shape[1])
        return (
            f"state {show(self.question.mdp.states[state])}" + f" in period {period}" * self.timed
        )

    def action(self, row: int | np.integer) -> str:
        period = int(self.owner[row]) // self.shape[1]
        mdp = self.stages[period]
        return show(mdp.action_labels[mdp.action_codes[row - self.first[period]]])

    def describe(self, row: int | np.integer) -> str:
        doing = f"action {self.action(row)}" if row < self.pairs else "resting for ever"
        return f"{doing} in {self.place(self.owner[row])}"
