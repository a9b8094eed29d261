"""Reads task graphs and dynamic tables, with no warehouse, and refuses those that the role may see only in part."""

from __future__ import annotations

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing import rates
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.definitions import Definitions
from airflow_dex.executions.inside.graph import Graph, Task
from airflow_dex.executions.inside.plan import LONGEST, Plan, lower_timeout, warehouse_timeout
from airflow_dex.guard import Name, display, parse_name, quote, relations

log = logging.getLogger(__name__)

_TIMEOUT, _RETRIES = "USER_TASK_TIMEOUT_MS", "TASK_AUTO_RETRY_ATTEMPTS"
_SIZES = ("SERVERLESS_TASK_MAX_STATEMENT_SIZE", "USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE")
AT_ONCE = 8
"""The number of parallel requests. A graph can have 1,000 tasks, and each one takes a round trip."""


def tasks_beside(metadata: catalog.Shows, root: Name) -> dict[str, Row]:
    """The visible tasks of the root's schema, by name. Refuses a name that is not that of a graph's root task."""
    try:
        rows = {row["name"]: row for row in metadata.rows(f"show tasks in schema {quote(*root[:2])}")}
    except ProgrammingError:
        rows = {}
    graph_objects = {name: found for name, row in rows.items() if (found := _graph_object(row))}
    if root[2] in graph_objects or (root[2] not in rows and root[2] in graph_objects.values()):
        raise DexRefusal(
            "bad_argument",
            f"{display(*root[:2], graph_objects.get(root[2], root[2]))} is a TASK GRAPH object. Its retries, defaults "
            "and committed version are not in its tasks, so nothing can be reserved for it. "
            "Run a graph that has a root task and no such object.",
        )
    if root[2] not in rows:
        raise DexRefusal(
            "bad_argument",
            f"Task {display(*root)} does not exist, or this role cannot see it. "
            "Correct its name. Or check that its owner has USAGE on its database and schema, and run: "
            "GRANT ROLE <the task's owner> TO ROLE <role>;",
        )
    if any(parents := _parents(rows[root[2]])):
        raise DexRefusal(
            "bad_argument",
            f"Task {display(*root)} comes after {display(next(filter(None, parents))[0])}. Name the graph's root.",
        )
    return rows


def task_graph(metadata: catalog.Shows, root: Name, refuse: Callable[[DexRefusal], None]) -> Graph:
    """Read the graph under a root task.

    `refuse` is called if tasks may be hidden from the role. If it returns, the graph has only the visible tasks.
    """
    rows = tasks_beside(metadata, root)
    if refusal := _refusal_unless_owner(metadata, root, rows[root[2]]):
        refuse(refusal)
    children = defaultdict(list)
    for name, row in rows.items():
        for parent in sum(_parents(row), ()):
            children[parent].append(name)
    names = [root[2]]
    for name in names:
        names.extend(child for child in children[name] if child not in names)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        answers = list(
            pool.map(metadata.rows, (f"show parameters in task {quote(*root[:2], name)}" for name in names))
        )
    tasks, retries = {}, 0
    for name, shown in zip(names, answers, strict=True):
        parameters = {row["key"].upper(): row for row in shown}
        task = _task(rows[name], parameters, is_root=name == root[2])
        tasks[name] = replace(task, after=tuple(parent for parent in task.after if parent in names))
        retries = max(retries, int(parameters.get(_RETRIES, {}).get("value") or 0))
        if not tasks[name].runs:
            log.warning("Task %s is suspended, so Snowflake will pass over it.", display(*root[:2], name))
    return Graph(root, tasks, retries + 1, rows[root[2]]["id"] if rows[root[2]].get("condition") else None)


