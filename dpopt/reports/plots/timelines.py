"""Pictures along a time axis: a schedule, and simulated paths."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from dpopt.algorithms.kernels.base import Floats
from dpopt.analysis.simulation import Simulation
from dpopt.core import labels
from dpopt.core.counts import whole
from dpopt.core.rules import path
from dpopt.errors import LabelError, ModelError
from dpopt.reports.plots import style
from dpopt.reports.plots.layout import Variable, is_numeric
from dpopt.solvers.results.evaluation import Evaluation

ByJob: TypeAlias = Mapping[Any, float] | ArrayLike
MAX_JOBS = 64


def sequence_of(result: Any) -> list[Any] | None:
    """The actions from the start to the end, if nothing is left to chance and none repeats."""
    if not isinstance(result, Evaluation) or result.criterion.horizon:
        return None
    actions = path(result.policy, result.question.start, MAX_JOBS)
    return actions if actions and len(set(actions)) == len(actions) else None


def gantt(
    schedule: Evaluation | Sequence[Hashable],
    ax: Axes | None = None,
    *,
    processing_times: ByJob | None = None,
    due_dates: ByJob | None = None,
    setup_times: Mapping[Any, ByJob] | ArrayLike | None = None,
) -> Axes:
    """Jobs on one machine, one after another, with their due dates.

    Args:
        schedule: the solution of a sequencing model, or a list of jobs in order.
        ax: the axes to draw on; by default those of a new figure.
        processing_times: by job. Without them a job lasts for what it adds to the model's metric
            `makespan`, or else for one step.
        due_dates: by job.
        setup_times: as in `dp.models.single_machine`.

    Returns:
        The axes.

    Raises:
        ModelError: the solution is not one sequence of jobs, or a job's data are missing.

    Examples:
        >>> import dpopt as dp
        >>> ax = dp.plots.gantt([1, 0, 2], processing_times=[4, 2, 6])
        >>> [float(bar.get_x()) for bar in ax.patches]  # when each job starts
        [0.0, 2.0, 6.0]
    """
    jobs = list(schedule) if isinstance(schedule, list | tuple) else sequence_of(schedule)
    if not jobs:
        raise ModelError(
            "A Gantt chart needs a list of jobs, or a solution that takes each action once on a "
            "single path to the end."
        )
    if processing_times is None:
        if due_dates is not None or setup_times is not None:
            raise ModelError("due_dates and setup_times need processing_times too.")
        processing_times = _own_times(schedule)
    timed, place = processing_times is not None, np.arange(len(jobs))
    lengths = _each(processing_times, "processing_times", jobs) if timed else np.ones(len(jobs))
    setups, due = np.zeros(len(jobs)), np.full(len(jobs), np.inf)
    if setup_times is not None:
        setups = _each(setup_times, "setup_times", [jobs[0], *jobs[:-1]], jobs)
    if due_dates is not None:
        due = _each(due_dates, "due_dates", jobs)
    ax, ends = style.axes(ax), np.cumsum(setups + lengths)
    late, starts = ends > due * (1 + 1e-12), ends - lengths
    for rows, left, width, colour, label in (
        (~late, starts, lengths, style.BLUE, "on time"),
        (late, starts, lengths, style.ORANGE, "late"),
        (setups > 0, starts - setups, setups, style.GREY, "setup"),
    ):
        if rows.any():
            ax.barh(place[rows], width[rows], 0.6, left[rows], color=colour, label=label)
    if due_dates is not None:
        ax.vlines(due, place - 0.45, place + 0.45, color=style.ink(), lw=2, label="due date")
    if due_dates is not None or setups.any():
        style.legend(ax)
    style.name_ticks(ax.yaxis, jobs)
    if not timed:
        style.whole_ticks(ax.xaxis)
    ax.set(xlim=(0, None), ylim=(len(jobs) - 0.4, -0.6), axisbelow=True)
    ax.grid(color=style.PALE)
    title = "Schedule" if timed else "Sequence"
    if isinstance(schedule, Evaluation):
        title += f": total {schedule.mdp.amount_name} {schedule.objective:,.6g}"
    return style.describe(ax, title, *(("time", "job") if timed else ("step", "action")))


def _own_times(result: Any) -> dict[Any, float] | None:
    if not isinstance(result, Evaluation) or "makespan" not in (mdp := result.mdp).metrics:
        return None
    used = np.flatnonzero(result.flows > 0.5)
    jobs = mdp.action_labels[mdp.action_codes[used]]
    return dict(zip(jobs, mdp.metrics["makespan"][used], strict=True))


def _each(table: Any, what: str, jobs: list[Any], then: list[Any] | None = None) -> Floats:
    try:
        rows: list[Any] = [table if isinstance(table, int | float) else table[job] for job in jobs]
        found = rows if then is None else [row[j] for row, j in zip(rows, then, strict=True)]
    except (LookupError, TypeError):
        raise ModelError(f"{what} needs an entry for each of the jobs {jobs}.") from None
    return labels.numbers(found, what)


def sample_paths(
    simulation: Simulation,
    ax: Axes | None = None,
    *,
    quantity: str | None = None,
    runs: int = 3,
    steps: int = 30,
) -> Axes:
    """The first steps of the first few runs.

    Args:
        simulation: the result of `dp.simulate`.
        ax: the axes to draw on; by default those of a new figure.
        quantity: a state variable, by default the first; "action"; or the reward, the cost or a
            metric, which is drawn as a running total.
        runs: the most runs to draw.
        steps: the most steps of each.

    Returns:
        The axes.

    Raises:
        ModelError: there is no such quantity, or the runs end where they start.

    Examples:
        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.gridworld("S..G"), dp.Total())
        >>> ax = dp.plots.sample_paths(dp.simulate(solution), quantity="reward", runs=1)
        >>> ax.lines[0].get_ydata().tolist()
        [-1.0, -2.0, -3.0]
    """
    style.require(simulation, Simulation, "the result of dp.simulate")
    runs, steps = whole(runs, "runs"), whole(steps, "steps")
    paths = simulation.to_frame(min(runs, simulation.runs)).groupby("run").head(steps)
    if paths.empty:
        raise ModelError("These runs end where they start, so they have no path to draw.")
    clock, choices = paths.columns[1], _quantities(simulation, paths)
    quantity = next(iter(choices)) if quantity is None else quantity
    if quantity not in choices:
        raise LabelError(f"There is no {quantity!r} to draw; there are: {', '.join(choices)}.")
    ax, variable = style.axes(ax), choices[quantity]
    for k, (run, rows) in enumerate(paths.groupby("run").indices.items()):
        # The first run stands out. Between periods nothing happens, so numbers are simply joined.
        joined = clock == "period" and is_numeric(variable.values)
        ax.plot(
            paths[clock].iloc[rows],
            variable.positions[rows],
            ".-",
            color=style.COLOURS[k % 8],
            drawstyle="default" if joined else "steps-post",
            lw=1 if k else 2.2,
            ms=0 if len(rows) > 80 else 4 if k else 8,
            zorder=2 if k else 3,
            label=f"run {run}",
        )
    variable.mark(ax.yaxis)
    if clock == "period":
        style.whole_ticks(ax.xaxis)
    if runs <= len(style.COLOURS):
        style.legend(ax)
    return style.describe(ax, "Sample paths", clock)


def _quantities(simulation: Simulation, paths: pd.DataFrame) -> dict[str, Variable]:
    states = labels.as_index(paths["state"].tolist(), "state")
    known = simulation.question.mdp.states
    names = known.names if known.nlevels == states.nlevels else states.names
    columns = {
        str(name or f"state[{level}]"): states.get_level_values(level)
        for level, name in enumerate(names)
    }
    columns["action"] = pd.Index(paths["action"])
    found = {name: Variable.of(name, column) for name, column in columns.items()}
    if states.nlevels == 1 and not is_numeric(states):  # in the model's order
        order, codes = np.unique(labels.lookup(known, states), return_inverse=True)
        first = next(iter(found))
        found[first] = Variable(first, labels.flat(known)[order], codes)
    for name, total in paths.groupby("run")[list(paths.columns[5:])].cumsum().items():
        found.setdefault(name, Variable.of(f"{name} so far", pd.Index(total)))
    return found
