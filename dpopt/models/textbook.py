"""Examples from the textbooks, and random models."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.stats import poisson

from dpopt.core.builders.decisions import MAX_TRANSITIONS
from dpopt.core.mdp import MDP
from dpopt.core.memory import require_memory
from dpopt.core.outcomes import OWN, Draw, Outcomes, Table
from dpopt.errors import ModelError, TooLargeError
from dpopt.models.parameters import (
    Amount,
    Amounts,
    Count,
    Number,
    Probability,
    Size,
    Units,
    checked,
    each,
)

MAX_CARS = 60


@checked
def puterman_inventory(
    demand: Units = (0, 1, 1, 2),
    *,
    capacity: Count = 3,
    price: Amount = 8,
    fixed_cost: Amount = 4,
    unit_cost: Amount = 2,
    holding_cost: Amount = 1,
) -> MDP:
    """Puterman's shop. Orders arrive at once, holding is paid before demand, and excess is lost.

    Args:
        demand: the distribution of one period's demand.
        capacity: the most stock after ordering.
        price: per unit sold.
        fixed_cost: per order.
        unit_cost: per unit ordered.
        holding_cost: per unit in stock after ordering.

    Returns:
        The model, with the metric `lost`. Starts empty.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        The defaults are those of Puterman (1994).

        >>> import dpopt as dp
        >>> mdp = dp.models.puterman_inventory()
        >>> round(dp.solve(mdp, dp.FiniteHorizon(3)).objective, 4)
        4.1875
    """
    return MDP.from_equation(
        states={"stock": range(capacity + 1)},
        actions={"order": range(capacity + 1)},
        noise={"demand": demand},
        post_decision={"level": lambda stock, order: stock + order},
        feasible=lambda level: level <= capacity,
        next_state=lambda level, demand: np.maximum(level - demand, 0),
        reward=lambda level, demand: price * np.minimum(level, demand),
        cost=lambda order, level: (
            fixed_cost * (order > 0) + unit_cost * order + holding_cost * level
        ),
        metrics={"lost": lambda level, demand: np.maximum(demand - level, 0)},
        start=0,
    )


@checked
def car_rental(
    *,
    request_means: Amounts = (3, 4),
    return_means: Amounts = (3, 2),
    cars: Size = 20,
    max_move: Count = 5,
    rental_price: Amount = 10,
    move_cost: Amount = 2,
    free_moves: Count = 0,
    free_parking: Count = 10,
    parking_cost: Amount = 0,
) -> MDP:
    """Jack's car rental, from Sutton and Barto, who discount at 0.9.

    Overnight, move cars from the `first` lot to the `second` (negative for the other way), without
    overfilling either. Poisson requests follow, and then Poisson returns, which can be rented from
    the next day; cars that do not fit are lost. Starts with both lots half full.

    Args:
        request_means: the mean requests a day at each lot.
        return_means: the mean returns a day at each lot.
        cars: the most that a lot holds, up to 60.
        max_move: the most cars moved in a night.
        rental_price: per car rented.
        move_cost: per car moved.
        free_moves: how many cars go from the first lot to the second for nothing.
        free_parking: how many cars a lot holds without `parking_cost`.
        parking_cost: paid by each lot that holds more than `free_parking` after the move.

    Returns:
        The model, with the metrics `rentals` and `cars_moved`.

    Raises:
        ModelError: an argument is not valid.

    Examples:
        >>> import dpopt as dp
        >>> mdp = dp.models.car_rental()
        >>> round(dp.solve(mdp, dp.Discounted(0.9)).objective, 2)
        574.95
    """
    if cars > MAX_CARS:
        raise ModelError(
            f"cars={cars} needs {(cars + 1) ** 4:,} transitions; the limit is {MAX_CARS}."
        )
    require_memory(56 * (cars + 1) ** 4, f"Lots of {cars} cars", "Ask for fewer.")
    counts = np.arange(cars + 1)

    def lot(requests: float, returns: float) -> Any:
        """Cars in the morning x cars rented x cars in the evening: the probabilities."""
        left = counts[:, None] - counts
        rented = np.where(left > 0, poisson.pmf(counts, requests), poisson.sf(counts - 1, requests))
        returned = poisson.pmf(-left, returns)
        returned[:, -1] = poisson.sf(cars - counts - 1, returns)
        return (rented * (left >= 0))[..., None] * returned[left.clip(0)]

    means = {"request_means": request_means, "return_means": return_means}
    by_lots = (each(given, name, range(2), "the list of lots") for name, given in means.items())
    days = list(map(lot, *by_lots))
    moves = np.arange(-min(max_move, cars), min(max_move, cars) + 1)
    first, second, move = (a.ravel() for a in np.meshgrid(counts, counts, moves, indexing="ij"))
    fits = np.isin(first - move, counts) & np.isin(second + move, counts)
    state, move = (first * (cars + 1) + second)[fits], move[fits]
    first, second = first[fits] - move, second[fits] + move
    lots = list(zip(days, (first, second), strict=True))
    rented = sum((day.sum(axis=2) @ counts)[morning] for day, morning in lots)
    paid_moves = np.where(move > 0, np.maximum(move - free_moves, 0), -move)
    crowded = np.sum([first > free_parking, second > free_parking], axis=0)
    costs = move_cost * paid_moves + parking_cost * crowded
    mdp = MDP.from_pairs(
        state,
        move,
        np.kron(*(day.sum(axis=1) for day in days)),
        rental_price * rented - costs,
        rows=first * (cars + 1) + second,
        states=pd.MultiIndex.from_product([counts, counts], names=["first", "second"]),
        metrics={"rentals": rented, "cars_moved": np.abs(move)},
        start=(cars // 2, cars // 2),
    )

    # A system equation would go through every joint outcome, so each lot's day is its own draw.
    size, shared = (cars + 1) ** 2, np.zeros(len(move), int)
    rentals, evening = np.divmod(np.arange(size), cars + 1)

    def by_lot(one: Any, other: Any) -> tuple[Table, ...]:
        return Table(shared, one, (1, 0)), Table(shared, other, (0, 1))

    draws = tuple(Draw(morning * size, shared + size, day.ravel()) for day, morning in lots)
    income = by_lot(rental_price * rentals, rental_price * rentals)
    paid = {OWN: (*income, Table.certain(-costs)), "rentals": by_lot(rentals * 1.0, rentals * 1.0)}
    return replace(mdp, outcomes=Outcomes(draws, by_lot(evening * (cars + 1), evening), paid))


@checked
def gambler(*, win_probability: Probability = 0.4, goal: Size = 100) -> MDP:
    """Stake whole amounts on a coin until ruin or the goal; solve with `Total()`.

    The value is the probability of reaching the goal. Starts half way.

    Args:
        win_probability: the chance of winning each stake.
        goal: the capital at which play ends.

    Returns:
        The model, whose state is the `capital` and whose action is the `stake`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Against the odds bold play is optimal, so stake everything once.

        >>> import dpopt as dp
        >>> mdp = dp.models.gambler(win_probability=0.4)
        >>> round(dp.solve(mdp, dp.Total()).objective, 4)
        0.4
    """
    return MDP.from_equation(
        states={"capital": range(goal + 1)},
        actions={"stake": range(1, max(goal // 2, 1) + 1)},
        noise={"luck": {1: win_probability, -1: 1 - win_probability}},
        feasible=lambda capital, stake: stake <= np.minimum(capital, goal - capital),
        next_state=lambda capital, stake, luck: capital + luck * stake,
        reward=lambda capital, stake, luck: capital + luck * stake == goal,
        terminal=[0, goal],
        start=goal // 2,
    )


@checked
def forest(
    *,
    ages: Size = 3,
    fire_probability: Probability = 0.1,
    wait_reward: Number = 4,
    cut_reward: Number = 2,
) -> MDP:
    """Each year, "wait" or "cut" a forest that a fire may take back to age 0, where it starts.

    Below the oldest age, waiting pays nothing and cutting pays 1, or nothing at age 0.

    Args:
        ages: the number of age classes.
        fire_probability: the chance of a fire in a year.
        wait_reward: for waiting at the oldest age.
        cut_reward: for cutting at the oldest age.

    Returns:
        The model, whose state is the `age`.

    Raises:
        ModelError: an argument is not valid, or the model is too large.

    Examples:
        Left alone, the forest is at its oldest after two years with no fire: 0.9 x 0.9 x 4.

        >>> import dpopt as dp
        >>> mdp = dp.models.forest()
        >>> round(dp.solve(mdp, dp.Average()).objective, 4)
        3.24
    """

    def reward(age: Any, action: Any) -> Any:
        cut = action == "cut"
        return np.where(age == ages - 1, np.where(cut, cut_reward, wait_reward), cut & (age > 0))

    return MDP.from_equation(
        states={"age": range(ages)},
        actions=["wait", "cut"],
        noise={"spared": {0: fire_probability, 1: 1 - fire_probability}},
        next_state=lambda age, action, spared: (
            np.minimum(age + 1, ages - 1) * (action == "wait") * spared
        ),
        reward=reward,
        start=0,
    )


@checked
def random_model(
    states: Size = 100, actions: Size = 4, *, successors: Size = 5, seed: Count = 0
) -> MDP:
    """Each pair has a uniform reward in [0, 1), and random chances of a few random successors.

    Args:
        states: how many states.
        actions: how many actions in each.
        successors: next states drawn for each pair, with replacement.
        seed: the same seed gives the same model.

    Returns:
        The model, which starts in state 0.

    Raises:
        ModelError: an argument is not valid, or there are over 100 million transitions.

    Examples:
        With one state, the gain is the largest reward.

        >>> import dpopt as dp
        >>> mdp = dp.models.random_model(states=1, actions=10, seed=7)
        >>> bool(abs(dp.solve(mdp, dp.Average()).objective - mdp.amounts.max()) < 1e-6)
        True
    """
    if (size := states * actions * successors) > MAX_TRANSITIONS // 3:
        raise TooLargeError(
            f"{size:,} transitions are above the limit of {MAX_TRANSITIONS // 3:,}."
        )
    require_memory(50 * size, f"{size:,} transitions", "Ask for fewer states or successors.")
    rng = np.random.default_rng(seed)
    state, action = np.divmod(np.arange(states * actions), actions)
    chances = rng.dirichlet(np.ones(successors), len(state)).ravel()
    arrays = chances, rng.integers(states, size=size), np.arange(0, size + 1, successors)
    matrix = sp.csr_array(arrays, (len(state), states))
    return MDP.from_pairs(state, action, matrix, rng.random(len(state)), start=0)
