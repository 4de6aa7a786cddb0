"""The dual program rebuilt in fractions, from the model's own numbers."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dpopt.core.policy import Policy
from dpopt.criteria import FiniteHorizon, Total
from dpopt.errors import ModelError
from dpopt.problems import dynamics as dyn
from dpopt.problems.structure import Graph, recurrent_classes
from dpopt.results.iterate import Question
from dpopt.results.measures import horizon
from dpopt.solving.unconstrained import iterate
from dpopt.teaching.program import Entry, Program
from dpopt.teaching.rationals import distribution, fraction, typical
from dpopt.teaching.simplex import Sparse, Standard, dot


class Size(NamedTuple):
    values: int
    pairs: int
    digits: int  # values x the digits of the longest probability: roughly those of the answer


MAX_TRANSITIONS = 30_000
EXACT = "for exact arithmetic"
SOLVED = Size(100, 3_000, 1_000)
TRACED = Size(30, 300, 300)

Place = tuple[int | None, int]  # a period, if there are periods, and a state


class NoExactAnswerError(ModelError):
    """Exact arithmetic would take too long, or one linear program does not settle the matter."""


class Move(NamedTuple):
    """What a unit of one dual variable does."""

    leaves: Fraction
    arrives: dict[Place, Fraction]
    reward: Fraction
    pay: Fraction  # how often it pays the model's amount


class ExactProgram(Program):
    """Rewards are maximised here, as everywhere inside the package."""

    def __init__(self, question: Question, subject_to: Any = ()) -> None:
        periods = horizon(question.criterion) or 1
        _require_small("values", periods * len(question.mdp.states), SOLVED.values)
        super().__init__(question, subject_to)
        _require_small("values and limits", self.width + len(self.sides), SOLVED.values)
        _require_small("state-action pairs", self.height, SOLVED.pairs)
        _require_small("transitions", self.balance.matrix.nnz, MAX_TRANSITIONS)
        self.rows = [self.row(at) for at in range(self.height)]
        pairs = [row.pair for row in self.rows]
        if (
            self.sides
            and isinstance(self.criterion, Total)
            and pairs != [*range(len(self.mdp.owner))]
        ):
            raise NoExactAnswerError(
                "Under dp.Total, limits are solved exactly only if every value is finite and no "
                "cycle is free or out of reach. dp.solve takes them in any case."
            )
        self.columns = [self.column(at) for at in range(self.width)]
        self.position = {column[:3]: at for at, column in enumerate(self.columns)}
        self.start = distribution(question.start)
        self.moves = [self._move(row) for row in self.rows]
        longest = max((p.denominator for m in self.moves for p in m.arrives.values()), default=1)
        self._size = Size(self.width, self.height, self.width * len(str(longest)))
        self.require(SOLVED)

    def require(self, most: Size, task: str = EXACT) -> None:
        names = "values", "state-action pairs", "digits in its answer"
        for what, count, limit in zip(names, self._size, most, strict=True):
            _require_small(what, count, limit, task)

    @cached_property
    def _typical(self) -> float:
        return typical(self.mdp.dynamics.reward)

    def _move(self, row: Entry) -> Move:
        mdp, pair = self.mdp.at(row.period or 0), row.pair
        assert pair is not None
        _, lost, pay, time = (
            fraction(float(part[pair] if np.ndim(part) else part))
            for part in self.criterion.clock(mdp)
        )
        if pair >= 0:
            model = mdp.dynamics
            reward = fraction(model.reward.item(pair), self._typical) * pay
            own = slice(*model.indptr[model.row_of_pair[pair] :][:2])
            onward = dict(
                zip(model.indices[own].tolist(), distribution(model.data[own]), strict=True)
            )
        else:  # a rest is a self-loop, except under Total, where it ends the flow
            reward, time = Fraction(0), Fraction(1)
            onward = {row.state: Fraction(1)} if self.average or self.timed else {}
        onward = {state: (1 - lost) * chance / time for state, chance in onward.items()}
        reward *= (row.kind == "occupancy") / time
        later = None if row.period is None else row.period + 1
        if isinstance(self.criterion, FiniteHorizon) and later == self.criterion.periods:
            reward += dot(onward, self._terminal_values)
        return Move(
            1 / time, {(later, state): flow for state, flow in onward.items()}, reward, pay / time
        )

    @cached_property
    def _terminal_values(self) -> list[Fraction]:
        assert isinstance(self.criterion, FiniteHorizon)
        return list(map(fraction, self.criterion.last_value(self.mdp).tolist()))

    def _coefficients(self, at: int) -> Sparse:
        row, move, entries = self.rows[at], self.moves[at], defaultdict[Any, Fraction](Fraction)
        kind = "gain" if row.kind == "transient" else "bias" if self.average else "value"
        entries[kind, row.period, row.state] += move.leaves
        for place, flow in move.arrives.items():
            entries[kind, *place] -= flow
        if kind == "bias":
            entries[self.worth(row.state)] += 1
        placed = {
            self.position[key]: entry for key, entry in entries.items() if key in self.position
        }
        for k, side in enumerate(self.sides, self.width):
            placed[k] = fraction(side.weights.item(at), typical(side.weights))
        return {k: entry for k, entry in placed.items() if entry}

    def worth(self, state: int) -> tuple[str, int | None, int]:
        """The key in `position` of the variable that holds a state's value or gain."""
        if self.average:
            return "gain", None, state if self.two_blocks else -1
        return "value", 0 if self.timed else None, state

    @cached_property
    def standard(self) -> Standard:
        """After the rows of M comes a slack variable for each inequality among the sides."""
        columns = [self._coefficients(at) for at in range(self.height)]
        for at, side in enumerate(self.sides, self.width):
            if side.relation != "=":
                columns.append({at: Fraction(1 if side.relation == "<=" else -1)})
        supply = [Fraction(0)] * self.width + [fraction(float(side.bound)) for side in self.sides]
        for state, weight in enumerate(self.start):
            if self.worth(state) in self.position:
                supply[self.position[self.worth(state)]] += weight
        slacks = range(len(columns) - self.height)
        rewards = [move.reward for move in self.moves] + [Fraction(0) for _ in slacks]
        return Standard(columns, rewards, supply, [*(row[:3] for row in self.rows), *slacks])

    def first_policy(self, given: Any = None) -> list[int]:
        """The variables of the policy that policy iteration starts from."""
        steps = iterate(self.mdp, self.criterion, "policy_iteration", initial_policy=given)
        return self.basis(next(steps).policy)

    def basis(self, policy: Policy) -> list[int]:
        """The variables that a policy uses. With one gain, mended to one recurrent class."""
        weights = {t: policy.at(t or 0).weights for t in {row.period for row in self.rows}}
        taken = [
            j
            for j, (_, period, state, pair) in enumerate(self.rows)
            if (policy.at(period or 0).choice[state] < 0 if pair == -1 else weights[period][pair])
        ]
        one_gain = self.average and not self.two_blocks
        return self.with_one_class(taken) if one_gain and not policy.randomised else taken

    def with_one_class(self, taken: list[int], core: Sequence[int] = ()) -> list[int]:
        """With one gain, lead all states to those of `core`, or else to a recurrent class."""
        model, chosen = dyn.with_rests(self.mdp.dynamics)[0], np.zeros(self.height, bool)
        graph, policy = Graph(model), np.full(model.states, -1, np.int32)
        policy[graph.owner[taken]], chosen[taken] = taken, True
        classes = np.where(policy < 0, -1, recurrent_classes(dyn.follow(model, policy)))
        targets = graph.having(np.array(core)) if core else classes == classes.max()
        reaching = graph.distances(targets, chosen) >= 0
        return np.where(reaching, policy, graph.approach(reaching, np.ones_like(chosen))).tolist()


def _require_small(what: str, count: int, most: int, task: str = EXACT) -> None:
    if count > most:
        raise NoExactAnswerError(
            f"The model is too large {task}: it has {count:,} {what}, and the limit "
            f"is {most:,}. dp.solve gives decimals with a proved error bound."
        )
