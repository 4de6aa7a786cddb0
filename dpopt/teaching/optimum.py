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
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph, Table
from dpopt.core.parsing import Limits
from dpopt.core.policy import MixedPolicy
from dpopt.errors import ConvergenceError, InfeasibleError
from dpopt.solvers.formulation import weighted
from dpopt.solvers.results.iterate import NotDefinedError
from dpopt.solvers.solve import evaluate, solve
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.moves import ROUNDED, SHARES, NoExactAnswerError
from dpopt.teaching.page import Lesson, listing, name, name_mix
from dpopt.teaching.program import REST, Place
from dpopt.teaching.rationals import fractions, in_prose, is_short, spell_all, spell_twice
from dpopt.teaching.simplex import ARTIFICIAL, Basis, StandardForm, dot


class Exact(Lesson):
    """The optimum of a small model. Every number is a `Fraction`, in the user's sign and units.

    Attributes:
        objective: from the start distribution.
        value: by state; the gain under `Average`.
        relative_value: h by state, under `Average`.
        policy: the action in each state.
        occupancy: by state and action.
        shadow_prices: by constraint.
        proof: primal feasibility, dual feasibility and equal objectives, each tested exactly.
    """

    def __init__(self, program: ExactProgram) -> None:
        self.program, self.mdp, self.sign = program, program.mdp, program.sign
        # `flows` will be the dual's optimal point, and `prices` the primal's, as rewards.
        standard, hint, limits = program.standard, self._guess(), list[Fraction]()
        if program.sides:
            self.constrained_basis = basis = self._within_limits(hint)
            self.flows, limits = basis.solution, basis.prices()[program.width :]
        basis = Basis.optimal(self._lagrangian(limits), hint)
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
        """A warm start from the floating-point solution. The proof does not depend on it."""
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

    def _lagrangian(self, limits: list[Fraction]) -> StandardForm:
        """The program with the limits priced into the rewards, and supply in every state.

        With supply everywhere, the multipliers are the optimal values of all states.
        """
        program, full = self.program, self.program.standard
        columns, prices = full.columns[: program.height], [Fraction(0)] * program.width + limits
        return StandardForm(
            [{at: a for at, a in column.items() if at < program.width} for column in columns],
            [r - dot(column, prices) for column, r in zip(columns, full.reward, strict=False)],
            [Fraction(column.kind != "bias") for column in program.columns],
            full.groups,
        )

    def _policy_of(self, basis: Basis) -> dict[Place, int]:
        """Each state's basic variable: a positive x if there is one, else a positive y."""
        rows, flows = self.program.rows, basis.solution
        basic = [j for j in basis.basic if j != ARTIFICIAL]
        basic.sort(key=lambda j: (flows[j] > 0, rows[j].kind == "occupancy"))
        taken = {rows[j][1:3]: j for j in basic}
        if self.program.average and not self.program.multichain:
            flows = self.flows if self.program.sides else flows
            core = [j for j in range(len(rows)) if flows[j]]
            taken |= {rows[j][1:3]: j for j in core}
            taken = {rows[j][1:3]: j for j in self.program.with_one_class([*taken.values()], core)}
        return taken

    def _follow(self, basis: Basis) -> list[Fraction]:
        """The policy's occupancies from the user's start distribution."""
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
        """Refuse an optimal flow that includes a cycle which the start never reaches."""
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
        """By state, as `Solution.value`. Under limits, it is that of the Lagrangian."""
        program = self.program
        values = [inf or self.price(program.value_key(s)) for s, inf in enumerate(self._infinite)]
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
    def h_is_bias(self) -> bool:
        """Whether h is the bias up to a constant: the policy is unichain, and has no slack."""
        return not (self.program.multichain or any(self.slacks[j] for j in self._taken.values()))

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
                uses[row[:3]][program.action(row)] = flow * move.frequency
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
            values = (self.price(("value", *place)) for place in places)
            cells = cells.assign(**spell_twice("value", values))
        else:
            cells["gain"] = spell_all(self.value)
            cells["h" if program.multichain else "relative value"] = spell_all(self.relative_value)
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
        if program.multichain:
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
    mdp: MDP,
    criterion: Criterion,
    *,
    start: Start | None = None,
    subject_to: Limits = (),
    weights: ByState | None = None,
) -> Exact:
    """Solve a small model in fractions, and prove the solution optimal without rounding.

    Each number of the model is read as the simplest fraction within rounding of it.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        start: a state, or probabilities by state; by default as in `solve`.
        subject_to: constraints, such as "blocking <= 0.05".
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.

    Returns:
        The optimal values, policy, occupancies and prices, with their proof.

    Raises:
        ModelError: the model is too large for exact arithmetic, or its constrained optimum needs
            more than one linear program.
        InfeasibleError: no policy meets the constraints.

    Examples:
        >>> import dpopt as dp
        >>> dp.teaching.exact(dp.models.machine_maintenance(), dp.Average()).objective
        Fraction(5000, 3)
    """
    return Exact(ExactProgram(*weighted(mdp, criterion, start, weights), subject_to))
