"""Roles and what they may do.

Unless the account has strict roles, a role that was never created holds whatever has not been revoked.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Protocol

from airflow_dex.sandbox import errors

#: The user that no privilege binds.
ADMIN = "ADMIN"
OWNERSHIP, IMPORTED = "OWNERSHIP", "IMPORTED PRIVILEGES"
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
    "DATABASE ROLE": ("USAGE",),
    "DATABASE": ("CREATE SCHEMA", "USAGE"),
    "SCHEMA": ("CREATE DBT PROJECT", "CREATE DYNAMIC TABLE", "CREATE TABLE", "CREATE VIEW", "USAGE"),
    "TABLE": ("DELETE", "INSERT", "SELECT", "TRUNCATE", "UPDATE"),
    "VIEW": ("SELECT",),
    "DYNAMIC TABLE": ("MONITOR", "OPERATE", "SELECT"),
    "DBT PROJECT": ("MONITOR", "USAGE"),
    "TASK": ("MONITOR", "OPERATE"),
}
#: The database roles of SNOWFLAKE, each with the views of ACCOUNT_USAGE that it alone opens.
VIEWERS = {
    "USAGE_VIEWER": (
        "SERVERLESS_TASK_HISTORY",
        "TASK_HISTORY",
        "WAREHOUSE_EVENTS_HISTORY",
        "WAREHOUSE_METERING_HISTORY",
    ),
    "GOVERNANCE_VIEWER": ("QUERY_HISTORY",),
    "SECURITY_VIEWER": ("SESSIONS",),
}
_RELATIONS = ("TABLE", "VIEW", "DYNAMIC TABLE")
_CONTAINERS = ("ACCOUNT", "DATABASE", "SCHEMA")

Path = tuple[str, ...]


@dataclass
class Role:
    holds_by_default: bool = True
    #: What GRANT and REVOKE have said, by privilege and the object's kind and path.
    decided: dict[tuple[str, str, Path], bool] = field(default_factory=dict)
    #: The role's privileges on new objects, by the objects' kind and their database or schema.
    future: dict[tuple[str, Path], set[str]] = field(default_factory=dict)
    #: The roles that have been granted to this role.
    inherits: set[str] = field(default_factory=set)
    created_on: float = field(default_factory=time.time)

    def holds(self, privilege: str, kind: str, path: Path) -> bool:
        if (decided := self.decided.get((privilege, kind, path))) is not None:
            return decided
        reads = privilege in ("USAGE", "SELECT") and kind != "WAREHOUSE"
        is_imported = reads and (IMPORTED, "DATABASE", path[:1]) in self.decided
        return self.holds_by_default or is_imported or (OWNERSHIP, kind, path) in self.decided

    def grant(self, privilege: str, kind: str, path: Path) -> None:
        self.decided[privilege, kind, path] = True

    def revoke(self, privilege: str, kind: str, path: Path) -> None:
        self.decided.pop((privilege, kind, path), None)
        if self.holds_by_default and privilege in PRIVILEGES[kind]:
            self.decided[privilege, kind, path] = False

    def take(self, kind: str, path: Path) -> dict[str, bool]:
        """Remove and return all that was decided about one object."""
        keys = ((privilege, kind, path) for privilege in (OWNERSHIP, *PRIVILEGES[kind]))
        return {key[0]: self.decided.pop(key) for key in keys if key in self.decided}


class Actor(Protocol):
    """What privileges depend on in a session."""

    user: str
    role: str
    has_secondary_roles: bool

    @property
    def temporary(self) -> Container[object]: ...


@dataclass(frozen=True)
class Access:
    """What a session may do under its current role. With no session, everything."""

    roles: defaultdict[str, Role] = field(default_factory=lambda: defaultdict(Role))
    session: Actor | None = None

    def may(self, privilege: str, kind: str, *path: str) -> bool:
        if self.session is None or self.session.user == ADMIN:
            return True
        if kind in _RELATIONS and path in self.session.temporary:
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
        public = self.roles.get("PUBLIC")
        names = [role, "PUBLIC"] if public and not public.holds_by_default else [role]
        for name in names:
            names.extend(self.roles[name].inherits.difference(names))
        return names

    def sees(self, kind: str, *path: str) -> bool:
        return any(self.may(privilege, kind, *path) for privilege in PRIVILEGES[kind])

    def require(self, privilege: str, kind: str, *path: str) -> None:
        if path and not self.sees(kind, *path):
            raise errors.missing(kind.title(), ".".join(path))
        if not self.may(privilege, kind, *path):
            raise errors.not_privileged(f"{kind.lower()} '{path[-1]}'" if path else "account")

    def require_usage_view(self, view: str) -> None:
        viewers = [name for name, views in VIEWERS.items() if view in views] or VIEWERS
        if not any(self.may("USAGE", "DATABASE ROLE", "SNOWFLAKE", name) for name in viewers):
            raise errors.missing("Object", f"SNOWFLAKE.ACCOUNT_USAGE.{view}")

    def own(self, kind: str, *path: str, grants_of: Path | None = None) -> None:
        """Give a new object its owner, and either a copy of another's grants or the future grants.

        What ADMIN creates under a role that could not have created it belongs to no role.
        """
        creator = self.roles[self.session.role] if self.session else None
        for role in list(self.roles.values()):
            copied = {
                each: True for each in PRIVILEGES[kind] if role.decided.get((each, kind, grants_of or ()))
            }
            taken = role.take(kind, path)
            revoked = {each: False for each, is_held in taken.items() if not is_held and role is not creator}
            role.decided |= {(each, kind, path): is_held for each, is_held in (revoked | copied).items()}
            if kind in _CONTAINERS:
                role.future = {key: each for key, each in role.future.items() if key[1][: len(path)] != path}
        if creator and self._could_create(kind, path):
            creator.grant(OWNERSHIP, kind, path)
        if not grants_of:
            self._apply_future_grants(kind, path)

    def exchange(self, kind: str, one: Path, other: Path) -> None:
        """Let grants follow their objects through a rename or a swap."""
        for role in list(self.roles.values()):
            for path, taken in ((other, role.take(kind, one)), (one, role.take(kind, other))):
                role.decided |= {(privilege, kind, path): is_held for privilege, is_held in taken.items()}

    def _could_create(self, kind: str, path: Path) -> bool:
        assert self.session, "only a session creates"
        privilege, container = f"CREATE {kind}", _CONTAINERS[len(path) - 1]
        return privilege not in PRIVILEGES[container] or any(
            self.roles[name].holds(privilege, container, path[:-1])
            for name in self._hierarchy(self.session.role)
        )

    def _apply_future_grants(self, kind: str, path: Path) -> None:
        """Give a new object its future grants. Any such grant in the schema overrides all those in the database."""
        roles = list(self.roles.values())
        is_in_schema = any(role.future.get((kind, path[:2])) for role in roles)
        for role in roles:
            for privilege in role.future.get((kind, path[:2] if is_in_schema else path[:1]), ()):
                role.grant(privilege, kind, path)
