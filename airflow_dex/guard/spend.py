"""Spend that no window on a listed warehouse covers, and the statements that start it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType

from airflow_dex.guard.ddl import Head
from airflow_dex.guard.step import Step
from airflow_dex.guard.words import words

OUTSIDE_SPEND: Mapping[str, str] = MappingProxyType(
    {
        "ai_functions": "AI and Cortex functions and services, billed by the token",
        "alerts": "alerts, which run on a schedule of their own",
        "apps": "notebooks, code bundles, apps and application services, which run on compute of their own",
        "classification": "classification of sensitive data that runs in the background",
        "clustering": "automatic reclustering, billed as serverless compute",
        "compute_pools": "compute pools, container services and Openflow, billed by the node",
        "copy_files": "copying files between stages, billed as serverless compute",
        "data_metrics": "scheduled data metric functions and model monitors",
        "dbt_projects": "dbt projects run inside Snowflake, on the warehouse of their own profile",
        "dynamic_sql": "SQL that is put together at run time, which the guard cannot read",
        "dynamic_tables": "dynamic tables and other results that refresh on a warehouse of their own",
        "materialized_views": "materialized views, maintained by serverless compute",
        "pipes": "pipes and automatic refreshes from a stage or a catalog, billed as serverless compute",
        "postgres": "Snowflake Postgres instances, billed while they are up",
        "query_acceleration": "a warehouse's query acceleration, billed as serverless compute",
        "replication": "replication, billed as serverless compute and data transfer",
        "search_optimization": "search optimization, maintained by serverless compute",
        "storage": "backups, storage lifecycle policies and reading an archive, billed as serverless compute",
        "tasks": "Snowflake tasks, which run on compute of their own",
        "warehouses": "creating or renaming a warehouse, or altering one that is not listed",
    }
)

_OBJECTS = {
    "AI FUNCTION": "ai_functions",
    "ALERT": "alerts",
    "APPLICATION SERVICE": "apps",
    "BACKUP SET": "storage",
    "COMPUTE POOL": "compute_pools",
    "CORTEX SEARCH SERVICE": "ai_functions",
    "DYNAMIC ICEBERG TABLE": "dynamic_tables",
    "DYNAMIC TABLE": "dynamic_tables",
    "FAILOVER GROUP": "replication",
    "INTERACTIVE MATERIALIZED VIEW": "materialized_views",
    "INTERACTIVE TABLE": "dynamic_tables",
    "MATERIALIZED VIEW": "materialized_views",
    "MODEL MONITOR": "data_metrics",
    "NOTEBOOK": "apps",
    "ONLINE FEATURE TABLE": "dynamic_tables",
    "OPENFLOW CONNECTOR": "compute_pools",
    "OPENFLOW DEPLOYMENT": "compute_pools",
    "OPENFLOW RUNTIME": "compute_pools",
    "PIPE": "pipes",
    "POSTGRES INSTANCE": "postgres",
    "PROVISIONED THROUGHPUT": "ai_functions",
    "REPLICATION GROUP": "replication",
    "SERVICE": "compute_pools",
    "SNAPSHOT SET": "storage",
    "STREAMLIT": "apps",
    "TASK": "tasks",
    "TASK GRAPH": "tasks",
}
# Objects that spend only at some statements: by the kind, and by CREATE or the first word of what an ALTER does.
_ACTIONS = {
    ("APPLICATION", "CREATE"): "apps",
    ("APPLICATION", "UPGRADE"): "apps",
    ("DATABASE", "REFRESH"): "replication",
    ("SEMANTIC VIEW", "ADD"): "dynamic_tables",
    ("SEMANTIC VIEW", "RESUME"): "dynamic_tables",
}
# By the word after EXECUTE. Any other runs something that the guard cannot read.
EXECUTED = {
    "ALERT": "alerts",
    "CODE": "apps",
    "DBT": "dbt_projects",
    "EXPERIMENT": "ai_functions",
    "INFERENCE": "compute_pools",
    "JOB": "compute_pools",
    "NOTEBOOK": "apps",
    "SERVICE": "compute_pools",
    "STREAMLIT": "apps",
    "TASK": "tasks",
}
_CLAUSES = {
    ("RESUME", "RECLUSTER"): "clustering",
    ("ADD", "SEARCH", "OPTIMIZATION"): "search_optimization",
    ("RESUME", "SEARCH", "OPTIMIZATION"): "search_optimization",
    ("ADD", "DATA", "METRIC", "FUNCTION"): "data_metrics",
    ("WITH", "DATA", "METRIC", "FUNCTION"): "data_metrics",
    ("AS", "REPLICA", "OF"): "replication",
    ("LINKED_CATALOG", "="): "pipes",
    ("RESUME", "DISCOVERY"): "pipes",
    ("CLASSIFICATION_PROFILE", "="): "classification",
    ("INCLUDE", "INTERNAL", "STAGES"): "copy_files",
    ("FROM", "ARCHIVE", "OF"): "storage",
}
_STARTS_NOTHING = words("SUSPEND STOP ABORT TERMINATE DROP DELETE RENAME SWAP CLUSTER")
_STOPS = {("PIPE_EXECUTION_PAUSED", "TRUE"), ("SCHEDULER", "DISABLE"), ("DATA_METRIC_SCHEDULE", "")}
# The first word of what can be added to an object, or set on it, without making it run.
_LABELS = words(
    "TAG CONTACT SECURE ROW AGGREGATION JOIN PROJECTION PRIVACY MASKING CONSTRAINT PRIMARY UNIQUE FOREIGN"
)
_HARMLESS = words(
    """COMMENT TITLE DATA_RETENTION_TIME_IN_DAYS MAX_DATA_EXTENSION_TIME_IN_DAYS DEFAULT_DDL_COLLATION LOG_LEVEL
    CHANGE_TRACKING ERROR_INTEGRATION SUCCESS_INTEGRATION QUERY_TAG"""
)


def started_by(step: Step, target: Head, exists: Callable[[], bool]) -> Iterator[str]:
    """The kinds of outside spend that a DDL statement starts. `exists` says whether its object does."""
    kinds = list(_kinds(step, target)) if step.verb != "DROP" else []
    if kinds and not (step.verb == "CREATE" and target.conditional and exists()):
        yield from kinds


def _kinds(step: Step, target: Head) -> Iterator[str]:
    if target.kind in _OBJECTS and not _stays_idle(step, target):
        yield _OBJECTS[target.kind]
    if kind := _ACTIONS.get((target.kind, step[target.rest] if step.verb == "ALTER" else step.verb)):
        yield kind
    if target.kind.endswith("LISTING") and any("auto_fulfillment:" in token for token in step.tokens):
        yield "replication"
    if (query := step.find("SELECT")) is not None:  # Its columns may have the names of properties.
        step = Step(step.text, step.start, step.start + query)
    yield from (kind for clause, kind in _CLAUSES.items() if step.find(*clause) is not None)
    settings = dict(step.settings())
    if _refreshes_automatically(step, target, settings):
        yield "pipes"
    if settings.get("DATA_METRIC_SCHEDULE") or (
        step.find("DATA", "METRIC", "FUNCTION") and step.tokens[-1] == "RESUME"
    ):
        yield "data_metrics"
    policy = step.find("STORAGE", "LIFECYCLE", "POLICY")
    if policy and target.kind.endswith("TABLE") and step[policy - 1] != "DROP":
        yield "storage"


def _refreshes_automatically(step: Step, target: Head, settings: Mapping[str, str | None]) -> bool:
    if target.kind == "STAGE":  # It has the property inside DIRECTORY = ( ).
        return any(
            step.has(index, "AUTO_REFRESH", "=") and step[index + 2].upper().strip("'$\"") == "TRUE"
            for index in range(len(step.tokens))
        )
    by_default = (step.verb, target.kind) == ("CREATE", "EXTERNAL TABLE") and "PARTITION_TYPE" not in settings
    return (settings.get("AUTO_REFRESH") or str(by_default)).upper() == "TRUE"


def _stays_idle(step: Step, target: Head) -> bool:
    if step.verb == "ALTER":
        return _starts_nothing(step, target.rest)
    # Without a lag, an interactive table is filled once, on the session's warehouse.
    return target.kind == "INTERACTIVE TABLE" and step.words.isdisjoint(("TARGET_LAG", "CLONE"))


def _starts_nothing(step: Step, at: int) -> bool:
    """Whether an ALTER only stops, labels or protects its object, or refreshes it on the session's warehouse."""
    if step[at] in _STARTS_NOTHING or step.has(at, "REFRESH", "COPY", "SESSION"):
        return True
    if step[at] in ("ALTER", "MODIFY") and step[at + 1] not in ("AS", "WHEN", "CONDITION", "ACTION"):
        return True
    if step.has(at, "REMOVE", "AFTER") or (step[at] in ("ADD", "SET", "UNSET") and step[at + 1] in _LABELS):
        return True
    if step[at] == "UNSET":
        return _HARMLESS.issuperset(token for token in step.tokens[at + 1 :] if token != ",")
    settings = [(name, (value or "").upper()) for name, value in step.settings() if step[at] == "SET"]
    return bool(settings) and all(setting in _STOPS or setting[0] in _HARMLESS for setting in settings)
