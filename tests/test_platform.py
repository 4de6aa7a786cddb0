"""dpopt runs with no cache that it can write or trust, and with no console."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dpopt as dp
from dpopt.cli.app import run

KERNEL = """
from dpopt.algorithms.kernels.base import kernel
from dpopt.algorithms.kernels.probe_parts import Pair, first

@kernel
def probe(pair):
    return first(pair)
"""
PARTS = """
from collections import namedtuple
from dpopt.algorithms.kernels.base import inlined

Pair = namedtuple("Pair", "a b")

@inlined
def first(pair):
    return pair.a
"""
PROGRAM = """
from dpopt.algorithms.kernels.probe import Pair, probe
print(probe(Pair(a=1, b=2)), "cached" if probe.stats.cache_hits else "compiled")
"""


@pytest.fixture
def kernels(tmp_path):
    """The folder of kernels in a copy of the package, with one more that is quick to compile."""
    stale = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(dp.__file__).parent, tmp_path / "dpopt", ignore=stale)
    folder = package / "algorithms" / "kernels"
    (folder / "probe.py").write_text(KERNEL)
    (folder / "probe_parts.py").write_text(PARTS)
    return folder


def probed(kernels, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command, root = [sys.executable, "-B", "-c", PROGRAM], kernels.parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.strip()


def test_no_folder_for_a_cache(kernels):
    (blocked := kernels / "__pycache__").touch()  # not even root can make a folder in a file
    assert probed(kernels, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "1 compiled"


def test_a_stale_cache_is_not_used(kernels):
    assert [probed(kernels), probed(kernels)] == ["1 compiled", "1 cached"]
    (kernels / "probe_parts.py").write_text(PARTS.replace("pair.a", "pair.b"))
    assert probed(kernels) == "2 compiled"
    (kernels / "probe_parts.py").write_text(PARTS.replace("Pair", "Two") + "Pair = Two")
    assert probed(kernels) == "1 compiled"


def test_a_damaged_cache_is_not_used(kernels):
    probed(kernels)
    (file,) = kernels.glob("__pycache__/probe.*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert [probed(kernels), probed(kernels)] == ["1 compiled", "1 cached"]
    file.unlink()
    file.mkdir()  # so that it can be neither read nor written
    assert probed(kernels) == "1 compiled"


@pytest.mark.parametrize("progress", [None, True])
def test_no_console(monkeypatch, progress):
    monkeypatch.setattr("dpopt.algorithms.budget.QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    toymaker = dp.models.toymaker()
    solution = dp.solve(toymaker, dp.Average(), "value_iteration", progress=progress)
    study = dp.sweep(toymaker, {"discount": [0.0]}, progress=progress)
    assert (solution.objective, study.at[0, "objective"]) == pytest.approx((2, 6))
    assert dp.crosscheck(toymaker, dp.Average()).agree
    with pytest.raises(SystemExit, match="2"):
        run(["solve", "missing.csv", "--average"])


@pytest.mark.skipif(os.name != "posix", reason="it closes the streams in a POSIX shell")
def test_workers_with_no_console():
    program = """
held = open("/dev/null"), open("/dev/null")  # so that the workers inherit no streams either
import dpopt as dp
table = dp.sweep(dp.models.toymaker(), {"discount": [0.0, 0.5]}, workers=2)
assert table["error"].isna().all()
"""
    subprocess.run(["sh", "-c", '"$0" -c "$1" >&- 2>&-', sys.executable, program], check=True)
