"""A warehouse as one SHOW WAREHOUSES saw it, and how it is priced."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_dex.core.billing.amounts import Spend

MINIMUM = 60.0
"""Seconds billed at least, each time that compute starts."""

SUSPEND_CHECK = 30.0
"""Snowflake looks for idle warehouses about this often, so a tail can be this much longer."""

CLOCK_SKEW = 0.5
"""How far a worker's reading of Snowflake's clock may be out, on a network that answers promptly."""

COUNT_LAG = 10.0
"""SHOW may still count a statement as running for this long after its end."""

CACHED_WITHIN = 5.0
"""A statement that took longer was not answered from metadata or from the result cache."""

DETACHED_ABORT = 300.0
"""With ABORT_DETACHED_QUERY on, Snowflake aborts a statement this long after its client has gone."""

SERVERLESS = "SERVERLESS:"
"""The prefix of the name under which a task graph's serverless compute is charged, as if it was a warehouse."""

SCALE_IN = {"STANDARD": 120.0, "ECONOMY": 300.0}
"""By scaling policy, how long an extra cluster is taken to stay up once it is not needed."""


@dataclass(frozen=True)
class Pricing:
    """What a warehouse costs while it is up."""

    rate: float
    """Credits per hour and cluster."""
    tail: float
    """AUTO_SUSPEND; 0 when it never suspends."""
    clusters: int = 1
    """MAX_CLUSTER_COUNT."""
    min_clusters: int = 1
    per_query: bool = False
    """An adaptive warehouse. Each statement is charged its own seconds, with no minimum and no tail."""

    def __or__(self, other: Pricing) -> Pricing:
        """Combine two pricings, taking the more expensive value of each field."""
        return self if self == other else Pricing(*map(max, vars(self).values(), vars(other).values()))

    @property
    def never_suspends(self) -> bool:
        return not (self.tail or self.per_query)

    @property
    def has_short_tail(self) -> bool:
        """True if a resume's minimum outlasts the tail, so that the bill can grow faster than time passes."""
        return 0 < self.tail < MINIMUM

    @property
    def per_second(self) -> Spend:
        """The cost of one second, with the fewest clusters."""
        return Spend.of(self.min_clusters, self.rate)

    def cycle_seconds(self, statement_seconds: float = 0.0) -> float:
        """How long a suspended warehouse is billed if it is resumed for this much statement time."""
        return statement_seconds if self.per_query else max(MINIMUM, statement_seconds + self.tail)

    def resume_cost(self, statement_seconds: float = 0.0) -> Spend:
        """
        >>> Pricing(rate=16, tail=5).resume_cost(10).seconds, Pricing(16, 600, 10, 2).resume_cost(10).seconds
        (60.0, 1220)
        """
        return self.per_second * self.cycle_seconds(statement_seconds)


@dataclass(frozen=True)
class WarehouseSnapshot:
    """One row of SHOW WAREHOUSES. Times are on Snowflake's clock, like every time in the ledger."""

    at: float
    """When SHOW was sent, if the warehouse is up; otherwise when the answer came. So neither claims too much."""
    pricing: Pricing
    up: bool
    """False does not mean idle: a warehouse that was told to suspend lets its statements finish."""
    busy: bool = False
    """True if statements are running or queued."""
    clusters: int = 1
    """The number of clusters that are started, or that a resume would start."""
    resumed_on: float | None = None
    updated_on: float | None = None
    """The time of the latest resize or other change. A suspend need not move it."""
    size: int = 1
    """The size, as a multiple of X-Small."""
    statements: int | None = None
    """How many statements are running or queued. None where SHOW hides that."""
    extra_clusters: int = 0
    """How many of `clusters` are above the minimum."""
    scale_in: float = SCALE_IN["STANDARD"]
    accelerated: bool = False
    resuming: bool = False
    """While True, `resumed_on` is left out, since it may still name the cycle before."""
    queued: int = 0

    def proves_idle(self, before: WarehouseSnapshot) -> bool:
        """Whether nothing that was sent since `before` still runs. After a suspend, SHOW may count nothing."""
        stayed_down = not before.up and self.resumed_on == before.resumed_on
        return self.statements == 0 and (self.up or stayed_down)

    def uptime(self, statement_seconds: float) -> float:
        """What the tail and the minimum can add to this much statement time."""
        if self.up:
            return self.pricing.tail
        return self.pricing.cycle_seconds(statement_seconds) - statement_seconds
