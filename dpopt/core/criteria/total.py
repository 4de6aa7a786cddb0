"""Expected total without discounting, and the stochastic shortest path.

Graph analysis sets aside the states of infinite value and merges each free end component into one
state. In what is left, every policy that never stops loses without end, so the Bellman equation has
one solution.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.long_run import LongRun
from dpopt.algorithms.chains.structure import Graph, merge_components, reachable
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.equations.total_reward import Transient
from dpopt.algorithms.kernels.base import Dynamics, Floats, Ints
from dpopt.core.criteria.balance import Balance, outflow, per_unit
from dpopt.core.criteria.criterion import Reduction, Stationary, single_block
from dpopt.core.criteria.cycles import Cycles, analyse
from dpopt.core.mdp import MDP
from dpopt.core.policy import Policy
from dpopt.errors import ModelError


@dataclass
class _Merged(Reduction):
    graph: Graph
    cycles: Cycles
    image: Ints  # the problem's state for each of the model's
    origin: Ints  # the model's pair behind each of the problem's; -1 to circle for ever

    def lift(self, answer: Answer) -> Answer:
        cycles, graph = self.cycles, self.graph
        value = answer.value[self.image] + cycles.potential + cycles.infinite
        taken = self.origin[answer.policy[answer.policy >= 0]]
        taken = taken[taken >= 0]
        policy = np.where(cycles.infinite != 0, cycles.policy, np.int32(-1))
        if cycles.inside.any():  # walk to the member that leaves, or else circle
            leaving = np.isin(np.arange(len(value)), graph.owner[taken])
            policy[graph.owner[cycles.inside]] = np.flatnonzero(cycles.inside)
            towards = graph.approach(leaving, cycles.inside)
            policy = np.where(towards >= 0, towards, policy)
        policy[graph.owner[taken]] = taken
        return Answer(value, policy, answer.bound)

    def value(self, value: Floats) -> Floats:
        merged = np.zeros(self.problem.model.states)
        merged[self.image] = value - self.cycles.potential
        merged[dyn.terminals(self.problem.model)] = 0.0
        return merged

    def policy(self, choice: Ints) -> Ints:
        score = np.where(np.isin(self.origin, choice[choice >= 0]), 1.0, -np.inf)
        return dyn.best_pairs(self.problem.model, np.where(self.origin < 0, 0.0, score))

    def order(self, states: Ints) -> Ints:
        return self.image[states].astype(np.int32)


@dataclass(frozen=True)
class Total(Stationary):
    """The expected total, undiscounted. Values may be infinite.

    Args:
        must_stop: count only policies that reach a terminal state with probability 1, as in a
            stochastic shortest path. Otherwise circling for free is allowed, and is worth 0.
    """

    must_stop: bool = False

    def describe(self, mdp: MDP) -> str:
        return f"expected total {mdp.amount_name}" + " until stopping" * self.must_stop

    def check(self, mdp: MDP) -> None:
        super().check(mdp)
        if self.must_stop and not dyn.terminals(mdp.dynamics).any():
            raise ModelError("must_stop needs a place to stop: list it in terminal (--terminal).")

    def under(self, policy: Policy) -> Dynamics:
        return dyn.mix(policy.mdp.dynamics, policy.weights)

    def reduction(self, mdp: MDP, model: Dynamics) -> Reduction:
        problem = Transient(model)
        graph = problem.graph
        if problem.acyclic and not graph.self_loops.any():
            return Reduction(problem)
        cycles = analyse(graph, mdp.states, self.must_stop)
        if cycles.usable.all() and not cycles.inside.any():
            return Reduction(problem)
        image, states = merge_components(cycles.component, graph.having(cycles.usable))
        pairs, reward = np.flatnonzero(cycles.usable & ~cycles.inside), model.reward
        if cycles.potential.any():
            reward = dyn.advantages(model, cycles.potential)[0]
        circling = np.arange(0 if self.must_stop else cycles.component.max() + 1)
        origin = np.concatenate([np.full(len(circling), -1), pairs])
        merged, order = dyn.rearrange(
            model,
            origin,
            owner=np.concatenate([circling, image[graph.owner[pairs]]]),
            reward=np.concatenate([np.zeros(len(circling)), reward[pairs]]),
            image=image,
            states=states,
        )
        return _Merged(Transient(merged), graph, cycles, image, origin[order])

    def time_in_states(self, mdp: MDP, chain: Dynamics, start: Floats) -> Floats:
        """Expected visits, which are infinite in a recurrent class that can be reached."""
        run = LongRun(chain)
        visits = run.passage.flows(start)
        reached = np.isin(run.label, run.label[reachable(chain, start) & run.recurrent])
        return np.where(run.recurrent, np.where(reached, np.inf, 0.0), visits)

    def occupancy(self, mdp: MDP, policy: Policy, start: Floats) -> Floats:
        visits, weights = self.time_in_states(mdp, self.chain(policy), start), policy.weights
        return np.where(weights > 0, visits[mdp.owner], 0.0) * weights * self.clock(mdp).time

    def balance(self, mdp: MDP) -> Balance:
        """Over the states of finite value; where circling is free, a row lets the flow rest."""
        model, graph = mdp.dynamics, Graph(mdp.dynamics)
        cycles = analyse(graph, mdp.states, self.must_stop)
        pairs = np.flatnonzero(cycles.usable)
        resting = np.flatnonzero((cycles.component >= 0) & (not self.must_stop))
        net = per_unit(outflow(model), self.clock(mdp).time)[pairs]
        return single_block(
            sp.vstack([net, dyn.selector(resting, model.states)], format="csr"),
            np.concatenate([self.per_occupancy(mdp, model.reward)[pairs], np.zeros(len(resting))]),
            np.concatenate([mdp.owner[pairs], resting]),
            np.concatenate([pairs, np.full(len(resting), -1)]),
            np.flatnonzero(graph.having(cycles.usable)),
        )
