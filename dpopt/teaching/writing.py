"""The primal and the dual side by side, each constraint next to its variable in the other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dpopt.core.mdp import MDP
from dpopt.criteria import Criterion, Total
from dpopt.errors import ModelError
from dpopt.kernels.base import Floats
from dpopt.results.iterate import ask
from dpopt.teaching.formulas import Line, SideBySide, Symbol, Term
from dpopt.teaching.page import Heading, Page, Paragraph, listing, name
from dpopt.teaching.program import REST, Program
from dpopt.teaching.rationals import coefficient, typical

LIMIT = 24


def programs(
    mdp: MDP,
    criterion: Criterion,
    *,
    start: Any = None,
    subject_to: Any = (),
    limit: int | None = LIMIT,
) -> Page:
    """The two linear programs, written out with the model's own names.

    Args:
        start, subject_to: as in `solve`.
        limit: with more constraints than this in a program, only the first few constraints and
            terms, and the last, are written. None writes everything.
    """
    if limit is not None and not (isinstance(limit, int) and limit >= 2):
        raise ModelError(f"limit must be a whole number, 2 or more, or None; not {limit!r}.")
    return write(Program(ask(mdp, criterion, start), subject_to), limit)


def write(program: Program, limit: int | None = LIMIT) -> Page:
    mdp, matrix, supply = program.mdp, program.matrix, program.supply
    paid, rewards = mdp.sign * program.balance.reward, mdp.sense == "max"
    typed = partial(coefficient, size=typical(paid))
    primal, dual, transposed = program.primal_symbol, program.dual_symbol, matrix.T.tocsr()

    def abridged(count: int) -> list[int | None]:
        if limit is None or count <= limit // 4 + 2 or max(matrix.shape) <= limit:
            return list(range(count))
        return [*range(max(1, limit // 4)), None, count - 1]

    def total(numbers: Floats, symbol: Callable[[int], Symbol], spell: Any = coefficient) -> Any:
        used = np.flatnonzero(numbers)
        terms = tuple(
            Term("+", "", None) if k is None else _term(spell(numbers[used[k]]), symbol(used[k]))
            for k in abridged(len(used))
        )
        return terms or (Term("+", "0", symbol(0)),)

    def pairs(count: int, pair: Callable[[int], tuple[Line, Line]]) -> Iterator[tuple[Line, Line]]:
        shown = abridged(count)
        gap = Line(f"... {count + 1 - len(shown):,} more ...")
        return ((gap, gap) if at is None else pair(at) for at in shown)

    def alone(symbol: Symbol, relation: str) -> Line:
        return Line("", (Term("+", "", symbol),), relation, "0" * (relation != "free"))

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
    return Page(
        Heading("The two linear programs"),
        Paragraph(" ".join(_key(program))),
        SideBySide(("Primal", "Dual"), [group for group in groups if group]),
    )


def _term(number: str, symbol: Symbol) -> Term:
    size = number.removeprefix("-")
    return Term("+" if size == number else "-", "" if size == "1" else size, symbol)


def _key(program: Program) -> Iterator[str]:
    """What the symbols mean."""
    mdp, criterion, word = program.mdp, program.criterion, program.mdp.amount_name
    yield f"The objective is the {criterion.describe(mdp)}."
    yield f"The start is {program.question.start_description}."
    if program.two_blocks:
        yield f"The average {word} may differ by state: g(s) is that gain, and h(s) a bias."
        yield "x(s, a) is the long-run share of time spent on action a in state s, and y(s, a) the"
        yield "flow that carries the process from its start to where it settles."
    elif program.average:
        yield f"g is the gain, the average {word}, and h(s) is the {word} of starting in s"
        yield f"relative to {name(program.states[-1])}, whose own h is fixed at 0."
        yield "x(s, a) is the long-run share of time spent on action a in state s."
    else:
        t, when = ("t, ", " in period t") if program.timed else ("", "")
        discounted = " discounted" * bool(np.min(criterion.clock(mdp).carry) < 1)
        use = "number of uses of" if mdp.durations is None else "time spent on"
        yield f"v({t}s) is the value of state s{when}, and x({t}s, a), the occupancy, is the"
        yield f"expected{discounted} {use} action a there."
    if program.timed and np.any(criterion.last_value(mdp)):  # type: ignore[attr-defined]
        yield f"The last period's {word}s include the terminal value."
    if not (program.timed or program.average) and program.width < len(mdp.states):
        also = ", or one of infinite value," * isinstance(criterion, Total)
        yield f"A terminal state{also} has no variable."
    if any(block.pair is not None and (block.pair < 0).any() for block in program.balance.rows):
        yield f"The action {REST} stands for going on at no {word}."
    if program.sides:
        limits = listing(side.name for side in program.sides)
        yield f"Last in the dual comes {limits}; a limit's multiplier is its shadow price."
    yield "Each constraint is next to its multiplier, a variable of the other program."
