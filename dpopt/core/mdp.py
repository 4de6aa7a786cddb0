"""The Markov decision process."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, ParamSpec

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders import arrays, equation, events, functions, graphs, rates, tables
from dpopt.core.builders.data import ModelData, check_amounts, per_pair, sense_of
from dpopt.core.builders.periods import PeriodData, by_period
from dpopt.core.constraints import Expression
from dpopt.core.labels import show
from dpopt.errors import LabelError, ModelError

Arguments = ParamSpec("Arguments")


def _as_model(parts: ModelData) -> "MDP":
    fields = {name: getattr(parts, name) for name in parts.__dataclass_fields__}
    models = {period: _as_model(period) for period in set(fields.get("periods", ()))}
    fields["periods"] = tuple(models[period] for period in fields.get("periods", ()))
    return MDP(**fields)


def _constructor(build: Callable[Arguments, ModelData]) -> Callable[Arguments, "MDP"]:
    """Offer a builder, with its signature and docstring, as a way to make a model."""

    @wraps(build)
    def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> "MDP":
        return _as_model(build(*args, **kwargs))

    construct.__annotations__ = build.__annotations__ | {"return": "MDP"}
    return construct


@dataclass(frozen=True, eq=False, repr=False)
class MDP(PeriodData):
    """An immutable, validated Markov decision process. Make one with a `from_...` constructor.

    Its unit is the state-action pair, so states may have different actions. Arrays such as
    `amounts` have one entry per pair, in the order of `pairs`.
    """

    periods: tuple["MDP", ...] = ()

    from_arrays = staticmethod(_constructor(arrays.from_arrays))
    from_pairs = staticmethod(_constructor(arrays.from_pairs))
    from_table = staticmethod(_constructor(tables.from_table))
    from_rates = staticmethod(_constructor(rates.from_rates))
    from_functions = staticmethod(_constructor(functions.from_functions))
    from_equation = staticmethod(_constructor(equation.from_equation))
    from_events = staticmethod(_constructor(events.from_events))
    from_graph = staticmethod(_constructor(graphs.from_graph))
    by_period = staticmethod(_constructor(by_period))

    @property
    def sign(self) -> float:
        """What turns a reward to maximise into the user's amount, and back."""
        return 1.0 if self.sense == "max" else -1.0

    @property
    def amount_name(self) -> str:
        return "reward" if self.sense == "max" else "cost"

    @property
    def amounts(self) -> Floats:
        """Each pair's expected reward or cost per decision, as `metrics` are.

        In a model built from rates, divide by `durations` for the amount per unit of time.
        """
        return self.sign * self.dynamics.reward + 0.0

    @property
    def transitions(self) -> sp.csr_array:
        """A copy of the transition matrix, pairs x states."""
        return dyn.pair_matrix(self.dynamics)

    @property
    def terminal(self) -> pd.Index:
        return self.states[dyn.terminals(self.dynamics)]

    @cached_property
    def owner(self) -> Ints:
        """Each pair's position in `states`."""
        return dyn.owners(self.dynamics)

    @cached_property
    def pairs(self) -> pd.MultiIndex:
        """The (state, action) labels."""
        levels: Any = [labels.flat(self.states), self.action_labels]
        codes: Any = [self.owner, self.action_codes]
        return pd.MultiIndex(levels, codes, names=["state", "action"], verify_integrity=False)

    def actions(self, state: Hashable) -> list[Any]:
        """The actions available in a state."""
        at, offsets = labels.position(self.states, state), self.dynamics.offsets
        return self.action_labels[self.action_codes[offsets[at] : offsets[at + 1]]].tolist()

    def find_pairs(self, owner: Ints, actions: Any) -> Ints:
        """The pair of each action in the state at the same position of `owner`."""
        codes, width = labels.lookup(self.action_labels, actions), len(self.action_labels)
        keys = pd.Index(self.owner.astype(np.int64) * width + self.action_codes)
        found = keys.get_indexer(
            pd.Index(np.where(codes < 0, -1, owner.astype(np.int64) * width + codes))
        )
        if len(bad := np.flatnonzero(found < 0)):
            state, action = self.states[owner[bad[0]]], actions[bad[0]]
            offered = self.actions(state)
            listed = ", ".join(map(show, offered[:8])) + ", ..." * (len(offered) > 8)
            raise LabelError(
                f"State {show(state)} has no action {show(action)}; it has {listed or 'none'}."
            )
        return found

    def describe_state(self, position: int) -> str:
        return show(self.states[position])

    def describe_pair(self, pair: int) -> str:
        action, state = self.action_labels[self.action_codes[pair]], self.states[self.owner[pair]]
        return f"action {show(action)} in state {show(state)}"

    def metric(self, name: str) -> Expression:
        """A metric to constrain or to optimise, as in `mdp.metric("fuel") <= 40`."""
        return Expression.of_metric(name, [*self.metrics, self.amount_name])

    def at(self, period: int) -> "MDP":
        """The model in force in a period, counted from 0."""
        if not self.periods:
            return self
        if period < 0 or (period >= len(self.periods) and not self.repeat):
            raise ModelError(
                f"The model has data for {len(self.periods)} periods, so none for period {period} "
                "(counted from 0). Shorten the horizon, or use by_period(..., repeat=True)."
            )
        return self.periods[period % len(self.periods)]

    def with_amounts(
        self, rewards: Any = None, *, costs: Any = None, per: str | None = None
    ) -> "MDP":
        """The same model, sharing its transitions, with other rewards or costs per pair.

        For a model built from rates, say whether they are `per="time"`, as the rates were, or
        `per="decision"`, as `amounts` and `metrics` are.
        """
        if per not in ("time", "decision") and (per is not None or self.continuous):
            raise ModelError('Say whether these amounts are per="time" or per="decision".')
        if self.periods:
            raise ModelError(
                "This model changes by period: change each of mdp.periods, and join them."
            )
        sense, given = sense_of(rewards, costs)
        word = "reward" if sense == "max" else "cost"
        amounts = per_pair(given, f"{word}s", self.dynamics.pairs)
        if per == "time" and self.durations is not None:
            amounts = amounts * self.durations
        check_amounts(amounts, word, self.describe_pair)
        reward = amounts * (1.0 if sense == "max" else -1.0)
        bounds = {name: bound._replace(safe_for=()) for name, bound in self.truncations.items()}
        dynamics = self.dynamics._replace(reward=reward)
        return replace(self, sense=sense, dynamics=dynamics, truncations=bounds)

    def to_frame(self) -> pd.DataFrame:
        """The table that `from_table` reads; each amount is its pair's expectation."""
        if self.periods:
            frames = [model.to_frame().assign(period=t) for t, model in enumerate(self.periods)]
            return pd.concat(frames, ignore_index=True)
        entries, states = self.transitions.tocoo(), labels.flat(self.states)
        pair, amounts = entries.row, {self.amount_name: self.amounts, **self.metrics}
        columns: dict[str, Any] = {
            "state": states[self.owner[pair]],
            "action": self.action_labels[self.action_codes[pair]],
            "next_state": states[entries.col],
        }
        if self.continuous and self.durations is not None:
            columns["rate"] = entries.data / self.durations[pair]
            for name, values in amounts.items():  # a table reads `..._rate` per unit of time
                columns[name] = (values / self.durations if name.endswith("_rate") else values)[
                    pair
                ]
            return pd.DataFrame(columns)
        if self.durations is not None:
            amounts["duration"] = self.durations
        columns["probability"] = entries.data
        return pd.DataFrame(columns | {name: values[pair] for name, values in amounts.items()})

    def to_graph(self) -> Any:
        """A networkx MultiDiGraph with an edge for each row of `to_frame()`, keyed by action."""
        if self.periods:
            raise ModelError("This model changes by period: convert mdp.at(period) instead.")
        return graphs.to_graph(labels.as_list(self.states), self.to_frame())

    def __repr__(self) -> str:
        model = self.dynamics
        facts = [f"{model.states:,} states", f"{model.pairs:,} state-action pairs"]
        facts.append("maximising reward" if self.sense == "max" else "minimising cost")
        if self.periods:
            facts.append(f"data for {len(self.periods)} periods")
        if self.durations is not None:
            facts.append("continuous time" if self.continuous else "semi-Markov")
        if self.metrics:
            facts.append(f"metrics: {', '.join(self.metrics)}")
        return f"MDP({', '.join(facts)})"
