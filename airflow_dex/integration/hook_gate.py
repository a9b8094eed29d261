"""Gates each way in which a Snowflake hook logs in, for `DexSnowflakeHook` and for the stock hook under gate_all.

Each client is the stock one, with a gated connection under it. Only a URI that leaves the process needs the proxy.
DAG files import this module, so it imports the gate only when a hook logs in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import parent
from airflow_dex.integration.task.errors import unwrapping
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.wrap import overriding

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from airflow_dex.integration.task.gate_context import GateContext

Stock = Callable[..., Any]
Connect = Callable[[dict[str, Any]], Any]
"""Makes a gated connection from the connector's arguments. None leaves the login to the stock client."""

_IN_URI = ("account", "user", "database", "schema", "role")
_TO_PROXY = ("password", "host", "port", "protocol")

_by_uri: dict[tuple[Any, ...], Connect] = {}


@dataclass(frozen=True)
class HookGate:
    """Gates a hook's methods. Each public method replaces the one of the same name, which it receives as `stock`."""

    hook: Any
    options: Options
    find_context: Callable[[], GateContext]
    keeps_warehouse: bool = False
    """Stay on the warehouse that the login gives, and do not move to the policy's."""

    def get_conn(self, stock: Stock) -> Any:
        with self._logging_in():
            return self._connect() or stock()

    def get_sqlalchemy_engine(self, stock: Stock, engine_kwargs: dict[str, Any] | None = None) -> Engine:
        from sqlalchemy import event

        with self._logging_in():
            engine: Engine = stock(engine_kwargs)
        event.listen(engine, "do_connect", lambda _dialect, _record, _args, login: self._connect(login))
        if {"creator", "pool"} & set(engine_kwargs or ()):  # SQLAlchemy then leaves the login to the caller.
            event.listen(engine, "checkout", self._refuse_if_ungated)
        return engine

    def get_uri(self, stock: Stock) -> str:
        """Return a URI that leads to the proxy.

        Observe mode returns the stock URI, which may be meant for another host, and records this process's engines.
        """
        if not (self._observes() or parent.address):
            return self._proxy_uri()
        context = self.find_context()
        with self._logging_in():
            uri: str = stock()
        _gate_engines_of(uri, lambda login: self._connect(login) if self.find_context() is context else None)
        return uri

    def get_snowpark_session(self, stock: Stock) -> Any:
        with self._logging_in():
            if not (connection := self._connect({"paramstyle": "qmark", **self.hook._get_conn_params()})):
                return stock()
            with overriding(self.hook, _get_conn_params=lambda: {"connection": connection}):
                return stock()

    def get_df(self, stock: Stock, /, *args: Any, **kwargs: Any) -> Any:
        with unwrapping():
            return stock(*args, **kwargs)

    def get_df_by_chunks(self, stock: Stock, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with unwrapping():
            yield from stock(*args, **kwargs)

    @property
    def _context(self) -> GateContext:
        return self.find_context().in_this_process()

    def _observes(self) -> bool:
        return self._context.observes(self.hook.get_conn_id())

    def _goes_through_parent(self) -> bool:
        context = self._context  # First, since that is where a spawned process finds its parent.
        return bool(parent.address) and not context.observes(self.hook.get_conn_id())

    def _logging_in(self) -> AbstractContextManager[None]:
        if self._goes_through_parent():
            return parent.logging_in(self.hook, self.options, keeps_warehouse=self.keeps_warehouse)
        return nullcontext()

    def _connect(self, arguments: dict[str, Any] | None = None) -> Any:
        """Log in, by default with the connection's own arguments. None leaves the login to the stock client."""
        from airflow_dex.integration.task import logins

        if self._goes_through_parent():
            return parent.connect(arguments or self.hook._get_conn_params())
        return logins.connect(
            self._context, self.hook, self.options, arguments, keep_warehouse=self.keeps_warehouse
        )

    def _refuse_if_ungated(self, connection: Any, *_: object) -> None:
        if "cmd_query" not in getattr(connection, "__dict__", ()):  # The gate sets it on each connection.
            why = (
                "The engine's creator or pool has logged in past the gate. "
                "Have it call the hook's get_conn, or use connect_args, poolclass or the pool_ arguments."
            )
            self._context.refuse_ungated(DexRefusal("not_gated", why), self.hook.get_conn_id())

    def _proxy_uri(self) -> str:
        """A URI with the task's secret in place of the credential. It works on this host until the task ends.

        snowflake-sqlalchemy takes no protocol from a URI, so another process has to pass that by itself.
        """
        from airflow.sdk.log import mask_secret

        from airflow_dex.executions.logins import open_for_client
        from airflow_dex.executions.proxy import acceptor, environment
        from airflow_dex.integration.task.logins import parameters_of

        context, parameters = self._context, parameters_of(self.hook)
        with context.refusing(self.options):
            given = parameters()
            warehouse = given.get("warehouse") if self.keeps_warehouse else self.hook.warehouse
            rules = context.rules(context.account(self.hook.get_conn_id(), parameters), self.options)
            rules, proxy = replace(rules, keeps_warehouse=self.keeps_warehouse), context.proxy()
        secret = proxy.invite(lambda wanted, _: open_for_client(context.gate, rules, parameters, wanted))
        mask_secret(secret)
        environment.exempt_loopback()
        address = {"password": secret, "host": acceptor.HOST, "port": proxy.port}
        uri: str = self.hook._conn_params_to_sqlalchemy_uri(
            {**{key: given.get(key) for key in _IN_URI}, "warehouse": warehouse, **address}
        )

        def connect_directly(login: dict[str, Any]) -> Any:
            return self._connect(parameters() | {key: login[key] for key in login.keys() - _TO_PROXY})

        _gate_engines_of(uri, connect_directly)
        return uri


def _gate_engines_of(uri: str, connect: Connect) -> None:
    """Gate any engine that this process makes from the URI."""
    from sqlalchemy import make_url

    url = make_url(uri)
    _by_uri[url.username, url.password or None] = connect
    _listen_to_every_engine()


@cache
def _listen_to_every_engine() -> None:
    from sqlalchemy import Engine, event

    def connect(dialect: Any, _record: Any, _args: Any, login: dict[str, Any]) -> Any:
        gated = dialect.name == "snowflake" and _by_uri.get(
            (login.get("user"), login.get("password") or None)
        )
        return gated(login) if gated else None

    event.listen(Engine, "do_connect", connect)
