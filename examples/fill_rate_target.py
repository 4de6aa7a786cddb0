"""Inventory under a fill-rate target, when nobody can say what a lost sale costs.

The target takes the place of a shortage cost, and its shadow price says which cost it implies.
"""

import numpy as np
from scipy.stats import poisson

import dpopt as dp

DEMAND = 5
costs = {"holding_cost": 1, "fixed_cost": 20, "lead_time": 1, "capacity": 35}
store = dp.models.lost_sales(poisson(DEMAND), shortage_cost=0, **costs)
target = [store.metric("fill_rate") >= 0.95]

solution = dp.solve(store, dp.Average(), subject_to=target)
print(solution.summary(12), end="\n\n")

# A store that dislikes tossing coins pays a little more.
plain = dp.solve(store, dp.Average(), subject_to=target, deterministic=True)
print(f"Without randomising: {dp.policy_rule(plain)}, for {plain.cost_of_determinism:.3f} more.\n")

print(dp.frontier(store, dp.Average(), "fill_rate", between=(0.9, 0.99), max_points=8), end="\n\n")

# With the implied cost for each lost unit, and no target, the same policy is optimal.
implied = solution.constraints["shadow_price"][0] / DEMAND
print(f"The target values a lost sale at {implied:.2f}.")
priced = dp.models.lost_sales(poisson(DEMAND), shortage_cost=implied, **costs)
ours = dp.evaluate(priced, dp.Average(), solution.policy)

assert np.isclose(ours.objective, dp.solve(priced, dp.Average()).objective)
assert np.isclose(solution.metrics["fill_rate"], 0.95)
assert plain.metrics["fill_rate"] >= 0.95
assert solution.metrics["at_capacity"] < 1e-9, "the capacity does not shape the answer"
