"""Every approximate method on one lost-sales model, measured against the exact optimum."""

from time import perf_counter

import numpy as np
import pandas as pd
from scipy.stats import poisson
from sklearn.ensemble import ExtraTreesRegressor

import dpopt as dp
from dpopt import approximate as ap

data = {"demand": poisson(5), "lead_time": 2, "holding_cost": 1, "shortage_cost": 9}
mdp = dp.models.lost_sales(**data, capacity=20, max_order=8)  # no optimal policy needs more
any_order = dp.models.lost_sales(**data, capacity=20)  # but a plain base-stock rule does
goal, quartic = dp.Average(), ap.polynomial(4)


def base_stock(state, level, cap=8):
    return np.clip(level - state.stock - state.pipeline_0, 0, cap)


levels = {"level": range(12, 21)}
base = ap.policy_search(mdp, goal, base_stock, levels)
log = ap.collect(mdp, 100_000, base, exploration=0.5)
trees = ExtraTreesRegressor(5)
ap.q_learning(mdp, goal, steps=1)  # compiles the loop, which is no part of the race
ap.linear_program(mdp, goal, quartic)

runners = {
    "best base-stock rule": lambda: ap.policy_search(
        any_order, goal, base_stock, levels | {"cap": [20]}
    ),
    "base-stock with a cap on orders": lambda: ap.policy_search(
        mdp, goal, base_stock, levels | {"cap": range(4, 9)}
    ),
    "linear program": lambda: ap.linear_program(mdp, goal, quartic),
    "fitted value iteration": lambda: ap.fitted_value_iteration(mdp, goal, quartic),
    "fitted value iteration, trees": lambda: ap.fitted_value_iteration(
        mdp, goal, regressor=trees, iterations=20
    ),
    "fitted Q-iteration on a log": lambda: ap.fitted_q_iteration(log, goal, quartic, model=mdp),
    "least-squares policy iteration": lambda: ap.least_squares_policy_iteration(
        mdp, goal, quartic, conservative=True
    ),
    "Q-learning, 200,000 steps": lambda: ap.q_learning(mdp, goal, steps=200_000),
    "Q-learning, 2,000,000 steps": lambda: ap.q_learning(mdp, goal),
    "SARSA": lambda: ap.sarsa(mdp, goal),
    "actor-critic": lambda: ap.actor_critic(mdp, goal),
    "rollout of base-stock": lambda: ap.rollout(mdp, goal, base),
    "tree search over base-stock": lambda: ap.tree_search(mdp, goal, base, depth=2),
    "search and refit": lambda: ap.alpha_zero(mdp, goal, quartic, base=base, depth=1, iterations=3),
}

rows = {}
for name, run in runners.items():
    began = perf_counter()
    result = run()
    result.policy.to_frame()  # the search methods do their work when asked for actions
    seconds = perf_counter() - began
    rows[name] = seconds, result.evaluation.objective, 100 * result.relative_loss
race = pd.DataFrame.from_dict(rows, "index", columns=["seconds", "cost", "true loss %"])

print(f"{mdp}\nThe optimal cost is {base.optimum.objective:.4f}.\n")
print(race.sort_values("seconds").round(3).to_string())

assert abs(base.optimum.objective - 6.0936) < 1e-4
loss = race["true loss %"]
assert loss["rollout of base-stock"] < 1 < 3 < loss["best base-stock rule"]
assert loss.idxmax() == "best base-stock rule"
