"""The optimum of a small model in fractions, with a proof that involves no rounding."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph, Table
from dpopt.core.policy import MixedPolicy
from dpopt.errors import ConvergenceError, InfeasibleError
from dpopt.solvers.formulation import weighted
from dpopt.solvers.results.evaluation import evaluate
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.solve import solve
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.moves import ROUNDED, SHARES, NoExactAnswerError
from dpopt.teaching.page import Lesson, listing, name, name_mix
from dpopt.teaching.program import REST, Place
from dpopt.teaching.rationals import fractions, in_prose, is_short, spell_all, spell_twice
from dpopt.teaching.simplex import ARTIFICIAL, Basis, Standard, dot


class Exact(Lesson):
    """What `exact` returns. Every number is a `Fraction`, in the user's sign and units.

    Attributes:
        flows, prices: the optimal points of the dual and of the primal, the latter as rewards.
        proof: the conditions for optimality, each of which holds exactly.
    """

    def __init__(self, program: ExactProgram) -> None:
        self.program, self.mdp, self.sign = program, program.mdp, program.sign
        standard, hint, limits = program.standard, self._guess(), list[Fraction]()
        if program.sides:
            self.limited = basis = self._within_limits(hint)
            self.flows, limits = basis.solution, basis.prices()[program.width :]
        basis = Basis.optimal(self._from_everywhere(limits), hint)
        self.prices, self._taken = basis.prices() + limits, self._policy_of(basis)
        if not program.sides:
            self.flows = self._follow(basis)
        pairs = zip(standard.columns, standard.reward, strict=True)
        self.slacks = [dot(column, self.prices) - reward for column, reward in pairs]
        self.optimum = dot(dict(enumerate(standard.reward)), self.flows)
        self.proof = self._prove()
        assert self.proof.all(), self.proof
        if program.sides:
            self._require_attained()

    def _guess(self) -> list[int]:
        """The floating-point solution, which spares most pivots. The proof does not rest on it."""
        program, (mdp, criterion, start, _) = self.program, self.program.question
        copies = float(sum(program.start))
        limits = [
            limit if side.denominator is not None else replace(limit, rhs=limit.rhs / copies)
            for limit, side in zip(program.limits, program.sides, strict=True)
        ]
        try:
            policy = solve(mdp, criterion, start=start, subject_to=limits).policy
        except (ConvergenceError, InfeasibleError):
            return program.first_policy()
        return program.first_policy() if isinstance(policy, MixedPolicy) else program.basis(policy)

    def _within_limits(self, hint: list[int]) -> Basis:
        program, standard = self.program, self.program.standard
        try:
            return Basis.optimal(standard, [*hint, *range(program.height, len(standard.reward))])
        except InfeasibleError as error:
            if not program.copies:
                raise
            raise InfeasibleError(
                f"{error} The weights add to {program.copies}, and a limit counts that many "
                "copies of the process together: scale it, or give a start."
            ) from None

    def _from_everywhere(self, limits: list[Fraction]) -> Standard:
        """With the limits priced, and flow starting in every state so that each gets its value."""
        program, full = self.program, self.program.standard
        columns, prices = full.columns[: program.height], [Fraction(0)] * program.width + limits
        return Standard(
            [{at: a for at, a in column.items() if at < program.width} for column in columns],
            [r - dot(column, prices) for column, r in zip(columns, full.reward, strict=False)],
            [Fraction(column.kind != "bias") for column in program.columns],
            full.groups,
        )

    def _policy_of(self, basis: Basis) -> dict[Place, int]:
        """Each state's basic variable. Recurrent flow outranks transient flow, and that none."""
        rows, flows = self.program.rows, basis.solution
        basic = [j for j in basis.basic if j != ARTIFICIAL]
        basic.sort(key=lambda j: (flows[j] > 0, rows[j].kind == "occupancy"))
        taken = {rows[j][1:3]: j for j in basic}
        if self.program.average and not self.program.two_blocks:
            flows = self.flows if self.program.sides else flows
            core = [j for j in range(len(rows)) if flows[j]]
            taken |= {rows[j][1:3]: j for j in core}
            taken = {rows[j][1:3]: j for j in self.program.with_one_class([*taken.values()], core)}
        return taken

    def _follow(self, basis: Basis) -> list[Fraction]:
        """The flow of the policy from the real start."""
        rows, standard = self.program.rows, self.program.standard
        if set(basis.basic) == set(self._taken.values()):
            return basis.solution_for(standard.supply)
        own = {rows[j][1:] for j in self._taken.values()}
        columns = [
            c if row[1:] in own else {} for c, row in zip(standard.columns, rows, strict=True)
        ]
        hint = [j for j, row in enumerate(rows) if row[1:] in own]
        return Basis.feasible(standard._replace(columns=columns), hint).solution

    def _prove(self) -> pd.Series:
        standard = self.program.standard
        net = [Fraction(0)] * len(standard.supply)
        for column, flow in zip(standard.columns, self.flows, strict=True):
            for at, entry in column.items():
                net[at] += entry * flow
        primal = dot(dict(enumerate(standard.supply)), self.prices)
        conditions = {
            "primal feasibility": min(self.slacks) >= 0,
            "dual feasibility": min(self.flows) >= 0 and net == standard.supply,
            "equal objectives": primal == self.optimum,
        }
        return pd.Series(conditions, name="holds")

    def _require_attained(self) -> None:
        """Under limits, an optimal flow may circle where the process never gets from its start."""
        program, (mdp, criterion, start, _) = self.program, self.program.question
        rows = [
            (period, program.states[state], action, float(chance))
            for (period, state), mix in self.choices.items()
            for action, chance in mix.items()
            if action is not REST
        ]
        table = pd.DataFrame(rows, columns=["period", "state", "action", "probability"])
        followed = evaluate(mdp, criterion, table.iloc[:, 1 - program.timed :], start=start).flows
        flows = [
            float(flow / sum(program.start))
            for flow, row in zip(self.flows, program.rows, strict=False)
            if row.kind == "occupancy" and program.action(row) is not REST
        ]
        if not np.allclose(followed, flows, rtol=1e-6, atol=1e-6 * max(flows)):
            raise NoExactAnswerError(
                "The optimal flow under these limits is not that of one stationary policy from "
                "this start, so there is no exact policy to show.",
                "dp.solve handles such cases.",
            )

    @cached_property
    def _infinite(self) -> np.ndarray:
        cycles = self.program.criterion.cycles(self.mdp)
        return self.sign * cycles.infinite if cycles else np.zeros(len(self.mdp.states))

    def price(self, key: Any) -> Fraction:
        """A variable of the primal; one that the program leaves out is 0."""
        at = self.program.position.get(key)
        return Fraction(0) if at is None else self.sign * self.prices[at]

    @property
    def objective(self) -> Fraction | float:
        """A float only if the start may be a state of infinite value."""
        infinite = sum(self._infinite[self.program.question.start > 0].tolist())
        return infinite or self.sign * self.optimum

    @property
    def value(self) -> pd.Series:
        """By state, as `Solution.value`. Under limits, of the amount less their prices."""
        program = self.program
        values = [inf or self.price(program.worth(s)) for s, inf in enumerate(self._infinite)]
        return pd.Series(values, program.mdp.states, object, "gain" if program.average else "value")

    @property
    def relative_value(self) -> pd.Series:
        """The h of the average criterion's primal."""
        if not self.program.average:
            raise NotDefinedError("Only dp.Average has relative values.")
        states = self.program.mdp.states
        values = [self.price(("bias", None, state)) for state in range(len(states))]
        return pd.Series(values, states, object, "relative_value")

    @property
    def relative_values_are_earned(self) -> bool:
        """Whether h is the policy's bias, up to a constant: one class, and its actions tight."""
        return not (self.program.two_blocks or any(self.slacks[j] for j in self._taken.values()))

    @property
    def occupancy(self) -> pd.Series:
        """By (state, action), with the period first if there are periods."""
        program = self.program
        rows = [row for row in program.rows if row.kind == "occupancy"]
        return pd.Series(self.flows[: len(rows)], program.pair_index(rows), object, "occupancy")

    @cached_property
    def denominators(self) -> list[Fraction]:
        """What each limit was multiplied by to make it linear: 1, unless it is on a ratio."""
        point = [*self.flows[: self.program.height], Fraction(1)]
        wholes = (side.denominator for side in self.program.sides)
        return [
            Fraction(1) if w is None else dot(dict(enumerate(fractions(w))), point) for w in wholes
        ]

    @property
    def shadow_prices(self) -> pd.Series:
        """What the objective gains for each unit added to a limit."""
        multipliers = zip(self.prices[self.program.width :], self.denominators, strict=True)
        prices = [self.sign * multiplier * whole for multiplier, whole in multipliers]
        return pd.Series(prices, [side.name for side in self.program.sides], object, "shadow_price")

    @cached_property
    def choices(self) -> dict[Place, dict[Any, Fraction]]:
        """In each state, the actions taken and their probabilities."""
        program, uses = self.program, defaultdict[Any, dict[Any, Fraction]](dict)
        for row, move, flow in zip(program.rows, program.moves, self.flows, strict=False):
            if flow:
                uses[row[:3]][program.action(row)] = flow * move.pace
        choices = {}
        for place, j in sorted(self._taken.items()):
            used = uses["occupancy", *place] or uses["transient", *place]
            used = used or {program.action(program.rows[j]): Fraction(1)}
            choices[place] = {action: use / sum(used.values()) for action, use in used.items()}
        return choices

    @property
    def policy(self) -> pd.Series:
        """The action, or a dict of actions and probabilities, in each state that has a variable."""
        actions = [mix if len(mix) > 1 else next(iter(mix)) for mix in self.choices.values()]
        return pd.Series(actions, self.program.index(list(self.choices)), object, "action")

    def blocks(self) -> Iterator[Block]:
        program, places = self.program, list(self.choices)
        cells = program.index(places).to_frame(index=False).map(name)
        cells["action"] = list(map(name_mix, self.choices.values()))
        if not program.average:
            cells = cells.assign(
                **spell_twice("value", (self.price(("value", *p)) for p in places))
            )
        else:
            cells["gain"] = spell_all(self.value)
            cells["h" if program.two_blocks else "relative value"] = spell_all(self.relative_value)
        if program.sides:
            cells = cells.rename(columns={"value": "priced value", "gain": "priced gain"})
        yield Heading("The solution, in exact arithmetic")
        yield Table(cells)
        yield Paragraph(" ".join(self._verdict()))

    def _verdict(self) -> Iterator[str]:
        optimum, program = self.sign * self.optimum, self.program
        yield "The values meet every constraint of the primal, the occupancies meet every"
        yield f"one of the dual, and both objectives equal {in_prose(optimum)}."
        yield "By weak duality, that proves both optimal."
        if not all(map(is_short, self.prices + self.flows)):
            yield "A number marked ~ is a long fraction, rounded only for printing."
        if program.irrational:
            yield ROUNDED
        if program.two_blocks:
            yield "Many h fit these gains, and this one need not be the bias."
        if program.sides:
            yield f"The values are those of the {program.mdp.amount_name} less each limited"
            yield "quantity at its price; the objective adds back each limit at that price."
        if program.mdp.continuous and any(len(mix) > 1 for mix in self.choices.values()):
            yield SHARES
        for infinite in (np.inf, -np.inf):
            if len(states := program.states[self._infinite == infinite]):
                yield f"The programs leave out {listing(map(name, states))}, of value {infinite}."
        if isinstance(self.objective, float):
            yield f"Since the process may start there, its own objective is {self.objective}."


def exact(
    mdp: MDP, criterion: Criterion, *, start: Any = None, subject_to: Any = (), weights: Any = None
) -> Exact:
    """Solve a small model in fractions, and prove the solution optimal without rounding.

    Each number of the model is read as the simplest fraction within rounding of it. The result has
    `objective`, `value`, `relative_value`, `policy`, `occupancy`, `shadow_prices` and `proof`.

    Args:
        start, subject_to, weights: as in `formulate`.

    Raises:
        ModelError: the model is too large; the message gives the limit.
        InfeasibleError: no policy meets the constraints.

    Example:
        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_arrays([[[0.9, 0.1]], [[0.5, 0.5]]], rewards=[[1], [0]])
        >>> exact(mdp, dp.Average()).objective
        Fraction(5, 6)
    """
    return Exact(ExactProgram(*weighted(mdp, criterion, start, weights), subject_to))
