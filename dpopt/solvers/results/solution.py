"""An optimal policy, and how it was found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.problem import RELATIVE, Answer
from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.core.question import Question
from dpopt.solvers.results.evaluation import Evaluation, by_pair
from dpopt.solvers.results.iterate import History

LIMIT_COLUMNS = [
    *("constraint", "usage", "limit", "slack", "shadow_price"),
    *("price_below", "price_above", "valid_from", "valid_to"),
]


@dataclass
class Run:
    """How a solution came about."""

    method: str
    tol: float | None = None
    iterations: int = 0
    seconds: float = 0.0
    polishing: int = 0
    converged: bool = True
    history: History = field(default_factory=History)
    engine: str = "dpopt"  # what did the work, for the cross-check's table


class Solution(Evaluation):
    """What `solve` returns.

    Attributes:
        error_bound: no state's value (or gain) is further than this from the optimum.
        method, iterations, seconds: the run.
        polishing: the steps of policy improvement taken after the method itself had finished.
        converged: False only for the solution that a `ConvergenceError` carries.
        history: the iterates, if `history=True` was given.
    """

    constrained = False  # if so, the policy is optimal from its start, and not from every state

    def __init__(self, question: Question, answer: Answer, run: Run) -> None:
        super().__init__(question, answer)
        self.run, self.method, self.iterations, self.seconds = (
            run,
            run.method,
            run.iterations,
            run.seconds,
        )
        self.polishing, self.converged, self.history = run.polishing, run.converged, run.history

    @property
    def constraints(self) -> pd.DataFrame:
        """A row for each constraint."""
        return pd.DataFrame(columns=LIMIT_COLUMNS)

    @cached_property
    def slack(self) -> Floats:
        """Each pair's v - Q as a reward, which rounding may make slightly negative."""
        value = np.concatenate([stage.value[stage.mdp.owner] for stage in self.stages])
        return np.subtract(value, self.q, out=np.zeros_like(value), where=value != self.q)

    @cached_property
    def _ties(self) -> Floats:
        """For each pair, the slack that the error bound cannot tell from none."""
        limits = []
        for mdp, _, ahead in self.stages:
            model = mdp.dynamics
            size = dyn.expected_by_row(model, np.nan_to_num(np.abs(ahead), posinf=0.0))
            size = size[model.row_of_pair] + np.abs(model.reward)
            limit = np.full(model.pairs, 2 * self.error_bound)
            if self.answer.gain is not None:
                limit = limit * self.criterion.clock(mdp).time + RELATIVE * np.abs(model.reward)
            elif self.run.tol is None and self.converged:
                limit = np.minimum(limit, 20 * RELATIVE * size)
            limits.append(limit + 64 * EPSILON * size)
        return np.concatenate(limits)

    @property
    def reduced_costs(self) -> pd.Series:
        """What taking an action once loses against the optimum; 0 for every optimal action.

        In a model given by rates it is per unit of time, as that model's amounts are.
        """
        losses = np.where(self.slack > self._ties, self.slack, 0.0)
        if self.mdp.continuous:
            losses /= self.criterion.clock(self.mdp).time
        return by_pair(self.question, losses, "reduced_cost")

    @cached_property
    def optimal_actions(self) -> pd.Series:
        """For each state, the list of all actions that tie for best within the error bound."""
        sizes = np.cumsum([stage.mdp.dynamics.pairs for stage in self.stages])[:-1]
        by_stage = {}
        for period, tied in enumerate(np.split(self.slack <= self._ties, sizes)):
            mdp = self.stages[period].mdp
            actions: list[list[Any]] = [[] for _ in range(len(mdp.states))]
            names = mdp.action_labels[mdp.action_codes[tied]]
            for state, action in zip(mdp.owner[tied].tolist(), names, strict=True):
                actions[state].append(action)
            by_stage[period] = pd.Series(actions, mdp.states, name="optimal_actions")
        return pd.concat(by_stage, names=["period"]) if self.answer.value.ndim == 2 else by_stage[0]

    def _title(self) -> str:
        return "Optimal policy" if self.converged else "Best policy so far (NOT converged)"

    def _facts(self) -> dict[str, str]:
        effort = f"{self.iterations:,} iteration{'s' * (self.iterations != 1)}"
        effort += self._afterwards()
        return super()._facts() | {"method": f"{self.method}, {effort}, {self.seconds:.3f} s"}

    def _afterwards(self) -> str:
        if not (self.polishing or self.method.endswith("_lp")):
            return ""
        steps = f"{self.polishing} improvement{'s' * (self.polishing != 1)}"
        return f", then polished by policy iteration ({steps})"
