"""Whether `[dex] gate_all` is on."""

from __future__ import annotations


def is_on() -> bool:
    """A value that is neither true nor false raises, and so shows as an import error of every DAG."""
    from airflow.providers.common.compat.sdk import conf

    return bool(conf.get("dex", "gate_all", fallback="")) and conf.getboolean("dex", "gate_all")
