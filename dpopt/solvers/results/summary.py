"""A result laid out for a terminal or a notebook."""

from dataclasses import dataclass
from html import escape
from textwrap import fill, wrap

import numpy as np
import pandas as pd

SHOWN_STATES = 25
LINE = 100  # characters


def number(value: float, error: float = 0.0) -> str:
    """Up to nine digits, and fewer if a large error leaves the last ones in doubt."""
    if not np.isfinite(value) or value == 0:
        return "undefined" if np.isnan(value) else f"{value:g}"
    trusted = np.log10(abs(value) / error) + 1 if 0 < error < np.inf else 9
    return f"{value:.{int(min(9, max(trusted, 6)))}g}"


@dataclass(repr=False)
class Summary:
    title: str
    facts: dict[str, str]
    tables: list[pd.DataFrame]
    notes: list[str]

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        head, room = [self.title], max(LINE - width - 4, LINE // 2)
        for name, text in self.facts.items():
            lines = wrap(str(text), room, break_long_words=False, break_on_hyphens=False)
            head.append(f"  {name:<{width}}  " + f"\n  {'':<{width}}  ".join(lines))
        breaks = {"subsequent_indent": "  ", "break_long_words": False, "break_on_hyphens": False}
        notes = (fill(note, LINE, **breaks) for note in self.notes)  # type: ignore[arg-type]
        tables = [_plain(table).to_string(index=False) for table in self.tables]
        return "\n\n".join(["\n".join(head), *tables, "\n".join(notes)]).rstrip()

    def _repr_html_(self) -> str:
        facts = pd.Series(self.facts).to_frame().to_html(header=False)
        tables = "".join(_plain(table).to_html(index=False) for table in self.tables)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<div><h4>{escape(self.title)}</h4>{facts}{tables}{notes}</div>"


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
