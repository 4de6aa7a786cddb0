"""The dual program rebuilt in fractions, from the model's own numbers."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph, recurrent_classes
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.parsing import Limits
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.solvers.unconstrained import iterate
from dpopt.teaching.moves import SOLVED, ExactModel, NoExactAnswerError, Size, require_small
from dpopt.teaching.program import WrittenProgram
from dpopt.teaching.rationals import fraction, fractions
from dpopt.teaching.simplex import Sparse, StandardForm


class ExactProgram(WrittenProgram, ExactModel):
    """The dual in standard form, as a maximisation of rewards."""

    def __init__(
        self, question: Question, weights: Floats | None = None, subject_to: Limits = ()
    ) -> None:
        super().__init__(question, weights, subject_to)
        require_small("values and limits", self.width + len(self.sides), SOLVED.values)
        self.require_readable(self.height, self.lp_data.matrix.nnz)
        self.rows = [self.row(at) for at in range(self.height)]
        pairs = [row.pair for row in self.rows]
        if self.sides and self.criterion.may_never_stop and pairs != [*range(len(self.mdp.owner))]:
            raise NoExactAnswerError(
                "Under dp.Total, limits are solved exactly only if every value is finite and no "
                "cycle is free or out of reach.",
                "dp.solve takes them in any case.",
            )
        self.columns = [self.column(at) for at in range(self.width)]
        self.position = {column[:3]: at for at, column in enumerate(self.columns)}
        self.moves = list(map(self.move, self.rows))
        self.size = Size.of(self.width, self.height, self.moves)
        self.size.require(SOLVED)
        self._usage = [fractions(side.weights) for side in self.sides]

    def _coefficients(self, at: int) -> Sparse:
        row, move, entries = self.rows[at], self.moves[at], defaultdict[Any, Fraction](Fraction)
        kind = "gain" if row.kind == "transient" else "bias" if self.average else "value"
        entries[kind, row.period, row.state] += move.leaves
        for place, flow in move.arrives.items():
            entries[kind, *place] -= flow
        if kind == "bias":
            entries[self.value_key(row.state)] += 1
        placed = {
            self.position[key]: entry for key, entry in entries.items() if key in self.position
        }
        placed |= {k: usage[at] for k, usage in enumerate(self._usage, self.width)}
        return {k: entry for k, entry in placed.items() if entry}

    def value_key(self, state: int) -> tuple[str, int | None, int]:
        """The key in `position` of the variable that holds a state's value or gain."""
        if self.average:
            return "gain", None, state if self.multichain else -1
        return "value", 0 if self.timed else None, state

    @cached_property
    def standard(self) -> StandardForm:
        """The variables are the rows of M, and then a slack for each inequality limit."""
        columns = [self._coefficients(at) for at in range(self.height)]
        for at, side in enumerate(self.sides, self.width):
            if side.relation != "=":
                columns.append({at: Fraction(1 if side.relation == "<=" else -1)})
        supply = [Fraction(0)] * self.width + [fraction(float(side.limit)) for side in self.sides]
        for state, weight in enumerate(self.start):
            if self.value_key(state) in self.position:
                supply[self.position[self.value_key(state)]] += weight
        slacks = range(len(columns) - self.height)
        rewards = [move.reward for move in self.moves] + [Fraction(0) for _ in slacks]
        return StandardForm(columns, rewards, supply, [*(row[:3] for row in self.rows), *slacks])

    def first_policy(self, given: Any = None) -> list[int]:
        """The variables of the policy that policy iteration starts from."""
        steps = iterate(self.mdp, self.criterion, "policy_iteration", initial_policy=given)
        return self.basis(next(steps).policy)

    def basis(self, policy: Policy) -> list[int]:
        """The variables that a policy uses. The single-gain program needs it made unichain."""
        weights = {t: policy.at(t or 0).weights for t in {row.period for row in self.rows}}
        taken = [
            j
            for j, (_, period, state, pair) in enumerate(self.rows)
            if (policy.at(period or 0).choice[state] < 0 if pair == -1 else weights[period][pair])
        ]
        one_gain = self.average and not self.multichain
        return self.with_one_class(taken) if one_gain and not policy.randomised else taken

    def with_one_class(self, taken: list[int], core: Sequence[int] = ()) -> list[int]:
        """Change actions so that every state reaches `core`, or else one recurrent class."""
        model, chosen = dyn.with_rests(self.mdp.dynamics)[0], np.zeros(self.height, bool)
        graph, policy = Graph(model), np.full(model.states, -1, np.int32)
        policy[graph.owner[taken]], chosen[taken] = taken, True
        classes = np.where(policy < 0, -1, recurrent_classes(dyn.follow(model, policy)))
        targets = graph.having(np.array(core)) if core else classes == classes.max()
        reaching = graph.distances(targets, chosen) >= 0
        return np.where(reaching, policy, graph.approach(reaching, np.ones_like(chosen))).tolist()
