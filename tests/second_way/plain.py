"""A model as lists of outcomes, and its values, moments and distributions by textbook methods."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

# Gauss-Laguerre quadrature stands for an exponential time of mean 1.
EXPONENTIAL = np.polynomial.laguerre.laggauss(60)
FIXED = np.ones(1), np.ones(1)


class Outcome(NamedTuple):
    to: Any
    chance: float  # or a rate
    paid: dict
    duration: float = 1.0


class Events(NamedTuple):
    """An action in continuous time: outcomes with rates, and amounts per unit of time."""

    events: list
    accruing: dict


class Steps(NamedTuple):
    """Everything that one decision may lead to, with an entry for each outcome and duration."""

    to: np.ndarray
    chance: np.ndarray
    time: np.ndarray
    discount: np.ndarray
    paid: dict  # present values at the decision


@dataclass
class Plain:
    """`choices[state][action]` is a list of outcomes, or `Events`. A terminal state has none."""

    own: str
    choices: dict
    start: dict
    payoffs: dict = field(default_factory=dict)
    semi_markov: bool = False

    @staticmethod
    def reached(own, start, choices_in):
        """Of the states that `start` leads to: one state, or a dict of probabilities."""
        start = start if isinstance(start, dict) else {start: 1.0}
        choices, waiting = {}, list(start)
        while waiting:
            if (state := waiting.pop()) not in choices:
                choices[state] = choices_in(state)
                for action in choices[state].values():
                    waiting += [outcome.to for outcome in outcomes_of(action)]
        return Plain(own, choices, start)

    @cached_property
    def position(self):
        return {state: at for at, state in enumerate(self.choices)}

    @cached_property
    def actions(self):
        return [action for offered in self.choices.values() for action in offered.values()]

    @property
    def continuous(self):
        return isinstance(self.actions[0], Events)

    @property
    def sign(self):
        return 1 if self.own == "reward" else -1

    @cached_property
    def names(self):
        """The objective, and then the metrics."""
        amounts = [outcome.paid for action in self.actions for outcome in outcomes_of(action)]
        amounts += [action.accruing for action in self.actions if self.continuous]
        return [self.own, *sorted({name for paid in amounts for name in paid} - {self.own})]

    def by_state(self, values):
        return np.array([values.get(state, 0.0) for state in self.choices], float)

    def steps(self, state, action, rate, exponential=False):
        """Discounted by exp(-rate·t). With no action, a period of rest in a terminal state."""
        given = [Outcome(state, 1.0, {})] if action is None else self.choices[state][action]
        outcomes, accruing, racing = outcomes_of(given), {}, isinstance(given, Events)
        if racing:
            accruing, outcomes = given.accruing, outcomes or [Outcome(state, 1.0, {})]
            total = sum(event.chance for event in outcomes)
            outcomes = [Outcome(e.to, e.chance / total, e.paid, 1 / total) for e in outcomes]
        scale, weight = EXPONENTIAL if exponential or racing else FIXED

        def column(values):
            return np.repeat(list(values), len(scale))

        time = np.outer([outcome.duration for outcome in outcomes], scale).ravel()
        discount, paid = np.exp(-rate * time), {}
        for name in self.names:
            paid[name] = column(float(outcome.paid.get(name, 0)) for outcome in outcomes)
            if racing:
                lasting = -np.expm1(-rate * time) / rate if rate else time
                paid[name] = paid[name] * discount + accruing.get(name, 0) * lasting
        if action is not None:
            paid[self.own] += discount * column(self.payoffs.get(o.to, 0) for o in outcomes)
        chance = np.outer([outcome.chance for outcome in outcomes], weight).ravel()
        return Steps(column(self.position[o.to] for o in outcomes), chance, time, discount, paid)

    def row(self, steps, weights=1.0):
        return np.bincount(steps.to, steps.chance * weights, len(self.choices))


def outcomes_of(action):
    listed = action.events if isinstance(action, Events) else action
    return [outcome for outcome in listed if outcome.chance > 0]


def _pairs(model, rate, exponential=False):
    """Each pair's unit vector, discounted row, expected reward and expected duration."""
    identity, found = np.eye(len(model.choices)), []
    for here, (state, offered) in zip(identity, model.choices.items(), strict=True):
        for action in offered or [None]:
            steps = model.steps(state, action, rate, exponential)
            reward = model.sign * steps.chance @ steps.paid[model.own]
            found.append(
                (here, model.row(steps, steps.discount), reward, steps.chance @ steps.time)
            )
    return map(np.array, zip(*found, strict=True))


