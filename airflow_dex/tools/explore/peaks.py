"""A table's recent higher row counts, so that an updated baseline does not follow the table down."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_DAY = 86_400
_KEPT_FOR = 30 * _DAY


class Peak(NamedTuple):
    rows: int
    until: float
    """When an update replaced this count in the baseline."""


def after_update(peaks: Sequence[Peak], before: int, after: int, now: float) -> list[Peak]:
    """Keep each day's highest count for 30 days, while the table has fewer rows than that.

    >>> after_update([Peak(900, 0), Peak(400, 29 * _DAY)], 300, 350, 31 * _DAY)
    [Peak(rows=400, until=2505600)]
    """
    kept = [peak for peak in peaks if now - peak.until < _KEPT_FOR]
    if not kept or now - kept[-1].until >= _DAY:
        kept.append(Peak(before, now))
    return [peak for peak in kept if peak.rows > after]
