"""AlphaZero's scheme on a small scale: policy iteration in which tree search is the improvement.

Each round searches from some states, guided by a prior policy and with a fitted value at the
leaves. The value is then refitted to the search's returns, and the prior to its chosen actions.
"""

from time import perf_counter

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.batches import greedy
from dpopt.approximate.features import Features, OfStates, prepared
from dpopt.approximate.regression import Regressor, fitter, usual_features
from dpopt.approximate.results import Approximation
from dpopt.approximate.rollouts import Rollouts
from dpopt.approximate.rules import PolicyOrResult, Rule, as_rule
from dpopt.approximate.simulators import Model, TabularSpace, simulator
from dpopt.approximate.spaces import counted, generator
from dpopt.approximate.trees import Search
from dpopt.approximate.walks import sample_states
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion

FIRST_RUNS = 16


def alpha_zero(
    model: Model,
    criterion: Criterion,
    features: Features | None = None,
    *,
    regressor: Regressor | None = None,
    iterations: int = 10,
    simulations: int | None = None,
    depth: int = 2,
    samples: int | None = None,
    base: PolicyOrResult | None = None,
    seed: int = 0,
) -> Approximation:
    """Alternate tree search with refitting a value and a prior, on the same features.

    Args:
        model: a `dp.MDP` or a `dp.SystemEquation`.
        criterion: `Discounted`, `Average` or `Total`.
        features: an array of states x features, a function of the state, `polynomial(...)` or
            `aggregation(...)`. By default a quadratic; for a regressor, the state variables.
        regressor: one of scikit-learn's; by default least squares on the features.
        iterations: the rounds of searching and refitting.
        simulations: the paths tried from a state; by default 32 for each action, and at least 256.
        depth: the decisions on a path.
        samples: the states searched in a round, from runs of the prior; by default all of a
            table's, or else 2,000.
        base: the first prior, and by its rollouts the first value; by default random.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The policy that searches with the last value and prior; `history` has the earlier rounds'.

    Raises:
        ModelError: the method cannot take this model, criterion or option.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = alpha_zero(toymaker, dp.Average(), iterations=2)
        >>> round(result.evaluation.objective, 6)  # the optimal gain
        2.0
    """
    began, space, rng = perf_counter(), simulator(model, criterion, anywhere=True), generator(seed)
    prior, rounds = as_rule(space, base), whole(iterations, "iterations")
    history: list[Approximation] = []

    def draw() -> tuple[np.ndarray, Floats]:
        sampler = None if samples is None and isinstance(space, TabularSpace) else prior
        return counted(sample_states(space, samples, sampler, rng))

    states, weight = draw()
    basis = prepared(space, usual_features(features, regressor), states)

    def fitted_value(targets: Floats) -> OfStates:
        predict = fitter(regressor, basis(states), weight, rng)(targets)
        return lambda at: predict(basis(at))

    def fitted_prior(chosen: Ints) -> Rule:
        inputs, actions = basis(states), np.unique(chosen)
        predictors = [fitter(regressor, inputs, weight, rng)(1.0 * (chosen == a)) for a in actions]

        def chances(at: np.ndarray) -> Floats:
            shares, inputs = np.zeros((len(at), len(space.actions))), basis(at)
            shares[:, actions] = np.stack([predict(inputs) for predict in predictors], axis=1)
            shares = np.maximum(shares, 1e-6) * space.feasible(at)
            return shares / shares.sum(axis=1, keepdims=True)

        return Rule(space, chances)

    value = fitted_value(Rollouts(space, prior, FIRST_RUNS, None, rng)(states))
    q = Search(space, simulations, depth, rng).over(prior, value)
    for count in range(1, rounds + 1):
        found, search = q(states), Search(space, simulations, depth, rng)
        value, prior = fitted_value(found.max(axis=1)), fitted_prior(found.argmax(axis=1))
        q = search.over(prior, value)
        facts = {"rounds": f"{count:,}, of {len(states):,} states", "each state": search.describe()}
        result = Approximation(
            "alpha_zero", space, greedy(q), began, facts, search.effort, q=q, history=history.copy()
        )
        history.append(result)
        states, weight = draw()
    return result
