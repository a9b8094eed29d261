"""The profile mapping that makes a stock DbtTaskGroup or DbtDag gated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cosmos.profiles.snowflake.base import SnowflakeBaseProfileMapping

from airflow_dex.integration.task.options import OnRefusal, Options, Written

NO_KEY = "/airflow-dex/dbt-did-not-load-the-module-dbt_airflow_dex/so-it-has-no-credential"
"""The profile's only way to log in is a key file that does not exist. Its name is dbt's error message."""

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


class DexSnowflakeProfileMapping(SnowflakeBaseProfileMapping):
    """Replaces any of Cosmos's Snowflake mappings, and gates the dbt tasks that use it.

    The profile holds no credential: the gate supplies the connection's at each login. There is no ``access``
    argument, because dbt tasks write.

    :param conn_id: The Airflow connection to Snowflake.
    :param profile_args: Profile fields, as in Cosmos, but no credential. The warehouse, database and schema
        default to the policy's.
    :param budget: The most statement time for each dbt task: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``.
    :param on_refusal: If a task does not fit its budgets: "fail", "skip", or "ask" for an approval.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    """

    airflow_connection_type = "snowflake"
    dbt_profile_type = "snowflake"
    required_fields = ["account", "user", "database", "warehouse", "schema"]  # noqa: RUF012
    airflow_param_mapping = {  # noqa: RUF012
        "user": "login",
        "schema": "schema",
        **{
            field: [f"extra.{field}", f"extra__snowflake__{field}"]
            for field in ("account", "database", "role", "query_tag", "client_session_keep_alive")
        },
    }

    def __init__(
        self,
        conn_id: str = "snowflake_default",
        profile_args: dict[str, Any] | None = None,
        *args: Any,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id, profile_args, *args, **kwargs)
        if given := sorted(CREDENTIAL_FIELDS & self.profile_args.keys()):
            raise ValueError(f"profile_args has {given[0]}. Move it to the Airflow connection {conn_id!r}.")
        self.options = Options("write", budget, scope, on_refusal, ignore_estimate)
        self.defaults: dict[str, Any] = {}
        """The policy's warehouse, database and schema, known once a task runs."""

    @property
    def profile(self) -> dict[str, Any]:
        fields = {**self.mapped_params, **self.profile_defaults, **self.defaults, **self.profile_args}
        return without_credential(fields)

    @property
    def role(self) -> str | None:
        """The profile's role, which the gate's own session uses in place of the connection's."""
        return plain(self.profile_args.get("role"))


def without_credential(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in fields.items() if value is not None and key not in CREDENTIAL_FIELDS}
    return {**kept, "user": kept.get("user") or "unnamed", "private_key_path": NO_KEY}


def plain(value: Any) -> str | None:
    """A profile's value, unless it is Jinja, which only dbt can render."""
    return str(value) if value and "{{" not in str(value) and "{%" not in str(value) else None
