"""From parameters to policy on models with pipelines: `python -m benchmarks.shifts [NAME ...]`.

Each runs in a process of its own, after a smaller one that loads the compiled code. `scipy_4` and
`scipy_5` are the baseline: value iteration on the perishable model, factored by hand.
"""

import multiprocessing
import resource
import sys
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.stats import binom, gamma, nbinom, norm, poisson

import dpopt as dp

COSTS = {"holding_cost": 1, "shortage_cost": 5, "waste_cost": 7, "unit_cost": 3}
DISCOUNTED = dp.Discounted(0.99)


def perishable(life, top=10):
    demand = dp.models.rounded(gamma(4))
    return dp.models.perishable_inventory(
        demand, shelf_life=life, lead_time=2, max_order=top, **COSTS
    )


def sell(stock, demand):
    """What is left of each age, oldest first, and the demand that is not met."""
    left = []
    for units in stock:
        left.append(np.maximum(units - demand, 0))
        demand = np.maximum(demand - units, 0)
    return left, demand


def by_scipy(life, top=10, discount=0.99):
    """One matrix over the ages serves every pipeline and order, as a product with a dense block.

    It stops by the span, at dpopt's default accuracy. Returns the states and the value from empty.
    """
    demand, units = dp.models.rounded(gamma(4)), top + 1
    ages = np.indices((units,) * life).reshape(life, -1, 1)  # oldest first
    (wasted, *kept), lost = sell(ages, demand.values)
    cost = COSTS["holding_cost"] * sum(kept) + COSTS["waste_cost"] * wasted
    cost = (cost + COSTS["shortage_cost"] * lost) @ demand.probabilities
    after = np.ravel_multi_index(kept, (units,) * (life - 1))
    entries = np.tile(demand.probabilities, len(after)), after.ravel()
    matrix = sp.csr_array((*entries, np.arange(0, after.size + 1, after.shape[1])))
    matrix.sum_duplicates()
    ordering, value = COSTS["unit_cost"] * np.arange(units), np.zeros((len(after), units))
    while True:
        ahead = discount * value.reshape(-1, units, units) + ordering  # kept, fresh, on order
        ahead = (matrix @ ahead.reshape(len(ahead), -1)).reshape(-1, units, units)
        new = cost[:, None] + ahead.min(axis=2)
        low, high = (discount / (1 - discount) * f(new - value) for f in (np.min, np.max))
        if (high - low) / 2 <= 1e-8 * (new.min() + low):
            return value.size, new[0, 0] + (low + high) / 2
        value = new


