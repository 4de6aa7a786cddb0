"""Pages of headings, paragraphs and tables, as text, HTML and LaTeX.

Summaries, lessons and reports are all lists of these blocks. Users' text reaches HTML only through
`tag`, and LaTeX only through `latex`, which escape it.
"""

import re
import textwrap
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpopt.core import labels

WIDTH = 100  # characters in a line of text
LONGEST_UNBROKEN = 24  # characters; a longer cell of an HTML table may take several lines
NUMERIC = re.compile(r"~?-?([\d.,/]*(e[-+]\d+)?|inf)")  # also matches an empty cell, "-" and "..."
LATEX_ESCAPES = str.maketrans(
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
LATEX_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\begin{document}
%s
\end{document}
"""
HTML_DOCUMENT = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
%s
<style>
%s</style>
</head>
<body>
%s
</body>
</html>
"""


def tag(name: str, text: str = "", style: str = "", **attributes: str) -> str:
    """An HTML element with its text and attributes escaped. `style` is a class of pages.css."""
    attributes |= {"class": style} if style else {}
    opening = name + "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return f"<{opening}/>" if name == "img" else f"<{opening}>{escape(text)}</{name}>"


def latex(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return text.translate(LATEX_ESCAPES)


def cell_text(item: Any) -> str:
    """A label as it is, a float to six digits, and nothing for a missing value."""
    if isinstance(item, tuple):
        return labels.show(item)
    if pd.isna(item) is True:
        return ""
    if isinstance(item, float | np.floating):
        return f"{item:,.0f}" if 1e5 <= abs(float(item)) < 1e15 else f"{item + 0.0:,.6g}"
    return str(item)


def long_table(columns: str, head: str, rows: Iterable[str]) -> str:
    """A LaTeX table that may run over several pages, from rows that are LaTeX already."""
    opening = [
        r"{\footnotesize\renewcommand{\arraystretch}{1.2}",
        rf"\begin{{longtable}}{{{columns}}}",
        *([head, r"\hline\endhead"] if head else []),
    ]
    return "\n".join([*opening, *rows, r"\end{longtable}}"])


def _fill(words: str, width: int = WIDTH, indent: str = "") -> str:
    return textwrap.fill(
        words, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _html_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns of numbers are aligned to the right."""
    numeric = [all(map(NUMERIC.fullmatch, column)) for column in zip(*rows, strict=True)]

    def line(name: str, row: Sequence[str]) -> str:
        cells = (
            tag(name, text, "sentence" if len(text) > LONGEST_UNBROKEN else "number" * right)
            for text, right in zip(row, numeric or [False] * len(row), strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    top = f"<thead>{line('th', head)}</thead>" if head else ""
    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{top}<tbody>\n{body}</tbody></table></div>'


class Block(ABC):
    """A part of a page. Unless it has a LaTeX form of its own, its text is used."""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> str: ...

    def latex(self) -> str:
        return latex(self.text())


@dataclass
class Heading(Block):
    words: str
    level: int = 2  # as in HTML: 1 is the page's title

    def text(self) -> str:
        return f"{self.words}\n{'=' * len(self.words)}"

    def html(self) -> str:
        return tag(f"h{self.level}", self.words)

    def latex(self) -> str:
        return f"\\subsection*{{{latex(self.words)}}}"


@dataclass
class Paragraph(Block):
    words: str
    style: str = ""  # "headline", "headline warning" or "note"

    def text(self) -> str:
        return _fill(self.words)

    def html(self) -> str:
        return tag("p", self.words, self.style)


@dataclass
class Items(Block):
    """A list of sentences, each on a new line."""

    lines: Sequence[str]

    def text(self) -> str:
        return "\n".join(_fill(line, indent="  ") for line in self.lines)

    def html(self) -> str:
        return f"<ul>{''.join(tag('li', line) for line in self.lines)}</ul>"


@dataclass
class Facts(Block):
    """Names, each with its text beside it."""

    facts: Mapping[str, str]
    title: str = ""

    def text(self) -> str:
        width = max(map(len, self.facts), default=0)
        lines, room = [self.title], max(WIDTH - width - 4, WIDTH // 2)
        for name, words in self.facts.items():
            filled = _fill(str(words), room).replace("\n", "\n" + " " * (width + 4))
            lines.append(f"  {name:<{width}}  {filled}")
        return "\n".join(filter(None, lines))

    def html(self) -> str:
        rows = [(name, str(words)) for name, words in self.facts.items()]
        return tag("h4", self.title) * bool(self.title) + _html_table((), rows)


@dataclass
class Table(Block):
    cells: pd.DataFrame  # the index is not shown
    spaced: bool = True  # in text, two spaces between columns, not one

    def _rows(self) -> list[list[str]]:
        """The head, and then the body."""
        rows = self.cells.columns, *self.cells.astype(object).to_numpy()
        return [list(map(cell_text, row)) for row in rows]

    def text(self) -> str:
        cells = self.cells
        cells = cells.rename(columns=" {}".format).map(" {}".format) if self.spaced else cells
        return "\n".join(map(str.rstrip, cells.to_string(index=False).splitlines()))

    def html(self) -> str:
        head, *rows = self._rows()
        return _html_table(head, rows)

    def latex_rows(self) -> list[str]:
        return [" & ".join(map(latex, row)) + r" \\" for row in self._rows()]

    def latex(self) -> str:
        head, *rows = self.latex_rows()
        return long_table("r" * self.cells.shape[1], head, rows)


@dataclass
class Picture(Block):
    title: str
    png: bytes

    def text(self) -> str:
        return self.title

    def html(self) -> str:
        source = f"data:image/png;base64,{b64encode(self.png).decode()}"
        return tag("img", alt=self.title, src=source)


class Page:
    """Blocks that print as text and show as HTML in a notebook. A subclass may supply `blocks`."""

    def __init__(self, *blocks: Block) -> None:
        self._blocks = blocks

    def blocks(self) -> Iterable[Block]:
        return self._blocks

    def __repr__(self) -> str:
        return "\n\n".join(block.text() for block in self.blocks())

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self, *, document: bool = False) -> str:
        """The page in HTML.

        Args:
            document: give a whole file, which needs no other.

        Returns:
            That file's text, or by default a fragment that needs no script or style sheet.
        """
        blocks = list(self.blocks())
        inside = "\n".join(block.html() for block in blocks)
        # These classes stop MathJax from reading a label between two dollar signs.
        body = f'<div class="tex2jax_ignore mathjax_ignore">\n{inside}\n</div>'
        if not document:
            return body
        title = tag("title", blocks[0].text().partition("\n")[0])
        return HTML_DOCUMENT % (title, Path(__file__).with_suffix(".css").read_text("utf-8"), body)
