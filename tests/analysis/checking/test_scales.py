"""The cross-check where values differ hugely in size."""

import numpy as np
import pytest

import dpopt as dp
from benchmarks import workloads
from tests import oracle

STAYING = np.eye(3)[:, None].repeat(2, axis=1)
PENALISED = dp.MDP.from_arrays(STAYING, costs=[[1, 1.01], [1e12, 1e12], [0, 0]])


def test_a_huge_value_excuses_nothing_elsewhere():
    assert not dp.crosscheck(PENALISED, dp.Discounted(0.999), policy=[1, 0, 0]).agree
    assert not dp.crosscheck(PENALISED, dp.Discounted(0.99), value=[101, 1e14, 0]).agree
    assert dp.crosscheck(PENALISED, dp.Discounted(0.999), policy=[0, 0, 0]).agree


def test_noise_on_a_zero_is_no_disagreement():
    assert dp.crosscheck(PENALISED, dp.Discounted(0.99), value=[100, 1e14, 1e-12]).agree


@pytest.mark.parametrize("states", [30, 400])
@pytest.mark.parametrize("penalty", [1e9, 1e17])
def test_most_actions_forbidden_by_a_penalty(penalty, states):
    work = workloads.garnet(states, 6, 3)
    costs = np.where(work.action < 2, work.reward, penalty)
    mdp = dp.MDP.from_pairs(work.state, work.action, work.transitions, costs=costs)
    assert dp.crosscheck(mdp, dp.Discounted(0.9)).verdict.startswith("PASSED: all 7")


@pytest.mark.parametrize("limits", [[], ["blocking <= 1%"]])
def test_a_long_queue_that_is_nearly_always_short(limits):
    """Presolve made HiGHS call this program unbounded."""
    queue = dp.models.admission_control(1, 5, 3, 0.2, capacity=60)
    assert dp.crosscheck(queue, dp.Average(), subject_to=limits).verdict.startswith("PASSED: all")


def test_a_total_that_no_stopping_policy_attains():
    rows = [["s", "earn", "s", 1, 1], ["s", "stop", "end", 1, 0], ["t", "stop", "end", 1, 2]]
    assert dp.crosscheck(oracle.model(rows, terminal=["end"]), dp.Total(must_stop=True)).agree


def test_summary_explains_infinite_totals():
    assert "infinite in 2 of 3 states" in repr(dp.solve(PENALISED, dp.Total()))
