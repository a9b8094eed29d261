"""Limits as people write them, and spend as Snowflake counts it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Context
from typing import Any, Literal

Unit = Literal["seconds", "credits", "dollars"]

_UNITS: dict[str, tuple[Unit, int]] = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], ("seconds", 1)),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], ("seconds", 60)),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], ("seconds", 3600)),
    **dict.fromkeys(["credit", "credits"], ("credits", 1)),
    **dict.fromkeys(["$", "usd", "dollar", "dollars"], ("dollars", 1)),
}
_AMOUNT = re.compile(r"(\$?)\s*([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z$]*)")
_THOUSANDS = re.compile(r"\$?\s*[1-9][0-9]{0,2}(,[0-9]{3})+(?![0-9,])")
_SEVERAL_UNITS = re.compile(r"([0-9]+\s*[a-z]+)\s*([0-9]+\s*[a-z]+)??\s*([0-9.]+\s*[a-z]+)")
_FORMS = 'Write warehouse-seconds (900), a time ("15m", "2h"), credits ("2 credits") or dollars ("$5").'


@dataclass(frozen=True)
class Spend:
    """Warehouse-seconds and the credits they cost. Two clusters up for one second are two seconds."""

    seconds: float = 0.0
    credits: float = 0.0

    @classmethod
    def of(cls, seconds: float, rate: float) -> Spend:
        """Price these seconds at a rate in credits an hour."""
        return cls(seconds, seconds * rate / 3600)

    def __add__(self, other: Spend) -> Spend:
        return Spend(self.seconds + other.seconds, self.credits + other.credits)

    def __sub__(self, other: Spend) -> Spend:
        return Spend(self.seconds - other.seconds, self.credits - other.credits)

    def __mul__(self, factor: float) -> Spend:
        return Spend(self.seconds * factor, self.credits * factor)

    def __bool__(self) -> bool:
        return abs(self.seconds) > 1e-4 or abs(self.credits) > 1e-8


@dataclass(frozen=True)
class Amount:
    """A limit, in the unit that it was written in. `price` is dollars per credit."""

    value: float
    unit: Unit = "seconds"
    price: float | None = None
    key: str = field(default="", compare=False, repr=False)
    """Where a task's own budget was written, for a message that says how to raise it."""

    @classmethod
    def parse(cls, written: object) -> Amount:
        """
        >>> str(Amount.parse("15m")), str(Amount.parse("2 credits")), str(Amount.parse("$5"))
        ('15 min', '2 credits', '$5.00')
        """
        if isinstance(written, Amount):
            return written
        if isinstance(written, (int, float)) and not isinstance(written, bool):
            if 0 <= written < 1e15:
                return cls(float(written))
        elif isinstance(written, str) and (match := _AMOUNT.fullmatch(written.strip().lower())):
            sign, number, name = match.groups()
            if (unit := _UNITS.get(sign + name)) and float(number) < 1e15:
                return cls(float(number) * unit[1], unit[0])
        hint = " Use a point for decimals and no thousands separator." if "," in str(written) else ""
        raise ValueError(f"{str(written)[:40]!r} is not an amount. {_FORMS}{hint}")

    @classmethod
    def parse_shown(cls, written: object) -> Amount:
        """Parse an amount that may also be written as `show` prints it.

        A policy takes no comma, since nobody is asked there whether "1,500" was meant as 1.5.

        >>> [Amount.parse_shown(text).value for text in ("1 h 30 min", "1h 1m 1s", "5,000 credits", "$1,234.50")]
        [5400.0, 3661.0, 5000.0, 1234.5]
        """
        if not isinstance(written, str):
            return cls.parse(written)
        text = written.strip().lower()
        if grouped := _THOUSANDS.match(text):
            text = grouped[0].replace(",", "") + text[grouped.end() :]
        several = _SEVERAL_UNITS.fullmatch(text)
        with suppress(ValueError):
            parts = [cls.parse(part) for part in (filter(None, several.groups()) if several else [text])]
            if not several or {part.unit for part in parts} == {"seconds"}:
                return cls(sum(part.value for part in parts), parts[0].unit)
        return cls.parse(written)

    def at_price(self, price: float | None) -> Amount:
        if self.unit != "dollars":
            return self
        if price is None:
            raise ValueError(
                f"{self} is in dollars, but no price is set. "
                "Set snowflake.credit_price_usd, or write the amount in credits or seconds."
            )
        return replace(self, price=price)

    def measure(self, spend: Spend) -> float:
        """Convert `spend` to this amount's unit."""
        return spend.seconds if self.unit == "seconds" else spend.credits * (self.price or 1)

    def as_spend(self, value: float) -> Spend:
        """Convert a figure in this amount's unit to a Spend. The Spend's other unit is 0."""
        return Spend(value, 0) if self.unit == "seconds" else Spend(0, value / (self.price or 1))

    def plus(self, spend: Spend) -> Amount:
        return replace(self, value=self.value + self.measure(spend))

    def show(self, value: float) -> str:
        """Format a figure in this amount's unit for people."""
        if self.unit == "dollars":
            return f"${value:,.2f}"
        return show_seconds(value) if self.unit == "seconds" else show_credits(value)

    def written(self, value: float) -> str:
        """Round a figure up to two digits, and write it as a policy or a task would.

        >>> [Amount(0).written(s) for s in (6, 61.2, 601, 7200)], Amount(0, "credits").written(1.234)
        (['6s', '62s', '11m', '2h'], '1.3 credits')
        """
        if self.unit != "seconds":
            number = _rounded_up(max(value, 0.01))
            return f"${number}" if self.unit == "dollars" else _credits(number)
        name, size = (
            ("h", 3600) if value >= 7200 else ("m", 60) if value >= 600 or value % 60 == 0 else ("s", 1)
        )
        return f"{_rounded_up(max(1, value / size if name == 'h' else math.ceil(value / size - 1e-9)))}{name}"

    def __str__(self) -> str:
        return self.show(self.value)


