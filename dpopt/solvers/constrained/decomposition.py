"""Dantzig-Wolfe decomposition: price the limits, and generate policies as columns.

The flows that a model allows are the mixtures of its deterministic policies' flows (plus, without
discounting, turns round its cycles). The master problem mixes the policies found so far, and prices
each limit. The best policy at those prices either improves the mixture or proves it optimal, since

    optimum <= max over policies of (reward - prices · usage) + prices · limits.

While no mixture meets the limits the same loop minimises their violation, and the same inequality
is the only ground for calling them infeasible.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dpopt.algorithms.budget import GRACE, Budget, Stop
from dpopt.algorithms.kernels.base import Floats
from dpopt.errors import ConvergenceError
from dpopt.solvers.constrained.goals import ROUNDING, Goal, NoPolicyError, Outcome
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem, Priced
from dpopt.solvers.constrained.simplex import Simplex

MAX_SUBPROBLEMS = 20_000  # unless told otherwise
EXACT_STATES = 2_000  # up to here every subproblem goes straight to policy iteration
NEAR = 1e-4  # and so it does once the relative gap is this small
MISSED = 1e-8  # of a row's size: the most by which rounding may excuse missing its limit
FINISHING = 10  # subproblems take about as long as it does to evaluate and bound a mixture
KEPT = 200  # columns, from one goal to the next


class StoppedError(ConvergenceError):
    """A budget ran out. `outcome` meets the limits, if any mixture so far did."""

    def __init__(self, why: Stop, outcome: Outcome | None) -> None:
        super().__init__(f"The decomposition {why}.")
        self.why, self.outcome = why, outcome


class _Master:
    """The master problem: the best mixture of the policies found so far.

    Each column's usage is reduced by `credit`, its rounding error, so that rounding cannot make the
    master infeasible.
    """

    def __init__(self, pool: "Decomposition", goal: Goal, credit: float = ROUNDING) -> None:
        self.pool, self.goal, self.credit = pool, goal, credit
        above, below = np.flatnonzero(goal.upper < np.inf), np.flatnonzero(goal.lower > -np.inf)
        self.row = np.concatenate([above, below])
        self.side = np.repeat([1.0, -1.0], [len(above), len(below)])
        bounds = np.concatenate([goal.upper[above], -goal.lower[below]])
        typical = np.max(pool.gross, axis=0)[self.row]
        self.scales = np.where(bounds != 0, np.abs(bounds), np.where(typical > 0, typical, 1.0))
        self.simplex, self.added = Simplex(bounds, self.scales, *self._entry(0)), 1

    def _entry(self, k: int) -> tuple[float, Floats]:
        totals, gross = self.pool.totals[k], self.pool.gross[k]
        if self.pool.columns[k].ray:  # any credit on a cycle could be collected without end
            toll = ROUNDING * np.abs(self.goal.weights) @ gross
            return float(self.goal.weights @ totals - toll), self.side * totals[self.row]
        usage = self.side * totals[self.row] - self.credit * gross[self.row]
        return float(self.goal.weights @ totals), usage

    def optimise(self) -> int:
        for k in range(self.added, len(self.pool.columns)):
            self.simplex.add(*self._entry(k), point=not self.pool.columns[k].ray)
        self.added = len(self.pool.columns)
        return self.simplex.optimise()

    def outcome(self) -> Outcome:
        """Without its flows, which only the last one needs."""
        pool, weights = self.pool, self.simplex.weights
        prices = np.bincount(self.row, self.side * self.simplex.prices, len(self.goal.weights))
        parts = [(weights[k], pool.columns[k]) for k in np.argsort(-weights) if weights[k] > 0]
        totals, gross = weights @ pool.totals[: self.added], weights @ pool.gross[: self.added]
        return Outcome(np.zeros(0), totals, gross, prices.astype(float), parts)


class Decomposition:
    """Keeps its columns, so that each further goal starts from all that the last ones found.

    `tol` is the gap at which to stop, if not as soon as rounding hides any gain.
    """

    accuracy = 16 * ROUNDING

    def __init__(
        self,
        problem: ConstrainedProblem,
        seeds: Iterable[Column] = (),
        *,
        exact: bool | None = None,
    ) -> None:
        self.problem, self.iterations = problem, 0
        self.exact = exact or problem.model.states <= EXACT_STATES or problem.acyclic
        self.columns: list[Column] = []
        self.totals: list[Floats] = []
        self.gross: list[Floats] = []
        self.seed(seeds)

    def seed(self, columns: Iterable[Column]) -> None:
        for column in sorted(columns, key=lambda column: column.ray):
            self._add(column)

    def _add(self, column: Column) -> None:
        flows = column.flows(self.problem.model.pairs)
        self.columns.append(column)
        self.totals.append(self.problem.rows @ flows)
        self.gross.append(self.problem.sizes @ flows)

    def _generate(self, aims: Floats, prices: Floats, gap: float | None) -> Priced:
        """Warm-started from the pool's best policy. A gap allows an answer that is only close."""
        weights, gross = aims - prices, np.abs(aims) + np.abs(prices)
        known = zip(self.columns, self.totals, strict=True)
        worth = [-np.inf if column.ray else float(weights @ totals) for column, totals in known]
        warm = self.columns[int(np.argmax(worth))].choice if worth else None
        priced = self.problem.best(
            weights, warm, None if self.exact or not gap else gap / 100, gross
        )
        self.iterations += 1
        if priced.column.ray and not self.columns:
            self._add(self.problem.best(0 * weights).column)
        self._add(priced.column)
        return priced

    def _thin(self) -> None:
        """Forget repeats and all but the newest columns; the first stays, as it is no ray."""
        newest = {totals.tobytes(): k for k, totals in enumerate(self.totals)}
        kept = sorted({0, *sorted(newest.values())[-KEPT:]})
        self.columns = [self.columns[k] for k in kept]
        self.totals, self.gross = [self.totals[k] for k in kept], [self.gross[k] for k in kept]

    def maximise(self, goal: Goal, tol: float = 0.0, budget: Budget | None = None) -> Outcome:
        budget, first = budget or Budget(None, MAX_SUBPROBLEMS), self.iterations
        if not self.columns:
            size = float(np.abs(goal.weights @ self.problem.rows).mean())
            self._generate(goal.weights, 0 * goal.weights, size)
        self._thin()
        master, gap = _Master(self, goal), np.inf
        master.optimise()
        while True:
            outcome, feasible = master.outcome(), master.simplex.feasible
            aim = goal._replace(weights=goal.weights * feasible)
            weights, size = aim.weights - outcome.prices, outcome.size(aim)
            done = self.iterations - first + 1
            reserve = feasible * FINISHING * budget.spent / done
            ended = budget.ended(done, min(reserve, budget.spent))
            if ended and budget.left + GRACE < reserve:  # time for a policy, but not for its bound
                outcome = replace(outcome, priced=Priced(outcome.parts[0][1]))
                raise StoppedError(ended, outcome.mixed(self.problem, outcome.parts))
            rough = gap > max(NEAR * size, 2 * tol * feasible) and not ended
            priced = self._generate(aim.weights, outcome.prices, min(gap, size) if rough else None)
            outcome, noise = replace(outcome, priced=priced), 4 * ROUNDING * size
            gap = np.inf if priced.column.ray else weights @ (self.totals[-1] - outcome.totals)
            if priced.answer is not None:
                if feasible and gap <= max(noise, tol):
                    return self._finish(goal, outcome)
                short = master.simplex.violation - gap - noise
                if not feasible and short > max(gap, 0.0) and short > priced.error():
                    raise NoPolicyError(outcome.prices)
            budget.show(self.iterations - first, "gap", gap)
            if ended:
                found = outcome.mixed(self.problem, outcome.parts) if feasible else None
                raise StoppedError(ended, found)
            if master.optimise() and gap > noise:
                gap = gap if feasible == master.simplex.feasible else np.inf
                continue
            if priced.column.ray:
                raise ConvergenceError("Rounding hides whether a cycle gains or loses.")
            if priced.answer is None:
                gap = 0.0
            elif feasible:
                return self._finish(goal, outcome)
            elif not master.simplex.feasible:
                master = self._past_rounding(master)
                goal = master.goal

    def _past_rounding(self, stuck: _Master) -> _Master:
        """For when there is neither a better column nor a proof that the limits are infeasible."""
        goal, outcome = stuck.goal, stuck.outcome()
        sizes = outcome.gross + self.problem.typical
        if (goal.excess(outcome.totals) <= MISSED * sizes).all():
            if (goal.excess(outcome.totals) <= 0).all():  # a cycle gets no credit for its rounding
                spare = ROUNDING * outcome.gross
                goal = goal.admitting(outcome.totals - spare).admitting(outcome.totals + spare)
            master = _Master(self, goal.admitting(outcome.totals))
            master.optimise()
            return master
        # At these prices recurrent classes tie, so policy iteration may stop early: perturb them.
        for row in np.flatnonzero(outcome.prices):
            nudged = outcome.prices * (1 + MISSED * (np.arange(len(sizes)) == row))
            self._generate(0 * nudged, nudged, None)
        if not stuck.optimise():
            raise ConvergenceError("Rounding hides whether the limits can be met.")
        return stuck

    def _finish(self, goal: Goal, outcome: Outcome) -> Outcome:
        """Prefer a mixture that meets the limits with no allowance for rounding, if as good."""
        chosen = Decomposition(self.problem, [column for _, column in outcome.parts])
        strict = _Master(chosen, goal, credit=0.0)
        strict.optimise()
        other = strict.outcome()
        loss = goal.weights @ (outcome.totals - other.totals)
        good = strict.simplex.feasible and loss <= 4 * ROUNDING * outcome.size(goal)
        return outcome.mixed(self.problem, (other if good else outcome).parts)
