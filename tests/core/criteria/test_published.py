"""Reference figures for the textbook models, under each criterion."""

from pathlib import Path

import numpy as np
import pytest

import dpopt as dp
from tests.oracle import model

MODELS = Path(__file__).parents[3] / "models"


def read(name):
    return dp.read(MODELS / f"{name}.csv")


def agreed(mdp, criterion):
    report = dp.crosscheck(mdp, criterion)
    assert report.agree
    assert set(report.table["status"]) == {"agrees"}
    return report.solutions.values()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("toymaker", [22.197802198, 12.307692308]),
        ("taxicab", [121.653471123, 135.306275523, 122.836903075]),
        (
            "machine_maintenance",
            [14948.554630083, 16261.636452719, 18635.472807447, 19453.699167075],
        ),
    ],
)
def test_discounted(name, values):
    for solution in agreed(read(name), dp.Discounted(0.9)):
        np.testing.assert_allclose(solution.value, values, rtol=2e-8)


@pytest.mark.parametrize(
    ("criterion", "objective", "occupancy"),
    [
        (dp.Discounted(0.9), 17324.840764331, [1.210191083, 6.656050955, 1.066878981, 1.066878981]),
        (dp.Average(), 5000 / 3, [2 / 21, 15 / 21, 2 / 21, 2 / 21]),
    ],
)
def test_maintenance_occupancies(criterion, objective, occupancy):
    for solution in agreed(read("machine_maintenance"), criterion):
        assert solution.objective == pytest.approx(objective, rel=2e-8)
        np.testing.assert_allclose(solution.occupancy[solution.occupancy > 0], occupancy, rtol=1e-8)
        assert solution.occupancy["major_wear", "overhaul"] > 0


@pytest.mark.parametrize(
    ("mdp", "gains"),
    [
        (read("taxicab"), [9.2, 13.151515152, 13.344537815]),
        (
            dp.models.automobile(),
            [
                250,
                193.893134715,
                162.438725814,
                157.073422518,
                151.049791296,
                150.9877884,
                150.945836313,
            ],
        ),
    ],
)
def test_howards_gain_at_each_step(mdp, gains):
    solution = dp.solve(mdp, dp.Average(), "policy_iteration", history=True)
    np.testing.assert_allclose(solution.history.to_frame()["objective"].abs(), gains, rtol=1e-9)
    for other in agreed(mdp, dp.Average()):
        assert other.objective == pytest.approx(solution.objective, rel=2e-8)


def test_bias_of_the_taxicab():
    solution = dp.solve(read("taxicab"), dp.Average())
    np.testing.assert_allclose(solution.bias - solution.bias["C"], [-1.176470588, 12.655462185, 0])
    assert solution.bias @ solution.stationary_distribution == pytest.approx(0, abs=1e-12)
    assert solution.recurrent_classes == [["A", "B", "C"]]


def test_putermans_inventory():
    mdp = dp.models.puterman_inventory()
    rows = [[4.1875, 8.0625, 12.125, 14.1875], [2, 6.25, 10, 10.5], [0, 5, 6, 5], [0, 0, 0, 0]]
    for solution in agreed(mdp, dp.FiniteHorizon(3)):
        np.testing.assert_allclose(solution.value_by_period, rows, atol=1e-9)
        assert [solution.policy.at(period)[0] for period in range(3)] == [3, 2, 0]
    for solution in agreed(mdp, dp.Discounted(0.9)):
        np.testing.assert_allclose(
            solution.value, [17.531809614, 21.721253534, 25.444156456, 27.531809614]
        )
    for solution in agreed(mdp, dp.Average()):
        assert solution.objective == pytest.approx(97 / 44)


def test_the_gambler_with_a_stake_of_nothing():
    """Staking 0 ties with the optimum and never ends, so a greedy policy may collect nothing."""
    rows = [
        [capital, stake, capital + sign * stake, chance, int(capital + sign * stake == 100)]
        for capital in range(1, 100)
        for stake in range(min(capital, 100 - capital) + 1)
        for sign, chance in ((1, 0.4), (-1, 0.6))
    ]
    for solution in agreed(model(rows, terminal=[0, 100]), dp.Total()):
        np.testing.assert_allclose(
            solution.value[[1, 25, 50, 99]], [0.002065625, 0.16, 0.4, 0.964332967], rtol=3e-7
        )
        assert 0 not in set(solution.policy.values())
