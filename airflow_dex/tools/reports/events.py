"""Reads refusals, top-ups, tries and jumps in cost from the ledger, for the pages."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from sqlalchemy import ColumnElement, func, literal, select

from airflow_dex.core.billing.budgets import TaskKey, split_key
from airflow_dex.core.figures import money
from airflow_dex.core.figures.bill import Row, Scope
from airflow_dex.core.figures.periods import Span
from airflow_dex.core.gate.holder import NOT_SET_UP
from airflow_dex.core.ledger.dag_keys import matching, unkeyed
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries, trends
from airflow_dex.core.ledger.top_ups import is_approved
from airflow_dex.core.ledger.trends import JUMP, OF_A_JUMP, has_jumped

_e = entries.c
_TRY = ("run_id", "task_id", "map_index", "try_number", "node")
_SUMS = ("statement_seconds", "billed_seconds", "credits")
_SUMS_OF_TRY = frozenset({*_SUMS, *money.PRICED})
_MAX_OBJECTIONS = 2000


def refusals(database: Database, scope: Scope, span: Span, limit: int | None) -> list[Row]:
    """List the refusals, newest first, each with `approved_by`."""
    found = _latest(database, ("refusal",), scope, span, limit, status="refused")
    return with_approvals(
        found, _latest(database, ("approval",), scope, (span[0], None), None) if found else ()
    )


def with_approvals(refused: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    """Add `approved_by` to each refusal: the user who then let its try start again, or ""."""
    names = ("dag_id", *_TRY[:-1])
    approvals = {tuple(each[name] for name in names): each for each in others if is_approved(each)}
    return [
        row | {"approved_by": approval["detail"]["who"] if approval and approval["id"] > row["id"] else ""}
        for row in refused
        for approval in [approvals.get(tuple(row[name] for name in names))]
    ]


def observed(database: Database, scope: Scope, span: Span) -> list[Row]:
    """List the latest refusals that observe mode let through."""
    return _latest(database, ("refusal",), scope, span, _MAX_OBJECTIONS, status="success")


def by_cause(objections: Iterable[Row]) -> list[Row]:
    """Group observed refusals, given newest first. Each cause is its latest row, with the `tasks` that it concerned."""
    causes: dict[tuple[str, str], Row] = {}
    for row in objections:
        if row["code"] not in NOT_SET_UP:  # Earlier releases recorded these codes too.
            cause = causes.setdefault((row["code"], row["detail"].get("budget")), {**row, "tasks": set()})
            cause["tasks"].add((row["dag_id"], row["task_id"]))
    return sorted(causes.values(), key=lambda cause: -len(cause["tasks"]))


def raises(database: Database, deployment: str | None, span: Span) -> list[Row]:
    """List top-ups and answers to approvals, newest first."""
    return _latest(database, ("top_up", "approval"), Scope(deployment=deployment), span, None)


def switches(database: Database, deployment: str | None, limit: int) -> list[Row]:
    """List each time that the budgets were switched off or on again, newest first."""
    return _latest(database, ("switch",), Scope(deployment=deployment), (0, None), limit)


def jumps(database: Database, scope: Scope, span: Span) -> list[Row]:
    """List the jumps that last, and the spikes that are over, largest first.

    Only statement time is compared, because which task pays a warehouse's tail is a matter of timing.
    """
    if not database.is_recent:
        return []
    t, until = trends.c, span[1] or math.inf
    ids = [t[name] for name in ("dag_id", "task_id", "map_index", "node")]
    lasting = select(*ids, *(t[name] for name in OF_A_JUMP), literal(False).label("is_over"))
    queries = [lasting.where(has_jumped(t), t.at >= span[0], t.usual_at < until)]
    if database.is_current:
        over = select(
            *ids, *(t[f"spike_{name}"].label(name) for name in OF_A_JUMP), literal(True).label("is_over")
        )
        is_listed = has_jumped(t) & (t.spike_usual_at == t.usual_at) & (t.spike_credits < JUMP * t.credits)
        queries.append(over.where(t.spike_at >= max(1, span[0]), t.spike_at < until, ~is_listed))
    with database.reading() as connection:
        found = [
            unkeyed(row)
            for query in queries
            for row in connection.execute(query.where(*scope.within(trends))).mappings()
        ]
    return sorted(found, key=lambda row: row["usual_credits"] - row["credits"])


def consumers(database: Database, scope: Scope) -> dict[tuple[str, str, str], str]:
    """Map each DAG, WATCHER producer and dbt node to the task that shows the node."""
    if not database.is_current:
        return {}
    t = trends.c
    query = select(t.dag_id, t.task_id, t.node, t.shown_by).where(*scope.within(trends), t.shown_by != "")
    with database.reading() as connection:
        return {(split_key(key)[1], *ids): shown_by for key, *ids, shown_by in connection.execute(query)}  # type: ignore[misc]


def nodes_of(database: Database, scope: Scope, task_id: str, span: Span) -> set[tuple[str, str]]:
    """Find the producer and node of a consumer that `consumers` lacks, since no build of that node has a trend."""
    with database.reading() as connection:
        if connection.scalar(select(_e.id).where(*scope.within(entries), _e.task_id == task_id).limit(1)):
            return set()
        shown = (
            *scope.within(entries),
            *_within(span),
            _e.node != "",
            _e.detail["shown_by"].as_string() == task_id,
        )
        return set(connection.execute(select(_e.task_id, _e.node).where(*shown).limit(1)).tuples())


def runs(database: Database, scope: Scope, span: Span, limit: int | None) -> list[Row]:
    """List a DAG's runs, newest first, with what each was charged."""
    ours = [*scope.within(entries), _e.run_id != "", _e.kind + "" != "top_up"]
    latest = select(_e.run_id).where(*ours, *_within(span)).group_by(_e.run_id)
    price, began = _e.detail["price"].as_float(), func.min(_e.opened_at)
    query = select(
        _e.run_id,
        began.label("opened_at"),
        func.count().filter((_e.kind + "" == "refusal") & (_e.status == "refused")).label("refusals"),
        *(func.sum(_e[name]).label(name) for name in _SUMS),
        func.coalesce(func.sum(_e.credits).filter(price > 0), 0).label("priced_credits"),
        func.coalesce(func.sum(_e.credits * price), 0).label("priced_dollars"),
    ).where(*ours, _e.run_id.in_(latest.order_by(began.desc()).limit(limit).correlate(None)))
    with database.reading() as connection:
        return list(
            map(dict, connection.execute(query.group_by(_e.run_id).order_by(began.desc())).mappings())
        )


