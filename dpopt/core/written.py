"""Labels that have been through a file, which keeps (3, 0) only as the text "(3, 0)"."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from dpopt.core import labels
from dpopt.core.mdp import MDP


def as_state(label: Any) -> Any:
    """Text such as "3, 0", from a file or a command, as the whole numbers that it spells."""
    if isinstance(label, str) and re.fullmatch(r"[(\[]?-?\d{1,15}(, *-?\d{1,15})*[)\]]?", label):
        numbers = tuple(map(int, re.findall(r"-?\d+", label)))
        return numbers if len(numbers) > 1 else numbers[0]
    return label


def spelling(mdp: MDP, kind: str) -> Callable[[Any], Any]:
    """A `matcher` of the model's states or actions. A library model has more past its caps."""
    stages = mdp.periods or [mdp]
    known = mdp.states if kind == "state" else (a for m in stages for a in m.action_labels)
    match = labels.matcher(known)
    return (lambda typed: as_state(match(typed))) if mdp.truncations else match


def with_own_labels(mdp: MDP, given: Any) -> Any:
    """A table, or a Series by state, with the model's labels in place of text that spells them."""

    def own(cells: pd.Index | pd.Series, kind: str, known: pd.Index) -> Any:
        if infer_dtype(cells) not in ("string", "mixed", "mixed-integer"):
            return cells
        texts = [cell for cell in cells.tolist() if isinstance(cell, str)]
        if (labels.lookup(known, texts) >= 0).all():
            return cells
        spelt = cache(spelling(mdp, kind))
        found = [spelt(cell) if isinstance(cell, str) else cell for cell in cells]
        return pd.Index(found, object, name=cells.name, tupleize_cols=False)

    if isinstance(given, pd.Series) and given.index.name == "state":
        given = given.set_axis(own(given.index, "state", mdp.states))
        if given.name == "action":
            return pd.Series(own(given, "action", mdp.action_labels), given.index)
    if isinstance(given, pd.DataFrame):
        known = {"state": mdp.states, "action": mdp.action_labels}
        return given.assign(**{k: own(given[k], k, known[k]) for k in known if k in given})
    return given
