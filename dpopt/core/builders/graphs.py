"""Models as networkx graphs: nodes are states and edges are actions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpopt.core import labels
from dpopt.core.builders.data import ModelData, Terminal, payoffs_in, refuse
from dpopt.core.builders.tables import EXPECTED, from_table
from dpopt.core.labels import Start, show
from dpopt.errors import LabelError, ModelError

if TYPE_CHECKING:
    import networkx as nx

Edge = tuple[Hashable, Hashable, Hashable, dict[str, Any]]  # tail, head, key or None, attributes


def check_directed(graph: Any) -> None:
    if not (hasattr(graph, "adjacency") and graph.is_directed()):
        raise ModelError(
            "The graph must be a networkx DiGraph or MultiDiGraph. "
            "For an undirected one, pass graph.to_directed()."
        )


def nodes_of(graph: Any, given: Any) -> list[Hashable]:
    """One node or a collection of nodes, as a list."""
    nodes = [given] if given in graph else labels.one_or_many(given)
    for node in nodes:
        if node not in graph:
            node = given if isinstance(given, tuple) else node
            raise LabelError(f"The graph has no node {show(node)}.{labels.suggestion(node, graph)}")
    return nodes


def edges_from(graph: Any, node: Hashable) -> Iterator[Edge]:
    for head, data in graph.adj[node].items():
        if graph.is_multigraph():
            yield from ((node, head, key, parallel) for key, parallel in data.items())
        else:
            yield node, head, None, data


def action_of(edge: Edge) -> Hashable:
    """Its `action` attribute; else its head, with its key in a multigraph."""
    _, head, key, data = edge
    return data.get("action", head if key is None else (head, key))


def describe(edge: Edge) -> str:
    tail, head, key, _ = edge
    return f"{show(tail)} -> {show(head)}" + ("" if key is None else f" (key {show(key)})")


def amount_attribute(cost: Any, reward: Any) -> tuple[str, Any]:
    """Whether edges carry a "cost" or a "reward", and under which name."""
    if cost is not None and reward is not None:
        raise ModelError("Give either cost, to minimise, or reward, to maximise, but not both.")
    return ("cost", "cost" if cost is None else cost) if reward is None else ("reward", reward)


def refuse_missing(edges: list[Edge], name: Any) -> None:
    if missing := [edge for edge in edges if name not in edge[3]]:
        faults = (f"Edge {describe(edge)} has no attribute {name!r}." for edge in missing)
        present = ", ".join(map(repr, missing[0][3])) or "none"
        refuse(faults, len(missing), f"Its attributes: {present}. Name one with cost= or reward=.")


def from_graph(
    graph: nx.DiGraph,
    *,
    cost: str | None = None,
    reward: str | None = None,
    terminal: Hashable | Terminal | None = None,
    start: Start | None = None,
    normalize: bool = False,
) -> ModelData:
    """Build a model from a networkx DiGraph or MultiDiGraph.

    Each edge is an action, named by its `action` attribute, else by its head (and its key, in a
    multigraph). Edges of one action may carry a `probability`. Other numeric attributes that every
    edge has are metrics.

    Args:
        graph: its nodes are the states.
        cost: the edge attribute to minimise. By default the edges' own "cost" or "reward".
        reward: in place of `cost`, the attribute to maximise.
        terminal: a node or nodes where the process ends, or a mapping of them to a payoff on
            arrival; by default those with no edge out.
        start: the usual starting node, or a mapping of nodes to probabilities.
        normalize: rescale probabilities that add to within 0.05 of 1.

    Returns:
        (MDP): the validated model.

    Raises:
        ModelError: an edge lacks the attribute, or a node that is not terminal has no edge out.

    Examples:
        >>> import dpopt as dp
        >>> import networkx as nx
        >>> graph = nx.DiGraph()
        >>> graph.add_weighted_edges_from([("a", "b", 1), ("b", "z", 1), ("a", "z", 3)], "cost")
        >>> dp.solve(dp.MDP.from_graph(graph, start="a"), dp.Total()).objective
        2.0
    """
    check_directed(graph)
    edges = [edge for node in graph for edge in edges_from(graph, node)]
    if not edges:
        raise ModelError("The graph has no edges.")
    present = {name for edge in edges for name in edge[3]}
    if cost is None and reward is None and "reward" in present:
        if "cost" in present:
            raise ModelError(
                "The edges have both a cost and a reward. Say which to optimise, with cost='cost' "
                "or reward='reward'."
            )
        reward = "reward"
    for timing in present.intersection(["duration", "rate"]):
        if lacking := [edge for edge in edges if timing not in edge[3]]:
            faults = (f"Edge {describe(edge)} has no {timing}." for edge in lacking)
            refuse(faults, len(lacking), "Give one to every edge, or to none.")
    word, name = amount_attribute(cost, reward)
    refuse_missing(edges, name)
    table = pd.DataFrame([edge[3] for edge in edges], index=[describe(edge) for edge in edges])
    amounts = table.pop(name)
    if "rate" not in table:
        table["probability"] = table["probability"].fillna(1.0) if "probability" in table else 1.0
    table = table.drop(columns=["cost", "reward", "period"], errors="ignore")
    table = table.fillna({"terminal_payoff": 0.0}).dropna(axis=1)
    for column, values in (
        ("state", (edge[0] for edge in edges)),
        ("action", map(action_of, edges)),
        ("next_state", (edge[1] for edge in edges)),
    ):
        table[column] = pd.Series(list(values), table.index, dtype=object)
    sinks = [node for node, degree in graph.out_degree if not degree]
    payoffs = payoffs_in(terminal)
    ends = sinks if terminal is None else nodes_of(graph, list(payoffs) or terminal)
    if stuck := list(set(sinks).difference(ends)):
        faults = (f"Node {show(node)} has no edge out, and is not terminal." for node in stuck)
        refuse(faults, len(stuck), "Remove it if it is a dead end; as terminal it would be a goal.")
    table = table.assign(**{word: amounts})
    table.attrs = {EXPECTED: graph.graph.get(EXPECTED)}
    return from_table(
        table, states=graph, terminal=payoffs or ends, start=start, normalize=normalize
    )


def to_graph(states: list[Hashable], table: pd.DataFrame) -> Any:
    import networkx as nx

    graph: Any = nx.MultiDiGraph(**table.attrs)
    graph.add_nodes_from(states)
    for row in table.to_dict("records"):
        edge, action = (row.pop("state"), row.pop("next_state")), row["action"]
        again = graph.has_edge(*edge, action)  # another outcome with the same next state
        key = (action, graph.number_of_edges(*edge)) if again else action
        graph.add_edges_from([(*edge, key, row)])
    return graph
