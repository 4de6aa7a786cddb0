"""What is asked: a model, a criterion and a start."""

from typing import Any, NamedTuple

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError


class _Asked(NamedTuple):
    mdp: MDP
    criterion: Criterion
    start: Floats
    start_description: str


class Question(_Asked):
    """A model, a criterion that applies to it, and where the process starts."""

    @property
    def as_asked(self) -> "Question":
        """The question with the model's own rewards or costs."""
        return self

    @property
    def goal(self) -> str:
        """What the objective measures, in words."""
        return self.criterion.describe(self.mdp)


def check_arguments(mdp: MDP, criterion: Criterion) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(f"The first argument must be a dp.MDP, not a {type(mdp).__name__}.")
    if not isinstance(criterion, Criterion):
        raise ModelError(
            "The criterion must be dp.Discounted(0.95), dp.Average(), dp.Total() or "
            f"dp.FiniteHorizon(12), not {criterion!r}."
        )
    criterion.check(mdp)


def ask(mdp: MDP, criterion: Criterion, start: Any = None) -> Question:
    check_arguments(mdp, criterion)
    if start is None and mdp.start is None:
        uniform = np.full(len(mdp.states), 1 / len(mdp.states))
        return Question(mdp, criterion, uniform, "uniform over all states")
    weights = labels.distribution(mdp.states, mdp.start if start is None else start)
    used = np.flatnonzero(weights)
    where = (
        f"state {labels.show(mdp.states[used[0]])}"
        if len(used) == 1
        else f"spread over {len(used):,} states"
    )
    return Question(mdp, criterion, weights, where + " (the model's own start)" * (start is None))
