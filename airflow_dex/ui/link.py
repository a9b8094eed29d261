"""The link from a gated task to its page."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlsplit

from airflow.configuration import conf

from airflow_dex.core.ledger import reading
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings


def link_to(ti: Any) -> str | None:
    """None, which Airflow does not show, for a task instance with no entry."""
    ids = {key: getattr(ti, key) for key in ("dag_id", "run_id", "task_id", "map_index")}
    try:
        if not list(reading.find(settings.ledger().database, last=1, **ids)):
            return None
    except DexRefusal:
        return None
    root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    dag, run, task = (quote(name, safe="") for name in (ti.dag_id, ti.run_id, ti.task_id))
    mapped = f"/mapped/{ti.map_index}" if ti.map_index >= 0 else ""
    return f"{root}/dags/{dag}/runs/{run}/tasks/{task}{mapped}/plugin/dex-task_instance"
