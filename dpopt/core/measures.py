"""An expression in a model's metrics, as an amount per unit of occupancy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Mask
from dpopt.core import labels
from dpopt.core.constraints import Expression, Term
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError


class Rates(NamedTuple):
    period: int  # 0 unless the horizon is finite
    by_pair: Floats
    resting: Floats  # by state; it counts in terminal states, and only if time goes on there


def is_own_amount(term: Term, mdp: MDP) -> bool:
    return term.metric == mdp.amount_name and term.metric not in mdp.metrics


def rates(
    expression: Expression, mdp: MDP, criterion: Criterion, *, ending: bool = True
) -> Iterator[Rates]:
    """One entry for each term and period. With `ending`, the own amount has its terminal value.

    Raises:
        ModelError: the expression names a metric, state or period that there is not.
    """
    for term, weight in expression.terms.items():
        counted = _counted_states(term, mdp, criterion)
        periods = range(criterion.horizon or 1)
        if term.period is not None:
            weight /= _discount_in(term, criterion)
            periods = periods[term.period : term.period + 1]
        for period in periods:
            stage = mdp.at(period)
            if term.metric is None:
                by_pair = counted[stage.owner]
            else:
                own = is_own_amount(term, mdp)
                amounts = criterion.amounts(stage) if own else stage.metrics[term.metric]
                by_pair = criterion.per_occupancy(stage, amounts)
            yield Rates(period, weight * by_pair, weight * counted)
        closes = ending and term.period is None and is_own_amount(term, mdp)
        if closes and criterion.horizon:
            last = weight * mdp.sign * criterion.period_discount * criterion.last_value(mdp)
            model = mdp.at(periods[-1]).dynamics
            yield Rates(periods[-1], dyn.expected_by_row(model, last)[model.row_of_pair], last)


def _discount_in(term: Term, criterion: Criterion) -> float:
    if criterion.horizon is None:
        raise ModelError(f"{term} names a period, which needs dp.FiniteHorizon (--horizon).")
    assert term.period is not None
    if term.period >= criterion.horizon:
        raise ModelError(f"There is no {term}: the periods are 0 to {criterion.horizon - 1}.")
    if (discount := criterion.period_discount**term.period) < 1e-100:
        raise ModelError(
            f"At a discount of {criterion.period_discount}, {term} counts for nothing."
        )
    return discount


def _counted_states(term: Term, mdp: MDP, criterion: Criterion) -> Mask:
    counted = np.full(len(mdp.states), term.metric is None and term.states is None)
    if term.metric is not None:
        mdp.metric(term.metric)
    elif callable(term.states):
        counted[:] = [bool(term.states(state)) for state in labels.as_list(mdp.states)]
    elif term.states is not None:
        counted[labels.positions(mdp.states, term.states)] = True
        ended = counted & dyn.terminals(mdp.dynamics)
        if ended.any() and not criterion.counts_terminal_time:
            raise ModelError(
                f"No time is spent in state {labels.show(mdp.states[int(ended.argmax())])}: the "
                "process ends there. To limit the chance of that, give the model a metric of 1 on "
                "each transition into it."
            )
    return counted