def optimal_total(model, rate, exponential=False):
    """The least values that satisfy Bellman's inequalities, discounted or until stopping."""
    here, ahead, reward, _ = _pairs(model, rate, exponential)
    bounds = [(None, None) if offered else (0, 0) for offered in model.choices.values()]
    return model.sign * linprog(np.ones(len(bounds)), ahead - here, -reward, bounds=bounds).x


def optimal_gain(model):
    """By the multichain linear program, in gains and biases."""
    here, ahead, reward, time = _pairs(model, 0.0)
    matrix = np.block([[ahead - here, 0 * here], [-time[:, None] * here, ahead - here]])
    count = len(model.choices)
    found = linprog(np.repeat([1, 0], count), matrix, [*0 * reward, *-reward], bounds=(None, None))
    return model.sign * found.x[:count]


def optimal_by_periods(stages, rate, last):
    value = stages[0].by_state(last)
    for model in reversed(stages):
        here, ahead, reward, _ = _pairs(model, rate)
        worth = reward + ahead @ (model.sign * value)
        value = model.sign * np.where(here > 0, worth[:, None], -np.inf).max(axis=0)
    return value


def gains(model, policy):
    """Each amount's long-run average from the start."""
    chain = [model.steps(state, policy.get(state), 0.0) for state in model.choices]
    time = np.array([steps.chance @ steps.time for steps in chain])
    identity = np.eye(len(chain))
    generator = (np.array([model.row(steps) for steps in chain]) - identity) / time[:, None]
    limit = identity + generator * time.min() / 2
    for _ in range(50):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    share = model.by_state(model.start) @ limit / time
    return {name: share @ [s.chance @ s.paid[name] for s in chain] for name in model.names}


def moments(model, policy, rate, exponential=False):
    """The raw moments 0 to 4 of each amount's total, from the start."""
    chain = [model.steps(state, policy.get(state), rate, exponential) for state in model.choices]
    acting = np.array([bool(offered) for offered in model.choices.values()])
    found = {name: [np.ones(len(chain))] for name in model.names}
    for order in range(1, 5):
        carried = np.array([model.row(steps, steps.discount**order) for steps in chain])
        matrix = np.eye(len(chain)) - carried * acting[:, None]
        for name, lower in found.items():
            known = [
                sum(
                    comb(order, k)
                    * s.chance
                    @ (s.paid[name] ** (order - k) * s.discount**k * lower[k][s.to])
                    for k in range(order)
                )
                for s in chain
            ]
            lower.append(np.linalg.solve(matrix, known))
    return {name: np.array(each) @ model.by_state(model.start) for name, each in found.items()}


def distribution(stages, policies, discount, last, name):
    """The possible totals of one amount over a finite horizon, ascending, and their chances."""
    own = name == stages[0].own
    reach = {(state, 0.0): chance for state, chance in stages[0].start.items()}
    for period, (model, policy) in enumerate(zip(stages, policies, strict=True)):
        before, reach = reach, defaultdict(float)
        for (state, total), chance in before.items():
            if not model.choices[state]:
                reach[state, total] += chance
                continue
            for outcome in outcomes_of(model.choices[state][policy[state]]):
                paid = outcome.paid.get(name, 0) + own * discount * model.payoffs.get(outcome.to, 0)
                reach[outcome.to, total + discount**period * paid] += chance * outcome.chance
    closing = own * discount ** len(stages)
    totals = np.array([total + closing * last.get(state, 0) for state, total in reach])
    order = np.argsort(totals)
    return totals[order], np.array(list(reach.values()))[order]
