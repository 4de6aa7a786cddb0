"""Backward induction on a graph: f(u) = min over edges (u, w) of cost + discount·f(w).

The graph becomes a model whose every row has one entry, and is solved by the same backward passes
as a stochastic model.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dpopt.algorithms.backward_induction import backward_pass, by_periods
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, ModelArrays
from dpopt.core import labels
from dpopt.core.builders import graphs
from dpopt.core.criteria import FiniteHorizon
from dpopt.core.criteria.finite import MAX_VALUES
from dpopt.core.labels import show
from dpopt.errors import ModelError
from dpopt.solvers.graphs.plan import Network, Plan

if TYPE_CHECKING:
    import networkx as nx


def backward_induction(
    graph: nx.DiGraph,
    source: Hashable,
    target: Hashable | Iterable[Hashable] | None = None,
    cost: str | Callable[..., float] | None = None,
    horizon: int | None = None,
    *,
    reward: str | Callable[..., float] | None = None,
    terminal_value: float | Mapping[Any, float] | Callable[[Any], float] = 0.0,
    discount: float = 1.0,
) -> Plan:
    """The best path from `source`, and the cost-to-go of every node.

    Args:
        graph: a networkx DiGraph or MultiDiGraph. Parallel edges are distinct actions.
        source: the node where the path starts.
        target: a node, or several. A path ends at the first that it reaches. By default a path
            ends at a node with no edge out, or at the horizon.
        cost: the edge attribute to minimise, "cost" by default, or a function
            `(tail, head, attributes)`. With a horizon the attribute may be a list by period, and
            the function may take the period as a fourth argument. An infinite cost closes the edge.
        horizon: the most edges that a path may take. A graph with a cycle needs one.
        reward: in place of `cost`, to maximise.
        terminal_value: what is paid at the node where a path ends: a number, a mapping or a
            function of the node.
        discount: the factor per edge.

    Returns:
        The best path, its total, each node's value and the tables by stage.

    Raises:
        ModelError: an edge lacks the attribute, the graph has a cycle and there is no horizon, or
            no target can be reached.

    Examples:
        >>> import networkx as nx, dpopt as dp
        >>> graph = nx.DiGraph()
        >>> graph.add_weighted_edges_from([("a", "b", 1), ("b", "z", 1), ("a", "z", 3)], "cost")
        >>> plan = dp.backward_induction(graph, "a", "z")
        >>> plan.objective, plan.path
        (2.0, ['a', 'b', 'z'])
    """
    graphs.check_directed(graph)
    FiniteHorizon(1 if horizon is None else horizon, discount)
    if discount == 0 or (horizon or 1) * len(graph) > MAX_VALUES:
        raise ModelError(
            f"The discount must be above 0, and horizon x nodes at most {MAX_VALUES:,}."
        )
    word, amount = graphs.amount_attribute(cost, reward)
    graphs.nodes_of(graph, [source])
    targets = None if target is None else graphs.nodes_of(graph, target)
    if targets == []:
        raise ModelError("target is empty. Name a node, or leave it out to end at any dead end.")
    network, attributes = _network(graph, targets, discount, 1.0 if word == "reward" else -1.0)
    model, sign = network.model, network.sign
    rewards = sign * _amounts(network, attributes, amount, horizon)
    if (rewards == np.inf).any():
        pair = int(np.argmax((rewards == np.inf).any(axis=0)))
        raise _bad_edge(network, pair, f"an infinitely good {word}")
    ends = dyn.terminals(model)
    if targets is not None:
        ends = np.isin(np.arange(len(graph)), [network.position[t] for t in targets])
    may_end = ends | (targets is None and horizon is not None)
    paid = sign * _terminal_values(network, terminal_value, may_end)
    # A terminal value is added to the edges into its node, which can then absorb with value 0.
    head = model.indices[model.row_of_pair]
    on_arrival = discount * np.where(ends, paid, 0.0)[head]
    stages = [model._replace(reward=stage + on_arrival) for stage in rewards]
    last = np.where(ends, 0.0, paid if targets is None else -np.inf)
    if horizon is None:
        problem = TotalRewardProblem(stages[0])
        if not problem.acyclic or problem.graph.self_loops.any():
            _refuse_cycle(graph, targets)
        answer = backward_pass(problem, last)
    else:
        answer = by_periods(lambda period: stages[period % len(stages)], horizon, last)
    value = np.atleast_2d(answer.value) + np.where(ends, paid, 0.0)
    if value[0, network.position[source]] == -np.inf:
        goal = "the end" if targets is None else " or ".join(map(show, targets[:5]))
        within = "" if horizon is None else f" within {horizon} steps"
        raise ModelError(f"No path leads from {show(source)} to {goal}{within}.")
    return Plan(network, source, rewards, answer._replace(value=value), word)


def _network(
    graph: Any, targets: list[Hashable] | None, discount: float, sign: float
) -> tuple[Network, list[Any]]:
    """The graph as arrays, without the edges out of targets, and each edge's attributes."""
    nodes, ending = list(graph), set(targets or ())
    position = {node: at for at, node in enumerate(nodes)}
    adjacency = dict(graph.adjacency())
    out: list[Any] = [{} if node in ending else adjacency[node] for node in nodes]
    heads = np.fromiter(map(position.__getitem__, chain.from_iterable(out)), np.int32)
    attributes = [data for edges in out for data in edges.values()]
    offsets = np.cumsum([0, *map(len, out)])
    if graph.is_multigraph():
        parallel = np.fromiter(map(len, attributes), np.int64)
        heads, offsets = heads.repeat(parallel), np.cumsum(np.append(0, parallel))[offsets]
        attributes = [data for keys in attributes for data in keys.values()]
    each = np.arange(len(heads) + 1, dtype=np.int32)
    arrays = offsets.astype(np.int32), each[:-1], each, heads, np.ones(len(heads))
    model = ModelArrays(*arrays, np.zeros(len(heads)), float(discount), 1.0 - discount)
    return Network(graph, nodes, position, model, sign), attributes


