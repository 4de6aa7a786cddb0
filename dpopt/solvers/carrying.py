"""Carrying a policy, or a start, from one truncation of a library model to another."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, cached_property
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Ints, Mask
from dpopt.core import labels
from dpopt.core.builders.truncation import recipe_of
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.policy_forms import split_periods
from dpopt.core.written import as_state, with_own_labels
from dpopt.errors import ModelError
from dpopt.solvers.movement import UNSEEN, share_of_time
from dpopt.solvers.options import Options
from dpopt.solvers.results.evaluation import Evaluation, distortion
from dpopt.solvers.results.iterate import Edge

GUESSED = 1e-4  # the share of time that a table may spend in states that it does not list
RARE = 1e-8  # under limits, the share of time in all the states whose action may be changed
ANY_ACTION = object()


def could_be_state(mdp: MDP, label: Any) -> bool:
    """Whether it has the form of this library model's states: so many whole numbers."""
    parts: Any = label if isinstance(label, tuple) else (label,)
    whole = all(isinstance(part, Real) and part % 1 == 0 for part in parts)
    return whole and len(parts) == mdp.states.nlevels


def known_sizes(mdp: MDP) -> list[MDP]:
    """This model and the wider ones made from it. A bare array may follow any one's order."""
    recipe = recipe_of(mdp.truncations)
    return [mdp, *(m for m in (recipe.built if recipe else []) if len(m.states) >= len(mdp.states))]


def labelled(mdp: MDP, given: Any) -> Any:
    """A start, or numbers by state, in a form that fits a wider truncation of this model too."""
    if not mdp.truncations:
        return given
    for model in known_sizes(mdp) if isinstance(given, list | np.ndarray) else ():
        if np.shape(given) == (len(model.states),):
            return pd.Series(given, model.states)
    return labels.matched(as_state, given)


def carried(options: Options, own: MDP, model: MDP, criterion: Criterion) -> Options:
    """With warm starts and an order for `model`, from those for `own` or any other truncation."""
    value, policy, order = (
        labelled(own, options.initial_value),
        options.initial_policy,
        options.order,
    )
    if isinstance(value, Mapping) and all(state in value for state in own.states):
        value = pd.Series(value)
    if isinstance(value, pd.Series) and value.index.nlevels == model.states.nlevels:
        value = value.reindex(model.states).ffill().bfill()
    if policy is not None:
        policy = Rule(own, criterion, policy).on(model)
    if order is not None and model is not own:
        order = labels.one_or_many(order)
        order += [*model.states.difference(own.states).difference(order)]
    return replace(options, initial_value=value, initial_policy=policy, order=order)


def with_wider_actions(result: Evaluation, wider: Evaluation, edge: Edge) -> Policy:
    """The result's policy, but at the edge that of a model in which the edge is further off."""
    hidden, policy = np.atleast_2d(edge.value).copy(), result.policy
    if isinstance(policy, MixedPolicy):
        return policy
    # A blocked action may tie with the best, so a state's value can be right and its action not.
    blocked = cache(lambda mdp: distortion(mdp) > 0.5)
    for period, mdp in enumerate(result.criterion.models(result.mdp)):
        hidden[period] |= blocked(mdp)[policy.at(period).choice]
    if getattr(result, "constrained", False):  # the limits tie together the states that it visits
        owner = np.concatenate([stage.mdp.owner for stage in result.stages])
        visits = np.bincount(owner, result.flows, len(result.mdp.states))
        rarest = np.sort(visits)
        hidden = hidden & (visits < rarest[rarest.cumsum() > RARE * visits.sum()][0])
    return with_actions_of(policy, wider.policy, hidden.reshape(edge.value.shape))


def with_actions_of(policy: Policy, other: Policy, states: Mask) -> Policy:
    """In these states, by period if need be, take the other's action if the model has it."""
    if isinstance(policy, MixedPolicy) or isinstance(other, MixedPolicy):
        return policy

    @cache
    def pairs_in(narrow: MDP, wide: MDP) -> Ints:
        owner = wide.states.get_indexer(narrow.states)[narrow.owner]
        return _pairs(wide, owner, narrow.action_labels[narrow.action_codes])

    def changed(rule: Policy, theirs: Policy, among: Mask) -> Policy:
        if not among.any():
            return rule
        mdp = rule.mdp
        weights = np.append(theirs.weights, 0.0)[pairs_in(mdp, theirs.mdp)]
        among = among & (np.bincount(mdp.owner, weights) > 1 - 1e-12)
        return Policy.from_weights(mdp, np.where(among[mdp.owner], weights, rule.weights))

    if not isinstance(policy, TimedPolicy):
        return changed(policy, other, states)
    return TimedPolicy([changed(r, other.at(t), states[t]) for t, r in enumerate(policy.rules)])


