"""Tells which of a node's statements are its build, and so may be reused. Its hooks and grants always run."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from airflow_dex.core.gate.subject import Definition, Freshness, Subject
from airflow_dex.executions.dbt.invocation import Invocation, Node
from airflow_dex.executions.dbt.statements import Statement

log = logging.getLogger(__name__)

FULL_REFRESH = "it is a full refresh"

_BUILT = ("model.", "seed.", "snapshot.", "test.")
_FULL_REFRESH = re.compile(r"--full-refresh|dbt\s([^;&|\n]*\s)?-f(?!\S)")
_ONLY_COLUMNS = re.compile(r"\)\s+as __dbt_sbq\s+where false\s+limit 0\s*(/\*.*\*/\s*)?;?\s*\Z", re.DOTALL)


def is_full_refresh(command: str, env: Mapping[str, str]) -> bool:
    flags = (env.get(name, "") for name in ("DBT_FULL_REFRESH", "DBT_ENGINE_FULL_REFRESH"))
    return bool(_FULL_REFRESH.search(command)) or any(
        str(flag).lower() in ("1", "true", "yes") for flag in flags
    )


def wanted_by(node: Node, fresh_for: float) -> Subject:
    """As much as is known without its manifest's entry. `fresh_for` is the policy's."""
    own = node.settings
    if own.fault or not node.id.startswith(_BUILT):  # The node is refused for a fault.
        return other_than_a_build(node)
    seconds = fresh_for if own.fresh_for is None else own.fresh_for
    freshness = (
        Freshness(seconds, "dbt was not started by Cosmos") if seconds and node.is_table_model else None
    )
    return Subject(node.id, own.reuse_unchanged, freshness)


def definition_of(node: Node, invocation: Invocation, *, is_full_refresh: bool) -> Definition | None:
    if not (node.is_declared and node.relation and node.id.startswith(_BUILT[:3])):
        return None
    try:
        digest, parents = invocation.lineage.definition(node.id)
        file = invocation.declared.seed_file(node.id, invocation.project) if node.is_seed else ""
    except Exception as error:
        log.warning("The definition of %s cannot be read: %r", node.id, error)
        return None
    return Definition(node.relation, digest + file, parents, is_full_refresh)


def of_node(subject: Subject, node: Node, invocation: Invocation | None, *, is_full_refresh: bool) -> Subject:
    subject = replace(subject, must_run=FULL_REFRESH if is_full_refresh else "")
    if not (invocation and node.is_declared):
        return subject
    try:
        return _with_declared(subject, node, invocation)
    except Exception as error:
        log.warning("The settings of %s cannot be read: %r", node.id, error)
        return replace(subject, doubt="its settings could not be read from the project")


def _with_declared(subject: Subject, node: Node, invocation: Invocation) -> Subject:
    declared, seed = invocation.declared, None
    if node.id.startswith("seed.") and not invocation.cuts_seeds:
        checksum = declared.seed_file(node.id, invocation.project, invocation.started)
        seed = (node.relation, checksum) if checksum else None
    return replace(
        subject,
        freshness=subject.freshness and invocation.lineage.freshness(node.id, subject.freshness.seconds),
        config=declared.config(node.id),
        grants=declared.grants(node.id),
        steady=declared.steady(node.id),
        code=declared.code(node.id),
        must_run=subject.must_run or (FULL_REFRESH if declared.always_refreshes(node.id) else ""),
        seed=seed,
        is_snapshot=node.id.startswith("snapshot.") and declared.is_stock_snapshot(node.id),
    )


def of_statement(subject: Subject, node: Node, statement: Statement) -> Subject:
    is_own = statement.name == node.relation or not node.relation
    if node.id.startswith("test."):
        is_build = statement.only_looks
    elif subject.seed:
        is_build = (
            is_own and statement.verb in ("create", "truncate", "insert") and statement.after != "SELECT"
        )
    elif statement.verb == "create":
        is_build = is_own or "__DBT_TMP" in statement.name[-1].upper()
    else:
        is_microbatch = statement.after == "DBT_INTERNAL_TARGET"
        is_seeds = node.id.startswith("seed.") and statement.words[:2] == ("INSERT", "OVERWRITE")
        is_build = statement.writes_rows and (
            is_microbatch or is_seeds or "__dbt_tmp" in statement.sql.lower()
        )
    if not is_build:
        return other_than_a_build(node)
    if (statement.verb, statement.name) != ("create", node.relation):
        subject = replace(subject, freshness=None)
    if statement.verb == "create" and "__DBT_TMP" not in statement.name[-1].upper():
        why = subject.must_run or "its table is new"
        if subject.seed:
            return replace(subject, must_run=why)
        if node.is_incremental or node.id.startswith("snapshot."):  # Its later runs send other SQL.
            return replace(subject, doubt=why)
    return subject


def other_than_a_build(node: Node) -> Subject:
    return Subject(node.id, wanted=False)


def only_wants_columns(statement: Statement) -> bool:
    """dbt's query for a contract's or a snapshot's columns, which compiling answers as well as running."""
    return statement.words[0] == "SELECT" and bool(_ONLY_COLUMNS.search(statement.sql[-20_000:]))
