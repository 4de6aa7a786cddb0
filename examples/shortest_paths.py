# %% [markdown]
# # Lesson 7: shortest paths as flows and potentials
#
# A shortest path problem is a decision process with nothing left to chance. Its dual sends one unit
# of flow from the source at the least cost. Its primal gives each node a potential, and pulls the
# source as far from the target as the lengths of the edges allow.

# %%
import matplotlib.pyplot as plt
import networkx as nx

import dpopt as dp

graph = nx.DiGraph()
graph.add_weighted_edges_from(
    [
        ("depot", "mill", 2),
        ("depot", "ford", 4),
        ("mill", "pass", 7),
        ("mill", "bridge", 5),
        ("ford", "pass", 3),
        ("ford", "bridge", 2),
        ("pass", "port", 3),
        ("bridge", "port", 3),
    ],
    weight="cost",
)
mdp, criterion = dp.MDP.from_graph(graph, start="depot"), dp.Total()
print(dp.teaching.programs(mdp, criterion))

# %% [markdown]
# The potentials are the distances to the target, which backward induction finds too.

# %%
exact = dp.teaching.exact(mdp, criterion)
plan = dp.backward_induction(graph, "depot", "port")
print(plan)
assert exact.value.to_dict() == nx.shortest_path_length(graph, target="port", weight="cost")
assert exact.objective == plan.objective == 9

# %% [markdown]
# A vertex of the dual is a policy, so the flow comes out whole, with no need to ask for that. An
# edge's slack is its length less the drop in potential along it, and only edges with none carry
# flow. The cheapest first step, to the mill, has a slack of 1: greed would lose that much.

# %%
slackness = dp.teaching.slackness(mdp, criterion)
print(slackness)
edges = slackness.table.set_index(["state", "action"])
assert set(edges["occupancy"]) == {0, 1}
assert list(edges.index[edges["occupancy"] == 1]) == list(nx.utils.pairwise(plan.path))
assert edges["slack"]["depot", "mill"] == 1

dp.plot(plan)
plt.show()
