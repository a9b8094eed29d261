"""What a warehouse would bill for given statements, under Snowflake's rules."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_dex.core.billing.spans import Span, union
from airflow_dex.core.billing.warehouse import MINIMUM


def billed_seconds(up: Iterable[Span]) -> float:
    """Return the seconds billed for a warehouse that is kept up in these spans. Each resume costs a minute at least.

    >>> billed_seconds([(0, 10), (5, 20), (100, 200)])
    160.0
    """
    return sum(max(MINIMUM, end - start) for start, end in union(up))


def with_tail(busy: Iterable[Span], tail: float) -> list[Span]:
    return [(start, end + tail) for start, end in busy]


def back_to_back(busy: Iterable[Span]) -> list[Span]:
    """The same work with no pause in it.

    >>> back_to_back([(0, 10), (5, 15), (50, 60)])
    [(0, 25)]
    """
    spans = union(busy)
    return [(spans[0][0], spans[0][0] + sum(end - start for start, end in spans))] if spans else []
