"""Optimising a metric: the same model, paid by that metric."""

from dataclasses import replace

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core.constraints import Objective
from dpopt.core.mdp import MDP
from dpopt.core.measures import is_own_amount, rates
from dpopt.core.question import Question
from dpopt.errors import ModelError


class Restated(Question):
    original: Question
    objective: Objective

    @property
    def as_asked(self) -> Question:
        return self.original

    @property
    def goal(self) -> str:
        words = self.criterion.describe(self.mdp)
        named = words.replace(self.mdp.amount_name, str(self.objective.expression), 1)
        return f"{named}, {self.objective.sense}imised"


def restate(question: Question, objective: Objective | None) -> Question:
    if objective is None:
        return question
    mdp, criterion, expression = question.mdp, question.criterion, objective.expression
    stages = criterion.models(mdp)
    amounts = [np.zeros(stage.dynamics.pairs) for stage in stages]
    for period, by_pair, resting in rates(expression, mdp, criterion, ending=False):
        stage = stages[period]
        ended = resting[dyn.terminals(stage.dynamics)].any()
        if ended and criterion.counts_terminal_time:
            raise ModelError(
                f"The objective, {expression}, counts time in a terminal state, which pays "
                "nothing. Count the time in the other states instead."
            )
        amounts[period] += by_pair / criterion.per_occupancy(stage, np.ones(len(by_pair)))
    word = "rewards" if objective.sense == "max" else "costs"
    paid: list[MDP] = [
        replace(stage, periods=()).with_amounts(**{word: each}, per="decision")
        for stage, each in zip(stages, amounts, strict=True)
    ]
    if criterion.horizon:
        terms = expression.terms.items()
        own = sum(w for term, w in terms if is_own_amount(term, mdp) and term.period is None)
        criterion = criterion.with_last_value(own * mdp.sign * criterion.last_value(mdp))
    changing = mdp.periods or any(term.period is not None for term in expression.terms)
    model = replace(paid[0], periods=tuple(paid), repeat=mdp.repeat) if changing else paid[0]
    restated = Restated(model, criterion, question.start, question.start_description)
    restated.original, restated.objective = question, objective
    return restated
