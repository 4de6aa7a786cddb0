"""Finished points on disk, each under a digest of everything that it was computed from."""

import hashlib
import json
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from dpopt.analysis.studies.study import Point, Row, Study
from dpopt.core.files import Location, check_target, reading
from dpopt.errors import ModelError
from dpopt.io.scenarios import Scenario

FIRST_LINE = b'{"dpopt_sweep": 1}\n'


class Checkpoint:
    """A file of JSON lines that is only ever added to. Failed points are left out, to run again."""

    def __init__(self, path: Location, study: Study) -> None:
        self.path, self.rows = check_target(path), dict[str, Row]()
        self.study = digest((import_module("dpopt").__version__, study))
        with reading(self.path, "a checkpoint"), self.path.open("ab+") as file:
            file.seek(0)
            if (first := file.readline()) not in (b"", FIRST_LINE):
                raise ModelError(f"{path} exists, and is not a checkpoint. Choose another name.")
            for line in file:
                with suppress(ValueError, TypeError):  # a line that an interruption cut short
                    self.rows.update([json.loads(line)])
            file.write(b"\n" if first else FIRST_LINE)

    def key(self, point: Point) -> str:
        return digest((self.study, sorted(point.items())))

    def add(self, key: str, row: Row) -> None:
        if "error" not in row:
            try:
                with self.path.open("a", encoding="ascii") as file:
                    file.write(json.dumps([key, row]) + "\n")
            except OSError as error:
                raise ModelError(f"Cannot write {self.path}: {error.strerror}.") from None


def digest(item: Any) -> str:
    """A hash that is the same in every process for the same data and code."""
    total = hashlib.sha256()
    for piece in _pieces(item, {}):
        total.update(piece)
    return total.hexdigest()[:32]


def _pieces(item: Any, within: dict[int, Any]) -> Iterator[bytes]:
    """The bytes to hash. `within` holds the objects that contain this one, to stop at cycles."""
    if isinstance(item, np.generic):
        item = item.item()
    yield f"<{type(item).__name__}>".encode()
    if isinstance(item, str | bytes | int | float | complex | range | None):
        yield repr(item).encode()
    elif isinstance(item, np.ndarray) and item.dtype != object:
        yield from (f"{item.dtype}{item.shape}".encode(), item.tobytes())
    elif id(item) not in within:
        within[id(item)] = item
        for part in _parts(item):
            yield from _pieces(part, within)
        del within[id(item)]
    yield b"</>"


def _installed(item: Any) -> bool:
    """Whether a module, class or function is a library's, not the user's own."""
    name = item.__name__ if isinstance(item, ModuleType) else item.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] in {"dpopt", *sys.stdlib_module_names} - {"__main__"} or (
        "-packages" in file
    )


def _parts(item: Any) -> Iterable[Any]:
    """What an object's effect on a result can depend on."""
    if isinstance(item, Scenario):
        return item.settings, [_contents(table) for table in item.tables]
    if isinstance(item, ModuleType):
        own = not _installed(item) and getattr(item, "__file__", None)
        return item.__name__, own and _contents(Path(own))
    if isinstance(item, type | FunctionType) and _installed(item) and "<" not in item.__qualname__:
        return item.__module__, item.__qualname__
    if isinstance(item, type):
        return item.__bases__, {k: v for k, v in vars(item).items() if k[:2] != "__" or callable(v)}
    if isinstance(item, FunctionType):
        used = {n: item.__globals__[n] for n in _names(item.__code__) if n in item.__globals__}
        cells = [cell.cell_contents for cell in item.__closure__ or ()]
        return item.__code__, item.__defaults__, item.__kwdefaults__, cells, used
    if isinstance(item, CodeType):
        return item.co_code, item.co_consts, item.co_names, item.co_varnames
    if isinstance(item, MethodType):
        return item.__func__, item.__self__
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, set | frozenset):
        return sorted(map(digest, item))
    if isinstance(item, pd.DataFrame | pd.Series):
        return item.axes, item.to_numpy()
    if is_dataclass(item):
        return type(item), *(getattr(item, field.name, None) for field in fields(item))
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, np.ndarray | pd.Index):
        return item.tolist()
    if isinstance(item, list | tuple):
        return item
    if hasattr(item, "kwds") and hasattr(item, "dist"):  # a distribution, less its random state
        table = [vars(item.dist).get(name) for name in ("xk", "pk")]
        return type(item.dist), item.args, item.kwds, table
    if hasattr(item, "__wrapped__"):
        return (item.__wrapped__,)
    if not _installed(type(item)) and hasattr(item, "__dict__"):
        return type(item), vars(item)
    try:
        return (pickle.dumps(item),)
    except Exception:
        return ()  # a lock, a connection or an open file


def _names(code: CodeType) -> list[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return [*code.co_names, *(name for names in inner for name in names)]


def _contents(path: Path) -> list[bytes]:
    """Of a file, or of the files in a folder."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()]
