"""Two more families, which `auto` was never tuned on, and three models from the library."""

import numpy as np
import scipy.sparse as sp
from scipy.stats import binom, gamma, poisson

import dpopt as dp
from benchmarks.workloads import Workload, all_pairs, pack


def savings(assets=300, incomes=15, discount=0.98):
    """Choose next period's assets while income follows a persistent chain."""
    state, keep = all_pairs(assets * incomes, assets)
    held, income = np.divmod(state, incomes)
    spent = 1.01 * 0.05 * held + np.exp((income - incomes / 2) / incomes) - 0.05 * keep
    state, keep, income, spent = (x[spent > 0] for x in (state, keep, income, spent))
    steps = np.arange(-3, 4)
    successors = keep[:, None] * incomes + np.clip(income[:, None] + steps, 0, incomes - 1)
    return pack(state, keep, np.log(spent), successors, binom.pmf(steps + 3, 6, 0.5), discount)


def machine_park(levels=16, machines=4, discount=0.999):
    """One machine at a time wears a step further; one crew may renew any of them."""
    shape = (levels,) * machines
    state, crew = all_pairs(levels**machines, machines + 1)
    wear = np.array(np.unravel_index(state, shape))
    cost = (0.02 * np.arange(1, machines + 1)) @ wear**2 + 40.0 * (crew < machines)
    wear[crew == np.arange(machines)[:, None]] = 0
    steps = np.eye(machines + 1, machines, dtype=int)
    successors = [np.ravel_multi_index(wear + step[:, None], shape, "clip") for step in steps]
    chances = np.append(np.full(machines, 0.1), 1 - 0.1 * machines)
    return pack(state, crew, -cost, np.stack(successors, 1), chances, discount)


def _unpacked(mdp, discount):
    arrays = mdp.owner, mdp.action_codes, mdp.dynamics.reward, sp.csr_matrix(mdp.transitions)
    return Workload(*arrays, discount)


def car_rental():
    return _unpacked(dp.models.car_rental(), 0.9)


def periodic_review():
    costs = {"fixed_cost": 64, "holding_cost": 1, "backorder_cost": 9}
    return _unpacked(dp.models.periodic_review(poisson(40), **costs), 0.99)


def perishable():
    costs = {"unit_cost": 3, "holding_cost": 1, "shortage_cost": 5, "waste_cost": 7}
    demand = dp.models.rounded(gamma(4))
    mdp = dp.models.perishable_inventory(demand, shelf_life=3, lead_time=2, max_order=10, **costs)
    return _unpacked(mdp, 0.99)


HELD_OUT = (savings, machine_park)
LIBRARY = (car_rental, periodic_review, perishable)
