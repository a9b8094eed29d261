"""Turns credits into dollars at the price that each was charged with, and rounds figures so that they add up."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

PRICED = ("credits", "priced_credits", "priced_dollars")
"""The names of a row's credits, of the credits that were charged with a price, and of their dollars."""

_NEGLIGIBLE = 1e-7


def priced(charges: Iterable[tuple[float, float | None]]) -> dict[str, float]:
    """Sum credits, each with its price if it has one, into the PRICED figures."""
    row = dict.fromkeys(PRICED, 0.0)
    for credits, price in charges:
        row["credits"] += credits
        row["priced_credits"] += credits if price else 0
        row["priced_dollars"] += credits * (price or 0)
    return row


def unpriced(row: Mapping[str, Any]) -> float:
    """Return the credits that were charged with no price."""
    credits = row["credits"] - row["priced_credits"]
    return credits if abs(credits) > _NEGLIGIBLE else 0.0


def dollars(row: Mapping[str, Any], price: float | None) -> float | None:
    """Price a row. `price` is for its unpriced credits, and without it such a row has no dollars.

    >>> row = priced([(2, 3), (1, None)])
    >>> dollars(row, 10), dollars(row, None), dollars(priced([(2, 3)]), None)
    (16.0, None, 6.0)
    """
    if price is None and (unpriced(row) or not row["priced_credits"]):
        return None
    return float(row["priced_dollars"] + unpriced(row) * (price or 0))


def mean_price(row: Mapping[str, Any], price: float | None) -> float | None:
    """Return a row's dollars a credit, or None if it has no dollars."""
    total = dollars(row, price)
    return total / row["credits"] if total and row["credits"] else None


def adding_up(parts: Sequence[float], places: int) -> list[float]:
    """Round the parts so that they add up to their rounded sum. No part moves by a whole unit of the last place.

    >>> adding_up([0.004, 0.003, 0.621], 2), adding_up([-0.26, 0.33], 1)
    ([0.01, 0.0, 0.62], [-0.2, 0.3])
    """
    exact = [part * 10**places for part in parts]
    units = [math.floor(each + 1e-9) for each in exact]
    by_remainder = sorted(range(len(parts)), key=lambda index: units[index] - exact[index])
    for index in by_remainder[: round(sum(exact)) - sum(units)]:
        units[index] += 1
    return [each / 10**places for each in units]
