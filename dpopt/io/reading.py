"""Reading a model from a file, whatever its format."""

import re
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
from dpopt.io.prism import read_explicit, read_pexp
from dpopt.io.sheets import PARQUET, TABLES, WORKBOOKS, NoModelError, sheets_of
from dpopt.io.sources import File, files_at

CHECKERS = {".tra": read_explicit, ".pexp": read_pexp, ".drn": read_drn}
UNNAMED = re.compile(r"(?i)(sheet|tabelle|feuil|hoja|blad|foglio|planilha) ?1?")
EXPORT = "Export it with `prism FILE -exportmodel model.pexp`, or from Storm as .drn."
NOT_READ = {  # what such a file is, and what to do
    suffix: advice
    for suffixes, advice in {
        ".toml": "a scenario: use dp.read_scenario(path).mdp.",
        ".py .ipynb": "a program, and dpopt runs none. Have it call dp.save(mdp, 'model.dpopt').",
        ".nm .pm .sm .prism .jani": f"in a modelling language. {EXPORT}",
        ".umb": "in a binary format that dpopt does not read. Export it as .drn or .tra.",
        ".lab .sta .srew .trew .rew": "only part of a model. Give the .tra file beside it.",
        ".mat .npy .npz .h5 .pkl .pickle .rds .rdata": (
            "a file of arrays. Load them in Python, and pass them to dp.MDP.from_arrays."
        ),
        ".lp .mps": "a linear program. Give the table or scenario that it came from.",
        ".numbers .pdf .doc .docx .html .htm .json .xml .yaml .yml": (
            "in a format that holds no model for dpopt. Save its table as .xlsx or .csv."
        ),
        ".7z .rar .zst": "packed in a way that dpopt cannot undo. Unpack it first.",
    }.items()
    for suffix in suffixes.split()
}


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
        path: a table (.csv, .tsv, .txt, .xlsx, .xls, .ods, .parquet); a folder, archive or list of
            tables, which then stand for the sheets of a workbook; a PRISM or Storm model (.tra,
            .pexp, .drn); any of those compressed; or a file from `save` (.dpopt). A saved result
            gives its model and its start; `read_scenario` gives its whole question.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival. In
            PRISM and Storm files, labels too.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.
        reward: the column, reward structure or PRISM label to maximise, if it has another name.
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
    paths = list(map(as_path, labels.one_or_many(path)))
    place, ends, payoffs = (
        ", ".join(map(str, paths)),
        terminal_states(terminal),
        payoffs_in(terminal),
    )
    files = _files(paths, place)
    suffix = files[0].format if len(files) == 1 else ""
    if suffix in (*CHECKERS, SAVED) and (columns or sheet or decimal or encoding):
        raise ModelError("columns, sheet, decimal and encoding are only for tables.")
    if encoding and all(file.format in (*WORKBOOKS, *PARQUET) for file in files):
        raise ModelError("encoding is only for text files.")
    if suffix == SAVED:
        if ends or normalize or reward or cost:
            raise ModelError(f"{place} is a finished model: only its start can be changed.")
        return _saved(paths[0], start)
    if suffix in CHECKERS:
        listed = CHECKERS[suffix](files[0])
        with Faults() as faults, faults.caught(place):
            mdp = listed.model(payoffs or ends, start, normalize, reward, cost)
    else:
        objective = {"reward": reward} if reward else {"cost": cost} if cost else {}
        headers = Headers(columns, objective)
        layout = Layout(headers, Faults(), decimal, set(map(labels.label_text, ends)))
        with layout.faults:
            table, place = _transitions(files, layout, sheet, encoding, place)
            pa.default_memory_pool().release_unused()
            headers.check_used(place)
            with layout.faults.caught(place):
                match = labels.matcher(states_in(table))
                ends, start = list(map(match, ends)), labels.matched(match, start)
                ending = labels.matched(match, payoffs) or ends
                mdp = MDP.from_table(table, terminal=ending, start=start, normalize=normalize)
    SOURCES[mdp] = [path.absolute() for path in paths]
    return mdp


def _transitions(
    files: list[File], layout: Layout, sheet: str | None, encoding: str | None, place: str
) -> tuple[pd.DataFrame, str]:
    """A file with an unknown ending is tried as text."""
    unknown = [file for file in files if file.format not in TABLES]
    try:
        sheets = []
        for file in files:
            own = sheets_of(file, layout.headers, encoding)
            if len(files) > 1 and own and UNNAMED.fullmatch(own[0].name):
                own[0].name = file.name.stem
            sheets += own
        return layout.transitions(sheets, sheet, place)
    except NoModelError as error:
        if not unknown:
            raise ModelError(*error.args) from None
    raise ModelError(
        f"{unknown[0].place} is in a format that dpopt does not read. It reads tables "
        f"({', '.join(TABLES)}) and exports ({', '.join(CHECKERS)}). "
        "If this is a table, name it .csv."
    )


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


def _files(paths: list[Path], place: str) -> list[File]:
    """Of a folder or an archive: its tables, or else its one export."""
    files = []
    for path in paths:
        found = files_at(path)
        if len(found) != 1 or found[0].place != str(path):
            exports = [file for file in found if file.format in CHECKERS]
            tables = [file for file in found if file.format in TABLES]
            alone = len(exports) == 1 and all(file.format == ".txt" for file in tables)  # a README
            found = exports if alone else tables
        files += found
    if not files:
        raise ModelError(
            f"There is no model in {place}: expected tables ({', '.join(TABLES)}), or one export."
        )
    for file in files:
        if file.format == SAVED and file.place != str(file.name):
            raise ModelError(
                f"{file.place} is a saved model that has been packed. Unpack it first."
            )
        if file.format in NOT_READ:
            raise ModelError(f"{file.place} is {NOT_READ[file.format]}")
    return files


def read_states(path: Location) -> pd.DataFrame:
    """List the states of a PRISM or Storm model.

    Args:
        path: a .drn or .pexp file, or a .tra file with any .sta and .lab files beside it.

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
    file, *_ = _files([as_path(path)], str(path))
    if file.format not in CHECKERS:
        raise ModelError(f"Expected a .tra, .pexp or .drn file, not {path}.")
    return CHECKERS[file.format](file).describe()
