"""Every library model under every criterion at a ladder of sizes, with any jump in time flagged.

    python -m benchmarks.ladder [--most STATES] [--criterion NAME] [FAMILY ...]

Each rung has about twice the states of the last. A cliff is a rung whose CPU time for each
transition is over JUMP times that of the rung below, and which a user would notice.
"""

import argparse
import time

import numpy as np
from scipy import stats

import dpopt as dp
from benchmarks import workloads
from dpopt.algorithms.chains import dynamics as dyn

JUMP, NOTICED, LIMIT = 4.0, 0.5, 20.0  # a ratio; seconds; seconds for one solve
M = dp.models


def root(states, variables):
    return max(round(states ** (1 / variables)), 2)


def slippery(states, seed=0):
    """A grid with a random reward in each cell, and so with many places that are nearly best."""
    work = workloads.maze(side := root(states, 2))
    rewards = np.random.default_rng(seed).random(side**2)[work.state]
    moves = work.transitions.tolil()
    goal = np.flatnonzero(work.reward == 0)
    moves[goal] = moves[goal + 4]
    return dp.MDP.from_pairs(work.state, work.action, moves.tocsr(), rewards=rewards)


def walled(states):
    cells = np.random.default_rng(0).choice([".", "#"], (root(states, 2),) * 2, p=[0.9, 0.1])
    cells[::5], cells[:, ::2] = ".", "."
    cells[0, 0], cells[-1, 0] = "S", "G"
    return M.gridworld("\n".join(map("".join, cells)), slip=0.2)


def jobs(states):
    return np.random.default_rng(0).integers(1, 20, round(np.log2(states))).tolist()


def demand(mean):
    return stats.poisson(mean)


STOCK = {"holding_cost": 1, "backorder_cost": 9, "fixed_cost": 60}
# Each takes the rough count of states. Where the pairs grow as its square, it takes a root of that.
FAMILIES = {
    "periodic_review": lambda n: M.periodic_review(demand(n**0.7 / 20), **STOCK),
    "seasonal_inventory": lambda n: M.seasonal_inventory(
        [demand(n**0.6 / 20 * k) for k in (1, 3, 2, 1)], **STOCK
    ),
    "lot_sizing": lambda n: M.lot_sizing(
        [round(n**0.6 / 20) * k for k in (1, 3, 2, 1)], setup_cost=50, holding_cost=1
    ),
    "lost_sales": lambda n: M.lost_sales(
        demand(root(n, 3) / 4), holding_cost=1, shortage_cost=9, lead_time=3
    ),
    "perishable_inventory": lambda n: M.perishable_inventory(
        demand(root(n, 4) / 3),
        shelf_life=3,
        lead_time=2,
        holding_cost=1,
        shortage_cost=5,
        waste_cost=7,
        max_order=root(n, 4) - 1,
    ),
    "admission_control": lambda n: M.admission_control(0.99, 1, n / 4, 1, capacity=n),
    "service_rate_control": lambda n: M.service_rate_control(
        1, [0.5, 0.9, 1.5], [0, 10, 1000], 0.01, capacity=n
    ),
    "slow_server": lambda n: M.slow_server(1.08, 1, 0.1, capacity=n // 2),
    "parallel_queues": lambda n: M.parallel_queues(2.9, [1, 2], [1, 2], capacity=root(n, 2)),
    "priority_queue": lambda n: M.priority_queue([0.49, 0.98], [1, 2], [1, 3], capacity=root(n, 2)),
    "tandem_queues": lambda n: M.tandem_queues(
        1, [[0.8, 1.2], [0.7, 1.1]], [[0, 5], [0, 4]], [1, 2], capacity=root(n, 2)
    ),
    "criss_cross": lambda n: M.criss_cross([0.9, 0.9], [2, 2, 1], capacity=root(n, 3)),
    "n_network": lambda n: M.n_network([1.3, 0.4], [1, 1], 0.6, [3, 1], capacity=root(n, 2)),
    "single_machine": lambda n: M.single_machine(jobs(n), 1, [3 * k for k in jobs(n)]),
    "stochastic_jobs": lambda n: M.stochastic_jobs(jobs(n / 4), machines=2),
    "job_acceptance": lambda n: M.job_acceptance(n // 4, [0.3, 0.3, 0.3], [9, 5, 1], [3, 2, 1]),
    "replacement": lambda n: M.replacement(
        demand(5), failure_level=n, preventive_cost=50, failure_cost=500
    ),
    "dynamic_pricing": lambda n: M.dynamic_pricing(n // 4, [10, 8, 5], [2, 4, 9]),
    "gridworld": walled,
    "car_rental": lambda n: M.car_rental(cars=min(root(n / 24, 2), 60)),
    "gambler": lambda n: M.gambler(goal=round(n**0.65)),
    "forest": lambda n: M.forest(ages=n),
    "puterman_inventory": lambda n: M.puterman_inventory(capacity=round(n**0.6)),
    "random_model": M.random_model,
    "slippery": slippery,
}
CRITERIA = {
    "discounted": lambda mdp: dp.Discounted(rate=0.01) if mdp.continuous else dp.Discounted(0.99),
    "patient": lambda mdp: dp.Discounted(rate=1e-5) if mdp.continuous else dp.Discounted(0.99999),
    "average": lambda mdp: dp.Average(),
    "total": lambda mdp: dp.Total(),
    "finite": lambda mdp: dp.FiniteHorizon(len(mdp.periods) or 50),
}


def seconds(mdp, criterion):
    """NaN if the criterion does not apply to the model, and inf if there is no answer."""
    started = time.process_time()
    try:
        dp.solve(mdp, CRITERIA[criterion](mdp), time_limit=LIMIT, progress=False)
    except dp.ModelError:
        return np.nan
    except dp.ConvergenceError:
        return np.inf
    return time.process_time() - started


def climb(name, criteria, most):
    """Print a line for each criterion. Returns the count of cliffs."""
    rungs = [2_500 * 2**k for k in range(int(np.log2(most / 2_500)) + 1)]
    models, cliffs = [FAMILIES[name](states) for states in rungs], 0
    sizes = [dyn.transitions(mdp.dynamics) for mdp in models]
    print(f"{name:33}" + "".join(f"{len(mdp.states):>9,} " for mdp in models))
    for criterion in criteria:
        if np.isnan(seconds(models[0], criterion)):  # this also loads the kernels
            continue
        line, last = f"  {criterion:31}", np.inf
        for mdp, size in zip(models, sizes, strict=True):
            taken = seconds(mdp, criterion)
            cliffs += (cliff := not taken <= max(JUMP * last * size, NOTICED))
            line, last = f"{line}{taken:9.3f}{'!' if cliff else ' '}", taken / size
            if not np.isfinite(taken):
                break
        print(line, flush=True)
    return cliffs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--most", type=int, default=80_000)
    parser.add_argument("--criterion", action="append", choices=CRITERIA)
    asked = parser.parse_args()
    found = sum(climb(name, asked.criterion or CRITERIA, asked.most) for name in asked.families)
    print(f"{found} cliffs, marked !")
