"""Results as strict JSON. Infinite values are the strings "inf" and "-inf"; NaN is null."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from dpopt.analysis.checking.report import CrossCheck
from dpopt.core.rules import policy_rule
from dpopt.errors import ModelError
from dpopt.io.cells import unindexed
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution

SOLVED = ("method", "converged", "iterations", "polishing", "seconds", "constraints")


def _plain(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, float) and not math.isfinite(item):
        return None if math.isnan(item) else str(item)
    if isinstance(item, pd.DataFrame):
        return [_object(zip(item, row, strict=True)) for row in item.itertuples(False, None)]
    if isinstance(item, dict | pd.Series):
        return _object(item.items())
    return list(map(_plain, item)) if isinstance(item, list | tuple) else item


def _object(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, value in items:
        if str(key) in named:
            raise ModelError(f"JSON cannot tell two labels {str(key)!r} apart. Rename one of them.")
        named[str(key)] = _plain(value)
    return named


def _dumps(document: Any) -> str:
    return json.dumps(_plain(document), indent=2, allow_nan=False, default=str)


def table_json(table: pd.DataFrame) -> str:
    return _dumps(unindexed(table))


def solution_json(solution: Evaluation) -> str:
    document = {
        "objective": solution.objective,
        "error_bound": solution.error_bound,
        "criterion": solution.question.goal,
        "start": solution.question.start_description,
        **{name: getattr(solution, name) for name in SOLVED if isinstance(solution, Solution)},
        "metrics": solution.metrics,
        "rule": policy_rule(solution),
        str(solution.value.name): solution.value,
        "policy": solution.policy.to_frame(),
    }
    if solution.criterion.has_gain:
        document["bias"] = solution.bias
        document["stationary_distribution"] = solution.stationary_distribution
        document["recurrent_classes"] = solution.recurrent_classes
    return _dumps(document)


def crosscheck_json(report: CrossCheck) -> str:
    return _dumps(
        {
            "agree": report.agree,
            "verdict": report.verdict,
            "objective": report.reference and report.reference.objective,
            "methods": report.table.reset_index(),
            "conditions": report.conditions.reset_index(),
            "notes": report.notes,
        }
    )
