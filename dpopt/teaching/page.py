"""A page of headings, paragraphs and tables, as text, as HTML, or as LaTeX for paper or slides."""

import textwrap
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from fractions import Fraction
from html import escape
from typing import Any, NamedTuple, Protocol

import pandas as pd

from dpopt.core.files import SOURCES, Location, as_path, check_target, replacing
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.teaching import slides as beamer
from dpopt.teaching.rationals import spell, spell_all
from dpopt.teaching.slides import LETTERS, LINES, Piece, tabulars

WIDTH = 100
LABELS = ("variable", "period", "state", "action", "limit")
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
WEB_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>%s</title>
<style>
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h4 { font-size: 1.25rem; margin-top: 2em }
table { border: 0; border-collapse: collapse; margin: 1em 0 }
th, td { border: 0; padding: 0.1em 0.7em; text-align: right }
thead { border-bottom: 1px solid }
</style>
</head>
<body>
%s
</body>
</html>
"""
FORMATS = (".txt", ".html", ".tex")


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


def name_mix(mix: Mapping[Any, Fraction]) -> str:
    """One action, or several with their probabilities."""
    return ", ".join(name(action) + f" ({spell(p)})" * (p < 1) for action, p in mix.items())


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
    def pieces(self) -> list[Piece]: ...


class Heading(NamedTuple):
    words: str

    def text(self) -> str:
        return f"{self.words}\n{'=' * len(self.words)}"

    def html(self) -> str:
        return f"<h4>{escape(self.words)}</h4>"

    def latex(self) -> str:
        return f"\\subsection*{{{latex(self.words)}}}"

    def pieces(self) -> list[Piece]:
        return []  # it is the title of the frames


class Paragraph(NamedTuple):
    words: str

    def text(self) -> str:
        return textwrap.fill(self.words, WIDTH, break_long_words=False, break_on_hyphens=False)

    def html(self) -> str:
        return f"<p>{escape(self.words)}</p>"

    def latex(self) -> str:
        return latex(self.words)

    def pieces(self) -> list[Piece]:
        lines = textwrap.wrap(self.words, LETTERS, break_on_hyphens=False)
        parts = (lines[at : at + LINES] for at in range(0, len(lines), LINES))
        return [Piece(latex("\n".join(part)) + r"\par", len(part)) for part in parts]


class Table(NamedTuple):
    cells: pd.DataFrame  # of text; the index is not shown

    @staticmethod
    def of(table: pd.DataFrame) -> "Table":
        """From columns of labels and of fractions."""
        columns = {
            str(key): list(map(name, column)) if key in LABELS else spell_all(column)
            for key, column in table.items()
        }
        return Table(pd.DataFrame(columns))

    def text(self) -> str:
        spaced = self.cells.rename(columns=" {}".format).map(" {}".format)
        return "\n".join(map(str.rstrip, spaced.to_string(index=False).splitlines()))

    def html(self) -> str:
        return self.cells.to_html(index=False)

    def _rows(self) -> list[str]:
        rows = self.cells.columns, *self.cells.to_numpy()
        return [" & ".join(latex(str(cell)) for cell in row) + r" \\" for row in rows]

    def latex(self) -> str:
        head, *rows = self._rows()
        return long_table("r" * self.cells.shape[1], head, rows)

    def pieces(self) -> list[Piece]:
        head, *rows = self._rows()
        return tabulars("r" * self.cells.shape[1], head, [Piece(row, 1) for row in rows])


def long_table(columns: str, head: str, rows: Iterable[str]) -> str:
    opening = [
        r"{\footnotesize\renewcommand{\arraystretch}{1.2}",
        rf"\begin{{longtable}}{{{columns}}}",
        *([head, r"\hline\endhead"] if head else []),
    ]
    return "\n".join([*opening, *rows, r"\end{longtable}}"])


def check_output(path: Location, inputs: Iterable[Location] = ()) -> None:
    """Raise now what `Page.write` would raise about the path."""
    if as_path(path).suffix.lower() not in FORMATS:
        raise ModelError(f"Cannot write {path}: its name must end in {', '.join(FORMATS)}.")
    check_target(path, inputs)


class Page:
    """Prints as text, shows as HTML in a notebook, and converts to LaTeX."""

    def __init__(self, mdp: MDP, *blocks: Block) -> None:
        self.mdp, self._blocks = mdp, blocks

    def blocks(self) -> Iterable[Block]:
        return self._blocks

    def __repr__(self) -> str:
        return "\n\n".join(block.text() for block in self.blocks())

    def to_html(self, *, document: bool = False) -> str:
        """A fragment that needs no script or style sheet, or else a whole page."""
        if document:
            title = next(block.words for block in self.blocks() if isinstance(block, Heading))
            return WEB_PAGE % (escape(title), self.to_html())
        inside = "\n".join(block.html() for block in self.blocks())
        # These classes stop MathJax from reading a label between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{inside}\n</div>'

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self, *, document: bool = False, slides: bool = False) -> str:
        """A fragment, or else a whole document.

        The fragment needs the packages amsmath and longtable. With `slides` it is beamer frames.
        """
        parts = self._frames() if slides else (block.latex() for block in self.blocks())
        body = "\n\n".join(parts)
        return (beamer.DOCUMENT if slides else DOCUMENT) % body if document else body

    def _frames(self) -> Iterable[str]:
        sections: list[tuple[str, list[Piece]]] = []
        for block in self.blocks():
            if isinstance(block, Heading):
                sections.append((latex(block.words), []))
            sections[-1][1].extend(block.pieces())
        return (frame for section in sections for frame in beamer.frames(*section))

    def tabulars(self) -> list[str]:
        """Each table alone, in LaTeX that fits a beamer frame. A long one comes in parts."""
        tables = (block for block in self.blocks() if not isinstance(block, Paragraph))
        return [piece.latex for table in tables for piece in table.pieces()]

    def write(
        self, *paths: Location, slides: bool = False, inputs: Iterable[Location] = ()
    ) -> None:
        """Write .txt, .html or .tex files: all of them, or none.

        Args:
            slides: make a .tex file a beamer presentation.
            inputs: files that must not be replaced, besides those that the model was read from.
        """
        inputs = [*inputs, *SOURCES.get(self.mdp, ())]
        for path in paths:
            check_output(path, inputs)
        with ExitStack() as files:
            for path in paths:
                match as_path(path).suffix.lower():
                    case ".tex":
                        text = self.to_latex(document=True, slides=slides)
                    case ".html":
                        text = self.to_html(document=True)
                    case _:
                        text = f"{self}\n"
                files.enter_context(replacing(path)).write_text(text, "utf-8", errors="replace")
