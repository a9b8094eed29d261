"""The clients that a hook makes besides a connection: SQLAlchemy engines, URIs and Snowpark sessions.

Each is the stock one, with a gated connection under it. Only a URI that leaves the process needs the proxy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow_dex.integration.wrap import overriding

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from airflow_dex.integration.task.gate_context import GateContext
    from airflow_dex.integration.task.options import Options

Connect = Callable[[dict[str, Any]], Any]
"""Makes a gated connection from the connector's arguments. None leaves the login to the stock client."""

_IN_URI = ("account", "user", "database", "schema", "role")
_TO_PROXY = ("password", "host", "port", "protocol")

_by_uri: dict[tuple[Any, ...], Connect] = {}


def gate_engine(engine: Engine, connect: Connect) -> Engine:
    from sqlalchemy import event

    event.listen(engine, "do_connect", lambda _dialect, _record, _args, arguments: connect(arguments))
    return engine


def snowpark_session(stock: Callable[[], Any], hook: Any, connect: Connect) -> Any:
    if not (connection := connect({"paramstyle": "qmark", **hook._get_conn_params()})):
        return stock()
    with overriding(hook, _get_conn_params=lambda: {"connection": connection}):
        return stock()


def proxy_uri(
    hook: Any, gate_context: GateContext, options: Options, connect: Connect, *, keep_warehouse: bool = False
) -> str:
    """It has the task's secret in place of the credential, and works on this host until the task ends.

    snowflake-sqlalchemy takes no protocol from a URI, so another process has to pass that by itself.
    """
    from airflow.sdk.log import mask_secret

    from airflow_dex.executions.logins import open_for_client
    from airflow_dex.executions.proxy import environment
    from airflow_dex.integration.task.logins import parameters_of

    parameters, conn_id = parameters_of(hook), hook.get_conn_id()
    with gate_context.refusing(options):
        given = parameters()
        warehouse = given.get("warehouse") if keep_warehouse else hook.warehouse
        rules = gate_context.rules(gate_context.account(conn_id, parameters), options)
        rules, proxy = replace(rules, keeps_warehouse=keep_warehouse), gate_context.proxy()
    mask_secret(
        secret := proxy.invite(
            lambda wanted, _: open_for_client(gate_context.gate, rules, parameters, wanted)
        )
    )
    environment.exempt_loopback()
    address = {"password": secret, "host": environment.HOST, "port": proxy.port}
    uri: str = hook._conn_params_to_sqlalchemy_uri(
        {**{key: given.get(key) for key in _IN_URI}, "warehouse": warehouse, **address}
    )

    def directly(arguments: dict[str, Any]) -> Any:
        return connect(
            {**parameters(), **{key: value for key, value in arguments.items() if key not in _TO_PROXY}}
        )

    gate_engines_of(uri, directly)
    return uri


def gate_engines_of(uri: str, connect: Connect) -> None:
    """Any engine that this process makes from the URI."""
    from sqlalchemy import make_url

    url = make_url(uri)
    _by_uri[url.username, url.password or None] = connect
    _listen_to_every_engine()


@cache
def _listen_to_every_engine() -> None:
    from sqlalchemy import Engine, event

    def connect(dialect: Any, _record: Any, _args: Any, arguments: dict[str, Any]) -> Any:
        gated = dialect.name == "snowflake" and _by_uri.get(
            (arguments.get("user"), arguments.get("password") or None)
        )
        return gated(arguments) if gated else None

    event.listen(Engine, "do_connect", connect)
