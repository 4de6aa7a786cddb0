import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MACHINE = str(ROOT / "models" / "machine_maintenance.csv")
HEADER = "state,action,next_state,probability,cost\n"


@pytest.mark.parametrize(
    ("flags", "objective"),
    [
        (["--average"], 5000 / 3),
        (["--discount", 0.9, "--method", "primal_lp"], 17324.840764),
        (["--horizon", 2, "--discount", 0.5, "--start", "new"], 718.75),
        (["--total"], "inf"),
        (["--total", "--terminal", "inoperable", "--start", "major_wear"], 6000),
    ],
)
def test_solve_and_check(dpopt, flags, objective):
    for command in ("solve", "check"):
        status, text = dpopt(command, MACHINE, *flags, "--json")
        assert status == 0
        assert json.loads(text)["objective"] == pytest.approx(objective)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("a,go,a,1,1\n", [], "Choose one criterion"),
        ("a,go,a,1,1\n", ["--average", "--total"], "Choose one criterion"),
        ("a,go,a,1,1\n", ["--discount", 1], "[0, 1)"),
        ("a,go,a,1,1\n", ["--average", "--method", "gauss_seidel"], "These work"),
        ("a,go,a,1,1\n", ["--average", "--set", "x=1"], "scenario"),
        ("worn,go,worn,1,1\nworn,fix,wonr,1,1\n", ["--average"], "Did you mean 'worn'"),
        ("a,go,a,1,1\na,leak,a,0.5,1\n", ["--average"], "row 3"),
    ],
)
def test_bad_input_exits_with_2(dpopt, tmp_path, rows, flags, message):
    (tmp_path / "model.csv").write_text(HEADER + rows)
    status, text = dpopt("solve", tmp_path / "model.csv", *flags)
    assert status == 2
    assert message in text


def test_no_solution_exits_with_1(dpopt):
    assert dpopt("solve", MACHINE, "--discount", 0.9, "--tol", 1e-30)[0] == 1


def test_checking_your_own_answer(dpopt, tmp_path):
    own = tmp_path / "policy.csv"
    usual = "state,action\nnew,do_nothing\nminor_wear,do_nothing\ninoperable,replace\n"
    for action, expected in (("overhaul", 0), ("replace", 1)):
        own.write_text(f"{usual}major_wear,{action}\n")
        status, text = dpopt("check", MACHINE, "--average", "--policy", own)
        assert status == expected
    assert "loses 60.6061" in text
    assert "'major_wear' it takes 'replace', but 'overhaul' is better" in text


@pytest.mark.parametrize(
    ("option", "text"),
    [
        (
            "--value",
            "State;Gain\nNew;1666,67\nminor wear;1666,67\nmajor_wear;1666,67\ninoperable;1666,67",
        ),
        (
            "--bias",
            "Task 3\n\nstate,h\nnew,-13000/3\nminor_wear,-3000\nmajor_wear,-2000/3\ninoperable,0",
        ),
        ("--bias", "0 1333.3 3666.7 4333.3"),
        ("--bias", "bias\n0\n1333.3\n3666.7\n4333.3"),
        ("--policy", "do_nothing\ndo_nothing\noverhaul\nreplace"),
        ("--bias", "0\n1333.3\n3666.7\n4333.3\n"),
        (
            "--policy",
            ",do_nothing,replace,overhaul,note\nTotal,2,1,1\nnew,1,,\nminor_wear,1,0,\nmajor_wear,0,0,1\ninoperable,,1,",
        ),
        ("--policy", "1 0 0\n1 0 0\n0 0 1\n0 1 0\n".replace(" ", "\t")),
        (
            "--occupancy",
            "state,action,y\nnew,do_nothing,9.5%\nminor_wear,do_nothing,71.4%\n"
            "major_wear,overhaul,9.5%\ninoperable,replace,9.5%",
        ),
    ],
)
def test_answers_as_people_save_them(dpopt, tmp_path, option, text):
    (own := tmp_path / "own.csv").write_text(text)
    status, printed = dpopt("check", MACHINE, "--average", option, own)
    assert (status, printed.count("agrees")) == (0, 6), printed


@pytest.mark.parametrize("flags", [["--average"], ["--horizon", 3], ["--discount", "4/5"]])
def test_a_report_passes_as_an_answer(dpopt, tmp_path, flags):
    book = tmp_path / "out.xlsx"
    assert dpopt("solve", MACHINE, *flags, "--out", book)[0] == 0
    options = ["--value", "--policy", "--occupancy"] + ["--bias"] * (flags == ["--average"])
    status, printed = dpopt(
        "check", MACHINE, *flags, *(x for name in options for x in (name, book))
    )
    assert (status, printed.count("agrees") >= 5 + len(options)) == (0, True), printed


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        (
            "--value",
            "state,value\nnew,1\nminr_wear,2",
            "Row 3: the model has no state 'minr_wear'. Did",
        ),
        ("--value", "state,value\nnew,1\nminor_wear,two\nmajor_wear,3", "Row 3 has 'two'"),
        ("--value", "state,value\nnew,1\nnew,2", "more than one number for state 'new'"),
        ("--value", "state,a,b\nnew,1,2", "needs the columns 'state' and 'value'"),
        ("--policy", "state,action\nnew,wait", "Row 2: the model has no action 'wait'"),
        ("--occupancy", "", "is empty"),
        ("--value", "state,value", "no rows below its header"),
        ("--occupancy", "state,action,probability,share\nnew,do_nothing,1,1", "'occupancy'"),
        ("--value", "new,1\nminor_wear,2", "has no header"),
    ],
)
def test_an_answer_that_cannot_be_read(dpopt, tmp_path, option, text, message):
    (own := tmp_path / "own.csv").write_text(text)
    status, printed = dpopt("check", MACHINE, "--average", option, own)
    assert status == 2
    assert message in printed


def test_a_gain_and_two_methods_of_one_kind(dpopt):
    methods = ["--method", "value_iteration", "--method", "policy_iteration"]
    assert dpopt("check", MACHINE, "--average", "--gain", "5000/3", *methods)[0] == 0
    assert dpopt("check", MACHINE, "--average", "--gain", "1667")[0] == 0
    assert dpopt("check", MACHINE, "--average", "--gain", "1667.00")[0] == 1
    assert dpopt("check", MACHINE, "--discount", "4/5", "--gain", "1")[0] == 2


def test_importing_leaves_the_slow_libraries_alone():
    slow = {"cvxpy", "matplotlib", "scipy.stats"}
    code = f"import sys, dpopt.cli.app; print({slow} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert printed.stdout == "set()\n"


def test_typed_zeros_count_as_digits(dpopt, tmp_path):
    toymaker, own = ROOT / "models" / "toymaker.csv", tmp_path / "own.csv"
    for zeros, status in (("", 0), (",00", 1)):  # the values are 22.20 and 12.31
        own.write_text(f"state;value\nin_favour;22{zeros}\nout_of_favour;12{zeros}\n")
        assert dpopt("check", toymaker, "--discount", 0.9, "--value", own)[0] == status
