"""Finds where dbt builds: from the profile, else the policy, else the connection."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import parse_name
from airflow_dex.integration.dbt_files import ProfilesFile
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.project import Project

_FIELDS = ("database", "schema", "warehouse", "role", "threads")


@dataclass(frozen=True)
class Target:
    """The place where dbt builds. `fields` has the names as dbt is given them; the rest, as Snowflake stores them."""

    name: str
    fields: dict[str, Any]
    database: str
    schema: str
    warehouse: str | None

    @property
    def threads(self) -> int:
        return int(self.fields.get("threads", 4))

    def warehouse_of(self, node: Node) -> str | None:
        named = node.config.get("snowflake_warehouse")
        return _stored_name(named, f"The snowflake_warehouse of {node.name}") if named else self.warehouse


def target_of(project: Project, context: ToolContext) -> Target:
    name, given = written_in_profile(project)
    listed, login = context.policy.snowflake, context.parameters()
    pinned = {"database": listed.dev_database, "schema": listed.dev_schema, "warehouse": listed.warehouse}
    fields = {key: login.get(key) for key in ("account", "user", "role", "database", "schema")}
    fields |= {key: value for key, value in pinned.items() if value} | given
    for key in ("database", "schema"):
        if not fields[key]:
            raise DexRefusal(
                "policy_invalid",
                f"Nothing says which {key} dbt builds in. Set snowflake.dev_{key} in {context.policy.source}.",
            )
    names = pinned | {
        key: _stored_name(fields[key], f"The profile's {key}")
        for key in pinned
        if key in given or (fields.get(key) and not pinned[key])
    }
    return Target(name, fields, str(names["database"]), str(names["schema"]), names["warehouse"])


def written_in_profile(project: Project) -> tuple[str, dict[str, Any]]:
    """Return the target's name, and the fields that the tools need from it. No credential is read."""
    profile = project.profile
    if profile.file is None:
        return profile.target or "prod", {
            key: profile.fields[key] for key in _FIELDS if profile.fields.get(key)
        }
    profiles = ProfilesFile(profile.file, {**os.environ, **project.env}, project.vars)
    first = next(iter(profiles.names), None)
    wanted = profile.name or (project.settings().get("profile") if project.folder else first)
    name, fields = profiles.target(str(wanted), profile.target)
    if fields is None:
        missing = name if wanted in profiles.names else str(wanted)
        raise DexRefusal("bad_argument", f"{profile.file} has no {missing!r}. Check it with `dbt debug`.")
    return name, {key: str(profiles.render(fields[key])) for key in _FIELDS if fields.get(key)}


def _stored_name(name: object, what: str) -> str:
    try:
        [part] = parse_name(str(name))
    except ValueError:
        raise DexRefusal("bad_argument", f"{what}, {name!r}, is not a Snowflake name. Correct it.") from None
    return part
