# %% [markdown]
# # Lesson 3: from value iteration to policy iteration
#
# Modified policy iteration follows each backup with m - 1 evaluation sweeps of its greedy policy.
# With m = 1 it is value iteration, and with m = ∞ it is policy iteration. An evaluation sweep reads
# one action in each state, so it is much cheaper than a backup.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import dpopt as dp

mdp = dp.models.automobile()  # 40 ages of car, and 41 actions in each


def run(discount, m, **options):
    method = {"method": "modified_policy_iteration", "m": m}
    if m == "∞":
        method = {"method": "policy_iteration"}
    return dp.solve(mdp, dp.Discounted(discount), tol=1e-4, **method, **options)


DEPTHS = [1, 5, 20, "∞"]
runs = {f"m = {m}": run(0.95, m, history=True) for m in DEPTHS}
dp.plots.convergence(runs)

counts = [solution.iterations for solution in runs.values()]
assert counts[0] > counts[1] > counts[2] >= counts[3]
assert all(abs(s.value - runs["m = ∞"].value).max() < 2e-4 for s in runs.values())

# %% [markdown]
# Fewer iterations need not mean less time. Compare both, as the discount nears 1.

# %%
table = pd.DataFrame(
    {"discount": discount, "m": m, "iterations": s.iterations, "ms": round(1000 * s.seconds, 1)}
    for discount in (0.9, 0.99, 0.999)
    for m in DEPTHS
    for s in [run(discount, m)]
)
print(table.set_index(["discount", "m"]).unstack(sort=False))

# %% [markdown]
# Value iteration's own error shrinks like γᵏ. The classical stopping rule waits for that, so it
# needs ten times the backups for each further 9. By default dpopt stops on the span of the change
# in a backup, which shrinks as fast as the chain mixes, whatever γ is. Policy iteration
# hardly notices γ at all.

# %%
classical = {
    discount: dp.solve(
        mdp, dp.Discounted(discount), "value_iteration", tol=1e-4, stop="classical"
    ).iterations
    for discount in (0.9, 0.99, 0.999)
}
print("backups under the classical rule:", classical)
assert classical[0.999] > 9 * classical[0.99] > 81 * classical[0.9]
assert run(0.999, 1).iterations < classical[0.999] / 5
assert run(0.999, "∞").iterations <= 10

plt.show()
