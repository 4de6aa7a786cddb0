"""Models given as a table with one row per transition."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_numeric_dtype

from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders.coding import LABELS, Rows, coded, factorized
from dpopt.core.builders.data import ModelData, Terminal, assemble, payoffs_in, terminal_states
from dpopt.core.builders.faults import Faults
from dpopt.core.builders.listing import DURATION, Listing
from dpopt.core.builders.periods import by_period
from dpopt.core.builders.rates import assemble_rates, event_outcomes, fastest
from dpopt.core.builders.spelling import check_actions, check_states
from dpopt.core.labels import Start, show
from dpopt.core.outcomes import OWN
from dpopt.errors import ModelError

AMOUNTS = ("reward", "cost", "reward_rate", "cost_rate")
KNOWN = (*LABELS, *AMOUNTS, "probability", "rate", "duration", "period", "terminal_payoff")
KEYS: dict[str, Any] = {"reward": OWN, "cost": OWN, "duration": DURATION}
PER_TIME = "_per_time"  # in a table of rates, this ending marks the part of a metric that accrues
NO_CHOICE = "continue"  # the action of a table that has no column of actions
NOTES = r"(?i)note|comment|remark|descri|event|source"  # such a column does not hold actions
EXPECTED = "expected"  # in `attrs`: the amounts are only expectations, as `to_frame` may give them
ALIASES = {name.replace("_", ""): name for name in KNOWN} | {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
}


def squeezed(header: Any) -> str:
    """A name without its case and spacing."""
    return re.sub(r"[\s_-]", "", str(header)).casefold()


def column_name(header: Any) -> str:
    """The standard name of a column, whatever its case and spacing; any other name, trimmed."""
    return ALIASES.get(squeezed(header), str(header).strip())


def from_table(
    table: pd.DataFrame,
    *,
    states: Iterable[Hashable] | None = None,
    terminal: Terminal | None = None,
    start: Start | None = None,
    normalize: bool = False,
) -> ModelData:
    """Build a model from a DataFrame with one row per transition.

    The columns are `state`, `action`, `next_state`, `probability`, and `reward` or `cost`. Rows
    that repeat a transition are separate outcomes. With no `action` it is a Markov chain, whose one
    action is "continue". Optional columns:

    - `duration`: the time that the transition takes, for a semi-Markov model.
    - `period`: 0, 1, ... (or 1, 2, ...), for a finite horizon whose data change.
    - `rate` in place of `probability`, for continuous time. Amounts are then paid at the event,
      except in columns that end in `_rate`, such as `cost_rate`, which accrue per unit of time.
      So does `fuel_per_time`, which adds to the metric `fuel`.
    - `terminal_payoff`: on the rows that lead to a terminal state, what arriving there pays.
    - Any other numeric column is a metric, paid per transition like the reward.

    Args:
        table: the transitions. Errors cite rows by its index.
        states: the states in order; by default in order of appearance, or ascending if numbers.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival. Each
            next state with no rows must be among them.
        start: the usual starting state, or a mapping of states to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: listing each fault with its row, state and action.

    Examples:
        A try costs 1 and succeeds one time in four.

        >>> import dpopt as dp
        >>> import pandas as pd
        >>> rows = [("open", "try", "open", 0.75, 1), ("open", "try", "done", 0.25, 1)]
        >>> columns = ["state", "action", "next_state", "probability", "cost"]
        >>> table = pd.DataFrame(rows, columns=columns)
        >>> mdp = dp.MDP.from_table(table, terminal=["done"], start="open")
        >>> round(dp.solve(mdp, dp.Total()).objective, 4)
        4.0
    """
    table, ends = _standard(table), terminal_states(terminal)
    if normalize and "probability" not in table:
        raise ModelError("normalize=True (--normalize) rescales probabilities, not rates.")

    def stage(rows: Rows, faults: Faults) -> ModelData:
        model = _stage(rows, payoffs_in(terminal), start, normalize, faults)
        return replace(model, outcomes=None) if table.attrs.get(EXPECTED) else model

    with Faults() as faults:
        rows = coded(table, states, ends, faults)
        check_actions(rows)
        if states is None and not faults.errors:
            check_states(rows, start)
        if "period" not in table:
            return stage(rows, faults)
        stages = []
        for number, kept in _periods(rows.table).items():
            with faults.caught(f"In period {number:g}"), Faults() as own:
                stages.append(stage(rows.take(kept), own))
    return by_period(stages)


def _standard(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise ModelError(f"The table must be a pandas DataFrame, not a {type(table).__name__}.")
    table = table.set_axis([column_name(header) for header in table.columns], axis=1)
    found = f"The table has the columns {', '.join(map(repr, table.columns))}."
    if table.columns.has_duplicates:
        raise ModelError(f"Column {table.columns[table.columns.duplicated()][0]!r} appears twice.")
    timed = "rate" in table and "probability" not in table
    for name in ("state", "next_state", "rate" if timed else "probability"):
        if name not in table:
            others = [other for other in table.columns if other not in KNOWN]
            raise ModelError(
                f"Column {name!r} is missing.{labels.suggestion(name, others)} {found}"
            )
    paid = {
        name for name in ("reward", "cost") if name in table or (timed and f"{name}_rate" in table)
    }
    if len(paid) != 1:
        fault = "has both; rename the one that is only a metric" if paid else "has neither"
        raise ModelError(f"A table needs a 'reward' or a 'cost' column, but this {fault}. {found}")
    if timed and "duration" in table:
        raise ModelError(
            "Rates already say how long each transition takes: drop column 'duration'."
        )
    if "duration" in table and len(accruing := table.columns.intersection(AMOUNTS[2:])):
        raise ModelError(
            f"Column {accruing[0]!r} accrues only in a table of rates. Add it, times the duration, "
            "to each row's amount; or rename it if it is only a metric."
        )
    if table.empty:
        raise ModelError("The table has no rows.")
    return table if "action" in table else as_chain(table)


def as_chain(table: pd.DataFrame) -> pd.DataFrame:
    """With the one action of a Markov chain, unless there are signs of a choice."""
    others = [name for name in table.columns if name not in KNOWN]
    keys = [factorized(table[name])[0] for name in ("state", "period") if name in table]
    if "probability" in table:
        sums = pd.to_numeric(table["probability"], errors="coerce").groupby(keys).sum()
        sign = "a state's probabilities add to 2 or more" * bool(sums.between(1.9, 1e9).any())
    else:  # no sum would show that the rates of several actions had been added
        spare = [name for name in others if not re.search(NOTES, name)]
        varying = (table[spare].astype(str).groupby(keys).nunique() > 1).any()
        sign = next((f"{name!r} differs within a state" for name in varying.index[varying]), "")
    if sign:
        raise ModelError(
            f"Column 'action' is missing, yet {sign}.{labels.suggestion('action', others)} Name "
            "the column that holds it (--columns action=HEADER). If there is no choice, "
            + ("mend the sums." if "probability" in table else "add one with a single word in it.")
        )
    return table.assign(action=NO_CHOICE)


def _periods(table: pd.DataFrame) -> dict[float, Ints]:
    """The rows of each period."""
    with Faults() as faults:
        period, _ = numbers_in(table, "period", faults)
    first = min(period.min(), 1)
    if not np.array_equal(found := np.unique(period), first + np.arange(len(found))) or first < 0:
        raise ModelError("The periods must be numbered 0, 1, 2, ... or 1, 2, 3, ... with no gap.")
    return pd.Series(period).groupby(period).indices


def numbers_in(
    table: pd.DataFrame, name: str, faults: Faults, *, negative: bool = True
) -> tuple[Floats, Ints]:
    """A column as floats, and the positions of its faulty entries, which become 1."""
    column = table[name]
    if column.dtype.kind in "mMc":
        raise ModelError(f"Column {name!r} must hold real numbers, not {column.dtype}.")
    if not is_numeric_dtype(column):
        column = pd.to_numeric(column.astype(object), errors="coerce")
    values = column.to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(values) | ((values < 0) & (not negative)))):
        keys = table.columns.intersection(LABELS[:2]).sort_values(ascending=False)
        entries = (
            f"Row {row.name} ({', '.join(f'{key} {show(row[key])}' for key in keys)}): "
            f"the {name} is {'missing (NaN)' if pd.isna(row[name]) is True else show(row[name])}."
            for _, row in table.iloc[bad[:20]].astype(object).iterrows()
        )
        advice = f"It must be a finite number{'' if negative else ', 0 or more'}."
        faults.add(entries, len(bad), advice)
        values = values.copy()
        values[bad] = 1.0
    return values, bad


def _metric_names(table: pd.DataFrame, timed: bool) -> list[str]:
    """Columns that mostly hold numbers: one typo is then reported, not taken for a note."""
    special = {*LABELS, "reward", "cost", "period", "terminal_payoff"}
    special.add("rate" if timed else "probability")
    names = []
    for name in (name for name in table.columns if name not in special):
        sample = table[name].dropna().head(1000)
        if name in KNOWN or (
            sample.dtype.kind not in "mM"
            and 2 * pd.to_numeric(sample.astype(object), errors="coerce").count() > len(sample)
        ):
            names.append(name)
    return names


def _terminal(rows: Rows, payoffs: dict[Any, float], faults: Faults) -> Terminal:
    """The terminal states, with the payoffs that were given for them or stand in the table."""
    if "terminal_payoff" in (table := rows.table):
        filled = table["terminal_payoff"].notna().to_numpy()
        table, reached = table[filled], rows.next_state[filled]
        paid, _ = numbers_in(table, "terminal_payoff", faults)
        ending, payoffs = set(rows.terminal), dict(payoffs)
        paying = np.isin(reached, reached[paid != 0])
        stated = pd.DataFrame({"state": reached, "paid": paid}, table.index)[paying]
        for row, at, amount in stated.drop_duplicates().itertuples():
            if (state := rows.states[at]) not in ending:
                fault = "is not terminal. List it as terminal (--terminal)"
            elif payoffs.setdefault(state, amount) != amount:
                fault = f"has a payoff of {payoffs[state]:g} elsewhere. Give it just one"
            else:
                continue
            place = f"Row {row} has a terminal_payoff of {amount:g}"
            faults.add([f"{place}, but its next state {show(state)} {fault}."], 1)
            break
    return {state: payoffs.get(state, 0.0) for state in rows.terminal} if payoffs else rows.terminal


def _stage(
    rows: Rows, payoffs: dict[Any, float], start: Any, normalize: bool, faults: Faults
) -> ModelData:
    table, states, actions = rows.table, rows.states, rows.actions
    pair, keys = _pairs(rows.state * np.int64(len(actions)) + rows.action)
    owner, codes = np.divmod(keys, len(actions))
    timed = "probability" not in table
    weight, bad = numbers_in(table, "rate" if timed else "probability", faults, negative=False)
    total = np.bincount(pair, weight)
    if len(bad):  # rescale the pairs with a faulty entry, so that each is reported only once
        weight = weight / np.where(np.isin(pair, pair[bad]), total[pair], 1.0)
    matrix = sp.csr_array((weight, (pair, rows.next_state)), (len(keys), len(states)))

    if not timed and table["probability"].dtype == np.float32:
        normalize |= bool(np.abs(total - 1).max() < 1e-5)  # all that single precision can promise

    def source(at: int) -> str:
        found = [str(row) for row in table.index[pair == at].unique()[:6]]
        return f"row{'s' * (len(found) > 1)} {', '.join(found[:5])}{', ...' * (len(found) > 5)}"

    listing = Listing(pair, rows.next_state, weight, len(keys), borrowed=True)
    amounts, lumps, accruing = dict[Any, Floats](), {}, {}
    for name in (*table.columns.intersection(["reward", "cost"]), *_metric_names(table, timed)):
        values, bad = numbers_in(table, name, faults, negative=name != "duration")
        key = KEYS.get(name.removesuffix("_rate") if timed and name in KNOWN else name, name)
        key = key.removesuffix(PER_TIME) if timed and isinstance(key, str) else key
        if timed and name.endswith(("_rate", PER_TIME)):
            mean: Floats = np.empty(len(keys))
            mean[pair], accruing[key] = values, mean
            varies = np.unique(pair[values != mean[pair]]).tolist() if not len(bad) else []
            uneven = (
                f"{name} must be the same on all rows of a state and action: see {source(at)}."
                for at in varies
            )
            faults.add(uneven, len(varies))
        elif timed:
            lumps[key], mean = values, np.bincount(pair, weight * values)
        else:
            mean = listing.mean(key, values)
        amounts[key] = amounts.get(key, 0.0) + mean
    rewarded = "reward" in table or (timed and "reward_rate" in table)
    shared: dict[str, Any] = {"rewards" if rewarded else "costs": amounts.pop(OWN)}
    shared |= {"terminal": _terminal(rows, payoffs, faults), "start": start, "source": source}
    if timed:
        if lumps := {key: values for key, values in lumps.items() if values.any()}:
            clock, events = fastest(owner, total), (pair, rows.next_state, weight)
            shared |= {
                "loops": True,
                "outcomes": event_outcomes(owner, clock, events, lumps, accruing),
            }
        return assemble_rates(states, owner, actions, codes, matrix, metrics=amounts, **shared)
    shared |= {"durations": amounts.pop(DURATION, None), "normalize": normalize}
    shared["outcomes"] = listing.outcomes()
    return assemble(states, owner, actions, codes, matrix, metrics=amounts, **shared)


def _pairs(key: Ints) -> tuple[Ints, Ints]:
    """Number the distinct keys in order of appearance, hashing each run of equal ones once."""
    starts = np.flatnonzero(np.concatenate([[True], key[1:] != key[:-1]]))
    pair, keys = pd.factorize(key[starts])
    return pair.astype(np.int32).repeat(np.diff(starts, append=len(key))), keys
