"""The whole lesson on one model."""

from collections.abc import Iterator
from contextlib import suppress

from dpopt.algorithms.kernels.base import Floats
from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph
from dpopt.core.parsing import Limits
from dpopt.core.policy import Policy, PolicyLike
from dpopt.core.question import Question
from dpopt.solvers.formulation import weighted
from dpopt.solvers.unconstrained import iterate
from dpopt.teaching.complementarity import Slackness
from dpopt.teaching.exact_program import ExactProgram
from dpopt.teaching.improvement import ExactEvaluation
from dpopt.teaching.iterations import tabulate
from dpopt.teaching.moves import SOLVED, ExactModel, NoExactAnswerError, Size, require_small
from dpopt.teaching.optimum import Exact
from dpopt.teaching.page import Lesson, listing
from dpopt.teaching.pivoting import RULES, Trace
from dpopt.teaching.program import WrittenProgram
from dpopt.teaching.writing import side_by_side

ITERATIONS = 8
STEPPED = Size(12, 40, SOLVED.digits)  # beyond this, policy iteration is one table of decimals


def explain(
    mdp: MDP,
    criterion: Criterion,
    *,
    start: Start | None = None,
    subject_to: Limits = (),
    weights: ByState | None = None,
    policy: Policy | PolicyLike | None = None,
) -> Lesson:
    """The two programs, their exact solution, slackness, simplex, policy and value iteration.

    A model too large for exact arithmetic gets the abridged programs and the iteration tables. One
    with constraints gets no iterations, since those methods cannot impose them.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        start: a state, or probabilities by state; by default as in `solve`.
        subject_to: constraints, such as "blocking <= 0.05".
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.
        policy: one to evaluate exactly, as in `evaluate`. Simplex and policy iteration start there.

    Returns:
        The whole lesson as one page.

    Raises:
        ModelError: an argument does not fit the model, or no state has a finite value.
        InfeasibleError: no policy meets the constraints.

    Examples:
        >>> import dpopt as dp
        >>> lesson = dp.explain(dp.models.toymaker(), dp.Average())
        >>> "both objectives equal 2." in " ".join(str(lesson).split())
        True
    """
    question, weights = weighted(mdp, criterion, start, weights)
    given = None if policy is None else criterion.read_policy(question.mdp, policy)
    program = WrittenProgram(question, weights, subject_to)
    blocks = [*side_by_side(program).blocks()]
    try:
        solution = Exact(ExactProgram(question, weights, subject_to))
    except NoExactAnswerError as error:
        blocks += [Heading("No exact solution"), Paragraph(str(error))]
    else:
        blocks += [*solution.blocks(), *Slackness(solution).blocks()]
        blocks += () if program.limits else _simplex_traces(solution.program, given)
    if program.limits:
        blocks += _given(question, weights, given, "The given policy, with no limit")
        return Lesson(mdp, *blocks)
    if not (steps := _exact_steps(question, weights, given)):
        options = {"initial_policy": given}
        steps = _given(question, weights, given, "The given policy")
        steps += tabulate(question, "policy_iteration", ITERATIONS, options, weights).blocks()
    steps += tabulate(question, "value_iteration", ITERATIONS, {}).blocks()
    return Lesson(mdp, *blocks, *steps)


def _left_out(title: str, error: NoExactAnswerError) -> list[Block]:
    return [Heading(title), Paragraph(error.reason)]


def _given(
    question: Question, weights: Floats | None, policy: Policy | None, title: str
) -> list[Block]:
    if policy is None:
        return []
    try:
        return list(ExactEvaluation(ExactModel(question, weights), policy, title).blocks())
    except NoExactAnswerError as error:
        return _left_out("No exact evaluation of the given policy", error)


def _exact_steps(question: Question, weights: Floats | None, policy: Policy | None) -> list[Block]:
    """Policy iteration in fractions; nothing, unless that is short and ends at the optimum."""
    blocks, said = list[Block](), set[str]()
    with suppress(NoExactAnswerError):
        model = ExactModel(question, weights)
        require_small("values", len(model.periods) * len(model.states), STEPPED.values)
        if policy is None:
            policy = next(iterate(model.mdp, model.criterion, "policy_iteration")).policy
        for count in range(1, ITERATIONS + 1):
            page = ExactEvaluation(model, policy, f"Policy iteration, step {count}")
            page.step.size.require(STEPPED)
            for block in page.blocks():  # a section's opening paragraph is not repeated
                opens = bool(blocks) and isinstance(blocks[-1], Heading)
                if not (opens and isinstance(block, Paragraph) and block.words in said):
                    blocks.append(block)
                said.add(getattr(block, "words", ""))
            if not page.step.changes:
                return blocks if page.optimal else []
            policy = page.improved
    return []


def _simplex_traces(program: ExactProgram, policy: Policy | None) -> Iterator[Block]:
    try:
        dantzig = Trace(program, "dantzig", policy)
    except NoExactAnswerError as error:
        yield from _left_out("No simplex trace", error)
        return
    yield Heading("Simplex on the dual" if program.multichain else "Policy iteration is simplex")
    yield Paragraph(" ".join(_on_bases(program, dantzig.bases[0])))
    yield from dantzig.blocks()
    for rule in ("bland", "howard") if dantzig.steps else ():
        try:
            yield from Trace(program, rule, policy).blocks()
        except NoExactAnswerError as error:
            yield from _left_out(RULES[rule][0], error)


def _on_bases(program: ExactProgram, first: list[str]) -> Iterator[str]:
    does = "gains" if program.sign > 0 else "saves"
    if program.multichain:
        yield f"The dual has {program.width} equations, of which {len(first)} are independent, so a"
        yield f"basis has {len(first)} of the variables x and y. Its multipliers are g and h, and a"
        yield f"variable's reduced cost is its advantage, what a unit of it {does}."
    else:
        which = " with one recurrent class" * program.average
        which += " that ends" * (not (program.average or program.timed or program.discounted))
        each = " and period" if program.timed else "" if program.average else " in the program"
        yield f"A deterministic policy{which} is a basis of the dual: one variable for each"
        yield f"state{each}. The multipliers of the basis are the policy's"
        yield "gain and relative values," if program.average else "values,"
        yield f"and the reduced cost of an action is its advantage, what it {does}"
        yield "if taken once." if program.mdp.durations is None else "per unit of time."
    yield f"The starting basis is {listing(first, 8)}."