def _pairs(mdp: MDP, owner: Ints, actions: Any) -> Ints:
    """As `mdp.find_pairs`, with -1 where the state lacks the action."""
    codes, width = labels.lookup(mdp.action_labels, actions), len(mdp.action_labels)
    keys = pd.Index(mdp.owner.astype(np.int64) * width + mdp.action_codes)
    return keys.get_indexer(np.where(codes < 0, -1, owner.astype(np.int64) * width + codes))


class _Clipping(MDP):
    """A model that reads an action which a cap rules out as the state's action at that cap."""

    clipped: Mask  # the states in which it has done so

    def find_pairs(self, owner: Ints, actions: Any) -> Ints:
        found = _pairs(self, owner, actions)
        met = np.flatnonzero(sum(cap.pairs for cap in self.truncations.values()))
        at_cap = np.full(len(self.states), -1)
        at_cap[self.owner[met]] = met
        for k in np.flatnonzero(found < 0):
            action, pair = actions[k], at_cap[owner[k]]
            if action is ANY_ACTION:
                found[k] = self.dynamics.offsets[owner[k]]
            elif pair >= 0 and self._is_past(action, pair):
                found[k], self.clipped[owner[k]] = pair, True
            else:
                super().find_pairs(owner[[k]], [action])  # raises
        return found

    def _is_past(self, action: Any, pair: int) -> bool:
        if self.action_labels.name != "order":
            return action in self.action_labels
        whole = isinstance(action, Real) and action % 1 == 0
        return whole and action > self.action_labels[self.action_codes[pair]]


def _clipping(mdp: MDP, clipped: Mask) -> MDP:
    parts: dict[str, Any] = {field.name: getattr(mdp, field.name) for field in fields(mdp)}
    parts["periods"] = tuple(_clipping(period, clipped) for period in mdp.periods)
    vars(model := _Clipping(**parts))["clipped"] = clipped
    return model


class _Table:
    """A table as a function of any state. Past its ends it goes on as in the nearest state."""

    def __init__(self, actions: dict[Any, Any], has_backlog: bool) -> None:
        self.actions, states = actions, np.array(list(actions))
        self.low, self.high = states.min(0).tolist(), states.max(0).tolist()
        # Below the deepest backlog, a table that orders up to a level goes on doing so.
        deepest: list[Any] = (
            [actions[self.low], actions.get(self.low + 1)] if has_backlog else [None]
        )
        self.orders_up = all(isinstance(a, Real) for a in deepest) and deepest[0] == deepest[1] + 1

    def __call__(self, state: Any) -> Any:
        if state in self.actions:
            return self.actions[state]
        if isinstance(state, tuple):
            nearest = tuple(map(min, map(max, state, self.low), self.high))
            return self.actions.get(nearest, ANY_ACTION)
        if self.orders_up and state < self.low:
            return self.actions[self.low] + self.low - state
        return self.actions.get(min(max(state, self.low), self.high), ANY_ACTION)

    def guesses(self, states: pd.Index) -> Mask:
        """The states for which it does not say what to do."""
        known = (s in self.actions or (self.orders_up and s < self.low) for s in states)
        return ~np.fromiter(known, bool)


