"""The ledger's tables. A change here needs a migration, and a new REVISION.

Each `dag_id` holds a `dag_key`, which names the deployment too.
"""

from __future__ import annotations

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

REVISION = "0007"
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
    Index("dex_entries_kind", "kind", "opened_at"),
    Index("dex_entries_history", "dag_id", "task_id", "opened_at"),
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
"""Sums of the entries by period or run, so that an admission never reads the entries. `dag_id` ends with a stamp."""

days = Table(
    "dex_days",
    metadata,
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("is_final", Boolean, nullable=False),
    Column("savings", Text, nullable=False),
)
"""The UTC days, counted from 1970, whose shares are kept. A day is final once entries of it have been pruned."""

SHARE_KEYS = ("dag_id", "task_id", "model", "warehouse", "account", "fingerprints")
SHARE_FIGURES = (
    *("busy_seconds", "busy_credits", "idle_seconds", "idle_credits"),
    *("charged_credits", "statement_seconds", "estimated_seconds", "estimated_actual"),
    *("priced_credits", "priced_dollars", "runs", "tries", "bytes", "tries_with_bytes"),
)
"""`estimated_actual` is the statement time of the windows that had an estimate. `priced_credits` are those that were
charged with a price."""

UNCOUNTED = "?"
"""The fingerprints of shares that format 0006 summed. Such shares have no account, price, runs, tries or bytes."""

shares = Table(
    "dex_shares",
    metadata,
    Column("level", Integer, primary_key=True),
    Column("day", Integer, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in SHARE_KEYS),
    *(Column(name, Double, nullable=False) for name in SHARE_FIGURES),
    sqlite_with_rowid=False,
)
"""Fair shares at three levels. A week's rows are the sums of its days', under its first day."""

DAGS_OF_DAY, TASKS_OF_DAY, TASKS_OF_WEEK = range(3)

trends = Table(
    "dex_trends",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("dag_id", "task_id", "node")),
    Column("map_index", Integer, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("try_number", Integer, nullable=False),
    Column("tries", Integer, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("at", "seconds", "credits")),
    *(Column(name, Double, nullable=False) for name in ("usual_seconds", "usual_credits")),
    Column("usual_at", Double, nullable=False, server_default="0"),
    *(Column(name, Text, nullable=False, server_default="") for name in ("shown_by", "spike_run_id")),
    *(
        Column(f"spike_{name}", Double, nullable=False, server_default="0")
        for name in ("at", "seconds", "credits", "usual_seconds", "usual_credits", "usual_at")
    ),
)
"""Each task's statement time in its latest try, beside that of its earlier ones. `usual_at` is when a jump began.

The `spike_` columns keep a try that jumped, for when later tries are usual again.
"""

publishers = Table(
    "dex_publishers",
    metadata,
    Column("key", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("first_seen", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
)
"""Each Airflow that has published a policy. A key is a deployment's identity, a slash, and the Airflow's address."""

policies = Table(
    "dex_policies",
    metadata,
    Column("publisher", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("since", Double, nullable=False),
    Column("body", Text, nullable=False),
)
"""Each version of each policy, without its notifiers' arguments."""

alerts = Table(
    "dex_alerts",
    metadata,
    Column("key", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("notifier", "dag_id", "run_id", "code", "state")),
    Column("at", Double, nullable=False),
    Index("dex_alerts_state", "state", "at"),
)
"""The alerts for refusals and stops: `sent`, `held` for a summary, or `summed` up in one."""

waiters = Table(
    "dex_waiting",
    metadata,
    Column("key", Text, primary_key=True),
    Column("body", Text, nullable=False),
)
"""The line of tasks that wait for budget."""

reach = Table(
    "dex_reach",
    metadata,
    Column("account", Text, primary_key=True),
    *(Column(name, Double, nullable=False) for name in ("since", "until", "seconds", "gated_seconds")),
)
"""How much statement time went through the gate, as `reconcile` last found."""

needs = Table(
    "dex_needs",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("dag_id", "task_id", "conn_id", "kind", "value")),
    Column("seen_at", Double, nullable=False),
    sqlite_with_rowid=False,
)
"""What each task has needed of its policy, besides time."""

claims = Table(
    "dex_claims", metadata, Column("key", Text, primary_key=True), Column("at", Double, nullable=False)
)

windows = Table(
    "dex_windows",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", Text, nullable=False),
    Column("outline", Text),
)
"""`outline` is the part of `body` that every admission reads. It is null where an older release wrote the window."""

timelines = Table(
    "dex_timelines", metadata, Column("place", Text, primary_key=True), Column("body", Text, nullable=False)
)

resizes = Table(
    "dex_resizes", metadata, Column("place", Text, primary_key=True), Column("body", Text, nullable=False)
)
"""The sizes that groups of tasks have claimed of a warehouse, and the one to go back to."""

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

builds = Table(
    "dex_builds",
    metadata,
    Column("account", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("node", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("builders", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("dex_builds_node", "account", "node"),
)
"""What each build depended on when it last succeeded, as hashes, and who is building it now."""

REUSE_KEYS = ("dag_id", "task_id", "model", "warehouse")

reuses = Table(
    "dex_reuses",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("at", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in (*REUSE_KEYS, "run_id")),
    Column("map_index", Integer, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("builds", "seconds", "credits")),
    Index("dex_reuses_at", "at"),
    Index("dex_reuses_run", "dag_id", "run_id"),
)
"""The builds that were not sent, with the statement time that each took when it last ran."""

reuse_days = Table(
    "dex_reuse_days",
    metadata,
    Column("day", Integer, primary_key=True),
    *(Column(name, Text, primary_key=True) for name in REUSE_KEYS),
    *(Column(name, Double, nullable=False) for name in ("builds", "seconds", "credits")),
    sqlite_with_rowid=False,
)
"""The sums of `reuses` by UTC day, which outlast pruning."""
