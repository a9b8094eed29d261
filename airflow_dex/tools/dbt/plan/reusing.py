"""Which nodes a run would reuse if it started now. There is no compiled SQL, so their source is compared instead."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from airflow_dex.core.ledger import builds
from airflow_dex.core.reuse.attempt import is_dbts
from airflow_dex.core.reuse.reading import Reader, Reading
from airflow_dex.core.reuse.records import Record, digest
from airflow_dex.core.reuse.token_cost import STOPPED
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.executions.dbt.declared import Declared
from airflow_dex.executions.routing import OwnStatements
from airflow_dex.guard import Name, display, parse_name
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import Node

log = logging.getLogger(__name__)

_AT_ONCE = 200


def reused(build: Build, context: ToolContext) -> dict[str, float]:
    """By node, the seconds that it would save."""
    wanted = [node for node in build.nodes if _is_wanted(node, build, context)]
    if not wanted:
        return {}
    try:
        records = _records(build, context, wanted)
        names = {name for its in records.values() for record in its for name in _stamps(record)}
        now = _read(context, sorted(names)) if records else Reading()
    except Exception as error:
        log.warning("The plan counts on no reuse: %s", error)
        return {}
    unchanged = {key for key, its in records.items() if all(_holds(record, now) for record in its)}
    rebuilt: set[str] = set()
    selected = {node.id for node in build.nodes if node.kind != "source"}
    for node in build.manifest.ordered:
        follows = not rebuilt.isdisjoint(node.parents)
        if follows if node.is_view else node.id in selected and (follows or node.id not in unchanged):
            rebuilt.add(node.id)
    return {key: sum(record.seconds for record in records[key]) for key in unchanged - rebuilt}


def _is_wanted(node: Node, build: Build, context: ToolContext) -> bool:
    own, policy = node.settings.reuse_unchanged, context.policy
    choices = (own, build.project.options.reuse_unchanged, policy.snowflake.reuse_unchanged)
    is_on = policy.enforced and next(choice for choice in choices if choice is not None)
    return bool(
        is_on and node.id in build.manifest.raw["nodes"] and node.config.get("full_refresh") is not True
    )


def _records(build: Build, context: ToolContext, wanted: Sequence[Node]) -> dict[str, list[Record]]:
    """Those that each node's present source left, if it has any."""
    account, declared, found = context.account.name, Declared(build.manifest.raw), defaultdict(list)
    context.gate_context.reuse.token_cost.must_not_be_stopped(
        builds.read(context.database, account, [STOPPED]).get(STOPPED)
    )
    since = context.gate_context.gate.clock.now() - context.policy.snowflake.reuse_max_age
    nodes = {node.id: node for node in wanted}
    for key, text in builds.of_nodes(context.database, account, since):
        if (node := nodes.get(key)) and (record := Record.read(text)) and record.code == declared.code(key):
            is_increment = node.materialized in ("incremental", "snapshot")
            is_here = (
                record.name.removesuffix("__DBT_TMP") == display(*node.relation or ()) or node.kind == "test"
            )
            is_same_file = "file" not in record.facts or record.facts["file"] == declared.seed_file(
                key, build.project.folder or Path()
            )
            if (
                is_increment == (record.kind in ("scratch", "change"))
                and (is_here or record.unusable)
                and is_same_file
            ):
                found[key].append(record)
    return found


def _stamps(record: Record) -> dict[Name, str]:
    seen = {**record.inputs, **({record.name: record.target} if record.target else {})}
    named = {parse_name(name): each.stamp for name, each in seen.items()}
    return {name: stamp for name, stamp in named.items() if not is_dbts(name)}


def _holds(record: Record, now: Reading) -> bool:
    is_same_day = "date" not in record.facts or record.facts["date"] == digest(now.context["date"])
    stamps = _stamps(record).items()
    return (
        not record.unusable
        and is_same_day
        and all(name in now.relations and now.relations[name].stamp == stamp for name, stamp in stamps)
    )


def _read(context: ToolContext, names: Sequence[Name]) -> Reading:
    gate, account = context.gate_context.gate, context.account
    own = OwnStatements(connection := account.metadata.open())

    def ask_for_tokens(sql: str) -> list[Row]:
        sent, rows = gate.clock.now(), own.rows(sql)
        cost = context.gate_context.reuse.token_cost
        cost.check(account, connection.warehouse, gate.holder, sql, own.last_id, (sent, gate.clock.now()))
        return rows

    reader, whole = Reader(own.rows, ask_for_tokens), Reading()
    for start in range(0, len(names) or 1, _AT_ONCE):
        reader.add_to(whole, names[start : start + _AT_ONCE])
    return whole
