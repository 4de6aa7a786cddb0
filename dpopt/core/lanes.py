"""Calling a function of one state on many states at once, with the answers that it gives singly.

A plain array would not do for an argument: `np.sum(state)` would add up all the states, and say
nothing. So the function gets `Lanes`, which stand for one number in each state. They take part
only in operations that treat each state by itself. Anything else, such as an `if` or an index into
a table, needs a single number: the states are then split into groups that agree on it, and the
function is called again for each. In a small group, or after any error, it is called state by
state.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Ints
from dpopt.core import labels

MANY_STATES = 1_000  # fewer are all called state by state
FEW = 64  # and so is a group of fewer than this
PATIENCE = 1_000  # operations on each state; if splitting takes more, so are all that are left
OVERHEAD = 3_000  # an operation takes as long as if there were this many more states
CHECKS = 24  # states of a group that are also called singly, for what `Lanes` cannot notice
LARGEST = 2**31  # Python's integers never overflow, and numpy's do not if they are smaller

ELEMENTWISE = (np.where, np.clip, np.select, np.round, np.around)
LOOKUPS = {np.interp: 0, np.isin: 0, np.digitize: 0, np.searchsorted: 1}  # in this argument alone
REDUCTIONS = (np.sum, np.max, np.min, np.amax, np.amin, np.argmax, np.argmin, np.any, np.all)
DTYPES = {"b": bool, "i": np.int64, "f": np.float64}
PLAIN = (bool, int, float)
SCALARS = (*PLAIN, str, type(None), np.bool_, np.int64, np.float64, np.str_)


class _Interruption(BaseException):
    """Ends a call. The function may catch it, but that changes nothing."""


class _Call:
    """One call of the function, and the values by which to split its states if it is ended."""

    def __init__(self, count: int, allowance: int) -> None:
        self.count, self.allowance = count, allowance
        self.split: np.ndarray | None = None

    def end(self, values: np.ndarray | None = None) -> NoReturn:
        """Without values, the function must be called state by state."""
        if self.split is None:
            self.split = np.zeros(self.count) if values is None else values
        raise _Interruption

    def wrap(self, values: np.ndarray, plain: bool) -> Any:
        """`Lanes`; or the number itself, if it is the same in every state."""
        self.allowance -= self.count + OVERHEAD
        if values[0] == values[-1] and (values == values[0]).all():
            return values[:1].tolist()[0] if plain else values[0]
        if self.allowance < 0:
            self.end()
        if values.dtype.type not in SCALARS:
            self.end(values)
        return Lanes(values, self, plain)

    def unwrap(self, lanes: "Lanes") -> np.ndarray:
        if lanes._call is not self:  # the function has kept it from an earlier call
            self.end()
        return lanes._values

    def together(self, apply: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """The result of an operation of numpy's that treats each state by itself."""
        try:
            values = apply(*_mapped(self.unwrap, operands), **_mapped(self.unwrap, options))
        except Exception:  # of one state, perhaps, and the function might take it for all
            self.end()
        if type(values) is not np.ndarray or values.shape != (self.count,):
            self.end()
        return self.wrap(values, False)


def _mapped(change: Callable[["Lanes"], Any], given: Any) -> Any:
    """With each `Lanes` changed, also inside tuples, lists and the values of a dict."""
    if type(given) is Lanes:
        return change(given)
    if isinstance(given, tuple | list):
        items = [_mapped(change, item) for item in given]
        return tuple(items) if isinstance(given, tuple) else items
    if isinstance(given, Mapping):
        return {key: _mapped(change, item) for key, item in given.items()}
    return given


def _lanes_in(given: Any) -> list["Lanes"]:
    found: list[Lanes] = []
    _mapped(found.append, given)
    return found


def _is_scalar(given: Any) -> bool:
    if type(given) is np.ndarray and not given.ndim:
        given = given[()]
    return type(given) is Lanes or type(given) in SCALARS


