"""Alembic's entry point. The caller holds the ledger's lock and passes its connection."""

from alembic import context

from airflow_dex.core.ledger.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