class Rule:
    """A user's policy for a library model, which can be read at any truncation."""

    def __init__(self, mdp: MDP, criterion: Criterion, given: Any) -> None:
        self.mdp, self.criterion, self.given = mdp, criterion, with_own_labels(mdp, given)
        self.own: Policy | None = None  # if it fits the user's model as it stands
        self._tables: list[_Table] = []
        with suppress(ModelError):
            self.own = criterion.read_policy(mdp, given)

    @cached_property
    def _function(self) -> Any:
        return self._as_function(self.given)

    def on(self, mdp: MDP) -> Policy:
        return self._on(mdp, np.zeros(len(mdp.states), bool))

    def clipped(self, mdp: MDP) -> pd.Index:
        """The states in which a cap of this model rules out its action."""
        self._on(mdp, clipped := np.zeros(len(mdp.states), bool))
        return mdp.states[clipped]

    def _on(self, mdp: MDP, clipped: Mask) -> Policy:
        if mdp is self.mdp and self.own is not None:
            return self.own
        if isinstance(mixed := self.own or self.given, MixedPolicy):
            parts = [(p, Rule(self.mdp, self.criterion, part)) for p, part in mixed.components]
            return MixedPolicy([(chance, part._on(mdp, clipped)) for chance, part in parts])
        try:
            policy = self.criterion.read_policy(_clipping(mdp, clipped), self._function)
        except (LookupError, ValueError):
            if self.own is None or self._tables:
                raise
            self.given = self.own  # a function that looks its actions up may know no other states
            del self._function
            return self._on(mdp, clipped)
        return self.criterion.read_policy(mdp, policy)

    def is_exact(self, result: Evaluation) -> bool:
        """Whether the policy fits, and in no state meets a cap that changes what happens."""
        if result.mdp is not self.mdp or self.own is None:
            return False
        parts = getattr(self.own, "components", [(1.0, self.own)])
        rules = (rule for _, policy in parts for rule in getattr(policy, "rules", [policy]))
        return all(rule.weights @ distortion(rule.mdp) <= UNSEEN for rule in rules)

    def check_coverage(self, result: Evaluation) -> None:
        """Refuse a result that rests on states which a table does not list."""
        if not self._tables or result.policy is self.own:
            return
        stages, tables = result.criterion.models(result.mdp), cycle(self._tables)
        guessed = [next(tables).guesses(stage.states)[stage.owner] for stage in stages]
        if share_of_time(result, guessed) > GUESSED:
            raise ModelError(
                "The policy reaches states for which it has no action, past the truncation that "
                "the model chose. Give it as a function of the state, or give the model a cap. "
                "If it came from dp.solve, solve again from this start."
            )

    def _as_function(self, given: Any) -> Callable[[Any], Any] | list[Any]:
        """One function of the state, or one for each period."""
        if callable(given):
            return given
        rules = getattr(given, "rules", given)
        if (parts := split_periods(given)) is not None and "component" not in given:
            rules = list(parts.values())
        forms = Mapping | pd.Series | pd.DataFrame
        listed = self.criterion.horizon and isinstance(rules, list | tuple)
        if listed and all(callable(rule) or isinstance(rule, forms) for rule in rules):
            return list(map(self._as_function, rules))
        actions = _actions(given)
        if not _fits(actions, self.mdp, isinstance(given, Policy)):
            return self._as_function(self._in_order(given))
        self._tables.append(_Table(actions, "max_backlog" in self.mdp.truncations))
        return self._tables[-1]

    def _in_order(self, given: Any) -> Policy:
        """A list or a matrix is in the order of the user's model, or of a solution's wider one."""
        try:
            return self.criterion.read_policy(self.mdp, given)
        except ModelError:
            for wider in known_sizes(self.mdp)[1:]:
                with suppress(ModelError):
                    return self.criterion.read_policy(wider, given)
            raise


def _actions(given: Any) -> dict[Hashable, Any]:
    """The action by state, if this names its states."""
    if isinstance(given, Policy):
        given = given.to_series()
    if isinstance(given, pd.DataFrame) and {"state", "action"} <= set(given.columns):
        actions: dict[Hashable, Any] = {}
        chances = given["probability"] if "probability" in given else np.ones(len(given))
        for state, action, chance in zip(given["state"], given["action"], chances, strict=True):
            actions.setdefault(state, {})[action] = chance
        return {s: next(iter(a)) if list(a.values()) == [1] else a for s, a in actions.items()}
    return dict(given.items()) if isinstance(given, Mapping | pd.Series) else {}


def _fits(actions: dict[Hashable, Any], mdp: MDP, is_policy: bool) -> bool:
    """Whether its states are of this model's kind. Only a `Policy` may lack some of them."""
    with suppress(ValueError):  # states of several lengths
        states = np.array(list(actions))
        shaped = states.dtype.kind == "i" and states[0].size == mdp.states.nlevels
        return shaped and (is_policy or all(state in actions for state in mdp.states))
    return False
