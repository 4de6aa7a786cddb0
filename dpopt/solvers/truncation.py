"""Answering a question about a library model as if it had none of the caps that it chose.

Unless a proof covers the question, it is answered at wider and wider caps until the answer stops
moving. What movement is left joins the error bound. A model with no recipe can only be checked.
"""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from dpopt.core.builders.truncation import recipe_of
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ConvergenceError, ModelError
from dpopt.solvers.carrying import with_wider_actions
from dpopt.solvers.movement import DERIVED, Finding, Movement, by_time_at_caps, time_at_caps
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import Edge, Estimate
from dpopt.solvers.solution import Solution
from dpopt.solvers.widening import CHEAP, PATIENT, Widening, advice, work

LOOSE = 500  # times the usual error, 1e-4 in all, is accepted where no wider model is affordable
ENOUGH = 100  # states with a value

Settled = TypeVar("Settled", bound=Evaluation)
Shown = TypeVar("Shown", bound=Estimate)


def is_truncated(mdp: Any) -> bool:
    return isinstance(mdp, MDP) and bool(mdp.truncations)


def is_proven(mdp: MDP, criterion: Criterion) -> bool:
    """Whether the caps are known to change no optimal value, if there are no limits."""
    recipe = recipe_of(mdp.truncations)
    covered = recipe is not None and type(criterion).__name__ in recipe.caps.safe_for
    return covered and isinstance(criterion.terminal_value, Real)


def _is_proven_optimum(result: Evaluation) -> bool:
    """A limit that binds voids the proof. So does another objective, whose model has no recipe."""
    if not (isinstance(result, Solution) and is_proven(result.mdp, result.criterion)):
        return False
    table = result.limited.table if result.limited else None
    slack = table is None or ((table["slack"] > 0) & (table["shadow_price"] == 0)).all()
    return bool(slack) and not result.own_program


def settled(
    widening: Widening[Settled],
    tol: float | None = None,
    is_exact: Callable[[Evaluation], bool] = _is_proven_optimum,
) -> Settled:
    """The answer without truncations: on the user's own model if that is wide enough.

    `is_exact` says whether a result needs no comparison.
    """
    movement: Movement | None = None
    previous: Any = None
    result: Any = None
    try:
        for result in widening.answers():
            if is_exact(result):
                return _exact(result)
            # With several variables, a wider model costs much more than a narrower one.
            large = result.mdp.states.nlevels > 1 and work(result.mdp) > CHEAP / 3
            if previous is None:
                narrower = widening.narrower(result.mdp) if large else None
                movement = None if narrower is None else Movement(narrower, result, tol)
            else:
                movement = Movement(previous, result, tol)
                found = movement.finding(previous)
                if found.excess <= 1 and (work(result.mdp) > CHEAP or _shows(found, widening.mdp)):
                    policy = with_wider_actions(previous, result, found.edge)
                    return previous.within(found.edge, policy)
            if movement and large and (found := movement.finding(result)).excess <= 1:
                return result.within(found.edge)
            if movement and work(result.mdp) > PATIENT:  # go on only for a clear gain
                excess = movement.finding(result).excess
                # Two more steps are affordable, and they are three times as long as the last.
                hopeless = movement.diverges or excess * movement.lasting**3 > LOOSE
                if hopeless or (not tol and excess <= DERIVED):
                    break
            previous = result
    except ConvergenceError as error:
        if result is not None and not widening.budget.left:  # as a model was built or compared
            raise _out_of_time(widening, result) from None
        _unbounded(error.solution)
        raise
    if movement and (excess := movement.finding(result, last=True).excess) <= (1 if tol else LOOSE):
        return result.within(movement.finding(result, 1 if tol else 4 * max(excess, 1), True).edge)
    if not widening.budget.left:
        raise _out_of_time(widening, result)
    return checked(result, tol, movement)


def _out_of_time(widening: Widening[Settled], result: Settled) -> ConvergenceError:
    return ConvergenceError(
        f"The solve {widening.budget.out_of_time} while it was widening the model's truncation. "
        "Raise the limit. This error's .solution holds the best policy so far.",
        _unbounded(result),
    )


def checked(result: Settled, tol: float | None = None, movement: Movement | None = None) -> Settled:
    """Accept a result that cannot be widened, if it keeps away from the caps."""
    if not result.mdp.truncations or not np.isfinite(result.objective):
        return result
    if _is_proven_optimum(result):
        return _exact(result)
    found = by_time_at_caps(result)
    if found.excess <= LOOSE and found.edge.error <= (tol or np.inf) / 2:
        return result.within(found.edge)
    seen = ""
    if movement and movement.diverges:
        seen = " A queue or a stock seems to grow without end, however wide that is."
    elif movement:
        seen = (
            f" The last widening that was affordable moved the objective from "
            f"{movement.narrow.objective:.6g} to {movement.wide.objective:.6g}."
        )
    raise ModelError(
        f"The policy spends {100 * max(time_at_caps(result).values()):.3g}% of its time at a "
        f"truncation that you did not choose, so the result may be wrong.{seen} "
        f"{advice(result.mdp)}"
    )


def like(found: Evaluation, result: Shown) -> Shown:
    """Another method's answer for the same model, with the edge that was found for the first."""
    if found.edge is None:
        return result
    # The movement was measured from the first answer, so that one's own error counts too.
    edge = found.edge._replace(error=found.edge.error and found.error_bound)
    if isinstance(result, Solution) and result.converged:
        return result.within(edge, with_wider_actions(result, found, edge))
    return result.within(edge)


def _exact(result: Settled) -> Settled:
    """Every value is right, but a cap that distorts may still spoil the Q-values of its pairs."""
    caps, recipe = result.mdp.truncations, recipe_of(result.mdp.truncations)
    spoilt = any(cap.distorts for cap in caps.values())
    if isinstance(result, Solution):
        spoilt = bool(recipe and recipe.caps.charges and not result.criterion.has_gain)
    if not spoilt:
        return result
    nowhere = np.zeros(result.answer.value.shape, bool)
    return result.within(Edge(nowhere, nowhere))


def _unbounded(result: Any) -> Any:
    """The best answer so far has no error bound, unless its truncation is proven."""
    if isinstance(result, Solution) and not _is_proven_optimum(result):
        result.error_bound, result.run = np.inf, replace(result.run, converged=False)
    return result


def refuse_overload(mdp: MDP, criterion: Criterion) -> None:
    recipe = recipe_of(mdp.truncations)
    if recipe and recipe.caps.overload and criterion.has_gain:
        raise ModelError(
            f"{recipe.caps.overload}, so the cost grows without end and has no long-run average. "
            f"Give the model a {list(mdp.truncations)[-1]}, or use a discount."
        )


def _shows(found: Finding, own: MDP) -> bool:
    """Whether it has values for the start, and for a fair share of the user's own states."""
    result, hidden = found.result, np.atleast_2d(found.edge.value)[0]
    if getattr(result, "constrained", False):  # then ties hide values that no widening would show
        return True
    enough = (~hidden).sum() >= min(len(own.states) / 3**own.states.nlevels, ENOUGH)
    return bool(enough and not hidden[result.question.start > 0].any())
