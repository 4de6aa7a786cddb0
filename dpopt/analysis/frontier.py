"""The trade-off between the objective and one metric."""

import heapq
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.budget import Budget
from dpopt.core import labels
from dpopt.core.constraints import Limit
from dpopt.core.criteria import Criterion
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import Limits, ObjectiveLike, QuantityLike, as_quantity
from dpopt.core.policy import Policy
from dpopt.core.question import Question
from dpopt.core.rules import policy_rule
from dpopt.errors import InfeasibleError, ModelError
from dpopt.solvers.constrained.optimum import Solver
from dpopt.solvers.constrained.prices import usage_table
from dpopt.solvers.constrained.reduction import ConstrainedReduction, linear
from dpopt.solvers.constrained.sensitivity import Curve, Point, chord
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.constrained.solve import explained
from dpopt.solvers.results.evaluation import evaluate_policy
from dpopt.solvers.results.summary import Summarised, Summary, number
from dpopt.solvers.solution import Run, Solution, UnderLimits
from dpopt.solvers.solve import pose
from dpopt.solvers.truncation import TruncationError, guarded

ROW = 1  # the metric's, in the constrained problem


@dataclass(repr=False)
class Frontier(Summarised):
    """What `frontier` returns. Straight lines join its points, and mixtures attain those.

    Attributes:
        table: a row for each breakpoint, by rising `usage` of the metric, with its `objective`,
            the `slope` from there to the next row, and its `policy`.
        gap: how much better than those lines the objective can be; 0 if no breakpoint is missing.
    """

    question: Question
    metric: str
    table: pd.DataFrame
    gap: float

    @property
    def optimum(self) -> int:
        """The position of the row with the best objective."""
        return int((self.question.mdp.sign * self.table["objective"]).argmax())

    def objective_at(self, usage: float) -> float:
        """The best objective when the metric equals this; NaN beyond the curve's ends."""
        table = self.table
        return float(np.interp(usage, table["usage"], table["objective"], np.nan, np.nan))

    def to_frame(self) -> pd.DataFrame:
        """`table`, with each policy as its rule in words, or None if it has none."""
        return self.table.assign(policy=[policy_rule(policy) for policy in self.table["policy"]])

    def summary(self) -> Summary:
        table = self.table[["usage", "objective", "slope"]].map(number).replace("undefined", "")
        if (rules := self.to_frame()["policy"]).notna().any():
            table["policy"] = rules.fillna("")
        facts = {"objective": self.question.goal, "start": self.question.start_description}
        notes = [
            f"Some breakpoints are left out, so between rows the objective can be {self.gap:.3g} "
            "better. Raise max_points, or narrow the curve with between=(low, high)."
        ] * (self.gap > 0)
        table = table.set_index("usage").rename_axis(self.metric)
        return Summary(f"Trade-off with {self.metric}", facts, [table], notes)


def frontier(
    mdp: MDP,
    criterion: Criterion,
    metric: QuantityLike,
    *,
    between: tuple[float | None, float | None] = (None, None),
    start: Start = None,
    subject_to: Limits = (),
    objective: ObjectiveLike = None,
    max_points: int = 200,
) -> Frontier:
    """The best objective at each value of a metric: a curve of straight pieces, found exactly.

    Args:
        mdp: the model.
        criterion: what to optimise.
        metric: a name, an expression, or a ratio whose denominator no policy can change.
        between: the part of the curve to trace. By default it is all, on both sides of the optimum.
        start: as in `solve`.
        subject_to: as in `solve`.
        objective: as in `solve`.
        max_points: a curve with more breakpoints keeps those that matter most, and says so.

    Returns:
        The breakpoints, each with its usage, objective, slope and policy.

    Raises:
        InfeasibleError: no policy meets `subject_to`, or brings the metric within `between`.

    Examples:
        >>> import dpopt as dp
        >>> queue = dp.models.admission_control(4, 5, reward=3, holding_cost=2)
        >>> curve = dp.frontier(queue, dp.Average(), "blocking", between=(0.02, 0.2))
        >>> round(curve.objective_at(0.05), 4)
        6.6106
    """
    question, others = pose(mdp, criterion, start, subject_to, objective)
    quantity, window = as_quantity(metric, mdp), _window(between)
    if not (isinstance(max_points, int | np.integer) and max_points >= 2):
        raise ModelError(f"max_points must be a whole number, 2 or more, not {max_points!r}.")
    reduction = ConstrainedReduction(question, [Limit(quantity, "==", 0.0), *others])
    if not (denominator := reduction.fixed_denominator(ROW)):
        raise ModelError(
            f"The denominator of {quantity} depends on the policy, so the curve is not made of "
            "straight pieces. Solve with a limit on it for each value of interest."
        )
    solver, offset = Solver(reduction), linear(reduction.limits[0])[1]
    reduction.goal = reduction.goal.limiting(ROW)
    curve = Curve(solver, reduction.goal, ROW)
    with explained(solver):
        first, last = _ends(curve, reduction, window * denominator + offset)
        points, gap = _trace(curve, first, last, max_points)
        policies = [_policy(solver, point) for point in points]
    table = pd.DataFrame(
        {
            "usage": [(point.usage - offset) / denominator + 0.0 for point in points],
            "objective": [question.mdp.sign * point.value + 0.0 for point in points],
            "slope": [
                *(question.mdp.sign * denominator * chord(*p) + 0.0 for p in pairwise(points)),
                np.nan,
            ],
        }
    )
    try:
        guarded(mdp, lambda: (_solution_at(question, quantity, p) for p in policies), iter)
    except TruncationError as error:
        raise ModelError(
            f"Where {quantity} is {error.result.measure(quantity):.6g}: {error} Or leave out that "
            "part of the curve, with between=(low, high) (--from, --to)."
        ) from None
    column = np.empty(len(points), object)
    for row, policy in enumerate(policies):  # one by one, or numpy would unpack the mappings
        column[row] = policy
    return Frontier(question, str(quantity), table.assign(policy=column), gap)


