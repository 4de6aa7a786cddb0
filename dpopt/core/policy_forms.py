"""Reading a policy in whichever form it is given: a mapping, a function, a table or an array."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.labels import show
from dpopt.core.lanes import in_each_state
from dpopt.core.mdp import MDP
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.written import with_own_labels
from dpopt.errors import ModelError


def as_policy(mdp: MDP, given: Any, periods: int | None = None, as_typed: bool = False) -> Policy:
    """Read a policy in any of the forms that `evaluate` documents.

    With `as_typed`, a state's probabilities are left as they are, whatever they add to.
    """
    given = with_own_labels(mdp, given)
    if isinstance(given, MixedPolicy):
        return MixedPolicy([(p, as_policy(mdp, part, periods)) for p, part in given.components])
    if isinstance(given, pd.DataFrame) and {"component", "weight"} <= set(given.columns):
        parts = [rows for _, rows in given.groupby("component")]
        read = (as_policy(mdp, rows.drop(columns="component"), periods, as_typed) for rows in parts)
        return MixedPolicy([(rows["weight"].iloc[0], next(read)) for rows in parts])
    rules = _rules_by_period(mdp, given, periods)
    if periods is None:
        if rules is not None:
            raise ModelError("A policy that depends on the period needs a finite horizon.")
        return _stationary(mdp, given, as_typed)
    rules = [given] * periods if rules is None else rules
    if len(rules) != periods:
        raise ModelError(f"The policy has {len(rules)} periods, but the horizon has {periods}.")
    stages = {(id(mdp.at(t)), id(rule)): (mdp.at(t), rule) for t, rule in enumerate(rules)}
    known = {key: _stationary(*stage, as_typed) for key, stage in stages.items()}
    return TimedPolicy([known[id(mdp.at(t)), id(rule)] for t, rule in enumerate(rules)])


def _rules_by_period(mdp: MDP, given: Any, periods: int | None) -> list[Any] | None:
    """None if this is one rule for all periods."""
    if isinstance(given, TimedPolicy):
        return list(given.rules)
    if (parts := split_periods(given)) is not None:
        if list(parts) not in (list(range(len(parts))), list(range(1, len(parts) + 1))):
            listed = ", ".join(map(show, list(parts)[:12]))
            raise ModelError(
                f"The policy's periods must be 0, 1, 2, ... (or from 1), not {listed}."
            )
        return list(parts.values())
    forms = Mapping | pd.Series | pd.DataFrame | list | np.ndarray
    if periods is None or not isinstance(given, list | tuple | np.ndarray):
        return None
    by_period = all(isinstance(rule, forms) or callable(rule) for rule in given)
    return list(given) if by_period and not _is_one_rule(mdp, given, periods) else None


def split_periods(given: Any) -> dict[Any, Any] | None:
    """A table or a Series by its period, in order; None if it has none."""
    if isinstance(given, pd.DataFrame) and "period" in given:
        return {t: part.drop(columns="period") for t, part in given.groupby("period")}
    if (
        isinstance(given, pd.Series)
        and given.index.nlevels > 1
        and given.index.names[0] == "period"
    ):
        return {t: part.droplevel(0) for t, part in given.groupby(level=0)}
    return None


def is_matrix(given: Any) -> bool:
    """Whether this has rows and columns, without being a table of states and actions."""
    if isinstance(given, pd.DataFrame):
        return "action" not in given
    if isinstance(given, list):
        return bool(given) and all(isinstance(row, list | np.ndarray) for row in given)
    return sp.issparse(given) or (isinstance(given, np.ndarray) and given.ndim == 2)


def _is_one_rule(mdp: MDP, given: Any, periods: int) -> bool:
    """States x actions, and not periods x states. If both fit, floats are probabilities."""
    if not is_matrix(given) or is_matrix(given[0]):
        return False
    shape = len(given), len(given[0])
    if shape != (len(mdp.states), len(mdp.action_labels)):
        return False
    if shape != (periods, len(mdp.states)):
        return True
    return isinstance(given[0][0], float | np.floating) and mdp.action_labels.dtype.kind != "f"


def matrix_entries(mdp: MDP, given: Any, what: str) -> tuple[Ints, list[Any], Floats]:
    """The position of the state, the action and the number of each cell that is not 0 or empty."""
    owner, actions = np.arange(len(mdp.states)), mdp.action_labels.tolist()
    if isinstance(given, pd.DataFrame):
        given = given.set_index("state") if "state" in given else given
        owner, actions = labels.positions(mdp.states, given.index), given.columns.tolist()
        labels.positions(mdp.action_labels, actions, "action")
    cells = labels.numbers(given.toarray() if sp.issparse(given) else given, f"The {what}")
    if cells.shape != (len(owner), len(actions)):
        raise ModelError(
            f"The {what} has shape {cells.shape}, but as a matrix it needs a row for each of the "
            f"{len(owner):,} states and a column for each of the {len(actions):,} actions."
        )
    row, column = np.nonzero(np.nan_to_num(cells))
    return owner[row], [actions[k] for k in column], cells[row, column]


def _stationary(mdp: MDP, given: Any, as_typed: bool) -> Policy:
    if isinstance(given, Policy):
        if given.mdp.action_codes is mdp.action_codes:
            return Policy(mdp, given.choice, given._weights)
        given = given.to_frame()
    acting = ~dyn.terminals(mdp.dynamics)
    owner, actions, which, chances = _entries(mdp, given, acting)
    kept = np.flatnonzero(acting[owner])
    owner, chances = owner[kept], labels.numbers(chances, "The policy's probabilities")[kept]
    if (chances == 1).all() and (np.bincount(owner, minlength=len(acting)) == acting).all():
        return Policy(mdp, _choice(mdp, owner, actions, which[kept]))
    pairs = mdp.find_pairs(owner, [actions[k] for k in which[kept]])
    if len(bad := np.flatnonzero(~(chances >= 0))):
        raise ModelError(
            f"The policy gives {mdp.describe_pair(pairs[bad[0]])} probability {chances[bad[0]]:g}."
        )
    weights = np.bincount(pairs, chances, mdp.dynamics.pairs)
    totals = np.bincount(mdp.owner, weights, len(acting))
    allowed = 0.5 if as_typed else 1e-9
    if len(bad := np.flatnonzero(acting & ~(np.abs(totals - 1) < allowed))):
        state, total = show(mdp.states[bad[0]]), totals[bad[0]]
        if total == 0:
            raise ModelError(f"The policy has no action for state {state}.")
        raise ModelError(f"The policy's probabilities in state {state} add to {total:.10g}, not 1.")
    return Policy.from_weights(mdp, weights if as_typed else weights / totals[mdp.owner])


def _choice(mdp: MDP, owner: Ints, actions: list[Any], which: Ints) -> Ints:
    """The pairs of a policy that has one action in each state, in one pass over the model."""
    wanted, choice = np.full((2, len(mdp.states)), -1, np.int32)
    wanted[owner] = labels.lookup(mdp.action_labels, actions)[which]
    pairs = np.flatnonzero(mdp.action_codes == wanted.repeat(np.diff(mdp.dynamics.offsets)))
    choice[mdp.owner[pairs]] = pairs
    if len(lacking := np.flatnonzero(choice[owner] < 0)):
        choice[owner[lacking]] = mdp.find_pairs(
            owner[lacking], [actions[k] for k in which[lacking]]
        )
    return choice


def _without_arrays(action: Any) -> Any:
    """`np.where` makes an array even of one number."""
    if type(action) is tuple:
        return tuple(map(_without_arrays, action))
    return action[()] if type(action) is np.ndarray else action


def _entries(mdp: MDP, given: Any, acting: np.ndarray) -> tuple[Ints, list[Any], Ints, Any]:
    """For each choice given: its state's position, which of some actions, and its probability."""
    if is_matrix(given):
        owner, actions, chances = matrix_entries(mdp, given, "policy")
        return owner, actions, np.arange(len(owner)), chances
    if isinstance(given, pd.DataFrame):
        if not {"state", "action"} <= set(given.columns):
            raise ModelError("A policy table needs the columns state and action.")
        chances = given["probability"] if "probability" in given else np.ones(len(given))
        owner = labels.positions(mdp.states, given["state"])
        return owner, given["action"].tolist(), np.arange(len(owner)), chances
    which = None
    if isinstance(given, Mapping | pd.Series):
        owner = labels.positions(mdp.states, given.keys())
        choices = given.tolist() if isinstance(given, pd.Series) else list(given.values())
    elif callable(given):
        owner = np.flatnonzero(acting)
        choices, which = in_each_state(given, mdp.states if acting.all() else mdp.states[acting])
        if {np.ndarray, tuple} & set(map(type, choices)):
            choices = list(map(_without_arrays, choices))
    elif isinstance(given, Sequence | np.ndarray) and len(given) == len(acting):
        owner, choices = np.arange(len(acting)), list(given)
    else:
        raise ModelError(
            "A policy is a mapping from states to actions, a function of the state, or a list "
            f"with an action for each of the {len(acting):,} states."
        )
    kinds, which = set(map(type, choices)), np.arange(len(owner)) if which is None else which
    if not all(issubclass(kind, Hashable | Mapping) for kind in kinds):
        raise ModelError("In each state, give an action or a dict of actions and probabilities.")
    if not any(issubclass(kind, Mapping) for kind in kinds):
        return owner, choices, which, np.ones(len(owner))
    spread = [choice if isinstance(choice, Mapping) else {choice: 1.0} for choice in choices]
    actions = [action for choice in spread for action in choice]
    listed = [chance for choice in spread for chance in choice.values()]
    sizes = np.array(list(map(len, spread)))
    counts = sizes[which]
    entries = np.arange(counts.sum()) + (np.cumsum(sizes)[which] - np.cumsum(counts)).repeat(counts)
    chances = labels.numbers(listed, "The policy's probabilities")
    return owner.repeat(counts), actions, entries, chances[entries]
