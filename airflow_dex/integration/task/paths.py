"""Where the policy file and our own files are. Every task of a gated DAG imports this, so it imports little."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def option(section: str, key: str) -> str:
    """Read an option of Airflow's. Airflow is imported only now, so that `--help` need not wait for it."""
    from airflow.providers.common.compat.sdk import conf

    return conf.get(section, key, fallback="") or ""


def policy_path(bundle: Path | None = None) -> Path:
    """The policy file's path. A relative `config_file` starts at the bundle's root, or else at the DAGs folder."""
    root = bundle or Path(option("core", "dags_folder"))
    return root.expanduser() / Path(option("dex", "config_file") or "dex.yml").expanduser()


def policy_path_of(ti: Any, task: Any = None) -> Path:
    """A task's policy file, found from its bundle, or else from the file of its DAG."""
    if bundle := getattr(ti, "bundle_instance", None):
        return policy_path(Path(bundle.path))
    with suppress(AttributeError, TypeError, IndexError, RuntimeError):
        dag = (task or ti.task).dag
        return policy_path(Path(dag.fileloc).parents[len(Path(dag.relative_fileloc).parts) - 1])
    return policy_path()


def home() -> Path:
    airflow_home = os.path.expandvars(os.environ.get("AIRFLOW_HOME", "~/airflow"))
    return Path(airflow_home).expanduser().absolute() / "dex"


def bundle_names() -> list[str]:
    """The configured bundles, in their order."""
    return [each["name"] for each in json.loads(option("dag_processor", "dag_bundle_config_list") or "[]")]
