"""Asking one question of a library model at wider and wider truncations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from math import ceil
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
import pandas as pd

from dpopt.algorithms.budget import Budget
from dpopt.core.builders.truncation import in_full, recipe_of
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.written import as_state
from dpopt.errors import ConvergenceError, DpoptError, InfeasibleError, LabelError, TooLargeError
from dpopt.solvers.carrying import could_be_state, known_sizes
from dpopt.solvers.movement import time_at_caps
from dpopt.solvers.results.evaluation import Evaluation

# A model is widened while its `work` is below one of these.
TRIFLING = 30_000  # to be sure that limits are infeasible
CHEAP = 300_000  # to give the values of more states
PATIENT = 1_000_000  # with no sign that the answer will settle
AFFORDABLE = 6_000_000
SLOWLY = 1.25  # the growth of a cap that the policy keeps away from

Result = TypeVar("Result")


def work(mdp: MDP) -> int:
    """About what a model costs to build and solve, counted in pairs."""
    models = [stage.dynamics for stage in set(mdp.periods) or [mdp]]
    return sum(model.pairs + model.entries // 4 + 8 * model.states for model in models)


def sizes(mdp: MDP) -> dict[str, int]:
    return {name: cap.size for name, cap in mdp.truncations.items()}


def advice(mdp: MDP) -> str:
    chosen = " and ".join(f"{name}={size}" for name, size in sizes(mdp).items())
    return (
        f"The model chose {chosen}. Give it a cap of your own, which then is part of it, and see "
        "whether the result moves with that cap."
    )


def _listed_by(terminal_value: Any, mdp: MDP) -> MDP | None:
    """The truncation whose every state this lists, so that it says nothing about a wider one."""
    if not isinstance(terminal_value, list | tuple | np.ndarray | pd.Series | Mapping):
        return None
    return next((m for m in known_sizes(mdp) if len(m.states) == len(terminal_value)), None)


def first_wide_enough(
    own: MDP, first: MDP, criterion: Criterion, fits: Callable[[MDP], bool]
) -> MDP:
    """The first truncation of `own` that `fits`, from `first` on; `first` if no cheap one does."""
    recipe, model = recipe_of(own.truncations), first
    if recipe is None or _listed_by(criterion.terminal_value, own) is not None:
        return first
    with suppress(TooLargeError):
        while not (fitting := fits(model)) and work(model) <= CHEAP:
            caps = {name: size * 3 // 2 + 1 for name, size in sizes(model).items()}
            model = recipe.resized(caps, None)
        if fitting:
            return model
    return first


class Widening(Generic[Result]):
    """`compute` answers the question for any truncation of `mdp`."""

    def __init__(
        self,
        mdp: MDP,
        criterion: Criterion,
        compute: Callable[[MDP], Result],
        budget: Budget | None = None,
        relist: Callable[[MDP], MDP] = in_full,
    ) -> None:
        """`relist` gives a model the pairs that the question needs, if it has only a shortlist."""
        self.relist = relist
        self.mdp, self.criterion, self.compute = mdp, criterion, compute
        self.budget, self.recipe = budget or Budget(), recipe_of(mdp.truncations)
        if (listed := _listed_by(criterion.terminal_value, mdp)) is not None:
            self.mdp, self.recipe = listed, None
        # Each step makes the states two or three times as many.
        levels = getattr(mdp.states, "levels", [])
        self.growth = 1 + 1 / max(sum(len(level) > 2 for level in levels), 1)

    def answers(self, first: MDP | None = None, most: int = AFFORDABLE) -> Iterator[Result]:
        """From the first model, and then from wider ones until one takes the `most` work.

        It passes over a model that lacks a state which the question names, or is infeasible.
        """
        model: MDP | None = self.relist(first or self.mdp)
        complaint, answered = "", False
        while model is not None:
            try:
                result = self.compute(model)
            except LabelError as error:
                model = self._holding(model, error)
            except InfeasibleError as error:
                if str(error) == complaint and work(model) > TRIFLING:
                    raise  # the message says how far the limits can be met, and that has not moved
                limit, complaint = PATIENT if complaint else AFFORDABLE, str(error)
                model = self._wider(model, limit) or blame(model, error)
            except ConvergenceError:
                if not answered:
                    raise
                return
            else:
                yield result
                shares = time_at_caps(result) if isinstance(result, Evaluation) else None
                model, answered = self._wider(model, most if answered else AFFORDABLE, shares), True

    def narrower(self, model: MDP) -> Result | None:
        """The answer at a narrower truncation than this, if there is one."""
        with suppress(DpoptError):
            smaller = self._resized({name: size // SLOWLY for name, size in sizes(model).items()})
            return None if smaller is None else self.compute(smaller)
        return None

    def _resized(self, caps: Mapping[str, float]) -> MDP | None:
        if self.recipe is not None and self.budget.left:
            with suppress(TooLargeError):
                model: MDP = self.recipe.resized(
                    {n: ceil(s) for n, s in caps.items()}, self.criterion
                )
                return self.relist(model)
        return None

    def _wider(
        self, model: MDP, most: int, shares: Mapping[str, float] | None = None
    ) -> MDP | None:
        """Every cap grows; most of all those at which the policy spent time."""
        caps = {}
        for name, size in sizes(model).items():
            pressed = not shares or len(shares) == 1 or shares[name] > 1e-3 * max(shares.values())
            caps[name] = size * (self.growth if pressed else min(self.growth, SLOWLY)) + 1
        if self.recipe and self.recipe.caps.stepwise and "capacity" in caps:
            caps["capacity"] = 2 * model.truncations["capacity"].size
        return self._resized(caps) if work(model) <= most else None

    def _holding(self, model: MDP, error: LabelError) -> MDP:
        """A wider model that may have the missing state. If none can, the error is raised."""
        state, caps = as_state(error.state), sizes(model)
        parts: Any = state if isinstance(state, tuple) else (state,)
        if could_be_state(model, state):
            # A cap limits each variable or their sum. A backlog is a negative stock.
            for name, size in caps.items():
                for need in [-min(parts)] if name == "max_backlog" else [max(parts), sum(parts)]:
                    if need > size:
                        return self._resized(caps | {name: SLOWLY * need}) or blame(model, error)
        raise error


def blame(mdp: MDP, error: DpoptError) -> NoReturn:
    error.args = (f"{error}\nA truncation may be the cause. {advice(mdp)}",)
    raise error
