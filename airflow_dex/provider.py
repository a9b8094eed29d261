"""What Airflow's provider discovery reads. Every Airflow process imports it, so it imports little."""

from __future__ import annotations

from typing import Any

from airflow_dex import __version__

_OPTIONS = {
    "config_file": (
        "The policy file. By default, dex.yml at the root of each bundle. "
        "An absolute path names the whole policy, and can keep the limits out of DAG authors' reach."
    ),
    "deployment": (
        "A name for this Airflow, such as prod, by which alerts and reports call it. "
        "Without one it still has an identity of its own."
    ),
    "gate_all": "Set to True to gate every Python task that uses Snowflake, with no edit to its DAG.",
    "ledger_conn_id": (
        "The Airflow connection of the Postgres database that holds the ledger. "
        "By default the ledger is a SQLite file under AIRFLOW_HOME, which serves one host only."
    ),
}

_INTEGRATION = "dex"
_MODULES = {
    "hooks": ("snowflake",),
    "operators": (
        "bash",
        "dbt",
        "drift",
        "explore",
        "inside",
        "reconcile",
        "report",
        "selftest",
        "sql",
        "sql_api",
        "warehouse",
    ),
    "sensors": ("budget",),
    "triggers": ("budget", "sql_api"),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"description": text, "type": "string", "default": "", "example": None, "version_added": None}
        for name, text in _OPTIONS.items()
    }
    modules = {
        kind: [
            {
                "integration-name": _INTEGRATION,
                "python-modules": [f"airflow_dex.{kind}.{name}" for name in names],
            }
        ]
        for kind, names in _MODULES.items()
    }
    # No connection type: the first package by name that registers `snowflake` takes over every such connection.
    return {
        "package-name": "airflow-dex",
        "name": "dex",
        "description": "Hard Snowflake budgets for SQL tasks and Cosmos dbt tasks.",
        "versions": [__version__],
        "integrations": [{"integration-name": _INTEGRATION, "tags": ["service"]}],
        **modules,
        "cli": ["airflow_dex.cli.mount.get_commands"],
        "config": {
            "dex": {"description": "Where airflow-dex finds its policy and ledger.", "options": options}
        },
    }
