"""Logins and renewals. Any credential is accepted, and only its kind is kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.records import Login
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql.functions import VERSION
from airflow_dex.sandbox.sql.reader import parse_path
from airflow_dex.sandbox.tokens import MASTER_VALIDITY, SESSION_VALIDITY, Kind

_METHODS = {
    "SNOWFLAKE": "password",
    "USERNAME_PASSWORD_MFA": "password",
    "ID_TOKEN": "id_token",
    "SNOWFLAKE_JWT": "key_pair",
    "OAUTH": "oauth",
    "PROGRAMMATIC_ACCESS_TOKEN": "programmatic_access_token",
    "WORKLOAD_IDENTITY": "workload_identity",
}
_FOR_DRIVERS = ("AUTOCOMMIT", "CLIENT_STAGE_ARRAY_BINDING_THRESHOLD", "TIMEZONE")


def log_in(account: Account, data: Mapping[str, Any], wanted: Mapping[str, str]) -> dict[str, Any]:
    authenticator = str(data.get("AUTHENTICATOR") or "SNOWFLAKE").upper()
    if authenticator not in _METHODS:
        raise errors.not_modelled(f"the authenticator {authenticator}")
    user = str(data.get("LOGIN_NAME") or "SANDBOX").upper()
    times, refused = account.refused_logins.get(user, (0, []))
    if len(refused) < times or not (data.get("PASSWORD") or data.get("TOKEN")):
        refused.append(user)
        raise errors.SqlError(390100, "08004", "Incorrect username or password was specified.")
    given = {name.upper(): value for name, value in (data.get("SESSION_PARAMETERS") or {}).items()}
    known = {
        k: parameters.checked(k, v) for k, v in given.items() if k in parameters.DEFAULTS and v is not None
    }
    warehouse, database, schema, role = (
        _name(wanted.get(key)) for key in ("warehouse", "databaseName", "schemaName", "roleName")
    )
    with account.changed:
        session = account.add_session(user, role)
        session.parameters, session.capabilities = known, data.get("CLIENT_CAPABILITIES") or {}
        driver = f"{data.get('CLIENT_APP_ID')} {data.get('CLIENT_APP_VERSION')}"
        session.has_local_stages = not driver.startswith("PythonConnector 5.")
        account.enter(session, warehouse, database, schema)
        application = (data.get("CLIENT_ENVIRONMENT") or {}).get("APPLICATION")
        session.driver, session.application = driver, application
        method, client = _METHODS[authenticator], data.get("CLIENT_APP_ID")
        account.logins.append(Login(session.id, session.user, method, application, warehouse, given, client))

    def token_if(kind: Kind, parameter: str) -> str | None:
        return account.tokens.issue(kind, session) if str(given.get(parameter)).upper() == "TRUE" else None

    return {
        "token": account.tokens.issue("session", session),
        "validityInSeconds": SESSION_VALIDITY,
        "masterToken": account.tokens.issue("master", session),
        "masterValidityInSeconds": MASTER_VALIDITY,
        "idToken": token_if("id", "CLIENT_STORE_TEMPORARY_CREDENTIAL"),
        "idTokenValidityInSeconds": 0,
        "mfaToken": token_if("mfa", "CLIENT_REQUEST_MFA_TOKEN"),
        "mfaTokenValidityInSeconds": 0,
        "displayUserName": session.user,
        "firstLogin": False,
        "remMeToken": None,
        "remMeValidityInSeconds": 0,
        "healthCheckInterval": 45,
        "sessionId": session.id,
        "serverVersion": VERSION,
        "parameters": driver_parameters(session),
        "sessionInfo": {
            "databaseName": session.database,
            "schemaName": session.schema,
            "warehouseName": session.warehouse,
            "roleName": session.role,
        },
    }


def renew(account: Account, session: Session) -> dict[str, Any]:
    return {
        "sessionToken": account.tokens.issue("session", session),
        "validityInSecondsST": SESSION_VALIDITY,
        "masterToken": account.tokens.issue("master", session),
        "validityInSecondsMT": MASTER_VALIDITY,
        "sessionId": session.id,
    }


def driver_parameters(session: Session) -> list[dict[str, Any]]:
    values = {name: session.parameter(name) for name in _FOR_DRIVERS} | {"CLIENT_TELEMETRY_ENABLED": False}
    return [{"name": name, "value": value} for name, value in values.items()]


def _name(text: str | None) -> str | None:
    try:
        return ".".join(parse_path(text)) if text else None
    except errors.SqlError:
        return text
