"""How far a truncation moves a result, from the same question at two sizes.

The error at each size is taken to be in proportion to the time spent at the caps. If that time
falls by a factor r from the narrow model to the wide one, and a number moves by d, then the narrow
model's is off by d / (1 - r), and the wide model's by r times that. Both are doubled for safety.
This is an estimate, and not a proof.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core.constraints import Expression, Objective, Term
from dpopt.core.mdp import MDP
from dpopt.core.restated import restate
from dpopt.solvers.results.evaluation import Evaluation, distortion, evaluate_policy
from dpopt.solvers.results.iterate import Edge
from dpopt.solvers.solution import Solution

SETTLED = 2e-7  # of its own size: the error that a truncation may leave in a value
DERIVED = 5  # times as much may be left in a bias, a metric or a price
UNSEEN = 1e-13  # a share of time that rounding hides
STUCK = 0.4  # an r above this shows no sign of settling
STEEPEST = 0.005  # the least r that is believed of a state, since r is measured from the start


class Finding(NamedTuple):
    """A result, with what its truncation does to it."""

    result: Evaluation
    edge: Edge
    excess: float  # the error of its objective, metrics and prices, over what is allowed


def share_of_time(result: Evaluation, amounts: list[Any]) -> float:
    """The mean over time of an amount, given by pair for each period."""
    flows = np.nan_to_num(result.flows, posinf=1e100)
    return float(flows @ np.concatenate(amounts) / flows.sum())


def time_at_caps(result: Evaluation) -> dict[str, float]:
    """The share of time at each cap."""
    stages = result.criterion.models(result.mdp)
    return {
        name: share_of_time(result, [_meets(stage, [name]) for stage in stages])
        for name in result.mdp.truncations
    }


def _meets(mdp: MDP, names: list[str]) -> Floats:
    met = (cap.pairs for name, cap in mdp.truncations.items() if name in names)
    return sum(met, np.zeros(mdp.dynamics.pairs))


def _apart(first: Any, second: Any) -> Floats:
    """Their distance: 0 between equal infinities, or where both are undefined."""
    with np.errstate(invalid="ignore"):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        return np.where(same, 0.0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def _size(numbers: Any) -> Floats:
    return np.nan_to_num(np.abs(numbers), posinf=0.0)


def _decay(before: float, after: float) -> float:
    return 0.0 if after <= UNSEEN else min(after / max(before, UNSEEN), 1.0)


class Movement:
    """Two answers to one question. `tol` is the user's, for the error of any value."""

    def __init__(self, narrow: Evaluation, wide: Evaluation, tol: float | None) -> None:
        self.narrow, self.wide, self.tol = narrow, wide, tol
        self.noise = narrow.error_bound + wide.error_bound
        self.tiny = 1e-6 * float(np.abs(wide.mdp.amounts).mean()) + 1e-290  # the size of a 0
        # The relative error that is allowed in a bias, a metric or a price.
        self.relative = DERIVED * max(
            SETTLED, (tol or 0) / float(_size(wide.objective) + self.tiny)
        )
        # An optimal policy at a cap that only leaves out actions is still a real policy. So that
        # cap can move the objective, but cannot make the policy's metrics wrong.
        shares, caps = [time_at_caps(narrow), time_at_caps(wide)], wide.mdp.truncations
        felt = [n for n, cap in caps.items() if cap.distorts or not isinstance(wide, Solution)]
        self.at_any = [sum(share.values()) for share in shares]
        self.distorted = [sum(share[name] for name in felt) for share in shares]
        # With no discount or horizon, a queue can stay at its cap however wide that is.
        endless = wide.criterion.has_gain or wide.criterion.may_never_stop
        self.lasting = endless * _decay(*self.at_any)
        self.diverges = self.lasting > STUCK

    def finding(self, result: Evaluation, slack: float = 1.0, last: bool = False) -> Finding:
        """For either of the two. `slack` multiplies the error that is allowed in a state.

        At the `last` size that is affordable, a metric that still moves is hidden.
        """
        other, factor = self.wide, 2 / max(1 - _decay(*self.distorted), 1e-9)
        if result is self.wide:
            other, factor = self.narrow, factor * max(_decay(*self.at_any), STEEPEST)
        objective, worth = result.objective, result.answer.worth
        at = other.mdp.states.get_indexer(result.mdp.states)

        error, excess = self._judged(objective, _apart(objective, other.objective), factor)
        moved = np.where(at < 0, np.inf, _apart(worth, other.answer.worth[..., at]))
        errors, excesses = self._judged(worth, moved, factor)
        value = hidden = excesses > slack
        if not getattr(result, "constrained", False):  # under limits the bound is the objective's
            error = max(error, errors[~hidden].max(initial=0.0))
        if result.criterion.has_gain:
            value = hidden | (
                min(factor, 2) * self._bias(result, other, at) > self.relative * slack
            )
            if np.ptp(worth) <= 2 * result.error_bound:  # one gain, which is the objective
                hidden = np.zeros_like(hidden)

        hides = _may_grow(result) if self.diverges else last
        metrics = self._metrics(result, other, 2 if hides else factor) / self.relative
        moving = tuple(metrics.index[metrics > slack]) if hides else ()
        prices = self._prices(result, other, factor) / self.relative
        worst = max(float(excess), prices, *metrics.drop(list(moving)))
        return Finding(result, Edge(hidden, value, float(error) + other.error_bound, moving), worst)

    def _judged(self, values: Any, moved: Floats, factor: float) -> tuple[Floats, Floats]:
        """Their errors, and the ratios of those to what is allowed, as the solvers' noise is."""
        # A value far above the objective is held to more digits, to keep the error bound small.
        size = np.clip(_size(self.wide.objective), _size(values) / 10, _size(values))
        allowed = self.tol / 4 if self.tol else SETTLED * (size + self.tiny)
        quiet = moved <= self.noise
        errors = np.where(quiet, moved, factor * moved)
        with np.errstate(over="ignore"):
            return errors, np.where(quiet, 0.0, errors / allowed)

    def _bias(self, result: Evaluation, other: Evaluation, at: Ints) -> Floats:
        """Its relative movement by state. `at` finds each state in the other model."""
        bias, shares = result.truncated_bias, result.stationary_distribution.to_numpy()
        moved = np.where(at < 0, 0.0, bias - other.truncated_bias[at])
        if not self.at_any[0]:  # then only a tie between policies can shift the whole bias
            moved -= shares @ moved
        size = np.abs(bias) + shares @ np.abs(bias) + self.tiny
        return np.where(at < 0, np.inf, np.abs(moved) / size)

    def _metrics(self, result: Evaluation, other: Evaluation, factor: float) -> pd.Series:
        """Relative errors. Tied policies differ in these, so time at the caps bounds them too."""
        longest = max(cap.size for cap in result.mdp.truncations.values())
        most = 5 * longest * self.distorted[result is self.wide]
        if most <= SETTLED:
            return pd.Series(dtype=float)
        mine, theirs = result.metrics, other.metrics
        size = _size(mine) + 1e-3 * _size(result.flows.sum()) + 1e-290
        return pd.Series(np.minimum(factor * _apart(mine, theirs) / size, most), mine.index)

    def _prices(self, result: Any, other: Any, factor: float) -> float:
        """The largest relative error. At a breakpoint two prices may differ, and both be right."""
        if self.at_any[result is self.wide] <= UNSEEN or not isinstance(result, Solution):
            return 0.0
        mine, theirs = result.shadow_prices, other.shadow_prices
        size = _size(mine) + 1e-3 * _size(result.objective) / (_size(result.flows.sum()) or 1)
        return float((factor * _apart(mine, theirs) / (size + self.tiny)).max(initial=0.0))


