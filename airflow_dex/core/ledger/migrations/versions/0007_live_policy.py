"""Keeps each deployment's policies, alerts and waiting tasks, and the gate's measured reach.

The limits that tasks last saw give way to the policy in force.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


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
