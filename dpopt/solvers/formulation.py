"""The two linear programs, open for inspection, extension and export."""

import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.builders.truncation import in_full
from dpopt.core.constraints import Expression, Limit, Ratio
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.lp_data import Clock, LPBlock, LPData, build_lp
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.parsing import (
    Limits,
    ObjectiveLike,
    QuantityLike,
    as_limits,
    as_objective,
    as_quantity,
)
from dpopt.core.question import Question, ask, check_arguments
from dpopt.core.restated import restate
from dpopt.errors import InfeasibleError, LabelError, ModelError
from dpopt.solvers.carrying import labelled
from dpopt.solvers.constrained.open import solve_open
from dpopt.solvers.constrained.reduction import ConstrainedReduction
from dpopt.solvers.constrained.solve import solve_constrained
from dpopt.solvers.lp import export, programs
from dpopt.solvers.lp.highs import typical
from dpopt.solvers.options import Options
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import solve
from dpopt.solvers.truncation import checked, is_truncated, like
from dpopt.solvers.unconstrained import solve_unconstrained
from dpopt.solvers.widening import blame


class Formulation:
    """The primal and the dual, in the user's sign and units. Both have the objective as optimum.

    Attributes:
        primal: a `cvxpy.Problem` over `value` and `prices`, with a constraint for each of `rows`.
        dual: a `cvxpy.Problem` over `occupancy`, with a flow balance for each of `columns`, and
            then a constraint for each limit.
        value: the primal's variable, labelled by `columns`: values, or bias and gain.
        prices: its further variables, one for each limit; None if there is none.
        occupancy: the dual's variable, labelled by `rows`.
        matrix, amounts, supply: M, r and b of "max r·x subject to Mᵀx = b, x >= 0".
        usage, bounds: C and d of the limits, such as Cx <= d. A ratio is multiplied out.
        weights: each state's weight in the objective; by default its probability as the start.
    """

    _settled: Solution | None = None  # for a truncated model, the solution that chose its size

    def __init__(
        self, question: Question, limits: Sequence[Limit] = (), weights: Floats | None = None
    ) -> None:
        mdp, count = question.mdp, len(limits)
        self.question, self.limits = question, limits
        self.weights = question.start if weights is None else weights
        endless = limits and question.criterion.may_never_stop
        self.lp_data = self._stopping() if endless else question.criterion.lp_data(mdp)
        self.matrix, self.amounts = self.lp_data.matrix, mdp.sign * self.lp_data.reward + 0.0
        self.supply = self.lp_data.supply @ self.weights
        if not len(self.supply):
            raise ModelError("No state has a finite value, so there is no linear program to write.")
        self.usage, self.bounds = sp.csr_array((0, len(self.amounts))), np.zeros(0)
        if limits:
            goal, rows = self._reduction.goal, slice(1, 1 + count)
            self.usage = self._reduction.problem.rows[rows] @ self._to_flows
            self.bounds = np.where(np.isfinite(goal.upper), goal.upper, goal.lower)[rows]
        self._signs = np.array([mdp.sign * limit.side for limit in limits])
        self._priced = sp.hstack([self.matrix, self.usage.T], format="csr")
        maximise, payments = mdp.sense == "max", np.append(self.supply, self.bounds)
        priced = replace(self.lp_data, matrix=self._priced)
        self.primal, self.value = programs.primal(priced, self.amounts, payments, maximise)
        self.dual, self.occupancy = programs.dual(self.lp_data, self.amounts, self.supply, maximise)
        self.prices = None
        if limits:
            self.value, self.prices = self.value[:-count], self.value[-count:]
            signed = cp.multiply(self._signs, self.prices) >= 0
            self.primal = programs.Program(
                self.primal.objective, [*self.primal.constraints, signed]
            )
            sides = [*self.dual.constraints, *map(self._limited, range(count))]
            self.dual = programs.Program(self.dual.objective, sides)

    def _limited(self, k: int) -> Any:
        compare = {"==": operator.eq, "<=": operator.le, ">=": operator.ge}[self.limits[k].relation]
        return compare((self.usage[[k]] @ self.occupancy)[0], self.bounds[k])

    @cached_property
    def _reduction(self) -> ConstrainedReduction:
        return ConstrainedReduction(self.question, self.limits)

    def _stopping(self) -> LPData:
        """Under limits, which cycles are free, and which totals finite, depends on them too."""
        reduction, problem = self._reduction, self._reduction.problem
        model = problem.priced(np.eye(1, problem.rows.shape[0])[0])
        clock = Clock(time=np.append(reduction.time, 1.0)[reduction.origin])
        data = build_lp(model, reduction.origin, clock, kept=problem.in_reach | ~problem.circling)
        return replace(data, supply=data.supply[:, :-1])  # the last state is where flow stops

    @cached_property
    def _to_flows(self) -> sp.csr_array:
        """The matrix that takes `occupancy` to the flows of the constrained problem."""
        reduction, block = self._reduction, self.lp_data.rows[0]
        entry = np.arange(len(reduction.origin))
        if self.question.criterion.may_never_stop:
            assert block.pair is not None
            own = np.where(reduction.origin < 0, -1 - reduction.owner, reduction.origin)
            entry = pd.Index(np.where(block.pair < 0, -1 - block.state, block.pair)).get_indexer(
                own
            )
        per_occupancy = (entry >= 0) / np.append(reduction.unit, 1.0)[reduction.origin]
        return dyn.selector(np.maximum(entry, 0), len(self.amounts), per_occupancy)

    def _labels(self, blocks: list[LPBlock]) -> pd.DataFrame:
        frames = []
        for block in blocks:
            mdp = self.question.mdp.at(block.period or 0)
            columns: dict[str, Any] = {"kind": block.kind}
            if block.period is not None:
                columns["period"] = block.period
            columns["state"] = _named(labels.flat(mdp.states), block.state)
            if block.pair is not None:
                columns["action"] = _named(
                    mdp.action_labels, np.append(mdp.action_codes, -1)[block.pair]
                )
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Kind, state and action of each entry of `occupancy`; action None rests for ever."""
        return self._labels(self.lp_data.rows)

    @cached_property
    def columns(self) -> pd.DataFrame:
        """Kind and state of each entry of `value`; state None is the gain that all states share."""
        return self._labels(self.lp_data.columns)

    def coefficients(self, metric: QuantityLike) -> Floats:
        """What a unit of each entry of `occupancy` adds to a metric, an expression or its text."""
        quantity = as_quantity(metric, self.question.as_asked.mdp)
        if isinstance(quantity, Ratio):
            raise ModelError(f"{quantity} is not linear: multiply the constraint out.")
        return (self._reduction.row(quantity) @ self._to_flows).toarray()[0]

    def total(self, metric: QuantityLike) -> cp.Expression:
        """A metric, in the criterion's own terms, as a cvxpy expression."""
        constant = getattr(as_quantity(metric, self.question.as_asked.mdp), "constant", 0.0)
        return self.coefficients(metric) @ self.occupancy + constant

    def where(self, **wanted: Any) -> cp.Expression:
        """The entries of `occupancy` with this `state`, `action` or `period`, or one in a list."""
        chosen = self.rows["kind"] == "occupancy"
        for column, given in wanted.items():
            if column not in self.rows:
                raise ModelError(f"where takes {', '.join(self.rows.columns[1:])}, not {column!r}.")
            listed = [given] if isinstance(given, tuple) else labels.one_or_many(given)
            labels.positions(
                pd.Index(self.rows[column].unique(), tupleize_cols=False), listed, column
            )
            chosen &= self.rows[column].isin(listed)
        if not chosen.any():
            raise LabelError(f"No entry of the occupancy has {wanted}.")
        return self.occupancy[np.flatnonzero(chosen)]

    def solve(
        self,
        form: str = "dual",
        solver: str | None = None,
        *,
        subject_to: cp.Constraint | Sequence[cp.Constraint] = (),
        objective: cp.Maximize | cp.Minimize | None = None,
    ) -> Solution:
        """The labelled solution of the "primal" or the "dual". Neither problem is changed.

        Args:
            form: which of the two to solve.
            solver: any of cvxpy's. By default HiGHS, or Clarabel if the program is not linear.
            subject_to: further cvxpy constraints on `occupancy`, for the dual.
            objective: a `cvxpy.Maximize` or `cvxpy.Minimize` to take the place of the dual's.

        Returns:
            The policy, evaluated again from the start.

        Raises:
            InfeasibleError: no occupancy meets the constraints.
            ConvergenceError: the solver failed, or no policy has its occupancy.
        """
        _check_form(form)
        single = isinstance(subject_to, cp.Constraint)
        extra = [subject_to] if single else labels.one_or_many(subject_to)
        try:
            solution = self._solve(form, solver, extra, objective)
        except InfeasibleError as error:
            if extra and self.question.mdp.truncations:
                blame(self.question.mdp, error)
            raise
        if self._settled is None or extra or objective is not None:
            return checked(solution)  # your own program is written for this truncation alone
        return like(self._settled, solution)

    def _solve(self, form: str, solver: str | None, extra: list[Any], objective: Any) -> Solution:
        if not (extra or objective is not None or self.limits):
            return solve_unconstrained(self.question, Options(f"{form}_lp", solver=solver))
        if abs(self.weights.sum() - 1) > 1e-9:
            raise ModelError(
                "A policy under constraints needs a start distribution, and these weights add to "
                f"{self.weights.sum():g}. Give start= in their place, or call lp.dual.solve()."
            )
        if form == "primal":
            raise ModelError("With constraints, only the dual's occupancy gives a policy.")
        if not (extra or objective is not None or solver):
            return solve_constrained(self.question, self.limits, Options("dual_lp"))
        if not all(isinstance(side, cp.Constraint) for side in extra):
            raise ModelError(
                "Here subject_to takes cvxpy constraints, such as lp.total('fuel') <= 40. "
                "Limits on metrics go to dp.formulate(..., subject_to=[...])."
            )
        scale = 1.0
        if objective is None:
            scale = typical(self.amounts)
            objective = self.dual.objective * (1 / scale)
        if not isinstance(objective, cp.Maximize | cp.Minimize):
            raise ModelError("Here the objective is a cvxpy.Maximize or a cvxpy.Minimize.")
        program = programs.Program(objective, [*self.dual.constraints, *extra])
        return solve_open(self._reduction, program, self.occupancy, self._to_flows, solver, scale)

    def write(self, path: str | os.PathLike[str], form: str = "dual") -> Path:
        """Export a program, with its variables and rows named by the model's labels.

        Args:
            path: an .lp or an .mps file. An .mps file always minimises: it has a maximum negated,
                and its first line says so.
            form: "dual" or "primal".

        Returns:
            The file written.

        Raises:
            ModelError: the form or the suffix is another, or the file cannot be written.
        """
        _check_form(form)
        maximise, dual = self.question.mdp.sense == "max", form == "dual"
        flows = {"occupancy": "x" if dual else "act", "transient": "y" if dual else "stay"}
        states = {"value": "flow", "bias": "flow", "gain": "mass"} if dual else {"value": "v"}
        limits = [("limit" if dual else "price", limit.quantity) for limit in self.limits]
        pairs = export.names(_parts(self.rows, flows))
        values = export.names([*_parts(self.columns, states), *limits])
        payments = np.append(self.supply, self.bounds)
        if dual:
            relations = ["=="] * len(self.supply) + [limit.relation for limit in self.limits]
            program = self.amounts, self._priced.T.tocsr(), relations, payments, np.ones(len(pairs))
            return export.write(export.ProgramFile(maximise, *program, values, pairs), path)
        relations = [">=" if maximise else "<="] * len(pairs)
        signs = np.append(0 * self.supply, self._signs)
        program = payments, self._priced, relations, self.amounts, signs
        return export.write(export.ProgramFile(not maximise, *program, pairs, values), path)

    def __repr__(self) -> str:
        rows, columns = self._priced.shape
        return f"Formulation(primal: {columns:,} variables; dual: {rows:,} variables)"


