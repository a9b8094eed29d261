"""The tokens that logins and renewals give out."""

from __future__ import annotations

import secrets
import time
from typing import Literal

from airflow_dex.sandbox.session import Session

Kind = Literal["session", "master", "id", "mfa"]
#: Seconds, as a login's reply states them. Only a session token's are enforced.
SESSION_VALIDITY, MASTER_VALIDITY = 3600, 14_400


class Tokens:
    def __init__(self) -> None:
        self.issued: dict[str, tuple[Kind, Session]] = {}
        #: Each session's one working token, and when it expires.
        self._current: dict[Session, tuple[str, float]] = {}

    def issue(self, kind: Kind, session: Session) -> str:
        """Issue a token. A new session token takes the place of the session's last one."""
        token = secrets.token_urlsafe()
        self.issued[token] = kind, session
        if kind == "session":
            self._current[session] = token, time.time() + SESSION_VALIDITY
        return token

    def owner(self, kind: Kind, token: str) -> Session | None:
        """The session that was given this token, whether or not the token still works."""
        found, session = self.issued.get(token, (None, None))
        return session if found == kind else None

    def works(self, session: Session, token: str) -> bool:
        current, expires = self._current.get(session, (None, 0.0))
        return token == current and time.time() < expires and not session.closed

    def expire(self) -> None:
        self._current.clear()
