"""The approximate linear program of de Farias and Van Roy. For rewards, with v = Φw:

    minimise c·v   subject to   v(s) >= r(s, a) + γ E v(s')   for each pair.

A v that meets every constraint lies above the optimal value, whatever the features. Constraints are
generated: the most violated ones are added until none is left. Under `Average` a first program
finds the least gain g with g + v >= r + Pv, and a second one minimises c·v at that gain.
"""

from time import perf_counter
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.batches import Batch, greedy, lookahead, sampled
from dpopt.approximate.features import Features, prepared
from dpopt.approximate.results import Approximation
from dpopt.approximate.rules import PolicyOrResult
from dpopt.approximate.simulators import Model, TabularSpace, simulator
from dpopt.approximate.spaces import Space, generator
from dpopt.approximate.walks import sample_states
from dpopt.core import labels
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.errors import ConvergenceError, InfeasibleError, ModelError
from dpopt.solvers.lp.endings import NoOptimumError
from dpopt.solvers.lp.programs import Program, run
from dpopt.solvers.results.summary import number

PER_ROUND = 500  # constraints added at a time, or more if there are many features
SLACK = 1e-8  # a violation this small, relative to the terms of its constraint, is rounding


class UnboundedProgramError(ConvergenceError):
    """The sampled constraints leave the objective unbounded."""


def linear_program(
    model: Model,
    criterion: Criterion,
    features: Features,
    *,
    weights: labels.ByState | None = None,
    samples: int | None = None,
    base: PolicyOrResult | None = None,
    seed: int = 0,
) -> Approximation:
    """Fit a value that bounds the optimum, and act greedily on it.

    Args:
        model: a `dp.MDP` or a `dp.SystemEquation`.
        criterion: `Discounted`, `Average` or `Total`.
        features: an array of states x features, a function of the state, `polynomial(...)` or
            `aggregation(...)`.
        weights: on a table, each state's relevance c. By default states count equally, or as often
            as they are sampled.
        samples: keep only the constraints of this many states, drawn by `weights` or from runs; by
            default all of a table's, or else 2,000.
        base: the policy whose runs supply those states; by default random.
        seed: of the random numbers; the same seed gives the same result.

    Returns:
        The greedy policy, with the coefficients in `parameters`. Its `bound` on the optimum is None
        unless every constraint was checked and holds, which needs a table.

    Raises:
        ModelError: the method cannot take this model, criterion or option.
        InfeasibleError: no combination of the features meets the constraints.
        ConvergenceError: too few constraints were sampled, and the program is unbounded.

    Examples:
        >>> import dpopt as dp
        >>> forest, quadratic = dp.models.forest(ages=20), dp.approximate.polynomial(2)
        >>> result = linear_program(forest, dp.Discounted(0.9), quadratic)
        >>> result.bound >= result.optimum.objective >= result.evaluation.objective - 1e-9
        True
    """
    began, space = perf_counter(), simulator(model, criterion, anywhere=True)
    batch, relevance = _relevant(space, weights, samples, base, generator(seed))
    basis = prepared(space, features, batch.everywhere)
    generation = _Generation(batch, basis(batch.states), basis(batch.successors))
    objective = relevance @ generation.here
    if space.average:
        feasible, gain, flows = generation.solve(0 * objective, gain=None)
        # The bias is pinned at the most visited state, whose own constraints are dropped.
        anchor = int(batch.owner[generation.active[flows.argmax()]])
        relative = objective - generation.here[anchor]
        try:
            coefficients = generation.solve(relative, gain, exempt=anchor)[0]
        except (UnboundedProgramError, InfeasibleError):  # the anchor is not always reached
            coefficients = feasible
    else:
        coefficients = feasible = generation.solve(objective)[0]
        gain = 0.0
    coefficients, feasible = coefficients / generation.sizes, feasible / generation.sizes

    def value_fn(states: np.ndarray) -> Floats:
        return basis(states) @ coefficients

    bound, verdict = _certify(space, lambda states: basis(states) @ feasible, gain)
    used = f"{len(generation.active):,} generated from {batch.describe()}"
    return Approximation(
        "linear_program",
        space,
        greedy(lookahead(space, value_fn)),
        began,
        {"features": f"{len(feasible):,}", "constraints": used, "bound": verdict},
        value_fn=value_fn,
        gain=gain if space.average else None,
        bound=bound,
        parameters=space.sign * coefficients + 0.0,
    )


def _relevant(
    space: Space, weights: Any, samples: Any, base: Any, rng: np.random.Generator
) -> tuple[Batch, Floats]:
    """The pairs whose constraints count, and the relevance of their states."""
    if weights is None:
        batch = sampled(space, sample_states(space, samples, base, rng))
        return batch, batch.state_weight / batch.state_weight.sum()
    if not isinstance(space, TabularSpace) or base is not None:
        raise ModelError("weights= needs a dp.MDP and no base=, whose runs set the relevance.")
    given = labels.by_state(space.model.states, weights, "weights")[~space.terminal]
    if not (given.min() >= 0 and 0 < given.sum() < np.inf):
        raise ModelError("weights must be finite and at least 0, and positive in some state.")
    acting, given = space.everywhere[~space.terminal], given / given.sum()
    if samples is None:
        return sampled(space, acting), given
    batch = sampled(space, rng.choice(acting, whole(samples, "samples", 1, 10**8), p=given))
    return batch, batch.state_weight / samples


