"""Each contestant converts the workload, untimed, and returns the call to time.

That call returns each state's value, or its gain.
"""

import copy
import warnings
from itertools import pairwise

import mdpsolver
import mdptoolbox.mdp
import numpy as np
import stormpy
from quantecon.markov import DiscreteDP, backward_induction
from stormpy import datastructures, environments, models

import dpopt as dp

TOL, ITERATIONS, PERIODS = 1e-4, 10**7, 100


def goals(work):
    """States that absorb for free, which end a total."""
    stays = np.asarray(work.transitions[np.arange(len(work.state)), work.state]).ravel() == 1
    return np.flatnonzero(np.bincount(work.state, ~stays | (work.reward != 0)) == 0)


def ours(work, kind, method="auto", tol=TOL):
    criterion = {
        "discounted": dp.Discounted(work.discount),
        "average": dp.Average(),
        "total": dp.Total(),
        "finite": dp.FiniteHorizon(PERIODS, work.discount),
    }[kind]
    terminal = goals(work).tolist() if kind == "total" else None

    def run():
        arrays = work.state, work.action, work.transitions
        mdp = dp.MDP.from_pairs(*arrays, rewards=work.reward, terminal=terminal)
        return dp.solve(mdp, criterion, method, tol).value.to_numpy()

    return run


def quantecon(work, kind, method):
    model = DiscreteDP(work.reward, work.transitions, work.discount, work.state, work.action)
    if kind == "finite":
        return lambda: backward_induction(model, PERIODS)[0][0]
    return lambda: model.solve(method, epsilon=2 * TOL, max_iter=ITERATIONS).v


def _by_state(work, items):
    cuts = np.flatnonzero(np.diff(work.state, prepend=-1, append=-1))
    return [items[first:last] for first, last in pairwise(cuts)]


def mdpsolver_(work, kind, method):
    matrix = work.transitions
    chances, columns = (
        _by_state(work, [row.tolist() for row in np.split(array, matrix.indptr[1:-1])])
        for array in (matrix.data, matrix.indices)
    )
    rewards, loaded = _by_state(work, work.reward.tolist()), mdpsolver.model()
    loaded.mdp(work.discount, rewards, tranMatProbs=chances, tranMatColumns=columns)
    used = []

    def run():
        if used:
            raise RuntimeError("a second solve would start from the first one's answer")
        used.append(True)
        loaded.solve(method, TOL, criterion=kind)
        value = np.array(loaded.getValueVector())
        if kind == "discounted":
            return value
        pair = np.searchsorted(work.state, 0) + loaded.getAction(0)
        return work.reward[pair] + (matrix[[pair]] @ value)[0] - value[0]

    return run


def pymdptoolbox(work, kind, method):
    """It needs every action in every state; a missing one repeats the state's first."""
    first = np.flatnonzero(np.diff(work.state, prepend=-1))
    count = np.diff(first, append=len(work.state))
    pairs = [first + np.where(action < count, action, 0) for action in range(count.max())]
    matrices, rewards = (
        [work.transitions[p] for p in pairs],
        np.stack([work.reward[p] for p in pairs], 1),
    )
    mdptoolbox.mdp._util.check = lambda *_: None  # its check makes a dense states x states array
    mdptoolbox.mdp.ValueIteration._boundIter = lambda *_: None  # and this loops over the states
    warnings.simplefilter("ignore")
    solver = getattr(mdptoolbox.mdp, method)(matrices, rewards, work.discount, epsilon=TOL)
    solver.max_iter = ITERATIONS

    def run():
        fresh = copy.copy(solver)
        fresh.run()
        value = np.array(fresh.V)  # right only up to a constant, which one backup supplies
        change = (
            np.max(
                [r + work.discount * (P @ value) for P, r in zip(matrices, rewards.T, strict=True)],
                0,
            )
            - value
        )
        return value + (change.min() + change.max()) / 2 / (1 - work.discount)

    return run


def storm(work, kind, method, precision):
    """Rewards become costs of 0 or more, which is what Storm takes."""
    entries, states = work.transitions.tocoo(), work.transitions.shape[1]
    builder = datastructures.SparseMatrixBuilder[float](0, 0, 0, False, True, 0)
    starts = np.flatnonzero(np.diff(work.state, prepend=-1))
    builder.add_next_values(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), starts.tolist()
    )
    labels = models.StateLabeling(states)
    for name, members in (("init", [0]), ("goal", goals(work).tolist())):
        labels.add_label(name)
        labels.set_states(name, datastructures.BitVector(states, members))
    top = max(work.reward.max(), 0.0)
    costs = {"": models.SparseRewardModel[float](None, (top - work.reward).tolist())}
    parts = models.SparseModelComponents[float](builder.build(), labels, costs)
    model = models.SparseMdp[float](parts)
    formula = stormpy.parse_properties("Rmin=? [LRA]" if kind == "average" else 'Rmin=? [F "goal"]')
    environment = stormpy.Environment()
    solver = environment.solver().min_max()
    solver.method = getattr(environments.MinMaxMethod, method.upper())
    solver.precision = stormpy.Rational(precision)

    def run():
        result = stormpy.model_checking(model, formula[0], environment=environment)
        return top - np.array(result.get_finite_value_vector())

    return run


# In the order most likely to set a time that the rest must beat.
PEERS = {
    "discounted": {
        "QuantEcon MPI": (quantecon, "mpi"),
        "QuantEcon PI": (quantecon, "pi"),
        "QuantEcon VI": (quantecon, "vi"),
        "mdpsolver MPI": (mdpsolver_, "mpi"),
        "pymdptoolbox VI": (pymdptoolbox, "ValueIteration"),
    },
    "average": {"Storm": (storm, "topological", 1e-8), "mdpsolver MPI": (mdpsolver_, "mpi")},
    "total": {
        "Storm VI": (storm, "value_iteration", 1e-9),
        "Storm topological": (storm, "topological", 1e-9),
        "Storm OVI": (storm, "optimistic_value_iteration", 1e-7),
    },
    "finite": {"QuantEcon": (quantecon, None)},
}
