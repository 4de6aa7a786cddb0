"""An optimal policy, and how it was found."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from dpopt.algorithms.budget import Budget
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.problem import RELATIVE, Answer
from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.core.constraints import Limit
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.errors import ConvergenceError
from dpopt.solvers.constrained.optimum import Optimum, Solver
from dpopt.solvers.constrained.prices import RANGE_COLUMNS, limits_table, price_range
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import Edge, History, NotDefinedError
from dpopt.solvers.results.summary import SHOWN_STATES, Summary, number

RANGED = 200_000  # pairs x limits; up to this size the table of constraints includes the ranges
PROVED = 1e-4  # of the objective: with a larger error bound, a policy is not called optimal


@dataclass
class Run:
    """How a solution came about."""

    method: str
    tol: float | None = None
    iterations: int = 0
    seconds: float = 0.0
    polishing: int = 0
    converged: bool = True
    history: History = field(default_factory=History)
    engine: str = "dpopt"  # what did the work, for the cross-check's table


@dataclass
class UnderLimits:
    """What constraints add to a solution."""

    limits: Sequence[Limit]
    table: pd.DataFrame  # `Solution.constraints`, with the ranges once they are known
    slack: Floats | None = None  # by pair, at the prices; None if there are none
    gap: float | None = None  # to the Lagrangian bound
    relaxed: "Solution | None" = None  # that may randomise, if this one may not
    own_objective: float | None = None  # of the user's own cvxpy program
    optimum: Optimum | None = None  # the solver as it ended, from which to go on; never saved


class Solution(Evaluation):
    """What `solve` returns, and `load` gives back.

    Without limits the policy is optimal from every state. Under limits it is optimal from its
    start, and `value` is the policy's own.

    Attributes:
        error_bound: no state's value (or gain) is further than this from the optimum; under limits,
            `objective` is not.
        method: the method that answered.
        iterations: how many it took.
        seconds: how long it took.
        polishing: the steps of another method that finished its work.
        history: the iterates, if `history=True` was given.
    """

    def __init__(self, question: Question, answer: Answer, run: Run) -> None:
        super().__init__(question, answer)
        self.run, self.method, self.iterations = run, run.method, run.iterations
        self.seconds, self.polishing, self.history = run.seconds, run.polishing, run.history
        self.limited: UnderLimits | None = None

    @staticmethod
    def under_limits(
        result: Evaluation, run: Run, error_bound: float, limited: UnderLimits
    ) -> "Solution":
        """Of a policy that was evaluated again from the start, and meets the limits there."""
        solution = Solution(result.question, result.answer, run)
        solution.policy, solution.parts, solution.flows = result.policy, result.parts, result.flows
        solution.error_bound, solution.limited = error_bound, limited
        return solution

    def within(self, edge: Edge, policy: Policy | None = None) -> Self:
        shown = super().within(edge, policy)
        shown.history = History(step.within(edge) for step in self.history)
        return shown

    @property
    def converged(self) -> bool:
        """False only for the solution that a `ConvergenceError` carries."""
        return self.run.converged

    @property
    def constrained(self) -> bool:
        """Whether there were limits, or a program of your own."""
        return self.limited is not None

    @property
    def own_program(self) -> bool:
        """Whether this solves your own cvxpy program, whose objective `objective` then is."""
        return self.limited is not None and self.limited.own_objective is not None

    @property
    def objective(self) -> float:
        """The value weighted by the start distribution."""
        own = self.limited.own_objective if self.limited else None
        return super().objective if own is None else own

    @property
    def constraints(self) -> pd.DataFrame:
        """A row for each limit, in the order given, in the user's sign and units.

        `shadow_price` is the derivative of the objective with respect to the limit. It is
        `price_below` from `valid_from` up to the limit, and `price_above` from there to `valid_to`;
        the two differ only at a breakpoint. For a large model see `price_ranges`.
        """
        if self.limited is None:
            return limits_table([])
        if (optimum := self.limited.optimum) and self.converged:
            count = len(self.limited.limits)
            per_pair = count if optimum.engine.by_whole else count**3
            if optimum.engine.problem.model.pairs * per_pair <= RANGED:
                with suppress(ConvergenceError):  # the solution stands without its ranges
                    return self.price_ranges()
        return self.limited.table.copy()

    @property
    def shadow_prices(self) -> Floats:
        """For each limit, the derivative of the objective with respect to it."""
        return np.array(self.limited.table["shadow_price"] if self.limited else [], float)

    @property
    def _lacks_ranges(self) -> bool:
        limited = self.limited
        return bool(
            limited and limited.slack is not None and limited.table["valid_to"].isna().all()
        )

    def price_ranges(self) -> pd.DataFrame:
        """Find the ranges of the prices, even for a model so large that they take a while.

        Returns:
            `constraints`, which from now on has them too.
        """
        if (limited := self.limited) is None:
            return limits_table([])
        if self._lacks_ranges:
            if (optimum := limited.optimum) is None:
                reduction = ConstrainedReduction(self.question, limited.limits)
                optimum = Solver(reduction).optimum(reduction.goal, self.run.tol, Budget())
            rows = range(1, 1 + len(limited.limits))
            limited.table[RANGE_COLUMNS] = [price_range(optimum, row) for row in rows]
        return limited.table.copy()

    @property
    def relaxed(self) -> "Solution":
        """After `deterministic=True`: the solution that may randomise."""
        if self.limited is None or self.limited.relaxed is None:
            raise NotDefinedError("Only a solve with limits and deterministic=True has this.")
        return self.limited.relaxed

    @property
    def cost_of_determinism(self) -> float:
        """After `deterministic=True`: how much worse the objective is than that of `relaxed`."""
        return max(self.mdp.sign * (self.relaxed.objective - self.objective), 0.0)

    @cached_property
    def _slack(self) -> Floats:
        """Each pair's v - Q as a reward, which rounding may make slightly negative."""
        if self.limited is None:
            value = np.concatenate([stage.value[stage.mdp.owner] for stage in self.stages])
            return np.subtract(value, self._q, out=np.zeros_like(value), where=value != self._q)
        if self.limited.slack is None:
            raise NotDefinedError("This solution has no prices, and so no reduced costs.")
        return self.limited.slack

    @cached_property
    def _ties(self) -> Floats:
        """For each pair, the slack that the error bound cannot tell from none."""
        if self.limited:
            return np.zeros(len(self._slack))
        limits = []
        for mdp, _, ahead in self.stages:
            model = mdp.dynamics
            size = dyn.expected_by_row(model, np.nan_to_num(np.abs(ahead), posinf=0.0))
            size = size[model.row_of_pair] + np.abs(model.reward)
            limit = np.full(model.pairs, 2 * self.error_bound)
            if self.answer.gain is not None:
                limit = limit * self.criterion.clock(mdp).time + RELATIVE * np.abs(model.reward)
            elif self.run.tol is None and self.converged:
                limit = np.minimum(limit, 20 * RELATIVE * size)
            limits.append(limit + 64 * EPSILON * size)
        return np.concatenate(limits)

    @property
    def reduced_costs(self) -> pd.Series:
        """What taking an action once loses against the optimum; 0 for every optimal action.

        In a model given by rates it is per unit of time, as that model's amounts are.
        """
        losses = np.where(self._slack > self._ties, self._slack, 0.0)
        if self.mdp.continuous:
            losses /= self.criterion.clock(self.mdp).time
        return self._by_pair(losses, "reduced_cost")

    @cached_property
    def optimal_actions(self) -> pd.Series:
        """For each state, the list of all actions that tie for best within the error bound."""
        sizes = np.cumsum([stage.mdp.dynamics.pairs for stage in self.stages])[:-1]
        by_stage, at_edge = {}, np.split(self._at_edge, sizes)
        for period, tied in enumerate(np.split(self._slack <= self._ties, sizes)):
            mdp = self.stages[period].mdp
            actions: list[list[Any]] = [[] for _ in range(len(mdp.states))]
            names = mdp.action_labels[mdp.action_codes[tied]]
            for state, action in zip(mdp.owner[tied].tolist(), names, strict=True):
                actions[state].append(action)
            by_stage[period] = pd.Series(actions, mdp.states, name="optimal_actions")
            by_stage[period].iloc[mdp.owner[tied & at_edge[period]]] = np.nan
        return pd.concat(by_stage, names=["period"]) if self.answer.value.ndim == 2 else by_stage[0]

    def _title(self) -> str:
        limited, size = self.limited, abs(self.objective) or 1.0
        if self.own_program and self.error_bound <= PROVED * size:
            return "Optimal policy for your program"
        if self.own_program:
            return "Policy for your program, optimal on the solver's word alone"
        policy = "deterministic policy" if limited and limited.relaxed else "policy"
        title = f"Optimal {policy}" if self.converged else f"Best {policy} so far (NOT converged)"
        return title + " under limits" * self.constrained

    def _facts(self) -> dict[str, str]:
        effort = f"{self.iterations:,} iteration{'s' * (self.iterations != 1)}"
        steps = self.polishing
        if self.constrained:
            effort += f", then finished by {steps} of decomposition" * bool(steps)
        elif steps or self.method.endswith("_lp"):
            effort += (
                f", then polished by policy iteration ({steps} improvement{'s' * (steps != 1)})"
            )
        facts = super()._facts() | {"method": f"{self.method}, {effort}, {self.seconds:.3f} s"}
        if self.own_program:
            facts[self.mdp.amount_name] = number(super().objective)
        elif self.limited and self.limited.relaxed:
            cost, other = _short(self.cost_of_determinism), number(self.relaxed.objective)
            facts["determinism costs"] = f"{cost} (randomising gives {other})"
        return facts

    def summary(self, states: int | None = SHOWN_STATES) -> Summary:
        """The main facts and the limits, with at most this many states; None shows them all."""
        summary = super().summary(states)
        if self.limited is None or not len(table := self.constraints.set_index("constraint")):
            return summary
        shown = table[["usage", "slack"]].map(_short)
        if table["shadow_price"].notna().any():
            shown["shadow price"] = [_price(row) for row in table.itertuples()]
        if table["valid_from"].notna().any():
            ends = table[["valid_from", "valid_to"]].map(_short)
            shown["for limits"] = ends["valid_from"] + " to " + ends["valid_to"]
        elif self._lacks_ranges:
            summary.notes.append("For the ranges of these prices, call price_ranges() (--ranges).")
        summary.tables.insert(0, shown)
        return summary


def _short(value: float) -> str:
    return number(value, abs(value))


def _price(row: Any) -> str:
    if row.price_below == row.price_above or np.isnan(row.price_below):
        return _short(row.shadow_price)
    sides = ((row.price_below, "below"), (row.price_above, "above"))
    return ", ".join(f"{_short(p) if np.isfinite(p) else 'infeasible'} {side}" for p, side in sides)
