"""Models from pymdptoolbox, QuantEcon and Gymnasium. None of them is imported to read one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core import labels
from dpopt.core.builders.arrays import matrix_of
from dpopt.core.builders.truncation import in_full
from dpopt.core.mdp import MDP
from dpopt.errors import DpoptError, ModelError

TERMINATED = "terminated"
Matrices: TypeAlias = ArrayLike | Sequence[sp.sparray | sp.spmatrix]

__all__ = ["from_gymnasium", "from_mdptoolbox", "from_quantecon", "to_quantecon"]


class GymEnvironment(Protocol):
    """An environment of Gymnasium."""

    def step(self, action: Any, /) -> Any: ...


class QuantEconModel(Protocol):
    """A `quantecon.markov.DiscreteDP`."""

    R: Any
    Q: Any
    s_indices: Any
    a_indices: Any


def from_mdptoolbox(transitions: Matrices, rewards: Matrices, **options: Any) -> MDP:
    """Build a model from pymdptoolbox's arrays, which put the action first.

    Args:
        transitions: `P[a, s, s']`, or a sequence with a sparse or dense matrix for each action.
        rewards: `R[s]`, `R[s, a]`, `R[a, s, s']`, or a sequence of matrices like `transitions`.
        **options: `states`, `terminal`, `start` and `normalize`, as in `MDP.from_pairs`.

    Returns:
        A model of rewards, whose actions are numbered from 0.

    Raises:
        ModelError: the shapes are not those above. Another layout is never guessed.

    Examples:
        >>> wait, cut = [[0.1, 0.9], [0.1, 0.9]], [[1, 0], [1, 0]]
        >>> from_mdptoolbox([wait, cut], [[0, 0], [4, 2]]).amounts.tolist()
        [0.0, 0.0, 4.0, 2.0]
    """
    matrices = _by_action(transitions, "transitions")
    actions, states = len(matrices), matrices[0].shape[1]
    if {matrix.shape for matrix in matrices} != {(states, states)}:
        raise ModelError(
            f"transitions must hold a square matrix of one size for each action, but the shapes "
            f"are {sorted({m.shape for m in matrices})}. For P[s, a, s'], use MDP.from_arrays."
        )
    action, state = np.divmod(np.arange(actions * states), states)
    stacked = sp.vstack(matrices, format="csr")
    return MDP.from_pairs(state, action, stacked, _by_pair(rewards, states, actions), **options)


def _by_action(given: Any, what: str) -> list[sp.csr_array]:
    if not _holds_matrices(given):
        raise ModelError(f"{what} must be an array [a, s, s'], or a list of one matrix per action.")
    return [matrix_of(matrix, f"{what}[{action}]") for action, matrix in enumerate(given)]


def _holds_matrices(given: Any) -> bool:
    listed = isinstance(given, list | tuple) or (type(given) is np.ndarray and given.ndim > 0)
    if not (listed and len(given)):
        return False
    return sp.issparse(given[0]) or labels.numbers(given[0], "Each matrix's entries").ndim == 2


def _by_pair(rewards: Any, states: int, actions: int) -> Any:
    """Each pair's reward, or its row of them by next state; action after action."""
    if _holds_matrices(rewards):
        paid = _by_action(rewards, "rewards")
        if [matrix.shape for matrix in paid] == [(states, states)] * actions:
            return sp.vstack(paid, "csr")
        shape = (len(paid), *paid[0].shape)
    else:
        array = labels.numbers(rewards.toarray() if sp.issparse(rewards) else rewards, "rewards")
        if (shape := array.shape) in ((states,), (states, actions)):
            return np.broadcast_to(array.T, (actions, states)).ravel()
    raise ModelError(
        f"rewards has shape {shape}. With {states:,} states and {actions:,} actions it must be "
        f"{(states,)}, {(states, actions)} or {(actions, states, states)}."
    )


def from_quantecon(ddp: QuantEconModel, **options: Any) -> MDP:
    """Build a model from a `DiscreteDP` in either form.

    Args:
        ddp: by state and action, or by state-action pair.
        **options: `states`, `terminal`, `start` and `normalize`, as in `MDP.from_pairs`.

    Returns:
        The model without its discount: solve it with `Discounted(ddp.beta)`.

    Raises:
        ModelError: `ddp` is not a `DiscreteDP`, or its arrays are not valid.

    Examples:
        >>> from types import SimpleNamespace  # stands in for a DiscreteDP
        >>> R, Q = [5, 10, -1], [[0.5, 0.5], [0, 1], [0, 1]]
        >>> ddp = SimpleNamespace(R=R, Q=Q, s_indices=[0, 0, 1], a_indices=[0, 1, 0])
        >>> import dpopt as dp
        >>> dp.solve(from_quantecon(ddp), dp.Discounted(0.95)).value.round(2).tolist()
        [-8.57, -20.0]
    """
    if not all(hasattr(ddp, name) for name in ("R", "Q", "s_indices", "a_indices")):
        raise ModelError(f"Expected a quantecon DiscreteDP, not a {type(ddp).__name__}.")
    if ddp.s_indices is None:
        return MDP.from_arrays(ddp.Q, ddp.R, **options)
    return MDP.from_pairs(ddp.s_indices, ddp.a_indices, ddp.Q, ddp.R, **options)


