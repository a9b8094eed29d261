"""Keeps each deployment's policies, alerts and waiting tasks, the gate's measured reach, and what explains a cost.

The limits that tasks last saw give way to the policy in force.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_KEYS = ("dag_id", "task_id", "model", "warehouse")
_FIGURES = (
    *("busy_seconds", "busy_credits", "idle_seconds", "idle_credits"),
    *("charged_credits", "statement_seconds", "estimated_seconds", "estimated_actual"),
)
_NEW_FIGURES = ("priced_credits", "priced_dollars", "runs", "tries", "bytes", "tries_with_bytes")


def upgrade() -> None:
    op.drop_table("dex_limits")
    op.create_table(
        "dex_publishers",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("first_seen", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    op.create_table(
        "dex_policies",
        sa.Column("publisher", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "dex_alerts",
        sa.Column("key", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("notifier", "dag_id", "run_id", "code", "state")
        ),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("dex_alerts_state", "dex_alerts", ["state", "at"])
    op.create_table(
        "dex_waiting",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "dex_reach",
        sa.Column("account", sa.Text, primary_key=True),
        *(
            sa.Column(name, sa.Double, nullable=False)
            for name in ("since", "until", "seconds", "gated_seconds")
        ),
    )
    for name in ("shown_by", "spike_run_id"):
        op.add_column("dex_trends", sa.Column(name, sa.Text, nullable=False, server_default=""))
    for name in ("at", "seconds", "credits", "usual_seconds", "usual_credits", "usual_at"):
        op.add_column("dex_trends", sa.Column(f"spike_{name}", sa.Double, nullable=False, server_default="0"))
    _widen_shares()


def _widen_shares() -> None:
    """Give the shares two more keys. Each day that still has all its entries is then summed anew."""
    op.create_table(
        "dex_wider_shares",
        sa.Column("level", sa.Integer, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in (*_KEYS, "account", "fingerprints")),
        *(sa.Column(name, sa.Double, nullable=False) for name in (*_FIGURES, *_NEW_FIGURES)),
        sqlite_with_rowid=False,
    )
    columns = ", ".join(["level", "day", *_KEYS, "''", "'?'", *_FIGURES, *("0" for _ in _NEW_FIGURES)])
    op.execute(f"INSERT INTO dex_wider_shares SELECT {columns} FROM dex_shares")
    op.drop_table("dex_shares")
    op.rename_table("dex_wider_shares", "dex_shares")
    op.execute(
        "DELETE FROM dex_days WHERE NOT is_final AND EXISTS (SELECT 1 FROM dex_entries "
        "WHERE opened_at >= day * 86400.0 AND opened_at < (day + 1) * 86400.0)"
    )
