"""A kept point is used again if, and only if, its model and its question are the same."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path

import pytest
from scipy.stats import poisson

import dpopt as dp
from dpopt.analysis.studies.digests import digest
from dpopt.cli.app import run

HALF, KEPT = dp.Discounted(0.5), Path("study.jsonl")
MACHINE, AVERAGE = dp.models.machine_maintenance(), dp.Average()
TABLE = "state,action,next_state,probability,cost\na,x,a,1,{}"
PRICE = {"now": 1}
study = partial(dp.sweep, checkpoint=KEPT)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def annuity(pay, state="s"):
    return dp.MDP.from_pairs([state], ["go"], [[1]], [pay], states=[state])


def outcome(table):
    return table["objective"].round(6).tolist(), table.attrs["resumed"]


def test_an_interrupted_study_resumes():
    def build(pay, stop_at=None):
        if pay == stop_at:
            raise KeyboardInterrupt
        return annuity(1 / pay)

    with pytest.raises(KeyboardInterrupt):
        study(partial(build, stop_at=2), {"pay": [0, 1, 2, 4]}, HALF)
    table = study(build, {"pay": [0, 1, 2, 4]}, HALF)
    assert outcome(table[1:]) == ([2, 1, 0.5], 1)
    assert "ZeroDivisionError" in table["error"][0]
    with ThreadPoolExecutor(1) as pool:
        again = study(build, {"pay": [0, 1, 2, 4, 8]}, HALF, executor=pool)
    assert again[1:4].equals(table[1:])
    assert again.attrs["resumed"] == 3


def test_a_model_that_changes_behind_its_function():
    def build(scale):
        return annuity(scale * float(Path("price").read_text()))

    for price, resumed in ((1, 0), (5, 1), (1, 2)):
        Path("price").write_text(str(price))
        assert outcome(study(build, {"scale": [0, 1]}, HALF)) == ([0, 2 * price], resumed)


def test_every_part_of_the_question_counts():
    rare = "time_in(inoperable) <= {most}"
    questions = [
        {"criterion": AVERAGE},
        {"criterion": AVERAGE, "deterministic": True},
        {"criterion": AVERAGE, "objective": "max cost"},
        {"criterion": AVERAGE, "subject_to": [rare, dp.time_in("new") <= 0.5]},
        {"criterion": AVERAGE, "subject_to": [rare, dp.time_in("new") <= 0.6]},
        {"criterion": AVERAGE, "start": "new"},
        {"criterion": AVERAGE, "tol": 1e-3},
        {"criterion": AVERAGE, "method": "dual_lp"},
        {"criterion": dp.FiniteHorizon(1), "start": "new"},
        {"criterion": dp.FiniteHorizon(1, terminal_value={"new": 1}), "start": "new"},
    ]
    for resumed in (0, 1):
        for question in questions:
            table = study(MACHINE, {"most": [0.08]}, **{"subject_to": rare} | question)
            assert table.attrs["resumed"] == resumed, question


def test_every_field_of_a_model_counts():
    changed = [replace(MACHINE, **{field.name: "other"}) for field in fields(MACHINE)]
    assert len({None, *map(digest, [MACHINE, *changed])}) == 2 + len(changed)


def test_a_distribution_counts_by_its_parameters():
    before = digest(poisson(2))
    poisson(2).rvs()
    assert digest(poisson(2)) == before != digest(poisson(3))


def price(state):
    return PRICE["now"]


@pytest.mark.parametrize("function", [price, lambda state: price(state), cache(price)])
def test_a_question_that_holds_code_is_solved_again(function, monkeypatch):
    for now in (1, 5):
        monkeypatch.setitem(PRICE, "now", now)
        getattr(function, "cache_clear", list)()
        table = study(annuity, {"pay": [0]}, dp.FiniteHorizon(1, terminal_value=function))
        assert outcome(table) == ([now], 0)


def test_so_is_a_function_that_solves():
    for discount in (0.5, 0.75):
        table = study(
            lambda pay, at=discount: dp.solve(annuity(pay), dp.Discounted(at)), {"pay": 1}
        )
        assert outcome(table) == ([1 / (1 - discount)], 0)


@dataclass(frozen=True)
class Depot:
    name: str


def test_labels_that_cannot_be_saved():
    for name in ("north", "south"):
        table = study(partial(annuity, state=Depot(name)), {"pay": [1]}, HALF)
        assert (outcome(table), name in table.at[0, "rule"]) == (([2], 0), True)


def test_another_process_resumes():
    program = """
import dpopt as dp, scipy.stats as stats
def build(kind):
    if kind == "sets":
        return dp.MDP.from_pairs([0], [frozenset("abcdef")], [[1]], [1])
    if kind == "stock":
        return dp.models.periodic_review(stats.poisson(2), holding_cost=1, backorder_cost=4)
    return dp.models.admission_control(4, 5, 3, 2) if kind == "queue" else dp.models.taxicab()
grid = {"kind": ["sets", "stock", "queue", "taxi"]}
print(dp.sweep(build, grid, dp.Average(), checkpoint="study.jsonl").attrs["resumed"])
"""
    for seed, resumed in (("1", b"0"), ("2", b"4")):
        variables = {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(dp.__file__).parents[1])}
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | variables
        )
        assert printed.strip() == resumed


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-20],
        lambda data: data[:7],
        lambda data: data.replace(b'"objective": 2', b'"objective": 7'),
        lambda data: data.splitlines(keepends=True)[0] + b'["a1", {}]\n\xff\x00\n[1, 2, 3]\n7',
    ],
)
def test_a_damaged_point_is_solved_again(damage):
    study(annuity, {"pay": [1]}, HALF)
    KEPT.write_bytes(damage(KEPT.read_bytes()))
    for resumed in (0, 1):
        assert outcome(study(annuity, {"pay": [1]}, HALF)) == ([2], resumed)


@pytest.mark.parametrize("text", ["notes", "\n\nnotes", '{"dpopt_sweep": 1} and more'])
def test_another_file_is_left_alone(text):
    KEPT.write_text(text)
    with pytest.raises(dp.ModelError, match="not a checkpoint"):
        study(annuity, {"pay": [1]}, HALF)
    assert KEPT.read_text() == text


@pytest.mark.parametrize("file", ["t.csv", "s.toml", "m.dpopt"])
def test_the_command_sees_an_edited_file(file, capsys):
    Path("s.toml").write_text('table = "t.csv"')
    for pay in (1, 2):
        Path("t.csv").write_text(TABLE.format(pay))
        dp.save(dp.read("t.csv"), "m.dpopt")
        with pytest.raises(SystemExit, match="0"):
            run(["sweep", file, "--vary", "discount=0.5", "--checkpoint", str(KEPT), "--json"])
        assert json.loads(capsys.readouterr().out)[0]["objective"] == pytest.approx(2 * pay)
