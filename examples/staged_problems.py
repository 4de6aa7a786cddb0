"""Four deterministic problems, each solved by backward induction on a graph."""

from itertools import product

import networkx as nx

import dpopt as dp

# The stagecoach: cross four stages of country for the least insurance premium.
premiums = {
    "A": {"B": 2, "C": 4, "D": 3},
    "B": {"E": 7, "F": 4, "G": 6},
    "C": {"E": 3, "F": 2, "G": 4},
    "D": {"E": 4, "F": 1, "G": 5},
    "E": {"H": 1, "I": 4},
    "F": {"H": 6, "I": 3},
    "G": {"H": 3, "I": 3},
    "H": {"J": 3},
    "I": {"J": 4},
}
country = nx.DiGraph((u, v, {"cost": c}) for u, legs in premiums.items() for v, c in legs.items())
journey = dp.backward_induction(country, "A", "J")
for stage in reversed(range(4)):
    print(journey.stage(stage), end="\n\n")
routes = ["".join(route.path) for route in journey.optimal_paths()]
print(journey, f"All best routes: {routes}", sep="\n", end="\n\n")
assert (journey.objective, routes) == (11, ["ACEHJ", "ADEHJ", "ADFIJ"])

# A knapsack: a stage is an item, the state is the room left, and the action is how many to take.
weights, worths, room = [2, 3, 5, 7], [9, 14, 24, 31], 13


def packings(item, left):
    for count in range(left // weights[item] + 1):
        yield count, left - count * weights[item], count * worths[item]


sack = dp.staged_graph(room, packings, len(weights), amount="worth")
load = dp.backward_induction(sack, (0, room), reward="worth")
print(load, end="\n\n")
assert load.objective == max(
    sum(n * worth for n, worth in zip(counts, worths, strict=True))
    for counts in product(range(7), repeat=4)
    if sum(n * weight for n, weight in zip(counts, weights, strict=True)) <= room
)

# Equipment replacement: the graph of ages has cycles, so a horizon of six years unrolls it.
price, upkeep, resale = 1000, [60, 80, 120], {1: 800, 2: 600, 3: 500}
ages = nx.MultiDiGraph()
for age, worth in resale.items():
    ages.add_edge(age, 1, action="replace", cost=price - worth + upkeep[0])
    if age < 3:
        ages.add_edge(age, age + 1, action="keep", cost=upkeep[age])
upgrades = dp.backward_induction(ages, 1, horizon=6, terminal_value=lambda age: -resale[age])
print(upgrades, end="\n\n")
assert upgrades.objective == 720  # twice a three-year life at 760, less the first machine's 800

# Wagner and Whitin: an edge from i to j is one order, in period i, that lasts until period j.
demand = [69, 29, 36, 61, 61, 26, 34, 67, 45, 67, 79, 56]
setup = [85, 102, 102, 101, 98, 114, 105, 86, 119, 110, 98, 114]
lots = nx.DiGraph()
for first in range(12):
    for end in range(first + 1, 13):
        holding = sum(wait * units for wait, units in enumerate(demand[first:end]))
        lots.add_edge(first, end, action=sum(demand[first:end]), cost=setup[first] + holding)
orders = dp.backward_induction(lots, 0, 12)
print(orders)
assert (orders.objective, orders.actions) == (864, [98, 97, 121, 112, 67, 135])
