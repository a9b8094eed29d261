"""How much compute a warehouse had up, over time: its size and its clusters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.spans import Span
from airflow_dex.billing.warehouse import Sighting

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


def scale_in_time(known: float, latest: Sighting, sighting: Sighting, own: Sequence[Span]) -> float:
    """When the extra clusters of `sighting` will stop. `known` is that time as of `latest`."""
    own_end = max((end for _, end in own), default=None)
    if (sighting.statements or 0) >= sighting.clusters:
        needed = sighting.at
    elif sighting.clusters > latest.clusters or sighting.resumed_on != latest.resumed_on or not known:
        needed = own_end or sighting.at
    elif (latest.statements or 0) >= latest.clusters:
        needed = min(own_end or sighting.at, latest.at + REPORTED_EVERY)
    else:
        return max(known, sighting.at)
    return max(known, sighting.at, needed + sighting.scale_in)


def with_sighting(
    levels: list[Level], latest: Sighting, sighting: Sighting, own: Sequence[Span], scales_in: float
) -> list[Level]:
    """`own` is when the observer's statements ran. `scales_in` is when the extra clusters of `latest` were to stop."""
    levels = list(levels)

    def change(since: float, **compute: float) -> None:
        levels.append(levels[-1]._replace(since=max(since, levels[-1].since), **compute))  # type: ignore[arg-type]

    if latest.extra_clusters and scales_in < sighting.at:
        if sighting.resumed_on != latest.resumed_on:
            change(scales_in, clusters=latest.clusters - latest.extra_clusters)
        elif sighting.clusters < latest.clusters:
            change(scales_in, clusters=sighting.clusters)

    changes: list[tuple[float, dict[str, float]]] = []
    if (rate := sighting.terms.rate) != levels[-1].rate:
        # Where SHOW does not date a resize, take the end of its stretch that costs more.
        undated = latest.at if rate > levels[-1].rate else sighting.at
        stamp = sighting.updated_on or 0
        changes.append((min(stamp, sighting.at) if stamp > latest.at - 1 else undated, {"rate": rate}))
    if sighting.clusters > levels[-1].clusters:
        watched_until = max((end for _, end in own), default=sighting.at)
        changes.append((max(latest.at, watched_until - _NOTICED_WITHIN), {"clusters": sighting.clusters}))
    elif sighting.clusters < levels[-1].clusters:
        changes.append((sighting.at, {"clusters": sighting.clusters}))
    for since, compute in sorted(changes, key=lambda each: each[0]):
        change(since, **compute)
    return levels


def drained(levels: list[Level], busy: Sequence[Span]) -> list[Level]:
    """Compute that a resize removes is billed until the statements on it have ended."""
    levels = list(levels)
    for index in reversed(range(1, len(levels))):
        level = levels[index]
        if level.rate < levels[index - 1].rate:
            since = max([level.since, *(end for start, end in busy if start < level.since)])
            levels[index] = level._replace(
                since=min([since, *(later.since for later in levels[index + 1 :])])
            )
    return levels
