"""Roles and what they may do. A role that was never created holds whatever has not been revoked."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_dex.sandbox import errors

if TYPE_CHECKING:
    from airflow_dex.sandbox.session import Session

#: The user that no privilege binds.
ADMIN = "ADMIN"
PRIVILEGES = {
    "ACCOUNT": (
        "CREATE DATABASE",
        "CREATE ROLE",
        "CREATE WAREHOUSE",
        "EXECUTE MANAGED TASK",
        "EXECUTE TASK",
        "MANAGE GRANTS",
    ),
    "WAREHOUSE": ("MODIFY", "MONITOR", "OPERATE", "USAGE"),
    "DATABASE": ("CREATE SCHEMA", "USAGE"),
    "SCHEMA": ("CREATE DYNAMIC TABLE", "CREATE TABLE", "CREATE VIEW", "USAGE"),
    "TABLE": ("DELETE", "INSERT", "SELECT", "TRUNCATE", "UPDATE"),
    "VIEW": ("SELECT",),
    "DYNAMIC TABLE": ("MONITOR", "OPERATE", "SELECT"),
    "TASK": ("MONITOR", "OPERATE"),
}


@dataclass
class Role:
    holds_by_default: bool = True
    #: What GRANT and REVOKE have said, by privilege and the object's kind and path.
    decided: dict[tuple[str, str, tuple[str, ...]], bool] = field(default_factory=dict)
    #: The roles that have been granted to this one.
    inherits: set[str] = field(default_factory=set)
    created_on: float = field(default_factory=time.time)

    def holds(self, privilege: str, kind: str, path: tuple[str, ...]) -> bool:
        return self.decided.get((privilege, kind, path), self.holds_by_default)


@dataclass(frozen=True)
class Access:
    """What a session may do under its current role. With no session, everything."""

    roles: defaultdict[str, Role] = field(default_factory=lambda: defaultdict(Role))
    session: Session | None = None

    def may(self, privilege: str, kind: str, *path: str) -> bool:
        if self.session is None or self.session.user == ADMIN:
            return True
        uses_all = self.session.has_secondary_roles and not privilege.startswith("CREATE")
        names = list(self.roles) if uses_all else self._hierarchy(self.session.role)
        return any(self.roles[name].holds(privilege, kind, path) for name in names)

    def has_role(self, name: str) -> bool:
        """Whether the role is one of the session's, or is inherited by one."""
        if self.session is None or self.session.has_secondary_roles:
            return name in self.roles
        return name in self._hierarchy(self.session.role)

    def _hierarchy(self, role: str) -> list[str]:
        names = [role]
        for name in names:
            names.extend(self.roles[name].inherits.difference(names))
        return names

    def sees(self, kind: str, *path: str) -> bool:
        return any(self.may(privilege, kind, *path) for privilege in PRIVILEGES[kind])

    def require(self, privilege: str, kind: str, *path: str) -> None:
        if path and not self.sees(kind, *path):
            raise errors.missing(kind.title(), ".".join(path))
        if not self.may(privilege, kind, *path):
            target = f"{kind.lower()} '{path[-1]}'" if path else "account"
            message = f"SQL access control error:\nInsufficient privileges to operate on {target}"
            raise errors.SqlError(3001, "42501", message)

    def revoke_from_all(self, kind: str, *path: str) -> None:
        for role in self.roles.values():
            for each in PRIVILEGES[kind]:
                if role.decided.get((each, kind, path)):
                    del role.decided[each, kind, path]

    def own(self, kind: str, *path: str) -> None:
        """Give the role every privilege on an object that it has just made."""
        if self.session:
            self.roles[self.session.role].decided |= {(each, kind, path): True for each in PRIVILEGES[kind]}
