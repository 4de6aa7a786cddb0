"""Slips of the pen in a table that would give a valid model, but not the one that was meant."""

import re
from collections.abc import Iterator, Mapping
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from dpopt.core.builders.coding import Rows
from dpopt.core.labels import show
from dpopt.errors import ModelError

TYPED = 100  # unreached states; a table with more was not typed by hand
LONGEST = 100  # characters of a label that is searched for a wrong letter


def check_states(rows: Rows, start: Any) -> None:
    """Refuse a state that no other leads to, if it is spelt almost like one whose actions differ.

    Its rows would otherwise be missing from that state, and nothing would show it.
    """
    if is_numeric_dtype(rows.states):
        return
    reached = np.zeros(len(rows.states), bool)
    reached[rows.next_state[rows.state != rows.next_state]] = True
    if reached.all() or (plain := _plain(rows.states)).empty:
        return
    starts = list(start) if isinstance(start, Mapping) else [start] * isinstance(start, str)
    reached |= rows.states.isin([*starts, *rows.terminal])
    if 0 < len(lone := plain[~reached[plain.index]]) <= TYPED:
        known = set(plain[reached[plain.index]])
        for at, text in lone[~lone.isin(known)].items():
            plain[at] = next((near for near in _mended(text) if near in known), text)
    twins = plain[plain.duplicated(keep=False)]
    own = _uses(rows, np.isin(rows.state, twins.index))
    own = own.assign(twin=twins[own["state"]].to_numpy())
    totals = own.groupby(["twin", "action", "period"])["probability"].transform("sum")
    slips = own[~reached[own["state"]] & ~own["twin"].isin(own["twin"][totals > 1.9])]
    for slip in slips.head(1).itertuples():
        twin = twins.index[(twins == slip.twin) & (twins.index != slip.state)][0]
        raise ModelError(
            f"State {show(rows.states[slip.state])} (row {slip.Index}) is spelt almost like "
            f"{show(rows.states[twin])}, and no other state leads to it. Spell them alike; or "
            "if it is a state of its own, name it as the start (--start)."
        )


def check_actions(rows: Rows) -> None:
    """Refuse two spellings of an action in one state, if they have rates, which add to anything."""
    if "probability" in rows.table:
        return
    twins = (plain := _plain(rows.actions))[plain.duplicated(keep=False)]
    own = _uses(rows, np.isin(rows.action, twins.index)).drop_duplicates(["state", "action"])
    own = own.assign(twin=twins[own["action"]].to_numpy())
    for slip in own[own.duplicated(["state", "twin"])].head(1).itertuples():
        raise ModelError(
            f"Action {show(rows.actions[slip.action])} (row {slip.Index}) is spelt almost like "
            f"another of state {show(rows.states[slip.state])}. Spell them alike, or rename one."
        )


def _plain(index: pd.Index) -> pd.Series:
    """By position, each label that is text, without its case, spacing and closing punctuation."""
    texts = pd.Series(index if index.nlevels == 1 and not is_numeric_dtype(index) else [])
    if index.inferred_type != "string":
        texts = texts[np.array([isinstance(label, str) for label in texts], bool)]
    texts = texts.astype("string[pyarrow]").str.lower()
    return texts.str.replace(r"[\s_]+|\b-\b|\b[.,;:]$", " ", regex=True).str.strip()


def _mended(text: str) -> Iterator[str]:
    """With one letter of a word dropped, added, changed or swapped. Short words are codes."""
    for word in re.finditer(r"[^\W\d_]{4,}", text[:LONGEST]):
        for at in range(word.start() + 1, word.end() + 1):  # not the first: a-symptomatic
            before, after = text[:at], text[at:]
            yield from (before + letter + after for letter in ascii_lowercase)
            if at < word.end():
                yield before + after[1:]
            if at + 1 < word.end():  # a last letter that differs may number them: stageA, stageB
                yield from (before + letter + after[1:] for letter in ascii_lowercase)
                yield before + after[1] + after[0] + after[2:]


def _uses(rows: Rows, kept: np.ndarray) -> pd.DataFrame:
    table = rows.table[kept].reindex(columns=["probability", "period"], fill_value=0)
    table = table.apply(pd.to_numeric, errors="coerce").astype(float)
    return table.assign(state=rows.state[kept], action=rows.action[kept])
