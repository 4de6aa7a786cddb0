"""Solving either linear program for the policy that its optimal basis stands for."""

from typing import NamedTuple

import numpy as np

from dpopt.criteria.balance import Balance
from dpopt.kernels.base import Floats, Ints
from dpopt.lp import programs


class Basis(NamedTuple):
    choice: Ints  # periods x states; -1 where no flow passes
    worth: Floats  # each state's value or gain as the solver has it; NaN if it has none
    scale: float  # the typical reward, by which the solver's tolerances were scaled
    iterations: int


def optimal_basis(balance: Balance, form: str, solver: str | None, time_limit: float) -> Basis:
    """Start a unit of flow from every state, so that the basis is optimal in all of them."""
    states = balance.supply.shape[1]
    supply = balance.supply @ np.ones(states)
    if balance.columns[0].kind == "value":
        supply[:] = 1.0
    # The median, unlike the maximum, is not set by one huge penalty.
    sizes = np.abs(balance.reward[balance.reward != 0])
    scale = float(np.median(sizes)) if len(sizes) else 1.0
    value, flow, iterations = np.zeros(0), np.zeros(len(balance.reward)), 0
    if len(supply):
        build = programs.primal if form == "primal_lp" else programs.dual
        program, variable = build(balance, balance.reward / scale, supply, True)
        iterations = programs.run(program, solver, time_limit)
        found, prices = np.asarray(variable.value), np.asarray(program.constraints[0].dual_value)
        value, flow = (found, prices) if form == "primal_lp" else (prices, found)
    worth = np.where(balance.supply.sum(axis=0) > 0, scale * (value @ balance.supply), np.nan)
    return Basis(_choice(balance, flow, states), worth, scale, iterations)


def _choice(balance: Balance, flow: Floats, states: int) -> Ints:
    """Each state's pair of largest flow. Recurrent flow outranks transient flow."""
    choice = np.full((1 + (balance.rows[-1].period or 0), states), -1, np.int32)
    for block, part in reversed(
        list(zip(balance.rows, balance.split(balance.rows, flow), strict=True))
    ):
        assert block.pair is not None
        used = np.flatnonzero(part > 1e-7)
        used = used[np.argsort(-part[used], kind="stable")]
        used = used[np.unique(block.state[used], return_index=True)[1]]
        choice[block.period or 0, block.state[used]] = block.pair[used]
    return choice if balance.rows[0].period is not None else choice[0]
