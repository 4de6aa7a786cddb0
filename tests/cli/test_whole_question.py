"""No part of a saved solution's question, or of a scenario's, is dropped."""

import json
from pathlib import Path

import pytest

import dpopt as dp

MACHINE, AVERAGE, DISCOUNTED = dp.models.machine_maintenance(), dp.Average(), dp.Discounted(0.9)
RARE = ["time_in(inoperable) <= 0.08"]
SALVAGE = dp.FiniteHorizon(3, 0.9, {"inoperable": 5000})
EACH_PERIOD = {"criterion": SALVAGE, "subject_to": "time_in(major_wear) <= 0.2 each period"}
QUESTIONS = {
    "limit": {"criterion": AVERAGE, "subject_to": RARE},
    "function": {"criterion": AVERAGE, "subject_to": dp.time_in(lambda s: s == "new") >= 0.1},
    "deterministic": {"criterion": AVERAGE, "subject_to": RARE, "deterministic": True},
    "objective": {"criterion": DISCOUNTED, "objective": "max time_in(new)"},
    "start": {"criterion": DISCOUNTED, "start": {"major_wear": 0.25, "inoperable": 0.75}},
    "terminal value": {"criterion": SALVAGE},
    "each period": EACH_PERIOD | {"start": "minor_wear"},
    "everything": {
        "criterion": SALVAGE,
        "start": "minor_wear",
        "subject_to": "cost <= 6000",
        "objective": "max time_in(new)",
    },
}
LOOP = "state,action,next_state,probability,cost\na,go,b,1,1\nb,go,c,1,10\nc,go,a,1,100\n"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loop.csv").write_text(LOOP)


@pytest.fixture
def objective(dpopt):
    def call(*arguments):
        status, text = dpopt(*arguments, "--json")
        assert status == 0, text
        found = json.loads(text)
        return [row["objective"] for row in found] if "sweep" in arguments else found["objective"]

    return call


def saved(name):
    dp.save(solution := dp.solve(MACHINE, **QUESTIONS[name]), "saved.dpopt")
    return pytest.approx(solution.objective)


def scenario(text):
    Path("case.toml").write_text(text)
    return "case.toml"


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_saved_question_is_asked_again(objective, name):
    right = saved(name)
    for file in ("saved.dpopt", scenario('table = "saved.dpopt"')):
        assert objective("solve", file) == right
        assert dp.read_scenario(file).solve().objective == right
        assert dp.sweep(file, {"any": [0]}, subject_to="cost <= 1e9 + {any}")["error"].isna().all()
        idle = ("--limit", "cost <= 1e9 + {any}", "--vary", "any=0")
        assert objective("sweep", file, *idle) == [right]
        assert name == "deterministic" or objective("check", file) == right


def test_the_other_commands_keep_a_saved_limit(dpopt):
    saved("limit")
    assert "time_in(inoperable) <= 0.08" in dpopt("solve", "saved.dpopt", "--average")[1]
    dp.save(MACHINE, "model.dpopt")
    for command, *rest in (["explain"], ["frontier", "time_in(new)"], ["formulate", "--out=a.lp"]):
        results = [
            (dpopt(command, *question, *rest), [file.read_text() for file in Path().glob("a.lp")])
            for question in (
                ["saved.dpopt"],
                ["model.dpopt", "--average", "--limit", *RARE],
                ["model.dpopt", "--average"],
            )
        ]
        assert results[0] == results[1] != results[2]


def test_options_replace_parts_of_a_saved_question(objective):
    saved("everything")
    changes = ["--objective", "cost", "--start", "new", "--limit", "time_in(major_wear) <= 0.2"]
    longer = dp.FiniteHorizon(4, 0.9, SALVAGE.terminal_value)
    limits = ["cost <= 6000", changes[-1]]
    right = pytest.approx(dp.solve(MACHINE, longer, start="new", subject_to=limits).objective)
    for horizon in (["--horizon", 4, "--discount", 0.9], ["--set", "horizon=4"]):
        assert objective("solve", "saved.dpopt", *changes, *horizon) == right
    assert objective("sweep", "saved.dpopt", *changes, "--vary", "horizon=4") == [right]


