"""The stock Snowflake hook, with every statement behind the gate."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.utils.openlineage import fix_snowflake_sqlalchemy_uri

from airflow_dex.integration import clients, lineage, patches
from airflow_dex.integration.task import children, parent
from airflow_dex.integration.task.errors import FinalRefusal, unwrapping
from airflow_dex.integration.task.options import OnRefusal, Options, Written

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection
    from sqlalchemy import Engine

    from airflow_dex.guard import Access
    from airflow_dex.integration.task.gate_context import GateContext

children.follow_forks()
children.announce()  # If a task imports this module as it runs.


class DexSnowflakeHook(SnowflakeHook):
    """SnowflakeHook on a budget. It takes the stock arguments too.

    In a task, all hooks share the task's budget. Outside a task, each hook has its own for as long as it lives.

    :param access: "read" or "write". By default, the policy's ``snowflake.default_access``.
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", or "ask" for an approval.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    """

    def __init__(
        self,
        *args: Any,
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        reuse_unchanged: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if refusal := patches.missing("hook"):
            raise FinalRefusal(*refusal.args)
        for name in kwargs:  # The stock hook ignores what it does not know, and a cap would be lost.
            if meant := get_close_matches(name, [each.name for each in fields(Options)], n=1, cutoff=0.8):
                raise TypeError(f"DexSnowflakeHook has no argument {name!r}. Did you mean {meant[0]!r}?")
        super().__init__(*args, **kwargs)
        self.options = Options(access, budget, scope, on_refusal, ignore_estimate, reuse_unchanged)
        self.gate_context: GateContext | None = None
        """Set by an operator; otherwise the running task's, or this hook's own."""
        self._own: GateContext | None = None

    def get_conn(self) -> SnowflakeConnection:
        with self._logging_in():
            connection: SnowflakeConnection = self._connect() or super().get_conn()
            return connection

    def get_sqlalchemy_engine(self, engine_kwargs: dict[str, Any] | None = None) -> Engine:
        if own := sorted((engine_kwargs or {}).keys() & {"creator", "pool"}):
            with self._context.sparing(self.get_conn_id()):
                raise FinalRefusal(
                    "not_gated",
                    f"get_sqlalchemy_engine with {own[0]} would reach Snowflake past the gate. "
                    "Use connect_args, poolclass or the pool_ arguments.",
                )
        with self._logging_in():
            return clients.gate_engine(super().get_sqlalchemy_engine(engine_kwargs), self._connect)

    def get_uri(self) -> str:
        """Observe mode gives the stock URI, which may be meant for another host. It follows this process's engines."""
        context = self._context
        if not (parent.address or context.observes(self.get_conn_id())):
            return clients.proxy_uri(self, context, self.options, self._connect)
        with self._logging_in():
            clients.gate_engines_of(uri := super().get_uri(), self._while_in(context))
        return uri

    def get_snowpark_session(self) -> Any:
        with self._logging_in():
            return clients.snowpark_session(super().get_snowpark_session, self, self._connect)

    def _connect(self, arguments: dict[str, Any] | None = None) -> Any:
        """By default, with the connection's own arguments. None leaves the login to the stock client."""
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.integration.task import logins

        if self._goes_through_parent:
            return parent.connect(arguments or self._get_conn_params())
        return logins.connect(self._context, self, self.options, arguments)

    def _while_in(self, context: GateContext) -> clients.Connect:
        return lambda arguments: self._connect(arguments) if self._context is context else None

    def _logging_in(self) -> AbstractContextManager[None]:
        return parent.logging_in(self, self.options) if self._goes_through_parent else nullcontext()

    @property
    def _goes_through_parent(self) -> bool:
        context = self._context  # First, since that is where a spawned process finds its parent.
        return bool(parent.address) and not context.observes(self.get_conn_id())

    @property
    def _context(self) -> GateContext:
        from airflow_dex.integration.task.task_context import TaskContext, current_gate_context

        context = self.gate_context or current_gate_context() or self._own_gate_context
        return (
            context.for_child(os.getpid()) if parent.address and isinstance(context, TaskContext) else context
        )

    @property
    def _own_gate_context(self) -> GateContext:
        from airflow_dex.integration.task.gate_context import GateContext

        if self._own is None or self._own.process != os.getpid():
            task = parent.join_task()
            self._own = GateContext(task.key, Path(task.policy_path), task.labels) if task else GateContext()
        return self._own

    @cached_property
    def dialect_name(self) -> str:
        return "snowflake"

    def get_df(self, *args: Any, **kwargs: Any) -> Any:
        with unwrapping():
            return super().get_df(*args, **kwargs)

    def get_df_by_chunks(self, *args: Any, **kwargs: Any) -> Any:
        with unwrapping():
            yield from super().get_df_by_chunks(*args, **kwargs)

    def _get_openlineage_authority(self, _: object) -> str | None:
        return urlparse(fix_snowflake_sqlalchemy_uri(super().get_uri())).hostname

    def get_openlineage_database_specific_lineage(self, task_instance: Any) -> None:
        lineage.emit_query_events(self, task_instance)
