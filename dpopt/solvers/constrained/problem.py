"""A constrained question as bare arrays: one stationary model, and rows of amounts per pair.

Row 0 is the objective and the others are limited. Every row is linear in the flow through the
pairs, so any weighting of the rows is the reward of an ordinary problem, which `best` solves.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.auto import auto
from dpopt.algorithms.backward_induction import backward_induction
from dpopt.algorithms.budget import Budget
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import DIRECT_STATES, LinearSolver, System
from dpopt.algorithms.chains.long_run import LongRun, Valuation
from dpopt.algorithms.chains.structure import Graph, bandwidth, reachable
from dpopt.algorithms.cycles import analyse
from dpopt.algorithms.driver import Settings, drive
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.certificate import never_stopping
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays
from dpopt.algorithms.kernels.smoothing import spread
from dpopt.algorithms.policy_iteration import policy_iteration
from dpopt.algorithms.reductions import Reduction, total_reduction
from dpopt.solvers.lp.highs import typical

LU_STATES, FACTORISATIONS = 200_000, 6
ROUGH_STEPS = 3  # of policy iteration, for a column that need not be the best
TOLL = 1e-12  # of the largest reward on a cycle; so that rounding cannot make a zero gain positive


class Column(NamedTuple):
    """A deterministic policy, or else (a ray) one step of going round a cycle."""

    choice: Ints
    visits: Floats  # by state
    ray: bool = False

    def flows(self, pairs: int) -> Floats:
        flows, acting = np.zeros(pairs), self.choice >= 0
        flows[self.choice[acting]] = self.visits[acting]
        return flows


class Priced(NamedTuple):
    """The solution of one weighting of the rows."""

    column: Column
    answer: Answer | None = None  # None for a ray
    error: Callable[[], float] = lambda: np.inf  # proves a bound on the error of `answer`


class _CachedProblem(TotalRewardProblem):
    """Evaluates policies by the problem's factorisations, which outlast a change of rewards."""

    def __init__(self, model: ModelArrays, system: Callable[[Ints], System]) -> None:
        super().__init__(model)
        self.system = system

    def evaluate(self, policy: Ints, *_: Any, **__: Any) -> Valuation:
        return Valuation(self.system(policy).values(dyn.of_policy(self.model.reward, policy)))


