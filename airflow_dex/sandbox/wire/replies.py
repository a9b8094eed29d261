"""The bodies of the server's replies."""

from __future__ import annotations

import time
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.wire.encoding import encode
from airflow_dex.sandbox.wire.login import driver_parameters

#: Seconds that a request is held open before the client is told to poll.
LONG_POLL = 45.0


def success(data: Any, code: str | None = None) -> dict[str, Any]:
    return {"success": True, "code": code, "message": None, "data": data}


def failure(error: errors.SqlError, **data: Any) -> dict[str, Any]:
    code = error.padded_code
    data |= {"errorCode": code, "sqlState": error.state}
    return {"success": False, "code": code, "message": error.message, "data": data}


def in_progress(query: Query, *, detached: bool) -> dict[str, Any]:
    data = {"queryId": query.id, "getResultUrl": f"/queries/{query.id}/result"}
    return success(data, "333334" if detached else "333333")


def outcome(query: Query, origin: str) -> dict[str, Any]:
    if query.result is None:
        return failure(query.error or errors.canceled(), queryId=query.id)
    session = query.session
    return success(
        {
            "queryId": query.id,
            "parameters": driver_parameters(session),
            "finalDatabaseName": session.database,
            "finalSchemaName": session.schema,
            "finalWarehouseName": session.warehouse,
            "finalRoleName": session.role,
            **encode(query, origin),
        }
    )


def status(query: Query, account: Account) -> dict[str, Any]:
    """An entry of /monitoring/queries. Times are in milliseconds."""
    entry = {
        "id": query.id,
        "status": query.status,
        "sessionId": query.session.id,
        "sqlText": query.sql,
        "queryTag": query.tag,
        "startTime": int(query.started * 1000),
        "endTime": int((query.ended or 0) * 1000),
        "totalDuration": int(((query.ended or time.time()) - query.started) * 1000),
        "warehouseName": query.listed_under,
    }
    if account.readings["status_size"] == "given":
        used = account.warehouses.get(query.warehouse or "")
        entry["warehouseExternalSize"] = used and used.settings.size
    if account.readings["queue_time"] == "given":  # Snowflake leaves out a figure that is 0.
        queued = {"queuedLoadTime": int(query.queued * 1000)} if query.queued >= 0.001 else {}
        entry["stats"] = {"producedRows": query.result.table.num_rows if query.result else 0, **queued}
    if query.error:
        entry |= {"errorCode": query.error.padded_code, "errorMessage": query.error.message}
    return entry
