"""The profile mapping that makes a stock DbtTaskGroup or DbtDag gated."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cosmos.profiles.snowflake.base import SnowflakeBaseProfileMapping

from airflow_dex.executions.dbt.profile import CREDENTIAL_FIELDS, through_proxy
from airflow_dex.integration import dbt_files
from airflow_dex.integration.task.options import OnRefusal, Options, Written

if TYPE_CHECKING:
    from airflow_dex.executions.logins import Parameters


class DexSnowflakeProfileMapping(SnowflakeBaseProfileMapping):
    """Replaces any of Cosmos's Snowflake mappings, and gates the dbt tasks that use it.

    The profile holds no credential: dbt logs in to the task's proxy, which uses the connection's. There is no
    ``access`` argument, because dbt tasks write.

    :param conn_id: The Airflow connection to Snowflake.
    :param profile_args: Profile fields, as in Cosmos, but no credential. The warehouse, database and schema
        default to the policy's.
    :param budget: The most statement time for each dbt task: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``.
    :param on_refusal: If a task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    :param container_warehouses: In KUBERNETES and DOCKER mode, more warehouses to reserve besides the task's own.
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
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        reuse_unchanged: bool | None = None,
        container_warehouses: str | Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id, profile_args, *args, **kwargs)
        if given := sorted(CREDENTIAL_FIELDS & self.profile_args.keys()):
            raise ValueError(f"profile_args has {given[0]}. Move it to the Airflow connection {conn_id!r}.")
        self.options = Options("write", budget, scope, on_refusal, ignore_estimate, reuse_unchanged)
        self.container_warehouses = container_warehouses
        self.defaults: dict[str, Any] = {}
        """The policy's warehouse, database and schema, known once a task runs."""

    @property
    def profile(self) -> dict[str, Any]:
        fields = {**self.mapped_params, **self.profile_defaults, **self.defaults, **self.profile_args}
        return through_proxy(fields)

    def login(self, env: Mapping[str, Any], variables: Mapping[str, Any]) -> Parameters:
        """Return the connector's arguments, with the profile's role in place of the connection's.

        The gate's own session uses that role too.
        """
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

        from airflow_dex.integration.task.logins import parameters_of

        return parameters_of(
            SnowflakeHook(
                snowflake_conn_id=self.conn_id, role=rendered(self.profile_args.get("role"), env, variables)
            )
        )

    @property
    def secret_variables(self) -> list[str]:
        """The environment variables that hold the connection's credential."""
        return [f"AIRFLOW_CONN_{self.conn_id.upper()}"]


def rendered(value: Any, env: Mapping[str, Any], variables: Mapping[str, Any]) -> str | None:
    """Render a profile's value in dbt's environment. None if the value is empty, or only dbt can render it."""
    try:
        return str(dbt_files.render(value, {**os.environ, **env}, variables) or "") or None
    except ValueError:
        return None
