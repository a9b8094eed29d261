"""Finds a command's policy file."""

from __future__ import annotations

from pathlib import Path

from airflow_dex.core.policy import file
from airflow_dex.core.policy.model import Policy
from airflow_dex.integration.task import paths


def policy_path(given: Path | None) -> Path:
    """--config; else Airflow's policy file; else one in the current folder."""
    places = [given] if given else [paths.policy_path(), Path("dex.yml"), Path(".dex/config.yml")]
    return next((path for path in places if path.exists()), places[0])


def policy_if_any(given: Path | None) -> Policy:
    path = policy_path(given)
    return file.read(path).policy() if given or path.exists() else Policy()
