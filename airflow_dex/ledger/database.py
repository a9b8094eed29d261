"""Connects to SQLite or Postgres, migrates it, and hands out transactions that run one at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, exc, inspect, make_url

from airflow_dex.exceptions import DexRefusal
from airflow_dex.ledger.schema import REVISION, VERSION_TABLE

_PATIENCE = 30
"""Seconds to wait for the lock. A worker that freezes while it holds the lock loses it sooner."""

_LOCK = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": f"SELECT set_config('lock_timeout', '{_PATIENCE}s', true), "
    "set_config('idle_in_transaction_session_timeout', '15s', true), "
    f"pg_advisory_xact_lock({int.from_bytes(b'dexledgr', 'big')})",
}


class Database:
    def __init__(self, url: str | URL) -> None:
        url = make_url(url)
        self._file = Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None
        if url.get_backend_name() == "sqlite":
            # The driver's own transaction handling is off, so that BEGIN IMMEDIATE is ours to send.
            options: dict[str, Any] = {"connect_args": {"timeout": _PATIENCE, "isolation_level": None}}
        else:
            patience = {"connect_timeout": "10", "tcp_user_timeout": "20000", "keepalives_idle": "10"}
            url = url.set(query={**patience, **url.query})
            options = {"isolation_level": "READ COMMITTED", "pool_pre_ping": True}
        self.engine = create_engine(url, hide_parameters=True, **options)
        if self._file:
            event.listen(self.engine, "connect", self._use_wal)
        self._migrated = False
        self._migrating = threading.Lock()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that no other writer overlaps."""
        with self.reading() as connection, self._locked(connection):
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            if self._file and not self._migrated:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            with self.engine.connect() as connection:
                if not self._migrated:
                    self._migrate(connection)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DexRefusal(
                "ledger_unreachable",
                f"The ledger cannot be used ({cause}). Billed work is refused until it is back: check "
                f"{self._file or 'the database of [dex] ledger_conn_id'}, then retry.",
            ) from None

    @contextmanager
    def _locked(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql(_LOCK[self.engine.dialect.name])
        yield
        connection.commit()

    def _use_wal(self, connection: Any, _: object) -> None:
        # SQLite does not wait its turn to change the journal mode; it fails.
        with FileLock(f"{self._file}.lock", timeout=_PATIENCE):
            connection.execute("PRAGMA journal_mode=WAL")

    def _migrate(self, connection: Connection) -> None:
        with self._migrating, self._locked(connection):
            exists = inspect(connection).has_table(VERSION_TABLE)
            found = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar() if exists else ""
            if found and found > REVISION:
                raise DexRefusal(
                    "ledger_too_new",
                    f"The ledger has format {found}, and this airflow-dex reads up to {REVISION}. "
                    "Upgrade airflow-dex on this host.",
                )
            if found != REVISION:
                _upgrade(connection)
        self._migrated = True


def _upgrade(connection: Connection) -> None:
    # Alembic takes long to import, and few tasks meet an old schema.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "airflow_dex.ledger:migrations")
    command.upgrade(config, "head")
