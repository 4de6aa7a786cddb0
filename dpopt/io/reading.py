"""Reading a model from a file."""

from collections.abc import Hashable, Iterable
from os import PathLike
from typing import Any

import pandas as pd

from dpopt.builders import labels
from dpopt.builders.tables import LABELS, column_name
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """A CSV file as text, with standard column names, indexed by line number."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}") from None
    table = table.rename(columns=column_name).apply(lambda column: column.str.strip())
    table = table.set_axis(table.index + 2).replace("", None).dropna(how="all")
    for names in (["state", "next_state"], ["action"]):
        present = table.columns.intersection(names)
        if all(table[name].str.fullmatch(r"0|-?[1-9]\d{0,17}").all() for name in present):
            table[present] = table[present].astype(int)
    return table


def read(
    path: str | PathLike[str],
    *,
    terminal: Iterable[Hashable] | None = None,
    start: Any = None,
    normalize: bool = False,
) -> MDP:
    """Read a model from a CSV file with the columns of `MDP.from_table`."""
    table = read_table(path)
    ends = labels.one_or_many(terminal)
    if LABELS[0] in table and table["state"].dtype.kind == "i":
        ends = [int(end) if str(end).lstrip("-").isdigit() else end for end in ends]
    return MDP.from_table(table, terminal=ends, start=start, normalize=normalize)
