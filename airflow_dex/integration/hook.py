"""The stock Snowflake hook, with every statement behind the gate."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.utils.openlineage import fix_snowflake_sqlalchemy_uri

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import clients, lineage, patches
from airflow_dex.integration.task import forks, parent
from airflow_dex.integration.task.errors import FinalRefusal
from airflow_dex.integration.task.options import OnRefusal, Options, Written

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection
    from sqlalchemy import Engine

    from airflow_dex.guard import Access
    from airflow_dex.integration.task.gate_context import GateContext

forks.follow()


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
        self._own: GateContext | None = None

    def get_conn(self) -> SnowflakeConnection:
        with parent.logging_in(self, self.options):
            return self._connect()

    def get_sqlalchemy_engine(self, engine_kwargs: dict[str, Any] | None = None) -> Engine:
        if own := sorted((engine_kwargs or {}).keys() & {"creator", "pool"}):
            raise FinalRefusal(
                "not_gated",
                f"get_sqlalchemy_engine with {own[0]} would reach Snowflake past the gate. "
                "Use connect_args, poolclass or the pool_ arguments.",
            )
        with parent.logging_in(self, self.options):
            return clients.gate_engine(super().get_sqlalchemy_engine(engine_kwargs), self._connect)

    def get_uri(self) -> str:
        if not parent.address:
            return clients.proxy_uri(self, self._context, self.options, self._connect)
        with parent.logging_in(self, self.options):
            clients.gate_engines_of(uri := super().get_uri(), self._connect)
        return uri

    def get_snowpark_session(self) -> Any:
        with parent.logging_in(self, self.options):
            return clients.snowpark_session(super().get_snowpark_session, self, self._connect)

    def _connect(self, arguments: dict[str, Any] | None = None) -> SnowflakeConnection:
        """By default, with the connection's own arguments."""
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.integration.task.logins import parameters_of

        if parent.address:
            return parent.connect(arguments or self._get_conn_params())
        context, parameters = self._context, parameters_of(self)
        if arguments:
            with context.refusing(self.options):
                parameters()  # It checks the credential.
        connection: SnowflakeConnection = context.connect(
            self.get_conn_id(), arguments.copy if arguments else parameters, self.options, self.warehouse
        )
        return connection

    @property
    def _context(self) -> GateContext:
        from airflow_dex.integration.task.task_context import current_gate_context

        return self.gate_context or current_gate_context() or self._own_gate_context

    @property
    def _own_gate_context(self) -> GateContext:
        from airflow_dex.integration.task.gate_context import GateContext

        if self._own is None or self._own.process != os.getpid():
            self._own = GateContext()
        return self._own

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
