"""Logs a client's session in to Snowflake, with the gate's timeout, tag and warehouse."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.serialization import load_der_private_key

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Rules, Session, with_upper_case_names
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.core.snowflake.tags import query_tag
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.child.airflow_dex_logins import AS_WRITTEN
from airflow_dex.executions.connector import telling_of_resends
from airflow_dex.guard import display, parse_name

Arguments = dict[str, Any]
"""The connector's keyword arguments."""

Parameters = Callable[[], Arguments]
"""Returns fresh arguments for each login, since tokens expire."""

Connect = Callable[..., Any]

CAPABILITIES = "client_capabilities"
"""Our own argument, for a login's CLIENT_CAPABILITIES. The connector has none."""

_SECRETS = (
    "password",
    "token",
    "private_key",
    "private_key_file_pwd",
    "oauth_client_secret",
    "proxy_password",
)
_SHORTEST_KEY = 1024
"""Snowflake takes RSA keys of 2,048 bits or more, whose text is longer than this."""
_PIECE = slice(640, 704)
"""The eleventh line of a key in PEM, which is past the public part."""
_IDENTITY_AND_ADDRESS = frozenset(
    [
        *_SECRETS,
        *("account", "user", "region", "host", "port", "protocol", "authenticator", "private_key_file"),
        *("token_file_path", "oauth_client_id", "workload_identity_provider", "passcode", "no_proxy"),
        *(
            "proxy_host",
            "proxy_port",
            "proxy_user",
            "client_request_mfa_token",
            "client_store_temporary_credential",
        ),
    ]
)


class PrivateKey(bytes):
    """A key as the connector takes it, which remembers the secrets from which it was made."""

    written: Callable[[], Iterable[str | None]]
    """Gives the key's text and its passphrase."""

    @classmethod
    def of(cls, der: bytes, written: Callable[[], Iterable[str | None]]) -> PrivateKey:
        key = cls(der)
        key.written = written
        return key


class Login(NamedTuple):
    session: Session
    connection: Any
    """The connector's connection, not yet gated."""


def new_session(
    gate: Gate, rules: Rules, arguments: Arguments, warehouse: str | None, *, guesses: bool = False
) -> Session:
    """Build the gate's session state for a new login.

    `warehouse` is the one that the task names. The warehouse in `arguments` is what a stock task would use.
    """
    mode, usual = rules.account.mode, None if rules.keeps_warehouse else arguments.get("warehouse")
    chosen = None
    with mode.warn_on_refusal():
        chosen = warehouse_name(mode.warehouse(warehouse, usual))
    session = gate.login(rules, chosen, arguments.get("session_parameters") or {}, guesses=guesses)
    if session.warehouse and not warehouse:
        rules.account.note_needs(("usual_warehouse", session.warehouse))
    return session


def open_session(
    gate: Gate, rules: Rules, arguments: Arguments, warehouse: str | None, into: Connect | None = None
) -> Login:
    """Log in with the gate's parameters. `into` logs in a connection that the task has already made.

    A task's first login does not wait for the gate's own. It guesses the parameters, and is repeated if they prove
    wrong.
    """
    _connector()  # Before a second thread could import it too.
    if rules.account.mode.records and rules.account.read_ahead():
        login = _logged_in(
            gate, new_session(gate, rules, arguments, warehouse, guesses=True), arguments, into
        )
        with ExitStack() as on_wrong_guess:
            on_wrong_guess.callback(login.connection.close)
            if login.session.confirm(arguments.get("session_parameters") or {}):
                on_wrong_guess.pop_all()
                return login
    return _logged_in(gate, new_session(gate, rules, arguments, warehouse), arguments, into)


def _logged_in(gate: Gate, session: Session, arguments: Arguments, into: Connect | None) -> Login:
    given = arguments.get("session_parameters") or {}
    ours = session.login_parameters()
    kept = {key: value for key, value in given.items() if key.upper() not in ours}
    chosen = {"warehouse": session.warehouse and display(session.warehouse)} if session.pinned else {}
    backoff = telling_of_resends(arguments.get("backoff_policy") or _default_backoff())
    connection = log_in(
        {**arguments, **chosen, "session_parameters": kept | ours, "backoff_policy": backoff}, into
    )
    session.logged_in(connection)
    gate.holder.note_warehouse(session.warehouse)
    return Login(session, connection)


def open_for_client(gate: Gate, rules: Rules, parameters: Parameters, wanted: Arguments) -> Login:
    """Open a session for a client of the proxy. A warehouse that the client asks for counts as named by the task."""
    named = None if rules.keeps_warehouse else wanted.get("warehouse")
    return open_session(gate, rules, as_client_wants(parameters(), wanted), named)


