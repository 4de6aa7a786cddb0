"""Constraints and objectives written as text. The text is parsed, and never evaluated."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias

from dpopt.core import labels
from dpopt.core.constraints import Expression, Limit, Objective, Quantity, Ratio, time_in
from dpopt.core.mdp import MDP
from dpopt.errors import ModelError

MAX_TOKENS = 5_000
MAX_DEPTH = 50
NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?:\s*%)?"
STATES = r"(?:time|share)_in\((?:[^()]|\([^()]*\))*\)"
LISTED_STATE = r"""(?:\([^()]*\)|"[^"]*"|(?<!\w)'[^']*'|[^,])+"""  # to the next bare comma
RELATIONS = {"<=": "<=", "≤": "<=", ">=": ">=", "≥": ">=", "==": "==", "=": "=="}
EXAMPLES = "'blocking <= 0.05', 'served / demand >= 95%' or 'spend <= 40 each period'"

# What `solve` takes for `subject_to` and `objective`, and `measure` for a quantity.
Limits: TypeAlias = Limit | str | Iterable[Limit | str]
ObjectiveLike: TypeAlias = Objective | str | None
QuantityLike: TypeAlias = Quantity | str


class _Parser:
    """Recursive descent. The model's own names are single tokens, spaces and all."""

    def __init__(self, text: str, mdp: MDP) -> None:
        self.text, self.mdp, self.depth = text, mdp, 0
        self.names = [*mdp.metrics, mdp.amount_name]
        spelt = [n for n in sorted(self.names, key=len, reverse=True) if re.search(r"[^\d.]", n)]
        known = "|".join(rf"{re.escape(name)}(?!\w)" for name in spelt)
        pattern = rf"""{STATES}|{known}|{NUMBER}|\w+|"[^"]*"|'[^']*'|[<>=!]=|\S"""
        self.tokens = re.findall(pattern, text)[::-1]
        if len(self.tokens) > MAX_TOKENS:
            self.fail(f"it has more than {MAX_TOKENS:,} parts")

    def fail(self, why: str) -> NoReturn:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise ModelError(f"Cannot read {shown!r}: {why}. Limits look like {EXAMPLES}.")

    def unexpected(self, wanted: str) -> NoReturn:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        self.fail(f"expected {wanted}, but found {found}")

    def take(self, *options: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in options else None

    def need(self, *options: str) -> str:
        return self.take(*options) or self.unexpected(" or ".join(options))

    def finish(self) -> None:
        if self.tokens:
            self.unexpected("the end")

    def sum(self) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"its brackets are more than {MAX_DEPTH} deep")
        value = self.product()
        while sign := self.take("+", "-"):
            value = value + self.product() if sign == "+" else value - self.product()
        self.depth -= 1
        return value

    def product(self) -> Any:
        value = self.factor()
        while sign := self.take("*", "/"):
            other = self.factor()
            if sign == "*":
                value = value * other
            elif isinstance(other, Ratio) or isinstance(value, Ratio):
                self.fail("it divides twice")
            elif isinstance(other, float) and other == 0:
                self.fail("it divides by zero")
            else:
                value = value / other
        return value

    def factor(self) -> Any:
        sign, value = self.take("-", "+"), self.atom()
        if isinstance(value, Quantity) and self.take("["):
            if not (self.tokens and re.fullmatch(r"\d{1,9}", self.tokens[-1])):
                self.unexpected("a period, counted from 0")
            value = value.at(int(self.tokens.pop()))
            self.need("]")
        return -value if sign == "-" else value

    def atom(self) -> Any:
        if self.take("("):
            value = self.sum()
            self.need(")")
            return value
        token = self.tokens[-1] if self.tokens else ""
        if re.fullmatch(NUMBER, token):
            digits = self.tokens.pop().rstrip("%").replace("_", "")
            return float(digits) / (100 if token.endswith("%") else 1)
        if re.fullmatch(STATES, token):
            return self.states(self.tokens.pop())
        if token in self.names or re.fullmatch(r"""\w+|(["']).*\1""", token):
            self.tokens.pop()
            return self.mdp.metric(token if token in self.names else token.strip("\"'"))
        self.unexpected("a metric or a number")

    def states(self, call: str) -> Any:
        items = re.findall(LISTED_STATE, call[call.index("(") + 1 : -1])
        states = list(map(labels.matcher(self.mdp.states), map(str.strip, items)))
        return time_in(states, share=call.startswith("share"))

    def side(self) -> Any:
        if not self.take("["):
            return self.sum()
        values = [self.sum()]
        while self.need(",", "]") == ",":
            values.append(self.sum())
        return values


