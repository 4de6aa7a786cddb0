"""Limits that only a policy which never stops can meet."""

import pickle

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from tests import oracle

COLUMNS = ["state", "action", "next_state", "probability", "reward", "permits", "waiting"]
OFFICE = [
    ["door", "queue", "stuck", 1, 0, 0, 0],
    ["door", "permit", "done", 1, 0, 1, 0],
    ["stuck", "wait", "stuck", 1, -1, 0, 1],
]


def office(*more, costs=False):
    mdp = dp.MDP.from_table(
        pd.DataFrame([*OFFICE, *more], columns=COLUMNS), terminal=["done"], start="door"
    )
    return mdp.with_amounts(costs=-mdp.amounts) if costs else mdp


@pytest.mark.parametrize("costs", [False, True])
@pytest.mark.parametrize("method", ["auto", "policy_iteration", "dual_lp"])
@pytest.mark.parametrize(
    ("limits", "permits"),
    [
        (["permits <= 0"], 0),
        (["permits == 0.25"], 0.25),
        (["permits <= 0.5", "permits >= 0.5"], 0.5),
        (["waiting >= 5", "permits <= 0"], 0),
        (["waiting >= 5", "permits == 0.75"], 0.75),
    ],
)
def test_the_optimum_is_infinite(limits, permits, method, costs):
    solution = dp.solve(office(costs=costs), dp.Total(), method, subject_to=limits)
    assert solution.objective == (np.inf if costs else -np.inf)
    assert solution.metrics.to_dict() == {"permits": pytest.approx(permits), "waiting": np.inf}
    assert "infinite" in repr(pickle.loads(pickle.dumps(solution)))


def test_a_start_from_which_no_total_is_finite():
    asked = {"start": "stuck", "subject_to": ["permits <= 0"]}
    assert dp.solve(office(), dp.Total(), **asked).objective == -np.inf
    with pytest.raises(dp.InfeasibleError, match="waiting is infinite"):
        dp.solve(office(), dp.Total(), start="stuck", subject_to=["permits <= 0", "waiting <= 9"])


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        (["permits <= -1"], [0]),
        (["permits <= -1", "waiting <= 9"], [0]),
        (["permits <= 0", "waiting <= 9"], [1, np.inf]),
        (["permits >= 2"], [1]),
    ],
)
def test_a_conflict_counts_the_policies_that_never_stop(limits, best):
    with pytest.raises(dp.InfeasibleError) as caught:
        dp.solve(office(), dp.Total(), subject_to=limits)
    assert (caught.value.conflict, caught.value.best) == (limits[: len(best)], best)


def test_the_advice_for_a_frontier_works():
    mdp, asked = office(), {"subject_to": ["permits <= 0"]}
    with pytest.raises(dp.ModelError, match="never stops does"):
        dp.frontier(mdp, dp.Total(), "waiting", **asked)
    with pytest.raises(dp.InfeasibleError, match="cannot go below 1"):
        dp.frontier(mdp, dp.Total(must_stop=True), "waiting", **asked)
    assert dp.frontier(mdp, dp.Average(), "waiting", **asked).table["objective"].min() == -1


def test_a_deterministic_policy_is_preferred():
    asked = {"criterion": dp.Total(), "deterministic": True}
    assert dp.solve(office(), subject_to=["permits <= 0.5"], **asked).policy["door"] == "queue"
    with pytest.raises(dp.ModelError, match="leave out deterministic"):
        dp.solve(office(), subject_to=["permits == 0.5"], **asked)


def test_a_cycle_whose_amounts_offset_each_other_is_not_ruled_out():
    mdp = office(
        ["door", "trade", "buy", 1, 0, 0, 0],
        ["buy", "on", "sell", 1, -1, 1, 0],
        ["sell", "on", "buy", 1, -1, -2, 0],
    )
    with pytest.raises(dp.ModelError, match="never stops may"):
        dp.solve(mdp, dp.Total(), subject_to=["permits <= -1"])


@pytest.mark.parametrize("seed", range(40))
def test_one_limit_is_infeasible_only_if_every_policy_breaks_it(seed):
    mdp, rng = oracle.random_model(seed, range(-3, 0), True, False), np.random.default_rng(seed)
    fuel = rng.choice([0.0, 0.0, 1.0, 2.0], mdp.dynamics.pairs)
    ends = np.setdiff1d(np.arange(len(mdp.states)), mdp.owner).tolist()
    arrays = mdp.owner, mdp.action_codes, mdp.transitions, mdp.amounts
    mdp = dp.MDP.from_pairs(*arrays, metrics={"fuel": fuel}, terminal=ends, start=0)
    for side, relation, aim in ((1, "<=", "min fuel"), (-1, ">=", "max fuel")):
        end = dp.solve(mdp, dp.Total(), objective=aim).objective
        for limit in (0.1, 0.7, 3.1):
            asked = {"subject_to": [f"fuel {relation} {limit}"]}
            if side * end > side * limit:
                with pytest.raises(dp.InfeasibleError) as caught:
                    dp.solve(mdp, dp.Total(), **asked)
                assert caught.value.best == [pytest.approx(end)]
                continue
            try:
                used = dp.solve(mdp, dp.Total(), **asked).metrics["fuel"]
            except dp.ModelError as error:
                used = limit if "as near as you like" in str(error) else np.nan
            assert side * used <= side * limit + 1e-8