def _amounts(network: Network, attributes: list[Any], amount: Any, horizon: int | None) -> Floats:
    """Periods x edges; one row if they are the same in every period."""
    if callable(amount):
        edges = [(tail, head, data) for tail, head, _, data in network.edges()]
        if not _takes_period(amount):
            given = [amount(*edge) for edge in edges]
        else:
            given = [[amount(*edge, period) for period in range(horizon or 2)] for edge in edges]
    else:
        try:
            given = [data[amount] for data in attributes]
        except TypeError:
            raise ModelError(f"Give an attribute's name or a function, not {amount!r}.") from None
        except KeyError:
            graphs.refuse_missing(list(network.edges()), amount)
            raise
    try:
        table = np.fromiter(given, float, len(given))[None]
    except (TypeError, ValueError):
        table = np.array([_by_period(network, *entry, horizon) for entry in enumerate(given)]).T
    if len(bad := np.flatnonzero(np.isnan(table).any(axis=0))):
        raise _bad_edge(network, bad[0], f"{given[bad[0]]!r} for an amount")
    return np.ascontiguousarray(table)


def _bad_edge(network: Network, pair: int, fault: str) -> ModelError:
    return ModelError(f"Edge {graphs.describe(network.edge(pair))} has {fault}.")


def _takes_period(function: Any) -> bool:
    """Whether it requires a fourth argument. One with a default is not taken for the period."""
    for count in (3, 4):
        with suppress(TypeError):
            inspect.signature(function).bind(*range(count))
            return count == 4
    raise ModelError("The function must take (tail, head, attributes), or those and the period.")


def _by_period(network: Network, at: int, entry: Any, horizon: int | None) -> Floats:
    try:
        amounts = np.asarray(entry, float)
    except (TypeError, ValueError):
        return np.full(horizon or 1, np.nan)
    if amounts.ndim == 0:
        return np.full(horizon or 1, amounts)
    if horizon is None or amounts.ndim > 1 or len(amounts) < horizon:
        need = "needs a horizon" if horizon is None else f"must cover all {horizon} periods"
        raise _bad_edge(network, at, f"an amount by period, which {need}")
    return amounts[:horizon]


def _terminal_values(network: Network, given: Any, needed: np.ndarray) -> Floats:
    at, values = np.flatnonzero(needed), np.zeros(len(needed))
    if isinstance(given, Mapping | pd.Series):
        graphs.nodes_of(network.graph, list(given := dict(given)))
        given = [given.get(network.nodes[k], 0.0) for k in at]
    elif callable(given):
        given = [given(network.nodes[k]) for k in at]
    elif np.ndim(given):
        raise ModelError("terminal_value must be a number, a mapping or a function of the node.")
    values[at] = labels.numbers(given, "terminal_value")
    if len(bad := np.flatnonzero(~(network.sign * values < np.inf))):
        raise ModelError(
            f"The terminal value of node {show(network.nodes[bad[0]])} is {values[bad[0]]}."
        )
    return values


def _refuse_cycle(graph: Any, targets: list[Hashable] | None) -> None:
    import networkx as nx

    edges = nx.find_cycle(nx.restricted_view(graph, targets or [], []))
    nodes = [show(edge[0]) for edge in edges]
    shown = nodes if len(nodes) <= 12 else [*nodes[:10], "...", nodes[-1]]
    raise ModelError(
        f"The graph has a cycle: {' -> '.join([*shown, nodes[0]])}. Give a horizon, or solve "
        "dp.MDP.from_graph(graph, terminal=target) under dp.Total(must_stop=True)."
    )
