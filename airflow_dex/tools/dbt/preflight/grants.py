"""What a role holds, itself or through the roles that are granted to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.snowflake.grants import Grant
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, parse_name, quote
from airflow_dex.tools.dbt.listing import NOT_THERE

_BY_MANAGE_WAREHOUSES = ("MODIFY", "MONITOR", "OPERATE")


class Grants:
    """Secondary roles are left out, as they give no right to create. Nothing is asked before the first `holds`."""

    def __init__(self, rows: Callable[[str], list[Row]], role: str) -> None:
        self.role, self._rows = role, cache(rows)

    def holds(self, grant: Grant) -> bool:
        roles, granted = self._granted()
        wanted, kind = {grant.privilege, "OWNERSHIP"}, grant.kind.replace(" ", "_")
        name = ".".join(grant.name).replace('"', "")
        if any(
            (row["privilege"] in wanted and row["granted_on"] == kind)
            and (kind == "ACCOUNT" or row["name"].replace('"', "") == name)
            for row in granted
        ):
            return True
        if kind == "WAREHOUSE" and grant.privilege in _BY_MANAGE_WAREHOUSES:
            if any(row["privilege"] == "MANAGE WAREHOUSES" for row in granted):
                return True
        # Database roles can inherit each other, and no documented statement lists what one holds.
        databases = {_name(row["name"])[0] for row in granted if row["granted_on"] == "DATABASE_ROLE"}
        return any(
            row["grantee_name"] in roles
            if row["granted_to"] == "ROLE"
            else not databases.isdisjoint(grant.name[:1])
            for row in self._granted_on(grant)
            if row["privilege"] in wanted and row["granted_to"] in ("ROLE", "DATABASE_ROLE")
        )

    def lacking(self, grants: Iterable[Grant]) -> list[Grant]:
        return [grant for grant in grants if not self.holds(grant)]

    def _granted(self) -> tuple[list[str], list[Row]]:
        """The roles that it inherits, and the grants to them. Every role inherits PUBLIC."""
        roles, granted = list(dict.fromkeys([self.role, "PUBLIC"])), []
        for role in roles:
            granted += (rows := self._rows(f"show grants to role {quote(role)}"))
            inherited = (row for row in rows if (row["privilege"], row["granted_on"]) == ("USAGE", "ROLE"))
            roles += {row["name"].strip('"') for row in inherited}.difference(roles)
        return roles, granted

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


def _name(shown: str) -> Name:
    try:
        return parse_name(shown)
    except ValueError:
        return (shown,)
