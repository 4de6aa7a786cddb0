"""A 20-year maintenance plan for a road network, with a budget for each year.

The table describes one kilometre, with invented figures in thousands a year. Its `cost` is what
the agency and the road's users pay together, and `spend` is the agency's part. Over many kilometres
a probability is a share of the network, so a budget limits the expected spend per kilometre.
"""

from pathlib import Path

import numpy as np

import dpopt as dp

road = dp.read(Path(__file__).resolve().parent.parent / "models" / "road_maintenance.csv")
today = {"very_good": 0.2, "good": 0.25, "fair": 0.25, "poor": 0.2, "failed": 0.1}
# Without a cost for handing over a worn road, the last years would neglect it.
plan = dp.FiniteHorizon(
    20, 0.96, terminal_value={"good": 15, "fair": 45, "poor": 90, "failed": 220}
)

budgets = [10] * 5 + [6] * 15
solution = dp.solve(
    road, plan, start=today, subject_to=[road.metric("spend").each_period() <= budgets]
)
years = solution.constraints.set_index("period")
print(years[["limit", "usage", "shadow_price", "valid_from", "valid_to"]].round(3), end="\n\n")
print("The first year's work:", solution.policy.at(0).to_frame(), sep="\n", end="\n\n")

unlimited = dp.solve(road, plan, start=today)
print(f"The budgets cost {solution.objective - unlimited.objective:.1f} per kilometre in all.")
print(f"With no budget, the first year would spend {unlimited.measure('spend[0]'):.1f}.")

# One more unit of budget is worth most in this year, and its price says how much.
year = years["shadow_price"].idxmin()
more = np.array(budgets, float)
more[year] = (budgets[year] + years["valid_to"][year]) / 2
richer = dp.solve(road, plan, start=today, subject_to=[road.metric("spend").each_period() <= more])
saving = (solution.objective - richer.objective) / (more[year] - budgets[year])
print(f"One more unit in year {year} saves {saving:.2f}.")

assert (years["usage"] <= years["limit"] + 1e-7).all()
assert np.isclose(saving, -years["shadow_price"][year])
