"""Logs of transitions: reading one, the actions that it supports, and the MDP that it suggests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dpopt.algorithms.kernels.base import Mask
from dpopt.approximate.batches import Batch, observed, sampled
from dpopt.approximate.features import OfStates
from dpopt.approximate.rules import check_allowed
from dpopt.approximate.simulators import NO_AVERAGE, Environment, simulator
from dpopt.approximate.spaces import Space, as_rows, check_memory, distinct
from dpopt.approximate.walks import Steps, explore, sample_states
from dpopt.core import labels
from dpopt.core.builders.data import Terminal, payoffs_in, terminal_states
from dpopt.core.builders.faults import Faults
from dpopt.core.builders.tables import LABELS, column_name, numbers_in
from dpopt.core.counts import whole
from dpopt.core.criteria import Criterion
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.io.interop import TERMINATED
from dpopt.solvers.results.summary import Summarised, Summary

LOGGED_STEPS = 20_000
NEIGHBOURS = 30
PAYOFF = "terminal_payoff"


def _tidy(log: Any) -> tuple[pd.DataFrame, str]:
    """The log's checked columns under their standard names, and the name of its amount."""
    if not isinstance(log, pd.DataFrame):
        raise ModelError(f"The log must be a pandas DataFrame, not a {type(log).__name__}.")
    log = log.rename(columns=lambda name: column_name(str(name).lower()))
    paid = [name for name in ("reward", "cost") if name in log]
    if len(paid) != 1 or not set(LABELS) <= set(log) or log.columns.has_duplicates or log.empty:
        raise ModelError(
            "A log needs rows, and one column each for state, action, next_state, and reward or "
            f"cost. This one has {len(log):,} rows and the columns {', '.join(log.columns)}."
        )
    if len(unfit := log.columns.intersection(["probability", "rate", "duration"])):
        raise ModelError(
            f"Each row of a log is one observed period, so it has no column {unfit[0]!r}. "
            "Read a table of probabilities with dp.MDP.from_table."
        )
    ended = log[TERMINATED] if TERMINATED in log else pd.Series(False, log.index)
    if not ended.isin([0, 1, False, True]).all():
        raise ModelError("Column 'terminated' must hold only True and False, or 1 and 0.")
    if (nameless := ended.astype(bool) & log["next_state"].isna()).any():
        log = log.assign(next_state=log["next_state"].astype(object).mask(nameless, TERMINATED))
    if (blank := log[list(LABELS)].isna()).any(axis=None):
        row, column = np.argwhere(blank)[0]
        raise ModelError(f"Row {log.index[row]} of the log has no {LABELS[column]}.")
    with Faults() as faults:
        log = log.assign(terminal_payoff=log.get(PAYOFF, 0.0)).fillna({PAYOFF: 0.0})
        amounts = {name: numbers_in(log, name, faults)[0] for name in (paid[0], PAYOFF)}
    tidy = log[list(LABELS)].assign(**amounts, **{TERMINATED: ended.astype(bool)})
    for name in LABELS:
        if isinstance(tidy[name].iloc[0], list | np.ndarray):
            tidy[name] = [tuple(np.ravel(entry).tolist()) for entry in tidy[name]]
    return tidy, paid[0]


def _read(log: pd.DataFrame, criterion: Criterion, model: Any) -> Batch:
    log, paid = _tidy(log)
    ended = log[TERMINATED].to_numpy()
    codes, seen = pd.factorize(pd.concat([log["state"], log["next_state"][~ended]]))
    if model is None:
        first, width = log["state"].iloc[0], as_rows(seen[:1]).shape[1]
        names = getattr(first, "_fields", [f"x{k}" for k in range(width)])
        actions = labels.flat(labels.as_index(log["action"].unique().tolist(), "action"))
        space = Space(None, criterion, names, actions, "max" if paid == "reward" else "min")
    else:
        space = simulator(model, criterion)
        if paid != space.amount_name or getattr(model, "durations", None) is not None:
            raise ModelError(f"The log has a {paid} in each period, so the model must too.")
    states, reached = np.split(space.encode(seen.tolist())[codes], [len(log)])
    after = states.copy()  # the state in which a run ends is never looked at
    after[~ended] = reached
    chosen = labels.lookup(space.actions, log["action"].to_numpy())
    check_allowed(space, states, chosen, log["action"].to_numpy(), "The log")
    ended = ended | space.ended(after)
    if space.average and ended.any():
        raise ModelError(NO_AVERAGE)
    reward = space.sign * (log[paid] + space.discount * log[PAYOFF]).to_numpy()
    return observed(space, Steps(codes, states, chosen, after, reward, ended, ~ended))


