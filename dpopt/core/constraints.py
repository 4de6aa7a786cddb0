"""Linear expressions in a model's metrics, ratios of them, and limits on both.

These are only names and numbers; `solve` looks the names up in the model that it is given.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, NoReturn

from dpopt.core.builders.data import MAX_AMOUNT
from dpopt.core.labels import one_or_many, show, suggestion
from dpopt.core.pickling import HoldsFunctions
from dpopt.errors import LabelError, ModelError

Relation = Literal["<=", ">=", "=="]


class Term(NamedTuple):
    """A metric, or else the time spent in some states; in one period, or over all of them."""

    metric: str | None
    states: tuple[Any, ...] | Callable[[Any], Any] | None = None  # None is every state
    period: int | None = None

    def __str__(self) -> str:
        name = self.metric or "time"
        if callable(self.states):
            name = f"time_in({getattr(self.states, '__name__', '...').replace('<lambda>', '...')})"
        elif self.states is not None:
            listed = [show(state).strip("'") for state in self.states[:4]]
            name = f"time_in({', '.join(listed + ['...'] * (len(self.states) > 4))})"
        return name if self.period is None else f"{name}[{self.period}]"


def _number(value: Any, role: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and abs(value) <= MAX_AMOUNT:  # type: ignore[operator]
        return float(value)
    raise ModelError(f"{role} must be a finite number, not {value}.")


class Quantity:
    """Something that can be limited with `<=`, `>=` or `==`."""

    __array_ufunc__ = None  # so that a numpy number on the left defers to these operators
    __pandas_priority__ = 5000
    __hash__ = None  # type: ignore[assignment]

    def __le__(self, rhs: Any) -> "Limit":
        return self._limit("<=", rhs)

    def __ge__(self, rhs: Any) -> "Limit":
        return self._limit(">=", rhs)

    def __eq__(self, rhs: Any) -> "Limit":  # type: ignore[override]
        return self._limit("==", rhs)

    def __lt__(self, rhs: Any) -> NoReturn:
        raise ModelError("A limit uses <=, >= or ==: under a strict one, no policy need be best.")

    __gt__ = __ne__ = __lt__

    def __neg__(self: Any) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return -(-self + other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def _limit(self, relation: Relation, rhs: Any) -> "Limit":
        if isinstance(rhs, Quantity):
            if not (isinstance(self, Expression) and isinstance(rhs, Expression)):
                raise ModelError("A ratio can only be compared with a number.")
            return Limit(self - rhs, relation, 0.0)
        return Limit(self, relation, _number(rhs, f"The limit on {self}"))

    def at(self, period: int) -> "Quantity":
        raise NotImplementedError

    def each_period(self) -> "EachPeriod":
        """For a finite horizon: compare with one number, or with a list or mapping by period."""
        return EachPeriod(self)


@dataclass(frozen=True, eq=False, repr=False)
class Expression(Quantity, HoldsFunctions):
    """A weighted sum of metrics, such as `2 * mdp.metric("fuel") + mdp.metric("wear")`."""

    terms: Mapping[Term, float]
    constant: float = 0.0

    @staticmethod
    def of_metric(name: str, known: Collection[str]) -> "Expression":
        if name not in known:
            hint = suggestion(name, known) or f" It has {', '.join(map(repr, known))}."
            raise LabelError(f"The model has no metric {name!r}.{hint}")
        return Expression({Term(name): 1.0})

    def at(self, period: int) -> "Expression":
        """The expected amount, not discounted, in one period of a finite horizon, from 0."""
        if not isinstance(period, Integral) or period < 0:
            raise ModelError(f"Periods are whole numbers, counted from 0, unlike {period!r}.")
        if any(term.period is not None for term in self.terms):
            raise ModelError(f"{self} already names a period.")
        terms = {term._replace(period=int(period)): w for term, w in self.terms.items()}
        return Expression(terms, self.constant)

    def minimised(self) -> "Objective":
        """For `solve(..., objective=...)`."""
        return Objective(self, "min")

    def maximised(self) -> "Objective":
        """For `solve(..., objective=...)`."""
        return Objective(self, "max")

    def __add__(self, other: Any) -> "Expression":
        if not isinstance(other, Expression):
            other = Expression({}, _number(other, f"What is added to {self}, if not a metric,"))
        terms = {t: self.terms.get(t, 0.0) + w for t, w in other.terms.items()}
        return Expression({**self.terms, **terms}, self.constant + other.constant)

    def __mul__(self, other: Any) -> "Expression":
        factor = _number(other, f"Limits are linear, so what multiplies {self}")
        return Expression({t: factor * w for t, w in self.terms.items()}, factor * self.constant)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Expression):
            return Ratio(self, other)
        if _number(other, f"What divides {self}, if not a metric,") == 0:
            raise ModelError(f"{self} is divided by zero.")
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Ratio":
        return Ratio(Expression({}) + other, self)

    def __repr__(self) -> str:
        shown = [(w, f"{abs(w):.12g} * " * (abs(w) != 1) + str(t)) for t, w in self.terms.items()]
        if self.constant or not shown:
            shown.append((self.constant, f"{abs(self.constant):.12g}"))
        text = " ".join(f"{'-' if weight < 0 else '+'} {term}" for weight, term in shown)
        return text[2:] if text[0] == "+" else "-" + text[2:]


@dataclass(frozen=True, eq=False, repr=False)
class Ratio(Quantity):
    """One expected amount over another, such as units served over units demanded."""

    numerator: Expression
    denominator: Expression

    def at(self, period: int) -> "Ratio":
        return Ratio(self.numerator.at(period), self.denominator.at(period))

    def __add__(self, other: Any) -> "Ratio":
        number = _number(other, f"What is added to the ratio {self}")
        return Ratio(self.numerator + number * self.denominator, self.denominator)

    def __mul__(self, other: Any) -> "Ratio":
        return Ratio(self.numerator * other, self.denominator)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        texts = map(str, (self.numerator, self.denominator))
        return " / ".join(f"({t})" if any(f" {s} " in t for s in "+-*") else t for t in texts)


@dataclass(frozen=True, eq=False, repr=False)
class EachPeriod(Quantity):
    quantity: Quantity

    def __repr__(self) -> str:
        return f"{self.quantity} each period"

    def __add__(self, other: Any) -> NoReturn:
        raise ModelError("Do the arithmetic first, as in (2 * a + b).each_period() <= 10.")

    __radd__ = __mul__ = __rmul__ = __truediv__ = __add__

    def _limit(self, relation: Relation, rhs: Any) -> "Limit":
        role = f"The limit on {self.quantity} in each period"
        if isinstance(rhs, Quantity):
            return replace(self.quantity._limit(relation, rhs), each_period=True)
        if isinstance(rhs, Real):
            return Limit(self.quantity, relation, _number(rhs, role), True)
        if hasattr(rhs, "items"):
            rhs = {period: _number(value, role) for period, value in rhs.items()}
        else:
            rhs = tuple(_number(value, role) for value in one_or_many(rhs))
        return Limit(self.quantity, relation, rhs, True)


@dataclass(frozen=True, eq=False, repr=False)
class Limit:
    """A constraint for `solve(..., subject_to=[...])`."""

    quantity: Quantity
    relation: Relation
    rhs: Any  # a number; with `each_period`, also a tuple or a dict of numbers
    each_period: bool = False
    period: int | None = field(default=None, kw_only=True)  # set by `by_period`

    @property
    def side(self) -> float:
        """1 for `<=`, -1 for `>=`, and 0 for `==`."""
        return {"<=": 1.0, ">=": -1.0, "==": 0.0}[self.relation]

    def by_period(self, periods: int | None) -> list["Limit"]:
        """The plain limits that this stands for, given the horizon if there is one."""
        if not self.each_period:
            return [self]
        if periods is None:
            raise ModelError(f"The limit {self} needs dp.FiniteHorizon (--horizon).")
        limits = self.rhs if isinstance(self.rhs, Sized) else (self.rhs,) * periods
        if isinstance(limits, tuple) and len(limits) != periods:
            raise ModelError(
                f"There are {len(limits):,} limits on {self.quantity}, but {periods:,} periods."
            )
        pairs: Iterable[Any] = limits.items() if isinstance(limits, dict) else enumerate(limits)  # type: ignore[arg-type]
        return [Limit(self.quantity.at(t), self.relation, rhs, period=t) for t, rhs in pairs]

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"{self} is a limit, not a truth value. Write a range, or limits joined by 'and', as "
            "separate entries of subject_to=[...]."
        )

    def __repr__(self) -> str:
        rhs = "..." if isinstance(self.rhs, Sized) else f"{self.rhs:.12g}"
        return f"{self.quantity} {self.relation} {rhs}" + " each period" * self.each_period


@dataclass(frozen=True, eq=False, repr=False)
class Objective:
    expression: Expression
    sense: Literal["max", "min"]

    def __repr__(self) -> str:
        return f"{self.sense}imise {self.expression}"


def time_in(
    states: Hashable | Iterable[Hashable] | Callable[[Any], bool], *, share: bool = False
) -> Expression | Ratio:
    """The time spent in some states, to limit, to optimise or to measure.

    Like a metric it is in the criterion's own terms: a share of time under `Average`, and else an
    expected (discounted) length of time.

    Args:
        states: a state, a list of states, or a function that is true of some. A tuple is one state.
        share: make it a share of the time under every criterion.

    Returns:
        An expression, to use like `mdp.metric(name)`; with `share`, a ratio of two.

    Raises:
        ModelError: the list is empty, or holds something that cannot be a state.

    Examples:
        Hillier and Lieberman's machine is inoperable 2 weeks in 21.

        >>> import dpopt as dp
        >>> solution = dp.solve(dp.models.machine_maintenance(), dp.Average())
        >>> round(21 * solution.measure(dp.time_in("inoperable")), 4)
        2.0
        >>> dp.time_in(["worn", "broken"]) <= 0.1
        time_in(worn, broken) <= 0.1
    """
    if not callable(states):
        states = (states,) if isinstance(states, tuple) else tuple(one_or_many(states))
        if not states or any(isinstance(state, list | dict | set) for state in states):
            raise ModelError("time_in needs a state, a list of states or a function of the state.")
    spent = Expression({Term(None, states): 1.0})
    return Ratio(spent, Expression({Term(None): 1.0})) if share else spent
