# %% [markdown]
# # Lesson 6: why a constraint makes the optimal policy random
#
# A toymaker can advertise a toy that is in favour, and do research when it is not. Both cost
# money that the rewards already allow for, but now that money comes out of a fixed budget.

# %%
from fractions import Fraction

import matplotlib.pyplot as plt

import dpopt as dp

table = dp.models.toymaker().to_frame()
table["spend"] = table["action"].map({"do_nothing": 0, "advertise": 2, "research": 3})
mdp, criterion = dp.MDP.from_table(table), dp.Average()
budget = [mdp.metric("spend") <= 1.75]

# %% [markdown]
# The occupancies of all policies form a polytope, whose vertices are the deterministic policies. A
# linear objective is best at a vertex. The budget cuts off the best one, and the cut makes new
# vertices on the edges between two policies.

# %%
dp.plots.polytope(mdp, criterion, subject_to=budget)

# %% [markdown]
# In algebra: the budget adds an equation, so a basis has one variable more than there are states.
# Some state must use two actions.

# %%
print(dp.explain(mdp, criterion, subject_to=budget))
exact = dp.teaching.exact(mdp, criterion, subject_to=budget)
assert (exact.occupancy > 0).sum() == len(mdp.states) + 1

# %% [markdown]
# No deterministic policy within the budget does as well.

# %%
mixed = dp.solve(mdp, criterion, subject_to=budget)
pure = dp.solve(mdp, criterion, subject_to=budget, deterministic=True)
print(f"randomised {mixed.objective:.4f}, deterministic {pure.objective:.4f}")
assert abs(mixed.objective - exact.objective) < 1e-8
assert mixed.objective > pure.objective + 0.1

# %% [markdown]
# The budget's shadow price is the slope of the trade-off curve. Charge that price for spending, and
# the two actions tie, so that mixing them loses nothing.

# %%
price = exact.shadow_prices.iloc[0]
assert price == Fraction(3, 8)
charged = mdp.with_amounts(mdp.amounts - float(price) * mdp.metrics["spend"])
assert dp.solve(charged, criterion).optimal_actions["out_of_favour"] == ["do_nothing", "research"]

dp.plot(dp.frontier(mdp, criterion, "spend"))
plt.show()
