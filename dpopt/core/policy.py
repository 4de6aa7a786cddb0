"""Policies: deterministic or randomised, the same in every period or not."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.kernels.base import Floats, Ints
from dpopt.core import labels
from dpopt.core.labels import show
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError


class Policy(Mapping[Hashable, Any]):
    """What to do in each state.

    `policy[state]` is the action: None in a terminal state, and a dict of actions and their
    probabilities where the policy randomises.
    """

    def __init__(self, mdp: MDP, choice: Ints, weights: Floats | None = None) -> None:
        self.mdp = mdp
        self.choice = choice  # each state's pair, or its likeliest; -1 where it is terminal
        self._weights = weights

    @staticmethod
    def from_weights(mdp: MDP, weights: Floats) -> "Policy":
        """From each pair's probability."""
        certain = bool(np.isin(weights, (0.0, 1.0)).all())
        return Policy(mdp, dyn.best_pairs(mdp.dynamics, weights), None if certain else weights)

    @property
    def randomised(self) -> bool:
        """Whether it draws an action at random in any state."""
        return self._weights is not None

    @property
    def weights(self) -> Floats:
        """Each pair's probability."""
        if self._weights is not None:
            return self._weights.copy()
        weights = np.zeros(self.mdp.dynamics.pairs)
        weights[self.choice[self.choice >= 0]] = 1.0
        return weights

    def at(self, period: int) -> "Policy":
        """The rule for one period, counted from 0."""
        return self

    def _action(self, position: Any) -> Any:
        mdp, pair = self.mdp, int(self.choice[position])
        if pair < 0:
            return None
        if self._weights is None or self._weights[pair] == 1:
            return self._labels[mdp.action_codes[pair]]
        own = range(*mdp.dynamics.offsets[position : position + 2])
        chances = ((self._labels[mdp.action_codes[p]], float(self._weights[p])) for p in own)
        return {action: chance for action, chance in chances if chance > 0}

    @cached_property
    def _labels(self) -> list[Any]:
        return self.mdp.action_labels.tolist()

    def __getitem__(self, state: Hashable) -> Any:
        return self._action(labels.position(self.mdp.states, state))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.mdp.states)

    def __len__(self) -> int:
        return len(self.mdp.states)

    def actions_at(self, positions: Ints) -> list[Any]:
        return [self._action(position) for position in positions]

    def to_series(self) -> pd.Series:
        """The action by state. With tuple states, `unstack()` makes it a two-way table."""
        mdp = self.mdp
        actions = mdp.action_labels[mdp.action_codes[self.choice]].to_numpy()
        special = self.choice < 0
        if self._weights is not None:
            special |= self._weights[self.choice] < 1
        if not special.any():
            return pd.Series(actions, mdp.states, name="action")
        actions = actions.astype(object)
        for position in np.flatnonzero(special):
            actions[position] = self._action(position)
        return pd.Series(actions, mdp.states, name="action", dtype=object)

    def to_frame(self) -> pd.DataFrame:
        """Columns state, action and probability: a row for each action that the policy takes."""
        weights = self.weights
        taken = np.flatnonzero(weights)
        return self.mdp.pairs[taken].to_frame(index=False).assign(probability=weights[taken])

    def __repr__(self) -> str:
        return self.to_series().to_frame().to_string(max_rows=30)

    def _repr_html_(self) -> str:
        return self.to_series().to_frame().to_html(max_rows=30)


class TimedPolicy(Policy):
    """A rule for each period of a finite horizon; `at(period)` gives one of them."""

    def __init__(self, rules: Sequence[Policy]) -> None:
        super().__init__(rules[0].mdp, rules[0].choice)
        self.rules = rules

    @property
    def randomised(self) -> bool:
        return any(rule.randomised for rule in self.rules)

    @property
    def weights(self) -> Floats:
        """Each pair's probability, period after period."""
        return np.concatenate([rule.weights for rule in self.rules])

    def at(self, period: int) -> Policy:
        if not (isinstance(period, int | np.integer) and 0 <= period < len(self.rules)):
            raise ModelError(
                f"The policy covers periods 0 to {len(self.rules) - 1}, not {period!r}."
            )
        return self.rules[period]

    def __getitem__(self, state: Hashable) -> Any:
        raise ModelError(
            f"This policy depends on the period: use policy.at(period)[{show(state)}]."
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TimedPolicy) and list(self.rules) == list(other.rules)

    __hash__ = None  # type: ignore[assignment]

    def to_series(self) -> pd.Series:
        """The action by period and state."""
        return pd.concat(
            {t: rule.to_series() for t, rule in enumerate(self.rules)}, names=["period"]
        )

    def to_frame(self) -> pd.DataFrame:
        """Columns period, state, action and probability."""
        frames = {period: rule.to_frame() for period, rule in enumerate(self.rules)}
        return pd.concat(frames, names=["period"]).reset_index("period").reset_index(drop=True)


