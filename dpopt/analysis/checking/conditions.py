"""The optimality conditions of linear programming, measured on whoever claims to meet them.

Values that meet every constraint of the primal bound the optimum from above. Flows that balance,
and keep the limits, bound it from below. With no gap between the two, both are optimal.

Each condition is linear in the claim's numbers. What it allows is the error that each number may
have, carried through the same coefficients, and never depends on the violation that is found.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.analysis.checking.equations import ModelRows
from dpopt.solvers.lp.highs import typical

PRIMAL, BELLMAN, GAP = "primal feasibility", "optimality equation", "duality gap"
ARITHMETIC = 1e3 * EPSILON  # of each term's size: the rounding of the measurement itself


class Condition(NamedTuple):
    violation: float
    allowed: float
    fault: str = ""  # a sentence on where it fails

    @property
    def holds(self) -> bool:
        return bool(self.violation <= self.allowed)

    @property
    def strain(self) -> float:
        """How near it comes to failing; above 1 if it fails."""
        return self.violation / (self.allowed or 1.0) if self.holds else np.inf


def worst(violation: Floats, allowed: Any, fault: Callable[[int], str]) -> Condition:
    """The entry that fails by most, or else the one that comes nearest to failing."""
    violation = np.nan_to_num(np.maximum(violation, 0.0), nan=np.inf, posinf=np.inf).ravel()
    allowed = np.nan_to_num(np.broadcast_to(np.ravel(allowed), violation.shape), posinf=0.0)
    if (fails := violation > allowed).any():
        at = int(np.where(fails, violation, -1.0).argmax())
        return Condition(float(violation[at]), float(allowed[at]), fault(at))
    at = int((violation / np.where(allowed > 0, allowed, 1.0)).argmax())
    return Condition(float(violation[at]), float(allowed[at]))


def sizes(values: Floats, typical: float) -> Floats:
    """What each value's error is measured against: itself, unless it is among the smallest."""
    size = np.nan_to_num(np.abs(values), posinf=0.0)
    return np.maximum(size, max(typical, np.quantile(size, 0.25, method="lower")))


