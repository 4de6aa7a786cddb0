"""The traces are the algorithms that they are named for."""

from fractions import Fraction as F
from itertools import pairwise

import numpy as np
import pytest

import dpopt as dp
from dpopt.teaching import exact, iteration_table, pivots
from dpopt.teaching.simplex import Basis, StandardForm
from tests.teaching.test_exact import CASES, small_models


@pytest.mark.parametrize("case", CASES)
def test_every_rule_climbs_to_the_optimum(case):
    for mdp, criterion, start in small_models(case, 5):
        best = exact(mdp, criterion, start=start).optimum
        for rule in ("dantzig", "bland", "howard")[: 3 - isinstance(criterion, dp.Average)]:
            trace = pivots(mdp, criterion, rule, start=start)
            assert trace.objectives == sorted(trace.objectives)
            assert trace.objectives[-1] == best


def test_each_rule_picks_by_the_advantages_of_the_current_policy():
    mdp, criterion = (
        dp.models.random_model(states=6, actions=4, successors=3, seed=3),
        dp.Discounted(0.9),
    )
    worst = np.argmin(mdp.amounts.reshape(6, 4), axis=1).tolist()
    for rule in ("dantzig", "bland", "howard"):
        trace = pivots(mdp, criterion, rule, initial_policy=worst)
        assert trace.steps > 1
        for step, entering in trace.table.groupby("step"):
            value = trace.values.loc[step - 1].to_numpy(float)
            gain = (mdp.amounts + 0.9 * mdp.transitions @ value - value[mdp.owner]).reshape(6, 4)
            wanted = {
                "dantzig": [divmod(gain.argmax(), 4)],
                "bland": [divmod((gain > 1e-9).argmax(), 4)],
                "howard": [(s, row.argmax()) for s, row in enumerate(gain) if row.max() > 1e-9],
            }[rule]
            assert entering["enters"].tolist() == [f"x({s}, {a})" for s, a in wanted]


@pytest.mark.parametrize("criterion", [dp.Average(), dp.Discounted(0.9)])
def test_howard_s_rule_visits_the_policies_of_policy_iteration(taxicab, criterion):
    trace = pivots(taxicab, criterion, "howard")
    policies = iteration_table(taxicab, criterion, "policy_iteration").actions
    assert trace.bases == [
        [f"x({s}, {a})" for s, a in row.items()] for _, row in policies.iterrows()
    ]


def test_the_taxicab_s_gains(taxicab):
    assert pivots(taxicab, dp.Average(), "howard").objectives == [
        F(46, 5),
        F(434, 33),
        F(1588, 119),
    ]


def test_beale_s_program_does_not_cycle():
    rows = [
        [1, 0, 0, F(1, 4), -8, -1, 9],
        [0, 1, 0, F(1, 2), -12, F(-1, 2), 3],
        np.eye(7)[[2, 5]].sum(0),
    ]
    columns = [{i: F(a) for i, a in enumerate(column) if a} for column in zip(*rows, strict=True)]
    program = StandardForm(
        columns, [0, 0, 0, F(3, 4), -20, F(1, 2), -6], [F(0), F(0), F(1)], range(7)
    )
    assert np.dot(Basis.optimal(program, range(3)).solution, program.reward) == F(5, 4)


def test_howard_s_rule_refuses_what_is_no_basis():
    mdp = dp.MDP.from_arrays([[[1, 0]], [[0, 1]]], rewards=[[1], [2]])
    with pytest.raises(dp.ModelError, match="one recurrent class"):
        pivots(mdp, dp.Average(), "howard")
    with pytest.raises(dp.ModelError, match="Did you mean 'dantzig'"):
        pivots(mdp, dp.Average(), "danzig")


def test_policy_iteration_s_table_ends_at_the_optimal_policy():
    table = iteration_table(dp.models.toymaker(), dp.Discounted(0.9), "policy_iteration")
    assert table.values.round(1).to_numpy().tolist() == [[15.5, 5.6], [22.2, 12.3]]


@pytest.mark.parametrize("criterion", [dp.Average(), dp.FiniteHorizon(4)])
def test_value_iteration_s_table_is_the_plain_recursion(criterion):
    table = iteration_table(dp.models.toymaker(), criterion, iterations=4)
    by_hand = [[6, -3], [8.2, -1.7], [10.22, 0.23], [12.222, 2.223]]
    assert table.values.loc[1:].to_numpy() == pytest.approx(np.array(by_hand))


def test_the_bounds_on_the_gain_close_in(maintenance):
    low, high = iteration_table(maintenance, dp.Average()).progress.to_numpy().T
    assert all(a <= b + 1e-9 for a, b in pairwise([*low, 5000 / 3, *high[::-1]]))
