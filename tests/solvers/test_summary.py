from scipy.stats import poisson

import dpopt as dp

COSTS = {"holding_cost": 1, "backorder_cost": 9, "fixed_cost": 64}


def test_a_long_table_keeps_the_start_and_the_busiest_states():
    solution = dp.solve(dp.models.periodic_review(poisson(10), **COSTS), dp.Average())
    busiest = solution.stationary_distribution.drop(0).nlargest(4).index
    assert list(solution.summary(5).tables[0].index) == sorted([0, *busiest])


def test_a_long_rule_is_wrapped():
    mdp = dp.models.seasonal_inventory([poisson(mean) for mean in (5, 20, 9, 30)], **COSTS)
    solution = dp.solve(mdp, dp.FiniteHorizon(4))
    assert max(map(len, str(solution).splitlines())) <= 100
    assert dp.policy_rule(solution) in " ".join(str(solution).split())
