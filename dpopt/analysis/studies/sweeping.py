"""From a grid to a tidy table."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd
from loky import cpu_count

from dpopt.algorithms.progress import progress_bar
from dpopt.analysis.studies.checkpoint import Checkpoint
from dpopt.analysis.studies.study import Point, Row, Study, Task
from dpopt.analysis.studies.workers import finished
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.files import Location
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError, TooLargeError
from dpopt.io.scenarios import Scenario
from dpopt.solvers.results.evaluation import Evaluation

MAX_POINTS = 1_000_000
OWN_COLUMNS = ("objective", "error_bound", "rule", "seconds", "error")


def sweep(
    model: Callable[..., MDP | Evaluation] | Scenario | Location | MDP,
    grid: Mapping[str, Any] | Iterable[Point] | pd.DataFrame,
    criterion: Criterion | None = None,
    *,
    workers: int = 1,
    executor: Executor | None = None,
    checkpoint: Location | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Solve a model at every point of a grid.

    Args:
        model: a function of the parameters that returns a model (or a solution); a scenario or its
            file; or a model, if only the criterion or the limits vary.
        grid: the values of each parameter, taken in all combinations; or a list of points, as dicts
            or the rows of a table. `discount` and `horizon` set the criterion's, and a name in
            braces fills in a limit, as in `subject_to=["blocking <= {most}"]`.
        criterion: needed unless the scenario, the grid or the function's result supplies it.
        workers: the number of processes, at most one for each core.
        executor: or else any `concurrent.futures` executor, or a Dask client.
        checkpoint: a file that keeps each finished point. A later call builds every model again,
            and solves only those points whose model or question it does not find there.
        progress: show a progress bar; by default, in a terminal or a notebook.
        **options: for `solve`. They take the place of a scenario's own.

    Returns:
        A row for each point: its parameters, `objective`, `error_bound`, any shadow prices, each
        metric, the policy's `rule`, `seconds`, and the `error` if it failed. `dp.plot` draws it.

    Raises:
        ModelError: there is no such parameter, method or option.

    Examples:
        >>> import dpopt as dp
        >>> grid = {"arrival_rate": 1, "service_rate": 2, "reward": [2, 5], "holding_cost": 1}
        >>> sweep(dp.models.admission_control, grid, dp.Average()).at[1, "rule"]
        'admit when queue is below 5; otherwise reject'
    """
    workers = whole(workers, "workers")
    if executor is not None and (workers > 1 or not hasattr(executor, "submit")):
        raise ModelError("executor must be a concurrent.futures executor, given without workers.")
    study, points = Study.of(model, criterion, options), _points(grid)
    study.check(points[0])
    kept = None if checkpoint is None else Checkpoint(checkpoint)
    tasks = [Task(study, point, kept.rows[_name(point)] if kept else None) for point in points]
    rows: dict[int, Row] = {}
    bar = progress_bar(progress, desc="study", total=len(points), unit=" points")
    with bar, closing(finished(tasks, executor, min(workers, cpu_count()))) as results:
        for at, rows[at] in results:
            if kept:
                kept.add(_name(points[at]), rows[at])
            bar.update()
    table = _table(points, [rows[at] for at in range(len(points))])
    table.attrs["resumed"] = sum("resumed" in row for row in rows.values())
    return table


def _points(grid: Any) -> list[Point]:
    if isinstance(grid, Mapping):
        axes = [_values(values) for values in grid.values()]
        if (count := math.prod(map(len, axes))) > MAX_POINTS:
            raise TooLargeError(
                f"The grid has {count:,} points, above the limit of {MAX_POINTS:,}."
            )
        grid = [dict(zip(grid, values, strict=True)) for values in product(*axes)]
    elif isinstance(grid, pd.DataFrame):
        grid = grid.to_dict("records")
    points = list(grid) if isinstance(grid, Iterable) else []
    if not points or not all(
        isinstance(point, Mapping) and point and point.keys() == points[0].keys()
        for point in points
    ):
        raise ModelError(
            'The grid lists values for each parameter, as in {"fixed_cost": [32, 64]}; or it is a '
            "list of points that all name the same parameters."
        )
    for name in points[0]:
        if name in OWN_COLUMNS or not isinstance(name, str):
            raise ModelError(f"A parameter cannot be called {name!r}.")
    return points


def _values(given: Any) -> Any:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, np.ndarray | pd.Series | pd.Index):
        return np.atleast_1d(given).tolist()
    return given if isinstance(given, range) else list(islice(given, MAX_POINTS + 1))


def _shown(value: Any) -> Any:
    """A parameter as a cell that can be grouped by."""
    if hasattr(value, "kwds") and hasattr(value, "dist"):
        given = [*map(str, value.args), *(f"{k}={v}" for k, v in value.kwds.items())]
        return f"{value.dist.name}({', '.join(given)})"
    return value if np.isscalar(value) else str(value)


def _name(point: Point) -> str:
    """The parameters as text, less any addresses in memory. Two points may share a name."""
    text = ", ".join(f"{name}={_shown(point[name])}" for name in sorted(point))
    return re.sub(r" at 0x\w+", "", text)


def _table(points: list[Point], rows: list[Row]) -> pd.DataFrame:
    given = pd.DataFrame([{name: _shown(v) for name, v in point.items()} for point in points])
    unsolved = {"objective": np.nan, "error_bound": np.nan}
    figures = pd.DataFrame([row.get("figures", unsolved) for row in rows])
    metrics = pd.DataFrame([row.get("metrics", {}) for row in rows], given.index)
    taken = {*given, *figures, *OWN_COLUMNS}
    metrics = metrics.rename(columns=lambda name: f"{name}_metric" if name in taken else name)
    rest = pd.DataFrame(rows).reindex(columns=["rule", "seconds", "error"])
    table = pd.concat([given, figures, metrics, rest], axis=1)
    table.attrs = {"parameters": list(given), "goal": _goal(rows)}
    return table


def _goal(rows: list[Row]) -> str:
    """What the objective measures, less the discount or horizon if that varies."""
    goals = {row["goal"] for row in rows if "goal" in row}
    if len(goals) > 1:
        goals = {re.sub(r" (at|over) [^a-z]*\d( periods?)?", "", goal) for goal in goals}
    return goals.pop() if len(goals) == 1 else "objective"
