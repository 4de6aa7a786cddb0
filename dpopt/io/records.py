"""The fields that are saved of each object, and the checks that they pass when loaded.

These names are the file format: change one only together with `storage.VERSION`. The kernels
trust their indices, so every index from a file is tested here.
"""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains.shifts import ShiftedArrays, ShiftedRows
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.algorithms.kernels.shifts import Runs
from dpopt.core import labels
from dpopt.core.builders.data import MAX_AMOUNT, ROW_SUM_SLACK, Payoffs
from dpopt.core.constraints import Expression, Limit, Objective, Ratio, Term
from dpopt.core.criteria import Average, Discounted, FiniteHorizon, Total
from dpopt.core.mdp import MDP
from dpopt.core.memory import require_memory
from dpopt.core.outcomes import OWN, Deferred, Draw, Outcomes, Table
from dpopt.core.policy import MixedPolicy, Policy, TimedPolicy
from dpopt.core.question import Question
from dpopt.core.restated import Restated
from dpopt.io import truncations
from dpopt.io.archive import Kind, attributes
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.results.iterate import History, Iterate
from dpopt.solvers.solution import Run, Solution, UnderLimits

ARRAYS = ("offsets", "row_of_pair", "indptr", "indices", "data", "reward")
LABELS = ("states", "action_labels", "action_codes")
MODEL = (*LABELS, "sense", "metrics", "durations", "continuous", "start", "periods", "repeat")
RUN = ("method", "tol", "iterations", "seconds", "polishing", "converged")


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"it has invalid {what}")


def _indices(array: Ints, size: int, below: int, what: str) -> None:
    shaped = array.shape == (size,) and array.dtype.kind == "i"
    _require(shaped and array.min(initial=0) >= 0 and array.max(initial=0) < below, what)


def _amounts(array: Floats, size: int, what: str, least: float = -MAX_AMOUNT) -> None:
    shaped = array.shape == (size,) and array.dtype == float
    _require(shaped and least <= array.min() and array.max() <= MAX_AMOUNT, what)


def _model(**fields: Any) -> MDP:
    model = ModelArrays(**{name: fields.pop(name) for name in ARRAYS})
    stored, width = model, model.states  # the CSR matrix in the file, and its number of columns
    if shifts := fields.pop("shifts", None):
        model, width = _shifted(stored, *shifts), len(shifts[-1])
    caps = truncations.loaded(fields.pop("bounds", {}), model.pairs)
    paid = fields.pop("payoffs", None)
    fields = {"outcomes": None} | fields  # version 1 kept only expectations
    mdp = MDP(dynamics=model, truncations=caps, payoffs=paid and Payoffs(*paid), **fields)
    for starts, count, end, step in (
        (model.offsets, len(mdp.states), model.pairs, 0),
        (stored.indptr, stored.rows, stored.entries, 1),
    ):
        _indices(starts, count + 1, end + 1, "offsets")
        _require((starts[0], starts[-1]) == (0, end) and np.diff(starts).min() >= step, "offsets")
    _indices(model.row_of_pair, model.pairs, model.rows, "rows")
    _indices(stored.indices, stored.entries, width, "next states")
    _indices(mdp.action_codes, model.pairs, len(mdp.action_labels), "actions")
    _amounts(stored.data, stored.entries, "probabilities", 0.0)
    totals = np.add.reduceat(stored.data, stored.indptr[:-1])
    _require(np.abs(totals - 1).max() <= ROW_SUM_SLACK, "probabilities")
    for amounts in (model.reward, *mdp.metrics.values()):
        _amounts(amounts, model.pairs, "amounts")
    for amounts in mdp.metrics.values():
        amounts.flags.writeable = False
    if mdp.durations is not None:
        mdp.durations.flags.writeable = False
        _amounts(mdp.durations, model.pairs, "durations", np.finfo(float).tiny)
    if mdp.payoffs:
        _amounts(mdp.payoffs.by_state, model.states, "payoffs")
        _amounts(mdp.payoffs.reward, model.pairs, "payoffs")
    if mdp.outcomes is not None:
        _check_outcomes(mdp.outcomes, mdp)
    if mdp.start is not None:
        _amounts(mdp.start, model.states, "start", 0.0)
    _require(mdp.sense in ("max", "min") and mdp.states.is_unique, "labels")
    _require(all(period.dynamics.states == model.states for period in mdp.periods), "periods")
    return mdp


