"""The rows of both linear programs, applied straight from the model's own transitions.

Nothing here uses the balance matrix, the solvers' arrays or their clock: a mistake in those could
make every method agree on a wrong answer. Amounts are rewards. An array by state has a row for each
period, or just one if there is no horizon.
"""

from collections.abc import Sequence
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
from dpopt.core.mdp import MDP
from dpopt.core.measures import rates
from dpopt.core.question import Question
from dpopt.solvers.constrained.reduction import linear
from dpopt.solvers.lp.highs import scale_of


def stated_clock(criterion: Criterion, mdp: MDP) -> tuple[Any, Any]:
    """The discount until the next decision, and the discounted time until then.

    This is `Criterion.clock` derived a second time, on purpose, from the user's own arguments.
    """
    time = 1.0 if mdp.durations is None else mdp.durations
    if mdp.durations is None or not criterion.discounts_for_ever:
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
        self.carry, time = stated_clock(criterion, mdp)
        reward = np.concatenate([stage.dynamics.reward for stage in self.stages])
        if mdp.durations is not None and mdp.continuous:  # it accrues over the stay
            reward = reward / mdp.durations * time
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
        models = zip((stage.dynamics for stage in self.stages), value, strict=True)
        with np.errstate(invalid="ignore"):
            expected = np.concatenate([(dyn.row_matrix(m) @ v)[m.row_of_pair] for m, v in models])
        staying = np.zeros(len(self.resting))
        if self.timed or self.average:  # where time goes on at rest
            staying = self.carry * value.ravel()[self.resting]
        expected = self.carry * np.where(np.isnan(expected), -np.inf, expected)
        return np.append(expected, staying)

    def leaving(self, visits: Floats) -> Floats:
        """By state, the sum of these visits to its pairs."""
        return np.bincount(self.owner[: self.pairs], visits, self.terminal.size).reshape(self.shape)

    def arriving(self, visits: Floats) -> Floats:
        """By state, the discounted flow that these visits to pairs send there."""
        parts = np.split(visits * self.carry, self.first[1:-1])
        models = zip((stage.dynamics for stage in self.stages), parts, strict=True)
        sent = [np.bincount(m.row_of_pair, v, m.rows) @ dyn.row_matrix(m) for m, v in models]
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
