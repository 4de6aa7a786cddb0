"""Compressed files, files that hold no model, and reading back what dpopt wrote."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import tarfile
import zipfile

import openpyxl
import pandas as pd
import pytest
from scipy import stats

import dpopt as dp
from dpopt.io import sources

CSV = b"state,action,next_state,probability,cost\n"
CSV += b"up,run,up,0.75,0\nup,run,down,0.25,8\ndown,fix,up,1,2\n"
TRA = {"m.tra": b"2 2 2\n0 0 1 1\n1 0 0 1\n", "m.srew": b"2 1\n0 4\n"}
DRN = (
    b"@type: MDP\n@reward_models\ntime \n@nr_states\n1\n@model\nstate 0 [2] init\naction 0\n0 : 1\n"
)
SHEETS = {
    "pumps/moves.csv": b"state,action,up,down\nup,run,0.75,0.25\ndown,fix,1,0\n",
    "pumps/costs.csv": b"state,cost\nup,2\ndown,2\n",
    "__MACOSX/pumps/._costs.csv": b"\0",
    "pumps/README": b"Two sheets",
}


def tar(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def saved(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def refusal(path):
    with pytest.raises(dp.ModelError) as caught:
        dp.read(path)
    return str(caught.value)


PACKED = [
    {"m.csv.gz": gzip.compress(CSV)},
    {"M.CSV.BZ2": bz2.compress(CSV)},
    {"m.csv.xz": lzma.compress(CSV)},
    {"m.gz": gzip.compress(CSV)},
    {"m.csv.zip": zipped({"m.csv": CSV})},
    {"v1.2.zip": zipped({"m.csv": CSV})},
    {"m.zip": zipped(SHEETS)},
    {"m.tar.gz": gzip.compress(tar(SHEETS))},
    {"m.drn.gz": gzip.compress(tar({"model": DRN}))},
    {"m.drn.xz": lzma.compress(DRN)},
    {"export.zip": zipped(TRA | {"README.txt": b"A model."})},
    {"m.tgz": gzip.compress(tar(TRA))},
    {f"{name}.gz": gzip.compress(content) for name, content in TRA.items()},
]


@pytest.mark.parametrize("files", PACKED, ids=lambda files: next(iter(files)))
def test_compressed_files(tmp_path, files):
    assert dp.solve(dp.read(saved(tmp_path, files)), dp.Average()).objective == pytest.approx(2)


@pytest.mark.parametrize("files", PACKED, ids=lambda files: next(iter(files)))
def test_a_file_that_is_cut_off(tmp_path, files):
    cut = {name: content[: len(content) // 2] for name, content in files.items()}
    assert "Cannot read" in refusal(saved(tmp_path, cut))


@pytest.mark.parametrize("name", ["m.csv.gz", "m.csv.xz", "m.zip", "m.xlsx", "m.ods"])
def test_an_archive_is_not_unpacked_past_the_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources, "LEAST", 10**6)
    pack = {"gz": gzip.compress, "xz": lzma.compress}.get(name[-2:], lambda c: zipped({"m.csv": c}))
    assert "unpacks to more than 1 MB" in refusal(saved(tmp_path, {name: pack(b"\n" * 3 * 10**6)}))


@pytest.mark.parametrize("corner", ["XFD1048576", "AZ600000"])
def test_a_stray_cell_far_from_the_table(tmp_path, corner):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[corner] = 1
    book.save(tmp_path / "m.xlsx")
    assert "Delete stray cells" in refusal(tmp_path / "m.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("m.py", b"import dpopt as dp\n", "dp.save"),
        ("m.nm", b"mdp\nmodule m\nendmodule\n", "-exportmodel"),
        ("m.lab", b'0="init"\n', "the .tra file beside it"),
        ("m.npz", b"PK", "from_arrays"),
        ("m.pomdp", b"discount: 0.95\nvalues: reward\nstates: a, b\n", "does not read"),
        ("m.bin", b"\0\1\2", "does not read"),
        ("m.zip", zipped({"a.png": b"", "b.png": b""}), "There is no model"),
        ("m.csv", b"state,action,probability,value\nup,run,1,3\n", "a policy, not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_model(tmp_path, name, content, advice):
    message = refusal(saved(tmp_path, {name: content}))
    assert advice in message
    assert "Column" not in message


def awkward():
    states = ["=1+1", "-5 °C", "3", "a, b", "total"]
    rows = [
        (state, action, states[(k + step) % 5], 1.0, (k + 1) * step % 4)
        for k, state in enumerate(states)
        for action, step in (("+1", 1), ("check", 2))
    ]
    columns = ["state", "action", "next_state", "probability", "cost"]
    return dp.MDP.from_table(pd.DataFrame(rows, columns=columns))


def mixed():
    rows = [(0, (1, "a"), 1, 1.0, 3), (0, 2, "end", 1.0, 9), (1, 2, "end", 1.0, 1)]
    columns = ["state", "action", "next_state", "probability", "cost"]
    return dp.MDP.from_table(pd.DataFrame(rows, columns=columns), terminal=["end"])


def stock():
    return dp.models.lost_sales(stats.poisson(1), holding_cost=1, shortage_cost=9, lead_time=2)


QUESTIONS = {
    "awkward": (awkward, dp.Discounted(0.9), {}),
    "mixed": (mixed, dp.Total(), {}),
    "tuples": (stock, dp.Average(), {}),
    "periods": (mixed, dp.FiniteHorizon(3), {}),
    "randomised": (
        dp.models.toymaker,
        dp.Average(),
        {"subject_to": [dp.time_in([dp.models.toymaker().states[0]]) <= 0.6]},
    ),
    "widened": (lambda: dp.models.admission_control(20, 5, 30, 2), dp.Discounted(rate=1), {}),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_report_is_read_back(tmp_path, name):
    build, criterion, goals = QUESTIONS[name]
    solution = dp.solve(mdp := build(), criterion, **goals)
    paths = [tmp_path / f"plan.{ending}" for ending in ("csv", "xlsx", "json")]
    for path in paths:
        dp.write(solution, path)
    tables = [pd.read_csv(paths[0]), pd.read_excel(paths[1], "policy", engine="openpyxl")]
    for policy in [*tables, *(dp.read_answer(path, mdp) for path in paths)]:
        assert dp.evaluate(mdp, criterion, policy).objective == pytest.approx(solution.objective)
    for value in [] if goals else [tables[0], *(dp.read_answer(p, mdp, "value") for p in paths)]:
        assert dp.crosscheck(mdp, criterion, value=value).agree


def test_a_line_of_thousands_of_commas(tmp_path):
    assert "far wider" in refusal(saved(tmp_path, {"m.csv": CSV + b"\n" * 5000 + b"," * 5000}))


def test_redirected_output_takes_any_label(tmp_path):
    path = saved(tmp_path, {"m.csv": CSV.replace(b"up", "≤ 5".encode())})
    command = [sys.executable, "-m", "dpopt", "solve", path, "--average"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0
    assert rb"\u2264 5" in done.stdout
