"""Marking an answer about a library model, whose truncation has a say in some states."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.mdp import MDP
from dpopt.core.policy import split_periods
from dpopt.errors import ModelError
from dpopt.solvers.carrying import Rule, labelled, with_actions_of
from dpopt.solvers.solution import Solution


def as_truncated(found: Solution, own: MDP, value: Any, bias: Any, policy: Any) -> tuple[Any, ...]:
    """Someone's answers for the model `own`, as answers for `found.mdp` with its caps.

    At the edge, and in states that `own` lacks, they get the truncated model's optimum. So they
    are marked only in the states for which dpopt has the right answer.
    """
    model, optimum, edge = found.question.as_asked.mdp, found.truncated, found.edge
    if policy is not None:
        rule = Rule(own, found.criterion, policy)
        if model is not own or rule.own is None or (edge and edge.value.any()):
            with suppress(ModelError):  # then it is read as it was typed, and any fault is named
                policy = rule.on(model)
                if edge and not found.constrained:
                    policy = with_actions_of(policy, optimum.policy, edge.value)
    if found.constrained or (model is own and not (edge and edge.value.any())):
        return value, bias, policy
    if found.criterion.horizon and (periods := _by_period(value)):
        tables = optimum.value_by_period, found.value_by_period
        rows = {t: [table.reindex([t]).iloc[0] for table in tables] for t in periods}
        filled = {
            t: pd.Series(_filled(part, rows[t][0], rows[t][1], own)) for t, part in periods.items()
        }
        value = pd.concat(filled, names=["period"])
    else:
        value = _filled(value, optimum.value, found.value, own)
    if found.criterion.has_gain:
        bias = _filled(bias, optimum.bias, found.bias, own, shifts=True)
    return value, bias, policy


def _by_period(given: Any) -> dict[Any, Any] | None:
    if isinstance(given, pd.DataFrame) and given.index.name == "period":
        return dict(given.iterrows())
    return split_periods(given)


def _filled(given: Any, optimum: Any, shown: Any, own: MDP, shifts: bool = False) -> Any:
    """`optimum` stands in wherever `shown` is NaN. With `shifts`, up to the same constant."""
    if isinstance(given, pd.DataFrame) and "state" in given:
        columns = given.columns.intersection(["bias"] if shifts else ["gain", "value"])
        given = given.set_index("state")[columns[0]] if len(columns) else given
    numbers = labelled(own, given)
    if not isinstance(numbers, dict | pd.Series):
        return given
    numbers, known = dict(numbers.items()), shown.dropna()
    if not all(np.size(state) == own.states.nlevels for state in numbers):
        return given  # so that the stray label is named
    # Each state of the user's model needs a number, unless the truncation has a say there.
    kept = {s: numbers.get(s, np.nan) for s in known.index if s in numbers or s in own.states}
    shift = np.median([float(x) - known[s] for s, x in kept.items()]) if shifts and kept else 0.0
    return (optimum + shift).to_dict() | kept
