"""The iterates of a method, laid out as a textbook prints them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from dpopt.builders import labels
from dpopt.core.mdp import MDP
from dpopt.criteria import Average, Criterion, FiniteHorizon
from dpopt.errors import ModelError
from dpopt.methods.driver import starting_value
from dpopt.optimise import solve
from dpopt.problems import dynamics as dyn
from dpopt.problems.problem import Answer
from dpopt.results.iterate import Iterate, Question, ask
from dpopt.solving.options import METHODS, Options
from dpopt.teaching.page import WIDTH, Block, Heading, Page, Paragraph, Table, name
from dpopt.teaching.rationals import decimal

MAX_STATES = 16


class IterationTable(Page):
    """What `iteration_table` returns.

    Attributes:
        values, actions: iterations x states.
        progress: by iteration, the numbers that show how far the method has come.
    """

    def __init__(
        self, mdp: MDP, title: str, caption: str, rows: dict[int, tuple[Any, Any, dict[str, float]]]
    ) -> None:
        self.title, self.caption, index = title, caption, pd.Index(list(rows), name="k")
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
        if "error bound" in progress:
            progress["error bound"] = self.progress["error bound"].map("{:.3g}".format)
        numbers = [values.map(decimal), progress]
        yield from _folded([*numbers, actions.map(lambda a: "" if a is None else name(a))])


def _folded(parts: list[pd.DataFrame]) -> Iterator[Table]:
    """As few tables as fit the page; a part that fits on one is not split."""

    def width(cells: pd.DataFrame) -> int:
        return max(map(len, Table(cells).text().splitlines()))

    first = parts[0].index.astype(str).to_frame().set_index(parts[0].index)
    cells = first
    for part in (part for part in parts if part.shape[1]):
        whole = width(pd.concat([first, part], axis=1)) <= WIDTH
        for piece in [part] if whole else [part.iloc[:, [k]] for k in range(part.shape[1])]:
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
    start: Any = None,
    **options: Any,
) -> IterationTable:
    """Each state's value and action in the first iterations of a method.

    Value iteration is backward induction on a finite horizon, and under `Average` it is the plain
    recursion, without the damping that `solve` adds.

    Args:
        options: those of the method, such as `initial_value`, `initial_policy` and `m`.
    """
    if not (isinstance(iterations, int | np.integer) and iterations >= 1):
        raise ModelError(f"iterations must be a whole number, 1 or more, not {iterations!r}.")
    if "tol" in options:
        raise ModelError("A table has no tol: say how many rows you want with iterations=.")
    question, checked = (
        ask(mdp, criterion, start),
        Options.checked(criterion, method, None, options),
    )
    if method in ("value_iteration", "backward_induction") and isinstance(criterion, FiniteHorizon):
        return _backwards(mdp, criterion, iterations)
    if method == "value_iteration" and isinstance(criterion, Average):
        return _undamped(question, iterations, checked)
    shown, rows = list(islice(_iterates(question, checked), iterations + 1)), {}
    for step in shown[:iterations]:
        value, progress = step.value.to_numpy(), {"error bound": step.error_bound}
        if isinstance(criterion, Average):
            value = step.relative_value.to_numpy()
            value, progress = value - value[-1], {"gain": step.objective} | progress
        elif method == "policy_iteration":
            progress = {"objective": step.objective} | progress
        rows[step.iteration] = value, step.policy.at(0), progress
    caption = {
        "policy_iteration": "Row k holds the k-th policy, a, and its value, v. The next policy is "
        "greedy for that value.",
        "value_iteration": "Row k holds the values, v, after k backups, and the actions, a, that "
        "the last backup chose.",
    }.get(method, "Row k holds the values, v, and the actions, a, after k iterations.")
    if isinstance(criterion, Average):
        caption += " Values are relative to the last state."
    caption += " They are those of period 0." * isinstance(criterion, FiniteHorizon)
    caption += " The method goes on." if len(shown) > iterations else " The last row is final."
    return IterationTable(mdp, method.replace("_", " ").capitalize(), caption, rows)


def _iterates(question: Question, options: Options) -> Iterator[Iterate]:
    """Until nothing changes. `dp.iterate` ends sooner, once a bound gives the answer away."""
    steps = METHODS[options.method].steps
    if steps is None or options.method in ("auto", "backward_induction"):
        raise ModelError(
            f"Method {options.method!r} has no table here. Try value_iteration or policy_iteration."
        )
    reduction = question.criterion.reduce(question.mdp)
    problem = reduction.problem
    for count, step in enumerate(steps(problem, options.settings(question, reduction)), 1):
        yield Iterate(question, reduction.lift(problem.estimate(step)), count, step.sweep.residual)
        if step.final or not step.sweep.residual:
            return


def _backwards(mdp: MDP, criterion: FiniteHorizon, iterations: int) -> IterationTable:
    solution, last = solve(mdp, criterion), criterion.periods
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
        sweep = dyn.backup(reduction.problem.model, value)
        answer = reduction.lift(Answer(value := sweep.backed_up, sweep.policy, np.inf))
        low, high = sorted((mdp.sign * sweep.low, mdp.sign * sweep.high))
        policy = criterion.make_policy(mdp, answer.policy)
        rows[k] = mdp.sign * answer.value, policy, {"gain from": low, "gain to": high}
    caption = (
        "Row k holds the values, v, after k backups, and the actions, a, that the last backup "
        "chose. The optimal gain lies between the least and the greatest change in that backup."
    )
    return IterationTable(mdp, "Value iteration", caption, rows)
