import json
import subprocess
import sys
from pathlib import Path

import pytest

from dpopt.cli.app import run

ROOT = Path(__file__).parents[2]
MACHINE = str(ROOT / "models" / "machine_maintenance.csv")
HEADER = "state,action,next_state,probability,cost\n"


@pytest.fixture
def dpopt(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            run(list(map(str, arguments)))
        printed = capsys.readouterr()
        return ending.value.code, printed.out + printed.err

    return call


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


def test_importing_leaves_the_slow_libraries_alone():
    slow = {"cvxpy", "matplotlib", "scipy.stats"}
    code = f"import sys, dpopt.cli.app; print({slow} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert printed.stdout == "set()\n"