def _shifted(
    stored: ModelArrays, starts: Ints, pattern: Ints, shift: Ints, state_at: Ints
) -> ShiftedArrays:
    """The model whose patterns are the rows of `stored`."""
    _indices(starts, len(pattern) + 1, 2**31, "shifts")
    _require(starts[0] == 0 and np.diff(starts).min() > 0, "shifts")
    _indices(pattern, len(pattern), stored.rows, "shifts")
    _indices(shift, len(pattern), len(state_at), "shifts")
    _indices(state_at, len(state_at), stored.states, "next states")
    furthest = np.maximum.reduceat(stored.indices, stored.indptr[:-1]).astype(int)[pattern]
    _require((furthest + shift + np.diff(starts)).max() <= len(state_at), "next states")
    runs = Runs(starts, pattern, shift, *stored[2:5])
    moves = ShiftedRows(runs, state_at, stored.states, require_memory)
    return ShiftedArrays.of(stored.offsets, stored.row_of_pair, moves, stored.reward)


def _check_outcomes(outcomes: Any, mdp: MDP) -> None:
    pairs, what = mdp.dynamics.pairs, "outcomes"
    _require(isinstance(outcomes, Outcomes) and outcomes.paid.keys() <= {OWN, *mdp.metrics}, what)
    _require(bool(outcomes.draws) == bool(outcomes.next_state), what)
    _require(mdp.durations is not None or not outcomes.duration, what)
    stated = [outcomes.next_state, outcomes.duration, *outcomes.paid.values()]
    for part in (*outcomes.draws, *(table for tables in stated for table in tables)):
        _indices(part.first, pairs, 2**31, what)
    if not any(stated):
        return
    draws = outcomes.of(mdp, np.arange(pairs)).draws
    for first, count, chances in draws:
        _indices(count - 1, pairs, len(chances), what)
        _indices(first.astype(int) + count - 1, pairs, len(chances), what)
        _amounts(chances, len(chances), what, 0.0)
        mass = np.append(0.0, chances.cumsum())
        _require(np.abs(mass[first + count] - mass[first] - 1).max() < 1e-5, what)
    for table in (table for tables in stated for table in tables):
        strides = [int(stride) for stride in table.strides]
        _require(len(strides) <= len(draws) and all(0 <= s < 2**31 for s in strides), what)
        spans = (s * (d.size.astype(int) - 1) for s, d in zip(strides, draws, strict=False))
        _indices(sum(spans, table.first.astype(int)), pairs, len(table.values), what)
    for table in (table for tables in stated[1:] for table in tables):
        _amounts(table.values, len(table.values), what, -np.inf)
    for table in outcomes.duration:
        _require(table.values.min() >= 0, what)
    for table in outcomes.next_state:
        _indices(table.values, len(table.values), len(mdp.states), what)
    _require(sum(int(table.values.max()) for table in outcomes.next_state) < len(mdp.states), what)


def _check_choice(mdp: MDP, choice: Ints) -> None:
    first, last = mdp.dynamics.offsets[:-1], mdp.dynamics.offsets[1:]
    own = (choice == -1) | ((first <= choice) & (choice < last))
    _require(choice.shape == first.shape and choice.dtype.kind == "i" and own.all(), "policy")


def _policy(mdp: MDP, choice: Ints, weights: Floats | None) -> Policy:
    _check_choice(mdp, choice)
    if weights is not None:
        _amounts(weights, mdp.dynamics.pairs, "policy", 0.0)
    return Policy(mdp, choice, weights)


def _question_fields(question: Question) -> dict[str, Any]:
    mdp, criterion = question.mdp, question.criterion
    if not isinstance(criterion.terminal_value, Real):
        criterion = criterion.with_last_value(mdp.sign * criterion.last_value(mdp))
    fields = question._asdict() | {"criterion": criterion}
    if isinstance(question, Restated):
        objective, original = question.objective, question.original
        expression = _resolved(objective.expression, mdp)
        fields |= {"original": original, "objective": Objective(expression, objective.sense)}
    return fields


def _question(original: Any = None, objective: Any = None, **fields: Any) -> Question:
    question = (Question if original is None else Restated)(**fields)
    question.criterion.check(question.mdp)
    _amounts(question.start, len(question.mdp.states), "start", 0.0)
    if isinstance(question, Restated):
        question.original, question.objective = original, objective
    return question


def _resolved(quantity: Any, mdp: MDP) -> Any:
    """With each function of the state replaced by the states for which it is true."""
    if isinstance(quantity, Ratio):
        return Ratio(_resolved(quantity.numerator, mdp), _resolved(quantity.denominator, mdp))
    terms: dict[Term, float] = {}
    for term, weight in quantity.terms.items():
        if callable(term.states):
            term = term._replace(states=tuple(filter(term.states, labels.as_list(mdp.states))))
        terms[term] = terms.get(term, 0.0) + weight
    return Expression(terms, quantity.constant)


