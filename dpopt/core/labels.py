"""Users' names for states and actions, and their positions in the arrays."""

import datetime
import difflib
import re
import unicodedata
from collections import namedtuple
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.errors import LabelError, ModelError

# A number for each state: one for all, a mapping, a function of the state, or a list in order.
ByState: TypeAlias = float | Mapping[Any, float] | Callable[[Any], float] | ArrayLike
# Where the process starts: a state, or probabilities by state.
Start: TypeAlias = Hashable | Mapping[Any, float] | ArrayLike

SUGGESTED_AMONG = 50_000  # searching more labels for a near miss would be slow
FORMULA_GUARD = re.compile(r"^'([=+@-])")  # the quote that a CSV report puts before text like =1+1
QUOTED = re.compile(r"""(?<![^\s,(\[])(["'])(.*?)\1(?![^\s,)\]])""")  # 'a', but not the mark in s'


def as_index(labels: Iterable[Hashable], name: str) -> pd.Index:
    """An index that keeps the labels as they are. Tuples of one length become its levels."""
    if isinstance(labels, pd.MultiIndex):
        return labels
    if isinstance(labels, pd.Index | range) or (
        isinstance(labels, np.ndarray) and labels.ndim == 1
    ):
        return pd.Index(labels, name=getattr(labels, "name", None) or name, copy=True)
    items = list(labels) if isinstance(labels, Iterable) else None
    if items is None or not all(issubclass(kind, Hashable) for kind in set(map(type, items))):
        raise ModelError(
            f"Each {name or 'label'} must be listed, and hashable: a tuple, not a list."
        )
    try:
        return _index_of(items, name)
    except UnicodeEncodeError as error:
        raise ModelError(
            f"The label {error.object!a} is not valid text. Decode it with its own encoding."
        ) from None


def _index_of(items: list[Any], name: str) -> pd.Index:
    kinds = set(map(type, items))
    tuples = len(kinds) == 1 and isinstance(items[0], tuple) and len(items[0]) > 1
    if tuples and len(set(map(len, items))) == 1:
        levels = list(zip(*items, strict=True))
        if all(_plain(set(map(type, level))) for level in levels):
            return pd.MultiIndex.from_arrays(levels, names=getattr(items[0], "_fields", None))
    return pd.Index(items, dtype=None if _plain(kinds) else object, name=name, tupleize_cols=False)


def _plain(kinds: set[type]) -> bool:
    return len(kinds) == 1 and issubclass(next(iter(kinds)), str | int | float | np.number)


def flat(index: pd.Index) -> pd.Index:
    return index.to_flat_index() if isinstance(index, pd.MultiIndex) else index


def as_list(index: pd.Index) -> list[Any]:
    """The labels as Python objects; named levels give named tuples."""
    names = [str(name) for name in index.names if name is not None]
    if index.nlevels > 1 and len(names) == index.nlevels:
        return list(map(named_tuple("State", tuple(names))._make, index))
    return index.tolist()


@cache
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A class of named tuples that can be pickled, although no module defines it."""

    def reduce(self: tuple[Any, ...]) -> tuple[Any, ...]:
        return _named, (name, fields, tuple(self))

    plain = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (plain,), {"__slots__": (), "__reduce__": reduce})


def _named(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return named_tuple(name, fields)._make(values)


def show(label: Any) -> str:
    """A label as a message quotes it."""
    if isinstance(label, tuple):
        return f"({', '.join(map(show, label))})"
    return repr(label.item() if isinstance(label, np.generic) else label)


def label_text(cell: Any) -> str:
    """A label as a spreadsheet shows it."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(cell).strip())


def _unquoted(label: Any) -> str:
    """A label's text without quotes, or spaces after commas."""
    text = show(label) if isinstance(label, tuple) else label_text(label)
    return re.sub(r", +", ",", FORMULA_GUARD.sub(r"\1", QUOTED.sub(r"\2", text)))


def _loose(label: Any) -> str:
    """Also without case, brackets, spacing or the .0 of a whole number. 1 2 is still not 12."""
    text = re.sub(r"(?<![\w.])(\d+)\.0+(?![\w.])", r"\1", _unquoted(label).casefold())
    return re.sub(r"(?<=\d)( )(?=\d)| ", r"\1", re.sub(r"[\s_()\[\]]+", " ", text))


