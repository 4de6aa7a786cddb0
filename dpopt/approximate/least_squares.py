"""Least-squares policy iteration, of Lagoudakis and Parr.

Each action has its own coefficients: q(s, a) = φ(s)·w[a]. A policy π is evaluated by LSTD-Q, which
makes the error r + γ q(s', π) - q(s, a) orthogonal to the features, and then improved on q. Since q
is not π's true value, improvement can cycle. That is chattering, and it raises.
"""

from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.special import softmax

from dpopt.algorithms.kernels.base import Floats, Mask
from dpopt.approximate.batches import Batch, first_best
from dpopt.approximate.features import Features, prepared
from dpopt.approximate.logs import gather, support
from dpopt.approximate.regression import orthonormal, usual_features
from dpopt.approximate.results import Approximation
from dpopt.approximate.rules import PolicyOrResult
from dpopt.approximate.simulators import Model
from dpopt.approximate.spaces import generator
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.discounted import is_number
from dpopt.errors import ConvergenceError, ModelError, TooLargeError

MAX_COEFFICIENTS = 6_000
CONVERGED = 1e-3  # what a conservative step could still gain, as a share of the rewards' spread


class _Evaluator:
    """LSTD-Q, in a basis that is orthonormal over each action's pairs."""

    def __init__(self, batch: Batch, here: Floats, after: Floats) -> None:
        self.batch, self.after, self.bases, self.tests = batch, after, {}, {}
        for action, pairs in batch.by_action.items():
            inputs, weight = here[batch.owner[pairs]], batch.weight[pairs]
            self.bases[action] = orthonormal(inputs, weight)
            self.tests[action] = (inputs @ self.bases[action] * weight[:, None]).T
        self.ends = np.cumsum([len(test) for test in self.tests.values()])
        if self.ends[-1] > MAX_COEFFICIENTS:
            raise TooLargeError(
                f"Features x actions make {self.ends[-1]:,} coefficients, above the limit of "
                f"{MAX_COEFFICIENTS:,}. Use fewer features, or fitted_value_iteration."
            )

    def _project(self, by_pair: Floats) -> Floats:
        return np.concatenate([self.tests[a] @ by_pair[p] for a, p in self.batch.by_action.items()])

    def __call__(self, policy: Floats) -> tuple[Floats, float | None]:
        """Features x actions of coefficients, and the gain, for a policy at the successors."""
        batch, matrix = self.batch, np.eye(self.ends[-1])
        for (action, basis), end in zip(self.bases.items(), self.ends, strict=True):
            if len(used := np.flatnonzero(policy[:, action])):
                ahead = batch.moves[:, used] @ (self.after[used] * policy[used, action, None])
                block = self._project(ahead[batch.row]) @ basis
                matrix[:, end - basis.shape[1] : end] -= batch.space.discount * block
        ones = self._project(np.ones(len(batch.reward)))
        if batch.space.average:  # the mean of q stands for the gain, which pins q's level
            matrix += np.outer(ones, ones / batch.weight.sum())
        try:
            solution = np.linalg.solve(matrix, target := self._project(batch.reward))
            if not np.abs(solution).max(initial=0) <= 1e11 * np.abs(target).max(initial=0):
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError:
            raise ConvergenceError(
                "A policy has no least-squares value: it may never end, or split the states into "
                "separate classes. Try conservative=True, dp.Discounted or other features."
            ) from None
        coefficients = np.zeros((self.after.shape[1], policy.shape[1]))
        parts = np.split(solution, self.ends[:-1])
        for (action, basis), part in zip(self.bases.items(), parts, strict=True):
            coefficients[:, action] = basis @ part
        gain = float(ones @ solution / batch.weight.sum())
        return coefficients, gain if batch.space.average else None


def _improved(q: Floats, allowed: Mask, temperature: float) -> Floats:
    if temperature:
        return softmax(np.where(allowed, q / temperature, -np.inf), axis=1)
    first = first_best(np.where(allowed, q, -np.inf))
    return (first[:, None] == np.arange(q.shape[1])).astype(float)


