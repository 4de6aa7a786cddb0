"""The best deterministic policy under limits, by a mixed-integer program in HiGHS.

A binary variable chooses each state's action, and flow may pass only through chosen pairs. That
needs a cap on the flow, and where none can be proved, the link is left out. The program is thus a
relaxation: each policy that it proposes is evaluated, and cut off if it is not as promised.
"""

from collections.abc import Iterator
from typing import NamedTuple

import highspy
import numpy as np
import scipy.sparse as sp

from dpopt.constrained.arena import reachable
from dpopt.constrained.decomposition import Budget
from dpopt.constrained.goals import Goal, Outcome
from dpopt.constrained.ledger import Ledger
from dpopt.constrained.realise import CLOSE
from dpopt.constrained.whole import WholeProgram
from dpopt.kernels.base import Floats, Ints, Mask
from dpopt.lp import highs
from dpopt.lp.highs import Status
from dpopt.problems import dynamics as dyn
from dpopt.results.evaluation import Evaluation, evaluate_policy

MAX_CUTS = 500
GAP = 1e-8  # of the objective's gross amount


class Search(NamedTuple):
    best: Evaluation | None
    bound: float  # no deterministic policy that meets the limits earns more
    nodes: int
    failure: str | None = None


class BranchAndBound:
    """`relaxed` is the optimum over all policies, priced."""

    def __init__(self, ledger: Ledger, relaxed: Outcome, tol: float | None, budget: Budget) -> None:
        assert relaxed.priced is not None
        self.ledger, self.arena, self.relaxed, self.budget = ledger, ledger.arena, relaxed, budget
        self.fill = relaxed.priced.column.choice
        self.tol = tol or GAP * (relaxed.gross[0] or highs.typical(self.arena.rows[[0]].data))
        goal, room = ledger.goal, 1e-7 * relaxed.gross  # so that no tolerance shuts a policy out
        self.goal = Goal(goal.weights, goal.lower - room, goal.upper + room)
        self.best: Evaluation | None = None
        self.value, self.nodes = -np.inf, 0

    def solve(self) -> Search:
        caps = self._caps()
        if self.arena.circling.any() and np.isinf(caps).any():
            # A first policy, under a guessed cap, puts a floor under the objective, and so a cap
            # on the cycles that cost something.
            self._search(np.minimum(caps, 1e3 * self.relaxed.flows.sum()))
            self.goal = self.goal.bounding(0, self.value - 10 * self.tol)
            caps = self._caps()
        return self._search(caps)

    def _caps(self) -> Floats:
        """For each variable of the linear program, a flow that it cannot exceed."""
        arena, pairs = self.arena, self.arena.model.pairs
        program = WholeProgram(arena, self.budget)
        program.bound(self.goal)
        caps = np.full(program.width, 1 / (arena.model.leak or 1))

        def most(counted: Mask) -> Floats:
            solved = program.run(1.0 * counted) == Status.kOptimal
            cap = 1.001 * program.highs.getObjectiveValue() + 1e-3 if solved else np.inf
            return np.where(counted, cap, np.inf)

        if program.width > pairs:
            caps[pairs:] = most(np.append(np.zeros(pairs, bool), ~arena.graph.end_components()[1]))[
                pairs:
            ]
        elif not arena.recurrent and not arena.model.leak and arena.group is not None:
            free = arena.graph.end_components(arena.sizes.sum(axis=0) == 0)[1]
            caps = np.minimum(most(~free), most(~arena.circling))
        return caps

    def _program(self, caps: Floats) -> tuple[WholeProgram, int]:
        """With the position of its first binary variable."""
        arena, pairs = self.arena, self.arena.model.pairs
        program = WholeProgram(arena, self.budget)
        program.bound(self.goal)
        mip, first = program.highs, program.highs.getNumCol()
        mip.addVars(pairs, np.zeros(pairs), np.ones(pairs))
        binary = np.arange(first, first + pairs, dtype=np.int32)
        mip.changeColsIntegrality(pairs, binary, np.full(pairs, highspy.HighsVarType.kInteger))
        choosing = dyn.selector(arena.graph.owner, arena.model.states).T.tocsr()
        choosing = choosing[~dyn.terminals(arena.model)]
        highs.add_rows(mip, choosing @ dyn.selector(binary, first + pairs), 1.0, 1.0)
        linked = np.flatnonzero(np.isfinite(caps))
        opened = dyn.selector(binary[linked % pairs], first + pairs, caps[linked])
        highs.add_rows(mip, dyn.selector(linked, first + pairs) - opened, -np.inf, 0.0)
        mip.setOptionValue("mip_rel_gap", 0.0)
        mip.setOptionValue("mip_abs_gap", self.tol / program.scales[0] / 2)
        mip.setOptionValue("mip_feasibility_tolerance", 1e-8)
        return program, first

    def _search(self, caps: Floats) -> Search:
        arena, (program, first) = self.arena, self._program(caps)
        mip, scale, bound = program.highs, program.scales[0], float(self.relaxed.totals[0])
        for _ in range(MAX_CUTS):
            status = program.run(self.goal.weights @ arena.rows / scale)
            self.nodes += max(mip.getInfo().mip_node_count, 1)
            if status == Status.kInfeasible:
                return Search(self.best, self.value, self.nodes)
            if status in (Status.kOptimal, Status.kTimeLimit):
                bound = min(bound, scale * mip.getInfo().mip_dual_bound)
            if (found := mip.getSolution()).value_valid:
                values = np.array(found.col_value)
                choice = dyn.best_pairs(arena.model, values[first:])
                for variant in self._variants(choice, values[: arena.model.pairs]):
                    self._try(variant)
                    if self.value >= bound - self.tol:
                        return Search(self.best, bound, self.nodes)
            if status != Status.kOptimal:
                why = f"ended as {mip.modelStatusToString(status).lower()!r}"
                return Search(self.best, bound, self.nodes, self.budget.ended(0) or why)
            self._cut_off(mip, first, choice)
        return Search(self.best, bound, self.nodes, f"gave up after {MAX_CUTS} rounds of cuts")

    def _variants(self, choice: Ints, flows: Floats) -> Iterator[Ints]:
        """The program chooses at random where it sends no flow, so first try sensible choices."""
        graph = self.arena.graph
        used = graph.having(flows > 1e-9)
        yield np.where(used, choice, self.fill)
        if self.arena.recurrent:
            towards = graph.approach(used, np.ones(len(flows), bool))
            yield np.where(towards >= 0, towards, choice)
        yield choice

    def _try(self, choice: Ints) -> None:
        ledger = self.ledger
        result = evaluate_policy(ledger.question, ledger.policy(self.arena.weights(choice)))
        value, allowed = ledger.question.mdp.sign * result.objective, CLOSE * self.relaxed.gross
        if value > self.value + self.tol / 100 and ledger.meets(result, ledger.goal, allowed):
            self.best, self.value = result, value

    def _cut_off(self, mip: highspy.Highs, first: int, choice: Ints) -> None:
        """Forbid all policies that agree with this one wherever it gets to."""
        arena = self.arena
        chain = dyn.follow(arena.model, choice)
        visited = reachable(chain, arena.start)
        if arena.group is not None:  # circling there depends on the rest of the group
            visited = reachable(chain, 1.0 * (visited | (arena.group >= 0)))
        chosen = first + choice[visited & (choice >= 0)]
        cut = sp.csr_array((np.ones(len(chosen)), chosen, [0, len(chosen)]), (1, mip.getNumCol()))
        highs.add_rows(mip, cut, -np.inf, len(chosen) - 1)