def matcher(known: Iterable[Any]) -> Callable[[Any], Any]:
    """A function from a label as someone typed it to the known label that it means.

    This is the one rule for files and the command line. An exact spelling wins: as it stands, as
    a message shows it, or in quotes. A loose one counts only if it fits one label alone. Whatever
    fits none is returned as it came, for the caller to report. The function raises `LabelError` for
    text that spells two labels exactly, such as 1 and "1". `known` is read on its first call.

    Examples:
        >>> match = matcher(["Worn out", "up", "UP", (3, 0)])
        >>> match("worn_out"), match("'UP'"), match("3,0"), match("Up")
        ('Worn out', 'UP', (3, 0), 'Up')
    """
    distinct = cache(lambda: dict.fromkeys(known))

    @cache
    def grouped(spelling: Callable[[Any], str]) -> dict[str, list[Any]]:
        groups: dict[str, list[Any]] = {}
        for label in distinct():
            groups.setdefault(spelling(label), []).append(label)
        return groups

    def match(typed: Any) -> Any:
        for spelling in (str, show, _unquoted, _loose) if typed is not None else ():
            text = typed if spelling is show and isinstance(typed, str) else spelling(typed)
            if len(fits := grouped(spelling).get(text, [])) == 1:
                return fits[0]
            if fits and spelling is str and isinstance(typed, str):
                either = " or ".join(map(show, fits))
                raise LabelError(f"{typed} could mean {either}. Quote the text, or rename one.")
        return label_text(typed) if isinstance(typed, bool) else typed  # TRUE is not the label 1

    return match


def matched(match: Callable[[Any], Any], given: Any) -> Any:
    """Apply a `matcher` to one typed state, or to the keys of a mapping. Arrays pass through."""
    if not isinstance(given, Mapping):
        return match(given) if isinstance(given, str | int) else given
    keys: dict[Any, Any] = {}
    for key in given:
        if (first := keys.setdefault(match(key), key)) is not key:
            raise ModelError(f"{show(first)} and {show(key)} name the same state.")
    return {state: given[key] for state, key in keys.items()}


def suggestion(label: Any, known: Iterable[Any]) -> str:
    """A sentence that names the nearest known label, or nothing."""
    pairs = zip(range(SUGGESTED_AMONG), known, strict=False)
    spelt = {str(other).strip().casefold(): other for _, other in pairs}
    word = str(label).strip().casefold()
    if isinstance(label, Real) and word not in spelt:
        return ""
    near = difflib.get_close_matches(word, spelt, n=1)
    return f" Did you mean {show(spelt[near[0]])}?" if near else ""


def position(index: pd.Index, label: Any, kind: str = "state") -> int:
    try:
        hash(label)
        found = index.get_loc(label)
    except (KeyError, TypeError, pd.errors.InvalidIndexError, pd.errors.IndexingError):
        found = None
    if not isinstance(found, int | np.integer):
        error = LabelError(f"The model has no {kind} {show(label)}.{suggestion(label, index)}")
        error.state = label if kind == "state" else None
        raise error
    return int(found)


def lookup(index: pd.Index, labels: Sequence[Any] | pd.Index | np.ndarray) -> Ints:
    """Each label's position, or -1."""
    if not isinstance(labels, pd.Index | np.ndarray):
        # Against objects, pandas would first make an object of every whole number in the index.
        whole = index.dtype.kind == "i" and set(map(type, labels := list(labels))) == {int}
        labels = pd.Index(list(labels), dtype=None if whole else object, tupleize_cols=False)
    try:
        return flat(index).get_indexer(flat(pd.Index(labels)))
    except TypeError:
        raise ModelError("Labels must be hashable: use a tuple in place of a list.") from None


def positions(index: pd.Index, labels: Iterable[Any], kind: str = "state") -> Ints:
    """Each label's position; an unknown one raises."""
    items = labels if isinstance(labels, pd.Index | np.ndarray) else list(labels)
    found = lookup(index, items)
    for missing in np.flatnonzero(found < 0):
        found[missing] = position(index, items[missing], kind)
    return found


def one_or_many(labels: Any) -> list[Any]:
    """A collection of labels as a list; a lone string or number is one label."""
    if labels is None:
        return []
    return [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)


def numbers(values: Any, what: str) -> Floats:
    """A float array, which may be the caller's own."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"{what} must be real numbers, in rows of equal length.") from None


def by_state(states: pd.Index, given: Any, what: str, missing: float = 0.0) -> Floats:
    """One finite number per state, from a mapping, function, array or single number."""
    if isinstance(given, Mapping | pd.Series):
        values = np.full(len(states), missing)
        entries = given.to_numpy() if isinstance(given, pd.Series) else list(given.values())
        values[positions(states, given.keys())] = numbers(entries, what)
    else:
        values = numbers([given(s) for s in as_list(states)] if callable(given) else given, what)
    if values.shape not in ((), (len(states),)):
        raise ModelError(f"{what} has shape {values.shape}, but there are {len(states):,} states.")
    values = np.broadcast_to(values, len(states)).copy()
    if len(bad := np.flatnonzero(np.isnan(values))):
        raise ModelError(f"{what} has no number for state {show(states[bad[0]])}.")
    return values


def distribution(states: pd.Index, start: Any) -> Floats:
    """Probabilities by state, from one state, a mapping, or an array in the states' order."""
    if not isinstance(start, Mapping | pd.Series | np.ndarray | list):
        weights = np.zeros(len(states))
        weights[position(states, start)] = 1.0
        return weights
    weights = by_state(states, start, "start")
    if weights.min() < 0:
        raise ModelError(f"start is negative in state {show(states[int(weights.argmin())])}.")
    if not abs(weights.sum() - 1) <= 1e-9:
        raise ModelError(f"The probabilities in start add to {weights.sum():.10g}, not 1.")
    return weights / weights.sum()
