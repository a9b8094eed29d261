"""What a sandbox reports about its clients."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Statement:
    """A statement as it stood when it was asked for. Times are epoch seconds."""

    sql: str
    #: None where the statement used no warehouse.
    warehouse: str | None
    started: float
    #: None while the statement runs.
    ended: float | None
    query_id: str
    session_id: int
    query_tag: str
    #: The server's timeout, in seconds. None for a batch, whose statements each have their own.
    timeout: int | None
    #: As the connector's ``errno``: 630 for a timeout, 604 for a cancel.
    error_code: int | None
    #: The batch, block or CALL that the statement is part of.
    parent_id: str | None


@dataclass(frozen=True)
class Login:
    """A login that was accepted, without its credential."""

    session_id: int
    user: str
    #: password, key_pair, oauth, id_token, programmatic_access_token or workload_identity.
    method: str
    application: str | None
    warehouse: str | None
    parameters: dict[str, Any] = field(default_factory=dict)
    #: The driver's CLIENT_APP_ID, such as PythonConnector or Go. None for the SQL API.
    client: str | None = None
