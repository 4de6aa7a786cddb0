import inspect
import pickle
import pydoc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dpopt as dp
from benchmarks import workloads

P = np.array([[[0.5, 0.5], [1, 0]], [[0, 1], [0.25, 0.75]]])
R = np.array([[1.0, 0.5], [0.0, 2.0]])
NAMES = {"states": ["low", "high"], "actions": ["wait", "act"]}


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (changed(P, (1, 1), [0.2, 0.7]), R, "action 'act' in state 'high' add to 0.9"),
        (changed(P, (0, 1), [1.5, -0.5]), R, "action 'act' in state 'low' leads to 'high' is -0.5"),
        (changed(P, (0, 0, 0), np.nan), R, "action 'wait' in state 'low' leads to 'low' is nan"),
        (changed(P, (1, 0), 0), R, "add to 0, .*reward of -inf"),
        (changed(P, (1, 1), [0.333, 0.666]), R, "normalize=True"),
        (P, changed(R, (1, 0), np.nan), "reward of action 'wait' in state 'high' is nan"),
        (P, changed(R, (1, 0), np.inf), "is inf"),
        (P, changed(R, 1, -np.inf), "In state 'high' every action's reward is -inf"),
        (P, R[0], r"rewards has shape \(2,\)"),
        (np.ones((3, 2, 2)) / 2, R, "transpose"),
        ([[1, 2], [3]], R, "equal length"),
    ],
)
def test_faults_are_named(transitions, rewards, message):
    with pytest.raises(dp.ModelError, match=message):
        dp.MDP.from_arrays(transitions, rewards=rewards, **NAMES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": [0, 0, 2]}, r"state\[2\] is 2"),
        ({"state": ["a", "a", "b"]}, r"states=\["),
        ({"action": ["x", "x", "y"]}, "action 'x' in state 0 twice"),
        ({"action": [0, 1]}, "3 entries but action has 2"),
        ({"transitions": np.eye(2)}, "2 rows, but there are 3"),
        ({"costs": [1, 1, 1]}, "not both"),
        ({"metrics": {"fuel": [1, np.nan, 0]}}, "metric 'fuel' of action 1 in state 0"),
        ({"durations": [1, 0, 1]}, "must be positive"),
        ({"terminal": [5]}, "no state 5"),
        ({"start": {0: 0.5}}, "add to 0.5"),
        ({"states": ["a", "a"]}, "'a' twice"),
    ],
)
def test_faults_in_pairs(change, message):
    good = {"state": [0, 0, 1], "action": [0, 1, 0], "transitions": np.eye(2)[[0, 1, 1]]}
    with pytest.raises(dp.ModelError, match=message):
        dp.MDP.from_pairs(**good | {"rewards": [1, 2, 3]} | change)


@pytest.mark.parametrize("discount", [1, -0.1, 1.5, np.nan, "0.9", None, True])
def test_discount_outside_its_range(discount):
    with pytest.raises(dp.ModelError, match="discount"):
        dp.Discounted(discount)


def test_normalize_rescales_rounded_rows():
    mdp = dp.MDP.from_arrays(changed(P, (1, 1), [0.333, 0.666]), rewards=R, normalize=True)
    np.testing.assert_allclose(mdp.transitions.toarray()[3], [1 / 3, 2 / 3])


def test_an_unavailable_action_is_left_out():
    mdp = dp.MDP.from_arrays(changed(P, (1, 0), 0), costs=changed(R, (1, 0), np.inf), **NAMES)
    assert mdp.actions("high") == ["act"]
    assert dp.solve(mdp, dp.Discounted(0.5)).policy["high"] == "act"


def test_rewards_per_transition_are_weighted():
    mdp = dp.MDP.from_arrays(P, rewards=np.broadcast_to([4.0, 8.0], P.shape))
    np.testing.assert_allclose(mdp.amounts, [6, 4, 8, 7])


def test_the_callers_arrays_are_neither_changed_nor_kept():
    matrix = sp.csr_matrix(([0.25, 0.5, 0.25, 0.0, 1.0], [1, 0, 1, 0, 1], [0, 3, 5]), (2, 2))
    rewards, before = np.array([1.0, 2.0]), matrix.copy()
    mdp = dp.MDP.from_pairs([1, 0], [0, 0], matrix, rewards=rewards)
    assert (matrix.data.tolist(), matrix.indices.tolist()) == (
        before.data.tolist(),
        before.indices.tolist(),
    )
    matrix.data[:], rewards[:] = 7, 7
    assert mdp.transitions.toarray().tolist() == [[0, 1], [0.5, 0.5]]
    assert mdp.amounts.tolist() == [2, 1]


