"""Where dbt builds: what the profile says, else the policy, else the connection."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from airflow_dex.dbt_tools.manifest import Node
from airflow_dex.dbt_tools.profile_values import MissingVariable, rendered
from airflow_dex.dbt_tools.project import Project, read_yaml
from airflow_dex.dbt_tools.site import Site
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import parse_name

_FIELDS = ("database", "schema", "warehouse", "role", "threads")


@dataclass(frozen=True)
class Target:
    """Names are as Snowflake stores them; `fields` has them as dbt is given them."""

    name: str
    fields: dict[str, Any]
    database: str
    schema: str
    warehouse: str | None

    def warehouse_of(self, node: Node) -> str | None:
        named = node.config.get("snowflake_warehouse")
        return stored(named, f"The snowflake_warehouse of {node.name}") if named else self.warehouse


def target_of(project: Project, site: Site) -> Target:
    name, given = written_in_profile(project)
    listed, login = site.policy.snowflake, site.parameters()
    pinned = {"database": listed.dev_database, "schema": listed.dev_schema, "warehouse": listed.warehouse}
    fields = {key: login.get(key) for key in ("account", "user", "role", "database", "schema")}
    fields |= {key: value for key, value in pinned.items() if value} | given
    for key in ("database", "schema"):
        if not fields[key]:
            raise DexRefusal(
                "policy_invalid",
                f"Nothing says which {key} dbt builds in. Set snowflake.dev_{key} in {site.policy.source}.",
            )
    names = pinned | {
        key: stored(fields[key], f"The profile's {key}")
        for key in pinned
        if key in given or (fields.get(key) and not pinned[key])
    }
    return Target(name, fields, str(names["database"]), str(names["schema"]), names["warehouse"])


def written_in_profile(project: Project) -> tuple[str, dict[str, Any]]:
    """The target's name, and those of its fields that matter here. No credential is read."""
    profile = project.profile
    if profile.file is None:
        return profile.target or "prod", {
            key: profile.fields[key] for key in _FIELDS if profile.fields.get(key)
        }
    profiles = read_yaml(profile.file)
    first = next((name for name in profiles if name != "config"), None)
    wanted = profile.name or (project.settings().get("profile") if project.folder else first)
    try:
        found = profiles[str(wanted)]
        name = profile.target or _rendered(found.get("target", "default"), project)
        output = found["outputs"][name]
        return name, {key: _rendered(output[key], project) for key in _FIELDS if output.get(key)}
    except (KeyError, TypeError, AttributeError, TemplateError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else "cannot be rendered"
        raise DexRefusal("bad_argument", f"{profile.file} {cause}. Check it with `dbt debug`.") from None


def stored(name: object, what: str) -> str:
    try:
        [part] = parse_name(str(name))
    except ValueError:
        raise DexRefusal("bad_argument", f"{what}, {name!r}, is not a Snowflake name. Correct it.") from None
    return part


def _rendered(value: Any, project: Project) -> Any:
    try:
        return str(rendered(value, {**os.environ, **project.env}, project.vars))
    except MissingVariable as name:
        raise DexRefusal(
            "bad_argument", f"{project.profile.file} needs the variable {name}. Set it."
        ) from None
