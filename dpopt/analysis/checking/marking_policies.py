"""Marking a policy whose probabilities may be rounded."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.checking.allowances import ACCURACY, Numbers, own_size_allowance
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.judging import Judge, Mark
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.policy_forms import as_policy
from dpopt.errors import ModelError
from dpopt.solvers.constrained.reduction import left_sides
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy

NUDGED = 50  # rounded probabilities whose effect is measured, in the busiest states


class TypedPolicy:
    """A table with a row for each component of a mixture, or just one row.

    The first column is the component's probability, and the others are those of its pairs.
    """

    def __init__(self, rows: ModelRows, given: Any) -> None:
        mdp, criterion, _, _ = rows.question
        policy = as_policy(mdp, given, criterion.horizon, as_typed=True)
        parts = policy.components if isinstance(policy, MixedPolicy) else [(1.0, policy)]
        self.rows, self.table = rows, np.array([np.append(p, part.weights) for p, part in parts])
        # Probabilities that must add to 1 share a number: 0 for the first column.
        by_state = (
            1 + rows.terminal.size * np.arange(len(parts))[:, None] + rows.owner[: rows.pairs]
        )
        self.group = np.hstack([np.zeros((len(parts), 1), int), by_state])
        tossed = (self.table > 0) & (self._sums(self.table > 0) > 1)
        self.errors = np.zeros(self.table.shape)
        self.errors[tossed] = Numbers.of(self.table[tossed], given).rounding
        totals = self._sums(self.table)
        if (bad := np.abs(totals - 1) > ACCURACY + self._sums(self.errors)).any():
            where = rows.place(rows.owner[np.argwhere(bad)[0, 1] - 1])
            raise ModelError(
                f"The policy's probabilities in {where} add to {totals[bad][0]:.10g}, not 1."
            )
        self.tossed = tossed

    def _sums(self, table: Floats) -> Floats:
        return np.bincount(self.group.ravel(), table.ravel())[self.group]

    def _policy(self, table: Floats) -> Policy:
        rows, parts = self.rows, []
        for line in table / self._sums(table):
            stages = zip(rows.stages, np.split(line[1:], rows.first[1:-1]), strict=True)
            rules = [Policy.from_weights(mdp, weights) for mdp, weights in stages]
            parts.append((line[0], TimedPolicy(rules) if rows.timed else rules[0]))
        return MixedPolicy(parts) if len(parts) > 1 else parts[0][1]

    def mark(self, judge: Judge) -> Mark:
        mark, rows, best, policy = Mark(), self.rows, judge.reference, self._policy(self.table)
        if not rows.limits:
            allowed = judge.tol or own_size_allowance(judge.worth, judge.typical)
            mark.numbers["objective"] = judge.policy(mark, policy, allowed, allowed).objective
            return mark
        result = evaluate_policy(best.question, policy)
        allowed = np.append(judge.tol or ACCURACY * abs(best.objective), 0 * rows.bounds)
        # Rounded probabilities may shift the totals, but they excuse no action that loses.
        used = result.flows > 0
        visits = np.nan_to_num(result.flows / rows.time[: rows.pairs], posinf=0.0)
        lost = visits[used] @ np.abs(judge.claim.slack[: rows.pairs][used])
        if lost <= allowed[0] + best.error_bound:
            errors = judge.tol * self.tossed if judge.tol else self.errors
            allowed += self._shifts(judge, result, errors)
            mark.rounding = 0.0 if judge.tol else errors.max()
        judge.limited_policy(mark, result, allowed, ACCURACY)
        if mark.faults:
            visited = rows.leaving(1.0 * used).ravel() > 0
            mark.faults += judge.wrong_decisions(result, visited | rows.average)
        return mark

    def _shifts(self, judge: Judge, result: Evaluation, errors: Floats) -> Any:
        """How far these errors can move the objective and the totals the way that they should."""

        def totals(one: Evaluation) -> Floats:
            return np.append(one.objective, left_sides(one, self.rows.limits))

        own, reach = totals(result), 0.0
        way = np.sign(np.append(judge.reference.objective, self.rows.bounds) - own)
        for tables in self._nudged(result, errors) if np.isfinite(own).all() else ():
            others = (evaluate_policy(result.question, self._policy(table)) for table in tables)
            moved = [totals(other) - own for other in others]
            reach += np.maximum(way * np.nan_to_num(moved), 0.0).max(axis=0)
        return reach

    def _nudged(self, result: Evaluation, errors: Floats) -> Iterator[list[Floats]]:
        """Each lesser probability in turn, traded up and down against its likeliest rival."""
        busy = np.broadcast_to(np.append(np.inf, result.flows), errors.shape).ravel()
        typed, group = self.table.ravel(), self.group.ravel()
        tossed = np.flatnonzero(errors.ravel() * (busy > 0))
        for at in tossed[np.argsort(-busy[tossed], kind="stable")][: 2 * NUDGED]:
            likeliest = np.where(group == group[at], typed, 0.0).argmax()
            if at != likeliest:
                step = np.zeros(len(typed))
                step[[at, likeliest]] = errors.flat[at], -errors.flat[at]
                moved = (np.maximum(typed + way * step, typed / 10) for way in (-1, 1))
                yield [table.reshape(errors.shape) for table in moved]