def metadata_session(gate: Gate, parameters: Parameters, warehouse: str | None) -> MetadataSession:
    own: Arguments = {"warehouse": warehouse and display(warehouse), "session_parameters": {}}

    def connect() -> Any:
        connection = log_in({"network_timeout": 90, **parameters(), **own})
        connection.telemetry_enabled = False  # Sending it would take one more request at the end.
        return connection

    return MetadataSession(connect, query_tag(gate.task_key), gate.clock)


def log_in(arguments: Arguments, into: Connect | None = None) -> Any:
    """Log in past gate_all's patch of the connector."""
    if into:
        return into(**arguments)
    if hasattr(_connector().SnowflakeConnection, "dex_log_in"):
        arguments = {**arguments, AS_WRITTEN: True}
    if isinstance(key := arguments.get("private_key"), bytes):
        # The key was checked when it was first read. Given bytes, the connector checks it again, for 50 ms.
        key = load_der_private_key(key, None, unsafe_skip_rsa_key_validation=True)
        arguments = {**arguments, "private_key": key}
    if CAPABILITIES in arguments:
        return _log_in_with_capabilities(**arguments)
    return _connector().connect(**arguments)


def _log_in_with_capabilities(client_capabilities: Any, **arguments: Any) -> Any:
    """Log in for a client whose capabilities decide the form of Snowflake's replies."""

    class Connection(_connector().SnowflakeConnection):  # type: ignore[misc]
        def _authenticate(self, auth_instance: Any) -> None:
            update = partial(type(auth_instance).update_body, auth_instance)

            def update_body(body: dict[str, Any]) -> None:
                update(body)
                body["data"]["CLIENT_CAPABILITIES"] = client_capabilities

            auth_instance.update_body = update_body
            super()._authenticate(auth_instance)

    return Connection(**arguments)


def _connector() -> ModuleType:
    """Import the connector on first use. The import takes half a second, and some tasks never log in."""
    return import_module("snowflake.connector")


def _default_backoff() -> Any:
    return import_module("snowflake.connector.backoff_policies").exponential_backoff()


def warehouse_name(written: str | None) -> str | None:
    try:
        return parse_name(written)[-1] if written else None
    except ValueError as error:
        raise DexRefusal("warehouse_not_listed", f"The task's warehouse is not a name: {error}") from None


def as_client_wants(connections: Arguments, wanted: Arguments) -> Arguments:
    """Merge a client's arguments into the connection's, which keeps its account, user and credential.

    >>> as_client_wants({"user": "u", "role": "a"}, {"user": "x", "role": "b", "session_parameters": {"c": 1}})
    {'user': 'u', 'role': 'b', 'session_parameters': {'C': 1}}
    """
    parameters = with_upper_case_names(connections.get("session_parameters")) | with_upper_case_names(
        wanted.get("session_parameters")
    )
    return {**connections, **without_login(wanted), "session_parameters": parameters}


def without_login(arguments: Arguments) -> Arguments:
    return {
        key: value
        for key, value in arguments.items()
        if key not in _IDENTITY_AND_ADDRESS and value is not None
    }


def secrets_in(arguments: Arguments) -> set[str]:
    """Return the texts by which a copy of the login's secrets can be recognised."""
    found = [arguments.get(name) for name in _SECRETS]
    if isinstance(key := arguments.get("private_key"), bytes):
        found += [base64.b64encode(key).decode(), *(key.written() if isinstance(key, PrivateKey) else ())]
    return {mark for text in found if text and isinstance(text, str) for mark in _telltale_texts(text)}


def _telltale_texts(secret: str) -> set[str]:
    """The texts that identify a secret.

    A key may be copied with other line ends, on one line or in base64. A piece of one line survives each form.
    """
    if len(secret) < _SHORTEST_KEY:
        return {secret, secret.strip() or secret}
    pem = base64.b64decode(secret).decode() if secret.startswith("LS0tLS1CRUdJT") else secret  # -----BEGIN
    body = "".join(line for line in pem.split() if len(line) > 16)
    return {secret, body[_PIECE], base64.b64encode(pem.encode()).decode()[_PIECE]} - {""}


def packed(arguments: Mapping[str, Any]) -> str:
    """Encode the arguments as one word, which no shell or container runtime rewrites."""
    key = arguments.get("private_key")
    plain = {**arguments, "private_key": base64.b64encode(key).decode()} if key else arguments
    return base64.b64encode(json.dumps(plain, default=str).encode()).decode()


def unpacked(text: str) -> Arguments:
    """Decode arguments from the result of `packed`, or from plain JSON."""
    arguments: Arguments = json.loads(text if text.lstrip().startswith("{") else base64.b64decode(text))
    key = arguments.get("private_key")
    return {**arguments, "private_key": base64.b64decode(key)} if key else arguments
