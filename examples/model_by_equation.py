"""A system equation: two products that share a truck, so that ordering together pays."""

import numpy as np
from scipy.stats import poisson

import dpopt as dp

SHELF = 12


def period_cost(level, demand):
    return np.maximum(level - demand, 0) + 12 * np.maximum(demand - level, 0)


mdp = dp.MDP.from_equation(
    states={"tea": range(SHELF + 1), "coffee": range(SHELF + 1)},
    actions={"order_tea": range(SHELF + 1), "order_coffee": range(SHELF + 1)},
    post_decision={
        "t": lambda tea, order_tea: tea + order_tea,
        "c": lambda coffee, order_coffee: coffee + order_coffee,
    },
    feasible=lambda t, c: (t <= SHELF) & (c <= SHELF),
    noise={"t_demand": poisson(1), "c_demand": poisson(2)},
    next_state=lambda t, c, t_demand, c_demand: (
        np.maximum(t - t_demand, 0),
        np.maximum(c - c_demand, 0),
    ),
    cost=[
        lambda order_tea, order_coffee: 15 * (order_tea + order_coffee > 0),
        lambda t, t_demand: period_cost(t, t_demand),
        lambda c, c_demand: period_cost(c, c_demand),
    ],
    metrics={"trucks": lambda order_tea, order_coffee: order_tea + order_coffee > 0},
    start=(0, 0),
)
together = dp.solve(mdp, dp.Average())
print(together.policy.to_series().unstack().iloc[:5, :5])

alone = [
    dp.models.lost_sales(poisson(mean), holding_cost=1, shortage_cost=12, fixed_cost=15)
    for mean in (1, 2)
]
apart = sum(dp.solve(one, dp.Average()).objective for one in alone)
print(f"Together {together.objective:.2f} a period, apart {apart:.2f}.")
# The next state depends only on the two levels, so the orders that reach them share one row.
assert len(np.unique(mdp.transitions.toarray(), axis=0)) == (SHELF + 1) ** 2
assert together.objective < apart
