"""What a role holds, itself or through the roles that are granted to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.snowflake.grants import Grant
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, parse_name, quote
from airflow_dex.tools.dbt.listing import NOT_THERE

_BY_MANAGE_WAREHOUSES = ("MODIFY", "MONITOR", "OPERATE")


_Privilege = tuple[str, str, str]
"""A privilege, the kind of its object, and the object's name without quotes."""


class _Held(NamedTuple):
    roles: list[str]
    privileges: set[_Privilege]
    databases: set[str]
    """The databases in which the roles have a database role."""


class Grants:
    def __init__(self, rows: Callable[[str], list[Row]], role: str, secondary: Iterable[str] = ()) -> None:
        """Nothing is asked before the first `holds`, and nothing twice."""
        self.role, self._secondary, self._rows = role, list(filter(None, secondary)), cache(rows)
        self._held = cache(self._read_held)

    def holds(self, grant: Grant) -> bool:
        """Secondary roles give no right to create or replace."""
        creates = grant.privilege.startswith(("CREATE", "OWNERSHIP"))
        roles, privileges, databases = self._held(self.role, *([] if creates else self._secondary))
        if not privileges.isdisjoint(_sufficient_for(grant)):
            return True
        # Database roles can inherit each other, and no documented statement lists what one holds.
        grantees = {
            (row["granted_to"], row["grantee_name"])
            for row in self._granted_on(grant)
            if row["privilege"] in (grant.privilege, "OWNERSHIP")
        }
        return any(("ROLE", role) in grantees for role in roles) or (
            any(kind == "DATABASE_ROLE" for kind, _ in grantees) and grant.name[0] in databases
        )

    def lacking(self, grants: Iterable[Grant]) -> list[Grant]:
        return [grant for grant in grants if not self.holds(grant)]

    def _read_held(self, *active: str) -> _Held:
        """Read what these roles hold, with all that they inherit. Every role inherits PUBLIC."""
        roles, granted = list(dict.fromkeys([*active, "PUBLIC"])), []
        for role in roles:
            granted += (rows := self._rows(f"show grants to role {quote(role)}"))
            inherited = (row for row in rows if (row["privilege"], row["granted_on"]) == ("USAGE", "ROLE"))
            roles += {row["name"].strip('"') for row in inherited}.difference(roles)
        privileges = {
            _privilege(row["privilege"], row["granted_on"].replace("_", " "), row["name"]) for row in granted
        }
        databases = {_name(row["name"])[0] for row in granted if row["granted_on"] == "DATABASE_ROLE"}
        return _Held(roles, privileges, databases)

    def _granted_on(self, grant: Grant) -> list[Row]:
        """SHOW GRANTS TO stops at 10,000 rows, and leaves out what comes through a database role."""
        try:
            return self._rows(f"show grants on {grant.target}")
        except ProgrammingError as error:
            if error.errno not in NOT_THERE:
                raise
            return []


def statements(grants: Iterable[Grant], role: str) -> str:
    return " ".join(f"{grant.to(role)};" for grant in grants)


def _privilege(privilege: str, kind: str, name: str) -> _Privilege:
    return privilege, kind, "" if kind == "ACCOUNT" else name.replace('"', "")


def _sufficient_for(grant: Grant) -> list[_Privilege]:
    """List the privileges of which any one gives the grant."""
    found = [_privilege(each, grant.kind, ".".join(grant.name)) for each in (grant.privilege, "OWNERSHIP")]
    if grant.kind == "WAREHOUSE" and grant.privilege in _BY_MANAGE_WAREHOUSES:
        found.append(("MANAGE WAREHOUSES", "ACCOUNT", ""))
    return found


def _name(shown: str) -> Name:
    try:
        return parse_name(shown)
    except ValueError:
        return (shown,)