def _may_grow(result: Evaluation) -> bool:
    """Whether a long-run average that does not move is right, even if a queue is always full.

    It is if no pair earns more. It is also under a queueing model's own costs: the average would
    move if that queue had a holding cost, and a full queue that has none blocks no one.
    """
    mdp, criterion = result.mdp, result.criterion
    best = criterion.per_occupancy(mdp, mdp.dynamics.reward).max()
    ideal = mdp.sign * result.objective >= best - 2 * result.error_bound
    own = mdp.continuous and result.question is result.question.as_asked
    return not getattr(result, "constrained", False) and (ideal or own)


def by_time_at_caps(result: Evaluation) -> Finding:
    """With no other size to compare: a value is off by about its share of time at the caps.

    The cap's size multiplies that, as it does the length of a queue that has reached it.
    """
    mdp, criterion = result.mdp, result.criterion
    names = [
        n for n, cap in mdp.truncations.items() if cap.distorts or isinstance(result, Solution)
    ]
    longest = max(cap.size for cap in mdp.truncations.values())

    def timed(stage: MDP) -> MDP:
        met = _meets(stage, names) * (1.0 if stage.durations is None else stage.durations)
        return replace(stage, metrics={"met": met}, periods=tuple(map(timed, stage.periods)))

    counted = Objective(Expression({Term("met"): 1.0}), "max")
    question = restate(result.question._replace(mdp=timed(mdp)), counted)
    time = evaluate_policy(question, criterion.read_policy(question.mdp, result.truncated.policy))
    share = sum(time_at_caps(result)[name] for name in names)
    allowed = max(4 * share, SETTLED / longest)
    hidden = value = time.answer.worth > allowed * min(result.flows.sum(), 1e100)
    if criterion.has_gain:
        value = np.abs(time.truncated_bias) > allowed * longest * np.max(criterion.clock(mdp).time)
    has_choice = np.diff(mdp.dynamics.offsets) > 1
    if not (distortion(mdp).any() or (value & has_choice).any()):  # no choice leads to a cap
        value = np.zeros_like(value)
        hidden = hidden & value
    error = 4 * share * longest * float(_size(result.answer.worth[~hidden]).max(initial=0.0))
    return Finding(result, Edge(hidden, value, error), share * longest / SETTLED)
