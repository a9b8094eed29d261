"""One dbt command: its project, and the manifest that tells what its nodes are."""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt import comments
from airflow_dex.executions.dbt.declared import Declared, relation_of
from airflow_dex.executions.dbt.lineage import Lineage
from airflow_dex.executions.dbt.settings import NodeSettings
from airflow_dex.guard import Name

_PARSE_FLAGS = ("--project-dir", "--profiles-dir", "--profile", "--target", "--vars")
_PROJECT = "dbt_project.yml"


@dataclass(frozen=True)
class Node:
    id: str = ""
    relation: Name = ()
    settings: NodeSettings = field(default_factory=NodeSettings)
    is_incremental: bool = False
    """True under dbt's own incremental materialization, which drops its temporary relation when it has written."""
    is_declared: bool = False
    """True if the manifest has the node."""
    parents: tuple[str, ...] = ()
    is_table_model: bool = False
    is_microbatch: bool = False
    stops_children: bool = True
    """dbt skips the nodes that depend on it if it fails, unless its `on_error` is `continue`."""

    @property
    def is_seed(self) -> bool:
        return self.id.startswith("seed.")

    def builds(self, name: Name) -> bool:
        """Whether this is the node's own relation. With no manifest, that is told from the node's name."""
        if self.relation:
            return name == self.relation
        return name[-1].upper() == "".join(self.id.split(".")[2:3]).upper()


class Invocation:
    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: str | Path, *, started: float | None = None
    ) -> None:
        """`started` is for a dbt that already runs, and so may have written its manifest."""
        self.cuts_seeds = any(word.startswith(("--empty", "--sample")) for word in command) or any(
            name.endswith(("_EMPTY", "_SAMPLE")) and name.startswith("DBT_") for name in env
        )
        self._command, self._env, self._cwd, self.started = list(command), env, cwd, started or time.time()
        self.project = Path(cwd, self._flag("--project-dir") or env.get("DBT_PROJECT_DIR") or "")
        target = self._flag("--target-path") or env.get("DBT_TARGET_PATH") or "target"
        self._manifest = self.project / target / "manifest.json"
        self._stamp, self._lock = _stamp(self._manifest), threading.Lock()
        if started and self._stamp and self._stamp[0] > started * 1e9:
            self._stamp = None
        self._results = self._manifest.with_name("run_results.json")
        self._stamp_of_results = _stamp(self._results)
        self._nodes: dict[str, Node] | None = None
        self._text = b""

    @contextmanager
    def naming_nodes(self) -> Iterator[list[str]]:
        """The command to run. Where the project overrides `query-comment`, it runs on a folder of links to it.

        Only dbt_project.yml differs there. The proxy takes what that adds out of each statement again.
        """
        settings = None
        with suppress(OSError, yaml.YAMLError):  # dbt will say what is wrong.
            text = (self.project / _PROJECT).read_bytes()
            settings = (
                yaml.safe_load(text) if b"query-comment" in text and "deps" not in self._command else None
            )
        overrides = isinstance(settings, dict) and "query-comment" in settings
        if not (settings and overrides and (comment := comments.marked(settings["query-comment"]))):
            yield self._command
            return
        with suppress(OSError):
            self._manifest.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="dex-project-") as folder:
            for child in self.project.absolute().iterdir():
                if child.name != _PROJECT:
                    Path(folder, child.name).symlink_to(child)
            Path(folder, _PROJECT).write_text(
                yaml.safe_dump({**settings, "query-comment": comment}, sort_keys=False)
            )
            yield [*_without_flag(self._command, "--project-dir"), "--project-dir", folder]

    def nodes(self) -> dict[str, Node]:
        """The nodes by id. Call this only once dbt has begun to send statements."""
        with self._lock:
            if self._nodes is None:
                is_new = _stamp(self._manifest) not in (None, self._stamp)
                self._text = self._manifest.read_bytes() if is_new else self._parsed()
                self._nodes = nodes_of(json.loads(self._text))
            return self._nodes

    def statuses(self) -> dict[str, str]:
        """Each node's status, if this dbt has written its results."""
        with suppress(OSError, ValueError, LookupError):
            if _stamp(self._results) != self._stamp_of_results:
                results = json.loads(self._results.read_bytes())["results"]
                return {each["unique_id"]: each["status"] for each in results}
        return {}

    @cached_property
    def declared(self) -> Declared:
        """Call `nodes` first."""
        settings = yaml.safe_load((self.project / _PROJECT).read_bytes())
        variables = yaml.safe_load(self._flag("--vars") or "{}")
        return Declared(json.loads(self._text), variables, settings.get("vars"), self._env)

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.declared)

    @cached_property
    def has_freshness_targets(self) -> bool:
        return any(node.settings.fresh_for for node in self.nodes().values())

    def _parsed(self) -> bytes:
        """Run `dbt parse` for a manifest. dbt 2 writes its own only as it ends, and --no-write-json writes none."""
        flags = [part for flag in _PARSE_FLAGS if (value := self._flag(flag)) for part in (flag, value)]
        with tempfile.TemporaryDirectory(prefix="dex-manifest-") as folder:
            command = [self._command[0], "parse", *flags, "--target-path", folder, "--log-path", folder]
            env = {name: value for name, value in self._env.items() if not name.endswith("_WRITE_JSON")}
            try:
                subprocess.run(command, env=env, cwd=self._cwd, stdin=subprocess.DEVNULL, capture_output=True)
                return Path(folder, "manifest.json").read_bytes()
            except OSError:
                raise DexRefusal(
                    "not_gated",
                    "dbt wrote no manifest.json before it ran, and `dbt parse` gave none either, so its nodes' "
                    "budgets are unknown. Remove --no-write-json, or check that `dbt parse` works.",
                ) from None

    def _flag(self, name: str) -> str | None:
        """The last value that the command gives a flag."""
        value = None
        for before, word in zip(["", *self._command], self._command, strict=False):
            if before == name or word.startswith(f"{name}="):
                value = word.removeprefix(f"{name}=")
        return value


