"""Lines of algebra in one column or two, as text, HTML and LaTeX."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from dpopt.core.pages import WIDTH, Block, latex, long_table, tag
from dpopt.teaching.slides import LINES, Piece, packed, pieces, tabulars

RELATIONS = {"<=": ("&le;", r"\le"), ">=": ("&ge;", r"\ge"), "=": ("=", "=")}


class Symbol(NamedTuple):
    """A variable: a letter, with the names of what it belongs to."""

    letter: str
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.letter}({', '.join(self.names)})" if self.names else self.letter

    def html(self) -> str:
        below = tag("sub", ", ".join(self.names)) * bool(self.names)
        return f"<i>{'&lambda;' if self.letter == 'price' else self.letter}</i>{below}"

    def latex(self) -> str:
        below = rf"_{{\text{{{latex(', '.join(self.names))}}}}}" * bool(self.names)
        return (r"\lambda" if self.letter == "price" else self.letter) + below


class Monomial(NamedTuple):
    sign: str  # "+", "-", a relation, or nothing
    size: str  # a decimal or a fraction; empty for 1; "..." for terms that are left out
    symbol: Symbol | None = None

    @staticmethod
    def of(number: str, symbol: Symbol | None = None) -> "Monomial":
        size = number.removeprefix("-")
        return Monomial(
            "+" if size == number else "-", "" if symbol and size == "1" else size, symbol
        )

    def text(self) -> str:
        return " ".join(filter(None, (self.sign, self.size, str(self.symbol or ""))))

    def html(self) -> str:
        sign, size = RELATIONS.get(self.sign, [self.sign])[0], self.size.replace("...", "&hellip;")
        words = " ".join(filter(None, (sign, size, self.symbol.html() if self.symbol else "")))
        return f'<span style="white-space:nowrap">{words}</span>'

    def latex(self) -> str:
        size = r"\cdots" if self.size == "..." else _latex_number(self.size)
        symbol = r"\," * bool(size) + self.symbol.latex() if self.symbol else ""
        return f"{RELATIONS.get(self.sign, [self.sign])[-1]} {size}{symbol}"


def _latex_number(number: str) -> str:
    sign, size = "-" * number.startswith("-"), number.removeprefix("-")
    if "/" in size:
        return sign + r"\tfrac{{{}}}{{{}}}".format(*size.split("/"))
    digits, _, power = size.partition("e")
    return sign + digits + (rf"\cdot 10^{{{int(power)}}}" if power else "")


class Line(NamedTuple):
    """Words, a sum, and its relation to a number plus another sum; any of them may be missing."""

    words: str = ""
    terms: tuple[Monomial, ...] = ()
    relation: str = ""  # or "free"
    number: str = ""
    right: tuple[Monomial, ...] = ()

    def _parts(self) -> list[Monomial]:
        """What must not be broken across lines."""
        left, right = list(self.terms), list(self.right)
        if left and left[0].sign == "+":
            left[0] = left[0]._replace(sign="")
        if self.number:
            right.insert(0, Monomial(self.relation, self.number))
        elif right:  # a sum of next values, which starts with a plus
            right[0] = right[0]._replace(sign=self.relation)
        return left + right

    def _rows(self, width: int) -> Iterator[tuple[str, list[Monomial], str]]:
        """Broken to a width: the words before, the terms, and the word after."""
        parts = [Monomial("", self.words), *self._parts()]
        first = next(packed(parts, lambda t: len(t.text()) + bool(t.text()), width + 1))
        later = packed(parts[len(first) :], lambda t: len(t.text()) + 1, width - 3)
        yield self.words, first[1:], "free" * (self.relation == "free")
        yield from (("", terms, "") for terms in later)

    def text(self, width: int) -> list[str]:
        return [
            "    " * bool(k) + " ".join(filter(None, (words, *map(Monomial.text, terms), after)))
            for k, (words, terms, after) in enumerate(self._rows(width))
        ]

    def html(self) -> str:
        parts = (
            self.words and tag("span", self.words),
            *map(Monomial.html, self._parts()),
            "free" * (self.relation == "free"),
        )
        return " ".join(filter(None, parts))

    def latex(self, width: int = 10**9) -> list[str]:
        rows = []
        for k, (words, terms, after) in enumerate(self._rows(width)):
            algebra = " ".join([r"\quad{}"] * bool(k) + [term.latex() for term in terms])
            rows.append(" ".join(filter(None, (latex(words), algebra and f"${algebra}$", after))))
        return rows


def _piece(rows: list[str], ruled: bool = False) -> Piece:
    return Piece("\n".join([rf"{row} \\[1pt]" for row in rows] + [r"\hline"] * ruled), len(rows))


@dataclass
class Equations(Block):
    lines: list[Line]

    def text(self) -> str:
        return "\n".join(f"  {row}" for line in self.lines for row in line.text(WIDTH - 2))

    def html(self) -> str:
        lines = "\n".join(f"<div>{line.html()}</div>" for line in self.lines)
        return f'<div style="margin:1em 2em">{lines}</div>'

    def latex(self) -> str:
        return long_table("l", "", (_piece(line.latex(WIDTH)).latex for line in self.lines))


@pieces.register
def _equations(block: Equations) -> list[Piece]:
    return tabulars("l", "", [_piece(line.latex(WIDTH)) for line in block.lines])


@dataclass
class SideBySide(Block):
    """Groups of pairs of lines, with a rule between the groups."""

    titles: tuple[str, str]
    groups: list[list[tuple[Line, Line]]]

    def text(self) -> str:
        half = (WIDTH - 3) // 2
        groups = [
            [
                pair
                for left, right in group
                for pair in zip_longest(left.text(half), right.text(half), fillvalue="")
            ]
            for group in self.groups
        ]
        left, right = (
            max(len(pair[side]) for group in groups for pair in group) for side in (0, 1)
        )
        return f"\n{'-' * left}-+-{'-' * right}\n".join(
            "\n".join(f"{a:<{left}} | {b}".rstrip() for a, b in group)
            for group in ([self.titles], *groups)
        )

    def html(self) -> str:
        style = "text-align:left;vertical-align:top;white-space:normal;width:50%"
        cell = f'<{{0}} style="{style}">{{1}}</{{0}}>'.format
        head = "".join(cell("th", title) for title in self.titles)
        bodies = (
            "".join(f"<tr>{cell('td', a.html())}{cell('td', b.html())}</tr>\n" for a, b in group)
            for group in self.groups
        )
        rules = "".join(f'<tbody style="border-top:2px solid">{body}</tbody>' for body in bodies)
        return (
            f'<table style="border-collapse:collapse"><thead><tr>{head}</tr></thead>{rules}</table>'
        )

    def latex(self) -> str:
        cell = r"\raggedright\hangindent=1.5em {}"
        row = rf"{cell} & {cell} \tabularnewline[2pt]"
        groups = (
            "\n".join(row.format(*a.latex(), *b.latex()) for a, b in group) + "\n\\hline"
            for group in self.groups
        )
        return long_table(r"p{0.46\linewidth}|p{0.46\linewidth}", self.latex_head, groups)

    @property
    def latex_head(self) -> str:
        return r"\textbf{{{}}} & \textbf{{{}}} \\".format(*self.titles)


@pieces.register
def _side_by_side(block: SideBySide) -> list[Piece]:
    half, rows = 54, []  # letters of plain text, most of which become small subscripts
    for group in block.groups:
        for k, (left, right) in enumerate(group, 1):
            both = zip_longest(left.latex(half), right.latex(half), fillvalue="")
            parts = list(packed(map(" & ".join, both), lambda _: 1, LINES - 1))
            rows += [_piece(part, k == len(group) and part is parts[-1]) for part in parts]
    return tabulars("l|l", block.latex_head, rows)
