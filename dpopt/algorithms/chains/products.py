"""What a chain's products with vectors are enough to find, for one too large to write out.

Each function returns None if it would need too many of them; the caller then writes the chain out.
"""

from collections.abc import Callable

import numpy as np

from dpopt.algorithms.budget import check_time
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.chains.multigrid import Operator, conjugate_residuals
from dpopt.algorithms.kernels.base import Floats, Mask, ModelArrays
from dpopt.algorithms.kernels.sparse import dot

LONGEST_PATH = 200  # steps of a search
SETTLING = 8  # steps, after which the likeliest state is taken to be recurrent
GUESSES = 4
MOST_PRODUCTS = 400  # for one solve


def _closure(step: Operator, states: Mask) -> Mask | None:
    for _ in range(LONGEST_PATH):
        check_time()
        states, before = states | (step(states.astype(float)) > 0), states
        if states.all() or np.array_equal(states, before):
            return states
    return None


def reached(chain: ModelArrays, states: Mask) -> Mask | None:
    """The states that the chain can get to from these."""
    return _closure(lambda flow: dyn.arrivals(chain, flow), states)


def sole_class(chain: ModelArrays) -> Mask | None:
    """The recurrent states, if they are one class: those after a state that all can get to."""
    flow: Floats = np.ones(chain.states)
    for _ in range(GUESSES):
        for _ in range(SETTLING):
            check_time()
            flow = dyn.arrivals(chain, flow)
        guess = np.arange(chain.states) == flow.argmax()
        if (before := _closure(lambda value: dyn.expected_by_row(chain, value), guess)) is None:
            return None
        if before.all():
            return reached(chain, guess)
        flow = 1.0 * ~before
    return None


def solution(
    chain: ModelArrays,
    added: Callable[[Floats], Floats | float],
    b: Floats,
    transposed: bool,
    reduction: float,
) -> Floats | None:
    """Solve (I - γP)x + added(x) = b, or with P transposed, until the residual falls this far."""
    move = dyn.arrivals if transposed else dyn.expected_by_row

    def product(x: Floats) -> Floats:
        return x - chain.discount * move(chain, x) + added(x)

    residual, x = b / (scale := np.abs(b).max() or 1.0), np.zeros(len(b))
    goal = reduction**2 * dot(residual, residual)
    solved = conjugate_residuals(product, np.copy, residual, x, goal, MOST_PRODUCTS, True)
    return x * scale if solved else None
