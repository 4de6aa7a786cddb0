"""The Markov decision process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal, ParamSpec

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.builders import arrays, equation, events, functions, graphs, rates, tables
from dpopt.core.builders.data import ModelData, check_amounts, per_pair, sense_of
from dpopt.core.builders.periods import by_period
from dpopt.core.builders.truncation import in_full
from dpopt.core.constraints import Expression
from dpopt.core.labels import show
from dpopt.core.outcomes import Outcomes, TimedOutcomes
from dpopt.core.tabular import to_table
from dpopt.errors import LabelError, ModelError, TooLargeError

if TYPE_CHECKING:
    import networkx as nx

Arguments = ParamSpec("Arguments")


def _as_model(data: ModelData) -> MDP:
    models = {period: _as_model(period) for period in set(data.periods)}
    fields = {name: getattr(data, name) for name in data.__dataclass_fields__}
    fields["periods"] = tuple(models[period] for period in data.periods)
    return MDP(**fields)


def _constructor(build: Callable[Arguments, ModelData]) -> Callable[Arguments, MDP]:
    """A builder with the same arguments and docstring, returning an `MDP`."""

    @wraps(build)
    def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> MDP:
        with suppress(MemoryError):
            return _as_model(build(*args, **kwargs))
        raise TooLargeError("The model does not fit in memory. Use fewer states or actions.")

    construct.__annotations__ = build.__annotations__ | {"return": "MDP"}
    vars(construct)["__signature__"] = signature(build).replace(return_annotation="MDP")
    return construct


@dataclass(frozen=True, eq=False, repr=False)
class MDP(ModelData):
    """An immutable, validated Markov decision process. Make one with a `from_...` constructor.

    Its unit is the state-action pair, so states may have different actions. Arrays such as
    `amounts` have one entry per pair, in the order of `pairs`.

    Attributes:
        states: the states' labels, as a pandas Index; tuples give a MultiIndex.
        action_labels: the label of every action that some state may have.
        sense: "max" for rewards, or "min" for costs.
        metrics: further amounts by name, each an array by pair.
        durations: each pair's expected time to the next decision; None in discrete time.
        continuous: whether the model was built from rates.
        start: the probability of starting in each state, or None.
        periods: the model of each period, if they differ. The other attributes are period 0's.
        repeat: whether `periods` starts again when it ends.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.toymaker()
        >>> mdp.actions("in_favour"), mdp.amounts.round(6).tolist()
        (['do_nothing', 'advertise'], [6.0, 4.0, -3.0, -5.0])
    """

    periods: tuple[MDP, ...] = ()

    from_arrays = staticmethod(_constructor(arrays.from_arrays))
    from_pairs = staticmethod(_constructor(arrays.from_pairs))
    from_table = staticmethod(_constructor(tables.from_table))
    from_rates = staticmethod(_constructor(rates.from_rates))
    from_functions = staticmethod(_constructor(functions.from_functions))
    from_equation = staticmethod(_constructor(equation.from_equation))
    from_events = staticmethod(_constructor(events.from_events))
    from_graph = staticmethod(_constructor(graphs.from_graph))

    @staticmethod
    def by_period(models: Iterable[MDP], *, repeat: bool = False) -> MDP:
        """Join one model per period, for a finite horizon.

        Actions, rewards and transitions may differ. A model that appears twice is stored once.

        Args:
            models: the model of period 0, 1, ..., all with the same states.
            repeat: start the list again when it ends, as seasons do.

        Returns:
            A model whose `at(period)` is the one in force in that period.

        Raises:
            ModelError: the models differ in their states, their sense or their metrics' names.

        Examples:
            >>> import dpopt as dp
            >>> low, high = (dp.MDP.from_arrays([[[1]]], [[reward]]) for reward in (1, 10))
            >>> seasons = dp.MDP.by_period([low, high], repeat=True)
            >>> dp.solve(seasons, dp.FiniteHorizon(3)).objective  # 1 + 10 + 1
            12.0
        """
        return _as_model(by_period(models, repeat))

    @property
    def sign(self) -> float:
        """1 for rewards and -1 for costs: the factor between `amounts` and a reward."""
        return 1.0 if self.sense == "max" else -1.0

    @property
    def amount_name(self) -> str:
        """The word for an amount: "reward" or "cost"."""
        return "reward" if self.sense == "max" else "cost"

    @property
    def amounts(self) -> Floats:
        """Each pair's expected reward or cost per decision, with any payoff on arrival.

        In a model built from rates, divide by `durations` for the amount per unit of time.
        """
        return self.sign * self.dynamics.reward + 0.0

    @property
    def transitions(self) -> sp.csr_array:
        """A copy of the transition matrix, pairs x states."""
        return dyn.pair_matrix(self.dynamics)

    @property
    def terminal(self) -> pd.Index:
        """The states where the process ends."""
        return self.states[dyn.terminals(self.dynamics)]

    @property
    def terminal_payoffs(self) -> pd.Series:
        """What arriving in each terminal state pays."""
        paid = self.payoffs.by_state if self.payoffs else np.zeros(len(self.states))
        payoffs = pd.Series(self.sign * paid + 0.0, self.states, name="terminal_payoff")
        return payoffs[dyn.terminals(self.dynamics)]

    @cached_property
    def owner(self) -> Ints:
        """Each pair's position in `states`."""
        return dyn.owners(self.dynamics)

    @cached_property
    def timed_outcomes(self) -> TimedOutcomes | None:
        """Every outcome, if the duration of some pair depends on it."""
        if not (isinstance(self.outcomes, Outcomes) and self.outcomes.duration):
            return None
        outcomes = self.outcomes.of(self, np.arange(self.dynamics.pairs))
        listed = outcomes.listed()
        reached, lasting = listed.total(outcomes.next_state), listed.total(outcomes.duration)
        return TimedOutcomes(listed.pair, listed.chance, reached, lasting)

    @cached_property
    def pairs(self) -> pd.MultiIndex:
        """The (state, action) labels."""
        levels: Any = [labels.flat(self.states), self.action_labels]
        codes: Any = [self.owner, self.action_codes]
        return pd.MultiIndex(levels, codes, names=["state", "action"], verify_integrity=False)

    def actions(self, state: Hashable) -> list[Any]:
        """The actions available in a state.

        Args:
            state: a label in `states`.

        Returns:
            Their labels; none for a terminal state.

        Raises:
            LabelError: the model has no such state.
        """
        at, offsets = labels.position(self.states, state), self.dynamics.offsets
        return self.action_labels[self.action_codes[offsets[at] : offsets[at + 1]]].tolist()

    def find_pairs(self, owner: Ints, actions: Any) -> Ints:
        """Look up many state-action pairs at once.

        Args:
            owner: positions in `states`.
            actions: an action's label for each of them.

        Returns:
            Each pair's position in `pairs`.

        Raises:
            LabelError: a state does not have its action.
        """
        codes, width = labels.lookup(self.action_labels, actions), len(self.action_labels)
        keys = pd.Index(self.owner.astype(np.int64) * width + self.action_codes)
        found = keys.get_indexer(np.where(codes < 0, -1, owner.astype(np.int64) * width + codes))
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
        """A metric to constrain or to optimise, as in `mdp.metric("fuel") <= 40`.

        Args:
            name: a key of `metrics`, or `amount_name`.

        Returns:
            An expression, which can be added to others, scaled, divided and compared.

        Raises:
            LabelError: the model has no such metric.
        """
        return Expression.of_metric(name, [*self.metrics, self.amount_name])

    def at(self, period: int) -> MDP:
        """The model in force in a period.

        Args:
            period: counted from 0.

        Returns:
            One of `periods`, or this model if it is the same in every period.

        Raises:
            ModelError: the model has no data for that period.
        """
        if not self.periods:
            return self
        if period < 0 or (period >= len(self.periods) and not self.repeat):
            raise ModelError(
                f"The model has data for {len(self.periods)} periods, so none for period {period} "
                "(counted from 0). Shorten the horizon, or use by_period(..., repeat=True)."
            )
        return self.periods[period % len(self.periods)]

    def with_amounts(
        self,
        rewards: ArrayLike | None = None,
        *,
        costs: ArrayLike | None = None,
        per: Literal["time", "decision"] | None = None,
    ) -> MDP:
        """Change what the model pays. The new amounts replace any terminal payoffs too.

        Args:
            rewards: one for each of `pairs`, or one for all, to maximise.
            costs: in place of `rewards`, to minimise.
            per: "time", as rates are, or "decision", as `amounts` and `metrics` are. A model built
                from rates needs it.

        Returns:
            A new model that shares this one's transitions.

        Raises:
            ModelError: the amounts do not fit, `per` is missing, or the model changes by period.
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
        unproven = {name: cap.altered() for name, cap in self.truncations.items()}
        dynamics = self.dynamics._replace(reward=reward)
        paid: dict[str, Any] = {
            "outcomes": self.outcomes and self.outcomes.repaid(),
            "payoffs": None,
        }
        return replace(self, sense=sense, dynamics=dynamics, truncations=unproven, **paid)

    def to_frame(self, *, expected: bool = False) -> pd.DataFrame:
        """The model as the table that `from_table` reads.

        Args:
            expected: give a row for each transition, with its pair's expected amounts. So it does
                if the outcomes are not known, or over 5 million; `attrs["expected"]` then says so.

        Returns:
            A row for each outcome: a next state, with what is paid on the way there.
        """
        if self.periods:
            frames = [model.to_frame(expected=expected) for model in self.periods]
            table = pd.concat([frame.assign(period=t) for t, frame in enumerate(frames)])
            table.attrs = {key: True for frame in frames for key in frame.attrs}
            return table.reset_index(drop=True)
        return to_table(in_full(self), expected)

    def to_graph(self) -> nx.MultiDiGraph:
        """The model as the graph that `from_graph` reads.

        Returns:
            A graph with an edge for each row of `to_frame()`, keyed by action.

        Raises:
            ModelError: the model changes by period.
        """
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
