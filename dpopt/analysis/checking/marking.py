"""Marking someone's own values, bias, policy or occupancy, with what is wrong with that answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.analysis.checking.answers import read_occupancy, read_values, rounding
from dpopt.analysis.checking.claims import from_start
from dpopt.analysis.checking.conditions import BELLMAN, GAP, PRIMAL, Claim, Condition
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.judging import Judge, Mark, apart, first_few
from dpopt.core.policy import Policy, TimedPolicy, as_policy
from dpopt.errors import ModelError
from dpopt.solvers.lp import highs
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy

ACCURACY = 1e-6  # of each number's size, unless there is a tol
NUDGED = 100  # rounded probabilities whose effect is measured, in the busiest states


def own_size_allowance(numbers: Floats, typical: float) -> Floats:
    """A share of each; where that is next to nothing, a smaller share of the small ones.

    `typical` is the size of the terms that may have cancelled in them.
    """
    size = np.nan_to_num(np.abs(numbers), posinf=0.0)
    small = np.quantile(size[size > 0], 0.1, method="lower") if size.any() else typical
    return ACCURACY * np.maximum(size, max(small / 1000, ACCURACY * typical))


class Submission:
    """The answers to be marked. They are read at once, so that a slip costs no solving."""

    def __init__(self, rows: ModelRows, value: Any, bias: Any, policy: Any, occupancy: Any) -> None:
        mdp, criterion, _, _ = rows.question
        if rows.limits and not (value is None and bias is None):
            raise ModelError(
                "Under limits no value is optimal by state. Give a policy or an occupancy to check."
            )
        if bias is not None and not rows.average:
            raise ModelError("Only dp.Average (--average) has a bias. Give these as the value.")
        self.value = None if value is None else mdp.sign * read_values(rows, value, "value")
        self.bias = None if bias is None else mdp.sign * read_values(rows, bias, "bias")
        if self.bias is not None and np.isinf(self.bias).any():
            raise ModelError(f"The bias is infinite in {rows.place(np.isinf(self.bias).argmax())}.")
        self.flow = None if occupancy is None else read_occupancy(rows, occupancy)
        self.chance_error = 0.0
        self.policy = None
        if policy is not None:
            self.policy = as_policy(mdp, policy, criterion.horizon, self._rounding_of_chances)

    def _rounding_of_chances(self, chances: Floats) -> float:
        error = rounding(chances[(chances > 0) & (chances < 1)]).max(initial=0.0)
        self.chance_error = max(self.chance_error, error)
        return error + ACCURACY

    def marks(self, judge: Judge) -> dict[str, Mark]:
        marks, gain = {}, judge.worth
        if self.value is not None:
            marks["your value"] = mark = _value(judge, self.value)
            gain = self.value if mark.faults else gain
        if self.bias is not None:
            marks["your bias"] = _bias(judge, self.bias, gain)
        if self.policy is not None:
            marks["your policy"] = _policy(judge, self.policy, self.chance_error)
        if self.flow is not None:
            marks["your occupancy"] = _occupancy(judge, self.flow)
        return marks


def _allowance(judge: Judge, mark: Mark, given: Floats, strict: Floats, right: Floats) -> Floats:
    """What each number may be off by: `tol`, or else `strict` and its rounding."""
    if judge.tol:
        return np.full(given.shape, judge.tol)
    typed = rounding(given)
    mark.rounding = typed[apart(given, right) > strict].max(initial=0.0)
    return strict + typed


def _primal_conditions(mark: Mark, claim: Claim) -> None:
    mark.measure({PRIMAL: claim.primal_feasibility(), BELLMAN: claim.optimality_equation()})


def _in_proportion(given: Floats, right: Floats, allowed: Floats) -> float | None:
    """The factor by which all the numbers are off, if that is the only fault."""
    known = np.isfinite(given) & np.isfinite(right)
    given, right, allowed = given[known], right[known], allowed[known]
    if len(np.unique(right[right != 0].round(9))) < 2 and not np.allclose(given, -right, 0.01):
        return None
    factor = float(given @ right / (right @ right or 1.0))
    fits = np.abs(given - factor * right) <= 2 * allowed * max(abs(factor), 1.0)
    return factor if fits.all() and abs(factor - 1) > 0.01 and factor else None


def _value(judge: Judge, given: Floats) -> Mark:
    """On a finite horizon it has a last row too, for the terminal value."""
    mark, best, claim = Mark(), np.atleast_2d(judge.reference.answer.worth), judge.claim
    strict, value = own_size_allowance(best, judge.typical), np.where(np.isnan(given), best, given)
    allowed = _allowance(judge, mark, given, strict, best) + judge.doubt(best, strict)
    judge.values(mark, value, allowed, best)
    mark.numbers["objective"] = judge.objective_of(value)
    if mark.faults and (factor := _in_proportion(given, best, allowed)):
        word = judge.reference.mdp.amount_name
        hint = f" Values are expected {word}s, in the model's own sign." * (factor < 0)
        mark.faults = [f"Every number is {factor:.4g} times the right one.{hint}"]
    value, best, allowed = (table[: judge.rows.shape[0]] for table in (value, best, allowed))
    if not judge.rows.average:
        _primal_conditions(mark, replace(claim, value=value, value_error=allowed))
    elif np.isfinite(value).all():  # a gain is feasible with the right bias, if with any
        claim = replace(claim, gain=value, gain_error=allowed + claim.gain_error)
        mark.conditions[PRIMAL] = claim.primal_feasibility()
    mark.conditions[GAP] = Condition(apart(value, best).mean(), allowed.mean())
    return mark


def _bias(judge: Judge, given: Floats, gain: Floats) -> Mark:
    """It must solve the optimality equation, which may have more than one solution."""
    mark, rows, best = Mark(), judge.rows, judge.sign * judge.reference.bias.to_numpy()[None]
    best = best + np.quantile(given - best, 0.5, method="lower")
    spread = np.abs(best - np.median(best))
    strict = ACCURACY * np.maximum(spread, np.median(spread) or rows.scale)
    allowed = _allowance(judge, mark, given, strict, best) + 8 * EPSILON * np.abs(given)
    # Solutions differ only by a constant if the optimal actions have one place to settle.
    classes = Graph(judge.reference.mdp.dynamics).end_components(judge.losses == 0)[0].max() + 1
    if classes + len(rows.resting) == 1:
        one_constant_fits = (given - best - allowed).max() <= (given - best + allowed).min()
        judge.values(mark, given, np.inf if one_constant_fits else allowed, best)
    gain = np.where(np.isfinite(gain), gain, judge.worth)
    claim = replace(judge.claim, value=given, value_error=allowed, gain=gain, accuracy=0.0)
    own = replace(claim, gain=judge.worth, gain_error=claim.gain_error + ACCURACY * rows.rate)
    _primal_conditions(mark, own)
    if not np.array_equal(gain, judge.worth):  # show what their own gain does to the pair
        mark.conditions = {PRIMAL: claim.primal_feasibility(), BELLMAN: claim.optimality_equation()}
    return mark


def _policy(judge: Judge, policy: Policy, chance_error: float) -> Mark:
    mark, rows, best = Mark(), judge.rows, judge.reference
    if not rows.limits:
        allowed = judge.tol or own_size_allowance(judge.worth, judge.typical)
        mark.numbers["objective"] = judge.policy(mark, policy, allowed, allowed).objective
        return mark
    result = evaluate_policy(best.question, policy)
    strict = np.append(judge.tol or ACCURACY * abs(best.objective), 0 * rows.bounds)
    # Rounded probabilities may shift the totals, but they excuse no action that loses.
    used = result.flows > 0
    visits = np.nan_to_num(result.flows / rows.time[: rows.pairs], posinf=0.0)
    if visits[used] @ np.abs(judge.claim.slack[: rows.pairs][used]) <= strict[0] + best.error_bound:
        mark.rounding = chance_error
    judge.limited_policy(mark, result, strict + _shifts(judge, result, mark.rounding), ACCURACY)
    if mark.faults:
        visited = rows.leaving(1.0 * used).ravel() > 0
        mark.faults += judge.wrong_decisions(result, visited | rows.average)
    return mark


def _shifts(judge: Judge, result: Evaluation, error: float) -> Any:
    """How far the objective and each limit move, if each probability may be off by `error`."""
    reduction, count = judge.reference.reduction, len(judge.rows.limits)  # type: ignore[attr-defined]

    def totals(other: Evaluation) -> Floats:
        return np.append(other.objective, reduction.measured(other)[1 : 1 + count])

    if not error or not np.isfinite(own := totals(result)).all():
        return 0.0
    nudged = (evaluate_policy(result.question, p) for p in _nudged(judge.rows, result, error))
    return sum(np.abs(totals(other) - own) for other in nudged)


def _nudged(rows: ModelRows, result: Evaluation, error: float) -> Iterator[Policy]:
    """The policy, with one of its lesser probabilities raised at a time."""
    if result.parts:
        return
    weights, owner = result.policy.weights, rows.owner[: rows.pairs]
    likeliest = result.criterion.choice(result.policy).reshape(rows.shape) + rows.first[:-1, None]
    lesser = np.setdiff1d(np.flatnonzero(result.flows > 0), likeliest[~rows.terminal])
    for pair in lesser[np.argsort(-result.flows[lesser])][:NUDGED]:
        moved = weights.copy()
        moved[[pair, likeliest.ravel()[owner[pair]]]] += error, -error
        parts = zip(rows.stages, np.split(moved, rows.first[1:-1]), strict=True)
        rules = [Policy.from_weights(mdp, part) for mdp, part in parts]
        yield TimedPolicy(rules) if rows.timed else rules[0]


def _occupancy(judge: Judge, given: Floats) -> Mark:
    """It must be feasible from the start and use only optimal actions; there may be many such."""
    mark, rows, best, optimal = Mark(), judge.rows, judge.reference, judge.losses == 0
    if not np.isfinite(best.objective):
        raise ModelError(
            "From this start the total is infinite, so no occupancy is optimal. Give a start "
            "of finite value (--start)."
        )
    allowed = _allowance(
        judge, mark, given, own_size_allowance(best.flows, rows.time.min()), best.flows
    )
    allowed = np.where(optimal | (given != 0), allowed, 0.0)  # a 0 can hide only optimal flow
    circling = np.isposinf(given) & np.isin(rows.owner[: rows.pairs], rows.resting)
    flow = np.where(circling & (rows.reward[: rows.pairs] == 0), 0.0, given)
    if np.isinf(flow).any():
        where = rows.describe(int(np.isinf(flow).argmax()))
        return Mark(faults=[f"It is infinite for {where}, which lies on no free cycle."])
    supply = from_start(rows, judge.start)
    claim = replace(
        judge.claim, flow=flow, supply=supply, flow_error=allowed, accuracy=ACCURACY, passage=None
    )
    if rows.average and rows.components[0].any():
        claim = replace(claim, passage=_best_passage(claim))
    mark.conditions = conditions = claim.dual_conditions()
    mark.numbers["objective"] = judge.sign * claim.earned
    choices = np.bincount(rows.owner[: rows.pairs], optimal)
    only_one = not rows.limits and choices.max() == 1 and np.isfinite(best.flows).all()
    if only_one:
        distance = apart(given, best.flows)
        mark.numbers["difference"] = float(distance.max())
    faults = [condition.fault for condition in conditions.values() if not condition.holds]
    if faults and (factor := _in_proportion(given, best.flows, allowed + ACCURACY * given.max())):
        hint = " The start's weights add to 1, and the occupancy is not normalised."
        mark.faults.append(
            f"Every number is {factor:.4g} times the right one.{hint * (not rows.average)}"
        )
    # A feasible flow has a gap only because it uses actions that lose, so name those.
    feasible = [c for name, c in conditions.items() if name != GAP][:-1]
    mark.faults += [condition.fault for condition in feasible if not condition.holds]
    if faults and len(losing := np.flatnonzero(~optimal & (given > allowed))):
        mark.faults += judge.better_actions(losing)
    mark.faults = mark.faults or faults[::-1]
    if only_one and not mark.faults:
        wrong = np.flatnonzero(distance > allowed + ACCURACY * best.flows.max())
        said = (
            f"For {rows.describe(k)} it has {given[k]:.9g}, not {best.flows[k]:.9g}." for k in wrong
        )
        mark.faults += first_few(said, len(wrong))
    return mark


def _best_passage(claim: Claim) -> Floats:
    """The way from the start that comes nearest to settling as the claim's flows do."""
    rows, (group, inside) = claim.equations, claim.equations.components
    model, passing = rows.question.mdp.dynamics, np.flatnonzero(~inside[: rows.pairs])
    count, passage = group.max() + 1, np.zeros(rows.pairs)
    moves = dyn.selector(rows.owner[passing], model.states) - dyn.pair_matrix(model)[passing]
    leaving = (moves @ dyn.selector(group, count)).T
    spare = np.bincount(group, (claim.supply - rows.leaving(claim.flow))[0])
    error = np.bincount(group, rows.leaving(claim.flow_error)[0])
    lower, misses = spare - error, sp.eye_array(count)
    lower[group[rows.resting]] = -np.inf
    matrix = sp.hstack([leaving, misses, -misses])
    program = highs.load(matrix, lower, spare + error, np.full(matrix.shape[1], np.inf))
    costs = np.append(np.zeros(len(passing)), -np.ones(2 * count))
    if (status := highs.run(program, costs)) != highs.Status.kOptimal:
        raise highs.no_answer(program, status)
    passage[passing] = program.getSolution().col_value[: len(passing)] * rows.time[passing]
    return passage
