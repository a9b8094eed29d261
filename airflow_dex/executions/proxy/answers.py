"""The answers that the proxy gives in Snowflake's place."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.core.snowflake.errors import CANCELLED
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.relations import Unfinished

log = logging.getLogger(__name__)

Answer = dict[str, Any]

REFUSAL = "dexRefusal"
"""The key, in an answer's data, of a refusal's arguments."""

CHILD_QUESTION = "/airflow-dex/way-out"
"""The path at which a task's child asks for the policy, or for the corporate proxy to cloud storage."""

TOKEN_EXPIRED = "390112"
"""A driver renews its token on this code, and then sends the same request again."""

LOGIN_EXPIRED = "390114"

_PROXY_ERROR = "099999"
"""The error code of the proxy's own failures. Drivers need a number, and none acts on this value."""


def success(data: Any = None, code: str | None = None) -> Answer:
    return {"success": True, "code": code, "message": None, "data": data}


def failure(message: str, code: str = _PROXY_ERROR, state: str = "HY000", **data: Any) -> Answer:
    return {
        "success": False,
        "code": code,
        "message": message,
        "data": {"sqlState": state, "errorCode": code, **data},
    }


def in_progress(request_id: str) -> Answer:
    return success({"queryId": request_id, "getResultUrl": f"/queries/{request_id}/result"}, "333333")


def cancelled() -> Answer:
    return failure("SQL execution canceled", CANCELLED, "57014")


def wrong_secret() -> Answer:
    message = (
        "Incorrect username or password was specified. airflow-dex's proxy takes only its task's secret."
    )
    return failure(message, "390100", "08004")


def no_session() -> Answer:
    return failure("Session no longer exists. New login required to access the service.", "390111", "08001")


def of_error(error: Exception) -> Answer:
    """Tell the client of an error. One that is neither a refusal nor Snowflake's is also logged, with its stack."""
    if isinstance(error, DexRefusal):
        return failure(
            str(error), _PROXY_ERROR, "57014" if "killed" in error.code else "42501", **{REFUSAL: error.args}
        )
    if isinstance(error, Unfinished):
        return failure(f"airflow-dex: {error}")
    number, state = getattr(error, "errno", None), getattr(error, "sqlstate", None)
    if not state:
        log.error("The proxy could not serve a request.", exc_info=error)
    code = f"{number:06d}" if isinstance(number, int) and number > 0 and state else _PROXY_ERROR
    message = getattr(error, "raw_msg", None) or f"{type(error).__name__}: {error}"
    # The proxy has already tried to renew the real token.
    return failure(message, LOGIN_EXPIRED if code == TOKEN_EXPIRED else code, state or "HY000")
