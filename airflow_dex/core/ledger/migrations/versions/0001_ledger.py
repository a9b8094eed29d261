"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _serial() -> sa.Column:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _table(name: str, key: str, *columns: sa.Column, rowid: bool = True) -> None:
    parts = (sa.Column(part, sa.Text, primary_key=True) for part in key.split())
    op.create_table(name, *parts, *columns, sqlite_with_rowid=rowid)


def upgrade() -> None:
    op.create_table(
        "dex_entries",
        _serial(),
        *_required(sa.Text, "kind status code window_id account warehouse dag_id run_id task_id node"),
        *_required(sa.Text, "own_total estimate_quality"),
        *_required(sa.Integer, "map_index try_number"),
        *_required(
            sa.Double, "opened_at recorded_at reserved_seconds statement_seconds billed_seconds credits"
        ),
        sa.Column("estimated_seconds", sa.Double),
        *_required(sa.JSON, "detail"),
        sqlite_autoincrement=True,
    )
    op.create_index("dex_entries_window", "dex_entries", ["window_id"])
    op.create_index("dex_entries_task", "dex_entries", ["dag_id", "run_id", "task_id", "map_index"])
    op.create_index("dex_entries_opened", "dex_entries", ["opened_at"])
    op.create_index("dex_entries_kind", "dex_entries", ["kind", "opened_at"])
    op.create_index("dex_entries_history", "dex_entries", ["dag_id", "task_id", "opened_at"])

    _table(
        "dex_rollups",
        "period dag_id task_id model warehouse",
        *_required(sa.Double, "seconds credits statement_seconds estimated_seconds estimated_actual"),
        rowid=False,
    )
    _table(
        "dex_trends",
        "dag_id task_id node",
        sa.Column("map_index", sa.Integer, primary_key=True),
        *_required(sa.Text, "run_id"),
        *_required(sa.Integer, "try_number tries"),
        *_required(sa.Double, "at seconds credits usual_seconds usual_credits"),
    )
    _table("dex_limits", "dag_id", *_required(sa.Double, "seen_at"), *_required(sa.Text, "body"))
    _table("dex_claims", "key", *_required(sa.Double, "at"))

    _table("dex_totals", "total dag_id", *_required(sa.Double, "seconds credits"))
    _table("dex_windows", "id", *_required(sa.Text, "body"))
    _table("dex_timelines", "place", *_required(sa.Text, "body"))
    _table("dex_waiters", "id", *_required(sa.Text, "budget"), *_required(sa.Double, "since expires"))

    op.create_table(
        "dex_samples",
        _serial(),
        *_required(sa.Text, "account fingerprint exact node"),
        *_required(sa.Integer, "size"),
        sa.Column("bytes", sa.BigInteger),
        *_required(sa.Double, "seconds at"),
        *_required(sa.Boolean, "writes killed"),
    )
    op.create_index("dex_samples_fingerprint", "dex_samples", ["account", "fingerprint", "at"])
    op.create_index("dex_samples_node", "dex_samples", ["account", "node", "at"])

    for name, key in (("dex_baselines", "account name"), ("dex_profiles", "account relation")):
        _table(name, key, *_required(sa.Double, "taken_at"), *_required(sa.Text, "body"))
