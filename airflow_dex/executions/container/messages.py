"""What goes into a container and what comes back. Neither holds a credential or SQL."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from pydantic import BaseModel

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate.work import Reservation
from airflow_dex.core.ledger.records import Needed, Settlement
from airflow_dex.exceptions import RefusalArguments

_MARK = "airflow-dex outcome: "


class _Message(BaseModel):
    def encoded(self) -> str:
        """One word, which no shell, template or container runtime rewrites."""
        return base64.b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def decoded(cls, text: str) -> Self:
        return cls.model_validate_json(zlib.decompress(base64.b64decode(text)))


class ContainerReservation(_Message):
    """Its times are Snowflake's, so no machine's clock matters."""

    reservation: Reservation
    used: Spend
    """What the task had used of its own budget before."""
    more_time: Spend
    """What was added to each node's own."""
    sources: tuple[str, ...]
    """As the policy writes them."""


class ContainerOutcome(_Message):
    reservation_id: str
    parts: list[Settlement] = []
    snapshots: list[tuple[str, WarehouseSnapshot]] = []
    refusals: list[RefusalArguments] = []
    query_ids: list[str] = []
    incomplete: set[str] = set()
    needs: set[Needed] = set()

    def line(self) -> str:
        return _MARK + self.encoded()

    @classmethod
    def found(cls, log: Iterable[str], reservation_id: str) -> ContainerOutcome | None:
        """This reservation's, if it is whole. An earlier try's container may have written the log."""
        for line in reversed([line for line in log if _MARK in line]):
            with suppress(ValueError, zlib.error):
                if (
                    outcome := cls.decoded(line.rpartition(_MARK)[2].strip())
                ).reservation_id == reservation_id:
                    return outcome
        return None
