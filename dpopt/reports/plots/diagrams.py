"""The transition diagram of a model."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.axes import Axes

from dpopt.algorithms.chains import dynamics as dyn
from dpopt.core import labels
from dpopt.core.counts import whole
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError
from dpopt.reports.plots import style
from dpopt.reports.plots.network import Arrow, Node, draw_network
from dpopt.teaching.rationals import coefficient, typical

MAX_STATES, MAX_ACTIONS, MAX_ARROWS = 10, 6, 40
MAX_IN_ROW = 5
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (4, 1, 1, 1)), (0, (7, 1.5)), (0, (2, 2))]


def diagram(
    mdp: MDP,
    ax: Axes | None = None,
    *,
    states: Hashable | Iterable[Hashable] = None,
    period: int = 0,
) -> Axes:
    """Every action's transitions, with their probabilities or rates.

    A state lists its actions with their expected rewards or costs. A terminal one has a double rim.

    Args:
        mdp: the model.
        ax: the axes to draw on; by default those of a new figure.
        states: draw only these, and the arrows between them.
        period: which to draw, of a model that changes by period.

    Returns:
        The axes.

    Raises:
        ModelError: there are over 10 states, 6 actions in a state, or 40 arrows.

    Examples:
        >>> import dpopt as dp
        >>> ax = dp.plots.diagram(dp.models.toymaker())
        >>> "advertise: 4" in [text.get_text() for text in ax.texts]
        True
    """
    style.require(mdp, MDP, "a dp.MDP")
    if whole(period, "period", 0) and not mdp.periods:
        raise ModelError("This model is the same in every period. Leave out period.")
    model, shown = mdp.at(period), np.arange(len(mdp.states))
    if states is not None:
        listed = [states] if isinstance(states, tuple) else labels.one_or_many(states)
        if not len(shown := np.unique(labels.positions(mdp.states, listed))):
            raise ModelError("states must list at least one state.")
    _require_few("states", len(shown), MAX_STATES)
    _require_few("actions in a state", np.diff(model.dynamics.offsets)[shown].max(), MAX_ACTIONS)
    nodes, arrows, cut = _network(model, shown)
    _require_few("arrows", len(arrows), MAX_ARROWS)
    amounts = f"{model.amount_name}s" + " per unit of time" * model.continuous
    amounts += " and durations" * (model.durations is not None and not model.continuous)
    title = f"Transition {'rates' if model.continuous else 'probabilities'}, with {amounts}"
    title += f" in period {period}" * bool(mdp.periods)
    if len(shown) < len(mdp.states):
        title += f"; {len(shown)} of {len(mdp.states):,} states"
        title += f", without {cut:,} arrow{'s' * (cut > 1)} to the others" * bool(cut)
    ax = style.describe(style.axes(ax), title)
    chain = len(shown) <= MAX_IN_ROW and all(abs(a.tail - a.head) <= 1 for a in arrows)
    draw_network(ax, nodes, arrows, in_row=chain and len(shown) > 2)
    return ax


def _require_few(what: str, count: int, most: int) -> None:
    if count > most:
        raise ModelError(
            f"A transition diagram can show {most} {what}, and this one would have {count:,}. Draw "
            "a part with dp.plots.diagram(mdp, states=[...]), or the flow of a solution."
        )


def _network(mdp: MDP, shown: np.ndarray) -> tuple[list[Node], list[Arrow], int]:
    """Also returns how many arrows lead to states that are not shown."""
    model, names, place = mdp.dynamics, labels.flat(mdp.states), {s: k for k, s in enumerate(shown)}
    time = np.ones(model.pairs) if mdp.durations is None else mdp.durations
    per = time if mdp.continuous else np.ones(model.pairs)
    amounts, rows = mdp.amounts / per, dyn.row_matrix(model)
    nodes, arrows, cut, size = [], [], 0, typical(amounts)
    for state in shown:
        key = []
        for rank, pair in enumerate(range(*model.offsets[state : state + 2])):
            code = mdp.action_codes[pair]
            kind = code if len(mdp.action_labels) <= MAX_ACTIONS else rank
            look = {"color": style.COLOURS[kind], "ls": DASHES[kind], "lw": 1.6}
            words = f"{style.text(mdp.action_labels[code], 18)}: {_typed(amounts[pair], size)}"
            lasts = mdp.durations is not None and not mdp.continuous
            key.append((look, words + f", lasts {_typed(time[pair])}" * lasts))
            row = rows[[model.row_of_pair[pair]]]
            for there, chance in zip(row.indices, row.data, strict=True):
                if chance and not (mdp.continuous and there == state):
                    cut += there not in place
                    if there in place:
                        label = _typed(chance / per[pair])
                        arrows.append(Arrow(place[state], place[there], label, look))
        name = style.text(names[state], 18)
        nodes.append(Node(name, "" if key else "terminal", key, terminal=not key))
    return nodes, arrows, cut


def _typed(number: float, size: float = 0.0) -> str:
    """As it was typed if that is short, and else rounded."""
    typed = coefficient(number, size)
    return typed if len(typed.lstrip("-")) <= 7 else style.short(number)
