"""From a question and its limits to a constrained problem, and back to the user's terms."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.constraints import Expression, Limit, Ratio
from dpopt.core.measures import rates
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.question import Question
from dpopt.errors import ModelError
from dpopt.solvers.constrained.endless import stopping_problem
from dpopt.solvers.constrained.goals import Goal
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.results.evaluation import Evaluation


def linear(limit: Limit) -> tuple[Expression, float]:
    """The limit as an expression and the right-hand side. A ratio is multiplied out."""
    quantity, rhs = limit.quantity, limit.rhs
    if isinstance(quantity, Ratio):
        quantity, rhs = quantity.numerator - rhs * quantity.denominator, 0.0
    assert isinstance(quantity, Expression)
    return quantity, rhs - quantity.constant


def left_sides(result: Evaluation, limits: Sequence[Limit]) -> Floats:
    """What a policy makes of each limit, to compare with the right-hand side of `linear`."""
    sides = (linear(limit)[0] for limit in limits)
    return np.array([result.measure(terms - terms.constant) for terms in sides])


class ConstrainedReduction:
    """Row k + 1 of the problem is limit k. After the limits come the ratios' denominators.

    A finite horizon has a copy of each state for each period. The user's pairs are numbered period
    after period, as in `Evaluation.flows`; `origin` has that number for each of the problem's
    pairs, or -1 for a rest.
    """

    def __init__(self, question: Question, limits: Sequence[Limit]) -> None:
        self.question, self.limits = question, limits
        mdp, criterion = question.mdp, question.criterion
        self.stages = criterion.models(mdp)
        self.first_pair = np.cumsum([0, *(stage.dynamics.pairs for stage in self.stages)])
        self.time = np.resize(criterion.clock(mdp).time, self.first_pair[-1]).astype(float)
        model, self.origin, unit = criterion.stationary(mdp)
        self.unit = unit * np.ones(len(self.time))  # the occupancy that a flow of 1 stands for
        self.free = np.zeros(len(self.time), bool)  # pairs on which to circle for ever
        self.owner = dyn.owners(model)

        ratios = {k: limit.quantity for k, limit in enumerate(limits, 1)}
        self.denominators = {k: r.denominator for k, r in ratios.items() if isinstance(r, Ratio)}
        self.denominator_row = {k: len(limits) + 1 + j for j, k in enumerate(self.denominators)}
        expressions = [*(linear(limit)[0] for limit in limits), *self.denominators.values()]
        rows = [sp.csr_array(model.reward[None]), *map(self.row, expressions)]
        start = np.zeros(model.states)
        start[: len(question.start)] = question.start
        recurrent = criterion.has_gain
        self.problem = ConstrainedProblem(model, start, sp.vstack(rows, format="csr"), recurrent)
        self.leaves_out = False  # whether there may be policies with infinite totals
        if criterion.may_never_stop:
            self._make_stopping(self.problem)
        self._check_denominators()

    def _make_stopping(self, whole: ConstrainedProblem) -> None:
        self.problem, self.origin, self.free = stopping_problem(whole, self.goal, self.question)
        self.owner, endless = self.problem.graph.owner, whole.circling & whole.in_reach
        self.leaves_out = bool(endless.any()) and not self.question.criterion.must_stop

    def row(self, expression: Expression) -> sp.csr_array:
        """What a flow of 1 through each pair adds to the expression."""
        mdp, criterion, _, _ = self.question.as_asked
        states, row = len(mdp.states), np.zeros(len(self.origin))
        for period, by_pair, resting in rates(expression, mdp, criterion):
            span = slice(*np.searchsorted(self.owner, [period * states, (period + 1) * states]))
            pair, real = self.origin[span], self.origin[span] >= 0
            amounts = resting[self.owner[span] % states]
            amounts[real] = by_pair[pair[real] - self.first_pair[period]] * self.unit[pair[real]]
            row[span] += amounts
        return sp.csr_array(row[None])

    @cached_property
    def goal(self) -> Goal:
        count = 1 + len(self.limits) + len(self.denominators)
        goal = Goal(np.eye(1, count)[0], np.full(count, -np.inf), np.full(count, np.inf))
        for row, limit in enumerate(self.limits, 1):
            rhs = linear(limit)[1]
            goal.lower[row] = -np.inf if limit.relation == "<=" else rhs
            goal.upper[row] = np.inf if limit.relation == ">=" else rhs
        return goal

    def denominator(self, row: int, totals: Floats) -> float:
        """The denominator of a limit's ratio; 1 if it is no ratio."""
        if row not in self.denominators:
            return 1.0
        return float(totals[self.denominator_row[row]]) + self.denominators[row].constant

    def usage(self, row: int, totals: Floats) -> float:
        """A limited quantity in the user's terms."""
        limit, denominator = self.limits[row - 1], self.denominator(row, totals)
        if row not in self.denominators:
            return float(totals[row]) + linear(limit)[0].constant
        excess = float(totals[row]) - linear(limit)[1]
        return limit.rhs + excess / denominator if denominator else np.nan

    def denominator_range(self, row: int) -> tuple[float, float]:
        """The least and the greatest denominator that any policy has."""
        ends = []
        for sign in (-1.0, 1.0):
            column = self.problem.best(
                self.goal.aiming({self.denominator_row[row]: sign}).weights
            ).column
            totals = self.problem.rows @ column.flows(len(self.origin))
            ends.append(sign * np.inf if column.ray else self.denominator(row, totals))
        return ends[0], ends[1]

    def fixed_denominator(self, row: int) -> float | None:
        """The denominator, if it is the same under every policy."""
        if row not in self.denominators:
            return 1.0
        least, most = self.denominator_range(row)
        return least if most - least <= 1e-9 * abs(least) < np.inf else None

    def _check_denominators(self) -> None:
        for row, denominator in self.denominators.items():
            entries = self.problem.rows[[self.denominator_row[row]]].data
            if (entries < 0).any() or denominator.constant < 0:
                fault = "can be negative" * (self.denominator_range(row)[0] < 0)
            else:
                fault = "is always zero" * (not entries.any() and not denominator.constant)
            if fault:
                raise ModelError(
                    f"In {self.limits[row - 1]}, the denominator {fault}. It must be positive."
                )

    def measured(self, result: Evaluation) -> Floats:
        """The limited rows' totals, as evaluated on the user's own model; other rows are 0."""
        totals = np.zeros(len(self.goal.weights))
        totals[1 : 1 + len(self.limits)] = left_sides(result, self.limits)
        return totals

    def meets(self, result: Evaluation, goal: Goal, allowed: Floats) -> bool:
        totals = self.measured(result)
        return bool(np.isfinite(totals).all() and (goal.excess(totals) <= allowed).all())

    def by_pair(self, values: Floats, missing: float = 0.0) -> Floats:
        """From the problem's pairs to the user's."""
        result, real = np.full(len(self.time), missing), self.origin >= 0
        result[self.origin[real]] = values[real]
        return result

    def policy(self, weights: Floats) -> Policy:
        """The user's policy, from each of the problem's pairs' share of its state's flow."""
        chances = self.by_pair(weights) * (self.unit / self.time)
        if self.free.any():
            chances = self._circling(chances, weights)
        rules = []
        for mdp, part in zip(self.stages, np.split(chances, self.first_pair[1:-1]), strict=True):
            first = mdp.dynamics.offsets[mdp.owner] == np.arange(len(part))
            unchosen = np.bincount(mdp.owner, part)[mdp.owner] == 0  # where no choice stops
            part = part + (first & unchosen)
            rules.append(Policy.from_weights(mdp, part / np.bincount(mdp.owner, part)[mdp.owner]))
        return TimedPolicy(rules) if self.question.criterion.horizon else rules[0]

    def mixture(self, parts: Sequence[tuple[float, Floats]]) -> Policy:
        policies = [(chance, self.policy(weights)) for chance, weights in parts]
        return policies[0][1] if len(parts) == 1 else MixedPolicy(policies)

    def _circling(self, chances: Floats, weights: Floats) -> Floats:
        """Where the problem rests, take a free pair: if possible one that stays in such states."""
        mdp = self.question.mdp
        resting = np.isin(mdp.owner, self.owner[(self.origin < 0) & (weights > 0)])
        staying = Graph(mdp.dynamics).end_components(self.free & resting)[1]
        choice = dyn.best_pairs(mdp.dynamics, np.where(self.free & resting, 1.0 * staying, -np.inf))
        chances = np.where(resting, 0.0, chances)
        chances[choice[choice >= 0]] = 1.0
        return chances
