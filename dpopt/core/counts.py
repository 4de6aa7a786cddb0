"""Checking an argument that counts something."""

from numbers import Integral
from typing import Any

from dpopt.errors import ModelError


def whole(value: Any, name: str, low: int = 1, high: int = 10**10) -> int:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ModelError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)
