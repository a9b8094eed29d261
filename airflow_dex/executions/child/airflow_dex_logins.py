"""Catches each login of Snowflake's connector, and asks the task what to do with it.

The task's own process uses this module too. A child sends its credential to the task, and then logs in to the task's
proxy. The task's answer has one of these keys, or none if the login is to be made as it was written:

    prove    log in once as written, and say whether the user has MFA
    proxy    the connector's arguments that lead to the proxy
    refusal  why the work may not run
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import socket
import sys
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType

    Ask = Callable[[dict[str, Any]], dict[str, Any]]

AS_WRITTEN = "dex_as_written"
"""The argument that makes a patched connector log in as written. The gate's own logins pass it."""

_TASK_HAS_ENDED = (
    "[stopped] The Airflow task that started this process has ended, and its connections with it."
)

LOOPBACK = "127.0.0.1"
IS_DBT = re.compile(r"(?<![a-z])dbt(?![a-z])", re.IGNORECASE)

_CREDENTIALS = (
    r"password.*|passcode.*|.*token(_file_path)?|private_key.*|auth(enticator|_class)|oauth_.*|workload_identity.*"
    r"|wif_host|okta_username|mfa_callback|external_session_id|client_store_temporary_credential"
)
_REPLACED = re.compile(rf"{_CREDENTIALS}|host|port|protocol|region|server_url|ssl")
_ALSO_SENT = re.compile(
    r"account|user|role|database|schema|proxy_.*|no_proxy|.*ocsp_(checks|fail_open)|insecure_mode|cert_revocation.*"
    r"|(login|network|socket)_timeout|platform_detection_timeout_seconds|server_session_keep_alive"
)
_WITH_A_TOKEN = ("oauth", "oauth_client_credentials", "programmatic_access_token", "workload_identity")
_WORKS_ONCE = (
    "passcode",
    "passcode_in_password",
    "mfa_callback",
    "password_callback",
    "auth_class",
    "session_token",
)
_CLOUD_VARIABLE = re.compile("(AWS|AZURE|GOOGLE|IDENTITY|MANAGED_IDENTITY)_")


def patch(connector: ModuleType, log_in: Callable[[Attempt], None]) -> None:
    """Route each new connection of the connector module through `log_in`. A later call only replaces `log_in`."""
    kind = getattr(connector, "SnowflakeConnection", None) or connector.Connection
    is_patched, kind.dex_log_in = "dex_log_in" in vars(kind), staticmethod(log_in)
    if is_patched:
        return
    stock, is_async = kind.__init__, connector.__name__.endswith(".aio")

    @wraps(stock)
    def construct(connection: Any, *args: Any, **kwargs: Any) -> None:
        is_gate_login = kwargs.pop(AS_WRITTEN, False)
        attempt = Attempt(connection, stock, args, kwargs, is_async=is_async)
        if is_gate_login:
            attempt.as_written()
        else:
            kind.dex_log_in(attempt)

    kind.__init__ = construct


