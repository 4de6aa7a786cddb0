from pathlib import Path

import pytest

import dpopt as dp
from dpopt.cli.app import run
from dpopt.cli.models import models

FOLDER = Path(__file__).parents[2] / "models"
OPTIMA = {
    "admission": 7.468835,
    "gridworld": 21.977485,
    "inventory": 35.021555,
    "lost_sales": 6.093642,
    "lot_sizing": 864,
    "machine_maintenance": 14948.55463,
    "perishable": 1510.470056,
    "priority": 1.535104,
    "scheduling": 67,
}
FOREST = 'model = "forest"\n'
WEAR = """model = "replacement"
criterion = "average"
[parameters]
failure_level = 5
preventive_cost = 1
failure_cost = 2
wear = """


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "case.toml").write_text(text)
        return dp.read_scenario(tmp_path / "case.toml")

    return write


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_every_scenario_solves(path):
    scenario = dp.read_scenario(path)
    solution = scenario.solve()
    if path.stem in OPTIMA:
        assert solution.objective == pytest.approx(OPTIMA[path.stem], rel=1e-6)
    else:
        simulated = dp.simulate(solution, confidence=0.9999).interval
        assert simulated[0] <= solution.objective <= simulated[1]


def test_parameters_can_be_changed():
    scenario = dp.read_scenario(FOLDER / "inventory.toml", fixed_cost=5, backorder_cost=4)
    changed = scenario.with_parameters({"demand.mean": 6})
    assert changed.solve().objective == pytest.approx(8.034111561)
    assert scenario.parameters["demand"]["mean"] == 10
    discounted = changed.with_parameters(discount=0.9)
    assert (discounted.criterion, discounted.mdp) == (dp.Discounted(0.9), changed.mdp)
    for name in ("fixed_cots", "demand.mean.x", "fixed_cost.0"):
        with pytest.raises(dp.ModelError, match=name):
            scenario.with_parameters({name: 1})


def test_starts_criteria_and_limits(written):
    scenario = written(
        FOREST
        + 'start = { 0 = 0.5, 2 = 0.5 }\nlimits = ["reward >= 1"]\nobjective = "min reward"\n'
        "criterion = { horizon = 2, terminal_value = { 1 = 7 } }"
    )
    assert scenario.start == {0: 0.5, 2: 0.5}
    assert (scenario.criterion.periods, scenario.criterion.terminal_value) == (2, {1: 7})
    assert (scenario.limits, scenario.objective) == (["reward >= 1"], "min reward")
    assert written(FOREST + "start = { age = 1 }").start == 1
    assert written('model = "car_rental"\nstart = [1, 2]').start == (1, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model = ", "as TOML"),
        ("", "either model"),
        ('model = "forrest"', "Did you mean 'forest'"),
        ('model = "distribution"', "no model"),
        ("model = 3", "Write model as"),
        (FOREST + "critrion = 1", "Did you mean 'criterion'"),
        (FOREST, "has no criterion"),
        (FOREST + "criterion = 0.9", "The criterion is"),
        (FOREST + "criterion = { horizon = 3, rate = 1 }", "The criterion is"),
        (FOREST + "criterion = { discount = 2 }", "discount must be"),
        (FOREST + '[parameters]\ncriterion = "total"', "Move criterion above"),
        (FOREST + 'criterion = "total"\n[parameters]\nages = "3"', "ages must be a whole number"),
        ('table = "none.csv"\ncriterion = "total"', "no file"),
        ('table = "none.csv"\ncriterion = "total"\n[parameters]\nx = 1', "may have only"),
        (WEAR + '{ distribution = "poison", mean = 1 }', "Did you mean 'poisson'"),
        (WEAR + '{ distribution = "describe" }', "no distribution"),
        (WEAR + '{ distribution = "binom", n = 3 }', "takes a number for n, p"),
        (WEAR + '{ distribution = "geometric", mean = -1 }', "takes a number for mean"),
        (WEAR + '{ distribution = "poisson", mean = 1, mu = 2 }', "takes a number for mu"),
        ('table = "t.csv"\nstart = 1\nparameters.start = 2', "Keep one"),
        (FOREST + 'deterministic = "no"', "Write deterministic as"),
        (WEAR + "{ low = 0.5, high = 0.5 }", "whole values"),
    ],
)
def test_faults_are_explained(written, text, words):
    with pytest.raises(dp.ModelError, match=words) as error:
        written(text).solve()
    assert ".toml" in str(error.value)


@pytest.mark.parametrize(
    "option",
    [
        ["--ranges"],
        ["--ranges", "--deterministic", "--limit", "reward <= 9"],
        ["--durations", "fixed"],
    ],
)
def test_an_option_that_would_do_nothing_is_refused(capsys, written, option):
    with pytest.raises(SystemExit, match="2"):
        run(["solve", str(written('model = "toymaker"\ncriterion = "average"').path), *option])
    assert f"error: {option[0]} " in capsys.readouterr().err


def test_the_library_is_listed(capsys):
    models()
    listing = capsys.readouterr().out
    assert all(f"  {name}(" in listing for name in dp.models.LIBRARY)
    models("lost_sales")
    assert "arrives next" in capsys.readouterr().out
