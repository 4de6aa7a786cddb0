"""The primal and the dual side by side, each constraint next to its variable in the other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import Heading, Paragraph
from dpopt.core.parsing import Limits
from dpopt.solvers.formulation import weighted
from dpopt.teaching.formulas import Line, Monomial, SideBySide, Symbol
from dpopt.teaching.page import Lesson, listing, name
from dpopt.teaching.program import REST, WrittenProgram
from dpopt.teaching.rationals import coefficient, typical

MAX_WRITTEN = 24


def programs(
    mdp: MDP,
    criterion: Criterion,
    *,
    start: Start | None = None,
    subject_to: Limits = (),
    weights: ByState | None = None,
    limit: int | None = MAX_WRITTEN,
) -> Lesson:
    """The two linear programs, written out with the model's own names.

    Args:
        mdp: a model of any size.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        start: a state, or probabilities by state; by default as in `solve`.
        subject_to: constraints, such as "blocking <= 0.05".
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.
        limit: with more constraints than this in a program, only the first few constraints and
            terms, and the last, are written. None writes everything.

    Returns:
        A page with the primal and the dual side by side.

    Raises:
        ModelError: an argument does not fit the model, or `limit` is below 2.

    Examples:
        >>> import dpopt as dp
        >>> page = dp.teaching.programs(dp.models.toymaker(), dp.Discounted(0.9))
        >>> "0.55 v(in_favour) - 0.45 v(out_of_favour) >= 6" in str(page)
        True
    """
    limit = None if limit is None else whole(limit, "limit", 2)
    return side_by_side(
        WrittenProgram(*weighted(mdp, criterion, start, weights), subject_to), limit
    )


def side_by_side(program: WrittenProgram, limit: int | None = MAX_WRITTEN) -> Lesson:
    mdp, matrix, supply = program.mdp, program.matrix, program.supply
    paid, rewards = mdp.sign * program.lp_data.reward, mdp.sense == "max"
    typed = partial(coefficient, size=typical(paid))
    primal, dual, transposed = program.primal_symbol, program.dual_symbol, matrix.T.tocsr()

    def abridged(count: int) -> list[int | None]:
        if limit is None or count <= limit // 4 + 2 or max(matrix.shape) <= limit:
            return list(range(count))
        return [*range(max(1, limit // 4)), None, count - 1]

    def total(numbers: Floats, symbol: Callable[[int], Symbol], spell: Any = coefficient) -> Any:
        used = np.flatnonzero(numbers)
        terms = tuple(
            Monomial("+", "...")
            if k is None
            else Monomial.of(spell(numbers[used[k]]), symbol(used[k]))
            for k in abridged(len(used))
        )
        return terms or (Monomial.of("0"),)

    def pairs(count: int, pair: Callable[[int], tuple[Line, Line]]) -> Iterator[tuple[Line, Line]]:
        shown = abridged(count)
        gap = Line(f"... {count + 1 - len(shown):,} more ...")
        return ((gap, gap) if at is None else pair(at) for at in shown)

    def alone(symbol: Symbol, relation: str) -> Line:
        return Line("", (Monomial("+", "", symbol),), relation, "0" * (relation != "free"))

    def of_row(at: int) -> tuple[Line, Line]:
        terms = total(matrix[[at]].toarray()[0], primal)
        return Line("", terms, ">=" if rewards else "<=", typed(paid[at])), alone(dual(at), ">=")

    def of_column(at: int) -> tuple[Line, Line]:
        relation = "=" if at < program.width else program.sides[at - program.width].relation
        sign = "free" if relation == "=" else ">=" if (relation == "<=") == rewards else "<="
        terms = total(transposed[[at]].toarray()[0], dual)
        return alone(primal(at), sign), Line("", terms, relation, coefficient(supply[at]))

    goals = ["minimise", "maximise"][:: 1 if rewards else -1]
    groups = [
        [(Line(goals[0], total(supply, primal)), Line(goals[1], total(paid, dual, typed)))],
        list(pairs(program.height, of_row)),
        list(pairs(program.width, of_column)),
        list(pairs(len(program.sides), lambda at: of_column(program.width + at))),
    ]
    return Lesson(
        mdp,
        Heading("The two linear programs"),
        Paragraph(" ".join(_key(program))),
        SideBySide(("Primal", "Dual"), [group for group in groups if group]),
    )


def _key(program: WrittenProgram) -> Iterator[str]:
    """What the symbols mean."""
    mdp, criterion, word = program.mdp, program.criterion, program.mdp.amount_name
    yield f"The objective is the {program.goal}."
    if program.weights is None:
        yield f"The start is {program.question.start_description}."
    else:
        yield "It is added up over the starting states, each with its weight."
    if program.copies:
        yield f"The weights add to {program.copies}, and the dual counts that many copies of the"
        yield "process together."
    share = f"{program.copies} times " * bool(program.copies) + "the long-run share of time"
    if program.multichain:
        yield f"The average {word} may differ by state: g(s) is that gain, and h(s) a relative"
        yield f"value. x(s, a) is {share} spent on action a in state s, and y(s, a) the"
        yield "flow that carries the process from its start to where it settles."
    elif program.average:
        yield f"g is the gain, the average {word}, and h(s) is the {word} of starting in s"
        yield f"relative to {name(program.states[-1])}, whose own h is fixed at 0."
        yield f"x(s, a) is {share} spent on action a in state s."
    else:
        t, when = ("t, ", " in period t") if program.timed else ("", "")
        use = "number of uses of" if mdp.durations is None else "time spent on"
        yield f"v({t}s) is the value of state s{when}, and x({t}s, a), the occupancy, is the"
        yield f"expected{' discounted' * program.discounted} {use} action a there."
    yield from program.on_coefficients()
    if mdp.durations is not None and not mdp.continuous:
        yield "Each constraint of the primal is divided by the action's"
        yield f"expected{' discounted' * program.discounted} duration."
    if not np.diff((program.matrix != 0).indptr).all():
        yield "Where an action never leaves its state, the terms cancel and 0 is left."
    if not (program.timed or program.average) and program.width < len(mdp.states):
        also = ", or one of infinite value," * criterion.may_never_stop
        yield f"A terminal state{also} has no variable."
    if any(block.pair is not None and (block.pair < 0).any() for block in program.lp_data.rows):
        yield f"The action {REST} stands for going on at no {word}."
    if program.sides:
        limits = listing(side.name for side in program.sides)
        yield f"The dual ends with {limits}; a limit's multiplier is its shadow price."
    if any(side.denominator is not None for side in program.sides):
        yield "A ratio is multiplied out, which divides its multiplier by the denominator."
    yield "Each constraint is next to its multiplier, a variable of the other program."
