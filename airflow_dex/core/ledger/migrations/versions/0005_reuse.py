"""Adds the records of builds, and of what reusing them has saved."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_KEYS = ("dag_id", "task_id", "model", "warehouse")
_FIGURES = ("builds", "seconds", "credits")


def upgrade() -> None:
    op.create_table(
        "dex_builds",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("node", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("builders", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("dex_builds_node", "dex_builds", ["account", "node"])
    op.create_table(
        "dex_reuses",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in (*_KEYS, "run_id")),
        sa.Column("map_index", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in _FIGURES),
    )
    op.create_index("dex_reuses_at", "dex_reuses", ["at"])
    op.create_index("dex_reuses_run", "dex_reuses", ["dag_id", "run_id"])
    op.create_table(
        "dex_reuse_days",
        sa.Column("day", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, primary_key=True) for name in _KEYS),
        *(sa.Column(name, sa.Double, nullable=False) for name in _FIGURES),
        sqlite_with_rowid=False,
    )
