"""Finds a command's policy file."""

from __future__ import annotations

from pathlib import Path

from airflow_dex.core.ledger import needs
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy import file
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.integration.task import paths


def policy_path(given: Path | None) -> Path:
    """--config; else Airflow's policy file; else one in the current folder."""
    places = [given] if given else [paths.policy_path(), Path("dex.yml"), Path(".dex/config.yml")]
    return next((path for path in places if path.exists()), places[0])


def policy_of(policies: file.PolicyFile, ledger: Ledger, dag_id: str, conn_id: str) -> Policy:
    """A command has no DAG object, so it goes by the tags and owners that the DAG's tasks last had."""
    if not (dag_id and any(each.tags or each.owners for each, _ in policies.overrides)):
        return policies.policy(dag_id, conn_id)
    tasks = [
        each
        for found in needs.read(ledger.database, dag_id=dag_id, kind="labels").values()
        for each in found.values()
    ]
    labels = Labels("", tasks[0].tags, tasks[0].owners) if tasks else Labels()
    return policies.policy(dag_id, conn_id, labels)


def policy_if_any(given: Path | None) -> Policy:
    path = policy_path(given)
    return file.read(path).policy() if given or path.exists() else Policy()


def policies_of_any_connection(given: Path | None) -> list[Policy]:
    """The policy, and then each override's. An override for some connections may be for another account."""
    if not (given or policy_path(given).exists()):
        return [Policy()]
    policies = file.read(policy_path(given))
    base, *overridden = policies.each_policy()
    selectors = (selector for selector, _ in policies.overrides)
    return [
        base,
        *(each for each, selector in zip(overridden, selectors, strict=True) if not selector.connections),
    ]
