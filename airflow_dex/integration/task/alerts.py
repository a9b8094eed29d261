"""Tells Airflow's notifiers when a shared budget passes a threshold, once for each threshold and period."""

from __future__ import annotations

import copy
import logging
import pkgutil
from functools import reduce
from typing import Any

from airflow.sdk import BaseNotifier

from airflow_dex.core import task_report
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey
from airflow_dex.core.ledger import claims
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.model import Alerts, Notifier

log = logging.getLogger(__name__)


class Alerter:
    def __init__(self, task_key: TaskKey, context: Any) -> None:
        self._task_key, self._context = task_key, context
        self._tried: set[str] = set()

    def check(
        self, database: Database, alerts: Alerts, status: BudgetStatus, now: float, *, refused: bool
    ) -> None:
        """A budget that has refused work counts as full: a hard cap is seldom charged to its last second."""
        limit = status.budget.limit
        used = 100 if refused or not limit.value else 100 * limit.measure(status.charged) / limit.value
        for number, notifier in enumerate(alerts.notify):
            prefix = f"alert:{status.budget.key}:{number}:{notifier.notifier}"
            passed = {f"{prefix}:{at}": at for at in alerts.at if used >= at}
            if not passed.keys() - self._tried:
                continue
            self._tried |= passed.keys()
            ours = claims.claim(database, passed.keys(), now)
            highest = max(passed, key=passed.__getitem__)
            if highest in ours and not self._send(notifier, self._alert(status, passed[highest], refused)):
                claims.release(database, ours)  # The next task tries again.

    def _alert(self, status: BudgetStatus, threshold: int, refused: bool) -> dict[str, Any]:
        budget, limit, task_key = status.budget, status.budget.limit, self._task_key
        figures = task_report.describe(status)
        what = "has run out" if refused else f"has reached {threshold}%"
        resets = f" It resets at {figures['resets'][:16].replace('T', ' ')} UTC." if budget.resets else ""
        message = (
            f"Snowflake budget {budget.name} {what}: {limit.show(figures['charged'])} of {limit} is charged. "
            f"{'It stopped' if refused else 'The latest task was'} {task_key.dag_id}.{task_key.task_id} "
            f"in run {task_key.run_id}.{resets}"
        )
        return {**figures, "threshold": threshold, "refused": refused, "message": message}

    def _send(self, configured: Notifier, alert: dict[str, Any]) -> bool:
        try:
            notifier = load(configured)
            context: Any = {**self._context, "dex_alert": alert}
            notifier.render_template_fields(context)
            notifier.notify(context)
        except Exception as error:
            log.error("%s could not send this alert (%s). Correct alerts.notify. %s",
                      configured.notifier, masked(repr(error), configured.arguments), alert["message"])  # fmt: skip
            return False
        return True


def load(configured: Notifier) -> BaseNotifier:
    kind = pkgutil.resolve_name(configured.notifier)
    if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
        raise TypeError("it is not a subclass of airflow.sdk.BaseNotifier")
    return kind(**copy.deepcopy(configured.arguments))


def masked(text: str, argument: Any) -> str:
    """Any argument may be a token, and so may a key that lacks the space after its colon.

    >>> masked("no argument 'token:abc123', and no host h.example", {"token:abc123": None, "host": "h.example"})
    "no argument '***', and no host ***"
    """
    if isinstance(argument, dict):
        argument = [*(key for key in argument if not str(key).isidentifier()), *argument.values()]
    if isinstance(argument, list):
        return reduce(masked, argument, text)
    return text.replace(argument, "***") if isinstance(argument, str) and len(argument) > 3 else text
