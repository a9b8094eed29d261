"""Gives each open window an outline, so that an admission need not read the others whole.

The windows that are open get none: an older worker may still be running, and it would not keep one up to date.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("dex_windows", sa.Column("outline", sa.Text))
