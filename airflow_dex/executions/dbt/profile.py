"""A dbt profile that can log in only to the proxy."""

from __future__ import annotations

from typing import Any

PORT, SECRET = "AIRFLOW_DEX_PORT", "DBT_ENV_SECRET_AIRFLOW_DEX"
"""Variables. dbt keeps one whose name starts like the second out of its logs and artifacts."""

CREDENTIAL_FIELDS = frozenset(
    [
        "password",
        "token",
        "private_key",
        "private_key_path",
        "private_key_passphrase",
        "authenticator",
        "oauth_client_id",
        "oauth_client_secret",
        "workload_identity_provider",
    ]
)

_REACHING_SNOWFLAKE = ("proxy_host", "proxy_port", "workload_identity_entra_resource")


def through_proxy(fields: dict[str, Any]) -> dict[str, Any]:
    """The profile's fields, pointed at the proxy.

    They are the same in every task, so Cosmos can cache them. Their defaults let dbt parse where no proxy runs.
    """
    left_out = {*CREDENTIAL_FIELDS, *_REACHING_SNOWFLAKE}
    kept = {key: value for key, value in fields.items() if value is not None and key not in left_out}
    return {
        **kept,
        "user": kept.get("user") or "unnamed",
        "password": f"{{{{ env_var('{SECRET}', 'none') }}}}",
        "host": "127.0.0.1",
        "port": f"{{{{ env_var('{PORT}', '1') | as_number }}}}",
        "protocol": "http",
    }