class Attempt:
    """One call of a connection's constructor."""

    def __init__(
        self,
        connection: Any,
        stock: Callable[..., None],
        args: Any,
        kwargs: dict[str, Any],
        *,
        is_async: bool,
    ) -> None:
        self.connection, self._stock, self._args, self.given = connection, stock, args, kwargs
        self._is_async = is_async
        self.arguments: dict[str, Any] = {}
        """The given arguments, merged with their entry in `connections.toml`. `negotiate` sets them."""

    @property
    def needs_proxy(self) -> bool:
        """Whether the login must use the proxy, which alone protects dbt's tables and gates an async connection."""
        return self._is_async or self._is_dbt

    @property
    def _is_dbt(self) -> bool:
        return bool(IS_DBT.search(str(self.arguments.get("application"))))

    def as_written(self) -> None:
        self._stock(self.connection, *self._args, **self.given)

    def log_in_with(self, **arguments: Any) -> Any:
        self._stock(self.connection, **arguments)
        return self.connection

    def negotiate(self, ask: Ask) -> dict[str, Any] | None:
        """Return the task's answer. None if the connection has been made as it was written."""
        try:
            self.arguments = self._resolved()
            asked = {
                "login": _for_the_task(self.arguments),
                "cloud": cloud_identity(),
                "is_async": self._is_async,
            }
            if self._is_dbt:
                flags = getattr(sys.modules.get("dbt.flags"), "get_flags", lambda: None)()
                asked["is_full_refresh"] = bool(getattr(flags, "FULL_REFRESH", False))
        except Exception as error:  # The connector will most likely fail too, and in its own words.
            asked = {"login": {}, "fault": type(error).__name__}
        answer = ask(asked)
        if not answer:
            self.as_written()
            return None
        if "prove" not in answer:
            return answer
        self.as_written()
        answer = {"refusal": ""}
        try:
            answer = ask({**asked, "has_mfa": self._has_mfa()})
        finally:
            if answer:
                self.connection.close()
        return answer or None

    def follow(self, answer: dict[str, Any]) -> None:
        """Log in to the task's proxy, or raise its refusal as the connector's error."""
        if "refusal" in answer:
            raise _error(answer["refusal"])
        kept = {key: value for key, value in self.arguments.items() if not _REPLACED.fullmatch(key)}
        if getproxies() or kept.get("proxy_host"):
            for name in ("no_proxy", "NO_PROXY"):
                os.environ[name] = _with_loopback(os.environ.get(name) or getproxies().get("no"))
        if kept.get("proxy_host"):
            kept["no_proxy"] = _with_loopback(kept.get("no_proxy") or os.environ["no_proxy"])
        if "snowflake.connector.backoff_policies" in sys.modules:  # Before connector 5, retries have no end.
            kept["backoff_policy"] = partial(_retry_pauses, answer["proxy"]["port"])
        try:
            self.log_in_with(**{**kept, "user": kept.get("user") or "unnamed", **answer["proxy"]})
        except Exception:
            if answer["enforces"]:
                raise
            self.as_written()
            return
        if self._is_dbt:
            os.environ.update(answer["for_dbt"])
            _load_dbt_plugin()

    def needs_a_person(self) -> bool:
        """Whether logging this open connection in again could ask for MFA or SSO."""
        login = {key: value for key, value in self._resolved().items() if value}
        return not logs_in_alone(login) and (not has_plain_password(login) or self._has_mfa())

    def _resolved(self) -> dict[str, Any]:
        given = dict(zip(("connection_name", "connections_file_path"), self._args), **self.given)  # noqa: B905
        config = given.pop("config", None)
        if config is not None:  # Connector 5 takes its arguments as one object too.
            usual = vars(type(config)())
            changed = {key: value for key, value in vars(config).items() if value != usual.get(key)}
            given = {
                **{k: v for k, v in changed.items() if k[0] != "_"},
                **changed.get("_extra", {}),
                **given,
            }
        name, path = given.pop("connection_name", None), given.pop("connections_file_path", None)
        if name is None and given:
            return given
        settings = import_module("snowflake.connector.config_manager").CONFIG_MANAGER
        entries = _read_toml(Path(path)) if path else settings["connections"]
        return {**entries[name or settings["default_connection_name"]], **given}

    def _has_mfa(self) -> bool:
        """Whether the user has MFA. Any role may describe its own user, and no answer counts as MFA."""
        with suppress(Exception), self.connection.cursor() as cursor:
            user = cursor.execute("select current_user()").fetchone()[0].replace('"', '""')
            rows = cursor.execute(f'describe user "{user}"').fetchall()
            # Snowflake's manual has the value in the second column in one place, and in the third in another.
            return any(
                row[0] in ("HAS_MFA", "EXT_AUTHN_DUO") and "true" in str(row[1:3]).lower() for row in rows
            )
        return True


class Task:
    """A child's channel to its task. `address` holds a port, the child's secret and the task's proof of identity."""

    def __init__(self, address: str) -> None:
        self._port, self._secret, self._proof = address.split(":")
        # A child that imports Airflow has two copies of this module, so the connector's module keeps the set.
        self._enforcing: set[str] = vars(sys.modules["snowflake.connector"]).setdefault(
            "dex_enforcing", set()
        )
        """The proofs of the tasks that have answered in enforce mode."""

    def log_in(self, attempt: Attempt) -> None:
        answer = attempt.negotiate(self._ask)
        if answer:
            if answer.get("enforces", True):
                self._enforcing.add(self._proof)
            attempt.follow(answer)

    def _ask(self, asked: dict[str, Any]) -> dict[str, Any]:
        # Another process may have the port by now, so the credential waits for the proof.
        with suppress(OSError, ValueError), socket.socket() as line:
            line.settimeout(None)
            line.connect((LOOPBACK, int(self._port)))
            with line.makefile("rw", encoding="utf-8") as text:
                print(self._secret, file=text, flush=True)
                if text.readline(100).strip() == self._proof:
                    print(json.dumps(asked), file=text, flush=True)
                    return dict(json.loads(text.readline()))
        if self._proof in self._enforcing:
            return {"refusal": _TASK_HAS_ENDED}
        return {}


