"""Long-run average per period, or per unit of time."""

from dataclasses import dataclass

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.algorithms.reductions import Reduction
from dpopt.core.criteria.criterion import Stationary, StationaryModel, uniformised
from dpopt.core.criteria.lp_data import Clock, LPData, build_lp, compact, worth_sharing
from dpopt.core.mdp import MDP


@dataclass
class _Rested(Reduction):
    origin: Ints  # the model's pair behind each of the problem's
    tick: float  # how long one of the problem's steps lasts

    def lift(self, answer: Answer) -> Answer:
        policy = self.origin[answer.policy].astype(np.int32)
        return answer._replace(value=answer.value * self.tick, policy=policy)

    def value(self, value: Floats) -> Floats:
        return value / self.tick

    def policy(self, choice: Ints) -> Ints:
        real, first = np.flatnonzero(self.origin >= 0), self.problem.model.offsets[:-1]
        chosen = np.where(choice >= 0, real[choice], -1)
        return np.where(self.origin[first] < 0, first, chosen).astype(np.int32)


@dataclass(frozen=True)
class Average(Stationary):
    """The long-run average, or gain, which may differ by starting state.

    Periodic and multichain models need no declaration. A terminal state earns nothing for ever.
    """

    has_gain = counts_terminal_time = True

    def describe(self, mdp: MDP) -> str:
        return (
            f"average {mdp.amount_name} per {'period' if mdp.durations is None else 'unit of time'}"
        )

    def dynamics(self, mdp: MDP) -> ModelArrays:
        model = mdp.dynamics
        if mdp.durations is None:
            return model
        return uniformised(model, self.clock(mdp), self.per_occupancy(mdp, model.reward))

    def stationary(self, mdp: MDP) -> StationaryModel:
        return StationaryModel(*dyn.with_rests(self.dynamics(mdp)), 1.0)

    def reduction(self, mdp: MDP, model: ModelArrays) -> Reduction:
        rested, origin = dyn.with_rests(model)
        return _Rested(AverageRewardProblem(rested), origin, float(np.min(self.clock(mdp).time)))

    def time_in_states(self, mdp: MDP, chain: ModelArrays, start: Floats) -> Floats:
        return LongRun(chain).limit(start)

    def smallest_lp_data(self, mdp: MDP) -> LPData:
        model, origin = dyn.with_rests(mdp.dynamics)
        if mdp.durations is None and worth_sharing(model) and AverageRewardProblem(model).one_gain:
            return compact(model, origin, np.arange(model.states - 1), True)
        return self.lp_data(mdp)

    def lp_data(self, mdp: MDP) -> LPData:
        model, origin = dyn.with_rests(mdp.dynamics)
        time = 1.0 if mdp.durations is None else np.append(mdp.durations, 1.0)[origin]
        return build_lp(model, origin, Clock(time=time), has_gain=True)
