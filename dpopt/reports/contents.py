"""What reports say, as plain tables with no index."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from dpopt.analysis.checking.claims import of_solution
from dpopt.analysis.checking.equations import ModelRows
from dpopt.analysis.checking.report import CrossCheck, condition_table
from dpopt.core import labels
from dpopt.io.cells import unindexed
from dpopt.solvers.results.evaluation import Evaluation
from dpopt.solvers.solution import Solution

Result: TypeAlias = Evaluation | CrossCheck | pd.DataFrame
ALL_PAIRS = 50_000  # beyond this many, only the pairs in use are listed
EXACT_INTEGERS = 10**15  # a spreadsheet rounds larger ones


def as_cell(item: Any) -> Any:
    """A number, a truth value, text or None."""
    item = item.item() if isinstance(item, np.number | np.bool_) else item
    if item is None or item is pd.NA or item is pd.NaT:
        return None
    if isinstance(item, float) or (isinstance(item, int) and abs(item) < EXACT_INTEGERS):
        return item
    return labels.show(item) if isinstance(item, tuple) else str(item)


def with_cells(table: pd.DataFrame, finish: Callable[[Any], Any] = lambda c: c) -> pd.DataFrame:
    """The table with its index as columns, and every label as `finish(as_cell(label))`."""
    table = unindexed(table)
    for at, (_, column) in enumerate(table.items()):
        if not is_numeric_dtype(column):
            table.isetitem(at, pd.Series([finish(as_cell(c)) for c in column.tolist()], dtype="O"))
    return table


def facts(result: Evaluation | CrossCheck) -> dict[str, Any]:
    """The summary's facts, with numbers left as numbers."""
    if isinstance(result, CrossCheck):
        found = facts(result.reference) if result.reference else result.summary().facts
        notes = {f"note {count}": text for count, text in enumerate(result.notes, 1)}
        return found | {"cross-check": result.verdict} | notes
    summary = result.summary(0)
    model = repr(result.question.as_asked.mdp).removeprefix("MDP(").removesuffix(")")
    stated: dict[str, Any] = {"result": summary.title, "model": model, **summary.facts}
    stated |= {"objective": result.objective, "error bound": result.error_bound}
    return stated | {f"metric {name}": value for name, value in result.metrics.items()}


def solution_of(result: Result) -> Any:
    """The result itself, or a cross-check's reference solution, which may be None."""
    return result.reference if isinstance(result, CrossCheck) else result


def _with_variables(table: pd.DataFrame, states: pd.Index, at: np.ndarray) -> pd.DataFrame:
    """Each named part of a tuple state also gets a column, to filter and pivot by."""
    names = [name for name in states.names if name and name not in table and states.nlevels > 1]
    for name in reversed(names):
        table.insert(table.columns.get_loc("state") + 1, name, states.get_level_values(name)[at])
    return table


def _by_state(result: Evaluation) -> dict[str, np.ndarray]:
    columns = [result.value]
    if result.criterion.has_gain:
        columns += [result.bias, result.stationary_distribution]
    return {str(column.name): column.to_numpy() for column in columns}


def values(result: Evaluation) -> pd.DataFrame:
    states = result.mdp.states
    table = pd.DataFrame({"state": labels.flat(states), **_by_state(result)})
    return _with_variables(table, states, np.arange(len(states)))


def policy(result: Evaluation) -> pd.DataFrame:
    """A row for each action taken, with its state's value. A terminal state has no action."""
    table, states = result.policy.to_frame(), result.mdp.states
    if table.columns[0] == "state" and len(ends := result.mdp.terminal):
        ending = pd.DataFrame({"state": labels.flat(ends)})
        table = pd.concat([table.astype({"action": object}), ending], ignore_index=True)
    at = labels.positions(states, table["state"].to_numpy())
    if result.criterion.horizon:
        table["value"] = result.value_by_period.to_numpy()[table["period"], at]
    else:
        table = table.assign(**{name: column[at] for name, column in _by_state(result).items()})
    return _with_variables(table, states, at)


def pairs(result: Evaluation) -> pd.DataFrame:
    """How much each action is used, and its reduced cost."""
    table = result.occupancy.to_frame()
    if (reduced := getattr(result, "reduced_costs", None)) is not None:
        table["reduced_cost"] = reduced.to_numpy()
    return (table if len(table) <= ALL_PAIRS else table[table["occupancy"] != 0]).reset_index()


def certificate(result: Evaluation | CrossCheck) -> pd.DataFrame:
    """The optimality conditions, tested from the model's own transitions, where they apply."""
    if isinstance(result, CrossCheck):
        return result.conditions.reset_index()
    if isinstance(result, Solution) and result.converged and not result.constrained:
        met = of_solution(ModelRows(result.question), result.truncated).conditions()
        table = condition_table({name: (condition, "") for name, condition in met.items()})
        return table.drop(columns="measured_on").reset_index()
    return pd.DataFrame()


def main_table(result: Result) -> pd.DataFrame:
    if isinstance(result, CrossCheck):
        return result.table.reset_index()
    return result if isinstance(result, pd.DataFrame) else policy(result)


def sheets(result: Result) -> dict[str, pd.DataFrame]:
    if isinstance(result, pd.DataFrame):
        return {"table": result}
    tables = {"summary": pd.DataFrame(facts(result).items(), columns=["item", "value"])}
    if solved := solution_of(result):
        tables |= {"policy": policy(solved), "values": values(solved), "occupancies": pairs(solved)}
    if isinstance(solved, Solution):
        tables["constraints"] = solved.constraints
    if isinstance(result, CrossCheck):
        tables["cross-check"] = main_table(result)
    return tables | ({"certificate": proof} if len(proof := certificate(result)) else {})
