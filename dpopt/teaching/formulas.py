"""Lines of algebra in two columns, as text, HTML and LaTeX."""

import textwrap
from html import escape
from itertools import zip_longest
from typing import NamedTuple

from dpopt.teaching.page import WIDTH, latex, long_table

RELATIONS = {"<=": ("&le;", r"\le"), ">=": ("&ge;", r"\ge"), "=": ("=", "=")}
GLUE = "\N{NO-BREAK SPACE}"


class Symbol(NamedTuple):
    """A variable: a letter, with the names of what it belongs to."""

    letter: str
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.letter}({', '.join(self.names)})" if self.names else self.letter

    def html(self) -> str:
        below = f"<sub>{escape(', '.join(self.names))}</sub>" * bool(self.names)
        return f"<i>{'&lambda;' if self.letter == 'price' else self.letter}</i>{below}"

    def latex(self) -> str:
        below = rf"_{{\text{{{latex(', '.join(self.names))}}}}}" * bool(self.names)
        return (r"\lambda" if self.letter == "price" else self.letter) + below


class Term(NamedTuple):
    sign: str
    size: str  # a decimal or a fraction; empty for 1
    symbol: Symbol | None  # None stands for terms that are left out


def _latex_number(number: str) -> str:
    sign, size = "-" * number.startswith("-"), number.removeprefix("-")
    if "/" in size:
        return sign + r"\tfrac{{{}}}{{{}}}".format(*size.split("/"))
    digits, _, power = size.partition("e")
    return sign + digits + (rf"\cdot 10^{{{int(power)}}}" if power else "")


class Line(NamedTuple):
    """Words, a sum, and a relation to a number; any of them may be missing."""

    words: str = ""
    terms: tuple[Term, ...] = ()
    relation: str = ""  # or "free"
    number: str = ""

    def _signed(self) -> list[Term]:
        return [
            t._replace(sign="") if (k, t.sign) == (0, "+") else t for k, t in enumerate(self.terms)
        ]

    def text(self, width: int) -> list[str]:
        parts = [
            " ".join(filter(None, (sign, size, str(symbol or "..."))))
            for sign, size, symbol in self._signed()
        ]
        parts = [self.words, *parts, f"{self.relation} {self.number}".strip()]
        whole = " ".join(part.replace(" ", GLUE) for part in parts if part)
        lines = textwrap.wrap(
            whole, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        return [line.replace(GLUE, " ") for line in lines]

    def html(self) -> str:
        parts = [
            f"{sign} {size} {symbol.html() if symbol else '&hellip;'}"
            for sign, size, symbol in self._signed()
        ]
        parts.append(f"{RELATIONS.get(self.relation, [self.relation])[0]} {self.number}")
        spans = (f'<span style="white-space:nowrap">{part.strip()}</span>' for part in parts)
        return " ".join([escape(self.words), *spans])

    def latex(self) -> str:
        parts = [
            sign + (_latex_number(size) + r"\," + symbol.latex() if symbol else r"\cdots")
            for sign, size, symbol in self._signed()
        ]
        if self.relation in RELATIONS:
            parts.append(f"{RELATIONS[self.relation][1]} {_latex_number(self.number)}")
        algebra = f"${' '.join(parts)}$" * bool(parts)
        return " ".join(
            filter(None, (latex(self.words), algebra, "free" * (self.relation == "free")))
        )


class SideBySide(NamedTuple):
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
        cell = '<{0} style="text-align:left;vertical-align:top;width:50%">{1}</{0}>'.format
        head = "".join(cell("th", title) for title in self.titles)
        bodies = (
            "".join(f"<tr>{cell('td', a.html())}{cell('td', b.html())}</tr>\n" for a, b in group)
            for group in self.groups
        )
        rules = "".join(f'<tbody style="border-top:1px solid">{body}</tbody>' for body in bodies)
        return (
            f'<table style="border-collapse:collapse"><thead><tr>{head}</tr></thead>{rules}</table>'
        )

    def latex(self) -> str:
        cell = r"\raggedright\hangindent=1.5em {}"
        row = rf"{cell} & {cell} \tabularnewline[2pt]"
        groups = (
            "\n".join(row.format(a.latex(), b.latex()) for a, b in group) + "\n\\hline"
            for group in self.groups
        )
        head = r"\textbf{{{}}} & \textbf{{{}}} \\".format(*self.titles)
        return long_table(r"p{0.46\linewidth}|p{0.46\linewidth}", head, groups)
