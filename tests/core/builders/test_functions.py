from typing import NamedTuple

import numpy as np
import pytest

import dpopt as dp
from tests.oracle import random_model


@pytest.mark.parametrize("seed", range(10))
def test_rebuilds_a_random_model(seed):
    model = random_model(seed, terminal=True)
    rows, amounts = model.transitions.toarray(), dict(zip(model.pairs, model.amounts, strict=True))
    mdp = dp.MDP.from_functions(
        0,
        model.actions,
        lambda *pair: dict(enumerate(rows[model.pairs.get_loc(pair)])),
        reward=lambda state, action: amounts[state, action],
        terminal=list(model.terminal),
    )
    ours, theirs = (dp.solve(m, dp.Discounted(0.9)).value for m in (mdp, model))
    np.testing.assert_allclose(ours, theirs[ours.index], atol=1e-7)


def test_named_tuples_give_a_two_way_table():
    class Cell(NamedTuple):
        x: int
        y: int

    mdp = dp.MDP.from_functions(
        Cell(1, 1),
        ["x", "y"],
        lambda cell, axis: {((cell.x + 1) % 3, cell.y) if axis == "x" else (cell.x, 1 - cell.y): 1},
        reward=lambda cell, axis, after: after.x,
    )
    table = dp.solve(mdp, dp.Average()).policy.to_series().unstack()
    assert (table.index.name, table.columns.name) == ("x", "y")
    assert table.to_numpy().tolist() == [["x", "x"], ["x", "x"], ["y", "y"]]


def test_outcomes_carry_their_own_amounts():
    def outcomes(state, action):
        yield 0, 0.25, {"reward": 8, "lost": 2}
        yield 0, 0.75
        yield "never", 0

    mdp = dp.MDP.from_functions(0, ["go"], outcomes, cost=0.5, duration=3)
    solution = dp.solve(mdp, dp.Average())
    assert list(mdp.states) == [0]
    assert (solution.objective, solution.metrics["lost"]) == pytest.approx((0.5, 0.5 / 3))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"transitions": lambda s, a: {s + 1: 1}, "max_states": 99},
            "100 states.*latest state is 99",
        ),
        ({"transitions": lambda s, a: {0: 0.5}}, "action 'go' in state 0 add to 0.5"),
        ({"transitions": lambda s, a: {0: 1 / s}}, "state 0 under action 'go': ZeroDivisionError"),
        ({"transitions": lambda s, a: 1}, "must give a dict"),
        ({"transitions": lambda s, a: [(0, 1.0, 5)]}, "must give a dict"),
        ({"transitions": lambda s, a: [(1.0, "next")]}, "must give a dict"),
        ({"transitions": lambda s, a: [([0], 1.0)]}, r"next state \[0\] must be hashable"),
        ({"actions": [["go"]]}, r"action \['go'\] must be hashable"),
        ({"cost": lambda s, a: {[]: 1}}, r"TypeError: .*unhashable type: 'list'\)?\.$"),
        ({"cost": lambda s, a: None}, "state 0 under action 'go'"),
        ({"cost": None}, "Give a reward"),
        ({"actions": lambda s: []}, "State 0 has no action"),
        ({"start": [0, 0]}, "tuple in place of a list"),
    ],
)
def test_faults_are_explained(changes, words):
    given = {"start": 0, "actions": ["go"], "transitions": lambda s, a: {0: 1}, "cost": 1}
    with pytest.raises(dp.ModelError, match=words):
        dp.MDP.from_functions(**given | changes)


def test_an_endless_model_is_refused_without_trying_every_action():
    calls = []

    def step(state, action):
        calls.append(action)
        return {state + 1: 1}

    with pytest.raises(dp.ModelError, match="past max_states=100,000"):
        dp.MDP.from_functions(0, range(4), step, cost=1, max_states=100_000)
    assert len(calls) < 200_000
    line = dp.MDP.from_functions(0, [0], step, cost=1, terminal=[30_000], max_states=30_001)
    assert len(line.states) == 30_001
