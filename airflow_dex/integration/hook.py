"""The stock Snowflake hook, with every statement behind the gate."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from airflow_dex.integration import lineage, patches
from airflow_dex.integration.hook_gate import HookGate
from airflow_dex.integration.task import children, kinds, parent, running
from airflow_dex.integration.task.errors import FinalRefusal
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
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", or "ask" for an approval. By
        default it fails. Only a policy or an operator can make a task wait.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    """

    dialect_name = "snowflake"  # The stock property reads it from `get_uri`, which would start the proxy.

    def __init__(
        self,
        *args: Any,
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        reuse_unchanged: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if refusal := patches.missing("hook"):
            raise FinalRefusal(*refusal.args)
        for name in kwargs:  # The stock hook ignores what it does not know, and a cap would be lost.
            if meant := get_close_matches(name, [each.name for each in fields(Options)], n=1, cutoff=0.8):
                raise TypeError(f"DexSnowflakeHook has no argument {name!r}. Did you mean {meant[0]!r}?")
        if (
            on_refusal == "wait"
            and (task := running.current())
            and kinds.option(task.ti.task, "on_refusal") != "wait"
        ):
            raise FinalRefusal(
                "bad_argument",
                "A hook cannot wait for budget, since its task's code has started by then. Remove on_refusal, and "
                "give the task `budget: {on_refusal: wait}` in an override of the policy.",
            )
        super().__init__(*args, **kwargs)
        self.options = Options(access, budget, scope, on_refusal, ignore_estimate, reuse_unchanged)
        self.gate_context: GateContext | None = None
        """The gate that an operator has set. Otherwise the hook uses the running task's gate, or its own."""
        self._own: dict[int, GateContext] = {}
        """The hook's own gate in each process, for use outside a task."""

    def get_conn(self) -> SnowflakeConnection:
        return self._gate.get_conn(super().get_conn)

    def get_sqlalchemy_engine(self, engine_kwargs: dict[str, Any] | None = None) -> Engine:
        return self._gate.get_sqlalchemy_engine(super().get_sqlalchemy_engine, engine_kwargs)

    def get_uri(self) -> str:
        return self._gate.get_uri(super().get_uri)

    def get_snowpark_session(self) -> Any:
        return self._gate.get_snowpark_session(super().get_snowpark_session)

    def get_df(self, *args: Any, **kwargs: Any) -> Any:
        return self._gate.get_df(super().get_df, *args, **kwargs)

    def get_df_by_chunks(self, *args: Any, **kwargs: Any) -> Any:
        return self._gate.get_df_by_chunks(super().get_df_by_chunks, *args, **kwargs)

    def get_openlineage_database_specific_lineage(self, task_instance: Any) -> None:
        lineage.emit_query_events(self, task_instance)

    def _get_openlineage_authority(self, _: object) -> str | None:
        return lineage.authority(self)

    @property
    def _gate(self) -> HookGate:
        return HookGate(self, self.options, self._find_context)

    def _find_context(self) -> GateContext:
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.integration.task.task_context import gate_context_of

        if self.gate_context:
            return self.gate_context
        task = running.current()
        return gate_context_of(task.ti.task, task.context) if task else self._own_gate_context

    @property
    def _own_gate_context(self) -> GateContext:
        from airflow_dex.integration.task.gate_context import GateContext
        from airflow_dex.integration.task.live_policy import LivePolicy

        if (pid := os.getpid()) not in self._own:
            task = parent.join_task()
            made = (
                GateContext(task.key, LivePolicy(Path(task.policy_path)), task.labels)
                if task
                else GateContext()
            )
            self._own.setdefault(pid, made)  # Threads that race must share one budget.
        return self._own[pid]
