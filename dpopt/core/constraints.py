"""Linear expressions in a model's metrics, and limits on them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dpopt.builders.labels import suggestion
from dpopt.errors import LabelError


@dataclass(frozen=True)
class Expression:
    terms: Mapping[str, float]

    @staticmethod
    def of_metric(name: str, known: Collection[str]) -> "Expression":
        if name not in known:
            raise LabelError(f"The model has no metric {name!r}.{suggestion(name, known)}")
        return Expression({name: 1.0})