def logs_in_alone(login: dict[str, Any]) -> bool:
    """Whether a login has a key or a token, and so never asks a person."""
    has_key = "private_key" in login or "private_key_file" in login
    return has_key or str(login.get("authenticator")).lower() in _WITH_A_TOKEN


def has_plain_password(login: dict[str, Any]) -> bool:
    """Whether a login shows no sign of MFA or SSO. Its user may still have MFA."""
    return str(login.get("authenticator", "snowflake")).lower() == "snowflake" and not any(
        map(login.get, _WORKS_ONCE)
    )


def cloud_identity() -> str:
    """Digest the variables by which a workload identity is chosen."""
    found = sorted(each for each in os.environ.items() if _CLOUD_VARIABLE.match(each[0]))
    return hashlib.sha256(repr(found).encode()).hexdigest()


def _for_the_task(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the login's identity and address as JSON. Files are read here, since the task may not see them."""
    login = {
        key: value
        for key, value in arguments.items()
        if value not in (None, "") and (_REPLACED.fullmatch(key) or _ALSO_SENT.fullmatch(key))
    }
    if "token_file_path" in login:
        login["token"] = Path(login.pop("token_file_path")).read_text()
    key = login.get("private_key")
    if not key and "private_key_file" in login:
        key = Path(login["private_key_file"]).read_bytes()
    if hasattr(key, "private_bytes"):
        from cryptography.hazmat.primitives import serialization as forms

        key = key.private_bytes(forms.Encoding.DER, forms.PrivateFormat.PKCS8, forms.NoEncryption())  # type: ignore[union-attr]
    if key:
        login["private_key"] = base64.b64encode(key).decode() if isinstance(key, bytes) else key
    corporate = getproxies().get("https")
    if corporate and not proxy_bypass(str(login.get("host") or f"{login['account']}.snowflakecomputing.com")):
        url = urlsplit(corporate if "://" in corporate else f"//{corporate}")
        way = {
            "host": url.hostname,
            "port": str(url.port or 80),
            "user": url.username,
            "password": url.password,
        }
        login.update({f"proxy_{name}": value for name, value in way.items()})
    return dict(
        json.loads(json.dumps(login, default=lambda each: each.decode() if isinstance(each, bytes) else True))
    )


def _error(message: str) -> Exception:
    """Build the connector's own error, with the number that the proxy gives a refusal."""
    error: Exception = sys.modules["snowflake.connector"].errors.DatabaseError(msg=message, errno=99999)
    return error


def _retry_pauses(port: int) -> Iterator[int]:
    """Yield the seconds between a request's retries."""
    yield 1
    while True:
        try:
            socket.create_connection((LOOPBACK, port)).close()
        except ConnectionRefusedError:
            raise _error(_TASK_HAS_ENDED) from None
        yield 1


def _with_loopback(hosts: Any) -> str:
    listed = [each for each in (hosts.split(",") if isinstance(hosts, str) else hosts or ()) if each]
    return ",".join(listed if LOOPBACK in listed or "*" in listed else [*listed, LOOPBACK])


def _read_toml(path: Path) -> Any:
    reader = import_module("tomllib" if sys.version_info >= (3, 11) else "tomlkit")
    return reader.loads(path.read_text(encoding="utf-8"))


def _load_dbt_plugin() -> None:
    """Load our dbt plugin. dbt logs in before its first node starts, so the login is early enough."""
    runner = getattr(sys.modules.get("dbt.task.runnable"), "GraphRunnableTask", None)
    if runner and not hasattr(runner.call_runner, "tells_dex"):
        spec: Any = PathFinder.find_spec(
            "dbt_airflow_dex", [str(Path(__file__).parents[1] / "dbt" / "plugin")]
        )
        spec.loader.exec_module(module_from_spec(spec))
