"""Gates a login that brings its own credential, from the task's process or from a child of it.

The credential stays in this process's memory. The gate opens its own session with it, so it must be one that can log in
again without a person.
"""

from __future__ import annotations

import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from airflow.providers.common.compat.sdk import BaseHook
from airflow.sdk.log import mask_secret
from snowflake.connector.errors import DatabaseError, Error, OperationalError

from airflow_dex.core.gate.session import Rules
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.child.airflow_dex_logins import (
    Attempt,
    cloud_identity,
    has_plain_password,
    logs_in_alone,
)
from airflow_dex.executions.dbt import profile
from airflow_dex.executions.logins import Arguments, Login, open_for_client
from airflow_dex.executions.proxy import acceptor
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.integration.gate_all import refusals
from airflow_dex.integration.task import credentials, kinds
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.running import RunningTask

_DEFAULT = "snowflake_default"
_PASSPHRASES = ("private_key_file_pwd", "private_key_passphrase", "private_key_password")

_private_key = lru_cache(maxsize=8)(credentials.private_key)  # Checking a key takes 50 ms.
_lock = threading.Lock()


class _Unreachable(Exception):
    """The gate cannot log in with this credential. The message says why, and what to change."""


@dataclass
class _Identity:
    """A user and a role in an account."""

    conn_id: str
    """The Airflow connection whose policy applies."""
    login: Arguments
    """The login, with the latest credential, since tokens expire."""
    proved_password: str | None = None
    secret: str = ""

    def parameters(self) -> Arguments:
        return dict(self.login)


class OwnLogins:
    def __init__(self, task: RunningTask) -> None:
        self._task, self._context = task, refusals.gate_context()
        self._options = Options("write", kinds.option(task.ti.task, "budget"))
        self._identities: dict[tuple[Any, ...], _Identity] = {}

    @classmethod
    def of(cls, task: RunningTask) -> OwnLogins:
        with _lock:
            task.own_logins = task.own_logins or cls(task)
            return task.own_logins

    def log_in(self, attempt: Attempt) -> None:
        """Make a connection of the task's own process."""
        answer = attempt.negotiate(lambda asked: self.answer(asked, by_proxy=attempt.needs_proxy))
        if answer and attempt.needs_proxy:
            attempt.follow(answer)
        elif answer:
            conn_id, arguments = answer["conn_id"], attempt.arguments.copy
            with self._context.ignore_errors_if_observing(conn_id, but=Error):
                self._context.connect(
                    conn_id, arguments, self._options, keep_warehouse=True, into=attempt.log_in_with
                )
                return
            attempt.as_written()

    def answer(self, asked: dict[str, Any], *, by_proxy: bool = True) -> dict[str, Any]:
        """Tell `Attempt.negotiate` what to do. Raises DexRefusal if the work may not run."""
        token = asked["login"].get("session_token")
        if token and by_proxy and (proxy := self._context.proxy()).has_session(token):
            # A child rejoins a session that it has through us.
            rejoining = {"session_token": token, "master_token": token, **_address_of(proxy)}
            return {"proxy": rejoining, "for_dbt": {}, "enforces": True}
        identity = self._identity_of(asked["login"])
        try:
            with self._context.ignore_errors_if_observing(identity.conn_id, but=_Unreachable):
                if not refusals.can_gate(identity.conn_id, "connector", "proxy"):
                    return {}
                login = _usable(asked)
                if "password" in login and login["password"] != identity.proved_password:
                    if "has_mfa" not in asked:
                        return {"prove": True}
                    identity.proved_password = login["password"]
                identity.login = login
                with self._context.refusing(self._options):
                    self._open_gate_session(identity)
                    return self._invite(identity, asked) if by_proxy else {"conn_id": identity.conn_id}
        except _Unreachable as why:
            refusals.report(str(why), identity.conn_id)
            self._context.gate.holder.note_incomplete("not_recorded")
        return {}

    def _identity_of(self, login: Arguments) -> _Identity:
        key = tuple(str(login.get(name)) for name in ("account", "region", "host", "user", "role"))
        if key not in self._identities:
            self._identities.setdefault(key, _Identity(self._connection_for(login), {}))
        return self._identities[key]

    def _connection_for(self, login: Arguments) -> str:
        """Choose the Airflow connection to the login's account.

        A task cannot list Airflow's connections, so only those that the task or the policy names are tried.
        """
        named: list[str] = []
        with suppress(DexRefusal):
            files = self._context.live.in_force().files().values()
            named = [name for each in files for name in each.names("connections")]
        if not named:  # Then every connection has the same policy.
            return _DEFAULT
        alike = {}
        for conn_id in dict.fromkeys([*self._task.conn_ids, _DEFAULT, *named]):
            with suppress(Exception):
                found = None if set(conn_id) & set("*?[") else BaseHook.get_connection(conn_id)
                if found and _account_in(found.extra_dejson) == _account_in(login):
                    alike[conn_id] = str(found.login).upper() == str(login.get("user")).upper()
        return max(alike, key=alike.__getitem__, default=_DEFAULT)

    def _open_gate_session(self, identity: _Identity) -> None:
        try:
            self._context.account(identity.conn_id, identity.parameters).identify()
        except OperationalError:
            raise
        except DatabaseError as error:
            why = f"the gate cannot log in with its credential (error {error.errno}). {refusals.USE_A_KEY}"
            raise _Unreachable(why) from None

    def _invite(self, identity: _Identity, asked: dict[str, Any]) -> dict[str, Any]:
        context, proxy = self._context, self._context.proxy()
        rules = context.rules(context.account(identity.conn_id, identity.parameters), self._options)
        if not identity.secret:
            identity.secret = secrets.token_urlsafe(32)
            mask_secret(identity.secret)
        proxy.invite(partial(self._open, identity, replace(rules, keeps_warehouse=True)), identity.secret)
        proxy.dbt.is_full_refresh |= asked.get("is_full_refresh", False)
        self._task.has_clients = True
        return {
            "proxy": {"password": identity.secret, **_address_of(proxy)},
            "for_dbt": {profile.PORT: str(proxy.port), profile.SECRET: identity.secret},
            "enforces": rules.account.mode.enforces,
        }

    def _open(self, identity: _Identity, rules: Rules, wanted: Arguments, _: str) -> Login:
        return open_for_client(self._context.gate, rules, identity.parameters, wanted)


