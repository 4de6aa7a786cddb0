"""The whole lesson on one model."""

from collections.abc import Iterator
from typing import Any

from dpopt.core.mdp import MDP
from dpopt.criteria import Criterion
from dpopt.results.iterate import ask
from dpopt.teaching.complementarity import Slackness
from dpopt.teaching.exact_program import ExactProgram, NoExactAnswerError
from dpopt.teaching.iterations import iteration_table
from dpopt.teaching.optimum import Exact
from dpopt.teaching.page import Heading, Page, Paragraph, listing
from dpopt.teaching.pivoting import RULES, NotABasisError, Trace
from dpopt.teaching.writing import programs

ITERATIONS = 8


def explain(mdp: MDP, criterion: Criterion, *, start: Any = None, subject_to: Any = ()) -> Page:
    """The two programs, their exact solution, slackness, simplex and the iteration tables.

    The page prints as text, renders in a notebook, and has `to_latex()` and `to_html()`. A model
    too large for exact arithmetic gets the abridged programs and the iteration tables; one with
    limits gets no iterations, since those methods know nothing of limits.
    """
    pages = [programs(mdp, criterion, start=start, subject_to=subject_to)]
    try:
        solution = Exact(ExactProgram(ask(mdp, criterion, start), subject_to))
    except NoExactAnswerError as error:
        pages.append(Page(Heading("No exact solution"), Paragraph(str(error))))
    else:
        pages += [solution, Slackness(solution)]
        pages += [] if subject_to else _three_rules(solution.program)
    for method in () if subject_to else ("policy_iteration", "value_iteration"):
        pages.append(iteration_table(mdp, criterion, method, ITERATIONS, start=start))
    return Page(*(block for page in pages for block in page.blocks()))


def _three_rules(program: ExactProgram) -> Iterator[Page]:
    try:
        dantzig = Trace(program, "dantzig")
    except NoExactAnswerError as error:
        yield Page(Heading("No simplex trace"), Paragraph(str(error).split(". ")[0] + "."))
        return
    yield Page(
        Heading("Policy iteration is simplex"),
        Paragraph(
            "A deterministic policy is a basis of the dual: one variable for each state. The "
            "multipliers of the basis are the policy's values, and the reduced cost of an action "
            "is its advantage, what it gains if taken once. The starting basis is "
            f"{listing(dantzig.bases[0], 8)}."
        ),
    )
    yield dantzig
    for rule in ("bland", "howard") if dantzig.steps else ():
        try:
            yield Trace(program, rule)
        except NotABasisError as error:
            yield Page(Heading(RULES[rule][0]), Paragraph(str(error).split(". ")[0] + "."))
