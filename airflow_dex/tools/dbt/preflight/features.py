"""Checks the grants that only some features need.

A missing one is a warning if a task or the policy uses the feature, and otherwise a note. It is no error, because a
run may yet create the object.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from airflow_dex.core.snowflake.grants import FEATURES, Grant
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside import reading
from airflow_dex.executions.inside.definitions import Definitions
from airflow_dex.guard import Name, display, parse_name, quote
from airflow_dex.guard.sources import resolve
from airflow_dex.integration.task import kinds
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.preflight.finding import Finding, warning
from airflow_dex.tools.dbt.preflight.grants import Grants, statements
from airflow_dex.tools.dbt.preflight.places import may_select

#: By operator, its feature and the argument that names the object.
_OPERATORS = {
    "DexSuspendWarehouseOperator": ("suspend", "warehouse"),
    "DexSelfTestOperator": ("suspend", "warehouse"),
    "DexResizeWarehouseOperator": ("resize", "warehouse"),
    "DexReconcileOperator": ("reconcile", ""),
    "DexExecuteTaskOperator": ("task_graph", "root_task"),
    "DexRefreshDynamicTableOperator": ("refresh", "table"),
    "DexExecuteDbtProjectOperator": ("dbt_project", "project"),
}
#: A view that each database role opens. IMPORTED PRIVILEGES opens them too, so the view itself is tried.
_VIEWS = {
    "USAGE_VIEWER": "WAREHOUSE_METERING_HISTORY",
    "GOVERNANCE_VIEWER": "QUERY_HISTORY",
    "SECURITY_VIEWER": "SESSIONS",
}


def of_policy(context: ToolContext, held: Grants, *, with_notes: bool) -> Iterator[Finding]:
    listed, metadata = context.policy.snowflake, context.account.metadata
    warehouses = [(name,) for name in context.account.listed_warehouses() if metadata.warehouse(name)]
    users = {}
    if listed.suspend_when_done:
        users["suspend"] = "snowflake.suspend_when_done"
    if any(source[0] == "SNOWFLAKE" for source in listed.databases):
        users["reconcile"] = "snowflake.databases"
    for key, feature in FEATURES.items():
        on_warehouses = any(grant.kind == "WAREHOUSE" for grant in feature.grants)
        grants = [grant for name in (warehouses if on_warehouses else [()]) for grant in feature.on(name)]
        if with_notes or key in users:
            yield from _lacking(context, held, key, grants, users.get(key))


def of_tasks(context: ToolContext, held: Grants, dags: Sequence[Any]) -> Iterator[Finding]:
    """`dags` are Airflow's. A task with another connection or role, or a templated name, is passed over."""
    users: dict[tuple[str, Name], str] = {}
    for task in (task for dag in dags for task in dag.tasks):
        for operator in kinds.lineage(task) & _OPERATORS.keys():
            key, argument = _OPERATORS[operator]
            conn_id = kinds.argument(task, "conn_id") or kinds.argument(task, "snowflake_conn_id")
            is_this_role = conn_id in (None, context.conn_id) and not kinds.argument(task, "role")
            if is_this_role and (name := _object_of(context, task, argument)) is not None:
                users.setdefault((key, name), f"The task {task.dag_id}.{task.task_id}")
    for (key, name), user in users.items():
        try:
            if key == "task_graph":
                yield from _of_graph(context, name, user)
            elif found := list(_lacking(context, held, key, FEATURES[key].on(name), user)):
                yield from found
            elif key == "refresh":
                reading.refresh(context.account, name, Definitions(context.account, _raise_if_not_allowed))
        except DexRefusal as refusal:
            yield warning(f"{user} would be refused. {refusal.message.replace('<role>', quote(held.role))}")


def _of_graph(context: ToolContext, root: Name, user: str) -> Iterator[Finding]:
    """Check the grants of a graph's owner, under whose role its tasks run."""
    metadata = context.account.metadata
    graph = reading.task_graph(metadata, root, _raise_if_not_allowed)
    owner = Grants(metadata.rows, reading.tasks_beside(metadata, root)[root[2]]["owner"])
    is_serverless = not all(task.warehouse for task in graph.tasks.values())
    warehouses = sorted({task.warehouse for task in graph.tasks.values() if task.warehouse})
    usage = [Grant("USAGE", "DATABASE", root[:1]), Grant("USAGE", "SCHEMA", root[:2])]
    usage += [Grant("USAGE", "WAREHOUSE", (name,)) for name in warehouses]
    yield from _lacking(context, owner, "task_graph", [*FEATURES["task_graph"].on(), *usage], user)
    if is_serverless:
        yield from _lacking(context, owner, "serverless", FEATURES["serverless"].on(), user)


def _raise_if_not_allowed(refusal: DexRefusal) -> None:
    if refusal.code == "not_allowed":
        raise refusal


def _object_of(context: ToolContext, task: Any, argument: str) -> Name | None:
    """The object that a task's feature acts on. Empty if there is none, and None if it is known only at run time."""
    if not argument:
        return ()
    written, pin = kinds.argument(task, argument), context.policy.snowflake.warehouse
    if written is None:
        return (pin,) if pin and argument == "warehouse" else None
    try:
        name = parse_name(str(written))
    except ValueError:
        return None
    connection = context.account.metadata.open()
    return name if argument == "warehouse" else resolve(name, (connection.database, connection.schema))


def _lacking(
    context: ToolContext, held: Grants, key: str, grants: Sequence[Grant], user: str | None
) -> Iterator[Finding]:
    """`user` is the task or the policy's key that uses the feature."""

    def holds(grant: Grant) -> bool:
        if grant.kind == "DATABASE ROLE":
            return may_select(context, ("SNOWFLAKE", "ACCOUNT_USAGE", _VIEWS[grant.name[1]]))
        return held.holds(grant)

    inside = {grant.name[:2] for grant in grants if len(grant.name) == 3}
    around = [Grant("USAGE", *each) for name in inside for each in (("DATABASE", name[:1]), ("SCHEMA", name))]
    if missing := [grant for grant in (*around, *grants) if not holds(grant)]:
        then = f"{user} asks for it. Run" if user else "If you want that, run"
        yield Finding(
            "warning" if user else "note",
            f"{FEATURES[key].title} needs {' and '.join(map(str, missing))}, which role {display(held.role)} "
            f"lacks. {then}: {statements(missing, held.role)}",
        )
