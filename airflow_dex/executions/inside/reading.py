"""Reads task graphs and dynamic tables, with SHOW alone."""

from __future__ import annotations

import json
import logging
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing import rates
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.definitions import Definitions
from airflow_dex.executions.inside.graph import Graph, Task
from airflow_dex.executions.inside.plan import LONGEST, Plan, lower_timeout, warehouse_timeout
from airflow_dex.guard import Name, display, parse_name, quote, relations

log = logging.getLogger(__name__)

_TIMEOUT, _RETRIES = "USER_TASK_TIMEOUT_MS", "TASK_AUTO_RETRY_ATTEMPTS"
_SIZES = ("SERVERLESS_TASK_MAX_STATEMENT_SIZE", "USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE")
_AT_ONCE = 8
"""A graph can have 1,000 tasks, and each one's parameters take a round trip."""


def task_graph(metadata: catalog.Shows, root: Name) -> Graph:
    try:
        rows = {row["name"]: row for row in metadata.rows(f"show tasks in schema {quote(*root[:2])}")}
    except ProgrammingError:
        rows = {}
    if root[2] not in rows:
        raise _missing("Task", root, "OPERATE ON TASK")
    if any(parents := _parents(rows[root[2]])):
        raise DexRefusal(
            "bad_argument",
            f"Task {display(*root)} comes after {display(next(filter(None, parents))[0])}. Name the graph's root.",
        )
    children = defaultdict(list)
    for name, row in rows.items():
        for parent in sum(_parents(row), ()):
            children[parent].append(name)
    names = [root[2]]
    for name in names:
        names.extend(child for child in children[name] if child not in names)
    for parent in (parent for name in names for parent in _parents(rows[name])[0] if parent not in names):
        raise _missing("Task", (*root[:2], parent), "MONITOR ON TASK")

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = list(
            pool.map(metadata.rows, (f"show parameters in task {quote(*root[:2], name)}" for name in names))
        )
    tasks, retries = {}, 0
    for name, shown in zip(names, answers, strict=True):
        parameters = {row["key"].upper(): row for row in shown}
        tasks[name] = _task(rows[name], parameters, is_root=name == root[2])
        retries = max(retries, int(parameters.get(_RETRIES, {}).get("value") or 0))
        if not tasks[name].runs:
            log.warning("Task %s is suspended, so Snowflake will pass over it.", display(*root[:2], name))
    return Graph(root, tasks, retries + 1)


def refresh(account: AccountContext, table: Name, definitions: Definitions) -> Plan:
    """A refresh takes in the dynamic tables upstream, through views too, unless the scheduler is off.

    An upstream one whose warehouse is hidden is refused, or in observe mode left out.
    """
    if not (first := _shown(account, "dynamic tables", table)):
        raise _missing("Dynamic table", table, "OPERATE ON DYNAMIC TABLE")
    if not first.get("warehouse"):
        raise _hidden(table, "OPERATE")
    pending, places = [table], []
    for name in pending:
        row = _shown(account, "dynamic tables", name)
        if row and not row.get("warehouse"):
            definitions.refuse(_hidden(name, "MONITOR"))
        elif row:
            places.append({row[key] for key in ("warehouse", "initialization_warehouse") if row.get(key)})
        text = (row or _shown(account, "views", name) or {}).get("text")
        if text:
            definitions.read_relation(name, text)
        if text and str(first.get("scheduler")).upper() != "DISABLE":
            pending.extend(
                read for read in relations(text, *name[:2]) if len(read) == 3 and read not in pending
            )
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
    """The tasks that it comes after, and the root that it finalizes."""
    related = json.loads(row.get("task_relations") or "{}")
    after = related.get("Predecessors") or json.loads(row.get("predecessors") or "[]")
    finalizes = filter(None, [related.get("FinalizedRootTask")])
    return tuple(parse_name(name)[-1] for name in after), tuple(parse_name(name)[-1] for name in finalizes)


def _shown(metadata: catalog.Shows, kind: str, name: Name) -> Row | None:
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


def _missing(kind: str, name: Name, privilege: str) -> DexRefusal:
    return DexRefusal(
        "bad_argument",
        f"{kind} {display(*name)} does not exist, or this role cannot see it. "
        f"Correct its name, or run: GRANT {privilege} {quote(*name)} TO ROLE <role>;",
    )
