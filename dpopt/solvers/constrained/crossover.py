"""From prices that are nearly right to an optimal vertex of the linear program.

Near the best prices only a few pairs are in doubt. Each round solves the `RestrictedProgram` on
those, and then the whole problem at its prices. The Lagrangian bound either proves the small
program's solution optimal, or the best policy shows which further pairs are in doubt. If the bound
has fallen, the next program is centred on these prices and this policy.

Stopping rule. The decomposition's: the limits are met, and the bound is within `tol` or rounding of
the objective.
"""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.solvers.constrained.advantages import Basis, StalledError
from dpopt.solvers.constrained.goals import ROUNDING, Goal, Outcome
from dpopt.solvers.constrained.problem import Column, ConstrainedProblem, Priced
from dpopt.solvers.constrained.recovery import in_proportion
from dpopt.solvers.constrained.restricted import RestrictedProgram, Vertex

MAX_ROUNDS, LOWERING_ROUNDS = 60, 10
PAIRS, PAIRS_PER_LIMIT = 24, 3  # in a batch, which is how many come into doubt in one round
FIRST_BATCHES, KEPT_BATCHES = 4, 6
MET = 16 * ROUNDING  # of a row's gross amount: the most by which rounding may miss its limit
WARMING = 1e-9  # of the Lagrangian's size: how near the default method takes policy iteration


class Guess(NamedTuple):
    """Where the crossover starts."""

    prices: Floats
    box: Floats  # how far off each may be
    choice: Ints  # a policy that nearly meets the limits, and is nearly the best at these prices
    doubt: Floats  # by pair, at most about its state's flow; the highest are left open first


class _Trial(NamedTuple):
    """The best policy at some prices."""

    prices: Floats
    priced: Priced
    bound: float
    loss: Floats  # by pair: its reduced cost, or 0 if that may be rounding

    def corrected(self, choice: Ints) -> Ints:
        """This policy, with the best one's action wherever its own loses."""
        return np.where(dyn.of_policy(self.loss, choice) > 0, self.priced.column.choice, choice)


def batch(goal: Goal) -> int:
    return PAIRS + PAIRS_PER_LIMIT * int(goal.limited.sum())


def _largest(score: Floats, count: int) -> Ints:
    """The positions of at most `count` of the highest scores above zero."""
    among = np.flatnonzero(score > 0)
    return among if len(among) <= count else among[np.argpartition(-score[among], count)[:count]]


def is_concentrated(score: Floats, count: int) -> bool:
    """Whether this many of the scores make up nearly all of their sum."""
    return bool(score[_largest(score, count)].sum() >= 0.99 * score.sum())


def share_of_box(step: Floats, box: Floats) -> float:
    """How far a step in the prices goes towards the nearest side; never quite nothing."""
    return float((np.abs(step[box > 0]) / box[box > 0]).max(initial=1e-3))


def _trial(basis: Basis, goal: Goal, prices: Floats) -> _Trial:
    problem, warm = basis.problem, basis.choice
    weights, gross = goal.weights - prices, np.abs(goal.weights) + np.abs(prices)
    model, size = problem.priced(weights), float(gross @ basis.gross)
    if size and not problem.staged:  # one of policy iteration's steps would cost more than this
        value = basis.system.solve(dyn.of_policy(model.reward, basis.choice), reduction=1e-6)
        if near := problem.nearly_best(weights, WARMING * size, value):
            warm = near.policy
    priced = problem.best(weights, warm, gross=gross)
    if priced.answer is None:
        raise StalledError
    gap, noise = dyn.advantages(model, priced.answer.value)
    loss = gap[priced.column.choice[problem.graph.owner]] - gap
    noise += ROUNDING * (gross @ problem.sizes)
    bound = weights @ (problem.rows @ priced.column.flows(model.pairs)) + goal.charge(prices)
    return _Trial(prices, priced, float(bound), loss * (loss > noise))


def _without_banned(
    problem: ConstrainedProblem, goal: Goal, weights: Floats, loss: Floats
) -> Floats:
    """The policy with no risk at all of what a limit of zero rules out, wherever it can have none.

    HiGHS's tolerance lets a trace through, in states that are hardly ever reached.
    """
    least, most = (end(axis=1).toarray() for end in (problem.rows.min, problem.rows.max))
    bans = 1.0 * ((goal.lower == 0) & (most <= 0)) - ((goal.upper == 0) & (least >= 0))
    if problem.recurrent or not bans.any() or (answer := problem.best(bans).answer) is None:
        return weights
    model, owner = problem.priced(bans), problem.graph.owner
    safe = (model.reward == 0) & (dyn.expected_by_row(model, answer.value) == 0)[model.row_of_pair]
    safest = dyn.best_pairs(model, np.where(safe, -loss, -np.inf))
    return in_proportion(problem, weights * (safe | (safest < 0)[owner]), safest)


