"""The trade-off between the objective and one metric."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from dpopt.core.question import Question, check_arguments
from dpopt.core.rules import policy_rule
from dpopt.errors import InfeasibleError, ModelError
from dpopt.solvers.carrying import labelled
from dpopt.solvers.constrained.optimum import Solver
from dpopt.solvers.constrained.prices import usage_table
from dpopt.solvers.constrained.reduction import ConstrainedReduction, linear
from dpopt.solvers.constrained.sensitivity import Curve, Point, chord
from dpopt.solvers.constrained.simplex import UnboundedError
from dpopt.solvers.constrained.solve import explained
from dpopt.solvers.movement import DERIVED, SETTLED, time_at_caps
from dpopt.solvers.results.evaluation import NEGLIGIBLE, evaluate_policy
from dpopt.solvers.results.summary import Summarised, Summary, number
from dpopt.solvers.solution import Run, Solution, UnderLimits
from dpopt.solvers.solve import pose
from dpopt.solvers.truncation import checked, is_truncated
from dpopt.solvers.widening import PATIENT, Widening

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
    check_arguments(mdp, criterion)
    subject_to, start = labels.one_or_many(subject_to), labelled(mdp, start)
    window = _window(between)
    if not (isinstance(max_points, int | np.integer) and max_points >= 2):
        raise ModelError(f"max_points must be a whole number, 2 or more, not {max_points!r}.")

    def curve_of(model: MDP, points: int) -> Frontier:
        question, others = pose(model, criterion, start, subject_to, objective)
        return _frontier(question, others, as_quantity(metric, model), window, points)

    if not is_truncated(mdp):
        return curve_of(mdp, max_points)
    model, quantity = mdp, as_quantity(metric, mdp)
    for points in (2, max_points):  # the ends come first: they are cheap, and reach furthest
        widening = Widening(mdp, criterion, partial(curve_of, points=points))
        curve = _settled(widening.answers(model, PATIENT), quantity, window)
        model = curve.question.as_asked.mdp
    return curve


def _settled(curves: Iterable[Frontier], quantity: Any, window: np.ndarray) -> Frontier:
    """The curve at the first truncation that a wider one does not move; or else check the last."""
    curve = None
    for wider in curves:
        if curve is not None and _movement(curve, wider, window) <= DERIVED * SETTLED / 2:
            return curve
        curve = wider
    assert curve is not None
    for policy in curve.table["policy"]:
        result = evaluate_policy(curve.question, policy)
        limits = [Limit(quantity, "==", usage := result.measure(quantity))]
        limited = UnderLimits(limits, usage_table(result, limits))
        try:
            checked(Solution.under_limits(result, Run("frontier"), 0.0, limited))
        except ModelError as error:
            raise ModelError(
                f"Where {quantity} is {usage:.6g}: {error} Or leave out that part of the curve, "
                "with between=(low, high) (--from, --to)."
            ) from None
    return curve


def _movement(curve: Frontier, wider: Frontier, window: np.ndarray) -> float:
    """How far the ends' usage moves, or a breakpoint lies off the wider curve, for its size."""
    (usage, value), (along, across) = (
        c.table[["usage", "objective"]].T.to_numpy() for c in (curve, wider)
    )
    width, height = np.abs(along).max() or 1.0, np.abs(value) + 1e-3 * np.abs(value).max() + 1e-300
    # Where the curve is steep, rounding in the usage moves the objective. So allow a little of it.
    near = [np.interp(usage + shift * 1e-9 * width, along, across) for shift in (-1, 0, 1)]
    off = np.maximum(np.min(near, 0) - value, value - np.max(near, 0))
    off -= wider.gap * (np.abs(usage[:, None] - along).min(1) > 1e-6 * width)  # between its points
    # At its very end a curve may be vertical, as for the last 1e-12 of a demand's tail. Rounding
    # then sets the objective there, so it is enough that the policy keeps away from the caps.
    for end in (0, -1):
        if abs(usage[end] - window[end]) > 1e-9 * width:
            result = evaluate_policy(curve.question, curve.table["policy"].iloc[end])
            off[end] *= sum(time_at_caps(result).values()) > NEGLIGIBLE
    return float(max(*np.abs(usage[[0, -1]] - along[[0, -1]]) / width, *off / height))


def _frontier(
    question: Question, others: Sequence[Limit], quantity: Any, window: np.ndarray, max_points: int
) -> Frontier:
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
        traced, gap = _trace(curve, first, last, max_points)
        points, policies = zip(*(_attained(solver, point) for point in traced), strict=True)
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
    column = np.empty(len(points), object)
    for row, policy in enumerate(policies):  # one by one, or numpy would unpack the mappings
        column[row] = policy
    return Frontier(question, str(quantity), table.assign(policy=column), gap)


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
            if reduction.leaves_out:
                raise ModelError(
                    "No policy on that part of the curve has a finite total: the nearest with one "
                    f"has {quantity} at {nearest:.9g}. Move between=(low, high) (--from, --to)."
                )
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


def _attained(solver: Solver, point: Point) -> tuple[Point, Policy]:
    """A policy, with the point as it attains it: on a steep piece a second solve may differ."""
    reduction, parts = solver.reduction, point.outcome.parts
    if len(parts) == 1:
        return point, reduction.policy(solver.problem.weights(parts[0][1].choice))
    goal = reduction.goal.limiting(ROW, point.usage, point.usage)
    policy = reduction.mixture(solver.optimum(goal, None, Budget()).mixture)
    value = reduction.question.mdp.sign * evaluate_policy(reduction.question, policy).objective
    return point._replace(value=value), policy