def _address_of(proxy: Proxy) -> Arguments:
    return {"host": acceptor.HOST, "port": proxy.port, "protocol": "http"}


def _usable(asked: dict[str, Any]) -> Arguments:
    """Return the connector's arguments for the gate's logins, with one credential."""
    login: Arguments = dict(asked["login"])
    if "fault" in asked:
        raise _Unreachable(f"its login cannot be read ({asked['fault']}). Pass the connector plain arguments")
    if key := login.get("private_key"):
        passphrase = next(filter(None, map(login.get, _PASSPHRASES)), None)
        try:
            der = _private_key(None, key, passphrase)
        except DexRefusal:
            raise _Unreachable("its private key cannot be loaded. Check the key and its passphrase") from None
        left_out = ("password", "private_key_file", *_PASSPHRASES)
        return {**{name: login[name] for name in login.keys() - left_out}, "private_key": der}
    if credentials.method(login) == "workload_identity" and asked["cloud"] != cloud_identity():
        raise _Unreachable(f"its process has another cloud identity than the task's. {refusals.USE_A_KEY}")
    if logs_in_alone(login):
        password = login.pop("password", None)
        return {"token": password, **login} if password else login
    if "session_token" in login:
        raise _Unreachable(
            f"it joins a session by its tokens, with which the gate cannot log in. {refusals.USE_A_KEY}"
        )
    if asked["is_async"]:
        raise _Unreachable(
            f"an asynchronous login with a password cannot be checked for MFA. {refusals.USE_A_KEY}"
        )
    if not has_plain_password(login) or asked.get("has_mfa"):
        raise _Unreachable(refusals.NEEDS_A_PERSON)
    return {"password": "", **login}


def _account_in(fields: Arguments) -> str:
    """The account's name in a login or a connection's extras, in a form that can be compared.

    >>> _account_in({"account": "My_Org-Prod.eu-west-1"}), _account_in({"extra__snowflake__account": "my-org-prod"})
    ('my-org-prod', 'my-org-prod')
    """
    account = fields.get("account") or fields.get("extra__snowflake__account")
    return str(account).lower().replace("_", "-").partition(".")[0]
