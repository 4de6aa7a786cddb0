"""The kinds of parameter that library models take. `@checked` enforces them from annotations."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import wraps
from numbers import Real
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import numpy as np

from dpopt.core.builders.noise import Distribution, Noise, as_units, distribution
from dpopt.core.labels import suggestion
from dpopt.errors import ModelError, TooLargeError

Model = TypeVar("Model", bound=Callable[..., Any])
Reader = Callable[[Any, str], Any]  # from a value and its name, to the value in a standard form
LARGEST = 1e15
MOST_UNITS = 100_000
LONGEST = 365  # periods of lead time or shelf life
BUILDERS_ADVICE = "Narrow its ranges"  # it goes on to options that a library model does not take
SIZES = (  # the parameters that set a model's size
    *("capacity", "max_backlog", "max_order", "lead_time", "shelf_life"),
    *("stock", "failure_level", "ages", "goal"),
)


def _number(wanted: str, low: float, high: float = LARGEST, kind: type = float) -> Reader:
    def read(value: Any, name: str) -> Any:
        number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else np.nan
        if not low <= number <= high or (kind is int and number % 1):
            raise ModelError(f"{name} must be {wanted}, not {value!r:.60}.")
        return kind(value)

    return read


def _list_of(each: Reader, collect: Callable[[list[Any]], Any] = np.array) -> Reader:
    def read(values: Any, name: str) -> Any:
        listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        if not (items := list(values) if listed else []):
            raise ModelError(f"{name} must be a list with at least one entry, not {values!r:.60}.")
        return collect([each(value, f"{name}[{k}]") for k, value in enumerate(items)])

    return read


def _one_or_list_of(each: Reader) -> Reader:
    return lambda value, name: (_list_of(each) if np.iterable(value) else each)(value, name)


def _units(given: Any, name: str) -> Distribution:
    found = as_units(distribution(given, name))
    if found.values.dtype.kind != "i" or found.values[0] < 0:
        raise ModelError(f"{name} must take whole values, none of them negative.")
    if found.quantile(0.999) > MOST_UNITS:
        raise ModelError(f"{name} reaches past the limit of {MOST_UNITS:,}. Count in larger units.")
    return found


_real = _number("a finite number", -LARGEST)
_amount = _number("a finite number, 0 or more", 0)
_positive = _number("a finite number above 0", np.finfo(float).tiny)
_count = _number("a whole number, 0 or more", 0, kind=int)
_size = _number("a whole number, 1 or more", 1, kind=int)
_probability = _number("a probability", 0, 1)

Number = Annotated[float, _real]
Amount = Annotated[float, _amount]
Positive = Annotated[float, _positive]
Probability = Annotated[float, _probability]
Count = Annotated[int, _count]
Size = Annotated[int, _size]
Delay = Annotated[int, _number(f"a whole number from 0 to {LONGEST}", 0, LONGEST, int)]
Span = Annotated[int, _number(f"a whole number from 1 to {LONGEST}", 1, LONGEST, int)]
# The caller gives the last type; the model's body gets what the reader makes of it.
Units = Annotated[Any, _units, Noise]
Numbers = Annotated[Any, _list_of(_real), Sequence[float]]
Amounts = Annotated[Any, _list_of(_amount), Sequence[float]]
Positives = Annotated[Any, _list_of(_positive), Sequence[float]]
Probabilities = Annotated[Any, _list_of(_probability), Sequence[float]]
AmountEach = Annotated[Any, _one_or_list_of(_amount), float | Sequence[float]]
SizeEach = Annotated[Any, _one_or_list_of(_size), int | Sequence[int]]
AmountRows = Annotated[Any, _list_of(_list_of(_amount), list), Sequence[Sequence[float]]]
UnitsByPeriod = Annotated[Any, _list_of(_units, list), Sequence[Noise]]


def each(values: Any, name: str, like: Sized, like_name: str) -> np.ndarray:
    """One value for each entry of another parameter."""
    if np.ndim(values) and len(values) != len(like):
        raise ModelError(f"{name} has {len(values)} entries, but {like_name} has {len(like)}.")
    return np.broadcast_to(values, len(like))


def _read(value: Any, name: str, annotation: Any) -> Any:
    if type(None) in (options := get_args(annotation)):
        return None if value is None else _read(value, name, options[0])
    if get_origin(annotation) is Literal and not (isinstance(value, str) and value in options):
        raise ModelError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    if annotation is str and not isinstance(value, str):
        raise ModelError(f"{name} must be text, not {value!r:.60}.")
    return options[1](value, name) if get_origin(annotation) is Annotated else value


def _given_type(annotation: Any) -> Any:
    """The type that a caller gives, for `help` to show in place of the reader."""
    if type(None) in (options := get_args(annotation)):
        return _given_type(options[0]) | None
    if get_origin(annotation) is not Annotated:
        return annotation
    return options[2] if options[0] is Any else options[0]


def read_arguments(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Every argument of a model by name: checked, with lists as arrays, distributions as tables."""
    signature = inspect.signature(inspect.unwrap(model))
    known = signature.parameters
    try:
        signature.bind_partial(*args, **kwargs)  # a misspelt name comes before a missing one
        given = signature.bind(*args, **kwargs)
    except TypeError as error:
        advice = "".join(suggestion(name, known) for name in kwargs if name not in known)
        raise ModelError(
            f"{model.__name__}: {error}.{advice} Its parameters are {', '.join(known)}."
        ) from None
    given.apply_defaults()
    return {n: _read(value, n, known[n].annotation) for n, value in given.arguments.items()}


def checked(model: Model) -> Model:
    """Check a model's arguments, and pass on what `read_arguments` makes of them."""
    signature = inspect.signature(model)
    known = signature.parameters

    @wraps(model)
    def build(*args: Any, **kwargs: Any) -> Any:
        try:
            return model(**read_arguments(model, *args, **kwargs))
        except MemoryError:
            raise TooLargeError(f"{model.__name__}: the model does not fit in memory.") from None
        except TooLargeError as error:
            if BUILDERS_ADVICE not in str(error):
                raise
            fault, sizes = (
                str(error).split(f". {BUILDERS_ADVICE}")[0],
                " or ".join(n for n in SIZES if n in known),
            )
            units = ", or count demand in larger units" * any("demand" in name for name in known)
            advice = f"Give a smaller {sizes}{units}."
            raise TooLargeError(f"{model.__name__}: {fault}. {advice}") from None

    shown = [p.replace(annotation=_given_type(p.annotation)) for p in known.values()]
    vars(build)["__signature__"] = signature.replace(parameters=shown)
    return cast(Model, build)
