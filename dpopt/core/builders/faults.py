"""Running several checks to the end, so that one error lists all that they found."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dpopt.core.builders.data import refuse
from dpopt.errors import ModelError


class Faults:
    """A `with` block that raises at its end if any fault was added, or raised, inside it."""

    def __init__(self) -> None:
        self.errors: list[ModelError] = []

    def add(self, faults: Iterable[str], count: int, advice: str = "") -> None:
        """Note `count` faults of one kind, of which only the first few are spelt out."""
        if count:
            with self.caught():
                refuse(faults, count, advice)

    @contextmanager
    def caught(self, place: str = "") -> Iterator[None]:
        """Note an error, with its place, and carry on after the block."""
        try:
            yield
        except ModelError as error:
            gap = "\n" if "\n" in str(error) else " "
            self.errors.append(type(error)(f"{place}:{gap}{error}") if place else error)

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.errors and (error is None or isinstance(error, ModelError)):
            errors = [*self.errors, error] if error else self.errors
            raise type(errors[0])("\n".join(map(str, errors))) from None
