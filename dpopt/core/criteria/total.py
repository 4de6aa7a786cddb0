"""Expected total without discounting, and the stochastic shortest path."""

from dataclasses import dataclass

import numpy as np

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.chains.structure import Graph, reachable
from dpopt.algorithms.cycles import Cycles, analyse
from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.algorithms.reductions import Reduction, total_reduction
from dpopt.core.criteria.criterion import Stationary, StationaryModel
from dpopt.core.criteria.lp_data import LPData, build_lp
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy
from dpopt.errors import ModelError


@dataclass(frozen=True)
class Total(Stationary):
    """The expected total, undiscounted. Values may be infinite.

    Args:
        must_stop: count only policies that reach a terminal state with probability 1, as in a
            stochastic shortest path. Otherwise circling for free is allowed, and is worth 0.
    """

    must_stop: bool = False
    may_never_stop = True

    def describe(self, mdp: MDP) -> str:
        return f"expected total {mdp.amount_name}" + " until stopping" * self.must_stop

    def check(self, mdp: MDP) -> None:
        super().check(mdp)
        if self.must_stop and not dyn.terminals(mdp.dynamics).any():
            raise ModelError("must_stop needs a place to stop: list it in terminal (--terminal).")

    def cycles(self, mdp: MDP) -> Cycles:
        return analyse(Graph(mdp.dynamics), self.must_stop, mdp.describe_state)

    def stationary(self, mdp: MDP) -> StationaryModel:
        return super().stationary(mdp)._replace(unit=self.clock(mdp).time)

    def under(self, policy: Policy) -> ModelArrays:
        return dyn.mix(policy.mdp.dynamics, policy.weights)

    def reduction(self, mdp: MDP, model: ModelArrays) -> Reduction:
        return total_reduction(model, self.must_stop, mdp.describe_state)

    def time_in_states(self, mdp: MDP, chain: ModelArrays, start: Floats) -> Floats:
        """Expected visits, which are infinite in a recurrent class that can be reached."""
        run = LongRun(chain)
        visits = run.passage.flows(start)
        reached = np.isin(run.label, run.label[reachable(chain, start) & run.recurrent])
        return np.where(run.recurrent, np.where(reached, np.inf, 0.0), visits)

    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        visits, weights = self.time_in_states(mdp, self.chain(policy), start), policy.weights
        return np.where(weights > 0, visits[mdp.owner], 0.0) * weights * self.clock(mdp).time

    def lp_data(self, mdp: MDP) -> LPData:
        """Over the states of finite value; where circling is free, a row lets the flow rest."""
        cycles, pairs = self.cycles(mdp), np.arange(mdp.dynamics.pairs)
        resting = np.flatnonzero((cycles.component >= 0) & (not self.must_stop))
        return build_lp(mdp.dynamics, pairs, self.clock(mdp), kept=cycles.usable, resting=resting)
