"""Lost sales with lead time 10, far too large to list: `python -m benchmarks.approximate`."""

import resource
from functools import partial
from time import perf_counter

import numpy as np
from scipy.stats import poisson

import dpopt as dp
from dpopt import approximate as ap

MEAN, GOAL = 5, dp.Average()
SEARCH = {"runs": 100, "periods": 500}
describe = partial(
    dp.models.lost_sales_system, poisson(MEAN), lead_time=10, holding_cost=1, shortage_cost=9
)


def base_stock(state, level, cap=np.inf):
    return np.clip(level - sum(state), 0, cap)


def projected_stock(state):
    """Three features of a smoothed forecast of the stock in each coming period."""
    stock, features = 0, [1]
    for arriving in state:
        stock = stock + arriving
        features += [stock, stock**2, np.exp(-stock / 3)]
        stock = 1.5 * np.logaddexp(0, (stock - MEAN) / 1.5)
    return features


def race(name, method):
    began = perf_counter()
    result = method()
    learnt = perf_counter()
    test = result.simulate()
    low, high = test.interval
    print(
        f"{name:<26} cost {test.objective:.3f} ({low:.3f} to {high:.3f})  learnt in "
        f"{learnt - began:4.1f} s, tested in {perf_counter() - learnt:4.1f} s  "
        f"{result.facts.get('parameters', '')}",
        flush=True,
    )
    return result, low, high


def main() -> None:
    began, system = perf_counter(), describe()
    any_order = describe(max_order=100)  # the model's own bound on orders would cap the plain rule
    print(f"The grid of states has {system.states.size:.1e} points.")
    levels = {"level": range(50, 66)}
    plain, plain_low, _ = race(
        "best base-stock", lambda: ap.policy_search(any_order, GOAL, base_stock, levels, **SEARCH)
    )
    both = {"level": range(54, 62), "cap": range(4, 7)}
    capped, _, _ = race(
        "best capped base-stock", lambda: ap.policy_search(system, GOAL, base_stock, both, **SEARCH)
    )
    _, _, fitted_high = race(
        "fitted value iteration",
        lambda: ap.fitted_value_iteration(system, GOAL, projected_stock, base=capped, samples=5000),
    )
    seconds = perf_counter() - began
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"In all {seconds:.0f} s, with a peak of {megabytes:.0f} MB.")
    assert "at the end of its range" not in plain.facts | capped.facts
    assert fitted_high < plain_low


if __name__ == "__main__":
    main()