def to_quantecon(
    mdp: MDP, discount: float, form: Literal["pairs", "product"] = "pairs"
) -> QuantEconModel:
    """Turn a model into a `DiscreteDP`.

    QuantEcon only maximises, so costs and their values change sign. A terminal state gets action
    0, which stays put for free.

    Args:
        mdp: the model.
        discount: QuantEcon's `beta`.
        form: "pairs" is sparse, by state-action pair; "product" is dense, by state and action.

    Returns:
        A `DiscreteDP` whose state i is `mdp.states[i]` and action j is `mdp.action_labels[j]`.

    Raises:
        ModelError: the model has durations or changes by period, which QuantEcon cannot express.
        DpoptError: QuantEcon is not installed.

    Examples:
        >>> import dpopt as dp
        >>> ddp = to_quantecon(dp.models.toymaker(), 0.9)  # doctest: +SKIP
        >>> ddp.solve().v.round(1).tolist()  # doctest: +SKIP
        [22.2, 12.3]
    """
    if mdp.periods or mdp.durations is not None:
        raise ModelError("A DiscreteDP cannot have durations, rates or data that change by period.")
    mdp = in_full(mdp)
    if form not in ("pairs", "product") or not 0 <= discount <= 1:
        raise ModelError("form must be 'pairs' or 'product', and the discount between 0 and 1.")
    try:
        from quantecon.markov import DiscreteDP
    except ImportError:
        raise DpoptError("This needs QuantEcon: pip install quantecon") from None
    states, ends = len(mdp.states), np.flatnonzero(dyn.terminals(mdp.dynamics))
    state, action = np.append(mdp.owner, ends), np.append(mdp.action_codes, 0 * ends)
    model = mdp.payoffs.added_to(mdp.dynamics, discount) if mdp.payoffs else mdp.dynamics
    reward = np.append(model.reward, 0 * ends)
    moves = sp.vstack([mdp.transitions, dyn.selector(ends, states)], format="csr")
    if form == "pairs":
        order = np.lexsort((action, state))
        matrix = sp.csr_matrix(moves[order])
        return DiscreteDP(reward[order], matrix, discount, state[order], action[order])
    rewards = np.full((states, len(mdp.action_labels)), -np.inf)
    transitions = np.full((*rewards.shape, states), 1 / states)
    rewards[state, action], transitions[state, action] = reward, moves.toarray()
    return DiscreteDP(rewards, transitions, discount)


def from_gymnasium(env: GymEnvironment | Mapping[Any, Any]) -> MDP:
    """Build a model from a toy-text environment.

    Wrappers are ignored: for a time limit, solve with `FiniteHorizon(env.spec.max_episode_steps)`.

    Args:
        env: the environment, or its table `P[state][action]`, which lists (probability, next state,
            reward, terminated).

    Returns:
        A model whose states and actions keep their numbers. Each transition that ends the episode
        leads to one more state, "terminated", because the last states of Taxi and CliffWalking do
        not absorb.

    Raises:
        ModelError: the environment has no table, or does things that its table leaves out.

    Examples:
        >>> import dpopt as dp
        >>> toss = {0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 1.0, True)]}}  # 1 a toss, until heads
        >>> round(float(dp.solve(from_gymnasium(toss), dp.Total()).value[0]), 6)
        2.0
    """
    bare = getattr(env, "unwrapped", env)
    table = getattr(bare, "P", bare)
    if not (isinstance(table, Mapping) and table):
        raise ModelError("Only environments with a table P, such as FrozenLake, have a model.")
    if getattr(bare, "fickle_passenger", False):
        raise ModelError("Taxi's table P leaves out the fickle passenger, so it is not its model.")
    _check_wrappers(env)
    try:
        rows = [
            (state, action, TERMINATED if ended else target, float(chance), float(reward))
            for state, actions in table.items()
            for action in actions
            for chance, target, reward, ended in actions[action]
        ]
        if not {row[2] for row in rows} <= {*table, TERMINATED}:
            raise LookupError
    except (LookupError, TypeError, ValueError):
        raise ModelError(
            "P[state][action] must list (probability, next state, reward, terminated), "
            "and each next state must be in P."
        ) from None
    start = getattr(bare, "initial_state_distrib", None)
    return MDP.from_table(
        pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"]),
        states=[*table, TERMINATED],
        terminal=[TERMINATED],
        start=None if start is None else dict(enumerate(start)),
    )


def _check_wrappers(env: Any) -> None:
    """Gymnasium's own are harmless, unless they change the rewards or the actions."""
    while env is not getattr(env, "unwrapped", env):
        kinds = {kind.__name__ for kind in type(env).__mro__}
        foreign = not type(env).__module__.startswith("gymnasium.")
        if foreign or any("Reward" in kind or "Action" in kind for kind in kinds):
            raise ModelError(
                f"The wrapper {type(env).__name__} may change what the table P says. For the model "
                "without it, pass env.unwrapped."
            )
        env = env.env
