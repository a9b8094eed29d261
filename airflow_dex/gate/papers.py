"""What goes to work that runs elsewhere, and what comes back. Neither holds a credential or SQL."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, Self

from pydantic import BaseModel

from airflow_dex.billing.amounts import Amount, show_seconds
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Window
from airflow_dex.estimator.estimate import Statement
from airflow_dex.exceptions import Code, DexRefusal

_MARK = "airflow-dex receipt: "


class Paper(BaseModel):
    def encoded(self) -> str:
        """One word, which no shell, template or container runtime rewrites."""
        return base64.b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def decoded(cls, text: str) -> Self:
        return cls.model_validate_json(zlib.decompress(base64.b64decode(text)))


class Ticket(Paper):
    """An open window, and the rules to keep in it. Its times are Snowflake's, so no machine's clock matters."""

    window: Window
    size: int
    limit: Amount | None
    seconds: float | None
    """The statement time that `limit` leaves."""
    enforced: bool
    warehouses: tuple[str, ...]
    allow: tuple[str, ...]
    sources: tuple[tuple[str, ...], ...]
    node: str
    """The dbt node whose own budget `limit` is, if any."""

    def expired(self) -> DexRefusal:
        """Retryable, since much of the window may have gone on a late start, which nobody is charged for."""
        return DexRefusal(
            "stopped",
            f"The container's window of {show_seconds(self.window.deadline - self.window.opened)} has ended. "
            "It includes the time to start, and a minute for each resume after the first. Retry the task. "
            "If it happens again, start the container sooner, or raise the budget that cut the window short.",
        )


class Ran(BaseModel):
    """One request that may have used the warehouse."""

    start: float
    end: float
    billed: bool
    statement: Statement
    query_id: str
    ok: bool
    stopped_by: Literal["own", "window", "signal"] | None
    outside_spend: frozenset[str]


class Receipt(Paper):
    window_id: str
    ran: list[Ran] = []
    sightings: list[Sighting] = []
    refusals: list[tuple[Code, str, str | None]] = []
    unrecorded: bool = False
    """In observe mode, some requests ran on another warehouse."""

    def line(self) -> str:
        return _MARK + self.encoded()

    @classmethod
    def found(cls, log: Iterable[str], window_id: str) -> Receipt | None:
        """This window's, if it is whole. An earlier try's container may have written the log."""
        for line in reversed([line for line in log if _MARK in line]):
            with suppress(ValueError, zlib.error):
                if (receipt := cls.decoded(line.rpartition(_MARK)[2].strip())).window_id == window_id:
                    return receipt
        return None
