"""Gives the claims on a warehouse's size a table of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "dex_resizes",
        sa.Column("place", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    claims = "FROM dex_baselines WHERE substr(name, 1, 7) = 'resize/'"
    op.execute(f"INSERT INTO dex_resizes (place, body) SELECT account || substr(name, 7), body {claims}")
    op.execute(f"DELETE {claims}")
