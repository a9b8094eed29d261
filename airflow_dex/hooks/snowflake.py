"""The stock Snowflake hook, with every statement behind the gate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlparse

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.utils.openlineage import (
    emit_openlineage_events_for_snowflake_queries,
    fix_snowflake_sqlalchemy_uri,
)

from airflow_dex.exceptions import DexRefusal
from airflow_dex.runtime.errors import FinalRefusal
from airflow_dex.runtime.options import OnRefusal, Options, Written

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection
    from sqlalchemy import Engine

    from airflow_dex.guard import Access
    from airflow_dex.runtime.job import Job


class DexSnowflakeHook(SnowflakeHook):
    """Takes the stock hook's arguments, and those of `Options`.

    In a task, all hooks draw on the task's one budget. Outside, each hook has its own for as long as it lives.
    """

    def __init__(
        self,
        *args: Any,
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.options = Options(access, budget, scope, on_refusal, ignore_estimate)
        self.job: Job | None = None
        """Set by an operator; otherwise the running task's, or this hook's own."""

    def get_conn(self) -> SnowflakeConnection:
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.runtime.logins import parameters_of
        from airflow_dex.runtime.task import current_job

        job = self.job or current_job() or self._own_job
        connection: SnowflakeConnection = job.connect(
            self.get_conn_id(), parameters_of(self), self.options, self.warehouse
        )
        return connection

    @cached_property
    def _own_job(self) -> Job:
        from airflow_dex.runtime.job import Job

        return Job()

    def get_sqlalchemy_engine(self, engine_kwargs: dict[str, Any] | None = None) -> Engine:
        from sqlalchemy import NullPool, create_engine

        given = dict(engine_kwargs or {})
        if reserved := sorted(given.keys() & {"creator", "pool", "connect_args"}):
            _refuse(
                f"get_sqlalchemy_engine with {reserved[0]}", "Set those in the connection or on the hook."
            )

        def connect() -> SnowflakeConnection:
            connection = self.get_conn()
            connection.autocommit(False)
            return connection

        # With no pool, closing a connection settles it.
        pooling = (
            {} if any(key.startswith(("pool", "max_overflow")) for key in given) else {"poolclass": NullPool}
        )
        return create_engine("snowflake://", creator=connect, **pooling, **given)

    def get_uri(self) -> NoReturn:
        _refuse("get_uri", "Use get_sqlalchemy_engine().")

    def get_snowpark_session(self) -> NoReturn:
        _refuse("get_snowpark_session", "Run the code as a stored procedure, with CALL.")

    @cached_property
    def dialect_name(self) -> str:
        return "snowflake"

    def get_df(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().get_df(*args, **kwargs)
        except Exception as error:
            # pandas wraps whatever a cursor raises.
            if isinstance(error.__cause__, DexRefusal):
                raise error.__cause__ from None
            raise

    def _get_openlineage_authority(self, _: object) -> str | None:
        return urlparse(fix_snowflake_sqlalchemy_uri(super().get_uri())).hostname

    def get_openlineage_database_specific_lineage(self, task_instance: Any) -> None:
        """An event for each query, as from the stock hook, but with no look-up that would wake a warehouse."""
        from airflow.providers.openlineage.sqlparser import SQLParser

        if self.query_ids:
            namespace = SQLParser.create_namespace(self.get_openlineage_database_info(None))
            emit_openlineage_events_for_snowflake_queries(
                task_instance=task_instance, query_ids=self.query_ids, query_source_namespace=namespace
            )


def _refuse(method: str, fix: str) -> NoReturn:
    raise FinalRefusal("not_gated", f"{method} would reach Snowflake past the gate. {fix}")
