"""How much compute a warehouse had up, over time: its size and its clusters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.spans import Span, clip, length
from airflow_dex.core.billing.warehouse import WarehouseSnapshot

REPORTED_EVERY = 15.0
"""While extra clusters are up under a gated statement, the ledger hears of them this often."""

_NOTICED_WITHIN = 3.0
"""A scale-out under a gated statement is seen this soon."""


class Level(NamedTuple):
    """How much compute is up, from `since` until the next level."""

    since: float
    rate: float
    clusters: int

    @property
    def per_second(self) -> Spend:
        return Spend.of(self.clusters, self.rate)


def cost(levels: Sequence[Level], spans: Sequence[Span]) -> Spend:
    """Price these spans, with no minimum. The first level also stands for the time before it."""
    if len(levels) == 1:
        return levels[0].per_second * length(spans)
    changes = [-math.inf, *(level.since for level in levels[1:]), math.inf]
    parts = zip(levels, changes, changes[1:], strict=False)
    return sum((level.per_second * length(clip(spans, start, end)) for level, start, end in parts), Spend())


def scale_in_time(
    known: float, latest: WarehouseSnapshot, snapshot: WarehouseSnapshot, own: Sequence[Span]
) -> float:
    """When the extra clusters of `snapshot` will stop, on average. `known` is that time as of `latest`."""
    own_end = max((end for _, end in own), default=None)
    if (snapshot.statements or 0) >= snapshot.clusters:
        needed = snapshot.at
    elif snapshot.clusters > latest.clusters or snapshot.resumed_on != latest.resumed_on or not known:
        needed = own_end or snapshot.at
    elif (latest.statements or 0) >= latest.clusters:
        needed = min(own_end or snapshot.at, latest.at + REPORTED_EVERY)
    else:
        still_needed = max(0, (latest.statements or 0) - (latest.clusters - latest.extra_clusters))
        postponed = (
            min(snapshot.at - latest.at, REPORTED_EVERY) * still_needed / max(1, latest.extra_clusters)
        )
        return max(known + postponed, snapshot.at)
    return max(known, snapshot.at, needed + snapshot.scale_in)


def with_snapshot(
    levels: list[Level],
    latest: WarehouseSnapshot,
    snapshot: WarehouseSnapshot,
    own: Sequence[Span],
    scales_in: float,
) -> list[Level]:
    """Return the levels with the changes that a new snapshot shows.

    `own` is when the observer's statements ran. `scales_in` is when the extra clusters of `latest` were to stop.
    """
    levels = list(levels)

    def change(since: float, **compute: float) -> None:
        levels.append(levels[-1]._replace(since=max(since, levels[-1].since), **compute))  # type: ignore[arg-type]

    if latest.extra_clusters and scales_in < snapshot.at:
        if snapshot.resumed_on != latest.resumed_on:
            change(scales_in, clusters=latest.clusters - latest.extra_clusters)
        elif snapshot.clusters < latest.clusters:
            change(scales_in, clusters=snapshot.clusters)

    changes: list[tuple[float, dict[str, float]]] = []
    if (rate := snapshot.pricing.rate) != levels[-1].rate:
        # Where SHOW does not date a resize, take the end of its stretch that costs more.
        undated = latest.at if rate > levels[-1].rate else snapshot.at
        stamp = snapshot.updated_on or 0
        changes.append((min(stamp, snapshot.at) if stamp > latest.at - 1 else undated, {"rate": rate}))
    if snapshot.clusters > levels[-1].clusters:
        watched_until = max((end for _, end in own), default=snapshot.at)
        changes.append((max(latest.at, watched_until - _NOTICED_WITHIN), {"clusters": snapshot.clusters}))
    elif snapshot.clusters < levels[-1].clusters:
        changes.append((snapshot.at, {"clusters": snapshot.clusters}))
    for since, compute in sorted(changes, key=lambda each: each[0]):
        change(since, **compute)
    return levels


def drained(levels: list[Level], busy: Sequence[Span]) -> list[Level]:
    """Postpone each resize to a smaller size until the running statements end, since that compute is billed."""
    levels = list(levels)
    for index in reversed(range(1, len(levels))):
        level = levels[index]
        if level.rate < levels[index - 1].rate:
            since = max([level.since, *(end for start, end in busy if start < level.since)])
            levels[index] = level._replace(
                since=min([since, *(later.since for later in levels[index + 1 :])])
            )
    return levels
