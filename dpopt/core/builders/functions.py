"""Models given as plain Python functions, whose states are discovered from the start."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.kernels.base import Floats
from dpopt.core import labels
from dpopt.core.builders.data import (
    ModelData,
    Terminal,
    assemble,
    check_ending,
    named,
    payoffs_in,
    terminal_states,
)
from dpopt.core.builders.listing import DURATION, Listing
from dpopt.core.builders.variables import arguments_of
from dpopt.core.labels import Start, show
from dpopt.core.outcomes import OWN
from dpopt.errors import DpoptError, ModelError

OUTCOMES = (
    "transitions(state, action) must give a dict of next states and their probabilities, or "
    "tuples (next_state, probability), or tuples (next_state, probability, {'cost': 3.5})."
)
OWN_NAMES = ("reward", "cost", "duration")  # a metric of such a name is kept under (name,)
PROBE_AT = 20_000  # states searched before a depth-first probe looks for an infinite state space
DEAD_ENDS = 1_000  # states with no new successor, after which the probe gives up


def from_functions(
    start: Start,
    actions: Callable[[Any], Iterable[Hashable]] | Iterable[Hashable],
    transitions: Callable[[Any, Any], Mapping[Any, float] | Iterable[tuple[Any, ...]]],
    *,
    reward: Callable[..., float] | float | None = None,
    cost: Callable[..., float] | float | None = None,
    metrics: Mapping[str, Callable[..., float] | float] | None = None,
    duration: Callable[..., float] | float | None = None,
    terminal: Callable[[Any], bool] | Terminal | None = None,
    normalize: bool = False,
    max_states: int = 1_000_000,
    max_transitions: int = 20_000_000,
) -> ModelData:
    """Build a model from every state that can be reached from `start`.

    States are any hashable values. Tuples become the levels of a MultiIndex, and named tuples
    name them. States are sorted if they can be.

    Args:
        start: a state, or a mapping of states to probabilities.
        actions: a function that lists a state's actions, or one list for all states.
        transitions: `transitions(state, action)` returns a dict of next states and probabilities,
            or yields `(next_state, probability)`. A third item is a dict of what that outcome
            pays: "reward", "cost", "duration" or any metric.
        reward: a number, or a function of `(state, action)` or `(state, action, next_state)`.
        cost: written like the reward. Given both, the model maximises their difference.
        metrics: further amounts by name, each written like the reward.
        duration: the time to the next decision, written likewise, if semi-Markov.
        terminal: a function that says whether the process ends in a state; a list of states; or a
            mapping of them to a payoff on arrival.
        normalize: rescale probabilities that add to within 0.05 of 1.
        max_states: the search stops with an error past this many states.
        max_transitions: likewise for transitions.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: naming the state and action at fault.

    Examples:
        A gambler with 1 reaches 4 by winning twice: 0.4 x 0.4.

        >>> import dpopt as dp
        >>> mdp = dp.MDP.from_functions(
        ...     start=1,
        ...     actions=lambda cash: range(1, min(cash, 4 - cash) + 1),
        ...     transitions=lambda cash, stake: {cash + stake: 0.4, cash - stake: 0.6},
        ...     reward=lambda cash, stake, after: after == 4,
        ...     terminal=[0, 4],
        ... )
        >>> round(dp.solve(mdp, dp.Total()).objective, 6)
        0.16
    """
    given = {(name,) if name in OWN_NAMES else name: rule for name, rule in named(metrics)}
    given |= {"reward": reward, "cost": cost, "duration": duration}
    search = _Search({name: rule for name, rule in given.items() if rule is not None})
    offered = actions if callable(actions) else _constant(labels.one_or_many(actions))
    listed = [] if callable(terminal) else terminal_states(terminal)
    ends = terminal if callable(terminal) else listed.__contains__
    search.run(start, offered, transitions, ends, max_states, max_transitions)
    _check_reached(listed, search)

    order, count = search.order(), len(search.states)
    rank = np.empty(count, np.int32)
    rank[order] = np.arange(count)
    arrays = np.asarray(search.chances), rank[np.asarray(search.targets)], np.asarray(search.indptr)
    pair = np.arange(len(search.owner), dtype=np.int32).repeat(np.diff(search.indptr))
    listing, names = Listing(pair, arrays[1], arrays[0], len(search.owner)), search.names()
    if "reward" not in names and "cost" not in names:
        raise ModelError("Give a reward, to maximise, or a cost, to minimise.")
    own = {"reward": 1, "cost": -1} if "reward" in names else {"cost": 1}
    amounts = {"rewards" if "reward" in own else "costs": search.mean(listing, OWN, own)}
    if "duration" in names:
        amounts["durations"] = search.mean(listing, DURATION, {"duration": 1})
    others = {n: str(n[0] if isinstance(n, tuple) else n) for n in names if n not in OWN_NAMES}
    payoffs = payoffs_in(terminal)
    return assemble(
        labels.as_index([search.states[at] for at in order], "state"),
        rank[np.asarray(search.owner)],
        labels.flat(labels.as_index(search.code_of, "action")),
        np.asarray(search.codes),
        sp.csr_array(arrays, (len(search.owner), count)),
        **amounts,  # type: ignore[arg-type]
        metrics={name: search.mean(listing, name, {key: 1}) for key, name in others.items()},
        outcomes=listing.outcomes(),
        terminal={state: payoffs.get(state, 0.0) for state in search.terminal},
        start=start,
        normalize=normalize,
    )


def _check_reached(terminal: list[Any], search: _Search) -> None:
    """A terminal state may be out of reach; but not if it looks like a slip for another state."""
    missing = [s for s in terminal if isinstance(s, str) and s not in search.number_of]
    others = [s for s in search.states if s not in terminal] if missing else []
    for state in missing:
        slip = labels.matcher(others)(state) != state or not search.terminal
        if slip and (advice := labels.suggestion(state, others)):
            raise ModelError(f"Terminal state {show(state)} is never reached.{advice}")


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *_: value


def _needs_next_state(rule: Callable[..., Any]) -> bool:
    arguments = arguments_of(rule, "A reward, cost or metric").values()
    return sum(argument.default is argument.empty for argument in arguments) >= 3


class _Search:
    """A breadth-first search that collects the pairs in the order in which it meets them."""

    def __init__(self, rules: Mapping[Any, Any]) -> None:
        rules = {name: rule if callable(rule) else _constant(rule) for name, rule in rules.items()}
        self.by_outcome = [(name, rule) for name, rule in rules.items() if _needs_next_state(rule)]
        self.by_pair = {n: (r, array("d")) for n, r in rules.items() if not _needs_next_state(r)}
        # By name, the outcomes that pay it and what they pay.
        self.paid: dict[str, Any] = defaultdict(lambda: (array("i"), array("d")))
        self.states: list[Any] = []
        self.terminal: list[Any] = []
        self.number_of: dict[Any, int] = {}
        self.code_of: dict[Any, int] = {}
        self.owner, self.codes, self.targets = array("i"), array("i"), array("i")
        self.indptr, self.chances = array("i", [0]), array("d")

    def _named(self, state: Any) -> Any:
        """A plain tuple takes the field names of the start."""
        if type(state) is tuple and self.states and hasattr(first := self.states[0], "_make"):
            return first._make(state) if len(state) == len(first) else state
        return state

    def _discover(self, state: Any) -> int:
        state = self._named(state)
        self.number_of[state] = len(self.states)
        self.states.append(state)
        return len(self.states) - 1

    def run(
        self, start: Any, actions: Any, transitions: Any, ends: Any, states: int, entries: int
    ) -> None:
        if not isinstance(start, Mapping | Hashable):
            raise ModelError("start must be hashable: use a tuple in place of a list.")
        for state in start if isinstance(start, Mapping) else [start]:
            self._discover(state)
        for number, state in enumerate(self.states):  # the list grows meanwhile
            if number == PROBE_AT:
                self._probe(actions, transitions, ends, states)
            trying = []
            try:
                if ending := ends(state):
                    if ending is not True:
                        check_ending(ending)
                    self.terminal.append(state)
                    continue
                for action in actions(state):
                    trying = [action]
                    self._add(number, state, action, transitions(state, action))
                    if len(self.states) > states or len(self.targets) > entries:
                        raise _too_large(
                            f"{len(self.states):,} states and {len(self.targets):,} transitions, "
                            f"past max_states={states:,} or max_transitions={entries:,}",
                            self.states[-1],
                        )
            except DpoptError:
                raise
            except Exception as error:
                place = "".join(f" under action {show(action)}" for action in trying)
                raise ModelError(
                    f"In state {show(state)}{place}: {type(error).__name__}: {error}."
                ) from error

    def _probe(self, actions: Any, transitions: Any, ends: Any, limit: int) -> None:
        """Search depth first, one action a state, to refuse an infinite state space sooner."""
        seen, stack, dead_ends = set(self.states), self.states[-DEAD_ENDS:], 0
        with suppress(Exception):  # the full search explains any fault
            while stack and len(seen) <= limit and dead_ends < DEAD_ENDS:
                state, known = stack.pop(), len(seen)
                for action in () if ends(state) else actions(state):
                    found = transitions(state, action)
                    for outcome in found.items() if hasattr(found, "items") else found:
                        if outcome[1] and outcome[0] not in seen:
                            seen.add(outcome[0])
                            stack.append(self._named(outcome[0]))
                    if len(seen) > known:
                        break
                else:
                    dead_ends += 1
        if len(seen) > limit:
            raise _too_large(f"{len(seen):,} states, past max_states={limit:,}", stack[-1])

    def _add(self, number: int, state: Any, action: Any, outcomes: Any) -> None:
        number_of = self.number_of
        if not hasattr(outcomes, "__iter__"):
            raise _misshapen(state, action, outcomes)
        for outcome in outcomes.items() if hasattr(outcomes, "items") else outcomes:
            try:
                target, chance, *paid = outcome
                self.chances.append(chance)
                amounts = dict(*paid).items() if paid else ()
            except (TypeError, ValueError):
                raise _misshapen(state, action, outcome) from None
            if chance == 0:
                self.chances.pop()
                continue
            try:
                found = number_of.get(target)
            except TypeError:
                raise _unhashable("next state", target, state) from None
            self.targets.append(found := self._discover(target) if found is None else found)
            for name, amount in amounts:
                self._pay(name, amount)
            for name, rule in self.by_outcome:
                self._pay(name, rule(state, action, self.states[found]))
        for rule, values in self.by_pair.values():
            values.append(rule(state, action))
        self.owner.append(number)
        try:
            self.codes.append(self.code_of.setdefault(action, len(self.code_of)))
        except TypeError:
            raise _unhashable("action", action, state) from None
        self.indptr.append(len(self.targets))

    def _pay(self, name: str, amount: float) -> None:
        outcomes, amounts = self.paid[name]
        amounts.append(amount)
        outcomes.append(len(self.targets) - 1)

    def order(self) -> list[int]:
        with suppress(TypeError):
            return sorted(range(len(self.states)), key=self.states.__getitem__)
        return list(range(len(self.states)))

    def names(self) -> list[Any]:
        """Of everything that is paid."""
        return list(self.by_pair | self.paid)

    def mean(self, listing: Listing, key: Any, signs: Mapping[Any, int]) -> Floats:
        """Each pair's expectation of a sum of named amounts, which `listing` keeps under `key`."""
        by_pair, paid = np.zeros(listing.pairs), []
        for name, sign in signs.items():
            if name in self.by_pair:
                by_pair += sign * np.array(self.by_pair[name][1])
            if name in self.paid:
                outcomes, amounts = self.paid[name]
                paid.append(sign * np.bincount(outcomes, amounts, len(listing.pair)))
        if not paid:
            return by_pair
        means = listing.mean(key, sum(paid, by_pair[listing.pair]))
        return np.where(np.diff(self.indptr) > 0, means, by_pair)


def _too_large(size: str, latest: Any) -> ModelError:
    return ModelError(
        f"The search has reached {size}. The latest state is {show(latest)}. If a variable grows "
        "without end, cap it; otherwise raise the limit, or use the faster MDP.from_equation."
    )


def _unhashable(kind: str, label: Any, state: Any) -> ModelError:
    advice = "must be hashable: use a tuple in place of a list"
    return ModelError(f"In state {show(state)}, the {kind} {label!r:.80} {advice}.")


def _misshapen(state: Any, action: Any, outcome: Any) -> ModelError:
    return ModelError(
        f"Action {show(action)} in state {show(state)} has the outcome {outcome!r:.80}. {OUTCOMES}"
    )
