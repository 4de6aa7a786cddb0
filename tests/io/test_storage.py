import dataclasses
import datetime
import io
import json
import zipfile
from collections import namedtuple
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpopt as dp
from dpopt.core.policy import MixedPolicy
from dpopt.io import records

Stock = namedtuple("Stock", "shelf ordered")
MOVES = [[0.5, 0.5], [0, 1], [1, 0], [0.2, 0.8]]
SAVED = Path(__file__).parent / "saved"


def model(states=("low", "usée"), actions=("a", "b"), **options):
    owner = [states[0]] * 2 + [states[1]] * 2
    options = {"rewards": [1, 3, 0, 2], "metrics": {"fuel": [0, 4, 1, 3]}} | options
    return dp.MDP.from_pairs(owner, [*actions] * 2, MOVES, states=states, **options)


@pytest.fixture
def again(tmp_path):
    def round_trip(item):
        dp.save(item, tmp_path / "item.dpopt")
        return dp.load(tmp_path / "item.dpopt")

    return round_trip


def test_every_field_of_a_model_is_saved():
    assert {field.name for field in dataclasses.fields(dp.MDP)} == {
        *records.MODEL,
        "dynamics",
        "truncations",
        "payoffs",
        "outcomes",
    }


@pytest.mark.parametrize(
    "names",
    [
        range(2),
        ["007", "NA"],
        [1, "1"],
        [0.5, float("inf")],
        [(0, "x"), (1, "y")],
        [Stock(0, 1), Stock(2, 0)],
        [Stock(0, (1, 2)), "end"],
        [frozenset({1, 2}), frozenset()],
        [Fraction(1, 3), 10**30],
        [datetime.date(2024, 1, 4), pd.Timestamp("2024-02-01 10:00")],
        [True, False],
    ],
    ids=str,
)
def test_labels_come_back(again, names):
    mdp = model(names, names, start=names[1], durations=[1, 2, 3, 4])
    loaded = again(mdp)
    pd.testing.assert_index_equal(loaded.states, mdp.states)
    assert list(map(repr, loaded.states)) == list(map(repr, mdp.states))
    pd.testing.assert_frame_equal(loaded.to_frame(), mdp.to_frame(), check_exact=True)
    assert loaded.start.tolist() == [0, 1]


def test_periods_stay_shared(again):
    first, second = model(), model(rewards=[5, 0, 0, 0])
    loaded = again(dp.MDP.by_period([first, second, first], repeat=True))
    assert loaded.at(0) is loaded.at(2)
    assert loaded.at(4).amounts.tolist() == [5, 0, 0, 0]


def mixture(mdp):
    policies = [dp.evaluate(mdp, dp.Average(), [a, a]).policy for a in "ab"]
    return dp.evaluate(
        mdp, dp.Average(), MixedPolicy(list(zip([0.25, 0.75], policies, strict=True)))
    )


RESULTS = {
    "discounted": lambda m: dp.solve(m, dp.Discounted(0.9), "value_iteration", history=True),
    "average": lambda m: dp.solve(m, dp.Average(), start="low"),
    "infinite": lambda m: dp.solve(m, dp.Total()),
    "finite": lambda m: dp.solve(m, dp.FiniteHorizon(3, terminal_value=len)),
    "evaluation": lambda m: dp.evaluate(m, dp.Discounted(0.5), [{"a": 0.3, "b": 0.7}, "a"]),
    "mixture": mixture,
    "limited": lambda m: dp.solve(m, dp.Average(), subject_to=["fuel <= 2"]),
    "by function": lambda m: dp.solve(
        m, dp.Average(), subject_to=[dp.time_in(lambda s: s == "low") >= 0.4]
    ),
    "each period": lambda m: dp.solve(
        m, dp.FiniteHorizon(3), subject_to=[m.metric("fuel").each_period() <= 2]
    ),
    "deterministic": lambda m: dp.solve(
        m, dp.Discounted(0.9), subject_to=["fuel <= 20"], deterministic=True
    ),
    "restated": lambda m: dp.solve(m, dp.Average(), objective="min fuel"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results_come_back_whole(again, name):
    result = RESULTS[name](model())
    loaded = again(again(result))
    assert str(loaded) == str(result)
    assert (loaded.objective, loaded.error_bound) == (result.objective, result.error_bound)
    assert loaded.policy.to_frame().equals(result.policy.to_frame())
    for field in ("value", "occupancy", "metrics", "reduced_costs", "constraints"):
        if hasattr(result, field):
            assert getattr(loaded, field).equals(getattr(result, field)), field
    assert repr(getattr(loaded, "history", None)) == repr(getattr(result, "history", None))


def test_files_of_version_1():
    solution = dp.load(SAVED / "version_1.dpopt")
    assert solution.objective == pytest.approx(31 / 19)
    assert solution.constraints["shadow_price"].tolist() == pytest.approx([11 / 19])
    mdp = dp.read_scenario(SAVED / "version_1.dpopt").mdp
    assert mdp.to_frame().equals(model([Stock(0, 1), Stock(2, 0)]).to_frame())
    assert dp.solve(mdp, dp.Average(), subject_to=["fuel <= 2"]).policy == solution.policy


def test_version_1_kept_no_outcomes():
    simulation = dp.simulate(dp.load(SAVED / "version_1.dpopt"), runs=50)
    with pytest.raises(dp.ModelError, match="no spread"):
        _ = simulation.totals


def bet():
    rows = [["s", "bet", "won", 0.25, 90, 1], ["s", "bet", "won", 0.75, -110, 3]]
    columns = ["state", "action", "next_state", "probability", "reward", "duration"]
    return dp.MDP.from_table(pd.DataFrame(rows, columns=columns), terminal={"won": 10}, start="s")


def test_a_file_of_version_2():
    solution = dp.load(SAVED / "version_2.dpopt")
    assert solution.mdp.to_frame().equals(bet().to_frame())
    assert solution.objective == pytest.approx(-60 + 10 * (0.25 / 2 + 0.75 / 8))
    assert set(dp.simulate(solution, dp.Total()).totals["reward"]) == {100, -100}


def test_a_file_of_version_3():
    """Its rows are stored by shifts."""
    costs = {"holding_cost": 1, "shortage_cost": 5, "waste_cost": 7}
    mdp = dp.models.perishable_inventory({0: 0.5, 3: 0.5}, shelf_life=2, max_order=2, **costs)
    assert dp.load(SAVED / "version_3.dpopt").to_frame().equals(mdp.to_frame())


@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize("by", [-9, 9])
def test_shifts_that_point_outside_are_refused(tmp_path, part, by):
    def change(manifest, members):
        fields = next(r for r in manifest["records"] if r["kind"] == "model")["fields"]
        name = fields["shifts"]["tuple"][part]["array"]
        np.save(data := io.BytesIO(), np.load(io.BytesIO(members[name])) + by)
        members[name] = data.getvalue()

    dp.save(dp.load(SAVED / "version_3.dpopt"), path := tmp_path / "m.dpopt")
    rewritten(path, change)
    with pytest.raises(dp.ModelError, match="it has invalid"):
        dp.load(path)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("draw", "size", np.array([3], np.int32)),
        ("draw", "size", np.array([0], np.int32)),
        ("draw", "chances", np.array([0.5, 0.75])),
        ("draw", "first", np.array([-1], np.int32)),
        ("lookup", "values", np.array([1, 2], np.int32)),
        ("lookup", "values", np.array([1.0, 1.0])),
        ("lookup", "strides", [2]),
        ("lookup", "strides", [1, 1]),
    ],
)
def test_outcomes_that_point_outside_are_refused(tmp_path, kind, field, value):
    def change(manifest, members):
        fields = next(record for record in manifest["records"] if record["kind"] == kind)["fields"]
        np.save(data := io.BytesIO(), value)
        members["other.npy"] = data.getvalue()
        fields[field] = value if isinstance(value, list) else {"array": "other.npy"}

    dp.save(bet(), path := tmp_path / "m.dpopt")
    rewritten(path, change)
    with pytest.raises(dp.ModelError, match="invalid outcomes"):
        dp.load(path)


