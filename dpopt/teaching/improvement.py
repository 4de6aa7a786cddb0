"""A policy's evaluation and improvement, written out."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph, Table
from dpopt.core.policy import Policy, PolicyLike
from dpopt.solvers.formulation import weighted
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.solve import solve
from dpopt.teaching.formulas import Equations, Line, Monomial
from dpopt.teaching.moves import ROUNDED, SHARES, ZERO, ExactModel
from dpopt.teaching.page import Lesson, listing, name, name_mix
from dpopt.teaching.policy_step import Equation, Number, PolicyStep, Sum
from dpopt.teaching.rationals import coefficient, in_prose, spell_all, spell_twice

MAX_ROWS = 120


class ExactEvaluation(Lesson):
    """One step of policy iteration. Every finite number is a `Fraction`, in the user's sign.

    Attributes:
        policy: the policy that was evaluated.
        objective: its value from the start distribution.
        value: by state; the gain under `Average`.
        relative_value: h by state, under `Average`.
        q_values: each action's test quantity.
        advantages: how much better each action is than the policy.
        improved: the next policy.
        optimal: whether the policy is optimal from every state.
    """

    def __init__(self, model: ExactModel, policy: Policy, title: str = "The given policy") -> None:
        self.model, self.mdp, self.policy, self.title = model, model.mdp, policy, title
        self.step = PolicyStep(model, policy)

    def _by_state(self, number: Any, what: str) -> pd.Series:
        places = ((self.model.periods[0], state) for state in range(len(self.mdp.states)))
        numbers = [self.model.sign * number(place) for place in places]
        return pd.Series(numbers, self.mdp.states, object, what)

    @property
    def value(self) -> pd.Series:
        """By state, as `Evaluation.value`: the gain of an average; else the value in period 0."""
        if self.model.average:
            return self._by_state(self.step.gain, "gain")
        return self._by_state(self.step.value, "value")

    @property
    def relative_value(self) -> pd.Series:
        """h: 0 in the last state, or with several recurrent classes in the last of each."""
        if not self.model.average:
            raise NotDefinedError("Only dp.Average has relative values.")
        return self._by_state(self.step.value, "relative_value")

    @property
    def objective(self) -> Number:
        """The values, weighted by the start."""
        return sum((w * v for w, v in zip(self.model.start, self.value, strict=True) if w), ZERO)

    def _by_pair(self, field: str, sign: int) -> pd.Series:
        tests = self.step.tests
        numbers = [sign * getattr(test, field) for test in tests.values()]
        return pd.Series(numbers, self.model.pair_index(list(tests)), object)

    @property
    def q_values(self) -> pd.Series:
        """The test quantity of each (state, action), with the period first if there are periods."""
        return self._by_pair("q", self.model.sign).rename("q_value")

    @property
    def advantages(self) -> pd.Series:
        """By how much each action is better than the policy: positive also for a lower cost."""
        return self._by_pair("advantage", 1).rename("advantage")

    @property
    def improved(self) -> Policy:
        """The next policy of policy iteration."""
        return self.step.improved()

    @cached_property
    def optimal(self) -> bool:
        """From every state. Under `Total`, a policy that no single action improves need not be."""
        if self.step.changes or not self.model.criterion.may_never_stop:
            return not self.step.changes
        best = solve(self.mdp, self.model.criterion)
        return np.allclose(self.value.astype(float), best.value, 1e-12, 2 * best.error_bound)

    def blocks(self) -> Iterator[Block]:
        model, step = self.model, self.step
        yield Heading(f"{self.title}: evaluation")
        yield Paragraph(" ".join(self._on_equations()))
        known = [
            Line("", self._terms({entry: ZERO + 1}), "=", "0")
            for entry, value in step.known.items()
            if not value
        ]
        if lines := [*map(self._line, step.equations), *known]:
            yield Equations(lines)
        yield self._solution()
        if (objective := self.objective) == objective:
            weighed = "Weighted by the start" if model.weights is None else "With the weights"
            yield Paragraph(f"{weighed}, the objective is {in_prose(objective)}.")
        yield Heading(f"{self.title}: improvement")
        yield Paragraph(" ".join(self._on_tests()))
        yield self._tests()
        yield Paragraph(self._verdict())

    def _terms(self, terms: Sum) -> tuple[Monomial, ...]:
        return tuple(
            Monomial.of(coefficient(c), self.model.symbol(e)) for e, c in terms.items() if c
        )

    def _line(self, equation: Equation) -> Line:
        amount = coefficient(self.model.sign * equation.reward)
        right = self._terms(equation.right)
        number = amount * (amount != "0" or not right)
        return Line("", self._terms(equation.left), "=", number, right)

    def _on_equations(self) -> Iterator[str]:
        model, step, mdp = self.model, self.step, self.mdp
        if step.multichain:
            classes = (f"{{{listing(map(name, model.states[c]))}}}" for c in step.classes)
            yield f"The policy has {len(step.classes)} recurrent classes, {listing(classes)},"
            yield "so each state has its own gain, g. In each class, one relative value h is 0."
        elif model.average:
            yield f"g is the policy's {model.goal}, and h(s) a relative value. One is fixed at 0."
        else:
            at, when = ("v(t, s)", " in period t") if model.timed else ("v(s)", "")
            yield f"{at} is the value of state s{when} under the policy."
            yield f"The objective is the {model.goal}."
        yield from model.on_coefficients()
        if step.per_time and not mdp.continuous:
            yield "The gain is multiplied by the expected duration."
        if len(mdp.terminal) and not (model.average or model.timed):
            yield "A terminal state is worth 0."
        if step.known and not model.average:
            yield "Where the policy may never stop, its value comes from the graph: 0 on a free"
            yield "cycle, if circling is allowed, and otherwise infinite."
        if self.policy.randomised:
            yield "Where it randomises, the equation is the mean of its actions' equations."
            yield from [SHARES] * mdp.continuous
        yield from [ROUNDED] * model.irrational

    def _solution(self) -> Table:
        model, step, places = self.model, self.step, list(self.step.actions)
        cells = model.index(places).to_frame(index=False).map(name)
        mixes = ({model.action(row): p for row, p in step.mix(at).items()} for at in places)
        cells["action"] = list(map(name_mix, mixes))
        values = [model.sign * step.value(place) for place in places]
        if model.average:
            return Table(cells.assign(g=spell_all(self.value), h=spell_all(values)))
        return Table(cells.assign(**spell_twice("value", values)))

    def _on_tests(self) -> Iterator[str]:
        model, step, mdp = self.model, self.step, self.mdp
        word, v = mdp.amount_name, "h" if model.average else "v"
        if mdp.continuous:
            yield f"An action's test quantity is its {word} per unit of time, plus each of its"
            yield f"rates times the change in {v} that the move brings."
        elif step.per_time:
            yield f"An action's test quantity is its {word} plus the expected change in h, divided"
            yield "by its duration."
        else:
            yield f"An action's Q-value, its test quantity, is its {word} plus the expected"
            yield f"{'discounted ' * model.discounted}{v} of the next state."
        yield "Its advantage is how much better that is than the policy's own"
        if mdp.durations is not None and not step.per_time:
            yield f"value, divided by the expected {'discounted ' * model.discounted}duration."
        else:
            yield "test quantity."
        if step.multichain:
            per = " per unit of time" * step.per_time
            yield f"The drift is the expected change in g{per}. It comes first: advantages count"
            yield "only when no drift is an improvement, and then only where the drift is 0."

    def _tests(self) -> Table:
        model, step = self.model, self.step
        rows = list(step.tests)
        after = [
            step.changes[row[1:3]] == row if row[1:3] in step.changes else bool(step.chances[row])
            for row in rows
        ]
        cells = model.pair_index(rows).to_frame(index=False).map(name)
        if step.multichain:
            cells["drift"] = spell_all(self._by_pair("drift", model.sign))
        cells = cells.assign(**spell_twice("test" if step.per_time else "Q", self.q_values))
        cells["advantage"] = spell_all(self.advantages)
        cells["policy"] = ["*" * bool(step.chances[row]) for row in rows]
        cells["improved"] = ["*" * taken for taken in after]
        marked = cells["policy"] + cells["improved"] != ""
        return Table(cells[marked] if len(cells) > MAX_ROWS else cells)

    def _verdict(self) -> str:
        model, changes, count = self.model, self.step.changes, len(self.step.tests)
        cut = f"Of the {count:,} actions, only those marked are shown. " * (count > MAX_ROWS)
        if changes:
            taken = (f"{name(model.action(r))} in state {model.place(r)}" for r in changes.values())
            return f"{cut}The improved policy takes {listing(taken)}."
        if self.optimal:
            return f"{cut}No action improves on the policy, so it is optimal."
        return (
            f"{cut}No single action improves on the policy, and yet it is not optimal: without "
            "discounting, this test can miss a cycle worth keeping to, or a way out of one."
        )


def evaluation(
    mdp: MDP,
    criterion: Criterion,
    policy: Policy | PolicyLike,
    *,
    start: Start | None = None,
    weights: ByState | None = None,
) -> ExactEvaluation:
    """A policy's evaluation equations, their solution and the improvement step, in fractions.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        policy: as in `evaluate`. It may randomise, or depend on the period.
        start: a state, or probabilities by state; by default as in `solve`.
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.

    Returns:
        The policy's values, the test quantity of each action, and the improved policy.

    Raises:
        ModelError: the model is too large for exact arithmetic, or the policy is a mixture.

    Examples:
        >>> import dpopt as dp
        >>> step = dp.teaching.evaluation(dp.models.taxicab(), dp.Average(), lambda town: "cruise")
        >>> step.objective, step.optimal
        (Fraction(46, 5), False)
    """
    model = ExactModel(*weighted(mdp, criterion, start, weights))
    return ExactEvaluation(model, criterion.read_policy(mdp, policy))
