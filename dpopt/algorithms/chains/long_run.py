"""The long run of one Markov chain: recurrent classes, gain, bias and limiting distribution."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.linear import LinearSolver, System
from dpopt.algorithms.chains.structure import recurrent_classes
from dpopt.algorithms.kernels.base import Floats, Mask, ModelArrays

SLOW_MIXING = 1e12  # steps


class Valuation(NamedTuple):
    """A policy's value, or its bias and gain."""

    value: Floats
    gain: Floats | None = None
    correction: Floats | None = None  # to a bias that one double cannot hold


class LongRun:
    """A chain split into its recurrent classes, numbered in `label`; transient states have -1."""

    def __init__(self, chain: ModelArrays, how: LinearSolver = "auto") -> None:
        self.chain, self.how = chain, how
        self.label = recurrent_classes(chain)
        self.recurrent = self.label >= 0
        self.classes = int(self.label.max()) + 1

    def _part(self, states: Mask) -> ModelArrays:
        return dyn.follow(self.chain, np.where(states, self.chain.row_of_pair, np.int32(-1)))

    def _by_class(self, by_state: Floats) -> Floats:
        """Each recurrent state's class total; 0 at transient states."""
        totals = np.bincount(self.label[self.recurrent], by_state[self.recurrent])
        return dyn.of_policy(totals, self.label)

    @cached_property
    def _anchored(self) -> System:
        """The system of all recurrent classes, each anchored at its state of largest reward.

        With one class it includes the transient states, as they have the same gain.
        """
        reward = self.chain.reward
        best = np.full(self.classes, -np.inf)
        np.maximum.at(best, self.label[self.recurrent], reward[self.recurrent])
        candidates = np.flatnonzero(self.recurrent & (reward == best[self.label]))
        anchors = candidates[np.unique(self.label[candidates], return_index=True)[1]]
        if self.classes == 1:
            return System(self.chain, self.how, np.full(self.chain.states, anchors[0]))
        anchor = np.where(self.recurrent, anchors[self.label], -1)
        return System(self._part(self.recurrent), self.how, anchor)

    @cached_property
    def passage(self) -> System:
        """The chain stopped on entering a recurrent class."""
        return System(self._part(~self.recurrent), self.how)

    @cached_property
    def stationary(self) -> Floats:
        """Each recurrent class's stationary distribution, side by side."""
        if not self.prefer_lu():
            # Any mix of parts that hardly communicate looks stationary to an iterative solve.
            # Flows from a random source take long enough to show them up.
            source = np.random.default_rng(0).normal(size=self.chain.states) * self.recurrent
            flows = self._anchored.solve(source, transposed=True, reduction=1e-5)
            self._anchored.direct |= self.how == "auto" and np.abs(flows).max() > SLOW_MIXING
        anchors = np.arange(self.chain.states) == self._anchored.anchor
        return self._anchored.flows(anchors.astype(float)) * self.recurrent

    def prefer_lu(self) -> bool:
        """See `System.prefer_lu`."""
        return self._anchored.prefer_lu()

    def limit(self, start: Floats) -> Floats:
        """The long-run share of steps spent in each state."""
        if self.classes == 1:
            return self.stationary
        return self.stationary * self._by_class(self.passage.flows(start))

    def centred(self, value: Floats) -> Floats:
        """A sole class's relative values, shifted to the bias: their long-run mean becomes 0."""
        return value - self.stationary @ value

    def gain_range(self) -> tuple[Floats, Floats]:
        """Bounds on each recurrent state's gain that need no bias; infinite without an LU."""
        if not self.prefer_lu():
            return np.full(self.chain.states, -np.inf), np.full(self.chain.states, np.inf)
        gain, error = self._anchored.factors.enclose(self.chain.reward, self.recurrent)
        return np.fmax(gain - error, -np.inf), np.fmin(gain + error, np.inf)

    def evaluate(self, reward: Floats, guess: Floats | None = None) -> Valuation:
        """Solve g = Pg and g + h = r + Ph. With several classes h is the bias itself."""
        system = self._anchored
        assert system.anchor is not None
        if self.classes == 1:
            if guess is not None:
                anchor = system.anchor[0]
                ahead = dyn.advantages(self.chain._replace(reward=reward), guess)[0]
                guess = guess - guess[anchor] + ahead[anchor]
            value = system.values(reward, None if system.direct else guess)
            return Valuation(value, value[system.anchor])
        value = system.values(reward * self.recurrent)
        gain = self.passage.values(np.zeros_like(reward), dyn.of_policy(value, system.anchor))
        value = (value - self._by_class(self.stationary * value)) * self.recurrent
        return Valuation(self.passage.values((reward - gain) * ~self.recurrent, value), gain)
