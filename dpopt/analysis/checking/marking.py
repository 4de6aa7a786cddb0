"""Marking someone's own values, bias, policy or occupancy, with what is wrong with that answer."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains.structure import Graph
from dpopt.algorithms.kernels.base import EPSILON, Floats
from dpopt.analysis.checking.allowances import ACCURACY, Numbers, common_factor, own_size_allowance
from dpopt.analysis.checking.answers import read_occupancy, read_values
from dpopt.analysis.checking.conditions import BELLMAN, GAP, PRIMAL, Claim, Condition
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.judging import Judge, Mark, apart
from dpopt.analysis.checking.marking_flows import mark_occupancy
from dpopt.analysis.checking.marking_policies import TypedPolicy
from dpopt.analysis.checking.truncated import Truncated
from dpopt.errors import ModelError


class Submission:
    """The answers to be marked. They are read at once, so that a slip costs no solving."""

    def __init__(
        self,
        rows: ModelRows,
        value: Any,
        bias: Any,
        policy: Any,
        occupancy: Any,
        truncated: Truncated | None = None,
    ) -> None:
        if rows.limits and not (value is None and bias is None):
            raise ModelError(
                "Under limits no value is optimal by state. Give a policy or an occupancy to check."
            )
        if bias is not None and not rows.average:
            raise ModelError("Only dp.Average (--average) has a bias. Give these as the value.")
        sign = rows.question.mdp.sign
        self.value, self.bias = (
            None
            if given is None
            else Numbers.of(sign * read_values(rows, given, what, truncated), given)
            for given, what in ((value, "value"), (bias, "bias"))
        )
        if self.bias and (endless := np.isinf(self.bias.given)).any():
            raise ModelError(f"The bias is infinite in {rows.place(endless.argmax())}.")
        self.flow = None
        if occupancy is not None:
            self.flow = Numbers.of(read_occupancy(rows, occupancy), occupancy)
        if truncated and policy is not None:
            policy = truncated.policy(policy)
        self.policy = None if policy is None else TypedPolicy(rows, policy)

    def marks(self, judge: Judge) -> dict[str, Mark]:
        marks, gain = {}, judge.worth
        if self.value:
            marks["your value"] = mark = _value(judge, self.value)
            gain = self.value.given if mark.faults else gain
        if self.bias:
            marks["your bias"] = _bias(judge, self.bias, gain)
        if self.policy:
            marks["your policy"] = self.policy.mark(judge)
        if self.flow:
            marks["your occupancy"] = mark_occupancy(judge, self.flow)
        return marks


def _primal_conditions(mark: Mark, claim: Claim) -> None:
    mark.measure({PRIMAL: claim.primal_feasibility(), BELLMAN: claim.optimality_equation()})


def _value(judge: Judge, numbers: Numbers) -> Mark:
    """On a finite horizon it has a last row too, for the terminal value."""
    mark, best, claim = Mark(), np.atleast_2d(judge.reference.answer.worth), judge.claim
    given = numbers.given
    strict, value = own_size_allowance(best, judge.typical), np.where(np.isnan(given), best, given)
    allowed = numbers.allowance(mark, judge.tol, strict, best) + judge.doubt(best, strict)
    judge.values(mark, value, allowed, best)
    mark.numbers["objective"] = judge.objective_of(value)
    if mark.faults and (factor := common_factor(given, best, allowed)):
        word = judge.reference.mdp.amount_name
        hint = f" Values are expected {word}s, in the model's own sign." * (factor < 0)
        mark.faults = [f"Every number is {factor:.4g} times the right one.{hint}"]
    value, best, allowed = (table[: judge.rows.shape[0]] for table in (value, best, allowed))
    if not judge.rows.average:
        _primal_conditions(mark, replace(claim, value=value, value_error=allowed))
    elif np.isfinite(value).all():  # a gain is feasible with the right bias, if with any
        claim = replace(claim, gain=value, gain_error=allowed + claim.gain_error)
        mark.conditions[PRIMAL] = claim.primal_feasibility()
    mark.conditions[GAP] = Condition(apart(value, best).mean(), allowed.mean())
    return mark


def _bias(judge: Judge, numbers: Numbers, gain: Floats) -> Mark:
    """It must solve the optimality equation, which leaves a constant open in each optimal class."""
    mark, rows, best = Mark(), judge.rows, judge.sign * judge.reference.bias.to_numpy()[None]
    given, spread = numbers.given, np.abs(best - np.median(best))
    if (unmarked := np.isnan(given)).any():  # the optimum stands in, up to the same constant
        given = np.where(unmarked, best + np.median((given - best)[~unmarked].tolist() or 0), given)
        numbers = Numbers(given, np.where(unmarked, numbers.rounding.max(), numbers.rounding))
    strict = ACCURACY * np.maximum(spread, np.median(spread) or rows.scale)
    # The constant adds digits that say nothing, so the differences must show two of their own.
    coarsest = 10.0 ** np.floor(np.log10(np.ptp(best) or rows.scale) - 1) / 2
    numbers = numbers._replace(rounding=np.minimum(numbers.rounding, coarsest))
    label = Graph(judge.reference.mdp.dynamics).end_components(judge.losses == 0)[0]
    if label.max() + 1 + len(rows.resting) == 1:
        label = np.zeros_like(label)
    excess = pd.Series((given - best)[0]).groupby(label)
    best = np.where(label >= 0, best + excess.transform("quantile", 0.5, "lower").to_numpy(), given)
    allowed = numbers.allowance(mark, judge.tol, strict, best) + 8 * EPSILON * np.abs(given)
    low, high = (pd.Series((given - best + way * allowed)[0]).groupby(label) for way in (-1, 1))
    fits = (low.transform("max") <= high.transform("min")).to_numpy()  # with some one constant
    judge.values(mark, given, np.where(fits, np.inf, allowed), best)
    gain = np.where(np.isfinite(gain), gain, judge.worth)
    claim = replace(judge.claim, value=given, value_error=allowed, gain=gain, accuracy=0.0)
    own = replace(claim, gain=judge.worth, gain_error=claim.gain_error + ACCURACY * rows.rate)
    _primal_conditions(mark, own)
    if not np.array_equal(gain, judge.worth):  # show what their own gain does to the pair
        mark.conditions = {PRIMAL: claim.primal_feasibility(), BELLMAN: claim.optimality_equation()}
    return mark