def parse_limit(text: str, mdp: MDP) -> Limit:
    """Read a limit on this model's metrics.

    Besides numbers (also as percentages), metrics, `+ - * /` and brackets, it knows `spend[3]` for
    one period, `time_in(a, b)` and `share_in(a, b)` for states, and a closing `each period`, which
    may follow a list of limits such as `[40, 40, 30]`.
    """
    parser = _Parser(text, mdp)
    left = parser.side()
    relation: Any = RELATIONS[parser.take(*RELATIONS) or parser.unexpected("<=, >= or ==")]
    right = parser.side()
    if each := parser.take("each"):
        parser.need("period")
    if parser.take(*RELATIONS):
        parser.fail("a range is written as two limits")
    parser.finish()
    if not isinstance(left, Quantity):
        left, right, relation = right, left, {"<=": ">=", ">=": "<="}.get(relation, relation)
    if not isinstance(left, Quantity):
        parser.fail("it names no metric")
    return (left.each_period() if each or isinstance(right, list) else left)._limit(relation, right)


def as_quantity(given: Any, mdp: MDP) -> Expression | Ratio:
    """An expression or a ratio, or the text of one."""
    if isinstance(given, str):
        parser = _Parser(given, mdp)
        given = parser.sum()
        parser.finish()
    if not isinstance(given, Expression | Ratio):
        raise ModelError(f"Expected a metric, such as mdp.metric('fuel') or 'fuel', not {given!r}.")
    return given


def as_objective(given: Any, mdp: MDP) -> Objective | None:
    """From text such as "min blocking"; None if it is the model's own objective."""
    if given is None or (isinstance(given, str) and given.strip() == mdp.amount_name):
        return None
    if isinstance(given, str) and (
        found := re.fullmatch(r"\s*(min|max)(?:imi[sz]e)?\s+(.*)", given, re.IGNORECASE)
    ):
        sense: Any = found[1].lower()
        given = as_quantity(found[2], mdp)
        given = Objective(given, sense) if isinstance(given, Expression) else given
    if not isinstance(given, Objective):
        quantity = as_quantity(given, mdp)
        if isinstance(quantity, Ratio):
            raise ModelError(
                f"The ratio {quantity} can be limited, but cannot be the objective. "
                f"Optimise {quantity.numerator}, or see dp.frontier."
            )
        raise ModelError(
            f"Say which way to optimise: objective='min {quantity}' or 'max {quantity}', "
            "or an expression's .minimised() or .maximised()."
        )
    if given.expression.constant:
        raise ModelError(f"Leave the constant out of the objective, {given}.")
    return given


def as_limits(given: Any, mdp: MDP, periods: int | None) -> list[Limit]:
    """What was passed as `subject_to`, with a limit for each period where it asks for that."""
    limits = []
    for item in labels.one_or_many(given):
        limit = parse_limit(item, mdp) if isinstance(item, str) else item
        if not isinstance(limit, Limit):
            raise ModelError(
                f"subject_to takes limits such as mdp.metric('fuel') <= 40 or 'fuel <= 40', not "
                f"{item!r}. For cvxpy constraints, use dp.formulate(...).solve(subject_to=[...])."
            )
        limits += limit.by_period(periods)
    return limits
