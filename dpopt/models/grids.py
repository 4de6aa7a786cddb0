"""A gridworld, drawn as text."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.models.parameters import Number, Probability, checked

HEADINGS = ["up", "right", "down", "left"]
DOWN, RIGHT = np.array([-1, 0, 1, 0]), np.array([0, 1, 0, -1])


@checked
def gridworld(
    layout: str,
    *,
    rewards: Mapping[str, float] | None = None,
    step_reward: Number = -1,
    bump_reward: Number | None = None,
    slip: Probability = 0,
    exits: str = "G",
    jumps: Mapping[str, str] | None = None,
) -> MDP:
    """Walk on a map with a character for each cell: "#" is a wall and "S" the start.

    Spaces are ignored. The state is (row, column) from the top left, and the actions are "up",
    "right", "down" and "left". With no "S", the start is uniform.

    Args:
        layout: the map, a line for each row.
        rewards: by character, paid on top of `step_reward` for ending a move in such a cell.
        step_reward: paid for each move.
        bump_reward: paid in place of `step_reward` for staying put at a wall or the edge.
        slip: the probability of moving at right angles, half of it to each side.
        exits: the characters of the cells where the walk ends.
        jumps: every action in a cell with the first character leads to the cell with the second.
            It pays the first one's entry in `rewards`, and nothing else.

    Returns:
        The model, whose rewards are maximised.

    Raises:
        ModelError: an argument is not valid, the rows differ in length, or `rewards` or `jumps`
            names a character that is not on the map.

    Examples:
        Six steps around the wall, to a prize of 10.

        >>> import dpopt as dp
        >>> maze = "S#G\\n.#.\\n..."
        >>> mdp = dp.models.gridworld(maze, rewards={"G": 10})
        >>> round(dp.solve(mdp, dp.Total()).objective, 4)
        4.0
    """
    lines = [list("".join(line.split())) for line in layout.splitlines() if line.strip()]
    if len(widths := set(map(len, lines))) != 1:
        raise ModelError(f"The layout needs rows of one length; its rows have {sorted(widths)}.")
    cells = np.pad(np.array(lines), (0, 1), constant_values="#")  # position -1 is a wall too
    if not all(isinstance(given or {}, Mapping) for given in (rewards, jumps)):
        raise ModelError("rewards and jumps must be dicts by character, such as {'G': 10}.")

    def marked(character: Any) -> Any:
        if not (found := cells == str(character)).any() or character == "#":
            raise ModelError(f"The layout has no cell {character!r} to stand on.")
        return found

    prize, landing = np.zeros(cells.shape), np.full((*cells.shape, 2), -1)
    for character, amount in (rewards or {}).items():
        if not isinstance(amount, Real):
            raise ModelError(f"The reward for {character!r} must be a number, not {amount!r}.")
        prize[marked(character)] = amount
    for origin, target in (jumps or {}).items():
        if len(spots := np.argwhere(marked(target))) > 1:
            raise ModelError(f"A jump leads to {target!r}, but {len(spots)} cells have that mark.")
        landing[marked(origin)] = spots[0]
    jumping = landing[..., 0] >= 0
    entering = prize * ~jumping

    def next_state(row: Any, column: Any, heading: Any, veer: Any) -> Any:
        ahead = row + DOWN[(heading + veer) % 4], column + RIGHT[(heading + veer) % 4]
        free, jump = cells[ahead] != "#", jumping[row, column]
        return [
            np.where(jump, landing[row, column, axis], np.where(free, ahead[axis], here))
            for axis, here in enumerate((row, column))
        ]

    def reward(row: Any, column: Any, heading: Any, veer: Any) -> Any:
        i, j = next_state(row, column, heading, veer)
        bump = step_reward if bump_reward is None else bump_reward
        walked = np.where((i == row) & (j == column), bump, step_reward) + entering[i, j]
        return np.where(jumping[row, column], prize[row, column], walked)

    starts = [tuple(spot) for spot in np.argwhere(cells == "S").tolist()]
    return MDP.from_equation(
        states={"row": range(len(lines)), "column": range(len(lines[0]))},
        where=lambda row, column: cells[row, column] != "#",
        actions=HEADINGS,
        noise={"veer": {-1: slip / 2, 0: 1 - slip, 1: slip / 2}},
        post_decision={"heading": lambda action: (action[..., None] == HEADINGS).argmax(axis=-1)},
        next_state=next_state,
        reward=reward,
        terminal=lambda row, column: np.isin(cells[row, column], list(exits)),
        start=dict.fromkeys(starts, 1 / len(starts)) if starts else None,
    )
