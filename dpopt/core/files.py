"""Users' files: clear errors, and writes that are all or nothing."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4
from weakref import WeakKeyDictionary

from dpopt.core.labels import suggestion
from dpopt.errors import DpoptError, ModelError

Location = str | os.PathLike[str]
SAVED = ".dpopt"
SOURCES = WeakKeyDictionary[object, list[Path]]()  # the files that each model was read from


def as_path(path: Location) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected the name of a file, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: Path | str, kind: str) -> Iterator[None]:
    """Turn any error into a `ModelError` that names the file: parsers raise many kinds."""
    try:
        yield
    except DpoptError:
        raise
    except FileNotFoundError:
        near = suggestion(Path(path).name, (other.name for other in Path(path).parent.glob("*")))
        raise ModelError(f"There is no file {path}.{near}") from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"Cannot read {path} as {kind}: {cause}.") from None


def check_target(path: Location, inputs: Iterable[Location] = ()) -> Path:
    """Refuse to write where it cannot work, or over a file that was read."""
    target = as_path(path)
    if not os.path.isdir(target.parent):
        raise ModelError(f"Cannot write {target}: there is no folder {target.parent}.")
    if os.path.exists(target):
        if not target.is_file():
            raise ModelError(f"Cannot write {target}: it exists, and is not an ordinary file.")
        places = (target, target.resolve().parent)  # an input may be a folder of tables
        if any(os.path.exists(one) and place.samefile(one) for one in inputs for place in places):
            raise ModelError(f"{target} is where the model came from. Write to another file.")
    return target


def check_path(path: Location, suffixes: Collection[str], inputs: Iterable[Location] = ()) -> str:
    """The path's suffix, if it is one of these and the file can be written without harm."""
    if (suffix := as_path(path).suffix.lower()) not in suffixes:
        raise ModelError(f"Cannot write {path}: its name must end in {', '.join(suffixes)}.")
    check_target(path, inputs)
    return suffix


@contextmanager
def replacing(path: Location, inputs: Iterable[Location] = ()) -> Iterator[Path]:
    """A scratch file, which takes the place of `path` only if the block succeeds."""
    target = check_target(path, inputs).resolve()
    scratch = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror or error}.") from None
