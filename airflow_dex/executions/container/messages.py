"""The messages to and from a container. Neither holds a credential or SQL."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from pydantic import BaseModel

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate.work import Reservation
from airflow_dex.core.ledger.records import Needed, Settlement
from airflow_dex.exceptions import RefusalArguments

_MARK = "airflow-dex outcome: "


class _Message(BaseModel):
    def encoded(self) -> str:
        """Encode the message as one word, which no shell, template or container runtime rewrites."""
        return base64.b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def decoded(cls, text: str) -> Self:
        return cls.model_validate_json(zlib.decompress(base64.b64decode(text)))


class ContainerReservation(_Message):
    """The reservation that a container is given. All times are Snowflake's, so no machine's clock matters."""

    reservation: Reservation
    task_key: TaskKey
    used: Spend
    """The part of the task's own budget that was already used."""
    more_time: Spend
    """The time that was added to each node's own budget."""
    sources: tuple[str, ...]
    """The allowed sources, as the policy writes them."""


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
        """Find the reservation's outcome in a log, which an earlier try's container may have written."""
        for line in reversed([line for line in log if _MARK in line]):
            with suppress(ValueError, zlib.error):
                if (
                    outcome := cls.decoded(line.rpartition(_MARK)[2].strip())
                ).reservation_id == reservation_id:
                    return outcome
        return None
