"""The best deterministic policy under limits: an integer program, solved on HiGHS in two stages.

First it branches on the flows: where the linear program uses two actions in one state, each branch
bans one of them. With few limits that soon ends, since so few states randomise at a time.

If it does not, HiGHS's own MILP solver takes over. A binary variable chooses each state's action,
and flow may pass only through chosen pairs. That needs a cap on the flow, and where none can be
proved the link is left out. Both stages are thus relaxations: each policy that they propose is
evaluated, and cut off if it is not as promised.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import highspy
import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.budget import Budget, Stop, TimeLimitError
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import reachable
from dpopt.algorithms.kernels.base import Floats, Ints, Mask
from dpopt.solvers.constrained.goals import Goal, Outcome
from dpopt.solvers.constrained.problem import Column
from dpopt.solvers.constrained.recovery import CLOSE
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.whole import WholeProgram
from dpopt.solvers.lp import highs
from dpopt.solvers.lp.highs import Status
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy

MAX_BRANCHES, MAX_CUTS = 3_000, 500
RANGED_STATES = 1_000  # up to here each state's flow is bounded by two linear programs of its own
MARGIN = 1e-6  # added to those caps
GAP = 1e-8  # of the objective's gross amount


class SearchResult(NamedTuple):
    best: Evaluation | None
    ceiling: float  # no deterministic policy that meets the limits earns more
    nodes: int
    method: str = "milp"
    failure: Stop | None = None


class BranchAndBound:
    """`relaxed` is the optimum over all policies, priced."""

    def __init__(
        self, reduction: ConstrainedReduction, relaxed: Outcome, tol: float | None, budget: Budget
    ) -> None:
        assert relaxed.priced is not None
        self.reduction = reduction
        self.problem = reduction.problem
        self.relaxed = relaxed
        self.budget = budget
        self.fill = relaxed.priced.column.choice
        self.tol = tol or GAP * (relaxed.gross[0] or highs.typical(self.problem.rows[[0]].data))
        goal, room = reduction.goal, 1e-7 * relaxed.gross  # so that no tolerance shuts a policy out
        self.goal = Goal(goal.weights, goal.lower - room, goal.upper + room)
        self.best: Evaluation | None = None
        self.value, self.ceiling, self.nodes = -np.inf, float(relaxed.totals[0]), 0

    def solve(self, known: Iterable[Column]) -> SearchResult:
        """`known` policies may give a floor under the objective, which tightens every cap."""
        try:
            with self.budget.enforced():
                return self._solve(known)
        except TimeLimitError:
            return SearchResult(
                self.best, self.ceiling, self.nodes, failure=self.budget.out_of_time
            )

    def _solve(self, known: Iterable[Column]) -> SearchResult:
        for column in known:
            totals = self.problem.rows @ column.flows(self.problem.model.pairs)
            hopeful = totals[0] > self.value and (self.goal.excess(totals) <= 0).all()
            if hopeful and not column.ray:
                self._try(column.choice)
        if self._branch():
            return SearchResult(self.best, self.value, self.nodes, "branch_and_bound")
        if self.best is None and self.problem.circling.any():  # a guessed cap may find a first one
            least, caps = self._flow_ranges()
            self._search(least, np.minimum(caps, 1e3 * self.relaxed.flows.sum()))
        self.goal = self.goal.limiting(0, self.value - 10 * self.tol)
        return self._search(*self._flow_ranges())

    def _branch(self) -> bool:
        """Best bound first. True if that settles the matter."""
        problem, pairs = self.problem, self.problem.model.pairs
        program, order = WholeProgram(problem, self.budget), count(1)
        program.set_limits(self.goal)
        reward, scale = self.goal.weights @ problem.rows, program.scales[0]
        waiting: list[tuple[float, int, tuple[Ints, ...]]] = [(-self.ceiling, 0, ())]
        while waiting and -waiting[0][0] > self.value + self.tol:
            self.ceiling, (_, _, bans) = min(self.ceiling, -waiting[0][0]), heapq.heappop(waiting)
            if self.nodes >= MAX_BRANCHES or self.budget.left < self.budget.seconds / 2:
                return False
            allowed = np.ones(pairs, bool)
            for banned in bans:
                allowed[banned] = False
            program.allow(allowed)
            status, self.nodes = program.run(reward / scale), self.nodes + 1
            if status not in (Status.kOptimal, Status.kInfeasible):
                return False
            ceiling = scale * program.highs.getObjectiveValue()
            if status == Status.kOptimal and ceiling > self.value + self.tol:
                flows = np.reshape(
                    program.highs.getSolution().col_value[: program.width], (-1, pairs)
                )
                for banned in self._split(flows, allowed):
                    heapq.heappush(waiting, (-ceiling, -next(order), (*bans, banned)))
        return True

    def _split(self, flows: Floats, allowed: Mask) -> list[Ints]:
        """One state's pairs in two parts. `flows` has a row for each block of the program."""
        model, owner = self.problem.model, self.problem.graph.owner
        score = np.where(flows[0] > 0, 1 + flows[0], flows[-1] / (1 + flows[-1]))
        choice = dyn.best_pairs(model, np.where(allowed, score, -np.inf))
        minor = flows[0] * (self.problem.weights(choice) == 0)
        if minor.max() > 1e-9:  # neighbouring actions tend to be alike, so cut between the two
            second = int(minor.argmax())
            own = np.flatnonzero(owner == owner[second])
            first = own <= (second + choice[owner[second]]) // 2
            return [own[first], own[~first]]
        for variant in self._variants(choice, flows[0]):
            self._try(variant)
        open_states = self._visited(choice) & (np.bincount(owner, allowed, model.states) > 1)
        if not open_states.any():
            return []
        doubt = np.bincount(
            owner, flows.sum(axis=0) * (self.problem.weights(choice) == 0), model.states
        )
        state = int(np.where(open_states, doubt, -1.0).argmax())
        own = np.flatnonzero(owner == state)
        return [own[own == choice[state]], own[own != choice[state]]]

    def _visited(self, choice: Ints) -> Mask:
        """The states whose actions decide what a policy comes to."""
        problem, chain = self.problem, dyn.follow(self.problem.model, choice)
        circling = False if problem.group is None else problem.group >= 0
        return reachable(chain, problem.start + circling) & (choice >= 0)

    def _flow_ranges(self) -> tuple[Floats, Floats]:
        """The least flow through each state, and the most through each variable of the program."""
        problem, pairs, owner = self.problem, self.problem.model.pairs, self.problem.graph.owner
        program = WholeProgram(problem, self.budget)
        program.set_limits(self.goal)
        least, caps = np.zeros(problem.model.states), np.full(program.width, np.inf)

        def most(reward: Floats) -> float:
            if program.run(reward) != Status.kOptimal:
                return np.inf
            found = program.highs.getObjectiveValue()
            return found + MARGIN * (abs(found) + 1)

        def cap(counted: Mask) -> None:
            within = np.flatnonzero(counted)
            caps[within] = np.minimum(caps[within], most(1.0 * counted))

        room = most(self.goal.weights @ problem.rows / program.scales[0])
        if (room := room - self.value / program.scales[0]) < np.inf:
            losses = -np.array(program.highs.getSolution().col_dual[: program.width])
            np.divide(room, losses, out=caps, where=losses > MARGIN)
        if program.width > pairs:
            cap(np.append(np.zeros(pairs, bool), ~problem.graph.end_components()[1]))
        cap(~problem.circling)
        if problem.circling.any():
            cap(~problem.graph.end_components(problem.sizes.sum(axis=0) == 0)[1])
        choosing = np.flatnonzero(np.diff(problem.model.offsets) > 1)
        for state in choosing if len(choosing) <= RANGED_STATES else ():
            cap(owner == state)
            least[state] = max(-most(-1.0 * (owner == state)), 0.0)
        return least, caps

    def _program(self, least: Floats, caps: Floats) -> tuple[WholeProgram, int]:
        """With the position of its first binary variable."""
        problem, pairs = self.problem, self.problem.model.pairs
        program = WholeProgram(problem, self.budget)
        program.set_limits(self.goal)
        mip, first = program.highs, program.highs.getNumCol()
        mip.addVars(pairs, np.zeros(pairs), np.ones(pairs))
        binary = np.arange(first, first + pairs, dtype=np.int32)
        mip.changeColsIntegrality(pairs, binary, np.full(pairs, highspy.HighsVarType.kInteger))
        mip.integer = True
        choosing = dyn.selector(problem.graph.owner, problem.model.states).T.tocsr()
        choosing = choosing[~dyn.terminals(problem.model)]
        highs.add_rows(mip, choosing @ dyn.selector(binary, first + pairs), 1.0, 1.0)
        linked = np.flatnonzero(np.isfinite(caps))
        opened = dyn.selector(binary[linked % pairs], first + pairs, caps[linked])
        highs.add_rows(mip, dyn.selector(linked, first + pairs) - opened, -np.inf, 0.0)
        needed = np.flatnonzero(least[problem.graph.owner])
        floors = dyn.selector(binary[needed], first + pairs, least[problem.graph.owner[needed]])
        highs.add_rows(mip, dyn.selector(needed, first + pairs) - floors, 0.0, np.inf)
        mip.setOptionValue("mip_rel_gap", 0.0)
        mip.setOptionValue("mip_abs_gap", self.tol / program.scales[0] / 2)
        mip.setOptionValue("mip_feasibility_tolerance", 1e-8)
        return program, first

    def _search(self, least: Floats, caps: Floats) -> SearchResult:
        problem, (program, first) = self.problem, self._program(least, caps)
        mip, scale, ceiling = program.highs, program.scales[0], self.ceiling
        for _ in range(MAX_CUTS):
            mip.clearSolver()
            status = program.run(self.goal.weights @ problem.rows / scale)
            self.nodes += max(mip.getInfo().mip_node_count, 1)
            if status == Status.kInfeasible:
                return SearchResult(self.best, self.value, self.nodes)
            if status in (Status.kOptimal, Status.kTimeLimit):
                ceiling = min(ceiling, scale * mip.getInfo().mip_dual_bound)
            if (found := mip.getSolution()).value_valid:
                values = np.array(found.col_value)
                choice = dyn.best_pairs(problem.model, values[first:])
                for variant in self._variants(choice, values[: problem.model.pairs]):
                    self._try(variant)
                    if self.value >= ceiling - self.tol:
                        return SearchResult(self.best, ceiling, self.nodes)
            if status != Status.kOptimal:
                why = f"ended as {mip.modelStatusToString(status).lower()!r}"
                return SearchResult(
                    self.best, ceiling, self.nodes, failure=self.budget.ended() or Stop(why)
                )
            self._cut_off(mip, first, choice)
        return SearchResult(
            self.best, ceiling, self.nodes, failure=Stop(f"gave up after {MAX_CUTS} rounds of cuts")
        )

    def _variants(self, choice: Ints, flows: Floats) -> Iterator[Ints]:
        """The program chooses at random where it sends no flow, so first try sensible choices."""
        graph = self.problem.graph
        used = graph.having(flows > 1e-9)
        yield np.where(used, choice, self.fill)
        if self.problem.recurrent:
            towards = graph.approach(used, np.ones(len(flows), bool))
            yield np.where(towards >= 0, towards, choice)
        yield choice

    def _try(self, choice: Ints) -> None:
        reduction = self.reduction
        result = evaluate_policy(reduction.question, reduction.policy(self.problem.weights(choice)))
        value, allowed = reduction.question.mdp.sign * result.objective, CLOSE * self.relaxed.gross
        if value > self.value + self.tol / 100 and reduction.meets(result, reduction.goal, allowed):
            self.best, self.value = result, value

    def _cut_off(self, mip: highs.Highs, first: int, choice: Ints) -> None:
        """Forbid all policies that agree with this one wherever it gets to."""
        chosen = first + choice[self._visited(choice)]
        cut = sp.csr_array((np.ones(len(chosen)), chosen, [0, len(chosen)]), (1, mip.getNumCol()))
        highs.add_rows(mip, cut, -np.inf, len(chosen) - 1)