def _solution_at(question: Question, quantity: Any, policy: Policy) -> Solution:
    """A breakpoint as what `solve` would return, with the metric held to this policy's usage."""
    result = evaluate_policy(question, policy)
    limits = [Limit(quantity, "==", result.measure(quantity))]
    limited = UnderLimits(limits, usage_table(result, limits))
    return Solution.under_limits(result, Run("frontier"), 0.0, limited)


def _window(between: Any) -> np.ndarray:
    ends = labels.one_or_many(between)
    if len(ends) == 2:
        filled = [
            far if end is None else end for end, far in zip(ends, (-np.inf, np.inf), strict=True)
        ]
        if (window := labels.numbers(filled, "between"))[0] <= window[1]:
            return window
    raise ModelError(f"between must be (low, high), with None for an open end, not {between!r}.")


def _ends(curve: Curve, reduction: ConstrainedReduction, window: np.ndarray) -> list[Point]:
    ends = []
    for direction, edge, other in zip((-1.0, 1.0), window, window[::-1], strict=True):
        quantity = reduction.limits[0].quantity
        try:
            far = curve.furthest(direction)
            usage = far.usage if direction * far.usage < direction * edge else edge
        except UnboundedError:
            if np.isinf(usage := edge):
                raise ModelError(
                    f"A cycle can take {quantity} as far as you like. Give between=(low, high)."
                ) from None
        if direction * (other - usage) > 1e-10 * abs(usage):
            side = "above" if direction > 0 else "below"
            nearest = reduction.usage(ROW, far.outcome.totals)
            raise InfeasibleError(
                f"That part of the curve is infeasible: {quantity} cannot go {side} {nearest:.9g}."
            )
        ends.append(usage)
    return [curve.solve(curve.goal.limiting(ROW, usage, usage)) for usage in ends]


def _trace(curve: Curve, first: Point, last: Point, most: int) -> tuple[list[Point], float]:
    """Split the chord that is furthest below the curve, until none is or there are enough."""
    if not curve.apart(first, last):
        return [first], 0.0
    points, order = [first, last], count()
    open_chords: list[tuple[float, int, Point, Point, Point]] = []

    def should_stop(left: Point, right: Point) -> None:
        if (middle := curve.above(left, right)) is not None and curve.apart(middle, right):
            height = middle.value - left.value - chord(left, right) * (middle.usage - left.usage)
            middle = middle._replace(
                outcome=replace(middle.outcome, flows=np.zeros(0), priced=None)
            )
            heapq.heappush(open_chords, (-height, next(order), left, middle, right))

    should_stop(first, last)
    while open_chords and len(points) < most:
        _, _, left, middle, right = heapq.heappop(open_chords)
        points.append(middle)
        should_stop(left, middle)
        should_stop(middle, right)
    corners: list[Point] = []
    for point in sorted(points, key=lambda point: point.usage):
        while len(corners) > 1 and not curve.bends(corners[-2], corners[-1], point):
            corners.pop()
        corners.append(point)
    return corners, -open_chords[0][0] if open_chords else 0.0


def _policy(solver: Solver, point: Point) -> Policy:
    reduction, parts = solver.reduction, point.outcome.parts
    if len(parts) == 1:
        return reduction.policy(solver.problem.weights(parts[0][1].choice))
    goal = reduction.goal.limiting(ROW, point.usage, point.usage)
    return reduction.mixture(solver.optimum(goal, None, Budget()).mixture)
