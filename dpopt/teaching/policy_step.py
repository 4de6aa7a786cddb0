"""One step of policy iteration in fractions: a policy's equations, their solution, and Q-values.

The equations are the policy's own constraints of the primal, held with equality. Under `Average`
with several recurrent classes, g = Pg joins them, and gains are compared before Q-values.
"""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.errors import ModelError
from dpopt.solvers.results.evaluation import evaluate_policy
from dpopt.teaching.moves import ONE, SOLVED, ZERO, ExactModel, Move, Size
from dpopt.teaching.program import Entry, Place
from dpopt.teaching.rationals import distribution
from dpopt.teaching.simplex import Basis, StandardForm

Number = Any  # a Fraction, or an infinite float
Sum = dict[Entry, Fraction]


class Equation(NamedTuple):
    """left = reward + right."""

    left: Sum
    reward: Fraction
    right: Sum


class ActionTest(NamedTuple):
    """How an action compares with the policy, per unit of occupancy."""

    drift: Fraction  # the change in gain
    advantage: Number
    q: Number


class PolicyStep:
    """A policy's values, and the test of every action against them, all as rewards."""

    def __init__(self, model: ExactModel, policy: Policy) -> None:
        if isinstance(policy, MixedPolicy):
            raise ModelError("A mixture has no equations: evaluate each of policy.components.")
        self.model, self.policy = model, policy
        stages = [model.mdp.at(period or 0).dynamics for period in model.periods]
        pairs = sum(stage.pairs for stage in stages)
        entries = sum(map(dyn.transitions, stages))
        model.require_readable(pairs, int(entries))
        self.actions: dict[Place, list[Entry]] = {}
        self.chances: dict[Entry, Fraction] = {}
        for period, stage in zip(model.periods, stages, strict=True):
            weights = policy.at(period or 0).weights
            for state in range(stage.states):
                own = range(*stage.offsets[state : state + 2])
                if own or model.average or model.timed:
                    rows = [Entry("occupancy", period, state, pair) for pair in own or [-1]]
                    self.actions[period, state] = rows
                    shares = distribution(weights[own]) if own else [ONE]
                    self.chances |= zip(rows, shares, strict=True)
        self.moves = {row: model.move(row) for row in self.chances}
        self.size = Size.of(len(self.actions), pairs, self.moves.values())
        self.size.require(SOLVED)
        self.classes = self._classes()
        self.multichain = model.average and len(self.classes) > 1
        self.known = self._known()
        self.equations = list(self._equations())
        self.values = self._solve()

    def value_of(self, place: Place) -> Entry:
        return Entry("bias" if self.model.average else "value", *place, None)

    def gain_of(self, place: Place) -> Entry:
        return Entry("gain", None, place[1] if self.multichain else -1, None)

    def mix(self, place: Place) -> dict[Entry, Fraction]:
        """The actions that the policy takes, with their probabilities."""
        return {row: self.chances[row] for row in self.actions[place] if self.chances[row]}

    def _classes(self) -> list[list[int]]:
        criterion = self.model.criterion
        if criterion.horizon or self.model.discounted:
            return []
        label = recurrent_classes(criterion.chain(self.policy))
        return sorted(np.flatnonzero(label == k).tolist() for k in range(label.max() + 1))

    def _known(self) -> dict[Entry, Number]:
        """Values that the equations do not fix: one h per class, and states that never stop."""
        model = self.model
        if model.average:
            last = [c[-1] for c in self.classes] if self.multichain else [len(model.states) - 1]
            return {self.value_of((None, state)): ZERO for state in last}
        if not model.criterion.may_never_stop:
            return {}
        totals = evaluate_policy(model.question, self.policy).answer.value.tolist()
        recurrent = {state for members in self.classes for state in members}
        return {
            self.value_of((None, state)): totals[state] if np.isinf(totals[state]) else ZERO
            for _, state in self.actions
            if np.isinf(totals[state]) or state in recurrent
        }

    def _mixed(self, place: Place) -> tuple[Move, Fraction]:
        """The policy's move per decision, or with rates per unit of time; and the time it takes."""
        parts = [
            (p / self.moves[row].frequency, self.moves[row]) for row, p in self.mix(place).items()
        ]
        arrives = defaultdict[Place, Fraction](Fraction)
        for time, move in parts:
            for there, flow in move.arrives.items():
                if there in self.actions:  # a terminal state is worth 0
                    arrives[there] += time * flow
        leaves = sum((time * move.leaves for time, move in parts), ZERO)
        reward = sum((time * move.reward for time, move in parts), ZERO)
        return Move(leaves, arrives, reward, ONE), sum((time for time, _ in parts), ZERO)

    def _equations(self) -> Iterator[Equation]:
        mixed = {place: self._mixed(place) for place in self.actions}
        for place, (move, _) in mixed.items() if self.multichain else ():
            if set(move.arrives) - {place}:
                ahead = {self.gain_of(there): flow for there, flow in move.arrives.items()}
                yield Equation({self.gain_of(place): move.leaves}, ZERO, ahead)
        for place, (move, time) in mixed.items():
            if self.model.average or self.value_of(place) not in self.known:
                left = {self.gain_of(place): time} if self.model.average else {}
                ahead = {self.value_of(there): flow for there, flow in move.arrives.items()}
                yield Equation(left | {self.value_of(place): move.leaves}, move.reward, ahead)

    def _solve(self) -> dict[Entry, Number]:
        """The equations are the columns of a basis, so its multipliers solve them."""
        unknown = {
            entry: None for e in self.equations for entry in e.left if entry not in self.known
        }
        at = {entry: k for k, entry in enumerate(unknown)}
        columns = [
            {
                at[e]: net
                for e in {*left, *right} & {*at}
                if (net := left.get(e, ZERO) - right.get(e, ZERO))
            }
            for left, _, right in self.equations
        ]
        system = StandardForm(columns, [e.reward for e in self.equations], [ZERO] * len(at), [])
        return dict(zip(at, Basis(system, range(len(columns))).prices(), strict=True)) | self.known

    def value(self, place: Place) -> Number:
        return self.values.get(self.value_of(place), ZERO)

    def gain(self, place: Place) -> Fraction:
        return self.values.get(self.gain_of(place), ZERO)

    @property
    def per_time(self) -> bool:
        """Whether the test quantities are Howard's for continuous time, and not Q-values."""
        mdp = self.model.mdp
        return mdp.continuous or (self.model.average and mdp.durations is not None)

    @cached_property
    def tests(self) -> dict[Entry, ActionTest]:
        return {row: self._test(row[1:3], move) for row, move in self.moves.items()}

    def _test(self, place: Place, move: Move) -> ActionTest:
        value, gain, arrives = self.value(place), self.gain(place), move.arrives.items()
        drift = sum((flow * (self.gain(there) - gain) for there, flow in arrives), ZERO)
        ahead = sum((flow * self.value(there) for there, flow in arrives), move.reward)
        if ahead != ahead:  # inf - inf counts as -inf, as in `Evaluation.q_values`
            ahead = -np.inf
        if isinstance(value, float):
            same = ahead == value or not move.leaves
            advantage = ZERO if same else -value
        else:
            advantage = ahead - move.leaves * value - gain
        if not self.per_time:
            return ActionTest(drift, advantage, ahead / move.frequency)
        rate = self.model.discount_rate
        return ActionTest(drift, advantage, advantage + gain + (rate and rate * value))

    @cached_property
    def changes(self) -> dict[Place, Entry]:
        """The best action of each state where it is better. Ties go to the first."""
        tests = self.tests
        rising = any(test.drift > 0 for test in tests.values())
        score = {row: (t.drift, 0 if rising else t.advantage) for row, t in tests.items()}
        best = {place: max(rows, key=score.__getitem__) for place, rows in self.actions.items()}
        return {place: row for place, row in best.items() if score[row] > (0, 0)}

    def improved(self) -> Policy:
        mdp, rules = self.model.mdp, []
        for period in self.model.periods:
            stage, weights = mdp.at(period or 0), self.policy.at(period or 0).weights
            for (when, state), row in self.changes.items():
                if when == period:
                    weights[stage.owner == state], weights[row.pair] = 0.0, 1.0
            rules.append(Policy.from_weights(stage, weights))
        return TimedPolicy(rules) if self.model.timed else rules[0]