@pytest.mark.parametrize("name", [n for n in vars(dp.MDP) if n.startswith(("from_", "by_"))])
def test_a_constructor_says_that_it_returns_a_model(name):
    constructor = getattr(dp.MDP, name)
    assert inspect.signature(constructor).return_annotation == "MDP"
    assert "ModelData" not in pydoc.render_doc(constructor)


def test_rates_cannot_be_normalized():
    rates = dp.MDP.from_rates([0, 1], ["run", "repair"], [[0, 1], [4, 0]], [1, 0]).to_frame()
    with pytest.raises(dp.ModelError, match="not rates"):
        dp.MDP.from_table(rates, normalize=True)


def test_any_hashable_is_a_label():
    states = [None, (1, "a"), frozenset({2}), 1, "1", 2.5]
    actions = [("go", 1), None, "x", 0, 0.5, frozenset()]
    mdp = dp.MDP.from_pairs(states, actions, np.eye(6), rewards=range(6), states=states)
    solution = pickle.loads(pickle.dumps(dp.solve(mdp, dp.Discounted(0.5), start=(1, "a"))))
    assert [solution.policy[state] for state in states] == actions
    assert solution.objective == pytest.approx(2)
    assert solution.policy.to_frame()["probability"].sum() == 6
    assert "frozenset({2})" in solution._repr_html_()
    assert "2.5" in str(solution)


def test_tuples_become_levels():
    states = [(i, j) for i in range(2) for j in "ab"]
    mdp = dp.MDP.from_pairs(states, ["stay"] * 4, np.eye(4), rewards=range(4), states=states)
    solution = dp.solve(mdp, dp.Discounted(0.5))
    assert solution.value.unstack().loc[1, "b"] == solution.value[1, "b"] == pytest.approx(6)
    assert solution.occupancy[(1, "b"), "stay"] == pytest.approx(0.5)
    with pytest.raises(KeyError, match="no state 1"):
        solution.policy[1]


def test_equal_rows_are_stored_once():
    work = workloads.inventory(capacity=60, mean=5)
    mdp = dp.MDP.from_pairs(work.state, work.action, work.transitions, rewards=work.reward)
    assert mdp.dynamics.rows == 61
    assert abs(mdp.transitions - work.transitions).max() < 1e-15


def test_rows_that_differ_only_inside_are_not_merged():
    rows = np.full((400, 9), 1 / 9)
    rows[:, 1] += np.arange(400) * 1e-4
    rows[:, 2] -= np.arange(400) * 1e-4
    mdp = dp.MDP.from_pairs(np.arange(400) % 9, np.arange(400), rows, rewards=0)
    np.testing.assert_allclose(
        mdp.transitions.toarray(), rows[np.argsort(np.arange(400) % 9, kind="stable")]
    )


def test_a_masked_amount_is_refused():
    with pytest.raises(dp.ModelError, match="is nan"):
        dp.MDP.from_arrays(P, np.ma.array(R, mask=[[0, 0], [0, 1]]))


def test_dates_stay_dates_and_a_tuple_may_be_the_one_terminal_state():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")
    mdp = dp.MDP.from_pairs(
        [0, 0], days, [[0, 1]] * 2, [1, 2], states=[(0, 0), (0, 1)], terminal=(0, 1)
    )
    assert dp.solve(mdp, dp.Total()).policy[0, 0] == days[1]


@pytest.mark.skipif(pd.Index(["a"]).dtype == object, reason="this pandas keeps any string")
@pytest.mark.parametrize("label", ["caf\udce9", ("caf\udce9", 1)])
def test_a_label_that_was_decoded_wrongly(label):
    with pytest.raises(dp.ModelError, match=r"udce9.* is not valid text"):
        dp.MDP.from_arrays(np.ones((1, 1, 1)), [[1]], states=[label])


def test_even_a_read_only_metric_is_copied():
    fuel = np.array([1.0, 2.0])
    fuel.flags.writeable = False
    mdp = dp.MDP.from_pairs([0, 1], [0, 0], np.eye(2), rewards=[1, 1], metrics={"fuel": fuel})
    assert not np.shares_memory(mdp.metrics["fuel"], fuel)
