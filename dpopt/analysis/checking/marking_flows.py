"""Marking an occupancy measure. Many may be optimal, and it need only be near one of them."""

from dataclasses import replace

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.checking import claims
from dpopt.analysis.checking.allowances import ACCURACY, Numbers, common_factor, own_size_allowance
from dpopt.analysis.checking.conditions import Claim, Condition
from dpopt.analysis.checking.judging import Judge, Mark, apart, first_few
from dpopt.errors import ModelError
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.whole import WholeProgram
from dpopt.solvers.lp.endings import NoOptimumError

SEARCHED = 50_000  # pairs; up to here a linear program looks for an optimal flow nearby


def mark_occupancy(judge: Judge, numbers: Numbers) -> Mark:
    mark, rows, best, optimal = Mark(), judge.rows, judge.reference, judge.losses == 0
    if not np.isfinite(best.objective):
        raise ModelError(
            "From this start the total is infinite, so no occupancy is optimal. Give a start "
            "of finite value (--start)."
        )
    given, strict = numbers.given, own_size_allowance(best.flows, rows.time.min())
    allowed = numbers.allowance(mark, judge.tol, strict, best.flows)
    allowed = np.where(optimal | (given != 0), allowed, 0.0)  # a 0 can hide only optimal flow
    circling = np.isposinf(given) & np.isin(rows.owner[: rows.pairs], rows.resting)
    flow = np.where(circling & (rows.reward[: rows.pairs] == 0), 0.0, given)
    if np.isinf(flow).any():
        where = rows.describe(np.isinf(flow).argmax())
        return Mark(faults=[f"It is infinite for {where}, which lies on no free cycle."])
    supply, room = claims.from_start(rows, judge.start), allowed + ACCURACY * np.abs(flow).max()
    claim = replace(judge.claim, flow=flow, supply=supply, flow_error=allowed, accuracy=ACCURACY)
    if claim.passage is not None:  # the flow that leads there is not given, so find one
        nearby = _best_nearby(judge, flow, room, limited=False)
        passage = nearby.passage if nearby else claims.passage(best, judge.start)
        claim = replace(claim, passage=passage, flow_error=room)
    mark.conditions = met = claim.dual_conditions()
    mark.numbers["objective"] = judge.sign * claim.earned

    # Small imbalances can add up to a large error, as on a slow chain, so look at the distance too.
    distance, faults = apart(given, best.flows), [c.fault for c in met.values() if not c.holds]
    unique = np.bincount(rows.owner[: rows.pairs], optimal).max() == 1
    if rows.average:  # actions of unequal bias may lead to recurrent classes of equal gain
        unique = unique and claim.passage is None and len(best.recurrent_classes) == 1
    if not rows.limits and unique and np.isfinite(best.flows).all():
        mark.numbers["difference"], near = float(distance.max()), (distance <= room).all()
    elif faults or rows.pairs > SEARCHED or (distance <= room).all():
        near = True
    else:
        nearby = _best_nearby(judge, flow, room, limited=True)
        near = nearby is not None and _is_optimal(judge, nearby)
    if near and not faults:
        return mark

    if factor := common_factor(given, best.flows, room):
        hint = " The start's weights add to 1, and the occupancy is not normalised."
        mark.faults += [
            f"Every number is {factor:.4g} times the right one.{hint * (not rows.average)}"
        ]
    # A feasible flow has a gap only because it uses actions that lose, so name those.
    *feasibility, _, _ = met.values()
    mark.faults += [condition.fault for condition in feasibility if not condition.holds]
    losing = ~optimal & (given > room)
    if claim.passage is not None:
        losing |= np.isinf(judge.losses) & (claim.passage > ACCURACY)
    mark.faults += judge.better_actions(np.flatnonzero(losing))
    mark.faults = mark.faults or faults[::-1]
    if not mark.faults:
        wrong = np.flatnonzero(distance > room)
        said = (
            f"For {rows.describe(k)} it has {given[k]:.9g}, and the optimum {best.flows[k]:.9g}."
            for k in wrong
        )
        mark.faults = first_few(said, len(wrong))
        met["near an optimal flow"] = Condition(distance[wrong].max(), room[wrong].max())
    return mark


def _best_nearby(judge: Judge, flow: Floats, room: Floats, limited: bool) -> Claim | None:
    """The best flow that balances exactly, from the start, and is within `room` of this one."""
    reduction = ConstrainedReduction(judge.rows.question, judge.rows.limits)
    program = WholeProgram(reduction.problem)
    real = np.flatnonzero(reduction.origin >= 0)
    ends = [np.maximum(flow + way * room, 0.0) / reduction.unit for way in (-1, 1)]
    program.confine(real, *(end[reduction.origin[real]] for end in ends))
    try:
        found = program.answer(reduction.goal if limited else reduction.goal.keeping([]))
    except NoOptimumError:
        return None
    return claims.of_limited_program(judge.rows, found, reduction)


def _is_optimal(judge: Judge, claim: Claim) -> bool:
    best, gross = judge.reference, np.abs(claim.equations.reward[: len(claim.flow)]) @ claim.flow
    allowed = (judge.tol or ACCURACY * max(float(gross), judge.typical)) + best.error_bound
    return claim.earned >= judge.sign * best.objective - allowed
