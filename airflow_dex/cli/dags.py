"""Loads Airflow's DAG files."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from airflow_dex.exceptions import DexRefusal


class Loaded(NamedTuple):
    dags: list[Any]
    unread: dict[str, str]
    """Why each file or bundle could not be loaded."""


def load(given: Path | None, *, must_exist: bool = True) -> Loaded:
    """Load the DAGs of a file or a folder, or by default those of every bundle."""
    # DAG files and Airflow's loader print, and the output has to stay JSON.
    with redirect_stdout(sys.stderr):
        from airflow import settings
        from airflow.dag_processing.bundles.manager import DagBundlesManager

        from airflow_dex.integration.version_compat import bundle_bag, dag_bag

        bags, unread = [dag_bag(given)] if given and given.exists() else [], {}
        for bundle in () if given else DagBundlesManager().get_all_dag_bundles():
            try:
                bundle.initialize()
                if bundle.path.exists():
                    bags.append(bundle_bag(bundle))
            except Exception as error:  # The message may quote a repository's address, with a token.
                unread[f"The bundle {bundle.name}"] = f"it cannot be fetched here ({type(error).__name__})"
    if not (bags or unread) and (given or must_exist):
        path = given or settings.DAGS_FOLDER
        raise DexRefusal("bad_argument", f"{path} does not exist. Name a DAG file or a folder of them.")
    unread |= {str(name): "it cannot be imported" for bag in bags for name in sorted(bag.import_errors)}
    return Loaded([dag for bag in bags for dag in bag.dags.values()], unread)
