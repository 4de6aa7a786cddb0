"""The shapes that a stationary policy may have. Each test looks at every state that it is given."""

from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Ints, Mask
from dpopt.core.policy import Policy

MOST_RUNS = 6
MOST_RANKED = 64
LARGEST_GRID = 4_000_000
POINTS_SHOWN = 8


class RuleText(str):
    """A policy in words.

    Attributes:
        kind: "(s, S)", "base-stock", "threshold", "switching curve", "priority", "constant",
            "sequence", "by period" or "mixture".
        parameters: its numbers by name, such as `{"s": 6, "S": 40}`.
    """

    kind: str
    parameters: dict[str, Any]

    def __new__(cls, text: str, kind: str = "", **parameters: Any) -> "RuleText":
        rule = super().__new__(cls, text)
        rule.kind, rule.parameters = kind, parameters
        return rule


class Choices:
    """A policy in some of the states where there is a choice."""

    def __init__(self, policy: Policy, variables: dict[str, np.ndarray], among: Mask) -> None:
        self.policy, self.mdp, self.among, self._columns = policy, policy.mdp, among, variables
        self.states = np.flatnonzero(among & (np.diff(self.mdp.dynamics.offsets) > 1))
        self.codes = self.mdp.action_codes[policy.choice[self.states]]
        self.variables = {name: column[self.states] for name, column in variables.items()}
        self.varying = {n: c for n, c in self.variables.items() if (c != c[:1]).any()}
        name = self.mdp.action_labels.name
        self.verb = "" if name in (None, "action") else str(name)

    def within(self, among: Mask) -> "Choices":
        return Choices(self.policy, self._columns, among)

    @cached_property
    def chance(self) -> np.ndarray:
        """The probability of each state's likeliest action."""
        if not self.policy.randomised:
            return np.ones(len(self.states))
        return self.policy.weights[self.policy.choice[self.states]]

    @property
    def certain(self) -> bool:
        return bool((self.chance == 1).all())

    def label(self, code: Any) -> Any:
        return self.mdp.action_labels[[code]].tolist()[0]

    def say(self, action: Any) -> str:
        if isinstance(action, bool) and self.verb:
            return self.verb if action else f"do not {self.verb}"
        if isinstance(action, str):
            return f"{self.verb} {action}".strip()
        return f"{self.verb or 'choose'} {_plain(action)}"


def _plain(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float | np.floating) else str(value)


def order_up_to(choices: Choices) -> RuleText | None:
    """(s, S) or base-stock in the sum of the state's variables, as far as a state allows."""
    mdp, variables, named = choices.mdp, choices.variables, "order" in choices.verb
    if mdp.action_labels.dtype.kind not in "iu" or not choices.certain:
        return None
    if not variables or (len(variables) > 1 and not named):
        return None
    stock, amounts = sum(variables.values()), mdp.action_labels.to_numpy()
    offered, firsts = amounts[mdp.action_codes], mdp.dynamics.offsets[:-1]
    acting = np.flatnonzero(np.diff(mdp.dynamics.offsets))
    at = acting.searchsorted(choices.states)
    least, most = (pick.reduceat(offered, firsts[acting])[at] for pick in (np.minimum, np.maximum))
    base = stock if (least == stock).all() else 0  # the actions may be levels, not quantities
    order, most = amounts[choices.codes] - base, most - base
    ordering = order > 0
    if ordering.sum() < (1 if named else 3) or order.min() < 0:
        return None
    stock = np.asarray(stock)
    point, level = stock[ordering].max().item(), (stock + order)[ordering].max().item()
    if (order != np.where(stock <= point, np.minimum(level - stock, most), 0)).any():
        return None
    limited = bool((most < level - stock)[ordering].any())
    if not named and (limited or ((order == most)[ordering].all() and ordering.all())):
        return None
    name = next(iter(variables)) if len(variables) == 1 else "the inventory position"
    near = ", or as near as allowed," * limited
    if point == level - 1:
        return RuleText(f"order up to {level}{near} when {name} is below it", "base-stock", S=level)
    text = f"order up to {level}{near} when {name} is {point} or less"
    return RuleText(text, "(s, S)", s=point, S=level)


def nearly_order_up_to(choices: Choices) -> RuleText | None:
    """As `order_up_to`, but for one or two states that randomise, as under a constraint."""
    unsure = np.flatnonzero(choices.chance < 1)
    if not 1 <= len(unsure) <= 2 or len(choices.variables) != 1:
        return None
    among = choices.among.copy()
    among[choices.states[unsure]] = False
    if (rule := order_up_to(choices.within(among))) is None:
        return None
    (stock,), clauses = choices.variables.values(), [str(rule)]
    for at, action in zip(unsure, choices.policy.actions_at(choices.states[unsure]), strict=True):
        odds = (f"{choices.say(one)} with probability {_odds(p)}" for one, p in action.items())
        clauses.append(f"at {stock[at]} {' or '.join(odds)}")
    return RuleText("; but ".join(clauses), rule.kind, **rule.parameters)