def gather(
    source: Any, criterion: Criterion, model: Any, samples: Any, base: Any, rng: np.random.Generator
) -> Batch:
    """Pairs to fit Q-values on: a log's, an environment's, or all those of sampled states."""
    if isinstance(source, pd.DataFrame):
        if samples is not None or base is not None:
            raise ModelError("A log is used whole: leave out samples= and base=.")
        return _read(source, criterion, model)
    if model is not None:
        raise ModelError("model= goes with a log; here the first argument is already the model.")
    space = simulator(source, criterion)
    if not isinstance(space, Environment):
        return sampled(space, sample_states(space, samples, base, rng))
    steps = whole(LOGGED_STEPS if samples is None else samples, "samples")
    return observed(space, explore(space, base, steps, rng))


def support(batch: Batch, basis: OfStates, neighbours: Any) -> OfStates:
    """For any states, the feasible actions that the batch holds there or in the nearest states."""
    space, taken = batch.space, np.isfinite(batch.by_state(batch.reward))
    if batch.exact:
        if neighbours is not None:
            raise ModelError("neighbours= is only for a log or an environment.")
        neighbours = "all"
    elif neighbours is None:
        continuous = batch.states.dtype.kind == "f" and batch.state_weight.mean() < 2
        neighbours = NEIGHBOURS if continuous else 1
    everywhere = isinstance(neighbours, str) and neighbours == "all"
    count = len(taken) if everywhere else min(whole(neighbours, "neighbours"), len(taken))
    known, here = pd.MultiIndex.from_arrays(batch.states.T), basis(batch.states)
    spread = np.where(here.std(axis=0) > 0, here.std(axis=0), 1.0)
    tree = KDTree(here / spread)

    def allowed(states: np.ndarray) -> Mask:
        fitted = space.feasible(states) & taken.any(axis=0)
        if not (acting := fitted.any(axis=1)).all():
            place = space.describe(states[acting.argmin()])
            raise ModelError(f"The data hold none of the actions that {place} allows.")
        if count == len(taken) > 1 or not len(states):
            return fitted
        own = known.get_indexer(pd.MultiIndex.from_arrays(states.T))
        near = taken[own] & (own >= 0)[:, None]
        if (borrowing := (own < 0) | (count > 1)).any():
            nearest = tree.query(basis(states[borrowing]) / spread, range(1, count + 1))[1]
            near[borrowing] |= taken[nearest].any(axis=1)
        near &= fitted
        return np.where(near.any(axis=1, keepdims=True), near, fitted)

    return allowed


@dataclass(frozen=True, repr=False)
class EstimatedModel(Summarised):
    """What `estimate_model` returns.

    Attributes:
        mdp: the model, with only the pairs and transitions that were seen.
        counts: how often each (state, action) was seen.
        rare: the counts below `min_count`.
        dropped: the rows left out by `drop_dead_ends`.
    """

    mdp: MDP
    counts: pd.Series
    rare: pd.Series
    dropped: pd.DataFrame

    @property
    def unseen(self) -> pd.MultiIndex:
        """The pairs of a state and an action that were each seen, but never together."""
        mdp = self.mdp
        check_memory(len(mdp.states) * len(mdp.action_labels), "The list", "Use .counts.")
        missing = np.outer(np.diff(mdp.dynamics.offsets) > 0, np.ones(len(mdp.action_labels), bool))
        missing[mdp.owner, mdp.action_codes] = False
        return pd.MultiIndex(mdp.pairs.levels, np.nonzero(missing), names=mdp.pairs.names)

    def summary(self) -> Summary:
        """The model's size and the pairs that were seen too rarely, as they are printed."""
        facts = {
            "model": repr(self.mdp),
            "transitions": f"{self.counts.sum():,} used, {len(self.dropped):,} dropped",
            "seen too rarely": f"{len(self.rare):,} pairs",
            "never seen": f"{len(self.unseen):,} pairs, which the model does not offer",
        }
        tables = [self.rare.head(10).to_frame()] * (len(self.rare) > 0)
        note = "A solution is optimal for this estimate; its error bound ignores sampling error."
        return Summary("Model estimated from a log", facts, tables, [note])


