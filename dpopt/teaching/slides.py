"""Beamer frames. What is long is split, and what still does not fit is scaled down."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import singledispatch
from typing import NamedTuple, TypeVar

from dpopt.core.pages import Block, Heading, Paragraph, Table, latex

Item = TypeVar("Item")

LINES = 16  # of small type, below a frame's title
LETTERS = 75  # in such a line
DOCUMENT = r"""\documentclass{beamer}
\setbeamertemplate{navigation symbols}{}
\begin{document}
%s
\end{document}
"""
# No opening brace: after a frame's title, beamer would read that as the subtitle.
FITTED = r"""\begingroup\footnotesize\sbox0{%%
%s}%%
\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
\ifdim\dimexpr\ht0+\dp0>0.8\textheight\sbox0{\resizebox*{!}{0.8\textheight}{\usebox0}}\fi
\centering\usebox0\par\endgroup"""


class Piece(NamedTuple):
    """LaTeX that fits a frame, and roughly how many lines it takes."""

    latex: str
    lines: int


def packed(items: Iterable[Item], size: Callable[[Item], int], room: int) -> Iterator[list[Item]]:
    """Runs of items, each as long as there is room for."""
    run: list[Item] = []
    for item in items:
        if run and sum(map(size, run)) + size(item) > room:
            yield run
            run = []
        run.append(item)
    if run:
        yield run


def tabulars(columns: str, head: str, rows: Sequence[Piece]) -> list[Piece]:
    """A table in as few parts as fit a frame, of even length, each with the head."""

    def split(room: int) -> list[list[Piece]]:
        return list(packed(rows, lambda row: row.lines, room))

    fewest = len(split(LINES - 1))
    parts = next(parts for parts in map(split, range(1, LINES)) if len(parts) <= fewest)
    opening = rf"\begin{{tabular}}{{{columns}}}" + (f"\n{head}\n\\hline" if head else "")
    return [
        Piece(
            FITTED % "\n".join([opening, *(row.latex for row in part), r"\end{tabular}"]),
            bool(head) + sum(row.lines for row in part),
        )
        for part in parts
    ]


@singledispatch
def pieces(block: Block) -> list[Piece]:
    """A block in parts that each fit a frame. A heading has none: it is the frames' title."""
    return []


@pieces.register
def _paragraph(block: Paragraph) -> list[Piece]:
    lines = textwrap.wrap(block.words, LETTERS, break_on_hyphens=False)
    parts = (lines[at : at + LINES] for at in range(0, len(lines), LINES))
    return [Piece(latex("\n".join(part)) + r"\par", len(part)) for part in parts]


@pieces.register
def _table(block: Table) -> list[Piece]:
    head, *rows = block.latex_rows()
    return tabulars("r" * block.cells.shape[1], head, [Piece(row, 1) for row in rows])


def frames(blocks: Iterable[Block]) -> Iterator[str]:
    """As many frames under each heading as its blocks need."""
    sections: list[tuple[str, list[Piece]]] = []
    for block in blocks:
        if isinstance(block, Heading):
            sections.append((latex(block.words), []))
        sections[-1][1].extend(pieces(block))
    for title, parts in sections:
        for run in packed(parts, lambda piece: piece.lines + 1, LINES + 1):
            body = "\n\\medskip\n\n".join(piece.latex for piece in run)
            page = f"\\begin{{minipage}}{{\\linewidth}}\\raggedright\n{body}\n\\end{{minipage}}"
            yield f"\\begin{{frame}}{{{title}}}\n{FITTED % page}\n\\end{{frame}}"
