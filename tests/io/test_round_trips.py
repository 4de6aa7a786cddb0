import json

import pandas as pd
import pytest

import dpopt as dp

HEADER = "state,action,next_state"


def swapping(states):
    return dp.MDP.from_arrays([[[0, 1]], [[1, 0]]], costs=[[1], [3]], states=states)


@pytest.mark.parametrize(
    ("text", "gain"),
    [
        ("probability,cost,Duration (h)\na,x,a,1,6,3", 2),
        ("rate,cost,Cost rate [$/h]\na,x,b,2,1,5\nb,x,a,2,1,5", 7),
    ],
)
def test_a_unit_of_time_does_not_turn_a_column_into_a_metric(tmp_path, text, gain):
    (path := tmp_path / "m.csv").write_text(f"{HEADER},{text}")
    assert dp.solve(dp.read(path), dp.Average()).objective == pytest.approx(gain)


def test_a_cost_rate_beside_durations_is_not_left_out_of_the_cost(tmp_path):
    text = f"{HEADER},probability,cost,duration,cost_rate\na,x,a,1,2,3,5"
    (path := tmp_path / "m.csv").write_text(text)
    with pytest.raises(dp.ModelError, match="'cost_rate' accrues only"):
        dp.read(path)


def test_labels_that_look_like_formulas_come_back_from_csv(tmp_path):
    dp.write(swapping(["=1+1", "-a"]).to_frame(), path := tmp_path / "m.csv")
    assert list(dp.read(path).states) == ["=1+1", "-a"]


@pytest.mark.parametrize("states", [pd.interval_range(0, 2), pd.to_timedelta([1, 2], "D")])
def test_binned_and_timed_labels_are_saved(tmp_path, states):
    dp.save(swapping(list(states)), path := tmp_path / "m.dpopt")
    assert list(dp.load(path).states) == list(states)


def test_json_drops_no_state_and_no_index(tmp_path):
    with pytest.raises(dp.ModelError, match="two labels '1'"):
        dp.write(dp.solve(swapping([1, "1"]), dp.Average()), path := tmp_path / "out.json")
    dp.write(pd.DataFrame({"cost": [1]}, ["shop"]), path := tmp_path / "out.json")
    assert json.loads(path.read_text()) == [{"index": "shop", "cost": 1}]
