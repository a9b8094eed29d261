"""The sandbox as its users see it."""

from __future__ import annotations

import itertools
import json
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import snowflake.connector

from airflow_dex.core.snowflake import assumptions
from airflow_dex.sandbox import credentials, fixtures
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data import tpch
from airflow_dex.sandbox.data.catalog import Catalog, Database
from airflow_dex.sandbox.data.engine import Engine
from airflow_dex.sandbox.records import Login, Statement
from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse
from airflow_dex.sandbox.wire.app import create_app
from airflow_dex.sandbox.wire.server import Server

LOOPBACK = "127.0.0.1"
_WAREHOUSES = {"TRANSFORMING_XS": "X-Small", "TRANSFORMING_XL": "X-Large"}
_CONTEXT = {"warehouse": "TRANSFORMING_XS", "database": "ANALYTICS", "role": "TRANSFORMER"}
_OFFLINE = {
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "False",
}
_NUMBERS = itertools.count(1)
_SLOW_RESUME, _COUNT_LAG = 2.0, 2.0


class Sandbox:
    """A local Snowflake account, served while the ``with`` block lasts.

    :param auto_suspend: AUTO_SUSPEND of both warehouses. 0 is never.
    :param suspend_check: Seconds between checks for idle warehouses. With 0, a warehouse suspends exactly on time.
    :param scale: The TPC-H scale factor of SNOWFLAKE_SAMPLE_DATA.TPCH_SF1.
    :param host: The address to listen on. Any credential logs in, so keep it private.
    :param port: 0 lets the OS choose.
    :param directory: Where ``ca.pem`` and ``rsa_key.p8`` are written. Temporary by default.
    :param names: More host names for the certificate. ``env`` names the first.
    :param account: The account's name. By default, each sandbox in a process has its own.
    :param passphrase: What the private key is encrypted with.
    :param hidden_columns: Columns that SHOW leaves out, as on other editions.
    :param scale_in: Seconds for which an extra cluster stays up once it is not needed.
    :param readings: For each assumption about Snowflake, a reading to follow in place of the default.
    :param strict_roles: Start every role with no privilege, TRANSFORMER included.
    """

    def __init__(
        self,
        auto_suspend: int = 60,
        suspend_check: float = 30,
        *,
        scale: float = 0.01,
        host: str = LOOPBACK,
        port: int = 0,
        directory: str | Path | None = None,
        names: Sequence[str] = (),
        account: str | None = None,
        passphrase: str = "sandbox-key-passphrase",
        hidden_columns: Collection[str] = (),
        scale_in: float = 120,
        readings: Mapping[str, str] | None = None,
        strict_roles: bool = False,
    ) -> None:
        self.host = host
        self.port = port
        self.account = (account or f"SANDBOX{next(_NUMBERS)}").upper()
        self.passphrase = passphrase
        self._scale = scale
        self._connections: list[snowflake.connector.SnowflakeConnection] = []
        self._directory = directory
        self._names = [*names, *([] if host in ("0.0.0.0", "::") else [host]), LOOPBACK, "localhost"]
        self._options: dict[str, Any] = {
            "auto_suspend": auto_suspend,
            "suspend_check": suspend_check,
            "hidden_columns": hidden_columns,
            "scale_in": scale_in,
            "readings": assumptions.readings(readings),
            "strict_roles": strict_roles,
        }

    def __enter__(self) -> Sandbox:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dex-sandbox-")))
            self.directory = Path(self._directory or scratch).absolute()
            self.directory.mkdir(parents=True, exist_ok=True)
            self.data_directory = scratch / "tpch"
            tpch.generate(self.data_directory, self._scale)
            self._engine = Engine()
            stack.callback(self._engine.close)
            self._sample_data = tpch.load(self._engine, self.data_directory)
            self._engine.seal()
            self._state = self._new_account(**self._options)

            # Not every driver can be given a CA, so chunks come without TLS to a client on this machine.
            local = self.host in (LOOPBACK, "localhost", "::1")
            app = create_app(lambda: self._state, lambda: self.plain_url if local else self.url)
            certificate = credentials.write_certificate(scratch / "server.pem", self._names)
            secure = Server(app, self.host, self.port, certificate)
            stack.callback(secure.close)
            # The connector takes a CA only from the environment, so connect() has a port without TLS.
            plain = Server(create_app(lambda: self._state, lambda: self.plain_url), LOOPBACK, 0)
            stack.callback(plain.close)
            stack.callback(lambda: self._close(self._state))
            self.port, self._plain_port = secure.port, plain.port
            self.ca_file = credentials.write_authority(self.directory / "ca.pem")
            self.key_file = credentials.write_user_key(self.directory / "rsa_key.p8", self.passphrase)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def env(self) -> dict[str, str]:
        """The variables that a client process needs."""
        extra = {"account": self.account, "host": self._names[0], "port": self.port, **_CONTEXT}
        connection = {
            "conn_type": "snowflake",
            "login": "AIRFLOW",
            "password": self.passphrase,
            "schema": "PUBLIC",
            "extra": {**extra, "private_key_file": str(self.key_file)},
        }
        return {
            "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": json.dumps(connection),
            "REQUESTS_CA_BUNDLE": str(self.ca_file),
            **_OFFLINE,
        }

    @property
    def url(self) -> str:
        """Where /api/v2 is served. Its certificate is signed by ``ca_file``."""
        return f"https://{self._names[0]}:{self.port}"

    @property
    def plain_url(self) -> str:
        """The same endpoints, on loopback and without TLS."""
        return f"http://{LOOPBACK}:{self._plain_port}"

    def connect(self, **overrides: Any) -> snowflake.connector.SnowflakeConnection:
        """A plain connection as the user ADMIN. It needs nothing from ``env``, and closes with the sandbox."""
        address = {"account": self.account, "host": LOOPBACK, "port": self._plain_port, "protocol": "http"}
        login = {"user": "ADMIN", "password": "sandbox", "schema": "PUBLIC", **_CONTEXT}
        offline = {"platform_detection_timeout_seconds": 0.0, "disable_ocsp_checks": True}
        connection = snowflake.connector.connect(**{**address, **login, **offline, **overrides})
        self._connections.append(connection)
        return connection

    def statements(self) -> list[Statement]:
        """Every statement so far, oldest first."""
        with self._state.changed:
            return [query.record() for query in self._state.queries.values()]

    def logins(self) -> list[Login]:
        return list(self._state.logins)

    def open_sessions(self) -> list[int]:
        """The ids of the drivers' sessions that have not logged out or been aborted, oldest first."""
        sessions = dict.fromkeys(session for _, session in list(self._state.tokens.issued.values()))
        return [session.id for session in sessions if not session.closed]

    def heartbeats(self) -> list[int]:
        """The session id of each heartbeat that was accepted, oldest first."""
        return list(self._state.heartbeats)

    def tokens(self) -> set[str]:
        """Every session, master, ID and MFA token issued so far, expired or not."""
        return set(self._state.tokens.issued)

    def expire_tokens(self) -> None:
        """Expire every session token. The sessions live on, and their master tokens can renew them."""
        self._state.tokens.expire()

    def billed_seconds(self, warehouse: str) -> float:
        """Cluster-seconds, at least 60 for each resume. A tail still to come counts as AUTO_SUSPEND."""
        with self._state.changed:
            return sum(each.billed_seconds(time.time()) for each in self._metered(warehouse))

    def credits(self, warehouse: str) -> float:
        """The credits for ``billed_seconds``, at the rates that applied."""
        with self._state.changed:
            return sum(each.credits(time.time()) for each in self._metered(warehouse))

    def serverless_credits(self) -> float:
        """What serverless tasks have cost so far."""
        with self._state.changed:
            runs = (run for graph in self._state.graph_runs for run in graph.runs.values())
            return sum(run.serverless_credits(time.time()) for run in runs)

    def set_up(self, *statements: str) -> None:
        """Run statements that need no warehouse, such as grants, as ADMIN. They leave no login and no history."""
        fixtures.set_up(self._state, statements)

    def add_tables(self, schema: str, names: Iterable[str], columns: str = "id int") -> None:
        """Add empty tables quickly. ``schema`` and ``columns`` are SQL, and ``names`` are exact."""
        fixtures.add_tables(self._state, schema, names, columns)

    def add_history(
        self,
        warehouse: str,
        start: datetime | float,
        seconds: float,
        *,
        query_tag: str = "",
        sql: str = "",
        acceleration: float | None = None,
        credits: float | None = None,
        query_id: str | None = None,
        session_id: int | None = None,
        root_query_id: str | None = None,
        free: bool = False,
        user: str | None = None,
        driver: str = "",
    ) -> None:
        """Add a statement to the past, for ACCOUNT_USAGE. It ran on the warehouse as that is set up now.

        ``acceleration`` is the credits that query acceleration cost it, and ``credits`` what it cost on an adaptive
        warehouse. ``root_query_id`` names the added statement that it was a step of. A ``free`` statement only had
        the warehouse as its session's, and did not use it.
        """
        began = start.timestamp() if isinstance(start, datetime) else start
        query = fixtures.add_history(
            self._state, self._metered(warehouse)[-1], began, seconds, query_tag, sql, free
        )
        query.acceleration, query.credits, query.id = acceleration, credits, query_id or query.id
        query.session = replace(
            query.session, id=session_id or query.session.id, user=user or query.session.user, driver=driver
        )
        if root_query_id:
            query.parent = next((each for each in self._state.past_queries if each.id == root_query_id), None)

    def add_task_history(
        self, root: str, start: float, seconds: Mapping[str, float], scheduled_from: str = "EXECUTE TASK"
    ) -> None:
        """Add a run of an existing task graph to the past, for the two task views of ACCOUNT_USAGE.

        ``seconds`` has each task's exact name, the root's first. The tasks ran one after another.
        """
        fixtures.add_task_history(self._state, root, start, seconds, scheduled_from)

    def refuse_logins(self, user: str, times: float = float("inf")) -> list[str]:
        """Take a user's next credentials to be wrong. The list that is returned grows with each refused login."""
        self._state.refused_logins[user] = (times, refused := list[str]())
        return refused

    def enrol_in_mfa(self, user: str) -> None:
        """Have DESCRIBE USER show that a user has MFA. Its logins are accepted as before."""
        self._state.users_with_mfa.add(user)

    def dbt_project(self, name: str, warehouse: str, statements: Sequence[str]) -> None:
        """Say what EXECUTE DBT PROJECT runs, and on which warehouse. Creates the project if needed."""
        fixtures.dbt_project(self._state, name, warehouse, statements)

    def stage_file(self, stage: str, path: str, content: str | bytes) -> None:
        """Put a file in a stage, which is created if needed."""
        fixtures.stage_file(
            self._state, stage, path, content.encode() if isinstance(content, str) else content
        )

    def fail_next_reply(
        self, status: int | None = None, *, to: Literal["submit", "poll", "cancel"] = "submit"
    ) -> None:
        """Carry out the next such request to /api/v2, then answer ``status`` or, by default, hang up."""
        self._state.spoiled_replies[to].append(status)

    def reset(
        self,
        auto_suspend: int | None = None,
        suspend_check: float | None = None,
        *,
        hidden_columns: Collection[str] | None = None,
        scale_in: float | None = None,
        readings: Mapping[str, str] | None = None,
        strict_roles: bool | None = None,
    ) -> None:
        """End every session and start afresh. What is not given goes back to the constructor's value."""
        chosen = assumptions.readings({**self._options["readings"], **(readings or {})})
        values = (auto_suspend, suspend_check, hidden_columns, scale_in, chosen, strict_roles)
        given = zip(self._options, values, strict=True)
        options: dict[str, Any] = self._options | {name: value for name, value in given if value is not None}
        old, self._state = self._state, self._new_account(**options)
        self._close(old)

    def _close(self, account: Account) -> None:
        account.close()
        while self._connections:
            self._connections.pop().close(retry=False)

    def _new_account(
        self,
        auto_suspend: int,
        suspend_check: float,
        hidden_columns: Collection[str],
        scale_in: float,
        readings: Mapping[str, str],
        strict_roles: bool,
    ) -> Account:
        catalog = Catalog(self._engine, {"ANALYTICS": Database(), "SNOWFLAKE_SAMPLE_DATA": self._sample_data})
        timing = Timing(
            time.time(),
            suspend_check,
            scale_in,
            resume=0 if readings["resume"] == "instant" else _SLOW_RESUME,
            stamps_first=readings["resume"] == "slow_stamped_first",
            count_lag=_COUNT_LAG if readings["running"] == "lags" else 0,
            suspend_stamps=readings["updated_on"],
        )
        account = Account(self.account, catalog, timing, hidden_columns, readings, strict_roles)
        for name, size in _WAREHOUSES.items():
            account.add_warehouse(name, Settings(size=size, generation="1", auto_suspend=auto_suspend))
        return account

    def _metered(self, name: str) -> list[Warehouse]:
        for spelling in (name, name.upper()):
            if found := [warehouse for warehouse in self._state.metered if warehouse.name == spelling]:
                return found
        raise KeyError(f"The sandbox has had no warehouse named {name}")
