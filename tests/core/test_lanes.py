"""A rule that is called on many states at once must give what it gives state by state."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from benchmarks import workloads
from dpopt.core import labels
from dpopt.core.lanes import in_each_state

NAMES = ["stock", "due", "day"]
STATES = pd.MultiIndex.from_product([range(-5, 95), range(20), range(7)], names=NAMES)
LEVELS, Q = np.array([9, 4, 7, 30, 2, 11, 5]), np.random.default_rng(0).random((20, 3))


def rare(state):
    return (state.stock == 41) & (state.due == 13) & (state.day == 2)


def caught(state):
    try:
        return [3, 4][state.day]
    except BaseException:
        return 9


def in_place(state):
    level = state.stock
    level += 5
    return level - state.stock + state.day


QUICK = {
    "ufuncs": lambda s: np.minimum(np.maximum(30 - s.stock - s.due, 0), 12),
    "where": lambda s: np.where(s.stock < 10, "order", "wait"),
    "select": lambda s: np.select([s.stock < 0, s.due > 9], [s.day, 2], default=s.due),
    "clip": lambda s: np.clip(28 - sum(s), 0, 16),
    "sum of a state": lambda s: np.where(rare(s), np.sum(s), np.max(s[1:]) + np.argmin(s)),
    "lookups": lambda s: np.digitize(s.stock, [0, 9]) + np.searchsorted(LEVELS[:1], s.due),
    "rounding": lambda s: np.round(np.sqrt(s.due) * 1.5).astype(int),
    "python": lambda s: int(max(0, 25 - s.stock - s.due)) if s.stock <= 10 and s.day != 6 else 0,
    "table": lambda s: np.maximum(LEVELS[s.day] - s.stock, 0),
    "dict": lambda s: {0: "a", 3: "b"}.get(s.day, "c"),
    "row of a table": lambda s: np.argmax(Q[s.due]) + np.max(Q[s.due]) * s.day,
    "truths add up": lambda s: (s.stock > 3) + rare(s) - (s.due > 3) + -(s.day > 1),
    "powers": lambda s: (s.due**2 > s.stock) + (s.due**0.5 >= 3) + s.stock // 7 + s.stock % -3,
    "several actions": lambda s: (s.day % 2, np.minimum(s.due, 3)),
    "chances": lambda s: {"a": s.day / 8, "b": 1 - s.day / 8},
    "chances of actions": lambda s: {s.day % 2: 0.5, 2: 0.5},
    "constant": lambda s: "wait",
    "types": lambda s: s.day if isinstance(s.stock, int) and np.isscalar(s.due) else -1,
    "text": lambda s: f"day {s.day}",
    "caught": caught,
    "in place": in_place,
}
SLOW = {
    "list of variables": lambda s: np.where(rare(s), np.sum([s.stock, s.due]), 0),
    "mean": lambda s: np.where(rare(s), s.stock - np.mean(s.stock), 0),
    "size": lambda s: np.where(rare(s), np.size(s.stock), 0),
    "dot": lambda s: np.dot([1, 2, 3], s) + np.cumsum(s)[1],
    "overflow": lambda s: (3 ** abs(s.stock) * s.due * 2**30 * 2**30) % 7,
    "exact type": lambda s: type(s.stock) is int,
    "one state": lambda s: 1 if s == (41, 13, 2) or s in {(0, 0, 0)} else 0,
    "math": lambda s: math.ceil(s.stock / 3) + round(s.due / 2) + math.floor(math.sqrt(s.day)),
    "a long search": lambda s: 100 * s.stock + s.due in [*range(0, 900, 7)],
    "shifts": lambda s: (s.due << 2) + divmod(s.stock, 3)[0] + s.due**-1 if s.due else 0,
}


def answers(rule, states):
    found, which = in_each_state(rule, states)
    return [found[k] for k in which]


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_the_answers_are_those_of_each_state(name):
    rule, calls = (QUICK | SLOW)[name], []
    found = answers(lambda state: calls.append(1) or rule(state), STATES)
    assert found == list(map(rule, labels.as_list(STATES)))
    assert name in SLOW or len(calls) < len(STATES) / 4


@pytest.mark.parametrize(
    "states",
    [
        pd.RangeIndex(3000),
        pd.Index(np.linspace(0, 9, 3000)),
        pd.Index([f"s{k}" for k in range(3000)]),
        pd.MultiIndex.from_product([["up", "down"], range(900), [True, False]]),
        pd.MultiIndex.from_product([pd.date_range("2020", periods=3), np.arange(900, dtype="i2")]),
    ],
)
def test_every_kind_of_label(states):
    for rule in (lambda s: s, lambda s: s * 2 == s + s, str, lambda s: np.ndim(s)):
        assert answers(rule, states) == list(map(rule, labels.as_list(states)))


def test_an_error_comes_from_its_own_state():
    with pytest.raises(ZeroDivisionError):
        answers(lambda s: np.where(s.day > 9, 1 // (1 - rare(s)), 0), STATES)


def test_a_cache_holds_only_real_states():
    level = cache(lambda day: 3 * day)
    rule = cache(lambda state: level(state.day + 1) - state.stock)
    assert answers(rule, STATES) == [3 * (day + 1) - stock for stock, _, day in STATES]
    assert type(level(4)) is int


@pytest.mark.parametrize("seed", range(40))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    forms = [f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "<", "==", ">=")]
    forms += ["({} // 3)", "({} % 4)", "({} / 2)", "abs({})", "({} ** 2)", "min({}, {})", "int({})"]
    forms += ["np.maximum({}, {})", "np.where({} > 2, {}, {})", "({} if {} else {})"]

    def formula(depth):
        if not depth:
            return str(rng.choice(["s.stock", "s.due", "s.day", "3", "0.5", "LEVELS[s.day]"]))
        return str(rng.choice(forms)).format(*(formula(depth - 1) for _ in range(3)))

    rule, states = eval(f"lambda s: {formula(3)}"), STATES[::5]
    try:
        expected = list(map(rule, labels.as_list(states)))
    except TypeError:  # numpy does not subtract truths
        with pytest.raises(TypeError):
            answers(rule, states)
    else:
        assert answers(rule, states) == expected


@pytest.mark.parametrize("criterion", [dp.Discounted(0.9), dp.Average(), dp.FiniteHorizon(3)])
def test_evaluating_a_rule(criterion):
    work = workloads.garnet(1500, 3, 3)
    pairs = work.state, work.action, work.transitions
    mdp = dp.MDP.from_pairs(*pairs, rewards=work.reward)
    for rule in (lambda s: np.where(s % 5 == 0, 2, s % 2), lambda s: {2: 0.25, s % 2: 0.75}):
        listed = {s: a[()] if isinstance(a := rule(s), np.ndarray) else a for s in range(1500)}
        found, expected = dp.evaluate(mdp, criterion, rule), dp.evaluate(mdp, criterion, listed)
        assert found.policy.at(0).to_series().tolist() == list(listed.values())
        assert found.objective == expected.objective
    with pytest.raises(dp.LabelError, match="State 777 has no action 5"):
        dp.evaluate(mdp, criterion, lambda s: np.where(s == 777, 5, 0))


def test_a_truth_value_may_be_matched():
    states = pd.MultiIndex.from_product([[False, True], range(2000)])

    def rule(state):
        match state:
            case (True, 1500):
                return 1
        return 0

    answers, which = in_each_state(rule, states)
    assert [answers[k] for k in which] == list(map(rule, states))
