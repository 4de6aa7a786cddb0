"""The data of both linear programs, and the one place where they are built.

primal   min b·v   subject to  Mv >= r
dual     max r·x   subject to  Mᵀx = b,  x >= 0
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.average_reward import AverageRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, Mask, ModelArrays


class Clock(NamedTuple):
    """What one decision amounts to. Each field is a number, or has an entry per pair."""

    carry: Any = 1.0  # the discount factor until the next decision
    lost: Any = 0.0  # 1 - carry, kept apart because the subtraction loses digits
    pay: Any = 1.0  # the present value of an amount of 1
    time: Any = 1.0  # the (discounted) time until the next decision


class LPBlock(NamedTuple):
    """A run of rows or of columns of M, and what they stand for.

    Rows are of kind "occupancy" or "transient" (the multichain program's second block). Columns
    are of kind "value", "bias" or "gain". A state of -1 is the gain that all states share; a pair
    of -1 is resting for ever, for free. A compact system adds rows and columns of kind "shared".
    """

    kind: str
    state: Ints
    pair: Ints | None = None
    period: int | None = None


@dataclass(frozen=True)
class LPData:
    matrix: sp.csr_array  # M
    reward: Floats  # r, to be maximised
    supply: sp.csr_array  # b = supply @ start; supply.T @ v is each state's value or gain
    rows: list[LPBlock]
    columns: list[LPBlock]

    def from_every_state(self) -> Floats:
        """The b that starts a unit of flow in every state, and in every period."""
        if self.columns[0].period is not None:
            return np.ones(self.matrix.shape[1])
        return self.supply @ np.ones(self.supply.shape[1])

    def choice(self, flow: Floats) -> Ints:
        """Each state's pair of largest flow. Recurrent flow outranks transient flow."""
        choice = np.full((1 + (self.rows[-1].period or 0), self.supply.shape[1]), -1, np.int32)
        least = 1e-6 if any(block.kind == "transient" for block in self.rows) else 0.0
        parts = zip(self.rows, self.split(self.rows, flow), strict=True)
        for block, part in reversed(list(parts)):
            if block.pair is not None:
                used = np.flatnonzero(part > least)
                used = used[np.argsort(-part[used], kind="stable")]
                used = used[np.unique(block.state[used], return_index=True)[1]]
                choice[block.period or 0, block.state[used]] = block.pair[used]
        return choice if self.rows[0].period is not None else choice[0]

    def by_state(self, value: Floats) -> Floats:
        """The values or the bias among the primal's variables, periods x states; 0 where none."""
        table = np.zeros((1 + (self.columns[-1].period or 0), self.supply.shape[1]))
        for block, part in zip(self.columns, self.split(self.columns, value), strict=True):
            if block.kind in ("value", "bias"):
                table[block.period or 0, block.state] = part
        return table

    def by_pair(self, flow: Floats, pairs: Ints, kind: str = "occupancy") -> Floats:
        """The dual's variables of one kind, period after period; each has so many `pairs`."""
        periods = [np.zeros(count) for count in pairs]
        for block, part in zip(self.rows, self.split(self.rows, flow), strict=True):
            if block.kind == kind and block.pair is not None:
                periods[block.period or 0][block.pair[block.pair >= 0]] = part[block.pair >= 0]
        return np.concatenate(periods)

    @staticmethod
    def split(blocks: list[LPBlock], vector: np.ndarray) -> list[np.ndarray]:
        """Cut a vector over the rows or the columns into its blocks."""
        return np.split(vector, np.cumsum([len(block.state) for block in blocks])[:-1])


def outflow(
    model: ModelArrays, carry: Floats | float = 1.0, lost: Floats | float = 0.0
) -> sp.csr_array:
    """E - carry·P, pairs x states, where lost = 1 - carry.

    A pair's entry for its own state is the sum of what leaves, since 1 - p cancels.
    """
    moves, owner = dyn.pair_matrix(model), dyn.owners(model)
    pair = np.arange(model.pairs).repeat(np.diff(moves.indptr))
    moves.data *= np.broadcast_to(carry, model.pairs)[pair] * (moves.indices != owner[pair])
    leaving = lost + np.bincount(pair, moves.data, model.pairs)
    return dyn.selector(owner, model.states, leaving) - moves


def build_lp(
    model: ModelArrays,
    origin: Ints,
    clock: Clock | None = None,
    *,
    has_gain: bool = False,
    kept: Mask | None = None,
    resting: Ints | None = None,
) -> LPData:
    """A row for each pair, divided by its time so that the dual counts time and not decisions.

    Args:
        origin: the user's pair behind each of the model's; -1 for a rest.
        clock: by default the model's own discount.
        has_gain: for the average criterion. Every state then needs a pair.
        kept: the pairs that get a row, if not all. A state that is left with none is worth 0.
        resting: states in which flow may end for free, by a further row v >= 0.
    """
    carry, lost, pay, time = clock or Clock(model.discount, model.one_minus_discount)
    matrix = outflow(model, carry, lost)
    reward = model.reward * pay / time
    owner = dyn.owners(model)
    if not np.isscalar(time):
        matrix = (sp.diags_array(1 / time) @ matrix).tocsr()
    if has_gain:
        return _with_gain(model, matrix, reward, LPBlock("occupancy", owner, origin))
    if kept is not None:
        matrix, reward, owner, origin = matrix[kept], reward[kept], owner[kept], origin[kept]
    states = np.flatnonzero(np.bincount(owner, minlength=model.states))
    if resting is not None:
        matrix = sp.vstack([matrix, dyn.selector(resting, model.states)], format="csr")
        reward, owner = np.append(reward, np.zeros(len(resting))), np.append(owner, resting)
        origin = np.append(origin, np.full(len(resting), -1))
    rows, columns = [LPBlock("occupancy", owner, origin)], [LPBlock("value", states)]
    return LPData(matrix[:, states], reward, dyn.selector(states, model.states), rows, columns)


def _with_gain(model: ModelArrays, net: sp.csr_array, reward: Floats, pairs: LPBlock) -> LPData:
    """One gain if the structure allows; else the two blocks of Hordijk and Kallenberg."""
    states = np.arange(model.states)
    if AverageRewardProblem(model).one_gain:
        # The last state's bias is fixed at 0, and its column carries the gain.
        matrix = sp.hstack([net[:, :-1], np.ones((model.pairs, 1))], format="csr")
        supply = dyn.selector(np.full(model.states, model.states - 1), model.states).T.tocsr()
        columns = [LPBlock("bias", states[:-1]), LPBlock("gain", np.array([-1]))]
        return LPData(matrix, reward, supply, [pairs], columns)
    return LPData(
        sp.block_array([[net, dyn.selector(pairs.state, model.states)], [None, net]], format="csr"),
        np.append(reward, np.zeros(model.pairs)),
        dyn.selector(model.states + states, 2 * model.states).T.tocsr(),
        [pairs, pairs._replace(kind="transient")],
        [LPBlock("bias", states), LPBlock("gain", states)],
    )


def worth_sharing(model: ModelArrays) -> bool:
    return dyn.transitions(model) > 2 * (len(model.data) + 2 * model.pairs)


def compact(model: ModelArrays, origin: Ints, states: Ints, per_step: bool) -> LPData:
    """The system with a variable w for each distinct row: v - γw >= r, and w - Pv >= 0.

    The columns are the values of `states`, then the gain if `per_step`, then w.
    """
    own = dyn.selector(dyn.owners(model), model.states)[:, states]
    gain = sp.csr_array(np.ones((model.pairs, int(per_step))))
    ahead = -model.discount * dyn.selector(model.row_of_pair, model.rows)
    blocks = [
        [own, gain, ahead],
        [-dyn.row_matrix(model)[:, states], None, sp.eye_array(model.rows)],
    ]
    matrix, shared = sp.block_array(blocks, format="csr"), LPBlock("shared", np.arange(model.rows))
    if per_step:
        supply = dyn.selector(np.full(model.states, len(states)), matrix.shape[1]).T.tocsr()
        columns = [LPBlock("bias", states), LPBlock("gain", np.array([-1]))]
    else:
        supply = sp.vstack(
            [dyn.selector(states, model.states), sp.csr_array((model.rows, model.states))], "csr"
        )
        columns = [LPBlock("value", states)]
    rows = [LPBlock("occupancy", dyn.owners(model), origin), shared]
    return LPData(
        matrix, np.append(model.reward, np.zeros(model.rows)), supply, rows, [*columns, shared]
    )
