"""The iterates of a method, laid out as a textbook prints them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.algorithms.driver import starting_value
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.problem import Answer, Step
from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.builders.truncation import in_full
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.criteria.criterion import uniformised
from dpopt.core.labels import Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import WIDTH, Block, Heading, Paragraph, Table
from dpopt.core.question import Question, ask
from dpopt.errors import ModelError
from dpopt.solvers.options import METHODS, Options
from dpopt.solvers.results.iterate import Iterate
from dpopt.solvers.solution import Solution
from dpopt.solvers.solve import solve
from dpopt.teaching.page import Lesson, name
from dpopt.teaching.program import NamedQuestion
from dpopt.teaching.rationals import coefficient, decimal, fraction

MAX_STATES = 16
UNUSED = {"tol", "stop", "max_iterations", "time_limit", "history", "progress"}  # options of solve
CAPTIONS = {
    "policy_iteration": "Row k holds the k-th policy, a, and its value, v. The next policy "
    "improves on that value.",
    "value_iteration": "Row k holds the values, v, after k backups, and the actions, a, that the "
    "last backup chose.",
    "other": "Row k holds the values, v, and the actions, a, after k iterations.",
}
DAMPED = (
    f"Each backup is damped: v keeps {AverageRewardProblem.damping} of its old value. Every "
    "optimal gain lies between the two bounds."
)
MULTICHAIN = (
    "Some policy has several recurrent classes, so each state has its own gain, g, and v is the "
    "bias less the last state's. A better gain outranks a better bias."
)


class IterationTable(Lesson):
    """The first iterations of a method.

    Attributes:
        values: iterations x states.
        actions: iterations x states.
        progress: by iteration, a measure such as the error bound or the gain.
    """

    def __init__(
        self, mdp: MDP, title: str, caption: str, rows: dict[int, tuple[Any, Any, dict[str, float]]]
    ) -> None:
        self.mdp, self.title, self.caption = mdp, title, caption
        index = pd.Index(list(rows), name="k")
        values, policies, progress = zip(*rows.values(), strict=True)
        none = np.full(len(mdp.states), None)
        actions = [none if p is None else p.to_series().to_numpy(object) for p in policies]
        self.values = pd.DataFrame(np.array(values) + 0.0, index, mdp.states)
        self.actions = pd.DataFrame(np.array(actions), index, mdp.states, dtype=object)
        self.progress = pd.DataFrame(progress, index)

    def blocks(self) -> Iterator[Block]:
        states = labels.flat(self.values.columns)
        cut = f" These are the first {MAX_STATES} of {len(states):,} states."
        yield Heading(self.title)
        yield Paragraph(self.caption + cut * (len(states) > MAX_STATES))
        names = list(map(name, states[:MAX_STATES]))
        values = self.values.iloc[:, :MAX_STATES].set_axis([f"v({n})" for n in names], axis=1)
        actions = self.actions.iloc[:, :MAX_STATES].set_axis([f"a({n})" for n in names], axis=1)
        progress = self.progress.map(decimal)
        for error in progress.columns.intersection(["error", "error bound"]):
            progress[error] = self.progress[error].map("{:.3g}".format)
        numbers = [values.map(decimal), progress]
        yield from _split_to_fit([*numbers, actions.map(lambda a: "" if a is None else name(a))])


def _split_to_fit(parts: list[pd.DataFrame]) -> Iterator[Table]:
    """As few tables as fit the page; a part that fits on one is not split."""

    def width(cells: pd.DataFrame) -> int:
        return max(map(len, Table(cells).text().splitlines()))

    first = parts[0].index.astype(str).to_frame().set_index(parts[0].index)
    cells = first
    for part in (part for part in parts if part.shape[1]):
        fits = width(pd.concat([first, part], axis=1)) <= WIDTH
        for piece in [part] if fits else [part.iloc[:, [k]] for k in range(part.shape[1])]:
            if cells is not first and width(pd.concat([cells, piece], axis=1)) > WIDTH:
                yield Table(cells)
                cells = first
            cells = pd.concat([cells, piece], axis=1)
    yield Table(cells)


def iteration_table(
    mdp: MDP,
    criterion: Criterion,
    method: str = "value_iteration",
    iterations: int = 10,
    *,
    start: Start | None = None,
    **options: Any,
) -> IterationTable:
    """Each state's value and action in the first iterations of a method.

    Value iteration is backward induction on a finite horizon, and under `Average` it is the plain
    recursion, without the damping that `solve` adds. A table that uniformises states its rate.

    Args:
        mdp: a model of any size.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        method: an iterative method of `solve`, such as "policy_iteration".
        iterations: the most rows to compute.
        start: a state, or probabilities by state; by default as in `solve`.
        **options: the method's own: `initial_value`, `initial_policy`, `m`, `order` or
            `evaluation`.

    Returns:
        The values, the actions and a measure of progress, by iteration.

    Raises:
        ModelError: the method is not iterative, or an option has no effect on the table.

    Examples:
        >>> import dpopt as dp
        >>> table = dp.teaching.iteration_table(dp.models.toymaker(), dp.Average(), iterations=3)
        >>> table.values["in_favour"].round(2).tolist()
        [6.0, 8.2, 10.22]
    """
    iterations = whole(iterations, "iterations")
    for option in UNUSED & options.keys():
        raise ModelError(f"A table has no {option}: say how many rows you want with iterations=.")
    return tabulate(ask(in_full(mdp), criterion, start), method, iterations, options)


def tabulate(
    question: Question,
    method: str,
    iterations: int,
    options: dict[str, Any],
    weights: Floats | None = None,
) -> IterationTable:
    mdp, criterion = question.mdp, question.criterion
    checked, average = Options.checked(criterion, method, None, options), criterion.has_gain
    if method in ("value_iteration", "backward_induction") and criterion.horizon:
        if any(given is not None for given in options.values()):
            raise ModelError("Backward induction starts from the terminal value; give no options.")
        return _backwards(mdp, criterion, iterations)
    if method == "value_iteration" and average:
        return _undamped(question, iterations, checked)
    shown = list(islice(_iterates(_uniformised(question), checked), iterations + 1))
    steps, raw = zip(*shown[:iterations], strict=True)
    caption = [CAPTIONS.get(method, CAPTIONS["other"])]
    values = [(step.relative_value if average else step.value).to_numpy() for step in steps]
    progress: list[dict[str, float]] = [{} for _ in steps]
    if method != "policy_iteration":
        caption += _on_backups(question)
    elif not average:
        copies = 1.0 if weights is None else weights.sum()
        progress = [{"objective": copies * step.objective} for step in steps]
    if average:
        values = [value - value[-1] for value in values]
        caption.append("Values are relative to the last state.")
    if average and method != "policy_iteration":
        progress = [_gain_bounds(mdp, step.backup) for step in raw]
        caption.append(DAMPED)
    elif average and any(recurrent_classes(criterion.chain(s.policy)).max() for s in steps):
        names = [f"g({name(state)})" for state in labels.flat(mdp.states)[:MAX_STATES]]
        progress = [dict(zip(names, step.gain, strict=False)) for step in steps]
        caption.append(MULTICHAIN)
    elif average:
        progress = [{"gain": step.gain.iloc[0]} for step in steps]
    elif criterion.discounts_for_ever and mdp.durations is None:
        for row, step in zip(progress, steps, strict=True):
            row["error bound"] = step.error_bound
    else:  # a method's own error bound is infinite here, or depends on the uniformisation
        best = solve(mdp, criterion)
        for row, value in zip(progress, values, strict=True):
            row["error"] = _error(value, best)
        caption.append("The error is the largest distance from an optimal value.")
    caption += ["All this is for period 0."] * bool(criterion.horizon)
    caption.append("The method goes on." if len(shown) > iterations else "The last row is final.")
    rows = zip(values, (step.policy.at(0) for step in steps), progress, strict=True)
    title = method.replace("_", " ").capitalize()
    return IterationTable(mdp, title, " ".join(caption), dict(enumerate(rows, 1)))


def _error(values: Floats, best: Solution) -> float:
    """The largest distance from an optimal value; 0 if the optimum is too inexact to tell."""
    optimal = best.value.to_numpy()
    finite = np.isfinite(optimal)
    error = np.abs(values[finite] - optimal[finite]).max(initial=0.0)
    noise = 2 * best.error_bound + 1e-13 * np.abs(optimal[finite]).sum()
    return float(error) if error > noise else 0.0


def _uniformised(question: Question) -> Question:
    """Under `Total`, `solve` uniformises each state at its own rate. A table uses one for all."""
    mdp, criterion = question.mdp, question.criterion
    if not (criterion.may_never_stop and mdp.continuous and mdp.durations is not None):
        return question
    ticks = np.full_like(mdp.durations, mdp.durations.min())
    rewards = mdp.dynamics.reward * ticks / mdp.durations
    model = uniformised(mdp.dynamics, criterion.clock(mdp), rewards)
    return question._replace(mdp=replace(mdp, dynamics=model, durations=ticks))


def _on_backups(question: Question) -> Iterator[str]:
    """Sentences on how a backup differs from the maximum of r + γPv, if it does."""
    names, (mdp, criterion, _, _) = NamedQuestion(question), question
    word, rate = mdp.amount_name, names.discount_rate
    if mdp.continuous and mdp.durations is not None:
        fastest = fraction(1 / mdp.durations.min().item())
        yield f"The model is uniformised at rate {coefficient(fastest)}, and an action with a lower"
        yield "total rate makes up the difference by staying put. A backup takes the"
        yield f"{word} per unit of time, adds each rate times the value that it leads to, and"
        also = ", which includes the discount rate" * bool(rate)
        yield f"divides by {coefficient(fastest + rate)}{also}."
    elif mdp.durations is not None and not criterion.may_never_stop:
        step, kind = fraction(criterion.clock(mdp).time.min().item()), "discounted " * bool(rate)
        yield f"The model is uniformised at rate {coefficient(1 / step)}, so that a step lasts"
        yield f"{coefficient(step)}, the shortest {kind}duration. For an action of"
        yield f"{kind}duration d, a backup moves v only {coefficient(step)} / d of the way to the"
        yield f"{word} plus the expected {kind}value of the next state."
    if cycles := criterion.cycles(mdp):
        if cycles.infinite.any():
            yield "States of infinite value are found beforehand, from the graph."
        if cycles.inside.any():
            stay = "" if criterion.must_stop else " or 0 for staying"
            yield f"The states of a free cycle share one value: that of their best way out{stay}."


def _gain_bounds(mdp: MDP, backup: dyn.Backup) -> dict[str, float]:
    low, high = sorted((mdp.sign * backup.low, mdp.sign * backup.high))
    return {"gain from": low, "gain to": high}


def _iterates(question: Question, options: Options) -> Iterator[tuple[Iterate, Step]]:
    """Until nothing changes. `dp.iterate` ends sooner, once its stopping test is met."""
    steps = METHODS[options.method].steps
    if steps is None or options.method in ("auto", "backward_induction"):
        raise ModelError(
            f"Method {options.method!r} has no table here. Try value_iteration or policy_iteration."
        )
    reduction = question.criterion.reduce(question.mdp)
    problem = reduction.problem
    for count, step in enumerate(steps(problem, options.settings(question, reduction)), 1):
        answer = reduction.lift(problem.quick_bound(step))
        yield Iterate(question, answer, count, step.backup.residual), step
        if step.final or not step.backup.residual:
            return


def _backwards(mdp: MDP, criterion: Criterion, iterations: int) -> IterationTable:
    solution, last = solve(mdp, criterion), criterion.horizon or 0
    values = solution.value_by_period.to_numpy()
    rows: dict[int, Any] = {0: (values[last], None, {"period": last})}
    for k in range(1, min(iterations, last) + 1):
        rows[k] = values[last - k], solution.policy.at(last - k), {"period": last - k}
    caption = "Row k holds the values, v, and the best actions, a, with k periods to go."
    return IterationTable(mdp, "Value iteration: backward induction", caption, rows)


def _undamped(question: Question, iterations: int, options: Options) -> IterationTable:
    mdp, criterion, rows = question.mdp, question.criterion, {}
    reduction = criterion.reduce(mdp)
    value = starting_value(reduction.problem, options.settings(question, reduction))
    for k in range(1, iterations + 1):
        backup = dyn.backup(reduction.problem.model, value)
        answer = reduction.lift(Answer(value := backup.backed_up, backup.policy, np.inf))
        policy = criterion.make_policy(mdp, answer.policy)
        rows[k] = mdp.sign * answer.value, policy, _gain_bounds(mdp, backup)
    caption = [
        CAPTIONS["value_iteration"],
        *_on_backups(question),
        "Every optimal gain lies between the least and the greatest change in a backup"
        + (", times that rate." if mdp.durations is not None else "."),
        "These bounds need not meet if the chain is periodic, or if the gain differs by state.",
    ]
    return IterationTable(mdp, "Value iteration", " ".join(caption), rows)
