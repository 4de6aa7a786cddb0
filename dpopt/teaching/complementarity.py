"""Complementary slackness, each state's flow balance, and what the numbers mean."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import pandas as pd

from dpopt.core.mdp import MDP
from dpopt.criteria import Criterion
from dpopt.teaching.optimum import Exact, exact
from dpopt.teaching.page import Block, Heading, Page, Paragraph, Table, listing, name
from dpopt.teaching.program import REST
from dpopt.teaching.rationals import spell, spell_all

MAX_ROWS = 120


class Slackness(Page):
    """What `slackness` returns. Its tables hold fractions."""

    def __init__(self, solution: Exact) -> None:
        self.solution, self.program = solution, solution.program

    @property
    def table(self) -> pd.DataFrame:
        """State, action, occupancy, the slack of the primal's constraint, and their product."""
        solution, program = self.solution, self.program
        places, actions = [r[1:3] for r in program.rows], list(map(program.action, program.rows))
        table = solution.index(places, action=actions).to_frame(index=False)
        if program.two_blocks:
            table.insert(0, "variable", [program.symbol(row).letter for row in program.rows])
        table["occupancy"] = solution.flows[: program.height]
        table["slack"] = solution.slacks[: program.height]
        return table.assign(product=table["occupancy"] * table["slack"])

    @property
    def balance(self) -> pd.DataFrame:
        """For each state, the flow that starts there, arrives and leaves."""
        program, flows = self.program, self.solution.flows
        arrives, leaves = (defaultdict[Any, Fraction](Fraction) for _ in range(2))
        settles = defaultdict[Any, Fraction](Fraction)
        for row, move, flow in zip(program.rows, program.moves, flows, strict=False):
            leaves[row[:3]] += flow * move.leaves
            settles[row[:3]] += flow
            for place, share in move.arrives.items():
                arrives[row.kind, *place] += flow * share
        places = list(self.solution.choices)
        starts = [program.start[state] * (not period) for period, state in places]
        columns = {} if program.average else {"starts": starts}
        columns["arrives"] = [arrives["occupancy", *place] for place in places]
        columns["leaves"] = [leaves["occupancy", *place] for place in places]
        if program.two_blocks:
            columns["y starts"] = starts
            columns["y arrives"] = [arrives["transient", *place] for place in places]
            columns["y leaves"] = [leaves["transient", *place] for place in places]
            columns["y settles"] = [settles["occupancy", *place] for place in places]
        return self.solution.index(places).to_frame(index=False).assign(**columns)

    @property
    def meaning(self) -> list[str]:
        """A few sentences about this solution."""
        return [*self._on_occupancy(), *self._on_values(), *self._on_slack(), *self._on_limits()]

    def _decisions(self) -> list[int]:
        program = self.program
        rows = enumerate(program.rows)
        return [j for j, r in rows if r.kind == "occupancy" and program.action(r) is not REST]

    def _pair(self, j: int) -> str:
        row = self.program.rows[j]
        return f"action {name(self.program.action(row))} in state {self.program.place(row)}"

    def _on_occupancy(self) -> Iterator[str]:
        program, flows, decisions = self.program, self.solution.flows, self._decisions()
        busiest = max(decisions, key=flows.__getitem__, default=None)
        if busiest is None or not flows[busiest]:
            return
        most = f"{spell(flows[busiest])}, goes to {self._pair(busiest)}."
        if program.average:
            yield f"The occupancies are long-run shares of time. The largest, {most}"
        else:
            total = spell(sum((flows[j] for j in decisions), Fraction(0)))
            yield f"The occupancies add to {total}. The largest, {most}"
        visited = {row[1:3] for row, flow in zip(program.rows, flows, strict=False) if flow}
        idle = [program.rows[j] for j in decisions if program.rows[j][1:3] not in visited]
        if names := list(dict.fromkeys(map(program.place, idle))):
            yield f"No flow passes through {listing(names)}, so the dual names no action there."

    def _on_values(self) -> Iterator[str]:
        solution, program, word = self.solution, self.program, self.program.mdp.amount_name
        differs = not program.average or solution.value.nunique() > 1
        values = list(solution.value if differs else solution.relative_value)
        states = [state for period, state in solution.choices if not period]
        low, high = min(states, key=values.__getitem__), max(states, key=values.__getitem__)
        if values[low] < values[high]:
            what = "long-run average" if program.average and differs else "expected total"
            yield (
                f"The primal's variables price the flow balances: starting in state "
                f"{name(program.states[high])} and not in {name(program.states[low])} adds "
                f"{spell(values[high] - values[low])} to the {what} {word}"
                f"{', net of the limits at their prices' * bool(program.sides)}."
            )

    def _on_slack(self) -> Iterator[str]:
        program, slacks, flows = self.program, self.solution.slacks, self.solution.flows
        decisions = self._decisions()
        if program.two_blocks:  # the bias is not unique there, so only a slack of y has a meaning
            half = program.height // 2
            if worse := [j for j in decisions if slacks[half + j]]:
                j = min(worse, key=lambda j: slacks[half + j])
                yield (
                    f"A slack beside y is gain lost for ever: taking {self._pair(j)} once worsens "
                    f"the long-run average by {spell(slacks[half + j] / program.moves[j].leaves)}."
                )
            return
        if worse := [j for j in decisions if slacks[j]]:
            j = min(worse, key=slacks.__getitem__)
            yield (
                f"A slack is what an action loses for each unit of occupancy. The nearest miss is "
                f"{self._pair(j)}: its {program.mdp.amount_name} would have to improve by "
                f"{spell(slacks[j] / program.moves[j].pay)} before it could be worth using."
            )
        visited = {program.rows[j][:3] for j in decisions if flows[j]}
        unused = [j for j in decisions if not flows[j] and program.rows[j][:3] in visited]
        if ties := [self._pair(j) for j in unused if not slacks[j]]:
            yield f"There is a tie: no occupancy, but no slack either, for {listing(ties)}."

    def _on_limits(self) -> Iterator[str]:
        solution, program = self.solution, self.program
        for limit, price in solution.shadow_prices.items():
            if price:
                change = (
                    f"{'raises' if price > 0 else 'lowers'} the objective by {spell(abs(price))}"
                )
                yield f"The limit {limit} binds: at the margin, each unit added to it {change}."
            else:
                yield f"The limit {limit} has a price of 0: loosening it gains nothing."
        mixed = [place for place, mix in solution.choices.items() if len(mix) > 1]
        if mixed:
            places = [program.place(row) for row in program.rows if row[1:3] in mixed]
            yield (
                "A binding limit adds an equation, so one more action is basic: the policy "
                f"randomises in state {listing(dict.fromkeys(places))}."
            )

    def blocks(self) -> Iterator[Block]:
        program, table = self.program, self.table
        yield Heading("Complementary slackness")
        yield Paragraph(
            "The slack is the gap in the primal constraint of a state and action. An action is "
            "used only if it has no slack, so every product is 0."
        )
        if len(table) > MAX_ROWS:
            shown = table.sort_values(["slack", "occupancy"], ascending=[True, False])[:MAX_ROWS]
            yield Paragraph(f"These are the {MAX_ROWS} of least slack among {len(table):,} rows.")
            table = shown.sort_index()
        yield _spelt(table)
        yield Heading("Flow balance")
        if program.average:
            law = "In the long run, as much flow arrives in each state as leaves it."
            law += (
                " Of y, what starts or arrives in a state leaves or settles." * program.two_blocks
            )
        else:
            law = (
                "What starts in a state and what arrives there, after any discount, must leave it."
            )
        yield Paragraph(law)
        yield _spelt(self.balance)
        if meaning := self.meaning:
            yield Heading("What the numbers mean")
            yield from map(Paragraph, meaning)


def _spelt(table: pd.DataFrame) -> Table:
    names = table.columns.isin(["variable", "period", "state", "action"])
    columns = zip(table.items(), names, strict=True)
    return Table(
        pd.DataFrame({k: list(map(name, v)) if text else spell_all(v) for (k, v), text in columns})
    )


def slackness(
    mdp: MDP, criterion: Criterion, *, start: Any = None, subject_to: Any = ()
) -> Slackness:
    """Complementary slackness as one `table`, each state's flow `balance`, and their `meaning`.

    It takes the arguments of `exact`, and has its limit on size.
    """
    return Slackness(exact(mdp, criterion, start=start, subject_to=subject_to))
