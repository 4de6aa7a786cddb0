"""What every approximate method returns."""

from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from dpopt.analysis.simulation import Simulation
from dpopt.approximate.features import OfStates
from dpopt.approximate.rules import ModelRule, Rule
from dpopt.approximate.simulators import TabularSpace
from dpopt.approximate.spaces import Space
from dpopt.approximate.walks import simulate
from dpopt.core.builders.decisions import chunks
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.pickling import HoldsFunctions
from dpopt.core.question import Question, ask
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.results.summary import Summarised, Summary, number
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import evaluate, solve


@dataclass(eq=False, repr=False)
class Approximation(Summarised, HoldsFunctions):
    """What every approximate method returns: a policy with no proof that it is optimal.

    Whatever needs the exact model raises `ModelError` if that is unknown or too large.

    Attributes:
        policy: a `Rule`: `policy[state]` is the action. If the exact model is known it is also a
            `dp.Policy`.
        bound: a figure that the optimal objective is proved not to beat, or None.
        parameters: the coefficients of the features, or the parameters of a rule.
        history: earlier iterates, of the methods that improve one policy after another.
        method: the function's name.
        criterion: what the policy was chosen for.
        seconds: how long the method took.
    """

    method: str
    space: Space
    decide: OfStates
    began: float
    facts: dict[str, str]
    effort: int = 1
    value_fn: OfStates | None = None  # the estimated value, or bias, as a reward
    q: OfStates | None = None
    gain: float | None = None
    bound: float | None = None
    parameters: Any = None
    history: list["Approximation"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.seconds, space = perf_counter() - self.began, self.space
        self.criterion: Criterion = space.criterion
        if self.value_fn is None and (q := self.q) is not None:
            self.value_fn = lambda states: q(states).max(axis=1)
        self.policy = (ModelRule if space.has_table else Rule)(space, self.decide, self.effort)

    @property
    def mdp(self) -> MDP:
        """The exact model."""
        if self.space.exact is None:
            raise NotDefinedError(
                "This needs the exact model, which is unknown or too large. Use .simulate() or "
                ".value_of(state), or .loss_on(mdp) if you have the model."
            )
        return self.space.exact

    @property
    def question(self) -> Question:
        return ask(self.mdp, self.criterion)

    def _values(self, states: np.ndarray) -> np.ndarray:
        if self.value_fn is None or (self.space.average and self.gain is None):
            raise NotDefinedError(f"{self.method} estimates no value. Use .evaluation.value.")
        if self.gain is not None:
            return np.full(len(states), self.space.sign * self.gain)
        values, acting = np.zeros(len(states)), ~self.space.ended(states)
        if acting.any():
            values[acting] = self.value_fn(states[acting])
        return self.space.sign * values + 0.0

    def value_of(self, state: Any) -> float:
        """The method's own estimate of a state's value; under `Average`, of the gain."""
        return float(self._values(self.space.encode([state]))[0])

    def _everywhere(self, function: OfStates) -> np.ndarray:
        """A function of states at each state of the exact model; 0 where it is terminal."""
        mdp, space = self.mdp, self.space
        acting = np.flatnonzero(np.diff(mdp.dynamics.offsets))
        tabular = isinstance(space, TabularSpace)
        states = acting[:, None] if tabular else space.encode(mdp.states[acting])
        found = np.concatenate([function(states[at]) for at in chunks(len(states), 4096)])
        table = np.zeros((len(mdp.states), *found.shape[1:]))
        table[acting] = found
        return table

    @cached_property
    def value(self) -> pd.Series:
        """`value_of` each state. It is an estimate: `evaluation.value` is what the policy earns."""
        name = "gain" if self.space.average else "value"
        return pd.Series(self._everywhere(self._values), self.mdp.states, name=name)

    @property
    def q_values(self) -> pd.Series:
        """The method's own estimate for each state and action; NaN where it has none."""
        if self.q is None:
            raise NotDefinedError(f"{self.method} has no Q-values. Use .evaluation.q_values.")
        q = self._everywhere(self.q)[self.mdp.owner, self.mdp.action_codes]
        known = np.where(np.isfinite(q), self.space.sign * q + 0.0, np.nan)
        return pd.Series(known, self.mdp.pairs, name="q_value")

    @cached_property
    def evaluation(self) -> Evaluation:
        """The policy's exact value."""
        table = self.policy if isinstance(self.policy, ModelRule) else self.policy.on(self.mdp)
        return evaluate(self.mdp, self.criterion, table)

    @cached_property
    def optimum(self) -> Solution:
        """The exact solution."""
        return solve(self.mdp, self.criterion)

    @property
    def loss(self) -> float | None:
        """How much worse than optimal the policy truly is, from the start; None without a table."""
        return None if self.space.exact is None else _loss(self.optimum, self.evaluation)

    @property
    def relative_loss(self) -> float | None:
        """`loss` as a share of the optimal objective."""
        if not (loss := self.loss):
            return loss
        size = abs(self.optimum.objective)
        return loss / size if 0 < size < np.inf else np.inf

    def loss_on(self, mdp: MDP) -> float:
        """`loss` in a model with the same states, such as the one behind a log."""
        optimum = solve(mdp, self.criterion)
        return _loss(optimum, evaluate(mdp, self.criterion, self.policy.on(mdp)))

    def simulate(
        self, *, runs: int | None = None, periods: int | None = None, seed: int = 0
    ) -> Simulation:
        """Estimate the policy's objective, on random numbers that the method did not use.

        Args:
            runs: how many, with the default of `dp.approximate.simulate`.
            periods: counted in each run, likewise.
            seed: the same seed gives different policies common random numbers.
        """
        if self.space.model is None:
            raise NotDefinedError("A log cannot be run. Give the method the model, as model=.")
        return simulate(
            self.space.model, self.criterion, self, runs=runs, periods=periods, seed=seed
        )

    def summary(self) -> Summary:
        """The method's run and the policy's true loss, as they are printed."""
        facts = {"method": f"{self.method} on {self.space.kind}, {self.seconds:.3f} s"} | self.facts
        if self.space.exact is None:
            facts["true loss"] = "unknown without the exact model: test the policy before using it"
        elif getattr(self.policy, "slow", False):
            facts["true loss"] = "slow to work out: ask for .loss"
        else:
            facts["criterion"] = self.question.goal
            facts["start"] = self.question.start_description
            facts["policy's objective"] = number(self.evaluation.objective)
            facts["optimum"] = number(self.optimum.objective)
            facts["true loss"] = f"{self.loss:.4g} ({self.relative_loss:.2%})"
        return Summary("Approximate policy (not proved optimal)", facts, [], [])


def _loss(optimum: Solution, policy: Evaluation) -> float:
    """Their difference, or 0 if their error bounds cover it."""
    gap = optimum.mdp.sign * (optimum.objective - policy.objective)
    return gap if gap > optimum.error_bound + policy.error_bound else 0.0
