"""What a trigger needs to follow work inside Snowflake."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_dex.guard import Name
from airflow_dex.inside.plan import Plan
from airflow_dex.sql_api.ticket import Ticket


@dataclass(frozen=True)
class GraphStart:
    """EXECUTE TASK does not say which run it started, so that is told by when it was scheduled."""

    root: Name
    attempts: int
    earlier_runs: frozenset[int]
    role: str | None = None


class InsideTicket(Ticket):
    plan: Plan
    planned_at: float
    graph: GraphStart | None = None