def _as_python_would(apply: Callable[..., Any], arrays: list[np.ndarray]) -> np.ndarray | None:
    """An operator's result on Python's own numbers; None if numpy's might differ."""
    if apply not in (operator.and_, operator.or_, operator.xor):
        arrays = [array.astype(np.int64) if array.dtype == bool else array for array in arrays]
    whole = [array for array in arrays if array.dtype.kind != "f"]
    with suppress(ArithmeticError, TypeError, ValueError), np.errstate(all="raise"):
        if apply is operator.pow and len(whole) < 2:
            apply = np.float_power
        elif apply is operator.pow:
            whole.append(np.float_power(*arrays))
        if all(array.min() > -LARGEST and array.max() < LARGEST for array in whole):
            return apply(*arrays)
    return None


def _operator(apply: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Lanes", *others: Any) -> Any:
        call, operands = self._call, (*others, self) if reflected else (self, *others)
        if not all(map(_is_scalar, others)):
            self._split()
        if not all(x._plain if type(x) is Lanes else type(x) in PLAIN for x in operands):
            return call.together(apply, *operands)
        values = _as_python_would(apply, list(map(np.asarray, _mapped(call.unwrap, operands))))
        return self._split() if values is None else call.wrap(values, True)

    return method


class Lanes:
    """One of Python's own numbers (if `plain`), or one of numpy's, in each of many states."""

    def __init__(self, values: np.ndarray, call: _Call, plain: bool) -> None:
        self._values, self._call, self._plain = values, call, plain

    def _at(self, lane: int) -> Any:
        return self._values[lane].item() if self._plain else self._values[lane]

    def _split(self, *_: Any, **__: Any) -> NoReturn:
        self._call.end(self._values)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature or not all(map(_is_scalar, operands)):
            self._split()
        return self._call.together(ufunc, *operands)

    def __array_function__(self, apply: Any, _: Any, operands: Any, options: Any) -> Any:
        given = [*operands, *options.values()]
        if apply is np.select:
            given = [item for part in given for item in (part if type(part) is list else [part])]
        fits = apply in ELEMENTWISE and all(map(_is_scalar, given))
        if apply in LOOKUPS and len(operands) > LOOKUPS[apply]:
            fits = operands[LOOKUPS[apply]] is self and len(_lanes_in(given)) == 1
        return self._call.together(apply, *operands, **options) if fits else self._split()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._at(0), name):
            raise AttributeError(name)
        if name == "astype":
            return partial(self._call.together, np.ndarray.astype, self)
        self._split()

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self._at(0))

    __array__ = __bool__ = __int__ = __float__ = __index__ = __hash__ = _split
    __round__ = __trunc__ = __repr__ = __str__ = __format__ = __reduce_ex__ = _split
    __divmod__ = __rdivmod__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _split


for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Lanes, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(Lanes, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Lanes, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))


class _Row(tuple[Any, ...]):
    """A state that holds `Lanes`. numpy may reduce it, or a slice of it, over its variables."""

    __slots__ = ()

    def __getitem__(self, where: Any) -> Any:
        part = tuple.__getitem__(self, where)
        return _Row(part) if isinstance(where, slice) else part

    def __array_function__(self, apply: Any, _: Any, operands: Any, options: Any) -> Any:
        lanes, alone = _lanes_in(self), len(operands) == 1 and operands[0] is self
        whole = all(part.__class__ is int for part in self)  # the order of adding cannot matter
        if apply in REDUCTIONS and alone and options in ({}, {"axis": 0}) and lanes and whole:
            return lanes[0]._call.together(lambda row: apply(np.broadcast_arrays(*row), 0), self)
        return apply.__wrapped__(*operands, **options)


@cache
def _row_class(kind: type) -> type:
    return _Row if kind is tuple else type(kind.__name__, (kind, _Row), {"__slots__": ()})


