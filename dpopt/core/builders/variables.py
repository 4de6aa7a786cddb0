"""Named variables, and a user's numpy formulas of them."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dpopt.algorithms.kernels.base import Ints
from dpopt.core import labels
from dpopt.core.labels import show
from dpopt.errors import DpoptError, ModelError

# Each variable's values by name, or the values of a single variable.
Variables: TypeAlias = Mapping[str, Iterable[Any]] | Iterable[Any]
# A constant, a function of named variables, or a list of these to be added.
Terms: TypeAlias = float | Callable[..., Any] | Sequence[float | Callable[..., Any]]


class Grid:
    """Every combination of some variables' values; the last variable changes fastest.

    A variable given as a list of ranges is a vector: `pipeline` has the axes `pipeline_0`,
    `pipeline_1`, ..., and formulas receive it as a tuple of arrays.
    """

    def __init__(self, given: Any, kind: str) -> None:
        self.axes: list[pd.Index] = []
        self.members: dict[str, int | range] = {}  # each variable's axis or axes
        for name, values in (given if isinstance(given, Mapping) else {kind: given}).items():
            first = len(self.axes)
            if isinstance(values, list | tuple) and all(
                isinstance(part, range | list) for part in values
            ):
                self.axes += [_axis(part, f"{name}_{k}") for k, part in enumerate(values)]
                self.members[name] = range(first, len(self.axes))
            else:
                self.axes.append(_axis(values, name))
                self.members[name] = first
        if not self.axes:
            raise ModelError(f"Give at least one {kind}, as in {kind}s={{'name': range(10)}}.")
        self.names = [str(axis.name) for axis in self.axes]
        self.shape = tuple(map(len, self.axes))
        self.size = prod(self.shape)

    def axes_of(self, name: str) -> range:
        member = self.members[name]
        return member if isinstance(member, range) else range(member, member + 1)

    def variable(self, name: str, column: Callable[[int], Any]) -> Any:
        member = self.members[name]
        return tuple(map(column, member)) if isinstance(member, range) else column(member)

    def positions(self, points: Ints) -> list[Ints]:
        """For each axis, the position along it of each numbered point."""
        found = []
        for length in self.shape[::-1]:
            points, position = np.divmod(points, length)
            found.append(position.astype(np.min_scalar_type(-length)))
        return found[::-1]

    def values(self, axis: int, positions: Ints) -> np.ndarray:
        index = self.axes[axis]
        if isinstance(index, pd.RangeIndex):
            values = positions.astype(np.int64)
            from_zero = (index.start, index.step) == (0, 1)
            return values if from_zero else index.start + index.step * values
        return np.array(index.tolist())[positions]

    def locate(self, axis: int, values: np.ndarray) -> Ints:
        """The inverse of `values`, with -1 for a value that the axis lacks."""
        index = self.axes[axis]
        if values.dtype.kind == "b" and index.dtype.kind != "b":
            values = values.astype(np.int64)
        if isinstance(index, pd.RangeIndex) and index.step == 1 and values.dtype.kind in "iu":
            found = values.astype(np.int64, copy=False)
            found = found - index.start if index.start else found
            if found.view(np.uint64).max(initial=0) < len(index):
                return found
            return np.where((found >= 0) & (found < len(index)), found, -1)
        return index.get_indexer(values.ravel()).reshape(values.shape)

    def points(self, columns: list[np.ndarray]) -> Ints:
        """The number of each point, given a column for each axis; negative if off the grid."""
        return self.points_on(dict(enumerate(columns)))

    def points_on(self, columns: Mapping[int, np.ndarray]) -> Ints:
        """The same, on the grid of just these axes."""
        total: Any = 0
        for axis in sorted(columns, key=lambda axis: columns[axis].size):
            stride = prod(self.shape[later] for later in columns if later > axis)
            found = self.locate(axis, columns[axis])
            if found.min(initial=0) < 0:
                found = np.where(found < 0, -self.shape[axis] * self.size, found)
            total = total + (found if stride == 1 else found * stride)
        return total

    def index(self, positions: list[Ints]) -> pd.Index:
        if len(self.axes) == 1:
            return self.axes[0] if len(positions[0]) == self.size else self.axes[0][positions[0]]
        return pd.MultiIndex(self.axes, positions, names=self.names, verify_integrity=False)

    def flatten(self, given: Any, what: str, current: Mapping[str, Any] | None = None) -> list[Any]:
        """A column for each axis, from a tuple in their order or a dict by variable.

        Variables that a dict leaves out take their values from `current`.
        """
        if isinstance(given, Mapping):
            for name in given.keys() - self.members.keys():
                advice = labels.suggestion(name, self.members)
                raise ModelError(f"{what} names {show(name)}, which is no state variable.{advice}")
            if current is None and (missing := self.members.keys() - given.keys()):
                raise ModelError(f"{what} leaves out {', '.join(sorted(missing))}.")
            known: Any = current
            given = [given[name] if name in given else known[name] for name in self.members]
        columns = leaves(given)
        if len(columns) != len(self.axes):
            raise ModelError(
                f"{what} gives {len(columns)} values, but a state has {len(self.axes)}: "
                f"{', '.join(self.names)}."
            )
        return columns


def leaves(given: Any) -> list[Any]:
    if isinstance(given, tuple | list):
        return [leaf for part in given for leaf in leaves(part)]
    return [np.asarray(given)]


def _axis(values: Any, name: str) -> pd.Index:
    if isinstance(values, range):
        if max(abs(values.start), abs(values.stop)) >= 2**62:
            raise ModelError(f"The range of {name!r} reaches past the limit of {2**62:,}.")
        index = pd.RangeIndex(values, name=name)
    elif isinstance(values, Iterable) and not isinstance(values, str):
        index = pd.Index(list(values), name=name, tupleize_cols=False)
    else:
        raise ModelError(f"Give the values of {name!r} as a range or a list, not {values!r}.")
    mixed = index.dtype == object and index.inferred_type != "string"
    if mixed or not len(index) or not index.is_unique:
        raise ModelError(
            f"The values of {name!r} must be all numbers or all words: at least one, none twice."
        )
    return index


class Formula:
    """A constant, or a function whose arguments are named after the variables that it needs."""

    def __init__(self, given: Any, what: str, known: Collection[str]) -> None:
        self.given, self.what, self.names = given, what, []
        self.ours = str(getattr(given, "__module__", "")).startswith("dpopt.")  # the library's
        for name, argument in (arguments_of(given, what) if callable(given) else {}).items():
            if argument.kind is argument.VAR_KEYWORD:
                self.names = list(known)
            elif name in known:
                self.names.append(name)
            elif argument.default is argument.empty:
                raise ModelError(
                    f"{what} takes an argument {name!r}, but the variables that it may use are "
                    f"{', '.join(known)}.{labels.suggestion(name, known)}"
                )

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        if not callable(self.given):
            return self.given
        arguments = {name: _mapped(scope[name], _frozen) for name in self.names}
        try:
            with np.errstate(all="ignore"):  # a bad number is reported later, with its state
                return self.given(**arguments)
        except DpoptError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.what} raised {type(error).__name__}: {error}\nIts arguments are read-only "
                "numpy arrays: write np.maximum for max, np.where for if, & and | for and and or."
            ) from error

    def distinct(self, scope: Mapping[str, Any]) -> tuple[dict[str, Any], Ints]:
        """The distinct combinations of its arguments, in order; and the one at each entry."""
        given = {name: scope[name] for name in self.names}
        shape = np.broadcast_shapes(*(leaf.shape for leaf in leaves(list(given.values()))))
        flat = {
            n: _mapped(v, lambda a: np.broadcast_to(a, shape).ravel()) for n, v in given.items()
        }
        group = np.zeros(prod(shape), np.int64)
        for leaf in leaves(list(flat.values())):
            codes, values = pd.factorize(leaf, sort=True, use_na_sentinel=False)
            group = (
                pd.factorize(group * len(values) + codes, sort=True)[0] if group.any() else codes
            )
        examples = np.empty(group.max(initial=-1) + 1, np.int64)
        examples[group] = np.arange(len(group))
        return {name: _mapped(v, lambda a: a[examples]) for name, v in flat.items()}, group

    def result(self, scope: Mapping[str, Any]) -> np.ndarray:
        """As numbers, in the shape that the formula gives them."""
        return self._shaped(self(scope), None, float)

    def array(self, scope: Mapping[str, Any], shape: tuple[int, ...], dtype: Any = None) -> Any:
        """The result, with an entry for each position of `shape`."""
        result = self._shaped(self(scope), shape, dtype)
        if dtype is float and not self.ours and self._overflows(scope, result):
            real = {name: _mapped(scope[name], _as_real) for name in self.names}
            return self._shaped(self(real), shape, dtype)
        return result

    def _overflows(self, scope: Mapping[str, Any], result: np.ndarray) -> bool:
        """Whether numpy's integers wrap round, as they do unnoticed in 2**demand.

        It tries the largest arguments again as floats; and if those differ, as Python's integers.
        """
        given = {name: scope[name] for name in self.names}
        whole = [leaf for leaf in leaves(list(given.values())) if leaf.dtype.kind == "i"]
        if not (whole and result.size):
            return False
        ends = [{0, length - 1} for length in result.shape]
        for leaf in whole:
            for each, own, length in zip(ends, leaf.shape, result.shape, strict=False):
                if leaf.size == own == length:  # it runs along this axis alone
                    each.add(int(leaf.argmax()))
        corners = np.ix_(*(np.array(list(each)) for each in ends))

        def differs(kind: type) -> bool:
            def some(leaf: np.ndarray) -> np.ndarray:
                for axis, (at, size) in enumerate(zip(corners, leaf.shape, strict=True)):
                    leaf = leaf.take(at.ravel(), axis) if size > 1 else leaf
                return leaf.astype(kind) if leaf.dtype.kind == "i" else leaf

            again = np.asarray(self({n: _mapped(v, some) for n, v in given.items()}), float)
            with np.errstate(invalid="ignore"):
                return bool(
                    (np.abs(again - result[corners]) > 1e-9 * np.abs(result[corners])).any()
                )

        suspect = False
        with suppress(ValueError, TypeError, OverflowError):  # a float is no index, for one
            suspect = differs(float)
            suspect = suspect and differs(object)
        return suspect

    def _shaped(self, result: Any, shape: tuple[int, ...] | None, dtype: Any) -> Any:
        try:
            if result is None:
                raise TypeError
            array = np.asarray(result, dtype)
            return array if shape is None else np.broadcast_to(array, shape)
        except (TypeError, ValueError):
            raise ModelError(
                f"{self.what} must give one value for each entry of its arguments, which are "
                f"arrays; it gave {result!r:.60}."
            ) from None


def arguments_of(function: Any, what: str) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        raise ModelError(f"{what} must name its arguments, as a lambda does.") from None


def _mapped(value: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Of a variable, which is a tuple of arrays if it is a vector."""
    return tuple(map(change, value)) if isinstance(value, tuple) else change(value)


def _as_real(value: np.ndarray) -> np.ndarray:
    return value.astype(float) if value.dtype.kind == "i" else value


def _frozen(value: np.ndarray) -> np.ndarray:
    """A view that `stock += order` cannot change, since other formulas share the array."""
    view = value.view()
    view.flags.writeable = False
    return view


def terms(given: Any, what: str, known: Collection[str]) -> list[Formula]:
    """A formula, a list of formulas to be added, or nothing."""
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [Formula(term, what, known) for term in listed]
