"""The result of backward induction on a graph."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpopt.algorithms.backward_induction import backward_pass
from dpopt.algorithms.chains import dynamics as dyn
from dpopt.algorithms.equations.problem import Answer
from dpopt.algorithms.equations.total_reward import TotalRewardProblem
from dpopt.algorithms.kernels.base import Floats, Ints, ModelArrays
from dpopt.core import labels
from dpopt.core.builders import graphs
from dpopt.errors import ModelError
from dpopt.solvers.results.summary import Summarised, Summary, number


class Network(NamedTuple):
    """A graph and its model arrays, in which pair i is the i-th of `edges()`."""

    graph: Any
    nodes: list[Hashable]
    position: dict[Hashable, int]
    model: ModelArrays
    sign: float

    def edges(self) -> Iterator[graphs.Edge]:
        for at in np.flatnonzero(~dyn.terminals(self.model)):
            yield from graphs.edges_from(self.graph, self.nodes[at])

    def edge(self, pair: int) -> graphs.Edge:
        offsets = self.model.offsets
        tail = int(offsets.searchsorted(np.int32(pair), "right")) - 1
        return next(
            islice(graphs.edges_from(self.graph, self.nodes[tail]), pair - offsets[tail], None)
        )

    def edges_to_go(self) -> Ints:
        """The most edges on a path from each node. The graph must have no cycle."""
        counting = self.model._replace(
            reward=np.ones(self.model.pairs), discount=1.0, one_minus_discount=0.0
        )
        return backward_pass(TotalRewardProblem(counting)).value.astype(int)


class Route(NamedTuple):
    """One optimal path.

    Attributes:
        path: its nodes.
        actions: the action of each of its edges.
    """

    path: list[Hashable]
    actions: list[Hashable]


class Plan(Summarised):
    """What `backward_induction` returns. Its tables read the graph, so leave that unchanged.

    Attributes:
        objective (float): the total along the best path.
        path (list): that path's nodes, from `source`.
        source (Hashable): the node where it starts.
        amount_name (str): "cost" or "reward".
        error_bound (float): the most that rounding has changed any value.
    """

    def __init__(
        self, network: Network, source: Hashable, rewards: Floats, answer: Answer, word: str
    ) -> None:
        self.network, self.source, self.amount_name = network, source, word
        self._rewards, self._value, self._timed = rewards, answer.value, len(answer.value) > 1
        at, heads = network.position[source], network.model.indices
        self.objective = network.sign * float(self._value[0, at]) + 0.0
        self.error_bound, self.path, self._pairs = answer.error_bound, [source], []
        for rule in answer.policy if self._timed else repeat(answer.policy):
            if (pair := rule.item(at)) < 0:
                break
            self._pairs.append(pair)
            self.path.append(network.nodes[at := heads.item(pair)])

    @cached_property
    def actions(self) -> list[Hashable]:
        """The action of each edge of `path`."""
        return [graphs.action_of(self.network.edge(pair)) for pair in self._pairs]

    @cached_property
    def _index(self) -> pd.Index:
        return labels.as_index(self.network.nodes, "node")

    @property
    def value(self) -> pd.Series:
        """Each node's cost-to-go, in period 0 if there is a horizon; infinite with no path."""
        return pd.Series(self.network.sign * self._value[0] + 0.0, self._index, name="value")

    @property
    def value_by_period(self) -> pd.DataFrame:
        """Periods x nodes; the last row is the end of the horizon."""
        periods = pd.RangeIndex(len(self._value), name="period")
        return pd.DataFrame(self.network.sign * self._value + 0.0, periods, self._index)

    def _totals(self, period: int, pairs: slice) -> tuple[Floats, Floats]:
        """Each edge's total, and how far below the best it may be and still tie."""
        model, ahead = self.network.model, self._value[period + 1 if self._timed else 0]
        now = self._rewards[period % len(self._rewards), pairs]
        later = model.discount * ahead[model.indices[pairs]]
        return now + later, np.minimum(self.error_bound, 1e-12 * (np.abs(now) + np.abs(later)))

    def _best_edges(self, node: int, period: int) -> list[int]:
        first, last = self.network.model.offsets[node : node + 2]
        if first == last or (self._timed and period == len(self._value) - 1):
            return []
        totals, margin = self._totals(period, slice(first, last))
        best = totals.argmax()
        return (first + np.flatnonzero(totals >= totals[best] - margin - margin[best])).tolist()

    def optimal_paths(self) -> Iterator[Route]:
        """Every path that ties for best, one at a time.

        Yields:
            A named tuple of a `path` and its `actions`.
        """
        network, taken = self.network, list[graphs.Edge]()
        choices = [self._best_edges(network.position[self.source], 0)[::-1]]
        if not choices[0]:
            yield Route([self.source], [])
        while choices:
            if not choices[-1]:
                choices.pop()
                continue
            pair = choices[-1].pop()
            taken[len(choices) - 1 :] = [network.edge(pair)]
            if onward := self._best_edges(network.model.indices[pair], len(taken)):
                choices.append(onward[::-1])
            else:
                heads = (edge[1] for edge in taken)
                yield Route([self.source, *heads], list(map(graphs.action_of, taken)))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each decision: stage, node, action, next_node, its amount, total and optimal.

        A stage is a period. With no horizon, the last holds the nodes one edge from the end.
        """
        network, model = self.network, self.network.model
        edges, owner = list(network.edges()), dyn.owners(model)
        columns = {"node": [e[0] for e in edges], "action": list(map(graphs.action_of, edges))}
        base = pd.DataFrame(columns | {"next_node": [e[1] for e in edges]}, dtype=object)
        frames = []
        for period in range(len(self._value) - self._timed):
            (totals, margin), stage = self._totals(period, slice(None)), np.full(len(edges), period)
            if not self._timed:
                to_go = network.edges_to_go()
                stage = to_go.max() - to_go[owner]
            best = dyn.best_pairs(model, totals)[owner]
            tied = np.isfinite(totals) & (totals >= totals[best] - margin - margin[best])
            now = self._rewards[period % len(self._rewards)]
            amounts = {self.amount_name: now, "total": totals}
            frame = base.assign(**{name: network.sign * v + 0.0 for name, v in amounts.items()})
            frame.insert(0, "stage", stage)
            frames.append(frame.assign(optimal=tied))
        return pd.concat(frames).sort_values("stage", kind="stable", ignore_index=True)

    def stage(self, stage: int) -> pd.DataFrame:
        """One stage as textbooks print it.

        Args:
            stage: its number in `table`, from 0.

        Returns:
            The totals, nodes x actions; then each node's `best` total and optimal `decision` list.

        Raises:
            ModelError: there is no such stage.
        """
        rows = self.table[self.table["stage"] == stage]
        if rows.empty:
            raise ModelError(f"The stages are 0 to {self.table['stage'].max()}, not {stage!r}.")
        (row, nodes), (column, actions) = pd.factorize(rows["node"]), pd.factorize(rows["action"])
        cells = np.full((len(nodes), len(actions)), np.nan)
        cells[row, column] = rows["total"]
        decisions: list[list[Hashable]] = [[] for _ in nodes]
        for at, action in zip(row[rows["optimal"]], rows["action"][rows["optimal"]], strict=True):
            decisions[at].append(action)
        best = (np.nanmax if self.network.sign > 0 else np.nanmin)(cells, axis=1)
        wide = pd.DataFrame(cells, nodes.rename("node"), actions.rename("action"))
        wide.insert(len(actions), "best", best, allow_duplicates=True)
        best_actions = pd.Series(decisions, wide.index)
        wide.insert(len(actions) + 1, "decision", best_actions, allow_duplicates=True)
        return wide

    def summary(self) -> Summary:
        def abridged(items: list[Hashable], joint: str) -> str:
            shown = items if len(items) <= 20 else [*items[:10], "...", *items[-9:]]
            return joint.join(map(str, shown))

        facts = {
            f"total {self.amount_name}": number(self.objective),
            "path": abridged(self.path, " -> "),
        }
        if self.actions != self.path[1:]:
            facts["actions"] = abridged(self.actions, ", ")
        return Summary("Optimal plan", facts, [], [])
