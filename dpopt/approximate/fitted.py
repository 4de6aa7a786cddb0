"""Value iteration with a regression after each backup.

    fitted value iteration   v <- fit of  max over a of  r + γ E v(s')
    fitted Q-iteration       q <- fit of  r + γ max over a' of q(s', a')

Targets are frozen while each fit runs. The backup is a contraction in the maximum norm, but a fit
may expand in that norm, so the iteration can diverge; that raises. Under `Average` it is relative
value iteration: each step is halved, for aperiodicity, and its mean, the gain, is taken off.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats
from dpopt.approximate.batches import Batch, greedy, lookahead, sampled
from dpopt.approximate.features import Features, prepared
from dpopt.approximate.logs import gather, support
from dpopt.approximate.regression import Predict, Regressor, fitter, usual_features
from dpopt.approximate.results import Approximation
from dpopt.approximate.rules import PolicyOrResult
from dpopt.approximate.simulators import Model, simulator
from dpopt.approximate.spaces import generator
from dpopt.approximate.walks import sample_states
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.errors import ConvergenceError

CONVERGED = 1e-11  # a change this small, relative to the values, ends the iteration
DIVERGED = 1e3  # times the largest reward, which no exact backup's change exceeds
MAX_ITERATIONS = 20_000
Refit = Callable[[Floats], tuple[Floats, Floats]]


def _iterate(
    batch: Batch, refit: Refit, backup: Floats, weight: Floats, iterations: Any, regressor: Any
) -> tuple[float | None, dict[str, str]]:
    """Run `refit`, from targets to their fit and its backup. Returns the gain, and the facts."""
    space, values, changes = batch.space, np.zeros(len(backup)), []
    if iterations is None and regressor is not None:  # a noisy fit never converges
        iterations = space.horizon(0.01, 100)
    most = max(MAX_ITERATIONS, 2 * space.horizon(CONVERGED, 0))
    largest, gain = np.abs(batch.reward).max(), None
    for _ in range(most if iterations is None else whole(iterations, "iterations")):
        if space.average:
            gain = float(np.average(backup - values, weights=weight))
            backup = (values + backup - gain) / 2
        fitted, backup = refit(backup)
        changes.append(float(np.abs(fitted - values).max()))
        values = fitted
        # Compare with the median value, so that one huge value does not loosen the test; but
        # with the largest once the changes stop falling, since its rounding then dominates.
        stalled = len(changes) > 1 and changes[-1] >= changes[-2]
        settled = changes[-1] <= CONVERGED * (np.max if stalled else np.median)(np.abs(values))
        if settled or not changes[-1] <= DIVERGED * largest:
            break
    growing = len(changes) > 5 and (np.diff(changes[-6:]) > 1e-9 * largest).all()
    if not changes[-1] <= DIVERGED * largest or (growing and changes[-1] > largest):
        raise ConvergenceError(
            f"The fitted values diverge: the first iteration changed them by {changes[0]:.3g}, and "
            f"iteration {len(changes):,} by {changes[-1]:.3g}. Fits that only average cannot "
            "diverge: try aggregation features or trees. Or use linear_program."
        )
    if iterations is None and not settled:
        raise ConvergenceError(
            f"The fitted values still change by {changes[-1]:.3g} after {most:,} iterations. Try "
            "other features, or give iterations= to accept an unsettled fit."
        )
    ending = "settled" if settled else f"the last changed a value by {changes[-1]:.3g}"
    return gain, {"data": batch.describe(), "iterations": f"{len(changes):,}; {ending}"}


def fitted_value_iteration(
    model: Model,
    criterion: Criterion,
    features: Features | None = None,
    *,
    regressor: Regressor | None = None,
    iterations: int | None = None,
    samples: int | None = None,
    base: PolicyOrResult | None = None,
    seed: int = 0,
) -> Approximation:
    """Alternate a backup with a regression of the value, and act greedily on the fit.

    Args:
        model: a `dp.MDP` or a `dp.SystemEquation`.
        criterion: `Discounted`, `Average` or `Total`.
        features: an array of states x features, a function of the state, `polynomial(...)` or
            `aggregation(...)`. By default a quadratic; for a regressor, the state variables.
        regressor: one of scikit-learn's; by default least squares on the features.
        iterations: by default least squares runs until it converges, and a regressor until
            discounting leaves 1% of the value, or 100 times without discounting.
        samples: how many states to fit on; by default all of a table's, or else 2,000.
        base: the policy whose runs supply those states; by default random.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The greedy policy, with the fitted `value`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.
        ConvergenceError: the values diverge, or least squares does not converge.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = fitted_value_iteration(toymaker, dp.Discounted(0.9))
        >>> result.value.round(1).tolist()  # Howard's optimal values
        [22.2, 12.3]
    """
    began, space, rng = perf_counter(), simulator(model, criterion, anywhere=True), generator(seed)
    batch = sampled(space, sample_states(space, samples, base, rng))
    basis = prepared(space, usual_features(features, regressor), batch.everywhere)
    here, after = basis(batch.states), basis(batch.successors)
    fit = fitter(regressor, here, batch.state_weight, rng)
    firsts = np.flatnonzero(np.diff(batch.owner, prepend=-1))  # each state's first pair
    expected = batch.moves @ after if regressor is None else None  # a linear fit commutes with E
    predict: Any = None

    def refit(targets: Floats) -> tuple[Floats, Floats]:
        nonlocal predict
        predict = fit(targets)
        ahead = batch.moves @ predict(after) if expected is None else predict(expected)
        q = batch.reward + space.discount * ahead[batch.row]
        return predict(here), np.maximum.reduceat(q, firsts)

    def value_fn(states: np.ndarray) -> Floats:
        return predict(basis(states))

    first = np.maximum.reduceat(batch.reward, firsts)
    gain, facts = _iterate(batch, refit, first, batch.state_weight, iterations, regressor)
    name, decide = "fitted_value_iteration", greedy(lookahead(space, value_fn))
    return Approximation(name, space, decide, began, facts, value_fn=value_fn, gain=gain)


def fitted_q_iteration(
    source: pd.DataFrame | Model,
    criterion: Criterion,
    features: Features | None = None,
    *,
    regressor: Regressor | None = None,
    iterations: int | None = None,
    neighbours: int | str | None = None,
    model: Model | None = None,
    samples: int | None = None,
    base: PolicyOrResult | None = None,
    seed: int = 0,
) -> Approximation:
    """Alternate a backup with a regression of each action's Q-value, as from a log.

    Args:
        source: a log, as for `estimate_model`; or a model or an environment to sample.
        criterion: `Discounted`, `Average` or `Total`.
        features: an array of states x features, a function of the state, `polynomial(...)` or
            `aggregation(...)`. By default a quadratic; for a regressor, the state variables.
        regressor: one of scikit-learn's; by default least squares on the features.
        iterations: by default least squares runs until it converges, and a regressor until
            discounting leaves 1% of the value, or 100 times without discounting.
        neighbours: for a log or an environment. An action counts in a state only if the data take
            it in one of this many nearest states, itself included. By default 1, or 30 if states
            are continuous; "all" trusts the fit everywhere.
        model: the model behind a log, to rule out infeasible actions and report the true loss.
        samples: states of a model, by default all of a table's or else 2,000; or transitions of an
            environment, by default 20,000. A log is used whole.
        base: the policy whose runs supply those samples; by default random.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The greedy policy, with the fitted `q_values`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.
        ConvergenceError: the values diverge, or least squares does not converge.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = fitted_q_iteration(toymaker, dp.Discounted(0.9))
        >>> result.value.round(1).tolist()  # Howard's optimal values
        [22.2, 12.3]
    """
    began, rng = perf_counter(), generator(seed)
    batch = gather(source, criterion, model, samples, base, rng)
    space, pairs_of = batch.space, batch.by_action
    basis = prepared(space, usual_features(features, regressor), batch.everywhere)
    allowed = support(batch, basis, neighbours)
    here, after, choices = basis(batch.states), basis(batch.successors), allowed(batch.successors)
    inputs = {a: here[batch.owner[pairs]] for a, pairs in pairs_of.items()}
    fits = {a: fitter(regressor, inputs[a], batch.weight[p], rng) for a, p in pairs_of.items()}
    predictors: dict[int, Predict] = {}

    def table(at: Floats, mask: np.ndarray) -> Floats:
        values = np.zeros(mask.shape[::-1])
        for action, predict in predictors.items():
            values[action] = predict(at)
        return np.where(mask, values.T, -np.inf)

    def refit(targets: Floats) -> tuple[Floats, Floats]:
        fitted = np.empty(len(targets))
        for action, pairs in pairs_of.items():
            predictors[action] = fits[action](targets[pairs])
            fitted[pairs] = predictors[action](inputs[action])
        return fitted, batch.reward + batch.expected_next(table(after, choices).max(axis=1))

    def q(states: np.ndarray) -> Floats:
        return table(basis(states), allowed(states))

    gain, facts = _iterate(batch, refit, batch.reward, batch.weight, iterations, regressor)
    return Approximation("fitted_q_iteration", space, greedy(q), began, facts, q=q, gain=gain)
