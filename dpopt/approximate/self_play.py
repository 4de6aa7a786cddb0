"""AlphaZero's scheme on a small scale: policy iteration in which tree search is the improvement.

Each round searches from some states, guided by a prior and cut short by a value. The value is then
fitted to the returns that the search found, and the prior to the actions that it chose.
"""

from time import perf_counter
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.batches import greedy
from dpopt.approximate.features import OfStates, prepared
from dpopt.approximate.regression import fitter, usual_features
from dpopt.approximate.results import Approximation
from dpopt.approximate.rollouts import Rollouts
from dpopt.approximate.rules import Rule, as_rule
from dpopt.approximate.simulators import TabularSpace, simulator
from dpopt.approximate.spaces import distinct, generator
from dpopt.approximate.trees import Search
from dpopt.approximate.walks import sample_states
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion

FIRST_RUNS = 16


def alpha_zero(
    model: Any,
    criterion: Criterion,
    features: Any = None,
    *,
    regressor: Any = None,
    iterations: int = 10,
    simulations: int | None = None,
    depth: int = 2,
    samples: int | None = None,
    base: Any = None,
    seed: int = 0,
) -> Approximation:
    """Alternate tree search with refitting a value and a prior.

    The policy searches with the last value and prior. `history` holds each earlier round's.

    Args:
        features, regressor: as in `fitted_value_iteration`, for both the value and the prior.
        simulations, depth: as in `tree_search`.
        samples: the states searched in a round, from runs of the prior; by default all of a table.
        base: the first prior, and by its rollouts the first value; by default random.
    """
    began, space, rng = perf_counter(), simulator(model, criterion, anywhere=True), generator(seed)
    prior, rounds = as_rule(space, base), whole(iterations, "iterations")
    history: list[Approximation] = []

    def draw() -> tuple[np.ndarray, Floats]:
        playing = None if samples is None and isinstance(space, TabularSpace) else prior
        states, position = distinct(sample_states(space, samples, playing, rng))
        return states, np.bincount(position).astype(float)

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
