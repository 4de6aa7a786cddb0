"""Policies that work out their action when asked, so that no state need be listed."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.approximate.features import OfStates, StateFunction
from dpopt.approximate.simulators import TabularSpace
from dpopt.approximate.spaces import Noise, Space
from dpopt.core import labels
from dpopt.core.builders.decisions import chunks
from dpopt.core.mdp import MDP
from dpopt.core.pickling import HoldsFunctions
from dpopt.core.policy import Policy, PolicyLike
from dpopt.core.rules import HasPolicy
from dpopt.errors import ModelError
from dpopt.solvers.results.iterate import NotDefinedError

BATCH = 2**18  # pairs, outcomes or runs handled at a time
QUICK = 50_000_000  # the effort that takes a few seconds


PolicyOrResult: TypeAlias = PolicyLike | HasPolicy


class NotAllowedError(ModelError):
    """A policy named an action that its state does not have."""


class Rule(HoldsFunctions):
    """A decision rule as a function: `rule(state)` or `rule[state]` is the action.

    As for a `dp.Policy`, that is None in a terminal state, and probabilities by action where the
    rule randomises.
    """

    def __init__(self, space: Space, decide: OfStates, effort: int = 1) -> None:
        # `decide` maps many states, none terminal, to an action or a row of probabilities each.
        # `effort` is about how many simulated steps or outcomes one state takes.
        self.space, self.decide, self.effort = space, decide, effort
        self.batch = BATCH // len(space.actions)

    def _decisions(self, states: np.ndarray) -> np.ndarray:
        return np.concatenate([self.decide(states[at]) for at in chunks(len(states), self.batch)])

    def chances(self, states: np.ndarray) -> Floats:
        """States x actions of probabilities, for states as the rows of an array."""
        chosen = self._decisions(states)
        if chosen.ndim == 2:
            return chosen
        return (chosen[:, None] == np.arange(len(self.space.actions))).astype(float)

    def act(self, states: np.ndarray, noise: Noise) -> Ints:
        chosen, drawn = self._decisions(states), noise.random(len(states))
        if chosen.ndim == 1:
            return chosen
        edges = chosen.cumsum(axis=1)
        return (edges > drawn[:, None] * edges[:, -1:]).argmax(axis=1)

    def __call__(self, state: Hashable) -> Any:
        states = self.space.encode([state])
        if self.space.ended(states)[0]:
            return None
        chances = zip(self.space.actions.tolist(), self.chances(states)[0].tolist(), strict=True)
        taken = {action: chance for action, chance in chances if chance > 0}
        return taken if len(taken) > 1 else next(iter(taken))

    __getitem__ = __call__
    __iter__: Any = None  # or Python would try states 0, 1, 2, ... for ever

    def over(self, space: Space) -> "Rule":
        """The same policy for another description of the same states."""
        own = self.space
        if space.model is own.model:
            return self
        position = labels.lookup(space.actions, own.actions)
        who = "The policy" if own.model is not None else "A policy from a log, given no model=,"

        def decide(states: np.ndarray) -> Floats:
            chances = self.chances(own.encode(space.labels(states)))
            row, action = np.nonzero(chances)
            check_allowed(space, states[row], position[action], own.actions[action], who)
            moved = np.zeros((len(states), len(space.actions)))
            moved[row, position[action]] = chances[row, action]
            return moved

        return Rule(space, decide)

    def on(self, mdp: MDP) -> Policy:
        """The rule as a `dp.Policy` over the states of `mdp`."""
        table = self.space if mdp is self.space.model else TabularSpace(mdp, self.space.criterion)
        assert isinstance(table, TabularSpace)
        rule, acting = self.over(table), table.everywhere[~table.terminal]
        weights = np.zeros(mdp.dynamics.pairs)
        for at in chunks(len(acting), rule.batch):
            chances = rule.chances(acting[at])
            weights[table.pair[acting[at, 0]][chances > 0]] = chances[chances > 0]
        return Policy.from_weights(mdp, weights)

    def __repr__(self) -> str:
        return f"A policy for {self.space.kind}: policy[state] is the action."


class ModelRule(Rule, Policy):
    """A rule that is also a `Policy`. Its table is filled in when something first needs it."""

    @property
    def mdp(self) -> MDP:  # type: ignore[override]
        if self.space.exact is None:
            raise NotDefinedError(
                "The model is too large to list its states. Ask for policy[state], or estimate "
                "the policy's value with dp.approximate.simulate."
            )
        return self.space.exact

    @cached_property
    def _table(self) -> Policy:
        return self.on(self.mdp)

    __iter__ = Policy.__iter__
    choice = property(lambda self: self._table.choice)
    _weights = property(lambda self: self._table._weights)

    def __getitem__(self, state: Hashable) -> Any:
        return self._table[state] if "_table" in vars(self) else self(state)

    def __repr__(self) -> str:
        return Rule.__repr__(self) if self.slow else Policy.__repr__(self)

    def _repr_html_(self) -> Any:
        return None if self.slow else Policy._repr_html_(self)

    @property
    def slow(self) -> bool:
        """Whether the table would take too long to fill in unasked."""
        mdp = self.space.exact
        return mdp is None or (len(mdp.states) * self.effort > QUICK and "_table" not in vars(self))


def check_allowed(
    space: Space, states: np.ndarray, actions: Ints, named: Any, who: str = "The policy"
) -> None:
    allowed = space.feasible(states)
    if (wrong := (actions < 0) | ~allowed[np.arange(len(states)), actions]).any():
        at = int(wrong.argmax())
        offered = [labels.show(action) for action in space.actions[allowed[at]]]
        raise NotAllowedError(
            f"{who} takes action {labels.show(named[at])} in {space.describe(states[at])}, "
            f"which allows {', '.join(offered[:12])}{', ...' * (len(offered) > 12)}."
        )


def from_function(space: Space, function: Callable[[Any], Any]) -> Rule:
    rows = StateFunction(space, function, "The policy")

    def decide(states: np.ndarray) -> Ints:
        given = rows(states)
        named = given[:, 0] if given.shape[1] == 1 else list(map(tuple, given.tolist()))
        if any(isinstance(action, Mapping) for action in named[:1]):
            raise ModelError("A function that randomises needs a model given as a dp.MDP.")
        known = space.actions.astype(int) if space.actions.dtype == bool else space.actions
        actions = labels.lookup(known, named)
        check_allowed(space, states, actions, named)
        return actions

    return Rule(space, decide)


def as_rule(space: Space, given: Any, exploration: float = 0.0) -> Rule:
    """A policy in any form; None acts at random, as any policy does with chance `exploration`."""

    def at_random(states: np.ndarray) -> Floats:
        allowed = space.choices(states)
        return allowed / allowed.sum(axis=1, keepdims=True)

    if given is None:
        return Rule(space, at_random)
    rule = _read(space, getattr(given, "policy", given))
    if not exploration:
        return rule
    return Rule(space, lambda s: (1 - exploration) * rule.chances(s) + exploration * at_random(s))


def _read(space: Space, given: Any) -> Rule:
    listed = isinstance(given, ModelRule) and isinstance(space, TabularSpace) and not given.slow
    if isinstance(given, Rule) and not listed:
        return given.over(space)
    if not isinstance(space, TabularSpace):
        if isinstance(given, Policy):
            return _read(TabularSpace(given.mdp, space.criterion), given).over(space)
        return from_function(
            space, given.__getitem__ if isinstance(given, Mapping | pd.Series) else given
        )
    policy = space.criterion.read_policy(space.model, given)
    if not policy.randomised:
        actions = space.model.action_codes[policy.choice]
        return Rule(space, lambda states: actions[states[:, 0]])
    # In a uniformised model an action is drawn at each tick, so it needs its share of the time.
    shares = np.append(space.criterion.time_shares(policy), 0.0)
    return Rule(space, lambda states: shares[space.pair[states[:, 0]]])
