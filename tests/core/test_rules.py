import numpy as np
import pytest

import dpopt as dp
from dpopt.core.policy import MixedPolicy
from dpopt.core.policy_forms import as_policy

SHOP = dp.models.puterman_inventory(capacity=9)
QUEUE = dp.models.admission_control(4, 5, 3, 2, capacity=12)


def plane(**states):
    return dp.MDP.from_equation(
        states=states,
        actions=["a", "b"],
        next_state=lambda **all_: [all_[n] for n in states],
        cost=0,
    )


def rule_of(mdp, policy, periods=None):
    return dp.policy_rule(as_policy(mdp, policy, periods))


def reorder(point, level):
    return lambda stock: level - stock if stock <= point else 0


def test_order_up_to():
    rule = rule_of(SHOP, reorder(2, 7))
    assert (rule, rule.kind) == ("order up to 7 when stock is 2 or less", "(s, S)")
    assert rule_of(SHOP, reorder(6, 7)).kind == "base-stock"
    assert rule_of(SHOP, [7, 6, 4, 0, 1, 0, 2, 0, 0, 0]) is None


def test_a_randomised_reorder_point():
    assert rule_of(SHOP, [7, 6, {0: 0.75, 5: 0.25}, 0, 0, 0, 0, 0, 0, 0]) == (
        "order up to 7 when stock is 1 or less; "
        "but at 2 order 0 with probability 0.75 or order 5 with probability 0.25"
    )


def test_base_stock_in_the_inventory_position():
    mdp = dp.models.lost_sales(
        2, lead_time=2, holding_cost=1, shortage_cost=9, capacity=8, max_order=8
    )
    rule = rule_of(mdp, lambda state: max(6 - sum(state), 0))
    assert rule == "order up to 6 when the inventory position is below it"


def test_a_randomised_threshold():
    policy = ["admit"] * 7 + [{"admit": 0.033, "reject": 0.967}] + ["reject"] * 5
    assert rule_of(QUEUE, policy) == (
        "admit when queue is below 7; at 7 admit with probability 0.033; otherwise reject"
    )


def test_a_rule_that_holds_only_in_part_says_so():
    near_the_bound = ["admit"] * 3 + ["reject"] * 8 + ["admit", "reject"]
    assert rule_of(QUEUE, near_the_bound).endswith("below 3; otherwise reject (while queue <= 10)")
    unreached = ["admit"] * 3 + ["reject", "admit"] + ["reject"] * 8
    assert rule_of(QUEUE, unreached).endswith("(in the states reached from the start)")


@pytest.mark.parametrize("seed", range(30))
def test_a_switching_curve_is_found_exactly_when_there_is_one(seed):
    rng = np.random.default_rng(seed)
    edges = rng.integers(1, 6, 4)
    edges = np.sort(edges)[:: rng.choice([1, -1])] if seed % 2 else edges
    rule = rule_of(plane(x=range(6), y=range(4)), lambda s: "ab"[int(s.x >= edges[s.y])])
    steps = np.diff(edges)
    if (steps > 0).any() and (steps < 0).any():
        assert rule is None
    elif steps.any():
        assert rule.parameters["curve"].tolist() == edges.tolist()
        assert rule.parameters["actions"] == ["a", "b"]
    else:
        assert rule.parameters["thresholds"] == [edges[0]]


def test_a_boundary_in_three_variables():
    mdp = plane(x=range(4), y=range(4), z=range(4))
    rule = rule_of(mdp, lambda s: "ab"[s.x + s.y < s.z + 2])
    assert (
        rule
        == "a beyond a monotone boundary, where x is high and y is high and z is low; otherwise b"
    )


def test_priority_needs_one_ranking_for_all_states():
    mdp = dp.models.priority_queue([1, 1, 1], [9, 9, 9], capacity=2)

    def first_of(order):
        return lambda queues: next((k for k in order if queues[k]), 0)

    assert rule_of(mdp, first_of([2, 0, 1])) == "serve by priority: 2, then 0, then 1"
    assert rule_of(mdp, lambda queues: int(np.argmax(queues))) is None


def test_periods_and_mixtures():
    early, late = reorder(2, 7), reorder(0, 3)
    assert rule_of(SHOP, [early, early, late], 3) == (
        "in periods 0-1, order up to 7 when stock is 2 or less; "
        "in period 2, order up to 3 when stock is 0 or less"
    )
    mixture = MixedPolicy([(0.25, as_policy(SHOP, early)), (0.75, as_policy(SHOP, late))])
    assert "stock is 2 or less] with probability 0.25" in dp.policy_rule(mixture)


def test_most_policies_have_no_rule():
    for mdp in (dp.models.random_model(), dp.models.machine_maintenance(), dp.models.automobile()):
        assert dp.policy_rule(dp.solve(mdp, dp.Average())) is None
