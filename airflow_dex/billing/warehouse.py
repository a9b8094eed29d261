"""A warehouse as one SHOW WAREHOUSES saw it, and the terms on which it bills."""

from __future__ import annotations

from dataclasses import dataclass

MINIMUM = 60.0
"""Seconds billed at least, each time that compute starts."""

SUSPEND_CHECK = 30.0
"""Snowflake looks for idle warehouses about this often, so a tail can be this much longer."""


@dataclass(frozen=True)
class Terms:
    """The most that a warehouse can cost while it is up."""

    rate: float
    """Credits per hour and cluster."""
    tail: float
    """AUTO_SUSPEND; 0 when it never suspends."""
    clusters: int = 1

    def __or__(self, other: Terms) -> Terms:
        """The dearer of each."""
        return Terms(
            max(self.rate, other.rate), max(self.tail, other.tail), max(self.clusters, other.clusters)
        )


@dataclass(frozen=True)
class Sighting:
    """One row of SHOW WAREHOUSES. Times are on Snowflake's clock, like every time in the ledger."""

    at: float
    terms: Terms
    up: bool
    busy: bool = False
    """Statements are running or queued on it."""
    clusters: int = 1
    """Those that are started, or that a resume would start."""
    resumed_on: float | None = None
    updated_on: float | None = None
    size: int = 1
    """As a multiple of X-Small."""

    def uptime(self, statement_seconds: float) -> float:
        """What the tail and the minimum can add to this much statement time."""
        return max(self.terms.tail, 0 if self.up else MINIMUM - statement_seconds)