def refresh(account: AccountContext, table: Name, definitions: Definitions) -> Plan:
    """Plan the refresh of a dynamic table, with the dynamic tables upstream unless its scheduler is off.

    A source that is hidden, or whose warehouse is, is refused, or in observe mode left out. What a view reads may
    be hidden, since Snowflake lets no dynamic table depend on another through a view.
    """
    if not (first := _describe(account, "dynamic tables", table)):
        raise DexRefusal(
            "bad_argument",
            f"Dynamic table {display(*table)} does not exist, or this role cannot see it. "
            f"Correct its name, or run: GRANT OPERATE ON DYNAMIC TABLE {quote(*table)} TO ROLE <role>;",
        )
    if not first.get("warehouse"):
        raise _hidden(table, "OPERATE")
    pending, places = [table], []
    for name in pending:
        row = _describe(account, "dynamic tables", name)
        if row and not row.get("warehouse"):
            definitions.refuse(_hidden(name, "MONITOR"))
        elif row:
            places.append({row[key] for key in ("warehouse", "initialization_warehouse") if row.get(key)})
        text = (row or _describe(account, "views", name) or {}).get("text")
        if text:
            definitions.read_relation(name, text)
        if text and str(first.get("scheduler")).upper() != "DISABLE":
            sources = [read for read in relations(text, *name[:2]) if len(read) == 3]
            pending.extend(source for source in dict.fromkeys(sources) if source not in pending)
            # In a custom incremental refresh, SELF is the table itself.
            for source in sources:
                if row and source[2] != "SELF" and not catalog.exists(account, source):
                    definitions.refuse(_hidden_source(name, source))
    steps = Counter(warehouse for place in places for warehouse in sorted(place))
    timeouts = {warehouse: warehouse_timeout(account, warehouse) for warehouse in steps}
    upstream = f", with {len(places) - 1} upstream," if places[1:] else ""
    return Plan(
        f"The refresh of {display(*table)}{upstream}",
        steps,
        sum(max(timeouts[warehouse] for warehouse in place) for place in places),
        f"Run: {lower_timeout(max(timeouts, key=timeouts.__getitem__))}",
        len(places),
    )


def _refusal_unless_owner(metadata: catalog.Shows, root: Name, row: Row) -> DexRefusal | None:
    """Return a refusal unless the role owns the graph.

    A root does not name its children, so only the owner is sure to see every task.
    """
    [session] = metadata.rows(
        f"select current_role() as name, is_role_in_session({literal(row['owner'] or '')}) as is_owner"
    )
    if session["is_owner"] and row.get("owner_role_type", "ROLE") == "ROLE":
        return None
    return DexRefusal(
        "not_allowed",
        f"The task graph {display(*root)} belongs to {row['owner']}, and may have tasks that {session['name']} "
        "can neither see nor cancel, so nothing can be reserved for it. Pass its owner as the operator's `role`, or "
        f"let this role inherit it. Run: GRANT ROLE {quote(row['owner'] or '')} TO ROLE {quote(session['name'])};",
    )


def _graph_object(row: Row) -> str | None:
    """The TASK GRAPH object whose root or finalizer the task is."""
    related = json.loads(row.get("task_relations") or "{}")
    name = related.get("TaskGraph") or related.get("FinalizedGraph")
    return parse_name(name)[-1] if name else None


def _task(row: Row, parameters: dict[str, Row], *, is_root: bool) -> Task:
    after, finalizes = _parents(row)
    timeout = parameters.get(_TIMEOUT, {"value": 3_600_000, "level": ""})
    most, initial = (parameters.get(key, {}) for key in _SIZES)
    # An initial size counts only where it was asked for: the default one gives way to a lower maximum.
    sizes = [most.get("value") or "XXLARGE", *([initial["value"]] if initial.get("level") else [])]
    return Task(
        after,
        row["warehouse"] or None,
        float(timeout["value"]) / 1000 or LONGEST,
        timeout["level"] == "TASK",
        max(rates.size_multiple(size) or Task.size for size in sizes),
        finalizer=bool(finalizes),
        runs=is_root or str(row["state"]).lower() != "suspended",
        definition=row.get("definition") or "",
    )


def _parents(row: Row) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A task's predecessors, and the root that the task finalizes."""
    related = json.loads(row.get("task_relations") or "{}")
    after = related.get("Predecessors") or json.loads(row.get("predecessors") or "[]")
    finalizes = filter(None, [related.get("FinalizedRootTask")])
    return tuple(parse_name(name)[-1] for name in after), tuple(parse_name(name)[-1] for name in finalizes)


def _describe(metadata: catalog.Shows, kind: str, name: Name) -> Row | None:
    try:
        return catalog.describe(metadata, kind, name)
    except ProgrammingError:  # The role cannot see its schema.
        return None


def _hidden(name: Name, privilege: str) -> DexRefusal:
    return DexRefusal(
        "not_allowed",
        f"The refresh runs the dynamic table {display(*name)}, and this role cannot see on which warehouse, so "
        f"nothing can be reserved for it. Run: GRANT {privilege} ON DYNAMIC TABLE {quote(*name)} TO ROLE <role>;",
    )


def _hidden_source(table: Name, source: Name) -> DexRefusal:
    return DexRefusal(
        "not_allowed",
        f"The dynamic table {display(*table)} reads {display(*source)}, which this role cannot see. If that is a "
        "dynamic table, the refresh runs it too, and nothing can be reserved for it. Grant USAGE on its database and "
        "schema, and SELECT if it is a table or a view. Otherwise run: "
        f"GRANT MONITOR ON DYNAMIC TABLE {quote(*source)} TO ROLE <role>;",
    )
