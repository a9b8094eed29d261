"""The options of Airflow's that say where the policy file and the ledger are.

Importing Airflow takes longer than all the rest of a command such as `status`. So a process that has not imported it
reads the environment and airflow.cfg itself, but only where Airflow would take what is there as it is written.
In every other case, and always in a task, Airflow answers.
"""

from __future__ import annotations

import configparser
import os
import re
import sys
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

CHECKED_RELEASES = ("3.1.", "3.2.", "3.3.", "3.4.")
"""A later Airflow may look elsewhere. tests/cli/test_without_airflow.py compares the two ways of reading."""

DEFAULTS = {
    ("dex", "config_file"): "",
    ("dex", "ledger_conn_id"): "",
    ("core", "dags_folder"): "{home}/dags",
    ("core", "plugins_folder"): "{home}/plugins",
    ("core", "airflow_home"): "",
    ("core", "executor"): "LocalExecutor",
    ("core", "unit_test_mode"): "False",
    ("core", "lazy_load_plugins"): "True",
    ("core", "lazy_discover_providers"): "True",
    ("secrets", "backend"): "",
    ("workers", "secrets_backend"): "",
}

# With another value, Airflow reads other files, or imports code that may change the environment.
_MUST_BE_DEFAULT = ("airflow_home", "unit_test_mode", "lazy_load_plugins", "lazy_discover_providers")
_HARMLESS_POLICIES = ("airflow_dex.", "cosmos.")


class NeedsAirflow(Exception):
    """Only Airflow can be sure of the answer."""


def option(section: str, key: str) -> str:
    try:
        return without_airflow(section, key)
    except NeedsAirflow:
        from airflow.providers.common.compat.sdk import conf

        return conf.get(section, key, fallback="") or ""


def without_airflow(section: str, key: str) -> str:
    """What Airflow would answer. Raises NeedsAirflow if that is in any doubt."""
    if "airflow" in sys.modules or not _is_ordinary_install():
        raise NeedsAirflow
    value = _written(section, key)
    if key == "executor" and "SequentialExecutor" in value:
        raise NeedsAirflow  # Airflow puts LocalExecutor in its place.
    return value


@cache
def _is_ordinary_install() -> bool:
    """Whether importing Airflow would leave the configuration as it is written."""
    try:
        release = metadata.version("apache-airflow-core")
    except metadata.PackageNotFoundError:
        return False
    policies = metadata.entry_points(group="airflow.policy")
    settings_folders = [f"{_home()}/config", _written("core", "plugins_folder")]
    return (
        release.startswith(CHECKED_RELEASES)
        and all(_written("core", key).lower() == DEFAULTS["core", key].lower() for key in _MUST_BE_DEFAULT)
        and all(policy.module.startswith(_HARMLESS_POLICIES) for policy in policies)
        and not find_spec("airflow_local_settings")
        and not PathFinder.find_spec("airflow_local_settings", settings_folders)
    )


def _written(section: str, key: str) -> str:
    """From the environment, else from airflow.cfg, else the default."""
    variable, file = f"AIRFLOW__{section}__{key}".upper(), _config_file()
    for suffix in ("_cmd", "_secret"):
        if variable + suffix.upper() in os.environ or file.has_option(section, key + suffix):
            raise NeedsAirflow
    default = DEFAULTS[section, key].format(home=_home())
    return _literal(os.environ.get(variable, file.get(section, key, fallback=default)))


class _CaseKeepingParser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


@cache
def _config_file() -> configparser.RawConfigParser:
    file = _CaseKeepingParser()
    try:
        file.read(_literal(os.environ.get("AIRFLOW_CONFIG", str(Path(_home(), "airflow.cfg")))))
    except (configparser.Error, UnicodeError):
        raise NeedsAirflow from None
    if file.defaults():
        raise NeedsAirflow
    return file


def _home() -> str:
    return _literal(os.environ.get("AIRFLOW_HOME", os.path.expanduser("~/airflow")))  # noqa: PTH111


def _literal(value: str) -> str:
    """Airflow expands variables, home folders and references to other options."""
    if re.search("[$~%]", value):
        raise NeedsAirflow
    return value
