"""Continuous-time models, given by the events that change the state and their rates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains.dynamics import owners
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders.data import ModelData, Terminal, named
from dpopt.core.builders.decisions import (
    MAX_STATES,
    MAX_TRANSITIONS,
    Decisions,
    Pairs,
    check_memory,
    check_size,
    chunks,
    off_grid,
)
from dpopt.core.builders.rates import assemble_rates, event_outcomes
from dpopt.core.builders.variables import Formula, Terms, Variables, terms
from dpopt.core.labels import Start
from dpopt.core.outcomes import OWN, Deferred, Outcomes
from dpopt.errors import LabelError, ModelError

EVENT_KEYS = ("rate", "when", "change", "next_state", "reward", "cost")


def from_events(
    *,
    states: Variables,
    actions: Variables,
    events: Mapping[str, Mapping[str, Any]],
    reward: Terms | None = None,
    cost: Terms | None = None,
    feasible: Callable[..., Any] | None = None,
    post_decision: Mapping[str, Callable[..., Any]] | None = None,
    where: Callable[..., Any] | None = None,
    metrics: Mapping[str, Terms | str] | None = None,
    terminal: Callable[..., Any] | Terminal | None = None,
    start: Start | None = None,
    max_states: int = MAX_STATES,
    max_transitions: int = MAX_TRANSITIONS // 10,
) -> ModelData:
    """Build a continuous-time model from events. An action holds until the next event.

    Formulas are written as for `from_equation`.

    Args:
        states: each state variable's values, as in `{"queue": range(21)}`.
        actions: the same for actions; a plain list is one variable named `action`.
        events: for each event's name, a dict of numbers or formulas:
            `rate`, per unit of time;
            `when`, where the event can happen (everywhere by default);
            `change`, a dict of what it adds to state variables; or else `next_state`, whose dict
            may leave out the variables that stay;
            `reward` or `cost`, paid each time that it happens.
        reward: per unit of time; a formula, or a list of formulas to be added.
        cost: written like the reward. A model with any reward, here or in an event, maximises
            rewards less costs.
        feasible: a formula that says which actions a state allows.
        post_decision: formulas by name, for variables that follow from the decision.
        where: a formula that says which combinations of the variables are states.
        metrics: by name, a formula per unit of time, or the name of an event to count.
        terminal: a formula for where the process ends; a list of states; or a mapping of them to a
            payoff on arrival.
        start: the usual starting state, or a mapping of states to probabilities.
        max_states: a model with more states is refused before it is built.
        max_transitions: likewise for transitions.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: the model is too large, a rate is negative, or an event leads off the grid.

    Examples:
        Naor's queue, which admits while fewer than 5 are present.

        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_events(
        ...     states={"queue": range(21)},
        ...     actions={"admit": [False, True]},
        ...     feasible=lambda queue, admit: queue + admit <= 20,
        ...     events={
        ...         "arrival": dict(rate=lambda admit: 1 * admit, change={"queue": 1}, reward=5),
        ...         "service": dict(rate=2, when=lambda queue: queue > 0, change={"queue": -1}),
        ...     },
        ...     cost=lambda queue: queue,
        ... )
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        4.0159
    """
    decisions = Decisions(states, actions, where, feasible, post_decision, terminal, start)
    events = {name: _checked(name, event) for name, event in named(events, "events")}
    paid = {
        word: per_time is not None or any(word in event for event in events.values())
        for word, per_time in (("reward", reward), ("cost", cost))
    }
    if not events or not any(paid.values()):
        raise ModelError("Give at least one event, and a reward to maximise or a cost to minimise.")
    known, own = decisions.known, _Amount([], {name: [] for name in events})
    for word, per_time in (("cost", cost), ("reward", reward)):
        sign = -1.0 if word == "cost" and paid["reward"] else 1.0
        own.accruing.extend((sign, term) for term in terms(per_time, word, known))
        for name, event in events.items():
            lumps = terms(event.get(word), f"The {word} of event {name!r}", known)
            own.lumps[name].extend((sign, term) for term in lumps)
    counted = {str(name): _metric(name, given, events, known) for name, given in named(metrics)}
    process = _Process(decisions, events, {OWN: own, **counted})

    each = 100 + 8 * len(events) + 24 * len(counted)  # bytes for a pair
    pairs = Pairs(decisions, max_states, 4 * max_transitions, bytes_each=each)
    rates = {name: _rate(pairs, name, event) for name, event in events.items()}
    size = sum(map(np.count_nonzero, rates.values()))
    check_size(size, "{} transitions", max_transitions, "max_transitions")
    check_memory(100 * size + (each - 8 * len(events)) * pairs.count, size, "transitions")
    matrix = sp.csr_array((pairs.count, len(pairs.states)))
    for name, event in events.items():
        active = np.flatnonzero(rates[name])
        entries = rates[name][active], (active, _targets(pairs, name, event, active))
        matrix += sp.csr_array(entries, matrix.shape)
    means = {key: amount.per_time(pairs, rates) for key, amount in process.amounts.items()}
    lumpy = any(any(amount.lumps.values()) for amount in process.amounts.values())
    return assemble_rates(
        pairs.states,
        pairs.owner,
        decisions.action_labels,
        pairs.codes,
        matrix,
        **{"rewards" if paid["reward"] else "costs": means.pop(OWN)},
        metrics=means,
        terminal=pairs.terminal,
        start=decisions.start,
        loops=lumpy,
        outcomes=Deferred.as_now(process.outcomes) if lumpy else Outcomes(),
    )


class _Amount(NamedTuple):
    """A reward, cost or metric, as terms with their signs."""

    accruing: list[tuple[float, Formula]]  # per unit of time
    lumps: dict[str, list[tuple[float, Formula]]]  # by the event that pays them

    def per_time(self, pairs: Pairs, rates: Mapping[str, Floats]) -> Floats:
        total = _sum(self.accruing, pairs)
        for name, lump in self.lumps.items():
            if lump:
                total += rates[name] * np.where(rates[name] > 0, _sum(lump, pairs), 0.0)
        return total


def _sum(signed: Iterable[tuple[float, Formula]], pairs: Pairs) -> Floats:
    return sum((sign * pairs.evaluate(term) for sign, term in signed), np.zeros(pairs.count))


def _metric(name: str, given: Any, events: Mapping[str, Any], known: list[str]) -> _Amount:
    what = f"Metric {name!r}"
    if not isinstance(given, str):
        return _Amount([(1.0, term) for term in terms(given, what, known)], {})
    if given not in events:
        advice = labels.suggestion(given, events)
        raise LabelError(f"{what} counts {given!r}, which is no event.{advice}")
    return _Amount([], {given: [(1.0, Formula(1.0, what, known))]})


@dataclass
class _Process:
    decisions: Decisions
    events: Mapping[str, Mapping[str, Any]]
    amounts: Mapping[Any, _Amount]

    def outcomes(self, model: ModelData, chosen: Ints) -> Outcomes:
        """Of some pairs of the model that was built: an outcome for each event."""
        assert model.durations is not None
        listed = owners(model.dynamics)[chosen], model.action_codes[chosen]
        pairs, clock = Pairs(self.decisions, chosen=listed), 1 / model.durations[chosen]
        entries, lumps = [], dict[Any, list[Floats]]()
        for name, event in self.events.items():
            active = np.flatnonzero(rate := _rate(pairs, name, event))
            entries.append((active, _targets(pairs, name, event, active), rate[active]))
            for key, amount in self.amounts.items():
                if any(amount.lumps.values()):
                    lumps.setdefault(key, []).append(
                        _sum(amount.lumps.get(name, ()), pairs)[active]
                    )
        pair, next_state, rate = map(np.concatenate, zip(*entries, strict=True))
        paid = {key: np.concatenate(parts) for key, parts in lumps.items()}
        accruing = {key: _sum(self.amounts[key].accruing, pairs) for key in paid}
        return event_outcomes(pairs.owner, clock, (pair, next_state, rate), paid, accruing)


def _checked(name: str, event: Any) -> Mapping[str, Any]:
    if not isinstance(event, Mapping) or "rate" not in event:
        raise ModelError(f"Event {name!r} must be like dict(rate=2, change={{'queue': 1}}).")
    for key in event.keys() - set(EVENT_KEYS):
        raise ModelError(
            f"Event {name!r} has {key!r}, but it may have only {', '.join(EVENT_KEYS)}."
            + labels.suggestion(key, EVENT_KEYS)
        )
    if ("change" in event) == ("next_state" in event):
        raise ModelError(f"Event {name!r} needs either change or next_state, but not both.")
    return event


def _rate(pairs: Pairs, name: str, event: Mapping[str, Any]) -> Floats:
    known = pairs.decisions.known
    when = Formula(event.get("when", True), f"'when' of event {name!r}", known)
    rate = pairs.evaluate(Formula(event["rate"], f"The rate of event {name!r}", known))
    rate[~pairs.evaluate(when, bool)] = 0.0
    if len(bad := np.flatnonzero(~((rate >= 0) & (rate < np.inf)))):
        raise ModelError(
            f"The rate of event {name!r} is {rate[bad[0]]:g} {pairs.describe(bad[0])}. "
            "Rates must be finite and not negative."
        )
    return rate


def _targets(pairs: Pairs, name: str, event: Mapping[str, Any], active: Ints) -> Ints:
    """The state that the event leads to from each of the pairs where it can happen."""
    grid, what, targets = pairs.decisions.states, f"Event {name!r}", np.empty(len(active), np.int32)
    move = Formula(event.get("change", event.get("next_state")), what, pairs.decisions.known)
    for part in chunks(len(active)):
        scope = pairs.scope(active[part])
        if "change" in event:
            still = {variable: (0,) * len(grid.axes_of(variable)) for variable in grid.members}
            steps = grid.flatten(move(scope), what, still)
            if any(step.dtype.kind not in "biuf" for step in steps):
                raise ModelError(f"{what} must change variables by numbers, as in {{'queue': 1}}.")
            columns = [
                scope.state(k) + step if step.any() else scope.state(k)
                for k, step in enumerate(steps)
            ]
        else:
            columns = grid.flatten(move(scope), what, scope)
        if any(column.shape not in ((), active[part].shape) for column in columns):
            raise ModelError(f"{what} must give arrays shaped like its arguments.")
        columns = [np.broadcast_to(column, len(active[part])) for column in columns]
        points = grid.points(columns)
        targets[part] = np.where(points < 0, -1, pairs.state_at[np.maximum(points, 0)])
        if len(bad := np.flatnonzero(targets[part] < 0)):
            cause = f"{pairs.describe(active[part][bad[0]])} at event {name!r}"
            raise off_grid(grid, [column[bad[0]] for column in columns], cause)
    return targets