def priority(choices: Choices) -> RuleText | None:
    """A ranking of the actions, of which each state takes the first that it has."""
    mdp, width = choices.mdp, len(choices.mdp.action_labels)
    chosen = np.where(choices.among, choices.policy.choice, -1)
    used = np.flatnonzero(np.bincount(mdp.action_codes[chosen[chosen >= 0]]))
    if not choices.certain:
        return None
    if len(used) == 1 and choices.among.all():
        action = choices.label(used[0])
        return RuleText(f"always {choices.say(action)}", "constant", action=action)
    if not 1 < len(used) <= len(choices.states) // 2 or width > MOST_RANKED:
        return None
    taken = np.where(chosen >= 0, mdp.action_codes[chosen], width)
    meetings = taken.repeat(np.diff(mdp.dynamics.offsets)) * width + mdp.action_codes
    beats = np.bincount(meetings, minlength=width**2)[: width**2].reshape(width, width) > 0
    np.fill_diagonal(beats, False)
    try:
        ranking = TopologicalSorter({code: np.flatnonzero(beats[:, code]) for code in used})
        order = [choices.label(code) for code in ranking.static_order()]
    except CycleError:
        return None
    text = f"{choices.verb or 'choose'} by priority: {', then '.join(map(_plain, order))}"
    return RuleText(text, "priority", order=order)


def threshold(choices: Choices) -> RuleText | None:
    """One action for each interval of one variable, perhaps randomising between intervals."""
    # A state that randomises is an interval of its own.
    codes = np.where(choices.chance < 1, -1 - np.arange(len(choices.states)), choices.codes)
    distinct = len(pd.unique(codes))
    if not 1 < distinct <= min(MOST_RUNS, len(codes) - choices.certain):
        return None
    for name, column in choices.varying.items():
        spans = pd.Series(column).groupby(codes).agg(["min", "max", "idxmin"]).sort_values("min")
        low, high, example = (spans[part].to_numpy() for part in spans)
        if (high[:-1] < low[1:]).all():
            actions = choices.policy.actions_at(choices.states[example])
            text = _intervals(choices, name, actions, low)
            return RuleText(
                text, "threshold", variable=name, actions=actions, thresholds=low[1:].tolist()
            )
    return None


def _intervals(choices: Choices, name: str, actions: list[Any], low: np.ndarray) -> str:
    clauses: list[str] = []
    for k, action in enumerate(actions):
        if isinstance(action, dict):
            below = actions[k - 1] if k else None
            *shown, _ = sorted(action, key=lambda one: one != below)
            odds = (f"{choices.say(one)} with probability {_odds(action[one])}" for one in shown)
            clauses.append(f"at {'' if k else name + ' '}{_plain(low[k])} {' and '.join(odds)}")
        elif k == len(actions) - 1:
            clauses.append(f"otherwise {choices.say(action)}")
        else:
            edge = f"below {_plain(low[k + 1])}"
            clauses.append(f"{choices.say(action)} {edge if k else f'when {name} is {edge}'}")
    return "; ".join(clauses)


def _odds(chance: float) -> str:
    """Three decimals, and more where that would look like certainty."""
    decimals = max(3, 1 - int(np.floor(np.log10(min(chance, 1 - chance) or 1))))
    return f"{chance:.{decimals}f}".rstrip("0")


def switching_curve(choices: Choices) -> RuleText | None:
    """Two actions, separated by a boundary that is monotone in every variable."""
    used = pd.unique(choices.codes)
    if len(used) != 2 or len(choices.varying) < 2 or not choices.certain:
        return None
    places, values = zip(
        *(pd.factorize(c, sort=True) for c in choices.varying.values()), strict=True
    )
    if np.prod(list(map(len, values)), dtype=float) > LARGEST_GRID:
        return None
    side = np.zeros(list(map(len, values)), np.int8)
    side[places] = np.where(choices.codes == used[1], 1, -1)
    region, slopes = side > 0, []  # extended below to its monotone closure
    for axis in range(side.ndim):
        steps = np.diff(side, axis=axis)
        slopes.append(int((steps == 2).any()) - int((steps == -2).any()))
        if slopes[-1]:
            turn = (slice(None),) * axis + (slice(None, None, slopes[-1]),)
            region = np.logical_or.accumulate(region[turn], axis)[turn]
        else:
            region = np.broadcast_to(region.any(axis, keepdims=True), side.shape)
    moving = np.flatnonzero(slopes)
    if (region & (side < 0)).any() or len(moving) < 2:
        return None
    names, (low, high) = list(choices.varying), map(choices.label, used)
    if slopes[moving[0]] < 0:
        region, slopes, low, high = ~region, [-slope for slope in slopes], high, low
    if len(moving) > 2:
        ends = (f"{names[k]} is {'high' if slopes[k] > 0 else 'low'}" for k in moving)
        text = f"{choices.say(high)} beyond a monotone boundary, where {' and '.join(ends)}"
        return RuleText(
            f"{text}; otherwise {choices.say(low)}", "switching curve", actions=[low, high]
        )
    x, y = moving
    taken = (side != 0) & region
    plane: Ints = taken.any(tuple(set(range(side.ndim)) - {x, y}))
    curve = pd.Series(values[x][plane.argmax(0)], pd.Index(values[y], name=names[y]), name=names[x])
    curve = curve[plane.any(0)]
    text = f"{choices.say(high)} when {_boundary(curve)}; otherwise {choices.say(low)}"
    return RuleText(text, "switching curve", actions=[low, high], curve=curve)


def _boundary(curve: pd.Series) -> str:
    def listed(points: Any) -> str:
        more = ", ..." * (len(points) > POINTS_SHOWN)
        return ", ".join(map(_plain, points[:POINTS_SHOWN])) + more

    levels, at = listed(curve.to_numpy()), listed(curve.index)
    return f"{curve.name} is at least {levels} for {curve.index.name} = {at}"
