"""Refuses a stock task's Snowflake work that gate_all cannot gate, without importing Snowflake's provider.

A patch that waits for a renamed module is never installed, so the check for missing names cannot live in that patch.
It lives where every hook has to come for its credential.
"""

from __future__ import annotations

import logging
import re
from functools import cache, wraps
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.gate_all import switch
from airflow_dex.integration.patches import Group
from airflow_dex.integration.task import kinds, paths

log = logging.getLogger(__name__)

_ANY_TASK: tuple[Group, ...] = ("task start", "task context", "hook")
HOOK: tuple[Group, ...] = (*_ANY_TASK, "stock hook", "connector")
SQL_API: tuple[Group, ...] = (*HOOK, "SQL API", "stock SQL API")
COSMOS: tuple[Group, ...] = ("Cosmos", "Cosmos on the worker")

USE_A_KEY = "Give it a key pair, or a token with its `authenticator`"
NEEDS_A_PERSON = f"a second login could ask a person for MFA or SSO. {USE_A_KEY}"


def gate_context() -> Any:
    """The `GateContext` of the stock task that this process runs. None outside a task."""
    if not (task := switch.gated_task()):
        return None
    try:
        from airflow_dex.integration.task.task_context import gate_context_of
    except ImportError:  # Airflow has lost a name that a task's context imports, and the refusal will say so.
        from airflow_dex.integration.task.gate_context import GateContext
        from airflow_dex.integration.task.live_policy import LivePolicy

        live = LivePolicy(paths.policy_path_of(task.ti))
        return GateContext(TaskKey.of(task.ti), live, Labels.of(task.ti.task, task.ti))
    return gate_context_of(task.ti.task, task.context)


def warn_ungated(why: str) -> None:
    if task := switch.gated_task():
        log.warning("gate_all cannot reach %s.%s: %s.", task.ti.dag_id, task.ti.task_id, why)


def report(why: str, conn_id: str | None = None) -> None:
    """Warn of work that gate_all cannot reach, and refuse it if the policy has `snowflake.refuse_ungated`."""
    from airflow_dex.integration.task.live_policy import LivePolicy

    warn_ungated(why)
    task, conn_id = switch.gated_task(), conn_id or "snowflake_default"
    assert task
    try:
        live = task.gate_context.live if task.gate_context else LivePolicy(paths.policy_path_of(task.ti))
        policy = live.in_force().policy(task.ti.dag_id, conn_id, Labels.of(task.ti.task, task.ti))
    except DexRefusal:  # The task may never use Snowflake, so a broken policy must not fail it.
        return
    if policy.snowflake.refuse_ungated:
        fix = f"Or set snowflake.refuse_ungated to false for this DAG, in an override in {policy.source}"
        refusal = DexRefusal("not_gated", f"This task would run without a budget: {why}. {fix}.")
        gate_context().in_this_process().refuse_ungated(refusal, conn_id)


def can_gate(conn_id: str, *groups: Group) -> bool:
    """True if the groups' names all exist. Otherwise raise a refusal, or in observe mode warn and return False."""
    if refusal := patches.missing(*groups):
        gate_context().in_this_process().refuse_ungated(refusal, conn_id)
    return not refusal


def can_gate_dbt(task: Any) -> bool:
    """`can_gate` for a Cosmos task, without importing Cosmos. A task not known to use Snowflake is never refused."""
    mapping = getattr(getattr(task, "profile_config", None), "profile_mapping", None)
    if mapping and mapping.dbt_profile_type == "snowflake":
        return can_gate(mapping.conn_id, *_ANY_TASK, *COSMOS)
    refusal = patches.missing(*COSMOS)
    if refusal and not mapping:
        warn_ungated(refusal.message.removesuffix("."))
    return not refusal


@cache
def check_at_each_credential() -> None:
    from airflow.providers.common.compat.sdk import BaseHook

    stock = BaseHook.get_connection.__func__  # type: ignore[attr-defined]

    @wraps(stock)
    def get_connection(kind: type, conn_id: str, *args: Any, **kwargs: Any) -> Any:
        connection = stock(kind, conn_id, *args, **kwargs)
        if (groups := _groups(kind, connection)) and (task := switch.gated_task()):
            if conn_id not in task.conn_ids:
                task.conn_ids.append(conn_id)
            can_gate(conn_id, *groups)
        return connection

    BaseHook.get_connection = classmethod(get_connection)  # type: ignore[assignment, method-assign]


def _groups(kind: type, connection: Any) -> tuple[Group, ...]:
    """The patch groups that a hook needs, chosen by the connection type, which a provider cannot rename."""
    if getattr(kind, "conn_type", None) != "snowflake":
        return ("task start",) if connection.conn_type == "snowflake" else ()
    if "airflow_dex" in kinds.lineage(kind):
        return ()
    stock = [f"{base.__module__}.{base.__name__}" for base in kind.__mro__ if kinds.is_from_library(base)]
    return SQL_API if re.search("sql_?api", " ".join(stock), re.IGNORECASE) else HOOK