@dataclass(frozen=True, eq=False)
class ConstrainedProblem:
    """Flow is the long-run share of steps if `recurrent`, and else the visits until stopping.

    A policy may stop for free inside a `group` of states, where it in fact circles for ever. If it
    does so in one of them it does in all, by that state's pair in `rest`.
    """

    model: ModelArrays
    start: Floats
    rows: sp.csr_array
    recurrent: bool = False
    group: Ints | None = None  # by state; -1 outside any
    rest: Ints | None = None

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.model)

    @cached_property
    def sizes(self) -> sp.csr_array:
        return abs(self.rows)

    @cached_property
    def typical(self) -> Floats:
        """The size of each row's amounts."""
        return np.array(list(map(typical, np.split(self.rows.data, self.rows.indptr[1:-1]))))

    @cached_property
    def acyclic(self) -> bool:
        if self.recurrent or self.staged:
            return self.staged
        return TotalRewardProblem(self.model).acyclic is not None

    @cached_property
    def staged(self) -> bool:
        """Whether every move is to a later state, as over a finite horizon."""
        nearest = self.model.indices[self.model.indptr[:-1]]
        return not self.recurrent and bool(
            (nearest[self.model.row_of_pair] > self.graph.owner).all()
        )

    @cached_property
    def circling(self) -> Mask:
        """The pairs that a policy, which must stop in the end, may yet repeat at will."""
        if self.recurrent or self.model.one_minus_discount:
            return np.zeros(self.model.pairs, bool)
        return self.graph.self_loops if self.acyclic else self.graph.end_components()[1]

    @cached_property
    def _every_move(self) -> ModelArrays:
        return self.chain(np.ones(self.model.pairs))

    @cached_property
    def how(self) -> LinearSolver:
        """Flows are needed to the last digit, for which an LU is quickest if it stays sparse.

        It does where the states can be ordered in a band no wider than a grid's.
        """
        count = self.model.states
        if self.acyclic or not DIRECT_STATES < count <= LU_STATES:
            return "auto"
        moves = dyn.row_matrix(self._every_move) + sp.eye_array(count, format="csr")
        return "direct" if bandwidth(moves, hubs=True) ** 2 <= 5 * count else "auto"

    @cached_property
    def in_reach(self) -> Mask:
        """The pairs whose state some policy can get to."""
        return reachable(self._every_move, self.start)[self.graph.owner]

    def with_row(self, row: Floats) -> "ConstrainedProblem":
        return replace(self, rows=sp.vstack([self.rows, sp.csr_array(row[None])], format="csr"))

    def only(self, kept: Mask) -> "ConstrainedProblem":
        """With these pairs alone, in their order."""
        rest = self.rest
        if rest is not None:
            rest = np.where((rest >= 0) & kept[rest], np.cumsum(kept)[rest] - 1, -1)
        return replace(self, model=only(self.model, kept), rows=self.rows[:, kept], rest=rest)

    def stopping(self, usable: Mask, group: Ints) -> "tuple[ConstrainedProblem, Ints]":
        """With these pairs, and a free one that stops in each state of a group.

        Also returns each pair's origin, which is -1 for those.
        """
        pairs, resting = np.flatnonzero(usable), np.flatnonzero(group >= 0)
        origin, count = np.concatenate([np.full(len(resting), -1), pairs]), self.model.states
        owner = np.concatenate([resting, self.graph.owner[pairs]])
        model, order = dyn.rearrange(
            self.model, origin, owner, np.zeros(len(origin)), np.arange(count), count + 1
        )
        origin, rest = origin[order], np.full(count + 1, -1)
        rest[resting] = np.flatnonzero(origin < 0)
        rows = sp.hstack([self.rows, sp.csr_array((self.rows.shape[0], 1))], format="csr")
        start, group = np.append(self.start, 0.0), np.append(group, -1)
        return ConstrainedProblem(model, start, rows[:, origin], False, group, rest), origin

    def weights(self, choice: Ints) -> Floats:
        """Each pair's probability under a deterministic policy."""
        return Column(choice, np.ones(len(choice))).flows(self.model.pairs)

    @cached_property
    def _system(self) -> Callable[[bytes], System]:
        model, how = self.model, self.how

        @lru_cache(FACTORISATIONS if how == "direct" else 1)
        def factorise(choice: bytes) -> System:
            return System(dyn.follow(model, np.frombuffer(choice, np.int32).copy()), how)

        return factorise

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_system"}

    def system(self, choice: Ints) -> System:
        """The last few are kept: a policy is evaluated, then for its flows, and then as a start."""
        return self._system(choice.astype(np.int32).tobytes())

    def visits(self, chain: ModelArrays, choice: Ints | None = None) -> Floats:
        """Exactly zero where the chain cannot get."""
        if self.staged and chain.states > DIRECT_STATES:
            visits, pairs = self.start.copy(), chain.pairs
            spread(chain, np.ones(pairs), chain.row_of_pair, visits, np.zeros(pairs))
            return visits
        if self.recurrent:
            visits = LongRun(chain, self.how).limit(self.start)
        else:
            system = System(chain, self.how) if choice is None else self.system(choice)
            visits = system.flows(self.start)
        return visits if self.start.all() else visits * reachable(chain, self.start)

    def chain(self, weights: Floats) -> ModelArrays:
        return dyn.as_chain(dyn.mix(self.model, weights))

    def flows(self, weights: Floats) -> Floats | None:
        """Of a randomised policy; None if it does not stop as it must."""
        chain = self.chain(weights)
        if self.circling.any() and never_stopping(chain, dyn.only_policy(self.model)):
            return None
        return self.visits(chain)[self.graph.owner] * weights

    def column(self, choice: Ints) -> Column:
        if self.group is not None and self.rest is not None:
            resting = self.group[(choice == self.rest) & (self.rest >= 0)]
            choice = np.where(np.isin(self.group, resting) & (self.rest >= 0), self.rest, choice)
        choice = choice.astype(np.int32)
        return Column(choice, self.visits(dyn.follow(self.model, choice), choice))

    def priced(self, weights: Floats) -> ModelArrays:
        return self.model._replace(reward=weights @ self.rows)

    def _equation(self, weights: Floats, gross: Floats | None) -> tuple[Reduction, float] | Column:
        """With the largest toll that it puts on a step; or else a cycle that gains without end."""
        model, toll = self.priced(weights), 0.0
        if not self.circling.any():
            kind = AverageRewardProblem if self.recurrent else TotalRewardProblem
            return Reduction(kind(model)), toll
        reward = model.reward
        reward[self.circling & ~self.in_reach & (reward > 0)] = 0.0
        if (reward[self.circling] > 0).any():
            sizes = (np.abs(weights) if gross is None else gross) @ self.sizes
            charge = TOLL * sizes * self.circling
            reward -= charge
            toll = float(charge.max())
            if (ray := _gaining_cycle(model)) is not None:
                return ray
        return total_reduction(model, must_stop=True), toll

    def nearly_best(self, weights: Floats, tol: float, value: Floats | None) -> Answer | None:
        """The default method's answer, started from this value; None if a cycle gains."""
        if isinstance(posed := self._equation(weights, None), Column):
            return None
        reduction = posed[0]
        return _by_auto(
            reduction, Settings(tol, value=None if value is None else reduction.value(value))
        )

    def best(
        self,
        weights: Floats,
        warm: Ints | None = None,
        tol: float | None = None,
        gross: Floats | None = None,
    ) -> Priced:
        """The best policy for these weights, or a cycle that gains without end.

        With `tol` the fast default method gets within that; without, policy iteration runs to its
        end from the policy `warm`. `gross` is the size of the terms that each weight was made of.
        """
        if isinstance(posed := self._equation(weights, gross), Column):
            return Priced(posed)
        reduction, toll = posed
        if self.how == "direct" and not (self.recurrent or self.circling.any()):
            reduction = Reduction(_CachedProblem(reduction.problem.model, self.system))
        equation = reduction.problem
        settings = Settings(tol, policy=None if warm is None else reduction.policy(warm))
        if self.acyclic and not self.circling.any():
            step = next(backward_induction(equation, settings))
        elif tol and warm is not None and isinstance(equation, _CachedProblem):
            *_, step = islice(policy_iteration(equation, settings), ROUGH_STEPS)
            if not step.final:
                return Priced(self.column(step.policy))
        elif tol is None:
            steps = policy_iteration(equation, replace(settings, evaluation=self.how))
            step = next(step for step in steps if step.final)
        else:
            return Priced(self.column(_by_auto(reduction, settings).policy))
        answer = reduction.lift(Answer(step.value, step.policy, np.inf, step.gain))
        column = self.column(answer.policy)

        def error() -> float:
            if not (proved := step.error_bound) < np.inf:
                proved = equation.certify(step).error_bound
            return proved + equation.rounding(step.backup.largest) + toll * column.visits.sum()

        return Priced(column, answer, error)


def _by_auto(reduction: Reduction, settings: Settings) -> Answer:
    (report,) = deque(drive(reduction.problem, auto, replace(settings, budget=Budget())), maxlen=1)
    assert report.answer is not None
    return reduction.lift(report.answer)


def only(model: ModelArrays, kept: Mask) -> ModelArrays:
    used, row_of_pair = np.unique(model.row_of_pair[kept], return_inverse=True)
    offsets = dyn.offsets_of(dyn.owners(model)[kept], model.states)
    part = dyn.from_matrix(offsets, dyn.row_matrix(model)[used], model.reward[kept], row_of_pair)
    return dyn.discounted_like(part, model)


def _gaining_cycle(model: ModelArrays) -> Column | None:
    cycles = analyse(Graph(model), must_stop=True)
    if not (cycles.infinite > 0).any():
        return None
    choice = np.where(cycles.infinite > 0, cycles.policy, -1).astype(np.int32)
    run = LongRun(dyn.follow(model, choice))
    gains = np.bincount(
        run.label[run.recurrent], (run.stationary * run.chain.reward)[run.recurrent]
    )
    return Column(choice, run.stationary * (run.label == gains.argmax()), ray=True)
