"""From optimal flows to a policy that really has them, from the real start.

Acting in proportion to the flows is enough with discounting. Without, the flows may circle in
places that this policy never gets to, or gets to with the wrong probability. So each candidate is
evaluated, and where no stationary one passes, the answer is a mixture drawn once at the start.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.solvers.constrained.decomposition import Decomposition
from dpopt.solvers.constrained.entry import EntryProblem
from dpopt.solvers.constrained.goals import Goal, NoPolicyError, Outcome
from dpopt.solvers.constrained.problem import ConstrainedProblem
from dpopt.solvers.constrained.simplex import UnboundedError

CLOSE = 1e-10  # of the gross amount: how far a policy may miss a limit or the objective
NEGLIGIBLE = 1e-12  # of the largest flow
SEARCHES = 12  # for other optimal flows that join up the separate parts of these

Mixture = list[tuple[float, Floats]]  # probabilities, each with a policy's weights by pair


class StationaryPolicy(NamedTuple):
    """A stationary policy."""

    weights: Floats
    flows: Floats


def in_proportion(problem: ConstrainedProblem, flows: Floats, fill: Ints) -> Floats:
    """Each pair's share of its state's flow. States with none follow `fill`."""
    owner = problem.graph.owner
    through = np.bincount(owner, flows, problem.model.states)[owner]
    weights = np.divide(flows, through, out=problem.weights(fill), where=through > 0)
    if problem.group is not None and problem.rest is not None:
        resting = np.isin(
            problem.group, problem.group[(problem.rest >= 0) & (flows[problem.rest] > 0)]
        )
        resting &= problem.rest >= 0
        weights = np.where(resting[owner], problem.weights(problem.rest), weights)
    return weights


class PolicyRecovery:
    """Finds a policy for an outcome that has been priced, losing at most `tol` beyond rounding."""

    def __init__(
        self,
        problem: ConstrainedProblem,
        goal: Goal,
        outcome: Outcome,
        tol: float = 0.0,
        close: float = CLOSE,
    ) -> None:
        assert outcome.priced is not None
        self.problem, self.outcome, self.tol, self.close = problem, outcome, tol, max(close, CLOSE)
        self.fill = outcome.priced.column.choice
        self.goal = goal.admitting(outcome.totals) if outcome.parts else goal
        self.floor = goal.weights @ outcome.totals - max(tol, self.close * outcome.size(goal))

    def policy(self) -> Mixture | None:
        """None if only a policy with a memory, or none at all, has the optimal flows."""
        tried = []
        for candidate in self._candidates():
            if (rule := self.rule(candidate.flows)) is not None:
                return [(1.0, rule.weights)]
            tried.append(candidate)
        return next(filter(None, map(self.mixture, tried)), None)

    def rule(self, flows: Floats, real: bool = False) -> StationaryPolicy | None:
        """A stationary policy that randomises no more often than there are binding limits.

        `real` flows are known to be those of a stationary policy, from the start.
        """
        rule: StationaryPolicy | None
        if real and not self.problem.recurrent and self._passes(flows):
            rule = StationaryPolicy(in_proportion(self.problem, flows, self.fill), flows)
        else:
            rule = self._stationary(flows)
        while rule is not None and (count := self._extra(rule).sum()) > self._binding(rule):
            trials = filter(None, map(self._stationary, self._simpler(rule)))
            rule = next((trial for trial in trials if self._extra(trial).sum() < count), None)
        return rule

    def mixture(self, outcome: Outcome) -> Mixture | None:
        """Its policies, each of which takes on the cycles that it is the first to touch."""
        problem, pairs = self.problem, self.problem.model.pairs
        points = [(chance, column) for chance, column in outcome.parts if not column.ray]
        flows = [column.flows(pairs) for _, column in points]
        for turns, cycle in outcome.parts:
            touching = [k for k, (_, c) in enumerate(points) if c.visits @ cycle.visits > 0]
            if cycle.ray and touching:
                flows[touching[0]] += cycle.flows(pairs) * turns / points[touching[0]][0]
        mixture = [
            (chance, in_proportion(problem, flow, column.choice))
            for (chance, column), flow in zip(points, flows, strict=True)
        ]
        real = [chance * f for chance, w in mixture if (f := problem.flows(w)) is not None]
        passes = real and len(real) == len(mixture) and self._passes(np.sum(real, 0))
        return mixture if passes else None

    def _passes(self, flows: Floats) -> bool:
        totals, gross = self.problem.rows @ flows, self.problem.sizes @ flows
        met = (self.goal.excess(totals) <= self.close * gross).all()
        return bool(met and self.goal.weights @ totals >= self.floor)

    def _binding(self, rule: StationaryPolicy) -> int:
        totals, gross = self.problem.rows @ rule.flows, self.problem.sizes @ rule.flows
        return int((self.goal.excess(totals) >= -10 * self.close * gross).sum())

    def _extra(self, rule: StationaryPolicy) -> Mask:
        """The pairs that are used besides each state's likeliest."""
        likeliest = self.problem.weights(dyn.best_pairs(self.problem.model, rule.weights))
        return (rule.weights > 0) & (likeliest == 0)

    def _stationary(self, flows: Floats) -> StationaryPolicy | None:
        for weights in self._readings(flows):
            if (real := self.problem.flows(weights)) is not None and self._passes(real):
                return StationaryPolicy(weights, real)
        return None

    def _readings(self, flows: Floats) -> Iterator[Floats]:
        """Policies that may have these flows."""
        cleared = np.where(flows > NEGLIGIBLE * flows.max(), flows, 0.0)
        yield (weights := in_proportion(self.problem, cleared, self.fill))
        if (cleared != flows).any():
            yield (weights := in_proportion(self.problem, flows, self.fill))
        if (
            self.problem.recurrent
            and (way := EntryProblem.into(self.problem, weights, flows)) is not None
        ):
            with suppress(NoPolicyError):
                outcome = Decomposition(way.problem).maximise(self.goal)
                if rule := PolicyRecovery(way.problem, self.goal, outcome).rule(outcome.flows):
                    yield way.lift(rule.weights)

    def _simpler(self, rule: StationaryPolicy) -> Iterator[Floats]:
        """Flows that may be as good as the rule's, on fewer of its pairs."""
        used, extra = rule.weights > 0, self._extra(rule)
        ranked = np.flatnonzero(extra & (rule.flows > 0))
        ranked, width = ranked[np.argsort(-rule.flows[ranked])], self._binding(rule)
        width = width if width <= 1 else 4 * width + 4
        while width < len(ranked):  # first try with only the largest flows
            kept = used.copy()
            kept[ranked[width:]] = False
            yield from self._within(self.problem, kept, self.goal, self.tol / 2)
            width = 4 * width + 4
        yield from self._within(self.problem, used, self.goal)
        # What is left are ties. An objective drawn at random has one optimum, at a vertex.
        totals, rng = self.problem.rows @ rule.flows, np.random.default_rng(0)
        held = self.goal.admitting(totals)
        for row in np.flatnonzero(self.outcome.prices).tolist():
            held = held.limiting(row, totals[row], totals[row])
        for goal, sign in product((held, held.limiting(0, totals[0])), (-1.0, 1.0, -1.0)):
            penalty = np.zeros(len(used))
            penalty[ranked] = rng.uniform(0.1, 1, len(ranked)) / (rule.flows[ranked] + NEGLIGIBLE)
            aim = goal.extended().aiming({len(totals): sign})
            yield from self._within(self.problem.with_row(penalty), used, aim)

    def _within(
        self, problem: ConstrainedProblem, kept: Mask, goal: Goal, tol: float = 0.0
    ) -> Iterator[Floats]:
        ends = dyn.terminals(problem.model)
        if problem.circling.any() and (problem.graph.distances(ends, kept) < 0).any():
            return
        with suppress(NoPolicyError, UnboundedError):
            flows = np.zeros(len(kept))
            flows[kept] = Decomposition(problem.only(kept), exact=True).maximise(goal, tol).flows
            yield flows

    def _candidates(self) -> Iterator[Outcome]:
        """The outcome, and then equally good ones that use more and more of the other pairs."""
        problem, current = self.problem, self.outcome
        yield current
        row, goal = len(current.totals), self.goal.limiting(0, current.totals[0]).extended()
        for _ in range(SEARCHES if problem.recurrent or problem.circling.any() else 0):
            seeds = [column for _, column in current.parts]
            search = Decomposition(problem.with_row(1.0 * (current.flows == 0)), seeds)
            try:
                found = search.maximise(goal.aiming({row: 1.0}).limiting(row, upper=1.0), 1e-9)
            except NoPolicyError:
                return
            if found.totals[row] < 1e-6:
                return
            parts = [(chance, column) for chance, column in found.parts if chance > 1e-9]
            yield current.mixed(problem, parts)
            halves = [(chance / 2, column) for chance, column in (*current.parts, *parts)]
            yield (current := current.mixed(problem, halves))
