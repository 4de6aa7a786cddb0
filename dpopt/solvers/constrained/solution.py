"""The best policy under limits, with their prices."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.average_reward import gain_drift
from dpopt.algorithms.equations.problem import RELATIVE
from dpopt.algorithms.kernels.base import Floats
from dpopt.core.constraints import Limit
from dpopt.errors import ConvergenceError
from dpopt.solvers.constrained.goals import ROUNDING
from dpopt.solvers.constrained.optimum import Optimum
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.sensitivity import piece
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.results.solution import LIMIT_COLUMNS, Run, Solution
from dpopt.solvers.results.summary import SHOWN_STATES, Summary, number

RANGED = 200_000  # pairs x limits; up to this size the table of constraints includes the ranges
RANGE_COLUMNS = LIMIT_COLUMNS[-4:]


class Limited(Solution):
    """A policy that was evaluated again from the start, and meets some limits there.

    `value` is this policy's own. The limits hold from the start distribution, not from each
    state, and `error_bound` is the most by which `objective` can differ from the optimum.
    """

    constrained = True

    def __init__(self, result: Evaluation, limits: Sequence[Limit], run: Run, bound: float) -> None:
        super().__init__(result.question, result.answer, run)
        self.policy, self.parts, self.flows = result.policy, result.parts, result.flows
        self.limits, self.error_bound = limits, bound

    @cached_property
    def _usage(self) -> pd.DataFrame:
        rows = []
        for limit in self.limits:
            usage = self.measure(limit.quantity)
            slack = (limit.rhs - usage) * limit.side
            slack *= abs(slack) > 1e-9 * abs(usage)
            rows.append([str(limit), usage, limit.rhs, slack + 0.0])
        table = pd.DataFrame(rows, columns=LIMIT_COLUMNS[:4]).reindex(columns=LIMIT_COLUMNS)
        if any(limit.period is not None for limit in self.limits):
            table["period"] = pd.array([limit.period for limit in self.limits], "Int64")
        return table

    @property
    def constraints(self) -> pd.DataFrame:
        """A row for each limit, with its usage and slack."""
        return self._usage.copy()

    @cached_property
    def slack(self) -> Floats:
        raise NotDefinedError("Only a linear program has prices, and so reduced costs.")

    def _title(self) -> str:
        return super()._title() + " under limits"

    def _afterwards(self) -> str:
        return f", then finished by {self.polishing} of decomposition" * bool(self.polishing)

    def summary(self, states: int | None = SHOWN_STATES) -> Summary:
        summary, table = super().summary(states), self.constraints.set_index("constraint")
        if not len(table):
            return summary
        shown = table[["usage", "slack"]].map(_short)
        if table["shadow_price"].notna().any():
            shown["shadow price"] = [_price(row) for row in table.itertuples()]
        if table["valid_from"].notna().any():
            ends = table[["valid_from", "valid_to"]].map(_short)
            shown["for limits"] = ends["valid_from"] + " to " + ends["valid_to"]
        elif isinstance(self, ConstrainedSolution):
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


class ConstrainedSolution(Limited):
    """What `solve` returns under limits."""

    def __init__(
        self, result: Evaluation, reduction: ConstrainedReduction, optimum: Optimum, run: Run
    ) -> None:
        super().__init__(result, reduction.limits, run, np.inf)
        self.reduction, self.optimum, outcome = reduction, optimum, optimum.outcome
        assert outcome.priced is not None
        # The Lagrangian bound is above the optimum; a trace too much usage may put us above it.
        self.gap = abs(optimum.ceiling - self.mdp.sign * self.objective)
        over = np.maximum(reduction.goal.excess(self.reduction.measured(result)), 0.0)
        rounding = 2 * ROUNDING * outcome.size(optimum.goal) + float(np.abs(outcome.prices) @ over)
        error = outcome.priced.error()
        self.error_bound = self.gap + error + result.error_bound + rounding
        # The proof is done, so let go of the subproblem.
        optimum.outcome = replace(
            outcome, priced=outcome.priced._replace(error=partial(float, error))
        )

    def _in_user_terms(self, row: int, price: float) -> float:
        whole = self.reduction.whole(row, self.optimum.outcome.totals)
        return self.mdp.sign * float(price) * whole + 0.0

    @property
    def shadow_prices(self) -> Floats:
        """For each limit, the derivative of the objective with respect to it."""
        prices = self.optimum.outcome.prices
        return np.array([self._in_user_terms(k, prices[k]) for k in range(1, len(self.limits) + 1)])

    def _range(self, row: int) -> list[float]:
        reduction, optimum = self.reduction, self.optimum
        outcome, bound = optimum.outcome, self.limits[row - 1].rhs
        below, above = (piece(optimum.engine, optimum.goal, outcome, row, way) for way in (-1, 1))
        whole, steady = reduction.whole(row, outcome.totals), reduction.fixed_whole(row) is not None
        here = min(optimum.goal.lower[row], optimum.goal.upper[row], key=abs)
        # Where a ratio's denominator moves, its price changes all the time unless it is zero.
        ends = [
            bound + (side.end - here) / whole if whole and (steady or side.slope == 0) else bound
            for side in (below, above)
        ]
        if not steady:
            usage = reduction.usage(row, outcome.totals)
            ends = [end if np.isinf(end) or end == bound else usage for end in ends]
        return [*(self._in_user_terms(row, side.slope) for side in (below, above)), *ends]

    @cached_property
    def _ranges(self) -> list[list[float]]:
        return [self._range(row) for row in range(1, len(self.limits) + 1)]

    def price_ranges(self) -> pd.DataFrame:
        """`constraints` with its ranges, even for a model so large that they take a while."""
        table = self._usage.assign(shadow_price=self.shadow_prices)
        table[RANGE_COLUMNS] = self._ranges
        return table

    @property
    def constraints(self) -> pd.DataFrame:
        """A row for each limit, in the order given, in the user's sign and units.

        `shadow_price` is the derivative of the objective with respect to the limit. It is
        `price_below` from `valid_from` up to the limit, and `price_above` from there to `valid_to`;
        the two differ only at a breakpoint. For a large model see `price_ranges`.
        """
        work = self.reduction.problem.model.pairs * len(self.limits)
        if not self.optimum.engine.by_whole:
            work *= len(self.limits) ** 2
        if "_ranges" in vars(self) or (work <= RANGED and self.converged):
            with suppress(ConvergenceError):  # the solution stands without its ranges
                return self.price_ranges()
        return self._usage.assign(shadow_price=self.shadow_prices)

    @cached_property
    def slack(self) -> Floats:
        """Each pair's v - Q, with the limited metrics charged at their shadow prices."""
        reduction, outcome = self.reduction, self.optimum.outcome
        assert outcome.priced is not None
        if (answer := outcome.priced.answer) is None:
            raise NotDefinedError("The run stopped before it had prices, and so reduced costs.")
        weights, problem = self.optimum.goal.weights - outcome.prices, reduction.problem
        model = problem.priced(weights)
        gap, noise = dyn.advantages(model, answer.value)
        noise += RELATIVE / 10 * (np.abs(weights) @ problem.sizes)
        if answer.gain is not None:
            drift, level = gain_drift(model, answer.gain, model.reward)
            gap = np.where(
                drift < -level - self.error_bound, -np.inf, gap - answer.gain[reduction.owner]
            )
        slack = np.where(gap < -4 * noise, -gap, 0.0)
        slack = reduction.by_pair(slack, missing=np.inf) * reduction.time / reduction.unit
        return np.where(self.flows > 0, 0.0, slack)

    @cached_property
    def _ties(self) -> Floats:
        return np.zeros(len(self.slack))


class DeterministicSolution(Limited):
    """What `solve(..., deterministic=True)` returns. An integer program has no prices.

    Attributes:
        relaxed: the solution that may randomise.
        cost_of_determinism: how much worse the objective is than that one's; never negative.
    """

    def __init__(self, result: Evaluation, relaxed: Limited, run: Run, bound: float) -> None:
        super().__init__(result, relaxed.limits, run, bound)
        self.relaxed = relaxed
        self.cost_of_determinism = max(self.mdp.sign * (relaxed.objective - self.objective), 0.0)

    def _title(self) -> str:
        return super()._title().replace("policy", "deterministic policy")

    def _facts(self) -> dict[str, str]:
        cost, other = _short(self.cost_of_determinism), number(self.relaxed.objective)
        return super()._facts() | {"determinism costs": f"{cost} (randomising gives {other})"}
