"""A graph of objects as a zip file of JSON and .npy arrays. Loading builds only listed kinds."""

import datetime
import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import pandas as pd

from dpopt.core.labels import named_tuple
from dpopt.errors import ModelError

MANIFEST = "dpopt.json"


class Kind(NamedTuple):
    """How objects of one class are taken apart into named fields, and put together again."""

    type: type
    fields: Callable[[Any], dict[str, Any] | None]  # None leaves the object to a later kind
    build: Callable[..., Any]


def attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda item: {name: getattr(item, name) for name in names}


def _index_fields(index: pd.Index) -> dict[str, Any]:
    plain = isinstance(index.dtype, np.dtype) and index.dtype != object
    values = index.to_numpy() if plain else index.tolist()
    return {"values": values, "name": index.name, "mixed": index.dtype == object}


def _index(values: Any, name: Any, mixed: bool) -> pd.Index:
    return pd.Index(values, dtype=object if mixed else None, name=name, tupleize_cols=False)


def _table(columns: dict[str, list[Any]], types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(columns).astype(types)


PANDAS = {
    "range": Kind(pd.RangeIndex, attributes("start", "stop", "step", "name"), pd.RangeIndex),
    "levels": Kind(pd.MultiIndex, attributes("levels", "codes", "names"), pd.MultiIndex),
    "index": Kind(pd.Index, _index_fields, _index),
    "interval": Kind(pd.Interval, attributes("left", "right", "closed"), pd.Interval),
    "table": Kind(
        pd.DataFrame,
        lambda table: {"columns": table.to_dict("list"), "types": table.dtypes.map(str).to_dict()},
        _table,
    ),
}
# Labels that are written as text, with the function that reads that text.
TEXTS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "fraction": (Fraction, Fraction),
    "decimal": (Decimal, Decimal),
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
}


class Writer:
    def __init__(self, archive: ZipFile, kinds: Mapping[str, Kind]) -> None:
        self.archive, self.kinds = archive, {**kinds, **PANDAS}
        self.records: list[dict[str, Any]] = []
        self.seen: dict[int, tuple[Any, Any]] = {}  # the object too, so that its id is not reused

    def write(self, item: Any, **header: Any) -> None:
        root = self.encode(item)
        manifest = json.dumps(header | {"root": root, "records": self.records}, allow_nan=False)
        self.archive.writestr(MANIFEST, manifest)

    def encode(self, item: Any) -> Any:
        item = item.item() if isinstance(item, np.number | np.bool_) else item
        if isinstance(item, str | int | None) or (isinstance(item, float) and math.isfinite(item)):
            return item
        if isinstance(item, list):
            return list(map(self.encode, item))
        if id(item) in self.seen:
            return self.seen[id(item)][1]
        if isinstance(item, np.ndarray):
            name = f"{len(self.archive.filelist)}.npy"
            with self.archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, item, allow_pickle=False)
            return self._remembered(item, {"array": name})
        for name, kind in self.kinds.items():
            if isinstance(item, kind.type) and (held := kind.fields(item)) is not None:
                fields = {key: self.encode(value) for key, value in held.items()}
                self.records.append({"kind": name, "fields": fields})
                return self._remembered(item, {"record": len(self.records) - 1})
        return self._label(item)

    def _remembered(self, item: Any, code: Any) -> Any:
        self.seen[id(item)] = item, code
        return code

    def _label(self, item: Any) -> dict[str, Any]:
        if hasattr(item, "_fields"):
            return {"namedtuple": [type(item).__name__, item._fields, self.encode(list(item))]}
        if isinstance(item, tuple | frozenset):
            return {"tuple" if isinstance(item, tuple) else "frozenset": self.encode(list(item))}
        if isinstance(item, Mapping):
            return {"dict": self.encode([list(pair) for pair in item.items()])}
        if item is pd.NA:
            return {"float": "nan"}
        for name, (kind, _) in TEXTS.items():
            if isinstance(item, kind):
                return {name: str(item)}
        raise ModelError(
            f"Cannot save {item!r}, a {type(item).__name__}, without saving code. Labels may be "
            "text, numbers, dates, intervals, None, and tuples or frozensets of those."
        )


class Reader:
    def __init__(self, archive: ZipFile, kinds: Mapping[str, Kind]) -> None:
        self.archive, self.kinds = archive, {**kinds, **PANDAS}
        self.manifest = json.loads(archive.read(MANIFEST))
        self.records: list[Any] = []
        self._array = cache(self._read_array)

    def read(self) -> Any:
        for record in self.manifest["records"]:
            fields = {key: self.decode(value) for key, value in record["fields"].items()}
            self.records.append(self.kinds[record["kind"]].build(**fields))
        return self.decode(self.manifest["root"])

    def _read_array(self, name: str) -> np.ndarray:
        with self.archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reaching the end is what tests the checksum
                raise ValueError(f"{name} is longer than its array")
        return array

    def decode(self, code: Any) -> Any:
        if not isinstance(code, dict):
            return list(map(self.decode, code)) if isinstance(code, list) else code
        ((tag, value),) = code.items()
        if tag in TEXTS:
            return TEXTS[tag][1](value)
        if tag == "array":
            return self._array(value)
        if tag == "record":
            return self.records[value]
        if tag == "namedtuple":
            name, fields, items = value
            return named_tuple(name, tuple(fields))(*self.decode(items))
        return {"tuple": tuple, "frozenset": frozenset, "dict": dict}[tag](self.decode(value))
