from xml.etree import ElementTree

import pandas as pd
from scipy.stats import poisson

import dpopt as dp
from dpopt.solvers.results.summary import Summary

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


def test_a_summary_as_text_and_as_html():
    table = pd.DataFrame({"mean": [0.5, 12.25]}, pd.Index(["<b>", "a & b"], name="state"))
    summary = Summary("<Title>", {"rule": "x < 1", "error bound": "0"}, [table], ["<i>", "End."])
    assert str(summary).splitlines() == [
        *("<Title>", "  rule         x < 1", "  error bound  0", ""),
        *("state  mean", "  <b>  0.50", "a & b 12.25", ""),
        *("<i>", "End."),
    ]
    tree = ElementTree.fromstring(summary._repr_html_())
    assert [text for text in tree.itertext() if text.strip()] == [
        *("<Title>", "rule", "x < 1", "error bound", "0"),
        *("state", "mean", "<b>", "0.5", "a & b", "12.25", "<i>", "End."),
    ]
    assert [cell.text for cell in tree.findall(".//td[@class='number']")] == ["0.5", "12.25"]
