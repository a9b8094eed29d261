"""WATCHER mode: a consumer shows the figures that the producer has handed it.

There is one for each node and it takes a tenth of a second, so it does not import the gate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.task.errors import for_airflow
from airflow_dex.integration.task.publishing import publish

HELD_UP = {"held_up": True}
"""Sent in place of figures, for a node that dbt skipped after a refusal."""


def xcom_key(consumer: str) -> str:
    return f"dex_ledger_for_{consumer}"


def consume(operator: Any, context: Any, look: Callable[[], Any]) -> Any:
    """Run a consumer's check of its node, and publish the node's figures. `look` returns False until the node ends."""
    try:
        outcome = look()
    except Exception as error:
        skipped = isinstance(error, AirflowSkipException)
        figures = _figures(operator, context["ti"])
        if figures == HELD_UP and operator.trigger_rule == "all_success" and operator.upstream_task_ids:
            # The node's upstream has since been cleared and built, so the producer's verdict is out of date.
            return operator._fallback_to_non_watcher_run(context["ti"].try_number, context)
        ledger = _show(context["ti"], figures, failed=not skipped)
        if not ledger.get("code"):
            raise
        mapping = mapping_of(operator.profile_config)
        may_skip = bool(mapping and mapping.options.on_refusal == "skip" and not ledger["statement_seconds"])
        raise for_airflow(DexRefusal(ledger["code"], ledger["message"]), may_skip=may_skip) from None
    if outcome is not False:
        _show(context["ti"], _figures(operator, context["ti"]), failed=False)
    return outcome


def _figures(operator: Any, ti: Any) -> dict[str, Any] | None:
    """The figures from the producer. None if the consumer ran dbt itself, as on a retry, and has its own."""
    if getattr(operator, "_dex_ran_in", None) is ti:
        return None
    return ti.xcom_pull(task_ids=operator.producer_task_id, key=xcom_key(operator.task_id)) or {}


def _show(ti: Any, figures: dict[str, Any] | None, *, failed: bool) -> dict[str, Any]:
    if figures is None:
        return {}
    ledger = figures if "code" in figures else _nothing_spent()
    if failed and not ledger["code"]:
        ledger["status"] = "failed"
    publish(ti, ledger)
    return ledger


def _nothing_spent() -> dict[str, Any]:
    from airflow_dex.integration.task.gate_context import GateContext

    return GateContext().report()
