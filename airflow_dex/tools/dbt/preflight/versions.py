"""Do the installed versions fit together, here and in dbt's virtualenv?"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.dbt.project import Project

Installed = dict[str, dict[str, Any]]
"""Each package's `version` and `requires`."""

_AIRFLOW = ("airflow-dex", "apache-airflow", "apache-airflow-providers-snowflake", "astronomer-cosmos")
_DBT = ("dbt-core", "dbt-snowflake", "dbt-adapters", "dbt-common")
_BOTH = ("snowflake-connector-python", "sqlglot")

# `dbt --version` would ask the internet for the latest release.
_ASK = """
import importlib.metadata as m, json, sys
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = {"version": m.version(name), "requires": m.requires(name) or []}
    except m.PackageNotFoundError:
        pass
print(json.dumps(found))
"""


def versions(project: Project | None, parsed_by: str | None) -> Iterator[Finding]:
    yield from unmet(_installed(sys.executable, _AIRFLOW) or {})
    if project is None:
        return
    executable = project.executable()
    installed = _installed(_python_of(Path(executable)), _DBT) if executable else None
    if not installed:
        yield warning(
            f"No Python with dbt was found for {project.dbt!r}, so its versions were not checked. "
            "If the tasks run dbt 1, give the path of their dbt."
        )
        return
    yield from unmet(installed)
    if missing := [name for name in _DBT[:2] if name not in installed]:
        yield error(f"The virtualenv of {executable} has no {missing[0]}. Install it there.")
        return
    core = installed["dbt-core"]["version"]
    wanted = project.settings().get("require-dbt-version") if project.folder else None
    if wanted and not _allows(wanted, core):
        yield error(f"dbt_project.yml requires dbt {wanted}, and {executable} is {core}. Change one of them.")
    if parsed_by and parsed_by.split(".")[:2] != core.split(".")[:2]:
        yield warning(
            f"The manifest is from dbt {parsed_by}, and {executable} is {core}. Run its `dbt parse`."
        )


def unmet(installed: Installed) -> Iterator[Finding]:
    for name, package in installed.items():
        for needs in map(Requirement, package["requires"]):
            other = installed.get(canonicalize_name(needs.name))
            applies = needs.marker is None or needs.marker.evaluate({"extra": "cosmos"})
            if other and applies and not needs.specifier.contains(other["version"], prereleases=True):
                yield error(
                    f"{name} {package['version']} needs {needs.name}{needs.specifier}, and {other['version']} is "
                    f"installed. Run: pip install '{needs.name}{needs.specifier}'"
                )


def _allows(wanted: Any, version: str) -> bool:
    parts = wanted if isinstance(wanted, list) else str(wanted).split(",")
    bounds = [
        part if part[:1] in "<>" else "==" + part.lstrip("=") for part in (str(p).strip() for p in parts)
    ]
    try:
        return SpecifierSet(",".join(bounds)).contains(version, prereleases=True)
    except InvalidSpecifier:  # Jinja, which is for dbt to judge.
        return True


def _python_of(script: Path) -> str:
    with script.open("rb") as file:
        first = file.readline(4096).decode(errors="replace").strip()
    named = Path(first.removeprefix("#!"))
    return str(
        named if named.name.startswith("python") and named.is_file() else script.resolve().with_name("python")
    )


@cache
def _installed(python: str, names: tuple[str, ...]) -> Installed | None:
    try:
        done = subprocess.run(
            [python, "-c", _ASK, *names, *_BOTH], capture_output=True, check=True, timeout=60
        )
        found: Installed = json.loads(done.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return found if found.keys() & names else None
