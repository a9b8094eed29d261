"""The link from a gated task to its page."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode, urlsplit

from airflow.configuration import conf

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.tools.reports import events


def link_to(ti: Any) -> str | None:
    """Return the address of a task instance's page. With no ledger entry it is None, and Airflow shows no link."""
    ids = {key: getattr(ti, key) for key in ("dag_id", "run_id", "task_id", "map_index")}
    try:
        if not events.has_entries(
            settings.ledger(in_api_server=True).database, LivePolicy().published.key(**ids)
        ):
            return None
    except DexRefusal:
        return None
    return f"{airflow_root()}/dex/?{urlencode(ids)}"


def airflow_root() -> str:
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