def estimate_model(
    log: pd.DataFrame,
    *,
    terminal: Terminal | None = None,
    start: labels.Start | None = None,
    min_count: int = 30,
    drop_dead_ends: bool = False,
) -> EstimatedModel:
    """The MDP whose probabilities and amounts are a log's frequencies and means.

    Args:
        log: columns state, action, next_state, and reward or cost. A row that is True in an
            optional column `terminated` ends the process.
        terminal: states where the process ends, or a mapping of them to a payoff on arrival.
        start: the usual starting state, or probabilities by state.
        min_count: pairs seen fewer times are reported as `rare`.
        drop_dead_ends: leave out the rows that lead to a state in which the log never acts.

    Returns:
        The model as `mdp`, with the counts behind it.

    Raises:
        ModelError: a column is missing or unreadable; or the log reaches a state that is not
            terminal, and never shows what follows.

    Examples:
        >>> rows = [("up", "run", "up", 0)] * 3
        >>> rows += [("up", "run", "down", 8), ("down", "fix", "up", 5)]
        >>> log = pd.DataFrame(rows, columns=["state", "action", "next_state", "cost"])
        >>> estimate = estimate_model(log)
        >>> estimate.counts.tolist(), estimate.mdp.amounts.tolist()
        ([4, 1], [2.0, 5.0])
    """
    given, (log, paid) = log, _tidy(log)
    ends, ended = terminal_states(terminal), log[TERMINATED].to_numpy()
    final = log["next_state"][ended]
    if final.isin(log["state"]).any() or final.isin(log["next_state"][~ended]).any():
        log["next_state"] = log["next_state"].astype(object).mask(ended, TERMINATED)
    ends += log["next_state"][ended].unique().tolist()
    kept = np.ones(len(log), bool)
    while (dead := kept & ~log["next_state"].isin([*log["state"][kept].unique(), *ends])).any():
        if not drop_dead_ends:
            raise ModelError(
                f"{dead.sum():,} rows lead to a state in which the log never acts, such as row "
                f"{dead.idxmax()} to state {labels.show(log['next_state'][dead].iloc[0])}. List "
                "such states in terminal= if the process ends there, or pass drop_dead_ends=True."
            )
        kept &= ~dead.to_numpy()
    if not kept.any():
        raise ModelError("Every row leads to a dead end. Group the states, or log for longer.")
    log = log[kept]
    _, pair = distinct(np.column_stack([pd.factorize(log[name])[0] for name in LABELS[:2]]))
    table = log[[*LABELS, paid]].assign(probability=1 / np.bincount(pair)[pair])
    table[PAYOFF], payoffs = log[PAYOFF].where(log[PAYOFF] != 0), payoffs_in(terminal)
    ending = dict.fromkeys(ends, 0.0) | payoffs if payoffs else ends
    mdp = MDP.from_table(table, terminal=ending, start=start)
    acting = log[~log["state"].isin(ends)]
    pairs = mdp.find_pairs(labels.positions(mdp.states, acting["state"]), acting["action"].tolist())
    counts = pd.Series(np.bincount(pairs), mdp.pairs, name="count")
    rare = counts[counts < whole(min_count, "min_count")].sort_values(kind="stable")
    return EstimatedModel(mdp, counts, rare, given[~kept])
