"""The ledger's tables. A change here needs a migration, and a new REVISION."""

from __future__ import annotations

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

REVISION = "0001"
VERSION_TABLE = "dex_schema_version"

metadata = MetaData()
_Id = BigInteger().with_variant(Integer, "sqlite")

entries = Table(
    "dex_entries",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("code", Text, nullable=False),
    Column("window_id", Text, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("recorded_at", Double, nullable=False),
    Column("account", Text, nullable=False),
    Column("warehouse", Text, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer, nullable=False),
    Column("node", Text, nullable=False),
    Column("own_total", Text, nullable=False),
    Column("estimated_seconds", Double),
    Column("estimate_quality", Text, nullable=False),
    Column("reserved_seconds", Double, nullable=False),
    Column("statement_seconds", Double, nullable=False),
    Column("billed_seconds", Double, nullable=False),
    Column("credits", Double, nullable=False),
    Column("detail", JSON, nullable=False),
    Index("dex_entries_window", "window_id"),
    Index("dex_entries_task", "dag_id", "run_id", "task_id", "map_index"),
    Index("dex_entries_opened", "opened_at"),
    sqlite_autoincrement=True,
)

totals = Table(
    "dex_totals",
    metadata,
    Column("total", Text, primary_key=True),
    Column("dag_id", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
    Column("credits", Double, nullable=False),
)
"""Sums of the entries by period or run, and DAG, so that an admission never reads the entries."""

windows = Table(
    "dex_windows", metadata, Column("id", Text, primary_key=True), Column("body", Text, nullable=False)
)

timelines = Table(
    "dex_timelines", metadata, Column("place", Text, primary_key=True), Column("body", Text, nullable=False)
)

waiters = Table(
    "dex_waiters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("budget", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("expires", Double, nullable=False),
)

samples = Table(
    "dex_samples",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("account", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("exact", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("bytes", BigInteger),
    Column("writes", Boolean, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("at", Double, nullable=False),
    Column("killed", Boolean, nullable=False),
    Index("dex_samples_fingerprint", "account", "fingerprint", "at"),
    Index("dex_samples_node", "account", "node", "at"),
)

baselines = Table(
    "dex_baselines",
    metadata,
    Column("account", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("taken_at", Double, nullable=False),
    Column("body", Text, nullable=False),
)
"""The metadata that drift is measured from."""

profiles = Table(
    "dex_profiles",
    metadata,
    Column("account", Text, primary_key=True),
    Column("relation", Text, primary_key=True),
    Column("taken_at", Double, nullable=False),
    Column("body", Text, nullable=False),
)