def nodes_of(content: Mapping[str, Any]) -> dict[str, Node]:
    """Read a manifest's nodes."""
    is_overridden = any(
        ".materialization_incremental_" in name and name.split(".")[1] not in ("dbt", "dbt_snowflake")
        for name in content.get("macros", ())
    )
    nodes = {}
    for key, node in {**content["nodes"], **content.get("unit_tests", {})}.items():
        config = node.get("config") or {}
        is_incremental = config.get("materialized") == "incremental" and not is_overridden
        parents = tuple((node.get("depends_on") or {}).get("nodes") or ())
        nodes[key] = Node(
            key,
            relation_of(node),
            NodeSettings.of(key, node),
            is_incremental,
            is_declared=key in content["nodes"],
            parents=parents,
            is_table_model=key.startswith("model.") and config.get("materialized") == "table",
            is_microbatch=is_incremental and config.get("incremental_strategy") == "microbatch",
            stops_children=config.get("on_error") != "continue",
        )
    return nodes


def comes_after(nodes: Mapping[str, Node], later: str, earlier: str) -> bool | None:
    """Whether dbt starts one node only when another has succeeded. None for a hook, or where `nodes` do not say."""
    if (
        later.startswith("operation.")
        or not {later, earlier} <= nodes.keys()
        or not nodes[earlier].stops_children
    ):
        return None
    seen, pending = {later}, [later]
    while pending and earlier not in seen:
        parents = {key for key in nodes[pending.pop()].parents if key in nodes} - seen
        seen |= parents
        pending += parents
    return earlier in seen


def _without_flag(command: list[str], name: str) -> list[str]:
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if name not in (before, word.partition("=")[0])]


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns, path.stat().st_size
    return None
