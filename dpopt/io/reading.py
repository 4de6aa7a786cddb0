"""Reading a model from a file, whatever its format."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpopt.core import labels
from dpopt.core.builders.data import Terminal, payoffs_in, terminal_states
from dpopt.core.builders.faults import Faults
from dpopt.core.files import SAVED, SOURCES, Location, as_path
from dpopt.core.mdp import MDP
from dpopt.core.question import ask
from dpopt.core.restated import Restated
from dpopt.errors import ModelError
from dpopt.io import cells
from dpopt.io.drn import read_drn
from dpopt.io.headers import Headers
from dpopt.io.layouts import Layout, states_in
from dpopt.io.prism import read_explicit
from dpopt.io.sheets import PARQUET, TABLES, WORKBOOKS, sheets_of

CHECKERS = {".tra": read_explicit, ".drn": read_drn}


def read(
    path: Location | Iterable[Location],
    *,
    terminal: Terminal | None = None,
    start: labels.Start | None = None,
    normalize: bool = False,
    reward: str | None = None,
    cost: str | None = None,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> MDP:
    """Read a model from a file, by its extension.

    Args:
        path: a table (.csv, .tsv, .txt, .xlsx, .parquet); a folder or list of tables, which then
            stand for the sheets of a workbook; a PRISM or Storm model (.tra, .drn); or a file from
            `save` (.dpopt). A saved result gives its model and its start; `read_scenario` gives its
            whole question.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival. In
            PRISM and Storm files, labels too.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.
        reward: the column or reward structure to maximise, if it has another name.
        cost: or else the one to minimise.
        columns: the file's header for each name, as in `{"state": "Condition"}`.
        sheet: the sheet of transitions, if there are several.
        decimal: "." or ",", if no number in the table shows which.
        encoding: of a text file that is not UTF-8, UTF-16 or Windows-1252.

    Returns:
        The validated model.

    Raises:
        ModelError: listing the file's faults, each with its sheet, row and cause; or an option does
            not apply to this kind of file.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> rows = "state,action,next_state,probability,cost\\nup,run,up,3/4,0\\nup,run,down,25%,8"
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "pump.csv").write_text(rows)
        ...     read(Path(folder, "pump.csv"), terminal=["down"]).amounts.tolist()
        [2.0]
    """
    if reward and cost:
        raise ModelError("Name either a reward, to maximise, or a cost, to minimise, but not both.")
    if decimal not in (None, *cells.MARKS):
        raise ModelError(f"The decimal mark is '.' or ',', not {decimal!r}.")
    paths, ends, payoffs = _files(path), terminal_states(terminal), payoffs_in(terminal)
    place = str(path) if isinstance(path, str | Path) else ", ".join(map(str, paths))
    suffix = paths[0].suffix.lower() if len(paths) == 1 else ""
    if suffix in (*CHECKERS, SAVED) and (columns or sheet or decimal or encoding):
        raise ModelError("columns, sheet, decimal and encoding are only for tables.")
    if encoding and all(file.suffix.lower() in (*WORKBOOKS, *PARQUET) for file in paths):
        raise ModelError("encoding is only for text files.")
    if suffix == SAVED:
        if ends or normalize or reward or cost:
            raise ModelError(f"{place} is a finished model: only its start can be changed.")
        return _saved(paths[0], start)
    if suffix in CHECKERS:
        listed = CHECKERS[suffix](paths[0])
        with Faults() as faults, faults.caught(place):
            mdp = listed.model(payoffs or ends, start, normalize, reward, cost)
    else:
        objective = {"reward": reward} if reward else {"cost": cost} if cost else {}
        headers = Headers(columns, objective)
        layout = Layout(headers, Faults(), decimal, set(map(labels.label_text, ends)))
        with layout.faults:
            sheets = [one for file in paths for one in sheets_of(file, headers, encoding)]
            table, place = layout.transitions(layout.narrowed(sheets, sheet, place), place)
            del sheets
            pa.default_memory_pool().release_unused()
            headers.check_used(place)
            with layout.faults.caught(place):
                match = labels.matcher(states_in(table))
                ends, start = list(map(match, ends)), labels.matched(match, start)
                ending = labels.matched(match, payoffs) or ends
                mdp = MDP.from_table(table, terminal=ending, start=start, normalize=normalize)
    SOURCES[mdp] = [file.absolute() for file in paths]
    return mdp


def _saved(path: Path, start: Any) -> MDP:
    from dpopt.io.storage import load  # loads every kind of solution, and its solver

    if goals := saved_goals(item := load(path)):
        lost = map(str, [*goals.get("subject_to", []), *filter(None, [goals.get("objective")])])
        warnings.warn(
            f"{path} was solved with {', '.join(lost)}, which a model does not hold. "
            "dp.read_scenario(path).solve() keeps that, and its .mdp is the model alone.",
            stacklevel=3,
        )
    return saved_model(item, path, start)


def saved_model(item: Any, path: Path, start: Any = None) -> MDP:
    """The model of what `load` returned. Unless a start is given, a result's is the model's."""
    mdp = item if isinstance(item, MDP) else item.question.as_asked.mdp
    if start is not None:
        start = labels.matched(labels.matcher(mdp.states), start)
        mdp = replace(mdp, start=labels.distribution(mdp.states, start))
    elif item is not mdp and not np.array_equal(
        item.question.start, ask(mdp, item.criterion).start
    ):
        mdp = replace(mdp, start=item.question.start)
    SOURCES[mdp] = [path.absolute()]
    return mdp


def saved_goals(item: Any) -> dict[str, Any]:
    """The limits, objective and determinism of what `load` returned, as `solve` takes them."""
    goals: dict[str, Any] = {}
    if isinstance(question := getattr(item, "question", None), Restated):
        goals["objective"] = question.objective
    if limited := getattr(item, "limited", None):
        goals |= {"subject_to": limited.limits, "deterministic": limited.relaxed is not None}
    return {name: value for name, value in goals.items() if value}


def _files(given: Location | Iterable[Location]) -> list[Path]:
    paths = list(map(as_path, labels.one_or_many(given)))
    if len(paths) == 1 and os.path.isdir(paths[0]):
        inside = sorted(paths[0].glob("[!.~]*"))
        paths = [path for path in inside if path.suffix.lower() in TABLES]
    if not paths:
        raise ModelError(f"There is no table in {given}: expected {', '.join(TABLES)}.")
    for path in paths:
        if path.suffix.lower() == ".toml":
            raise ModelError(f"{path} is a scenario: use dp.read_scenario(path).mdp.")
        if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
            raise ModelError(f"Cannot read {path}: save it as .xlsx or .csv first.")
    return paths


def read_states(path: Location) -> pd.DataFrame:
    """List the states of a PRISM or Storm model.

    Args:
        path: a .drn file, or a .tra file with any .sta and .lab files beside it.

    Returns:
        A row for each state number, with its variables, and True or False for each label.

    Raises:
        ModelError: naming the file and the line at fault.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "m.tra").write_text("2 1 1\\n0 0 1 1")
        ...     read_states(Path(folder, "m.tra"))["deadlock"].tolist()
        [False, True]
    """
    file = as_path(path)
    if file.suffix.lower() not in CHECKERS:
        raise ModelError(f"Expected a .tra or .drn file, not {file}.")
    return CHECKERS[file.suffix.lower()](file).describe()
