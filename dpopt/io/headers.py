"""What people call the columns."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from dpopt.core.builders.tables import KNOWN, column_name, squeezed
from dpopt.errors import ModelError

SYNONYMS = {
    word: name
    for name, words in {
        "state": "from fromstate statefrom currentstate healthstate",
        "action": "decision",
        "next_state": "to tostate stateto next",
        "probability": "prob probability probabilities transitionprobability",
        "rate": "rate transitionrate",
        "reward": "reward rewards",
        "cost": "cost costs",
        "duration": "duration durations",
        "cost_rate": "costrate",
        "reward_rate": "rewardrate",
    }.items()
    for word in words.split()
}
MONEY = r"(?:[$€£¥₹]|\b[A-Z]{3}\b)"
SCALE = r"(?:[kKmM]|'?000s?|(?:thousand|million)s?(?: of)?)"
UNITS = [  # each is a name, and a unit that says nothing about its meaning
    re.compile(rf"(?i:({name}))[\s,]*[(\[]?\s*(?:in\s+)?(?:{unit})\s*[)\]]?")
    for name, unit in {
        "costs?|rewards?": rf"{SCALE}?\s?{MONEY}\s?{SCALE}?",
        "(?:transition )?prob(?:ability|\\.)?": "%|(?i:per ?cent)",
        r"durations?|(?:(?:cost|reward)[\s_-]?)?rate": r"(?<=[(\[])[^%]*",
    }.items()
]


@lru_cache(1024)
def _synonym(name: str) -> str | None:
    bare = next(
        (found[1] for unit in UNITS if (found := unit.fullmatch(normalize("NFKC", name)))), name
    )
    return SYNONYMS.get(squeezed(bare).removesuffix("."))


class Headers:
    """Turns a row of headers into column names, given the user's own `{name: header}`."""

    def __init__(self, *choices: Mapping[str, str] | None) -> None:
        self.chosen: dict[str, str] = {}
        self.unmatched: dict[str, str] = {}
        for choice in choices:
            if not isinstance(choice, Mapping | None):
                raise ModelError('columns maps names to your headers, as in {"state": "Wear"}.')
            for name, header in (choice or {}).items():
                if column_name(name) not in KNOWN and column_name(header) in KNOWN:
                    name, header = header, name  # written the way of DataFrame.rename
                self.chosen[squeezed(header)] = column_name(name)
                self.unmatched[squeezed(header)] = header

    def check_used(self, place: str) -> None:
        if self.unmatched:
            absent = ", ".join(map(repr, self.unmatched.values()))
            raise ModelError(f"{place} has no column {absent}.")

    def _unchosen(self, header: str) -> str:
        """Once the user has named the objective, any other reward or cost is only a metric."""
        name, objectives = column_name(header), {"reward", "cost"}
        displaced = name in objectives and not objectives.isdisjoint(self.chosen.values())
        return f"{name}_metric" if displaced else name

    def names(self, row: Iterable[Any]) -> list[str]:
        """A name for each cell; an empty one for an empty cell."""
        texts = ["" if cell is None else str(cell) for cell in row]
        names = [self.chosen.get(squeezed(text)) or self._unchosen(text) for text in texts]
        for text in texts:
            self.unmatched.pop(squeezed(text), None)
        for at, name in enumerate(names):
            standard = _synonym(name)
            if standard and self.chosen.get(standard) == standard:  # cost="cost" finds costs
                self.unmatched.pop(standard, None)
                names[at] = standard if standard not in names else name
            if standard == "rate" and "probability" in map(_synonym, names):
                continue  # then it is a metric, which keeps its name
            if standard and standard not in names and self._unchosen(standard) == standard:
                names[at] = standard
        return names

    def score(self, row: Iterable[Any]) -> int:
        """How much a row looks like a header."""
        words = (cell for cell in row if isinstance(cell, str) and not cell.startswith("0."))
        return len(set(self.names(words)).intersection(KNOWN))
