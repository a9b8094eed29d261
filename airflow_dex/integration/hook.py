"""The stock Snowflake hook, with every statement behind the gate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlparse

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.utils.openlineage import fix_snowflake_sqlalchemy_uri

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import lineage, patches
from airflow_dex.integration.task.errors import FinalRefusal
from airflow_dex.integration.task.options import OnRefusal, Options, Written

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection
    from sqlalchemy import Engine

    from airflow_dex.guard import Access
    from airflow_dex.integration.task.gate_context import GateContext


class DexSnowflakeHook(SnowflakeHook):
    """SnowflakeHook on a budget. It takes the stock arguments too.

    In a task, all hooks share the task's budget. Outside a task, each hook has its own for as long as it lives.

    :param access: "read" or "write". By default, the policy's ``snowflake.default_access``.
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", or "ask" for an approval.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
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
        if refusal := patches.missing("hook"):
            raise FinalRefusal(*refusal.args)
        super().__init__(*args, **kwargs)
        self.options = Options(access, budget, scope, on_refusal, ignore_estimate)
        self.gate_context: GateContext | None = None
        """Set by an operator; otherwise the running task's, or this hook's own."""

    def get_conn(self) -> SnowflakeConnection:
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.integration.task.logins import parameters_of
        from airflow_dex.integration.task.task_context import current_gate_context

        gate_context = self.gate_context or current_gate_context() or self._own_gate_context
        connection: SnowflakeConnection = gate_context.connect(
            self.get_conn_id(), parameters_of(self), self.options, self.warehouse
        )
        return connection

    @cached_property
    def _own_gate_context(self) -> GateContext:
        from airflow_dex.integration.task.gate_context import GateContext

        return GateContext()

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
        lineage.emit_query_events(self, task_instance)


def _refuse(method: str, fix: str) -> NoReturn:
    raise FinalRefusal("not_gated", f"{method} would reach Snowflake past the gate. {fix}")
