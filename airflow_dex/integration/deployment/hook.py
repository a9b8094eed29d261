"""Gives the publisher its turn in the DAG processor's loop. Every Airflow process imports this module."""

from __future__ import annotations

import logging
from functools import cache, wraps
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

log = logging.getLogger(__name__)


def publish_from_dag_processor() -> None:
    register_post_import_hook(_patch, "airflow.dag_processing.manager")


def _patch(module: ModuleType) -> None:
    from airflow_dex.integration import patches

    if refusal := patches.missing("publisher"):
        log.error("The policy will not be published. %s", refusal.message)
        return
    refresh = module.DagFileProcessorManager._refresh_dag_bundles

    @wraps(refresh)
    def refresh_and_publish(manager: Any, *args: Any, **kwargs: Any) -> Any:
        result = refresh(manager, *args, **kwargs)
        try:
            _publisher().take_turn(manager._dag_bundles, manager._bundle_versions)
        except Exception:
            log.exception("The policy could not be published. The DAG processor will try again.")
        return result

    module.DagFileProcessorManager._refresh_dag_bundles = refresh_and_publish


@cache
def _publisher() -> Any:
    from airflow_dex.integration.deployment.publisher import Publisher

    return Publisher()
