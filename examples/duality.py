# %% [markdown]
# # Lesson 1: the primal, the dual and their prices
#
# A machine wears out week by week. We may leave it alone, overhaul it or replace it, and we want
# the least cost per week in the long run.

# %%
from fractions import Fraction

import matplotlib.pyplot as plt

import dpopt as dp

mdp, criterion = dp.models.machine_maintenance(), dp.Average()

# %% [markdown]
# The primal asks for values that no action can beat. The dual asks how to share out time among
# states and actions. Each constraint of one is a variable of the other.

# %%
print(dp.teaching.programs(mdp, criterion))

# %% [markdown]
# Both are ordinary cvxpy problems, and strong duality says that they have the same optimum.

# %%
lp = dp.formulate(mdp, criterion)
primal, dual = lp.primal.solve(), lp.dual.solve()
print(f"primal {primal:.4f}, dual {dual:.4f}")
assert abs(primal - dual) < 1e-6

# %% [markdown]
# In fractions there is no "nearly": two feasible points with equal objectives are both optimal.

# %%
exact = dp.teaching.exact(mdp, criterion)
print(exact)
assert exact.objective == Fraction(5000, 3)
assert exact.occupancy["major_wear", "overhaul"] == Fraction(2, 21)

# %% [markdown]
# Complementary slackness: an action is used only where its constraint is tight.

# %%
slackness = dp.teaching.slackness(mdp, criterion)
print(slackness)
assert (slackness.table["product"] == 0).all()

# %% [markdown]
# A slack is a price. Replacing a badly worn machine is 2000/3 too dear, so a discount of 660 on it
# changes nothing, and one of 670 changes the policy.

# %%
offer = mdp.pairs.isin([("major_wear", "replace")])
for discount, best in ((660, "overhaul"), (670, "replace")):
    cheaper = mdp.with_amounts(costs=mdp.amounts - discount * offer)
    assert dp.solve(cheaper, criterion).policy["major_wear"] == best

# %% [markdown]
# An occupancy is a price too. We overhaul in 2 weeks out of 21, so if an overhaul costs 21 more,
# the average week costs 2 more.

# %%
overhaul = mdp.pairs.isin([("major_wear", "overhaul")])
dearer = mdp.with_amounts(costs=mdp.amounts + 21 * overhaul)
assert dp.teaching.exact(dearer, criterion).objective == exact.objective + 2

# %%
dp.plots.flow(dp.solve(mdp, criterion))
plt.show()
