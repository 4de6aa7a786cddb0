"""A result laid out for a terminal or a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dpopt.core.pages import Block, Facts, Items, Page, Table

SHOWN_STATES = 25


def number(value: float, error: float = 0.0) -> str:
    """Up to nine digits, and fewer if a large error leaves the last ones in doubt."""
    if not np.isfinite(value) or value == 0:
        return "undefined" if np.isnan(value) else f"{value:g}"
    trusted = np.log10(abs(value) / error) + 1 if 0 < error < np.inf else 9
    return f"{value:.{int(min(9, max(trusted, 6)))}g}"


@dataclass(repr=False)
class Summary(Page):
    """The main facts of a result. It prints as text, and shows as HTML in a notebook.

    Attributes:
        title: what kind of result it is.
        facts: text by name, such as the objective and the error bound.
        tables: shown with their indexes as the first columns.
        notes: sentences that follow the tables.
    """

    title: str
    facts: dict[str, str]
    tables: list[pd.DataFrame]
    notes: list[str]

    def blocks(self) -> Iterator[Block]:
        yield Facts(self.facts, self.title)
        yield from (Table(_plain(table), spaced=False) for table in self.tables)
        if self.notes:
            yield Items(self.notes)


class Summarised:
    """A result that shows itself as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as ordinary columns."""
    count = table.index.nlevels
    names = [name or f"state[{level}]" for level, name in enumerate(table.index.names)]
    return table.rename_axis(names if count > 1 else names[0]).reset_index(allow_duplicates=True)
