# %% [markdown]
# # Lesson 2: value iteration against policy iteration
#
# A 4x4 grid has its goal in a corner. Each step costs 1, and the discount is 0.99.

# %%
import matplotlib.pyplot as plt

import dpopt as dp

LAYOUT = """
    ....
    ....
    ....
    ...G
"""
mdp, criterion = dp.models.gridworld(LAYOUT), dp.Discounted(0.99)

# %% [markdown]
# Value iteration looks one step further ahead with each backup, so the goal's value spreads by one
# cell a backup. The far corner is six steps away.

# %%
by_values = dp.solve(mdp, criterion, "value_iteration", history=True)
dp.plots.snapshots(by_values, iterations=[1, 2, 4, 6])

far_corner = -sum(0.99**step for step in range(6))
assert abs(by_values.value[0, 0] - far_corner) < 1e-9
assert abs(by_values.history.values[0, 0][6] - far_corner) < 1e-9

# %% [markdown]
# Policy iteration finds the exact value of a policy, and then acts greedily on it. Its first policy
# walks into a wall for ever, which is worth -100. With no chance in the moves it is no quicker:
# each improvement still reaches only the next cells.

# %%
by_policies = dp.solve(mdp, criterion, "policy_iteration", history=True)
dp.plots.snapshots(by_policies)
print(f"{by_values.iterations} backups, or {by_policies.iterations} policies")
assert abs(by_policies.value - by_values.value).max() < 1e-9

# %% [markdown]
# Now let a third of the moves slip sideways. Value iteration only approaches its limit, while
# policy iteration lands on it after a few policies.

# %%
slippery = dp.models.gridworld(LAYOUT, slip=1 / 3)
runs = [
    dp.solve(slippery, criterion, method, history=True)
    for method in ("value_iteration", "policy_iteration")
]
print(f"on ice: {runs[0].iterations} backups, or {runs[1].iterations} policies")
assert runs[0].iterations > 5 * runs[1].iterations

dp.plots.convergence(runs)
plt.show()