class MixedPolicy(Policy):
    """A lottery over policies: one is drawn at the start, and then followed for good.

    `components` lists each probability with its policy. `policy[state]` is the action only where
    they all agree.
    """

    def __init__(self, components: Sequence[tuple[float, Policy]]) -> None:
        if not isinstance(components, Sequence) or not all(
            isinstance(part, Sequence) and len(part) == 2 and isinstance(part[1], Policy)
            for part in components
        ):
            raise ModelError("A mixture is a list of (probability, dp.Policy) pairs.")
        chances = labels.numbers([chance for chance, _ in components], "A mixture's probabilities")
        if not ((chances >= 0).all() and abs(chances.sum() - 1) <= 1e-9):
            raise ModelError(f"A mixture's probabilities must add to 1, unlike {chances.tolist()}.")
        self.components: list[tuple[float, Policy]] = [
            (float(chance * share), rule)
            for chance, (_, policy) in zip(chances / chances.sum(), components, strict=True)
            for share, rule in getattr(policy, "components", [(1.0, policy)])
            if chance > 0
        ]
        self.mdp = self.components[0][1].mdp

    @property
    def randomised(self) -> bool:
        return True

    @property
    def weights(self) -> Any:
        raise ModelError(
            "This policy is a mixture, drawn once at the start, so it has no single rule. "
            "Use each of policy.components."
        )

    choice = weights

    def at(self, period: int) -> Policy:
        return MixedPolicy([(chance, policy.at(period)) for chance, policy in self.components])

    def actions_at(self, positions: Ints) -> list[Any]:
        """A list of the components' actions stands for a state in which they differ."""
        columns = [policy.actions_at(positions) for _, policy in self.components]
        rows = map(list, zip(*columns, strict=True))
        return [row[0] if row.count(row[0]) == len(row) else row for row in rows]

    def __getitem__(self, state: Hashable) -> Any:
        first, *others = (policy[state] for _, policy in self.components)
        if any(action != first for action in others):
            raise ModelError(
                f"The action in state {show(state)} depends on which policy is drawn at the "
                "start: see policy.components."
            )
        return first

    def __contains__(self, state: object) -> bool:
        return state in self.components[0][1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MixedPolicy) and self.components == other.components

    __hash__ = None  # type: ignore[assignment]

    def to_series(self) -> pd.Series:
        """The action by component and state."""
        parts = {k: policy.to_series() for k, (_, policy) in enumerate(self.components)}
        return pd.concat(parts, names=["component"])

    def to_frame(self) -> pd.DataFrame:
        """Columns component and weight, then those of each component's own table."""
        frames = {
            (k, chance): policy.to_frame() for k, (chance, policy) in enumerate(self.components)
        }
        names = ["component", "weight"]
        return pd.concat(frames, names=names).reset_index(names).reset_index(drop=True)

    def _side_by_side(self) -> pd.DataFrame:
        names = [f"drawn with probability {chance:.6g}" for chance, _ in self.components]
        series = [policy.to_series() for _, policy in self.components]
        return pd.concat(series, axis=1).set_axis(names, axis=1)

    def __repr__(self) -> str:
        return self._side_by_side().to_string(max_rows=30)

    def _repr_html_(self) -> str:
        return self._side_by_side().to_html(max_rows=30)


# What `evaluate` takes for a policy.
PolicyLike: TypeAlias = Mapping[Any, Any] | Callable[[Any], Any] | Sequence[Any] | ArrayLike
