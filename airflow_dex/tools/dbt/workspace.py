"""Runs dbt on a temporary mirror of the project, so that none of the user's files is written."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt import profile as proxied
from airflow_dex.executions.dbt.invocation import Invocation
from airflow_dex.executions.dbt.sessions import DbtSessions
from airflow_dex.executions.logins import open_for_client
from airflow_dex.executions.proxy import environment
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.integration import patches
from airflow_dex.integration.dbt_files import read_yaml
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.settings import without_ledger
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.dbt.project import Project
from airflow_dex.tools.dbt.target import Target

RUN_HOOKS = ("on-run-start", "on-run-end")
_WRITTEN_BY_DBT = ("target", "logs", "profiles.yml", ".user.yml")


class Workspace:
    def __init__(self, project: Project, context: ToolContext, target: Target, folder: Path) -> None:
        settings, executable = project.settings(), project.executable()
        if not executable or not project.folder:
            raise DexRefusal(
                "bad_argument", f"There is no dbt at {project.dbt!r}. Install it, or give its path."
            )
        self._context, self._executable = context, executable
        self._folder, self.output = folder / "project", folder / "target"
        _mirror(project.folder.absolute(), self._folder)

        output = proxied.through_proxy({"type": "snowflake", "threads": 4, **target.fields})
        output = {key: value for key, value in output.items() if value} | {"threads": int(output["threads"])}
        profile = project.profile.name or str(settings.get("profile"))
        (folder / "profiles.yml").write_text(json.dumps({profile: {"outputs": {target.name: output}}}))
        self._flags = ["--profiles-dir", str(folder), "--profile", profile, "--target", target.name]
        self._flags += [
            "--project-dir",
            str(self._folder),
            "--vars",
            json.dumps(project.vars, default=str),
            "--no-use-colors",
        ]
        paths = {"DBT_TARGET_PATH": str(self.output), "DBT_LOG_PATH": str(folder / "logs")}
        self._env = without_ledger({**os.environ, **project.env, **paths})
        self._env.pop(proxied.SECRET, None)

        packages = self._folder / settings.get("packages-install-path", "dbt_packages")
        declared = any((self._folder / name).exists() for name in ("packages.yml", "dependencies.yml"))
        if declared and not packages.exists():
            self.run("deps")
        _drop_hooks(self._folder, packages)

    def run(self, *command: str, gated: Options | None = None, check: bool = True) -> str:
        """Run dbt and return what it printed. dbt can log in only if `gated` gives it options to run under."""
        done = self._start_gated(command, gated) if gated else self._start(command, self._env)
        if done.returncode and check:
            # dbt's output may hold the server's error text, which must stay out of a refusal.
            print(done.stdout, done.stderr, file=sys.stderr)
            raise DexRefusal(
                "bad_argument", f"`dbt {command[0]}` failed. Correct what its output, above, names."
            )
        return done.stdout

    def manifest(self) -> Manifest:
        return Manifest.read(self.output / "manifest.json")

    def _start_gated(self, command: tuple[str, ...], options: Options) -> subprocess.CompletedProcess[str]:
        gate_context, parameters = self._context.gate_context, self._context.parameters
        gate, rules = gate_context.gate, gate_context.rules(self._context.account, options)
        gate.holder.replace_refusal(None)
        dbt = DbtSessions(gate, builds=False)
        dbt.invocation = Invocation([self._executable, *command, *self._flags], self._env, self._folder)
        patches.require("proxy")
        with Proxy(gate, dbt) as proxy:
            secret = proxy.invite(lambda wanted, _: open_for_client(gate, rules, parameters, wanted))
            hidden = [f"AIRFLOW_CONN_{self._context.conn_id.upper()}"]
            done = self._start(
                command, environment.for_client(self._env, proxy.port, secret, parameters(), hidden)
            )
        if refusal := gate_context.gate.holder.refusal:
            raise refusal
        return done

    def _start(self, command: tuple[str, ...], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        arguments = [self._executable, *command, *self._flags]
        return subprocess.run(
            arguments, env=env, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )


@contextmanager
def workspace(project: Project, context: ToolContext, target: Target) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="dex-dbt-") as folder:
        yield Workspace(project, context, target, Path(folder))


def _mirror(source: Path, mirror: Path) -> None:
    """Fill `mirror` with links to a project's files, and with copies of the two that may be rewritten."""
    mirror.mkdir()
    for child in source.iterdir():
        if child.name in ("dbt_project.yml", "package-lock.yml"):
            shutil.copyfile(child, mirror / child.name)
        elif child.name not in _WRITTEN_BY_DBT and not (child.is_dir() and not any(child.iterdir())):
            (mirror / child.name).symlink_to(child)


def _drop_hooks(project: Path, packages: Path) -> None:
    """Remove the project's and packages' on-run-start and on-run-end: `dbt test` runs them, and they may write."""
    folders = [project]
    if packages.parent == project and packages.is_dir():
        moved = packages.rename(project.parent / "packages")
        packages.mkdir()
        for package in moved.iterdir():
            if (package / "dbt_project.yml").is_file():
                _mirror(package.resolve(), packages / package.name)
                folders.append(packages / package.name)
    for folder in folders:
        settings = read_yaml(path := folder / "dbt_project.yml")
        if any(hook in settings for hook in RUN_HOOKS):
            yaml = YAML(pure=True)
            yaml.preserve_quotes = True
            kept = yaml.load(path)
            for hook in RUN_HOOKS:
                kept.pop(hook, None)
            yaml.dump(kept, path)
