# %% [markdown]
# # Lesson 5: policy iteration is simplex
#
# | In the dual program | In the decision process |
# | --- | --- |
# | a basis | a deterministic policy |
# | its multipliers | that policy's values |
# | a reduced cost | an action's advantage |
# | a pivot | a change of action in one state |
#
# Howard's taxi driver chooses, in each of three towns, how to find the next fare.

# %%
from fractions import Fraction

import matplotlib.pyplot as plt

import dpopt as dp

mdp, criterion = dp.models.taxicab(), dp.Average()
dantzig, bland, howard = (
    dp.teaching.pivots(mdp, criterion, rule) for rule in ("dantzig", "bland", "howard")
)
print(dantzig, bland, howard, sep="\n\n")

# %% [markdown]
# All three climb to the same basis. Howard's rule makes a pivot in every state at once, and so
# takes fewer steps.

# %%
assert dantzig.bases[-1] == bland.bases[-1] == howard.bases[-1]
assert howard.objectives == [Fraction(46, 5), Fraction(434, 33), Fraction(1588, 119)]
assert howard.steps < dantzig.steps

# %% [markdown]
# Its bases are exactly the policies of policy iteration.

# %%
table = dp.teaching.iteration_table(mdp, criterion, "policy_iteration")
print(table)
for basis, (_, policy) in zip(howard.bases, table.actions.iterrows(), strict=True):
    assert basis == [f"x({state}, {action})" for state, action in policy.items()]

# %% [markdown]
# With two states we can watch from the primal's side. Each line is an action, and each crossing is
# the value of a policy. Only the optimal policy's value is feasible for the primal.

# %%
dp.plots.feasible_region(dp.models.toymaker(), dp.Discounted(0.8))
plt.show()