class _Generation:
    """The program over a growing set of pairs, with features and rewards scaled to about 1."""

    def __init__(self, batch: Batch, here: Floats, after: Floats) -> None:
        self.batch, self.sizes = batch, np.abs(here).max(axis=0)
        self.sizes[self.sizes == 0] = 1.0
        self.here = here / self.sizes
        self.ahead = batch.space.discount * (batch.moves @ after) / self.sizes
        paid = np.abs(batch.reward[batch.reward != 0])
        self.unit = float(np.median(paid)) if len(paid) else 1.0
        # |v| <= max|r| / (1 - γ), so this floor excludes no true value, and keeps the first few
        # programs bounded.
        largest = paid.max(initial=self.unit) / self.unit
        self.floor = -2 * largest / (1 - batch.space.discount or 1e-6)
        self.at_a_time, pairs = max(PER_ROUND, 10 * here.shape[1]), len(batch.reward)
        self.active = np.unique(np.linspace(0, pairs - 1, 2 * self.at_a_time).astype(int))

    def solve(
        self, objective: Floats, gain: float | None = 0.0, exempt: int = -1
    ) -> tuple[Floats, float, Floats]:
        """Coefficients, gain and duals. A gain of None is minimised; state `exempt` has no rows."""
        batch = self.batch
        while True:
            rows = self.active[batch.owner[self.active] != exempt]
            w, g, flows, floored = self._restricted(rows, objective, gain)
            here, ahead = (self.here @ w)[batch.owner], (self.ahead @ w)[batch.row]
            excess = batch.reward + ahead - here - g
            excess -= SLACK * (np.abs(here) + np.abs(batch.reward) + self.unit)
            excess[self.active] = excess[batch.owner == exempt] = 0.0
            if excess.max() <= 0:
                break
            worst_in_state = excess == batch.by_state(excess).max(1)[batch.owner]
            worst = np.flatnonzero((excess > 0) & worst_in_state)
            added = worst[np.argsort(-excess[worst])[: self.at_a_time]]
            self.active = np.append(self.active, added)
        if floored:
            raise UnboundedProgramError(
                "The approximate program is unbounded: too few constraints hold the features. "
                "Raise samples=, or use fewer features."
            )
        return w, g, flows

    def _restricted(
        self, rows: Ints, objective: Floats, gain: float | None
    ) -> tuple[Floats, float, Floats, bool]:
        batch, w, g = self.batch, cp.Variable(len(objective)), cp.Variable()
        matrix = sp.csr_array(self.here[batch.owner[rows]] - self.ahead[batch.row[rows]])
        goal = objective @ w + (g if gain is None else 0)
        constraints = [matrix @ w + g >= batch.reward[rows] / self.unit, goal >= self.floor]
        constraints += [] if gain is None else [g == gain / self.unit]
        program = Program(cp.Minimize(goal), constraints)
        try:
            run(program, None)
        except NoOptimumError:  # the floor rules out an unbounded program
            raise InfeasibleError(
                "No combination of these features meets the constraints. With discounting, a "
                "constant feature always does: add a column of ones."
            ) from None
        except ConvergenceError as error:
            raise ConvergenceError(
                "HiGHS failed on the approximate program. Use fewer or less alike features."
            ) from error
        floored = program.value <= self.floor * (1 - 1e-6)
        return self.unit * w.value, self.unit * float(g.value), constraints[0].dual_value, floored


def _certify(space: Space, value_fn: Any, gain: float) -> tuple[float | None, str]:
    """A bound on the optimal objective, or None, and the reason in words.

    If Tv <= v + ε in every state, then v* <= v + ε / (1 - γ); under `Average`, g* <= max(Tv - v).
    Both are computed from the model's own transitions, with the rounding error added to Tv - v.
    """
    if not isinstance(space, TabularSpace):
        return None, "none, since only the constraints of sampled states were checked"
    model, value = space.dynamics, np.where(space.terminal, 0.0, value_fn(space.everywhere))
    gap, noise = dyn.advantages(model, value)
    size = np.abs(value).max() + np.abs(model.reward) + abs(gain)
    if broken := int((gap - gain > 100 * SLACK * size).sum()):
        return None, f"none, since {broken:,} of all {model.pairs:,} constraints are violated"
    if space.average:
        best = float((gap + noise).max())
    elif model.one_minus_discount:
        violation = max((gap + noise).max(), 0.0)
        best = float(space.question.start @ value + violation / model.one_minus_discount)
    else:
        return None, "none, since without discounting even rounding in a constraint can add up"
    side = "most" if space.sign > 0 else "least"
    bound = space.sign * best + 0.0
    return bound, f"every constraint holds, so the optimum is at {side} {number(bound)}"
