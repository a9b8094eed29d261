"""Reads a driver's login request, and builds the answer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow_dex.core.gate.session import with_upper_case_names
from airflow_dex.executions.logins import CAPABILITIES, Arguments
from airflow_dex.executions.proxy import answers

_IN_URL = {"warehouse": "warehouse", "databaseName": "database", "schemaName": "schema", "roleName": "role"}

_ASKS_FOR_TOKENS = ("CLIENT_STORE_TEMPORARY_CREDENTIAL", "CLIENT_REQUEST_MFA_TOKEN")


def secret_of(data: Mapping[str, Any]) -> tuple[str, str]:
    """The task's secret, and what follows it after a colon."""
    secret, _, more = str(data.get("PASSWORD") or data.get("TOKEN") or "").partition(":")
    return secret, more


def wanted(data: Mapping[str, Any], query: Mapping[str, str]) -> Arguments:
    """Return what the client asks for, as the connector's arguments."""
    parameters = with_upper_case_names(data.get("SESSION_PARAMETERS"))
    application = str((data.get("CLIENT_ENVIRONMENT") or {}).get("APPLICATION") or "")
    arguments = {
        **{argument: query.get(name) for name, argument in _IN_URL.items()},
        "application": re.sub(r"[^\w.]+", "_", application).strip("_."),
        # Snowflake chooses a result's format, and a stage's credentials, by the driver and what it can read.
        "internal_application_name": data.get("CLIENT_APP_ID"),
        "internal_application_version": data.get("CLIENT_APP_VERSION"),
        CAPABILITIES: data.get("CLIENT_CAPABILITIES"),
        "secondary_roles": data.get("SECONDARY_ROLES"),
        "client_session_keep_alive": parameters.get("CLIENT_SESSION_KEEP_ALIVE"),
        "session_parameters": {
            name: value for name, value in parameters.items() if name not in _ASKS_FOR_TOKENS
        },
    }
    return {name: value for name, value in arguments.items() if value}


def accepted(connection: Any, token: str) -> answers.Answer:
    """Build the answer to a successful login from scratch, so that it cannot hold the real login's tokens."""
    known = connection._session_parameters.items()
    return answers.success(
        {
            **tokens(token),
            "sessionId": connection.session_id,
            "parameters": [
                {"name": name, "value": value} for name, value in known if name not in _ASKS_FOR_TOKENS
            ],
            "sessionInfo": {
                "databaseName": connection.database,
                "schemaName": connection.schema,
                "warehouseName": connection.warehouse,
                "roleName": connection.role,
            },
        }
    )


def tokens(token: str) -> dict[str, Any]:
    """The token fields of a login or a renewal, which use different keys. One token serves for the whole task."""
    valid = ("validityInSeconds", "masterValidityInSeconds", "validityInSecondsST", "validityInSecondsMT")
    return {**dict.fromkeys(("token", "sessionToken", "masterToken"), token), **dict.fromkeys(valid, 14_400)}
