"""Building the staged graph of a sequential decision problem."""

from collections.abc import Callable, Hashable, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from dpopt.core.labels import show
from dpopt.errors import ModelError

if TYPE_CHECKING:
    import networkx as nx

MAX_EDGES = 5_000_000  # networkx takes some 500 bytes for each


def staged_graph(
    start: Hashable,
    moves: Callable[[int, Any], Iterable[tuple[Hashable, Hashable, float]]],
    stages: int,
    *,
    amount: str = "cost",
) -> "nx.MultiDiGraph":
    """Build the graph of a staged problem, for `backward_induction`.

    A state with no move before the last stage is a dead end, and is left out.

    Args:
        start: the state in stage 0.
        moves: `moves(stage, state)` yields `(action, next_state, amount)`.
        stages: the number of decisions.
        amount: the edge attribute that holds each move's amount.

    Returns:
        The nodes `(stage, state)` that `(0, start)` can reach, with an edge for each move.

    Raises:
        ModelError: a move is not a triple, an action is repeated, no sequence of moves reaches the
            last stage, or the graph passes 5 million edges.

    Examples:
        A knapsack with room for 6 takes the last two items, worth 50 + 30.

        >>> import dpopt as dp
        >>> items = [(3, 40), (4, 50), (2, 30)]
        >>> def moves(item, room):
        ...     weight, worth = items[item]
        ...     yield "leave", room, 0
        ...     if weight <= room:
        ...         yield "take", room - weight, worth
        >>> graph = dp.staged_graph(6, moves, stages=3, amount="worth")
        >>> dp.backward_induction(graph, (0, 6), reward="worth").objective
        80.0
    """
    import networkx as nx

    if not (isinstance(stages, Integral) and stages >= 1 and isinstance(start, Hashable)):
        raise ModelError("stages must be a whole number, 1 or more, and start must be hashable.")
    graph: Any = nx.MultiDiGraph()
    graph.add_node((0, start))
    layers, edges = [{start: None}], 0
    for stage in range(stages):
        layers.append({})
        for state in layers[stage]:
            where, seen = f"moves({stage}, {show(state)})", set()
            for move in moves(stage, state) or ():
                triple = isinstance(move, tuple) and len(move) == 3
                if not (triple and all(isinstance(item, Hashable) for item in move)):
                    raise ModelError(
                        f"{where} gave {move!r}, not a hashable (action, next state, {amount})."
                    )
                action, reached, paid = move
                if action in seen:
                    raise ModelError(f"{where} gave action {show(action)} twice.")
                if (edges := edges + 1) > MAX_EDGES:
                    raise ModelError(
                        f"The staged graph passes {MAX_EDGES:,} edges in stage {stage}."
                    )
                seen.add(action)
                layers[-1][reached] = None
                graph.add_edge(
                    (stage, state), (stage + 1, reached), action, action=action, **{amount: paid}
                )
        if not layers[-1]:
            raise ModelError(
                f"No state has a move in stage {stage}, so the last stage is out of reach."
            )
    for stage in reversed(range(stages)):
        graph.remove_nodes_from([(stage, s) for s in layers[stage] if not graph.adj[stage, s]])
    return graph