def _groups(values: np.ndarray) -> list[Ints]:
    """The positions that share each value; those of small groups are last, all together."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    sizes = np.bincount(codes)
    large = sizes >= FEW
    place = np.where(large, np.cumsum(large) - 1, large.sum())
    order = np.argsort(place.astype(np.min_scalar_type(large.sum()))[codes], kind="stable")
    return np.split(order, np.cumsum(sizes[large]))


class _Asker:
    """Asks a function about some rows of the states."""

    def __init__(self, function: Callable[[Any], Any], states: pd.Index) -> None:
        self.function, self.allowance = function, PATIENCE * (len(states) + OVERHEAD)
        self.kind: Any = type(labels.as_list(states[:1])[0]) if states.nlevels > 1 else None
        self.columns: list[np.ndarray] = []
        for level in map(states.get_level_values, range(states.nlevels)):
            plain = isinstance(level.dtype, np.dtype) and level.dtype.kind in DTYPES
            self.columns.append(level.to_numpy(DTYPES[level.dtype.kind] if plain else object))

    def singly(self, rows: Ints) -> list[Any]:
        lists = [column[rows].tolist() for column in self.columns]
        states: Iterable[Any] = lists[0]
        if self.kind is not None:
            states = map(partial(tuple.__new__, self.kind), zip(*lists, strict=True))
        return list(map(self.function, states))

    def together(self, rows: Ints) -> tuple[list[Any], Ints] | np.ndarray:
        """The distinct answers, and which each state has; or else the values to split them by."""
        for flags in (column[rows] for column in self.columns if column.dtype == bool):
            if flags.any() != flags.all():  # `Lanes` cannot notice `is True` or `case True`
                return flags
        call, found = _Call(len(rows), self.allowance - 20 * (len(rows) + OVERHEAD)), None
        with suppress(_Interruption, Exception):  # singly, an error comes from its own state
            parts = [call.wrap(column[rows], True) for column in self.columns]
            state = parts[0] if self.kind is None else tuple.__new__(_row_class(self.kind), parts)
            answer = self.function(state)
            found = None if call.split is not None else self._checked(answer, call, rows)
        self.allowance = call.allowance
        return found or (np.zeros(len(rows)) if call.split is None else call.split)

    def _checked(self, answer: Any, call: _Call, rows: Ints) -> tuple[list[Any], Ints] | None:
        which = np.zeros(len(rows), int)
        for lanes in _lanes_in(answer):
            codes, distinct = pd.factorize(call.unwrap(lanes), use_na_sentinel=False)
            which = pd.factorize(which * len(distinct) + codes)[0] if which.any() else codes
        examples = np.empty(which.max() + 1, int)
        examples[which] = np.arange(len(rows))
        answers = [_mapped(operator.methodcaller("_at", k), answer) for k in examples]
        spread = np.linspace(0, len(rows) - 1, min(CHECKS, len(rows) // 16), dtype=int)
        checked = np.append(spread, examples[: len(spread)])
        agree = self.singly(rows[checked]) == [answers[k] for k in which[checked]]
        return (answers, which) if agree else None


def in_each_state(function: Callable[[Any], Any], states: pd.Index) -> tuple[list[Any], Ints]:
    """What the function returns for these labels: some answers, and which each state has."""
    count = len(states)
    if count < MANY_STATES or (states.nlevels == 1 and states.dtype.kind not in "if"):
        return list(map(function, labels.as_list(states))), np.arange(count)
    asker, which = _Asker(function, states), np.empty(count, int)
    answers: list[Any] = []
    waiting, singles = [np.arange(count)], [np.arange(0)]
    while waiting and asker.allowance > 0:
        if isinstance(found := asker.together(rows := waiting.pop()), tuple):
            which[rows] = found[1] + len(answers)
            answers += found[0]
            continue
        *groups, rest = (rows[group] for group in _groups(found))
        if groups and len(groups[0]) == len(rows):  # splitting does not help
            groups, rest = [], rows
        waiting += groups
        singles.append(rest)
    rows = np.sort(np.concatenate(singles + waiting))
    which[rows] = len(answers) + np.arange(len(rows))
    return answers + asker.singly(rows), which