def test_solutions_under_limits_of_version_1():
    plain = dp.load(SAVED / "version_1_deterministic.dpopt")
    assert (plain.relaxed.objective, plain.cost_of_determinism) == pytest.approx(
        (6.6106, 0.2852), abs=1e-4
    )
    assert plain.relaxed.shadow_prices == pytest.approx([25.3687], abs=1e-4)
    with pytest.raises(dp.ModelError, match="The model chose capacity=94"):
        dp.solve(plain.mdp, dp.Average(), start=500)
    limited = dp.load(SAVED / "version_1_limited.dpopt")
    assert type(limited) is type(plain) is dp.Solution
    assert limited.reduced_costs.sum() == pytest.approx(50.408104)
    assert dp.reward_ranges(limited, [(0, 0, 3)])["highest"].item() == pytest.approx(-4.983687)


def test_a_loaded_solution_can_find_the_ranges_that_it_was_saved_without(again, monkeypatch):
    monkeypatch.setattr("dpopt.solvers.solution.RANGED", 0)
    queue = dp.models.admission_control(4, 5, 3, 2)
    loaded = again(dp.solve(queue, dp.Average(), subject_to="blocking <= 0.05"))
    assert "call price_ranges()" in repr(loaded)
    assert loaded.price_ranges()["valid_from"].item() == pytest.approx(0.0387562)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["dpopt.json"])
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"dpopt.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def with_array(field, array):
    def change(manifest, members):
        np.save(data := io.BytesIO(), array)
        members[manifest["records"][-1]["fields"][field]["array"]] = data.getvalue()

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest, _: manifest.update(version=99), "version 99 .* Upgrade"),
        (lambda manifest, _: manifest["records"][0].update(kind="os.getcwd"), "Cannot read"),
        (with_array("indices", np.full(6, 9, np.int32)), "invalid next states"),
        (with_array("data", np.full(6, 0.4)), "invalid probabilities"),
        (with_array("reward", np.array([print] * 4)), "allow_pickle"),
    ],
)
def test_altered_files_are_refused(tmp_path, change, cause):
    dp.save(model(), path := tmp_path / "m.dpopt")
    rewritten(path, change)
    with pytest.raises(dp.ModelError, match=cause):
        dp.load(path)


def test_a_damaged_file_never_gives_another_model(tmp_path):
    dp.save(mdp := model(), path := tmp_path / "m.dpopt")
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            assert dp.load(path).to_frame().equals(mdp.to_frame())
        except dp.ModelError:
            refused += 1
    assert refused > 50


def test_a_failed_save_leaves_the_old_file(tmp_path):
    dp.save(model(), path := tmp_path / "m.dpopt")
    before = path.read_bytes()
    with pytest.raises(dp.ModelError, match="without saving code"):
        dp.save(model(actions=[object(), object()]), path)
    with pytest.raises(dp.ModelError, match="where the model came from"):
        dp.save(dp.solve(dp.read(path), dp.Average()), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
