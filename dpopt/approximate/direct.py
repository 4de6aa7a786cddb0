"""Direct search over the parameters of a rule, with no value function.

A table scores each candidate exactly, and a simulator with common random numbers. scipy tries every
candidate if there are few, and otherwise runs differential evolution.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from math import prod
from time import perf_counter
from typing import Any

import numpy as np
from scipy import optimize

from dpopt.approximate.results import Approximation
from dpopt.approximate.rules import NotAllowedError, Rule, from_function
from dpopt.approximate.simulators import Model, TabularSpace, simulator
from dpopt.approximate.spaces import generator
from dpopt.approximate.walks import returns, sizes
from dpopt.core.builders.decisions import settings
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.discounted import is_number
from dpopt.errors import ModelError
from dpopt.solvers.solve import evaluate

POPULATION = 8  # candidates for each parameter


def policy_search(
    model: Model,
    criterion: Criterion,
    rule: Callable[..., Any],
    parameters: Mapping[str, Any],
    *,
    evaluations: int = 300,
    runs: int | None = None,
    periods: int | None = None,
    seed: int = 0,
) -> Approximation:
    """Find the best `parameters` of `rule(state, **parameters)`, such as s and S.

    Candidates that take an action which is not allowed are passed over.

    Args:
        model: a `dp.MDP`, a `dp.SystemEquation` or a Gymnasium environment.
        criterion: `Discounted`, `Average` or `Total`.
        rule: a function from a state and the parameters to an action.
        parameters: for each name, a range or list of values, or a tuple (low, high) of reals.
        evaluations: about the most candidates to try.
        runs: for each candidate, as in `simulate`; not for a `dp.MDP`, which is evaluated exactly.
        periods: in each of those runs.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The best candidate's policy, with its values in `parameters`.

    Raises:
        ModelError: a parameter has no valid range, or no candidate keeps to the allowed actions.

    Examples:
        >>> import dpopt as dp
        >>> def cut_from(age, oldest):
        ...     return "cut" if age >= oldest else "wait"
        >>> forest = dp.models.forest()
        >>> best = policy_search(forest, dp.Discounted(0.9), cut_from, {"oldest": range(4)})
        >>> best.parameters, best.loss  # never cut
        ({'oldest': 3}, 0.0)
    """
    began, space = perf_counter(), simulator(model, criterion)
    ranges, budget = _ranges(parameters), whole(evaluations, "evaluations")
    listed = [not isinstance(values, tuple) for values in parameters.values()]
    if isinstance(space, TabularSpace) and (runs, periods) != (None, None):
        raise ModelError("A dp.MDP scores each candidate exactly: leave out runs= and periods=.")
    if not callable(rule):
        raise ModelError("rule must be a function of the state and the parameters.")
    refusals: list[str] = []

    def named(point: Any) -> dict[str, Any]:
        entries = zip(parameters.items(), listed, np.ravel(point).tolist(), strict=True)
        return {name: values[round(x)] if chosen else x for (name, values), chosen, x in entries}

    def candidate(point: Any) -> Rule:
        return from_function(space, partial(rule, **named(point)))

    @cache
    def shortfall(*point: float) -> float:
        try:
            if isinstance(space, TabularSpace):
                table = candidate(point).on(space.model)
                return -space.sign * evaluate(space.model, criterion, table).objective
            act = candidate(point).act
            return -returns(space, act, *sizes(space, runs, periods), generator(seed)).totals.mean()
        except NotAllowedError as error:
            refusals.append(f"With {settings(parameters, named(point).values())}: {error}")
            return np.inf

    def score(point: Any) -> float:
        return shortfall(*np.ravel(point).tolist())

    if exhaustive := all(listed) and prod(high + 1 for _, high in ranges) <= budget:
        best = optimize.brute(score, [slice(0, high + 1) for _, high in ranges], finish=None)
    else:
        generations = max(budget // (POPULATION * len(ranges)) - 1, 1)
        options = {"popsize": POPULATION, "tol": 0, "polish": False, "integrality": listed}
        best = optimize.differential_evolution(
            score, ranges, maxiter=generations, rng=generator(seed), **options
        ).x
    if len(refusals) == (tried := shortfall.cache_info().currsize):
        raise ModelError(f"No candidate keeps to the allowed actions. {refusals[0]}")
    found = named(best)
    facts = {
        "parameters": settings(found, found.values()),
        "candidates": f"all {tried:,}" if exhaustive else f"{tried:,}, by differential evolution",
    }
    if refusals:
        facts["passed over"] = f"{len(refusals):,}. {refusals[0]}"
    ends = zip(found, np.ravel(best), ranges, strict=True)
    if edge := [name for name, x, (low, high) in ends if x in (low, high) and high - low > 1]:
        facts["at the end of its range"] = ", ".join(edge)
    return Approximation(
        "policy_search", space, candidate(best).decide, began, facts, parameters=found
    )


def _ranges(parameters: Any) -> list[tuple[Any, Any]]:
    """The ends of each real parameter's interval, or of the positions in its list of values."""
    if not (isinstance(parameters, Mapping) and parameters):
        raise ModelError('parameters must be a dict, as in {"s": range(20), "S": range(80)}.')
    ranges = []
    for name, given in parameters.items():
        if isinstance(given, range | list | np.ndarray) and len(given):
            ranges.append((0, len(given) - 1))
        elif (
            isinstance(given, tuple)
            and len(given) == 2
            and all(map(is_number, given))
            and -np.inf < given[0] < given[1] < np.inf
        ):
            ranges.append(given)
        else:
            raise ModelError(
                f"Parameter {name!r} needs a range, a list or a tuple (low, high), not {given!r}."
            )
    return ranges
