"""A column's range, made too coarse to reveal the value of a row."""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation
from typing import Any

FEWEST = 5
"""The fewest values for which a range is given. With fewer, even a coarse figure would describe one of them."""

_LARGEST_AS_NUMBER = 15
"""A larger power of ten is text, since not every reader of JSON keeps its digits."""


def coarse_range(family: str, low: Any, high: Any, values: int) -> tuple[Any, Any]:
    """Widen a range to powers of ten for numbers, months for dates, and hours for times. Other values give None.

    >>> coarse_range("NUMBER", "-0.25", 1000, 9), coarse_range("DATE", "1984-02-29", "2001-11-05", 9)
    ((-1, 10000), ('1984-02', '2001-11'))
    >>> coarse_range("TIME", "08:15:00", "17:45:10", 9), coarse_range("NUMBER", 52310, 52310, 1)
    (('08', '17'), (None, None))
    """
    if values < FEWEST or low is None or high is None:
        return None, None
    if family == "TIME":
        return _start(r"\d\d(?=:\d\d)", low), _start(r"\d\d(?=:\d\d)", high)
    if family.startswith(("DATE", "TIMESTAMP")):
        return _start(r"-?\d{4,}-\d\d(?=-)", low), _start(r"-?\d{4,}-\d\d(?=-)", high)
    return _magnitude(low)[0], _magnitude(high)[1]


def _start(pattern: str, value: Any) -> str | None:
    found = re.match(pattern, str(value))
    return found[0] if found else None


def _magnitude(value: Any) -> tuple[Any, Any]:
    """The bounds of the value's order of magnitude. Everything from 0 to below 1 is one order."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None, None
    if not number.is_finite():
        return value, value
    sign, power = -1 if number < 0 else 1, number.adjusted() if number else -1
    inner, outer = (0, sign) if power < 0 else (_power(sign, power), _power(sign, power + 1))
    return (outer, inner) if sign < 0 else (inner, outer)


def _power(sign: int, power: int) -> int | str:
    return sign * 10**power if power <= _LARGEST_AS_NUMBER else f"{sign}e{power}"
