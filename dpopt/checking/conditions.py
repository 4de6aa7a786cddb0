"""The optimality conditions of linear programming, measured on the model's own transitions.

Nothing here uses the balance matrix or the solvers' arrays: a mistake in those could make every
method agree on a wrong answer.
"""

import numpy as np
import pandas as pd

from dpopt.checking.report import condition_table
from dpopt.criteria import Average, FiniteHorizon
from dpopt.kernels.base import Floats
from dpopt.problems import dynamics as dyn
from dpopt.results.solution import Solution

ROUNDING = 1e-9


def conditions(primal: Solution, dual: Solution) -> pd.DataFrame:
    """How far the value of `primal` and the occupancy of `dual` are from each condition.

    The flow starts from every state of finite value, so that all of them are tested.
    """
    mdp, criterion, worth = primal.mdp, primal.criterion, primal.mdp.sign * primal.value.to_numpy()
    finite = np.isfinite(worth)
    start = finite / max(finite.sum(), 1)
    flow = criterion.occupancy(mdp, dual.policy, start) if finite.any() else np.zeros(len(primal.q))
    circling = np.isinf(flow)  # for free, for ever
    flow = np.where(circling, 0.0, flow)
    time = np.concatenate(
        [np.broadcast_to(criterion.clock(s.mdp).time, len(s.mdp.owner)) for s in primal.stages]
    )
    rate = np.concatenate(
        [criterion.per_occupancy(s.mdp, s.mdp.dynamics.reward) for s in primal.stages]
    )
    visits = flow / time
    imbalance, exits = _balance(primal, visits, circling, start)
    size = max(np.abs(s.value[np.isfinite(s.value)]).max(initial=0.0) for s in primal.stages)
    bound = (primal.error_bound + dual.error_bound) * (
        time.max() if isinstance(criterion, Average) else 1
    )
    per_pair = 2 * bound + ROUNDING * max(size, np.abs(rate * time)[flow > 0].max(initial=0.0))
    gap = abs(start[finite] @ worth[finite] - flow @ rate - exits)
    rows = {
        "primal feasibility": (max(0.0, -primal.slack.min()), per_pair),
        "dual feasibility": (max(0.0, -flow.min()), 0.0),
        "flow balance": (imbalance, ROUNDING * max(visits.max(), 1.0)),
        "duality gap": (gap, per_pair + ROUNDING * (flow @ np.abs(rate))),
        "complementary slackness": (
            np.abs(visits[flow > 0] @ primal.slack[flow > 0]),
            per_pair * visits.sum(),
        ),
    }
    return condition_table(rows)


def _balance(
    primal: Solution, visits: Floats, circling: np.ndarray, start: Floats
) -> tuple[float, float]:
    """The largest gap between a state's inflow and outflow, and the value of all flow that ends."""
    criterion, stages = primal.criterion, primal.stages
    cuts = np.cumsum([len(stage.mdp.owner) for stage in stages])[:-1]
    worst, exits, inflow = 0.0, 0.0, start
    for (mdp, value, _), used, endless in zip(
        stages, np.split(visits, cuts), np.split(circling, cuts), strict=True
    ):
        model = mdp.dynamics
        onward = np.bincount(model.row_of_pair, used * criterion.clock(mdp).carry, model.rows)
        arriving = onward @ dyn.row_matrix(model)
        if not isinstance(criterion, FiniteHorizon):
            inflow = arriving if isinstance(criterion, Average) else start + arriving
        ends = dyn.terminals(model) | (np.bincount(mdp.owner, endless, model.states) > 0)
        outflow = np.bincount(mdp.owner, used, model.states)
        worst = max(worst, np.abs(outflow - inflow)[~ends].max(initial=0.0))
        if isinstance(criterion, FiniteHorizon):
            exits, inflow = exits + inflow[ends] @ value[ends], arriving
    return worst, exits + (
        inflow @ stages[-1].ahead if isinstance(criterion, FiniteHorizon) else 0.0
    )
