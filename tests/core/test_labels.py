"""One rule turns text into a label, wherever the text comes from."""

import datetime

import pandas as pd
import pytest

import dpopt as dp
from dpopt.core.labels import matched, matcher


@pytest.mark.parametrize(
    ("known", "typed", "meant"),
    [
        (["a", "A"], "A", "A"),
        (["a", "A"], "'A'", "A"),
        (["a", " a"], " a", " a"),
        (["a", "'a'"], "'a'", "'a'"),
        (["a b", "a_b"], '"a b"', "a b"),
        (["s", "s'"], "s'", "s'"),
        (["1", "1.0"], "1.0", "1.0"),
        (["=a", "=A"], "'=A", "=A"),
        ([("A", 1), ("a", 1)], "(A,1)", ("A", 1)),
        ([(1, 23), (12, 3)], "[12, 3]", (12, 3)),
        ([(0.5, 1.0)], "0.5,1", (0.5, 1.0)),
        (["Worn out"], "WORN_OUT", "Worn out"),
        (["go", "go"], "Go", "go"),
        ([3, 30], "3.0", 3),
        (["3", "x"], 3, "3"),
        ([1, "1"], 1, 1),
        ([1, "1"], "'1'", "1"),
        ([-1, 1], "'-1'", -1),
        (["-A", "A"], "'-A'", "-A"),
        ([datetime.date(2024, 1, 1)], "datetime.date(2024, 1, 1)", datetime.date(2024, 1, 1)),
        ([pd.Timestamp("2024-01")], "Timestamp('2024-01-01 00:00:00')", pd.Timestamp("2024-01")),
        ([True, False], "true", True),
    ],
)
def test_what_is_meant(known, typed, meant):
    assert repr(matcher(known)(typed)) == repr(meant)


@pytest.mark.parametrize(
    ("known", "typed"),
    [
        (["up", "UP"], "Up"),
        ([12], "1 2"),
        (["s"], "s'"),
        (["v1"], "v1.0"),
        ([7], "007"),
        ([1], "-1"),
        ([1], True),
        (["none"], None),
    ],
)
def test_nothing_is_guessed(known, typed):
    assert matcher(known)(typed) not in known


def test_a_tie_is_refused():
    with pytest.raises(dp.LabelError, match="could mean 1 or '1'"):
        matcher([1, "1"])("1")
    with pytest.raises(dp.ModelError, match="'a' and 'A' name the same state"):
        matched(matcher(["a"]), {"a": 1, "A": 2})


def test_every_source_follows_the_rule(tmp_path):
    rows = "a,go,A,1\nA,go,Worn out,1\nWorn out,go,The End,1\n"
    (tmp_path / "transitions.csv").write_text("state,action,next_state,probability\n" + rows)
    (tmp_path / "costs.csv").write_text("state,go\na,1\nA,2\nWorn out,4\n")
    mdp = dp.read(tmp_path, terminal="the_end", start="A")
    assert list(mdp.states) == ["a", "A", "Worn out", "The End"]
    solution = dp.solve(mdp, dp.Total(), objective="min time_in('A', a, WORN_OUT)")
    assert solution.objective == pytest.approx(2)

    dp.save(mdp, tmp_path / "m.dpopt")
    assert dp.solve(dp.read(tmp_path / "m.dpopt", start="wornout"), dp.Total()).objective == 4

    (tmp_path / "s.toml").write_text('table = "m.dpopt"\ncriterion = "total"\nstart = "worn_out"')
    assert dp.read_scenario(tmp_path / "s.toml").solve().objective == 4

    (tmp_path / "coin.tra").write_text("3 1 2\n0 0 1 0.25\n0 0 2 0.75\n")
    (tmp_path / "coin.lab").write_text('0="init" 1="won"\n0: 0\n1: 1\n')
    coin = dp.read(tmp_path / "coin.tra", terminal="Won", start={"0": 1})
    assert dp.solve(coin, dp.Total()).objective == pytest.approx(0.25)