def of_task(database: Database, scope: Scope, span: Span, limit: int | None) -> list[Row]:
    """Return the entries of a task's latest runs, oldest first."""
    ours = [*scope.within(entries), *_within(span)]
    latest = select(_e.opened_at).where(*ours).order_by(_e.opened_at.desc())
    with database.reading() as connection:
        cutoff = connection.scalar(latest.offset(limit).limit(1)) if limit else None
        query = select(entries).where(*ours, _e.opened_at > (cutoff or -1)).order_by(_e.opened_at, _e.id)
        return [unkeyed(row) for row in connection.execute(query).mappings()]


def tries(found: Iterable[Row]) -> list[Row]:
    """Sum entries by try and node, in order of their start."""
    rows: dict[tuple[object, ...], Row] = {}
    for entry in (each for each in found if each["task_id"] and each["kind"] != "top_up"):
        if entry["kind"] == "approval":
            if is_approved(entry):  # The try starts again, so the refusal is not its outcome.
                instance = tuple(entry[name] for name in _TRY[:-1])
                for each in (earlier for key, earlier in rows.items() if key[:-1] == instance):
                    each["code"] = ""
            continue
        entry = entry | {"task_id": entry["detail"].get("shown_by") or entry["task_id"]}
        key = tuple(entry[name] for name in _TRY)
        if not (row := rows.get(key)):
            row = rows[key] = {name: entry[name] for name in ("dag_id", *_TRY, "opened_at")} | dict.fromkeys(
                _SUMS_OF_TRY, 0
            )
            row |= {
                "status": "",
                "code": "",
                "estimated_seconds": None,
                "windows": set(),
                "ran_on": Counter(),
            }
        entry |= money.priced([(entry["credits"], entry["detail"].get("price"))])
        for name in _SUMS_OF_TRY:
            row[name] += entry[name]
        if entry["estimated_seconds"] is not None:
            row["estimated_seconds"] = (row["estimated_seconds"] or 0) + entry["estimated_seconds"]
        if entry["window_id"]:
            row["windows"].add(entry["window_id"])
            row["ran_on"][entry["warehouse"]] += entry["credits"] + entry["statement_seconds"] / 3600
        if (entry["kind"], entry["status"]) == ("refusal", "refused"):
            row["code"], row["refused_on"] = entry["code"], entry["warehouse"]
        elif entry["kind"] != "refusal" and entry["status"] != "unknown" and row["status"] in ("", "success"):
            row["status"] = entry["status"]
    for row in rows.values():
        used = [name for name, part in row.pop("ran_on").most_common() if part > 0]
        row["warehouse"] = ", ".join(dict.fromkeys(filter(None, [row.get("refused_on"), *used])))
    return sorted(rows.values(), key=lambda row: row["opened_at"])


def has_entries(database: Database, task_key: TaskKey) -> bool:
    """True if a task has entries of its own, or shows entries of a WATCHER producer."""
    own = (_e.task_id == task_key.task_id) & (_e.map_index == task_key.map_index)
    shown = (_e.node != "") & (_e.detail["shown_by"].as_string() == task_key.task_id)
    with database.reading() as connection:
        return bool(
            connection.scalar(select(_e.id).where(*matching(entries, **task_key.run), own | shown).limit(1))
        )


def _within(span: Span) -> list[ColumnElement[bool]]:
    return [_e.opened_at >= span[0], *([] if span[1] is None else [_e.opened_at < span[1]])]


def _latest(
    database: Database, kinds: tuple[str, ...], scope: Scope, span: Span, limit: int | None, **equal: object
) -> list[Row]:
    query = (
        select(entries).filter_by(**equal).where(_e.kind.in_(kinds), *_within(span), *scope.within(entries))
    )
    with database.reading() as connection:
        rows = connection.execute(query.order_by(_e.opened_at.desc(), _e.id.desc()).limit(limit))
        return [unkeyed(row) for row in rows.mappings()]
