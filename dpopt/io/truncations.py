"""What is saved of a library model's truncations."""

from collections.abc import Mapping
from typing import Any

from dpopt.core.builders.truncation import Truncation
from dpopt.io.archive import Kind

KINDS: dict[str, Kind] = {}


def saved(truncations: Mapping[str, Truncation]) -> Any:
    return truncations


def loaded(fields: Any, pairs: int) -> dict[str, Truncation]:
    truncations = {name: Truncation(*cap) for name, cap in fields.items()}
    if not all(cap.pairs.shape == (pairs,) and cap.pairs.dtype == bool for cap in fields.values()):
        raise ValueError("it has invalid truncations")
    return truncations
