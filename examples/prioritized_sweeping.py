# %% [markdown]
# # Lesson 4: prioritized sweeping
#
# On this 20x20 grid only the goal pays. Value iteration updates every cell in each backup, though
# at first nearly all of them do not change. Prioritized sweeping always updates the cell with the
# largest Bellman residual, and so works outwards from the goal.

# %%
import matplotlib.pyplot as plt

import dpopt as dp

rows = ["." * 20] * 20
rows[6], rows[13], rows[19] = "...." + "#" * 16, "#" * 16 + "....", "G" + "." * 19
mdp = dp.models.gridworld("\n".join(rows), step_reward=0, rewards={"G": 1}, slip=0.05)
criterion = dp.Discounted(0.98)

# %% [markdown]
# For both methods an iteration is as many updates as there are cells. Prioritized sweeping also
# pays for its queue, and for one full backup per iteration that measures the error.

# %%
synchronous, prioritized = (
    dp.solve(mdp, criterion, method, tol=1e-4, history=True)
    for method in ("value_iteration", "prioritized_sweeping")
)
print(f"{synchronous.iterations} synchronous iterations, or {prioritized.iterations} prioritized")
assert abs(synchronous.value - prioritized.value).max() < 2e-4
assert synchronous.iterations > 2 * prioritized.iterations

# %% [markdown]
# After the same number of updates, value iteration has barely left the goal.

# %%
_, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
informed = []
for ax, run in zip(axes, (synchronous, prioritized), strict=True):
    third = run.history[2]
    dp.plots.gridworld(third, ax).set_title(f"{run.method}, iteration 3", loc="left")
    informed.append((third.value > 0).sum())
print("cells with a positive value:", *informed)
assert informed[1] > 10 * informed[0]

dp.plots.convergence([synchronous, prioritized])
plt.show()
