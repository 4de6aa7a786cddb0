"""A page of headings, paragraphs and tables, as text, as HTML for a notebook, or as LaTeX."""

import textwrap
from collections.abc import Iterable
from html import escape
from typing import Any, NamedTuple, Protocol

import pandas as pd

WIDTH = 100
LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-`'"}  # no ligature, and no option to a preceding \\
    | {
        "\\": r"\textbackslash{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
    }
    | dict.fromkeys(map(chr, range(32)), " ")
)
DOCUMENT = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\begin{document}
%s
\end{document}
"""


def latex(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return text.translate(LATEX)


def name(label: Any) -> str:
    """A state or an action, without quotes."""
    if isinstance(label, tuple):
        return f"({', '.join(map(name, label))})"
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(name, label)))}}}"
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def listing(items: Iterable[str], most: int = 4) -> str:
    """In words: "a, b and c"."""
    *others, last = items
    if len(others) >= most:
        others, last = others[: most - 1], f"{len(others) + 2 - most:,} more"
    return f"{', '.join(others)} and {last}" if others else last


class Block(Protocol):
    def text(self) -> str: ...
    def html(self) -> str: ...
    def latex(self) -> str: ...


class Heading(NamedTuple):
    words: str

    def text(self) -> str:
        return f"{self.words}\n{'=' * len(self.words)}"

    def html(self) -> str:
        return f"<h4>{escape(self.words)}</h4>"

    def latex(self) -> str:
        return f"\\subsection*{{{latex(self.words)}}}"


class Paragraph(NamedTuple):
    words: str

    def text(self) -> str:
        return textwrap.fill(self.words, WIDTH, break_long_words=False, break_on_hyphens=False)

    def html(self) -> str:
        return f"<p>{escape(self.words)}</p>"

    def latex(self) -> str:
        return latex(self.words)


class Table(NamedTuple):
    cells: pd.DataFrame  # of text; the index is not shown

    def text(self) -> str:
        spaced = self.cells.rename(columns=" {}".format).map(" {}".format)
        return "\n".join(map(str.rstrip, spaced.to_string(index=False).splitlines()))

    def html(self) -> str:
        return self.cells.to_html(index=False)

    def latex(self) -> str:
        head, *rows = (
            " & ".join(latex(str(cell)) for cell in row) + r" \\"
            for row in (self.cells.columns, *self.cells.to_numpy())
        )
        return long_table("r" * self.cells.shape[1], head, rows)


def long_table(columns: str, head: str, rows: Iterable[str]) -> str:
    opening = [
        r"{\footnotesize\renewcommand{\arraystretch}{1.2}",
        rf"\begin{{longtable}}{{{columns}}}",
        head,
        r"\hline\endhead",
    ]
    return "\n".join([*opening, *rows, r"\end{longtable}}"])


class Page:
    """Prints as text, shows as HTML in a notebook, and converts to LaTeX."""

    def __init__(self, *blocks: Block) -> None:
        self._blocks = blocks

    def blocks(self) -> Iterable[Block]:
        return self._blocks

    def __repr__(self) -> str:
        return "\n\n".join(block.text() for block in self.blocks())

    def to_html(self) -> str:
        """A fragment that needs no script or style sheet."""
        inside = "\n".join(block.html() for block in self.blocks())
        # These classes stop MathJax from reading a label between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{inside}\n</div>'

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self, *, document: bool = False) -> str:
        """A fragment that needs the packages amsmath and longtable, or else a whole document."""
        body = "\n\n".join(block.latex() for block in self.blocks())
        return DOCUMENT % body if document else body
