"""`dpopt frontier` and `dpopt formulate`."""

import json
from pathlib import Path

import pytest

from dpopt.cli.app import run
from tests.solvers.constrained.test_open_formulation import read_back

MODEL = str(Path(__file__).parents[3] / "models" / "admission.toml")


def status(*arguments):
    with pytest.raises(SystemExit) as ending:
        run(list(map(str, arguments)))
    return ending.value.code


def test_frontier(capsys):
    assert status("frontier", MODEL, "blocking", "--from", 0.05, "--to", 0.1, "--json") == 0
    first = json.loads(capsys.readouterr().out)[0]
    assert (first["objective"], first["slope"]) == pytest.approx((6.6106, 25.3687), abs=1e-4)
    assert status("frontier", MODEL, "blockin") == 2


def test_formulate(tmp_path):
    assert status("formulate", MODEL, "--limit", "blocking<=5%", "--out", tmp_path / "a.mps") == 0
    assert read_back(tmp_path / "a.mps").getObjectiveValue() == pytest.approx(-6.6106, abs=1e-4)