@dataclass(frozen=True)
class Claim:
    """A point of the primal and one of the dual, said to be optimal."""

    equations: ModelRows
    value: Floats  # by state; under Average, the bias
    gain: Floats | None  # by state
    flow: Floats  # by pair, as occupancy
    supply: Floats  # by state, the flow that starts there
    accuracy: float  # the error allowed in each number, as a share of its size
    passage: Floats | None = None  # by pair: under Average, the flow on its way to settling
    prices: Floats = field(default_factory=lambda: np.zeros(0))
    objective: float | None = None  # as a solver reported it
    value_error: Any = 0.0  # allowed besides, as a proved bound or as rounding
    gain_error: Any = 0.0
    flow_error: Any = 0.0
    gap: float = 0.0

    def _errors(self, accuracy: float) -> tuple[Floats, Floats]:
        """By state, of the value and of the gain."""
        rows, share = self.equations, accuracy + ARITHMETIC
        value = self.value_error + share * sizes(self.value, rows.scale)
        if self.gain is None:
            return value, np.zeros(rows.shape)
        return value, self.gain_error + share * sizes(self.gain, rows.rate)

    @cached_property
    def slack(self) -> Floats:
        """By row, v - r - γPv; with the gain, and with the limits charged at their prices."""
        rows = self.equations
        own, priced = self.value.ravel()[rows.owner], rows.reward - self.prices @ rows.usage
        if self.gain is not None:
            priced = priced - self.gain.ravel()[rows.owner] * rows.time
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(own), np.inf, own - priced - rows.ahead(self.value))

    def _slack_error(self, accuracy: float) -> Floats:
        rows, (value, gain) = self.equations, self._errors(accuracy)
        gross = np.abs(rows.reward) + np.abs(self.prices) @ abs(rows.usage)
        own = value.ravel()[rows.owner] + gain.ravel()[rows.owner] * rows.time
        return own + rows.ahead(value) + (accuracy + ARITHMETIC) * gross

    @cached_property
    def _binding_slack(self) -> Floats:
        """An action that gives up gain for ever puts no constraint on the bias."""
        if self.gain is None:
            return self.slack
        rows, own = self.equations, self.gain.ravel()[self.equations.owner]
        losing = own - rows.ahead(self.gain) > 8 * EPSILON * rows.ahead(np.abs(self.gain))
        return np.where(losing & ~rows.components[1], np.inf, self.slack)

    @cached_property
    def _unit(self) -> Any:
        """What turns an amount per decision into one in the user's units."""
        rows = self.equations
        return rows.time if rows.question.mdp.continuous else np.ones(len(rows.time))

    def primal_feasibility(self) -> Condition:
        rows, excess = self.equations, -self._binding_slack / self._unit
        found = worst(
            excess,
            self._slack_error(self.accuracy) / self._unit,
            lambda row: (
                f"The constraint of {rows.describe(row)} is broken by {excess[row]:.6g}: on these "
                "numbers, that choice does better than the state is said to."
            ),
        )
        if self.gain is None or not found.holds:
            return found
        error = self._errors(self.accuracy)[1]
        rise = rows.ahead(self.gain) - self.gain.ravel()[rows.owner]
        rising = worst(
            rise,
            error.ravel()[rows.owner] + rows.ahead(error),
            lambda row: f"Taking {rows.describe(row)} leads to a gain better by {rise[row]:.6g}.",
        )
        return found if rising.holds else rising

    def optimality_equation(self) -> Condition:
        """Some row of each state has no slack."""
        rows, slack = self.equations, self._binding_slack / self._unit
        error = self._slack_error(self.accuracy) / self._unit
        order = np.lexsort((slack - error, rows.owner))
        best = order[np.unique(rows.owner[order], return_index=True)[1]]
        least = np.where(np.isinf(self.value.ravel()), 0.0, slack[best])
        return worst(
            np.abs(least),
            error[best],
            lambda at: (
                f"No action attains the number given for {rows.place(at)}: the best falls short by "
                f"{least[at]:.6g}."
                if least[at] > 0
                else ""
            ),
        )

    def dual_feasibility(self) -> Condition:
        flow = self.flow if self.passage is None else np.minimum(self.flow, self.passage)
        return worst(
            -flow,
            self.accuracy * max(self.flow.max(initial=0.0), self.supply.max())
            + self.flow_error
            + 0 * flow,
            lambda row: f"The flow of {self.equations.describe(row)} is negative.",
        )

    @cached_property
    def _balance(self) -> tuple[Floats, Condition]:
        """The visits to every row, rests included, and how well they balance."""
        rows, time = self.equations, self.equations.time[: self.equations.pairs]
        visits, error = self.flow / time, self.flow_error / time
        surplus = rows.arriving(visits) - rows.leaving(visits) + self.supply * (not rows.average)
        allowed = rows.arriving(error) + rows.leaving(error)
        starting = self.supply.mean() / np.median(time) if rows.average else self.supply.max()
        allowed += self.accuracy * max(visits.max(initial=0.0), starting)
        for period in range(1, len(surplus)):
            surplus[period] += rows.carry * surplus[period - 1] * rows.terminal[period - 1]
        surplus, rest = surplus.ravel(), np.maximum(surplus.ravel()[rows.resting], 0.0)
        surplus[rows.resting] -= rest

        def fault(at: int) -> str:
            coming = "arrives there" if rows.average else "starts or arrives there"
            more, less = (coming, "leaves") if surplus[at] > 0 else ("leaves", coming)
            return (
                f"The flow through {rows.place(at)} does not balance: {abs(surplus[at]):.6g} more "
                f"{more} than {less}."
            )

        found = worst(np.abs(surplus), allowed, fault)
        if rows.average:
            rest, settled = self._settling()
            found = max(found, settled, key=lambda one: one.strain)  # the first, if both fail
        return np.append(visits, rest), found

    def _settling(self) -> tuple[Floats, Condition]:
        """Under `Average`, all that starts must settle, and only where it can get to."""
        rows, group = self.equations, self.equations.components[0]
        moving = np.zeros(rows.pairs) if self.passage is None else self.passage
        moving = moving / rows.time[: rows.pairs] * ~rows.components[1][: rows.pairs]
        coming = self.supply + rows.arriving(moving) - rows.leaving(moving)
        surplus = np.bincount(group, (coming - rows.leaving(self.flow))[0])
        rest = np.maximum(surplus[group[rows.resting]], 0.0)
        surplus[group[rows.resting]] -= rest
        allowed = np.bincount(group, rows.leaving(self.flow_error + 0 * self.flow)[0])

        def fault(at: int) -> str:
            if not group.any():
                return (
                    f"The shares of time add to {self.flow.sum() / self.supply.sum():.6g}, not 1."
                )
            where = rows.place(np.argmax(group == at))
            return (
                f"From this start, no policy settles so. The share of {where}, with the states "
                f"that communicate with it, is off by {abs(surplus[at]):.6g}."
            )

        return rest, worst(np.abs(surplus), allowed + self.accuracy * self.supply.sum(), fault)

    @cached_property
    def _visit_error(self) -> Floats:
        rows, visits = self.equations, self._balance[0]
        error = self.flow_error / rows.time[: rows.pairs]
        at_rest = np.full(len(rows.resting), np.sum(self.flow_error + 0 * self.flow))
        return np.append(error, at_rest) + self.accuracy * np.abs(visits)

    @property
    def earned(self) -> float:
        """The dual's objective."""
        return float(self.equations.reward @ self._balance[0])

    def dual_conditions(self) -> dict[str, Condition]:
        """Those on the flows, with the values as their witness."""
        rows, (visits, balanced) = self.equations, self._balance
        met = {"dual feasibility": self.dual_feasibility(), "flow balance": balanced}
        usage, excused = rows.usage @ visits, abs(rows.usage) @ self._visit_error
        if rows.limits:
            entries = np.array([typical(rows.usage[[k]].data) for k in range(len(usage))])
            excused += self.accuracy * (np.abs(rows.bounds) + entries / 1000)
            met["limits hold from the start"] = worst(
                rows.overuse(usage),
                excused,
                lambda k: f"It breaks the limit {rows.limits[k]}.",
            )
        starting, (value_error, gain_error) = self.supply > 0, self._errors(self.accuracy)
        worth, error = (self.value, value_error) if self.gain is None else (self.gain, gain_error)
        primal = self.supply[starting] @ worth[starting] + self.prices @ rows.bounds
        charged = np.abs(self.prices) @ excused + self.gap
        gap = float(
            np.ptp([primal, self.earned, primal if self.objective is None else self.objective])
        )
        charged += self.supply[starting] @ error[starting]
        sign = rows.question.mdp.sign
        met[GAP] = worst(
            np.array([gap]),
            charged + np.abs(rows.reward) @ self._visit_error,
            lambda _: (
                f"The flows give {sign * self.earned:.9g}, and the values {sign * primal:.9g}."
            ),
        )
        met["complementary slackness"] = self._slackness(visits, usage - rows.bounds, charged)
        return met

    def _slackness(self, visits: Floats, over: Floats, charged: float) -> Condition:
        rows, used = self.equations, np.flatnonzero(visits)
        slack, size = np.abs(self.slack[used]), np.abs(visits[used])
        lost = np.append(size * slack, np.abs(self.prices * over))
        excused = np.minimum(self._visit_error[used], size) * np.nan_to_num(slack, posinf=0.0)
        excused += size * (self._slack_error(0.0) + self.accuracy * np.abs(rows.reward))[used]

        def fault(_: int) -> str:
            at = int((lost - np.append(excused, 0 * over)).argmax())
            if at >= len(used):
                return f"The limit {rows.limits[at - len(used)]} has a price, so it must bind."
            return f"It relies on {rows.describe(used[at])}, which is not optimal."

        return worst(np.array([lost.sum()]), excused.sum() + charged, fault)

    def conditions(self) -> dict[str, Condition]:
        rows, met = self.equations, {PRIMAL: self.primal_feasibility()}
        if rows.limits:
            met["signs of the prices"] = worst(
                -rows.sides * self.prices,
                self.accuracy * np.abs(self.prices).max(),
                lambda k: f"The price of the limit {rows.limits[k]} has the wrong sign.",
            )
        return met | self.dual_conditions()