def least_squares_policy_iteration(
    source: pd.DataFrame | Model,
    criterion: Criterion,
    features: Features | None = None,
    *,
    conservative: bool = False,
    temperature: float = 0.0,
    max_iterations: int = 300,
    neighbours: int | str | None = None,
    model: Model | None = None,
    samples: int | None = None,
    base: PolicyOrResult | None = None,
    seed: int = 0,
) -> Approximation:
    """Evaluate by least squares and improve, from the policy that acts at random.

    `conservative` and `temperature` are cures for chattering. With either, the policy may
    randomise.

    Args:
        source: a log, as for `estimate_model`; or a model or an environment to sample.
        criterion: `Discounted`, `Average` or `Total`.
        features: as in `fitted_value_iteration`; by default a quadratic.
        conservative: step k moves only 2/(k + 1) of the way to the improved policy.
        temperature: improve softly, with probabilities in proportion to exp(q / temperature).
        max_iterations: the most policies to evaluate.
        neighbours: for a log or an environment. An action counts in a state only if the data take
            it in one of this many nearest states, itself included. By default 1, or 30 if states
            are continuous; "all" trusts the fit everywhere.
        model: the model behind a log, to rule out infeasible actions and report the true loss.
        samples: states of a model, by default all of a table's or else 2,000; or transitions of an
            environment, by default 20,000. A log is used whole.
        base: the policy whose runs supply those samples; by default random.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The last policy, with features x actions in `parameters` and the others in `history`.

    Raises:
        ModelError: the method cannot take this model, criterion or option.
        ConvergenceError: the policies chatter or do not converge. Its `solution` is the last one.

    Examples:
        >>> import dpopt as dp
        >>> toymaker = dp.models.toymaker()
        >>> result = least_squares_policy_iteration(toymaker, dp.Discounted(0.9))
        >>> result.value.round(1).tolist()  # Howard's optimal values
        [22.2, 12.3]
    """
    if not (is_number(temperature) and 0 <= temperature < np.inf):
        raise ModelError(f"temperature must be a number, 0 or more, not {temperature!r}.")
    began, most = perf_counter(), whole(max_iterations, "max_iterations")
    batch = gather(source, criterion, model, samples, base, generator(seed))
    basis = prepared(batch.space, usual_features(features, None), batch.everywhere)
    allowed = support(batch, basis, neighbours)
    after, choices = basis(batch.successors), allowed(batch.successors)
    evaluator = _Evaluator(batch, basis(batch.states), after)
    visits = np.bincount(batch.row, batch.weight) @ batch.moves / batch.weight.sum()
    spread = batch.reward.std() or abs(batch.reward[0])

    def q(coefficients: Floats, states: np.ndarray) -> Floats:
        return np.where(allowed(states), basis(states) @ coefficients, -np.inf)

    def decide(mixture: list[Floats], states: np.ndarray) -> Floats:
        at, mask = basis(states), allowed(states)
        total = sum(k * _improved(at @ w, mask, temperature) for k, w in enumerate(mixture, 1))
        return total / np.sum(total, axis=1, keepdims=True)

    policy = choices / choices.sum(axis=1, keepdims=True)
    mixture: list[Floats] = []
    history: list[Approximation] = []
    seen: dict[int, int] = {}
    for count in range(1, most + 1):
        coefficients, gain = evaluator(policy)
        values = after @ coefficients
        step = _improved(values, choices, temperature) - policy
        mixture = [*mixture, coefficients] if conservative else [coefficients]
        result = Approximation(
            "least_squares_policy_iteration",
            batch.space,
            partial(decide, mixture),
            began,
            {"data": batch.describe(), "iterations": f"{count:,}"},
            q=partial(q, coefficients),
            gain=gain,
            parameters=batch.space.sign * coefficients + 0.0,
            history=history.copy(),
        )
        history.append(result)
        if conservative:
            settled = visits @ np.abs((step * values).sum(axis=1)) <= CONVERGED * spread
        else:
            settled = np.abs(step).max(initial=0) <= 1e-7
        if settled or not (step * values).any():
            return result
        policy = np.maximum(policy + step * (2 / (count + 1) if conservative else 1), 0)
        met = seen.setdefault(hash(policy.round(12).tobytes()), count)
        if met < count and not conservative:
            raise ConvergenceError(
                f"The policies chatter: iteration {count} repeats the policy of iteration {met}. "
                "Pass conservative=True or a higher temperature=, or use other features.",
                result,
            )
    advice = "Raise max_iterations=" if conservative else "Pass conservative=True"
    raise ConvergenceError(
        f"The policy has not settled after {most:,} iterations. {advice}.", result
    )
