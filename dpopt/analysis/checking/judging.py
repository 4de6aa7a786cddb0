"""Measuring values and policies against the most accurate solution, and saying what is wrong."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, islice
from typing import Any

import numpy as np

from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.algorithms.kernels.base import EPSILON, Floats, Mask
from dpopt.analysis.checking import claims
from dpopt.analysis.checking.attempts import Attempt
from dpopt.analysis.checking.conditions import Claim, Condition, sizes
from dpopt.analysis.checking.equations import ModelRows
from dpopt.core.policy import Policy
from dpopt.solvers.constrained.optimum import Optimum
from dpopt.solvers.constrained.reduction import left_sides
from dpopt.solvers.results.evaluation import Evaluation, evaluate_policy, in_words
from dpopt.solvers.solution import Solution

NAMED = 5  # states, in the notes on one answer


@dataclass
class Mark:
    """One row of the table, with the reasons if it disagrees."""

    numbers: dict[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    conditions: dict[str, Condition] = field(default_factory=dict)
    rounding: float = 0.0  # of the numbers given, if they agree only thanks to it

    def measure(self, conditions: dict[str, Condition]) -> None:
        self.conditions |= conditions
        self.faults += [condition.fault for condition in conditions.values() if condition.fault]


def apart(first: Floats, second: Floats) -> Floats:
    """Their distance, which is 0 between equal infinities."""
    with np.errstate(invalid="ignore"):
        return np.where(first == second, 0.0, np.abs(first - second))


def first_few(sentences: Iterable[str], count: int) -> list[str]:
    more = [f"And {count - NAMED:,} more of that kind."] * (count > NAMED)
    return [*islice(sentences, NAMED), *more]


class Judge:
    """`tol` is the user's. Without one, each of the reference's values is right to its own size."""

    def __init__(self, rows: ModelRows, reference: Solution, tol: float | None) -> None:
        self.rows, self.reference, self.tol = rows, reference, tol
        self.sign, self.start = reference.mdp.sign, reference.question.start
        self.worth = self.by_state(reference)

    def by_state(self, result: Evaluation) -> Floats:
        return np.atleast_2d(result.answer.worth)[: self.rows.shape[0]]

    @property
    def optimum(self) -> Optimum:
        """The reference's own, under limits."""
        assert self.reference.limited is not None
        assert self.reference.limited.optimum is not None
        return self.reference.limited.optimum

    @cached_property
    def claim(self) -> Claim:
        return claims.of_solution(self.rows, self.reference)

    @cached_property
    def losses(self) -> Floats:
        """By pair, what taking it loses against the optimum; exactly 0 for a tie."""
        return self.reference.reduced_costs.to_numpy()

    def doubt(self, worth: Floats, allowed: Any, error: float = 0.0) -> Any:
        """By state, what the reference's own error, and this further one, may explain.

        Without `tol`, one huge value's error bound must not excuse every other state.
        """
        bound = self.reference.error_bound + error
        rounding = 8 * EPSILON * np.nan_to_num(np.abs(worth), posinf=0.0)
        return rounding + (bound if self.tol else np.minimum(bound, allowed))

    def objective_of(self, worth: Floats) -> float:
        with np.errstate(invalid="ignore"):
            return self.sign * float(self.start[self.start > 0] @ worth[0][self.start > 0]) + 0.0

    def values(self, mark: Mark, worth: Floats, allowed: Any, best: Floats | None = None) -> None:
        best = self.worth if best is None else best
        distance = apart(worth, best).ravel()
        wrong = np.flatnonzero(~(distance <= np.broadcast_to(allowed, best.shape).ravel()))
        given, right = (self.sign * numbers.ravel() + 0.0 for numbers in (worth, best))
        faults = (
            f"In {self.rows.place(at)} it is off by {distance[at]:.6g}: {given[at]:.9g}, "
            f"not {right[at]:.9g}."
            for at in wrong[np.argsort(-distance[wrong], kind="stable")]
        )
        mark.numbers["difference"] = float(distance.max())
        everywhere = 1 < len(wrong) == len(distance) and np.isfinite(distance).all()
        if everywhere and np.ptp(given - right) <= 1e-6 * distance.max():
            mark.faults += [f"{next(faults)} Every other state is off by the same."]
        else:
            mark.faults += first_few(faults, len(wrong))

    def policy(self, mark: Mark, policy: Policy, allowed: Any, doubt: Any = np.inf) -> Evaluation:
        """Without limits. `doubt` caps what the errors of evaluation may explain."""
        result = evaluate_policy(self.reference.question, policy)
        loss = apart(self.by_state(result), self.worth)
        if result.criterion.must_stop:  # none that stops attains these
            loss[np.isposinf(self.worth)] = 0.0
        losing = ~(loss <= allowed + self.doubt(self.worth, doubt, result.error_bound))
        mark.numbers["policy_loss"] = float(loss.max())
        if losing.any():
            mark.faults.append(f"Following it loses {loss.max():.6g} at worst.")
            mark.faults += self.wrong_decisions(result, losing.ravel())
        return result

    def limited_policy(self, mark: Mark, result: Evaluation, allowed: Floats, share: float) -> None:
        """`allowed` is for the objective, and then for each limit besides `share` of its size."""
        best, rows = self.reference, self.rows
        over = rows.overuse(left_sides(result, rows.limits))
        size = np.maximum(self.optimum.outcome.gross[1:][: len(over)], np.abs(rows.bounds))
        kept = over <= allowed[1:] + share * np.where(size > 0, size, 1.0)
        for limit in compress(rows.limits, ~kept):
            usage = result.measure(limit.quantity)
            mark.faults.append(f"Following it breaks the limit {limit}, at {usage:.9g}.")
        loss = self.sign * (best.objective - result.objective)
        if not mark.faults and not abs(loss) <= allowed[0] + best.error_bound:
            mark.faults.append(f"Its objective is off by {abs(loss):.6g}.")
        mark.numbers |= {"objective": result.objective, "difference": abs(loss)}
        mark.numbers["policy_loss"] = max(loss, 0.0)

    def method(self, tried: Attempt) -> Mark:
        """A solution must keep its own error bound, and its policy may lose twice that."""
        mark, solution = Mark(), tried.solution
        assert solution is not None
        names = ("objective", "error_bound", "iterations", "polishing")
        mark.numbers = {name: getattr(solution, name) for name in names}
        bound = solution.error_bound
        if self.rows.limits:
            allowed = np.append(bound, 0 * self.rows.bounds)
            self.limited_policy(mark, solution, allowed, claims.LIMITED)
        else:
            self.values(mark, self.by_state(solution), bound + self.doubt(self.worth, np.inf))
            self.policy(mark, solution.policy, 2 * bound)
        return mark

    def program(self, tried: Attempt) -> tuple[Mark, Claim]:
        """A solver proves no bound, so it gets a fixed allowance: `claims.SOLVER` of each size."""
        mark, rows, found, best = Mark(), self.rows, tried.found, self.reference
        assert found is not None
        if tried.reduction is not None:
            claim = claims.of_limited_program(rows, found, tried.reduction)
            objective, optimum = self.sign * found.objective, self.sign * best.objective
            mark.numbers["difference"] = miss = abs(found.objective - optimum)
            size = max(self.optimum.outcome.size(self.optimum.goal), self.typical)
            if not miss <= claims.SOLVER * size + best.error_bound:
                mark.faults.append(f"Its objective is off by {miss:.6g}.")
        else:
            claim = claims.of_program(rows, found, self.worth)
            worth = claim.value if claim.gain is None else claim.gain
            allowed, starting = claims.SOLVER * sizes(self.worth, self.typical), claim.supply > 0
            self.values(mark, worth, allowed + self.doubt(self.worth, allowed))
            objective, optimum = self.objective_of(worth), self.worth[starting].sum()
        mark.measure(claim.conditions())
        mark.numbers |= {
            "objective": objective,
            "error_bound": mark.numbers["difference"] + best.error_bound,
            "policy_loss": max(optimum - claim.earned, 0.0) / (claim.supply.sum() or 1.0),
            "iterations": found.iterations,
            "polishing": 0,
        }
        return mark, claim

    @property
    def typical(self) -> float:
        return self.rows.rate if self.rows.average else self.rows.scale

    def wrong_decisions(self, result: Evaluation, suspects: Mask) -> list[str]:
        """The states to blame, among these: those whose action loses even if the rest are right.

        Where none does, as on a cycle of ties that never ends, those that differ from the optimum.
        """
        rows, owner = self.rows, self.rows.owner[: self.rows.pairs]
        parts = [part for _, part in result.parts] or [result]
        taken = np.any([(part.policy.weights > 0) & self._counts(part) for part in parts], axis=0)
        if len(wrong := np.flatnonzero(taken & suspects[owner] & (self.losses > 0))):
            return self.better_actions(wrong)
        if result.parts or self.reference.parts:
            return []
        differs = np.abs(result.policy.weights - self.reference.policy.weights) > 1e-9
        places = np.unique(owner[differs & taken & suspects[owner]])

        def sentence(at: int) -> str:
            period, state = divmod(at, rows.shape[1])
            mine, best = (
                in_words(one.policy.at(period).actions_at(np.array([state]))[0])
                for one in (result, self.reference)
            )
            return f"In {rows.place(at)} it takes {mine}, and the optimum takes {best}."

        return first_few(map(sentence, places), len(places))

    def _counts(self, result: Evaluation) -> Any:
        """A long-run average is moved only by pairs that recur, or that give up gain."""
        if not result.criterion.has_gain:
            return True
        recurs = recurrent_classes(result.criterion.chain(result.policy)) >= 0
        return recurs[result.mdp.owner] | np.isinf(self.losses)

    def better_actions(self, pairs: np.ndarray) -> list[str]:
        rows, best = self.rows, np.atleast_2d(self.reference.answer.policy).ravel()

        def sentences() -> Iterator[str]:
            for pair in pairs[np.argsort(-self.losses[pairs], kind="stable")]:
                at, loss = rows.owner[pair], float(self.losses[pair])
                better = rows.action(rows.first[at // rows.shape[1]] + best[at])
                much = f"by {loss:.6g}" if loss < np.inf else "in the long run"
                much += " per unit of time" * (self.reference.mdp.continuous and loss < np.inf)
                yield (
                    f"In {rows.place(at)} it takes {rows.action(pair)}, but {better} is better "
                    f"{much}{', with the limits at their prices' * bool(rows.limits)}."
                )

        return first_few(sentences(), len(pairs))