def _rounded_up(value: float) -> str:
    return f"{Context(prec=2, rounding=ROUND_UP).create_decimal(f'{value:.9g}').normalize():f}"


def show_seconds(seconds: float) -> str:
    """
    >>> [show_seconds(s) for s in (0.24, 94, 124, 600, 3725, 14400, -590)]
    ['0.2 s', '94 s', '2 min 4 s', '10 min', '1 h 2 min', '4 h', '-9 min 50 s']
    """
    if not 119.95 <= (size := abs(seconds)) < math.inf:
        return f"{round(seconds, 1) + 0.0:.1f}".removesuffix(".0") + " s"
    count, large, small = (round(size), "min", "s") if size < 3599.5 else (round(size / 60), "h", "min")
    whole, rest = divmod(count, 60)
    return f"{'-' if seconds < 0 else ''}{whole:,} {large}" + (f" {rest} {small}" if rest else "")


def show_credits(credits: float) -> str:
    return _credits(f"{round(credits, 4) + 0.0:,.4f}".rstrip("0").rstrip("."))


def _credits(number: str) -> str:
    return "1 credit" if number == "1" else f"{number} credits"


def show_cost(figures: Mapping[str, Any]) -> str:
    """
    >>> show_cost({"billed_seconds": 62.0, "credits": 0.0172, "dollars": 0.05})
    '62 s (0.0172 credits, $0.05)'
    """
    dollars = "" if figures["dollars"] is None else f", ${figures['dollars']:,.2f}"
    return f"{show_seconds(figures['billed_seconds'])} ({show_credits(figures['credits'])}{dollars})"


def show_share(share: float) -> str:
    """Round down, so that only the whole reads as 100%.

    >>> show_share(0.9999), show_share(1)
    ('99.9%', '100%')
    """
    return f"{int(1000 * share + 1e-9) / 10:g}%"
