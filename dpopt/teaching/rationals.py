"""From floats back to the fractions that the user meant, and from fractions to text."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

ROUNDING = 2e-15  # the relative error of a few floating-point operations
SHORT = 12  # digits; a float that needs more is taken to be computed, not typed
LONGEST_FRACTION = 10**15  # numerator times denominator; a longer one is printed as a decimal


@lru_cache(4096)
def fraction(number: float, size: float = 0.0) -> Fraction:
    """The decimal or ratio of fewest digits within rounding of a float: 1/10 for 0.1, 1/3 for 1/3.

    `size` is that of any terms that cancelled in making the number, whose rounding it inherits.
    """
    plain, short = _nearby(number, ROUNDING * abs(number))
    if not short and size > abs(number):
        loose, short = _nearby(number, ROUNDING * size)
        return loose if short else plain
    return plain


def _nearby(number: float, error: float) -> tuple[Fraction, bool]:
    """The simplest number within this error, and whether it is short enough to have been typed."""
    decimals = ((digits, f"{number:.{digits - 1}e}") for digits in range(1, 18))
    digits, rounded = next(pair for pair in decimals if abs(float(pair[1]) - number) <= error)
    ratio = Fraction(number).limit_denominator(10 ** (min(digits, SHORT) // 2))
    shorter = abs(ratio.numerator) * ratio.denominator < 10 ** min(digits, SHORT)
    if shorter and abs(ratio - Fraction(number)) <= error:
        return ratio, True
    return Fraction(rounded), digits <= SHORT


def typical(rewards: np.ndarray) -> float:
    """The `size` for expected rewards, in which gains and losses may have cancelled."""
    sizes = np.abs(rewards[rewards != 0])
    return min(4 * float(np.median(sizes)), 1000.0) if len(sizes) else 0.0


def fractions(amounts: np.ndarray) -> list[Fraction]:
    size = typical(amounts)
    return [fraction(amount, size) for amount in amounts.tolist()]


def distribution(chances: np.ndarray) -> list[Fraction]:
    """Probabilities that add to exactly 1: the largest absorbs the rounding error."""
    shares = [fraction(chance) for chance in chances.tolist()]
    shares[int(chances.argmax())] += 1 - sum(shares)
    return shares


def is_short(number: Any) -> bool:
    return not isinstance(number, Fraction) or (
        abs(number.numerator or 1) * number.denominator < LONGEST_FRACTION
    )


def decimal(number: Any) -> str:
    return f"{float(number) + 0.0:.7g}"


def spell(number: Fraction | float) -> str:
    """As a fraction if that is short enough to read, and else rounded."""
    return str(number) if is_short(number) else f"~{decimal(number)}"


def spell_all(numbers: Iterable[Any]) -> list[str]:
    """A column in one style: if any fraction is too long, all are written as decimals."""
    numbers = list(numbers)
    if all(map(is_short, numbers)):
        return list(map(str, numbers))
    return [f"~{decimal(n)}" if _is_fractional(n) else spell(n) for n in numbers]


def _is_fractional(number: Any) -> bool:
    return isinstance(number, Fraction) and number.denominator > 1


def spell_twice(title: str, numbers: Iterable[Any]) -> dict[str, list[str]]:
    """A column of fractions, and one of decimals if that adds anything."""
    numbers = list(numbers)
    wanted = all(map(is_short, numbers)) and any(map(_is_fractional, numbers))
    decimals = {"decimal": list(map(decimal, numbers))} if wanted else {}
    return {title: spell_all(numbers)} | decimals


def in_prose(number: Fraction | float) -> str:
    """As in "5/2, or 2.5" and "5/3, about 1.666667"."""
    if not (_is_fractional(number) and is_short(number)):
        return spell(number)
    return f"{number}, {'or' if Fraction(decimal(number)) == number else 'about'} {decimal(number)}"


def coefficient(number: float | Fraction, size: float = 0.0) -> str:
    """As one would type it: 0.875, but 1/3."""
    exact = number if isinstance(number, Fraction) else fraction(float(number), size)
    if Fraction(decimal(exact)) == exact:
        return decimal(exact)
    return str(exact) if exact.denominator < 10_000 and is_short(exact) else f"{float(number):.6g}"
