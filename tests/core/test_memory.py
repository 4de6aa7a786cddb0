"""A model that would not fit is refused before its arrays are made."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import dpopt as dp
from dpopt.core import memory

WIDE = {"states": {"x": range(2_000_000)}, "actions": {"a": range(30)}}


def equation(**changes):
    return dp.MDP.from_equation(**{"next_state": lambda x: x, "cost": 1} | WIDE | changes)


@pytest.mark.parametrize(
    "build",
    [
        equation,
        lambda: equation(states={"x": range(10**9)}, max_states=10**9),
        lambda: equation(
            states={"x": range(200_000)},
            actions=["a"],
            noise={"w": stats.randint(0, 1000)},
            next_state=lambda x, w: x * w % 200_000,
        ),
        lambda: dp.MDP.from_events(
            **WIDE | {"actions": {"a": range(9)}}, events={"e": {"rate": 1, "change": 0}}, cost=1
        ),
        lambda: dp.MDP.from_arrays(np.broadcast_to(1e-5, (10**5, 9, 10**5)), 1),
        lambda: dp.models.single_machine(range(1, 23), objective="makespan"),
        lambda: dp.models.random_model(2_000_000, 4, successors=10),
        lambda: dp.simulate(dp.solve(dp.models.forest(), dp.FiniteHorizon(1)), runs=10**7),
        lambda: dp.solve(dp.models.forest(ages=1000), dp.FiniteHorizon(500_000)),
    ],
)
def test_what_would_not_fit_is_refused_first(build, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 1e9)
    tracemalloc.start()
    with pytest.raises(dp.ModelError, match=r"GB of memory, and 1.0 GB is free"):
        build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


def test_a_container_s_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limit").write_text("1000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "unlimited", tmp_path / "none"])
    assert memory.free_memory() > 1e6
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "limit"])
    assert memory.free_memory() == 0
