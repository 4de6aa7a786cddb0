"""The page that every teaching function returns, and how labels are written on it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from fractions import Fraction
from typing import Any

import pandas as pd

from dpopt.core.files import SOURCES, Location, check_path, replacing
from dpopt.core.mdp import MDP
from dpopt.core.pages import LATEX_DOCUMENT, Block, Page, Paragraph, Table
from dpopt.errors import ModelError
from dpopt.teaching import slides as beamer
from dpopt.teaching.rationals import spell, spell_all

LABELS = ("variable", "period", "state", "action", "limit")
FORMATS = (".txt", ".html", ".tex")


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


def exact_table(table: pd.DataFrame) -> Table:
    """From columns of labels and of fractions."""
    columns = {
        str(key): list(map(name, column)) if key in LABELS else spell_all(column)
        for key, column in table.items()
    }
    return Table(pd.DataFrame(columns))


class Lesson(Page):
    """A page about one model. It prints as text, shows in a notebook, and has HTML and LaTeX forms.

    Attributes:
        mdp: the model.
    """

    def __init__(self, mdp: MDP, *blocks: Block) -> None:
        super().__init__(*blocks)
        self.mdp = mdp

    def to_latex(self, *, document: bool = False, slides: bool = False) -> str:
        """The page in LaTeX.

        Args:
            document: give a whole file.
            slides: give beamer frames.

        Returns:
            That file's text, or by default a fragment. Unless it is frames, the fragment needs the
                packages amsmath and longtable.
        """
        parts = beamer.frames(self.blocks()) if slides else (b.latex() for b in self.blocks())
        body = "\n\n".join(parts)
        return (beamer.DOCUMENT if slides else LATEX_DOCUMENT) % body if document else body

    def tabulars(self) -> list[str]:
        """Each table alone, in LaTeX that fits a beamer frame. A long one comes in parts."""
        tables = (block for block in self.blocks() if not isinstance(block, Paragraph))
        return [piece.latex for table in tables for piece in beamer.pieces(table)]

    def write(
        self, *paths: Location, slides: bool = False, inputs: Iterable[Location] = ()
    ) -> None:
        """Write the page to several files: all of them, or none.

        Args:
            *paths: each ends in .txt, .html or .tex.
            slides: make each .tex file a beamer presentation.
            inputs: files that must not be replaced, besides those that the model was read from.

        Raises:
            ModelError: a path cannot be written, or there is no .tex file for the slides.
        """
        inputs = [*inputs, *SOURCES.get(self.mdp, ())]
        suffixes = [check_path(path, FORMATS, inputs) for path in paths]
        if slides and ".tex" not in suffixes:
            raise ModelError("Slides are LaTeX: give a path that ends in .tex.")
        with ExitStack() as files:
            for path, suffix in zip(paths, suffixes, strict=True):
                if suffix == ".tex":
                    text = self.to_latex(document=True, slides=slides)
                else:
                    text = self.to_html(document=True) if suffix == ".html" else f"{self}\n"
                files.enter_context(replacing(path)).write_text(text, "utf-8", errors="replace")
