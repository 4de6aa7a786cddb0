"""The three examples of Howard's *Dynamic Programming and Markov Processes*."""

from typing import Any

import numpy as np

from dpopt.core.mdp import MDP
from dpopt.models.parameters import checked

# By a car's age in quarters.
PRICE = np.array([
    2000, 1840, 1680, 1560, 1300, 1220, 1150, 1080, 900, 840, 780, 730, 600, 560, 520, 480, 440,
    420, 400, 380, 360, 345, 330, 315, 300, 290, 280, 265, 250, 240, 230, 220, 210, 200, 190,
    180, 170, 160, 150, 140, 130,
])  # fmt: skip
TRADE_IN = np.array([
    1600, 1460, 1340, 1230, 1050, 980, 910, 840, 710, 650, 600, 550, 480, 430, 390, 360, 330,
    310, 290, 270, 255, 240, 225, 210, 200, 190, 180, 170, 160, 150, 145, 140, 135, 130, 120,
    115, 110, 105, 95, 87, 80,
])  # fmt: skip
OPERATING = np.array([
    50, 53, 56, 59, 62, 65, 68, 71, 75, 78, 81, 84, 87, 90, 93, 96, 100, 103, 106, 109, 112,
    115, 118, 121, 125, 129, 133, 137, 141, 145, 150, 155, 160, 167, 175, 182, 190, 205, 220,
    235, 250,
])  # fmt: skip
SURVIVAL = np.array([
    1, 0.999, 0.998, 0.997, 0.996, 0.994, 0.991, 0.988, 0.985, 0.983, 0.98, 0.975, 0.97, 0.965,
    0.96, 0.955, 0.95, 0.945, 0.94, 0.935, 0.93, 0.925, 0.919, 0.91, 0.9, 0.89, 0.88, 0.865,
    0.85, 0.82, 0.79, 0.76, 0.73, 0.66, 0.59, 0.51, 0.43, 0.3, 0.2, 0.1, 0,
])  # fmt: skip


def _from_rows(rows: dict[str, dict[str, tuple[list[float], list[float]]]]) -> MDP:
    """From each state's actions, with the probability and the reward of each next state."""
    return MDP.from_functions(
        start=next(iter(rows)),
        actions=rows.__getitem__,
        transitions=lambda state, action: dict(zip(rows, rows[state][action][0], strict=True)),
        reward=lambda state, action, after: rows[state][action][1][list(rows).index(after)],
    )


@checked
def toymaker() -> MDP:
    """Howard's toymaker, whose toy is in or out of favour each week.

    Returns:
        The model, with rewards per week. Starts in favour.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.toymaker()
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        2.0
    """
    return _from_rows(
        {
            "in_favour": {"do_nothing": ([0.5, 0.5], [9, 3]), "advertise": ([0.8, 0.2], [4, 4])},
            "out_of_favour": {
                "do_nothing": ([0.4, 0.6], [3, -7]),
                "research": ([0.7, 0.3], [1, -19]),
            },
        }
    )


@checked
def taxicab() -> MDP:
    """Howard's taxicab, which looks for a fare in one of three towns. Rewards are per trip.

    Returns:
        The model, which starts in town A.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.taxicab()
        >>> round(dp.solve(mdp, dp.Average()).objective, 2)
        13.34
    """
    return _from_rows(
        {
            "A": {
                "cruise": ([1 / 2, 1 / 4, 1 / 4], [10, 4, 8]),
                "cab_stand": ([1 / 16, 3 / 4, 3 / 16], [8, 2, 4]),
                "radio_call": ([1 / 4, 1 / 8, 5 / 8], [4, 6, 4]),
            },
            "B": {
                "cruise": ([1 / 2, 0, 1 / 2], [14, 0, 18]),
                "cab_stand": ([1 / 16, 7 / 8, 1 / 16], [8, 16, 8]),
            },
            "C": {
                "cruise": ([1 / 4, 1 / 4, 1 / 2], [10, 2, 8]),
                "cab_stand": ([1 / 8, 3 / 4, 1 / 8], [6, 4, 2]),
                "radio_call": ([3 / 4, 1 / 16, 3 / 16], [4, 0, 8]),
            },
        }
    )


@checked
def automobile() -> MDP:
    """Howard's automobile replacement. The state is the car's age, 1 to 40 quarters.

    Each quarter, "keep" it or trade it in: "buy_12" takes one of age 12. The car then driven pays
    its operating cost, and either ages by a quarter or breaks down, which counts as age 40.

    Returns:
        The model, with costs as negative rewards and the metric `purchases`. Starts at age 1.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.automobile()
        >>> round(dp.solve(mdp, dp.Average()).objective, 2)
        -150.95
    """

    def quarter(age: int, action: str) -> Any:
        driven = age if action == "keep" else int(action.removeprefix("buy_"))
        trade = 0 if action == "keep" else TRADE_IN[age] - PRICE[driven]
        paid = {"reward": trade - OPERATING[driven], "purchases": action != "keep"}
        return [(driven + 1, SURVIVAL[driven], paid), (40, 1 - SURVIVAL[driven], paid)]

    return MDP.from_functions(1, ["keep", *(f"buy_{age}" for age in range(40))], quarter)
