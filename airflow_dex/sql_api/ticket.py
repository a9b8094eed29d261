"""What passes between a worker and a trigger. It holds no credential and no SQL."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.spans import Span
from airflow_dex.exceptions import Code
from airflow_dex.gate.detached import Detached
from airflow_dex.hooks.sql_api import SqlApiHook


class Ticket(BaseModel):
    """A request that Snowflake has accepted."""

    model_config = ConfigDict(frozen=True)

    conn_id: str
    login: dict[str, str]
    """The account, region, role and authenticator, where the task overrides its connection's."""
    handles: list[str]
    poll_interval: float
    cancel_on_kill: bool
    reservation: Detached | None
    """None for a request that needs no warehouse."""
    incomplete: set[str]
    objections: dict[Code, str]
    earlier_tries: list[dict[str, Any]]
    billed: dict[str, Spend] = {}
    """What the try had settled before. These four are for the XCom, which is written again when the task resumes."""

    @property
    def enforced(self) -> bool:
        return bool(self.reservation and self.reservation.policy.enforced)

    def hook(self) -> SqlApiHook:
        return SqlApiHook(self.conn_id, **self.login)


class Ending(BaseModel):
    """How a request ended."""

    model_config = ConfigDict(frozen=True)

    ok: bool
    at: float
    """On Snowflake's clock."""
    message: str = ""
    query_ids: list[str] = []
    cancelled: Literal["deadline", "stop"] | None = None
    unsure: bool = False
    """It may still be running."""
    began: float | None = None
    busy: dict[str, list[Span]] | None = None
    """By warehouse, for work that does not keep each of them busy from start to end."""
