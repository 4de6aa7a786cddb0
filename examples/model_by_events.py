"""Rates and events: how many hospital beds to hold back for emergencies."""

import dpopt as dp

BEDS = 12

mdp = dp.MDP.from_events(
    states={"occupied": range(BEDS + 1)},
    actions=["book", "defer"],
    feasible=lambda occupied, action: (occupied < BEDS) | (action == "defer"),
    events={
        "emergency": {"rate": 1, "when": lambda occupied: occupied < BEDS, "change": 1},
        "planned": {"rate": 2, "when": lambda action: action == "book", "change": 1},
        "discharge": {"rate": lambda occupied: occupied / 4, "change": -1},
        "diverted": {"rate": 1, "when": lambda occupied: occupied == BEDS, "change": 0, "cost": 10},
        "deferred": {"rate": 2, "when": lambda action: action == "defer", "change": 0, "cost": 1},
    },
    metrics={"diverted": "diverted", "beds_in_use": lambda occupied: occupied},
    start=0,
)
solution = dp.solve(mdp, dp.Average())
print(dp.policy_rule(solution))
print(solution.metrics)

low, high = dp.simulate(solution, confidence=0.999).interval
assert dp.policy_rule(solution).parameters["thresholds"][0] < BEDS
assert low < solution.objective < high
