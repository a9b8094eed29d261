"""The head of a CREATE, ALTER, DROP or UNDROP, and whether the statement needs a warehouse."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from airflow_dex.guard.names import Name
from airflow_dex.guard.step import Step
from airflow_dex.guard.verdict import Cost
from airflow_dex.guard.words import words

_TEMPORARY = words("TEMP TEMPORARY VOLATILE")
_MODIFIERS = _TEMPORARY | words("OR REPLACE ALTER LOCAL GLOBAL SCOPED TRANSIENT SECURE RECURSIVE READ ONLY")
# Words that begin a kind of several words, as in DYNAMIC ICEBERG TABLE.
_QUALIFIERS = words(
    """ACCESS ADAPTIVE AGGREGATE AGGREGATION AI API AUTHENTICATION BACKUP COMPUTE CORTEX DATA DBT DYNAMIC EVENT EXTERNAL
    FAILOVER FEATURE FILE HYBRID ICEBERG INTERACTIVE LIFECYCLE MASKING MATERIALIZED METRIC NETWORK NOTIFICATION ONLINE
    OPENFLOW ORGANIZATION PASSWORD POSTGRES PROJECTION PROVISIONED REPLICATION RESOURCE ROW SEARCH SECURITY SEMANTIC
    SESSION STORAGE"""
)
# Kinds whose first word is a kind too.
_PAIRS = (
    *("APPLICATION PACKAGE", "APPLICATION ROLE", "APPLICATION SERVICE"),
    *("DATABASE ROLE", "MODEL MONITOR", "NOTEBOOK PROJECT", "SNAPSHOT SET"),
)
_TASK_ACTIONS = words("SUSPEND RESUME SET UNSET ADD REMOVE MODIFY .")
STORES_A_BODY = words("PROCEDURE FUNCTION TASK ALERT")
# By the last word of the kind.
_METADATA_ONLY = words(
    "ACCOUNT ALERT DATABASE FORMAT GRAPH INTEGRATION MONITOR PIPE POLICY ROLE RULE SCHEMA SECRET SEQUENCE SHARE "
    "STREAM TAG TASK USER VOLUME"
)
_FREE_ACTIONS = words("RENAME SWAP SET UNSET DROP CLUSTER SUSPEND")
_LIGHT_ACTIONS = words("ADD ALTER MODIFY RESUME")


class Head(NamedTuple):
    kind: str
    name: Name | None
    rest: int
    """Where the text after the name starts."""
    temporary: bool
    conditional: bool
    """True with IF EXISTS or IF NOT EXISTS."""


def head(step: Step) -> Head:
    start = 1
    while step[start] in _MODIFIERS:
        start += 1
    end = start
    while step[end] in _QUALIFIERS:
        end += 1
    # A task may be named GRAPH.
    is_graph = step.has(end, "TASK", "GRAPH") and (
        step[end + 2] == "IF" or (step.verb == "ALTER" and step[end + 2] not in _TASK_ACTIONS)
    )
    end += 2 if is_graph or f"{step[end]} {step[end + 1]}" in _PAIRS else 1
    condition = 2 if step.has(end, "IF", "EXISTS") else 3 if step.has(end, "IF", "NOT", "EXISTS") else 0
    name, rest = step.name(end + condition)
    temporary = not _TEMPORARY.isdisjoint(step.tokens[1:start])
    return Head(" ".join(step.tokens[start:end]), name, rest, temporary, bool(condition))


def has_query(step: Step) -> bool:
    return "SELECT" in step.words or step.find("AS") is not None or step.find("USING", "TEMPLATE") is not None


def cost(step: Step, target: Head, has_hybrid_tables: Callable[[str], bool | None]) -> Cost:
    noun, action = target.kind.rpartition(" ")[2], step[target.rest]
    if (step.verb, target.kind, action) == ("CREATE", "DATABASE", "CLONE"):
        return _clone_cost(step, target, has_hybrid_tables)
    if step.verb in ("DROP", "UNDROP") or target.kind == "VIEW":
        return Cost.FREE
    if noun in _METADATA_ONLY or noun == "STAGE":
        return Cost.LIGHT if "REFRESH" in step.words else Cost.FREE
    if step.verb == "ALTER":
        if action in _FREE_ACTIONS:
            return Cost.FREE
        return Cost.LIGHT if action in _LIGHT_ACTIONS else Cost.BILLED
    if target.kind == "TABLE" and not has_query(step):
        return Cost.LIGHT if step.has(1, "OR", "ALTER") else Cost.FREE
    # Snowflake validates a handler on the session's warehouse.
    if noun in ("FUNCTION", "PROCEDURE") and step.words.isdisjoint(("PYTHON", "JAVA", "SCALA")):
        return Cost.LIGHT
    return Cost.BILLED


def _clone_cost(step: Step, target: Head, has_hybrid_tables: Callable[[str], bool | None]) -> Cost:
    """Return the cost of a database's clone, which copies the rows of its hybrid tables on a warehouse."""
    source, after = step.name(target.rest + 1)
    is_of_the_past = step[after] in ("AT", "BEFORE")
    # Snowflake refuses to clone hybrid tables as of a statement.
    if step.find("IGNORE", "HYBRID", "TABLES") or (is_of_the_past and step[after + 2] == "STATEMENT"):
        return Cost.FREE
    has_some = has_hybrid_tables(source[-1]) if source else None
    if has_some:
        return Cost.BILLED
    return Cost.LIGHT if has_some is None or is_of_the_past else Cost.FREE
