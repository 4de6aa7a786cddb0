"""Building the staged graph of a sequential decision problem."""

from collections.abc import Callable, Hashable, Iterable
from numbers import Integral
from typing import Any

from dpopt.core.labels import show
from dpopt.errors import ModelError

MAX_EDGES = 5_000_000  # networkx takes some 500 bytes for each


def staged_graph(
    start: Hashable,
    moves: Callable[[int, Any], Iterable[tuple[Hashable, Hashable, float]]],
    stages: int,
    *,
    amount: str = "cost",
) -> Any:
    """The MultiDiGraph of all that can be reached from the node `(0, start)`.

    Nodes are `(stage, state)`, for stages 0 to `stages`. `moves(stage, state)` yields
    `(action, next_state, cost)`, and the cost becomes the edge attribute that `amount` names. A
    state with no move before the last stage is a dead end, and is left out.

    Raises:
        ModelError: a move is not a triple, an action is repeated, no sequence of moves reaches the
            last stage, or the graph passes 5 million edges.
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
                if not (
                    isinstance(move, tuple)
                    and len(move) == 3
                    and all(isinstance(part, Hashable) for part in move)
                ):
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
