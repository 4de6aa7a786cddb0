import json
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pytest
import threadpoolctl
from matplotlib.figure import Figure

import dpopt as dp
from dpopt.algorithms.kernels import base
from dpopt.cli.app import run
from dpopt.reports.plots.sweeps import sweep as plot

MODELS = Path(__file__).parents[3] / "models"
HALF = dp.Discounted(0.5)


def annuity():
    """A model worth pay / (1 - discount). As a local function it can only travel by value."""

    def build(pay):
        metrics = {"threads": [[base.THREAD_LIMIT.get() / 2]], "pay": [[1]]}
        return dp.MDP.from_arrays([[[1]]], [[pay]], metrics=metrics)

    return build


def test_a_tidy_table_in_the_grids_order():
    table = dp.sweep(annuity(), {"pay": [1, 2], "discount": [0.5, 0.75]})
    assert (
        " ".join(table)
        == "pay discount objective error_bound threads pay_metric rule seconds error"
    )
    assert table["objective"].tolist() == pytest.approx([2, 4, 4, 8])
    lines = plot(table, Figure().add_subplot(), x="pay").lines
    assert [list(line.get_ydata()) for line in lines] == [
        pytest.approx([2, 4]),
        pytest.approx([4, 8]),
    ]


def test_horizons_and_listed_points():
    points = [{"pay": 1, "horizon": 3}, {"pay": 2, "horizon": 1}]
    assert dp.sweep(annuity(), points, HALF)["objective"].tolist() == [1.75, 2]


def test_a_scenario_and_its_rule():
    table = dp.sweep(MODELS / "inventory.toml", {"fixed_cost": [0, 64]})
    solution = dp.read_scenario(MODELS / "inventory.toml", fixed_cost=64).solve()
    assert table.loc[1, ["objective", "rule"]].tolist() == [
        solution.objective,
        dp.policy_rule(solution),
    ]
    assert table["objective"][0] < solution.objective


def test_a_limit_varies_and_an_infeasible_point_loses_nothing_else():
    mdp = dp.models.admission_control(4, 5, reward=3, holding_cost=2)
    table = dp.sweep(mdp, {"most": [-1, 0.05]}, dp.Average(), subject_to=["blocking <= {most}"])
    assert "blocking" in table["error"][0]
    assert table.loc[1, ["objective", "shadow_price", "blocking"]].tolist() == pytest.approx(
        [6.6106, 25.369, 0.05], abs=1e-3
    )


@pytest.mark.parametrize(
    ("model", "grid", "criterion", "cause"),
    [
        (annuity(), {"pays": [1]}, HALF, "Did you mean 'pay'"),
        (annuity(), {"pay": []}, HALF, "lists values"),
        (annuity(), {"pay": range(2000), "discount": range(2000)}, None, "4,000,000 points"),
        (annuity(), {"pay": [1], "discount": [0.5]}, dp.Average(), "no discount to vary"),
        (annuity()(1), {"pay": [1]}, HALF, "already built"),
        (MODELS / "inventory.toml", {"fixed_costs": [1]}, None, "Did you mean 'fixed_cost'"),
    ],
)
def test_a_grid_that_cannot_work_is_refused_at_once(model, grid, criterion, cause):
    with pytest.raises(dp.ModelError, match=cause):
        dp.sweep(model, grid, criterion)


@pytest.mark.parametrize(
    "pool", [partial(ThreadPoolExecutor, 2), partial(ProcessPoolExecutor, 1, get_context("spawn"))]
)
def test_any_executor_with_one_thread_for_each_worker(pool):
    before = threadpoolctl.threadpool_info()
    with pool() as executor:
        table = dp.sweep(annuity(), {"pay": [1, 2, 3]}, HALF, executor=executor)
    assert table["objective"].tolist() == pytest.approx([2, 4, 6])
    assert table["threads"].tolist() == pytest.approx([1, 1, 1])
    assert threadpoolctl.threadpool_info() == before


def test_a_point_that_cannot_travel_is_recorded():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        table = dp.sweep(annuity(), {"pay": [threading.Lock()]}, HALF, executor=executor)
    assert "pickle" in table["error"][0]


def test_a_worker_that_dies_takes_only_its_own_point(monkeypatch):
    monkeypatch.setattr("dpopt.analysis.studies.sweeping.cpu_count", lambda: 2)
    build = annuity()
    table = dp.sweep(
        lambda pay: build(pay) if pay else os._exit(1), {"pay": range(4)}, HALF, workers=2
    )
    assert "died" in table["error"][0]
    assert table["objective"][1:].tolist() == pytest.approx([2, 4, 6])


def test_dask_with_a_worker_lost_midway(tmp_path):
    distributed, build = pytest.importorskip("distributed"), annuity()

    def fragile(pay):
        if pay == 4 and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            os._exit(1)
        return build(pay)

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        table = dp.sweep(fragile, {"pay": range(8)}, HALF, executor=client)
    assert (tmp_path / "lost").exists()
    assert table["objective"].tolist() == pytest.approx(list(range(0, 16, 2)))


def test_the_command(tmp_path, capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as ending:
            run(["sweep", str(MODELS / "toymaker.csv"), *arguments])
        return ending.value.code

    out = tmp_path / "study.json"
    assert command("--vary", "discount=0:0.9:0.3", "--out", str(out)) == 0
    rows = json.loads(out.read_text())
    assert [row["discount"] for row in rows] == [0, 0.3, 0.6, 0.9]
    assert rows[0]["objective"] == pytest.approx(1.5)
    assert list(tmp_path.iterdir()) == [out]
    assert command("--vary", "discount=0.5,2", "--out", str(out)) == 1
    assert "FAILED: The discount must be" in capsys.readouterr().out
    assert (tmp_path / "study.json.checkpoint").exists()
    assert command("--vary", "discount=0:1:0") == 2


def test_a_varied_horizon_keeps_its_goal_and_first_rule():
    table = dp.sweep(dp.read(MODELS / "toymaker.csv"), {"horizon": [1, 2]})
    assert table.attrs["goal"] == "expected reward"
    assert table["rule"].str.contains("advertise").tolist() == [False, True]


@pytest.mark.parametrize("extra", [[], ["--limit", "blocking <= 0.1"]])
def test_a_bad_method_is_bad_input(extra, capsys):
    command = ["sweep", str(MODELS / "admission.toml"), "--vary", "reward=2,3", *extra]
    with pytest.raises(SystemExit, match="2"):
        run([*command, "--method", "simplex"])
    assert "'simplex'" in capsys.readouterr().err


def test_a_horizon_keeps_a_continuous_discount_rate():
    table = dp.sweep(annuity(), {"pay": 1, "horizon": 2}, dp.Discounted(rate=0.5))
    assert table.at[0, "objective"] == pytest.approx(1.60653066)


def test_limits_are_not_dropped_when_the_function_solves():
    table = dp.sweep(lambda pay: dp.solve(annuity()(pay), HALF), {"pay": 1}, subject_to="pay <= 0")
    assert "cannot apply" in table.at[0, "error"]


def test_an_iterator_of_limits_holds_at_every_point():
    table = dp.sweep(annuity(), {"pay": [1, 2]}, HALF, subject_to=iter(["pay <= 0"]))
    assert table["error"].notna().all()
