"""Complementary slackness, each state's flow balance, and what the numbers mean."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import pandas as pd

from dpopt.core.criteria import Criterion
from dpopt.core.labels import ByState, Start
from dpopt.core.mdp import MDP
from dpopt.core.pages import Block, Heading, Paragraph
from dpopt.core.parsing import Limits
from dpopt.teaching.optimum import Exact, exact
from dpopt.teaching.page import Lesson, exact_table, listing, name
from dpopt.teaching.program import REST
from dpopt.teaching.rationals import fraction, spell

MAX_ROWS = 120


class Slackness(Lesson):
    """Complementary slackness at the exact optimum. Its tables hold fractions.

    Attributes:
        table: each action's occupancy and slack.
        limits: each constraint's price and slack.
        balance: each state's flow balance.
        meaning: sentences about this solution.
        solution: the `Exact` optimum.
    """

    def __init__(self, solution: Exact) -> None:
        self.solution, self.program, self.mdp = solution, solution.program, solution.mdp

    @property
    def table(self) -> pd.DataFrame:
        """State, action, occupancy, the slack of the primal's constraint, and their product."""
        solution, program = self.solution, self.program
        table = program.pair_index(program.rows).to_frame(index=False)
        if program.multichain:
            table.insert(0, "variable", [program.symbol(row).letter for row in program.rows])
        table["occupancy"] = solution.flows[: program.height]
        table["slack"] = solution.slacks[: program.height]
        return table.assign(product=table["occupancy"] * table["slack"])

    @property
    def limits(self) -> pd.DataFrame:
        """For each limit: how much is used, its price, its slack, and the product of those two."""
        solution, program, rows = self.solution, self.program, []
        spare = iter(solution.flows[program.height :])
        each = zip(program.limits, solution.shadow_prices, solution.denominators, strict=True)
        for limit, price, whole in each:
            slack = Fraction(0) if limit.relation == "==" else next(spare) / (whole or 1)
            used = fraction(float(limit.rhs)) + (slack if limit.relation == ">=" else -slack)
            rows.append((str(limit), used, price, slack, price * slack))
        return pd.DataFrame(rows, columns=["limit", "used", "price", "slack", "product"])

    @property
    def balance(self) -> pd.DataFrame:
        """For each state, the flow that starts there, arrives and leaves."""
        program, flows = self.program, self.solution.flows
        arrives, leaves = (defaultdict[Any, Fraction](Fraction) for _ in range(2))
        rate = program.discount_rate * self.mdp.continuous
        settles = defaultdict[Any, Fraction](Fraction)
        for row, move, flow in zip(program.rows, program.moves, flows, strict=False):
            leaves[row[:3]] += flow * (move.leaves - rate)
            settles[row[:3]] += flow
            for place, share in move.arrives.items():
                arrives[row.kind, *place] += flow * share
        places = list(self.solution.choices)
        starts = [program.start[state] * (not period) for period, state in places]
        columns = {} if program.average else {"starts": starts}
        columns["arrives"] = [arrives["occupancy", *place] for place in places]
        columns["leaves"] = [leaves["occupancy", *place] for place in places]
        if rate:
            columns["discounted"] = [rate * settles["occupancy", *place] for place in places]
        if program.multichain:
            columns["y starts"] = starts
            columns["y arrives"] = [arrives["transient", *place] for place in places]
            columns["y leaves"] = [leaves["transient", *place] for place in places]
            columns["y settles"] = [settles["occupancy", *place] for place in places]
        return program.index(places).to_frame(index=False).assign(**columns)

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
        shares = [j for j, row in enumerate(program.rows) if row.kind == "occupancy"]
        counted = shares if program.average else decisions
        if not (largest := max((flows[j] for j in counted), default=0)):
            return
        total = spell(sum((flows[j] for j in counted), Fraction(0)))
        if program.average:
            lead = "are long-run shares of time"
            lead += f", times {total}, the sum of the weights" * bool(program.copies)
        else:
            lead = f"add to {total}"
            lead += f", not counting {REST}" * any(flows[j] for j in {*shares} - {*counted})
        busiest = listing(self._pair(j) for j in counted if flows[j] == largest)
        yield f"The occupancies {lead}. The largest, {spell(largest)}, goes to {busiest}."
        visited = {row[1:3] for row, flow in zip(program.rows, flows, strict=False) if flow}
        idle = [program.rows[j] for j in decisions if program.rows[j][1:3] not in visited]
        if names := list(dict.fromkeys(map(program.place, idle))):
            no = "In the long run no" if program.average and not program.multichain else "No"
            yield f"{no} flow passes through {listing(names)}, so the dual names no action there."

    def _on_values(self) -> Iterator[str]:
        solution, program, word = self.solution, self.program, self.program.mdp.amount_name
        differs = not program.average or solution.value.nunique() > 1
        if not (differs or solution.h_is_bias):
            return
        values = list(solution.value if differs else solution.relative_value)
        states = [state for period, state in solution.choices if not period]
        low, high = min(states, key=values.__getitem__), max(states, key=values.__getitem__)
        if values[low] < values[high]:
            what = f"expected {'discounted ' * program.discounted}total {word}"
            if program.average:
                what = f"long-run average {word}" if differs else f"{what} in the long run"
            yield (
                f"The primal's variables price the flow balances: starting in state "
                f"{name(program.states[high])} and not in {name(program.states[low])} adds "
                f"{spell(values[high] - values[low])} to the {what}"
                f"{', net of the limits at their prices' * bool(program.sides)}."
            )

    def _on_slack(self) -> Iterator[str]:
        program, slacks, flows = self.program, self.solution.slacks, self.solution.flows
        decisions = self._decisions()
        moves, rates, word = program.moves, self.mdp.continuous, self.mdp.amount_name
        if program.multichain:  # the bias is not unique there, so only a slack of y has a meaning
            half = program.height // 2
            lost = {j: slacks[half + j] / moves[j].leaves for j in decisions if slacks[half + j]}
            if lost:
                j, per = min(lost, key=lost.__getitem__), self.mdp.durations is not None
                yield (
                    f"A slack beside y is gain lost for ever{', per unit of time' * per}: taking "
                    f"{self._pair(j)} {'until the state changes' if rates else 'once'} worsens the "
                    f"long-run average{', net of the limits,' * bool(program.sides)} by "
                    f"{spell(lost[j])}."
                )
            return
        if misses := {j: slacks[j] / moves[j].frequency for j in decisions if slacks[j]}:
            j = min(misses, key=misses.__getitem__)
            unit = "each time that it is taken"
            if self.mdp.durations is not None:
                unit = f"per unit of {'discounted ' * (program.discounted and not rates)}time"
                word += " per unit of time" if rates else " per decision"
            yield (
                f"A slack is what an action loses {unit}"
                f"{', with the limits at their prices' * bool(program.sides)}. The nearest miss is "
                f"{self._pair(j)}: its {word} would have to improve by {spell(misses[j])} before "
                "it could be worth using."
            )
        visited = {program.rows[j][:3] for j in decisions if flows[j]}
        unused = [j for j in decisions if not flows[j] and program.rows[j][:3] in visited]
        if ties := [self._pair(j) for j in unused if not slacks[j]]:
            yield f"There is a tie: no occupancy, but no slack either, for {listing(ties)}."

    def _on_limits(self) -> Iterator[str]:
        solution, program = self.solution, self.program
        for at, (limit, price) in enumerate(solution.shadow_prices.items(), program.width):
            change = f"{'raises' if price > 0 else 'lowers'} the objective by {spell(abs(price))}"
            if not price:
                yield f"The limit {limit} has a price of 0: loosening it gains nothing."
            elif solution.constrained_basis.is_degenerate_for(at):
                yield (
                    f"The limit {limit} binds, at a price of {spell(price)}. The basis is "
                    "degenerate, so the objective may have two slopes here, one on either side of "
                    "the limit. The price lies between them."
                )
            else:
                yield f"The limit {limit} binds: at the margin, each unit added to it {change}."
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
        yield exact_table(table)
        if program.sides:
            yield Paragraph("Likewise, a limit has a price only if it has no slack.")
            yield exact_table(self.limits)
        yield Heading("Flow balance")
        yield Paragraph(" ".join(self._law()))
        yield exact_table(self.balance)
        if meaning := self.meaning:
            yield Heading("What the numbers mean")
            yield from map(Paragraph, meaning)

    def _law(self) -> Iterator[str]:
        program, rates = self.program, self.mdp.continuous
        if program.average:
            yield "In the long run, as much flow arrives in each state as leaves it."
        elif rates and program.discounted:
            yield "What starts or arrives in a state leaves it, or is discounted away there."
        else:
            after = ", after the discount," * program.discounted
            yield f"What starts in a state and what arrives there{after} must leave it."
        if program.multichain:
            yield "Of y, what starts or arrives in a state leaves or settles."
        if rates:
            yield "A flow is an occupancy times a rate."
        else:
            yield "A flow counts decisions, so a move back to the same state leaves and arrives."


def slackness(
    mdp: MDP,
    criterion: Criterion,
    *,
    start: Start | None = None,
    subject_to: Limits = (),
    weights: ByState | None = None,
) -> Slackness:
    """Show complementary slackness and the flow balances at the exact optimum.

    Args:
        mdp: a small model.
        criterion: what to optimise, such as `dp.Discounted(0.9)`.
        start: a state, or probabilities by state; by default as in `solve`.
        subject_to: constraints, such as "blocking <= 0.05".
        weights: in place of `start`, each state's weight in the objective, as in `formulate`.

    Returns:
        The tables, in fractions, and a few sentences on what they mean.

    Raises:
        ModelError: the model is too large for exact arithmetic, as for `exact`.
        InfeasibleError: no policy meets the constraints.

    Examples:
        >>> import dpopt as dp
        >>> table = dp.teaching.slackness(dp.models.toymaker(), dp.Average()).table
        >>> [str(x) for x in table["occupancy"]], any(table["product"])
        (['0', '7/9', '0', '2/9'], False)
    """
    return Slackness(exact(mdp, criterion, start=start, subject_to=subject_to, weights=weights))
