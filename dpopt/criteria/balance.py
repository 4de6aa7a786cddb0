"""The balance system: the one matrix behind both linear programs.

primal   min b·v   subject to  Mv >= r
dual     max r·x   subject to  Mᵀx = b,  x >= 0
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.kernels.base import Dynamics, Floats, Ints
from dpopt.problems import dynamics as dyn


class Block(NamedTuple):
    """A run of rows or of columns of M, and what they stand for.

    Rows are of kind "occupancy" or "transient" (the multichain program's second block). Columns
    are of kind "value", "bias" or "gain". A state of -1 is the gain that all states share; a pair
    of -1 is resting for ever, for free.
    """

    kind: str
    state: Ints
    pair: Ints | None = None
    period: int | None = None


@dataclass(frozen=True)
class Balance:
    matrix: sp.csr_array  # M
    reward: Floats  # r, to be maximised
    supply: sp.csr_array  # b = supply @ start; supply.T @ v is each state's value or gain
    rows: list[Block]
    columns: list[Block]

    @staticmethod
    def split(blocks: list[Block], vector: np.ndarray) -> list[np.ndarray]:
        """Cut a vector over the rows or the columns into its blocks."""
        return np.split(vector, np.cumsum([len(block.state) for block in blocks])[:-1])


def outflow(
    model: Dynamics, carry: Floats | float = 1.0, lost: Floats | float = 0.0
) -> sp.csr_array:
    """E - carry·P, pairs x states, where lost = 1 - carry.

    A pair's entry for its own state is the sum of what leaves, since 1 - p cancels.
    """
    moves, owner = dyn.pair_matrix(model), dyn.owners(model)
    pair = np.arange(model.pairs).repeat(np.diff(moves.indptr))
    moves.data *= np.broadcast_to(carry, model.pairs)[pair] * (moves.indices != owner[pair])
    leaving = lost + np.bincount(pair, moves.data, model.pairs)
    return dyn.selector(owner, model.states, leaving) - moves


def per_unit(matrix: sp.csr_array, time: Floats | float) -> sp.csr_array:
    """Divide each row by its pair's time, so that the dual counts time and not decisions."""
    return matrix if np.isscalar(time) else (sp.diags_array(1 / time) @ matrix).tocsr()