def two_products(top=10):
    """Half of those who find the second product sold out take the first, rounded down."""

    def day(a, b, demand_a, demand_b):
        left_b, unmet = sell(b, demand_b)
        left_a, _ = sell(a, demand_a + unmet // 2)
        return left_a, left_b

    def next_state(a, b, order_a, order_b, demand_a, demand_b):
        left_a, left_b = day(a, b, demand_a, demand_b)
        return left_a[1], order_a, left_b[1], order_b

    def profit(a, b, order_a, order_b, demand_a, demand_b):
        left_a, left_b = day(a, b, demand_a, demand_b)
        return sum(a) - sum(left_a) - 0.5 * order_a + sum(b) - sum(left_b) - 0.5 * order_b

    units = range(top + 1)
    return dp.MDP.from_equation(
        states={"a": [units] * 2, "b": [units] * 2},
        actions={"order_a": units, "order_b": units},
        noise={"demand_a": poisson(5), "demand_b": poisson(5)},
        next_state=next_state,
        reward=profit,
        start=(0, 0, 0, 0),
    )


def platelets(top=12):
    """Demand depends on the weekday, and some of an order arrives a day or two old."""
    shape, mean = np.array([3.5, 11, 7.2, 11.1, 5.9, 5.5, 2.2]), np.array([6, 7, 6, 6, 6, 3, 3])

    def shelf(stock, order, aged, older):
        aged = np.minimum(aged, order - older)
        arriving = 0, older, aged, order - older - aged
        return [np.minimum(s + a, top) for s, a in zip((*stock, 0), arriving, strict=True)]

    def next_state(day, stock, order, aged, older, demand):
        return (day + 1) % 7, sell(shelf(stock, order, aged, older), demand)[0][1:]

    def cost(stock, order, aged, older, demand):
        left, lost = sell(shelf(stock, order, aged, older), demand)
        return 10 * (order > 0) + sum(left) + 5 * left[0] + 20 * lost

    return dp.MDP.from_equation(
        states={"day": range(7), "stock": [range(top + 1)] * 3},
        actions={"order": range(top + 1)},
        noise={
            "aged": lambda order: binom(order, 0.3),
            "older": lambda order: binom(order, 0.2),
            "demand": lambda day: nbinom(shape[day], shape[day] / (shape[day] + mean[day])),
        },
        next_state=next_state,
        cost=cost,
        start=(0, 0, 0, 0),
    )


def dual_sourcing(top=10, lead_time=4):
    def next_state(stock, pipeline, fast, slow, demand):
        return np.clip(stock + fast + pipeline[0] - demand, -20, 40), *pipeline[1:], slow

    def cost(stock, fast, slow, demand):
        left = stock + fast - demand
        return 10 * fast + 5 * slow + np.maximum(left, 0) + 19 * np.maximum(-left, 0)

    units = range(top + 1)
    return dp.MDP.from_equation(
        states={"stock": range(-20, 41), "pipeline": [units] * (lead_time - 1)},
        actions={"fast": units, "slow": units},
        noise={"demand": poisson(4)},
        next_state=next_state,
        cost=cost,
        start=(0,) * lead_time,
    )


def review(kind, fixed_cost, scale=1000):
    demand = {0: 0.5, 8 * scale: 0.5}
    if kind == "normal":
        demand = dp.models.rounded(norm(5 * scale, scale))
    costs = {"holding_cost": 1, "backorder_cost": 9, "unit_cost": 2, "fixed_cost": fixed_cost}
    return dp.models.periodic_review(demand, **costs)


# The model, the arguments of a smaller one to warm up with, and the criterion.
CASES = {
    "perishable_4": (partial(perishable, 4), [8], DISCOUNTED),
    "scipy_4": (partial(by_scipy, 4), [3], None),
    "perishable_5": (partial(perishable, 5), [6], DISCOUNTED),
    "scipy_5": (partial(by_scipy, 5), [3], None),
    "two_products": (two_products, [6], DISCOUNTED),
    "platelets": (platelets, [5], dp.Discounted(0.95)),
    "dual_sourcing": (dual_sourcing, [5], dp.Average()),
    **{
        f"{kind}_{fixed}_{name}": (partial(review, kind, fixed), [400], criterion)
        for kind in ("normal", "lumpy")
        for fixed in (0, 640, 5000)
        for name, criterion in (("average", dp.Average()), ("discounted", DISCOUNTED))
    },
}


def measure(name):
    build, smaller, criterion = CASES[name]
    for arguments in (smaller, []):
        began, cpu = time.perf_counter(), time.process_time()
        found = build(*arguments)
        built = time.perf_counter()
        if criterion:
            found = len(found.states), dp.solve(found, criterion).objective
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    building = f"{built - began:.2f}" if criterion else ""
    print(
        f"| {name} | {found[0]:,} | {building} | {time.perf_counter() - began:.2f} | "
        f"{time.process_time() - cpu:.2f} | {peak:.2f} | {found[1]:.4f} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Model | States | Build, s | In all, s | CPU, s | Process, GB | Optimum |")
    print("| --- " * 7 + "|", flush=True)
    for name in sys.argv[1:] or CASES:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=[name])
        process.start()
        process.join()
