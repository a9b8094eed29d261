"""A dbt project, as given by Cosmos's configs or by a command's arguments."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.dbt_files import read_yaml
from airflow_dex.integration.task.options import Options

Tests = Literal["each", "all", "none"]
"""When tests run: after each model, after all of them, or not at all."""


@dataclass(frozen=True)
class Profile:
    name: str | None = None
    """The profile's name. By default, the one in dbt_project.yml."""
    target: str | None = None
    file: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """The target's fields if there is no `file`. They override the policy and the connection."""


@dataclass(frozen=True)
class Selection:
    select: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    selector: str | None = None
    tests: Tests = "each"
    freshness: bool = False


@dataclass(frozen=True)
class Project:
    folder: Path | None
    manifest: Any = None
    """The path of manifest.json. Without one, dbt parses the folder."""
    dbt: str = "dbt"
    profile: Profile = field(default_factory=Profile)
    selection: Selection = field(default_factory=Selection)
    env: dict[str, str] = field(default_factory=dict)
    vars: dict[str, Any] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    """The options that the project's dbt tasks run with."""
    task_budgets: dict[str, list[Amount | None]] = field(default_factory=dict)
    """The own budgets of a DAG's dbt tasks, by node id. The key "" is for tasks that may build any node."""

    def executable(self) -> str | None:
        beside_python = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        found = shutil.which(self.dbt, path=beside_python)
        return found and str(Path(found).absolute())

    def settings(self) -> dict[str, Any]:
        """Return the contents of dbt_project.yml, unrendered."""
        if self.folder is None:
            raise DexRefusal(
                "bad_argument", "This needs the dbt project's folder, and not only its manifest."
            )
        return read_yaml(self.folder / "dbt_project.yml")


def from_cosmos(project: Any, profile: Any, execution: Any, render: Any) -> Project:
    from cosmos import ExecutionConfig, RenderConfig

    from airflow_dex.integration.cosmos.profiles import mapping_of

    execution, render = execution or ExecutionConfig(), render or RenderConfig()
    mapping = profile.profile_mapping
    folders = [project.dbt_project_path, render.project_path, execution.project_path]
    # In the container and virtualenv modes, the worker's own dbt is the one that renders.
    dbt = shutil.which(execution.dbt_executable_path) or render.dbt_executable_path
    tests: dict[str, Tests] = {"after_all": "all", "none": "none"}
    return Project(
        next((Path(folder) for folder in folders if folder), None),
        project.manifest_path,
        str(dbt),
        Profile(
            profile.profile_name,
            profile.target_name,
            Path(profile.profiles_yml_filepath) if profile.profiles_yml_filepath else None,
            dict(mapping.profile_args) if mapping else {},
        ),
        Selection(
            tuple(render.select),
            tuple(render.exclude),
            render.selector,
            tests.get(render.test_behavior.value, "each"),
            render.source_rendering_behavior.value != "none",
        ),
        {key: str(value) for key, value in (project.env_vars or {}).items()},
        project.dbt_vars or {},
        gated.options if (gated := mapping_of(profile)) else Options(),
    )
