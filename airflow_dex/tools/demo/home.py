"""A throwaway Airflow home with the example DAGs."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

IMPORT_TIMEOUT = 300
"""Seconds allowed for importing a DAG, during which Cosmos runs `dbt ls`."""


def examples() -> Path:
    """Return the folder with `dags` and `dbt`: the checkout, or their copy in the wheel."""
    beside = Path(__file__).parents[3]
    return beside if (beside / "dags" / "tpch_pipeline.py").exists() else beside / "airflow_dex_examples"


def prepare(home: Path) -> dict[str, str]:
    """Copy the examples into `home`, and return the environment for an Airflow there."""
    for folder in ("dags", "dbt"):
        shutil.copytree(examples() / folder, home / folder, ignore=shutil.ignore_patterns("target", "logs"))
    return environment(home)


def environment(home: Path) -> dict[str, str]:
    """Return an environment without the user's own Airflow, dbt or Snowflake settings."""
    theirs = ("AIRFLOW", "_AIRFLOW", "SNOWFLAKE", "DBT_", "DEX_")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(theirs)},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": str(IMPORT_TIMEOUT),
        "AIRFLOW__COSMOS__CACHE_DIR": str(home / "cosmos"),
    }