def _named(index: pd.Index, codes: np.ndarray) -> pd.Series:
    return pd.Series(np.append(index.to_numpy(dtype=object), [None])[codes], dtype=object)


def _parts(table: pd.DataFrame, prefixes: dict[str, str]) -> list[tuple[Any, ...]]:
    """For each row, a prefix for its kind and then its labels."""
    rows = table.itertuples(index=False)
    return [(prefixes.get(kind, kind), *(p for p in rest if p is not None)) for kind, *rest in rows]


def _check_form(form: str) -> None:
    if form not in ("primal", "dual"):
        raise ModelError(f"form must be 'primal' or 'dual', not {form!r}.")


def weighted(
    mdp: MDP, criterion: Criterion, start: Any, weights: Any
) -> tuple[Question, Floats | None]:
    """The question, with a start in proportion to the weights if there are any; and those."""
    question = ask(mdp := in_full(mdp), criterion, start)
    if weights is None:
        return question, None
    if start is not None:
        raise ModelError("Give either a start or weights, but not both.")
    weights = labels.by_state(mdp.states, weights, "weights")
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ModelError("The weights must be finite, none negative, and at least one above 0.")
    described = "in proportion to the weights"
    return Question(mdp, criterion, weights / weights.sum(), described), weights


def formulate(
    mdp: MDP,
    criterion: Criterion,
    start: Start = None,
    *,
    subject_to: Limits = (),
    objective: ObjectiveLike = None,
    weights: ByState | None = None,
) -> Formulation:
    """Write the model's primal and dual linear programs as cvxpy problems.

    Args:
        mdp: the model.
        criterion: what to optimise.
        start: as in `solve`.
        subject_to: as in `solve`.
        objective: as in `solve`.
        weights: in place of `start`, each state's weight in the primal's objective: a number, a
            mapping or an array. They need not add to 1, so `weights=1` gives the sum of all values.
            That many units then start in each state, and occupancies and limits count them all.

    Returns:
        Both programs, with their labelled variables, to inspect, extend, solve or export.

    Raises:
        ModelError: no state has a finite value, or an argument is not valid.

    Examples:
        >>> import dpopt as dp
        >>> lp = dp.formulate(dp.models.toymaker(), dp.Average())
        >>> [round(float(program.solve()), 6) for program in (lp.primal, lp.dual)]
        [2.0, 2.0]
    """
    check_arguments(mdp, criterion)
    subject_to, start, found = labels.one_or_many(subject_to), labelled(mdp, start), None
    if is_truncated(mdp := in_full(mdp)):
        limits, spread = subject_to, start
        if weights is not None:  # they are for the states of the user's model
            question, by_state = weighted(mdp, criterion, start, weights)
            units = np.asarray(by_state).sum()
            limits = [_per_unit(c, units) for c in as_limits(limits, mdp, criterion.horizon)]
            spread, weights = question.start, labelled(mdp, by_state)
        with suppress(InfeasibleError):  # an infeasible program can still be written
            found = solve(mdp, criterion, start=spread, subject_to=limits, objective=objective)
            mdp = found.question.as_asked.mdp
    question, by_state = weighted(mdp, criterion, start, weights)
    question = restate(question, as_objective(objective, mdp))
    program = Formulation(question, as_limits(subject_to, mdp, criterion.horizon), by_state)
    program._settled = found
    return program


def _per_unit(limit: Limit, units: float) -> Limit:
    """A limit on the total of so many units, as one on each."""
    if not isinstance(limit.quantity, Expression):
        return limit
    constant = limit.quantity.constant
    return replace(limit, rhs=constant + (limit.rhs - constant) / units)