@pytest.mark.parametrize(
    ("name", "command", "advice"),
    [
        ("deterministic", ["check"], "--no-deterministic"),
        ("deterministic", ["explain"], "--no-deterministic"),
        ("deterministic", ["frontier", "time_in(new)"], "--no-deterministic"),
        ("deterministic", ["formulate", "--out", "a.lp"], "--no-deterministic"),
        ("objective", ["explain"], "--objective cost"),
    ],
)
def test_what_a_command_cannot_keep_must_be_waived(dpopt, name, command, advice):
    saved(name)
    command = [command[0], "saved.dpopt", *command[1:]]
    status, text = dpopt(*command)
    assert (status, advice in text) == (2, True)
    assert dpopt(*command, *advice.split())[0] == 0


def test_determinism_can_be_waived_in_a_study(objective):
    randomised = saved("limit")
    assert saved("deterministic").expected != randomised
    idle = ("--limit", "cost <= 1e9 + {any}", "--vary", "any=0")
    assert objective("sweep", "saved.dpopt", *idle, "--no-deterministic") == [randomised]


def test_a_saved_limit_on_each_period_fits_no_other_horizon(dpopt):
    saved("each period")
    assert "its own 3 periods" in dpopt("solve", "saved.dpopt", "--horizon", 5)[1]
    assert "its own 3 periods" in dpopt("solve", "saved.dpopt", "--set", "horizon=5")[1]
    assert "its own 3 periods" in dpopt("sweep", "saved.dpopt", "--vary", "horizon=5")[1]
    with pytest.raises(dp.ModelError, match="its own 3 periods"):
        dp.read_scenario("saved.dpopt", horizon=5).solve()


@pytest.mark.filterwarnings("error")
def test_reading_a_saved_solution_as_a_model():
    right = saved("start")
    assert dp.solve(dp.read("saved.dpopt"), DISCOUNTED).objective == right
    saved("everything")
    with pytest.warns(UserWarning, match=r"cost <= 6000, maximise time_in\(new\)"):
        assert dp.read("saved.dpopt").amounts.tolist() == MACHINE.amounts.tolist()
    assert dp.read_scenario("saved.dpopt").mdp.amounts.tolist() == MACHINE.amounts.tolist()


def test_a_scenario_keeps_what_the_options_do_not_mention(objective):
    case = scenario('table = "loop.csv"\ncriterion = { horizon = 5, terminal_value = 7 }')
    assert objective("solve", case, "--horizon", 1, "--start", "a") == 8
    case = scenario('table = "loop.csv"\nstart = "c"\nparameters.terminal = ["a"]')
    assert objective("solve", case, "--total", "--terminal", "b") == 100


def test_a_change_to_a_scenario_takes_effect(objective):
    case = scenario('table = "loop.csv"\nstart = "c"\ncriterion = { horizon = 1 }')
    assert objective("solve", case, "--set", "start=b") == 10
    assert objective("sweep", case, "--vary", "start=a,b") == [1, 10]
    assert objective("sweep", case, "--vary", "terminal_value=1,2") == [101, 102]


def test_a_parameter_may_also_fill_in_a_limit(objective):
    case = scenario('model = "forest"\ncriterion = "average"')
    right = [dp.read_scenario(case, ages=ages).solve().objective for ages in (3, 5)]
    found = objective("sweep", case, "--vary", "ages=3,5", "--limit", "reward <= 9 * {ages}")
    assert found == pytest.approx(right)


@pytest.mark.parametrize(
    "arguments",
    [
        ["solve", "--set", "discount=0.5", "--average"],
        ["solve", "--set", "start=a", "--start", "b"],
        ["sweep", "--vary", "rate=1,2", "--rate", 3],
        ["sweep", "--vary", "start=a", "--start", "b"],
    ],
)
def test_a_change_that_would_be_undone_is_refused(dpopt, arguments):
    case = scenario('table = "loop.csv"\ncriterion = { rate = 0.1 }')
    status, text = dpopt(arguments[0], case, *arguments[1:])
    assert (status, "would do nothing" in text) == (2, True)