def _checked(question: Question, answer: Answer) -> tuple[Question, Answer]:
    mdp, criterion, states = question.mdp, question.criterion, len(question.mdp.states)
    timed = bool(criterion.horizon)
    shape = (criterion.horizon + 1, states) if criterion.horizon else (states,)
    _require(answer.value.shape == answer.worth.shape == shape, "values")
    for period, choice in enumerate(answer.policy if timed else [answer.policy]):
        _check_choice(mdp.at(period), choice)
    return question, answer


def _evaluation(question: Question, answer: Answer, policy: Policy, parts: Any) -> Evaluation:
    _require(policy.mdp.action_codes is question.mdp.action_codes, "policy")
    result = Evaluation(*_checked(question, answer))
    result.policy, result.parts = policy, parts
    return result


def _limited_fields(solution: Solution) -> dict[str, Any] | None:
    if (limited := solution.limited) is None:
        return None
    fields = attributes("question", "answer", "policy", "parts", "run", "error_bound")(solution)
    limits = [replace(c, quantity=_resolved(c.quantity, solution.mdp)) for c in limited.limits]
    fields |= attributes("slack", "gap", "relaxed")(limited)
    return fields | {"limits": limits, "constraints": solution.constraints}


def _limited(
    run: Run,
    error_bound: float,
    limits: list[Limit],
    slack: Floats | None,
    gap: float | None,
    relaxed: Solution | None,
    constraints: pd.DataFrame,
    **evaluation: Any,
) -> Solution:
    limited = UnderLimits(limits, constraints, slack, gap, relaxed)
    return Solution.under_limits(_evaluation(**evaluation), run, error_bound, limited)


def _model_fields(mdp: MDP) -> dict[str, Any]:
    fields, model = attributes(*MODEL)(mdp), mdp.dynamics
    if isinstance(moves := getattr(model, "moves", None), ShiftedRows):
        fields["shifts"] = (*moves.runs[:3], moves.state_at)
        model = ModelArrays(*model[:2], *moves.runs[3:], model.reward)
    fields |= attributes(*ARRAYS)(model)
    if isinstance(outcomes := mdp.outcomes, Deferred):
        outcomes = outcomes.worked_out(mdp, np.arange(mdp.dynamics.pairs))
    fields |= {"outcomes": outcomes, "payoffs": mdp.payoffs and tuple(mdp.payoffs)}
    return fields | {"bounds": truncations.saved(mdp.truncations)}


def _simple(kind: type, *names: str, **renamed: str) -> Kind:
    """`renamed` gives the attribute behind each field that has another name in the file."""
    held = dict(zip(names, names, strict=True)) | renamed
    return Kind(
        kind,
        lambda item: {field: getattr(item, name) for field, name in held.items()},
        lambda **fields: kind(**{held[field]: value for field, value in fields.items()}),
    )


# A subclass comes before its base.
KINDS = {
    **truncations.KINDS,
    "model": Kind(MDP, _model_fields, _model),
    "outcomes": _simple(Outcomes, "draws", "next_state", "paid", "duration"),
    "draw": _simple(Draw, "first", "size", "chances"),
    "lookup": _simple(Table, "first", "values", "strides", "accrues"),
    "discounted": _simple(Discounted, "discount", "rate", "durations"),
    "average": _simple(Average),
    "total": _simple(Total, "must_stop"),
    "finite_horizon": _simple(FiniteHorizon, "periods", "discount", "terminal_value"),
    "question": Kind(Question, _question_fields, _question),
    "answer": _simple(Answer, "value", "policy", "gain", bound="error_bound"),
    "run": Kind(
        Run,
        attributes(*RUN, "history"),
        lambda history, **fields: Run(**fields, history=History(history)),
    ),
    "mixed_policy": _simple(MixedPolicy, "components"),
    "timed_policy": _simple(TimedPolicy, "rules"),
    "policy": Kind(
        Policy,
        lambda p: {
            "mdp": p.mdp,
            "choice": p.choice,
            "weights": p.weights if p.randomised else None,
        },
        _policy,
    ),
    "iterate": _simple(Iterate, "question", "answer", "iteration", "residual"),
    "limited": Kind(Solution, _limited_fields, _limited),
    "solution": Kind(
        Solution,
        attributes("question", "answer", "run"),
        lambda question, answer, run: Solution(*_checked(question, answer), run),
    ),
    "evaluation": Kind(
        Evaluation, attributes("question", "answer", "policy", "parts"), _evaluation
    ),
    "term": _simple(Term, "metric", "states", "period"),
    "expression": _simple(Expression, "terms", "constant"),
    "ratio": _simple(Ratio, "numerator", "denominator"),
    "limit": _simple(Limit, "quantity", "relation", "each_period", "period", bound="rhs"),
    "objective": _simple(Objective, "expression", "sense"),
}