def _attained(
    problem: ConstrainedProblem, goal: Goal, weights: Floats, trial: _Trial
) -> Outcome | None:
    """What the policy really comes to; None if that misses a limit."""
    if (flows := problem.flows(_without_banned(problem, goal, weights, trial.loss))) is None:
        return None
    outcome = replace(Outcome.of(problem, flows, trial.prices), priced=trial.priced)
    return outcome if (goal.excess(outcome.totals) <= MET * outcome.gross).all() else None


class _Rounds:
    """What the next round starts from."""

    def __init__(self, problem: ConstrainedProblem, goal: Goal, guess: Guess) -> None:
        self.problem, self.goal, self.batch = problem, goal, batch(goal)
        self.prices, self.box, self.choice, doubt = guess
        self.pairs = _largest(doubt, FIRST_BATCHES * self.batch)
        self.traffic = np.bincount(problem.graph.owner, doubt, problem.model.states)
        self.centre: _Trial | None = None  # the solution at `prices`, once it is needed

    def program(self) -> RestrictedProgram:
        basis, pairs = Basis(self.problem, self.choice), np.setdiff1d(self.pairs, self.choice)
        return RestrictedProgram(basis, self.goal, pairs, self.traffic, self.prices, self.box)

    def learn(self, basis: Basis, vertex: Vertex, trial: _Trial, noise: float) -> None:
        owner, (best, visits, _) = self.problem.graph.owner, trial.priced.column
        pairs = np.union1d(self.pairs, self.choice[owner[self.pairs]])
        torn = pairs[(vertex.weights[pairs] > 0) & (vertex.weights[pairs] < 1)]
        self.choice = choice = dyn.best_pairs(self.problem.model, vertex.weights)
        self.traffic = np.max([self.traffic / 2, visits, basis.visits], axis=0)
        regret = self.traffic * dyn.of_policy(trial.loss, choice)
        changed = _largest(regret, self.batch)
        crowded = regret[changed].sum() < 0.9 * regret.sum()  # more are in doubt than can be added
        if self.centre is None and crowded:
            self.centre = _trial(basis, self.goal, self.prices)
        if self.centre is None or trial.bound <= self.centre.bound + noise:
            self.centre, self.prices, self.choice = trial, trial.prices, trial.corrected(choice)
            self.choice[owner[torn]] = best[owner[torn]]  # so that its factorisation serves again
            pairs = pairs[np.argsort(trial.loss[pairs], kind="stable")[: KEPT_BATCHES * self.batch]]
            self.box = self.box * np.where(vertex.fined, 4 if crowded else 16, 1)
        else:
            if not vertex.fined.any():
                self.choice = self.centre.corrected(choice)
            if crowded:
                self.box = self.box * share_of_box(trial.prices - self.prices, self.box) / 4
        self.pairs = np.concatenate([pairs, torn, best[changed], choice[changed]])


def crossover(
    problem: ConstrainedProblem, goal: Goal, guess: Guess, tol: float, columns: list[Column]
) -> Generator[float, None, Outcome]:
    """Yields each round's gap, and returns the optimum. Raises StalledError.

    It keeps its last policies in `columns`. Where any price above some level would do, as for a
    budget of zero, a few more rounds look for that level.
    """
    rounds, optimum, left = _Rounds(problem, goal, guess), None, MAX_ROUNDS
    with suppress(StalledError):
        while (left := left - 1) >= 0:
            basis = (program := rounds.program()).basis
            vertex = program.solve(nudged=optimum is not None)
            trial = _trial(basis, goal, vertex.prices)
            columns[:] = *columns[-PAIRS:], Column(basis.choice, basis.visits), trial.priced.column
            noise = 4 * ROUNDING * (np.abs(goal.weights) + np.abs(trial.prices)) @ basis.gross
            gap = trial.bound - goal.weights @ vertex.totals
            if not vertex.fined.any() and gap <= max(tol, noise):
                found = _attained(problem, goal, vertex.weights, trial)
                if found and trial.bound - goal.weights @ found.totals <= max(tol, noise):
                    optimum, left, first = found, min(left, LOWERING_ROUNDS), optimum is None
                    if not (first and program.is_overpriced(vertex)):
                        break
            if optimum is None:  # or else the caller might give up with one in hand
                yield gap
            rounds.learn(basis, vertex, trial, noise)
    if optimum is None:
        raise StalledError
    return optimum
