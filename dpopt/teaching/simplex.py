"""The revised simplex method in fractions, for  max r·x  subject to  Ax = b,  x >= 0."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from dpopt.errors import InfeasibleError, ModelError

Sparse = dict[int, Fraction]
ARTIFICIAL = -1


def dot(entries: Sparse, vector: Sequence[Fraction]) -> Fraction:
    return sum((entry * vector[at] for at, entry in entries.items()), Fraction(0))


class StandardForm(NamedTuple):
    columns: list[Sparse]  # of A
    reward: list[Fraction]
    supply: list[Fraction]
    groups: list[Any]  # the variables of one state share a group


class Pivot(NamedTuple):
    enters: int
    leaves: int
    advantage: Fraction


class Basis:
    """A set of variables, one per equation, with the inverse of their columns and their levels."""

    def __init__(self, program: StandardForm, variables: Iterable[int] = ()) -> None:
        """Take each variable that is independent of those before it; artificials fill the rest."""
        self.program, self.basic = program, [ARTIFICIAL] * len(program.supply)
        self.inverse = [{i: Fraction(-1 if b < 0 else 1)} for i, b in enumerate(program.supply)]
        self.levels = [abs(b) for b in program.supply]
        self._replace_artificials(variables)

    @staticmethod
    def feasible(program: StandardForm, hint: Iterable[int] = ()) -> "Basis":
        """The hint's basis if that is feasible, and else one from the method's first phase."""
        basis = Basis(program, hint)
        if min(basis.levels) < 0:
            basis = Basis(program)
        for _ in basis.pivots("dantzig", first_phase=True):
            pass
        if basis.uses_artificials:
            raise InfeasibleError("No policy meets the constraints, as exact arithmetic proves.")
        basis._replace_artificials(range(len(program.columns)))
        return basis

    @staticmethod
    def optimal(program: StandardForm, hint: Iterable[int] = ()) -> "Basis":
        basis = Basis.feasible(program, hint)
        for _ in basis.pivots("dantzig"):
            pass
        return basis

    @property
    def uses_artificials(self) -> bool:
        return any(x for j, x in zip(self.basic, self.levels, strict=True) if j == ARTIFICIAL)

    @property
    def solution(self) -> list[Fraction]:
        return self.solution_for(self.program.supply)

    def solution_for(self, supply: list[Fraction]) -> list[Fraction]:
        levels = {j: dot(row, supply) for j, row in zip(self.basic, self.inverse, strict=True)}
        return [levels.get(j, Fraction(0)) for j in range(len(self.program.columns))]

    def prices(self, first_phase: bool = False) -> list[Fraction]:
        """The simplex multipliers. In phase one, an artificial variable has a reward of -1."""
        prices = [Fraction(0)] * len(self.basic)
        for j, row in zip(self.basic, self.inverse, strict=True):
            paid = -first_phase if j == ARTIFICIAL else 0 if first_phase else self.program.reward[j]
            for at, entry in row.items() if paid else ():
                prices[at] += paid * entry
        return prices

    def advantages(self, first_phase: bool = False) -> Sparse:
        """The reduced cost of each variable that would improve the objective."""
        prices, program = self.prices(first_phase), self.program
        gains = (
            (0 if first_phase else reward) - dot(column, prices)
            for column, reward in zip(program.columns, program.reward, strict=True)
        )
        return {j: gain for j, gain in enumerate(gains) if gain > 0}

    def pivots(self, rule: str, first_phase: bool = False) -> Iterator[Pivot]:
        """Pivot to the optimum. Dantzig's rule takes the largest advantage, and Bland's the first.

        On a tie, the variable that leaves is that of the entering one's state, which keeps the
        basis a policy. Should a basis recur, Bland's rule takes over with his own tie-break.
        """
        seen, cycled, groups = set[frozenset[int]](), False, self.program.groups
        while (self.uses_artificials or not first_phase) and (
            gains := self.advantages(first_phase)
        ):
            cycled |= frozenset(self.basic) in seen
            seen.add(frozenset(self.basic))
            enters = min(gains) if cycled or rule == "bland" else max(gains, key=gains.__getitem__)
            direction = self._direction(enters)
            ratios = [
                (self.levels[at] / rate, not cycled and groups[j] != groups[enters], j, at)
                for at, (j, rate) in enumerate(zip(self.basic, direction, strict=True))
                if rate > 0
            ]
            if not ratios:
                raise ModelError("The linear program is unbounded: some cycle gains without end.")
            *_, leaves, at = min(ratios)
            self._pivot(at, enters, direction)
            yield Pivot(enters, leaves, gains[enters])

    def is_degenerate_for(self, equation: int) -> bool:
        """Whether a basic variable at 0 depends on this right-hand side, so its price may jump."""
        rows = zip(self.inverse, self.levels, strict=True)
        return any(equation in row and not level for row, level in rows)

    def after(self, block: list[Pivot]) -> "Basis":
        """The basis after all these pivots at once. If it is singular, part of it is artificial."""
        swaps = {pivot.leaves: pivot.enters for pivot in block}
        return Basis(self.program, [swaps.get(j, j) for j in self.basic])

    def _direction(self, variable: int) -> list[Fraction]:
        """How fast each basic variable falls as this one rises."""
        column = self.program.columns[variable].items()
        return [
            sum((row[i] * a for i, a in column if i in row), Fraction(0)) for row in self.inverse
        ]

    def _pivot(self, at: int, variable: int, direction: list[Fraction]) -> None:
        pivot_row = {i: entry / direction[at] for i, entry in self.inverse[at].items()}
        level = self.levels[at] / direction[at]
        for k, rate in enumerate(direction):
            if rate and k != at:
                row = self.inverse[k]
                changed = row | {i: row.get(i, 0) - rate * entry for i, entry in pivot_row.items()}
                self.inverse[k] = {i: entry for i, entry in changed.items() if entry}
                self.levels[k] -= rate * level
        self.basic[at], self.inverse[at], self.levels[at] = variable, pivot_row, level

    def _replace_artificials(self, variables: Iterable[int]) -> None:
        """Pivot these in. An artificial that none can replace marks a redundant equation."""
        for variable in variables:
            if ARTIFICIAL not in self.basic:
                return
            direction = self._direction(variable)
            places = [at for at, j in enumerate(self.basic) if j == ARTIFICIAL and direction[at]]
            if places:
                self._pivot(max(places, key=direction.__getitem__), variable, direction)
