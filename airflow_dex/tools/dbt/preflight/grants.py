"""What a role holds, itself or through the roles that are granted to it."""

from __future__ import annotations

from collections.abc import Callable

from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, parse_name, quote


class Grants:
    def __init__(self, rows: Callable[[str], list[Row]], role: str) -> None:
        """Secondary roles are left out, as they give no right to create."""
        self._rows = rows
        self._held: set[tuple[str, str]] = set()
        pending = [f"role {quote(role)}"]
        for grantee in pending:
            for row in rows(f"show grants to {grantee}"):
                kind = row["granted_on"].replace("_", " ").lower()
                if kind in ("database", "schema"):
                    self._held.add((row["privilege"], row["name"].replace('"', "")))
                elif kind in ("role", "database role") and row["privilege"] == "USAGE":
                    inherited = f"{kind} {_quoted(row['name'])}"
                    pending += [] if inherited in pending else [inherited]

    def holds(self, privilege: str, on: Name) -> bool:
        name = ".".join(on).replace('"', "")
        if (privilege, name) in self._held or ("OWNERSHIP", name) in self._held:
            return True
        # Every role inherits from PUBLIC, and SHOW GRANTS TO does not say so.
        granted = self._rows(f"show grants on {kind_of(on)} {quote(*on)}")
        return any(
            row["grantee_name"] == "PUBLIC" and row["privilege"] in (privilege, "OWNERSHIP")
            for row in granted
        )


def kind_of(name: Name) -> str:
    return "SCHEMA" if name[1:] else "DATABASE"


def _quoted(shown: str) -> str:
    try:
        return quote(*parse_name(shown))
    except ValueError:
        return quote(shown)
